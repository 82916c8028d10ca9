"""The namespace of engines that named no identity, which lasts only while one of them runs.

On a host, each engine holds a shared lock on a file that has the session's token. Whoever finds no
such lock makes a new token. In a cluster, one engine of each host keeps that file in step with an
id at the master.
"""

import contextlib
import fcntl
import io
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from kvtier._native import ConfigError, StoreError

if TYPE_CHECKING:
    from kvtier.cluster._channel import Channel

_BEAT_S = 0.5
SILENCE_S = 3.0
"""After this long with no beat, the engines of the master's session count as gone."""
_TENTATIVE_S = 10.0
"""For this long, a session that found no other gives way to one that did not: the master may just
have restarted, and not yet have heard from the running engines."""
_TENTATIVE_MARK = "tentative-"
_LOCK_PATIENCE_S = 60.0

_locks: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def _open_lock(path: Path) -> io.FileIO:
    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    file = io.FileIO(path, "r+", opener=opener)
    _locks.add(file)
    return file


def _drop_inherited_locks() -> None:
    for file in list(_locks):
        file.close()


os.register_at_fork(after_in_child=_drop_inherited_locks)


def _take(file: io.FileIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def exclusively(path: Path, patience_s: float = _LOCK_PATIENCE_S) -> Iterator[None]:
    deadline = time.monotonic() + patience_s
    with _open_lock(path) as file:
        while not _take(file):
            if time.monotonic() > deadline:
                raise StoreError(f"another process keeps the lock {path}")
            time.sleep(0.005)
        yield


def _read(file: io.FileIO) -> int:
    """0 if there is no token."""
    return int.from_bytes(os.pread(file.fileno(), 8, 0), "little")


def _write(file: io.FileIO, token: int) -> None:
    os.pwrite(file.fileno(), token.to_bytes(8, "little"), 0)


def _namespace(token: int) -> str:
    return f"umbp-session-{token:016x}"


class Session:
    """Each `scope` has a session of its own. `discard` clears a namespace, and `master` is the
    cluster's, if there is one."""

    def __init__(
        self, socket: Path, scope: str, discard: Callable[[str], None], master: "Channel | None"
    ) -> None:
        self._folder = socket.with_name(f"{socket.name}.sessions")
        self._folder.mkdir(0o700, exist_ok=True)
        self._path = self._folder / f"{scope}.token"
        self._id = f"umbp-session-{scope}"
        self._discard, self._master = discard, master
        self._ended = threading.Event()
        self._tentative_until = 0.0
        with exclusively(self._folder / "gate"):
            ended = self._sweep()
            self._file = _open_lock(self._path)
            try:
                fcntl.flock(self._file, fcntl.LOCK_SH)
                if not (token := _read(self._file)):
                    token = secrets.randbits(63) + 1
                    if master:
                        self._tentative_until = time.monotonic() + _TENTATIVE_S
                        token = self._settle(master, token)
                    _write(self._file, token)
            except BaseException:
                self._file.close()
                raise
        self.namespace = _namespace(token)
        # A cluster's session may have gone on elsewhere.
        for old in ended - {token}:
            discard(_namespace(old))

    def _sweep(self) -> set[int]:
        """Deletes the tokens that no engine holds, and returns them. Hold the gate."""
        ended = set()
        # In a cluster, other hosts may still be in the session of another scope.
        for path in [self._path] if self._master else self._folder.glob("*.token"):
            with _open_lock(path) as file:
                if _take(file):
                    ended.add(_read(file))
                    path.unlink()
        return ended - {0}

    def _settle(self, master: "Channel", token: int) -> int:
        """Beats for `token`, unless running engines have another. Returns the one that holds."""
        last, deadline = None, time.monotonic() + SILENCE_S
        while not self._ended.is_set():
            now = time.monotonic()
            # The address is free text, and each beat changes it.
            mark = _TENTATIVE_MARK if last is None and now < self._tentative_until else ""
            peer = {"id": self._id, "incarnation": token, "address": mark + secrets.token_hex(8)}
            weaker = last is not None and last.address.startswith(_TENTATIVE_MARK)
            displace = now > deadline or (weaker and now >= self._tentative_until)
            reply = master.call("Router/Register", profile={"peer": peer}, displace=displace)
            if not reply.HasField("holder"):
                if last is not None:
                    self._tentative_until = 0.0
                    self._discard(_namespace(last.incarnation))
                break
            if last is not None and last != reply.holder:
                if not reply.holder.address.startswith(_TENTATIVE_MARK):
                    self._tentative_until = 0.0
                return int(reply.holder.incarnation)
            last = reply.holder
            self._ended.wait(_BEAT_S / 5)
        return token

    def follow(self, on_change: Callable[[str], None]) -> None:
        """In a cluster, starts to beat. Two sessions can begin at once, and then one gives way."""
        if self._master:
            arguments = self._master, on_change
            threading.Thread(
                target=self._run, args=arguments, name="kvtier-umbp", daemon=True
            ).start()

    def _run(self, master: "Channel", on_change: Callable[[str], None]) -> None:
        with _open_lock(self._path.with_suffix(".beat")) as beat:
            while not self._ended.wait(_BEAT_S):
                # The master may be down, or this session may have just been closed.
                with contextlib.suppress(StoreError, ConfigError, ValueError):
                    token = _read(self._file)
                    if _take(beat) and (settled := self._settle(master, token)) != token:
                        _write(self._file, settled)
                        self._discard(_namespace(token))
                        token = settled
                    if _namespace(token) != self.namespace:
                        on_change(_namespace(token))
                        self.namespace = _namespace(token)

    def close(self) -> None:
        """Without a cluster, the last engine to go takes the blocks with it."""
        self._ended.set()
        self._file.close()
        if self._master:
            return
        with contextlib.suppress(StoreError, OSError), exclusively(self._folder / "gate", 1.0):
            for old in self._sweep():
                self._discard(_namespace(old))
