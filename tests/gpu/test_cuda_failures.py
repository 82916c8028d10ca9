"""Misuse and lack of memory are clear errors, after which the GPU still works."""

import pytest
import torch
from cuda_support import host_bytes, noise
from support import MIB, OK, config, disk_tier, hbm_tier, memory_tier, run_python

import kvtier
from kvtier import Addresses, Status


def assert_usable(store):
    source = noise(MIB)
    target = torch.zeros_like(source)
    assert store.put(["usable"], [source]) == store.get(["usable"], [target]) == [OK]
    assert torch.equal(target, source)


def freed():
    address = torch.empty(64 * MIB, dtype=torch.uint8, device="cuda").data_ptr()
    torch.cuda.empty_cache()
    return address


BAD = {
    "never mapped": lambda live, host: Addresses([1 << 20], 4096),
    "freed": lambda live, host: Addresses([freed()], 4096),
    "past the end": lambda live, host: Addresses([live.data_ptr()], 1 << 30),
    "one bad piece": lambda live, host: Addresses([[live.data_ptr(), 1 << 20]], 4096),
    "host address": lambda live, host: Addresses([[live.data_ptr(), host.data_ptr()]], 4096),
    "host tensor": lambda live, host: [[live, host]],
    "transposed": lambda live, host: [live.view(1024, -1).t()],
}


@pytest.mark.parametrize("make", BAD.values(), ids=BAD)
def test_bad_buffers_are_refused(store, make):
    torch.cuda.empty_cache()
    live, host = noise(MIB), torch.zeros(MIB, dtype=torch.uint8).pin_memory()
    store.put(["a"], [noise(4096)])
    for call in (store.put, store.get, store.submit_put, store.submit_get):
        with pytest.raises(ValueError, match="buffer"):
            call(["a"], make(live, host), stream=torch.cuda.current_stream())
    assert_usable(store)


def test_damage_on_disk_is_caught_on_the_way_to_the_gpu(tmp_path):
    source = noise(2, MIB)
    with kvtier.open(config(disk_tier(tmp_path, 16))) as store:
        store.put(["a", "b"], source, chain=False)
    mark = host_bytes(source[0, 700_000:700_064])
    (path,) = [p for p in tmp_path.rglob("*") if p.is_file() and mark in p.read_bytes()]
    with path.open("r+b") as file:
        file.seek(file.read().index(mark))
        file.write(bytes([mark[0] ^ 1]))
    target = torch.zeros_like(source)
    with kvtier.open(config(disk_tier(tmp_path, 16))) as store:
        assert store.get(["a", "b"], target) == [Status.CORRUPT, OK]
    assert torch.equal(target[1], source[1])


def test_an_hbm_tier_on_a_missing_gpu_is_a_config_error():
    with pytest.raises(kvtier.ConfigError, match="no GPU 63"):
        kvtier.open(config(hbm_tier() | {"devices": [63]}, memory_tier()))


def test_an_hbm_tier_that_is_too_large_is_skipped():
    with kvtier.open(config(hbm_tier(1 << 20), memory_tier())) as store:
        assert "GPU" in store.stats()["tiers"][0]["reason"]
        assert_usable(store)


def test_a_full_gpu_fails_the_first_call_at_worst():
    source = """
        import contextlib, torch
        data = torch.arange(1 << 18, device="cuda")
        hogs = []
        for size in (1 << 30, 1 << 25, 1 << 21):
            with contextlib.suppress(torch.OutOfMemoryError):
                while True:
                    hogs.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        with kvtier.open(config) as store:
            try:
                print(store.put(["a"], [data]))
            except kvtier.StoreError as error:
                assert "memory" in str(error).lower(), error
            hogs.clear()
            torch.cuda.empty_cache()
            back = torch.zeros_like(data)
            assert all(store.put(["a"], [data]) + store.get(["a"], [back]))
            assert torch.equal(back, data)
    """
    run_python(source, config(memory_tier()))
