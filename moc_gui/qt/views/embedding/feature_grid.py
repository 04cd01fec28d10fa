"""A grid of UMAPs, one for each of several genes, with one zoom and one selection."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PySide6.QtCore import QTimer
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QGridLayout

from moc_gui.analysis.gene_names import extract_symbol
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import STRETCH, create_button, create_label, create_row
from moc_gui.qt.plots.plot import DragTool
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.embedding.point_colours import PointColours, compute_point_colours
from moc_gui.qt.views.embedding.search_suggestions import get_colouring_name
from moc_gui.qt.views.embedding.umap_plot import UmapPlot

_DECORATION_HEIGHT_PX = 36
"""The title and the colour bar of each plot."""


class FeatureGrid(AsyncView[list[PointColours]]):
    """Shows the points of the plot `source` in each colouring of `appearance.grid`."""

    def __init__(self, state: AppState, source: UmapPlot) -> None:
        super().__init__(state)
        self._source, self._grid = source, QGridLayout()
        self._grid.setSpacing(2)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._plot_pool: list[UmapPlot] = []
        self._caption_label = create_label(role="muted")
        save_button = create_button(
            "Save figure…",
            "Export the whole grid as one figure.",
            lambda: state.requests.figure_requested.emit(self.plots),
        )
        close_button = create_button(
            "Close grid", "Return to the maps.", lambda: state.appearance.show_grid(())
        )
        header = create_row(
            self._caption_label, STRETCH, self.wrap_result_controls(save_button), close_button
        )
        self.set_layouts(self._grid, header)
        state.appearance.changed.connect(self.invalidate)

    @property
    def plots(self) -> list[UmapPlot]:
        return self._plot_pool[: len(self.result or ())]

    def create_job(self) -> Callable[[StepContext], list[PointColours]]:
        colourings = self.state.appearance.grid
        return lambda context: [compute_point_colours(context, each) for each in colourings]

    def show_result(self, result: list[PointColours]) -> None:
        while len(self._plot_pool) < len(result):
            self._plot_pool.append(plot := UmapPlot(self.state, "UMAP"))
            plot.view_box.sigRangeChangedManually.connect(partial(self._share_zoom, plot))
            plot.double_clicked.connect(partial(self._share_zoom, plot))
            plot.setMinimumSize(60, 60)
            plot.tool = self._source.tool
        self._arrange_plots()
        pairs = zip(self.state.appearance.grid, result, strict=False)
        for plot, (colouring, colours) in zip(self.plots, pairs, strict=False):
            plot.set_caption(extract_symbol(get_colouring_name(colouring)))
            if not colours.has_same_data(plot.point_colours):
                plot.set_point_colours(colours)
        self.copy_points()

    def copy_points(self) -> None:
        """Show the present points of the source plot."""
        self._caption_label.setText(self._source.caption)
        for plot in self.plots:
            plot.embedding = self._source.embedding
            plot.set_points(self._source.points)

    def set_drag_tool(self, tool: DragTool) -> None:
        for plot in self._plot_pool:
            plot.tool = tool

    def resizeEvent(self, event: QResizeEvent) -> None:
        QTimer.singleShot(0, self, self._arrange_plots)

    def _arrange_plots(self) -> None:
        """Use the number of columns that makes the maps largest."""
        column_counts = np.arange(1, (count := len(self.plots)) + 2)
        heights = self.height() / np.ceil(count / column_counts).clip(1) - _DECORATION_HEIGHT_PX
        column_count = int(
            column_counts[np.minimum(self.width() / column_counts, heights).argmax()]
        )
        for index, plot in enumerate(self._plot_pool):
            self._grid.removeWidget(plot)
            # A hidden plot shares the first cell, so that it adds no row to the layout.
            self._grid.addWidget(plot, *divmod(index if index < count else 0, column_count))
            plot.setVisible(index < count)

    def _share_zoom(self, changed: UmapPlot, *_: object) -> None:
        for plot in self.plots:
            if plot is not changed:
                plot.view_box.setRange(changed.view_box.targetRect(), padding=0)
