"""What a client is in the middle of when it, or its owner, gets a signal.

Each takes a store, keys that it holds and keys that it lacks. It fails on a wrong byte, and says
whether it did all that it set out to.
"""

import random
import time

from chains import block, chain, hits
from chains import put as put_blocks

import kvtier


def lookup(store, old, _new):
    return store.lookup(old) == len(old)


def get(store, old, _new):
    return hits(store, old) == len(old)


def get_ranges(store, old, _new):
    parts = [bytearray(1000) for _ in old]
    read = list(zip(store.get_ranges(old, parts, [77] * len(old)), parts, old, strict=True))
    assert all(part == block(key)[77:1077] for status, part, key in read if status)
    return all(status for status, _, _ in read)


def view(store, old, _new):
    views = store.view(old)
    assert all(shown.data == block(key) for shown, key in zip(views, old, strict=True) if shown)
    return all(views)


def put(store, _old, new):
    return all(put_blocks(store, new))


def commit(store, _old, new):
    rooms = store.reserve(new, [len(block(key)) for key in new])
    for room, key in zip(rooms, new, strict=True):
        if room:
            room.data[:] = block(key)
    return all(store.commit(rooms))


def succeeds(call):
    try:
        call()
    except kvtier.StoreError:
        return False
    return True


def flush(store, old, new):
    return put(store, old, new) and succeeds(store.flush)


def remove(store, old, _new):
    return set(store.remove(old)) <= {kvtier.Status.OK, kvtier.Status.MISS}


def clear(store, _old, _new):
    return succeeds(store.clear)


def at_random(store, seed, stop):
    """Works until `stop` is set. Gives the number of operations that succeeded, and the longest."""
    rng = random.Random(seed)
    done, longest_s = 0, 0
    while not stop.wait(0.001):
        operation = rng.choice([lookup, get, get, get_ranges, view, put, put, commit, remove])
        keys = chain(rng.randrange(40), 3)
        start = time.monotonic()
        done += operation(store, keys, keys)
        longest_s = max(longest_s, time.monotonic() - start)
    return done, longest_s
