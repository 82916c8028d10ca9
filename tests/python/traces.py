"""Made-up traffic, and the commands that take it."""

import json
import random
import subprocess

from kvtier._config import PROGRAM

BLOCK = 8192


def conversations(requests=400, seed=1):
    """Chains that share their first block, and grow each time that they come back."""
    draw = random.Random(seed)
    open_chains, chains, last_id = [], [], 0
    while len(chains) < requests:
        if not open_chains or draw.random() < 0.25:
            open_chains = [*open_chains[-15:], [0]]
            chain = open_chains[-1]
        else:
            chain = draw.choice(open_chains)
        for _ in range(draw.randint(1, 4)):
            last_id += 1
            chain.append(last_id)
        chains.append(list(chain))
    return chains


def lines(chains, gap_ms=1000):
    return [
        json.dumps({"timestamp": i * gap_ms, "input_length": 512 * len(ids), "hash_ids": ids})
        for i, ids in enumerate(chains)
    ]


def save(folder, chains, **options):
    file = folder / "trace.jsonl"
    file.write_text("\n".join(lines(chains, **options)) + "\n")
    return file


def serve(store, chains, size=BLOCK):
    """Does what an engine would, and returns the hits."""
    hits = 0
    for chain in chains:
        keys = [f"secret-key-{block}" for block in chain]
        buffers = [bytearray(b"secret-payload".ljust(size)) for _ in keys]
        found = store.lookup(keys)
        assert all(store.get(keys[:found], buffers[:found]))
        store.put(keys[found:], buffers[found:], parent=keys[found - 1] if found else None)
        hits += found
    return hits


def run(*arguments, **options):
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=120, **options)


def printed(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def report(*arguments, **options):
    return json.loads(printed(*arguments, "--json", **options))


def refusal(*arguments, **options):
    done = run(*arguments, **options)
    assert (done.returncode, done.stdout) == (2, b""), done.stderr
    return done.stderr.decode()
