"""The real model, alone and through the demo."""

import dataclasses
import runpy
import subprocess
import sys
from pathlib import Path

import torch
from test_transformers_support import fill, forward, open_cache
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def test_the_demo_restores_from_disk_in_a_new_process(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = [sys.executable, DEMO, "--days", "4"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "Read from disk: 2 blocks" in result.stdout
    assert "Time to first token" in result.stdout


def test_the_demo_fails_on_other_tokens_or_an_unread_disk():
    demo = runpy.run_path(str(DEMO))
    good = demo["Answer"](130, [1, 2], "", 1.0, disk_blocks=2)
    assert demo["find_fault"](good, good) is None
    assert "differ" in demo["find_fault"](good, dataclasses.replace(good, tokens=[1, 3]))
    assert "disk" in demo["find_fault"](good, dataclasses.replace(good, disk_blocks=0))


def test_a_real_model_in_bfloat16_continues_as_from_a_cache_kept_in_memory(tmp_path):
    demo = runpy.run_path(str(DEMO))
    model = AutoModelForCausalLM.from_pretrained(demo["MODEL"], dtype=torch.bfloat16)
    tokenizer = AutoTokenizer.from_pretrained(demo["MODEL"])
    ids = tokenizer(demo["harbour_log"](2), return_tensors="pt").input_ids[:, :40]
    kept = DynamicCache(config=model.config)
    forward(model, ids[:, :32], kept)
    with open_cache(model, tmp_path) as prefixes:
        fill(prefixes, model, ids[:, :32])
        cache = prefixes.restore(ids)
        assert cache.restored_tokens == 32
        logits = forward(model, ids[:, 32:], cache).logits
    assert torch.equal(logits, forward(model, ids[:, 32:], kept).logits)
