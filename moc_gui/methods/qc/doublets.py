"""Doublet scores, from the fraction of simulated doublets among each cell's neighbours.

The approach is that of Scrublet and DoubletFinder, but the score differs from both. They leave a
simulated doublet at twice a cell's depth. Here it is downsampled to 50–100% of its counts, like a
real doublet, which detects more planted doublets and flags fewer deeply sequenced singlets.
"""

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Counts, Groups, Indices
from moc_gui.methods.embedding.pca import compute_scaled_pca
from moc_gui.methods.linalg.normalised import NormalisedCounts, compute_scale_factors
from moc_gui.methods.neighbours.knn import find_nearest_neighbours
from moc_gui.runtime.parallel import inner_kernel, split_range
from moc_gui.runtime.progress import suppress_progress, track_progress

DOUBLET_THRESHOLD = 0.7
"""At this score, simulated doublets outnumber observed cells by over 2 to 1 in a neighbourhood."""

_MAX_CELLS_PER_BATCH = 20_000
"""About the capacity of one instrument run. More cells are scored in batches, in sample order."""
_MAX_BERNOULLI_COUNT = 8
"""Up to this count, one trial per molecule is several times faster than a binomial draw."""
_N_COMPONENTS = 20
_N_NEIGHBOURS = 30
_N_SMOOTHING_NEIGHBOURS = 10
"""A fraction of 30 neighbours is noisy, so it is averaged with that of this many nearest cells."""


def compute_doublet_scores(
    counts: NormalisedCounts, total_counts: Array, samples: Groups, seed: int
) -> Array:
    """Score each cell's resemblance to a heterotypic doublet.

    Parameters
    ----------
    counts : (n_cells, n_variable_genes)
        Raw counts.
    total_counts : (n_cells,)
        Counts per cell over all genes.
    samples : (n_cells,)
        Sample codes. Only cells of the same sample can share a droplet.
    seed
        Random seed of the batches, the simulation and the PCA.

    Returns
    -------
    (n_cells,) float
        Smoothed fraction of simulated doublets among the neighbours, from 0 to 1, with as many
        simulated doublets as cells. It increases with depth, but stays below `DOUBLET_THRESHOLD` in
        data of one cell type.

    References
    ----------
    Wolock, Lopez and Klein (2019), Scrublet, doi:10.1016/j.cels.2018.11.005
    """
    rng, scores = np.random.default_rng(seed), np.empty(len(total_counts))
    sample_order = np.lexsort((np.random.default_rng(seed).random(len(samples)), samples))
    for span in track_progress(split_range(len(total_counts), _MAX_CELLS_PER_BATCH)):
        batch = np.sort(sample_order[slice(*span)])
        with suppress_progress():
            scores[batch] = _score_batch(
                counts.select_rows(batch).to_csr(), total_counts[batch], samples[batch], rng, seed
            )
    return scores


def _score_batch(
    counts: sp.csr_array, total_counts: Array, samples: Groups, rng: np.random.Generator, seed: int
) -> Array:
    n_cells, n_genes = counts.shape
    first = rng.integers(n_cells, size=n_cells)
    second = _sample_partners(first, samples, rng)
    keep_rates = rng.uniform(0.5, 1, len(first))
    augmented = sp.vstack(
        [counts, _downsample_counts(counts[first] + counts[second], keep_rates, rng)], format="csr"
    )
    scale = compute_scale_factors(
        np.r_[total_counts, (total_counts[first] + total_counts[second]) * keep_rates]
    )
    log_counts = NormalisedCounts(
        Counts.from_sparse(augmented), np.arange(len(scale)), np.arange(n_genes), scale, log=True
    )
    embedding = compute_scaled_pca(log_counts, _N_COMPONENTS, seed, min_landmarks=len(scale))
    knn_indices = find_nearest_neighbours(embedding, _N_NEIGHBOURS + 1).indices[:, 1:]
    doublet_fraction = (knn_indices >= n_cells).mean(axis=1)
    return (
        doublet_fraction + doublet_fraction[knn_indices[:, :_N_SMOOTHING_NEIGHBOURS]].mean(axis=1)
    )[:n_cells] / 2


def _sample_partners(cells: Indices, samples: Groups, rng: np.random.Generator) -> Indices:
    """Draw, for each of `cells`, a random cell of the same sample."""
    sample_sizes, cell_samples = np.bincount(samples), samples[cells]
    indices = (np.cumsum(sample_sizes) - sample_sizes)[cell_samples] + rng.integers(
        sample_sizes[cell_samples]
    )
    return np.argsort(samples, kind="stable")[indices]


def _downsample_counts(
    counts: sp.csr_array, keep_rates: Array, rng: np.random.Generator
) -> sp.csr_array:
    """Apply binomial thinning to `counts` in place, with one of `keep_rates` per row."""
    rates = np.repeat(keep_rates.astype(np.float32), np.diff(counts.indptr))
    is_large = counts.data > _MAX_BERNOULLI_COUNT
    large_counts, large_rates = counts.data[is_large], rates[is_large]
    counts.data[is_large] = 0
    _thin_by_trials(
        counts.data, rates, rng.random(int(counts.data.sum(dtype=float)) + 1, np.float32)
    )
    counts.data[is_large] = (
        rng.binomial(large_counts.astype(np.int64), large_rates) + large_counts % 1 * large_rates
    )
    counts.eliminate_zeros()
    return counts


@inner_kernel
def _thin_by_trials(values: Array, rates: Array, uniforms: Array) -> None:
    """Keep each whole count if the next of `uniforms` is below its rate, and scale the fraction."""
    offset = 0
    for entry in range(len(values)):
        count = int(values[entry])
        kept = (values[entry] - count) * rates[entry]
        for trial in range(offset, offset + count):
            kept += uniforms[trial] < rates[entry]
        values[entry], offset = kept, offset + count
