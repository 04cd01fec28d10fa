"""The leaves of the cluster tree: groups of cells that are finer than any type or state."""

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Groups, Points
from moc_gui.methods.clustering.joint.potts import move_cells
from moc_gui.methods.clustering.louvain import (
    contract_graph,
    find_louvain_communities,
    relabel_consecutively,
)

MIN_CELLS = 5
"""Fewer cells cannot be told from chance neighbours."""
_GRANULARITY = 0.25
"""The Louvain resolution is this times √n_cells, and a leaf has at most √n_cells / this cells.
That also limits the number of leaves."""


def find_leaves(graph: sp.csr_array, embedding: Points) -> Groups:
    """Over-cluster the cells, with boundaries that follow both the graph and the centroids.

    Parameters
    ----------
    graph : (n_cells, n_cells)
        Symmetric weights of the nearest-neighbour graph.
    embedding : (n_cells, n_components)
        Cell coordinates, with a total variance of 1.

    Returns
    -------
    (n_cells,) int
        Leaf labels. Each leaf has at least `MIN_CELLS` cells, if there are that many.
    """
    scale = len(embedding) ** 0.5
    labels = find_louvain_communities(graph, _GRANULARITY * scale, seed=0)
    labels = move_cells(graph, embedding, labels)
    limit = int(scale / _GRANULARITY)
    return _absorb_weak_groups(graph, _bisect_large_groups(embedding, labels, limit), limit)


def _bisect_large_groups(embedding: Points, labels: Groups, max_size: float) -> Groups:
    """Bisect each group of over `max_size` cells along its own first principal component.

    Louvain and `move_cells` leave a compact type whole, and the user must be able to split it.
    """
    pending = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    bisected = np.empty_like(labels)
    while pending:
        cells = pending.pop()
        bisected[cells] = cells[0]
        if len(cells) > max_size:
            centred = embedding[cells] - embedding[cells].mean(axis=0)
            is_upper = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
            if is_upper.any() and not is_upper.all():
                pending += [cells[is_upper], cells[~is_upper]]
    return relabel_consecutively(bisected)


def _absorb_weak_groups(graph: sp.csr_array, labels: Groups, max_count: int) -> Groups:
    """Merge each group of under `MIN_CELLS` cells into its most strongly connected group.

    Beyond `max_count` groups, as in large data without structure, so are those with the highest
    conductance: the cost of the hierarchy is quadratic in their number.
    """
    while True:
        weights = contract_graph(graph, labels)
        volumes, weights = weights.sum(axis=1), (sp.triu(weights, 1) + sp.tril(weights, -1)).tocsr()
        conductances, is_weak = (
            weights.sum(axis=1) / volumes.clip(1e-12),
            np.bincount(labels) < MIN_CELLS,
        )
        if not (is_weak & (conductances > 0)).any():
            is_weak[np.argsort(conductances, kind="stable")[max_count:]] = True
        if not len(weak := np.flatnonzero(is_weak & (conductances > 0))):
            return labels
        merges = np.ones(len(weak)), (weak, weights[weak].argmax(axis=1))
        links = sp.coo_array(merges, shape=weights.shape)
        labels = sp.csgraph.connected_components(links, directed=False)[1][labels]
