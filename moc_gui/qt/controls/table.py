"""A sortable, searchable table view of a data frame, with CSV export."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from PySide6.QtCore import (
    QItemSelectionModel,
    QSize,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QContextMenuEvent, QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QHeaderView, QLineEdit, QMenu, QTableView, QWidget

from moc_gui.data import Array, Labels, natural_sort_key
from moc_gui.io.export.spreadsheet import write_table
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.data_frame_model import ColumnSpec, DataFrameModel
from moc_gui.qt.controls.factories import format_tooltip
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers

_MAX_MEASURED_ROWS, _MAX_TEXT_WIDTH_PX = 200, 210
_PADDING_PX = 9


def save_table(parent: QWidget, state: AppState, name: str, frame: pd.DataFrame) -> None:
    """Ask for a path, with `name` as the suggestion, and write `frame` in the background."""
    if path := prompts.ask_save_path(parent, "Save table", name):
        state.jobs.export_file(path, lambda _, temporary_path: write_table(frame, temporary_path))


def get_swatch_colours(state: AppState, labelling: str, labels: Labels) -> list[QColor]:
    """Return the colour of each group of `labels`, for a table's `_icon` column."""
    return [
        QColor.fromRgba(int(colour))
        for colour in state.appearance.palette.get_colours(labelling, labels)
    ]


def create_search_box(table: DataTable) -> QLineEdit:
    search_box = QLineEdit(placeholderText="Search", clearButtonEnabled=True)
    search_box.setMaximumWidth(220)
    search_box.setToolTip(format_tooltip("Show only the rows with this text."))
    search_box.textChanged.connect(table.search)
    return search_box


