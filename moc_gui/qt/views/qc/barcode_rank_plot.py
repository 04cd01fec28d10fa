"""Barcode rank plot of the raw count matrices."""

from collections.abc import Sequence

import numpy as np

from moc_gui.data import BarcodeRankCurve
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState


class BarcodeRankPlot(Plot):
    """Total counts against barcode rank on log axes, with the called cells highlighted."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state, "barcode ranks")
        self.curves: Sequence[BarcodeRankCurve] = ()
        self.tooltip_provider = lambda _: "\n".join(
            f"{curve.name}: below {curve.threshold:,.0f} counts, the profile decides"
            for curve in self.curves
        )
        self.draw_items(self._draw_plot)

    def show_curves(self, curves: Sequence[BarcodeRankCurve]) -> None:
        self.curves = curves
        self.redraw()

    def _draw_plot(self) -> None:
        self.set_titles("Cells and empty droplets", "Rank of the barcode", "Counts")
        if not self.curves:
            return
        for curve in self.curves:
            x, y = np.log10(curve.ranks), np.log10(np.maximum(curve.total_counts, 1))
            self.add_series(x, y, pen={"color": self.get_colour("muted"), "width": 2})
            cell_mask = curve.total_counts >= curve.threshold
            self.add_series(
                x[cell_mask], y[cell_mask], pen={"color": self.get_colour("accent"), "width": 3}
            )
        axis_maxima = np.log10(
            np.max([(curve.ranks[-1], curve.total_counts[0]) for curve in self.curves], axis=0)
        )
        self.set_default_range((0, axis_maxima[0]), (0, axis_maxima[1]))
        for axis, maximum in zip((self.bottom_axis, self.left_axis), axis_maxima, strict=True):
            powers = np.arange(int(maximum) + 1)
            tick_labels = [
                f"{10 ** (power % 3)}{('', 'k', 'M', 'G')[power // 3]}" for power in powers
            ]
            axis.set_tick_labels(tick_labels, powers, allow_rotation=False)
