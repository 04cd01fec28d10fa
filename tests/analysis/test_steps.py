"""Tests of cache invalidation, quality control, sweeps and degenerate data."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import psutil
import pytest

import moc_gui
from moc_gui import InputError
from moc_gui.analysis import qc_notes, quality
from moc_gui.analysis.clusters import scmoc
from moc_gui.analysis.sensitivity import diagnostics
from moc_gui.cli import main
from moc_gui.data import ModalityData
from moc_gui.engine.workspace import Observer
from moc_gui.methods.clustering import metrics
from moc_gui.runtime.progress import Cancelled
from tests.io.writers import write_lines
from tests.support import make_analysis, make_dataset, make_step_context


def get_computed_steps(analysis):
    timings = analysis.project.workspace.timings
    timings.clear()
    analysis.labels()
    return set(timings)


def test_parameter_change_recomputes_only_dependent_steps(small_dataset):
    analysis = make_analysis(small_dataset)
    assert "compute_rna_pca" in get_computed_steps(analysis)
    splitting_steps = {
        "atac_propose_splits",
        "compute_published_clustering",
        "compute_confirmed_clustering",
        "compute_scmoc_clustering",
    }
    assert get_computed_steps(analysis.with_params(atac_resolution=1.5)) == splitting_steps | {
        "atac_compute_louvain_clusters"
    }
    after_k = get_computed_steps(analysis.with_params(k=30))
    assert "atac_compute_atac_components" in after_k
    assert not any("rna" in name for name in after_k)
    assert not get_computed_steps(analysis.with_params(mu=0.3, umap_min_dist=0.9))


def test_umap_exceeding_free_memory_raises_input_error(small_dataset, monkeypatch):
    analysis = make_analysis(small_dataset, umap_neighbours=200)
    analysis.labels()
    monkeypatch.setattr("moc_gui.runtime.resource_limits.get_free_memory", lambda: 5_000_000)
    with pytest.raises(InputError, match=r"[\d.]+ MB of memory"):
        analysis.labels(umap=True)


def test_resolution_change_preserves_both_umaps(small_dataset):
    analysis = make_analysis(small_dataset)
    before, after = (
        variant.labels(umap=True).filter(like="umap")
        for variant in (analysis, analysis.with_params(resolution=2))
    )
    assert before.shape[1] == 4
    assert before.equals(after)
    assert before.equals(make_analysis(small_dataset).labels(umap=True).filter(like="umap"))


def test_random_cancellation_leaves_cache_consistent(small_dataset):
    class RandomCanceller(Observer):
        def on_progress(self, label, fraction):
            if rng.random() < 0.02:
                raise Cancelled

    rng, analysis, cancel_count = np.random.default_rng(0), make_analysis(small_dataset, k=10), 0
    for _ in range(25):
        try:
            replace(analysis, observer=RandomCanceller()).labels()
        except Cancelled:
            cancel_count += 1
    assert cancel_count > 3
    assert analysis.labels().equals(make_analysis(small_dataset, k=10).labels())


def test_cache_stays_within_budget(small_dataset, memoized_methods):
    analysis = make_analysis(small_dataset)
    cache = analysis.project.workspace.cache
    cache.budget_bytes = 4_000_000
    for k in range(25, 45):
        labels = analysis.with_params(k=k).labels()
        assert cache.size_bytes <= cache.budget_bytes
    assert labels.equals(make_analysis(small_dataset, k=44).labels())


def test_qc_assigns_failure_reason_to_each_dropped_cell(small_dataset):
    rna, atac = (small_dataset[modality].counts[:].toarray() for modality in ("rna", "atac"))
    rna[10], atac[11], rna[12, -1], rna[13] = 0, 0, 900, rna[13] * 200
    atac[:, 5] += 40 * atac.any(axis=1)
    corrupted = replace(
        small_dataset,
        rna=replace(make_dataset(rna).rna, features=small_dataset.rna.features),
        atac=ModalityData(make_dataset(atac).rna.counts, small_dataset.atac.features),
    )
    analysis = make_analysis(corrupted)
    labels = analysis.labels()
    expected_statuses = [
        "no RNA counts",
        "no ATAC counts",
        "too many mitochondrial counts",
        "too many RNA counts",
        "pass",
    ]
    assert labels["qc"][10:15].tolist() == expected_statuses
    assert ((labels["cluster"] == "") == (labels["qc"] != "pass")).all()
    assert small_dataset.atac.features[5] in qc_notes.get_qc_notes(make_step_context(analysis))[1]
    assert analysis.with_params(qc=False).labels()["qc"].ne("pass").sum() == 2
    is_below_minimum = (
        analysis.with_params(rna_min_counts=1000).labels()["qc"] == "too few RNA counts"
    )
    assert is_below_minimum.tolist() == ((rna.sum(axis=1) < 1000) & rna.any(axis=1)).tolist()


def test_depth_limits_are_per_sample():
    rng = np.random.default_rng(0)
    samples = np.arange(300) < 30
    labels = make_analysis(
        make_dataset(rng.poisson(np.where(samples, 20, 1)[:, None], (300, 200)), samples=samples)
    ).labels()
    assert (labels["qc"] == "pass").all()


def test_blacklisted_peaks_and_dropped_components_are_excluded(small_dataset, tmp_path):
    analysis = make_analysis(small_dataset)
    blacklisted = analysis.with_blacklist(
        write_lines(tmp_path / "b.bed", ["track name=x", "chrSim\t0\t2400\tHigh Signal"])
    )
    assert np.flatnonzero(
        ~quality.get_allowed_feature_mask(make_step_context(blacklisted), "atac")
    ).tolist() == list(range(10))
    with pytest.raises(InputError, match="chromosomes"):
        analysis.with_blacklist(write_lines(tmp_path / "b.bed", ["chr1\t0\t2400"]))
    assert (
        scmoc.get_embedding(
            make_step_context(analysis.with_params(drop_components="1,3")), scmoc.IMPUTED_ATAC
        ).shape[1]
        == 18
    )


def test_depth_correlations_equal_pearson_with_log_depth(small_dataset):
    context = make_step_context(make_analysis(small_dataset))
    log_depth = np.log(small_dataset.atac.counts[:].sum(axis=1)[quality.get_kept_mask(context)])
    expected = [
        np.corrcoef(log_depth, component)[0, 1]
        for component in scmoc.compute_atac_components(context, scmoc.MEASURED_ATAC).T
    ]
    actual = diagnostics.compute_depth_correlations(context, scmoc.MEASURED_ATAC)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert abs(actual).max() > 0.5


def test_harmony_changes_clusters_but_not_exact_biclusters(small_dataset):
    analysis = make_analysis(small_dataset, rare_method="sccross", n=2)
    aligned = analysis.with_params(harmony=True)
    assert not np.allclose(
        *(
            scmoc.get_embedding(make_step_context(variant), scmoc.RNA)
            for variant in (analysis, aligned)
        )
    )
    assert aligned.rare() == analysis.rare()


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"lsi": "paper", "imputation": "self", "harmony": True},
        {"lsi": "pca", "imputation": "cluster", "graph_k": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "case",
    [
        "three cells",
        "identical",
        "an empty cell",
        "twelve cells",
        "two features",
        "atac alone",
        "rna alone",
    ],
)
def test_degenerate_data_gives_a_finite_result(case, params):
    rng = np.random.default_rng(0)
    rna, atac = (
        rng.poisson(
            3,
            (
                2,
                {"three cells": 3, "twelve cells": 12}.get(case, 40),
                2 if case == "two features" else 30,
            ),
        )
        + 1
    )
    if case == "identical":
        rna[:], atac[:] = rna[0], atac[0]
    rna[0] *= case != "an empty cell"
    dataset = make_dataset(
        None if case == "atac alone" else rna, None if case == "rna alone" else atac
    )
    labels = make_analysis(dataset, **params).labels(umap=True).query("qc == 'pass'")
    assert len(labels) >= len(rna) - 1
    assert (labels["cluster"] != "").all()
    assert np.isfinite(labels.filter(like="umap")).all(axis=None)


def test_too_few_cells_or_features_raise_input_error():
    with pytest.raises(InputError, match="at least 3"):
        make_analysis(make_dataset(np.ones((2, 5)))).labels()
    with pytest.raises(InputError, match="min_cells"):
        make_analysis(make_dataset(np.eye(5))).labels()


def test_analysis_completes_on_forty_real_cells(shared):
    analysis = moc_gui.open_data(shared / "data/multiome_pbmc_40cells")
    assert (analysis.labels(umap=True)["cluster"] != "").sum() >= 38
    assert analysis.rare()["ending"]


def test_reclustering_labels_only_selected_cells(demo):
    selected_barcodes = demo.labels().query("rna_cluster == '0'")["barcode"]
    labels = demo.with_cells(selected_barcodes).labels()
    assert labels["barcode"][labels["cluster"] != ""].tolist() == selected_barcodes.tolist()
    assert labels["scmoc"].nunique() > 2


def test_sweep_points_match_independent_runs(small_directory):
    analysis, grid = moc_gui.open_data(small_directory), {"k": [10, 30], "resolution": [0.3, 2.5]}
    table = analysis.sweep(grid)
    for point in table.itertuples():
        labels = (
            moc_gui.open_data(small_directory)
            .with_params(k=point.k, resolution=point.resolution)
            .labels()
        )
        assert point.clusters == labels.query("cluster != ''")["cluster"].nunique()
    assert table["stability"].between(0, 1).all()
    with ThreadPoolExecutor(2) as executor:
        assert analysis.sweep(grid, executor=executor).equals(table)


def test_sweep_on_dask_cluster_matches_local_sweep(small_directory, tmp_path):
    from distributed import LocalCluster

    arguments = ["sweep", str(small_directory), "--vary", "resolution=0.4,0.8,1.6", "--out"]
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert (
            main([*arguments, str(tmp_path / "dask.csv"), "--scheduler", cluster.scheduler_address])
            == 0
        )
    assert main([*arguments, str(tmp_path / "here.csv")]) == 0
    assert pd.read_csv(tmp_path / "dask.csv").equals(pd.read_csv(tmp_path / "here.csv"))


def test_kappa_sweep_tracks_first_bicluster(demo):
    table = demo.sweep({"kappa": ["auto", 0.1, 900]})
    assert table["overlap"][0] == 1
    assert table["genes"][0] > table["genes"][2]


def test_downsampling_is_without_replacement_and_imputation_is_robust(small_dataset):
    counts = small_dataset.atac.counts[:]
    downsampled = diagnostics.downsample_counts(counts, counts.sum(axis=1) / 4, seed=0)
    assert (counts - downsampled).min() >= 0
    np.testing.assert_array_equal(downsampled.sum(axis=1), np.ceil(counts.sum(axis=1) / 4))
    table = make_analysis(small_dataset).downsampling().set_index(["fraction", "atac"])
    assert (
        table.loc[1.0, ["ari_with_full", "neighbour_jaccard", "rmse"]].to_numpy().tolist()
        == [[1, 1, 0]] * 2
    )
    assert table["ari_with_rna"][0.05, "imputed"] > table["ari_with_rna"][0.05, "measured"] + 0.3


def test_unchanged_rna_clusters_are_not_searched_for_states_again(small_dataset, monkeypatch):
    expected = make_analysis(small_dataset, k=30).splits()
    analysis, searched_sizes, find_state = make_analysis(small_dataset), [], scmoc.find_atac_state
    rna_labels = analysis.labels()["rna_cluster"]
    monkeypatch.setattr(
        scmoc,
        "find_atac_state",
        lambda *args: searched_sizes.append(len(args[1])) or find_state(*args),
    )
    assert analysis.with_params(k=30).splits().equals(expected)
    sizes = set(rna_labels[rna_labels != ""].value_counts())
    assert not sizes & set(searched_sizes)
    analysis.with_params(min_part=0.2).labels()
    assert sizes <= set(searched_sizes)


def test_rare_search_exceeding_memory_raises_with_estimate(small_dataset, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: Mock(available=10**6, total=10**11))
    with pytest.raises(InputError, match=r"needs about [\d.]+ MB"):
        make_analysis(small_dataset).rare()


def test_downsampling_uses_configured_reduction(small_dataset):
    analysis = make_analysis(small_dataset, lsi="pca", drop_components=[2])
    full = analysis.downsampling().query("fraction == 1 and atac == 'imputed'").iloc[0]
    context = make_step_context(analysis)
    embedding, clusters = (
        scmoc.get_embedding(context, scmoc.IMPUTED_ATAC),
        scmoc.get_cluster_labels(context, scmoc.IMPUTED_ATAC),
    )
    assert full["silhouette"] == pytest.approx(metrics.compute_silhouette(embedding, clusters))


def test_downsampling_of_large_data_uses_subsample(small_dataset, monkeypatch):
    monkeypatch.setattr(diagnostics, "MAX_CELLS", 300)
    analysis = make_analysis(small_dataset)
    kept_mask = quality.get_kept_mask(diagnostics.subsample_context(make_step_context(analysis)))
    assert kept_mask.sum() == 300
    sample = make_analysis(small_dataset).with_cells(small_dataset.cells.ids[kept_mask])
    assert analysis.downsampling().equals(sample.downsampling())
