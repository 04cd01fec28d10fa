"""The clusterings as stored results, named after their output columns."""

from collections.abc import Collection
from dataclasses import replace

from moc_gui.analysis.clusters import joint, tree
from moc_gui.analysis.clusters import scmoc as scmoc_steps
from moc_gui.data import Clustering, Labels, Split
from moc_gui.engine.results import Result
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.runtime.parallel import run_in_background

_MAX_CONCURRENT_CELLS = 150_000
"""Above this, the memory cost of running both methods at once outweighs the time saved."""


@step("Checking that RNA and ATAC are paired")
def compute_scmoc_clustering(context: StepContext) -> Clustering:
    """Return scMoC's confirmed splits, or none if ATAC is unrelated to the same cells' RNA.

    Each RNA cluster then contains a random sample of every ATAC state, and is split by all of them.
    """
    clustering = scmoc_steps.compute_confirmed_clustering(context)
    has_splits = any(split.accepted for split in clustering.splits)
    if not has_splits or joint.assess_atac_signal(context).verdict != "unpaired":
        return clustering
    remark = "ATAC does not differ even between the RNA clusters. The cells may be mispaired."
    splits = (
        replace(split, parts=(split.parent,), accepted=False, remark=remark)
        for split in clustering.splits
    )
    return Clustering(get_rna_clusters(context), tuple(splits))


get_scmoc_clusters = Result("scmoc", lambda context: compute_scmoc_clustering(context).labels)
get_rna_clusters = Result(
    "rna_cluster", lambda context: scmoc_steps.compute_louvain_clusters(context, scmoc_steps.RNA)
)
get_atac_clusters = Result(
    "atac_cluster",
    lambda context: scmoc_steps.compute_louvain_clusters(
        context, scmoc_steps.get_atac_space(context.workspace.modalities)
    ),
)
get_published_scmoc_clusters = Result("scmoc_published", scmoc_steps.compute_published_clustering)
get_scmoc_splits = Result("splits", lambda context: compute_scmoc_clustering(context).splits)
"""The test results of the accepted and rejected splits of the `scmoc` clustering."""


def _get_method_clusters(context: StepContext) -> Labels:
    """Return the clusters of the method that `params.method` selects."""
    if context.params.method == "joint":
        return tree.get_tree_clusters(context)
    is_published = context.params.method == "scmoc_published"
    if is_published and len(context.workspace.modalities) == 2:
        return get_published_scmoc_clusters(context)
    return get_scmoc_clusters(context)


def get_method_splits(context: StepContext) -> tuple[Split, ...]:
    """Return the tests of the selected method's splits of RNA clusters, if it has any."""
    return get_scmoc_splits(context) if context.params.method == "scmoc" else ()


get_clusters = Result("cluster", _get_method_clusters)


def shows_saved_clusters(context: StepContext) -> bool:
    """Return whether the clusters are those of a project from before the cluster tree."""
    stored = get_clusters.find_stored(context)
    return stored is not None and "use_saved_clusters" in stored.dependencies


def compute_both_methods(context: StepContext, column_names: Collection[str]) -> None:
    """Compute both clusterings concurrently, because each often leaves a core idle.

    This does nothing unless both are among `column_names` and neither is available yet, or above
    `_MAX_CONCURRENT_CELLS` cells.
    """
    if len(context.cells) <= _MAX_CONCURRENT_CELLS and all(
        result.name in column_names and result.peek(context) is None
        for result in (get_clusters, get_scmoc_clusters)
    ):
        with run_in_background(lambda: get_scmoc_clusters(context.fork())):
            get_clusters(context)
