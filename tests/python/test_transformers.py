"""Saving and restoring, on tiny models of real architectures."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import run_python
from test_buffers import MarkedAsCuda
from test_transformers_support import (
    BLOCK,
    GREEDY,
    assert_same_generation,
    fill,
    forward,
    open_cache,
    prompt,
    restored,
    tiny,
)

import kvtier
from kvtier.integrations.block_hash import block_keys
from kvtier.integrations.transformers import PrefixCache, blocks
from kvtier.integrations.transformers.model_support import cache_tensors

LATENT_ATTENTION = {"num_key_value_heads": 4, "kv_lora_rank": 16, "q_lora_rank": 16}
LATENT_ATTENTION |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 4, "v_head_dim": 6}
ARCHITECTURES = {
    "llama": {},
    "qwen3": {"head_dim": 16},
    "mistral": {"sliding_window": None},
    "mixtral": {"num_local_experts": 4},
    "gpt2": {},
    "gpt_neox": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "bloom": {},
    "falcon": {},
    "deepseek_v3": LATENT_ATTENTION,
}


@pytest.fixture
def model():
    return tiny()


@pytest.fixture
def prefixes(model, tmp_path):
    with open_cache(model, tmp_path) as opened:
        yield opened


def assert_same_bits(cache, original):
    tokens = cache.restored_tokens
    for actual, expected in zip(cache_tensors(cache), cache_tensors(original), strict=True):
        assert actual.dtype == expected.dtype
        assert torch.equal(actual.view(torch.uint8), expected[:, :, :tokens].view(torch.uint8))


def test_importing_the_packages_does_not_import_torch():
    source = "import sys, kvtier.integrations.block_hash; print('torch' in sys.modules)"
    assert run_python(source) == "False\n"


def test_a_key_stands_for_its_whole_prefix_and_the_salt():
    keys = block_keys([1, 2, 3, 4, 5], 2)
    assert keys == block_keys([1, 2, 3, 4, 9, 9], 2)[:2]
    others = [block_keys([9, 2, 3, 4], 2), block_keys([1 + 2**32, 2, 3, 4], 2)]
    others += [block_keys([1, 2, 3, 4], 2, salt) for salt in ("", "a", b"b")]
    assert len({key for chain in [keys, *others] for key in chain}) == 12


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_restores_the_same_bits_and_tokens_after_reopening(kind, tmp_path):
    model, ids = tiny(kind, **ARCHITECTURES[kind]), prompt(35)
    with open_cache(model, tmp_path) as prefixes:
        original, written = fill(prefixes, model, ids)
    with open_cache(model, tmp_path) as prefixes:
        cache = prefixes.restore(ids)
        assert written == cache.restored_tokens == 32
        assert_same_bits(cache, original)
        assert_same_generation(prefixes, model, ids)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_restores_the_same_bits_in_half_precision(dtype, autocast, tmp_path):
    model = tiny() if autocast else tiny().to(dtype)
    with open_cache(model, tmp_path) as prefixes, torch.autocast("cpu", dtype, enabled=autocast):
        original, _ = fill(prefixes, model, prompt(20))
        cache = prefixes.restore(prompt(20))
    assert cache.restored_tokens == 16
    assert_same_bits(cache, original)


@pytest.mark.parametrize(("length", "expected"), [(1, 0), (7, 0), (8, 7), (9, 8), (16, 15)])
def test_leaves_a_token_to_compute(prefixes, model, length, expected):
    prefixes.generate(prompt(length), **GREEDY)
    assert restored(prefixes, prompt(length)) == expected
    assert_same_generation(prefixes, model, prompt(length))


def test_prompts_share_their_common_blocks(prefixes, model):
    first = prompt(40)
    second = torch.cat([first[:, :20], prompt(21, seed=1)], dim=1)
    fill(prefixes, model, first)
    cache, written = fill(prefixes, model, second)
    assert (cache.restored_tokens, written) == (16, 24)
    assert prefixes.store.stats()["puts"] == 5 + 3
    assert restored(prefixes, first[:, BLOCK:]) == 0
    assert_same_generation(prefixes, model, second)


def test_generate_computes_only_what_was_not_restored(model, tmp_path):
    lengths = []
    with open_cache(model, tmp_path, allow_hooks=True) as prefixes:
        embedding = model.get_input_embeddings()
        embedding.register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
        prefixes.generate(prompt(35), max_new_tokens=1)
        prefixes.generate(prompt(35), max_new_tokens=1)
    assert lengths == [35, 3]


def test_salts_keep_prompts_apart(prefixes):
    prefixes.generate(prompt(20), salt="a", **GREEDY)
    assert [restored(prefixes, prompt(20), salt) for salt in ("a", "b", None)] == [16, 0, 0]


def test_sampling_chunked_prefill_and_inference_mode_work(prefixes, model):
    options = {"do_sample": True, "max_new_tokens": 5, "prefill_chunk_size": 5}
    outputs = []
    for generate in (model.generate, prefixes.generate, prefixes.generate):
        torch.manual_seed(1)
        with torch.inference_mode():
            outputs.append(generate(prompt(20), **options).tolist())
    assert outputs[0] == outputs[1] == outputs[2]
    assert restored(prefixes, prompt(20)) == 16


def test_a_save_fills_only_the_gaps_and_names_their_parents(prefixes, model, monkeypatch):
    cache, _ = fill(prefixes, model, prompt(50))
    keys, store, puts = cache.origin.keys, prefixes.store, []
    store.remove([keys[0], keys[2], keys[3]])
    put = type(store).put

    def recording_put(self, keys, buffers, *, parent, stream):
        puts.append((keys, parent))
        return put(self, keys, buffers, parent=parent)

    monkeypatch.setattr(type(store), "put", recording_put)
    assert prefixes.save(cache) == 3 * BLOCK
    assert puts == [(keys[:1], None), (keys[2:4], keys[1])]
    assert_same_bits(prefixes.restore(prompt(50)), cache)


def test_only_computed_tokens_are_saved(prefixes, model):
    ids = prompt(40)
    cache = prefixes.restore(ids)
    assert prefixes.save(cache) == 0
    forward(model, ids[:, :20], cache)
    assert prefixes.save(cache) == 16


def test_tokens_that_were_not_checked_are_not_saved(prefixes, model):
    ids = prompt(40)
    cache = prefixes.restore(ids)
    forward(model, ids[:, :32], cache)
    cache.crop(-20)
    forward(tiny(seed=1), ids[:, 12:24], cache)
    forward(model, ids[:, 24:], cache)
    assert prefixes.save(cache) == BLOCK


def test_a_copy_of_a_cache_can_be_filled_and_saved(prefixes, model):
    cache = copy.deepcopy(prefixes.restore(prompt(20)))
    forward(model, prompt(20), cache)
    assert prefixes.save(cache) == 16


def test_tensors_on_other_devices_are_staged_in_batches(prefixes, model, monkeypatch):
    monkeypatch.setattr(blocks, "_lies_on", lambda tensor, hub: False)
    monkeypatch.setattr(blocks, "_STAGING_BYTES", 5000)
    original, written = fill(prefixes, model, prompt(43))
    staged = prefixes.restore(prompt(43))
    monkeypatch.undo()
    assert written == staged.restored_tokens == 40
    assert_same_bits(staged, original)
    assert_same_bits(prefixes.restore(prompt(43)), original)


def test_a_gpu_that_the_store_cannot_reach_is_found_out(monkeypatch, caplog):
    assert blocks._in_reach.__wrapped__(torch.device("cpu"))
    monkeypatch.setattr(torch, "empty", lambda size, device: MarkedAsCuda(torch.zeros(size)))
    assert not blocks._in_reach.__wrapped__(torch.device("cuda", 0))
    assert "cuda:0 is reached through the host" in caplog.text


@pytest.mark.parametrize("damaged", [0, 2, 4])
def test_a_damaged_block_costs_only_time(model, tmp_path, damaged):
    ids = prompt(43)
    with open_cache(model, tmp_path) as prefixes:
        original, _ = fill(prefixes, model, ids)
    row = original.layers[1].values[0, 0, damaged * BLOCK].numpy().tobytes()
    (path,) = [p for p in tmp_path.rglob("*") if p.is_file() and row in p.read_bytes()]
    with path.open("r+b") as file:
        file.seek(file.read().index(row))
        file.write(bytes([row[0] ^ 1]))

    with open_cache(model, tmp_path) as prefixes:
        assert restored(prefixes, ids) == damaged * BLOCK
        assert prefixes.store.stats()["corrupt"] == 1
        assert_same_generation(prefixes, model, ids)
        assert restored(prefixes, ids) == 40


def test_a_store_that_fails_costs_a_miss_and_a_warning(prefixes, model, caplog):
    fill(prefixes, model, prompt(20))
    prefixes.store.close()
    assert_same_generation(prefixes, model, prompt(20))
    assert "could not restore" in caplog.text
    assert "could not save" in caplog.text


def test_a_store_that_cannot_open_is_tried_again(model, tmp_path, caplog):
    obstacle = tmp_path / "file"
    obstacle.touch()
    with open_cache(model, obstacle / "cache") as prefixes:
        assert_same_generation(prefixes, model, prompt(20))
        assert "could not open" in caplog.text
        obstacle.unlink()
        assert fill(prefixes, model, prompt(20))[1] == 16


def test_threads_share_one_cache(prefixes, model):
    prompts = [torch.cat([prompt(16), prompt(10, seed)], dim=1) for seed in range(4)] * 2
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda ids: prefixes.generate(ids, **GREEDY).tolist(), prompts))
    assert outputs == [model.generate(ids, **GREEDY).tolist() for ids in prompts]
    assert [restored(prefixes, ids) for ids in prompts] == [24] * 8


def test_closing_leaves_the_model_as_it_was(prefixes, model):
    prefixes.close()
    assert not model._forward_pre_hooks
    with pytest.raises(ValueError, match="closed"):
        prefixes.restore(prompt(20))


def test_bad_arguments_are_named(prefixes, model, tmp_path):
    with pytest.raises(TypeError, match="transformers model"):
        open_cache("a/name", tmp_path)
    with pytest.raises(ValueError, match="block_tokens"):
        open_cache(model, tmp_path, block_tokens=0)
    with pytest.raises(kvtier.ConfigError):
        PrefixCache(model, {"storge": {}})
    with pytest.raises(TypeError, match="token ids"):
        prefixes.restore("text")
    with pytest.raises(ValueError, match="shape"):
        prefixes.restore(prompt(20)[0])
    with pytest.raises(TypeError, match="salt"):
        prefixes.restore(prompt(20), salt=7)
