"""Highly variable genes and principal component analysis of RNA."""

from functools import partial

import numpy as np

from moc_gui.data import Array, Counts, Indices, Points, get_sparse_arrays
from moc_gui.methods.linalg.eigen import (
    DEFAULT_MAX_PASSES,
    centre_columns,
    centre_operator,
    compute_leading_eigenpairs,
    compute_pca_scores,
)
from moc_gui.methods.linalg.gram import multiply_gram, multiply_sparse
from moc_gui.methods.linalg.landmarks import (
    MIN_LANDMARKS,
    insert_landmark_coordinates,
    select_landmarks,
)
from moc_gui.methods.linalg.normalised import NormalisedCounts
from moc_gui.methods.linalg.sums import compute_feature_sums
from moc_gui.runtime.parallel import kernel

_LOESS_SPAN = 0.3
_LOESS_KNOTS = 100
_MAX_SCALED_VALUE = 10.0
_MAX_CELL_SPACE_LANDMARKS = 25_000
"""Vectors over more cells exceed the CPU cache, so the genes' covariance is decomposed instead."""


def select_variable_genes(
    counts: Counts, cells: Indices, candidates: Indices, n_genes: int
) -> Indices:
    """Select highly variable genes by Seurat's variance-stabilising transformation (vst).

    Parameters
    ----------
    counts : (n_loaded_cells, n_loaded_genes)
        Raw counts.
    cells
        Row indices over which means and variances are computed.
    candidates
        Column indices of the eligible genes.
    n_genes
        Maximum number of genes to return.

    Returns
    -------
    Indices
        Column indices, in descending order of standardised variance.

    References
    ----------
    Stuart et al. (2019), Comprehensive integration of single-cell data,
    doi:10.1016/j.cell.2019.05.031
    """
    n_cells = len(cells)
    _, totals, sum_squares = compute_feature_sums(counts, cells)
    means = totals / n_cells
    variances = (sum_squares - n_cells * means**2) / max(1, n_cells - 1)
    genes = candidates[variances[candidates] > 1e-9 * means[candidates] ** 2]
    if len(genes) < 2:
        return genes
    expected_variances = np.ones(len(means))
    expected_variances[genes] = 10 ** _fit_loess(np.log10(means[genes]), np.log10(variances[genes]))
    caps = means + np.sqrt(expected_variances * n_cells)
    totals, sum_squares = (totals, sum_squares) - counts.sum(
        lambda: np.zeros((2, counts.shape[1])),
        lambda rows, _, excess: _accumulate_excess(*get_sparse_arrays(rows)[1:], caps, excess),
        cells,
    )
    standardised = (sum_squares - 2 * means * totals + n_cells * means**2) / expected_variances
    return genes[np.argsort(-standardised[genes], kind="stable")[:n_genes]]


@kernel
def _accumulate_excess(genes: Array, values: Array, caps: Array, excess: Array) -> None:
    """Add to `excess` what clipping to `caps` removes from each gene's sum and sum of squares."""
    for entry in range(len(genes)):
        gene, value = genes[entry], np.float64(values[entry])
        if value > caps[gene]:
            excess[0, gene] += value - caps[gene]
            excess[1, gene] += value**2 - caps[gene] ** 2


def _fit_loess(x: Array, y: Array) -> Array:
    """Return the fitted values of a local quadratic regression (LOESS) with tricube weights.

    Unlike the standard Fortran implementation, this accepts `x` with few distinct values.
    """
    unique_x, inverse, multiplicity = np.unique(x, return_inverse=True, return_counts=True)
    mean_y = np.bincount(inverse, y) / multiplicity
    grid = np.linspace(unique_x[0], unique_x[-1], _LOESS_KNOTS)
    knots = np.unique(np.r_[grid, np.quantile(x, np.linspace(0, 1, _LOESS_KNOTS))])
    knots = np.unique(unique_x[np.searchsorted(unique_x, knots).clip(max=len(unique_x) - 1)])
    fitted, sorted_x = [], np.sort(x)
    window_size = int(np.ceil(_LOESS_SPAN * len(x)))
    lows, highs = sorted_x[: len(x) - window_size + 1], sorted_x[window_size - 1 :]
    for knot in knots:
        radius = max(np.maximum(knot - lows, highs - knot).min(), 1e-12)
        window = slice(*np.searchsorted(unique_x, (knot - radius, knot + radius), side="right"))
        offset = (unique_x[window] - knot) / radius
        design = np.stack([np.ones_like(offset), offset, offset * offset])
        weighted = design * (multiplicity[window] * (1 - np.abs(offset) * design[2]) ** 3)
        fitted.append(np.linalg.lstsq(weighted @ design.T, weighted @ mean_y[window])[0][0])
    return np.interp(x, knots, fitted)


