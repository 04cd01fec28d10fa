"""The cells among which rare groups are searched, with their counts and their neighbours."""

from dataclasses import dataclass

import numpy as np

from moc_gui.data import Array, Counts, Indices, Mask, Points
from moc_gui.methods.linalg.normalised import extract_csc, split_feature_batches
from moc_gui.methods.rare.significance import DetectionModel

MIN_GROUP_CELLS = 3
BACKGROUND_CELLS = 200
"""With fewer nearest cells to compare with, no gene of a small group is significant in shallow
data."""
_MAX_COMPARED_CELLS = 500
"""More cells on a side make a comparison slower, and add little power."""


@dataclass(frozen=True)
class SearchSpace:
    """The searched cells. Throughout this package, a cell's index is its row here."""

    model: DetectionModel
    embedding: Points
    """(n_cells, n_components): the clusters' embedding, with rows of unit length."""
    knn_indices: Indices
    """(n_cells, k): the nearest other cells in the clusters' graph, nearest first."""
    genes: Indices
    """Indices of the highly variable genes, most variable first."""
    by_gene: Counts
    """(len(genes), n_cells) counts."""
    is_eligible: Mask
    """(n_cells,): False for the cells that no group may have."""

    def __len__(self) -> int:
        return len(self.embedding)

    def select_background(self, cells: Indices) -> Indices:
        """Return a subsample of the other cells that are nearest to the centroid of `cells`.

        They are at least `BACKGROUND_CELLS` and as many as `cells`.
        """
        is_candidate = self.is_eligible.copy()
        is_candidate[cells] = False
        others = np.flatnonzero(is_candidate)
        similarities = self.embedding @ self.embedding[cells].mean(axis=0)
        return subsample_cells(
            others[select_highest(similarities[others], max(BACKGROUND_CELLS, len(cells)))]
        )


def subsample_cells(cells: Indices) -> Indices:
    """Return at most `_MAX_COMPARED_CELLS` evenly spaced `cells`."""
    return cells[:: max(1, -(-len(cells) // _MAX_COMPARED_CELLS))]


def select_highest(values: Array, count: int) -> Indices:
    """Return the sorted indices of the `count` highest `values`, or of all if there are fewer."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(-values, count)[:count])


def transpose_counts(counts: Counts, rows: Indices, genes: Indices) -> Counts:
    """Return the (len(genes), len(rows)) counts, for fast access to a gene in all cells."""
    return Counts.concatenate(
        [
            Counts.from_sparse(extract_csc(counts, rows, genes[batch]).T)
            for batch in split_feature_batches(counts, genes, len(rows))
        ]
    )
