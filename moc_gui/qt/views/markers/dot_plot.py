"""Dot plot and heat map of the user's gene list, or else of each group's top markers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF
from PySide6.QtGui import QResizeEvent

from moc_gui.analysis import gene_lists, gene_names
from moc_gui.data import Array, Feature, Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.factories import create_column, create_label
from moc_gui.qt.plots.dot_plot import DotPlotData, DotPlotWidget
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.tile_grid import add_tiles, get_tile_at
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.markers.marker_query import MarkerQuery, MarkerQueryModel, MarkerQueryView

_LABEL_PITCH_PX = 12
"""Space that one tick label needs."""
_VERTICAL_MARGINS_PX, _HORIZONTAL_MARGINS_PX = 60, 150
_Z_RANGE = (-1.5, 2.5)


class _FeaturePlotView[T](MarkerQueryView[T]):
    """Base class for plots that show as many features as their size allows labels for."""

    def __init__(self, state: AppState, query_model: MarkerQueryModel, plot: Plot) -> None:
        super().__init__(state, query_model)
        self.note_label = create_label(role="muted", wrap=True)
        self.set_layouts(create_column(plot, self.note_label, stretch=plot))

    def resizeEvent(self, event: QResizeEvent) -> None:
        # Skip after a failure: the error banner resizes the plot, which would retry endlessly.
        if event.size() != event.oldSize() and (self.result is not None or self.slot.task):
            self.invalidate()

    def get_label_capacity(self) -> tuple[int, int]:
        """Return how many tick labels fit vertically and horizontally."""
        return (self.height() - _VERTICAL_MARGINS_PX) // _LABEL_PITCH_PX, (
            self.width() - _HORIZONTAL_MARGINS_PX
        ) // _LABEL_PITCH_PX

    def show_note(self, text: str) -> None:
        self.note_label.setText(text)
        self.note_label.setVisible(bool(text))


class DotPlotView(_FeaturePlotView[tuple[DotPlotData, bool, str]]):
    """Dot plot of the mean expression and detection rate of features in each group."""

    def __init__(self, state: AppState, query_model: MarkerQueryModel) -> None:
        plot = DotPlotWidget(state, "dot plot")
        super().__init__(state, query_model, plot)
        self.plot = plot

    def create_query_job(
        self, query: MarkerQuery
    ) -> Callable[[StepContext], tuple[DotPlotData, bool, str]]:
        max_rows, max_columns = self.get_label_capacity()

        def compute_result(context: StepContext) -> tuple[DotPlotData, bool, str]:
            groups = query.get_plot_groups(context)
            feature_list = query.get_plot_features(context, max_columns)
            # Peak names are too long for rotated labels, and many groups need the longer axis.
            features_on_x = feature_list.modality == "rna" and len(groups.names) <= max(
                max_rows, len(feature_list.indices) // 2
            )
            if not features_on_x:
                feature_list = query.get_plot_features(context, max_rows)
            return (
                DotPlotData.from_feature_list(context, feature_list, groups),
                features_on_x,
                feature_list.missing_note,
            )

        return compute_result

    def show_result(self, result: tuple[DotPlotData, bool, str]) -> None:
        data, features_on_x, note = result
        self.plot.show_dots(data, features_on_x=features_on_x)
        self.show_note(note)


@dataclass(frozen=True)
class _HeatMapData:
    features: tuple[Feature, ...]
    groups: Labels
    z_scores: Array
    """Shape (n_features, n_bins), with the same number of bins for each group."""
    note: str


class HeatMapView(_FeaturePlotView[_HeatMapData]):
    """Heat map of the z-scores of features, in bins of cells ordered by group."""

    def __init__(self, state: AppState, query_model: MarkerQueryModel) -> None:
        plot = Plot(state, "heat map")
        super().__init__(state, query_model, plot)
        self.plot, plot.tooltip_provider = plot, self._get_tooltip
        plot.clicked.connect(self._on_plot_clicked)

    def create_query_job(self, query: MarkerQuery) -> Callable[[StepContext], _HeatMapData]:
        max_rows = self.get_label_capacity()[0]

        def compute_result(context: StepContext) -> _HeatMapData:
            groups, feature_list = (
                query.get_plot_groups(context),
                query.get_plot_features(context, max_rows),
            )
            z_scores = gene_lists.compute_heat_map(
                context, feature_list.modality, feature_list.indices, groups
            )
            return _HeatMapData(
                feature_list.to_features(context), groups, z_scores, feature_list.missing_note
            )

        return compute_result

    def show_result(self, result: _HeatMapData) -> None:
        plot, names, (low, high) = self.plot, result.groups.names, _Z_RANGE
        edges = np.linspace(0, result.z_scores.shape[1], len(names) + 1)

        def draw_plot() -> None:
            add_tiles(plot, (result.z_scores - low) / (high - low))
            for edge in edges[1:-1]:
                plot.add_item(
                    pg.InfiniteLine(edge, pen=pg.mkPen(plot.get_colour("canvas"), width=2))
                )
            plot.left_axis.set_tick_labels(
                [gene_names.extract_symbol(feature.name) for feature in result.features]
            )
            plot.bottom_axis.set_tick_labels(names, (edges[1:] + edges[:-1]) / 2)
            plot.colour_bar.show_colour_map(
                "z-score, in bins of cells", low, high, plot.colour_map_name
            )

        plot.draw_items(draw_plot)
        self.show_note(result.note)

    def _on_plot_clicked(self, position: QPointF, _: object) -> None:
        if self.result and (tile := get_tile_at(position, self.result.z_scores.shape)):
            self.state.appearance.colour_by(self.result.features[tile[0]])

    def _get_tooltip(self, position: QPointF) -> str:
        if not (result := self.result) or not (
            tile := get_tile_at(position, result.z_scores.shape)
        ):
            return ""
        group = result.groups.names[tile[1] * len(result.groups.names) // result.z_scores.shape[1]]
        return f"{result.features[tile[0]].name} in {group}\nz-score {result.z_scores[tile]:.1f}"
