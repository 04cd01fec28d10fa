"""Rare group benchmarks: published types, null data, the authors' solver, and scaling."""

import json
import runpy
import sys
from dataclasses import replace
from itertools import pairwise
from unittest.mock import patch

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp

import moc_gui
from benchmarks.harness import measure_seconds, print_header, print_row
from moc_gui.analysis.rare.sccross import find_rare_groups
from tests.io.writers import write_lines
from tests.support import (
    SHARED_DIRECTORY,
    compute_f1,
    load_shared_tool,
    make_analysis,
    make_dataset,
)


def measure_speed(harness):
    print_header("Run", "Objective", "Authors'", "Seconds", "Authors'", "Times faster")
    for name in ("baron_mouse", "kang_ctrl_stim"):
        reference, excluded = (
            json.loads((SHARED_DIRECTORY / f"reference/sccross/{name}.json").read_text()),
            [],
        )
        for number, reference_group in enumerate(reference["biclusters"], 1):
            options = ["--no-qc", "--set", "rare_method=sccross", "--n", 1]
            options += ["--kappa", reference["kappa"]]
            options += [
                "--exclude-cells",
                write_lines(harness.directory / "excluded.txt", excluded),
            ]
            _, seconds = harness.run_cli(
                "rare", SHARED_DIRECTORY / "data" / name, *options, output_name="rare.json"
            )
            actual_group = json.loads((harness.directory / "rare.json").read_text())["biclusters"][
                0
            ]
            objectives = (
                f"{bicluster['objective']:.1f}" for bicluster in (actual_group, reference_group)
            )
            print_row(
                f"`{name}` {number}",
                *objectives,
                seconds,
                reference_group["seconds"],
                round(reference_group["seconds"] / seconds),
            )
            excluded += reference_group["cells"]
    print()
    print_header("Cells × 30,000 genes", "Planted groups found", "List (s)", "New κ (s)")
    moc_gui.open_data(demo=True).rare()
    for n_cells in (10_000, 100_000):
        dataset, planted = simulate_rare_groups(harness, n_cells)
        context = make_analysis(dataset, n=50).project.create_context()
        seconds = measure_seconds(lambda context=context: find_rare_groups(context))
        biclusters = find_rare_groups(context).biclusters
        n_recovered = sum(
            any(compute_f1(group.cells, true_cells) > 0.9 for group in biclusters)
            for true_cells in planted
        )
        new_kappa_seconds = measure_seconds(
            lambda context=context: find_rare_groups(context.with_params(kappa=0.02, n=20))
        )
        print_row(f"{n_cells:,}", f"{n_recovered} of {len(planted)}", seconds, new_kappa_seconds)


def simulate_rare_groups(harness, n_cells):
    """Simulate `large` in 8 samples, with 12 groups of 10 to 200 cells and 20 genes each."""
    tool, rng = load_shared_tool("simulate"), np.random.default_rng(harness.seed)
    scenario = replace(tool["SCENARIOS"]["large"], cells=n_cells, peaks=10, atac_depth=1)
    counts = tool["simulate"](scenario, harness.seed)[0].X
    marker_genes = rng.permutation(np.argsort(counts.getnnz(axis=0))[:5000])[:240].reshape(12, 20)
    ends = np.geomspace(10, 200, 12).astype(int).cumsum()
    planted = np.split(rng.permutation(n_cells), ends)[:-1]
    rows = np.concatenate([indices.repeat(20) for indices in planted])
    genes = np.concatenate(
        [
            np.tile(indices, len(group_cells))
            for indices, group_cells in zip(marker_genes, planted, strict=True)
        ]
    )
    counts = counts + sp.csr_matrix((rng.poisson(4, len(rows)), (rows, genes)), counts.shape)
    return make_dataset(counts, samples=rng.integers(8, size=n_cells)), planted


