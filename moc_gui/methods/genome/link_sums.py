"""The sums over the cells from which the links' statistics and their null moments follow."""

import numpy as np

from moc_gui.data import Array, Indices, get_sparse_arrays
from moc_gui.methods.genome.pair_products import BUCKET_BITS, PairLayout
from moc_gui.methods.linalg.normalised import NormalisedCounts
from moc_gui.methods.linalg.simd import allocate_aligned_zeros, prefetch
from moc_gui.runtime.parallel import inner_kernel, parallel_imap, split_by_weight

DEPTH_TERMS = 5
"""With its three power sums, a peak's products with these fill one cache line."""
_CHUNK_ENTRIES = 2_000_000
_PREFETCH_DISTANCE = 24


class StratifiedSums:
    """The sums of x·r over the cells, and their null moments, for all pairs.

    x is a peak's accessibility. r is a gene's expression y, minus its stratum mean and its fit f to
    `depth_basis`. Both terms are dense, so their contributions are computed from sums.
    """

    def __init__(
        self,
        expression: NormalisedCounts,
        accessibility: NormalisedCounts,
        depth_basis: Array,
        pair_genes: Indices,
        pair_peaks: Indices,
    ) -> None:
        self._expression, self._accessibility = expression, accessibility
        self._depth_basis, self._pairs = depth_basis, (pair_genes, pair_peaks)
        self._layout = PairLayout.from_pairs(pair_genes, pair_peaks)
        self._coefficients = np.ascontiguousarray(
            sum(
                parallel_imap(
                    lambda rows: expression.select_rows(rows).to_csr().T @ depth_basis[rows],
                    self._split_into_chunks(np.arange(len(depth_basis))),
                )
            )
        )

    def sum_over_strata(self, strata: list[Indices]) -> Array:
        """Return (5, n_pairs): Σxr, its null variance and third moment, Σr² and Σx².

        When n centred values are permuted, Σxr has the variance Σx²·Σr² / (n − 1) and the third
        moment n·Σx³·Σr³ / ((n − 1)(n − 2)). Strata are permuted independently, so these add.
        """
        pair_genes, pair_peaks = self._pairs
        products, sums = np.zeros(self._layout.size), np.zeros((5, len(pair_genes)))
        peak_sums = allocate_aligned_zeros(self._accessibility.shape[1]).view(np.float64)
        for rows in strata:
            n, gene_sums = len(rows), self._sum_powers_of_fit(rows)
            peak_sums[:, :3] = 0
            for chunk in self._split_into_chunks(rows):
                y = self._expression.select_rows(chunk).to_csr().tocsc()
                x, basis = self._accessibility.select_rows(chunk).to_csr(), self._depth_basis[chunk]
                _accumulate_gene_sums(*get_sparse_arrays(y), basis, self._coefficients, gene_sums)
                _accumulate_peak_sums(*get_sparse_arrays(x), basis, peak_sums)
                self._layout.accumulate_products(y, x, products)
            factors = np.array([-1 / n, 1 / max(1, n - 1), n / max(1, (n - 1) * (n - 2))])
            moments = _centre_power_sums(gene_sums, n), _centre_power_sums(peak_sums, n)
            _accumulate_pair_sums(pair_genes, pair_peaks, *moments, factors, sums)
        sums[0] += products[self._layout.offsets[pair_genes] + pair_peaks]
        for term in range(DEPTH_TERMS):
            sums[0] -= peak_sums[pair_peaks, 3 + term] * self._coefficients[pair_genes, term]
        return sums

    def _sum_powers_of_fit(self, rows: Indices) -> Array:
        """Return (n_genes, 3): the sums of (y − f), its square and its cube if all y were 0."""
        basis, coefficients = self._depth_basis[rows], self._coefficients
        basis_pairs, coefficient_pairs = (
            np.einsum("ij,ik->ijk", terms, terms).reshape(len(terms), -1)
            for terms in (basis, coefficients)
        )
        cubes = (coefficient_pairs @ (basis_pairs.T @ basis) * coefficients).sum(axis=1)
        squares = coefficient_pairs @ basis_pairs.sum(axis=0)
        return np.column_stack([np.zeros(len(squares)), squares, -cubes])

    def _split_into_chunks(self, rows: Indices) -> list[Indices]:
        cells = self._expression.cells[rows]
        row_nnz = self._expression.counts.row_nnz[cells] + self._accessibility.counts.row_nnz[cells]
        # A cell's buckets take memory even if it has few entries.
        weights = row_nnz + (self._accessibility.shape[1] >> BUCKET_BITS)
        return [rows[span] for span in split_by_weight(weights, _CHUNK_ENTRIES)]


def _centre_power_sums(sums: Array, n: int) -> Array:
    """Convert Σv, Σv² and Σv³ of `n` values to Σv, Σ(v − mean)² and Σ(v − mean)³."""
    (total, squares, cubes), mean = sums.T[:3], sums[:, 0] / n
    return np.column_stack(
        [total, squares - mean * total, cubes - mean * (3 * squares - 2 * mean * total)]
    )


@inner_kernel
def _accumulate_gene_sums(
    indptr: Array, cells: Array, values: Array, basis: Array, coefficients: Array, sums: Array
) -> None:
    """Correct the sums of `_sum_powers_of_fit` for the entries whose y is not 0."""
    for gene in range(len(sums)):
        for entry in range(indptr[gene], indptr[gene + 1]):
            fit = 0.0
            for term in range(DEPTH_TERMS):
                fit += basis[cells[entry], term] * coefficients[gene, term]
            residual = values[entry] - fit
            sums[gene, 0] += values[entry]
            sums[gene, 1] += residual**2 - fit**2
            sums[gene, 2] += residual**3 + fit**3


@inner_kernel
def _accumulate_peak_sums(
    indptr: Array, peaks: Array, values: Array, basis: Array, sums: Array
) -> None:
    """Add x, x², x³ and the product of x with each column of `basis` to each peak's `sums`."""
    for cell in range(len(basis)):
        for entry in range(indptr[cell], indptr[cell + 1]):
            prefetch(sums, peaks[min(entry + _PREFETCH_DISTANCE, len(peaks) - 1)] * sums.shape[1])
            peak, value = peaks[entry], np.float64(values[entry])
            sums[peak, 0] += value
            sums[peak, 1] += value**2
            sums[peak, 2] += value**3
            for term in range(DEPTH_TERMS):
                sums[peak, 3 + term] += value * basis[cell, term]


@inner_kernel
def _accumulate_pair_sums(
    genes: Indices, peaks: Indices, gene_sums: Array, peak_sums: Array, factors: Array, sums: Array
) -> None:
    for pair in range(len(genes)):
        gene, peak = genes[pair], peaks[pair]
        for power in range(3):
            sums[power, pair] += factors[power] * gene_sums[gene, power] * peak_sums[peak, power]
        sums[3, pair] += gene_sums[gene, 1]
        sums[4, pair] += peak_sums[peak, 1]
