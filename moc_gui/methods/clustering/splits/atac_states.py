"""Detection of ATAC-only states: a bimodal component that replicates across halves of the peaks."""

from dataclasses import dataclass

import numpy as np
import scipy

from moc_gui.data import Array, Indices, Mask
from moc_gui.methods.clustering.splits.measured_atac import MeasuredAtac, SplitHalfSimilarities
from moc_gui.methods.clustering.splits.permutation_test import (
    SimilarityOperator,
)
from moc_gui.methods.linalg.eigen import compute_leading_eigenpairs
from moc_gui.methods.linalg.normalised import NormalisedCounts

_MIN_CELLS = 15
_TRIAL_PASSES, _FINAL_PASSES = 6, 12
_MAX_EXACT_CELLS, _LANDMARK_COUNT = 15_000, 6000
"""A state has replicated on at most 2,000 cells before it is fitted on the landmarks."""
_MAX_EM_ITERATIONS = 100
_MIN_REPLICATION_Z = 4.0
"""Threshold for |r|·√n_cells between the two halves' eigenvectors."""
MIN_MODE_SEPARATION = 3.0
"""Minimum distance between the means of the two modes, in standard deviations."""


@dataclass(frozen=True)
class AtacState:
    """A partition of some cells into two ATAC states."""

    mask: Mask
    """True for the examined cells that are in the upper mode."""
    z: float
    """Permutation z-score of the split on held-out peaks."""
    mode_separation: float
    """Distance between the two modes, in standard deviations."""


def find_atac_state(atac: MeasuredAtac, cells: Indices, min_part: float) -> AtacState | None:
    """Test whether `cells` form two ATAC states.

    Parameters
    ----------
    atac
        The counts of all cells that are being clustered.
    cells
        Indices into `atac.cells` of one cluster's cells.
    min_part
        Minimum fraction of `cells` in each state.

    Returns
    -------
    AtacState or None
        None unless the leading eigenvector replicates and has two large enough modes. The caller
        applies the threshold on `z`.
    """
    min_size = max(_MIN_CELLS, min_part * len(cells))
    if len(cells) < 2 * min_size:
        return None
    test_cells = atac.sample_test_cells(len(cells))
    subsample = SplitHalfSimilarities(atac, cells[test_cells])
    scores = _compute_leading_eigenvector(subsample.first_half, atac.seed)
    if (
        _compute_correlation_z(
            scores, _compute_leading_eigenvector(subsample.second_half, atac.seed)
        )
        <= _MIN_REPLICATION_Z
    ):
        return None
    is_upper, separation = fit_two_gaussians(
        *_score_cells(atac, cells, subsample if len(test_cells) == len(cells) else None)
    )
    if separation <= MIN_MODE_SEPARATION or min(is_upper.sum(), (~is_upper).sum()) < min_size:
        return None
    # Stratified permutation keeps z low for a component that only reflects depth or sample.
    training_mask, _ = fit_two_gaussians(scores, subsample.first_half.sqrt_depth)
    z = subsample.second_half.compute_split_z(
        training_mask, ~training_mask, np.random.default_rng(atac.seed)
    )
    return AtacState(is_upper, z, separation)


def _score_cells(
    atac: MeasuredAtac, cells: Indices, similarities: SplitHalfSimilarities | None
) -> tuple[Array, Array]:
    """Return the leading eigenvector of `cells` over all peaks, and their √depth.

    That of a large cluster is fitted on landmarks. `similarities` are those of `cells`, if known.
    """
    if len(cells) <= _MAX_EXACT_CELLS:
        similarity = (similarities or SplitHalfSimilarities(atac, cells)).all_peaks
        scores = _compute_leading_eigenvector(similarity, atac.seed, _FINAL_PASSES)
        return scores, similarity.sqrt_depth
    peaks, samples = np.sort(np.concatenate(atac.peak_halves)), atac.samples[cells]
    is_open = NormalisedCounts(atac.counts, atac.cells[cells], peaks, binary=True)
    landmarks = np.sort(np.random.default_rng(0).permutation(len(cells))[:_LANDMARK_COUNT])
    similarity = SimilarityOperator.from_counts(
        is_open.select_rows(landmarks).to_csc(), samples[landmarks]
    )
    vector = _compute_leading_eigenvector(similarity, atac.seed, _FINAL_PASSES)[:, None]
    sums, depth = is_open.project_onto(similarity.compute_loadings(vector), round_loadings=True)
    scores = sums / np.sqrt(depth.clip(1))[:, None]
    scores[landmarks] = similarity @ vector  # Without each landmark's similarity to itself.
    sample_basis = _build_sample_basis(samples, np.sqrt(depth))
    return (scores - sample_basis @ (sample_basis.T @ scores))[:, 0], np.sqrt(depth)


def _build_sample_basis(samples: Array, sqrt_depth: Array) -> Array:
    _, sample_codes = np.unique(samples, return_inverse=True)
    basis = np.zeros((len(sample_codes), sample_codes.max() + 1), np.float32)
    basis[np.arange(len(sample_codes)), sample_codes] = sqrt_depth
    return basis / np.linalg.norm(basis, axis=0).clip(1)


def _compute_leading_eigenvector(
    similarity: SimilarityOperator, seed: int, max_passes: int = _TRIAL_PASSES
) -> Array:
    """Compute the leading eigenvector of `similarity`, with sample effects projected out.

    A true component has a large spectral gap to the noise, and converges within a few passes.
    """
    sample_basis = _build_sample_basis(similarity.samples, similarity.sqrt_depth)

    def project_out_samples(block: Array) -> Array:
        return block - sample_basis @ (sample_basis.T @ block)

    _, vectors = compute_leading_eigenpairs(
        lambda block: project_out_samples(similarity @ project_out_samples(block)),
        len(sample_basis),
        count=1,
        seed=seed,
        max_passes=max_passes,
    )
    return vectors[:, 0].astype(np.float64)


def _compute_correlation_z(first: Array, second: Array) -> float:
    first, second = first - first.mean(), second - second.mean()
    norms = max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-12)
    return abs(first @ second) / norms * np.sqrt(len(first))


def fit_two_gaussians(scores: Array, sqrt_depth: Array) -> tuple[Array, float]:
    """Fit a mixture of two Gaussians of equal variance to `scores`, by expectation-maximisation.

    Return the mask of the upper component, and the distance between the means in standard
    deviations. Each mean is scaled by `sqrt_depth`, because a state displaces a cell in proportion
    to the square root of its depth, while the noise is constant.
    """
    depth_scale = sqrt_depth / max(float(sqrt_depth.mean()), 1e-12)
    upper_probability = (scores > np.median(scores)).astype(np.float64)
    separation = 0.0
    for _ in range(_MAX_EM_ITERATIONS):
        responsibilities = np.stack([1 - upper_probability, upper_probability])
        if (responsibilities @ depth_scale**2).min() < 1:
            return upper_probability > 0.5, 0.0
        means = (responsibilities @ (scores * depth_scale)) / (responsibilities @ depth_scale**2)
        squared_errors = (scores - means[:, None] * depth_scale) ** 2
        variance = max((responsibilities * squared_errors).sum() / len(scores), 1e-24)
        log_odds = np.log(responsibilities[1].sum() / responsibilities[0].sum()) + (
            squared_errors[0] - squared_errors[1]
        ) / (2 * variance)
        upper_probability = scipy.special.expit(log_odds)
        previous, separation = separation, abs(means[1] - means[0]) / np.sqrt(variance)
        if abs(separation - previous) < 1e-4:
            break
    return upper_probability > 0.5, float(separation)
