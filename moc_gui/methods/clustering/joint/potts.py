"""Refinement of a partition by its Potts energy: the cut weight plus the within-cluster variance.

    energy = Σ edges between clusters + Σ_cells degree · |position − centroid|²

The graph alone misplaces cells whose few edges are noise, and the centroids alone cut through
elongated types.
"""

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Groups, Mask, Points, get_sparse_arrays
from moc_gui.methods.clustering.louvain import relabel_consecutively
from moc_gui.methods.linalg.groups import build_indicator_matrix
from moc_gui.methods.linalg.simd import (
    LANES,
    broadcast_scalar,
    load_vector,
    pad_to_lanes,
    sum_lanes,
)
from moc_gui.runtime.parallel import kernel
from moc_gui.runtime.progress import report_progress

_MIN_GAIN = 1e-5
"""Relative to a cell's degree. Rounding must not move a cell back and forth."""


def move_cells(graph: sp.csr_array, embedding: Points, labels: Groups) -> Groups:
    """Move single cells to adjacent clusters while the energy decreases."""
    labels, is_stale = labels.astype(np.uint32), np.ones(len(labels), bool)
    degrees, embedding = graph.sum(axis=1).astype(np.float64), pad_to_lanes(embedding)
    membership = build_indicator_matrix(labels, labels.max() + 1) * degrees
    cluster_volumes, cluster_sums = membership.sum(axis=1), membership @ embedding
    centroids = pad_to_lanes(cluster_sums / cluster_volumes.clip(1e-30)[:, None])
    clusters = cluster_volumes, cluster_sums, centroids
    while is_stale.any():
        report_progress()
        _sweep_cells(*get_sparse_arrays(graph), degrees, embedding, is_stale, labels, *clusters)
    return relabel_consecutively(labels)


@kernel
def _sweep_cells(
    indptr: Array,
    indices: Array,
    weights: Array,
    volumes: Array,
    embedding: Points,
    is_stale: Mask,
    labels: Groups,
    cluster_volumes: Array,
    cluster_sums: Array,
    centroids: Points,
) -> None:
    cluster_weights = np.zeros(len(centroids))
    candidates = np.zeros(len(centroids) + 1, np.uint32)
    for cell in range(len(labels)):
        if not is_stale[cell]:
            continue
        current, volume, is_stale[cell] = labels[cell], volumes[cell], False
        candidates[0], n_candidates = current, 1
        for edge in range(indptr[cell], indptr[cell + 1]):
            if indices[edge] != cell:
                candidates[n_candidates] = cluster = labels[indices[edge]]
                n_candidates += (cluster_weights[cluster] == 0) & (cluster != current)
                cluster_weights[cluster] += weights[edge]
        best, best_gain = current, -np.inf
        for index in range(n_candidates):
            cluster = candidates[index]
            gain, cluster_weights[cluster] = cluster_weights[cluster], 0
            # Ward's criterion: the cell's variance contribution to this cluster.
            new_volume = cluster_volumes[cluster] + (-volume if cluster == current else volume)
            if n_candidates > 1 and new_volume > 1e-6 * volume:
                squares = broadcast_scalar(0)
                for dim in range(0, embedding.shape[1], LANES):
                    delta = load_vector(embedding, cell, dim) - load_vector(centroids, cluster, dim)
                    squares += delta * delta
                gain -= sum_lanes(squares) * volume * cluster_volumes[cluster] / new_volume
            if gain > best_gain + _MIN_GAIN * volume:
                best, best_gain = cluster, gain
        if best != current:
            labels[cell] = best
            for cluster, change in ((current, -volume), (best, volume)):
                cluster_volumes[cluster] += change
                scale = 1 / max(cluster_volumes[cluster], 1e-30)
                for dim in range(embedding.shape[1]):
                    cluster_sums[cluster, dim] += change * embedding[cell, dim]
                    centroids[cluster, dim] = cluster_sums[cluster, dim] * scale
            for edge in range(indptr[cell], indptr[cell + 1]):
                is_stale[indices[edge]] = True
