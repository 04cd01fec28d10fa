"""The κ × μ map of the chosen rare group."""

import numpy as np
import pandas as pd
import pyqtgraph as pg
from PySide6.QtCore import QPointF
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QGraphicsRectItem, QWidget

from moc_gui.analysis.rare.stability import GroupStability
from moc_gui.params import format_param_value
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.tile_grid import add_tiles, get_tile_at
from moc_gui.qt.views.rare.tracker import GroupTracker


class StabilityMap(QWidget):
    """The group's size at each κ and μ, coloured by its overlap with the present cells."""

    def __init__(self, tracker: GroupTracker) -> None:
        super().__init__()
        self.tracker, self.frame = tracker, pd.DataFrame()
        self.plot = Plot(tracker.state, "rare group by κ and μ")
        self.plot.tooltip_provider = self._get_tooltip
        self.plot.table_provider = lambda: self.frame
        self.plot.clicked.connect(self._apply_setting_at)
        self.setLayout(create_row(self.plot))
        for signal in (tracker.changed, tracker.stability_changed):
            signal.connect(self._update_if_visible)

    def showEvent(self, event: QShowEvent) -> None:
        self._update_if_visible()

    def _update_if_visible(self) -> None:
        stability = self.tracker.stability if self.isVisible() else None
        self.frame = stability.to_frame(self.tracker.group) if stability else pd.DataFrame()
        if stability:
            self.plot.draw_items(lambda: self._draw_plot(stability))
        elif self.isVisible() or self.plot.has_content:
            self.plot.draw_items(self._draw_placeholder)

    def _draw_placeholder(self) -> None:
        self.plot.set_titles("Working…" * bool(self.tracker.tracked))
        self.plot.colour_bar.clear()
        for axis in (self.plot.left_axis, self.plot.bottom_axis):
            axis.set_tick_labels([])

    def _draw_plot(self, stability: GroupStability) -> None:
        plot, shape = self.plot, (len(stability.kappas), len(stability.mus))
        sizes, overlaps = (
            self.frame[name].to_numpy().reshape(shape) for name in ("cells", "overlap")
        )
        add_tiles(
            plot,
            np.where(sizes, np.nan_to_num(overlaps), np.nan),
            np.where(sizes, sizes.astype(str), ""),
        )
        plot.set_titles("Number of cells", "Tolerance μ", "Specificity κ")
        plot.left_axis.set_tick_labels([f"{kappa:.2g}" for kappa in stability.kappas])
        plot.bottom_axis.set_tick_labels(
            [*map(format_param_value, stability.mus)], allow_rotation=False
        )
        plot.colour_bar.show_colour_map("Overlap with its cells", 0, 1, plot.colour_map_name)
        params, group = self.tracker.state.config.params, self.tracker.group
        kappa = stability.automatic_kappa if params.kappa is None else params.kappa
        if (mu := group.mu if params.mu is None and group else params.mu) is not None:
            # The outline lies between tiles if the values do.
            x, y = (
                np.interp(value, grid, np.arange(len(grid)))
                for value, grid in ((mu, stability.mus), (kappa, stability.kappas))
            )
            outline = QGraphicsRectItem(float(x), float(y), 1, 1)
            outline.setPen(pg.mkPen(plot.get_colour("accent"), width=2))
            plot.add_item(outline)

    def _get_row_at(self, position: QPointF) -> pd.Series | None:
        if (stability := self.tracker.stability) is None or self.frame.empty:
            return None
        tile = get_tile_at(position, shape := (len(stability.kappas), len(stability.mus)))
        return self.frame.iloc[int(np.ravel_multi_index(tile, shape))] if tile else None

    def _apply_setting_at(self, position: QPointF, _: object) -> None:
        if (row := self._get_row_at(position)) is not None:
            self.tracker.state.set_params(
                "change κ and μ", kappa=float(row["kappa"]), mu=float(row["mu"])
            )

    def _get_tooltip(self, position: QPointF) -> str:
        if (row := self._get_row_at(position)) is None:
            return ""
        content = (
            f"{row['cells']:,.0f} cells and {row['genes']:.0f} genes"
            if row["cells"]
            else "the group is lost"
        )
        overlap = f"\nOverlap with its present cells: {row['overlap']:.0%}" * bool(
            row["overlap"] > 0
        )
        setting = f"κ = {row['kappa']:g}, μ = {row['mu']:g}"
        return f"At {setting}: {content}{overlap}\nClick to use these values."
