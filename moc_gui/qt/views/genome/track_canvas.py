"""Data and scales of the track plot, which its layers read when painting."""

import numpy as np
import pandas as pd
from PySide6.QtGui import QColor

from moc_gui.analysis.genome.tracks import Tracks
from moc_gui.data import Array, Feature
from moc_gui.data.genes import Locus
from moc_gui.data.intervals import normalise_chromosome
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState

_MAX_ARCS = 20
"""Maximum number of links drawn. More would merge into one band."""


class TrackCanvas(Plot):
    """Base class of `TrackPlot` that holds the state shared with the layers."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state, "genome tracks", "pan", zoomable=True)
        self.tracks: Tracks | None = None
        self.links: pd.DataFrame | None = None
        self.heights: Array = np.zeros((1, 0))
        """Counts per million, shape (n_rows, n_bins). Any selection has the last row."""
        self.counts: Array = self.heights
        """The raw counts that correspond to `heights`."""
        self.gene_means: Array = np.zeros(1)
        self.row_edges: Array = np.arange(2.0)
        """Boundaries of the rows in data coordinates, shape (n_rows + 1,)."""
        self._grouping = ""
        self._scale_row_indices: Array = np.zeros(0, int)

    @property
    def locus(self) -> Locus:
        """The visible genomic interval."""
        assert self.tracks
        start, end = map(round, self.view_box.viewRange()[0])
        return Locus(self.tracks.locus.chromosome, start, end)

    @property
    def highlighted_peak_index(self) -> int:
        """Index of the peak that colours the UMAPs, or -1."""
        colouring = self.state.appearance.colouring
        return (
            colouring.index
            if isinstance(colouring, Feature) and colouring.modality == "atac"
            else -1
        )

    def get_visible_links(self) -> pd.DataFrame | None:
        """Return up to `_MAX_ARCS` links to draw, or None if links are not loaded.

        The current gene's links come first, then other links with both ends visible, each in rank
        order.
        """
        if (links := self.links) is None or self.tracks is None:
            return None
        locus, gene = self.locus, self.tracks.gene
        is_on_chromosome = links["chromosome"] == normalise_chromosome(locus.chromosome)
        is_peak_visible, is_site_visible = (
            is_on_chromosome & links[end].between(locus.start, locus.end)
            for end in ("middle", "site")
        )
        is_current_gene = links["model"] == (gene.name if gene else "")
        masks_by_priority = (
            is_current_gene & is_peak_visible,
            is_current_gene & is_site_visible & ~is_peak_visible,
            ~is_current_gene & is_peak_visible & is_site_visible,
        )
        return pd.concat([links[mask] for mask in masks_by_priority]).head(_MAX_ARCS)

    def get_row_colours(self) -> list[QColor]:
        assert self.tracks
        colours = self.state.appearance.palette.get_colours(self._grouping, self.tracks.groups)
        return [*(QColor.fromRgba(int(colour)) for colour in colours), self.get_colour("text")][
            : len(self.heights)
        ]

    def get_scale_maximum(self) -> float:
        """Return the maximum of the shared y-scale: the highest visible value."""
        assert self.tracks
        coverage, locus = self.tracks.coverage, self.locus
        rows = (
            self.heights[self._scale_row_indices] if len(self._scale_row_indices) else self.heights
        )
        return (
            float(
                rows[:, (coverage.ends > locus.start) & (coverage.starts < locus.end)].max(
                    initial=0
                )
            )
            or 1
        )
