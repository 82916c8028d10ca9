import shutil
from pathlib import Path

import pytest
from hosts import with_host, with_storage
from lmcache_server import CHUNK_BYTES, MODULE, SETTINGS, Server, flags, prompt
from processes import eventually
from support import config, disk_tier, memory_tier, payload

import kvtier
from kvtier.integrations.lmcache import KVTierConnector, connector
from kvtier.integrations.lmcache import model as model_module


@pytest.fixture
def disk(tmp_path):
    return config(memory_tier(), disk_tier(tmp_path / "disk"), recovery_wait_s=60)


@pytest.fixture
def filled(disk, model):
    with Server(flags(disk, model)) as server:
        assert server.restore(prompt(model)) == 0
        server.store(prompt(model))
    return disk


def test_a_restarted_server_restores_the_stored_prefix(filled, model):
    with Server(flags(filled, model)) as server:
        assert server.restore(prompt(model, 9)) == 6


def test_what_the_keys_cover_stays_apart(filled, model):
    with Server(flags(filled, model)) as server:
        for change in [{"first": 1}, {"salt": "é" * 128}, {"ranks": (0, 2)}, {"group": 1}]:
            assert server.restore(prompt(model, **change)) == 0
            server.store(prompt(model, **change))
            assert server.restore(prompt(model, **change)) == 6
        assert server.restore(prompt(model, ranks=(1, 2))) == 0

        interleaved = prompt(f"{model}##lmcache-dcp-layout-v1-d2-interleave4")
        assert server.restore(interleaved) == 0
        server.store(interleaved)
        assert server.restore(interleaved) == 6


@pytest.mark.parametrize("change", ["model.safetensors", "config.json", "settings", "weights_id"])
def test_what_the_keys_hide_stays_apart(filled, model, change):
    options = {
        "settings": {"engine_settings": SETTINGS.replace("bfloat16", "float16")},
        "weights_id": {"weights_id": "run 2"},
    }.get(change, {})
    if not options:
        Path(model, change).write_bytes(b"WEIGHTS")
    with Server(flags(filled, model, **options)) as server:
        assert server.restore(prompt(model)) == 0


@pytest.mark.parametrize(
    ("driver", "changes"),
    [
        ("engine", [{"dtype": "float16"}, {"block": 8}]),
        ("lmcache", [{"dtype": "float16"}, {"block": 8}, {"heads": 4}, {"order": "HND"}]),
    ],
)
def test_another_layout_misses_though_the_settings_were_left_alone(disk, model, driver, changes):
    found = []
    for change in [{}, *changes, {}]:
        with Server(flags(disk, model)) as server:
            server.register(model, driver=driver, **change)
            found.append(server.restore(prompt(model)))
            server.store(prompt(model))
    assert found == [0, *[0] * len(changes), 6]


def test_a_serde_finds_no_chunk_that_was_written_without_it(filled, model, caplog):
    with Server(flags(filled, model, {"serde": {"type": "fp8"}})) as server:
        assert server.restore(prompt(model)) == 0
        server.store(prompt(model))  # An unchanged key would keep its first, longer bytes.
        assert server.restore(prompt(model), exact=False) == 6


@pytest.mark.parametrize("driver", ["engine", "lmcache"])
def test_a_layout_that_changes_under_a_running_server_ends_caching(disk, model, driver, caplog):
    with Server(flags(disk, model)) as server:
        end = server.register(model, driver=driver)
        server.store(prompt(model))
        end()
        end = server.register(model, driver=driver)
        assert server.restore(prompt(model)) == 6
        end()
        server.register(model, driver=driver, dtype="float16")
        assert server.restore(prompt(model)) == 0
        server.store(prompt(model))
        assert server.restore(prompt(model)) == 0
    assert "different dtypes or shapes" in caplog.text


def test_an_unseen_layout_is_refused(filled, model, caplog):
    with Server(flags(filled, model)[len(MODULE) :]) as server:
        assert server.restore(prompt(model)) == 0
    assert " ".join([MODULE[0], repr(MODULE[1])]) in caplog.text
    with Server(flags(filled, model)) as server:
        server.registered.add(model)
        assert server.restore(prompt(model)) == 0
    assert "no engine has registered" in caplog.text


def test_models_on_one_server_share_only_if_their_files_are_equal(filled, model, caplog):
    copy, tuned = (shutil.copytree(model, f"{model}-{name}") for name in ("copy", "tuned"))
    Path(tuned, "model.safetensors").write_bytes(b"WEIGHTS")
    models = {name: {"engine_settings": SETTINGS} for name in (copy, tuned)}
    models["/on/the/engine"] = {"engine_settings": SETTINGS, "path": copy}
    with Server(flags(filled, models)) as server:
        assert [server.restore(prompt(name)) for name in [*models, model]] == [6, 0, 6, 0]
    assert f"{model!r} is not among the `models`" in caplog.text


