"""The connector's blocks, as vLLM's KV events."""

from typing import TYPE_CHECKING

from vllm.distributed.kv_events import MEDIUM_STORAGE, BlockRemoved, BlockStored
from vllm.v1.core.kv_cache_utils import (
    generate_block_hash_extra_keys,
    maybe_convert_block_hash,
    to_event_extra_keys,
)

from kvtier.integrations.vllm.messages import Scope

if TYPE_CHECKING:
    from vllm.v1.core.kv_cache_manager import KVCacheManager
    from vllm.v1.request import Request


def stored(manager: "KVCacheManager", request: "Request", first: int, count: int) -> BlockStored:
    """Describes blocks as `manager` does its own, so that a router can compute the same hashes."""
    pool = manager.block_pool
    hashes, lora, size = request.block_hashes, request.lora_request, pool.hash_block_size
    begin, end = first * size, (first + count) * size
    extra_keys_of = getattr(pool, "generate_event_extra_keys", generate_block_hash_extra_keys)
    extra_keys, next_media = [], 0
    for start in range(begin, end, size):
        keys, next_media = extra_keys_of(request, start, start + size, next_media)
        extra_keys.append(keys)
    event = BlockStored(
        block_hashes=[maybe_convert_block_hash(each) for each in hashes[first : first + count]],
        parent_block_hash=maybe_convert_block_hash(hashes[first - 1]) if first else None,
        token_ids=request.all_token_ids[begin:end],
        block_size=size,
        lora_id=lora.adapter_id if lora else None,
        lora_name=lora.name if lora else None,
        medium=MEDIUM_STORAGE,
        extra_keys=to_event_extra_keys(extra_keys),
        group_idx=0,
        kv_cache_spec_kind=manager.kv_cache_event_metadata[0][0],
        session_id=request.session_id,
    )
    if getattr(pool, "num_hash_lookahead_tokens", 0):
        ends = range(begin + size, end + 1, size)
        event.lookahead_token_ids = [pool.get_lookahead_token_ids(request, at) for at in ends]
    return event


def removed(keys: list[bytes]) -> list[BlockRemoved]:
    """A block is lost as soon as one of its shards is."""
    hashes = [maybe_convert_block_hash(each) for each in dict.fromkeys(map(Scope.hash_of, keys))]
    return [BlockRemoved(block_hashes=hashes, medium=MEDIUM_STORAGE, group_idx=0)]
