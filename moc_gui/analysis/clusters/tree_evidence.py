"""The evidence on the nodes of the cluster tree, and on their splits.

It depends on a node alone, and not on the cut. A grafted node keeps that of its sub-analysis.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from moc_gui.analysis import interpretation
from moc_gui.analysis.clusters import tree as tree_steps
from moc_gui.analysis.clusters.cell_measures import (
    GroupComparison,
    collect_cell_measures,
    flag_doublet_rows,
    has_many_doublets,
)
from moc_gui.analysis.clusters.verdicts import (
    MIN_SINGLE_SAMPLE_FRACTION,
    Assessment,
    Candidates,
    assess_group,
    find_nearest_group,
)
from moc_gui.data import Indices, Labels, Modality, Points
from moc_gui.data.cluster_tree import ClusterTree
from moc_gui.engine.cluster_edits import Graft
from moc_gui.engine.steps import inner_step
from moc_gui.engine.workspace import Observer, StepContext
from moc_gui.methods.clustering.joint.leaves import MIN_CELLS
from moc_gui.methods.linalg.groups import build_indicator_matrix
from moc_gui.runtime.parallel import parallel_map
from moc_gui.runtime.progress import track_progress

_MAX_MARKER_CELLS = 500
_MAX_MARKER_P = 1e-5
"""After Bonferroni's correction. The parts were chosen to differ, so noise would pass at 0.05."""
_N_MARKERS = 5
_FEATURE_COLUMNS: dict[Modality, str] = {"rna": "genes", "atac": "peaks"}


@dataclass(frozen=True)
class SplitEvidence:
    """How the two children of a node differ."""

    comparison: GroupComparison
    explained_by: tuple[str, ...]
    tested_covariates: tuple[str, ...]
    """Those of `depth`, `cell cycle`, `sample` and `doublets` that the data has."""

    @property
    def is_atac_split(self) -> bool:
        """Whether a gap in ATAC splits cells that are one cluster in RNA, as scMoC looks for."""
        return self.comparison.told_by == "ATAC" and self.comparison.separation.has_gap


@dataclass(frozen=True)
class TreeNode:
    """A node of the tree that was computed under `context`."""

    context: StepContext
    tree: ClusterTree
    index: int

    def assess_cluster(self) -> Assessment:
        return assess_node(self.context, self.tree, self.index)

    def assess_split(self) -> SplitEvidence | None:
        """Compare the two children, or return None if there are none with enough cells."""
        return assess_node_split(self.context, self.tree, self.index)

    def find_markers(self, modality: Modality) -> tuple[list[str], list[str]]:
        """Return the names of the features that are clearly higher in each child."""
        return find_split_markers(self.context, modality, self.tree, self.index)


def locate_node(context: StepContext, tree: ClusterTree, index: int) -> TreeNode:
    """Find the node `index` of `tree` in the analysis that computed it.

    That is a sub-analysis for a grafted node. A node that an edit has changed stays in `tree`.
    """
    config, computed_tree = context.config, tree_steps.get_computed_tree(context)
    if tree == computed_tree:
        return TreeNode(context, tree, index)
    origins = {0: (context, computed_tree)} | {
        offset: (_fork_origin_context(context, graft), graft.tree)
        for offset, graft in tree_steps.number_grafts(
            computed_tree, () if config.focus else config.grafts
        ).items()
    }
    for offset, (origin_context, origin_tree) in origins.items():
        for match in np.flatnonzero(origin_tree.numbers + offset == tree.numbers[index]).tolist():
            old_children, children = origin_tree.children[match], tree.children[index]
            if offset or (
                np.array_equal(
                    origin_tree.numbers[[match, *old_children]], tree.numbers[[index, *children]]
                )
                and origin_tree.sizes[match] == tree.sizes[index]
            ):
                return TreeNode(origin_context, origin_tree, match)
    return TreeNode(context, tree, index)


def _fork_origin_context(context: StepContext, graft: Graft) -> StepContext:
    config = context.config.with_params(**dict(graft.origin.params))
    return context.fork(
        config=replace(config, focus=graft.origin.focus),
        observer=_ProgressObserver(context.observer),
    )


@dataclass(frozen=True)
class _ProgressObserver(Observer):
    """Forwards progress but not the latest config, which would cancel a sub-analysis's steps."""

    observer: Observer

    def on_progress(self, label: str, fraction: float | None) -> None:
        self.observer.on_progress(label, fraction)


def find_atac_splits(context: StepContext, tree: ClusterTree, nodes: list[int]) -> set[int]:
    """Return those of `nodes` whose split only ATAC shows."""
    splits = {
        node: locate_node(context, tree, node).assess_split() for node in track_progress(nodes)
    }
    return {node for node, split in splits.items() if split and split.is_atac_split}


def _get_rows(context: StepContext, tree: ClusterTree, node: int) -> Indices:
    return np.flatnonzero(tree.flag_subtree(node)[locate_rows(context, tree)[0]])


@inner_step
def locate_rows(context: StepContext, tree: ClusterTree) -> tuple[Indices, Points]:
    """Return the leaf of each row of the cell measures, and the centre of each node."""
    measures = collect_cell_measures(context)
    leaves = tree.cell_leaves[measures.cells]
    sums = tree.subtrees @ (
        build_indicator_matrix(leaves, len(tree)) @ measures.embedding.coordinates
    )
    return leaves, sums / tree.sizes.clip(1)[:, None]


