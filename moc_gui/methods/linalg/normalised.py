"""Lazily normalised submatrices of the counts, which can be built as CSR or CSC, or projected."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Counts, Indices, Points, Sparse, get_sparse_arrays
from moc_gui.data.counts import BATCH_ENTRIES
from moc_gui.methods.linalg.gram import multiply_rows
from moc_gui.methods.linalg.simd import allocate_aligned_zeros, pad_to_bfloat16_lanes, pad_to_lanes
from moc_gui.methods.linalg.sums import accumulate_column_counts
from moc_gui.runtime.parallel import kernel, parallel_map, split_by_weight, split_range
from moc_gui.runtime.resource_limits import check_free_memory

DEFAULT_TARGET_SUM = 10_000
_LOG_TABLE_SIZE = 8


def compute_scale_factors(totals: Array, target_sum: float = DEFAULT_TARGET_SUM) -> Array:
    """Compute the factors that scale `totals` to `target_sum`. A total of 0 is treated as 1."""
    return target_sum / np.where(totals > 0, totals, 1)


def split_feature_batches(counts: Counts, features: Indices, n_cells: int) -> list[slice]:
    """Split `features` into slices small enough for `extract_csc` over `n_cells` cells."""
    cells_per_feature = counts.marginal_sums.feature_sums[0, features]
    return split_by_weight(cells_per_feature, BATCH_ENTRIES * counts.shape[0] // max(1, n_cells))


def extract_csc(
    counts: Counts,
    cells: Indices,
    features: Indices,
    scale: Array | None = None,
    *,
    log: bool = False,
) -> sp.csc_array:
    """Return `counts[cells][:, features]` as CSC, with rows times `scale`, then log1p if `log`."""
    return NormalisedCounts(counts, cells, features, scale, log).to_csc()


def extract_features(counts: Counts, features: Indices) -> sp.csr_array:
    """Return `counts[:, features]` as CSR, for a few distinct `features`."""
    return NormalisedCounts(counts, np.arange(counts.shape[0]), features).to_csr()


def extract_dense_feature(counts: Counts, feature: int) -> Array:
    """Return `counts[:, feature]` as a dense float64 vector."""
    return extract_features(counts, np.array([feature])).toarray()[:, 0].astype(np.float64)


@dataclass(frozen=True, eq=False)
class NormalisedCounts:
    """A lazy view of `counts[cells][:, features]`, with rows times `scale`, then log1p if `log`."""

    counts: Counts
    cells: Indices
    features: Indices
    scale: Array | None = None
    log: bool = False
    binary: bool = False
    """Replace every non-zero entry by 1 instead. In CSC form the values then take no memory."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells), len(self.features)

    def select_rows(self, rows: Indices) -> Self:
        """Return the view of `rows`, which index this view and not `counts`."""
        scale = None if self.scale is None else self.scale[rows]
        return replace(self, cells=self.cells[rows], scale=scale)

    def to_csc(self, cells_per_feature: Array | None = None) -> sp.csc_array:
        """Build the matrix in CSC format.

        `cells_per_feature` optionally gives, for every feature of `counts`, the number of non-zero
        entries among `cells`. It can save the counting pass.
        """
        counts, tasks = self.counts, self.counts.split_into_tasks(self.cells)

        def count_entries(task: slice) -> Array:
            if cells_per_feature is not None and len(tasks) == 1:
                return cells_per_feature[self.features]
            column_nnz = np.zeros(counts.shape[1], np.int32)
            for _, rows in counts.iter_chunks(self.cells, task):
                accumulate_column_counts(get_sparse_arrays(rows)[1], column_nnz)
            return column_nnz[self.features]

        cursors = np.array(parallel_map(count_entries, tasks), np.uint32)
        indptr = np.r_[0, np.cumsum(cursors.sum(axis=0, dtype=np.int64))]
        if (n_entries := indptr[-1]) > BATCH_ENTRIES:
            check_free_memory(8 * n_entries)
        next_offsets = indptr[:-1].astype(np.uint32)
        for task_cursors in cursors:  # Exclusive prefix sum: each column lists its tasks in order.
            task_cursors[:], next_offsets = next_offsets, next_offsets + task_cursors
        row_indices = _allocate_prefaulted(n_entries, np.int32)
        values = _allocate_prefaulted(0 if self.binary else n_entries, np.float32)

        def fill_entries(task: int) -> None:
            for span, rows in counts.iter_chunks(self.cells, tasks[task]):
                _scatter_to_csc(
                    *self._transform_chunk(rows, span),
                    span.start,
                    cursors[task],
                    row_indices,
                    values,
                )

        parallel_map(fill_entries, range(len(tasks)))
        data = np.broadcast_to(np.float32(1), n_entries) if self.binary else values
        return sp.csc_array((data, row_indices, indptr.astype(np.int32)), shape=self.shape)

    def to_csr(self) -> sp.csr_array:
        """Build the matrix in CSR format."""

        def build_chunk(rows: Sparse, span: slice) -> sp.csr_array:
            indptr, columns, values = self._transform_chunk(rows, span)
            arrays = (
                values[: indptr[-1]],
                columns[: indptr[-1]].view(np.int32),
                indptr.view(np.int32),
            )
            # SciPy copies a view that is under half of its buffer, which frees the chunk.
            return sp.csr_array(arrays, shape=(rows.shape[0], len(self.features)))

        first, *others = self.counts.map(build_chunk, self.cells)
        return sp.vstack([first, *others], format="csr") if others else first

    def project_onto(
        self, loadings: Array, caps: Array | None = None, *, round_loadings: bool = False
    ) -> tuple[Points, Array]:
        """Return the product with `loadings` (n_features, n_components), and the row sums.

        Values are first clipped to `caps`, which has one upper limit per feature. `round_loadings`
        changes each loading by up to 0.4%, and halves the time if they exceed the CPU cache.
        """
        padded_loadings = (pad_to_bfloat16_lanes if round_loadings else pad_to_lanes)(loadings)
        product = allocate_aligned_zeros(len(self.cells), loadings.shape[1])
        cap_values, row_sums = (
            np.asarray([] if caps is None else caps, np.float32),
            np.empty(len(product)),
        )

        def project_chunk(rows: Sparse, span: slice) -> None:
            _cap_and_sum_rows(
                *(entries := self._transform_chunk(rows, span)), cap_values, row_sums[span]
            )
            multiply_rows(*entries, 0, rows.shape[0], padded_loadings, product[span])

        list(self.counts.map(project_chunk, self.cells))
        return product[:, : loadings.shape[1]], row_sums

    @cached_property
    def _column_lookup(self) -> Array | None:
        """Each feature's column in this view, or -1. None if the view has all of them in order."""
        if np.array_equal(self.features, np.arange(self.counts.shape[1])):
            return None
        columns = np.full(self.counts.shape[1], -1, np.int32)
        columns[self.features] = np.arange(len(self.features))
        return columns

    def _transform_chunk(self, rows: Sparse, span: slice) -> tuple[Array, Array, Array]:
        """Select and normalise the chunk `rows` in place, and return its CSR arrays."""
        entries = get_sparse_arrays(rows)
        if self._column_lookup is not None:
            _select_columns(*entries, self._column_lookup)
        if self.binary:
            rows.data[:] = 1
        elif self.scale is not None or self.log:
            factors = np.ones(rows.shape[0]) if self.scale is None else self.scale[span]
            _normalise_values(entries[0], entries[2], factors.astype(np.float64), self.log)
        return entries


