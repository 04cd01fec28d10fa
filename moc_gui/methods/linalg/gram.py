"""Products of a sparse matrix A with a few dense columns X, which dominate the methods' run time.

A·diag(w)·Aᵀ·X reads each column of A once: it gathers and sums the rows of X at the column's
non-zero entries, then scatters the sum back. No array of length n_features is allocated, so the
working set stays in the CPU cache.
"""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, get_sparse_arrays
from moc_gui.methods.linalg.simd import (
    LANES,
    allocate_aligned_zeros,
    broadcast_scalar,
    load_vector,
    multiply_add,
    pad_to_lanes,
    prefetch,
    store_vector,
)
from moc_gui.runtime.parallel import inner_kernel, kernel, parallel_imap, parallel_map, split_range

_ENTRIES_PER_TASK = 1_500_000
_MAX_TASKS = 8
_PREFETCH_DISTANCE = np.uint32(48)
"""In entries. The loadings of 150,000 peaks exceed the CPU cache."""


def multiply_gram(
    matrix: sp.csc_array, weights: Array, block: Array, row_means: Array | None = None
) -> Array:
    """Compute `A @ diag(weights) @ A.T @ block` in single precision.

    A is `matrix`, minus `row_means` in every column if they are given.
    """
    if block.shape[1] > LANES:
        slices = (block[:, start:stop] for start, stop in split_range(block.shape[1], LANES))
        return np.hstack([multiply_gram(matrix, weights, part, row_means) for part in slices])
    dense, weights = pad_to_lanes(block), weights.astype(np.float32, copy=False)
    offsets = allocate_aligned_zeros(1)
    if row_means is not None:
        offsets[0] = -row_means @ dense

    def multiply_range(column_range: tuple[int, int]) -> Array:
        result = allocate_aligned_zeros(len(block) + 1)
        arrays = get_sparse_arrays(matrix)
        _gather_and_scatter(*arrays, weights, *column_range, dense, offsets, result)
        return result

    results = parallel_imap(multiply_range, _split_into_tasks(matrix))
    total = sum(results, next(results))[:, : block.shape[1]]
    return total[:-1] if row_means is None else total[:-1] - np.outer(row_means, total[-1])


def compute_gram_diagonal(matrix: sp.csc_array, weights: Array) -> Array:
    """Compute the diagonal of `matrix @ diag(weights) @ matrix.T`."""
    return _sum_weighted_squares(
        *get_sparse_arrays(matrix), weights.astype(np.float32), matrix.shape[0]
    )


def multiply_sparse(matrix: sp.csr_array, block: Array) -> Array:
    """Compute `matrix @ block` in single precision, in parallel."""
    dense, result = pad_to_lanes(block), allocate_aligned_zeros(matrix.shape[0], block.shape[1])
    parallel_map(
        lambda rows: multiply_rows(*get_sparse_arrays(matrix), *rows, dense, result),
        _split_into_tasks(matrix),
    )
    return result[:, : block.shape[1]]


def _split_into_tasks(matrix: sp.csr_array | sp.csc_array) -> list[tuple[int, int]]:
    """Split the compressed axis of `matrix` into ranges with similar numbers of entries."""
    n_tasks = min(_MAX_TASKS, 2 * (matrix.nnz // _ENTRIES_PER_TASK)) or 1
    boundaries = np.searchsorted(
        matrix.indptr, np.linspace(0, matrix.nnz, n_tasks + 1).astype(np.int32)
    )
    return list(pairwise(boundaries.tolist()))


@inner_kernel
def _gather_and_scatter(
    indptr: Array,
    rows: Array,
    values: Array,
    weights: Array,
    start: int,
    stop: int,
    block: Array,
    offsets: Array,
    result: Array,
) -> None:
    """Accumulate the product in `result`, whose extra last row acts as a row of ones."""
    for column in range(start, stop):
        if weights[column] == 0:
            continue
        total = load_vector(offsets, 0, 0)
        for entry in range(indptr[column], indptr[column + 1]):
            total += load_vector(block, rows[entry], 0) * broadcast_scalar(values[entry])
        total = total * broadcast_scalar(weights[column])
        for entry in range(indptr[column], indptr[column + 1]):
            row, value = rows[entry], broadcast_scalar(values[entry])
            store_vector(result, row, 0, multiply_add(total, value, load_vector(result, row, 0)))
        store_vector(result, len(block), 0, load_vector(result, len(block), 0) + total)


@kernel
def _sum_weighted_squares(
    indptr: Array, rows: Array, values: Array, weights: Array, n_rows: int
) -> Array:
    sums = np.zeros(n_rows)
    for column, weight in enumerate(weights):
        for entry in range(indptr[column], indptr[column + 1]):
            sums[rows[entry]] += weight * values[entry] * values[entry]
    return sums


@inner_kernel
def multiply_rows(
    indptr: Array, columns: Array, values: Array, start: int, stop: int, dense: Array, result: Array
) -> None:
    """Write rows `start:stop` of the product of a CSR matrix with `dense` to `result`.

    `dense` and `result` must come from `simd.allocate_aligned_zeros`.
    """
    last_entry = np.uint32(len(columns) - 1)
    for row in range(start, stop):
        for offset in range(0, dense.shape[1], LANES):
            total = broadcast_scalar(0)
            for entry in range(indptr[row], indptr[row + 1]):
                next_column = columns[min(entry + _PREFETCH_DISTANCE, last_entry)]
                prefetch(dense, next_column * dense.shape[1] + offset)
                value = broadcast_scalar(values[entry])
                total += load_vector(dense, columns[entry], offset) * value
            store_vector(result, row, offset, total)
