"""The cluster tree: its splits in order of strength, the default cut, and the node numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Groups, Indices
from moc_gui.data.cluster_tree import (
    DEFAULT_RESOLUTION,
    MAX_RESOLUTION,
    MIN_RESOLUTION,
    ClusterTree,
)
from moc_gui.methods.clustering.joint.hierarchy import Hierarchy, merge_leaves
from moc_gui.methods.clustering.joint.leaves import find_leaves
from moc_gui.methods.embedding.modality_weights import JointEmbedding
from moc_gui.methods.linalg.groups import build_indicator_matrix
from moc_gui.methods.linalg.landmarks import MIN_LANDMARKS
from moc_gui.methods.linalg.normalised import NormalisedCounts

_STRENGTH_THRESHOLD = 0.8
"""Fitted to labelled data. Splits of one cell line or of noise stay below it."""


def build_cluster_tree(
    graph: sp.csr_array,
    embedding: JointEmbedding,
    log_counts: Sequence[NormalisedCounts],
) -> ClusterTree:
    """Cluster the cells into a tree whose splits are ranked by their strength.

        strength = isolation × contrast × reliability
        contrast = (centroid distance)^1.5 × √divergence × (reduced size)^¼

    Isolation measures a gap in the graph, and the distance is relative to the variance of all
    cells. Neither is absolute: the divergence tells a type from a faint state of one cell line.
    The reliability is SNR / (1 + SNR) of the best component, which is low for noise.

    Parameters
    ----------
    graph : (n_cells, n_cells)
        Symmetric weights of the nearest-neighbour graph.
    embedding
        The cells, in random order.
    log_counts
        The log-normalised counts of each modality. A split needs to diverge in only one.
    """
    leaves = find_leaves(graph, embedding.coordinates)
    hierarchy = merge_leaves(graph, embedding.coordinates, leaves)
    sizes = _sum_over_subtrees(np.bincount(leaves), hierarchy.children)
    squared_differences = hierarchy.differences**2
    squared_distances = squared_differences.sum(axis=1)
    divergences = np.max(
        [compute_divergences(counts, leaves, hierarchy.children) for counts in log_counts], axis=0
    )
    reduced_sizes = 1 / (len(leaves) / sizes[hierarchy.children]).sum(axis=1)
    contrasts = squared_distances**0.75 * divergences**0.5 * reduced_sizes**0.25
    strengths = hierarchy.isolations * contrasts
    strengths *= embedding.snr.max() / (1 + embedding.snr.max())
    atac_fractions = squared_differences[:, embedding.components.get("atac", slice(0))].sum(
        axis=1
    ) / squared_distances.clip(np.finfo(float).tiny)
    return _rank_splits(hierarchy, leaves, strengths / _STRENGTH_THRESHOLD, atac_fractions)


def compute_divergences(log_counts: NormalisedCounts, leaves: Groups, children: Indices) -> Array:
    """Compute the squared distance between the mean profiles of the two nodes of each merge.

    Sampling noise is subtracted, and the result is relative to the squared norm of their joint
    mean. Large data is represented by about `MIN_LANDMARKS` cells, equally many from each leaf.
    """
    sizes, order = np.bincount(leaves), np.argsort(leaves, kind="stable")
    ranks = np.arange(len(leaves)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    max_rank = MIN_LANDMARKS / len(sizes) if len(leaves) > MIN_LANDMARKS else len(leaves)
    rows = np.sort(order[ranks < max_rank])
    matrix, indicator = (
        log_counts.select_rows(rows).to_csr(),
        build_indicator_matrix(leaves[rows], len(sizes)),
    )
    sums = (indicator @ matrix).toarray()
    matrix.data **= 2
    square_sums = _sum_over_subtrees(indicator @ matrix.sum(axis=1, dtype=np.float64), children)
    counts = _sum_over_subtrees(np.bincount(leaves[rows]), children)
    leaf_products = (sums @ sums.T).astype(np.float64)
    products = _sum_over_subtrees(_sum_over_subtrees(leaf_products, children).T, children)
    products /= np.outer(counts, counts)
    first, second = children.T
    norms = products.diagonal()
    joint_norms = norms[len(sizes) :]
    noise = (square_sums / counts - norms)[len(sizes) :] * (1 / counts[first] + 1 / counts[second])
    excess = norms[first] + norms[second] - 2 * products[first, second] - noise
    return excess.clip(0) / joint_norms.clip(np.finfo(float).tiny)


def _sum_over_subtrees(leaf_values: Array, children: Indices) -> Array:
    """Extend one row per leaf to one row per node, by summing the rows of each merge."""
    sums = np.concatenate([leaf_values, leaf_values[1:]])
    for node, (first, second) in enumerate(children.tolist(), len(leaf_values)):
        sums[node] = sums[first] + sums[second]
    return sums


def _rank_splits(
    hierarchy: Hierarchy, leaves: Groups, strengths: Array, atac_fractions: Array
) -> ClusterTree:
    """Order the splits by the highest strength in their subtrees, so that the cuts are nested."""
    n_splits = len(strengths)
    n_leaves, n_nodes = n_splits + 1, 2 * n_splits + 1
    priorities, parents = np.r_[np.full(n_leaves, -1), strengths], np.full(n_nodes, -1)
    for node, pair in enumerate(hierarchy.children, n_leaves):
        priorities[node], parents[pair] = max(priorities[node], *priorities[pair]), node
    order = np.lexsort((-np.arange(n_nodes), -priorities))
    new_indices = np.r_[np.argsort(order), -1].astype(np.int32)
    resolutions = _assign_resolutions(n_leaves, 1 + int(np.sum(priorities >= 1)))
    tree = ClusterTree(
        cell_leaves=new_indices[leaves],
        parents=new_indices[parents[order]],
        numbers=np.arange(n_nodes),
        split_resolutions=np.r_[resolutions, np.full(n_leaves, np.nan)],
        strengths=np.r_[np.full(n_leaves, np.nan), strengths][order],
        atac_fractions=np.r_[np.zeros(n_leaves), atac_fractions][order],
    )
    return replace(tree, numbers=_number_nodes(tree))


def _assign_resolutions(n_leaves: int, n_default_clusters: int) -> Array:
    """Return the resolution of each split, such that log(clusters) is linear in log(resolution).

    The slope changes at the default resolution, which gives `n_default_clusters`.
    """
    return np.exp(
        np.interp(
            np.log(np.arange(1, n_leaves) + 0.5),
            np.log([1, n_default_clusters, n_leaves]),
            np.log([MIN_RESOLUTION, DEFAULT_RESOLUTION, MAX_RESOLUTION]),
        )
    )


def _number_nodes(tree: ClusterTree) -> Indices:
    """Number the default clusters by size, then their ancestors, then their descendants."""
    clusters, indices = tree.assign_clusters(tree.flag_splits()), np.arange(len(tree))
    tiers = np.select([clusters == indices, clusters < 0], [0, 1], 2)
    return np.argsort(np.lexsort((-tree.sizes, np.where(tiers == 2, tree.parents, 0), tiers)))
