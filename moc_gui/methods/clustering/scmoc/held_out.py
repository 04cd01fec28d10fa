"""Evaluation of imputation: how well a cell's neighbours predict its held-out ATAC peaks."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Groups, Indices, get_sparse_arrays
from moc_gui.runtime.parallel import kernel, parallel_map, split_range

_STRATUM_CELLS = 200


@dataclass(frozen=True)
class HeldOutScore:
    """Prediction accuracy. Each array has one value per number of neighbours k, starting at 1."""

    correlation: Array
    """Mean correlation of the held-out peaks with their prediction, minus that of random cells."""
    standard_error: Array


def score_held_out_prediction(
    is_open: sp.csr_array, cells: Indices, knn_indices: Indices, samples: Groups, seed: int
) -> HeldOutScore:
    """Correlate each cell's open peaks with the mean of its neighbours' open peaks.

    Both profiles are peak frequencies minus the background frequencies of all cells. A peak's
    weight is 1 / (background + mean background): the chi-squared metric of correspondence analysis,
    regularised so that the rarest peaks do not dominate. The correlation with random cells of the
    same sample and similar depth is subtracted, so noise scores zero at every k.

    Parameters
    ----------
    is_open : (n_cells, n_peaks)
        Peaks that were not used to find the neighbours. Only the sparsity pattern is read.
    cells : (n_test_cells,)
        Indices of the rows to predict.
    knn_indices : (n_test_cells, max_k)
        The other rows that each of `cells` is imputed from, nearest first.
    samples : (n_cells,)
        Sample codes.
    seed
        Random seed of the baseline's permutation.

    Returns
    -------
    HeldOutScore
        The baseline-corrected correlation and its standard error, for k = 1 to max_k.
    """
    peak_counts = np.diff(is_open.indptr)
    permutation = _permute_within_strata(peak_counts, samples, np.random.default_rng(seed))
    gains = compute_held_out_correlations(
        is_open, cells, knn_indices
    ) - compute_held_out_correlations(is_open, cells, permutation[knn_indices])
    return HeldOutScore(gains.mean(axis=0), gains.std(axis=0) / np.sqrt(len(cells)))


def compute_held_out_correlations(
    is_open: sp.csr_array, cells: Indices, knn_indices: Indices
) -> Array:
    """Correlate `cells` with the mean of their first k neighbours: (n_test_cells, max_k)."""
    background = np.bincount(is_open.indices, minlength=is_open.shape[1]) / max(1, is_open.nnz)
    weights = 1 / (background + 1 / len(background))
    indptr, peaks, _ = get_sparse_arrays(is_open)

    def correlate_range(span: tuple[int, int]) -> Array:
        rows = slice(*span)
        return _correlate_cumulative_means(
            indptr, peaks, background, weights, cells[rows], knn_indices[rows]
        )

    return np.vstack(parallel_map(correlate_range, split_range(len(cells), 100)))


def _permute_within_strata(
    peak_counts: Array, samples: Groups, rng: np.random.Generator
) -> Indices:
    order = np.lexsort((peak_counts, samples))
    strata = np.arange(len(order)) // _STRATUM_CELLS
    permutation = np.empty_like(order)
    permutation[order] = order[np.lexsort((rng.random(len(order)), strata, samples[order]))]
    return permutation


@kernel
def _correlate_cumulative_means(
    indptr: Array, peaks: Array, background: Array, weights: Array, cells: Array, knn_indices: Array
) -> Array:
    """Compute the correlations for every k by updating inner products, a neighbour at a time.

    x is the cell's profile, y the running sum of its neighbours' profiles, and b the `background`.
    Two letters, as in `xy`, denote their inner product under `weights`.
    """
    correlations = np.zeros(knn_indices.shape)
    x, y = np.zeros(len(background)), np.zeros(len(background))
    bb = np.sum(weights * background * background)
    for row, cell in enumerate(cells):
        x[:], y[:] = 0, 0
        xx = xb = xy = yy = yb = n_neighbours = 0.0
        for entry in range(indptr[cell], indptr[cell + 1]):
            peak = peaks[entry]
            x[peak] = 1 / (indptr[cell + 1] - indptr[cell])
            xx += weights[peak] * x[peak] ** 2
            xb += weights[peak] * x[peak] * background[peak]
        for rank, neighbour in enumerate(knn_indices[row]):
            depth = indptr[neighbour + 1] - indptr[neighbour]
            if depth and neighbour != cell:
                n_neighbours += 1
                for entry in range(indptr[neighbour], indptr[neighbour + 1]):
                    peak = peaks[entry]
                    increment = weights[peak] / depth
                    yy += increment * (2 * y[peak] + 1 / depth)
                    yb += increment * background[peak]
                    xy += increment * x[peak]
                    y[peak] += 1 / depth
            if n_neighbours and xx:
                covariance = (xy - yb) / n_neighbours - xb + bb
                x_variance = xx - 2 * xb + bb
                y_variance = (yy / n_neighbours - 2 * yb) / n_neighbours + bb
                correlations[row, rank] = covariance / np.sqrt(max(x_variance * y_variance, 1e-18))
    return correlations
