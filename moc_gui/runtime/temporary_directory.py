"""Temporary directories that are cleaned up even if their process is killed.

Each directory has a file lock, which the operating system releases however the owning process
exits. A directory whose lock can be acquired is therefore stale, and is removed when the next one
is created.
"""

import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from locket import LockError, lock_file

_DIRECTORY_PREFIX = "moc-gui-"
_LOCK_FILE_NAME = "in-use.lock"


class ManagedTemporaryDirectory:
    """An empty directory, `path`, that is removed on `close`, garbage collection or exit.

    Parameters
    ----------
    parent_directory
        Where to create it. Defaults to the system's temporary directory.
    """

    def __init__(self, parent_directory: Path | None = None) -> None:
        root = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX, dir=parent_directory)).resolve()
        lock = lock_file(root / _LOCK_FILE_NAME)
        lock.acquire()
        self.close = weakref.finalize(self, _remove_directory, root, lock)
        # Created last: it shows other processes that the lock has been acquired.
        self.path = root / root.name
        self.path.mkdir()
        _remove_stale_siblings(current_root=root)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def _remove_directory(root: Path, lock: Any) -> None:
    """Remove the contents before the lock file, so that an interrupted removal is retried."""
    shutil.rmtree(root / root.name, ignore_errors=True)
    lock.release()
    shutil.rmtree(root, ignore_errors=True)


def _remove_stale_siblings(current_root: Path) -> None:
    for root in current_root.parent.glob(f"{_DIRECTORY_PREFIX}*"):
        with suppress(OSError, LockError):
            has_same_owner = root.lstat().st_uid == current_root.stat().st_uid
            if (
                has_same_owner
                and (root / root.name).is_dir()
                and (root / _LOCK_FILE_NAME).is_file()
            ):
                lock = lock_file(root / _LOCK_FILE_NAME, timeout=0)
                lock.acquire()
                _remove_directory(root, lock)
