"""Modal dialogs for files, text and choices, and access to the user's settings."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QSettings, Qt
from PySide6.QtWidgets import (
    QApplication,
    QFileDialog,
    QInputDialog,
    QMessageBox,
    QWidget,
)

from moc_gui.io.workbooks import AmbiguousSheetError, select_sheet, with_sheet
from moc_gui.qt.controls.text_dialog import TextDialog
from moc_gui.runtime.errors import InputError

CSV_FILTER = "CSV table (*.csv);;Table with tabs (*.tsv)"
ALL_FILES_FILTER = "All files (*)"


def get_settings() -> QSettings:
    return QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "moc-gui", "moc-gui")


def _run_file_dialog(dialog: QFileDialog, settings_key: str = "folder") -> list[Path]:
    """Run `dialog`, starting in the directory saved as `settings_key`, or else that of the data."""
    dialog.setDirectory(
        str(get_settings().value(settings_key) or get_settings().value("folder") or Path.cwd())
    )
    paths = [Path(name) for name in dialog.selectedFiles()] if dialog.exec() else []
    dialog.deleteLater()
    if paths:
        get_settings().setValue(settings_key, str(paths[0].parent))
    return paths


def ask_open_paths(
    parent: QWidget, title: str, file_filter: str = ALL_FILES_FILTER, *, directory: bool = False
) -> list[Path]:
    """Ask for existing files, or for one `directory`. Return an empty list if cancelled."""
    dialog = QFileDialog(parent, title, filter=file_filter)
    dialog.setFileMode(
        QFileDialog.FileMode.Directory if directory else QFileDialog.FileMode.ExistingFiles
    )
    return _run_file_dialog(dialog)


def ask_open_path(parent: QWidget, title: str, file_filter: str = ALL_FILES_FILTER) -> Path | None:
    """Ask for one auxiliary file, and for its sheet if it has several. Return None if cancelled."""
    dialog = QFileDialog(
        parent,
        title,
        filter=file_filter
        if file_filter == ALL_FILES_FILTER
        else f"{file_filter};;{ALL_FILES_FILTER}",
    )
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    paths = _run_file_dialog(dialog, "side_folder")
    try:
        return select_sheet(paths[0]) if paths else None
    except AmbiguousSheetError as error:
        return ask_sheet(parent, error)
    except InputError, OSError:  # The reader reports the error.
        return paths[0]


def ask_sheet(parent: QWidget, ambiguity: AmbiguousSheetError) -> Path | None:
    """Ask for one of the sheets in `ambiguity`, and return its path. Return None if cancelled."""
    name = ask_item(parent, ambiguity.path.name, "Sheet:", ambiguity.sheet_names)
    return None if name is None else with_sheet(ambiguity.path, name)


def ask_save_path(
    parent: QWidget, title: str, name: str, file_filter: str = CSV_FILTER
) -> Path | None:
    """Ask for an output path. Return None if cancelled.

    `name` is the suggested file name without a suffix; the selected filter supplies the suffix.
    """
    dialog = QFileDialog(parent, title, filter=file_filter)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)

    def set_default_suffix(selected_filter: str) -> None:
        dialog.setDefaultSuffix(selected_filter.partition("*.")[2].partition(")")[0])

    dialog.filterSelected.connect(set_default_suffix)
    set_default_suffix(file_filter)
    dialog.selectFile("".join(c if c.isalnum() else "_" for c in name))
    return next(iter(_run_file_dialog(dialog)), None)


def ask_text(
    parent: QWidget,
    title: str,
    prompt: str,
    text: str = "",
    suggestions: Sequence[str] = (),
    controls: Sequence[QWidget] = (),
) -> str | None:
    """Ask for text, typed or selected from `suggestions`. Return None if cancelled.

    `controls` are shown below it, and can be read until control returns to the event loop.
    """
    dialog = TextDialog(parent, prompt, text, suggestions, *controls)
    dialog.setWindowTitle(title)
    answer = dialog.line_edit.text() if dialog.exec() else None
    dialog.deleteLater()
    return answer


def ask_item(parent: QWidget, title: str, prompt: str, items: Sequence[str]) -> str | None:
    """Ask for one of `items`. Return None if cancelled."""
    item, accepted = QInputDialog.getItem(parent, title, prompt, items, 0, False)
    return item if accepted else None


def ask_to_save(parent: QWidget) -> QMessageBox.StandardButton:
    """Ask whether to save unsaved work. Return Save, Discard or Cancel."""
    buttons = QMessageBox.StandardButton
    text = "Save your parameters and annotations as a project first?"
    return QMessageBox.question(
        parent, "Unsaved work", text, buttons.Save | buttons.Discard | buttons.Cancel
    )


def ask_choice(parent: QWidget, title: str, text: str, choices: Sequence[str]) -> str | None:
    """Ask for one of `choices`. Return None if cancelled.

    The first choice is the default, and should be the non-destructive one.
    """
    box = QMessageBox(QMessageBox.Icon.NoIcon, title, text, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    buttons = [box.addButton(choice, QMessageBox.ButtonRole.AcceptRole) for choice in choices]
    box.addButton(QMessageBox.StandardButton.Cancel)
    box.setDefaultButton(buttons[0])
    box.exec()
    box.deleteLater()
    return next((button.text() for button in buttons if button is box.clickedButton()), None)


def is_prompt_open() -> bool:
    """Return whether a modal dialog or a menu is open, whose result refers to the open data."""
    return bool(QApplication.activeModalWidget() or QApplication.activePopupWidget())


def show_information(parent: QWidget, title: str, text: str, details: str = "") -> None:
    box = QMessageBox(QMessageBox.Icon.NoIcon, title, text, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDetailedText(details)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.open()
