"""The hidden folder that a save writes in, and the removal of those that killed saves left.

A save holds the lock of its folder, and the system frees that however the process ends. So
whoever can take a folder's lock may remove the folder.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

_PREFIX, _SUFFIX = ".blobflow-", ".partial"
# Some network file systems keep a lock on the machine that took it, so another machine's folder
# must also have lain untouched for this long.
_FOREIGN_SECONDS = 3600


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder in `parent`, which no other save touches until the block ends."""
    while True:  # until it is locked, another save may take it for a leftover
        folder = Path(tempfile.mkdtemp(_SUFFIX, _own_prefix(), parent))
        with _claimed(folder, without_locks=True) as is_ours:
            if is_ours:
                yield folder
                return


def remove_leftovers(parent: Path) -> None:
    """What cannot be removed, such as another user's, is no reason for a save to fail."""
    for folder in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            if folder.is_symlink() or not (
                folder.name.startswith(_own_prefix()) or _is_old(folder)
            ):
                continue
            with _claimed(folder, without_locks=False):
                pass


@contextlib.contextmanager
def _claimed(folder: Path, *, without_locks: bool) -> Iterator[bool]:
    """Whether the folder is now this block's. If so, it is removed when the block ends."""
    try:
        with contextlib.ExitStack() as held:
            try:
                lock = held.enter_context(open(folder / "lock", "ab"))
                is_ours = _lock(lock.fileno(), without_locks)
                # The last holder may have removed the file since it was opened.
                is_ours = is_ours and os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name))
            except FileNotFoundError:
                is_ours = False
            if is_ours:
                held.callback(shutil.rmtree, folder, ignore_errors=True)
            yield is_ours
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()  # if it is empty: NFS keeps an open file's name until it is closed


def _lock(descriptor: int, without_locks: bool) -> bool:
    """`without_locks` is the answer on a file system that has none."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return without_locks
    return True


def _own_prefix() -> str:
    return f"{_PREFIX}{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"


def _is_old(folder: Path) -> bool:
    changed = max(path.lstat().st_mtime for path in (folder, *folder.iterdir()))
    return time.time() - changed > _FOREIGN_SECONDS
