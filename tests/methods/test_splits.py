"""Split confirmation: true splits are accepted, and spurious or technical ones are rejected."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import moc_gui
from moc_gui.methods.clustering.splits.permutation_test import SimilarityOperator
from tests.support import (
    count_split_clusters,
    make_analysis,
    make_dataset,
    make_step_context,
    simulate_scenario,
)


def compute_reference_similarity(counts):
    binary = (counts > 0).astype(float)
    depth = binary.sum(axis=1)
    scaled = binary / np.sqrt(binary.sum(axis=0).clip(1)) / np.sqrt(depth)[:, None]
    projector = np.eye(len(depth)) - np.outer(np.sqrt(depth), np.sqrt(depth)) / depth.sum()
    gram = projector @ scaled @ scaled.T @ projector
    return gram - np.diag(np.diag(gram))


def test_split_z_matches_reference_permutation_test():
    rng = np.random.default_rng(0)
    groups, samples = np.arange(120) % 3, np.arange(120) // 60
    counts = rng.poisson(rng.lognormal(-2, 0.3, (3, 500))[groups] * rng.lognormal(0, 0.4, (120, 1)))
    similarity, reference = (
        SimilarityOperator.from_counts(sp.csc_array(counts, dtype=np.float32), samples),
        compute_reference_similarity(counts),
    )
    np.testing.assert_allclose(similarity @ np.eye(120, dtype=np.float32), reference, atol=1e-6)

    def compute_statistic(labels):
        return sum(
            reference[np.ix_(labels == group, labels == group)].sum() / np.sum(labels == group)
            for group in (0, 1)
        )

    cells, permutations = similarity.permute_within_strata(
        np.flatnonzero(groups < 2), np.random.default_rng(1), 94
    )
    assert (samples[permutations] == samples[cells]).all()
    null = []
    for permutation in permutations:
        labels = groups.copy()
        labels[cells] = groups[permutation]
        null.append(compute_statistic(labels))
    expected = (compute_statistic(groups) - np.mean(null)) / np.std(null, ddof=1)
    assert expected > 4
    assert similarity.compute_split_z(
        groups == 0, groups == 1, np.random.default_rng(1)
    ) == pytest.approx(expected, rel=1e-3)


def test_demo_has_both_split_origins_and_rejected_splits(demo):
    splits = demo.splits()
    assert set(splits.query("accepted")["origin"]) == {"RNA-guided", "ATAC only"}
    assert set(splits.query("accepted")["gap"]) == {True, False}
    assert len(splits.query("not accepted")) > 3


@pytest.fixture(scope="module")
def snare_brain(shared):
    return moc_gui.open_data(shared / "data/snare_brain").with_params(method="scmoc")


def test_snare_brain_clusters_match_published_cell_types(snare_brain):
    labels = snare_brain.labels(["cluster", "rna_cluster", "scmoc_published", "cell_type"])
    assert np.mean(labels["cluster"] != "") >= 0.98
    annotated = labels.query("cell_type != 'Mis' and cluster != ''")
    assert normalized_mutual_info_score(annotated["cell_type"], annotated["rna_cluster"]) >= 0.70
    confirmed_ari, published_ari = (
        adjusted_rand_score(annotated["cell_type"], annotated[name])
        for name in ("cluster", "scmoc_published")
    )
    assert confirmed_ari > published_ari + 0.03
    assert count_split_clusters(snare_brain)[0] >= 3


@pytest.mark.parametrize(
    ("imputation", "k"), [("rna", 50), ("rna", 5), ("self", 10), ("cluster", 50), ("none", 50)]
)
def test_shuffled_atac_yields_published_but_no_confirmed_splits(
    snare_brain, imputation, k, memoized_methods
):
    data = make_step_context(snare_brain).data
    order = np.random.default_rng(k).permutation(len(data.cells))
    shuffled = replace(data, atac=replace(data.atac, counts=data.atac.counts.select_cells(order)))
    analysis = make_analysis(shuffled, method="scmoc", imputation=imputation, k=k)
    assert count_split_clusters(analysis)[0] == 0
    assert count_split_clusters(analysis, "scmoc_published")[0] >= 3


@pytest.mark.parametrize("scenario", ["flat", "faint", "hidden"])
def test_simulated_states_are_recovered(shared, scenario):
    rna, atac, truth = simulate_scenario(scenario)
    labels = make_analysis(make_dataset(rna, atac)).labels()
    assert adjusted_rand_score(truth, labels["scmoc"]) >= 0.97
    assert adjusted_rand_score(truth, labels["cluster"]) >= 0.97


def test_rna_guided_splits_improve_ari_over_rna_clusters(shared):
    rna, atac, truth = simulate_scenario("faint")
    labels = make_analysis(make_dataset(rna, atac), method="scmoc", atac_states=False).labels()
    assert adjusted_rand_score(truth, labels["cluster"]) > adjusted_rand_score(
        truth, labels["rna_cluster"]
    )


@pytest.mark.parametrize("imputation", ["rna", "none"])
@pytest.mark.parametrize("artefact", ["depth", "batch"])
def test_depth_and_batch_artefacts_add_no_split(shared, artefact, imputation):
    rng = np.random.default_rng(0)
    rna, atac, _ = simulate_scenario("flat")
    is_affected, entries = rng.random(atac.shape[0]) < 0.5, atac.tocoo()
    keep_rate = 0.1 if artefact == "depth" else rng.choice([0.15, 1], atac.shape[1])[entries.col]
    entries.data = rng.binomial(entries.data, np.where(is_affected[entries.row], keep_rate, 1))
    entries.eliminate_zeros()
    samples = is_affected if artefact == "batch" else None
    analysis = make_analysis(
        make_dataset(rna, entries, samples), method="scmoc", imputation=imputation
    )
    assert count_split_clusters(analysis)[0] == 0