def compute_scaled_pca(
    log_counts: NormalisedCounts, n_components: int, seed: int, min_landmarks: int = MIN_LANDMARKS
) -> Points:
    """Standardise each gene, cap the values at +10, and compute principal components.

    Parameters
    ----------
    log_counts : (n_cells, n_genes)
        Log-normalised counts.
    n_components
        Number of components, capped by the shape of `log_counts`.
    seed
        Random seed of the eigensolver.
    min_landmarks
        Minimum number of cells to fit on, if the dataset is large enough to be subsampled.

    Returns
    -------
    (n_cells, n_components)
        Principal component scores.
    """
    count = min(n_components, max(2, log_counts.shape[1]))
    return compute_pca_scores(
        *compute_scaled_eigenpairs(
            log_counts, select_landmarks(log_counts, min_landmarks), count, seed
        )
    )


def compute_scaled_eigenpairs(
    log_counts: NormalisedCounts,
    landmarks: Indices,
    count: int,
    seed: int,
    max_passes: int = DEFAULT_MAX_PASSES,
) -> tuple[Array, Points]:
    """Compute `count` eigenpairs of the cells' Gram matrix, with genes standardised and capped.

    They are fitted on the `landmarks` rows, and the Nyström extension gives the eigenvector entries
    of the other cells.
    """
    matrix, n_landmarks = log_counts.select_rows(landmarks).to_csr(), len(landmarks)
    weights, caps, means = _cap_columns(*get_sparse_arrays(matrix)[1:], *matrix.shape)
    solve = partial(compute_leading_eigenpairs, count=count, seed=seed, max_passes=max_passes)
    if n_landmarks <= _MAX_CELL_SPACE_LANDMARKS or matrix.shape[1] < count:
        by_gene = matrix.tocsc()
        operator = centre_operator(partial(multiply_gram, by_gene, weights))
        values, vectors = solve(operator, n_landmarks)
        if n_landmarks < log_counts.shape[0]:
            loadings = multiply_sparse(by_gene.T, vectors) * weights[:, None] / values.clip(1e-12)
    else:
        scales, ones = np.sqrt(weights)[:, None], np.ones(n_landmarks, np.float32)
        values, loadings = solve(
            lambda block: scales * multiply_gram(matrix.T, ones, scales * block, means), len(scales)
        )
        loadings = loadings * scales / np.sqrt(values.clip(1e-12))
        vectors = centre_columns(multiply_sparse(matrix, loadings))
    if n_landmarks == log_counts.shape[0]:
        return values, vectors
    weights = weights.astype(np.float32)
    self_similarity = weights @ means**2 - 2 * (matrix @ (weights * means).astype(np.float32))
    matrix.data **= 2
    self_similarity += matrix @ weights
    leave_one_out = vectors * (1 - self_similarity[:, None] / values.clip(1e-12))
    projected = log_counts.project_onto(loadings, caps)[0]
    return values, centre_columns(insert_landmark_coordinates(projected, landmarks, leave_one_out))


@kernel
def _cap_columns(
    genes: Array, values: Array, n_cells: int, n_genes: int
) -> tuple[Array, Array, Array]:
    """Cap the entries in place. Return each gene's inverse variance, cap and capped mean."""
    weights, caps = np.zeros(n_genes), np.zeros(n_genes)
    means, sum_squares = np.zeros(n_genes), np.zeros(n_genes)
    for entry in range(len(genes)):
        means[genes[entry]] += values[entry]
        sum_squares[genes[entry]] += np.float64(values[entry]) ** 2
    for gene in range(n_genes):
        means[gene] = mean = means[gene] / n_cells
        variance = (sum_squares[gene] - n_cells * mean * mean) / max(1, n_cells - 1)
        caps[gene] = mean + _MAX_SCALED_VALUE * np.sqrt(max(variance, 0))
        if variance > 1e-6 * mean * mean:
            weights[gene] = 1 / variance
    for entry in range(len(genes)):
        gene = genes[entry]
        if values[entry] > caps[gene]:
            means[gene] -= (values[entry] - caps[gene]) / n_cells
            values[entry] = caps[gene]
    return weights, caps, means
