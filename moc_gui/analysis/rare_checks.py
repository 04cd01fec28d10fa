"""Checks of rare groups: their node in the tree, ATAC support, doublets and dying cells."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from moc_gui.analysis import columns, quality
from moc_gui.analysis.clusters import notes, tree
from moc_gui.analysis.clusters.doublet_scores import flag_likely_doublets
from moc_gui.analysis.rare import ranked_groups
from moc_gui.data import Bicluster, Indices, Labels
from moc_gui.data.cluster_tree import ClusterTree
from moc_gui.engine.steps import inner_step, step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering.splits.permutation_test import SimilarityOperator
from moc_gui.methods.linalg.normalised import extract_csc
from moc_gui.methods.rare.overlap import DUPLICATE_JACCARD
from moc_gui.methods.rare.search_space import BACKGROUND_CELLS
from moc_gui.runtime.parallel import parallel_map

_DOUBLET_WARNING, _DYING_WARNING = "doublets?", "dying?"
_MIN_DOUBLET_FRACTION = 0.5
"""Higher than for a cluster, because simulated doublets concentrate around any very small type."""
_MIN_DYING_MITO_PERCENT, _MIN_DYING_MITO_RATIO = 10.0, 2.0
"""Thresholds on a group's median mitochondrial percentage: absolute, and relative to all cells."""


def iter_check_tables(context: StepContext, groups: Sequence[Bicluster]) -> Iterator[pd.DataFrame]:
    """Yield a table with one row per group, each time with more columns, the fastest first.

    The slow checks read each group's `identity`, so κ and μ do not repeat them for the ranked list.
    """
    clusters, cluster_tree = columns.get_labelling(context, columns.CLUSTER), tree.get_tree(context)
    table = pd.DataFrame(
        [_locate_cells(clusters, cluster_tree, group.cells) for group in groups],
        columns=["tree", "node", "cluster", "cluster_share"],
    )
    yield table
    if notes.get_atac_verdict(context) == "signal":
        z = np.array(
            compute_rare_atac_scores(context, tuple(group.identity.tobytes() for group in groups))
        )
        verdicts = np.where(z >= context.params.min_z, "yes", np.where(np.isnan(z), "", "no"))
        yield (table := table.assign(atac=verdicts, atac_z=z))
    kept, warnings = quality.get_kept_mask(context), np.full(len(groups), "")
    if context.data["rna"].scale != "logged":
        is_doublet = flag_likely_doublets(context)
        fractions = [
            is_doublet[group.identity].sum() / max(1, kept[group.identity].sum())
            for group in groups
        ]
        table = table.assign(doublet_share=fractions)
        warnings = np.where(table["doublet_share"] >= _MIN_DOUBLET_FRACTION, _DOUBLET_WARNING, "")
    if (mito := quality.get_cell_metrics(context, "rna").get("mito")) is not None:
        table = table.assign(mito=[np.median(mito.to_numpy()[group.identity]) for group in groups])
        threshold = max(_MIN_DYING_MITO_PERCENT, _MIN_DYING_MITO_RATIO * mito[kept].median())
        warnings = np.where(table["mito"] >= threshold, _DYING_WARNING, warnings)
    yield table.assign(warning=warnings)


def _locate_cells(
    clusters: Labels, cluster_tree: ClusterTree, cells: Indices
) -> tuple[str, str, str, float]:
    """Return the relation of `cells` to the tree, their node, and their cluster with its fraction.

    The cluster has over half of those that are clustered. The fraction is relative to its size.
    """
    mask = np.zeros(len(clusters.codes), bool)
    mask[cells] = True
    node, jaccard_index = cluster_tree.match_node(mask)
    node_name = cluster_tree.names[node] * (jaccard_index > DUPLICATE_JACCARD)
    sizes = clusters.select_cells(cells).get_sizes()
    if 2 * sizes.max(initial=0) <= sizes.sum():
        return "node" if node_name else "across", node_name, "several" * bool(sizes.any()), np.nan
    cluster = sizes.argmax()
    share = sizes[cluster] / clusters.get_sizes()[cluster]
    return "node" if node_name else "within", node_name, clusters.names[cluster], share


@step("Checking rare groups in ATAC")
def compute_rare_atac_scores(context: StepContext, groups: tuple[bytes, ...]) -> list[float]:
    """Compute `compute_rare_atac_z` for each of `groups` in parallel."""
    # Compute the shared steps before the threads start, so that each is reported and run once.
    ranked_groups.build_unrestricted_space(context)
    quality.select_usable_features(context, "atac")
    return parallel_map(lambda cells: compute_rare_atac_z(context, cells), groups)


@inner_step
def compute_rare_atac_z(context: StepContext, packed_cells: bytes) -> float:
    """Compute the z-score of a group's measured ATAC against that of its nearest cells.

    `packed_cells` holds the cell indices as bytes, so that they can be a cache key.
    """
    space = ranked_groups.build_unrestricted_space(context)
    rows = space.model.rows
    inside = np.isin(rows, np.frombuffer(packed_cells, np.intp))
    if len(group_cells := np.flatnonzero(inside)) < 2 or inside.all():
        return np.nan
    rng = np.random.default_rng(context.params.seed)
    cells = np.r_[group_cells[:BACKGROUND_CELLS], space.select_background(group_cells)]
    peaks = quality.select_usable_features(context, "atac")
    counts = extract_csc(context.data["atac"].counts, rows[cells], peaks)
    similarity = SimilarityOperator.from_counts(
        counts, quality.get_samples(context).codes[rows[cells]]
    )
    return similarity.compute_split_z(inside[cells], ~inside[cells], rng)
