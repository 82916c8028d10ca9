import pytest
import torch
from cuda_support import OnlyDLPack, OnlyInterface, host_bytes, keys_for, noise
from support import MIB, MISS, OK, read

from kvtier import Addresses, LayerReader, Status

FORMS = {
    "torch": lambda tensor: [tensor],
    "dlpack": lambda tensor: [OnlyDLPack(tensor)],
    "interface": lambda tensor: [OnlyInterface(tensor)],
    "addresses": lambda tensor: Addresses([tensor.data_ptr()], tensor.nbytes),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_moves_the_exact_bytes(store, form):
    source = noise(300_001)
    target = torch.zeros_like(source)
    assert store.put(["a"], form(source)) == [OK]
    assert read(store, "a", source.nbytes) == host_bytes(source)
    assert store.get(["a"], form(target)) == [OK]
    assert torch.equal(target, source)


def test_any_size_and_alignment_leaves_the_neighbours_alone(any_store):
    sizes = [1, 15, 16, 4097, 65535, 65536, 65537, MIB + 3, 40 * MIB + 1]
    keys = keys_for(len(sizes))
    sources = [noise(size + index)[index:] for index, size in enumerate(sizes)]
    padded = [torch.zeros(size + 20, dtype=torch.uint8, device="cuda") for size in sizes]
    assert any_store.put(keys, sources) == [OK] * len(keys)
    assert any_store.get(keys, [pad[7:-13] for pad in padded]) == [OK] * len(keys)
    for key, source, pad in zip(keys, sources, padded, strict=True):
        assert host_bytes(pad) == bytes(7) + host_bytes(source) + bytes(13)
        assert read(any_store, key, source.nbytes) == host_bytes(source)


def test_what_the_host_stored_reaches_the_gpu(any_store):
    source = noise(3, MIB + 5)
    target = torch.zeros_like(source)
    assert all(any_store.put(keys_for(3), source.cpu()))
    assert any_store.get(["0", "none", "2"], target) == [OK, MISS, OK]
    assert torch.equal(target[::2], source[::2])
    assert any_store.get(["1"], [target[1, 1:]]) == [Status.SIZE_MISMATCH]


def test_a_paged_cache_moves_to_other_pages(any_store):
    layers, pages, page_bytes, blocks = 32, 100, 8192, 80
    keys = keys_for(blocks)
    source = [noise(2, pages, page_bytes) for _ in range(layers)]
    target = [torch.zeros_like(layer) for layer in source]
    source_pages, target_pages = torch.randperm(pages)[:blocks], torch.randperm(pages)[:blocks]
    halves = torch.tensor([half.data_ptr() for layer in source for half in layer])
    ticket = any_store.submit_put(
        keys, Addresses(halves + source_pages[:, None] * page_bytes, page_bytes)
    )
    assert any_store.wait(ticket).prefix == blocks
    assert all(any_store.get(keys, [[layer[:, page] for layer in target] for page in target_pages]))
    for old, new in zip(source, target, strict=True):
        expected = torch.zeros_like(new)
        expected[:, target_pages] = old[:, source_pages]
        assert torch.equal(new, expected)


def test_ranges_need_not_follow_chunks_or_each_other(any_store):
    source = noise(MIB)
    target = torch.zeros(200_003, dtype=torch.uint8, device="cuda")
    any_store.put(["a"], [source])
    assert any_store.get_ranges(["a"], [[target[:3], target[3:]]], [[MIB - 3, 77]]) == [OK]
    assert torch.equal(target, torch.cat([source[-3:], source[77:200_077]]))


def test_compute_can_follow_each_layer(any_store):
    layers, blocks, size = 12, 20, 96 << 10
    keys = keys_for(blocks)
    source = noise(blocks, layers, size)
    cache = torch.zeros(layers, blocks, size, dtype=torch.uint8, device="cuda")
    any_store.put(keys, source)
    seen = []
    with LayerReader(any_store, keys, ((cache[i], i * size) for i in range(layers))) as reader:
        for layer in range(layers):
            assert all(reader.wait(layer))
            seen.append(cache[layer].clone())
    assert torch.equal(torch.stack(seen, dim=1), source)


def test_pinned_tensors_are_host_memory(store):
    source = noise(1000).cpu().pin_memory()
    assert store.put(["a"], [[source, b"!"]]) == [OK]
    assert store.put(["b"], Addresses([source.data_ptr()], 1000)) == [OK]
    assert read(store, "a", 1001) == read(store, "b", 1000) + b"!" == host_bytes(source) + b"!"


def test_a_submitted_put_holds_its_tensor(store):
    source = noise(64 * MIB)
    expected = host_bytes(source)
    ticket = store.submit_put(["a"], [source])
    del source
    torch.zeros(64 * MIB, dtype=torch.uint8, device="cuda")
    assert store.wait(ticket).statuses == [OK]
    assert read(store, "a", 64 * MIB) == expected
