"""Table of the antibodies that mark the current group."""

from collections.abc import Callable

import pandas as pd

from moc_gui.analysis.interpretation import SIGNIFICANCE_LEVEL
from moc_gui.analysis.protein_markers import find_protein_markers
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.data_frame_model import P_ADJUSTED_COLUMN, ColumnSpec
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.controls.table import DataTable
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.markers.marker_query import MarkerQuery, MarkerQueryModel, MarkerQueryView

_COLUMN_SPECS = (
    ColumnSpec("feature", "Antibody", "Click to colour the UMAPs by it."),
    ColumnSpec(
        "log2_fold_change", "log2", "log2 fold change: positive is higher in this group.", 40, ".2f"
    ),
    P_ADJUSTED_COLUMN,
)


class ProteinTable(MarkerQueryView[pd.DataFrame]):
    def __init__(self, state: AppState, query_model: MarkerQueryModel) -> None:
        super().__init__(state, query_model)
        self.table = DataTable(state, "protein markers", _COLUMN_SPECS)
        self.table.row_selected.connect(
            lambda index, _: state.appearance.colour_by(self.table.frame["feature"].iloc[index])
        )
        self.set_layouts(create_row(self.table))

    def create_query_job(self, query: MarkerQuery) -> Callable[[StepContext], pd.DataFrame]:
        def find_markers(context: StepContext) -> pd.DataFrame:
            table = find_protein_markers(context, contrast := query.build_contrast(context))
            return table[table["group"] == query.get_group_name(contrast)]

        return find_markers

    def show_result(self, result: pd.DataFrame) -> None:
        self.table.show_frame(result.assign(_dim=result["p_adjusted"] >= SIGNIFICANCE_LEVEL))
        if result.empty:
            self.show_message("No antibody differs enough between these cells.")
