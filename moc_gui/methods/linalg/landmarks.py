"""Landmark approximation: fit components on a subset of the cells, then project all cells.

Fitting takes dozens of passes over a CSC copy of the counts. Projection (the Nyström extension)
takes one pass and no copy.
"""

import numpy as np

from moc_gui.data import Indices, Points
from moc_gui.methods.linalg.k_means import find_nearest_centres, fit_k_means
from moc_gui.methods.linalg.normalised import NormalisedCounts

MIN_LANDMARKS = 15_000
"""The size of a large experiment. A cell type with a frequency of 1 in 500 gets 30 landmarks."""
_MIN_ENTRIES = 10_000_000
"""Minimum of non-zero counts among the landmarks, so that shallow data gets more landmarks."""
_MIN_FRACTION = 0.1
"""Scales the landmarks with the dataset, because an atlas has more and rarer cell types."""
_MAX_FRACTION = 2 / 3
"""Above this fraction of the cells, subsampling saves no time."""
_MIN_VARIANCE_Z = 4.0
_CORESET_CENTRES = 20
"""About the number of common cell types, so that rare types lie far from every centre."""


def select_landmarks(matrix: NormalisedCounts, min_count: int = MIN_LANDMARKS) -> Indices:
    """Sample row indices of `matrix` uniformly with a fixed seed; all rows unless it is large."""
    n_cells, counts = len(matrix.cells), matrix.counts
    entries_per_cell = counts.marginal_sums.feature_sums[0, matrix.features].sum() / counts.shape[0]
    target_count = max(min_count, _MIN_ENTRIES / max(1, entries_per_cell), _MIN_FRACTION * n_cells)
    if target_count > _MAX_FRACTION * n_cells:
        return np.arange(n_cells)
    return np.sort(np.random.default_rng(0).permutation(n_cells)[: int(target_count)])


def sample_coreset(count: int, points: Points) -> Indices:
    """Sample `count` row indices of `points`, so that small groups are well represented.

    The sampling weights are the sensitivities of a k-means coreset: they increase with a cell's
    squared distance to its centre, and decrease with the size of its cluster.

    References
    ----------
    Bachem, Lucic and Krause (2017), Practical coreset constructions for machine learning,
    doi:10.48550/arXiv.1703.06476
    """
    rng = np.random.default_rng(0)
    subsample = points[rng.permutation(len(points))[:count]]
    centres, _ = fit_k_means(subsample, subsample[:_CORESET_CENTRES], n_iterations=5)
    labels = find_nearest_centres(points, centres)
    squared_distances = ((points - centres[labels]) ** 2).sum(axis=1)
    sensitivities = squared_distances / max(squared_distances.sum(), 1e-12) + 1 / (
        _CORESET_CENTRES * np.bincount(labels)[labels]
    )
    return np.sort(np.argsort(rng.exponential(size=len(points)) / sensitivities)[:count])


def insert_landmark_coordinates(
    embedding: Points, landmarks: Indices, leave_one_out: Points
) -> Points:
    """Overwrite the `landmarks` rows of `embedding` in place with `leave_one_out` coordinates.

    The components were fitted on the landmarks, whose in-sample scores are therefore larger than
    those of similar out-of-sample cells. `leave_one_out` omits each landmark's self-similarity.
    Noise components still overfit the landmarks, and are rescaled to the out-of-sample variance.
    """
    out_of_sample = embedding[
        np.delete(np.arange(len(embedding)), landmarks)[:: len(embedding) // len(landmarks)]
    ]
    leave_one_out = leave_one_out - leave_one_out.mean(axis=0, dtype=np.float64)
    variance, target_variance = (
        (leave_one_out**2).mean(axis=0).clip(1e-60),
        out_of_sample.var(axis=0, dtype=np.float64),
    )
    # On a signal component the variances differ only by cell-type composition, which must be
    # preserved. So only a significant excess is rescaled.
    standard_error = (leave_one_out**2).std(axis=0) * np.sqrt(
        1 / len(leave_one_out) + 1 / len(out_of_sample)
    )
    factor = np.where(
        variance - target_variance > _MIN_VARIANCE_Z * standard_error,
        np.sqrt(target_variance / variance),
        1,
    )
    embedding[landmarks] = (
        embedding[landmarks].mean(axis=0, dtype=np.float64) + leave_one_out * factor
    )
    return embedding
