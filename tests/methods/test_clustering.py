"""kNN search, SNN graphs, Louvain, published splits, Harmony and doublet scores."""

import networkx
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from moc_gui.methods.clustering import louvain
from moc_gui.methods.clustering.metrics import compute_adjusted_rand_index
from moc_gui.methods.clustering.scmoc.published_split import (
    build_subcluster_labels,
    propose_subclusters,
)
from moc_gui.methods.embedding.harmony import run_harmony
from moc_gui.methods.neighbours import knn
from moc_gui.methods.neighbours.snn import build_snn_graph
from moc_gui.runtime import parallel
from tests.support import make_analysis, make_dataset


def make_blobs(seed, n_cells, spread=2.0, n_blobs=6, dimensions=10):
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_blobs, size=n_cells)
    return spread * rng.normal(size=(n_blobs, dimensions))[labels] + rng.normal(
        size=(n_cells, dimensions)
    ), labels


@pytest.mark.parametrize("n_cells", [1, 3, 40, 1500])
def test_knn_is_exact_on_small_data(n_cells):
    points, _ = make_blobs(n_cells, n_cells)
    actual = knn.find_nearest_neighbours(points, 15)
    np.testing.assert_array_equal(actual.indices[:, 0], np.arange(n_cells))
    np.testing.assert_allclose(actual.distances, np.sort(cdist(points, points))[:, :15], atol=1e-4)


def test_knn_lists_query_cell_before_its_duplicates():
    actual = knn.find_nearest_neighbours(np.zeros((600, 3)), 5)
    np.testing.assert_array_equal(actual.indices[:, 0], np.arange(600))


@pytest.mark.parametrize("spread", [0, 3])
def test_approximate_knn_reaches_minimum_recall(spread):
    points, _ = make_blobs(0, 2 * knn.MAX_EXACT_CELLS, spread, dimensions=20)
    actual = knn.find_nearest_neighbours(points, 50).indices[:300]
    expected = np.argsort(cdist(points[:300], points))[:, :50]
    assert np.mean([np.isin(a, b).mean() for a, b in zip(expected, actual, strict=True)]) >= 0.95


def test_snn_weights_equal_jaccard_index():
    knn_indices = knn.find_nearest_neighbours(make_blobs(0, 150)[0], 20).indices
    shared_counts = np.array([[len(set(a) & set(b)) for b in knn_indices] for a in knn_indices])
    expected = shared_counts / (40 - shared_counts)
    expected[(expected < 1 / 15) | np.eye(150, dtype=bool)] = 0
    np.testing.assert_allclose(build_snn_graph(knn_indices, 1 / 15).toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize("resolution", [0.3, 0.8, 3])
def test_louvain_modularity_matches_networkx(resolution):
    knn_indices = knn.find_nearest_neighbours(make_blobs(1, 500, spread=0.8)[0], 15).indices
    graph = build_snn_graph(knn_indices, 1 / 15)
    labels, network = (
        louvain.find_louvain_communities(graph, resolution, 0),
        networkx.from_scipy_sparse_array(graph),
    )
    communities = [set(np.flatnonzero(labels == cluster)) for cluster in np.unique(labels)]
    reference = networkx.community.louvain_communities(network, resolution=resolution, seed=0)
    actual, expected = (
        networkx.community.modularity(network, partition, resolution=resolution)
        for partition in (communities, reference)
    )
    assert actual >= expected - 0.005


def test_cluster_cells_sorts_by_size_and_merges_singletons():
    knn_indices = knn.find_nearest_neighbours(make_blobs(2, 400)[0], 8).indices
    sizes = np.bincount(
        louvain.cluster_cells(build_snn_graph(knn_indices, 0.4), knn_indices, 0.8, 0)
    )
    assert (np.diff(sizes) <= 0).all()
    assert sizes.min() > 1


@pytest.mark.parametrize("seed", range(10))
def test_propose_subclusters_matches_published_rule(seed):
    rng = np.random.default_rng(seed)
    atac_labels, points = (
        rng.choice(6, 200, p=rng.dirichlet(np.full(6, 0.4))),
        rng.normal(size=(200, 5)),
    )
    eligible = [cluster for cluster in range(6) if 20 < np.sum(atac_labels == cluster) < 180]
    expected = np.zeros(200)
    if len(eligible) > 1:
        expected = [
            label
            if label in eligible
            else min(
                eligible,
                key=lambda subcluster: cdist([point], points[atac_labels == subcluster]).mean(),
            )
            for label, point in zip(atac_labels, points, strict=True)
        ]
    assert adjusted_rand_score(expected, propose_subclusters(atac_labels, points, 0.1)) == 1


def test_subcluster_names_append_letters_to_parent():
    labels = build_subcluster_labels(np.r_[0, 1, 1, np.full(28, 2)], np.r_[0, 0, 1, np.arange(28)])
    assert labels.names[:4] == ("0", "1a", "1b", "2a")
    assert labels.names[-3:] == ("2z", "2aa", "2ab")


def test_harmony_mixes_samples_and_preserves_cell_types():
    points, labels = make_blobs(3, 900, spread=4)
    samples = np.arange(900) % 3
    shifted = (points + 5 * np.eye(10)[samples]).astype(np.float32)

    def compute_knn_purity(values, embedding):
        return np.mean(
            values[knn.find_nearest_neighbours(embedding, 16).indices[:, 1:]] == values[:, None]
        )

    corrected = run_harmony(shifted, samples, seed=0)
    assert compute_knn_purity(samples, shifted) > 0.9
    assert compute_knn_purity(samples, corrected) < 0.45
    assert compute_knn_purity(labels, corrected) > 0.98


def test_planted_doublets_score_highest(small_dataset):
    counts, types = (
        small_dataset.rna.counts[:].toarray(),
        small_dataset.cells.metadata["simulated_type"].to_strings(),
    )
    planted = counts[types == "Gamma"][:30] + counts[types == "Zeta"][:30]
    scores = make_analysis(make_dataset(np.vstack([planted, counts]))).labels(["doublet_score"])[
        "doublet_score"
    ]
    assert scores[:30].median() > scores[30:].quantile(0.97)


def test_labels_are_independent_of_cpu_count(small_dataset, monkeypatch):
    tables = []
    for cpu_count in (1, 5):
        monkeypatch.setattr(parallel, "CPU_COUNT", cpu_count)
        tables.append(
            make_analysis(small_dataset).labels(["cluster", "scmoc_published", "bicluster"])
        )
    assert tables[0].equals(tables[1])


def test_split_range_does_not_overflow_int32():
    ranges = parallel.split_range(np.int32(2_000_000_000), np.int32(16_000_000))
    assert ranges == parallel.split_range(2_000_000_000, 16_000_000)
    assert ranges[-1][1] == 2_000_000_000


@pytest.mark.parametrize("n_groups", [1, 2, 30])
def test_adjusted_rand_index_matches_scikit_learn(n_groups):
    first, second = np.random.default_rng(0).integers(n_groups, size=(2, 200))
    second[:100] = first[:100]
    assert compute_adjusted_rand_index(first, second) == pytest.approx(
        adjusted_rand_score(first, second)
    )
