"""Tests of cluster verdicts on real and null data, and of the user's merges."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

import moc_gui
from moc_gui import InputError
from moc_gui.analysis.clusters import joint
from moc_gui.cli import main
from moc_gui.methods.clustering.splits.separation import (
    UNIFORM_SPLIT_D_PRIME,
    Population,
    compute_separation,
)
from moc_gui.methods.qc.doublets import _downsample_counts
from tests.support import (
    make_analysis,
    make_dataset,
    simulate_null_counts,
    with_shuffled_atac,
    write_h5ad_pair,
)


def compute_point_separation(first, second):
    return compute_separation(Population.from_embedding(first), Population.from_embedding(second))


def test_separation_matches_fisher_discriminant_and_expected_d_prime():
    rng = np.random.default_rng(0)
    mixing = np.eye(4) + 0.3 * rng.normal(size=(4, 4))
    first, second = (rng.normal([shift, 0, 0, 0], size=(2000, 4)) @ mixing for shift in (5, 0))
    separation, combined = compute_point_separation(first, second), np.vstack([first, second])
    fisher_scores = LinearDiscriminantAnalysis().fit_transform(combined, np.arange(4000) < 2000)[
        :, 0
    ]
    assert (
        abs(
            np.corrcoef(fisher_scores, np.r_[separation.first_scores, separation.second_scores])[
                0, 1
            ]
        )
        > 0.99
    )
    assert separation.d_prime == pytest.approx(5, rel=0.1)
    assert separation.has_gap
    uniform = rng.random((20_000, 1))
    assert compute_point_separation(
        uniform[uniform[:, 0] > 0.5], uniform[uniform[:, 0] < 0.5]
    ).d_prime == pytest.approx(UNIFORM_SPLIT_D_PRIME, rel=0.03)


@pytest.mark.parametrize("n_cells", [20, 60, 500])
def test_splitting_one_distribution_rarely_gives_a_gap(n_cells):
    rng, gap_count = np.random.default_rng(n_cells), 0
    for distribution in [rng.normal, rng.uniform, rng.exponential] * 30:
        points = distribution(size=(n_cells, 10)) * rng.uniform(0.3, 3, 10)
        pc1_scores = points @ np.linalg.svd(points - points.mean(axis=0))[2][0]
        is_upper = pc1_scores > np.quantile(pc1_scores, rng.uniform(0.3, 0.7))
        gap_count += compute_point_separation(points[is_upper], points[~is_upper]).has_gap
    assert gap_count <= 2


def test_verdicts_for_scmoc_splits_of_snare_brain_match_expected(shared):
    table = moc_gui.open_data(shared / "data/snare_brain").evidence("scmoc", reruns=False)
    verdicts = table.set_index("cluster")["verdict"]
    assert set(verdicts[["11a", "11b", "8b"]]) == {"distinct"}
    assert set(verdicts[["3a", "3b", "1a", "1b"]]) <= {"depth", "no gap"}
    assert verdicts.index[verdicts == "doublets?"].tolist() == ["7b", "8c"]


@pytest.mark.parametrize("n_cells", [300, 2000])
def test_null_data_has_no_distinct_clusters_and_few_doublets(n_cells):
    analysis = make_analysis(make_dataset(simulate_null_counts(n_cells)), resolution=1.5)
    table = analysis.evidence("scmoc")
    assert len(table) > 2
    assert set(table["verdict"]) <= {"depth", "no gap", "too few"}
    assert table["stability"].max() < 0.9
    assert (analysis.without_doublets().labels(["qc"])["qc"] == "dropped by you").mean() < 0.01


def test_evidence_names_separating_modality_and_single_sample_clusters(demo):
    table = demo.evidence(reruns=False)
    assert {"RNA", "ATAC", "both"} == set(table["told_by"])
    types = demo.labels(["simulated_type"])["simulated_type"].to_numpy()
    samples = np.where(types == "Zeta", 0, np.arange(len(types)) % 3)
    analysis = make_analysis(
        make_dataset(demo.project.create_context().data.rna.counts, samples=samples)
    )
    verdicts = analysis.evidence(reruns=False).set_index("cluster")["verdict"]
    zeta_cluster = analysis.labels(["cluster"])["cluster"][types == "Zeta"].mode()[0]
    assert verdicts.index[verdicts == "one sample"].tolist() == [zeta_cluster]


def test_doublet_scores_detect_simulated_doublets_in_real_data(shared):
    data, rng = (
        moc_gui.open_data(shared / "data/pbmc3k").project.create_context().data,
        np.random.default_rng(0),
    )
    counts, types = data.rna.counts[:], data.cells.metadata["cell_type"].codes
    first, second = rng.integers(len(types), size=(2, 150))
    doublets = (counts[first] + counts[second])[types[first] != types[second]]
    analysis = make_analysis(make_dataset(sp.vstack([counts, doublets])), qc=False)
    table, n_real = analysis.labels(["doublet_score"]), len(types)
    assert roc_auc_score(table.index >= n_real, table["doublet_score"]) > 0.9
    is_likely = table["doublet_score"] >= 0.7
    assert is_likely[n_real:].mean() > 0.4
    assert is_likely[:n_real].mean() < 0.03


def test_merge_survives_saving_and_new_params_but_not_reclustering(small_directory, tmp_path):
    analysis = moc_gui.open_data(small_directory)
    before = analysis.labels()
    in_merged, merged = before["cluster"].isin(["0", "1"]), analysis.with_merged("0", "1")
    merged.save(tmp_path / "p.moc")
    for variant in (merged, moc_gui.open_project(tmp_path / "p.moc"), merged.with_params(k=20)):
        labels = variant.labels()["cluster"]
        assert ((labels == labels[in_merged].mode()[0]) == in_merged).mean() > 0.99
    reclustered = merged.with_cells(before["barcode"][in_merged]).labels()["cluster"]
    assert reclustered[in_merged].nunique() >= 2
    with pytest.raises(InputError, match="no cluster “99”"):
        analysis.with_merged("0", "99")


def test_cli_writes_evidence_and_warns_about_uninformative_atac(small_dataset, tmp_path, capsys):
    directory = write_h5ad_pair(tmp_path, with_shuffled_atac(small_dataset))
    output_arguments = ["--out", str(tmp_path / "l.csv"), "--evidence", str(tmp_path / "e.csv")]
    assert main(["cluster", str(directory), "--no-umap", "--drop-doublets", *output_arguments]) == 0
    assert "ATAC holds no signal" in capsys.readouterr().err
    assert set(pd.read_csv(tmp_path / "e.csv")["told_by"]) == {"RNA"}


def test_merge_applies_only_to_its_clustering_method(small_dataset):
    analysis = make_analysis(small_dataset, method="scmoc")
    merged = analysis.with_merged(*sorted(set(analysis.labels()["cluster"]) - {""})[:4])
    assert merged.labels()["scmoc"].str.endswith("+more").any()
    joint_labels = (
        variant.with_params(method="joint").labels()["cluster"] for variant in (analysis, merged)
    )
    assert next(joint_labels).equals(next(joint_labels))


def test_separation_detects_gap_between_small_and_large_group():
    rng = np.random.default_rng(0)
    assert compute_point_separation(rng.standard_t(4, (3000, 1)), rng.normal(7, 1, (80, 1))).has_gap


def test_stability_on_reused_components_approximates_full_reruns(small_dataset, monkeypatch):
    def compute_stability():
        return make_analysis(small_dataset).with_split("0").evidence()["stability"]

    expected = compute_stability()
    monkeypatch.setattr("moc_gui.analysis.sensitivity.stability.MAX_REFITTED_CELLS", 0)
    monkeypatch.setattr(
        joint, "compute_rna_embedding", fit := Mock(wraps=joint.compute_rna_embedding)
    )
    actual = compute_stability()
    assert fit.call_count == 1
    assert actual.min() < 0.9 < actual.max()
    np.testing.assert_allclose(actual[expected > 0.9], expected[expected > 0.9], atol=0.05)


@pytest.mark.parametrize("count", [1, 8, 9, 2.5, 500.5])
def test_thinned_doublet_counts_are_binomial(count):
    counts, rates = sp.csr_array(np.full((2, 20_000), count, np.float32)), np.array([0.5, 0.9])
    thinned = _downsample_counts(counts, rates, np.random.default_rng(0)).toarray()
    np.testing.assert_allclose(thinned.mean(axis=1), count * rates, rtol=0.03)
    np.testing.assert_allclose(thinned.var(axis=1), int(count) * rates * (1 - rates), rtol=0.06)
