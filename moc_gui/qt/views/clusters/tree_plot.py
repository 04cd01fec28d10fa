"""A dendrogram of the cluster tree, from the root down to the current clusters."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF
from PySide6.QtGui import QBrush, QColor

from moc_gui.analysis import columns
from moc_gui.analysis.clusters.tree import TreeCut
from moc_gui.data import Array, Labels
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.render_style import get_render_style

_MAX_CLICK_DISTANCE_PX = 14
_DOT_SIZE_RANGE_PX = 6, 17
_MAX_LABELLED_CLUSTERS = 60


@cache
def _get_brush(colour: int) -> QBrush:
    """Return one brush per colour, since pyqtgraph caches its symbols by the brush's identity."""
    return QBrush(QColor.fromRgba(colour))


@dataclass(frozen=True)
class TreeLayout:
    """The positions of the clusters, at y = 0, and of the nodes above them, in split order."""

    cut: TreeCut
    labels: Labels
    """The clusters with the user's merges, which give the colours."""
    clusters: list[int]
    """From left to right."""
    positions: dict[int, tuple[float, float]]
    codes: Array
    """The code in `labels` of each of `clusters`."""

    @classmethod
    def from_cut(cls, cut: TreeCut, labels: Labels) -> Self:
        tree, clusters, split_nodes, pending = cut.tree, [], [], [0]
        while pending:
            if cut.is_split[node := pending.pop()]:
                split_nodes.append(node)
                pending += reversed(tree.children[node])
            else:
                clusters.append(node)
        positions = {node: (float(index), 0.0) for index, node in enumerate(clusters)}
        for rank, node in enumerate(sorted(split_nodes, reverse=True), 1):
            first, second = (positions[child][0] for child in tree.children[node])
            positions[node] = (first + second) / 2, 0.1 + 0.9 * rank / len(split_nodes)
        leaf_codes = np.zeros(len(tree) + 1, np.int32)
        leaf_codes[tree.cell_leaves] = labels.codes
        # The last node of a subtree is one of its leaves.
        last_nodes = tree.subtrees.indices[tree.subtrees.indptr[1:] - 1]
        return cls(cut, labels, clusters, positions, leaf_codes[last_nodes[clusters]])


class TreePlot(Plot):
    """The dendrogram. Diamonds mark splits that only ATAC shows, and a ring the current node."""

    def __init__(self, state: AppState) -> None:
        self.tree_layout: TreeLayout | None = None
        self._current_node = 0
        self._atac_nodes: Collection[int] = ()
        self._marks: pg.ScatterPlotItem | None = None
        super().__init__(state, "cluster tree")
        self.left_axis.hide()
        self.tooltip_provider = self._get_tooltip

    def show_layout(self, layout: TreeLayout) -> None:
        if self.tree_layout is None or self.tree_layout.cut.tree != layout.cut.tree:
            self._atac_nodes = ()
        self.tree_layout = layout
        self.draw_items(lambda: self._draw_tree(layout))

    def set_current_node(self, node: int) -> None:
        self._current_node = node
        self._update_marks()

    def set_atac_nodes(self, nodes: Collection[int]) -> None:
        self._atac_nodes = nodes
        self._update_marks()

    def find_node(self, position: QPointF) -> int | None:
        """Return the node that is drawn at `position`, in data coordinates."""
        if self.tree_layout is None:
            return None
        nodes, points = zip(*self.tree_layout.positions.items(), strict=True)
        offsets = (np.array(points) - position.toTuple()) / self.view_box.viewPixelSize()
        distances = np.hypot(*offsets.T)
        return nodes[distances.argmin()] if distances.min() <= _MAX_CLICK_DISTANCE_PX else None

    def _draw_tree(self, layout: TreeLayout) -> None:
        tree, positions, n_clusters = layout.cut.tree, layout.positions, len(layout.clusters)
        corners = []
        for node, (_, y) in positions.items():
            if y:
                first, second = (positions[child] for child in tree.children[node])
                corners += [first, (first[0], y), (second[0], y), second, (np.nan, np.nan)]
        if corners:
            branch_points, colour = (
                [xy for xy in positions.values() if xy[1]],
                self.get_colour("muted"),
            )
            self.add_item(pg.ScatterPlotItem(pos=branch_points, size=5, pen=None, brush=colour))
            pen = pg.mkPen(self.get_colour("muted"))
            self.add_item(pg.PlotCurveItem(*np.array(corners).T, pen=pen, connect="finite"))
        palette = self.state.appearance.palette.get_colours(columns.CLUSTER, layout.labels)
        colours, x = palette[layout.codes], np.arange(n_clusters)
        sizes = np.sqrt(tree.sizes[layout.clusters])
        diameters = np.interp(sizes, (0, sizes.max()), _DOT_SIZE_RANGE_PX).round()
        self.add_item(
            pg.ScatterPlotItem(
                x,
                np.zeros(n_clusters),
                size=diameters if n_clusters <= _MAX_LABELLED_CLUSTERS else _DOT_SIZE_RANGE_PX[0],
                brush=[_get_brush(colour) for colour in colours.tolist()],
                pen=None,
            )
        )
        self._marks = pg.ScatterPlotItem()
        self.add_item(self._marks)
        self._update_marks()
        if n_clusters <= _MAX_LABELLED_CLUSTERS:
            self.bottom_axis.set_tick_labels(self._get_tick_labels(layout), x)
        else:
            self.bottom_axis.set_tick_labels([])
        self.set_default_range((-0.7, n_clusters - 0.3), (-0.07, 1.05), padding=0.01)

    def _get_tick_labels(self, layout: TreeLayout) -> list[str]:
        names = [layout.cut.tree.names[node] for node in layout.clusters]
        if not (annotation := self.state.config.annotation):
            return names
        given_names = layout.labels.find_majority_labels(annotation)
        return [
            name if given_names[code] in ("", name) else f"{name} {given_names[code]}"
            for name, code in zip(names, layout.codes, strict=True)
        ]

    def _update_marks(self) -> None:
        if self._marks is None or self.tree_layout is None:
            return
        positions, colour = self.tree_layout.positions, self.get_colour("text")
        spots = [
            {"pos": (x, y or 0.09), "symbol": "d", "size": 12, "brush": colour, "pen": None}
            for node, (x, y) in positions.items()
            if node in self._atac_nodes
        ]
        self.set_titles("◆ split by ATAC alone" * bool(spots))
        if (position := positions.get(self._current_node)) and not get_render_style().is_figure:
            ring = pg.mkPen(colour, width=1.5)
            spots.append({"pos": position, "symbol": "o", "size": 21, "brush": None, "pen": ring})
        self._marks.setData(spots)

    def _get_tooltip(self, position: QPointF) -> str:
        if (node := self.find_node(position)) is None or self.tree_layout is None:
            return ""
        tree = self.tree_layout.cut.tree
        lines = [f"{tree.names[node]}: {tree.sizes[node]:,} cells"]
        if tree.children[node]:
            verb = "collapse" if self.tree_layout.cut.is_split[node] else "split"
            lines += [
                f"Splits at resolution {tree.split_resolutions[node]:.2f}",
                f"Double-click to {verb} it",
            ]
        return "\n".join(lines)
