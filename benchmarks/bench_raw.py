"""A raw tier beside fio on the same device. docs/raw-nvme.md has the method."""

import argparse
import contextlib
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

import kvtier

MIB = 1 << 20
BATCH = 128


def output(*command):
    return subprocess.check_output(list(map(str, command)), text=True).strip()


def new_loop_device(stack, image, size):
    # Writes to a hole would measure the filesystem below.
    output(
        "dd",
        "if=/dev/zero",
        f"of={image}",
        "bs=4M",
        f"count={size // (4 * MIB)}",
        "oflag=direct",
        "status=none",
    )
    device = output("losetup", "--find", "--show", "--direct-io=on", image)
    stack.callback(output, "losetup", "--detach", device)
    output(sys.executable, "-m", "kvtier", "format", device)
    return device


def fio(device, direction, transfer_bytes, offset, size, burst=0):
    """With `burst`, it waits for that many transfers to end before it starts the next ones."""
    engine = "io_uring_cmd" if Path(device).is_char_device() else "io_uring"
    options = {
        "name": "ceiling",
        "filename": str(device).replace(":", r"\:"),
        "ioengine": engine,
        "direct": int(engine == "io_uring"),
        "rw": direction,
        "bs": transfer_bytes,
        "iodepth": 32,
        "offset": offset,
        "size": size,
        "end_fsync": 1,
        "output-format": "json",
    }
    if burst:
        waits = ("iodepth", "iodepth_batch_complete_min", "iodepth_batch_complete_max")
        options |= dict.fromkeys(waits, burst) | {"iodepth_low": 0}
    # Its buffers get huge pages, as the tier's do.
    command = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1", "fio"]
    command += ["--thread", *(f"--{key}={value}" for key, value in options.items())]
    return lambda: size / json.loads(output(*command))["jobs"][0][direction]["bw_bytes"]


def aligned(size):
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class Mover:
    """Puts blocks into an empty tier, and gets them back."""

    def __init__(self, store, source, target, block_bytes):
        self.store, self.source, self.target, self.block_bytes = store, source, target, block_bytes

    def calls(self, memory):
        view, step = memoryview(memory), self.block_bytes
        for first in range(0, len(view), BATCH * step):
            starts = range(first, min(first + BATCH * step, len(view)), step)
            yield [str(at) for at in starts], [view[at : at + step] for at in starts]

    def put(self):
        self.store.clear()
        calls = list(self.calls(self.source))
        start = time.perf_counter()
        assert all(all(self.store.put(*call)) for call in calls)
        self.store.flush()
        return time.perf_counter() - start

    def get(self):
        self.target[::4096] = bytes(len(self.target) // 4096)
        calls = list(self.calls(self.target))
        start = time.perf_counter()
        assert all(all(self.store.get(*call)) for call in calls)
        seconds = time.perf_counter() - start
        steps = range(0, len(self.source), MIB)
        assert all(self.target[at : at + MIB] == self.source[at : at + MIB] for at in steps)
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="a formatted one, whose blocks are lost [a loop device]")
    parser.add_argument("--path", help="where to make a temporary folder [$TMPDIR]")
    parser.add_argument("--working-set-mib", type=int, default=512, help="what a round moves")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    size = options.working_set_mib * MIB
    # fio stays past all that the tier can take, and short of the drive's end.
    offset = size * 3 // 2 + 80 * MIB
    source, target = aligned(size), aligned(size)
    for at in range(0, size, MIB):
        source[at : at + MIB] = os.urandom(MIB)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.path)))
        device = options.device or new_loop_device(
            stack, folder / "image", offset + size + 16 * MIB
        )
        tier = {
            "name": "raw",
            "type": "nvme",
            "enabled": True,
            "raw": True,
            "path": device,
            "state_dir": str(folder),
        }
        storage = {"fallback_local": {"enabled": False}, "timeouts": {"call_s": 30}}
        # This fails, before fio writes anything, unless the device is kvtier's and is not in use.
        store = stack.enter_context(kvtier.open({"storage": storage | {"tiers": [tier]}}))
        if store.stats()["tiers"][0]["capacity_bytes"] < (offset + size) * 32 // 33:
            sys.exit(f"{device} is too small; lower --working-set-mib")
        for block_bytes in (16 << 10, 64 << 10, 2 * MIB):
            mover = Mover(store, source, target, block_bytes)
            for direction, ours in (("write", mover.put), ("read", mover.get)):
                runs = {"kvtier": ours}
                for transfer in (128 << 10, MIB):
                    runs[f"fio {transfer >> 10}K"] = fio(device, direction, transfer, offset, size)
                if (call_bytes := BATCH * block_bytes) <= 8 * MIB:
                    runs["fio by calls"] = fio(device, direction, call_bytes // 8, offset, size, 8)
                harness.race(
                    f"{ours.__name__}, {block_bytes >> 10} KiB", size, options.rounds, runs
                )


if __name__ == "__main__":
    main()
