"""Identifies weights by the contents of their files, for adapters that cannot see the model."""

import contextlib
import fcntl
import hashlib
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash

from kvtier.integrations import UnsupportedError

_OTHER_WEIGHTS = frozenset({".bin", ".pt", ".pth", ".gguf", ".npz", ".tensors"})
_SETTINGS = frozenset({".json", ".py"})
# These decide which tokens there are, and never what is computed from them.
_NOT_THE_MODEL = (
    "tokenizer",
    "vocab",
    "special_tokens",
    "added_tokens",
    "generation_config",
    "chat_",
)
# Training leaves these behind. An engine's own download of a model skips them, and a copy may not.
_FROM_TRAINING = re.compile(
    r"(training_args|trainer_state|\w+_results|optimizer|scheduler|scaler|rng_state\w*)"
    r"\.(bin|json|pth?)"
)
_SPAN_BYTES, _READ_BYTES = 256 << 20, 1 << 20
# A file's times advance in ticks, so one this fresh could change again with no sign.
_SETTLED_NS = 2 * 10**9


def find_checkpoint(model: str, revision: str | None = None, cache_dir: str | None = None) -> Path:
    """Returns the file or folder that an engine has loaded `model` from. It downloads nothing."""
    if (path := Path(model).expanduser()).exists():
        return path
    try:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(model, "config.json", cache_dir, revision)
        found = found or try_to_load_from_cache(model, "adapter_config.json", cache_dir, revision)
    except (ImportError, ValueError):
        found = None
    if not isinstance(found, str):
        raise UnsupportedError(f"{model!r} is neither a local path nor in the Hugging Face cache")
    return Path(found).parent


def fingerprint_checkpoint(path: Path, *, loaded_after: float | None = None) -> str:
    """Returns a digest of every byte of a checkpoint's weights, config and code.

    It is equal wherever the files are. Each file's digest is remembered in the user's cache folder
    until the file changes, so only the first process on a host reads the weights.

    Raises:
        UnsupportedError: There are no weights, or they changed after the time `loaded_after`, and
            so may not be what the engine has. A hub snapshot, which the engine may have only just
            downloaded, is not held to that.
    """
    files = _model_files(path)
    stamps = [_stamp(file) for file in files]
    if loaded_after is not None and path.parent.name != "snapshots":
        for file in files:
            if max(file.stat().st_ctime, file.lstat().st_ctime) > loaded_after:
                raise UnsupportedError(f"{file} changed after the engine began to load it")
    names = [file.name if path.is_dir() else "" for file in files]
    digests = [_remembered_digest(file, stamp) for file, stamp in zip(files, stamps, strict=True)]
    if stamps != [_stamp(file) for file in files]:
        raise UnsupportedError(f"{path} changed while it was being read")
    return hashlib.sha256(repr([names, digests]).encode()).hexdigest()


def checkpoint_stamp(path: Path) -> object:
    """Returns a value that changes with a checkpoint's files, and reads none of them."""
    return [(file, _stamp(file)) for file in _model_files(path)]


def process_start_time() -> float:
    """When this process began, as `time.time()` counts. Nothing was loaded before that."""
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _model_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.iterdir()
        if file.is_file() and not _FROM_TRAINING.fullmatch(file.name)
    )
    weights = [
        file for file in files if file.suffix == ".safetensors" or file.suffix in _OTHER_WEIGHTS
    ]
    if not weights:
        raise UnsupportedError(f"{path} holds no weights")
    return weights + [
        file
        for file in files
        if file.suffix in _SETTINGS and not file.name.startswith(_NOT_THE_MODEL)
    ]


def _stamp(file: Path) -> tuple[int, ...]:
    """Changes with any write: no program can set a file's ctime back."""
    info = file.stat()
    return info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_dev, info.st_ino


def _remembered_digest(file: Path, stamp: tuple[int, ...]) -> str:
    size = stamp[2]
    if size < _READ_BYTES or time.time_ns() - stamp[0] < _SETTLED_NS:
        return _digest(file, size)
    with _memo_of(file) as memo:
        label = f"{stamp} "
        remembered = os.pread(memo, 4096, 0).decode(errors="replace") if memo is not None else ""
        if remembered.startswith(label) and remembered.endswith("\n"):
            return remembered.removeprefix(label).strip()
        digest = _digest(file, size)
        if memo is not None and stamp == _stamp(file):
            with contextlib.suppress(OSError):  # A full disk costs only time.
                os.ftruncate(memo, 0)
                os.pwrite(memo, f"{label}{digest}\n".encode(), 0)
        return digest


@contextlib.contextmanager
def _memo_of(file: Path) -> Iterator[int | None]:
    """Locks a file's memo, so that of several ranks one reads the file and the rest wait."""
    with contextlib.ExitStack() as stack:
        try:
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvtier"
            for folder in (cache, cache / "fingerprints"):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            name = hashlib.sha256(bytes(file.resolve())).hexdigest()
            memo: int | None = os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600)
            assert memo is not None
            stack.callback(os.close, memo)
            fcntl.flock(memo, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, memo, fcntl.LOCK_UN)  # A forked worker has a copy.
        except (OSError, RuntimeError):
            memo = None
        yield memo


def _digest(file: Path, size: int) -> str:
    def hash_span(start: int) -> bytes:
        state = xxhash.xxh3_128()
        for offset in range(start, min(start + _SPAN_BYTES, size), _READ_BYTES):
            state.update(os.pread(stream.fileno(), _READ_BYTES, offset))
        return state.digest()

    with file.open("rb") as stream, ThreadPoolExecutor(8) as pool:
        return hashlib.sha256(
            b"".join(pool.map(hash_span, range(0, size, _SPAN_BYTES)))
        ).hexdigest()