def _allocate_prefaulted(length: int, dtype: type) -> Array:
    """Allocate an array and fault its pages in, one chunk at a time.

    Otherwise the first task would fault in every page, and could not be cancelled meanwhile.
    """
    array: Array = np.empty(length, dtype)
    parallel_map(
        lambda span: array[slice(*span)][::1024].fill(0), split_range(length, BATCH_ENTRIES // 4)
    )
    return array


@kernel
def _select_columns(indptr: Array, features: Array, values: Array, column_lookup: Array) -> None:
    row_start, n_kept = indptr[0], np.uint64(0)
    for row in range(1, len(indptr)):
        for entry in range(row_start, indptr[row]):
            column = column_lookup[features[entry]]
            # Branchless compaction: always write, and advance only for a selected column.
            features[n_kept], values[n_kept] = column, values[entry]
            n_kept += np.uint64(column >= 0)
        row_start, indptr[row] = indptr[row], n_kept


@kernel
def _normalise_values(indptr: Array, values: Array, scale: Array, log: bool) -> None:
    log_table = np.zeros(_LOG_TABLE_SIZE)  # Nearly all counts are small, and log1p is slow.
    for row in range(len(scale)):
        for small_count in range(_LOG_TABLE_SIZE * log):
            log_table[small_count] = np.log1p(small_count * scale[row])
        for entry in range(indptr[row], indptr[row + 1]):
            count = values[entry]
            if not log:
                values[entry] = count * scale[row]
            elif count < _LOG_TABLE_SIZE and count == int(count):
                values[entry] = log_table[int(count)]
            else:
                values[entry] = np.log1p(count * scale[row])


@kernel
def _cap_and_sum_rows(
    indptr: Array, columns: Array, values: Array, caps: Array, sums: Array
) -> None:
    for row in range(len(sums)):
        total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            if len(caps):
                values[entry] = min(values[entry], caps[columns[entry]])
            total += values[entry]
        sums[row] = total


@kernel
def _scatter_to_csc(
    indptr: Array,
    columns: Array,
    values: Array,
    first_cell: int,
    cursors: Array,
    csc_indices: Array,
    csc_values: Array,
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            index = cursors[columns[entry]]
            csc_indices[index], cursors[columns[entry]] = first_cell + row, index + 1
            if len(csc_values):
                csc_values[index] = values[entry]
