"""The dialogs and jobs that label the cells from an annotated reference."""

from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QWidget

from moc_gui.analysis.imported import is_cell_type_column
from moc_gui.analysis.reference_labels import REFERENCE_LABEL, TransferredLabels
from moc_gui.project.project import Project
from moc_gui.project.reference import Reference
from moc_gui.qt.controls import prompts
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.errors import InputError

_FILE_FILTER = "Annotated cells (*.h5ad *.h5mu *.rds *.h5seurat *.loom *.moc)"


def ask_for_reference(parent: QWidget, state: AppState) -> None:
    """Ask for a reference and its column, and add the transferred labels as an undoable edit."""
    if not (path := prompts.ask_open_path(parent, "Annotated reference", _FILE_FILTER)):
        return
    project = state.project
    project.protect_file(path)

    def ask_for_column(reference: Reference) -> None:
        names = sorted(reference.list_label_columns(), key=is_cell_type_column, reverse=True)
        if column := prompts.ask_item(parent, path.name, "Column with the labels:", names):
            state.jobs.run_once(
                "Transferring labels",
                lambda observer: reference.transfer_labels(
                    project.create_context(observer), column
                ),
                partial(_show_labels, state, project),
            )

    state.jobs.run_once(f"Reading {path.name}", lambda _: _open_reference(path), ask_for_column)


def _open_reference(path: Path) -> Reference:
    if not (reference := Reference.open(path)).list_label_columns():
        raise InputError(f"{path.name} has no column of labels.")
    return reference


def _show_labels(state: AppState, project: Project, result: TransferredLabels) -> None:
    if state.project.workspace is project.workspace:  # Other data may have been opened since.
        state.edit_config(result.add_to_config(state.config), "label from a reference")
        state.appearance.colour_by(REFERENCE_LABEL, group=True)
        state.notifications.announced.emit(f"{result.note} “Use as annotation” accepts them.")
