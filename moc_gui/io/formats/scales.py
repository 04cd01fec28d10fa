"""Detection of the scale of a matrix, and recovery of counts from normalised or log values.

Normalisation multiplies all counts of a cell by one size factor. After inverting any log transform,
the cell's values are therefore integer multiples of one unit. Values without this property are not
converted to counts.
"""

from itertools import product

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Counts, Scale, Sparse
from moc_gui.runtime.parallel import kernel

_MAX_LOG_VALUE = 20.0
"""Even log2 of counts per million is below this value."""
_LOG_BASES = np.e, 2.0, 10.0
_MAX_SMALLEST_COUNT = 12
"""With few genes, the smallest non-zero count of a cell may exceed 1."""
_TOLERANCE, _TOLERANCE_PER_COUNT = 0.02, 0.002
"""Absolute and relative distance from an integer that is allowed, as tables round their values."""
_MAX_INFORMATIVE_COUNT, _MIN_INFORMATIVE_FRACTION = 50, 0.1
"""Any large value is an integer within the tolerance, so this fraction of counts must be small."""
_MIN_RECOVERED_FRACTION = 0.98
_SAMPLED_CELLS, _SAMPLED_VALUES = 200, 20_000
_MIN_CELLS_TO_COMPARE = 10


def describe_invalid_values(matrix: Counts) -> str | None:
    """Describe the negative or non-finite values in `matrix`, or return None if it has none."""
    if not np.isnan(matrix.max_value):
        return None
    is_finite = all(matrix.map(lambda rows, _: np.isfinite(rows.data).all()))
    return "negative or scaled values" if is_finite else "NaN or infinite values"


def recover_counts(matrix: Counts, *, recover: bool = True) -> tuple[Counts, Scale]:
    """Detect the scale of `matrix`, and recover the underlying counts if possible.

    Parameters
    ----------
    matrix : (n_cells, n_features)
        Finite, non-negative values. See `describe_invalid_values`.
    recover
        If False, only detect the scale and invert any log transform.

    Returns
    -------
    Counts
        The counts if the scale is "counts" or "recovered", the unchanged values if it is
        "normalised", and the values with log1p inverted if it is "logged".
    Scale
        The detected scale.
    """
    head, sample = matrix[:_SAMPLED_CELLS], _sample_values(matrix)
    is_integer = np.abs(sample - np.round(sample)) < 1e-4
    if is_integer.all() and not _are_rounded_proportions(head, sample):
        return matrix, "counts"
    may_be_logged = matrix.max_value <= _MAX_LOG_VALUE
    if recover:
        subsample = Counts.from_sparse(matrix[:: matrix.shape[0] // _SAMPLED_CELLS + 1])
        for base, method in product(
            (*_LOG_BASES * int(may_be_logged), None), (_recover_by_rounding, _recover_by_rescaling)
        ):
            if method(subsample, base) is not None and (counts := method(matrix, base)) is not None:
                return counts, "recovered"
    # Fractional read assignment and ambient RNA subtraction leave many counts as integers.
    if not may_be_logged or is_integer.mean() > 0.25:
        return matrix, "normalised"
    # Inverting with the correct base gives every cell the same total.
    base = next(
        (
            candidate
            for candidate in _LOG_BASES
            if _has_equal_totals(_invert_log1p(head, candidate))
        ),
        np.e,
    )
    return matrix.transform_rows(lambda rows: _invert_log1p(rows, base)), "logged"


def _sample_values(matrix: Counts) -> Array:
    """Sample non-zero values, weighting cells by their entries, as most barcodes may be empty."""
    entries = np.linspace(0, matrix.nnz, _SAMPLED_CELLS, endpoint=False)[: matrix.nnz]
    values = matrix[np.unique(np.searchsorted(matrix.row_nnz.cumsum(), entries, "right"))].data
    return values[:: len(values) // _SAMPLED_VALUES + 1]


def _invert_log1p(rows: Sparse, base: float | None) -> Sparse:
    return _replace_values(rows, np.expm1(rows.data * np.float32(np.log(base)))) if base else rows


def _are_rounded_proportions(head: Sparse, sample: Array) -> bool:
    """Detect counts per million without decimals: no value is 1, and all cell totals are equal."""
    return len(sample) > 0 and sample.min() > 1 and _has_equal_totals(head)


def _has_equal_totals(rows: Sparse) -> bool:
    if rows.shape[0] < _MIN_CELLS_TO_COMPARE:
        return False
    totals = rows.sum(axis=1)
    return bool(np.ptp(totals) < _TOLERANCE * totals.max())


def _recover_by_rounding(matrix: Counts, base: float | None) -> Counts | None:
    """Recover counts that were log-transformed but not normalised, or return None."""
    if not base or not all(
        matrix.map(lambda rows, _: _are_integers(_invert_log1p(rows, base).data))
    ):
        return None
    counts = matrix.transform_rows(
        lambda rows: _replace_values(rows, _invert_log1p(rows, base).data.round())
    )
    return counts if _are_informative(_sample_values(counts)) else None


def _recover_by_rescaling(matrix: Counts, base: float | None) -> Counts | None:
    """Recover counts that were normalised per cell, or return None."""
    smallest_by_chunk: list[Array] = []

    def rescale_chunk(rows: Sparse) -> Sparse:
        rows = _invert_log1p(rows, base)
        smallest_by_chunk.append(_rescale_to_integers(rows.data, rows.indptr))
        return rows

    counts, smallest_counts = (
        matrix.transform_rows(rescale_chunk),
        np.concatenate(smallest_by_chunk),
    )
    # A large smallest count fits by chance more easily, and most real cells have a count of 1.
    is_recovered = (
        np.mean(smallest_counts > 0) >= _MIN_RECOVERED_FRACTION and np.median(smallest_counts) <= 2
    )
    return counts if is_recovered and _are_informative(_sample_values(counts)) else None


def _are_informative(counts: Array) -> bool:
    return bool(
        np.count_nonzero(counts <= _MAX_INFORMATIVE_COUNT)
        >= _MIN_INFORMATIVE_FRACTION * len(counts)
    )


def _are_integers(values: Array) -> bool:
    return np.allclose(values, values.round(), rtol=1e-5, atol=1e-3)


def _replace_values(matrix: Sparse, values: Array) -> Sparse:
    return sp.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


@kernel
def _rescale_to_integers(values: Array, indptr: Array) -> Array:
    """Rescale each cell's `values` to integers in place, where a common unit exists.

    Return each cell's smallest count, or 0 if it has no common unit.
    """
    smallest_counts = np.ones(len(indptr) - 1, np.int32)
    for cell in range(len(smallest_counts)):
        cell_values = values[indptr[cell] : indptr[cell + 1]]
        if not len(cell_values):
            continue
        min_value, smallest_counts[cell] = cell_values.min(), 0
        for smallest_count in range(1, _MAX_SMALLEST_COUNT + 1):
            factor, has_non_integer = np.float32(smallest_count / min_value), False
            for value in cell_values:
                count = value * factor
                has_non_integer |= (
                    abs(count - np.rint(count)) > _TOLERANCE + _TOLERANCE_PER_COUNT * count
                )
            if not has_non_integer:
                smallest_counts[cell] = smallest_count
                for index in range(len(cell_values)):
                    cell_values[index] = np.rint(cell_values[index] * factor)
                break
    return smallest_counts
