"""Correlation of scMoC's ATAC components with sequencing depth."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QPointF

from moc_gui.analysis.clusters import scmoc
from moc_gui.analysis.sensitivity import diagnostics
from moc_gui.data import Array
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState


class DepthCorrelationView(AsyncView[Array]):
    """Bar plot of each component's correlation with log depth.

    Clicking a bar toggles that component in the `drop_components` parameter.
    """

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.plot = Plot(state, "components and depth")
        self.plot.tooltip_provider = self._get_tooltip
        self.plot.clicked.connect(self._toggle_component)
        self.set_layouts(create_row(self.plot))

    def create_job(self) -> Callable[[StepContext], Array]:
        return lambda context: diagnostics.compute_depth_correlations(
            context, scmoc.get_clustered_spaces(context.workspace.modalities)[-1]
        )

    def show_result(self, result: Array) -> None:
        plot, component_numbers = self.plot, np.arange(1, len(result) + 1)
        drop_mask = np.isin(component_numbers, self.state.config.params.drop_components)

        def draw_plot() -> None:
            plot.set_titles("Components vs depth", bottom="Component", left="r")
            colours = [
                plot.get_colour("error" if is_dropped else "muted").rgba()
                for is_dropped in drop_mask
            ]
            plot.add_bars(colours, x=component_numbers, height=result, width=0.8)
            plot.add_series(
                component_numbers[drop_mask],
                0 * component_numbers[drop_mask],
                pen=None,
                symbol="x",
                symbolBrush=plot.get_colour("error"),
                symbolPen=None,
            )
            plot.set_default_range((0.5, len(result) + 0.5), (-1, 1), padding=0.05)

        plot.draw_items(draw_plot)

    def _get_component_at(self, position: QPointF) -> int | None:
        """Return the 1-based number of the component at `position`, or None."""
        component_number = round(position.x())
        return (
            component_number
            if self.result is not None and 1 <= component_number <= len(self.result)
            else None
        )

    def _toggle_component(self, position: QPointF, _: object) -> None:
        if component_number := self._get_component_at(position):
            dropped = sorted(set(self.state.config.params.drop_components) ^ {component_number})
            self.state.set_params(f"toggle component {component_number}", drop_components=dropped)

    def _get_tooltip(self, position: QPointF) -> str:
        if self.result is None or not (component_number := self._get_component_at(position)):
            return ""
        action = (
            "use it again"
            if component_number in self.state.config.params.drop_components
            else "drop it"
        )
        r = self.result[component_number - 1]
        return f"Component {component_number}: r = {r:.2f} with log depth.\nClick to {action}."
