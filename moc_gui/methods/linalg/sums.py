"""Row, column and group sums of the counts."""

import numpy as np

from moc_gui.data import Array, Counts, Groups, Indices, Mask, Sparse, get_sparse_arrays
from moc_gui.runtime.parallel import kernel, parallel_map


def compute_cell_sums(counts: Counts, features: Mask) -> tuple[Array, Array]:
    """Compute each cell's total counts and number of detected features, within `features`."""
    if features.all():
        return counts.marginal_sums.cell_totals, counts.row_nnz.astype(np.float64)
    is_selected = features.astype(np.uint8)
    sums = counts.map(lambda rows, _: _sum_selected_features(*get_sparse_arrays(rows), is_selected))
    totals, detected = np.concatenate(list(sums), axis=1)
    return totals, detected


@kernel
def _sum_selected_features(
    indptr: Array, columns: Array, values: Array, is_selected: Array
) -> Array:
    sums = np.empty((2, len(indptr) - 1))
    for cell in range(len(indptr) - 1):
        total, detected = 0.0, 0
        for entry in range(indptr[cell], indptr[cell + 1]):
            total += values[entry] * is_selected[columns[entry]]
            detected += is_selected[columns[entry]]
        sums[0, cell], sums[1, cell] = total, detected
    return sums


def compute_feature_sums(counts: Counts, cells: Indices, scale: Array | None = None) -> Array:
    """Compute each feature's non-zero count, sum and sum of squares over the distinct `cells`.

    Values are first multiplied by their cell's `scale`. The result has shape (3, n_features).
    """
    if scale is None and 2 * len(cells) > counts.shape[0]:
        return counts.marginal_sums.feature_sums - compute_feature_sums(
            counts, _find_complement(counts, cells)
        )
    factors = np.ones(len(cells)) if scale is None else scale

    def accumulate_chunk(rows: Sparse, span: slice, sums: Array) -> None:
        _accumulate_moments(*get_sparse_arrays(rows), factors[span], sums)

    return counts.sum(lambda: np.zeros((counts.shape[1], 3)), accumulate_chunk, cells).T


def _find_complement(counts: Counts, cells: Indices) -> Indices:
    return np.flatnonzero(np.bincount(cells, minlength=counts.shape[0]) == 0)


@kernel
def _accumulate_moments(
    indptr: Array, columns: Array, values: Array, scale: Array, sums: Array
) -> None:
    for cell in range(len(scale)):
        for entry in range(indptr[cell], indptr[cell + 1]):
            column = columns[entry]
            value = values[entry] * scale[cell]
            sums[column, 0] += 1
            sums[column, 1] += value
            sums[column, 2] += value * value


def count_cells_per_feature(counts: Counts, cells: Indices) -> Array:
    """Count, for each feature, how many of the distinct `cells` have a non-zero entry."""
    if 2 * len(cells) > counts.shape[0]:
        return compute_feature_sums(counts, cells)[0].astype(np.int64)
    return counts.sum(
        lambda: np.zeros(counts.shape[1], np.int32),
        lambda rows, _, column_nnz: accumulate_column_counts(
            get_sparse_arrays(rows)[1], column_nnz
        ),
        cells,
    )


@kernel
def accumulate_column_counts(columns: Array, column_nnz: Array) -> None:
    """Increment `column_nnz` in place at each index in `columns`."""
    for entry in range(len(columns)):
        column_nnz[columns[entry]] += 1


def compute_group_sums(counts: Counts, groups: Groups, n_groups: int) -> Array:
    """Sum the counts by group: (n_groups, n_features). A cell of group -1 is excluded."""
    group_indices = (np.flatnonzero(groups == group) for group in range(n_groups))
    return np.array(
        parallel_map(lambda cells: compute_feature_sums(counts, cells)[1], group_indices),
        np.float32,
    )
