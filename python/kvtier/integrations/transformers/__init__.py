"""Keeps the KV cache of Hugging Face transformers models. See docs/transformers.md."""

from kvtier.integrations import UnsupportedError
from kvtier.integrations.transformers.prefix_cache import PrefixCache
from kvtier.integrations.transformers.prompt_cache import PromptCache

__all__ = ["PrefixCache", "PromptCache", "UnsupportedError"]
