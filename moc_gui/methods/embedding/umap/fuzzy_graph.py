"""UMAP's fuzzy simplicial set (McInnes et al. 2018, doi:10.48550/arXiv.1802.03426, section 3.1).

It is implemented here because umap-learn's version takes several seconds to compile, and cannot be
cancelled.
"""

from functools import partial

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array
from moc_gui.methods.neighbours.knn import Neighbours
from moc_gui.runtime.parallel import parallel_map, split_range
from moc_gui.runtime.progress import progress_range, report_progress

_ENTRIES_PER_BLOCK = 1 << 18
"""Neighbour entries per block, chosen to fit in the CPU cache."""
_BISECTION_STEPS = 12
_SIGMA_RANGE = 1e-3, 1e2
"""In multiples of a cell's mean distance to its neighbours. The lower bound is umap-learn's."""


def build_fuzzy_graph(neighbours: Neighbours, min_weight: float) -> sp.csr_array:
    """Build the (n_cells, n_cells) fuzzy union of the directed kNN membership strengths.

    Edges with a weight below `min_weight` are dropped.
    """
    n_cells, n_neighbours = neighbours.indices.shape
    blocks = [slice(*span) for span in split_range(n_cells, _ENTRIES_PER_BLOCK // n_neighbours)]
    with progress_range(0, 0.5):
        directed = sp.vstack(
            parallel_map(partial(_build_directed_edges, neighbours), blocks), format="csr"
        )
    report_progress()
    transposed = directed.T.tocsr()

    def compute_fuzzy_union(rows: slice) -> sp.csr_array:
        forward, backward = directed[rows], transposed[rows]
        union = forward + backward - forward * backward
        union.data[union.data < min_weight] = 0
        union.eliminate_zeros()
        return union

    with progress_range(0.5, 1):
        return sp.vstack(parallel_map(compute_fuzzy_union, blocks), format="csr")


def _build_directed_edges(neighbours: Neighbours, rows: slice) -> sp.csr_array:
    targets = neighbours.indices[rows, 1:]
    indptr = np.arange(len(targets) + 1, dtype=np.int32) * targets.shape[1]
    edges = sp.csr_array(
        (_compute_memberships(neighbours.distances[rows]).ravel(), targets.flatten(), indptr),
        shape=(len(targets), len(neighbours.indices)),
    )
    edges.sort_indices()
    return edges


def _compute_memberships(distances: Array) -> Array:
    """Compute exp(−(distance − rho) / sigma), with sigma such that a row sums to log2(k)."""
    target = np.log2(distances.shape[1])
    scaled = distances[:, 1:] / distances.mean(axis=1, keepdims=True).clip(1e-30)
    rho = np.where(scaled > 0, scaled, np.inf).min(axis=1, keepdims=True)
    excess = (scaled - rho).clip(0)
    low, high = (np.full_like(rho, bound) for bound in _SIGMA_RANGE)
    for _ in range(_BISECTION_STEPS):
        sigma = np.sqrt(low * high)
        too_wide = np.exp(-excess / sigma).sum(axis=1, keepdims=True) > target
        low, high = np.where(too_wide, low, sigma), np.where(too_wide, sigma, high)
    return np.exp(-excess / np.sqrt(low * high))
