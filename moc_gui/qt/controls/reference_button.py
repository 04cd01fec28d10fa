"""The button that selects a reference file: a marker list, gene sets, a genome or motifs."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu, QPushButton

from moc_gui.qt.controls import prompts, recent_references
from moc_gui.qt.controls.factories import escape_mnemonics, format_tooltip
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.theme import get_icon


class ReferenceButton(QPushButton):
    """Select the project's reference file for `role`, from the recent files or a file dialog."""

    def __init__(
        self, state: AppState, role: str, title: str, file_filter: str, tooltip: str
    ) -> None:
        super().__init__(get_icon("folder-open-outline"), f"{title}…")
        self.state, self.role, self.title, self.file_filter, self.base_tooltip = (
            state,
            role,
            title,
            file_filter,
            tooltip,
        )
        self.clicked.connect(self._show_menu)
        state.changed.connect(self._update_tooltip)

    def _show_menu(self) -> None:
        if not (recent_paths := recent_references.get_recent_paths(self.role)):
            self._browse_for_file()
            return
        menu, current_path = QMenu(self), self.state.project.references.get(self.role)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for path in recent_paths:
            text = escape_mnemonics(f"{path.name}  ({path.parent.name})")
            action = menu.addAction(text, partial(self._set_reference, path))
            action.setCheckable(True)
            action.setChecked(path == current_path)
        menu.addSeparator()
        menu.addAction("Another file…", self._browse_for_file)
        if current_path:
            menu.addAction("No file", self._clear_reference)
        menu.popup(self.mapToGlobal(self.rect().bottomLeft()))

    def _browse_for_file(self) -> None:
        if path := prompts.ask_open_path(self, self.title, self.file_filter):
            self._set_reference(path)

    def _set_reference(self, path: Path) -> None:
        recent_references.record_path(self.role, path)
        self.state.set_reference(self.role, path)

    def _clear_reference(self) -> None:
        project = self.state.project
        recent_references.record_path(self.role, None)
        references = {role: path for role, path in project.references.items() if role != self.role}
        self.state.edit_project(replace(project, references=references), "remove a reference file")

    def _update_tooltip(self) -> None:
        path = self.state.project.references.get(self.role)
        self.setToolTip(
            format_tooltip(f"{self.base_tooltip}\nNow: {path}" if path else self.base_tooltip)
        )
