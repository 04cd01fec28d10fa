"""Cluster stability under subsampling of the cells."""

from contextvars import copy_context

import numpy as np

from moc_gui.analysis import columns, quality
from moc_gui.analysis.clusters import joint, tree
from moc_gui.analysis.clusters.edits import with_dropped_cells
from moc_gui.data import Array, Labels
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import Observer, StepContext, StoredResult, Workspace
from moc_gui.methods.clustering.metrics import compute_best_jaccard
from moc_gui.runtime.progress import report_progress, suppress_progress, track_progress

RERUN_COUNT = 3
EXCLUDED_FRACTION = 0.2
MAX_REFITTED_CELLS = 20_000
"""Above this, a fifth of the cells barely changes the components, so a tree's reruns reuse them."""


def compute_cluster_stability(context: StepContext, column_name: str) -> Array:
    """Compute each cluster's best Jaccard index with a cluster of each rerun, averaged over reruns.

    References
    ----------
    Hennig (2007), Cluster-wise assessment of cluster stability, doi:10.1016/j.csda.2006.11.025
    """
    labels = columns.get_labelling(context, column_name)
    rerun_labellings = (
        columns.apply_merges(context, column_name, rerun_labels)
        for rerun_labels in recluster_subsamples(context, column_name)
    )
    jaccard_indices = np.ma.masked_invalid(
        [compute_best_jaccard(labels, rerun_labels) for rerun_labels in rerun_labellings]
    )
    stability, config = jaccard_indices.mean(axis=0).filled(np.nan), context.config
    if _is_tree_cut(context, column_name) and not config.focus:
        for graft in config.grafts:  # A rerun does not recompute a graft, so it tests nothing.
            grafted_counts = labels.select_cells(graft.tree.cell_leaves >= 0).get_sizes()
            stability[2 * grafted_counts > labels.get_sizes()] = np.nan
    return stability


@step("Reclustering subsamples of the cells")
def recluster_subsamples(context: StepContext, column_name: str) -> tuple[Labels, ...]:
    """Recompute `column_name`, each time without a different fifth of the cells."""
    compute_labels = columns.get_computed_columns(context)[column_name].result
    compute_labels(context)  # Record the labelling's dependencies as this step's.
    shuffled_indices = np.random.default_rng(context.params.seed).permutation(
        quality.get_kept_indices(context)
    )
    n_excluded = int(EXCLUDED_FRACTION * len(shuffled_indices))
    reuses_components = (
        _is_tree_cut(context, column_name) and len(shuffled_indices) > MAX_REFITTED_CELLS
    )

    def run_subsample(rerun: int) -> Labels:
        is_excluded = np.zeros(len(context.cells), bool)
        is_excluded[shuffled_indices[rerun * n_excluded : (rerun + 1) * n_excluded]] = True
        # A separate workspace keeps these intermediates from evicting the user's cached results.
        workspace = Workspace.from_dataset(context.data)
        if reuses_components:
            subsample_tree = joint.compute_subsample_tree(context, is_excluded)
            workspace.stored_results.append(
                StoredResult(tree.get_computed_tree.name, subsample_tree, {})
            )
        config = with_dropped_cells(context.config, is_excluded)
        labels = compute_labels(workspace.create_context(config, _CancellationObserver()))
        assert isinstance(labels, Labels)
        return labels

    return tuple(map(run_subsample, track_progress(range(RERUN_COUNT))))


def _is_tree_cut(context: StepContext, column_name: str) -> bool:
    return column_name == columns.CLUSTER and context.params.method == "joint"


class _CancellationObserver(Observer):
    """Forward a nested analysis's progress reports to the enclosing step, which may cancel it."""

    def __init__(self) -> None:
        with suppress_progress():
            self._outer_context = copy_context()

    def on_progress(self, label: str, fraction: float | None) -> None:
        self._outer_context.copy().run(report_progress)
