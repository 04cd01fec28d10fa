"""LSI or PCA of the imputed ATAC matrix Y = W·L, for averaging matrix W and log counts L."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Indices, Points
from moc_gui.methods.linalg.eigen import (
    Operator,
    centre_operator,
    compute_leading_eigenpairs,
    compute_pca_scores,
)
from moc_gui.methods.linalg.gram import compute_gram_diagonal, multiply_gram, multiply_sparse
from moc_gui.methods.linalg.landmarks import insert_landmark_coordinates
from moc_gui.methods.linalg.normalised import (
    DEFAULT_TARGET_SUM,
    NormalisedCounts,
    compute_scale_factors,
)
from moc_gui.runtime.parallel import parallel_imap, split_range
from moc_gui.runtime.resource_limits import get_free_memory

type LsiVariant = Literal["fast", "paper", "pca"]

PAPER_BUDGET_BYTES = 3_500_000_000
_ENTRIES_PER_BLOCK = 12_000_000
_OVERSAMPLING = 12
"""Extra basis vectors, because a different k changes the ranking of the components."""
_MAX_COMPONENT_PASSES = 8
_MAX_BASIS_PASSES = 6
"""Only the span of the basis matters, and it converges long before the individual vectors do."""


def compute_lsi(
    averaging: sp.csr_array,
    log_counts: sp.csc_array,
    variant: LsiVariant,
    n_components: int,
    seed: int,
) -> Points:
    """Compute latent semantic indexing (TF-IDF, then SVD) or PCA of imputed ATAC.

    Parameters
    ----------
    averaging : (n_cells, n_cells)
        The averaging matrix W.
    log_counts : (n_cells, n_peaks)
        The log-normalised counts L.
    variant
        `fast` is linear in L; `paper` is Seurat 3's LSI; `pca` centres without scaling.
    n_components
        Number of components, capped by the shape of `log_counts`.
    seed
        Random seed of the eigensolver.

    Returns
    -------
    (n_cells, n_components)
        Left singular vectors for `fast` and `paper`, and scores for `pca`.

    References
    ----------
    Stuart et al. (2019), Comprehensive integration of single-cell data,
    doi:10.1016/j.cell.2019.05.031
    """
    n_cells, n_peaks = log_counts.shape
    n_components = min(n_components, max(2, n_peaks))
    if variant == "paper":
        gram_operator = _build_blockwise_gram_operator(
            averaging, log_counts, _compute_idf(averaging, log_counts)
        )
    else:
        gram_operator = _ImputedMatrix.from_counts(averaging, log_counts, variant).apply_gram
    if variant == "pca":
        return compute_pca_scores(
            *compute_leading_eigenpairs(centre_operator(gram_operator), n_cells, n_components, seed)
        )
    return compute_leading_eigenpairs(gram_operator, n_cells, n_components, seed)[1]


@dataclass(frozen=True)
class LandmarkProjection:
    """L projected on a basis that spans the leading components of Y = W·L, for any similar W."""

    coordinates: Points
    row_sums: Array
    """(n_cells,): the row sums of L."""
    squared_residuals: Array
    """(n_cells,): each row's squared norm outside the basis, which is noise that is uncorrelated
    between cells. Without it, a cell type would collapse onto its depth gradient."""

    @classmethod
    def from_landmarks(
        cls,
        log_counts: NormalisedCounts,
        landmarks: Indices,
        averaging: sp.csr_array,
        variant: LsiVariant,
        n_components: int,
    ) -> Self:
        """Fit the basis on the `landmarks` rows, imputed by `averaging`, and project all cells.

        `averaging` has shape (n_landmarks, n_landmarks).
        """
        imputed = _ImputedMatrix.from_counts(
            averaging, log_counts.select_rows(landmarks).to_csc(), variant
        )
        n_components = min(n_components + _OVERSAMPLING, max(2, log_counts.shape[1]))
        values, vectors = compute_leading_eigenpairs(
            imputed.apply_gram, len(landmarks), n_components, seed=0, max_passes=_MAX_BASIS_PASSES
        )
        back_projected = imputed.back_project(vectors / np.sqrt(values.clip(1e-12)))
        loadings = (
            multiply_sparse(imputed.log_counts.T, back_projected) * imputed.peak_weights[:, None]
        )
        squared_norms = compute_gram_diagonal(imputed.log_counts, imputed.peak_weights)
        del imputed
        coordinates, row_sums = log_counts.project_onto(loadings, round_loadings=True)
        coordinates = insert_landmark_coordinates(
            coordinates, landmarks, coordinates[landmarks] - squared_norms[:, None] * back_projected
        )
        # A cell's non-zero values are nearly all equal, so sum² / count estimates its squared norm.
        norm_estimates = row_sums**2 / log_counts.counts.row_nnz[log_counts.cells].clip(1)
        norm_estimates *= squared_norms.sum() / max(norm_estimates[landmarks].sum(), 1e-30)
        squared_residuals = (norm_estimates - (coordinates**2).sum(axis=1)).clip(0)
        return cls(coordinates, row_sums.astype(np.float32), squared_residuals.astype(np.float32))

    def compute_components(
        self, averaging: sp.csr_array, variant: LsiVariant, n_components: int
    ) -> Points:
        """Approximate `compute_lsi` for the variants that are linear in L: `fast` and `pca`."""
        n_cells, transposed = len(self.coordinates), averaging.T.tocsr()
        scale = (
            np.ones(n_cells)
            if variant == "pca"
            else compute_scale_factors(averaging @ self.row_sums, 1)
        )
        scale = scale.astype(np.float32)[:, None]

        def multiply_block(block: Array) -> Array:
            back_projected = multiply_sparse(transposed, scale * block)
            image = (
                self.coordinates @ (self.coordinates.T @ back_projected)
                + self.squared_residuals[:, None] * back_projected
            )
            return scale * multiply_sparse(averaging, image)

        operator = centre_operator(multiply_block) if variant == "pca" else multiply_block
        eigenpairs = compute_leading_eigenpairs(
            operator, n_cells, n_components, seed=0, max_passes=_MAX_COMPONENT_PASSES
        )
        return compute_pca_scores(*eigenpairs) if variant == "pca" else eigenpairs[1]


def standardise_cells(components: Array) -> Array:
    """Standardise each row of `components` to zero mean and unit variance."""
    centred = components - components.mean(axis=1, keepdims=True)
    return centred / centred.std(axis=1, keepdims=True).clip(1e-12)


def _compute_idf(averaging: sp.csr_array, log_counts: sp.csc_array) -> Array:
    """Compute each peak's inverse document frequency: n_cells over its column sum in Y."""
    n_cells = log_counts.shape[0]
    return compute_scale_factors(
        log_counts.T @ (averaging.T @ np.ones(n_cells, np.float32)), n_cells
    )


