"""Plots of a sweep's measures: curves for one parameter, heat maps for two."""

from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import pyqtgraph as pg
from PySide6.QtCore import QPointF
from PySide6.QtWidgets import QGraphicsRectItem, QWidget

from moc_gui.analysis.sensitivity.sweep import Sweep
from moc_gui.data import Array
from moc_gui.params import format_param_value, get_param_title
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.tile_grid import add_tiles, get_tile_at
from moc_gui.qt.state.app_state import AppState

_MEASURE_TITLES = {
    "clusters": "Clusters",
    "stability": "Agreement with the next settings",
    "held_out": "Held-out ATAC predicted (r)",
    "silhouette": "Silhouette",
}
_MIN_AXIS_MAXIMA = {"clusters": 2, "stability": 1, "held_out": 0.02, "silhouette": 0.5}
"""Each axis spans at least 0 to this value, so that small differences look small."""


class SweepPlots(QWidget):
    """Three plots of a sweep's measures. Clicking a point applies its setting."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state, self.sweep = state, cast(Sweep | None, None)
        self.plots = [Plot(state, "sweep") for _ in range(3)]
        for index, plot in enumerate(self.plots):
            plot.clicked.connect(self._apply_setting_at)
            plot.tooltip_provider = self._get_tooltip
            plot.table_provider = lambda: self.sweep.to_table() if self.sweep else pd.DataFrame()
            plot.draw_items(partial(self._draw_plot, plot, index))
        self.setLayout(create_row(*self.plots))
        state.changed.connect(lambda: self.show_sweep(self.sweep) if self.sweep else None)

    def show_sweep(self, sweep: Sweep | None) -> None:
        self.sweep = sweep
        for plot in self.plots:
            plot.redraw()

    def _draw_plot(self, plot: Plot, index: int) -> None:
        sweep, config = self.sweep, self.state.config
        has_held_out_score = sweep and "k" in sweep.grid and len(self.state.modalities) == 2
        measure = ("clusters", "stability", "held_out" if has_held_out_score else "silhouette")[
            index
        ]
        for axis in (plot.left_axis, plot.bottom_axis):
            axis.set_shown(sweep is not None)
        plot.set_titles(
            _MEASURE_TITLES[measure], *map(get_param_title, sweep.grid if sweep else ())
        )
        if sweep is None:
            return
        values = np.full(len(sweep.settings), np.nan)
        values[: len(sweep.points)] = [point.metrics[measure] for point in sweep.points]
        current_indices = np.flatnonzero(
            [config.with_params(**setting) == config for setting in sweep.settings]
        )
        x_labels, *y_labels = (
            list(map(format_param_value, axis_values)) for axis_values in sweep.grid.values()
        )
        if y_labels:
            _draw_heat_map(
                plot,
                values.reshape(len(x_labels), -1).T,
                current_indices,
                _get_value_range(values, measure),
            )
            plot.left_axis.set_tick_labels(y_labels[0])
        else:
            _draw_curve(plot, values, current_indices, _get_value_range(values, measure))
            plot.left_axis.use_numeric_ticks()
        plot.bottom_axis.set_tick_labels(x_labels, allow_rotation=False)

    def _get_setting_index_at(self, position: QPointF) -> int | None:
        if self.sweep is None:
            return None
        column_count, row_count = [*map(len, self.sweep.grid.values()), 1][:2]
        tile = get_tile_at(
            position if len(self.sweep.grid) > 1 else QPointF(position.x(), 0),
            (row_count, column_count),
        )
        return (
            index
            if tile and (index := tile[1] * row_count + tile[0]) < len(self.sweep.points)
            else None
        )

    def _apply_setting_at(self, position: QPointF, _: object) -> None:
        if self.sweep and (index := self._get_setting_index_at(position)) is not None:
            self.state.set_params("use a swept setting", None, **self.sweep.settings[index])

    def _get_tooltip(self, position: QPointF) -> str:
        if self.sweep is None or (index := self._get_setting_index_at(position)) is None:
            return ""
        setting = ", ".join(
            f"{name} = {format_param_value(value)}"
            for name, value in self.sweep.settings[index].items()
        )
        measures = (
            f"{name.replace('_', ' ')}: {value:.3g}"
            for name, value in self.sweep.points[index].metrics.items()
        )
        return "\n".join([setting, *measures, "Click to use this setting."])


def _get_value_range(values: Array, measure: str) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return finite.min(initial=0), finite.max(initial=_MIN_AXIS_MAXIMA[measure])


def _draw_curve(
    plot: Plot, values: Array, current_indices: Array, value_range: tuple[float, float]
) -> None:
    plot.view_box.invertY(False)
    for index in current_indices:
        plot.add_item(
            pg.InfiniteLine(index + 0.5, pen=pg.mkPen(plot.get_colour("border"), width=2))
        )
    plot.add_curve(np.arange(len(values)) + 0.5, values, plot.get_colour("accent"))
    low, high = value_range
    margin = 0.05 * (high - low)
    plot.set_default_range((0, len(values)), (low - margin, high + margin), padding=0)


def _draw_heat_map(
    plot: Plot, grid: Array, current_indices: Array, value_range: tuple[float, float]
) -> None:
    low, high = value_range
    add_tiles(
        plot,
        (grid - low) / (high - low or 1),
        np.array([list(map(_format_tile_value, row)) for row in grid]),
    )
    for column, row in (divmod(index, len(grid)) for index in current_indices):
        for colour, width in (("black", 4), ("white", 2)):  # Visible on any tile colour.
            outline = QGraphicsRectItem(column, row, 1, 1)
            outline.setPen(pg.mkPen(colour, width=width))
            plot.add_item(outline)


def _format_tile_value(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.2f}".removeprefix("0")