@inner_step
def assess_node(context: StepContext, tree: ClusterTree, node: int) -> Assessment:
    """Compare a node with the default clusters, of which its ancestors are split."""
    measures, is_split = collect_cell_measures(context), tree.flag_supported_splits()
    is_within_cluster = node > 0 and not is_split[tree.parents[node]]
    is_split[tree.get_ancestors(node)], is_split[node] = True, False
    candidates = Candidates(
        tree.sizes, locate_rows(context, tree)[1], lambda other: _get_rows(context, tree, other)
    )
    others = [other for other in tree.list_clusters(is_split).tolist() if other != node]
    rows = candidates.get_rows(node)
    nearest = find_nearest_group(measures, rows, candidates, others, is_part=is_within_cluster)
    return assess_group(measures, flag_doublet_rows(context), rows, nearest)


@inner_step
def assess_node_split(context: StepContext, tree: ClusterTree, node: int) -> SplitEvidence | None:
    parts = [_get_rows(context, tree, child) for child in tree.children[node]]
    if min(map(len, parts), default=0) < MIN_CELLS:
        return None
    measures, is_doublet = collect_cell_measures(context), flag_doublet_rows(context)
    comparison = measures.compare_groups(*parts)
    explanations = [comparison.covariate] * bool(comparison.covariate)
    # The fraction of each part that its samples would assign correctly, averaged over the parts.
    counts = np.array([measures.samples.select_cells(rows).get_sizes() for rows in parts])
    fractions = counts / counts.sum(axis=1, keepdims=True)
    is_testable = min(map(len, parts)) >= 2 * np.count_nonzero(counts.sum(axis=0))
    if is_testable and fractions.max(axis=0).sum() / 2 >= MIN_SINGLE_SAMPLE_FRACTION:
        explanations.append("sample")
    if is_doublet is not None:
        low, high = sorted(is_doublet[rows].mean() for rows in parts)
        explanations += ["doublets"] * int(has_many_doublets(high, low))
    is_tested = {
        "depth": True,
        "cell cycle": bool(measures.phase_expression),
        "sample": is_testable and np.count_nonzero(measures.samples.get_sizes()) > 1,
        "doublets": is_doublet is not None,
    }
    return SplitEvidence(comparison, tuple(explanations), tuple(filter(is_tested.get, is_tested)))


@inner_step
def find_split_markers(
    context: StepContext, modality: Modality, tree: ClusterTree, node: int
) -> tuple[list[str], list[str]]:
    cells, codes = collect_cell_measures(context).cells, np.full(len(context.cells), -1, np.int32)
    for code, child in enumerate(tree.children[node]):
        codes[cells[_get_rows(context, tree, child)[:_MAX_MARKER_CELLS]]] = code
    contrast = interpretation.Contrast(Labels(codes, ("first", "second")), labelled_only=True)
    table = interpretation.find_cell_level_markers.function(context, modality, contrast)
    table = table[table["p_adjusted"] < _MAX_MARKER_P]
    first, second = (
        interpretation.select_top_markers(table, name, _N_MARKERS)["feature"].tolist()
        for name in contrast.groups.names
    )
    return first, second


def build_tree_table(
    context: StepContext, cut: tree_steps.TreeCut, *, evidence: bool
) -> pd.DataFrame:
    """Build the table that `Analysis.get_cluster_tree` describes."""
    tree = cut.tree
    table = pd.DataFrame(
        {
            "node": tree.names,
            "parent": np.array([*tree.names, ""], object)[tree.parents],
            "cell_count": tree.sizes,
            "split_resolution": tree.split_resolutions,
            "is_cluster": np.isin(np.arange(len(tree)), cut.clusters),
            "strength": tree.strengths,
        }
    )
    if not evidence:
        return table
    nodes = (locate_node(context, tree, index) for index in range(len(tree)))
    details = pd.DataFrame(parallel_map(_describe_node, nodes))
    text_columns = details.columns.difference(["separation"])
    return table.join(details.fillna(dict.fromkeys(text_columns, "")))


def _describe_node(node: TreeNode) -> dict[str, object]:
    row: dict[str, object] = {"verdict": node.assess_cluster().verdict}
    if split := node.assess_split():
        row |= {
            "separation": split.comparison.separation.d_prime,
            "gap": bool(split.comparison.separation.has_gap),
            "told_by": describe_support(node, split),
            "atac_split": bool(split.is_atac_split),
            "explained_by": ", ".join(split.explained_by),
        }
        for modality in node.context.workspace.modalities:
            for side, names in zip(("first", "second"), node.find_markers(modality), strict=True):
                row[f"{side}_{_FEATURE_COLUMNS[modality]}"] = " ".join(names)
    return row


def describe_support(node: TreeNode, split: SplitEvidence) -> str:
    """Return `told_by`, but `neither` without a gap or a marker, as noise would also have a d′."""
    modalities = node.context.workspace.modalities
    separation = split.comparison.separation
    is_supported = separation.has_gap or (
        separation.exceeds_noise
        and any(any(node.find_markers(modality)) for modality in modalities)
    )
    return split.comparison.told_by if is_supported else "neither"