@dataclass(frozen=True)
class _ImputedMatrix:
    """The implicit matrix diag(cell_scale)·W·L·diag(√peak_weights)."""

    cell_scale: Array
    averaging: sp.csr_array
    log_counts: sp.csc_array
    peak_weights: Array

    @classmethod
    def from_counts(
        cls, averaging: sp.csr_array, log_counts: sp.csc_array, variant: LsiVariant
    ) -> Self:
        cell_scale, peak_weights = (np.ones(size, np.float32) for size in log_counts.shape)
        if variant == "fast":
            cell_scale = compute_scale_factors(averaging @ (log_counts @ peak_weights), 1).astype(
                np.float32
            )
            peak_weights = (np.log1p(_compute_idf(averaging, log_counts)) ** 2).astype(np.float32)
        return cls(cell_scale[:, None], averaging, log_counts, peak_weights)

    @cached_property
    def _transposed_averaging(self) -> sp.csr_array:
        return self.averaging.T.tocsr()

    def back_project(self, block: Array) -> Array:
        """Compute Wᵀ·diag(cell_scale)·`block`, which maps imputed rows back to measured cells."""
        return multiply_sparse(self._transposed_averaging, self.cell_scale * block)

    def apply_gram(self, block: Array) -> Array:
        image = multiply_gram(self.log_counts, self.peak_weights, self.back_project(block))
        return self.cell_scale * multiply_sparse(self.averaging, image)


def _build_blockwise_gram_operator(
    averaging: sp.csr_array, log_counts: sp.csc_array, idf: Array
) -> Operator:
    """Return the Gram operator of Seurat 3's LSI, which is non-linear and so needs Y itself.

    Y is built in blocks of peaks. Blocks beyond the memory budget are rebuilt on each pass.
    """
    (n_cells, n_peaks), idf = log_counts.shape, idf.astype(np.float32)
    scale = compute_scale_factors(averaging @ (log_counts @ idf), DEFAULT_TARGET_SUM)
    scaled_averaging = sp.csc_array(averaging * scale[:, None], dtype=np.float32)
    entries_per_peak = min(n_cells, log_counts.nnz * averaging.nnz / n_cells / max(1, n_peaks))
    peak_ranges = split_range(n_peaks, int(_ENTRIES_PER_BLOCK / max(1, entries_per_peak)))
    budget_bytes = min(PAPER_BUDGET_BYTES, get_free_memory() // 2)
    cache: dict[tuple[int, int], sp.csc_array] = {}

    def build_block(peaks: tuple[int, int]) -> sp.csc_array:
        measured = log_counts[:, slice(*peaks)]
        measured.data = measured.data * np.repeat(idf[slice(*peaks)], np.diff(measured.indptr))
        imputed = scaled_averaging @ measured
        np.log1p(imputed.data, out=imputed.data)
        if 8 * sum(block.nnz for block in list(cache.values())) < budget_bytes:
            cache[peaks] = imputed
        return imputed

    def multiply_all_peaks(block: Array) -> Array:
        def multiply_peak_range(peaks: tuple[int, int]) -> Array:
            imputed = cache[peaks] if peaks in cache else build_block(peaks)
            return multiply_gram(imputed, np.ones(imputed.shape[1]), block)

        return np.asarray(sum(parallel_imap(multiply_peak_range, peak_ranges)))

    return multiply_all_peaks
