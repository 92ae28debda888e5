"""Compiled code, kept by content in the user's cache folder. An entry that cannot be used only costs a compile."""

import contextlib
import hashlib
import marshal
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

if sys.platform != "win32":
    import fcntl

MOST_BYTES = 1 << 30
"""Beyond it, the entries that were used longest ago are deleted."""
LONGEST_WAIT = 60.0
"""[s] for another process that makes an entry. It may have been suspended, or be in a debugger."""
_POLL = 0.02
_SUFFIX = ".kernel"
_SEAL_BYTES = hashlib.sha256().digest_size


def digest(*parts: Any) -> str:
    """The SHA-256 of the parts as they print."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def folder() -> Path:
    """The cache folder that the environment chooses. It may not exist yet."""
    chosen = os.environ.get("STEEL_JAX_CACHE")
    return Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "steel_jax")).expanduser()


def remembered(key: str | None, make: Callable[[], Any]) -> Any:
    """What `make` gave for this key in any process. It must be of built-in types.

    While one process makes it, the others wait. With no key, nothing is kept.
    """
    if key is None:
        return make()
    name = digest(key, sys.version_info[:2]) + _SUFFIX
    with contextlib.ExitStack() as held:
        # RuntimeError is for a user with no home folder.
        with contextlib.suppress(OSError, RuntimeError):
            if not (payload := _read(folder() / name)):
                held.enter_context(_locked(folder() / name))
                payload = _read(folder() / name)
            if payload:
                return marshal.loads(payload)
        value = make()
        with contextlib.suppress(OSError, RuntimeError):
            _write(folder() / name, marshal.dumps(value))
            _trim(folder())
        return value


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Locks the entry, as an empty file until it is replaced. The system frees the lock of a process that dies."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("ab") as file:
        deadline = time.monotonic() + LONGEST_WAIT
        while sys.platform != "win32" and time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_POLL)
        yield


def _seal(path: Path, payload: bytes) -> bytes:
    """A checksum. It covers the name, so an entry under another's name is damaged too."""
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    if not path.exists():
        return None
    with path.open("rb") as file:
        # Entries are run, so another user's are not to be trusted.
        if hasattr(os, "geteuid") and os.fstat(file.fileno()).st_uid != os.geteuid():
            return None
        seal, payload = file.read(_SEAL_BYTES), file.read()
    with contextlib.suppress(OSError):
        path.touch()
    return payload if seal == _seal(path, payload) else None


def _write(path: Path, payload: bytes) -> None:
    """Atomically, so that another process never reads half an entry."""
    # One that a killed process leaves behind has the suffix too, and is trimmed in its turn.
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=_SUFFIX, delete=False) as file:
        file.write(_seal(path, payload) + payload)
    Path(file.name).replace(path)


def _trim(folder: Path) -> None:
    """Evicts the least recently used entries, down to `MOST_BYTES`."""
    total = 0
    entries = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
