"""The menu bar and its actions."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from PySide6.QtCore import QObject
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QApplication, QDockWidget, QMainWindow, QMenu

from moc_gui.analysis import columns, exports
from moc_gui.analysis.clusters.steering import require_cut
from moc_gui.analysis.clusters.tree_evidence import build_tree_table
from moc_gui.data import Source
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.spreadsheet import write_table
from moc_gui.project import scripts
from moc_gui.project.project import Project
from moc_gui.qt.app.report_dialog import ReportDialog
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.colour_editor import open_colour_editor
from moc_gui.qt.controls.factories import escape_mnemonics
from moc_gui.qt.dialogs import table_import
from moc_gui.qt.dialogs.annotation_dialog import ask_to_name_cells
from moc_gui.qt.dialogs.doublet_dialog import ask_to_drop_doublets
from moc_gui.qt.dialogs.export_dialog import export_labels
from moc_gui.qt.documents.document import Document, get_recent_inputs
from moc_gui.qt.panels.welcome import format_paths
from moc_gui.qt.plots.plot import find_ready_plots
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.theme import get_icon, theme

Key = QKeySequence.StandardKey

_CONTROLS_HELP = """\
Select: drag in a UMAP (L lasso, B box), click a cell for its cluster, or click a row or a tile.
Shift adds, Alt subtracts, Esc clears.

Move: P and drag, or drag with the middle button. The wheel zooms; a double click resets.

Split or collapse a cluster: right-click it in a UMAP or the table, or double-click it in the tree.

Right-click any plot or table to save it."""
_ABOUT_TEMPLATE = """\
moc-gui {version}

