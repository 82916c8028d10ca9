"""Time to first token: a prefix restored by the transformers adapter, against computed again."""

import copy
import functools
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from kvtier.gpu_bench.rig import Rig, WrongResultError, print_row
from kvtier.integrations.transformers import PrefixCache
from kvtier.integrations.transformers.model_support import cache_argument, cache_tensors

LLAMA_3_8B: dict[str, Any] = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500000.0},
}
_NEW_TOKENS = 1, 32
_ONE_TOKEN: dict[str, Any] = {
    "max_new_tokens": 1,
    "do_sample": False,
    "pad_token_id": 0,
    "return_dict_in_generate": True,
    "output_logits": True,
}


def first_token(rig: Rig, prefix_tokens: int, shape: dict[str, Any] = LLAMA_3_8B) -> None:
    print(f"\nFirst token after a prefix of {prefix_tokens} tokens. Milliseconds in generate()")
    print_row("", "restored", "computed", "ratio", "resident", "token")
    torch.manual_seed(0)
    with rig.gpu.device:
        build: Any = AutoModelForCausalLM.from_config
        model = build(LlamaConfig(**shape), dtype=torch.bfloat16).eval()
        ids = torch.randint(3, shape["vocab_size"], (1, prefix_tokens + max(_NEW_TOKENS)))
    head_width = shape["hidden_size"] // shape["num_attention_heads"]
    token_bytes = 4 * shape["num_hidden_layers"] * shape["num_key_value_heads"] * head_width
    for tier in ("memory", "hbm"):
        with PrefixCache(model, rig.config(tier, prefix_tokens * token_bytes)) as prefixes:
            resident = _store_prefix(prefixes, model, ids, prefix_tokens)
            for new_tokens in _NEW_TOKENS:
                prompt = ids[:, : prefix_tokens + new_tokens]
                figures = rig.measure(
                    functools.partial(_one_round, rig, prefixes, model, resident, prompt)
                )
                print_row(
                    f"{tier} tier, {new_tokens} new",
                    f"{figures['restored'] * 1e3:.0f}",
                    f"{figures['computed'] * 1e3:.0f}",
                    f"{figures.ratio('computed', 'restored'):.1f}x",
                    f"{figures['resident'] * 1e3:.0f}",
                    "same" if all(each["same"] for each in figures.rounds) else "differs",
                )


def _store_prefix(prefixes: PrefixCache, model: Any, ids: torch.Tensor, tokens: int) -> Any:
    """Returns the cache that was stored, having seen it come back bit for bit."""
    options = {"logits_to_keep": 1, "use_cache": True}
    cache = prefixes.restore(ids)
    with torch.no_grad():
        model(ids[:, :tokens], **{cache_argument(model): cache}, **options)
    saved = prefixes.save(cache)
    restored = cache_tensors(prefixes.restore(ids))
    if saved != tokens or not all(map(torch.equal, restored, cache_tensors(cache))):
        raise WrongResultError("the restored keys and values are not those that were computed")
    cache.recheck_model = False
    return cache


def _one_round(
    rig: Rig, prefixes: PrefixCache, model: Any, resident: Any, prompt: torch.Tensor
) -> dict[str, float]:
    cache = {cache_argument(model): copy.deepcopy(resident)}
    runs = {
        "computed": lambda: model.generate(prompt, **_ONE_TOKEN),
        "resident": lambda: model.generate(prompt, **cache, **_ONE_TOKEN),
        "restored": lambda: prefixes.generate(prompt, **_ONE_TOKEN),
    }
    logits = {}

    def run(name: str) -> None:
        logits[name] = runs[name]().logits[0]

    figures = {name: rig.seconds(functools.partial(run, name)) for name in runs}
    # Logits cannot be compared: even two passes over one cache may round differently on a GPU.
    return figures | {"same": bool(logits["restored"].argmax() == logits["computed"].argmax())}
