"""Packed counts, in memory and on disk, and the approximations used for large datasets."""

import gc
from dataclasses import replace

import anndata
import mudata
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import moc_gui
from moc_gui.analysis import embeddings, quality
from moc_gui.analysis.clusters import joint, scmoc
from moc_gui.analysis.loading import compute_fingerprint
from moc_gui.data import Counts, counts, storage
from moc_gui.methods.clustering.joint import rna_embedding
from moc_gui.methods.clustering.splits import atac_states
from moc_gui.methods.clustering.splits.measured_atac import MeasuredAtac, split_peaks
from moc_gui.methods.differential.wilcoxon import find_wilcoxon_markers
from moc_gui.methods.embedding import harmony
from moc_gui.methods.genome import links
from moc_gui.methods.linalg import landmarks, normalised
from moc_gui.methods.neighbours.knn import find_nearest_neighbours
from moc_gui.methods.qc import doublets
from moc_gui.runtime.errors import InputError
from tests.support import (
    make_analysis,
    make_counts,
    make_dataset,
    make_normalised_matrix,
    make_step_context,
    simulate_null_counts,
    with_shuffled_atac,
    write_h5ad_pair,
)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(counts, "CHUNK_ENTRIES", 50)
    monkeypatch.setattr(counts, "_TASK_ENTRIES", 200)
    monkeypatch.setattr(counts, "_BLOCK_WORDS", 300)
    monkeypatch.setattr(counts, "BATCH_ENTRIES", 400)


@pytest.fixture
def disk_storage(monkeypatch):
    monkeypatch.setattr(storage, "_MAX_MEMORY_FRACTION", 0)


@pytest.fixture
def few_landmarks(monkeypatch):
    monkeypatch.setattr(landmarks, "_MIN_ENTRIES", 0)
    monkeypatch.setattr(rna_embedding, "_MIN_LANDMARKS", 600)
    monkeypatch.setattr(landmarks.select_landmarks, "__defaults__", (600,))
    monkeypatch.setattr("moc_gui.methods.embedding.pca.compute_scaled_pca.__defaults__", (600,))


def make_edge_case_matrix(rng):
    """Build a matrix with empty rows, and column gaps and values around a packed word's limits."""
    shape = rng.integers(1, 80), rng.choice([3, 4095, 4096, 4097, 70_000])
    entry_count = rng.integers(0, 600)
    columns = np.r_[rng.integers(shape[1], size=entry_count), 0, shape[1] - 1]
    rows = rng.integers(shape[0], size=entry_count + 2) // 2 * 2
    values = rng.choice([1, 2, 15, 16, 0.5, 14.5, 65_536, 3e30, 1e-30], entry_count + 2)
    return sp.csr_array((values, (rows, columns)), shape, dtype=np.float32)


@pytest.mark.parametrize("location", ["memory", "disk"])
@pytest.mark.parametrize("seed", range(12))
def test_packed_counts_round_trip_exactly(seed, location, small_chunks, request):
    if location == "disk":
        request.getfixturevalue("disk_storage")
    rng = np.random.default_rng(seed)
    matrix = make_edge_case_matrix(rng)
    packed, cells = Counts.from_sparse(matrix), rng.integers(matrix.shape[0], size=30)
    for actual, expected in (
        (packed[:], matrix),
        (packed[cells], matrix[cells]),
        (packed.select_cells(cells)[:], matrix[cells]),
        (packed.transpose()[:], matrix.T.tocsr()),
        (Counts.concatenate([packed, packed])[::2], sp.vstack([matrix, matrix], "csr")[::2]),
    ):
        assert actual.shape == expected.shape
        assert actual.has_canonical_format
        assert (actual != expected).nnz == 0
    exact = matrix.astype(float)
    np.testing.assert_allclose(packed.marginal_sums.cell_totals, exact.sum(axis=1))
    expected_sums = exact.sign().sum(axis=0), exact.sum(axis=0), exact.power(2).sum(axis=0)
    np.testing.assert_allclose(packed.marginal_sums.feature_sums, expected_sums)
    assert packed.max_value == matrix.max()


