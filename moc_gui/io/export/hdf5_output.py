"""HDF5 output that fails safely on a full disk, a quota or a file size limit.

HDF5 crashes the process when an underlying write fails. It is therefore given a file object whose
writes never raise: after an error, they are buffered in memory, as far as HDF5 may need to read
them back. The error is raised at the next progress report, or else after HDF5 has closed the file.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any

import h5py

from moc_gui.runtime.progress import progress_callback, report_progress

_MAX_BUFFERED_BYTES = 100_000_000
_MAX_METADATA_WRITE_BYTES = 65_536
"""Beyond `_MAX_BUFFERED_BYTES`, only writes up to this size are buffered: metadata, not data."""


@contextmanager
def create_hdf5(path: Path, user_block: bytes = b"") -> Iterator[h5py.File]:
    """Create an HDF5 file at `path`, preceded by `user_block`, which is empty or 512 bytes."""
    with path.open("w+b", buffering=0) as raw_file:
        output, outer_context = _DeferredErrorFile(raw_file), copy_context()

        def forward_progress(fraction: float | None) -> None:
            output.raise_error()
            outer_context.copy().run(report_progress, fraction)

        try:
            with (
                h5py.File(output, "w", userblock_size=len(user_block)) as file,
                progress_callback(forward_progress),
            ):
                yield file
            output.seek(0)
            output.write(user_block)
        finally:
            output.raise_error()  # A write error is the root cause of any later exception.


class _DeferredErrorFile:
    """A file wrapper that records the first write error, for `raise_error` to raise later."""

    def __init__(self, raw_file: io.FileIO) -> None:
        self._raw_file = raw_file
        self._error: OSError | None = None
        self._buffered_writes: list[tuple[int, bytes]] = []
        """The offset and content of each write that did not reach the file."""
        self._unwritten_bytes = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw_file, name)

    def raise_error(self) -> None:
        if self._error:
            raise self._error

    def write(self, content: Any) -> int:
        remaining = view = memoryview(content).cast("B")
        while remaining and not self._error:  # A nearly full disk accepts a partial write.
            with self._record_error():
                remaining = remaining[self._raw_file.write(remaining) :]
        if remaining:
            self._unwritten_bytes += len(remaining)
            if (
                self._unwritten_bytes <= _MAX_BUFFERED_BYTES
                or len(remaining) <= _MAX_METADATA_WRITE_BYTES
            ):
                self._buffered_writes.append((self._raw_file.tell(), bytes(remaining)))
            self._raw_file.seek(len(remaining), os.SEEK_CUR)
        return len(view)

    def readinto(self, buffer: Any) -> int:
        target, start = memoryview(buffer).cast("B"), self._raw_file.tell()
        n_read = self._raw_file.readinto(target)
        target[n_read:] = bytes(len(target) - n_read)
        for offset, content in self._buffered_writes:
            low, high = max(offset, start), min(offset + len(content), start + len(target))
            if low < high:
                target[low - start : high - start] = content[low - offset : high - offset]
        self._raw_file.seek(start + len(target))
        return len(target)

    def truncate(self, size: int) -> int:
        with self._record_error():
            self._raw_file.truncate(size)
        return size

    @contextmanager
    def _record_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = self._error or error
