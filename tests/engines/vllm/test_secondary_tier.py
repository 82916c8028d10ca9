import threading
import time
from unittest import mock

import pytest
from configs import engine_config, write_checkpoint
from hosts import Host, with_host
from offloading import BLOCK_TOKENS, Engine
from processes import PATIENCE_S, eventually
from support import MIB, config, disk_tier, memory_tier, payload
from vllm.config import KVEventsConfig, KVTransferConfig
from vllm.distributed.kv_events import BlockStored
from vllm.v1.kv_offload.base import make_offload_key

import kvtier
from kvtier.integrations.vllm import identity, secondary_tier, secondary_tier_lookups

CHUNK_BYTES = 64 << 10


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path) as started:
        yield started


@pytest.fixture
def disk(tmp_path):
    return config(memory_tier(), disk_tier(tmp_path / "disk"), recovery_wait_s=PATIENCE_S)


@pytest.fixture
def start(tmp_path, disk, monkeypatch):
    """Starts an engine, as if in a new process, on a machine that may be busy."""
    checkpoint = write_checkpoint(tmp_path / "model")
    monkeypatch.setattr(identity, "process_start_time", time.time)
    monkeypatch.setattr(secondary_tier, "_OPEN_WAIT_S", PATIENCE_S)
    monkeypatch.setattr(secondary_tier_lookups, "_PATIENCE_S", PATIENCE_S)

    def begin(store=disk, tier=None, offloading=None, caches=None, **arguments):
        own = {"type": "KVTierSecondaryTier", "module_path": secondary_tier.__name__}
        transfer = KVTransferConfig(
            kv_connector="OffloadingConnector",
            kv_role="kv_both",
            kv_connector_extra_config={
                "spec_name": "TieringOffloadingSpec",
                "cpu_bytes_to_use": 4 * MIB,
                "secondary_tiers": [own | {"config": store} | (tier or {})],
            }
            | (offloading or {}),
        )
        engine = engine_config(checkpoint, kv_transfer_config=transfer, **arguments)
        return Engine(engine, **caches or {})

    return begin


@pytest.fixture
def filled(start):
    with start() as engine:
        assert engine.ask() == 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"offloading": {"blocks_per_chunk": 4}},
        {"caches": {"hybrid": "window"}},
        {"caches": {"hybrid": "mamba"}},
    ],
)
def test_a_restarted_engine_restores_the_stored_prefix(start, options):
    with start(**options) as engine:
        assert engine.ask() == 0
    with start(**options) as engine:
        assert engine.ask(cache_salt="another tenant") == 0
        assert engine.ask(12) == 8


@pytest.mark.usefixtures("filled")
def test_a_change_to_anything_that_decides_the_bytes_misses(start, tmp_path):
    for change in [
        {"dtype": "float16"},
        {"hf_overrides": {"rope_theta": 5.0}},
        {"caches": {"layout": "LBHNC"}},
        {"caches": {"heads": 4, "head_size": 32}},
        {"offloading": {"canonical_layout": True}},
        {"tier": {"weights_id": "run 2"}},
    ]:
        with start(**change) as engine:
            assert engine.ask() == 0, change
    with start() as engine:
        assert engine.ask() == 8
    write_checkpoint(tmp_path / "model", weight=1.0)
    with start() as engine:
        assert engine.ask() == 0


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [({"enable_lora": True}, "LoRA"), ({"worker_extension_cls": "a.B"}, "can change unseen")],
)
def test_what_the_tier_cannot_see_runs_uncached(start, tmp_path, caplog, arguments, reason):
    with start(**arguments) as engine:
        assert engine.ask() == 0
    assert reason in caplog.text
    assert not (tmp_path / "disk").exists()


def test_a_misspelt_option_stops_the_engine(start):
    with pytest.raises(kvtier.ConfigError, match="weight_id"):
        start(tier={"weight_id": "1"})


@pytest.mark.usefixtures("filled")
def test_a_damaged_chunk_ends_the_prefix_and_is_stored_anew(start, tmp_path):
    with start() as engine:
        request = engine.add()
        data = payload(make_offload_key(request.block_hashes[5], 0), CHUNK_BYTES)
        (blocks,) = (tmp_path / "disk").rglob("blocks")
        with blocks.open("r+b") as file:
            file.seek(file.read(32 * MIB).index(data[:64]))
            file.write(b"damage")
        assert engine.finish(request) == 5
    with start() as engine:
        assert engine.ask() == 8


