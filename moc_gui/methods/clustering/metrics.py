"""Metrics of cluster separation, and of agreement between two clusterings."""

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Indices, Labels

_MAX_SILHOUETTE_CELLS = 2000


def sample_silhouette_cells(n_cells: int) -> Indices:
    """Return a fixed random subsample of cell indices, since the silhouette's cost is quadratic."""
    return np.random.default_rng(0).permutation(n_cells)[:_MAX_SILHOUETTE_CELLS]


def compute_silhouette(embedding: Array, cluster_labels: Array) -> float:
    """Compute the mean silhouette coefficient on a subsample, or NaN where it is undefined."""
    from sklearn.metrics import silhouette_score  # Slow to import.

    cells = sample_silhouette_cells(len(embedding))
    if not 1 < len(np.unique(cluster_labels[cells])) < len(cells):
        return np.nan
    return float(silhouette_score(embedding[cells], cluster_labels[cells]))


def compute_adjusted_rand_index(first: Array, second: Array) -> float:
    """Compute the adjusted Rand index (ARI) over the cells with a label ≥ 0 in both arrays.

    scikit-learn's implementation is slow to import, and half as fast.
    """
    is_labelled = (first >= 0) & (second >= 0)
    if (n_cells := int(is_labelled.sum())) < 2:
        return 1.0
    crosstab = sp.csr_array((np.ones(n_cells, np.int64), (first[is_labelled], second[is_labelled])))
    pairs_in_both, pairs_in_first, pairs_in_second = (
        int(sizes @ (sizes - 1))
        for sizes in (crosstab.data, crosstab.sum(axis=1), crosstab.sum(axis=0))
    )
    n_pairs, chance_term = n_cells * (n_cells - 1), pairs_in_first * pairs_in_second
    denominator = (pairs_in_first + pairs_in_second) * n_pairs - 2 * chance_term
    return 2 * (pairs_in_both * n_pairs - chance_term) / denominator if denominator else 1.0


def compute_cell_jaccard(first: Labels, second: Labels) -> Array:
    """Compute the Jaccard index of each cell's two clusters; NaN if either label is missing."""
    jaccard = np.pad(
        _compute_jaccard_matrix(first.compute_crosstab(second)), (0, 1), constant_values=np.nan
    )
    return jaccard[first.codes, second.codes]


def compute_best_jaccard(first: Labels, second: Labels) -> Array:
    """Compute, for each cluster of `first`, its highest Jaccard index with any of `second`.

    The value is NaN if `second` labels none of the cluster's cells.
    """
    crosstab = first.compute_crosstab(second)
    return np.where(
        crosstab.any(axis=1), _compute_jaccard_matrix(crosstab).max(axis=1, initial=0), np.nan
    )


def _compute_jaccard_matrix(crosstab: Array) -> Array:
    return crosstab / (crosstab.sum(axis=1, keepdims=True) + crosstab.sum(axis=0) - crosstab).clip(
        1
    )


def match_clusters(before: Labels, after: Labels) -> Array:
    """Match clusters one to one, greedily by their number of shared cells.

    Return, for each cluster of `after`, the index of its match in `before`, or -1.
    """
    crosstab = before.compute_crosstab(after)
    matches = np.full(len(after.names), -1)
    while crosstab.size and crosstab.max() > 0:
        old, new = np.unravel_index(crosstab.argmax(), crosstab.shape)
        matches[new], crosstab[old], crosstab[:, new] = old, 0, 0
    return matches


def flag_reassigned_cells(before: Labels, after: Labels) -> Array:
    """Flag the cells whose cluster in `after` is not the match of their cluster in `before`."""
    is_labelled = (before.codes >= 0) & (after.codes >= 0)
    return is_labelled & (np.r_[match_clusters(before, after), -1][after.codes] != before.codes)
