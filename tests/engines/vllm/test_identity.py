import logging
import time

import pytest
from configs import engine_config, write_checkpoint
from vllm.lora.request import LoRARequest

from kvtier.integrations import UnsupportedError
from kvtier.integrations.vllm import identity


@pytest.fixture
def restart(monkeypatch):
    """Makes the engine's process seem to begin now."""

    def begin():
        now = time.time()
        monkeypatch.setattr(identity, "process_start_time", lambda: now)
        time.sleep(0.02)  # A file's times advance in ticks.

    return begin


@pytest.fixture
def checkpoint(tmp_path, restart):
    folder = write_checkpoint(tmp_path / "model")
    restart()
    return folder


def describe(checkpoint, layout="paged", block_tokens=32, weights_id=None, **arguments):
    config = engine_config(checkpoint, **arguments)
    return identity.describe(
        config, layout=layout, block_tokens=block_tokens, weights_id=weights_id
    )


def rope(**parameters):
    return {"hf_overrides": {"rope_parameters": {"rope_theta": 1e4} | parameters}}


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "float16"},
        {"kv_cache_dtype": "fp8"},
        {"layout": "other"},
        {"block_tokens": 64},
        {"tensor_parallel_size": 2},
        {"pipeline_parallel_size": 2},
        {"weights_id": "v1"},
        {"enable_lora": True},
        {"hf_overrides": {"rms_norm_eps": 1e-3}},
        rope(rope_type="default", rope_theta=5e5),
        rope(rope_type="linear", factor=2.0),
    ],
    ids=str,
)
def test_each_setting_changes_the_namespace(checkpoint, change):
    assert describe(checkpoint, **change) != describe(checkpoint)


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("model_config", "quantization", "fp8"),
        ("cache_config", "kv_cache_layout", "BLHNC"),
        ("cache_config", "kv_cache_dtype_skip_layers", ["0"]),
        ("attention_config", "flash_attn_version", 3),
    ],
)
def test_each_setting_of_a_gpu_changes_the_namespace(checkpoint, part, field, value):
    config = engine_config(checkpoint)
    before = identity.describe(config, layout="", block_tokens=32)
    assert hasattr(getattr(config, part), field)
    setattr(getattr(config, part), field, value)
    assert identity.describe(config, layout="", block_tokens=32) != before


def test_a_scale_in_the_environment_changes_the_namespace(checkpoint, monkeypatch):
    before = describe(checkpoint)
    monkeypatch.setenv("K_SCALE_CONSTANT", "100")
    assert describe(checkpoint) != before


def test_the_length_counts_only_where_rope_depends_on_it(checkpoint):
    assert describe(checkpoint, max_model_len=1024) == describe(checkpoint)
    long = rope(rope_type="longrope", short_factor=[1.0] * 32, long_factor=[2.0] * 32)
    long["hf_overrides"]["rope_parameters"]["original_max_position_embeddings"] = 1024
    assert describe(checkpoint, max_model_len=1024, **long) != describe(checkpoint, **long)


def test_a_copy_elsewhere_has_the_same_namespace(checkpoint, tmp_path, restart):
    copy = write_checkpoint(tmp_path / "copy")
    restart()
    assert describe(copy, max_num_seqs=3, seed=7) == describe(checkpoint)


def test_weights_replaced_under_the_same_path_miss(checkpoint, restart):
    before = describe(checkpoint)
    write_checkpoint(checkpoint, weight=1.0)
    with pytest.raises(UnsupportedError, match="changed after"):
        describe(checkpoint)
    restart()
    assert describe(checkpoint) != before


def test_a_link_turned_during_start_up_is_refused(checkpoint, tmp_path):
    (tmp_path / "current").symlink_to(checkpoint)
    with pytest.raises(UnsupportedError, match="current changed after"):
        describe(tmp_path / "current")


def test_hidden_weights_need_an_id(checkpoint):
    with pytest.raises(UnsupportedError, match=r"dummy.*weights_id"):
        describe(checkpoint, load_format="dummy")
    assert describe(checkpoint, load_format="dummy", weights_id="v1")["weights"] == "id:v1"


def test_an_engine_that_takes_weight_updates_is_refused(checkpoint):
    with pytest.raises(UnsupportedError, match="weight-transfer-config"):
        describe(checkpoint, weights_id="v1", weight_transfer_config={"backend": "nccl"})


def test_an_adapter_replaced_under_the_same_name_misses(checkpoint, restart, caplog):
    lora, adapters = LoRARequest("a", 1, str(checkpoint)), identity.Adapters()
    before = adapters.fingerprint(lora)
    assert before is not None
    assert identity.Adapters().fingerprint(lora) == before
    write_checkpoint(checkpoint, weight=1.0)
    assert adapters.fingerprint(lora) is None
    assert identity.Adapters().fingerprint(lora) is None
    assert "not caching the LoRA adapter 'a'" in caplog.text
    restart()
    assert identity.Adapters().fingerprint(lora) not in (None, before)


def test_adapters_that_share_a_number_are_refused(checkpoint, tmp_path, restart):
    other = LoRARequest("b", 1, str(write_checkpoint(tmp_path / "other", weight=1.0)))
    restart()
    lora, adapters = LoRARequest("a", 1, str(checkpoint)), identity.Adapters()
    assert adapters.fingerprint(lora)
    assert adapters.fingerprint(other) is None
    assert adapters.fingerprint(lora) is None


def test_adapters_that_can_be_swapped_live_are_refused(checkpoint, monkeypatch):
    monkeypatch.setenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "1")
    assert identity.Adapters().fingerprint(LoRARequest("a", 1, str(checkpoint))) is None


@pytest.mark.parametrize(
    ("algorithm", "seed", "warns"),
    [("sha256", None, False), ("xxhash", None, True), ("xxhash", "0", False)],
)
def test_a_random_hash_seed_is_reported(checkpoint, monkeypatch, caplog, algorithm, seed, warns):
    if seed:
        monkeypatch.setenv("PYTHONHASHSEED", seed)
    with caplog.at_level(logging.WARNING, "kvtier"):
        identity.report_hash_seed(engine_config(checkpoint, prefix_caching_hash_algo=algorithm))
    assert ("set PYTHONHASHSEED" in caplog.text) == warns
