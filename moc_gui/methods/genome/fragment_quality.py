"""TSS enrichment, nucleosome signal and fragment lengths, accumulated over streamed fragments."""

import numpy as np

from moc_gui.data import Array, Indices

TSS_WINDOW_BP = 2000
"""Distance on each side of a TSS. The outermost `_FLANK_BP` bases are the background."""
_CENTRE_RADIUS_BP, _FLANK_BP = 50, 100
_NUCLEOSOME_BP = 147
"""Length of DNA around one nucleosome. Shorter fragments are nucleosome-free."""
_MAX_HISTOGRAM_BP = 800


class FragmentMetrics:
    """Accumulator of the per-cell counts behind TSS enrichment and nucleosome signal.

    Parameters
    ----------
    n_cells
        Number of loaded cells.

    References
    ----------
    The windows of TSS enrichment follow ArchR: Granja et al. (2021),
    doi:10.1038/s41588-021-00790-6. The nucleosome signal follows Signac: Stuart et al. (2021),
    doi:10.1038/s41592-021-01282-5.
    """

    def __init__(self, n_cells: int) -> None:
        (
            self.fragment_counts,
            self._nucleosome_free,
            self._mononucleosomal,
            self._centre_counts,
            self._flank_counts,
        ) = np.zeros((5, n_cells), np.int64)
        self.length_histogram = np.zeros(_MAX_HISTOGRAM_BP + 1, np.int64)
        """Number of fragments of each length in bp."""
        self.tss_profile = np.zeros(2 * TSS_WINDOW_BP + 1, np.int64)
        """Number of cut sites at each offset from a TSS, from upstream to downstream."""

    def add_fragments(
        self, cells: Indices, starts: Array, ends: Array, tss: Array, strands: Array
    ) -> None:
        """Add one chromosome's fragments, given its sorted `tss` and their `strands` (±1)."""
        lengths = ends - starts
        self.length_histogram += np.bincount(
            lengths[lengths <= _MAX_HISTOGRAM_BP], minlength=_MAX_HISTOGRAM_BP + 1
        )
        np.add.at(self.fragment_counts, cells, 1)
        np.add.at(self._nucleosome_free, cells[lengths < _NUCLEOSOME_BP], 1)
        np.add.at(self._mononucleosomal, cells[lengths // _NUCLEOSOME_BP == 1], 1)
        for cut_sites in (starts, ends - 1):
            index, stop = np.searchsorted(
                tss, [cut_sites - TSS_WINDOW_BP, cut_sites + TSS_WINDOW_BP + 1]
            )
            active = np.flatnonzero(index < stop)
            while len(active):  # A cut site may be in the window of several TSSs.
                offsets = (cut_sites[active] - tss[index[active]]) * strands[index[active]]
                self.tss_profile += np.bincount(
                    offsets + TSS_WINDOW_BP, minlength=len(self.tss_profile)
                )
                np.add.at(
                    self._centre_counts, cells[active[np.abs(offsets) <= _CENTRE_RADIUS_BP]], 1
                )
                np.add.at(
                    self._flank_counts,
                    cells[active[np.abs(offsets) > TSS_WINDOW_BP - _FLANK_BP]],
                    1,
                )
                index[active] += 1
                active = active[index[active] < stop[active]]

    def compute_tss_enrichment(self) -> Array:
        """Compute each cell's ratio of cut-site density at the TSSs to that in the flanks.

        A pseudocount of 1 in the flanks keeps the ratio finite, and nearly unbiased once a cell has
        a few cut sites there. A cell without fragments gets NaN.
        """
        ratio = (
            self._centre_counts
            / (2 * _CENTRE_RADIUS_BP + 1)
            / ((self._flank_counts + 1) / (2 * _FLANK_BP))
        )
        return np.where(self.fragment_counts > 0, ratio, np.nan)

    def compute_normalised_tss_profile(self) -> Array:
        """Return `tss_profile` divided by its mean in the flanks."""
        return self.tss_profile / (max(1, int(self._flank_counts.sum())) / (2 * _FLANK_BP))

    def compute_nucleosome_signal(self) -> Array:
        """Compute each cell's ratio of mononucleosomal to nucleosome-free fragments."""
        return self._mononucleosomal / np.where(
            self._nucleosome_free > 0, self._nucleosome_free, np.nan
        )
