"""Histogram of one QC metric, with draggable limits."""

from dataclasses import dataclass, replace

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QPolygonF, QShowEvent

from moc_gui.analysis.quality import PERCENT_METRICS
from moc_gui.data import Array, Mask, Modality
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.tile_grid import SelectionBars
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers

METRIC_TITLES: dict[tuple[Modality, str], str] = {
    ("rna", "counts"): "RNA counts",
    ("rna", "features"): "Genes detected",
    ("rna", "mito"): "Mitochondrial %",
    ("rna", "spike_ins"): "Spike-in %",
    ("atac", "counts"): "ATAC counts",
    ("atac", "features"): "Peaks detected",
}
_BIN_COUNT = 50
_MIN_BAR_FRACTION = 0.025
"""Minimum bar height relative to the tallest, so that the tails that the limits cut stay visible.
"""


@dataclass(frozen=True)
class QcMetric:
    """Values and limits of one QC metric, each of shape (n_cells,)."""

    modality: Modality
    name: str
    values: Array
    lower_limits: Array
    upper_limits: Array
    is_ambient: Mask
    is_restored: Mask

    @property
    def pass_mask(self) -> Array:
        """Mask of the cells that pass. Zero fails unless the metric is a percentage."""
        not_empty = (self.values > 0) | (self.name in PERCENT_METRICS)
        is_within = (self.values >= self.lower_limits) & (self.values <= self.upper_limits)
        return not_empty & ((is_within & ~self.is_ambient) | self.is_restored)


def compute_median_limit(limits: Array) -> float:
    """Return the median of per-cell `limits`, without cells that have none, such as empty ones."""
    applied_limits = limits[(limits > 0) & np.isfinite(limits)]
    return float(np.median(applied_limits if len(applied_limits) else limits))


