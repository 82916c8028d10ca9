"""Checkpoints of a tiny model, and vLLM's own configs for them."""

import json
from unittest import mock

import torch
from safetensors.torch import save_file
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.models import ModelRegistry
from vllm.model_executor.models.llama import LlamaForCausalLM
from vllm.platforms.cpu import CpuPlatform

# Given the class, vLLM does not start a process to inspect it.
ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)

# The newest release will not configure a CPU engine without Triton. These configs run no kernel.
_check = CpuPlatform.check_and_update_config
CpuPlatform.check_and_update_config = staticmethod(
    mock.patch("vllm.triton_utils.HAS_TRITON", True)(_check)
)

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 256,
    "intermediate_size": 64,
    "max_position_embeddings": 65536,
    "num_attention_heads": 4,
    "num_hidden_layers": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
}


def write_checkpoint(folder, weight=0.0):
    """Enough for a config and a fingerprint, though not to run."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(LLAMA))
    save_file({"model.norm.weight": torch.full((256,), weight)}, folder / "model.safetensors")
    return folder


def engine_config(checkpoint, **arguments):
    defaults = {
        "block_size": 32,
        "enforce_eager": True,
        "max_model_len": 2048,
        "skip_tokenizer_init": True,
    }
    return EngineArgs(model=str(checkpoint), **defaults | arguments).create_engine_config()