scMoC: Eltager et al., “scMoC: single-cell multi-omics clustering”.
scCross: Gerniers et al., “scCross: efficient search for rare subpopulations across multiple \
single-cell samples”."""


class MenuActions(QObject):
    """The actions of the menu bar. Most are enabled only while data is open."""

    def __init__(
        self,
        window: QMainWindow,
        state: AppState,
        document: Document,
        cancel_jobs: Callable[[], object],
    ) -> None:
        super().__init__(window)
        self.window, self.state, self.document = window, state, document
        self.actions_by_text: dict[str, QAction] = {}
        self._data_dependent_actions: list[QAction] = []
        menu_bar = window.menuBar()
        self._populate_file_menu(menu_bar.addMenu("&File"))
        self._populate_edit_menu(menu_bar.addMenu("&Edit"))
        self._populate_analysis_menu(menu_bar.addMenu("&Analysis"), cancel_jobs)
        self.view_menu, help_menu = menu_bar.addMenu("&View"), menu_bar.addMenu("&Help")
        self._add_action(
            help_menu,
            "Mouse and keys",
            lambda: prompts.show_information(window, "Mouse and keys", _CONTROLS_HELP),
            "F1",
            always_enabled=True,
        )
        self._add_action(
            help_menu,
            "About",
            lambda: prompts.show_information(
                window, "About", _ABOUT_TEMPLATE.format(version=version("moc-gui"))
            ),
            always_enabled=True,
        )
        state.changed.connect(self._update_actions)
        self._update_actions()

    def populate_view_menu(
        self,
        docks: Sequence[QDockWidget],
        reset_layout: Callable[[], object],
        focus_search: Callable[[], object],
    ) -> None:
        """Add the actions of the View menu, once the `docks` have been created."""
        menu = self.view_menu
        self._add_action(menu, "Colour by…", focus_search, Key.Find, "magnify")
        self._add_action(
            menu, "Colours of groups…", partial(open_colour_editor, self.window, self.state)
        )
        menu.addSeparator()
        for dock in docks:
            menu.addAction(dock.toggleViewAction())
            self._data_dependent_actions.append(dock.toggleViewAction())
        self._add_action(menu, "Reset layout", reset_layout)
        menu.addSeparator()
        light_theme_action = self._add_action(
            menu, "Light theme", self._toggle_theme, always_enabled=True
        )
        light_theme_action.setCheckable(True)
        light_theme_action.setChecked(theme.name == "light")
        self._update_actions()

    def open_files(self) -> None:
        self.document.open(prompts.ask_open_paths(self.window, "Open counts or a project"))

    def open_directory(self) -> None:
        self.document.open(
            prompts.ask_open_paths(self.window, "Open a folder of counts", directory=True)
        )

    def open_demo(self) -> None:
        self.document.open_source(Source(demo=True))

    def _populate_file_menu(self, menu: QMenu) -> None:
        window, state, document = self.window, self.state, self.document
        self._add_action(
            menu, "Open…", self.open_files, Key.Open, "folder-open-outline", always_enabled=True
        )
        self._add_action(
            menu, "Open folder…", self.open_directory, "Ctrl+Shift+O", always_enabled=True
        )
        recent_menu = menu.addMenu("Open recent")
        recent_menu.aboutToShow.connect(partial(self._populate_recent_menu, recent_menu))
        self._add_action(menu, "Open the demo", self.open_demo, always_enabled=True)
        menu.addSeparator()
        self._add_action(
            menu, "Add a table of metadata…", partial(table_import.join_metadata, window, state)
        )
        self._add_action(menu, "Import labels…", partial(table_import.import_labels, window, state))
        menu.addSeparator()
        self._add_action(menu, "Save project", document.save, Key.Save, "content-save-outline")
        self._add_action(
            menu, "Save project as…", partial(document.save, ask_path=True), "Ctrl+Shift+S"
        )
        menu.addSeparator()
        self._add_action(
            menu,
            "Export labels…",
            partial(export_labels, window, state),
            "Ctrl+E",
            "tray-arrow-down",
        )
        self._add_action(menu, "Export for scanpy or muon…", self._export_data)
        self._add_action(menu, "Export split evidence…", self._export_splits)
        self._add_action(menu, "Export figure…", self._export_figure, "Ctrl+P", "image-outline")
        self._add_action(
            menu, "Export report…", self._export_report, icon_name="file-document-outline"
        )
        menu.addSeparator()
        self._add_action(menu, "Quit", window.close, "Ctrl+Q", always_enabled=True)

    def _populate_edit_menu(self, menu: QMenu) -> None:
        state, selection = self.state, self.state.selection
        self._add_action(menu, "Undo", state.undo, Key.Undo, "undo")
        self._add_action(menu, "Redo", state.redo, Key.Redo, "redo")
        menu.addSeparator()
        self._add_action(
            menu,
            "Select all",
            lambda: selection.select_cells(np.ones_like(selection.mask)),
            "Ctrl+Shift+A",
        )
        self._add_action(
            menu, "Invert selection", lambda: selection.select_cells(~selection.mask), "Ctrl+I"
        )
        self._add_action(menu, "Clear selection", selection.clear, "Esc")
        self._add_action(
            menu,
            "Name selection…",
            self._name_selection,
            "F2",
            "tag-outline",
        )
        menu.addSeparator()
        self._add_action(
            menu,
            "Copy as command",
            partial(self._copy_script, scripts.format_shell_command),
            icon_name="console",
        )
        self._add_action(
            menu,
            "Copy as Python",
            partial(self._copy_script, scripts.format_python_script),
            icon_name="language-python",
        )

    def _populate_analysis_menu(self, menu: QMenu, cancel_jobs: Callable[[], object]) -> None:
        state = self.state
        self._add_action(menu, "Run", state.changed.emit, "F5", "play")
        self._add_action(menu, "Stop", cancel_jobs, "Ctrl+.", "stop", always_enabled=True)
        menu.addSeparator()
        self._add_action(menu, "Find rare cells", state.requests.rare_tab_requested.emit, "Ctrl+R")
        self._add_action(
            menu,
            "Markers of the selection",
            lambda: state.requests.markers_requested.emit("", None),
            "Ctrl+M",
        )
        self._add_action(
            menu, "Score doublets", lambda: state.appearance.colour_by(columns.DOUBLET_SCORE)
        )
        self._add_action(
            menu, "Drop likely doublets…", partial(ask_to_drop_doublets, self.window, state)
        )

    def _add_action(
        self,
        menu: QMenu,
        text: str,
        callback: Callable[[], object],
        shortcut: Key | str = "",
        icon_name: str = "",
        *,
        always_enabled: bool = False,
    ) -> QAction:
        action = self.actions_by_text[text] = menu.addAction(text)
        action.triggered.connect(lambda: callback())
        action.setShortcuts(
            QKeySequence.keyBindings(shortcut)
            if isinstance(shortcut, Key)
            else [QKeySequence(shortcut)]
        )
        if icon_name:
            action.setIcon(get_icon(icon_name))
        if not always_enabled:
            self._data_dependent_actions.append(action)
        return action

    def _update_actions(self) -> None:
        for action in self._data_dependent_actions:
            action.setEnabled(self.state.has_data)
        for name, text in (
            ("Undo", self.state.history.undo_text),
            ("Redo", self.state.history.redo_text),
        ):
            self.actions_by_text[name].setEnabled(text is not None)
            self.actions_by_text[name].setText(escape_mnemonics(f"{name} {text or ''}".strip()))

    def _name_selection(self) -> None:
        if (selection := self.state.selection).count:
            ask_to_name_cells(self.window, self.state, selection.mask, selection.name)

    def _populate_recent_menu(self, menu: QMenu) -> None:
        menu.clear()
        for paths in get_recent_inputs():
            menu.addAction(format_paths(paths), partial(self.document.open, paths))

    def _export_figure(self) -> None:
        if plots := find_ready_plots(self.window):
            plots[0].request_figure_export()
        else:
            self.state.notifications.announced.emit("No plot is ready yet.")

    def _export_report(self) -> None:
        ReportDialog(self.window, self.state, Path(self.document.name).stem).open()

    def _export_data(self) -> None:
        if path := prompts.ask_save_path(
            self.window, "Export", "analysis", "MuData (*.h5mu);;AnnData (*.h5ad)"
        ):
            self.state.jobs.export_file(path, exports.write_analysed_dataset)

    def _export_splits(self) -> None:
        """Export the tree with its evidence or, under scMoC, the tests of its splits."""

        def write_evidence(context: StepContext, path: Path) -> None:
            if context.params.method == "joint":
                table = build_tree_table(context, require_cut(context), evidence=True)
            else:
                table = exports.build_splits_table(context)
            write_table(table, path)

        if path := prompts.ask_save_path(self.window, "Export split evidence", "splits"):
            self.state.jobs.export_file(path, write_evidence)

    def _copy_script(self, format_script: Callable[[Project, Path | None], str]) -> None:
        document, needs_project_file = self.document, scripts.needs_project_file(self.state.project)
        if (
            needs_project_file
            and (document.is_modified or not document.path)
            and not document.save()
        ):
            return
        QApplication.clipboard().setText(
            format_script(self.state.project, document.path if needs_project_file else None)
        )
        self.state.notifications.announced.emit(
            "Copied."
            + " It reads the saved project, which holds your choice of cells." * needs_project_file
        )

    def _toggle_theme(self) -> None:
        theme.apply("light" if theme.name == "dark" else "dark")
        prompts.get_settings().setValue("theme", theme.name)
