import pytest
import torch
from cuda_support import host_bytes, noise, stall
from support import config, hbm_tier, memory_tier, read
from test_transformers_support import (
    BLOCK,
    assert_same_generation,
    fill,
    open_cache,
    prompt,
    restored,
    tiny,
)

from kvtier.integrations import tensor_hash
from kvtier.integrations.transformers import PrefixCache, blocks
from kvtier.integrations.transformers.model_support import cache_tensors


@pytest.mark.parametrize("tier", [memory_tier(), hbm_tier()], ids=["dram", "hbm"])
def test_a_restored_prefix_gives_the_same_bits_and_tokens(tier):
    model, ids = tiny().cuda(), prompt(43).cuda()
    with PrefixCache(model, config(tier), block_tokens=BLOCK) as prefixes:
        original, written = fill(prefixes, model, ids)
        cache = prefixes.restore(ids)
        assert written == cache.restored_tokens == 40
        for actual, expected in zip(cache_tensors(cache), cache_tensors(original), strict=True):
            assert torch.equal(actual, expected[:, :, :40])
        assert_same_generation(prefixes, model, ids)


def test_a_changed_weight_misses(tmp_path):
    model, ids = tiny(hidden_size=512).cuda(), prompt(20).cuda()
    weight = model.model.layers[0].self_attn.k_proj.weight.data.view(torch.int32)
    with open_cache(model, tmp_path) as prefixes:
        fill(prefixes, model, ids)
        weight[7, 13] ^= 1
        assert restored(prefixes, ids) == 0
        weight[7, 13] ^= 1
        assert restored(prefixes, ids) == 16


def test_a_gpu_folds_weights_as_the_host_would():
    tensors = [noise(size) for size in (5, 1 << 17, 3_000_001, 100 << 20)]
    on_host = tensor_hash.fold_on_device([tensor.cpu() for tensor in tensors])
    assert torch.equal(tensor_hash.fold_on_device(tensors), on_host)


@pytest.mark.parametrize("spread", [False, True], ids=["one GPU", "every device"])
def test_blocks_have_the_hosts_layout_wherever_the_layers_are(store, spread):
    devices = ["cpu", *range(torch.cuda.device_count())] if spread else [0]
    keys = [b"0", b"1", b"2"]
    values = [torch.randn(1, 2, 3 * BLOCK, 16) for _ in range(2 * len(devices) + 2)]
    placed = [value.to(devices[i % len(devices)]) for i, value in enumerate(values)]
    back = [torch.zeros_like(tensor) for tensor in placed]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        stall()
        assert blocks.write_blocks(store, keys, [tensor.clone() for tensor in placed], BLOCK) == 3
        assert blocks.read_blocks(store, keys, back, BLOCK, lambda: None) == 3
    torch.cuda.synchronize()
    assert all(map(torch.equal, back, placed))
    expected = b"".join(host_bytes(value[:, :, BLOCK : 2 * BLOCK]) for value in values)
    assert read(store, b"1", len(expected)) == expected