def measure_published_types(harness):
    """Measure the scorecard's rare F1, and how many groups recur after reordering the cells."""
    tool, scores = load_shared_tool("scorecard"), []
    print_header("Data set", "Each rare type's F1", "Mean", "Groups", "Recur")
    for directory in tool["usual_sets"](harness.directory):
        analysis = moc_gui.open_data(directory / "rna.h5ad")
        groups = [pd.Index(group["cells"]) for group in analysis.rare()["biclusters"]]
        scores.append(
            type_scores := tool["rare_scores"](tool["published_types"](directory), groups)
        )
        data = anndata.read_h5ad(directory / "rna.h5ad")
        order = np.random.default_rng(harness.seed).permutation(data.n_obs)
        data[order].write_h5ad(path := harness.directory / "reordered.h5ad")
        reordered_groups = moc_gui.open_data(path).rare()["biclusters"]
        n_recurring = sum(
            any(compute_f1(other["cells"], cells) > 0.9 for other in reordered_groups)
            for cells in groups
        )
        score_text = ", ".join(f"{name} {score:.2f}" for name, score in type_scores.items())
        print_row(f"`{directory.name}`", score_text, type_scores.mean(), len(groups), n_recurring)
    print_row("All", f"{sum(map(len, scores))} types", pd.concat(scores).mean(), "", "")


def measure_false_positives(harness):
    """Count how many of 20 null matrices yield a rare group."""
    sizes = (300, 1000, 3000, 10_000)
    print_header("Counts", *(f"{size:,} cells" for size in sizes))

    def draw_means(rng, n_cells):
        return np.outer(rng.lognormal(0, 0.7, n_cells), rng.lognormal(-2.5, 1.5, 2000))

    def make_shuffled_sampler(name):
        real = anndata.read_h5ad(SHARED_DIRECTORY / "data" / name / "rna.h5ad").X.tocsr()

        def draw_counts(rng, n_cells):
            matrix = real[
                rng.choice(real.shape[0], n_cells, replace=n_cells > real.shape[0])
            ].tocsc()
            for start, stop in pairwise(matrix.indptr):
                matrix.indices[start:stop] = np.sort(
                    rng.choice(n_cells, stop - start, replace=False)
                )
                rng.shuffle(matrix.data[start:stop])
            return matrix

        return draw_counts

    null_models = {
        "Poisson, all alike": lambda rng, n_cells: rng.poisson(0.2, (n_cells, 2000)),
        "Poisson, unequal cells and genes": lambda rng, n_cells: rng.poisson(
            draw_means(rng, n_cells)
        ),
        "The same, overdispersed": lambda rng, n_cells: rng.negative_binomial(
            0.5, 0.5 / (0.5 + draw_means(rng, n_cells))
        ),
    } | {f"`{name}`, shuffled": make_shuffled_sampler(name) for name in ("snare_brain", "pbmc3k")}
    for model_name, draw_counts in null_models.items():

        def has_rare_group(n_cells, seed, draw_counts=draw_counts):
            counts = draw_counts(np.random.default_rng([harness.seed, seed]), n_cells)
            return bool(make_analysis(make_dataset(counts)).rare()["biclusters"])

        print_row(
            model_name,
            *(sum(has_rare_group(n_cells, seed) for seed in range(20)) for n_cells in sizes),
        )


def reproduce_jurkat_table(harness):
    effects, path = ("global", "gene", "value"), harness.directory / "jurkat.h5ad"

    def score_mixture(n_rare, effect, seed):
        with patch.object(sys, "argv", ["", str(n_rare), effect, str(seed), str(path)]):
            runpy.run_path(str(SHARED_DIRECTORY / "tools/jurkat_mixture.py"))
        analysis = moc_gui.open_data(path).with_params(n=1)
        truth = analysis.labels(["cell_type"]).query("cell_type == 'Jurkat'")["barcode"]
        return max(
            (compute_f1(group["cells"], truth) for group in analysis.rare()["biclusters"]),
            default=0,
        )

    print_header("Rare cells", *effects, "All")
    for n_rare in (6, 12, 20):
        means = [
            float(np.mean([score_mixture(n_rare, effect, harness.seed + n) for n in range(10)]))
            for effect in effects
        ]
        print_row(n_rare, *means, float(np.mean(means)))
