"""A volcano plot of tested features, which can be clicked and brushed."""

import numpy as np
import pandas as pd
from PySide6.QtCore import QPointF, Signal
from PySide6.QtGui import QPolygonF

from moc_gui.analysis.gene_names import extract_symbol
from moc_gui.analysis.interpretation import SIGNIFICANCE_LEVEL
from moc_gui.data import Array
from moc_gui.qt.controls.data_frame_model import P_ADJUSTED_COLUMN
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.point_cloud import PointCloud
from moc_gui.qt.plots.screen_items import PointLabels
from moc_gui.qt.state.app_state import AppState

_LABELS_PER_SIDE = 4
_POINT_RADIUS = 1e-9
"""Any positive radius places a label next to its point, with a leader line if it must move."""


def get_unavailable_reason(table: pd.DataFrame) -> str:
    """Return why the test results in `table` cannot be plotted, or "" if they can."""
    if table.empty:
        return "No feature differs enough between these groups, or they have too few cells."
    return "A volcano plot needs p-values, which need replicates." * bool(table["p"].isna().all())


class VolcanoPlot(Plot):
    """A scatter plot of −log10 p against log2 fold change, with one point per table row."""

    row_selected = Signal(int)
    """The row index of the clicked point."""
    row_mask_changed = Signal(object)
    """A mask of the brushed rows, or None for all."""

    def __init__(self, state: AppState, name: str) -> None:
        super().__init__(state, name, "box", zoomable=True)
        self.tests = pd.DataFrame()
        self.tooltip_provider, self.table_provider = self._get_tooltip, lambda: self.tests
        self.brushed.connect(self._on_brushed)
        self.clicked.connect(self._on_clicked)

    def show_tests(self, table: pd.DataFrame, direction: str, title: str = "") -> None:
        """Plot the test results in `table`. `direction` describes the contrast in the x title."""
        self.tests = table
        points = np.column_stack([table["log2_fold_change"], -np.log10(table["p"].clip(1e-300))])
        is_significant = table["p_adjusted"].to_numpy() < SIGNIFICANCE_LEVEL

        def draw() -> None:
            colours = np.array(
                [self.get_colour(token).rgba() for token in ("muted", "accent", "error")], np.uint32
            )
            self.set_titles(title, f"log2 fold change, {direction}", "−log10 p")
            self.legend_entries = list(
                zip(("not significant", "lower", "higher"), colours, strict=True)
            )
            self.point_cloud = PointCloud(
                points,
                colours[is_significant * (1 + (points[:, 0] > 0))],
                np.argsort(is_significant),
            )
            self.point_cloud.unselected_colour, self.point_cloud.outline_colour = (
                self.get_colour("faint"),
                self.get_colour("text"),
            )
            self.add_item(self.point_cloud)
            p_value_order = np.argsort(-points[:, 1], kind="stable")
            side_masks = is_significant & (points[:, 0] > 0), is_significant & (points[:, 0] < 0)
            label_indices = np.concatenate(
                [
                    p_value_order[side_mask[p_value_order]][:_LABELS_PER_SIDE]
                    for side_mask in side_masks
                ]
            )
            height = max(2.0, points[:, 1].max())
            labels, anchors = (
                list(map(extract_symbol, table["feature"].iloc[label_indices])),
                points[label_indices],
            )
            self.add_item(
                PointLabels(
                    labels,
                    anchors,
                    self.get_colour("text"),
                    self.get_colour("canvas"),
                    np.full(len(labels), _POINT_RADIUS),
                )
            )
            x_limit = np.abs(points[:, 0]).max()
            self.set_default_range((-x_limit, x_limit), (0, 1.1 * height))

        self.draw_items(draw)

    def _on_brushed(self, shape: QPolygonF, *_: object) -> None:
        self._select_rows(self.point_cloud.find_points_in(shape))

    def _select_rows(self, rows: Array) -> None:
        mask = np.isin(np.arange(len(self.tests)), rows) if len(rows) else None
        self.point_cloud.set_selection(mask)
        self.row_mask_changed.emit(mask)

    def _on_clicked(self, position: QPointF, *_: object) -> None:
        if (row := self.point_cloud.find_nearest_point(position)) is None:
            self._select_rows(np.zeros(0, int))
        else:
            self.row_selected.emit(row)

    def _get_tooltip(self, position: QPointF) -> str:
        if self.tests.empty or (row := self.point_cloud.find_nearest_point(position)) is None:
            return ""
        name, log2_fold, p = self.tests.iloc[row][["feature", "log2_fold_change", "p_adjusted"]]
        return (
            f"{name}\nlog2 fold change {log2_fold:.2f}, "
            f"adjusted p {P_ADJUSTED_COLUMN.format_value(p)}"
        )
