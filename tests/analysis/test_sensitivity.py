"""Tests of held-out prediction and of sweep recommendations."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import moc_gui
from moc_gui.analysis.clusters.doublet_scores import get_doublet_scores
from moc_gui.analysis.sensitivity.recommendation import recommend_setting
from moc_gui.methods.clustering.scmoc.held_out import compute_held_out_correlations
from tests.support import (
    make_analysis,
    make_dataset,
    make_step_context,
    simulate_null_counts,
    with_shuffled_atac,
)


def test_held_out_correlations_match_dense_formula():
    rng = np.random.default_rng(0)
    is_open = rng.random((40, 200)) < rng.uniform(0, 0.4, 200)
    knn_indices = np.array([rng.permutation(np.arange(5, 40))[:12] for _ in range(5)])
    peak_fractions = is_open.sum(axis=0) / is_open.sum()
    residuals = (is_open / is_open.sum(axis=1, keepdims=True) - peak_fractions) / np.sqrt(
        peak_fractions + 1 / 200
    )
    actual = compute_held_out_correlations(
        sp.csr_array(is_open, dtype=np.float32), np.arange(5), knn_indices
    )
    for cell, k in np.ndindex(actual.shape):
        observed, predicted = residuals[cell], residuals[knn_indices[cell, : k + 1]].mean(axis=0)
        assert actual[cell, k] == pytest.approx(
            observed @ predicted / np.linalg.norm(observed) / np.linalg.norm(predicted)
        )


def test_imputation_check_accepts_real_atac_and_rejects_shuffled(shared):
    data = moc_gui.open_data(shared / "data/snare_brain").project.create_context().data
    assert make_analysis(data).imputation_check().attrs["verdict"].startswith("Yes")
    shuffled = make_analysis(with_shuffled_atac(data)).imputation_check().attrs
    assert (shuffled["verdict"][:3], shuffled["best_k"]) == ("No:", None)


@pytest.mark.parametrize("seed", range(3))
def test_imputation_check_ignores_shared_depth_and_batch(seed):
    """The modalities have only sample effects and sequencing depth in common."""
    samples, rng = np.arange(800) // 400, np.random.default_rng(seed)
    depth = rng.lognormal(0, 0.7, (800, 1))
    rna, atac = (rng.poisson(depth * rng.lognormal(-2, 1, (2, 900))[samples]) for _ in range(2))
    analysis = make_analysis(make_dataset(rna, atac, samples), auto_align=False)
    assert analysis.imputation_check().attrs["best_k"] is None


def test_k_sweep_on_null_atac_has_no_optimum(small_dataset):
    analysis = make_analysis(make_dataset(small_dataset.rna.counts, simulate_null_counts(900)))
    table = analysis.sweep({"k": [5, 30, 100]})
    assert (table[["clusters", "silhouette", "held_out"]].nunique() == 1).all()
    assert "does not matter" in table.attrs["advice"]
    assert not table["recommended"].any()


@pytest.mark.parametrize(
    ("name", "current", "distinct", "expected_start", "expected_row"),
    [
        ("resolution", 4, [2, 2, 3, 5], "Use Resolution 1", 0),
        ("resolution", 2, [2, 3, 3, 5], "Keep Resolution 2", 1),
        ("k", 4, [2, 4, 6, 3], "Use Neighbours k 3", 2),
        ("k", 2, [2, 4, 5, 3], "Keep Neighbours k 2", 1),
        ("k", 2, [2, 3, 2, 3], "Neighbours k: the choice does not matter", None),
    ],
)
def test_recommendation_keeps_the_distinct_clusters(
    name, current, distinct, expected_start, expected_row
):
    table = pd.DataFrame(
        {
            name: [1, 2, 3, 4],
            "clusters": [2, 4, 7, 12],
            "distinct": distinct,
            "stability": 0.8,
            "held_out": [1, 2, 3, 4],
        }
    )
    recommendation = recommend_setting(table, {name: current}, min_agreement=0.3)
    assert recommendation.text.startswith(expected_start)
    assert recommendation.row == expected_row


def test_resolution_sweep_recommends_two_clusters_for_two_cell_lines(shared):
    analysis = moc_gui.open_data(shared / "data/jurkat_293t").with_params(method="scmoc")
    table = analysis.sweep({"resolution": [0.1, 0.4, 0.8, 1.3]})
    assert table["clusters"][table["recommended"]].tolist() == [2]


def test_no_setting_is_recommended_for_stable_clusters_of_null_data():
    table = make_analysis(make_dataset(simulate_null_counts(600)), method="scmoc").sweep(
        {"resolution": [0.4, 1, 2]}
    )
    assert table.attrs["advice"].startswith("None can be recommended")


def test_sweep_reports_only_applicable_metrics_and_skips_doublet_scores(small_dataset):
    analysis = make_analysis(small_dataset)
    table = analysis.sweep({"resolution": [0.8]})
    assert table[["seed_agreement", "stability"]].isna().all(axis=None)
    assert "held_out" not in table
    assert get_doublet_scores.peek(make_step_context(analysis)) is None
    assert table["distinct"][0] == analysis.evidence(reruns=False)["gap"].sum() > 0
    assert 0 < analysis.sweep({"method": ["joint", "scmoc"]})["seed_agreement"][1] <= 1


def test_executor_threads_reuse_loaded_workspace(small_dataset):
    """In-memory data cannot be reloaded, so a worker that tried to would fail."""
    analysis, grid = make_analysis(small_dataset), {"resolution": [0.4, 0.8]}
    with ThreadPoolExecutor(2) as executor:
        assert analysis.sweep(grid, executor=executor).equals(analysis.sweep(grid))
