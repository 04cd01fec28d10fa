"""Clustering accuracy benchmarks."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import adjusted_rand_score

import moc_gui
from benchmarks import published_types
from benchmarks.harness import PEERS, print_header, print_row
from tests.support import SHARED_DIRECTORY, count_split_clusters, make_analysis, make_step_context

_CLUSTER_COLUMNS = ("cluster", "scmoc", "rna_cluster", "scmoc_published")
_BRAIN_DIRECTORY = SHARED_DIRECTORY / "data/snare_brain"


def compare_with_peers(harness):
    published_types.compare_with_peers(harness)
    print()
    published_types.measure_robustness(harness)
    print()
    _score_simulated_types(harness)


def _score_simulated_types(harness):
    print_header("Data", "Score", *(f"`{name}`" for name in _CLUSTER_COLUMNS), *PEERS)
    for scenario in ("flat", "faint", "hidden"):
        directories = [harness.simulate_scenario(scenario, seed=harness.seed + n) for n in range(5)]
        tables = [
            moc_gui.open_data(directory).labels(["truth", *_CLUSTER_COLUMNS])
            for directory in directories
        ]
        scores = np.array(
            [
                [adjusted_rand_score(table["truth"], table[name]) for name in _CLUSTER_COLUMNS]
                for table in tables
            ]
        )
        first_table = _add_peer_labels(harness, directories[0], tables[0])
        print_row(
            f"`{scenario}`",
            "ARI, one seed",
            *_score_columns(first_table, "truth", adjusted_rand_score),
        )
        print_row("", "ARI, lowest of 5", *map(float, scores.min(axis=0)), *[""] * len(PEERS))


def _add_peer_labels(harness, directory, table):
    results = {name: harness.run_peer(name, directory) for name in PEERS}
    return table.assign(
        **{
            name: table["barcode"].map(result[2]).fillna("")
            for name, result in results.items()
            if result
        }
    )


def _score_columns(table, truth_column, score_function):
    return [
        float(score_function(table[truth_column], table[name])) if name in table else ""
        for name in (*_CLUSTER_COLUMNS, *PEERS)
    ]


def measure_false_splits(harness):
    """Measure the fraction of RNA clusters that are split where no split is real, over 10 seeds."""
    brain = make_step_context(moc_gui.open_data(_BRAIN_DIRECTORY)).data
    settings = [(mode, k) for mode in ("rna", "self", "cluster") for k in (5, 10, 50)] + [
        ("none", 50)
    ]
    counts = np.zeros((len(settings), 2, 2, 2))
    for seed in range(10):
        order = np.random.default_rng(harness.seed + seed).permutation(len(brain.cells))
        shuffled = make_analysis(
            replace(brain, atac=replace(brain.atac, counts=brain.atac.counts.select_cells(order)))
        )
        for index, analysis in enumerate(
            (
                shuffled,
                moc_gui.open_data(harness.simulate_scenario("flat", seed=harness.seed + seed)),
            )
        ):
            for setting_counts, (mode, k) in zip(counts, settings, strict=True):
                varied = analysis.with_params(imputation=mode, k=k)
                setting_counts[index] += [
                    count_split_clusters(varied, name) for name in ("scmoc", "scmoc_published")
                ]
    print_header("Imputation", "k", "Shuffled `snare_brain`", "published", "`flat`", "published")
    for setting_counts, setting in zip(counts, settings, strict=True):
        print_row(
            *setting, *(f"{split / total:.1%}" for split, total in setting_counts.reshape(-1, 2))
        )


def measure_downsampling(harness):
    print_header(
        "Data",
        "Counts kept",
        "ARI with RNA",
        "ARI with full data",
        "Neighbours kept",
        "Silhouette",
        "RMSE",
    )
    for name, directory in (
        ("tenx", harness.simulate_scenario("tenx")),
        ("snare_brain", _BRAIN_DIRECTORY),
    ):
        for fraction, pair in (
            moc_gui.open_data(directory).downsampling().groupby("fraction", sort=False)
        ):
            metrics = ("ari_with_rna", "ari_with_full", "neighbour_jaccard", "silhouette", "rmse")
            print_row(
                f"`{name}`",
                f"{fraction:.0%}",
                *("{:.2f} / {:.2f}".format(*pair[metric]) for metric in metrics),
            )
