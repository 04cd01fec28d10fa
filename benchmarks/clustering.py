"""Time from counts to labels: against peer tools, and as a function of data size."""

import os

import anndata
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import moc_gui
from benchmarks import window
from benchmarks.harness import PEERS, print_header, print_row
from moc_gui.analysis.clusters import scmoc
from tests.support import make_step_context

_COLUMN_OPTIONS = {"`cluster` alone": ("--columns", "cluster"), "all columns": ("--no-umap",)}


def compare_with_peers(harness):
    """Compare with scranpy on RNA alone, and with the peers for paired data on both modalities."""
    titles = "Counts to labels (s)", "Whole process (s)", "Peak GB", "Times ours"
    print_header("Simulation", "Program", *titles)
    for scenario, file_name, peers in (
        ("snare", "rna.h5ad", ["scranpy"]),
        ("large", "rna.h5ad", ["scranpy"]),
        ("scicar", "", PEERS),
        ("tenx", "", PEERS),
        ("snare", "", PEERS),
        ("large", "", PEERS[:1]),
    ):
        directory, title = harness.simulate_scenario(scenario), f"{scenario} {file_name}"
        our_seconds = []
        for name, options in _COLUMN_OPTIONS.items():
            process, seconds = harness.run_cli("cluster", directory / file_name, *options)
            our_seconds.append(seconds)
            print_row(title, name, seconds, process.seconds, process.peak_gigabytes, "")
        for name in peers:
            if result := harness.run_peer(name, directory):
                process, seconds, _ = result
                ratios = "; ".join(f"{seconds / ours:.1f}" for ours in our_seconds)
                print_row(title, name, seconds, process.seconds, process.peak_gigabytes, ratios)


def measure_atlas(harness):
    """Cluster a million cells, again with half of the counts on disk, then open the project."""
    directory, project = harness.simulate_atlas(), harness.directory / "atlas.moc"
    files = (directory / f"part{part}/rna.h5ad" for part in range(1, 11))
    truth = pd.concat([anndata.read_h5ad(file, backed="r").obs["truth"] for file in files])
    print_header("A million cells", "Whole process (s)", "Counts to labels (s)", "Peak GB", "ARI")
    for name, arguments, environment in (
        *((name, options, {}) for name, options in _COLUMN_OPTIONS.items()),
        (
            "With UMAPs and a project, given 8 GB",
            ["--project", project],
            {"MOC_GUI_MEMORY_GB": "8"},
        ),
    ):
        process, seconds = harness.run_cli(
            "cluster", directory, *arguments, env=os.environ | environment
        )
        labels = pd.read_csv(harness.directory / "out.csv", index_col=0, dtype=str)[
            "cluster"
        ].dropna()
        ari = adjusted_rand_score(truth[labels.index], labels)
        print_row(name, process.seconds, seconds, process.peak_gigabytes, f"{ari:.4f}")
    print()
    window.measure_large_project(harness, project)


def measure_scaling(harness):
    print_header("Cells", "Counts to labels (s)", "Peak GB", "Neighbour recall, RNA", "ATAC")
    for n_cells, directory in harness.simulate_sizes().items():
        process, seconds = harness.run_cli("cluster", directory, "--no-umap")
        context = make_step_context(moc_gui.open_data(directory))
        print_row(
            f"{n_cells:,}",
            seconds,
            process.peak_gigabytes,
            _compute_neighbour_recall(context, scmoc.RNA),
            _compute_neighbour_recall(context, scmoc.IMPUTED_ATAC),
        )


def _compute_neighbour_recall(context, space):
    embedding, knn_indices = (
        scmoc.get_embedding(context, space),
        scmoc.get_neighbours(context, space, 50).indices,
    )
    sample = np.random.default_rng(1).choice(len(embedding), 500, replace=False)
    exact_indices = np.argpartition(cdist(embedding[sample], embedding), 50)[:, :50]
    return float(
        np.mean(
            [np.isin(a, b).mean() for a, b in zip(exact_indices, knn_indices[sample], strict=True)]
        )
    )
