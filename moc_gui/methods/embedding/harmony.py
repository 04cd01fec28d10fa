"""Harmony batch correction, implemented from the published formulas.

harmonypy is licensed under the GPL and has no Windows wheel. It is no faster: on 12,000 cells of
eight donors, version 2.1 takes 0.63 CPU seconds and this implementation 0.26.
"""

from dataclasses import dataclass

import numpy as np

from moc_gui.data import Array, Groups, Indices, Points
from moc_gui.methods.linalg.k_means import fit_k_means
from moc_gui.methods.linalg.norms import normalise_rows
from moc_gui.runtime.parallel import parallel_map, split_range
from moc_gui.runtime.progress import report_progress, track_progress

_MAX_ITERATIONS = 10
_ASSIGNMENT_SWEEPS = 4
_UPDATE_BLOCKS = 20
_RIDGE_PENALTY = 1.0
_CELLS_PER_CLUSTER = 30
_MAX_CLUSTERS = 100
_MAX_TRAINING_CELLS, _MIN_TRAINING_CELLS_PER_SAMPLE = 40_000, 2000
"""Larger datasets fit the corrections on a stratified subsample, and apply them to all cells."""
_TOLERANCE = 0.01
"""Convergence threshold for the change in one iteration, relative to the embedding's norm."""


def run_harmony(
    embedding: Points, samples: Groups, seed: int, theta: float = 2.0, sigma: float = 0.1
) -> Points:
    """Remove batch effects from an embedding with Harmony.

    Each iteration runs soft k-means with a diversity penalty, then subtracts each sample's offset
    within each cluster.

    Parameters
    ----------
    embedding : (n_cells, n_components)
        Cell coordinates.
    samples : (n_cells,)
        Sample codes.
    seed
        Random seed of the training subsample, the initial centres and the update order.
    theta
        Strength of the diversity penalty. Higher values mix the samples more.
    sigma
        Bandwidth of the soft k-means. Higher values give softer assignments.

    Returns
    -------
    (n_cells, n_components)
        Corrected coordinates.

    References
    ----------
    Korsunsky et al. (2019), Fast, sensitive and accurate integration of single-cell data with
    Harmony, doi:10.1038/s41592-019-0619-0
    """
    _, sample_codes = np.unique(samples, return_inverse=True)
    if sample_codes.max() == 0:
        return embedding
    rng = np.random.default_rng(seed)
    training_cells = _sample_training_cells(sample_codes, rng)
    corrected, corrections = _fit_corrections(
        embedding[training_cells], sample_codes[training_cells], rng, theta, sigma
    )
    if len(training_cells) == len(embedding):
        return corrected
    corrected, sample_cells = np.empty_like(embedding), _group_cells_by_sample(sample_codes)

    def apply_corrections(cells: Indices) -> None:
        current = embedding[cells]
        for correction in corrections:
            current = embedding[cells] - correction.compute_offsets(
                current, sample_codes[cells[0]], sigma
            )
        corrected[cells] = current

    parallel_map(
        apply_corrections,
        (
            indices[slice(*span)]
            for indices in sample_cells
            for span in split_range(len(indices), 4000)
        ),
    )
    return corrected


@dataclass(frozen=True)
class _Correction:
    """The model fitted in one iteration, which can be applied to any cell."""

    centres: Points
    diversity_penalty: Array
    """(n_samples, n_clusters): (expected / observed) ** theta, above 1 if under-represented."""
    offsets: Array
    """(n_samples, n_clusters, n_components): each sample's offset from each cluster's intercept."""

    def compute_offsets(self, embedding: Points, sample_code: int, sigma: float) -> Points:
        affinity = _compute_affinity(normalise_rows(embedding), self.centres, sigma)
        return (
            _normalise_row_sums(affinity * self.diversity_penalty[sample_code])
            @ self.offsets[sample_code]
        )


def _group_cells_by_sample(sample_codes: Groups) -> list[Indices]:
    return np.split(
        np.argsort(sample_codes, kind="stable"), np.cumsum(np.bincount(sample_codes))[:-1]
    )


