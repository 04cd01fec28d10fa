"""Structural validation of sparse matrices before they are converted to `Counts`."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Counts, Sparse
from moc_gui.data.counts import CHUNK_ENTRIES
from moc_gui.io.files import CorruptFileError
from moc_gui.runtime.parallel import kernel, parallel_map, split_by_weight, split_range


def check_indptr(indptr: Array, n_rows: int, n_indices: int, n_values: int) -> None:
    """Raise `CorruptFileError` unless `indptr` is monotonic and consistent with the lengths."""
    if (
        len(indptr) != n_rows + 1
        or indptr[0] != 0
        or not indptr[-1] == n_indices == n_values
        or (np.diff(indptr.astype(np.int64)) < 0).any()
    ):
        raise CorruptFileError(
            f"indptr is inconsistent with {n_rows:,} rows, {n_indices:,} indices and {n_values:,} "
            "values"
        )


def build_canonical_csr(
    values: Array, indices: Array, indptr: Array, shape: tuple[int, int]
) -> Sparse:
    """Build a float32 CSR array with sorted, unique indices and no explicit zeros.

    Every index is validated here, because the compiled kernels do not check bounds.
    """
    check_indptr(indptr, shape[0], len(indices), len(values))
    values = values.astype(np.float32, copy=False)
    indices, indptr = indices.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False)
    row_ranges = split_range(shape[0], shape[0] * 4_000_000 // max(1, len(values)))
    flags = parallel_map(
        lambda row_range: _scan_rows(values, indices, indptr, shape[1], *row_range), row_ranges
    )
    has_out_of_range, has_unsorted, has_zeros = np.any(flags, axis=0)
    if has_out_of_range:
        raise CorruptFileError(f"the matrix has an index outside the range [0, {shape[1]})")
    counts = sp.csr_array((values, indices, indptr), shape=shape)
    if has_unsorted:
        counts.sum_duplicates()
    if has_zeros:
        counts.eliminate_zeros()
    return counts


def to_canonical_csr(matrix: sp.sparray) -> Sparse:
    """Convert `matrix` to a validated CSR array. See `build_canonical_csr`."""
    rows = sp.csr_array(matrix)
    return build_canonical_csr(rows.data, rows.indices, rows.indptr, rows.shape)


def to_counts(matrix: sp.sparray) -> Counts:
    """Validate a cells × features `matrix`, and convert it to `Counts`."""
    return Counts.from_sparse(to_canonical_csr(matrix))


def sum_matrices(matrices: Sequence[Counts]) -> Counts:
    """Sum `matrices` of equal shape elementwise, one chunk of cells at a time."""
    return Counts.from_chunks(
        lambda cells: to_canonical_csr(reduce(add, (matrix[cells] for matrix in matrices))),
        split_by_weight(np.sum([matrix.row_nnz for matrix in matrices], axis=0), CHUNK_ENTRIES),
        matrices[0].shape[1],
    )


@kernel
def _scan_rows(
    values: Array, indices: Array, indptr: Array, n_columns: int, start: int, stop: int
) -> tuple[bool, bool, bool]:
    has_out_of_range = has_unsorted = has_zeros = False
    for row in range(start, stop):
        row_indices, row_values = (
            indices[indptr[row] : indptr[row + 1]],
            values[indptr[row] : indptr[row + 1]],
        )
        for i in range(len(row_indices)):
            has_out_of_range |= (row_indices[i] < 0) | (row_indices[i] >= n_columns)
            has_zeros |= row_values[i] == 0
        next_indices = row_indices[1:]
        for i in range(len(next_indices)):
            has_unsorted |= next_indices[i] <= row_indices[i]
    return has_out_of_range, has_unsorted, has_zeros
