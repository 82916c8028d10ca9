"""Measures the chunk codec on a real model's KV cache. `make bench-codec` runs it."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).parent.parent / "docs" / "architecture.md"
TOKENS = 2048
BLOCK_TOKENS = 64


def kv_blocks(dtype: torch.dtype) -> torch.Tensor:
    """Indexed by block, layer, key or value, head, token and channel."""
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT.read_text(), return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    with torch.inference_mode():
        cache = model(tokens[:, :TOKENS], logits_to_keep=1).past_key_values
    kv = torch.stack([torch.cat([layer.keys, layer.values]) for layer in cache.layers])
    return torch.stack(kv.split(BLOCK_TOKENS, dim=3))


def write_samples(folder: Path) -> list[Path]:
    bf16, fp32 = kv_blocks(torch.bfloat16), kv_blocks(torch.float32)
    samples = {
        "bf16": bf16,
        "bf16, token-major": bf16.transpose(3, 4),
        "fp16": fp32.half(),
        "fp32": fp32,
        "fp8 (e4m3)": fp32.to(torch.float8_e4m3fn),
        "zeros": torch.zeros_like(bf16),
        "random": torch.randint(256, (bf16.nbytes,), dtype=torch.uint8),
    }
    for name, tensor in samples.items():
        tensor.contiguous().view(torch.uint8).numpy().tofile(folder / name)
    return [folder / name for name in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the build of bench_codec.cc")
    program = parser.parse_args().program
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([program, *write_samples(Path(folder))], check=True)


if __name__ == "__main__":
    main()
