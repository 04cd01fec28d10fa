"""Storage for packed counts: in memory up to a budget, then in memory-mapped temporary files.

The files are anonymous. The operating system deletes each one when its last block is released, or
when the process exits for any reason.
"""

import mmap
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable

import numpy as np

from moc_gui.data.arrays import Array
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.resource_limits import get_free_memory, get_total_memory

type WordsGetter = Callable[[], Array]
"""Returns a block's packed words, from memory or from disk."""

_MAX_MEMORY_FRACTION = 0.2
"""The budget for counts. The remainder is for embeddings, graphs and other programs."""
_MAX_FILE_BYTES = 1_000_000_000
"""Blocks are appended to one file until it has this size, since file descriptors are limited."""
_DISK_RESERVE_BYTES = 1_000_000_000

_lock = threading.Lock()
_resident_blocks: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_spill_files: weakref.WeakSet[_SpillFile] = weakref.WeakSet()


def store_words(words: Array) -> WordsGetter:
    """Store `words` in memory if the budget allows, otherwise on disk, and return their getter."""
    with _lock:
        if words.nbytes <= _get_remaining_budget() or not len(words):
            _resident_blocks[id(words)] = words
            return lambda: words
        _check_disk_space(words.nbytes)
        return (
            next((file for file in _spill_files if file.size_bytes < _MAX_FILE_BYTES), None)
            or _SpillFile()
        ).add(words)


def check_storage_capacity(n_bytes: int) -> None:
    """Raise `InputError` if `n_bytes` of packed counts exceed the memory budget and disk space."""
    if (excess_bytes := n_bytes - _get_remaining_budget()) > 0:
        _check_disk_space(excess_bytes)


def _get_remaining_budget() -> int:
    blocks = (reference() for reference in _resident_blocks.valuerefs())
    resident_bytes = sum(block.nbytes for block in blocks if block is not None)
    # Other programs, or other workers of this job, may be using most of the memory.
    return max(
        0,
        int(
            min(_MAX_MEMORY_FRACTION * get_total_memory(), (get_free_memory() + resident_bytes) / 2)
        )
        - resident_bytes,
    )


def _check_disk_space(n_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory := tempfile.gettempdir()).free
    if (required_bytes := n_bytes + _DISK_RESERVE_BYTES) > free_bytes:
        raise InputError(
            f"The counts do not fit in memory, and need about {required_bytes / 1e9:.1f} GB in "
            f"{directory}, where {free_bytes / 1e9:.1f} GB are free. Free some disk space, or set "
            "TMPDIR to another directory."
        )


class _SpillFile:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  Closed with its last block.
        self.size_bytes = 0
        weakref.finalize(self, self._file.close)
        _spill_files.add(self)

    def add(self, words: Array) -> WordsGetter:
        offset, n_bytes = self.size_bytes, words.nbytes
        self.size_bytes += n_bytes + -n_bytes % mmap.ALLOCATIONGRANULARITY
        self._file.seek(offset)
        self._file.write(words.data)
        self._file.flush()

        def map_words() -> Array:
            """Create a new mapping on each read, so that its pages do not stay resident."""
            view = mmap.mmap(self._file.fileno(), n_bytes, access=mmap.ACCESS_COPY, offset=offset)
            return np.frombuffer(view, np.uint16)

        return map_words
