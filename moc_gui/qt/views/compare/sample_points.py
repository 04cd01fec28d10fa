"""Strip plot of per-sample values, which exposes outlying samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyqtgraph as pg
from PySide6.QtCore import QPointF
from PySide6.QtGui import QColor

from moc_gui.analysis.conditions.design import Design
from moc_gui.data import Array
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.screen_items import StackedLabels
from moc_gui.qt.state.app_state import AppState

_CONDITION_OFFSET, _JITTER_WIDTH = 0.2, 0.08
_MAX_FULLY_LABELLED_SAMPLES = 3
_MIN_AXIS_SPAN = 3
"""Minimum range of the value axis, in log2 units, so that small differences look small."""
_HOVER_RADIUS_PX = 8


@dataclass(frozen=True)
class SampleValues:
    """Per-sample values to plot, with their design, title and unit."""

    condition: str
    design: Design
    table: pd.DataFrame
    """One row per sample and group, from `moc_gui.analysis.conditions.sample_values`."""
    title: str
    unit: str


class SamplePointsView(AsyncView[SampleValues]):
    """Strip plot with one point per sample: vertical for one group, else one row per group.

    Lines join paired samples. Samples excluded from the test are hollow.
    """

    def __init__(self, state: AppState, name: str) -> None:
        super().__init__(state)
        self.plot = Plot(state, name)
        self.plot.tooltip_provider = self._get_tooltip
        self.set_layouts(create_row(self.plot))
        self._job: Callable[[StepContext], SampleValues] | str = ""
        self._positions: Array = np.zeros((0, 2))

    def set_job(self, job: Callable[[StepContext], SampleValues] | str) -> None:
        """Set the job that computes the values, or a hint to show instead, and refresh."""
        self._job = job
        self.invalidate()

    def create_job(self) -> Callable[[StepContext], SampleValues] | str:
        return self._job

    def show_result(self, result: SampleValues) -> None:
        plot, table, design = self.plot, result.table, result.design
        group_codes, groups = pd.factorize(table["group"])
        is_tested = (table["condition"] == design.tested).to_numpy(int)
        # A fixed offset per sample prevents points with equal values from overlapping.
        sample_codes, samples = pd.factorize(table["sample"])
        jitter = _JITTER_WIDTH * np.linspace(-1, 1, len(samples) + 2)[sample_codes + 1]
        group_positions = group_codes + 0.5 + _CONDITION_OFFSET * (2 * is_tested - 1) + jitter
        values, is_single_group = table["value"].to_numpy(), len(groups) == 1
        self._positions = np.column_stack(
            [group_positions, values] if is_single_group else [values, group_positions]
        )
        plot.table_provider, condition_names = lambda: table, (design.reference, design.tested)
        low, high = 0.0, values.max() or 1
        if is_single_group:
            low = max(0, min(values.min(), high - _MIN_AXIS_SPAN))
        extent = low + np.array([-0.08, 1.08]) * (high - low)

        def draw_plot() -> None:
            colours = self.state.appearance.palette.get_colours(result.condition, design.conditions)
            plot.legend_entries = [
                (name, colours[design.conditions.names.index(name)]) for name in condition_names
            ]
            self._add_points(table, is_tested, size=8 if is_single_group else 5)
            plot.view_box.invertY(not is_single_group)
            plot.colour_bar.show_legend(() if is_single_group else plot.legend_entries)
            if is_single_group:
                plot.set_titles(result.title, left=result.unit)
                plot.set_default_range((0, 1), tuple(extent), padding=0)
                plot.left_axis.use_numeric_ticks()
                plot.bottom_axis.set_tick_labels(
                    condition_names, 0.5 + _CONDITION_OFFSET * np.array([-1, 1])
                )
                self._add_sample_labels(table, is_tested)
            else:
                plot.set_titles(result.title, result.unit)
                plot.set_default_range(tuple(extent), (0, len(groups)), padding=0)
                plot.bottom_axis.use_numeric_ticks()
                plot.left_axis.set_tick_labels(list(groups))
                for edge in range(1, len(groups)):
                    plot.add_item(pg.InfiniteLine(edge, angle=0, pen=plot.get_colour("faint")))

        plot.draw_items(draw_plot)

    def _add_points(self, table: pd.DataFrame, is_tested: Array, size: int) -> None:
        plot = self.plot
        # The two samples of a pair are consecutive rows of `table`.
        pair_mask = (table["paired"] & table.duplicated(["group", "sample"], keep=False)).to_numpy()
        plot.add_series(
            *self._positions[pair_mask].T,
            connect="pairs",
            pen=plot.get_colour("muted"),
            antialias=True,
        )
        colours = [QColor.fromRgba(int(plot.legend_entries[index][1])) for index in is_tested]
        background = plot.get_colour("canvas")
        fill_colours = [
            colour if is_used else background
            for colour, is_used in zip(colours, table["used"], strict=True)
        ]
        plot.add_item(
            pg.ScatterPlotItem(
                *self._positions.T, pen=colours, brush=fill_colours, size=size, useCache=False
            )
        )

    def _add_sample_labels(self, table: pd.DataFrame, is_tested: Array) -> None:
        """Label every sample of a small condition, and only the extremes of a larger one."""
        values = table["value"].to_numpy()
        ranks = pd.Series(values).groupby(is_tested).rank(method="first").to_numpy()
        sample_counts = np.bincount(is_tested)[is_tested]
        label_mask = (
            (sample_counts <= _MAX_FULLY_LABELLED_SAMPLES) | (ranks == 1) | (ranks == sample_counts)
        )
        label_positions = np.column_stack([np.where(is_tested, 0.88, 0.12), values])[label_mask]
        colours = self.plot.get_colour("muted"), self.plot.get_colour("canvas")
        self.plot.add_item(
            StackedLabels(list(table["sample"][label_mask]), label_positions, *colours)
        )

    def _get_tooltip(self, position: QPointF) -> str:
        if not self.result:
            return ""
        offsets = (
            self._positions - (position.x(), position.y())
        ) / self.plot.view_box.viewPixelSize()
        if (distances := np.hypot(*offsets.T)).min() > _HOVER_RADIUS_PX:
            return ""
        point = self.result.table.iloc[distances.argmin()]
        return (
            f"{point['sample']}, {point['condition']}: {point['value']:.3g}\n"
            f"{point['cells']:,} cells of {point['group']}" + "\nNot tested" * (not point["used"])
        )
