"""Agreement of the default clusters with published cell types, and their robustness."""

from unittest.mock import patch

import numpy as np
from sklearn.metrics import adjusted_rand_score

import moc_gui
from benchmarks.harness import print_header, print_row
from moc_gui.analysis.clusters import joint
from moc_gui.analysis.clusters.labellings import get_clusters
from moc_gui.analysis.quality import get_samples
from moc_gui.methods.clustering.joint import leaves
from moc_gui.methods.clustering.louvain import find_louvain_communities
from tests.support import (
    SHARED_DIRECTORY,
    load_shared_tool,
    make_analysis,
    make_dataset,
    make_step_context,
    with_shuffled_atac,
)

_REFERENCE_BY_SCORE = {
    "ARI": "peer",
    "type F1": "peer",
    "best ARI": "oracle",
    "any-level F1": "oracle",
}


def compare_with_peers(harness):
    """Print the scorecard, with the means by the origin of the labels and by the tuning half."""
    scorecard = load_shared_tool("scorecard")
    table = scorecard["build_table"](
        scorecard["list_sets_by_label_origin"](harness.directory), SHARED_DIRECTORY / "reference"
    )
    print_header("Data", "Half", "Types", "Clusters", *_REFERENCE_BY_SCORE)
    halves = np.resize(["first", "second"], len(table))
    for ((_, name), row), half in zip(table.iterrows(), halves, strict=True):
        print_row(f"`{name}`", half, int(row["types"]), int(row["clusters"]), *_format_scores(row))
    for origin in ("author", "experiment"):
        is_origin = table.index.get_level_values("labels") == origin
        for half in ("first", "second", "both"):
            means = table[is_origin & ((halves == half) | (half == "both"))].mean()
            print_row(f"Mean, {origin}", half, "", "", *_format_scores(means))


def _format_scores(row):
    return [
        f"**{row[score]:.2f}** / {row[f'{source} {score}']:.2f}"
        for score, source in _REFERENCE_BY_SCORE.items()
    ]


def measure_robustness(harness):
    """Measure the ARI of the clusters before and after perturbations that should not matter."""
    rng = np.random.default_rng(harness.seed)
    print_header(
        "Data", "ATAC's ratio", "Weight", "Aligned",
        "Seed and order", "Other starts", "90% of the cells", "ATAC shuffled",
    )  # fmt: skip
    for directory in load_shared_tool("scorecard")["usual_sets"](harness.directory):
        context = make_step_context(moc_gui.open_data(directory))
        order, is_paired = rng.permutation(len(context.cells)), len(context.data.modalities) == 2
        subsample, baseline = (
            order[: len(order) * 9 // 10],
            _compute_clusters(_subset_dataset(context)),
        )
        signal = joint.assess_atac_signal(context) if is_paired else None
        print_row(
            f"`{directory.stem}`",
            *((f"{signal.snr:.1f}", f"{signal.weight:.2f}") if is_paired else ("", "")),
            "yes" if joint.is_aligned(context) else "no",
            _compute_ari(
                baseline[order], _compute_clusters(_subset_dataset(context, order), seed=1)
            ),
            min(
                _compute_ari(baseline, _cluster_with_overclustering_seed(context, seed))
                for seed in (1, 2, 3)
            ),
            _compute_ari(
                baseline[subsample], _compute_clusters(_subset_dataset(context, subsample))
            ),
            _compare_shuffled_atac_with_rna(context, np.flatnonzero(baseline >= 0))
            if is_paired
            else "",
        )


def _subset_dataset(context, rows=slice(None), modalities=None):
    counts = {
        modality: context.data[modality].counts[rows]
        for modality in modalities or context.data.modalities
    }
    return make_dataset(**counts, samples=get_samples(context).codes[rows])


def _compute_clusters(dataset, **params):
    return get_clusters(make_step_context(make_analysis(dataset, **params))).codes


def _cluster_with_overclustering_seed(context, seed):
    with patch.object(
        leaves,
        "find_louvain_communities",
        lambda graph, resolution, **_: find_louvain_communities(graph, resolution, seed),
    ):
        return _compute_clusters(_subset_dataset(context))


def _compare_shuffled_atac_with_rna(context, kept_indices):
    shuffled, rna = (
        with_shuffled_atac(_subset_dataset(context, kept_indices)),
        _subset_dataset(context, kept_indices, ["rna"]),
    )
    return _compute_ari(_compute_clusters(shuffled, qc=False), _compute_clusters(rna, qc=False))


def _compute_ari(first, second):
    is_labelled = (first >= 0) & (second >= 0)
    return adjusted_rand_score(first[is_labelled], second[is_labelled])
