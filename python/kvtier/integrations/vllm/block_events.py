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
    from vllm.v1.request import Request


def stored(request: "Request", first: int, count: int, block_tokens: int) -> BlockStored:
    hashes, lora = request.block_hashes, request.lora_request
    begin, end = first * block_tokens, (first + count) * block_tokens
    extra_keys, next_media = [], 0
    for start in range(begin, end, block_tokens):
        keys, next_media = generate_block_hash_extra_keys(
            request, start, start + block_tokens, next_media
        )
        extra_keys.append(keys)
    return BlockStored(
        block_hashes=[maybe_convert_block_hash(each) for each in hashes[first : first + count]],
        parent_block_hash=maybe_convert_block_hash(hashes[first - 1]) if first else None,
        token_ids=request.all_token_ids[begin:end],
        block_size=block_tokens,
        lora_id=lora.adapter_id if lora else None,
        lora_name=lora.name if lora else None,
        medium=MEDIUM_STORAGE,
        extra_keys=to_event_extra_keys(extra_keys),
        group_idx=0,
    )


def removed(keys: list[bytes]) -> list[BlockRemoved]:
    """A block is lost as soon as one of its shards is."""
    hashes = [maybe_convert_block_hash(each) for each in dict.fromkeys(map(Scope.hash_of, keys))]
    return [BlockRemoved(block_hashes=hashes, medium=MEDIUM_STORAGE, group_idx=0)]
