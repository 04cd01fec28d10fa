"""Euclidean norms of the rows of an embedding."""

import numpy as np

from moc_gui.data import Array, Points


def compute_row_norms(points: Points) -> Array:
    """Compute the L2 norm of each row, with shape (n_rows, 1)."""
    return np.linalg.norm(points, axis=1, keepdims=True)


def normalise_rows(points: Points) -> Points:
    """Scale each row to unit L2 norm. Zero rows stay zero."""
    return points / compute_row_norms(points).clip(1e-12)
