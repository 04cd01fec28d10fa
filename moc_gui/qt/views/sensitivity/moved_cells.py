"""Comparison of the current clusters with a pinned clustering."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QPointF

from moc_gui.analysis import columns
from moc_gui.data import Array, Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering import metrics
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    STRETCH,
    create_button,
    create_column,
    create_label,
    create_row,
)
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.screen_items import PointLabels
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers

_RIBBON_Y = np.linspace(0, 1, 16)
_SMOOTHSTEP = 3 * _RIBBON_Y**2 - 2 * _RIBBON_Y**3
_MAX_FLOWS = 300


class MovedCellsView(AsyncView[Labels]):
    """Alluvial diagram from the pinned clusters (top) to the current clusters (bottom)."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.pinned: Labels | None = None
        self.plot = Plot(state, "moved cells")
        self.plot.bottom_axis.hide()
        self.plot.tooltip_provider = self._get_tooltip
        self.plot.clicked.connect(self._select_flow)
        self.summary_label = create_label(role="muted")
        self.pin_button = create_button(
            "Pin this result",
            "Remember the current clusters, to compare with after a change.",
            self._pin_clusters,
            "pin-outline",
        )
        self.select_button = create_button(
            "Select moved cells",
            "Show on the UMAPs the cells that changed cluster.",
            self._select_moved_cells,
        )
        self.set_layouts(
            create_column(self.plot),
            create_row(
                self.pin_button,
                self.summary_label,
                STRETCH,
                self.wrap_result_controls(self.select_button),
                margin=3,
            ),
        )
        self._flows: list[tuple[int, int, int, float, float]] = []
        """Source cluster, target cluster, cell count, and the left edge at the top and bottom."""
        state.opened.connect(lambda: setattr(self, "pinned", None))

    def create_job(self) -> Callable[[StepContext], Labels] | str:
        self.select_button.setEnabled(self.pinned is not None)
        if self.pinned is None:
            self.summary_label.clear()
            return "Pin the current clusters, then change a parameter to see which cells move."
        return lambda context: columns.get_labelling(context, columns.CLUSTER)

    def show_result(self, result: Labels) -> None:
        pinned = self.pinned
        assert pinned
        moved_mask = metrics.flag_reassigned_cells(pinned, result)
        self.summary_label.setText(
            f"{moved_mask.sum():,} cells moved; "
            f"{len(pinned.names)} clusters became {len(result.names)}"
        )
        self.plot.draw_items(lambda: self._draw_plot(pinned, result))

    def _draw_plot(self, pinned: Labels, current: Labels) -> None:
        plot, counts = self.plot, pinned.compute_crosstab(current)
        gap = 0.15 * counts.sum() / max(counts.shape)
        barycentres = np.arange(len(counts)) @ counts / counts.sum(axis=0).clip(1)
        order, predecessors = (
            np.argsort(barycentres, kind="stable"),
            metrics.match_clusters(pinned, current),
        )
        tops = _compute_start_offsets(counts.sum(axis=1), gap)
        bottoms = _compute_start_offsets(counts.sum(axis=0)[order], gap)[np.argsort(order)]
        centres = np.r_[tops + counts.sum(axis=1) / 2, bottoms + counts.sum(axis=0) / 2]
        colours, self._flows = (
            self.state.appearance.palette.get_colours(columns.CLUSTER, current),
            [],
        )
        min_flow_size = np.sort(counts.ravel())[::-1][:_MAX_FLOWS][-1].clip(1)
        for source, rank in np.argwhere(counts[:, order] >= min_flow_size):
            target = order[rank]
            size, is_unmoved = counts[source, target], predecessors[target] == source
            self._flows.append((source, target, size, tops[source], bottoms[target]))
            left_edge = tops[source] + (bottoms[target] - tops[source]) * _SMOOTHSTEP
            colour = colours[target] & (0x50FFFFFF if is_unmoved else 0xE0FFFFFF)
            plot.add_area(
                np.r_[left_edge, left_edge[::-1] + size], np.r_[_RIBBON_Y, _RIBBON_Y[::-1]], colour
            )
            tops[source] += size
            bottoms[target] += size
        label_y = np.repeat([-0.06, 1.06], counts.shape)
        labels = PointLabels(
            [*pinned.names, *current.names],
            np.column_stack([centres, label_y]),
            plot.get_colour("text"),
            plot.get_colour("canvas"),
        )
        labels.allow_offset = False
        plot.add_item(labels)
        plot.view_box.invertY(True)
        plot.set_default_range((0, max(tops.max(), bottoms.max())), (-0.12, 1.12), padding=0.01)
        plot.left_axis.set_tick_labels(["pinned", "now"], np.array([-0.06, 1.06]))

    def _pin_clusters(self) -> None:
        if isinstance(clusters := columns.peek_column(self.state.context, columns.CLUSTER), Labels):
            self.pinned = clusters
            self.state.edit_config(
                self.state.config.with_columns({"pinned": clusters}), "pin the clusters"
            )
            self.invalidate()
        else:
            self.state.notifications.announced.emit("The clusters are not ready yet.")

    def _select_moved_cells(self) -> None:
        if self.pinned and self.result:
            self.state.selection.select_cells(
                metrics.flag_reassigned_cells(self.pinned, self.result)
            )

    def _get_flow_at(self, position: QPointF) -> tuple[int, int, int] | None:
        """Return the (source, target, cell count) of the smallest flow at `position`, or None."""
        progress = np.interp(position.y(), _RIBBON_Y, _SMOOTHSTEP)
        hits = [
            flow[:3]
            for flow in self._flows
            if 0 <= position.x() - (flow[3] + (flow[4] - flow[3]) * progress) <= flow[2]
        ]
        return min(hits, key=lambda flow: flow[2], default=None)

    def _select_flow(self, position: QPointF, modifiers: Modifiers) -> None:
        if self.pinned and self.result and (flow := self._get_flow_at(position)):
            self.state.selection.select_cells(
                (self.pinned.codes == flow[0]) & (self.result.codes == flow[1]), modifiers
            )

    def _get_tooltip(self, position: QPointF) -> str:
        if not (self.pinned and self.result and (flow := self._get_flow_at(position))):
            return ""
        return f"{self.pinned.names[flow[0]]} → {self.result.names[flow[1]]}: {flow[2]:,} cells"


def _compute_start_offsets(sizes: Array, gap: float) -> Array:
    return np.cumsum(sizes + gap) - sizes - gap
