"""Forks processes, waits for them, and reads what /proc says of them."""

import contextlib
import os
import sys
import time
from pathlib import Path

PATIENCE_S = 60


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def in_child(function):
    pid = os.fork()
    if pid == 0:
        try:
            function()
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(1)
    return pid


def status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def is_running(pid):
    try:
        return status(pid, "State") != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def descriptors(pid):
    """What each of a process's descriptors names."""
    names = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(str(link.readlink()))
    return names


def writers_of(log):
    """The processes that have `log` as their standard output."""
    pids = []
    for link in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (link / "fd/1").readlink() == log:
                pids.append(int(link.name))
    return pids


def shared_memory(pid):
    """The inodes of the shareable memory that a process maps."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {int(line.split()[4]) for line in lines if "memfd:kvtier" in line}


def named_shared_memory():
    """What /dev/shm holds, less what multiprocessing and torch make for other programs."""
    names = (path.name for path in Path("/dev/shm").iterdir())
    return {name for name in names if not name.startswith(("psm_", "sem.mp-", "torch_"))}