@pytest.mark.parametrize("seed", range(4))
def test_chunked_product_matches_dense_arithmetic(seed, small_chunks):
    rng = np.random.default_rng(seed)
    dense, scale = rng.poisson(3, (70, 40)) * (rng.random((70, 40)) < 0.4), rng.uniform(1, 9, 50)
    cells, features = rng.permutation(70)[:50], rng.permutation(40)[:25]
    loadings, caps = rng.normal(size=(25, rng.integers(1, 60))), rng.uniform(1, 4, 25)
    logged = normalised.NormalisedCounts(make_counts(dense), cells, features, scale, log=True)
    expected = np.log1p(dense[cells][:, features] * scale[:, None])
    np.testing.assert_allclose(logged.to_csr().toarray(), expected, rtol=1e-6)
    np.testing.assert_allclose(logged.to_csc().toarray(), expected, rtol=1e-6)
    product, sums = logged.project_onto(loadings, caps)
    np.testing.assert_allclose(product, np.minimum(expected, caps) @ loadings, atol=1e-4)
    np.testing.assert_allclose(sums, np.minimum(expected, caps).sum(axis=1), rtol=1e-6)
    assert np.array_equal(replace(logged, binary=True).to_csc().toarray(), expected > 0)


def test_rounded_loadings_have_eight_significant_bits():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(40, 21)) * 10.0 ** rng.integers(-9, 9, (40, 1))
    identity = normalised.NormalisedCounts(make_counts(np.eye(40)), np.arange(40), np.arange(40))
    rounded = identity.project_onto(loadings, round_loadings=True)[0]
    np.testing.assert_allclose(rounded, loadings, rtol=2**-8)


@pytest.mark.parametrize("escape_fraction", [0, 0.05, 0.5])
def test_long_rows_round_trip_with_escape_codes_at_any_position(escape_fraction):
    rng, shape = np.random.default_rng(0), (50, 120)
    gaps = np.where(rng.random(shape) < escape_fraction, 4096, rng.choice([1, 7, 4095], shape))
    values = np.where(rng.random(shape) < escape_fraction, 16.5, rng.integers(1, 16, shape))
    is_kept = np.arange(120) < rng.integers(120, size=(50, 1))
    entries = values[is_kept], (np.nonzero(is_kept)[0], gaps.cumsum(axis=1)[is_kept])
    matrix, cells = sp.csr_array(entries, dtype=np.float32), rng.permutation(45)
    assert (Counts.from_sparse(matrix)[cells] != matrix[cells]).nnz == 0


def test_results_match_between_memory_and_disk_storage(small_directory, request, tmp_path):
    def compute_results():
        analysis = moc_gui.open_data(small_directory)
        return (
            analysis.labels().to_csv() + analysis.markers().to_csv(),
            analysis.rare(),
            compute_fingerprint(make_step_context(analysis).data),
        )

    expected = compute_results()
    request.getfixturevalue("disk_storage")
    assert compute_results() == expected


