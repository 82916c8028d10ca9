"""Keys for the blocks of a prompt."""

import hashlib
import struct
from collections.abc import Sequence


def block_keys(
    token_ids: Sequence[int], block_tokens: int, salt: str | bytes | None = None
) -> list[bytes]:
    """Returns a key for each whole block: SHA-256 of the key before it and the block's tokens.

    A key so stands for every token up to its block's end. Prompts with different salts share none.
    """
    if isinstance(salt, str):
        salt = salt.encode()
    if not isinstance(salt, bytes | None):
        raise TypeError(f"salt must be str or bytes, not {type(salt).__name__}")
    key = hashlib.sha256(b"unsalted" if salt is None else b"salt:" + salt).digest()
    block = struct.Struct(f"<{block_tokens}q")
    keys = []
    for end in range(block_tokens, len(token_ids) + 1, block_tokens):
        tokens = block.pack(*token_ids[end - block_tokens : end])
        key = hashlib.sha256(b"block:" + key + tokens).digest()
        keys.append(key)
    return keys
