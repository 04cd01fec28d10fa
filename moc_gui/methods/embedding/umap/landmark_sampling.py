"""Landmark cells for the first stage of a large UMAP layout, with small groups oversampled."""

import numpy as np

from moc_gui.data import Array, Indices, Points
from moc_gui.runtime.progress import report_progress

_UNIFORM_SAMPLE_SIZE = 10_000
"""Up to the same number of landmarks is added from small groups."""
_SMALL_GROUP_CELLS = 50
"""Groups up to this size are sampled in full, so that they stay isolated among the landmarks."""
_WALK_NEIGHBOURS, _WALK_STEPS = 10, 8
"""Such random walks spread over hundreds of cells in a large group, but stay within a small one."""
_N_PROBE_VECTORS = 16
"""Gives a relative error of about a third in `_estimate_walk_support`."""


def sample_layout_landmarks(knn_indices: Indices, rng: np.random.Generator) -> Indices:
    """Sample cell indices uniformly, and add cells of groups that a uniform sample would miss."""
    uniform_keys = rng.random(len(knn_indices))
    # The ratio is squared so that the many cells of large groups do not displace small groups.
    weighted_keys = (
        uniform_keys * (_estimate_walk_support(knn_indices, rng) / _SMALL_GROUP_CELLS) ** 2
    )
    candidates = np.argsort(weighted_keys)[:_UNIFORM_SAMPLE_SIZE]
    return np.union1d(
        np.argsort(uniform_keys)[:_UNIFORM_SAMPLE_SIZE], candidates[weighted_keys[candidates] < 1]
    )


def _estimate_walk_support(knn_indices: Indices, rng: np.random.Generator) -> Array:
    """Estimate the effective number of cells that a short random walk from each cell reaches.

    Gaussian noise is repeatedly averaged over neighbours. A mean of n independent values has a
    variance of 1 / n, so the inverse of the remaining variance estimates n.
    """
    noise: Array = rng.standard_normal((len(knn_indices), _N_PROBE_VECTORS), np.float32)
    nearest = knn_indices.T[:_WALK_NEIGHBOURS]
    for _ in range(_WALK_STEPS):
        total = np.zeros_like(noise)
        for nth_neighbours in nearest:
            report_progress()
            total += noise.take(nth_neighbours, axis=0)
        noise = total / len(nearest)
    return 1 / np.square(noise).mean(axis=1)


def propagate_landmark_positions(
    positions: Points, landmarks: Indices, knn_indices: Indices
) -> Points:
    """Copy to each non-landmark the position of its nearest assigned neighbour, breadth first.

    Averaging several neighbours would put cells in the gaps between groups. A cell with no kNN path
    to a landmark keeps its entry in `positions`.
    """
    positions, is_assigned = positions.copy(), np.zeros(len(positions), bool)
    frontier = landmarks
    while len(frontier):
        report_progress()
        is_assigned[frontier] = True
        unassigned = np.flatnonzero(~is_assigned)
        is_neighbour_assigned = is_assigned[knn_indices[unassigned]]
        is_reached = is_neighbour_assigned.any(axis=1)
        frontier = unassigned[is_reached]
        positions[frontier] = positions[
            knn_indices[frontier, is_neighbour_assigned[is_reached].argmax(axis=1)]
        ]
    return positions
