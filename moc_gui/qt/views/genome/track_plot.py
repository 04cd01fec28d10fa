"""Genome browser plot."""

from typing import Any

import numpy as np
import pandas as pd
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt, Signal

from moc_gui.analysis.genome import coverage
from moc_gui.analysis.genome.tracks import MAX_LOCUS_BP, Tracks
from moc_gui.data import Array, Feature, Values
from moc_gui.data.intervals import compute_distances
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.render_style import get_render_style
from moc_gui.qt.views.genome import track_layers
from moc_gui.qt.views.genome.track_canvas import TrackCanvas

_SELECTION_ROW_NAME = "Selection"
_MIN_RANGE_BP, _MILLION = 200, 1e6
_MIN_SCALE_FRACTION = 0.005
"""Fraction of all counts that a group needs to affect the y-scale.

In a smaller group a single count is a spike, which would flatten the other tracks.
"""
_MIN_SELECTION_ROW_FRACTION = 0.08
"""Minimum height of the selection's row, relative to all group rows together."""
_LABEL_WIDTHS_PX = 100, 45
"""Minimum width of the row labels on screen and in a figure.

On screen it fits the selection's label, so that the tracks do not shift when that row appears. In a
figure it fits the chromosome name.
"""
_CLICK_RADIUS_PX = 5
_PALE_BARS_NOTE = "Pale: 1 or 2 counts"
_ANNOTATION_HEIGHT_PX, _FIGURE_ROW_PX = 90, 16


