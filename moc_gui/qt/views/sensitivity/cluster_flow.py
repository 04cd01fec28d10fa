"""Clustering tree of a parameter sweep, in the style of clustree."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter

from moc_gui.analysis import columns
from moc_gui.analysis.sensitivity.sweep import Sweep
from moc_gui.data import Array, Labels
from moc_gui.params import format_param_value, get_param_title
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.plot_decorations import get_plot_font
from moc_gui.qt.plots.screen_items import ScreenSpaceItem
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.style.render_style import get_render_style

_MIN_EDGE_FRACTION = 0.1
"""An edge is drawn if it supplies at least this fraction of the child cluster's cells."""
_LABEL_OFFSET_PX, _MIN_LABEL_CHARACTERS = 8, 3


class ClusterFlow(Plot):
    """Layered graph with one row of clusters per parameter value, and edges for shared cells."""

    def __init__(self, state: AppState) -> None:
        self.levels: list[Labels] = []
        self.node_positions: list[Array] = []
        self.value_labels: list[str] = []
        self.parameter = ""
        self.node_names: list[str] = []
        self._drawn_grouping: object = None
        super().__init__(state, "cluster flow")
        self.view_box.invertY(True)
        self.tooltip_provider = self._get_tooltip
        self.clicked.connect(self._select_node)
        state.selection.changed.connect(self._update_selection)
        # The current clusters are computed asynchronously, so also check when jobs finish.
        state.appearance.changed.connect(self._redraw_if_grouping_changed)
        state.runner.activity_changed.connect(self._redraw_if_grouping_changed)
        self.draw_items(self._draw_plot)

    def show_sweep(self, sweep: Sweep | None) -> None:
        """Plot `sweep` along its first parameter, at the first value of any second parameter."""
        self.levels, self.node_positions = [], []
        if sweep:
            self.parameter, values = next(iter(sweep.grid.items()))
            self.levels = [
                point.labels for point in sweep.points[:: len(sweep.settings) // len(values)]
            ]
            self.value_labels = list(map(format_param_value, values))
        for depth, level in enumerate(self.levels):
            # Barycentre heuristic: order by mean position in the level above, to shorten edges.
            overlaps = level.compute_crosstab(self.levels[depth - 1])
            barycentres = (
                overlaps @ self.node_positions[-1] / overlaps.sum(axis=1).clip(1)
                if depth
                else np.arange(len(overlaps))
            )
            self.node_positions.append(
                (np.argsort(np.argsort(barycentres, kind="stable")) + 0.5) / max(1, len(overlaps))
            )
        self.redraw()

    def _peek_grouping(self) -> tuple[str, Labels | None]:
        return self.state.appearance.grouping, columns.peek_labelling(
            self.state.context, self.state.appearance.grouping
        )

    def _redraw_if_grouping_changed(self) -> None:
        if (
            self.levels
            and (grouping := self._peek_grouping())[1]
            and grouping != self._drawn_grouping
        ):
            self.redraw()

    def _draw_plot(self) -> None:
        self.left_axis.set_shown(bool(self.levels))
        # Only figures have space for the bottom axis.
        self.bottom_axis.set_shown(bool(self.levels) and get_render_style().is_figure)
        self._nodes = pg.ScatterPlotItem(pxMode=True, antialias=True)
        if not self.levels:
            self.set_titles()
            return
        for depth, (upper, lower) in enumerate(pairwise(self.levels)):
            fractions = upper.compute_crosstab(lower) / lower.get_sizes().clip(1)
            for min_fraction, max_fraction, colour_role in (
                (_MIN_EDGE_FRACTION, 0.5, "border"),
                (0.5, 2, "muted"),
            ):
                parents, children = np.nonzero(
                    (fractions >= min_fraction) & (fractions < max_fraction)
                )
                x = np.column_stack(
                    [self.node_positions[depth][parents], self.node_positions[depth + 1][children]]
                ).ravel()
                y = np.tile([depth + 0.5, depth + 1.5], len(parents))
                self.add_item(
                    pg.PlotCurveItem(
                        x,
                        y,
                        connect="pairs",
                        pen=pg.mkPen(self.get_colour(colour_role)),
                        antialias=True,
                    )
                )
        sizes = np.concatenate([level.get_sizes() for level in self.levels])
        x = np.concatenate(self.node_positions)
        y = np.repeat(
            np.arange(len(self.levels)) + 0.5, [len(nodes) for nodes in self.node_positions]
        )
        self.node_names, colours = self._label_nodes()
        self._nodes.setData(
            x=x,
            y=y,
            size=np.rint(5 + 11 * np.sqrt(sizes / sizes.max(initial=1))),
            brush=[QColor.fromRgba(int(colour)) for colour in colours],
        )
        self.add_item(_NodeLabels(self.node_names, np.column_stack([x, y]), self))
        self.add_item(self._nodes)
        self.set_default_range((0, 1.02), (0, len(self.value_labels)), padding=0.01)
        self.left_axis.set_tick_labels(self.value_labels)
        order = np.argsort(leaf_positions := self.node_positions[-1])
        self.bottom_axis.set_tick_labels(
            [self.node_names[len(x) - len(leaf_positions) + index] for index in order],
            leaf_positions[order],
        )
        self._update_selection()

    def _label_nodes(self) -> tuple[list[str], Array]:
        """Return each node's name and colour: those of its majority group in the current grouping.

        Also sets the titles and the legend.
        """
        self._drawn_grouping = name, current_labels = self._peek_grouping()
        default_colour = self.get_colour("muted").rgba()
        if current_labels is None or len(current_labels.codes) != len(self.levels[0].codes):
            current_labels = Labels.create_unlabelled(len(self.levels[0].codes))
        colours = dict(
            zip(
                current_labels.names,
                self.state.appearance.palette.get_colours(name, current_labels),
                strict=True,
            )
        )
        self.set_titles(
            f"Named and coloured as most of their cells now are in “{name}”",
            left=get_param_title(self.parameter),
        )
        self.legend_entries = list(colours.items())
        names = [
            label for level in self.levels for label in level.find_majority_labels(current_labels)
        ]
        return names, np.array([colours.get(label, default_colour) for label in names])

    def _update_selection(self) -> None:
        if self.levels and self.isVisible():
            mask = self.state.selection.mask
            fractions = np.concatenate(
                [
                    level.select_cells(mask).get_sizes() / level.get_sizes().clip(1)
                    for level in self.levels
                ]
            )
            pens = pg.mkPen(None), pg.mkPen(self.get_colour("text"), width=2)
            self._nodes.setPen([pens[int(fraction > 0.5)] for fraction in fractions] or pens[0])

    def _get_node_at(self, position: QPointF) -> tuple[int, int] | None:
        """Return the (depth, cluster) index of the node nearest to `position`, or None."""
        depth = int(np.floor(position.y()))
        if not 0 <= depth < len(self.levels) or not len(self.node_positions[depth]):
            return None
        return depth, int(np.abs(self.node_positions[depth] - position.x()).argmin())

    def _select_node(self, position: QPointF, modifiers: Modifiers) -> None:
        if node := self._get_node_at(position):
            self.state.selection.select_cells(self.levels[node[0]].codes == node[1], modifiers)

    def _get_tooltip(self, position: QPointF) -> str:
        if not (node := self._get_node_at(position)):
            return ""
        level = self.levels[node[0]]
        setting = f"{self.parameter} = {self.value_labels[node[0]]}"
        node_name = self.node_names[sum(map(len, self.node_positions[: node[0]])) + node[1]]
        majority_text = f"most are now in {node_name}" if node_name else "now in several groups"
        return f"At {setting}\n{level.get_sizes()[node[1]]:,} cells; {majority_text}"


class _NodeLabels(ScreenSpaceItem):
    """Labels to the right of the nodes, elided to fit, and omitted if too little remains."""

    def __init__(self, names: list[str], positions: Array, plot: Plot) -> None:
        super().__init__()
        self.texts, self.positions, self.text_colour = names, positions, plot.get_colour("text")
        self.setZValue(10)

    def paint(self, painter: QPainter, *_: Any) -> None:
        to_screen, metrics = self.use_screen_coordinates(painter)[0], QFontMetricsF(get_plot_font())
        painter.setFont(get_plot_font())
        painter.setPen(self.text_colour)
        depths = self.positions[:, 1].astype(int)
        max_widths = to_screen.m11() / np.bincount(depths)[depths] - _LABEL_OFFSET_PX - 3
        for name, position, max_width in zip(
            self.texts, self.positions.tolist(), max_widths.tolist(), strict=True
        ):
            text = metrics.elidedText(name, Qt.TextElideMode.ElideRight, max_width)
            if text == name or len(text) > _MIN_LABEL_CHARACTERS:
                painter.drawText(
                    to_screen.map(QPointF(*position)) + QPointF(_LABEL_OFFSET_PX, 3.5), text
                )
