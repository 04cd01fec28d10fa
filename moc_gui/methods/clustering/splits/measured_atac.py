"""The measured (unimputed) ATAC counts, and the similarity operators that splits are tested on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Counts
from moc_gui.methods.clustering.splits.permutation_test import SimilarityOperator
from moc_gui.methods.linalg.normalised import NormalisedCounts
from moc_gui.methods.linalg.sums import count_cells_per_feature

_TEST_CELL_RANGE = 400, 2000
_TARGET_TEST_ENTRIES = 1_000_000


def split_peaks(peaks: Array, seed: int) -> tuple[Array, Array]:
    """Split `peaks` at random into two halves."""
    in_first_half = np.random.default_rng(seed).permutation(len(peaks)) % 2 == 0
    return peaks[in_first_half], peaks[~in_first_half]


@dataclass(frozen=True)
class MeasuredAtac:
    """The measured ATAC counts of the cells that are being clustered."""

    counts: Counts
    cells: Array
    """Row indices into `counts`."""
    samples: Array
    peak_halves: tuple[Array, Array]
    """Two random halves of the peaks. Splits derived from the first are tested on the second."""
    seed: int

    def sample_test_cells(self, n_cells: int) -> Array:
        """Subsample `range(n_cells)` for a test. Deeper data needs fewer cells."""
        sample_size = _TARGET_TEST_ENTRIES * self.counts.shape[0] // max(1, self.counts.nnz)
        order = np.random.default_rng(self.seed).permutation(n_cells)
        return np.sort(order[: np.clip(sample_size, *_TEST_CELL_RANGE)])


class SplitHalfSimilarities:
    """Lazily built similarity operators of some cells, over each half of the peaks and over all."""

    def __init__(self, atac: MeasuredAtac, cells: Array) -> None:
        self._atac, self._cells = atac, cells

    @cached_property
    def first_half(self) -> SimilarityOperator:
        return self._build_operator(0, self._open_peaks[1])

    @cached_property
    def second_half(self) -> SimilarityOperator:
        matrix, boundary = self._open_peaks
        return self._build_operator(boundary, matrix.shape[1])

    @cached_property
    def all_peaks(self) -> SimilarityOperator:
        return self._build_operator(0, self._open_peaks[0].shape[1])

    def _build_operator(self, start: int, stop: int) -> SimilarityOperator:
        samples = self._atac.samples[self._cells]
        return SimilarityOperator.from_counts(self._open_peaks[0], samples, slice(start, stop))

    @cached_property
    def _open_peaks(self) -> tuple[sp.csc_array, int]:
        """The binary (n_cells, n_peaks) matrix, and the first column of the second half.

        Most peaks are open in only a few of these cells. Sorting the peaks by that count makes the
        loop branches predictable, which doubles the speed.
        """
        counts, rows = self._atac.counts, self._atac.cells[self._cells]
        cells_per_peak, sorted_halves = count_cells_per_feature(counts, rows), []
        for peaks in self._atac.peak_halves:
            sort_keys = np.minimum(cells_per_peak[peaks], 255).astype(np.uint8)
            sorted_halves.append(
                peaks[np.argsort(sort_keys, kind="stable")[np.count_nonzero(sort_keys == 0) :]]
            )
        is_open = NormalisedCounts(counts, rows, np.concatenate(sorted_halves), binary=True)
        return is_open.to_csc(cells_per_peak), len(sorted_halves[0])
