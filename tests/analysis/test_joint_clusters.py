"""End-to-end tests of the default joint clustering, from counts to labels."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import moc_gui
from moc_gui.analysis import embeddings
from moc_gui.analysis.clusters import joint
from moc_gui.methods.neighbours.knn import find_nearest_neighbours
from tests.support import load_shared_tool, make_analysis, make_dataset, make_step_context


def simulate_counts(types, seed=0, *, effect=1.0, depth=1.0, factors=1.0):
    rng = np.random.default_rng(seed)
    log_fold_changes = rng.normal(0, effect, (max(types) + 1, 600)) * (
        rng.random((max(types) + 1, 600)) < 0.3
    )
    rates = rng.lognormal(-1, 1, 600) * np.exp(log_fold_changes)[types] * factors
    return rng.poisson(depth * rates * rng.lognormal(0, 0.4, (len(types), 1)))


def compute_clusters(dataset, **params):
    return make_analysis(dataset, qc=False, **params).labels(["cluster"])["cluster"].to_numpy()


@pytest.mark.parametrize("sizes", [(16, 16, 16), (900, 300, 10)], ids=str)
@pytest.mark.parametrize("modalities", [["rna"], ["atac"], ["rna", "atac"]], ids=str)
def test_three_types_give_three_clusters_regardless_of_size(sizes, modalities):
    types = np.repeat([0, 1, 2], sizes)
    counts = {
        modality: simulate_counts(types, seed, effect=2) for seed, modality in enumerate(modalities)
    }
    assert adjusted_rand_score(types, compute_clusters(make_dataset(**counts))) > 0.99


@pytest.mark.parametrize(("n_cells", "depth"), [(48, 1), (800, 0.3), (800, 10)])
@pytest.mark.parametrize("modalities", [["rna"], ["atac"], ["rna", "atac"]], ids=str)
def test_one_type_gives_one_cluster(n_cells, depth, modalities):
    types = np.zeros(n_cells, int)
    counts = {
        modality: simulate_counts(types, seed, depth=depth)
        for seed, modality in enumerate(modalities)
    }
    assert set(compute_clusters(make_dataset(**counts))) == {"0"}


def test_clusters_are_invariant_to_seed_and_cell_order(small_dataset):
    order = np.random.default_rng(0).permutation(len(small_dataset.cells))
    rna, atac = small_dataset.rna.counts, small_dataset.atac.counts
    reordered = compute_clusters(make_dataset(rna[order], atac[order]), seed=5, resolution=3)
    assert (reordered == compute_clusters(make_dataset(rna, atac), resolution=3)[order]).all()


@pytest.mark.parametrize("verdict", ["noise", "unpaired"])
def test_uninformative_atac_gets_zero_weight_and_keeps_rna_clusters(small_dataset, verdict):
    rng, rna = np.random.default_rng(0), small_dataset.rna.counts
    shuffled = small_dataset.atac.counts[rng.permutation(900)]
    dataset = make_dataset(rna, rng.poisson(0.3, (900, 500)) if verdict == "noise" else shuffled)
    signal = joint.assess_atac_signal(make_step_context(make_analysis(dataset)))
    assert (signal.verdict, signal.weight, signal.has_signal) == (verdict, 0, False)
    assert (
        adjusted_rand_score(compute_clusters(dataset), compute_clusters(make_dataset(rna))) > 0.97
    )


def test_atac_only_state_separates_in_clusters_and_joint_umap():
    states = np.arange(450) % 3
    dataset = make_dataset(simulate_counts(states // 2), simulate_counts(states, seed=1, depth=0.5))
    assert adjusted_rand_score(states, compute_clusters(dataset)) > 0.97
    layout = embeddings.JOINT.get_umap(make_step_context(make_analysis(dataset, qc=False)))
    assert np.mean(states[find_nearest_neighbours(layout, 10).indices] == states[:, None]) > 0.97


def test_reclustering_finds_atac_state_that_is_too_weak_among_all_cells():
    types, rng = np.arange(2400) % 12, np.random.default_rng(0)
    is_affected = (types == 0) & (rng.random(2400) < 0.3)
    state = np.where(is_affected[:, None], rng.lognormal(0, 0.5, 600), 1)
    dataset = make_dataset(simulate_counts(types), simulate_counts(types, seed=1, factors=state))
    assert len(set(compute_clusters(dataset))) == 12
    subanalysis = make_analysis(dataset, qc=False).with_cells(dataset.cells.barcodes[types == 0])
    labels = subanalysis.with_grafted().labels(["cluster"])["cluster"]
    assert labels.nunique() == 13
    assert adjusted_rand_score(is_affected[types == 0], labels[types == 0]) > 0.85


def test_dominant_type_near_the_origin_stays_whole():
    types = (np.arange(1200) < 30).astype(int)
    assert adjusted_rand_score(types, compute_clusters(make_dataset(simulate_counts(types)))) == 1


def test_concatenation_keeps_mixtures_on_one_ray_apart():
    """Unit rows would give a pure type and its mixture with the mean the same direction."""
    groups, rng = np.arange(700) % 7, np.random.default_rng(0)
    fractions = np.vstack([np.eye(3), 0.4 * np.eye(3) + 0.2, np.full(3, 1 / 3)])
    rna = rng.poisson(3 * (fractions @ rng.lognormal(0, 1, (3, 600)))[groups])
    assert adjusted_rand_score(groups, compute_clusters(make_dataset(rna))) > 0.97


@pytest.mark.parametrize("weight", [0, 1])
def test_atac_weight_selects_the_modality_that_is_clustered(weight):
    rna_types, atac_types = np.arange(600) % 2, np.arange(600) % 3
    dataset = make_dataset(simulate_counts(rna_types), simulate_counts(atac_types, seed=1))
    expected = (rna_types, atac_types)[weight]
    assert adjusted_rand_score(expected, compute_clusters(dataset, atac_weight=weight)) == 1


def test_batch_effect_that_exceeds_the_biology_is_aligned():
    rng = np.random.default_rng(0)
    types, samples = rng.integers(3, size=600), rng.integers(2, size=600)
    rna = simulate_counts(types, effect=0.8, factors=rng.lognormal(0, 0.8, (2, 600))[samples])
    assert adjusted_rand_score(types, compute_clusters(make_dataset(rna, samples=samples))) > 0.97


def test_sorted_populations_that_share_a_gradient_are_not_aligned():
    rng, types = np.random.default_rng(0), np.arange(900) % 3
    gradient = np.exp(np.outer(rng.normal(size=900), rng.normal(0, 0.15, 600)))
    dataset = make_dataset(simulate_counts(types, factors=gradient), samples=types)
    assert not joint.is_aligned(make_step_context(make_analysis(dataset)))


def test_alignment_removes_batch_effect_and_preserves_sample_specific_type():
    rng = np.random.default_rng(0)
    types, samples = rng.integers(4, size=900), rng.integers(3, size=900)
    samples[types == 3] = 0
    rna = simulate_counts(types, factors=rng.lognormal(0, 0.35, (3, 600))[samples])
    dataset = make_dataset(rna, samples=samples)
    assert joint.is_aligned(make_step_context(make_analysis(dataset)))
    assert adjusted_rand_score(types, compute_clusters(dataset)) > 0.97
    assert adjusted_rand_score(types, compute_clusters(dataset, auto_align=False)) < 0.7


@pytest.mark.parametrize("design", ["replicates", "sorted types", "two tissues"])
def test_samples_without_batch_effect_are_not_aligned(design):
    types = np.arange(600) % 4
    samples = {
        "replicates": np.arange(600) // 200,
        "sorted types": types,
        "two tissues": types // 2,
    }
    tissues = np.random.default_rng(1).lognormal(0, 1, (2, 600))[types // 2]
    dataset = make_dataset(simulate_counts(types, factors=tissues), samples=samples[design])
    assert not joint.is_aligned(make_step_context(make_analysis(dataset)))
    assert adjusted_rand_score(types, compute_clusters(dataset)) > 0.97


def test_method_parameter_selects_scmoc_clusters(demo):
    labels = demo.labels(["cluster", "scmoc"])
    assert not labels["cluster"].equals(labels["scmoc"])
    assert demo.with_params(method="scmoc").labels()["cluster"].equals(labels["scmoc"])


@pytest.mark.parametrize(
    ("name", "min_scores"), [("snare_brain", (0.7, 0.7)), ("baron_mouse", (0.85, 0.75))]
)
def test_clusters_recover_published_types(shared, name, min_scores):
    scorecard, directory = load_shared_tool("scorecard"), shared / "data" / name
    labels = moc_gui.open_data(directory).labels(["cluster"]).set_index("barcode")["cluster"]
    scores = scorecard["cluster_scores"](
        scorecard["published_types"](directory), labels[labels != ""]
    )
    assert scores["ARI"] >= min_scores[0]
    assert scores["type F1"] >= min_scores[1]


def test_resolutions_and_k_change_clusters(shared):
    brain = moc_gui.open_data(shared / "data/snare_brain")

    def get_clusters(**params):
        return brain.with_params(**params).labels(["cluster"])["cluster"]

    for name in ("rna_resolution", "atac_resolution"):
        assert get_clusters(**{name: 0.05}).nunique() < get_clusters(**{name: 3}).nunique()
    assert 0.7 < adjusted_rand_score(get_clusters(k=2), get_clusters()) < 0.99


def test_one_cell_line_gives_one_cluster(shared):
    analysis = moc_gui.open_data(shared / "data/snare_h1_only")
    assert not joint.assess_atac_signal(make_step_context(analysis)).has_signal
    assert set(analysis.labels(["cluster"])["cluster"]) - {""} == {"0"}
