"""Engines with mounts of their own, which can pass for NFS and fail as it does."""

import subprocess
from pathlib import Path

from fleet import on_new_host

# The effects in bad_mount.c.
REFUSE, DO_THEN_FAIL, HANG, DELAY, DELETE_THEN_FAIL = range(5)


def build_library(folder):
    library = folder / "bad_mount.so"
    source = Path(__file__).with_name("bad_mount.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


class Machine:
    def __init__(self, host, library, **env):
        prefix = ["unshare", "--map-root-user", "--mount"]
        self.engine = host.engine(prefix, LD_PRELOAD=str(library), **env)
        self.engine("import ctypes, subprocess, time; calls = ctypes.CDLL(None)")
        self._table = host.folder / f"mountinfo-{self.engine.pid}"
        self._disguises = {}

    def __call__(self, source, **names):
        return self.engine(source, **names)

    def run(self, *command):
        self("subprocess.check_call(command)", command=list(map(str, command)))

    def mount(self, folder, point, export=None, options="vers=4.1,proto=tcp", kind="nfs4"):
        """Shows `folder` at `point`, and with an `export` says that this is NFS."""
        folder.mkdir(parents=True, exist_ok=True)
        point.mkdir(parents=True, exist_ok=True)
        self.run("mount", "--bind", folder, point)
        if export is None:
            return
        escaped = str(point).replace(" ", "\\040")
        self._disguises[escaped] = f"{kind} filer:{export} rw,{options},addr=127.0.0.9"
        lines = []
        for line in Path(f"/proc/{self.engine.pid}/mountinfo").read_text().splitlines():
            head, tail = line.split(" - ")
            lines.append(f"{head} - {self._disguises.get(head.split()[4], tail)}\n")
        self._table.write_text("".join(lines))
        self("calls.show_mounts(table)", table=bytes(self._table))

    def spoil(self, call, text, effect, error=0):
        """Returns a function that says how many calls have met the fault."""
        rule = call.encode(), str(text).encode(), effect, error
        number = self("calls.add_rule(*rule)", rule=rule)
        return lambda: self(f"calls.times_applied({number})")

    def mend(self):
        self("calls.mend()")

    def open(self, *tiers, **settings):
        usual = {"circuit_breaker": {"open_s": 0.2}}
        self.engine.open(on_new_host(*tiers, backpressure=usual, **settings))
        return self

    def tier(self):
        return self.engine.stats()["tiers"][-1]

    def is_ready(self):
        return self.tier()["state"] == "ready"
