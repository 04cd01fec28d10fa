"""Base class for plots of a contingency table."""

import numpy as np
import pandas as pd
from PySide6.QtWidgets import QLayout

from moc_gui.data import Array, Labels
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers

type LabellingPair = tuple[Labels, Labels]
_MAX_GROUPS = 300


class ContingencyView(AsyncView[LabellingPair]):
    """Plot of cell counts by two labellings: the first as rows, the second as columns.

    Subclasses implement `create_job`, `draw_counts` and `mark_selection`.
    """

    def __init__(self, state: AppState, name: str, header: QLayout | None = None) -> None:
        super().__init__(state)
        self.plot = Plot(state, name, "box")
        self.plot.table_provider = self._build_table
        self.set_layouts(create_row(self.plot), header)
        self.counts: Array = np.zeros((0, 0), int)
        state.selection.changed.connect(self._update_selection)

    def show_result(self, result: LabellingPair) -> None:
        if not all(0 < len(labels.names) <= _MAX_GROUPS for labels in result):
            self.show_message(f"This plot shows from 1 to {_MAX_GROUPS} groups.")
            return
        self.counts = result[0].compute_crosstab(result[1])

        def draw_plot() -> None:
            self.draw_counts(*result)
            self._update_selection()

        self.plot.draw_items(draw_plot)

    def draw_counts(self, row_labels: Labels, column_labels: Labels) -> None:
        """Draw `counts`, the contingency table of `row_labels` by `column_labels`."""
        raise NotImplementedError

    def mark_selection(self, selected_counts: Array) -> None:
        """Overlay `selected_counts`, the selected cells per entry, shape (n_rows, n_columns)."""
        raise NotImplementedError

    def select_cells(
        self, rows: slice, columns: slice, modifiers: Modifiers, final: bool = True
    ) -> None:
        """Select the cells in the block of the table given by `rows` and `columns`."""
        if self.result:
            row_codes, column_codes = (labels.codes for labels in self.result)
            mask = (
                (row_codes >= rows.start)
                & (row_codes < rows.stop)
                & (column_codes >= columns.start)
                & (column_codes < columns.stop)
            )
            self.state.selection.select_cells(mask, modifiers, final=final)

    def _update_selection(self) -> None:
        if self.result:
            self.mark_selection(self.state.selection.count_by(*self.result))

    def _build_table(self) -> pd.DataFrame:
        assert self.result
        row_labels, column_labels = self.result
        return pd.DataFrame(self.counts, row_labels.names, column_labels.names).reset_index(
            names="", allow_duplicates=True
        )
