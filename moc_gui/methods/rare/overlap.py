"""Overlap between sets of cells."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Indices

NESTING_FRACTION = 2 / 3
"""A set is nested in another that has this fraction of its cells, as boundaries are inexact."""
DUPLICATE_JACCARD = 0.75
"""Above this Jaccard index, two sets are the same group."""


def build_membership(cell_sets: Sequence[Indices], n_cells: int) -> sp.csr_array:
    """Build the (len(cell_sets), n_cells) indicator matrix."""
    indices = np.concatenate([np.zeros(0, int), *cell_sets])
    entries = np.ones(len(indices), np.int32), indices, np.cumsum([0, *map(len, cell_sets)])
    return sp.csr_array(entries, shape=(len(cell_sets), n_cells))


def count_shared_cells(cells: Indices, others: Sequence[Indices]) -> Array:
    """Return the size of the intersection of `cells` with each of `others`."""
    if not len(others):
        return np.zeros(0)
    inside = np.isin(np.concatenate(others), cells, kind="table")
    offsets = np.cumsum([0, *map(len, others)])
    return np.diff(np.r_[0, np.cumsum(inside)][offsets])


def compute_jaccard_indices(cells: Indices, others: Sequence[Indices]) -> Array:
    """Return the Jaccard index of `cells` with each of `others`."""
    intersections = count_shared_cells(cells, others)
    return intersections / (len(cells) + np.array([len(other) for other in others]) - intersections)


def match_cell_set(
    cells: Indices, others: Sequence[Indices], min_jaccard: float = DUPLICATE_JACCARD
) -> int | None:
    """Return the index of the one of `others` that is the same group as `cells`, if any is."""
    jaccard_indices = compute_jaccard_indices(cells, others)
    is_matched = jaccard_indices.max(initial=0) > min_jaccard
    return int(jaccard_indices.argmax()) if is_matched else None


def find_enclosing_set(
    cells: Indices, others: Sequence[Indices], max_size_ratio: float = np.inf
) -> int | None:
    """Return the index of the smallest of `others` in which `cells` are nested, if there is one.

    The size of `cells`, divided by its size, must be at most `max_size_ratio`.
    """
    sizes = np.array([len(other) for other in others])
    is_enclosing = count_shared_cells(cells, others) >= NESTING_FRACTION * len(cells)
    enclosing = np.flatnonzero(is_enclosing & (len(cells) <= max_size_ratio * sizes))
    return int(enclosing[sizes[enclosing].argmin()]) if len(enclosing) else None
