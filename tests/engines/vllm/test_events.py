import time

import pytest
from hosts import Host, role, with_host, with_storage
from processes import PATIENCE_S, eventually
from support import MIB, config, disk_tier, memory_tier

from kvtier.integrations.connection import Connection
from kvtier.integrations.vllm.events import EventFeed

TICK_S = 0.01
KEYS = [b"%d" % index for index in range(24)]


class Router:
    """Replays a feed."""

    def __init__(self, host, settings, **options):
        connection = Connection(settings, lambda: "events")
        host.callback(connection.close)
        self.store = connection.wait(PATIENCE_S)
        self.feed = EventFeed(connection, lambda keys: [("-", keys)], interval_s=TICK_S, **options)
        host.callback(self.feed.close)
        self._known = set()

    def put(self, keys):
        for key in keys:
            assert all(self.store.put([key], [bytes(MIB)]))
            self.feed.stored([key], ("+", [key]))

    def known(self):
        for sign, keys in self.feed.take():
            self._known = self._known.union(keys) if sign == "+" else self._known.difference(keys)
        return self._known


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path) as started:
        yield started


def test_a_router_ends_up_knowing_what_the_store_holds(host):
    settings = host.served(config(memory_tier(8)))
    router = Router(host, settings)
    router.put(KEYS[:4])
    assert router.feed.pending
    assert router.known() == set(KEYS[:4])
    router.put(KEYS[4:])
    held = {key for key in KEYS if router.store.contains([key])[0]}
    assert 0 < len(held) < len(KEYS)
    eventually(lambda: router.known() == held)

    other = host.open(settings, "another model")
    for key in KEYS:
        other.put([key], [bytes(MIB)])
    eventually(lambda: not router.known())


def test_a_removal_by_another_process_is_announced(host):
    settings = host.served(config(memory_tier()))
    router = Router(host, settings)
    router.put(KEYS[:3])
    time.sleep(10 * TICK_S)
    host.open(settings, "events").remove(KEYS[:1])
    eventually(lambda: router.known() == set(KEYS[1:3]))


def test_a_block_that_left_before_it_was_announced_is_taken_back(host):
    router = Router(host, config(memory_tier()))
    router.put(KEYS[:1])
    time.sleep(10 * TICK_S)
    router.feed.stored([b"gone"], ("+", [b"gone"]))
    eventually(lambda: router.known() == {KEYS[0]})


def test_blocks_that_are_no_longer_watched_are_announced_as_removed(host):
    router = Router(host, config(memory_tier()), limit=3)
    router.put([*KEYS[:3], KEYS[0], KEYS[3]])
    assert router.known() == {KEYS[0], KEYS[2], KEYS[3]}
    router.feed.forget_all()
    assert not router.known()


@pytest.mark.parametrize("persistent", [False, True])
def test_only_what_an_owner_took_with_it_is_announced_as_removed(host, persistent):
    tier = disk_tier(host.folder / "disk") if persistent else memory_tier()
    settings = with_host(config(tier), socket=str(host.folder / "socket"))
    server = host.serve(settings)
    client = with_storage(with_host(settings, attach_only=True), timeouts={"call_s": 1})
    router = Router(host, client)
    router.put(KEYS[:3])
    router.store.flush()
    server.end()
    eventually(lambda: role(router.store) == "detached")
    time.sleep(10 * TICK_S)
    assert router.known() == set(KEYS[:3])

    host.serve(settings)
    eventually(lambda: role(router.store) == "attached")
    router.feed.stored([b"gone"], ("+", [b"gone"]))
    eventually(lambda: b"gone" not in router.known())
    assert router.known() == (set(KEYS[:3]) if persistent else set())
