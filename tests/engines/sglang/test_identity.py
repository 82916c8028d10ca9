"""Whatever changes a page's bytes must miss, and whatever does not must hit."""

import contextlib
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
import rig
import torch
from rig import page_keys, prompt
from sglang.srt.managers.cache_controller import HiCacheController
from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater
from sglang.srt.model_executor.weight_checker import WeightChecker
from sglang.srt.multimodal.cache.prefix_identity import MediaPrefixIdentity

from kvtier.integrations.sglang import identity


def hits(start, before, after, between=lambda: None):
    keys = page_keys(2)
    first = start(**before)
    first.save(keys)
    assert first.backend.batch_exists(keys) == 2
    between()
    return start(**after).backend.batch_exists(keys) == 2


def overriding(**config):
    return {"json_model_override_args": json.dumps(config)}


def resolved(**fields):
    return {"resolved": fields}


CHANGES = {
    "rope": ({}, overriding(rope_parameters={"rope_type": "default", "rope_theta": 5e5})),
    "override": ({}, overriding(rms_norm_eps=0.1)),
    "context": ({}, {"context_length": 1024}),
    "dtype": ({}, {"dtype": "float16"}),
    "kv dtype flag": ({}, resolved(kv_cache_dtype="fp8_e5m2")),
    "kv dtype": ({}, {"shape": {"dtype": torch.float16}}),
    "fp8 format": tuple({"shape": {"dtype": d}} for d in (torch.float8_e5m2, torch.float8_e4m3fn)),
    "quantisation": ({}, resolved(quantization="fp8")),
    "attention": ({}, resolved(attention_backend="triton")),
    "layout": ({}, resolved(hicache_mem_layout="page_first_direct")),
    "copying calls": ({}, {"options": {"interface_v1": 0}}),
    "heads": ({}, {"shape": {"heads": 4, "head_size": 8}}),
    "page size": ({}, {"page_size": 32}),
    "speculation": ({}, resolved(speculative_algorithm="EAGLE")),
    "tp size": ({}, {"tp_size": 2}),
    "tp rank": ({"tp_size": 2}, {"tp_size": 2, "rank": 1}),
    "pp size": ({}, {"pp_size": 2}),
    "pp rank": ({"pp_size": 2}, {"pp_size": 2, "rank": 1}),
    "latent pp rank": ({"kind": "mla", "pp_size": 2}, {"kind": "mla", "pp_size": 2, "rank": 1}),
    "weight version": ({}, {"weight_version": "step 2"}),
    "weights_id": tuple({"options": {"weights_id": name}} for name in "ab"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_one_changed_field_misses(start, change):
    assert not hits(start, *CHANGES[change])


@pytest.mark.parametrize(("after", "same"), [((0, 2), True), ((1, 2), False), ((0, 4), False)])
def test_context_parallel_ranks_are_apart(start, after, same):
    place = mock.patch.object(HiCacheController, "get_attn_cp_rank_and_size")
    with place as rank_and_size:  # The real one asks a process group.
        rank_and_size.side_effect = [(0, 2), after]
        assert hits(start, {"kind": "mla"}, {"kind": "mla"}) == same


def test_the_place_and_size_of_a_server_do_not_matter(start, model, tmp_path, monkeypatch):
    elsewhere = {
        "model_path": str(shutil.copytree(model, tmp_path / "copy")),
        "served_model_name": "another-name",
        "port": 31000,
        "nccl_port": 31001,
        "mem_fraction_static": 0.5,
        "hicache_ratio": 3,
        "pages": 20,
    }

    def move():
        for name in ("LOG_MS", "POD_NAME", "SERVICE_HOST", "ROUTER_PORT_80_TCP_PROTO"):
            monkeypatch.setenv(f"SGLANG_{name}", "1")

    assert hits(start, {}, elsewhere, move)


# SGLang reads the second without declaring it.
@pytest.mark.parametrize("name", ["SGLANG_DSA_FUSE_TOPK", "SGLANG_AITER_FP8_PREFILL_ATTN"])
def test_sglangs_variables_count(start, monkeypatch, name):
    assert not hits(start, {}, {}, lambda: monkeypatch.setenv(name, "0"))


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("part", ["weights", "adapter", "draft", "scales"])
def test_files_replaced_under_the_same_path_miss(start, model, tmp_path, part, replaced):
    other = rig.write_checkpoint(tmp_path / "other")
    file = Path(model if part == "weights" else other) / "model.safetensors"
    flags = {
        "weights": {},
        "adapter": {"lora_paths": [f"name={other}"]},
        "draft": resolved(speculative_draft_model_path=other),
        "scales": resolved(quantization_param_path=str(file)),
    }[part]
    new = b"WEIGHTS" if replaced else b"weights"
    assert hits(start, flags, flags, lambda: file.write_bytes(new)) != replaced


def test_sglangs_keys_keep_adapters_salts_and_images_apart(start):
    images = [MediaPrefixIdentity(((0, bytes(15) + bytes([n]) + bytes(16)),)) for n in (1, 2)]
    requests = [
        {},
        *({"extra_key": name} for name in "ab"),
        *({"cache_salt": name} for name in "ab"),
        *({"media_identity": image} for image in images),
    ]
    engine = start()
    for request in requests:
        assert engine.restore(prompt(1, **request)) == []
        assert engine.save(page_keys(1, **request)) == engine.restore(prompt(1, **request))


@pytest.mark.parametrize(
    ("owner", "update"),
    [
        (WeightUpdater, "begin_weight_update"),
        (WeightUpdater, "update_weights_from_disk"),
        (WeightUpdater, "update_weights_from_ipc"),
        (WeightChecker, "_reset_tensors"),
    ],
)
def test_nothing_is_read_or_written_after_a_live_update(start, caplog, owner, update):
    engine = start()
    engine.save(page_keys(2))
    # There is no model, and an update that fails counts.
    with contextlib.suppress(TypeError, AttributeError):
        getattr(owner, update)(None)
    assert "the weights are being updated" in caplog.text
    assert engine.restore(prompt(2)) == []
    assert engine.backup(page_keys(2, first=1), torch.arange(32)) == 0


@pytest.mark.parametrize(
    ("flags", "reason", "can_vouch"),
    [
        ({"load_format": "dummy"}, "--load-format dummy", True),
        (resolved(weight_cache_mode="client"), "--weight-cache-mode client", True),
        (resolved(model_path="/absent/model"), "neither a local path", True),
        (resolved(enable_memory_saver=True), "--enable-weights-cpu-backup", False),
    ],
)
def test_unseen_weights_are_refused(start, caplog, flags, reason, can_vouch):
    assert start(**flags).backup(page_keys(1), torch.arange(16)) == 0
    assert reason in caplog.text
    vouched = start(options={"weights_id": "mine"}, **flags)
    assert vouched.backup(page_keys(1), torch.arange(16)) == can_vouch


def test_weights_written_after_the_launch_are_refused(start, caplog, monkeypatch):
    monkeypatch.setattr(identity, "process_start_time", lambda: 0.0)
    assert start().backup(page_keys(1), torch.arange(16)) == 0
    assert "changed after the engine began" in caplog.text


@pytest.mark.parametrize("vouch", [{}, {"weights_id": "mine"}])
def test_attaching_to_a_running_engine_needs_a_weights_id(start, config, caplog, vouch):
    engine = start(hicache_storage_backend=None)
    options = json.dumps(rig.BACKEND | {"config": config} | vouch)
    assert engine.cache.attach_storage_backend("dynamic", options)[0]
    assert engine.backup(page_keys(1), torch.arange(16)) == len(vouch)
    assert ("attached to a running engine" in caplog.text) == (not vouch)


def test_an_older_release_is_refused(start, caplog, monkeypatch):
    monkeypatch.setattr("sglang.__version__", "0.5.23")
    assert start().backup(page_keys(1), torch.arange(16)) == 0
    assert "use 1.0 or later" in caplog.text
