"""Size limits that reject oversized input before it is loaded."""

from moc_gui.data.storage import check_storage_capacity
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.resource_limits import check_free_memory

MAX_BARCODES = 20_000_000
MAX_FEATURES = 20_000_000
MAX_STREAMED_ENTRIES = 50_000_000_000
MAX_IN_MEMORY_ENTRIES = 2_000_000_000
MAX_FILES = 5000
MAX_ARCHIVE_BYTES = 50 * 10**9
MAX_R_BYTES = 16 * 10**9
_BYTES_PER_ENTRY = 18
"""Peak memory per non-zero entry when text is parsed to COO and then converted to CSR."""
_BYTES_PER_PACKED_ENTRY = 2
_BYTES_PER_NAME = 150
_MAX_UNCHECKED_NAMES = 200_000
"""Querying the free memory takes longer than reading this many names."""


def check_matrix_size(n_cells: int, n_features: int, n_entries: int = 0) -> None:
    """Check the limits and free memory for a matrix that is read in full before it is packed."""
    _check_limit(n_cells, MAX_BARCODES, "cells")
    _check_limit(n_features, MAX_FEATURES, "features")
    _check_limit(n_entries, MAX_IN_MEMORY_ENTRIES, "non-zero counts")
    if n_entries or n_cells + n_features > _MAX_UNCHECKED_NAMES:
        check_free_memory(_BYTES_PER_ENTRY * n_entries + _BYTES_PER_NAME * (n_cells + n_features))


def check_streamed_size(n_cells: int, n_features: int, n_entries: int) -> None:
    """Check the limits and storage for a matrix that is packed while read, and may go to disk."""
    check_matrix_size(n_cells, n_features)
    _check_limit(n_entries, MAX_STREAMED_ENTRIES, "non-zero counts")
    check_storage_capacity(_BYTES_PER_PACKED_ENTRY * n_entries)


def _check_limit(declared: int, limit: int, noun: str) -> None:
    if not 0 <= declared <= limit:
        raise InputError(f"The file declares {declared:,} {noun}, and the limit is {limit:,}.")


def check_uncompressed_size(size_bytes: int, max_bytes: int, advice: str) -> None:
    """Raise `InputError`, with `advice` in its message, if `size_bytes` exceeds `max_bytes`."""
    if size_bytes > max_bytes:
        raise InputError(
            f"The uncompressed size exceeds the limit of {max_bytes / 1e9:.3g} GB. {advice}"
        )
