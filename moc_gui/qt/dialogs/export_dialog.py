"""The dialog that selects the cells and columns of the labels CSV."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QListWidget,
    QListWidgetItem,
    QWidget,
)

from moc_gui.analysis import columns, exports
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.spreadsheet import write_table
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.factories import create_check_box, create_column, create_label
from moc_gui.qt.state.app_state import AppState


class ExportLabelsDialog(QDialog):
    def __init__(self, parent: QWidget, state: AppState) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export labels")
        context, selected_count = state.context, state.selection.count
        # Scripts get the same columns for any data, but the dialog omits those that would be empty,
        # and those that would run a method that the user has not chosen.
        default_columns = [
            name
            for name in exports.list_default_columns(context)
            if not (exports.is_blank_column(context, name) or _needs_other_method(context, name))
        ]
        self.column_list = QListWidget()
        for name in dict.fromkeys(
            [
                *default_columns,
                *columns.get_computed_columns(context),
                *columns.get_supplied_columns(context),
            ]
        ):
            item = QListWidgetItem(name, self.column_list)
            item.setCheckState(
                Qt.CheckState.Checked if name in default_columns else Qt.CheckState.Unchecked
            )
        self.selection_only_box = create_check_box(
            f"Only the selected cells ({selected_count:,})", "Otherwise, a row for every cell."
        )
        self.selection_only_box.setEnabled(selected_count > 0)
        self.loupe_box = create_check_box(
            "For Loupe Browser",
            "Barcode and the categories only. Separate runs get the suffixes -1, -2 and so on.",
        )
        buttons = QDialogButtonBox(
            QDialogButtonBox.StandardButton.Save | QDialogButtonBox.StandardButton.Cancel
        )
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.setLayout(
            create_column(
                create_label("Columns, after the barcode:"),
                self.column_list,
                self.selection_only_box,
                self.loupe_box,
                buttons,
                margin=10,
            )
        )
        self.resize(300, 400)

    @property
    def checked_columns(self) -> list[str]:
        items = (self.column_list.item(index) for index in range(self.column_list.count()))
        return [item.text() for item in items if item.checkState() == Qt.CheckState.Checked]


def _needs_other_method(context: StepContext, name: str) -> bool:
    return (
        context.params.method == "joint"
        and name != columns.CLUSTER
        and columns.is_computed_clustering(context, name)
        and columns.peek_column(context, name) is None
    )


def export_labels(parent: QWidget, state: AppState, *, selection_only: bool = False) -> None:
    """Ask for the columns and the path, and write the labels table in the background."""
    dialog = ExportLabelsDialog(parent, state)
    dialog.selection_only_box.setChecked(selection_only and state.selection.count > 0)
    if dialog.exec() and (path := prompts.ask_save_path(parent, "Export labels", "labels")):
        build_table = (
            exports.build_loupe_table
            if dialog.loupe_box.isChecked()
            else exports.build_labels_table
        )
        column_names, cells = (
            dialog.checked_columns,
            state.selection.mask if dialog.selection_only_box.isChecked() else slice(None),
        )

        def write_labels(context: StepContext, temporary_path: Path) -> None:
            write_table(build_table(context, column_names).loc[cells], temporary_path)

        state.jobs.export_file(path, write_labels)
    dialog.deleteLater()
