"""Models, prompts and configs that the other test_transformers files share."""

import torch
from support import config, disk_tier
from transformers import AutoConfig, AutoModelForCausalLM

from kvtier.integrations.transformers import PrefixCache
from kvtier.integrations.transformers.model_support import cache_argument

# On a busy machine, threads that spin at a barrier make tiny models many times slower.
torch.set_num_threads(1)

BLOCK = 8
SIZES = {
    "vocab_size": 128,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
GREEDY = {"max_new_tokens": 5, "do_sample": False}


def tiny(kind="llama", *, seed=0, auto=AutoModelForCausalLM, **settings):
    torch.manual_seed(seed)
    return auto.from_config(AutoConfig.for_model(kind, **SIZES | settings)).eval()


def prompt(length, seed=0):
    return torch.randint(3, 120, (1, length), generator=torch.Generator().manual_seed(seed))


def disk_config(folder):
    return config(disk_tier(folder))


def open_cache(model, folder, **options):
    return PrefixCache(model, disk_config(folder), **{"block_tokens": BLOCK} | options)


def forward(model, input_ids, cache, **inputs):
    with torch.no_grad():
        return model(input_ids, **{cache_argument(model): cache}, **inputs)


def fill(prefixes, model, input_ids, salt=None):
    """Restores, computes the rest and saves. Returns the cache and the tokens written."""
    cache = prefixes.restore(input_ids, salt=salt)
    forward(model, input_ids[:, cache.restored_tokens :], cache)
    return cache, prefixes.save(cache)


def restored(prefixes, input_ids, salt=None):
    return prefixes.restore(input_ids, salt=salt).restored_tokens


def assert_same_generation(prefixes, model, input_ids):
    options = GREEDY | {"return_dict_in_generate": True, "output_logits": True}
    actual = prefixes.generate(input_ids, **options)
    expected = model.generate(input_ids, **options)
    assert torch.equal(actual.sequences, expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits, rtol=1e-3, atol=1e-3)
