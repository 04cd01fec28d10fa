"""Extraction of `.tar` and `.zip` archives, with limits checked before each file is written."""

import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from moc_gui.io.files import normalise_file_name, open_bytes
from moc_gui.io.limits import MAX_ARCHIVE_BYTES, MAX_FILES, check_uncompressed_size
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.progress import report_progress
from moc_gui.runtime.temporary_directory import ManagedTemporaryDirectory

type _ArchiveEntry = tuple[str, int, Callable[[], IO[bytes] | None]]
"""A regular file's name, size in bytes and opener. Links are never extracted."""
_EXTRACT_ADVICE = "Extract the archive manually and open the resulting directory."
_BLOCK_BYTES = 1 << 22
_MAX_FREE_DISK_FRACTION = 0.9
"""Leaves headroom, because other programs fail when the temporary directory is full."""


def is_archive(path: Path) -> bool:
    """Return whether `path` has the suffix of a supported archive format."""
    return normalise_file_name(path).endswith(
        (".tar", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".zip")
    )


@contextmanager
def extract_archive(path: Path) -> Iterator[Path]:
    """Extract the archive at `path` into a temporary directory, and yield that directory."""
    with ManagedTemporaryDirectory() as directory:
        free_bytes = shutil.disk_usage(directory).free
        max_bytes, total_bytes = (
            min(MAX_ARCHIVE_BYTES, int(_MAX_FREE_DISK_FRACTION * free_bytes)),
            0,
        )
        for file_count, (entry_name, size_bytes, open_entry) in enumerate(_iter_entries(path), 1):
            check_uncompressed_size(
                total_bytes := total_bytes + size_bytes, max_bytes, _EXTRACT_ADVICE
            )
            if file_count > MAX_FILES:
                raise InputError(
                    f"The archive has more than {MAX_FILES:,} files. {_EXTRACT_ADVICE}"
                )
            # Unlike tarfile's extraction filter, this check also covers ZIP archives.
            if not (target := (directory / entry_name.lstrip("/")).resolve()).is_relative_to(
                directory
            ):
                raise InputError(
                    f"Entry “{entry_name}” resolves to a path outside the archive's directory."
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                content = open_entry()
                while content and (block := content.read(_BLOCK_BYTES)):
                    report_progress()
                    file.write(block)
        yield directory


def _iter_entries(path: Path) -> Iterator[_ArchiveEntry]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            check_uncompressed_size(
                sum(entry.file_size for entry in entries), MAX_ARCHIVE_BYTES, _EXTRACT_ADVICE
            )
            yield from (
                (entry.filename, entry.file_size, partial(archive.open, entry)) for entry in entries
            )
        return
    with open_bytes(path) as file, tarfile.open(fileobj=file) as tar_archive:
        yield from (
            (entry.name, entry.size, partial(tar_archive.extractfile, entry))
            for entry in tar_archive
            if entry.isfile()
        )
        file.read(_BLOCK_BYTES)  # gzip verifies its checksum only at the end of the stream.
