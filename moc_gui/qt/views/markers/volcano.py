"""Volcano plot of one group's markers."""

from collections.abc import Callable

import pandas as pd

from moc_gui.data import Feature, Mask, Modality
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.plots.volcano import VolcanoPlot, get_unavailable_reason
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.markers.marker_query import MarkerQuery, MarkerQueryModel, MarkerQueryView


class VolcanoView(MarkerQueryView[tuple[Modality, str, pd.DataFrame]]):
    """Volcano plot that passes the mask of brushed rows to `filter_rows`."""

    def __init__(
        self,
        state: AppState,
        query_model: MarkerQueryModel,
        filter_rows: Callable[[Mask | None], None],
    ) -> None:
        super().__init__(state, query_model)
        self.plot = VolcanoPlot(state, "volcano")
        self.plot.row_mask_changed.connect(filter_rows)
        self.plot.row_selected.connect(self._colour_by_row)
        self.set_layouts(create_row(self.plot))

    def create_query_job(
        self, query: MarkerQuery
    ) -> Callable[[StepContext], tuple[Modality, str, pd.DataFrame]]:
        return lambda context: (query.modality, *query.get_ranked_markers(context))

    def show_result(self, result: tuple[Modality, str, pd.DataFrame]) -> None:
        _, group, table = result
        if reason := get_unavailable_reason(table):
            self.show_message(reason)
        else:
            self.plot.figure_name = f"volcano of {group}"
            self.plot.show_tests(table, f"{group} over the others")

    def _colour_by_row(self, index: int) -> None:
        if self.result:
            modality, _, table = self.result
            self.state.appearance.colour_by(
                Feature(modality, int(table.index[index]), table["feature"].iloc[index])
            )
