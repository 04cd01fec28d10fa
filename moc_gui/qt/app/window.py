"""The main window, which lays out and connects the panels and views."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QByteArray, QSize, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import (
    QDockWidget,
    QMainWindow,
    QScrollArea,
    QStackedWidget,
    QWidget,
)
from superqt import QCollapsible

from moc_gui.qt.app.menus import MenuActions
from moc_gui.qt.app.shortcut_filter import ShortcutFilter
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.factories import STRETCH, create_column, create_splitter, wrap_layout
from moc_gui.qt.documents.document import Document, get_recent_inputs
from moc_gui.qt.figures.figure_dialog import FigureDialog
from moc_gui.qt.panels.banner_panel import BannerPanel
from moc_gui.qt.panels.cluster_panel import ClusterPanel
from moc_gui.qt.panels.data_panel import DataPanel
from moc_gui.qt.panels.rare_panel import RarePanel
from moc_gui.qt.panels.selection_panel import SelectionPanel
from moc_gui.qt.panels.status_bar import StatusBar
from moc_gui.qt.panels.welcome import WelcomePage
from moc_gui.qt.plots.plot import Plot, find_ready_plots
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from moc_gui.qt.views.clusters.evidence_model import EvidenceModel
from moc_gui.qt.views.embedding.umaps import UmapsView
from moc_gui.qt.views.tabs import ResultTabs

_LEFT_AREA, _RIGHT_AREA = (
    Qt.DockWidgetArea.LeftDockWidgetArea,
    Qt.DockWidgetArea.RightDockWidgetArea,
)
_DOCK_WIDTHS = 262, 262, 292, 292
_DATA_HEIGHT, _SELECTION_HEIGHT = 250, 160
_BARS_HEIGHT = 60
"""The combined height of the menu bar and the status bar."""
_WINDOW_FRAME_SIZE = QSize(2, 36)
"""The window manager's decorations. Without this allowance the status bar would be off screen."""
_LAYOUT_VERSION = 1
"""Increment this when the docks change, so that a saved layout of other docks is ignored."""
_SCROLL_DELAY_MS = 50


