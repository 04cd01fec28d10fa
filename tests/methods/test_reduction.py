"""Normalisation, variable genes, PCA and LSI, tested against dense reference implementations."""

import anndata
import numpy as np
import pytest
import scipy.linalg

from moc_gui.methods.embedding import lsi, pca
from moc_gui.methods.linalg import normalised, sums
from moc_gui.methods.linalg.eigen import compute_leading_eigenpairs
from moc_gui.methods.linalg.gram import multiply_gram
from moc_gui.methods.neighbours.imputation import (
    build_averaging_matrix,
    build_within_cluster_averaging,
)
from moc_gui.methods.neighbours.knn import find_nearest_neighbours
from tests.support import make_counts, make_normalised_matrix


def simulate_clustered_counts(seed, n_cells=300, n_features=400, n_types=7):
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(-1.5, 1.2, (n_types, n_features))
    counts = rng.poisson(rates[rng.integers(n_types, size=n_cells)]).astype(float)
    return counts[:, counts.any(axis=0)]


def log_normalise(counts):
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)


def log_normalise_lazily(counts):
    return make_normalised_matrix(counts, scale=1e4 / counts.sum(axis=1), log=True)


@pytest.mark.parametrize("seed", range(8))
def test_sparse_slices_and_sums_match_dense(seed):
    rng = np.random.default_rng(seed)
    dense = rng.poisson(rng.choice([0.05, 1, 12]), rng.integers(1, 60, 2)) * rng.choice([1, 0.5])
    cells, features = (rng.permutation(n)[: rng.integers(1, n + 1)] for n in dense.shape)
    scale, counts = rng.uniform(0.1, 9, len(cells)), make_counts(dense)
    scaled = dense[cells] * scale[:, None]
    sliced = normalised.extract_csc(counts, cells, features, scale, log=True)
    np.testing.assert_allclose(sliced.toarray(), np.log1p(scaled[:, features]), rtol=1e-6)
    expected_sums = (scaled > 0).sum(axis=0), scaled.sum(axis=0), (scaled**2).sum(axis=0)
    np.testing.assert_allclose(sums.compute_feature_sums(counts, cells, scale), expected_sums)
    for feature in features:
        np.testing.assert_array_equal(
            normalised.extract_dense_feature(counts, feature), dense[:, feature]
        )
    block, weights = rng.normal(size=(len(cells), rng.integers(1, 40))), rng.random(len(features))
    expected_product = (sliced.toarray() * weights) @ sliced.toarray().T @ block
    np.testing.assert_allclose(
        multiply_gram(sliced, weights, block),
        expected_product,
        atol=1e-5 * (1 + abs(expected_product).max()),
    )


@pytest.mark.parametrize(
    ("size", "rank"), [(3, 3), (17, 2), (40, 40), (300, 5), (300, 300), (50, 0)]
)
def test_eigenpairs_match_lapack(size, rank):
    factor = np.random.default_rng(size).normal(size=(size, rank)) * 0.8 ** np.arange(rank)
    matrix = factor @ factor.T
    values, vectors = compute_leading_eigenpairs(lambda block: matrix @ block, size, 6, seed=0)
    expected = np.linalg.eigvalsh(matrix)[::-1][:6]
    np.testing.assert_allclose(values, expected, atol=1e-4 * expected[0] + 1e-6)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("max_cell_space_landmarks", [0, 10_000])
def test_pca_matches_dense_svd(seed, max_cell_space_landmarks, monkeypatch):
    monkeypatch.setattr(pca, "_MAX_CELL_SPACE_LANDMARKS", max_cell_space_landmarks)
    counts = simulate_clustered_counts(seed)
    counts[0, 0] = counts[:, 0].max() * 500
    log_counts = log_normalise(counts)
    scaled = ((log_counts - log_counts.mean(axis=0)) / log_counts.std(axis=0, ddof=1)).clip(max=10)
    left, singular, _ = np.linalg.svd(scaled - scaled.mean(axis=0), full_matrices=False)
    scores = pca.compute_scaled_pca(log_normalise_lazily(counts), 6, seed)
    np.testing.assert_allclose(abs(scores), abs(left[:, :6] * singular[:6]), atol=0.05)


def test_landmark_pca_is_equal_in_cell_and_gene_space(monkeypatch):
    log_counts = log_normalise_lazily(simulate_clustered_counts(0))
    landmarks = np.arange(0, log_counts.shape[0], 2)
    expected_values, expected = pca.compute_scaled_eigenpairs(log_counts, landmarks, 3, seed=0)
    monkeypatch.setattr(pca, "_MAX_CELL_SPACE_LANDMARKS", 0)
    values, vectors = pca.compute_scaled_eigenpairs(log_counts, landmarks, 3, seed=0)
    np.testing.assert_allclose(values, expected_values, rtol=1e-3)
    np.testing.assert_allclose(abs(vectors), abs(expected), atol=5e-3)


@pytest.mark.parametrize("variant", ["fast", "paper", "pca"])
@pytest.mark.parametrize("budget_bytes", [lsi.PAPER_BUDGET_BYTES, 0])
def test_lsi_subspace_matches_dense_svd(variant, budget_bytes, monkeypatch):
    monkeypatch.setattr(lsi, "PAPER_BUDGET_BYTES", budget_bytes)
    monkeypatch.setattr(lsi, "_ENTRIES_PER_BLOCK", 20_000)
    counts = simulate_clustered_counts(4)
    log_counts = log_normalise(counts)
    knn_indices = find_nearest_neighbours(log_counts[:, :30], 11).indices
    imputed = log_counts[knn_indices].mean(axis=1)
    idf = len(imputed) / imputed.sum(axis=0)
    reference = {
        "fast": imputed / imputed.sum(axis=1, keepdims=True) * np.log1p(idf),
        "paper": log_normalise(imputed * idf),
        "pca": imputed - imputed.mean(axis=0),
    }[variant]
    actual = lsi.compute_lsi(
        build_averaging_matrix(knn_indices), log_normalise_lazily(counts).to_csc(), variant, 20, 0
    )
    expected = np.linalg.svd(reference, full_matrices=False)[0][:, :20]
    assert np.cos(scipy.linalg.subspace_angles(actual, expected)).min() > 0.999


def test_within_cluster_averaging_excludes_other_clusters():
    rng = np.random.default_rng(0)
    clusters = np.r_[rng.integers(3, size=97), 3, 3, 3]
    weights = build_within_cluster_averaging(clusters, rng.normal(size=(100, 4)), k=9).toarray()
    assert not weights[clusters[:, None] != clusters].any()
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_array_equal((weights > 0).sum(axis=1), np.where(clusters == 3, 3, 10))


def test_variable_genes_match_seurat(shared):
    data = anndata.read_h5ad(shared / "data/pbmc3k/rna.h5ad")
    actual = pca.select_variable_genes(make_counts(data.X), *map(np.arange, data.shape), 6000)
    expected = (shared / "reference/pbmc3k_variable_genes.txt").read_text().split()
    assert len(set(data.var_names[actual]) & set(expected)) >= 0.99 * 6000


@pytest.mark.parametrize("n_genes", [2, 3, 10])
def test_variable_genes_accept_few_distinct_means(n_genes):
    actual = pca.select_variable_genes(
        make_counts(np.eye(12)[:, :n_genes]), np.arange(12), np.arange(n_genes), 6000
    )
    assert sorted(actual) == list(range(n_genes))
