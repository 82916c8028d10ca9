"""Blocks whose bytes follow from their keys, so that any process can check what it reads."""

import hashlib
import random


def block(key):
    """Bytes, and a size, that follow from the key."""
    rng = random.Random(hashlib.sha256(key.encode()).digest())
    return rng.randbytes(rng.choice([4096, 16384, 33000, 200_001]))


def chain(name, length=8):
    return [f"{name}/{i}" for i in range(length)]


def put(store, keys):
    return store.put(keys, [block(key) for key in keys])


def hits(store, keys):
    """How many keys can be read. Any wrong byte fails."""
    blocks = [block(key) for key in keys]
    buffers = [bytearray(len(data)) for data in blocks]
    read = list(zip(store.get(keys, buffers), buffers, blocks, strict=True))
    assert all(buffer == data for status, buffer, data in read if status)
    return sum(bool(status) for status, _, _ in read)
