"""Edits of the cluster tree: splitting and collapsing single clusters, and grafting."""

from dataclasses import replace

import numpy as np

from moc_gui.analysis.clusters import edits, labellings, subanalyses
from moc_gui.analysis.clusters.tree import (
    TreeCut,
    get_computed_tree,
    get_cut,
    get_edits,
    list_edited_nodes,
    match_edit,
)
from moc_gui.data import CellSet, Mask
from moc_gui.data.cluster_tree import ClusterTree
from moc_gui.engine.cluster_edits import Graft, TreeEdit
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.workspace import StepContext
from moc_gui.runtime.errors import InputError, NotApplicableError

_RESOLUTION_MARGIN = 1.01
_MIN_EXACT_JACCARD_INDEX = 0.9


def require_cut(context: StepContext) -> TreeCut:
    """Return the cut that gives the column `cluster`, or raise if the clusters are not a cut."""
    if context.params.method != "joint":
        raise NotApplicableError(
            f"method={context.params.method} has no cluster tree. Use method=joint."
        )
    if labellings.shows_saved_clusters(context):
        raise NotApplicableError(
            "These clusters were saved by a version without a cluster tree. Recompute them "
            "(--recompute, or with_recomputed_clusters). They stay as “cluster (saved)”."
        )
    return get_cut(context)


def find_node(tree: ClusterTree, name: object) -> int:
    if str(name) not in tree.names:
        raise InputError(f"The cluster tree has no node “{name}”.")
    return tree.names.index(str(name))


def with_split(context: StepContext, node: int) -> AnalysisConfig:
    """Return a config in which the children of `node` are clusters.

    If `node` lies within a cluster, its ancestors are split too.
    """
    tree = require_cut(context).tree
    if not (children := tree.children[node]):
        raise NotApplicableError(
            f"Cluster {tree.names[node]} is a leaf of the tree. Recluster its cells to go finer."
        )
    config = _with_state(context, tree.get_cell_mask(node), is_split=True)
    for child in children:
        config = _with_state(context.fork(config=config), tree.get_cell_mask(child), is_split=False)
    return edits.exclude_from_merges(config, tree.get_cell_mask(node))


def with_collapse(context: StepContext, node: int) -> AnalysisConfig:
    """Return a config in which all cells of `node`, which must be split, are one cluster."""
    cut = require_cut(context)
    if cut.tree.assign_clusters(cut.is_split)[node] >= 0:
        raise NotApplicableError(f"Node {cut.tree.names[node]} is not split.")
    return _with_state(context, cut.tree.get_cell_mask(node), is_split=False)


def _with_state(context: StepContext, cells: Mask, *, is_split: bool) -> AnalysisConfig:
    """Split or collapse the node of `cells`.

    Edits that contradict the new state are removed, and one is added only if it is still needed. A
    split that is collapsed again therefore leaves no trace.
    """
    tree, config = get_cut(context).tree, context.config
    node, _ = tree.match_node(cells)
    obsolete = [
        edit
        for edit in get_edits(context)
        if (edit.first_part is None) == is_split and node in list_edited_nodes(context, tree, edit)
    ]
    kept_edits = tuple(edit for edit in config.tree_edits if edit not in obsolete)
    cut = get_cut(context.fork(config=replace(config, tree_edits=kept_edits)))
    node, _ = cut.tree.match_node(cells)  # Without the obsolete edits, its index may differ.
    ancestors, new_edits = cut.tree.get_ancestors(node), []
    # Removed splits may have kept the ancestors split, as they must remain.
    if not is_split and not cut.is_split[ancestors].all():
        new_edits.append(_create_edit(config, cut.tree, ancestors[0], is_split=True))
    if (cut.is_split[[node, *ancestors] if is_split else [node]] != is_split).any():
        new_edits.append(_create_edit(config, cut.tree, node, is_split=is_split))
    return replace(config, tree_edits=(*kept_edits, *new_edits))


def _create_edit(
    config: AnalysisConfig, tree: ClusterTree, node: int, *, is_split: bool
) -> TreeEdit:
    first_part = CellSet(tree.get_cell_mask(tree.children[node][0])) if is_split else None
    return TreeEdit(CellSet(tree.get_cell_mask(node)), first_part, config.focus)


def without_tree_edits(config: AnalysisConfig) -> AnalysisConfig:
    """Return `config` without the splits and collapses of its current focus."""
    other_edits = tuple(edit for edit in config.tree_edits if edit.focus != config.focus)
    return replace(config, tree_edits=other_edits)


def count_unmatched_edits(context: StepContext) -> int:
    """Count the edits whose cells are no longer nearly those of a node."""
    tree = get_cut(context).tree
    return sum(
        match_edit(context, tree, edit)[1] < _MIN_EXACT_JACCARD_INDEX for edit in get_edits(context)
    )


def with_graft(context: StepContext) -> AnalysisConfig:
    """Return the config of all cells, with the current sub-analysis's clusters in its tree."""
    if (focus := context.config.focus) is None:
        raise NotApplicableError("There is no sub-analysis to graft. Recluster some cells first.")
    cut, config = require_cut(context), subanalyses.with_focus(context.config, None)
    whole_resolutions = config.params.rna_resolution, config.params.atac_resolution
    resolutions = (
        cut.tree.split_resolutions * config.params.resolution / context.config.params.resolution
    )
    resolutions = np.where(
        cut.is_split,
        np.minimum(resolutions, min(whole_resolutions) / _RESOLUTION_MARGIN),
        np.maximum(resolutions, max(whole_resolutions) * _RESOLUTION_MARGIN),
    )
    graft = Graft(
        next(kept for kept in config.subanalyses if kept.focus == focus),
        replace(cut.tree, split_resolutions=resolutions),
        min(whole_resolutions),
        _covers_whole_leaves(get_computed_tree(context.fork(config=config)), focus),
    )
    grafts = {other.origin.focus: other for other in config.grafts} | {focus: graft}
    config = replace(
        edits.exclude_from_merges(config, focus.mask),
        grafts=tuple(grafts.values()),
        tree_edits=tuple(edit for edit in config.tree_edits if not _hides_graft(edit, focus)),
        use_saved_clusters=False,
    )
    merges = (replace(merge, focus=None) for merge in edits.get_merges(context.config, "joint"))
    return replace(config, merges=(*config.merges, *merges))


def _covers_whole_leaves(tree: ClusterTree, focus: CellSet) -> bool:
    counts = tree.count_cells(focus.mask)
    return bool(
        np.all((counts == 0) | (counts == tree.sizes), where=np.isnan(tree.split_resolutions))
    )


def _hides_graft(edit: TreeEdit, focus: CellSet) -> bool:
    """Return whether `edit` collapses a node around `focus`, or edits a node within it."""
    overlap = int(np.sum(edit.cells.mask & focus.mask))
    is_around = edit.first_part is None and 2 * overlap > len(focus)
    is_within = edit.first_part is None or overlap == len(edit.cells)
    return edit.focus is None and (is_around or (is_within and 2 * overlap > len(edit.cells)))
