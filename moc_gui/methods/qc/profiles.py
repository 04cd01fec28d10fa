"""Coarse expression profiles, from a multinomial mixture that needs no normalisation.

Quality control runs before the embedding exists, and must classify barcodes with very few counts.
"""

import numpy as np

from moc_gui.data import Array, Counts, Groups, Indices, Mask, Sparse
from moc_gui.methods.linalg.gram import multiply_sparse

_MAX_PROFILES, _MIN_CELLS_PER_PROFILE, _ITERATIONS = 16, 10, 6
_MAX_CELLS, _MAX_ENTRIES = 2000, 1_000_000
"""The size of the subsample that a mixture is fitted to, in cells and in non-zero entries."""
_PRIOR_COUNTS = 4.0
"""Shrinks the fold change of a feature with few counts towards 1."""


def subsample_by_depth(counts: Counts, cells: Indices) -> Indices:
    """Select a subsample of `cells`, in ascending depth.

    The sampling is systematic, so it does not depend on the order of the rows. It is weighted by
    the number of detected features, so empty droplets do not displace the cells.
    """
    ranked = cells[np.lexsort((counts.row_nnz[cells], counts.marginal_sums.cell_totals[cells]))]
    weights = counts.row_nnz[ranked].astype(np.float64)
    if len(cells) <= _MAX_CELLS and weights.sum() <= _MAX_ENTRIES:
        return ranked
    n_draws = min(_MAX_CELLS, int(_MAX_ENTRIES * weights.sum() / float(weights @ weights + 1)) + 1)
    positions = (np.arange(n_draws) + 0.5) * weights.sum() / n_draws
    return ranked[np.unique(np.searchsorted(weights.cumsum(), positions))]


def read_rows(counts: Counts, cells: Indices, features: Mask) -> Sparse:
    """Return `counts[cells]`, with zeros outside `features`."""
    rows = counts[cells]
    rows.data *= features[rows.indices]
    return rows


def fit_profiles(rows: Sparse) -> tuple[Array, Groups]:
    """Fit a multinomial mixture by classification EM.

    Parameters
    ----------
    rows : (n_cells, n_features)
        Raw counts, in ascending depth. Evenly spaced rows initialise the profiles.

    Returns
    -------
    fold_changes : (n_profiles, n_features)
        Each profile divided by the pooled profile of `rows`.
    labels : (n_cells,)
        The maximum-likelihood profile of each cell.
    """
    n_cells, pooled = rows.shape[0], rows.sum(axis=0)
    pooled /= max(pooled.sum(), 1)
    n_profiles = int(np.clip(n_cells // _MIN_CELLS_PER_PROFILE, 1, _MAX_PROFILES))
    labels = np.full(n_cells, -1)
    labels[np.linspace(0, n_cells - 1, n_profiles).astype(int)] = np.arange(n_profiles)
    by_feature = rows.T.tocsr()
    for _ in range(_ITERATIONS):
        sums = multiply_sparse(by_feature, labels[:, None] == np.arange(n_profiles)).T
        expected = sums.sum(axis=1, keepdims=True) * pooled
        fold_changes = (sums + _PRIOR_COUNTS) / (expected + _PRIOR_COUNTS)
        fold_changes /= (fold_changes @ pooled).clip(1e-9)[:, None]
        labels = multiply_sparse(rows, np.log(fold_changes).T).argmax(axis=1)
    return fold_changes, labels
