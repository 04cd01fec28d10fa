"""The table of evidence for the groups of any labelling."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from moc_gui.analysis.clusters import edits, labellings, tree_evidence
from moc_gui.analysis.clusters.cell_measures import collect_cell_measures, flag_doublet_rows
from moc_gui.analysis.clusters.tree import get_tree, get_tree_clusters
from moc_gui.analysis.clusters.verdicts import (
    Assessment,
    Candidates,
    assess_group,
    find_nearest_group,
)
from moc_gui.data import Array, Indices, Labels
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering.splits.separation import Separation
from moc_gui.methods.linalg.groups import compute_group_means
from moc_gui.runtime.errors import NotApplicableError
from moc_gui.runtime.parallel import parallel_map
from moc_gui.runtime.progress import report_progress

_MAX_GROUPS = 300
"""The limit for a labelling that is not a cut of the tree."""


@dataclass(frozen=True)
class ClusterEvidence:
    """Quality measures of the groups of `labels`, as defined in docs/evidence.md."""

    labels: Labels
    table: pd.DataFrame
    """One row per group of `labels`."""
    separations: dict[str, Separation]
    """Each group's separation from its nearest group, by group name."""

    def with_stability(self, stability: Array) -> ClusterEvidence:
        return replace(self, table=self.table.assign(stability=stability))


def compute_cluster_evidence(context: StepContext, labels: Labels) -> ClusterEvidence:
    """Compute every measure of the groups of `labels` except stability, which is left NaN."""
    node_assessments = _assess_tree_nodes(context, labels)
    other_names = tuple(name for name in labels.names if name not in node_assessments)
    assessments = node_assessments
    if other_names or not labels.names:
        assessments |= assess_groups(context, labels, other_names)
    rows, separations = [], {}
    for name, size in zip(labels.names, labels.get_sizes(), strict=True):
        assessment, nearest = assessments[name], ""
        if assessment.comparison:
            separations[name] = assessment.comparison.separation
            nearest = labels.names[
                labels.select_cells(assessment.nearest_cells).get_sizes().argmax()
            ]
        leading = {"cluster": name, "cells": size, "verdict": "", "nearest": nearest}
        rows.append(leading | assessment.measures)
    return ClusterEvidence(labels, pd.DataFrame(rows), separations)


def _assess_tree_nodes(context: StepContext, labels: Labels) -> dict[str, Assessment]:
    """Assess the groups that are nodes of the tree, if `labels` are its clusters."""
    if context.params.method != "joint" or labellings.shows_saved_clusters(context):
        return {}
    if labels != edits.apply_merges(context.config, "joint", get_tree_clusters(context)):
        return {}
    tree, names, assessments = get_tree(context), set(labels.names), {}
    for index, name in enumerate(tree.names):
        if name in names:
            report_progress()
            assessments[name] = tree_evidence.locate_node(context, tree, index).assess_cluster()
    return assessments


@step("Computing cluster evidence")
def assess_groups(
    context: StepContext, labels: Labels, names: tuple[str, ...]
) -> dict[str, Assessment]:
    """Assess the groups `names`, each against the other groups of `labels`."""
    measures, is_doublet = collect_cell_measures(context), flag_doublet_rows(context)
    codes = [labels.names.index(name) for name in names]
    return {
        name: assess_group(measures, is_doublet, *pair)
        for name, pair in zip(names, _pair_with_nearest(context, labels, codes), strict=True)
    }


@step("Looking for gaps between clusters")
def flag_distinct_clusters(context: StepContext, labels: Labels) -> Array:
    """Flag the groups with a gap to their nearest group, without computing the other measures."""
    measures = collect_cell_measures(context)
    return np.array(
        [
            nearest is not None and measures.compare_groups(rows, nearest).separation.has_gap
            for rows, nearest in _pair_with_nearest(context, labels, list(range(len(labels.names))))
        ]
    )


def _pair_with_nearest(
    context: StepContext, labels: Labels, codes: list[int]
) -> list[tuple[Indices, Indices | None]]:
    """Return the rows of each group in `codes`, and those of its nearest group."""
    if not codes or len(codes) > _MAX_GROUPS:
        raise NotApplicableError(
            f"Cluster evidence requires 1 to {_MAX_GROUPS} groups, but the labelling has "
            f"{len(labels.names):,}."
        )
    measures, n_groups = collect_cell_measures(context), len(labels.names)
    row_labels = labels.select_cells(measures.cells)
    candidates = Candidates(
        row_labels.get_sizes(),
        compute_group_means(measures.embedding.coordinates, row_labels.codes, n_groups),
        lambda code: np.flatnonzero(row_labels.codes == code),
    )

    def pair_group(code: int) -> tuple[Indices, Indices | None]:
        rows, others = candidates.get_rows(code), [i for i in range(n_groups) if i != code]
        return rows, find_nearest_group(measures, rows, candidates, others)

    return parallel_map(pair_group, codes)
