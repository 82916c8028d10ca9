"""Checks on how SGLang was started."""

from collections.abc import Iterator, Mapping
from typing import Any

from sglang.srt import runtime_context
from sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller import HybridCacheController

_OWN_OPTIONS = frozenset({"config", "weights_id"})
_SGLANG_OPTIONS = frozenset(
    {"allocator", "backend_name", "class_name", "file_storage_path", "interface_v1", "module_path"}
    # A decode server that offloads hands these on as well.
    | {"hicache_storage_pass_prefix_keys", "prefetch_threshold", "prefetch_timeout_base"}
    | {"prefetch_timeout_per_ki_token"}
)
_SMALLEST_GOOD_PAGE = 16


def launched_with_backend() -> bool:
    """Whether the command line named kvtier, as against a later request to attach it."""
    launched = runtime_context.get_server_args()
    if launched.hicache_storage_backend != "dynamic":
        return False
    options, *_ = HybridCacheController.parse_storage_backend_extra_config(
        launched.hicache_storage_backend_extra_config
    )
    return bool(options.get("class_name") == "KVTierStorage")


def shortcomings(options: Mapping[str, Any]) -> Iterator[str]:
    """Describes each setting that the backend and the linker both suffer from in silence."""
    for name in sorted(options.keys() - _OWN_OPTIONS - _SGLANG_OPTIONS):
        yield f'the option "{name}" is ignored; kvtier has "config" and "weights_id"'
    if (page_size := runtime_context.get_schedule().page_size) < _SMALLEST_GOOD_PAGE:
        yield f"--page-size {page_size} makes tiny blocks, which are slow; use 64"


def backend_shortcomings(options: Mapping[str, Any]) -> Iterator[str]:
    yield from shortcomings(options)
    memory = runtime_context.get_memory()
    if not options.get("interface_v1"):
        yield 'without "interface_v1": 1, SGLang copies each page once more'
    if memory.hicache_write_policy != "write_through":
        yield (
            f"--hicache-write-policy {memory.hicache_write_policy} keeps new pages from the store "
            "until they are evicted or used again; use write_through"
        )
    if memory.hicache_storage_prefetch_policy == "best_effort":
        yield (
            "--hicache-storage-prefetch-policy best_effort abandons reads unless requests are "
            "queueing; use timeout"
        )
