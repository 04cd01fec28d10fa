"""UMAP: the fuzzy graph and similarity curve against umap-learn, and small and large layouts."""

import sys
from unittest.mock import MagicMock

import numpy as np
import pytest
import scipy.sparse as sp

from moc_gui.methods.embedding.umap import fuzzy_graph, landmark_sampling, layout, optimiser
from moc_gui.methods.neighbours.knn import find_nearest_neighbours
from moc_gui.runtime.progress import Cancelled, progress_callback


def make_blobs(*sizes):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    points = 3 * rng.normal(size=(len(sizes), 10))[groups] + rng.normal(size=(len(groups), 10))
    return points.astype(np.float32), groups


def compute_layout(points, n_neighbours=15, seed=0):
    return layout.compute_umap_layout(
        points, find_nearest_neighbours(points, n_neighbours), points[:, :2], 0.3, seed
    )


def compute_knn_purities(positions, groups):
    """Compute each group's fraction of same-group neighbours in the layout `positions`."""
    is_same_group = groups[find_nearest_neighbours(positions, 15).indices] == groups[:, None]
    return np.bincount(groups, is_same_group.mean(axis=1)) / np.bincount(groups)


@pytest.fixture
def few_landmarks(monkeypatch):
    monkeypatch.setattr(layout, "MAX_SINGLE_STAGE_CELLS", 1000)
    monkeypatch.setattr(landmark_sampling, "_UNIFORM_SAMPLE_SIZE", 300)


@pytest.fixture
def umap_learn(monkeypatch):
    """umap-learn's main module, without the minute of compilation that `import umap` takes."""
    monkeypatch.setattr(optimiser, "_STUBBED_PACKAGES", {"umap", "pynndescent"})
    monkeypatch.setattr(optimiser, "_StubModule", lambda _: MagicMock())
    return optimiser.load_umap_module("umap_")


@pytest.mark.parametrize("n_neighbours", [2, 5, 20])
def test_fuzzy_graph_matches_umap_learn(n_neighbours, umap_learn, monkeypatch):
    monkeypatch.setattr(fuzzy_graph, "_ENTRIES_PER_BLOCK", 400)
    points, _ = make_blobs(100, 60)
    points[:3], points[10:40] = points[0], points[10]
    neighbours = find_nearest_neighbours(points, n_neighbours)
    sigmas, rhos = umap_learn.smooth_knn_dist(neighbours.distances, float(n_neighbours))
    rows, columns, values, _ = umap_learn.compute_membership_strengths(
        neighbours.indices, neighbours.distances, sigmas, rhos
    )
    directed = sp.coo_array((values, (rows, columns))).toarray()
    expected = directed + directed.T - directed * directed.T
    assert np.allclose(fuzzy_graph.build_fuzzy_graph(neighbours, 0).toarray(), expected, atol=0.002)
    assert fuzzy_graph.build_fuzzy_graph(neighbours, 0.1).data.min() >= 0.1


@pytest.mark.parametrize("min_dist", [0, 0.1, 0.3, 1])
def test_similarity_curve_matches_umap_learn(min_dist, umap_learn):
    expected = umap_learn.find_ab_params(1, min_dist)
    assert layout.fit_similarity_curve(min_dist) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("sizes", [(300, 200, 20), (1500, 700, 20)])
def test_layout_separates_groups_and_is_determined_by_seed(sizes):
    points, groups = make_blobs(*sizes)
    positions = compute_layout(points)
    assert compute_knn_purities(positions, groups).min() > 0.99
    assert np.array_equal(positions, compute_layout(points))
    assert not np.array_equal(positions, compute_layout(points, seed=1))


def test_layout_leaves_umap_unimported_and_numba_unpatched():
    initial_modules = set(sys.modules)
    compute_layout(make_blobs(50)[0])
    assert not {"umap", "pynndescent", "sklearn"} & (set(sys.modules) - initial_modules)
    assert sys.modules["numba"].njit.__module__.startswith("numba")


def test_small_groups_get_landmarks_and_stay_isolated(few_landmarks):
    points, groups = make_blobs(5000, 3000, 20, 20, 20)
    landmarks = landmark_sampling.sample_layout_landmarks(
        find_nearest_neighbours(points, 15).indices, np.random.default_rng(0)
    )
    assert len(landmarks) <= 600 and np.bincount(groups[landmarks])[2:].min() >= 15
    assert compute_knn_purities(compute_layout(points), groups).min() > 0.99


def test_cells_without_path_to_landmark_get_finite_positions(few_landmarks):
    assert np.isfinite(compute_layout(make_blobs(2000)[0], n_neighbours=2)).all()


def test_layout_reports_monotonic_progress_and_can_be_cancelled(few_landmarks, monkeypatch):
    monkeypatch.setattr(fuzzy_graph, "_ENTRIES_PER_BLOCK", 3000)
    points, fractions = make_blobs(2000)[0], []
    neighbours = find_nearest_neighbours(points, 15)

    def record_progress(fraction):
        fractions.extend([] if fraction is None else [fraction])
        if fraction and fraction > 0.9:
            raise Cancelled

    with progress_callback(record_progress), pytest.raises(Cancelled):
        layout.compute_umap_layout(points, neighbours, points[:, :2], 0.3, 0)
    assert np.diff(fractions).min() >= 0 and np.diff(fractions).max() < 0.1