def test_weights_replaced_under_a_running_server_end_caching(filled, model, monkeypatch, caplog):
    monkeypatch.setattr(model_module, "_RECHECK_S", 0)
    weights = Path(model, "model.safetensors")
    with Server(flags(filled, model)) as server:
        assert server.restore(prompt(model)) == 6
        weights.write_bytes(b"WEIGHTS")
        assert server.restore(prompt(model)) == 0
        server.store(prompt(model, first=1))
    assert "have changed; restart" in caplog.text
    weights.write_bytes(b"weights")
    with Server(flags(filled, model)) as server:
        assert server.restore(prompt(model, first=1)) == 0


def test_weights_that_arrive_after_the_server_are_picked_up(filled, model, caplog):
    late = f"{model}-late"
    with Server(flags(filled, late)) as server:
        assert server.restore(prompt(late)) == 0
        assert "set the model's path or weights_id" in caplog.text
        Path(model).rename(late)
        eventually(lambda: server.restore(prompt(late)) == 6)


@pytest.mark.parametrize(
    ("settings", "algorithm", "reason"),
    [
        ("vllm --enable-lora", "blake3", "a LoRA's weights"),
        ("sglang --lora-paths a=b", "blake3", "a LoRA's weights"),
        ("vllm --enable-prompt-embeds", "blake3", "prompt embeddings"),
        ("vllm --weight-transfer-config {}", "blake3", "live weight update"),
        ("vllm --load-format=dummy", "blake3", "dummy weights"),
        ("vllm", "builtin", "hashes are too short"),
    ],
)
def test_what_cannot_be_told_apart_is_refused(disk, model, caplog, settings, algorithm, reason):
    keys = prompt(model, algorithm=algorithm)
    with Server(flags(disk, model, engine_settings=settings)) as server:
        server.store(keys)
        assert server.restore(keys) == 0
    assert reason in caplog.text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "needs `models`"),
        ({"models": {"m": {}}}, "engine_settings"),
        ({"models": {"m": {"engine_settings": " "}}}, "engine_settings must be a string"),
        ({"models": {"m": {"engine_settings": "x", "weight_id": "1"}}}, "weight_id"),
        ({"models": {"m": {"engine_settings": "x"}}, "config": {"storge": {}}}, "storge"),
    ],
)
def test_bad_options_stop_the_server_and_name_the_cause(options, complaint):
    with pytest.raises(kvtier.ConfigError, match=complaint):
        KVTierConnector(**options)


def test_lmcaches_eviction_and_clear_leave_other_servers_their_chunks(filled, model):
    keys = prompt(model)
    with Server(flags(filled, model)) as server:
        server.store(keys)
        server.adapter.delete(keys)  # All that its eviction and its HTTP API call.
        server.manager.clear(force=True)
    with Server(flags(filled, model)) as other:
        assert other.restore(keys) == 6


def test_a_damaged_chunk_ends_the_prefix(filled, model, tmp_path):
    keys = prompt(model)
    (blocks,) = (tmp_path / "disk").rglob("blocks")
    with blocks.open("r+b") as file:
        file.seek(file.read(32 << 20).index(payload(keys[4].chunk_hash, CHUNK_BYTES)[:64]))
        file.write(b"damage")
    with Server(flags(filled, model)) as server:
        assert server.restore(keys) == 4
        server.store(keys[4:])
        assert server.restore(keys) == 6


def test_a_prompt_stored_in_parts_is_evicted_from_its_tail(model):
    keys = prompt(model, 12)
    with Server(flags(config(memory_tier(4)), model)) as server:
        assert server.restore(keys) == 0
        for start in range(0, 12, 3):
            server.store(keys[start : start + 3])
        server.store(prompt(model, 8, first=1))
        assert 4 <= server.restore(keys) < 12


def test_the_server_runs_while_the_store_is_absent_frozen_or_killed(host, disk, model):
    client = with_storage(with_host(disk, attach_only=True), timeouts={"call_s": 0.5})
    keys = prompt(model)

    def cached():
        server.store(keys)
        return server.restore(keys) == 6

    with Server(flags(client, model)) as server:
        assert not cached()
        owner = host.serve(disk)
        eventually(cached)
        owner.freeze()
        assert not cached()
        owner.thaw()
        eventually(cached)
        owner.end()
        assert not cached()


def test_a_job_that_waited_too_long_leaves_its_buffer_alone(filled, model, monkeypatch, caplog):
    with Server(flags(filled, model)) as server:
        with monkeypatch.context() as patch:
            patch.setattr(connector, "_LONGEST_QUEUED_S", -1)
            server.store(prompt(model, first=1))
        assert server.restore(prompt(model, first=1)) == 0
    assert "too far behind" in caplog.text
