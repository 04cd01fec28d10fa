"""A linear score of how much each cell expresses a group's markers, and two uses of it."""

import numpy as np
import scipy
import scipy.sparse as sp

from moc_gui.data import Array, Indices
from moc_gui.methods.rare.search_space import (
    MIN_GROUP_CELLS,
    SearchSpace,
    select_highest,
    subsample_cells,
)

_SCORING_GENE_COUNT = 30
"""Enough markers to average out the sampling noise of single genes."""
_MAX_ITERATIONS = 6
"""Most sets converge in three or four iterations."""


def _select_compared_cells(space: SearchSpace, cells: Indices) -> tuple[Indices, Indices]:
    """Return a subsample of `cells`, and their nearest other cells."""
    # A very distinct group is about equally far from all cells, so its centroid can miss the
    # related cells that its graph neighbours include.
    neighbours = subsample_cells(np.setdiff1d(space.knn_indices[cells], cells))
    return subsample_cells(cells), np.union1d(space.select_background(cells), neighbours)


def _extract_marker_counts(space: SearchSpace, sides: tuple[Indices, Indices]) -> sp.csc_array:
    """Return the (n_cells, n_markers) counts of the genes most enriched in the first of `sides`."""
    enrichment = space.model.compute_enrichment(*map(space.model.count_detections, sides))
    gene_scores = enrichment.scores[space.genes]
    markers = select_highest(gene_scores, _SCORING_GENE_COUNT)
    return space.by_gene[markers[gene_scores[markers] > 0]].T


def _compute_marker_scores(space: SearchSpace, cells: Indices) -> Array:
    """Score every cell by a diagonal linear discriminant between `cells` and their nearest cells.

    The mean score of the nearest cells is 0.
    """
    sides = _select_compared_cells(space, cells)
    values = _extract_marker_counts(space, sides)
    # A compromise: raw counts favour deep cells, and fractions favour shallow ones.
    divisors = np.sqrt(space.model.depths / np.median(space.model.depths[cells]))
    values.data = np.log1p(values.data / divisors.astype(np.float32).take(values.indices))
    inside, outside = np.split(values[np.concatenate(sides)].toarray(), [len(sides[0])])
    variances = inside.var(axis=0) + outside.var(axis=0) + 1 / len(outside)
    weights = (inside.mean(axis=0) - outside.mean(axis=0)).clip(0) / variances
    return (values @ weights - outside.mean(axis=0) @ weights) / divisors.clip(1)


def grow_cell_set(
    space: SearchSpace, cells: Indices, max_cells: int
) -> tuple[Indices, float] | None:
    """Alternately fit the set's score, and keep the cells with half of its members' median.

    Returns
    -------
    tuple or None
        The cells, and the sharpness of their boundary: those with two thirds of the median, as a
        fraction of those with one third. None if the set shrinks below `MIN_GROUP_CELLS` or grows
        beyond `max_cells`.
    """
    for _ in range(_MAX_ITERATIONS):
        scores = _compute_marker_scores(space, cells)
        if (median := np.median(scores[cells])) <= 0:
            return None
        scores *= space.is_eligible / median
        previous_cells, cells = cells, np.flatnonzero(scores > 1 / 2)
        if not MIN_GROUP_CELLS <= len(cells) <= max_cells:
            return None
        if np.array_equal(previous_cells, cells):
            break
    return cells, float(np.sum(scores > 2 / 3) / (np.sum(scores > 1 / 3) + 1))


def remove_doublets(space: SearchSpace, cells: Indices) -> Indices:
    """Remove the cells with twice the median depth, in which the markers are diluted by half.

    Every cell has nearest neighbours, so doublets attach to some node of the tree.
    """
    depths = space.model.depths[cells]
    if not (is_deep := depths > 2 * np.median(depths)).any():
        return cells
    counts = _extract_marker_counts(space, _select_compared_cells(space, cells))[cells]
    fractions = counts @ (1 / counts.sum(axis=0)) / depths
    median = np.median(fractions)
    # In shallow data a true member can be low by chance, so a doublet must also meet Chauvenet's
    # criterion: under half a cell of this many is expected to be as low.
    robust_std = np.median(np.abs(fractions - median)) / scipy.special.ndtri(0.75)
    lower_bound = median + scipy.special.ndtri(0.5 / len(cells)) * robust_std
    return cells[~is_deep | (fractions >= min(median / 2, lower_bound))]