class MetricHistogram(Plot):
    """Histogram of a QC metric. Dragging a line sets a limit, and brushing selects cells."""

    limit_dragged = Signal()

    def __init__(self, state: AppState, modality: Modality, name: str) -> None:
        self.qc_metric: QcMetric | None = None
        super().__init__(state, METRIC_TITLES[modality, name], "span")
        self.is_log_scale = name not in PERCENT_METRICS
        self.limit_lines: dict[str, pg.InfiniteLine] = {}
        self.brushed.connect(self._on_brushed)
        state.selection.changed.connect(self._on_selection_changed)
        state.opened.connect(lambda: self.show_metric(None))
        self.draw_items(self._draw_plot)

    def show_metric(self, metric: QcMetric | None) -> None:
        """Plot `metric`, or clear the plot if it is None."""
        self.qc_metric = metric
        if metric is not None:
            self._assign_bins(metric)
        self.redraw()

    def _assign_bins(self, metric: QcMetric) -> None:
        self._axis_values = self._to_axis_scale(metric.values)
        x_min, x_max = (
            float(self._axis_values.min()),
            max(float(self._axis_values.max()), self._axis_values.min() + 0.1),
        )
        self._bin_edges = np.linspace(x_min, x_max, _BIN_COUNT + 1)
        self._bin_indices = (
            ((self._axis_values - x_min) / (x_max - x_min) * _BIN_COUNT)
            .astype(int)
            .clip(max=_BIN_COUNT - 1)
        )

    def _to_axis_scale(self, values: Array) -> Array:
        return np.log10(np.maximum(values, 1)) if self.is_log_scale else values

    def _draw_plot(self) -> None:
        self.set_titles(self.figure_name, left="Cells")
        if (metric := self.qc_metric) is None:
            return
        x_min, x_max = self._bin_edges[[0, -1]].tolist()
        self._dropped_bars, self._kept_bars, self._selected_bars = (
            SelectionBars(self, colour_role) for colour_role in ("error", "muted", "accent")
        )
        counts = np.bincount(self._bin_indices, minlength=_BIN_COUNT)
        max_count = float(counts.max())
        self._height_per_cell = np.maximum(1, _MIN_BAR_FRACTION * max_count / counts.clip(1))
        self._update_pass_bars(metric.pass_mask)
        self._update_selection()
        margin = 0.05 * (x_max - x_min)
        self.set_default_range((x_min - margin, x_max + margin), (0, max_count), padding=0.03)
        if self.is_log_scale:
            multipliers = (
                (1,) if x_max - x_min > 2.5 else (1, 3) if x_max - x_min > 1.2 else (1, 2, 5)
            )
            ticks = [
                multiplier * 10**exponent
                for exponent in range(10)
                for multiplier in multipliers
                if x_min - margin <= np.log10(multiplier * 10**exponent) <= x_max + margin
            ]
            tick_labels = [f"{tick // 1000}k" if tick >= 1000 else str(tick) for tick in ticks]
            self.bottom_axis.set_tick_labels(tick_labels, np.log10(ticks), allow_rotation=False)
        for side, limits in (("min", metric.lower_limits), ("max", metric.upper_limits)):
            if self.is_log_scale or side == "max":
                self._add_limit_line(
                    side,
                    float(self._to_axis_scale(np.array(compute_median_limit(limits)))),
                    (x_min - margin, x_max + margin),
                )

    def _add_limit_line(self, side: str, position: float, bounds: tuple[float, float]) -> None:
        """Add the draggable line for the "min" or "max" limit.

        An automatic limit is dashed, and drawn at the median of the per-sample limits.
        """
        is_manual = getattr(self.state.config.params, self._get_parameter_name(side)) is not None
        pen = pg.mkPen(
            self.get_colour("text"),
            width=2,
            style=Qt.PenStyle.SolidLine if is_manual else Qt.PenStyle.DashLine,
        )
        line = pg.InfiniteLine(
            np.clip(position, *bounds),
            movable=True,
            pen=pen,
            bounds=bounds,
            hoverPen=pg.mkPen(self.get_colour("accent"), width=5),
        )
        line.setCursor(Qt.CursorShape.SizeHorCursor)
        line.setZValue(20)
        line.sigDragged.connect(lambda: self._preview_limit(side))
        line.sigPositionChangeFinished.connect(lambda: self._commit_limit(side))
        self.limit_lines[side] = line
        self.add_item(line)

    def _compute_bar_heights(self, cells: Array | slice) -> Array:
        """Return the part of each bar's height that `cells` account for, shape (n_bins,)."""
        return np.bincount(self._bin_indices[cells], minlength=_BIN_COUNT) * self._height_per_cell

    def _set_bar_extents(self, bars: SelectionBars, bottoms: Array | float, tops: Array) -> None:
        bars.set_bars(
            self._bin_edges[:-1], bottoms, self._bin_edges[1] - self._bin_edges[0], tops - bottoms
        )

    def _update_pass_bars(self, pass_mask: Array) -> None:
        self._set_bar_extents(
            self._kept_bars, 0, kept_heights := self._compute_bar_heights(pass_mask)
        )
        self._set_bar_extents(
            self._dropped_bars, kept_heights, self._compute_bar_heights(slice(None))
        )

    def _get_parameter_name(self, side: str) -> str:
        assert self.qc_metric
        return (
            f"{self.qc_metric.modality}_{side}_{self.qc_metric.name}"
            if self.is_log_scale
            else f"max_{self.qc_metric.name}"
        )

    def _get_limit(self, side: str) -> float:
        position = self.limit_lines[side].value()
        return (
            round(10**position) if self.is_log_scale else round(float(np.clip(position, 0, 100)), 1)
        )

    def _preview_limit(self, side: str) -> None:
        assert self.qc_metric
        limits = np.full(len(self.qc_metric.values), self._get_limit(side))
        self.qc_metric = (
            replace(self.qc_metric, lower_limits=limits, is_ambient=np.zeros(len(limits), bool))
            if side == "min"
            else replace(self.qc_metric, upper_limits=limits)
        )
        self._update_pass_bars(self.qc_metric.pass_mask)
        limit_text = f"{'≥' if side == 'min' else '≤'} {self._get_limit(side):,}"
        self.set_titles(f"{self.figure_name} {limit_text}", left="Cells")
        self.limit_dragged.emit()

    def _commit_limit(self, side: str) -> None:
        self.state.set_params(
            "change a quality limit",
            None,
            qc=True,
            **{self._get_parameter_name(side): self._get_limit(side)},
        )

    def _on_selection_changed(self) -> None:
        if self.isVisible():
            self._update_selection()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._update_selection()

    def _update_selection(self) -> None:
        if self.qc_metric:
            self._set_bar_extents(
                self._selected_bars, 0, self._compute_bar_heights(self.state.selection.mask)
            )

    def _on_brushed(self, polygon: QPolygonF, modifiers: Modifiers, final: bool) -> None:
        if self.qc_metric:
            bounds = polygon.boundingRect()
            self.state.selection.select_cells(
                (self._axis_values >= bounds.left()) & (self._axis_values <= bounds.right()),
                modifiers,
                final=final,
            )
