"""Writing a file so that a failure loses nothing, and leaves nothing for good.

A file is written as a hidden draft, and then renamed. Its writer holds a lock on the draft, which the system releases
if the writer is killed. So the next writer in that folder can tell which drafts to remove.
"""

import contextlib
import os
import platform
import shutil
import sys
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
"""Part of a draft's name, since a shared disk may not show one host the locks of another."""
_PATIENCE = 24 * 3600
"""[s]: where no lock can tell, a draft that is this old has lost its writer."""


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place, and the permissions, of any at `path` once it is complete.

    Several threads or processes may write to one path. The last to finish wins.
    """
    target = Path(path).resolve()
    for other in target.parent.glob(".steel_jax-*.part"):
        with contextlib.suppress(OSError):
            _remove_if_abandoned(other)
    draft, file = _locked_draft(target)
    try:
        with file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # it renames no open file; elsewhere the lock must outlast the draft
                file.close()
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _locked_draft(target: Path) -> tuple[Path, BinaryIO]:
    while True:
        draft = target.with_name(f".steel_jax-{_HOST}-{uuid.uuid4().hex}.part")
        try:
            file = draft.open("xb")
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from None
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # some file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
        if draft.exists():  # until it was locked, another writer could take it for abandoned
            return draft, file
        file.close()


def _remove_if_abandoned(draft: Path) -> None:
    if sys.platform != "win32" and _HOST in draft.name:
        try:
            with draft.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                draft.unlink()
            return
        except BlockingIOError:
            return
        except OSError:
            pass
    if time.time() - draft.stat().st_mtime > _PATIENCE:
        draft.unlink()
