"""A simulated paired RNA and ATAC dataset that exercises every feature of the application."""

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Cells, Counts, Dataset, Labels, ModalityData

N_GENES, N_PEAKS = 1500, 8000
MARKERS_PER_STATE, PEAKS_PER_STATE = 25, 350
PEAK_LENGTH, PEAK_SPACING = 200, 250

STATES = {
    "Alpha": (0.14, None),
    "Alpha, primed": (0.11, "Alpha"),
    "Beta": (0.12, None),
    "Beta, poised": (0.10, "Beta"),
    "Gamma": (0.18, None),
    "Delta": (0.14, None),
    "Epsilon": (0.10, None),
    "Zeta": (0.098, None),
    "Rare one": (0.008, "Gamma"),
    "Rare two": (0.004, "Delta"),
}
"""The fraction of cells and the parent type, if any, of each cell state."""
_RNA_FOLD_CHANGES = {
    "Alpha, primed": 3.2,
    "Beta, poised": 1.0,
    "Rare one": 400.0,
    "Rare two": 600.0,
}
_ATAC_FOLD_CHANGES = {"Alpha, primed": 3.2, "Beta, poised": 6.0, "Rare one": 1.0, "Rare two": 1.0}


def build_gene_names() -> Array:
    names = [f"Sim{index + 1}" for index in range(N_GENES - 10)]
    return np.array(names + [f"mt-Sim{index + 1}" for index in range(10)], dtype=object)


def build_peak_names() -> Array:
    starts = range(0, N_PEAKS * PEAK_SPACING, PEAK_SPACING)
    return np.array([f"chrSim:{start}-{start + PEAK_LENGTH}" for start in starts], dtype=object)


def get_marker_slice(state_index: int, markers_per_state: int) -> slice:
    """Return the slice of feature indices that holds one cell state's markers."""
    return slice(state_index * markers_per_state, (state_index + 1) * markers_per_state)


def simulate_demo(n_cells: int = 3000, seed: int = 0) -> Dataset:
    """Simulate `n_cells` cells from three donors, with the true state in `simulated_type`."""
    rng = np.random.default_rng(seed)
    fractions = np.array([fraction for fraction, _ in STATES.values()])
    state_codes = rng.permutation(
        np.searchsorted(np.cumsum(fractions), (np.arange(n_cells) + 0.5) / n_cells)
    )
    sample_codes = rng.integers(3, size=n_cells)
    rna_profiles = _simulate_profiles(
        rng.lognormal(0, 1.2, N_GENES), MARKERS_PER_STATE, 12.0, _RNA_FOLD_CHANGES, rng
    )
    rna_profiles[:, -10:] = rna_profiles.sum(axis=1, keepdims=True) * 0.005
    atac_profiles = _simulate_profiles(
        rng.lognormal(0, 0.7, N_PEAKS), PEAKS_PER_STATE, 7.0, _ATAC_FOLD_CHANGES, rng
    )
    batch_effects = rng.lognormal(0, 0.06, (3, N_GENES))
    size_factors = rng.lognormal(0, 0.35, n_cells)
    size_factors[: n_cells // 200] /= 30  # Low-depth cells, which should fail quality control.
    rna = _sample_counts(
        (rna_profiles[:, None] * batch_effects).reshape(-1, N_GENES),
        3 * state_codes + sample_codes,
        1200 * size_factors,
        rng,
    )
    atac = _sample_counts(
        atac_profiles, state_codes, 250 * size_factors * rng.lognormal(0, 0.25, n_cells), rng
    )
    barcodes = np.array([f"simulated-{index + 1:04}" for index in range(n_cells)], dtype=object)
    metadata = {
        "sample": Labels(sample_codes.astype(np.int32), ("donor A", "donor B", "donor C")),
        "simulated_type": Labels(state_codes.astype(np.int32), tuple(STATES)),
    }
    note = "Simulated data. The column simulated_type has the true cell types."
    cells = Cells(barcodes, barcodes, metadata)
    return Dataset(
        cells,
        ModalityData(rna, build_gene_names()),
        ModalityData(atac, build_peak_names()),
        (note,),
    )


def _simulate_profiles(
    baseline: Array,
    markers_per_state: int,
    default_fold_change: float,
    fold_changes: dict[str, float],
    rng: np.random.Generator,
) -> Array:
    """Return (n_states, n_features) relative abundances. Modifies `baseline` in place."""
    for index, name in enumerate(STATES):
        level = 0.02 if fold_changes.get(name, 0) > 100 else 1.0
        baseline[get_marker_slice(index, markers_per_state)] = level * rng.lognormal(
            0, 0.4, markers_per_state
        )
    profiles: dict[str | None, Array] = {None: baseline}
    for index, (name, (_, parent)) in enumerate(STATES.items()):
        profiles[name] = profiles[parent].copy()
        profiles[name][get_marker_slice(index, markers_per_state)] *= fold_changes.get(
            name, default_fold_change
        )
    return np.stack([profiles[name] for name in STATES])


def _sample_counts(
    profiles: Array, profile_indices: Array, total_counts: Array, rng: np.random.Generator
) -> Counts:
    """Draw each cell's counts from a multinomial distribution over its row of `profiles`."""
    cdf = np.cumsum(profiles, axis=1) / profiles.sum(axis=1, keepdims=True)
    read_counts = np.maximum(total_counts, 3).astype(np.int32)
    uniform_draws = [np.sort(rng.random(count)) for count in read_counts]
    columns = [
        np.searchsorted(cdf[profile, :-1], draws)
        for profile, draws in zip(profile_indices, uniform_draws, strict=True)
    ]
    indptr = np.r_[0, np.cumsum(read_counts)].astype(np.int32)
    csr_arrays = np.ones(indptr[-1], np.float32), np.concatenate(columns).astype(np.int32), indptr
    counts = sp.csr_array(csr_arrays, shape=(len(read_counts), profiles.shape[1]))
    counts.sum_duplicates()
    return Counts.from_sparse(counts)