def _sample_training_cells(sample_codes: Groups, rng: np.random.Generator) -> Indices:
    """Return all cell indices or, for a large dataset, a subsample stratified by sample."""
    if (fraction := _MAX_TRAINING_CELLS / len(sample_codes)) >= 1:
        return np.arange(len(sample_codes))
    subsamples = (
        rng.permutation(cells)[: max(_MIN_TRAINING_CELLS_PER_SAMPLE, int(fraction * len(cells)))]
        for cells in _group_cells_by_sample(sample_codes)
    )
    return np.sort(np.concatenate(list(subsamples)))


def _fit_corrections(
    embedding: Points, sample_codes: Groups, rng: np.random.Generator, theta: float, sigma: float
) -> tuple[Points, list[_Correction]]:
    """Run the Harmony iterations. Return the corrected embedding and each iteration's model."""
    design, sample_cells = (
        np.eye(sample_codes.max() + 1, dtype=np.float32)[sample_codes],
        _group_cells_by_sample(sample_codes),
    )
    n_clusters = int(np.clip(round(len(embedding) / _CELLS_PER_CLUSTER), 1, _MAX_CLUSTERS))
    unit_rows = normalise_rows(embedding)
    centres, _ = fit_k_means(
        unit_rows, unit_rows[rng.choice(len(unit_rows), n_clusters, replace=False)], n_iterations=10
    )
    assignments = _normalise_row_sums(_compute_affinity(unit_rows, centres, sigma))
    corrected, corrections = embedding, []
    for _ in track_progress(range(_MAX_ITERATIONS)):
        for _ in range(_ASSIGNMENT_SWEEPS):
            report_progress()
            centres = assignments.T @ unit_rows
            diversity_penalty = _update_assignments(
                assignments, _compute_affinity(unit_rows, centres, sigma), design, theta, rng
            )
        corrections.append(
            _Correction(
                centres,
                diversity_penalty,
                offsets := _fit_offsets(embedding, assignments, sample_cells),
            )
        )
        previous, corrected = corrected, embedding.copy()
        for cells, sample_offsets in zip(sample_cells, offsets, strict=True):
            corrected[cells] -= assignments[cells] @ sample_offsets
        unit_rows = normalise_rows(corrected)
        if np.linalg.norm(corrected - previous) < _TOLERANCE * np.linalg.norm(corrected):
            break
    return corrected, corrections


def _normalise_row_sums(weights: Array) -> Array:
    return weights / weights.sum(axis=1, keepdims=True)


def _compute_affinity(unit_rows: Array, centres: Array, sigma: float) -> Array:
    return np.exp((unit_rows @ normalise_rows(centres).T - 1) * np.float32(2 / sigma))


def _update_assignments(
    assignments: Array, affinity: Array, design: Array, theta: float, rng: np.random.Generator
) -> Array:
    """Update the soft `assignments` in place, block by block. Return the last diversity penalty."""
    observed, frequency = design.T @ assignments, design.mean(axis=0)[:, None]
    for block in np.array_split(rng.permutation(len(assignments)), _UPDATE_BLOCKS):
        observed = (observed - design[block].T @ assignments[block]).clip(0)
        diversity_penalty = ((frequency * observed.sum(axis=0) + 1) / (observed + 1)) ** theta
        assignments[block] = _normalise_row_sums(
            affinity[block] * (design[block] @ diversity_penalty)
        )
        observed += design[block].T @ assignments[block]
    return diversity_penalty


def _fit_offsets(embedding: Array, assignments: Array, sample_cells: list[Indices]) -> Array:
    """Fit each cluster's ridge regression on the one-hot sample design, in closed form."""
    soft_counts = np.stack([assignments[cells].sum(axis=0) for cells in sample_cells])[..., None]
    sums = np.stack([assignments[cells].T @ embedding[cells] for cells in sample_cells])
    shrinkage = 1 / (soft_counts + _RIDGE_PENALTY)
    intercept = (sums * shrinkage).sum(axis=0) / (soft_counts * shrinkage).sum(axis=0).clip(1e-12)
    return (sums - soft_counts * intercept) * shrinkage