class MainWindow(QMainWindow):
    """The main window. It shows the welcome page until data is opened."""

    def __init__(self) -> None:
        super().__init__()
        self.state = state = AppState()
        self.document = Document(state, self)
        status_bar = StatusBar(state)
        self.menus = MenuActions(self, state, self.document, status_bar.cancel_jobs)
        self.banner_panel, self.umaps = BannerPanel(state, self.document), UmapsView(state)
        evidence_model = EvidenceModel(state)
        self.tabs = tabs = ResultTabs(state, evidence_model)
        self._cluster_table, self._rare_panel = (
            ClusterTable(state, evidence_model),
            RarePanel(state),
        )
        parameters_panel = wrap_layout(
            create_column(ClusterPanel(state), self._rare_panel, STRETCH)
        )
        open_actions = {
            "files": self.menus.open_files,
            "directory": self.menus.open_directory,
            "demo": self.menus.open_demo,
        }
        self.pages = QStackedWidget()
        self.pages.addWidget(WelcomePage(open_actions, get_recent_inputs(), self.document.open))
        splitter = create_splitter((self.umaps, 11), (self.tabs, 10), vertical=True)
        splitter.setChildrenCollapsible(True)
        self.pages.addWidget(splitter)
        self.setCentralWidget(
            wrap_layout(create_column(self.banner_panel, self.pages, stretch=self.pages))
        )
        self.docks = [
            self._create_dock("Data", DataPanel(state), _LEFT_AREA),
            self._create_dock("Parameters", parameters_panel, _LEFT_AREA),
            self._create_dock("Clusters", self._cluster_table, _RIGHT_AREA),
            self._create_dock("Selection", SelectionPanel(state), _RIGHT_AREA),
        ]
        self.menus.populate_view_menu(self.docks, self._reset_layout, self._focus_search)
        ShortcutFilter(self)
        self.setStatusBar(status_bar)
        self.setAcceptDrops(True)
        self.setWindowTitle("moc-gui[*]")
        self.resize(
            (self.screen().availableSize() - _WINDOW_FRAME_SIZE).boundedTo(QSize(1500, 900))
        )
        self.restoreGeometry(_read_saved_state("geometry"))
        self._close_retry_timer = QTimer(self, singleShot=True, interval=100)
        self._close_retry_timer.timeout.connect(self.close)
        state.notifications.failed.connect(self._close_retry_timer.stop)
        state.requests.figure_requested.connect(self._open_figure_dialog)
        state.opened.connect(self._show_analysis_page)
        state.changed.connect(self._update_title)
        self.document.status_changed.connect(self._update_title)
        self._cluster_table.cell_types_requested.connect(
            lambda: tabs.setCurrentWidget(tabs.cell_types_tab)
        )
        tabs.enlarge_button.toggled.connect(self.umaps.setHidden)
        tabs.currentChanged.connect(self._update_panels_for_tab)
        self._update_panels_for_tab()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.document.open(
            [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        )

    def closeEvent(self, event: QCloseEvent) -> None:
        if self.state.runner.is_closed:
            return
        # Keep the window open, so that it can report a failed export.
        if self.state.runner.is_exporting:
            self.state.notifications.announced.emit("Closing once the file is written.")
            self._close_retry_timer.start()
            event.ignore()
            return
        if not self.document.confirm_close():
            event.ignore()
            return
        prompts.get_settings().setValue("geometry", self.saveGeometry())
        if self.state.has_data:
            prompts.get_settings().setValue("docks", self.saveState(_LAYOUT_VERSION))
        self.hide()  # Closing the runner may block until a library call returns.
        self.state.runner.close()
        self.document.autosave.release()

    def _open_figure_dialog(self, plots: list[Plot]) -> None:
        FigureDialog(self, self.state, find_ready_plots(self), plots).open()

    def _update_panels_for_tab(self) -> None:
        """Show only the panel controls that apply to the current tab."""
        current_tab = self.tabs.currentWidget()
        self._rare_panel.setVisible(current_tab is self.tabs.rare_tab)
        self._cluster_table.set_cell_types_prompt_enabled(
            current_tab is not self.tabs.cell_types_tab
        )

    def _create_dock(self, title: str, panel: QWidget, area: Qt.DockWidgetArea) -> QDockWidget:
        dock, scroll_area = QDockWidget(title, self), QScrollArea(widgetResizable=True)
        dock.setObjectName(title)
        dock.setFeatures(
            QDockWidget.DockWidgetFeature.DockWidgetClosable
            | QDockWidget.DockWidgetFeature.DockWidgetMovable
        )
        scroll_area.setWidget(panel)
        scroll_area.setMinimumWidth(250)
        dock.setWidget(scroll_area)
        dock.setProperty("home", area)
        self.addDockWidget(area, dock)
        dock.hide()
        for section in panel.findChildren(QCollapsible):
            section.toggled.connect(partial(_scroll_to_section, scroll_area, section))
        return dock

    def _show_analysis_page(self) -> None:
        if self.pages.currentIndex() == 0:
            self.pages.setCurrentIndex(1)
            if not self.restoreState(_read_saved_state("docks"), _LAYOUT_VERSION):
                self._reset_layout()

    def _reset_layout(self) -> None:
        for dock in self.docks:
            self.addDockWidget(dock.property("home"), dock)
            dock.show()
        available_height = self.height() - _BARS_HEIGHT
        heights = (
            _DATA_HEIGHT,
            available_height - _DATA_HEIGHT,
            available_height - _SELECTION_HEIGHT,
            _SELECTION_HEIGHT,
        )
        self.resizeDocks(self.docks, _DOCK_WIDTHS, Qt.Orientation.Horizontal)
        self.resizeDocks(self.docks, heights, Qt.Orientation.Vertical)

    def _focus_search(self) -> None:
        self.umaps.colour_search.setFocus()
        self.umaps.colour_search.selectAll()

    def _update_title(self) -> None:
        self.setWindowTitle(f"{self.document.name}[*] — moc-gui")
        self.setWindowModified(self.document.is_modified)


def _scroll_to_section(scroll_area: QScrollArea, section: QCollapsible, is_expanded: bool) -> None:
    if is_expanded:
        QTimer.singleShot(
            _SCROLL_DELAY_MS, scroll_area, lambda: scroll_area.ensureWidgetVisible(section, 0, 0)
        )


def _read_saved_state(key: str) -> QByteArray:
    value = prompts.get_settings().value(key)
    return value if isinstance(value, QByteArray) else QByteArray()
