"""Import of per-cell tables into the open data, as metadata or as the annotation."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QInputDialog, QWidget

from moc_gui.analysis import imported
from moc_gui.analysis.joined_tables import get_annotated_cells, join_file
from moc_gui.data import Labels
from moc_gui.engine.config import ANNOTATION, TableKey
from moc_gui.engine.workspace import StepContext
from moc_gui.io.references.cell_tables import join_table
from moc_gui.io.references.joins import JoinResult
from moc_gui.qt.controls import prompts
from moc_gui.qt.dialogs.annotation_dialog import copy_labels_to_annotation
from moc_gui.qt.state.app_state import AppState

_TABLE_FILE_FILTER = (
    "Tables and analyses (*.csv *.tsv *.txt *.gz *.xlsx *.xls *.h5ad *.h5mu *.rds *.rda)"
)


def join_metadata(
    parent: QWidget,
    state: AppState,
    key: TableKey = "barcode",
    on_joined: Callable[[], None] = lambda: None,
) -> None:
    """Ask for a table of cells or of samples, and add its columns to the cell metadata."""

    def join_path(context: StepContext, path: Path) -> Callable[[], str]:
        joined, record = join_file(context, path, key)

        def add_columns() -> str:
            on_joined()
            state.edit_config(state.config.with_table(joined.columns, record), "add a table")
            return joined.note

        return add_columns

    title = "Add a table of metadata" if key == "barcode" else "Sample sheet"
    _ask_and_join_table(parent, state, title, join_path)


def import_labels(parent: QWidget, state: AppState) -> None:
    """Ask for a table, and copy one of its columns into the annotation."""

    def annotate_cells(join_result: JoinResult) -> str:
        names, accepted = list(join_result.columns), True
        name = ANNOTATION if ANNOTATION in names else max(names, key=imported.is_cell_type_column)
        if len(names) > 1:
            name, accepted = QInputDialog.getItem(
                parent, "Import labels", "Column:", names, names.index(name), False
            )
        if accepted and isinstance(labels := join_result.columns[name], Labels):
            copy_labels_to_annotation(parent, state, labels, "import labels")
        return join_result.note

    def join_path(context: StepContext, path: Path) -> Callable[[], str]:
        return partial(annotate_cells, join_table(path, get_annotated_cells(context), as_text=True))

    _ask_and_join_table(parent, state, "Import labels", join_path)


def _ask_and_join_table(
    parent: QWidget,
    state: AppState,
    title: str,
    join_path: Callable[[StepContext, Path], Callable[[], str]],
) -> None:
    """Run `join_path` in the background. Its result applies the table, and returns a note."""
    if not (path := prompts.ask_open_path(parent, title, _TABLE_FILE_FILTER)):
        return
    project = state.project

    def apply_result(apply_table: Callable[[], str]) -> None:
        if state.project.workspace is project.workspace:
            state.notifications.announced.emit(apply_table())

    project.protect_file(path)
    state.jobs.run_once(
        f"Reading {path.name}",
        lambda observer: join_path(project.create_context(observer), path),
        apply_result,
    )
