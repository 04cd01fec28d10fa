"""A script that fills numba's cache with the kernels of the neighbours, the leaves and the UMAP.

The window needs them in this order, after those of the counts and the components.
"""

import gc

import numpy as np

from moc_gui.methods.clustering.joint.leaves import find_leaves
from moc_gui.methods.embedding.umap.fuzzy_graph import build_fuzzy_graph
from moc_gui.methods.embedding.umap.layout import compute_umap_layout
from moc_gui.methods.neighbours.graph import find_graph_neighbours

_CELL_COUNT = 2100
"""umap-learn uses other kernels on fewer cells."""

if __name__ == "__main__":
    gc.disable()
    points = np.random.default_rng(0).standard_normal((_CELL_COUNT, 2), np.float32)
    neighbours = find_graph_neighbours(points)
    find_leaves(build_fuzzy_graph(neighbours, 0), points)
    compute_umap_layout(points, neighbours, points, min_dist=0.3, seed=0)