class TrackPlot(TrackCanvas):
    """One coverage track per group and one for the selection, below genes, links and peaks."""

    locus_changed = Signal()
    gene_clicked = Signal(str)

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self._group_rows = self.heights, self.gene_means
        self._group_total_counts: Array = np.zeros(0)
        coverage_layer, mean_layer = (
            track_layers.CoverageLayer(self),
            track_layers.GeneMeanLayer(self),
        )
        chromosome_layer, self.annotation_layer = (
            track_layers.ChromosomeLabelLayer(self),
            track_layers.AnnotationLayer(self),
        )
        self._layers = coverage_layer, mean_layer, chromosome_layer, self.annotation_layer
        chromosome_layer.setPreferredSize(0, 0)
        self.grid.addItem(chromosome_layer, 3, 0)
        coverage_layer.setParentItem(self.view_box)
        self.grid.addItem(self.annotation_layer, 1, 0, 1, 3)
        self.grid.addItem(mean_layer, 2, 2)
        self.view_box.sigResized.connect(lambda: coverage_layer.setGeometry(self.view_box.rect()))
        self.view_box.sigResized.connect(self._repaint_layers)
        self.grid.setAlignment(self.left_axis, Qt.AlignmentFlag.AlignRight)
        self.view_box.setMouseEnabled(True, False)
        self.view_box.invertY()
        self.view_box.setLimits(xMin=0, minXRange=_MIN_RANGE_BP, maxXRange=MAX_LOCUS_BP)
        self.view_box.sigXRangeChanged.connect(self._repaint_layers)
        self.view_box.sigXRangeChanged.connect(lambda: self._update_scale_label())
        self.view_box.sigXRangeChanged.connect(self.locus_changed)
        self.bottom_axis.tickStrings = lambda ticks, *_: [f"{tick:,.0f}" for tick in ticks]
        self.tooltip_provider, self.table_provider = self._get_tooltip, self._build_table
        self.scene().sigMouseClicked.connect(self._on_track_clicked)
        state.selection.changed.connect(self._on_selection_changed)
        state.appearance.changed.connect(self._repaint_layers)
        state.opened.connect(self._clear_tracks)

    def show_tracks(self, tracks: Tracks, grouping: str, *, reset_range: bool) -> None:
        """Plot `tracks`, coloured by `grouping`. With `reset_range`, also move to their locus."""
        self.tracks, self._grouping, groups = tracks, grouping, tracks.groups
        self._group_rows = tracks.compute_group_tracks(groups.codes, len(groups.names))
        total_counts = np.bincount(
            groups.codes + 1, tracks.coverage.total_counts, len(groups.names) + 1
        )[1:]
        self._group_total_counts = total_counts
        self._scale_row_indices = np.flatnonzero(
            total_counts >= _MIN_SCALE_FRACTION * total_counts.sum()
        )
        self._update_rows()
        if reset_range:
            self.set_default_range(
                (tracks.locus.start, tracks.locus.end), (0, self.row_edges[-1]), padding=0
            )
        self.draw_items(self._draw_axes)

    def show_links(self, links: pd.DataFrame | None) -> None:
        self.links = links
        self._repaint_layers()

    def get_preferred_height(self, width: float) -> float:
        return _ANNOTATION_HEIGHT_PX + max(_FIGURE_ROW_PX * self.row_edges[-1], width / 4)

    def _update_rows(self) -> None:
        assert self.tracks
        selection, rows = self.state.selection, [self._group_rows]
        if selection.count or not len(self._group_rows[0]):
            rows.append(self.tracks.compute_group_tracks(np.where(selection.mask, 0, -1), 1))
        self.heights, self.gene_means = (
            np.concatenate(arrays) for arrays in zip(*rows, strict=True)
        )
        total_counts = np.r_[
            self._group_total_counts, self.tracks.coverage.total_counts[selection.mask].sum()
        ]
        self.counts = np.rint(self.heights * total_counts[: len(self.heights), None] / _MILLION)
        self.row_edges = np.arange(len(self.heights) + 1.0)
        if len(rows) > 1:
            self.row_edges[-1] = max(
                self.row_edges[-1], self.row_edges[-2] * (1 + _MIN_SELECTION_ROW_FRACTION)
            )

    def _update_scale_label(self) -> None:
        if self.tracks:
            scale_maximum = self.get_scale_maximum()
            unit = "cut sites" if self.tracks.coverage.is_from_fragments else "counts"
            scale_label = (
                f"0–{scale_maximum:{',.0f' if scale_maximum >= 10 else '.2g'}} {unit} per million"
            )
            has_bars = not self.tracks.coverage.is_from_fragments
            self.set_titles(
                bottom=_PALE_BARS_NOTE * (has_bars and get_render_style().is_figure),
                left=scale_label,
            )

    def _get_row_at(self, y: float) -> int:
        return int(np.searchsorted(self.row_edges, y)) - 1

    def _draw_axes(self) -> None:
        if not self.tracks:
            return
        self._update_rows()  # Figures omit the selection's row.
        self.grid.setColumnMinimumWidth(0, _LABEL_WIDTHS_PX[get_render_style().is_figure])
        if self._default_range:
            self._default_range = QRectF(
                self._default_range.left(), 0, self._default_range.width(), self.row_edges[-1]
            )
        self.view_box.setYRange(0, self.row_edges[-1], padding=0)
        self._update_scale_label()
        self._update_row_labels()
        self.bottom_axis.setTickDensity(0.45)
        for edge in self.row_edges[1:]:
            line = pg.InfiniteLine(edge, 0, pg.mkPen(self.get_colour("faint")))
            line.setZValue(-1)
            self.add_item(line)
        self._repaint_layers()

    def _update_row_labels(self) -> None:
        assert self.tracks
        names = [*self.tracks.groups.names, f"{self.state.selection.count:,} selected"]
        self.left_axis.set_tick_labels(
            names[: len(self.heights)], (self.row_edges[:-1] + self.row_edges[1:]) / 2
        )
        self._repaint_layers()

    def _on_selection_changed(self) -> None:
        if self.tracks and self.isVisible():
            previous_row_count = len(self.heights)
            self._update_rows()
            self._update_row_labels() if len(self.heights) == previous_row_count else self.redraw()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._on_selection_changed()

    def _clear_tracks(self) -> None:
        self.tracks = self.links = None

    def _repaint_layers(self, *_: object) -> None:
        for layer in self._layers:
            layer.update()

    def _find_peak_at(self, coordinate: float) -> Feature | None:
        """Return the peak within `_CLICK_RADIUS_PX` of `coordinate` (bp), or None."""
        if not (tracks := self.tracks) or not len(tracks.peaks):
            return None
        distances = compute_distances(
            tracks.peak_regions.starts, tracks.peak_regions.ends, coordinate
        )
        if (
            distances[nearest := distances.argmin()]
            > _CLICK_RADIUS_PX * len(self.locus) / self.view_box.width()
        ):
            return None
        return Feature("atac", int(tracks.peaks[nearest]), tracks.peak_names[nearest])

    def _on_track_clicked(self, event: Any) -> None:
        if not self.tracks or event.button() != Qt.MouseButton.LeftButton or event.double():
            return
        scene_position, view_rect = event.scenePos(), self.view_box.sceneBoundingRect()
        layer_position, position = (
            self.annotation_layer.mapFromScene(scene_position),
            self.view_box.mapSceneToView(scene_position),
        )
        gene, groups = self.tracks.gene, self.tracks.groups
        if name := next(
            (
                gene_name
                for box, gene_name in self.annotation_layer.gene_boxes
                if box.contains(layer_position)
            ),
            "",
        ):
            self.gene_clicked.emit(name)
        elif scene_position.x() > view_rect.right() and gene:
            colouring = gene.feature or f"{gene.name} activity"
            if isinstance(colouring, str):
                self.state.appearance.transient_columns[colouring] = Values(gene.values)
            self.state.appearance.colour_by(colouring)
        elif scene_position.x() < view_rect.left():
            if 0 <= (row := self._get_row_at(position.y())) < len(groups.names):
                self.state.selection.select_cells(
                    groups.codes == row, event.modifiers(), name=groups.names[row]
                )
        elif peak := self._find_peak_at(position.x()):
            self.state.appearance.colour_by(peak)

    def _get_tooltip(self, position: QPointF) -> str:
        if not self.tracks or not 0 <= (row := self._get_row_at(position.y())) < len(self.heights):
            return ""
        groups, gene = self.tracks.groups, self.tracks.gene
        cell_count = [*groups.get_sizes(), self.state.selection.count][row]
        lines = [f"{[*groups.names, _SELECTION_ROW_NAME][row]}: {cell_count:,} cells"]
        if gene:
            lines.append(
                f"{gene.name}{'' if gene.feature else ' activity'}: {self.gene_means[row]:.2f}"
            )
        if peak := self._find_peak_at(position.x()):
            if not self.tracks.coverage.is_from_fragments:
                count = self.counts[row, self.tracks.peaks == peak.index][0]
                lines.append(f"{count:,.0f} counts in this peak. {_PALE_BARS_NOTE}.")
            lines.append(f"{peak.name}. Click to colour the UMAPs by it.")
            peak_links = (
                ()
                if self.links is None
                else self.links[self.links["peak"] == peak.name].head().itertuples()
            )
            lines += [
                f"Linked to {link.gene}: r = {link.score:.2f}, {link.holds}" for link in peak_links
            ]
        return "\n".join(lines)

    def _build_table(self) -> pd.DataFrame:
        assert self.tracks
        table, locus = (
            coverage.build_coverage_table(self.tracks.coverage, self.tracks.groups),
            self.locus,
        )
        return table[(table["end"] > locus.start) & (table["start"] < locus.end)]
