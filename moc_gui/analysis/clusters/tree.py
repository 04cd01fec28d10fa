"""The cluster tree with the user's grafts, and its cut under the resolution and the edits."""

from dataclasses import dataclass, replace

import numpy as np

from moc_gui.analysis.clusters import joint
from moc_gui.data import Labels, Mask
from moc_gui.data.cluster_tree import ClusterTree
from moc_gui.engine.cluster_edits import Graft, TreeEdit
from moc_gui.engine.results import Result
from moc_gui.engine.steps import inner_step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering.joint.restructuring import graft_subtree, regroup_leaves

MIN_JACCARD_INDEX = 0.5
"""Above this, at most one of any disjoint nodes can match a set of cells."""

get_computed_tree = Result("cluster_tree", joint.compute_joint_tree)


@dataclass(frozen=True, eq=False)
class TreeCut:
    """A cluster tree, with the nodes that are split."""

    tree: ClusterTree
    is_split: Mask

    @property
    def clusters(self) -> list[int]:
        """The nodes that are clusters, in the order of their labels."""
        return self.tree.list_clusters(self.is_split).tolist()


def get_tree(context: StepContext) -> ClusterTree:
    """Return the tree of the kept cells. That of all cells includes the grafts."""
    tree = get_computed_tree(context)
    grafts = () if context.read_setting("focus") else context.read_setting("grafts")
    if grafts:
        tree = apply_grafts(context, tree, grafts)
    for edit in get_edits(context):
        tree = restore_split(context, tree, edit)
    return tree


@inner_step
def restore_split(context: StepContext, tree: ClusterTree, edit: TreeEdit) -> ClusterTree:
    """Give a split node the two parts that the user saw, if the tree has since been rebuilt."""
    node, jaccard_index = match_edit(context, tree, edit)
    if edit.first_part is None or jaccard_index <= MIN_JACCARD_INDEX:
        return tree
    is_first = edit.first_part.mask
    return regroup_leaves(tree, node, is_first, edit.cells.mask & ~is_first)


@inner_step
def apply_grafts(_: StepContext, tree: ClusterTree, grafts: tuple[Graft, ...]) -> ClusterTree:
    for offset, graft in number_grafts(tree, grafts).items():
        subtree = replace(graft.tree, numbers=graft.tree.numbers + offset)
        tree = graft_subtree(tree, subtree, graft.resolution, whole_leaves=graft.has_whole_leaves)
    return tree


def number_grafts(computed_tree: ClusterTree, grafts: tuple[Graft, ...]) -> dict[int, Graft]:
    """Key the grafts by the offset of their node numbers: node 3 becomes 1003, then 2003."""
    max_number = max(map(len, [computed_tree, *(graft.tree for graft in grafts)]))
    return {10 ** len(str(max_number)) * index: graft for index, graft in enumerate(grafts, 1)}


def get_cut(context: StepContext) -> TreeCut:
    """Cut the tree at the resolutions, then apply the edits in order."""
    tree, modalities = get_tree(context), context.workspace.modalities
    is_split = tree.flag_splits(
        *(context.read_setting(f"{modality}_resolution") for modality in modalities)
    )
    for edit in get_edits(context):
        is_split[list_edited_nodes(context, tree, edit)] = edit.first_part is not None
    return TreeCut(tree, is_split)


def get_edits(context: StepContext) -> list[TreeEdit]:
    """Return the edits that were made under the current focus."""
    focus = context.read_setting("focus")
    return [edit for edit in context.read_setting("tree_edits") if edit.focus == focus]


@inner_step
def match_edit(_: StepContext, tree: ClusterTree, edit: TreeEdit) -> tuple[int, float]:
    return tree.match_node(edit.cells.mask)


def list_edited_nodes(context: StepContext, tree: ClusterTree, edit: TreeEdit) -> list[int]:
    """Return the node that `edit` collapses, or the node that it splits with its ancestors."""
    node, jaccard_index = match_edit(context, tree, edit)
    if jaccard_index <= MIN_JACCARD_INDEX:
        return []
    if edit.first_part is None:
        return [node]
    return [node, *tree.get_ancestors(node)] if tree.children[node] else []


def get_tree_clusters(context: StepContext) -> Labels:
    cut = get_cut(context)
    return label_cut(context, cut.tree, cut.is_split.tobytes())


@inner_step
def label_cut(_: StepContext, tree: ClusterTree, is_split: bytes) -> Labels:
    return tree.to_labels(np.frombuffer(is_split, bool))
