"""Agglomeration of the leaves into a binary tree."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Groups, Indices, Points
from moc_gui.methods.clustering.louvain import contract_graph
from moc_gui.methods.linalg.groups import compute_group_means
from moc_gui.runtime.progress import report_progress

_EPSILON = 1e-3
"""Added to each cut weight, so that disconnected groups merge in the order of Ward's cost."""


@dataclass(frozen=True)
class Hierarchy:
    """Merges in the order of SciPy's linkage matrix: merge i creates node n_leaves + i."""

    children: Indices
    """(n_merges, 2): the nodes that each merge joins."""
    isolations: Array
    """(n_merges,): the two nodes' reduced volume, 1 / (1 / a + 1 / b), over their cut weight."""
    differences: Points
    """(n_merges, n_components): the difference between their centroids."""


def merge_leaves(graph: sp.csr_array, embedding: Points, leaves: Groups) -> Hierarchy:
    """Repeatedly merge the two nodes with the lowest cost.

        cost = isolation × squared centroid distance × √(reduced volume)

    The first two factors are the ratio of the Potts energy's terms. The third merges small groups
    of outliers early, so that a cluster first splits into its major parts.

    Parameters
    ----------
    graph : (n_cells, n_cells)
        Symmetric weights of the nearest-neighbour graph.
    embedding : (n_cells, n_components)
    leaves : (n_cells,)
        Consecutive leaf labels.
    """
    sizes = np.bincount(leaves).astype(np.float64)
    n_leaves = len(sizes)
    weights = contract_graph(graph, leaves).toarray().astype(np.float64)
    volumes = weights.sum(axis=1) + _EPSILON
    centroids = compute_group_means(embedding, leaves, n_leaves).astype(np.float64)
    nodes, is_merged = np.arange(n_leaves), np.zeros(n_leaves, bool)

    def compute_isolations(row: int, exponent: float = 1) -> Array:
        return (1 / volumes[row] + 1 / volumes) ** -exponent / (weights[row] + _EPSILON)

    def compute_costs(row: int) -> Array:
        row_costs = compute_isolations(row, 1.5) * ((centroids - centroids[row]) ** 2).sum(axis=1)
        row_costs[is_merged] = row_costs[row] = np.inf
        return row_costs

    costs = np.array([compute_costs(row) for row in range(n_leaves)])
    nearest = costs.argmin(axis=1)
    hierarchy = Hierarchy(
        np.empty((n_leaves - 1, 2), int),
        np.empty(n_leaves - 1),
        np.empty((n_leaves - 1, embedding.shape[1])),
    )
    for merge in range(n_leaves - 1):
        report_progress()
        first = int(costs[np.arange(n_leaves), nearest].argmin())
        second = nearest[first]
        hierarchy.children[merge] = nodes[first], nodes[second]
        hierarchy.isolations[merge] = compute_isolations(first)[second]
        hierarchy.differences[merge] = centroids[first] - centroids[second]

        nodes[first], is_merged[second] = n_leaves + merge, True
        sizes[first] += sizes[second]
        volumes[first] += volumes[second]
        centroids[first] -= hierarchy.differences[merge] * sizes[second] / sizes[first]
        weights[first] = weights[:, first] = weights[first] + weights[second]
        costs[second] = costs[:, second] = np.inf
        costs[first] = costs[:, first] = compute_costs(first)
        # Every pair that did not change is still found from the row that was updated last.
        is_stale = ~is_merged & ((nearest == first) | (nearest == second))
        nearest[is_stale] = costs[is_stale].argmin(axis=1)
    return hierarchy
