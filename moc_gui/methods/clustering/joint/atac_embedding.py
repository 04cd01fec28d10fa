"""The ATAC embedding, validated by split-half replication, and scMoC's imputation within it."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
import scipy.sparse as sp

from moc_gui.data import Array, Indices, Points
from moc_gui.methods.clustering.splits.measured_atac import MeasuredAtac
from moc_gui.methods.clustering.splits.permutation_test import SimilarityOperator
from moc_gui.methods.embedding.modality_weights import (
    MIN_CELLS_PER_COMPONENT,
    MIN_COMPONENTS,
    MIN_Z,
    NOISE_SNR,
    ModalityEmbedding,
    flag_depth_components,
)
from moc_gui.methods.linalg.eigen import compute_leading_eigenpairs
from moc_gui.methods.linalg.gram import multiply_sparse
from moc_gui.methods.linalg.landmarks import sample_coreset, select_landmarks
from moc_gui.methods.linalg.normalised import NormalisedCounts

_MAX_PASSES = 4
"""Enough for a well-separated eigenvector, which is multiplied by the operator twice more."""


@dataclass(frozen=True)
class AtacEmbedding(ModalityEmbedding):
    """An ATAC embedding with the uncertainty of each coordinate."""

    noise_variance: Array
    """(n_cells, n_components): the sampling variance of each coordinate."""


def compute_atac_embedding(atac: MeasuredAtac, rna_embedding: Points | None) -> AtacEmbedding:
    """Embed each cell by its own peaks, on leave-one-out loadings fitted on the other cells.

    Each half of the peaks gives independent coordinates. Their sum contains signal plus noise, and
    their difference the same amount of noise alone, which gives each component's signal-to-noise
    ratio (SNR).

    Parameters
    ----------
    atac
        The counts and the two halves of the peaks.
    rna_embedding : (n_cells, n_rna_components), optional
        Additional candidate components. Sparse ATAC can confirm components that it is too noisy to
        find by itself.

    Returns
    -------
    AtacEmbedding
        At most 48 components, each shrunk to its signal variance.
    """
    peaks = np.concatenate(atac.peak_halves)
    all_cells = NormalisedCounts(atac.counts, atac.cells, np.sort(peaks), binary=True)
    landmarks = select_landmarks(all_cells)
    if rna_embedding is not None and len(landmarks) < len(rna_embedding):
        landmarks = sample_coreset(len(landmarks), rna_embedding)
    halves = _build_half_operators(atac, landmarks)
    embedding, coefficients = _fit_embedding(
        *halves, None if rna_embedding is None else rna_embedding[landmarks]
    )
    if len(landmarks) == len(atac.cells):
        return embedding
    components = embedding.informative_components
    loadings = np.vstack([half.compute_loadings(coefficients[:, components]) for half in halves])
    del halves
    coordinates, depth = all_cells.project_onto(loadings[np.argsort(peaks)], round_loadings=True)
    depth = depth.clip(1).astype(np.float32)[:, None]
    coordinates = coordinates / depth
    # The landmarks' coordinates exclude self-similarity, but are centred: restore their mean.
    coordinates[landmarks] = embedding.coordinates[:, components] + coordinates[landmarks].mean(
        axis=0, dtype=np.float64
    )
    coordinates -= coordinates.mean(axis=0, dtype=np.float64)
    return AtacEmbedding(
        coordinates,
        embedding.snr[components],
        embedding.noise_variance[0, components] * depth[landmarks[0]] / depth,
    )


def _build_half_operators(
    atac: MeasuredAtac, rows: Indices
) -> tuple[SimilarityOperator, SimilarityOperator]:
    peaks, boundary = np.concatenate(atac.peak_halves), len(atac.peak_halves[0])
    is_open = NormalisedCounts(atac.counts, atac.cells[rows], peaks, binary=True).to_csc()
    return (
        SimilarityOperator.from_counts(is_open, atac.samples[rows], slice(0, boundary)),
        SimilarityOperator.from_counts(is_open, atac.samples[rows], slice(boundary, len(peaks))),
    )


def _fit_embedding(
    first: SimilarityOperator, second: SimilarityOperator, rna_embedding: Points | None
) -> tuple[AtacEmbedding, Array]:
    """Return the embedding, and the cell coefficients that `compute_loadings` extends it from."""
    depth = (first.sqrt_depth**2 + second.sqrt_depth**2).clip(1)[:, None]
    sqrt_depth, noise = np.sqrt(depth), depth.mean() / depth
    replicated, unreplicated = (
        vectors / sqrt_depth for vectors in _find_replicated_eigenvectors(first, second)
    )
    candidates = np.hstack(
        [
            replicated,
            (unreplicated if rna_embedding is None else rna_embedding)[:, :MIN_COMPONENTS],
        ]
    )
    candidates = candidates[:, : max(1, len(depth) // MIN_CELLS_PER_COMPONENT)]
    candidates = candidates - np.average(candidates, axis=0, weights=depth[:, 0])
    basis = np.linalg.qr(candidates * sqrt_depth)[0].astype(np.float32)
    first_scores, second_scores = (
        half @ basis * (half.sqrt_depth[:, None] / sqrt_depth) for half in (first, second)
    )
    rotation, snr = _maximise_snr(first_scores + second_scores, first_scores - second_scores)
    coordinates = (first_scores + second_scores) @ rotation * np.sqrt(noise)
    coordinates -= coordinates.mean(axis=0)
    is_depth_component = flag_depth_components(coordinates, depth[:, 0])
    shrinkage = ~is_depth_component * snr.clip(NOISE_SNR) / (1 + snr)
    coordinates, noise = coordinates * np.sqrt(shrinkage), noise * shrinkage
    embedding = AtacEmbedding(
        coordinates.astype(np.float32), ~is_depth_component * snr, noise.astype(np.float32)
    )
    return embedding, basis @ rotation * np.sqrt(shrinkage * depth.mean())


def impute_atac_embedding(embedding: AtacEmbedding, averaging: sp.csr_array) -> ModalityEmbedding:
    """Impute ATAC as scMoC does, with empirical Bayes shrinkage for each cell and component.

    A cell moves towards the mean of its RNA neighbours by the fraction of its residual variance
    that is noise. Low-depth cells are therefore shrunk most, and ATAC-only states are preserved.

    Parameters
    ----------
    embedding
        The embedding of measured ATAC.
    averaging : (n_cells, n_cells)
        The averaging matrix W.

    Returns
    -------
    ModalityEmbedding
        A copy of `embedding` with imputed coordinates.

    References
    ----------
    Eltager et al. (2022), scMoC: single-cell multi-omics clustering, doi:10.1093/bioadv/vbac011
    """
    neighbour_means, noise = (
        multiply_sparse(averaging, embedding.coordinates),
        embedding.noise_variance.clip(1e-12),
    )
    residuals = embedding.coordinates - neighbour_means
    signal = ((residuals**2 / noise).mean(axis=0) - 1).clip(0) / (1 / noise).mean(axis=0)
    return replace(embedding, coordinates=neighbour_means + residuals * signal / (signal + noise))


def _find_replicated_eigenvectors(
    first: SimilarityOperator, second: SimilarityOperator
) -> tuple[Points, Points]:
    """Split the leading eigenvectors of `first` by whether they replicate in `second`.

    Return the replicated ones, multiplied by the sum of both operators, and the others.
    """
    _, vectors = compute_leading_eigenpairs(
        first.__matmul__, len(first.sqrt_depth), 2 * MIN_COMPONENTS, seed=0, max_passes=_MAX_PASSES
    )
    images = second @ vectors
    products = vectors * images
    # The factor 2: each pair of cells occurs twice in the quadratic form.
    z = products.sum(axis=0) / np.sqrt(2 * (products**2).sum(axis=0)).clip(1e-30)
    is_replicated = z > MIN_Z
    return images[:, is_replicated] + first @ vectors[:, is_replicated], vectors[:, ~is_replicated]


def _maximise_snr(total: Points, difference: Points) -> tuple[Array, Array]:
    """Solve the generalised eigenproblem of the covariances of `total` and `difference`.

    Return the transform to components of unit noise variance, in descending order of SNR, and each
    component's SNR, corrected for the largest variance ratio expected by chance.
    """
    n_cells, n_components = total.shape
    noise = difference.T @ difference / n_cells
    noise += np.eye(n_components) * (1e-6 * np.trace(noise) + 1e-30)
    ratios, rotation = scipy.linalg.eigh(total.T @ total / n_cells, noise)
    # The largest variance ratio of two noise samples: the upper edge of the Wachter distribution.
    aspect_ratio = n_components / n_cells
    null_ratio = ((1 + np.sqrt(aspect_ratio * (2 - aspect_ratio))) / (1 - aspect_ratio)) ** 2
    null_ratio *= 1 + MIN_Z / np.sqrt(n_cells)  # Finite-sample margin for that edge.
    return rotation[:, ::-1], (ratios[::-1] / null_ratio - 1).clip(0)
