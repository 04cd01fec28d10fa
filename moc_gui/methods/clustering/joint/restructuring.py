"""Changes of a cluster tree's structure: grafting a subtree, and regrouping a node's leaves."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Groups, Mask
from moc_gui.data.cluster_tree import MIN_RESOLUTION, ClusterTree


def graft_subtree(
    tree: ClusterTree, subtree: ClusterTree, resolution: float, *, whole_leaves: bool = False
) -> ClusterTree:
    """Move the cells of `subtree` out of their leaves in `tree`, and attach `subtree` instead.

    It becomes the sibling of the most similar node that is visible at `resolution`, or replaces
    that node if no cell is left in it. The two trees must have no node number in common.
    With `whole_leaves`, a leaf's remaining cells follow the majority.
    """
    sub_leaves = np.where(tree.cell_leaves >= 0, subtree.cell_leaves, -1)
    if whole_leaves:
        sub_leaves = _extend_to_whole_leaves(tree, subtree)
    if not (is_moved := sub_leaves >= 0).any():
        return tree
    anchor, _ = tree.match_node(is_moved)
    while anchor and tree.split_resolutions[tree.parents[anchor]] > resolution:
        anchor = int(tree.parents[anchor])
    # A junction takes the index of the anchor, and every later node moves up by one.
    parent, sub_root = tree.parents[anchor], len(tree) + 1
    shifted = np.r_[np.arange(len(tree)) + (np.arange(len(tree)) >= anchor), -1]
    parents = np.insert(shifted[tree.parents], anchor, parent)
    parents[anchor + 1] = anchor
    junction_values = {
        "numbers": subtree.numbers.max() + 1,
        "split_resolutions": tree.split_resolutions[parent] if anchor else MIN_RESOLUTION,
        "strengths": np.nan,
        "atac_fractions": 0,
    }
    combined = ClusterTree(
        np.where(is_moved, sub_leaves + sub_root, shifted[tree.cell_leaves]),
        np.r_[parents, anchor, subtree.parents[1:] + sub_root],
        **{
            name: np.r_[np.insert(getattr(tree, name), anchor, value), getattr(subtree, name)]
            for name, value in junction_values.items()
        },
    )
    pruned = _prune_empty_nodes(combined)
    if (anchor_number := tree.numbers[anchor]) in pruned.numbers:
        return pruned
    heir = anchor if combined.sizes[anchor + 1] else sub_root
    numbers = np.where(pruned.numbers == combined.numbers[heir], anchor_number, pruned.numbers)
    return replace(pruned, numbers=numbers)


def regroup_leaves(tree: ClusterTree, node: int, first: Mask, second: Mask) -> ClusterTree:
    """Make the children of `node` approximate the cells `first` and `second`.

    Each leaf goes to the side that has more of its cells, and each side keeps the nesting that its
    leaves had. Nodes whose cells are unchanged keep their numbers.
    """
    nodes = np.flatnonzero(tree.flag_subtree(node))
    is_second = tree.count_cells(second) > tree.count_cells(first)
    cell_sides = np.where(tree.get_cell_mask(node), is_second[tree.cell_leaves], -1)
    side_sizes = np.array([tree.count_cells(cell_sides == side)[nodes] for side in (0, 1)])
    is_unchanged = (side_sizes == tree.sizes[nodes]).ravel()
    if not side_sizes[:, 0].all() or is_unchanged.sum() == len(nodes) - 1:
        return tree
    # Each side gets a copy of the subtree, from which the other side's leaves are pruned.
    copies = np.zeros((2, len(tree)), np.int32)
    copies[:, nodes] = len(tree) + np.arange(2 * len(nodes)).reshape(2, -1)
    parents, resolutions = copies[:, tree.parents[nodes]], tree.split_resolutions[nodes]
    parents[:, 0], resolutions[0] = node, np.nanmin(resolutions[1:])
    regrouped = _prune_empty_nodes(
        ClusterTree(
            np.where(cell_sides >= 0, copies[cell_sides, tree.cell_leaves], tree.cell_leaves),
            np.r_[tree.parents, parents.ravel()],
            np.r_[tree.numbers, np.where(is_unchanged, np.tile(tree.numbers[nodes], 2), -1)],
            np.r_[tree.split_resolutions, resolutions, resolutions],
            np.r_[
                tree.strengths, np.where(is_unchanged, np.tile(tree.strengths[nodes], 2), np.nan)
            ],
            np.r_[tree.atac_fractions, np.tile(tree.atac_fractions[nodes], 2)],
        )
    )
    numbers = regrouped.numbers.copy()
    numbers[numbers < 0] = np.setdiff1d(tree.numbers, numbers)
    return replace(regrouped, numbers=numbers)


def _extend_to_whole_leaves(tree: ClusterTree, subtree: ClusterTree) -> Groups:
    """Return each cell's leaf in `subtree`, or -1.

    Where `subtree` has most cells of a leaf of `tree`, the others join their most frequent leaf.
    They would otherwise be left as a cluster of stray cells whenever `tree` is rebuilt.
    """
    is_shared = (subtree.cell_leaves >= 0) & (tree.cell_leaves >= 0)
    pairs = tree.cell_leaves[is_shared], subtree.cell_leaves[is_shared]
    overlaps = sp.csr_array((np.ones(len(pairs[0])), pairs), shape=(len(tree), len(subtree)))
    targets = np.where(2 * overlaps.sum(axis=1) > tree.sizes, overlaps.argmax(axis=1), -1)
    return np.where(is_shared, subtree.cell_leaves, np.r_[targets, -1][tree.cell_leaves])


def _prune_empty_nodes(tree: ClusterTree) -> ClusterTree:
    """Remove the nodes without cells, and those that have the same cells as a child."""
    child_counts = np.bincount(tree.parents[1:][tree.sizes[1:] > 0], minlength=len(tree))
    is_kept = (tree.sizes > 0) & (child_counts != 1)
    new_indices = np.r_[np.cumsum(is_kept) - 1, -1].astype(np.int32)
    parents = tree.parents.copy()
    for node in range(1, len(tree)):
        if not is_kept[parents[node]]:
            parents[node] = parents[parents[node]]
    return ClusterTree(
        new_indices[tree.cell_leaves],
        new_indices[parents[is_kept]],
        tree.numbers[is_kept],
        tree.split_resolutions[is_kept],
        tree.strengths[is_kept],
        tree.atac_fractions[is_kept],
    )
