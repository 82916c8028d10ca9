import asyncio
import math
import select
import signal
import subprocess
import weakref

import numpy as np
import pytest
import torch
from support import MIB, MISS, OK, config, memory_tier, payload, python_command, read

import kvtier


def test_each_submit_form_does_what_its_blocking_call_does(any_store):
    store, keys = any_store, ["a", "b", "c"]
    assert store.wait(store.submit_put(["a", "c"], [b"12", b"34"])).statuses == [OK, OK]
    assert store.wait(store.submit_lookup(keys)).prefix == 1
    assert store.wait(store.submit_contains(keys)).statuses == [OK, MISS, OK]
    whole, part = bytearray(2), bytearray(1)
    assert store.wait(store.submit_get(["a"], [whole])).statuses == [OK]
    assert store.wait(store.submit_get_ranges(["c"], [part], [1])).statuses == [OK]
    assert (whole, part) == (b"12", b"4")
    assert store.wait(store.submit_remove(keys)).statuses == [OK, MISS, OK]


def test_poll_hands_back_each_request_once(store):
    tickets = [store.submit_put([str(i)], [b"x"]) for i in range(50)]
    done = []
    while len(done) < len(tickets):
        done += store.poll(math.inf)
    assert sorted(completion.ticket for completion in done) == sorted(tickets)
    assert store.poll() == store.poll(0.12) == []
    with pytest.raises(ValueError, match=str(tickets[0])):
        store.wait(tickets[0])


def test_the_event_fd_is_readable_only_while_there_is_something_to_poll(store):
    descriptor = store.event_fd()
    ticket = store.submit_lookup(["a"])
    assert select.select([descriptor], [], [], 60)[0] == [descriptor]
    assert [done.ticket for done in store.poll()] == [ticket]
    assert select.select([descriptor], [], [], 0)[0] == []


def test_an_event_loop_can_await_a_request(store):
    async def put():
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        loop.add_reader(store.event_fd(), lambda: future.set_result(store.poll()))
        store.submit_put(["a"], [b"1"])
        return await future

    assert [done.statuses for done in asyncio.run(put())] == [[OK]]


ENDINGS = {
    "wait": lambda store, ticket: store.wait(ticket),
    "poll": lambda store, _: store.poll(math.inf),
    "close": lambda store, _: store.close(),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_a_request_keeps_its_buffers_until_it_is_handed_back(store, wrap, end):
    source = np.ones(MIB, np.uint8)
    alive = weakref.ref(source)
    ticket = store.submit_put(["a"], [wrap(source)])
    del source
    assert alive() is not None
    end(store, ticket)
    assert alive() is None


def test_a_submitted_bytearray_cannot_be_resized(store):
    target = bytearray(4)
    ticket = store.submit_get(["a"], [target])
    with pytest.raises(BufferError):
        target.clear()
    store.wait(ticket)
    target.clear()


def test_a_buffer_may_call_the_store_as_it_is_dropped(store):
    source = np.ones(8)
    tickets = []
    weakref.finalize(source, lambda: tickets.append(store.submit_lookup(["a"])))
    ticket = store.submit_put(["a"], [source])
    del source
    store.wait(ticket)
    assert store.wait(tickets[0]).prefix == 1


def test_dropping_a_store_finishes_its_requests(persistent):
    kvtier.open(persistent).submit_put(["a"], [bytearray(payload(0, 8 * MIB))])
    with kvtier.open(persistent) as store:
        assert read(store, "a", 8 * MIB) == payload(0, 8 * MIB)


def test_open_requests_are_bounded(store):
    tickets = [store.submit_lookup(["a"]) for _ in range(kvtier.MAX_OPEN_REQUESTS)]
    source = bytearray(1)
    with pytest.raises(kvtier.StoreError, match="requests"):
        store.submit_put(["a"], [source])
    source.clear()
    store.wait(tickets[0])
    assert store.wait(store.submit_lookup(["a"])).prefix == 0


def test_ctrl_c_interrupts_a_poll_without_end():
    source = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        store = kvtier.open(config)
        try:
            threading.Timer(0.2, print, ["polling"], {"flush": True}).start()
            store.poll(float("inf"))
        except KeyboardInterrupt:
            print("interrupted", store.lookup(["a"]))
    """
    command = python_command(source, config(memory_tier()))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "polling\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "interrupted 0\n"
        finally:
            child.kill()
