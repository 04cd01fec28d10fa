"""chromVAR deviations: accessibility of a motif's peaks relative to matched background peaks.

chromVAR samples 50 sets of background peaks, and so makes 51 passes over the counts. The mean and
variance under that sampling have a closed form, which needs one pass and no seed. That pass is a
numba kernel: with SciPy's sparse product, 879 motifs in 10,000 cells took 29 CPU seconds in total.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.data import Array, Counts, Groups, Indices, Sparse, get_sparse_arrays
from moc_gui.methods.linalg.groups import build_indicator_matrix
from moc_gui.methods.linalg.simd import LANES, prefetch
from moc_gui.methods.linalg.sums import compute_feature_sums
from moc_gui.runtime.parallel import kernel
from moc_gui.runtime.progress import track_progress
from moc_gui.runtime.resource_limits import check_free_memory

_MAX_BINS = 25
"""Bins along each of GC content and accessibility. A bin then spans about 1% of GC content."""
_MIN_PEAKS_PER_BIN = 50
"""A motif's peaks are part of their own background, and must not dominate it."""
_PREFETCH_DISTANCE = 4


def compute_motif_deviations(
    counts: Counts, cells: Indices, matches: Array, gc_fraction: Array
) -> Array:
    """Compute chromVAR's deviation z-score for each motif in each cell.

    A cell's counts in a motif's peaks, minus those expected from its depth, are standardised
    against the same sum over equally many peaks of similar GC content and mean accessibility.

    Parameters
    ----------
    counts : (n_loaded_cells, n_peaks)
        Measured counts.
    cells
        Indices of the cells to score, from which the expected counts are also estimated.
    matches : (n_motifs, n_peaks) bool
        Whether the peak contains the motif.
    gc_fraction : (n_peaks,)
        GC content. NaN excludes the peak.

    Returns
    -------
    (n_loaded_cells, n_motifs) float32
        Z-scores, with NaN outside `cells`. Under the null they have mean 0 and variance 1.

    References
    ----------
    Schep et al. (2017), chromVAR: inferring transcription-factor-associated accessibility from
    single-cell epigenomic data. doi:10.1038/nmeth.4401
    """
    peak_totals = compute_feature_sums(counts, cells)[1]
    bins = assign_background_bins(gc_fraction, peak_totals)
    usable, indicators = bins >= 0, build_indicator_matrix(bins, bins.max() + 1).astype(np.float64)
    fractions, bin_sizes = peak_totals * usable / peak_totals[usable].sum(), indicators.sum(axis=1)
    peak_to_bin, bin_fractions, bin_squares = (
        indicators.T.tocsr(),
        indicators @ fractions,
        indicators @ fractions**2,
    )
    weighted = sp.diags_array(fractions) @ peak_to_bin
    motif_peaks = [
        np.flatnonzero(has_motif & usable).astype(np.int32)
        for has_motif in track_progress(list(matches))
    ]
    draw_counts = np.array(
        [np.bincount(bins[peaks], minlength=len(bin_sizes)) for peaks in motif_peaks]
    ).T
    expected = np.array([fractions[peaks].sum() for peaks in motif_peaks])
    # Variance of a sum sampled without replacement, per unit of the bin's sum of squares.
    weights = (
        draw_counts
        * (bin_sizes[:, None] - draw_counts)
        / (bin_sizes * (bin_sizes - 1)).clip(1)[:, None]
    )
    check_free_memory(4 * counts.shape[0] * len(matches))
    z = np.full((counts.shape[0], len(matches)), np.nan, np.float32)
    peak_motifs = get_sparse_arrays(_build_peak_motif_matrix(motif_peaks, len(bins)))[:2]

    def score_chunk(x: Sparse, span: slice) -> None:
        sums = (x @ peak_to_bin).toarray()
        total_counts = sums.sum(axis=1, keepdims=True)
        # (n_cells, n_bins) mean of (count − expected), and the sum of squares about that mean.
        mean = (sums - total_counts * bin_fractions) / bin_sizes
        squares = (x.power(2) @ peak_to_bin).toarray() - 2 * total_counts * (x @ weighted).toarray()
        squares += total_counts**2 * bin_squares - bin_sizes * mean**2
        deviation = (
            _sum_by_motif(*get_sparse_arrays(x), *peak_motifs, len(matches))
            - total_counts * expected
            - mean @ draw_counts
        )
        variance = squares.clip(0) @ weights
        z[cells[span]] = deviation / np.sqrt(np.where(variance > 1e-9, variance, np.inf))

    list(counts.map(score_chunk, cells))
    return z


def _build_peak_motif_matrix(motif_peaks: list[Indices], n_peaks: int) -> sp.csr_array:
    indptr = np.cumsum([0, *map(len, motif_peaks)], dtype=np.int32)
    entries = np.ones(indptr[-1], bool), np.concatenate(motif_peaks), indptr
    return sp.csc_array(entries, (n_peaks, len(motif_peaks))).tocsr()


@kernel
def _sum_by_motif(
    indptr: Array, peaks: Array, values: Array, motif_indptr: Array, motifs: Array, n_motifs: int
) -> Array:
    """Return (n_cells, n_motifs) counts in each motif's peaks, from two CSR matrices."""
    sums = np.zeros((len(indptr) - 1, n_motifs))
    for cell in range(len(sums)):
        for entry in range(indptr[cell], indptr[cell + 1]):
            next_peak = peaks[min(entry + _PREFETCH_DISTANCE, len(peaks) - 1)]
            for index in range(motif_indptr[next_peak], motif_indptr[next_peak + 1], LANES):
                prefetch(motifs, index)
            peak, value = peaks[entry], values[entry]
            for index in range(motif_indptr[peak], motif_indptr[peak + 1]):
                sums[cell, motifs[index]] += value
    return sums


def assign_background_bins(gc_fraction: Array, peak_totals: Array) -> Groups:
    """Assign peaks to quantile bins of GC content, subdivided by quantiles of `peak_totals`.

    A peak with NaN `gc_fraction` or no counts gets -1.
    """
    usable = np.flatnonzero(~np.isnan(gc_fraction) & (peak_totals > 0))
    n_bins = int(np.clip(np.sqrt(len(usable) / _MIN_PEAKS_PER_BIN), 1, _MAX_BINS))
    codes = np.zeros(len(usable))
    for values in (gc_fraction, peak_totals):
        quantiles = pd.Series(values[usable]).groupby(codes).rank(pct=True).to_numpy()
        codes = codes * n_bins + np.ceil(quantiles * n_bins) - 1
    bins = np.full(len(gc_fraction), -1)
    bins[usable] = np.unique(codes, return_inverse=True)[1]
    return bins
