import re
from pathlib import Path

import pytest
import torch
from cuda_support import noise
from support import MIB, config, disk_tier, hbm_tier, memory_tier, run_python

import kvtier


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_torchs_other_allocators_work(allocator):
    source = """
        import torch
        # Larger than the pieces that an expandable segment is mapped in.
        data = torch.randint(1 << 60, (3, 6_000_001), device="cuda")
        back = torch.zeros_like(data)
        with kvtier.open(config) as store:
            assert all(store.put(list("abc"), data) + store.get(list("abc"), back))
        assert torch.equal(back, data)
    """
    run_python(source, config(memory_tier(256)), PYTORCH_CUDA_ALLOC_CONF=allocator)


@pytest.mark.parametrize(
    "first",
    [[memory_tier()], [hbm_tier()], [hbm_tier() | {"group": "g"}, memory_tier() | {"group": "g"}]],
    ids=["dram", "hbm", "group"],
)
def test_a_second_process_reads_and_writes_the_same_blocks(first, tmp_path):
    source = """
        import torch
        data = torch.zeros(2, 3 << 20, dtype=torch.uint8, device="cuda")
        with kvtier.open(config) as store:
            assert store.stats()["role"] == "attached"
            assert all(store.get(["a", "b"], data))
            assert all(store.put(["c", "d"], ~data))
    """
    shared = config(*first, disk_tier(tmp_path))
    data = noise(2, 3 * MIB)
    back = torch.zeros_like(data)
    with kvtier.open(shared) as store:
        assert all(store.put(["a", "b"], data))
        run_python(source, shared)
        assert all(store.get(["c", "d"], back))
    assert torch.equal(back, ~data)


def test_an_hbm_tier_takes_gpu_memory_and_gives_it_back():
    with kvtier.open(config(hbm_tier(1024))) as store:
        assert all(store.put(["a"], [noise(MIB)]))
        assert store.stats()["tiers"][0]["blocks"] == 1
        free_while_open = torch.cuda.mem_get_info()[0]
    assert torch.cuda.mem_get_info()[0] - free_while_open >= 1024 * MIB


def test_the_examples_in_the_manual_run(tmp_path):
    text = (Path(__file__).parents[2] / "docs/gpu.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert len(examples) == 2
    run_python("\n".join(examples), XDG_CACHE_HOME=str(tmp_path), KVTIER_CONFIG="")
