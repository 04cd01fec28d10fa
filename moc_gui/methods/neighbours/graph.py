"""The neighbours from which the cluster tree and its UMAPs are built."""

from moc_gui.data import Points
from moc_gui.methods.neighbours.knn import Neighbours, find_nearest_neighbours

N_NEIGHBOURS = 20
"""Includes the cell itself. Weights decay with distance, so a smaller type can be isolated."""
MAX_EXACT_CELLS = 3000
"""In about 60 dimensions, an exact search of more cells would dominate the run time."""
_MIN_PROBES = 8
"""If one block held nearly all neighbours, calibration would choose a single probe, and disconnect
a cell type that spans two blocks."""


def find_graph_neighbours(embedding: Points, n_neighbours: int = N_NEIGHBOURS) -> Neighbours:
    """Find nearest neighbours with the joint method's search settings."""
    return find_nearest_neighbours(embedding, n_neighbours, MAX_EXACT_CELLS, _MIN_PROBES)
