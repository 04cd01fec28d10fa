"""The heat map of the chosen rare group, which brushes cells and genes."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPolygonF

from moc_gui.analysis.gene_names import extract_symbol
from moc_gui.data import Array
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.tile_grid import (
    SelectionBars,
    add_colour_image,
    add_tiles,
    get_tile_at,
    get_tile_slices,
)
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.rare.group_views import GroupResult, GroupView
from moc_gui.qt.views.rare.tracker import GroupTracker

_STRIP_FRACTION = 0.04
"""The thickness of a strip beside the heat map, relative to the heat map's own size."""
_MIN_BRUSH_PX = 8
"""A thinner brush is a line: a horizontal one selects only cells, and a vertical one only genes."""
_STATUS_TEXTS = ("outside the group", "has left", "has entered", "in the group")
"""Indexed by 2 × is in the group + was in it when it was chosen."""


class GroupHeatMap(GroupView):
    """The group's genes in a block for each sample: its cells, then the nearest cells outside it.

    Strips along the cells and the genes show which have entered or left, and their stability.
    """

    def __init__(self, tracker: GroupTracker) -> None:
        super().__init__(tracker)
        self.plot = Plot(self.state, "bicluster", "box")
        self.plot.tooltip_provider = self._get_tooltip
        self.plot.brushed.connect(self._on_brushed)
        self.plot.clicked.connect(self._on_plot_clicked)
        self.set_layouts(create_row(self.plot))
        self.state.selection.changed.connect(self._update_selection)

    def show_result(self, result: GroupResult) -> None:
        self.plot.draw_items(lambda: self._draw_plot(result))

    def _draw_plot(self, result: GroupResult) -> None:
        plot, profile = self.plot, result.profile
        n_genes, n_cells = profile.values.shape
        vmax = max(1.0, float(profile.values.max()))
        add_tiles(plot, (profile.values + 1) / (vmax + 1))
        width, height = _STRIP_FRACTION * n_cells, _STRIP_FRACTION * n_genes
        for index, (cell_colours, gene_colours) in enumerate(self._get_strip_colours(result), 1):
            add_colour_image(
                plot, cell_colours[None], QRectF(0, -index * height, n_cells, 0.8 * height)
            )
            add_colour_image(
                plot, gene_colours[:, None], QRectF(-index * width, 0, 0.8 * width, n_genes)
            )
        self._draw_sample_blocks(result, height)
        plot.set_titles(bottom=self._describe_strips(result))
        plot.left_axis.set_tick_labels([extract_symbol(gene) for gene in profile.genes["gene"]])
        plot.colour_bar.show_colour_map("log10(count + 0.1)", -1, vmax, plot.colour_map_name)
        plot.set_default_range((-2 * width, n_cells), (-3 * height, n_genes + height), padding=0)
        self.selection_bars = SelectionBars(plot)
        self._update_selection()

    def _get_strip_colours(self, result: GroupResult) -> list[tuple[Array, Array]]:
        """Return the colours of the cells and of the genes, for each strip from the inside out."""
        tokens = ("canvas", "left", "entered", "text")
        palette = np.array([self.plot.get_colour(token).rgba() for token in tokens], np.uint32)
        strips: list[tuple[Array, Array]] = [
            (palette[result.cell_statuses], palette[result.gene_statuses])
        ]
        if fractions := self._get_stabilities(result):
            rgb = np.uint32(self.plot.get_colour("muted").rgb() & 0xFFFFFF)
            cell_colours, gene_colours = (
                (255 * values).astype(np.uint32) << 24 | rgb for values in fractions
            )
            strips.append((cell_colours, gene_colours))
        return strips

    def _describe_strips(self, result: GroupResult) -> str:
        has_changes = np.isin(np.r_[result.cell_statuses, result.gene_statuses], (1, 2)).any()
        inner_text = "green entered, red left" if has_changes else "in the group"
        return f"Inner strips: {inner_text}" + ". Outer: stability" * bool(self.tracker.stability)

    def _get_stabilities(self, result: GroupResult) -> tuple[Array, Array] | None:
        if (stability := self.tracker.stability) is None:
            return None
        profile = result.profile
        return stability.cell_fractions[profile.cells], stability.get_gene_fractions(
            profile.genes["gene"]
        )

    def _draw_sample_blocks(self, result: GroupResult, strip_height: float) -> None:
        plot, profile, samples = self.plot, result.profile, result.samples
        sizes = samples.select_cells(profile.cells).get_sizes()
        ends, member_counts = np.cumsum(sizes), result.cells_per_sample
        starts, n_genes = ends - sizes, len(profile.genes)
        for edges, width in ((starts + member_counts, 1), (starts[starts > 0], 4)):
            pen = pg.mkPen(plot.get_colour("canvas"), width=width)
            plot.add_item(
                pg.PlotCurveItem(
                    edges.repeat(2), np.tile([0, n_genes], len(edges)), pen=pen, connect="pairs"
                )
            )
        if len(sizes) == 1:
            centres = np.array([member_counts[0], member_counts[0] + ends[0]]) / 2
            plot.bottom_axis.set_tick_labels(
                [result.group.name, "outside"], centres, allow_rotation=False
            )
            plot.legend_entries = []
            return
        colours = self.state.appearance.palette.get_colours("sample", samples)
        plot.legend_entries = list(zip(samples.names, colours, strict=True))
        plot.add_bars(
            colours,
            x0=starts,
            width=sizes,
            y0=n_genes + 0.2 * strip_height,
            height=0.8 * strip_height,
        )
        plot.bottom_axis.set_tick_labels(samples.names, (starts + ends) / 2, allow_rotation=False)

    def _update_selection(self) -> None:
        if self.result:
            profile = self.result.profile
            is_selected = np.r_[False, self.state.selection.mask[profile.cells], False]
            starts, ends = np.flatnonzero(np.diff(is_selected)).reshape(-1, 2).T
            height = _STRIP_FRACTION * len(profile.genes)
            self.selection_bars.set_bars(starts, -3 * height, ends - starts, 0.8 * height)

    def _on_brushed(self, polygon: QPolygonF, modifiers: Modifiers, final: bool) -> None:
        if not self.result:
            return
        profile, box, (rows, columns) = (
            self.result.profile,
            polygon.boundingRect(),
            get_tile_slices(polygon),
        )
        pixel_width, pixel_height = self.plot.view_box.viewPixelSize()
        selects_genes = box.height() >= _MIN_BRUSH_PX * pixel_height
        if box.width() >= _MIN_BRUSH_PX * pixel_width or (final and not selects_genes):
            self.state.selection.select_cells(profile.cells[columns], modifiers, final=final)
        if final and selects_genes and (genes := tuple(profile.genes["gene"][rows])):
            self.state.requests.genes_brushed.emit(genes)

    def _on_plot_clicked(self, position: QPointF, _: Modifiers) -> None:
        if self.result and (tile := get_tile_at(position, self.result.profile.values.shape)):
            self.colour_by_gene(tile[0])

    def _get_tooltip(self, position: QPointF) -> str:
        """Describe the tile at `position`, or only the cell or the gene if it is on a strip."""
        if not (result := self.result):
            return ""
        profile, stabilities = result.profile, self._get_stabilities(result)
        (n_genes, n_cells), row, column = (
            profile.values.shape,
            int(position.y() // 1),
            int(position.x() // 1),
        )

        def describe_item(name: str, status: int, axis: int, index: int) -> str:
            stability = (
                f"; in it over {stabilities[axis][index]:.0%} of the κ × μ map"
                if stabilities
                else ""
            )
            return f"{name}: {_STATUS_TEXTS[status]}{stability}"

        lines = []
        if 0 <= row < n_genes:
            lines.append(
                describe_item(profile.genes["gene"][row], result.gene_statuses[row], 1, row)
            )
        if 0 <= column < n_cells:
            cell, samples = profile.cells[column], result.samples
            barcode = self.state.project.workspace.cells.ids[cell]
            name = f"{barcode} ({samples.names[samples.codes[cell]]})"
            lines.append(describe_item(name, result.cell_statuses[column], 0, column))
        if len(lines) == 2:
            lines.append(
                f"Count: {max(0.0, round(10 ** float(profile.values[row, column]) - 0.1, 2)):g}"
            )
        return "\n".join(lines)