@pytest.mark.usefixtures("filled")
@pytest.mark.parametrize("outcome", [lambda keys, _: [False] * len(keys), kvtier.StoreError])
def test_a_load_that_always_fails_is_tried_once_by_each_request(start, outcome):
    with start() as engine:
        connection = engine.tier._connection
        with mock.patch.object(connection, "store", mock.Mock(wraps=connection.store)) as store:
            store.get.side_effect = outcome
            for request in [engine.add(), engine.add()]:
                engine.finish(request)
        assert 1 <= store.get.call_count <= 2


@pytest.mark.usefixtures("filled")
def test_a_prefix_larger_than_vllms_own_tier_loads_in_part(start):
    with start(offloading={"cpu_bytes_to_use": 5 * CHUNK_BYTES}) as engine:
        assert engine.ask() == 5


def test_the_scheduler_never_waits_for_a_frozen_owner(start, host, disk, monkeypatch):
    """The store's deadline is a minute, and the owner thaws only after the requests have ended."""
    owner = host.serve(disk)
    with start() as engine:
        engine.ask()
    with start() as engine:
        loading = engine.add()
        with mock.patch.object(engine.tier, "submit_load") as held:
            eventually(lambda: engine.step() or held.called)
        owner.freeze()
        engine.tier.submit_load(*held.call_args.args)
        monkeypatch.setattr(secondary_tier_lookups, "_PATIENCE_S", 0.05)
        watchdog = threading.Timer(PATIENCE_S / 2, owner.thaw)
        watchdog.start()
        others = [engine.add(first=1), engine.add(first=2)]
        eventually(lambda: engine.step() or all(other.is_finished() for other in others))
        assert watchdog.is_alive()
        assert not loading.is_finished()
        watchdog.cancel()
        owner.thaw()
        assert engine.finish(loading) == 8


def test_an_engine_runs_before_and_after_its_store(start, host, disk):
    client = with_host(disk, attach_only=True)
    client["storage"] = disk["storage"] | {"timeouts": {"call_s": 0.5}}
    with start(client) as engine:
        assert engine.ask(first=1) == 0
        owner = host.serve(disk)
        eventually(lambda: engine.tier._connection.store.stats()["role"] == "attached")
        engine.ask()
        with start(client) as other:
            assert other.ask() == 8
        owner.end()
        assert engine.ask(first=2) == 0


@pytest.mark.usefixtures("filled")
def test_a_reset_forgets_everything_and_takes_nothing_from_others(start):
    with start() as engine:
        request = engine.add()
        eventually(lambda: engine.step() or engine.manager._jobs)
        assert engine.scheduler.reset_prefix_cache(reset_connector=True)
        assert engine.finish(request) == 0
        assert engine.ask(first=1) == 0
    with start() as other:
        assert (other.ask(), other.ask(first=1)) == (8, 0)


def test_routers_hear_of_stores_and_of_evictions_which_begin_at_the_tail(start):
    options = {
        "kv_events_config": KVEventsConfig(enable_kv_cache_events=True, publisher="null"),
        "offloading": {"self_describing_kv_events": True},
        "max_num_batched_tokens": 4 * BLOCK_TOKENS,
        "max_num_seqs": 4,
    }
    with start(config(memory_tier(2)), **options) as engine:
        engine.ask(24)
        stored = engine.events()
        assert [token for event in stored for token in event.token_ids][1:] == [*range(24 * 32 - 1)]
        assert {event.medium for event in stored} == {"STORAGE"}
        hashes = [each for event in stored for each in event.block_hashes]

        engine.ask(16, first=1)
        held = engine.tier._connection.store.stats()["tiers"][0]["blocks"] - 16
        assert 0 < held < 24

        def removed():
            events = [event for event in engine.events() if not isinstance(event, BlockStored)]
            return {each for event in events for each in event.block_hashes}

        eventually(lambda: len(removed()) == 24 - held)
        assert removed() == set(hashes[held:])
