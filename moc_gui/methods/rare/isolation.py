"""The isolation of a set of cells: how few of its edges in the kNN graph lead to other cells."""

import numpy as np

from moc_gui.data import Array, Indices

_NEIGHBOUR_COUNT = 10
"""Small, so that all neighbours of a small group's cells can lie within the group."""
_EDGE_PSEUDOCOUNT = _NEIGHBOUR_COUNT / 2
"""Boundary edges added to every set, since three or four cells are often isolated by chance."""


class IsolationMeter:
    """Measures isolation in the graph of the (n_cells, k) `knn_indices`, nearest first."""

    def __init__(self, knn_indices: Indices) -> None:
        self._knn_indices = knn_indices[:, :_NEIGHBOUR_COUNT]
        in_degrees = [np.bincount(column, minlength=len(column)) for column in self._knn_indices.T]
        # Row r has the in-degrees in the graph of the r + 1 nearest neighbours.
        self._in_degrees: Array = np.cumsum(in_degrees, axis=0, dtype=np.int32)

    def compute_isolation(self, cells: Indices) -> float:
        """Compute the fraction of the edges incident to `cells` that have both ends in `cells`.

        In a set of n cells, only each cell's first n − 1 neighbours count.
        """
        neighbours = self._knn_indices[cells, : len(cells) - 1]
        is_inside = np.zeros(len(self._knn_indices), bool)
        is_inside[cells] = True
        internal_count = np.count_nonzero(is_inside[neighbours])
        end_count = neighbours.size + self._in_degrees[neighbours.shape[1] - 1, cells].sum()
        return float(internal_count / (end_count - internal_count + _EDGE_PSEUDOCOUNT))
