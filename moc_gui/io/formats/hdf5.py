"""Reading of matrices and strings from HDF5, in slices so that it can be cancelled.

Zarr's groups and arrays have the same interface as h5py's, and are also supported.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Counts, Sparse
from moc_gui.data.counts import CHUNK_ENTRIES
from moc_gui.io.files import CorruptFileError
from moc_gui.io.formats.matrix_validation import build_canonical_csr, check_indptr
from moc_gui.io.limits import check_matrix_size, check_streamed_size
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.parallel import split_by_weight, split_range
from moc_gui.runtime.progress import report_progress
from moc_gui.runtime.resource_limits import check_free_memory

type Node = Any
"""An h5py or Zarr group or array."""

_VALUES_PER_SLICE = 2_000_000
_STRINGS_PER_SLICE = 40_000


def open_hdf5(path: Path) -> h5py.File:
    """Open `path` for reading, with support for the common compression filters."""
    import hdf5plugin  # noqa: F401  Registers the Blosc, Zstandard and LZ4 filters.

    with path.open("rb"):  # Raises the OS error, where `is_hdf5` would only return False.
        if not h5py.is_hdf5(path):
            raise InputError(
                "The input is not an HDF5 file, despite its suffix. Download or copy it again."
            )
    return h5py.File(path)


def is_array(node: Node) -> bool:
    return hasattr(node, "shape")


def read_string_attribute(node: Node, name: str, default: str = "") -> str:
    """Read the attribute `name` as a string. R stores it as bytes or as a one-element array."""
    value = np.ravel(node.attrs.get(name, default))[0]
    return value.decode() if isinstance(value, bytes) else str(value)


def read_strings(dataset: Node) -> Array:
    """Read a one-dimensional `dataset` as an object array of strings."""
    check_matrix_size(length := dataset.shape[0], 0)
    if dataset.dtype.kind == "S":  # Fixed-width strings can be arbitrarily wide.
        check_free_memory(length * dataset.dtype.itemsize)
    strings = np.empty(length, object)
    for start, stop in split_range(length, _STRINGS_PER_SLICE):  # Each slice holds the GIL.
        report_progress()
        values = dataset[start:stop].tolist()
        is_bytes = values and isinstance(values[0], bytes)
        strings[start:stop] = (
            b"\0".join(values).decode(errors="replace").split("\0")
            if is_bytes
            else list(map(str, values))
        )
    return strings


def read_values(dataset: Node) -> Array:
    """Read a one-dimensional `dataset` of numbers or strings."""
    check_matrix_size(dataset.shape[0], 0)
    return dataset[:] if dataset.dtype.kind in "biuf" else read_strings(dataset)


@dataclass(frozen=True, eq=False)
class OnDiskMatrix:
    """A stored matrix: a dense array, or a sparse group of `data`, `indices` and `indptr`."""

    node: Node
    shape: tuple[int, int]
    """(n_cells, n_features), regardless of the stored orientation."""
    is_feature_major: bool = False
    """Whether the features are the first (dense) or the compressed (sparse) axis."""

    def __post_init__(self) -> None:
        check_matrix_size(*self.shape)

    def read(self, n_cells: int | None = None) -> Counts:
        n_rows = min(n_cells or self.shape[0], self.shape[0])
        if is_array(self.node):
            if self.is_feature_major:
                return _read_dense(self.node, self.shape[1], n_rows).transpose()
            return _read_dense(self.node, n_rows, self.shape[1])
        if self.is_feature_major:
            return (
                self._transposed
                if n_cells is None
                else Counts.from_sparse(self._transposed[:n_rows])
            )
        return read_csr(self.node, self.shape, n_rows)

    @cached_property
    def _transposed(self) -> Counts:
        """The full cell-major matrix, cached because reading any cell requires all of it."""
        return read_csr(self.node, self.shape[::-1]).transpose()


def read_csr(group: Node, shape: tuple[int, int], n_rows: int | None = None) -> Counts:
    """Read and validate the first `n_rows` rows (by default all) of the CSR matrix in `group`."""
    # Keep the datasets open, because closing one discards HDF5's cache of decompressed chunks.
    data, indices, stored_indptr = (group[key] for key in ("data", "indices", "indptr"))
    check_streamed_size(*shape, nnz := data.shape[0])
    if indices.shape[0] != nnz or stored_indptr.shape[0] != shape[0] + 1:
        raise CorruptFileError(
            f"the lengths of data, indices and indptr do not match the shape {shape}"
        )
    check_indptr(indptr := stored_indptr[:].astype(np.int64), shape[0], nnz, nnz)
    row_nnz = np.diff(indptr)[:n_rows]
    check_matrix_size(0, 0, row_nnz.max(initial=0))

    def read_chunk(rows: slice) -> Sparse:
        offsets = indptr[rows.start : rows.stop + 1]
        values, columns = (dataset[offsets[0] : offsets[-1]] for dataset in (data, indices))
        return build_canonical_csr(
            values, columns, offsets - offsets[0], (len(offsets) - 1, shape[1])
        )

    return Counts.from_chunks(read_chunk, split_by_weight(row_nnz, CHUNK_ENTRIES), shape[1])


def _read_dense(dataset: Node, n_rows: int, n_columns: int) -> Counts:
    chunk_rows = dataset.chunks[0] if dataset.chunks else 1
    rows_per_slice = chunk_rows * max(1, _VALUES_PER_SLICE // max(1, n_columns * chunk_rows))
    check_free_memory(min(rows_per_slice, n_rows) * n_columns * dataset.dtype.itemsize)

    def read_slice(start: int) -> Sparse:
        block = dataset[start : min(start + rows_per_slice, n_rows), :n_columns]
        rows = _convert_to_csr(block.astype(np.float32, copy=False))
        check_streamed_size(0, 0, rows.nnz * (n_rows - start) // rows_per_slice // 2)
        return rows

    return Counts.from_chunks(read_slice, range(0, max(1, n_rows), rows_per_slice), n_columns)


def _convert_to_csr(block: Array) -> sp.csr_array:
    """Convert `block` to CSR, several times faster than SciPy, which converts through COO."""
    nonzero = np.flatnonzero(block != 0).astype(np.int32)
    indptr = np.searchsorted(nonzero, np.arange(len(block) + 1) * block.shape[1]).astype(np.int32)
    return sp.csr_array(
        (block.ravel()[nonzero], nonzero % max(1, block.shape[1]), indptr), block.shape
    )