@pytest.mark.skipif(not psutil.LINUX, reason="counts open file descriptors on Linux")
def test_spill_file_is_unlinked_and_closes_with_its_counts(disk_storage, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(storage, "_spill_files", type(storage._spill_files)())
    gc.collect()
    initial_fd_count = psutil.Process().num_fds()
    packed = [make_counts(simulate_null_counts(50, seed=seed)) for seed in range(3)]
    assert psutil.Process().num_fds() == initial_fd_count + 1
    assert not list(tmp_path.iterdir())
    del packed
    assert psutil.Process().num_fds() == initial_fd_count


def test_insufficient_disk_space_error_gives_estimate(small_directory, disk_storage, monkeypatch):
    monkeypatch.setattr(storage, "_DISK_RESERVE_BYTES", 10**15)
    with pytest.raises(InputError, match=r"need about 1000000\.0 GB in .* are free"):
        moc_gui.open_data(small_directory)


def test_insufficient_memory_error_gives_estimate(small_dataset, monkeypatch):
    monkeypatch.setenv("MOC_GUI_MEMORY_GB", "1")
    monkeypatch.setattr(quality, "_BYTES_PER_CELL", {2: 10**7})
    with pytest.raises(InputError, match=r"needs about [89]\.\d GB .* there are only 1\.0 GB"):
        make_analysis(small_dataset).labels()


@pytest.mark.parametrize("limit", ["8G", "0", "nan", "inf"])
def test_invalid_memory_limit_error_names_variable(limit, monkeypatch):
    monkeypatch.setenv("MOC_GUI_MEMORY_GB", limit)
    with pytest.raises(InputError, match="MOC_GUI_MEMORY_GB must be a number"):
        moc_gui.open_data(demo=True)


def test_markers_and_links_are_independent_of_batch_size(monkeypatch):
    rng, rna, atac = (
        np.random.default_rng(0),
        simulate_null_counts(200, 60),
        simulate_null_counts(200, 90, seed=1),
    )
    cells, groups = np.arange(200), rng.integers(3, size=200)
    pairs = np.repeat(np.arange(60), 4), (np.arange(240) // 3) % 90
    total_counts = rna.sum(axis=1) + 1.0, atac.sum(axis=1) + 1.0

    def compute_results():
        association = links.compute_association(
            make_counts(rna), make_counts(atac), cells, total_counts, groups, pairs
        )
        return find_wilcoxon_markers(
            make_counts(rna), cells, 1e4 / total_counts[0], groups, 3, 0.01
        ), association

    markers, association = compute_results()
    monkeypatch.setattr(normalised, "BATCH_ENTRIES", 300)
    monkeypatch.setattr("moc_gui.methods.genome.link_sums._CHUNK_ENTRIES", 300)
    batched = compute_results()
    assert len(markers) > 30
    pd.testing.assert_frame_equal(batched[0], markers)
    np.testing.assert_allclose(batched[1].p, association.p, rtol=1e-3)


@pytest.fixture(scope="module")
def simulation():
    """A dataset and its 5 true cell types. One has 2% of the cells; two differ only in ATAC."""
    rng = np.random.default_rng(0)
    cell_types = rng.choice(5, 2400, p=[0.28, 0.2, 0.02, 0.25, 0.25])

    def sample_counts(n_features, depth, type_codes):
        effects = rng.normal(0, 1.5, (5, n_features)) * (rng.random((5, n_features)) < 0.15)
        rates = (rng.lognormal(0, 1, n_features) * np.exp(effects))[type_codes]
        depths = depth * rng.lognormal(0, 0.3, (len(cell_types), 1))
        return rng.poisson(rates / rates.sum(axis=1, keepdims=True) * depths)

    return make_dataset(
        sample_counts(800, 500, cell_types.clip(max=3)), sample_counts(3000, 400, cell_types)
    ), cell_types


def test_landmarks_recover_clusters_without_biasing_neighbours(simulation, few_landmarks):
    dataset, cell_types = simulation
    analysis = make_analysis(dataset, qc=False)
    labels, context = analysis.labels(), make_step_context(analysis)
    assert adjusted_rand_score(cell_types, labels["cluster"]) > 0.98
    # scMoC may split a cell type, but its clusters must be pure.
    assert pd.crosstab(cell_types, labels["scmoc"]).max().sum() > 0.99 * len(cell_types)
    assert scmoc.compute_atac_projection.peek(context, True, False) is not None
    is_landmark = np.isin(
        np.arange(len(cell_types)),
        landmarks.select_landmarks(make_normalised_matrix(dataset.rna.counts)),
    )
    assert is_landmark.sum() == 600
    joint_embeddings = (
        joint.compute_unaligned_rna(context).coordinates,
        joint.compute_unaligned_atac(context).coordinates,
    )
    for embedding in (
        *joint_embeddings,
        scmoc.compute_rna_pca(context),
        scmoc.compute_atac_components(context, scmoc.MEASURED_ATAC),
    ):
        knn_indices = find_nearest_neighbours(embedding, 11).indices[:, 1:]
        assert (
            abs(
                is_landmark[knn_indices[is_landmark]].mean()
                - is_landmark[knn_indices[~is_landmark]].mean()
            )
            < 0.05
        )


def test_landmarks_add_no_clusters_for_noise_or_shuffled_atac(simulation, few_landmarks):
    assert (
        make_analysis(make_dataset(simulate_null_counts(2000), simulate_null_counts(2000, seed=1)))
        .labels()["cluster"]
        .max()
        == "0"
    )
    dataset, cell_types = simulation
    labels = make_analysis(with_shuffled_atac(dataset), qc=False).labels(["cluster"])["cluster"]
    assert adjusted_rand_score(cell_types.clip(max=3), labels) > 0.98


def test_landmark_embedding_is_invariant_to_cell_order(simulation, few_landmarks):
    dataset, order = simulation[0], np.random.default_rng(1).permutation(2400)
    shuffled = make_dataset(dataset.rna.counts[order], dataset.atac.counts[order])
    first, second = (
        embeddings.JOINT.get_components(make_step_context(make_analysis(variant, qc=False)))
        for variant in (dataset, shuffled)
    )
    assert np.array_equal(first[order], second)


def test_landmarks_preserve_within_type_dimensionality_of_imputed_atac(simulation, request):
    def compute_participation_ratio():
        embedding = scmoc.get_embedding(
            make_step_context(make_analysis(simulation[0], qc=False)), scmoc.IMPUTED_ATAC
        )
        eigenvalues = np.linalg.eigvalsh(np.cov(embedding[simulation[1] == 0].T))
        return eigenvalues.sum() ** 2 / (eigenvalues**2).sum()  # Effective dimension.

    exact = compute_participation_ratio()
    request.getfixturevalue("few_landmarks")
    assert compute_participation_ratio() == pytest.approx(exact, rel=0.3)


def test_export_rejects_input_changed_since_opening(small_dataset, tmp_path):
    analysis = moc_gui.open_data(write_h5ad_pair(tmp_path, small_dataset))
    anndata.read_h5ad(tmp_path / "rna.h5ad")[:, :50].write_h5ad(tmp_path / "rna.h5ad")
    for export in (analysis.to_anndata, lambda: analysis.export(tmp_path / "out.h5mu")):
        with pytest.raises(InputError, match="has changed since it was opened"):
            export()


def test_backed_mudata_can_be_exported(small_dataset, tmp_path):
    make_analysis(small_dataset).convert(path := tmp_path / "both.h5mu")
    exported = moc_gui.open_data(mudata.read_h5mu(path, backed=True)).to_mudata()
    assert (small_dataset.atac.counts[:] != exported["atac"].X).nnz == 0


def test_harmony_trained_on_subsample_approximates_full_fit(monkeypatch):
    rng = np.random.default_rng(0)
    cell_types, samples = rng.integers(4, size=3000), rng.choice(3, 3000, p=[0.6, 0.37, 0.03])
    clean = 4 * rng.normal(size=(4, 10))[cell_types] + rng.normal(size=(3000, 10))
    embedding = (clean + rng.normal(size=(3, 10))[samples]).astype(np.float32)
    exact = harmony.run_harmony(embedding, samples, seed=0)
    monkeypatch.setattr(harmony, "_MAX_TRAINING_CELLS", 1000)
    monkeypatch.setattr(harmony, "_MIN_TRAINING_CELLS_PER_SAMPLE", 100)
    error = harmony.run_harmony(embedding, samples, seed=0) - exact
    assert np.linalg.norm(error) < 0.3 * np.linalg.norm(embedding - exact)


def test_batched_doublet_scores_separate_doublets_from_singlets(simulation, monkeypatch):
    monkeypatch.setattr(doublets, "_MAX_CELLS_PER_BATCH", 900)
    rna = simulation[0].rna.counts[:]
    with_doublets = sp.vstack(
        [rna, rna[simulation[1] == 0][:40] + rna[simulation[1] == 1][:40]], "csr"
    )
    scores = doublets.compute_doublet_scores(
        make_normalised_matrix(with_doublets),
        with_doublets.sum(axis=1),
        np.zeros(2440, int),
        seed=0,
    )
    assert (scores[:2400] >= doublets.DOUBLET_THRESHOLD).mean() < 0.01
    assert roc_auc_score(np.arange(2440) >= 2400, scores) > 0.85


@pytest.mark.parametrize("suffix", [".h5ad", ".h5mu"])
def test_export_streams_counts_without_materialising_them(
    small_dataset, tmp_path, suffix, monkeypatch
):
    (directory := tmp_path / "counts").mkdir()
    rna = anndata.read_h5ad(write_h5ad_pair(directory, small_dataset) / "rna.h5ad")
    rna.raw, rna.layers["dense"], rna.layers["by_gene"] = (
        rna,
        rna.X.toarray(),
        rna.X.tocsc(),
    )
    rna.write_h5ad(directory / "rna.h5ad")
    for name in ("anndata.read_h5ad", "moc_gui.io.export.scverse.materialise_counts"):
        monkeypatch.setattr(name, None)
    moc_gui.open_data(directory).export(tmp_path / f"copied{suffix}")
    make_analysis(small_dataset).export(tmp_path / f"streamed{suffix}")
    monkeypatch.undo()
    copied, streamed = (
        mudata.read(tmp_path / f"{name}{suffix}") for name in ("copied", "streamed")
    )
    if suffix == ".h5mu":
        for mdata in (copied, streamed):
            assert (small_dataset.atac.counts[:] != mdata["atac"].X).nnz == 0
        copied, streamed = copied["rna"], streamed["rna"]
    for matrix in (copied.X, copied.raw.X, *copied.layers.values(), streamed.X):
        assert (sp.csr_matrix(matrix) != rna.X).nnz == 0


def test_counts_reject_a_boolean_mask():
    with pytest.raises(IndexError, match="boolean mask"):
        make_counts(np.eye(3))[np.ones(3, bool)]


def test_atac_state_fitted_on_landmarks_matches_the_full_fit(monkeypatch):
    rng = np.random.default_rng(0)
    is_second, samples = rng.random(900) < 0.4, rng.integers(2, size=900)
    state_profiles, sample_factors = rng.lognormal(0, 0.5, (2, 2, 3000))
    rates = state_profiles[is_second.astype(int)] * sample_factors[samples]
    counts = make_counts(rng.poisson(0.05 * rates * rng.lognormal(0, 0.3, (900, 1))))
    cells = np.arange(900)
    atac = MeasuredAtac(counts, cells, samples, split_peaks(np.arange(3000), 0), seed=0)
    expected = atac_states.find_atac_state(atac, cells, 0.1)
    monkeypatch.setattr(atac_states, "_MAX_EXACT_CELLS", 0)
    monkeypatch.setattr(atac_states, "_LANDMARK_COUNT", 500)
    actual = atac_states.find_atac_state(atac, cells, 0.1)
    assert abs(np.corrcoef(actual.mask, is_second)[0, 1]) > 0.95
    assert actual.mode_separation == pytest.approx(expected.mode_separation, rel=0.2)


def test_neighbours_among_candidate_blocks_keep_their_recall(monkeypatch):
    points = np.random.default_rng(0).normal(size=(12_000, 3))
    expected = find_nearest_neighbours(points, 10).indices
    monkeypatch.setattr("moc_gui.methods.neighbours.knn._MIN_CANDIDATE_BLOCKS", 1)
    actual = find_nearest_neighbours(points, 10, max_exact_cells=1000, min_probes=3).indices
    assert (actual[:, :, None] == expected[:, None]).any(axis=2).mean() > 0.97
