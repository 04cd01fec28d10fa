"""k-means, for the blocks of the kNN search and the initial clusters of Harmony.

scikit-learn's implementation runs in about half the time, but its import takes 0.44 s, which is
longer than this one takes on 100,000 cells. It also rounds differently, which would change the
approximate neighbours of large datasets.
"""

import numpy as np

from moc_gui.data import Array, Groups, Points
from moc_gui.runtime.parallel import parallel_map, split_range


def compute_reduced_distances(points: Points, centres: Points) -> Array:
    """Compute (n_points, n_centres) squared distances, minus each point's squared norm.

    The omitted term is constant within a row, so the ranking of the centres is unchanged.
    """
    distances = points @ (-2 * centres.T)
    distances += (centres**2).sum(axis=1)
    return distances


def find_nearest_centres(points: Points, centres: Points) -> Array:
    """Return the index of the nearest of `centres` for each of `points`."""

    def assign_range(span: tuple[int, int]) -> Array:
        return compute_reduced_distances(points[slice(*span)], centres).argmin(axis=1)

    return np.concatenate(parallel_map(assign_range, split_range(len(points), 1024)))


def fit_k_means(points: Points, centres: Points, n_iterations: int) -> tuple[Points, Groups]:
    """Run Lloyd's algorithm from `centres`. Return the final centres and each point's label."""
    for _ in range(n_iterations):
        labels = find_nearest_centres(points, centres)
        sizes = np.bincount(labels, minlength=len(centres))[:, None]
        sums = np.column_stack([np.bincount(labels, column, len(centres)) for column in points.T])
        centres = np.where(sizes > 0, sums / sizes.clip(1), centres).astype(points.dtype)
    return centres, find_nearest_centres(points, centres)
