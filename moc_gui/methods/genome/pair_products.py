"""Sums of expression × accessibility over the cells, for gene-peak pairs that are close together.

Both matrices are sparse, so only the entries that a cell has for a gene and for the peaks in that
gene's window are multiplied. That needs one pass over the counts, and no transposed copy of them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Indices, get_sparse_arrays
from moc_gui.runtime.parallel import inner_kernel

BUCKET_BITS = 6
"""A cell's entries are grouped into buckets of 64 consecutive peaks."""


@dataclass(frozen=True)
class PairLayout:
    """A flat accumulator in which each gene has one element per peak of the buckets it spans."""

    bucket_ranges: Array
    """(n_genes, 2): the first bucket of each gene's peaks, and the one after the last."""
    offsets: Array
    """(n_genes,): the pair of a gene and a peak has the element `offsets[gene] + peak`."""
    size: int

    @classmethod
    def from_pairs(cls, pair_genes: Indices, pair_peaks: Indices) -> Self:
        """Create the layout for `pair_genes`, which ascend from 0 without gaps."""
        first_pairs = np.flatnonzero(np.diff(pair_genes, prepend=-1))
        starts = np.minimum.reduceat(pair_peaks, first_pairs) >> BUCKET_BITS
        stops = 1 + (np.maximum.reduceat(pair_peaks, first_pairs) >> BUCKET_BITS)
        ends = np.cumsum(stops - starts) << BUCKET_BITS
        return cls(np.column_stack([starts, stops]), ends - (stops << BUCKET_BITS), int(ends[-1]))

    def accumulate_products(
        self, expression: sp.csc_array, accessibility: sp.csr_array, products: Array
    ) -> None:
        """Add the products of two matrices of the same cells to the (size,) `products`."""
        indptr, peaks, values = get_sparse_arrays(accessibility)
        bucket_indptr = np.zeros((len(indptr) - 1, self.bucket_ranges.max() + 2), np.uint32)
        bucketed = bucket_indptr, np.empty_like(peaks), np.empty_like(values)
        _sort_into_buckets(indptr, peaks, values, *bucketed)
        _multiply_windows(
            *get_sparse_arrays(expression), self.bucket_ranges, self.offsets, *bucketed, products
        )


@inner_kernel
def _sort_into_buckets(
    indptr: Array,
    peaks: Array,
    values: Array,
    bucket_indptr: Array,
    sorted_peaks: Array,
    sorted_values: Array,
) -> None:
    """Counting-sort each row. Its bucket b then starts at the entry `bucket_indptr[row, b]`."""
    for cell in range(len(indptr) - 1):
        cursors = bucket_indptr[cell]
        for entry in range(indptr[cell], indptr[cell + 1]):
            cursors[peaks[entry] >> np.uint32(BUCKET_BITS)] += 1
        end = indptr[cell]
        for bucket in range(len(cursors)):
            cursors[bucket] = end = end + cursors[bucket]
        for entry in range(indptr[cell], indptr[cell + 1]):
            bucket = peaks[entry] >> np.uint32(BUCKET_BITS)
            cursors[bucket] -= 1
            index = cursors[bucket]
            sorted_peaks[index], sorted_values[index] = peaks[entry], values[entry]


@inner_kernel
def _multiply_windows(
    gene_indptr: Array,
    cells: Array,
    expression: Array,
    bucket_ranges: Array,
    offsets: Array,
    bucket_indptr: Array,
    peaks: Array,
    accessibility: Array,
    products: Array,
) -> None:
    for gene in range(len(offsets)):
        start, stop, offset = bucket_ranges[gene, 0], bucket_ranges[gene, 1], offsets[gene]
        for gene_entry in range(gene_indptr[gene], gene_indptr[gene + 1]):
            cell, value = cells[gene_entry], np.float64(expression[gene_entry])
            for entry in range(bucket_indptr[cell, start], bucket_indptr[cell, stop]):
                products[np.uint64(offset + peaks[entry])] += value * accessibility[entry]
