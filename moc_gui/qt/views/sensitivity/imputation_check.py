"""Evaluation of ATAC imputation on held-out peaks, as a function of k."""

from collections.abc import Callable

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF

from moc_gui.analysis.sensitivity.imputation_evaluation import ImputationEvaluation
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import create_button, create_column, create_label, create_row
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState

_MIN_AXIS_MAXIMUM = 0.02
"""Minimum upper bound of the y-axis, so that noise is not magnified into a trend."""

_NO_PEAK_NOTE = (
    " No k in this range is too large for most cells, but a type of fewer than k cells is blurred."
)


class ImputationCheckView(AsyncView[ImputationEvaluation]):
    """Held-out correlation against k, for RNA and ATAC neighbours, with ±2 standard errors."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.plot, self.verdict_label = Plot(state, "held-out ATAC by k"), create_label(wrap=True)
        self.plot.clicked.connect(self._use_k_at)
        self.plot.tooltip_provider = lambda position: (
            f"Click to use k = {self._get_k_at(position)}."
        )
        self.use_best_button = create_button(
            "", "The smallest k that is nearly the best.", self._use_best_k, role="primary"
        )
        header = create_row(
            self.verdict_label, self.use_best_button, margin=3, stretch=self.verdict_label
        )
        self.set_layouts(create_column(header, self.plot, stretch=self.plot))

    def create_job(self) -> Callable[[StepContext], ImputationEvaluation] | str:
        if len(self.state.modalities) < 2:
            return "Imputation needs RNA and ATAC of the same cells."
        return ImputationEvaluation.from_context

    def show_result(self, result: ImputationEvaluation) -> None:
        is_rising = result.best_k is not None and not result.has_peak
        self.verdict_label.setText(result.conclusion + _NO_PEAK_NOTE * is_rising)
        self.use_best_button.setText(f"Use k = {result.best_k}")
        self.use_best_button.setVisible(
            result.has_peak and result.best_k != self.state.config.params.k
        )
        self.plot.table_provider = result.to_table
        self.plot.draw_items(lambda: self._draw_plot(result))

    def _draw_plot(self, result: ImputationEvaluation) -> None:
        plot, legend_entries = self.plot, []
        plot.set_titles(
            "Half of each cell's peaks, predicted from other cells (0 is chance)",
            bottom="Neighbours k",
            left="Correlation",
        )
        for name, colour_role, curve in (
            ("RNA neighbours", "accent", result.rna_prediction),
            ("ATAC neighbours", "muted", result.atac_prediction),
        ):
            k, colour = np.arange(len(curve.correlation)) + 1, plot.get_colour(colour_role)
            low, high = (curve.correlation + sign * 2 * curve.standard_error for sign in (-1, 1))
            plot.add_area(np.r_[k, k[::-1]], np.r_[low, high[::-1]], colour.rgba() & 0x40FFFFFF)
            plot.add_series(k, curve.correlation, pen=pg.mkPen(colour, width=2), antialias=True)
            legend_entries.append((name, colour.rgba()))
        for position, angle in ((0, 0), (self.state.config.params.k, 90)):
            plot.add_item(
                pg.InfiniteLine(position, angle, pg.mkPen(plot.get_colour("border"), width=2))
            )
        plot.legend_entries = legend_entries
        plot.colour_bar.show_legend(legend_entries)
        y_max = max(
            _MIN_AXIS_MAXIMUM,
            result.rna_prediction.correlation.max(),
            result.atac_prediction.correlation.max(),
        )
        plot.set_default_range((0, len(k)), (-0.1 * y_max, 1.1 * y_max), padding=0.01)

    def _get_k_at(self, position: QPointF) -> int:
        return max(1, round(position.x()))

    def _use_k_at(self, position: QPointF, _: object) -> None:
        self.state.set_params("change k", k=self._get_k_at(position))

    def _use_best_k(self) -> None:
        if self.result:
            self.state.set_params("use the best k", k=self.result.best_k)
