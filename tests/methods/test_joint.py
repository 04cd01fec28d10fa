"""Components of the joint method, tested against naive reference implementations."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from moc_gui.methods.clustering.joint.atac_embedding import (
    AtacEmbedding,
    compute_atac_embedding,
    impute_atac_embedding,
)
from moc_gui.methods.clustering.joint.rna_embedding import compute_rna_embedding
from moc_gui.methods.clustering.splits.measured_atac import MeasuredAtac
from moc_gui.methods.embedding import modality_weights
from moc_gui.methods.neighbours.graph import find_graph_neighbours
from moc_gui.methods.neighbours.imputation import build_averaging_matrix
from moc_gui.methods.neighbours.knn import find_nearest_neighbours
from tests.support import make_counts, make_normalised_matrix


def test_rna_embedding_matches_dense_svd():
    rng = np.random.default_rng(0)
    log_counts = np.log1p(rng.poisson(rng.lognormal(0, 1, (4, 120))[np.arange(300) % 4]))
    scaled = (log_counts - log_counts.mean(axis=0)) / log_counts.std(axis=0, ddof=1)
    vectors, values, _ = np.linalg.svd(scaled, full_matrices=False)
    signal = values[:49] ** 2 - values[49] ** 2
    embedding = compute_rna_embedding(make_normalised_matrix(log_counts), rng.lognormal(size=300))
    expected_snr = signal / values[49] ** 2
    np.testing.assert_allclose(embedding.snr, expected_snr[: len(embedding.snr)], atol=0.02)
    assert expected_snr[len(embedding.snr) :].max() < modality_weights.NOISE_SNR + 0.02
    np.testing.assert_allclose(
        np.abs(embedding.coordinates[:, :3]),
        np.abs(vectors[:, :3]) * np.sqrt(signal[:3]),
        atol=0.02,
    )


def make_measured_atac(counts):
    cells, peaks = map(np.arange, counts.shape)
    return MeasuredAtac(make_counts(counts), cells, 0 * cells, (peaks[::2], peaks[1::2]), seed=0)


@pytest.mark.parametrize("effect", [0.25, 0.5])
def test_atac_snr_slightly_underestimates_true_snr(effect):
    rng, state = np.random.default_rng(0), np.arange(1500) % 2
    rates = 0.04 * np.exp(np.outer(2 * state - 1, rng.normal(0, effect, 1500)))
    rates *= 60 / rates.sum(axis=1, keepdims=True)
    embedding = compute_atac_embedding(
        make_measured_atac(rng.poisson(rates)), rna_embedding=rng.normal(size=(1500, 3))
    )
    within_variance = np.mean([embedding.coordinates[state == label, 0].var() for label in (0, 1)])
    true_ratio = embedding.coordinates[:, 0].var() / within_variance
    assert 0.6 * true_ratio < 1 + embedding.snr[0] < true_ratio
    assert embedding.snr[1:].max() < modality_weights.MIN_SNR


@pytest.mark.parametrize("guided", [True, False])
@pytest.mark.parametrize(("n_cells", "rate"), [(60, 0.05), (600, 0.01), (600, 1.0)])
def test_atac_that_differs_only_in_depth_is_noise(n_cells, rate, guided):
    rng = np.random.default_rng(n_cells)
    counts = rng.poisson(rate * rng.lognormal(0, 1, 1500) * rng.lognormal(0, 0.6, (n_cells, 1)))
    embedding = compute_atac_embedding(
        make_measured_atac(counts), rng.normal(size=(n_cells, 20)) if guided else None
    )
    assert modality_weights.estimate_atac_signal(embedding, None).verdict == "noise"


def test_imputation_shrinks_by_noise_fraction():
    rng = np.random.default_rng(0)
    noise = rng.lognormal(0, 0.5, (4000, 1)) * [1, 1]
    measured = rng.normal(size=(4000, 2)) * [0, 2] + rng.normal(size=(4000, 2)) * np.sqrt(noise)
    knn_indices = rng.integers(4000, size=(4000, 200))
    actual = impute_atac_embedding(
        AtacEmbedding(measured, np.ones(2), noise), build_averaging_matrix(knn_indices)
    ).coordinates
    neighbour_means, signal = measured[knn_indices].mean(axis=1), np.array([0, 4])
    np.testing.assert_allclose(
        actual,
        neighbour_means + (measured - neighbour_means) * signal / (signal + noise),
        atol=0.15,
    )


@pytest.mark.parametrize("seed", range(3))
def test_knn_block_pruning_is_exact(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 4, (12, 5))[rng.integers(12, size=2500)] + rng.normal(size=(2500, 5))
    expected = np.sort(cdist(points, points), axis=1)[:, :30]
    np.testing.assert_allclose(find_nearest_neighbours(points, 30).distances, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_approximate_knn_keeps_cell_types_connected(seed):
    rng = np.random.default_rng(seed)
    points = 10 * np.eye(30)[rng.integers(30, size=3300)] + rng.normal(size=(3300, 30)) / 2
    graph = build_averaging_matrix(find_graph_neighbours(points).indices)
    assert connected_components(graph)[0] == 30