class DataTable(QTableView):
    """A table view of a data frame. Row indices refer to `frame`, regardless of sorting."""

    row_selected = Signal(int, object)
    """The row's index in `frame`, and the keyboard modifiers."""
    row_double_clicked = Signal(int)

    def __init__(self, state: AppState, name: str, column_specs: Sequence[ColumnSpec]) -> None:
        super().__init__()
        self._app_state, self.name, self.frame = state, name, pd.DataFrame()
        self.extend_menu: Callable[[QMenu, int | None], None] = lambda menu, row: None
        """A hook that adds actions to the context menu, given the clicked row or None."""
        self._model, self._search_text = DataFrameModel(column_specs), ""
        self._row_mask: Array | None = None
        self.setModel(self._model)
        self.setIconSize(QSize(9, 9))
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(16)
        self.verticalHeader().setDefaultSectionSize(20)
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        header.setMinimumSectionSize(28)
        for index, spec in enumerate(column_specs):
            header.resizeSection(index, spec.width)
            if not spec.width:
                header.setSectionResizeMode(index, QHeaderView.ResizeMode.Stretch)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorClearable(True)
        header.sortIndicatorChanged.connect(self._filter_and_sort_rows)

    def show_frame(self, frame: pd.DataFrame) -> None:
        """Display `frame` and clear the row mask, unless it equals the current frame."""
        if not (frame is self.frame or frame.equals(self.frame)):
            self.frame, self._row_mask = frame, None
            self._filter_and_sort_rows()
            self.fit_column_widths()

    def fit_column_widths(self) -> None:
        """Widen the fixed-width columns to fit their headers and values in the current font.

        Text columns are measured on their first `_MAX_MEASURED_ROWS` rows, and no text counts as
        wider than `_MAX_TEXT_WIDTH_PX`.
        """
        model, measure_width = self._model, self.fontMetrics().horizontalAdvance
        for index, spec in enumerate(model.column_specs):
            if not spec.width or spec.key not in self.frame:
                continue
            values = self.frame[spec.key]
            samples = (
                (values.min(), values.max())
                if spec.number_format
                else values.iloc[:_MAX_MEASURED_ROWS]
            )
            texts = (
                model.get_indent(index) + text
                for text in (spec.title, *map(spec.format_value, samples))
            )
            icon_width = (self.iconSize().width() + 5) * (index == 0 and "_icon" in self.frame)
            content_width = (
                min(max(map(measure_width, texts)), _MAX_TEXT_WIDTH_PX) + icon_width + _PADDING_PX
            )
            self.setColumnWidth(index, max(spec.width, content_width))

    def fit_first_column(self, fit_to_contents: bool) -> None:
        """Size the first column to its contents if `fit_to_contents`, or else stretch it."""
        modes = QHeaderView.ResizeMode
        mode = modes.ResizeToContents if fit_to_contents else modes.Stretch
        self.horizontalHeader().setSectionResizeMode(0, mode)

    def update_column(self, key: str, values: Array) -> None:
        """Replace the column `key` without a model reset, keeping the scroll and row selection."""
        self.frame[key] = self._model.columns[key] = values
        self.viewport().update()

    def search(self, text: str) -> None:
        """Show only the rows in which a text column contains `text`, ignoring case."""
        self._search_text = text.strip()
        self._filter_and_sort_rows()

    def set_row_mask(self, mask: Array | None) -> None:
        """Show only the rows in `mask`, or all rows if it is None."""
        self._row_mask = mask
        self._filter_and_sort_rows()

    def set_column_visibility(self, visibility: Mapping[str, bool]) -> None:
        """Show or hide columns by key. Columns missing from `visibility` are shown."""
        for index, spec in enumerate(self._model.column_specs):
            self.setColumnHidden(index, not visibility.get(spec.key, True))

    @property
    def visible_rows(self) -> Array:
        """The indices of the rows that pass the filters, in display order."""
        return self._model.row_indices

    @property
    def selected_rows(self) -> list[int]:
        return [
            int(self._model.row_indices[index.row()])
            for index in self.selectionModel().selectedRows()
        ]

    def get_target_rows(self, row: int) -> list[int]:
        """Return the rows that a context menu on `row` acts on: all selected ones, if it is one."""
        return self.selected_rows if row in self.selected_rows else [row]

    def highlight_rows(self, *rows: int) -> None:
        """Select `rows` in the table without emitting `row_selected`."""
        if set(rows) == set(self.selected_rows):
            return
        self.clearSelection()
        flags = QItemSelectionModel.SelectionFlag
        for position in np.flatnonzero(np.isin(self._model.row_indices, rows)):
            index = self._model.index(int(position), 0)
            self.selectionModel().setCurrentIndex(index, flags.Select | flags.Rows)

    def select_groups(self, labels: Labels, row: int, modifiers: Modifiers) -> None:
        """Select the cells of the selected rows, in a table with one row per group of `labels`."""
        rows = [row] if modifiers & Modifiers.AltModifier else self.selected_rows
        name = labels.names[rows[0]] if len(rows) == 1 else ""
        # The table's row selection already reflects Ctrl, so do not apply it again.
        self._app_state.selection.select_cells(
            np.isin(labels.codes, rows), modifiers & ~Modifiers.ControlModifier, name=name
        )

    def export_csv(self) -> None:
        """Save the visible rows in display order, without the columns that start with `_`."""
        frame = self.frame.iloc[self._model.row_indices]
        save_table(
            self,
            self._app_state,
            self.name,
            frame[[column for column in frame if not column.startswith("_")]],
        )

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        index = self.indexAt(event.position().toPoint())
        if event.button() == Qt.MouseButton.LeftButton and index.isValid():
            self.row_selected.emit(int(self._model.row_indices[index.row()]), event.modifiers())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if (index := self.indexAt(event.position().toPoint())).isValid():
            self.row_double_clicked.emit(int(self._model.row_indices[index.row()]))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        previous_row = self.currentIndex().row()
        super().keyPressEvent(event)
        if (current_row := self.currentIndex().row()) != previous_row and current_row >= 0:
            self.row_selected.emit(int(self._model.row_indices[current_row]), event.modifiers())

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        menu, index = QMenu(self), self.indexAt(event.pos())
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.extend_menu(
            menu, int(self._model.row_indices[index.row()]) if index.isValid() else None
        )
        menu.addSeparator()
        menu.addAction("Save table as CSV…", self.export_csv)
        menu.popup(event.globalPos())

    def _filter_and_sort_rows(self) -> None:
        frame, model, header = self.frame, self._model, self.horizontalHeader()
        is_visible = np.ones(len(frame), bool) if self._row_mask is None else self._row_mask.copy()
        if self._search_text and len(frame):
            text_columns = (
                frame[spec.key]
                for spec in model.column_specs
                if not spec.number_format and spec.key in frame
            )
            is_visible &= np.any(
                [
                    column.str.contains(self._search_text, case=False, regex=False)
                    for column in text_columns
                ],
                axis=0,
            )
        rows, section = np.flatnonzero(is_visible), header.sortIndicatorSection()
        if (
            0 <= section < len(model.column_specs)
            and (spec := model.column_specs[section]).key in frame
        ):
            values = frame[spec.key].iloc[rows].reset_index(drop=True)
            values = values if spec.number_format else values.map(natural_sort_key)
            ascending = header.sortIndicatorOrder() == Qt.SortOrder.AscendingOrder
            rows = rows[values.sort_values(ascending=ascending, kind="stable").index]
        scroll_position = self.verticalScrollBar().value()
        model.beginResetModel()
        model.columns, model.row_indices = (
            {name: values.to_numpy() for name, values in frame.items()},
            rows,
        )
        model.endResetModel()
        self.verticalScrollBar().setValue(scroll_position)
