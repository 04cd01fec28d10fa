"""A stratified permutation test for a difference in measured ATAC between two sets of cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, get_sparse_arrays, slice_rows
from moc_gui.methods.linalg.gram import multiply_gram, multiply_sparse
from moc_gui.runtime.parallel import kernel

_STRATUM_CELLS = 25
_N_PERMUTATIONS = 94
_FIRST_STAGE_COLUMNS = 32
_EARLY_STOP_Z = 2.0
"""If z is at most this after the first stage, the remaining permutations are skipped."""


@dataclass(frozen=True)
class SimilarityOperator:
    """The implicit Gram matrix G of the cells' open peaks, without depth component or diagonal.

    The binary counts are scaled by the inverse square roots of their row and column sums, as in
    correspondence analysis.
    """

    is_open: sp.csc_array
    peak_weights: Array
    sqrt_depth: Array
    diagonal: Array
    samples: Array

    @classmethod
    def from_counts(cls, counts: sp.csc_array, samples: Array, peaks: slice | None = None) -> Self:
        """Create the operator from the sparsity pattern of `counts[:, peaks]`, without a copy."""
        is_open = slice_rows(counts.T, peaks or slice(0, counts.shape[1])).T
        is_open.data = np.broadcast_to(np.float32(1), is_open.nnz)
        cells_per_peak = np.diff(is_open.indptr)
        # A peak that is open in one cell contributes only to the diagonal, which is removed.
        weights = ((cells_per_peak > 1) / cells_per_peak.clip(1)).astype(np.float32)
        depth, weighted_depth = _compute_row_sums(
            *get_sparse_arrays(is_open)[:2], weights, len(samples)
        ).T
        diagonal = weighted_depth / depth.clip(1) - depth / max(1, is_open.nnz)
        return cls(is_open, weights, np.sqrt(depth), diagonal, samples)

    def __matmul__(self, block: Array) -> Array:
        depth_component = self.sqrt_depth / max(1.0, float(np.linalg.norm(self.sqrt_depth)))
        scale = 1 / self.sqrt_depth.clip(1)[:, None]
        return (
            scale * multiply_gram(self.is_open, self.peak_weights, scale * block)
            - np.outer(depth_component, depth_component @ block)
            - self.diagonal[:, None] * block
        )

    def compute_loadings(self, block: Array) -> Array:
        """Compute the (n_peaks, n_columns) loadings that extend G·`block` to other cells.

        A cell's row is the sum of the loadings of its open peaks, divided by √depth.
        """
        peak_sums = multiply_sparse(self.is_open.T, block / self.sqrt_depth.clip(1)[:, None])
        depth_term = self.sqrt_depth @ block / max(1, self.is_open.nnz)
        return peak_sums * self.peak_weights[:, None] - depth_term.astype(np.float32)

    def compute_split_z(self, first: Array, second: Array, rng: np.random.Generator) -> float:
        """Compute the permutation z-score of the split into disjoint masks `first` and `second`.

        The statistic is the sum of G within each set divided by its size, added over both sets.
        Labels are permuted within strata of one sample and similar depth.
        """
        in_either = first | second
        if not (first.any() and second.any()):
            return 0.0
        cells, permutations = self.permute_within_strata(
            np.flatnonzero(in_either), rng, _N_PERMUTATIONS
        )
        block = np.zeros((len(in_either), _N_PERMUTATIONS + 2), np.float32)
        block[:, 0], block[:, 1], block[cells, 2:] = in_either, first, first[permutations].T
        images = self @ block[:, :_FIRST_STAGE_COLUMNS]

        def compute_z() -> float:
            indicators, union_image = block[:, 1 : images.shape[1]], images[:, 0].astype(np.float64)
            within_first = np.einsum("ij,ij->j", indicators, images[:, 1:], dtype=np.float64)
            within_second = (
                union_image[in_either].sum() - 2 * union_image @ indicators + within_first
            )
            return compute_permutation_z(within_first / first.sum() + within_second / second.sum())

        if compute_z() > _EARLY_STOP_Z:
            images = np.hstack([images, self @ block[:, _FIRST_STAGE_COLUMNS:]])
        return compute_z()

    def permute_within_strata(
        self, cells: Array, rng: np.random.Generator, n_permutations: int
    ) -> tuple[Array, Array]:
        """Return `cells` sorted by stratum, and `n_permutations` rows shuffled within strata."""
        cells = cells[np.lexsort((self.sqrt_depth[cells], self.samples[cells]))]
        _, sample_codes, sizes = np.unique(
            self.samples[cells], return_inverse=True, return_counts=True
        )
        rank = np.arange(len(cells)) - (np.cumsum(sizes) - sizes)[sample_codes]
        n_strata = np.round(sizes / _STRATUM_CELLS).clip(1)
        strata = sample_codes * len(cells) + rank * n_strata[sample_codes] // sizes[sample_codes]
        return cells, cells[np.argsort(strata + rng.random((n_permutations, len(cells))), axis=1)]


@kernel
def _compute_row_sums(indptr: Array, cells: Array, weights: Array, n_cells: int) -> Array:
    """Return each cell's number of open peaks and the sum of their `weights`: (n_cells, 2)."""
    sums = np.zeros((n_cells, 2), np.float32)
    for peak, weight in enumerate(weights):
        for entry in range(indptr[peak], indptr[peak + 1]):
            sums[cells[entry], 0] += np.float32(1)
            sums[cells[entry], 1] += weight
    return sums


def compute_permutation_z(statistics: Array) -> float:
    """Compute the z-score of `statistics[0]` against the rest, or 0 if the rest are constant."""
    observed, null = statistics[0], statistics[1:]
    null_sd = null.std(ddof=1)
    if null_sd <= 1e-4 * np.abs(null).max() + 1e-9:
        return 0.0
    return float((observed - null.mean()) / null_sd)
