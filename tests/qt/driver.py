"""A test driver that operates the real main window through mouse and key events."""

import pandas as pd
from PySide6.QtCore import QEvent, QPointF, Qt, QTimer
from PySide6.QtGui import QContextMenuEvent, QMouseEvent
from PySide6.QtWidgets import QAbstractButton, QApplication, QTabBar

from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.parameter_form import ParameterForm
from moc_gui.qt.views.clusters.cluster_table import ClusterTable

LEFT_BUTTON, NO_MODIFIERS = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


class Driver:
    """Simulate user input on `window`, and collect the errors it reports in `failures`."""

    def __init__(self, window, qtbot, monkeypatch):
        self.window, self.state, self.qtbot, self.monkeypatch = (
            window,
            window.state,
            qtbot,
            monkeypatch,
        )
        self.failures = []
        self.state.notifications.failed.connect(self.failures.append)
        window.resize(1366, 768)
        window.show()
        window.activateWindow()
        qtbot.waitUntil(window.isActiveWindow)

    @property
    def selection_mask(self):
        return self.state.selection.mask

    def wait_until_idle(self):
        """Wait until no job slot has had a task for 3 consecutive polls, 10 ms apart."""
        idle_poll_count = 0
        for _ in range(30_000):
            self.qtbot.wait(10)
            idle_poll_count = (
                0 if any(slot.task for slot in self.state.runner.slots) else idle_poll_count + 1
            )
            if idle_poll_count == 3:
                return
        raise TimeoutError("Jobs were still running after 30,000 polls of 10 ms")

    def find_widget(self, widget_type):
        """Return the first visible widget of `widget_type`."""
        return next(
            widget for widget in self.window.findChildren(widget_type) if widget.isVisible()
        )

    def click_button(self, text):
        """Click the first visible button whose label or object name is `text`."""
        buttons = self.window.findChildren(QAbstractButton)
        button = next(
            candidate
            for candidate in buttons
            if candidate.isVisible() and text in (candidate.text(), candidate.objectName())
        )
        self.qtbot.mouseClick(button, LEFT_BUTTON)
        self.wait_until_idle()

    def open_tab(self, *titles):
        """Click the visible tab with each of `titles`, in order."""
        for title in titles:
            bars = (bar for bar in self.window.findChildren(QTabBar) if bar.isVisible())
            bar, index = next(
                (tab_bar, i)
                for tab_bar in bars
                for i in range(tab_bar.count())
                if tab_bar.tabText(i) == title
            )
            self.qtbot.mouseClick(bar, LEFT_BUTTON, pos=bar.tabRect(index).center())
            self.wait_until_idle()

    def trigger_action(self, text):
        self.window.menus.actions_by_text[text].trigger()
        self.wait_until_idle()

    def press_key(self, key, modifiers=NO_MODIFIERS):
        self.window.activateWindow()
        self.qtbot.waitUntil(self.window.isActiveWindow)
        self.qtbot.keyClick(self.window, key, modifiers)

    def trigger_row_action(self, table, row, text):
        """Open the context menu of `row` and trigger the action whose label starts with `text`."""
        position = table.visualRect(table.model().index(row, 0)).center()
        QApplication.sendEvent(
            table.viewport(), QContextMenuEvent(QContextMenuEvent.Reason.Mouse, position, position)
        )
        menu = QApplication.activePopupWidget()
        action = next(
            candidate for candidate in menu.actions() if candidate.text().startswith(text)
        )
        menu.setActiveAction(action)
        self.qtbot.keyClick(menu, Qt.Key.Key_Return)
        self.wait_until_idle()

    def find_form(self, name):
        """Return the first `ParameterForm` that has an editor for the parameter `name`."""
        return next(
            form for form in self.window.findChildren(ParameterForm) if name in form.editors
        )

    def type_into(self, editor, text):
        editor.setFocus()
        editor.selectAll()
        self.qtbot.keyClicks(editor, str(text))
        self.qtbot.keyClick(editor, Qt.Key.Key_Return)

    def set_parameter(self, name, value):
        self.type_into(self.find_form(name).editors[name], value)

    def select_option(self, combo_box, text):
        combo_box.setCurrentText(text)
        combo_box.activated.emit(combo_box.currentIndex())
        self.wait_until_idle()

    def colour_by(self, text, row=0):
        search = self.window.umaps.colour_search
        self.qtbot.mouseClick(search, LEFT_BUTTON)
        self.qtbot.keyClicks(search, text)
        for _ in range(row):
            self.qtbot.keyClick(search.suggestion_completer.popup(), Qt.Key.Key_Down)
        self.qtbot.keyClick(search.suggestion_completer.popup(), Qt.Key.Key_Return)
        self.wait_until_idle()

    def click_row(self, table, row, modifiers=NO_MODIFIERS):
        position = table.visualRect(table.model().index(row, 0)).center()
        self.qtbot.mouseClick(table.viewport(), LEFT_BUTTON, modifiers, position)
        self.wait_until_idle()

    def send_mouse_event(
        self, plot, event_type, position, modifiers=NO_MODIFIERS, *, button_down=True
    ):
        """Send a mouse event to `plot` at `position`, an (x, y) pair in data coordinates."""
        local_position = QPointF(
            plot.mapFromScene(plot.view_box.mapViewToScene(QPointF(*map(float, position))))
        )
        button = Qt.MouseButton.NoButton if event_type == QEvent.Type.MouseMove else LEFT_BUTTON
        held_buttons = LEFT_BUTTON if button_down else Qt.MouseButton.NoButton
        event = QMouseEvent(
            event_type,
            local_position,
            plot.viewport().mapToGlobal(local_position),
            button,
            held_buttons,
            modifiers,
        )
        QApplication.sendEvent(plot.viewport(), event)
        self.qtbot.wait(20)  # pyqtgraph rate-limits mouse move events.

    def drag_mouse(self, plot, positions, modifiers=NO_MODIFIERS, *, release=True):
        self.send_mouse_event(
            plot, QEvent.Type.MouseMove, positions[0], modifiers, button_down=False
        )
        self.send_mouse_event(plot, QEvent.Type.MouseButtonPress, positions[0], modifiers)
        for position in positions[1:]:
            self.send_mouse_event(plot, QEvent.Type.MouseMove, position, modifiers)
        if release:
            self.send_mouse_event(
                plot, QEvent.Type.MouseButtonRelease, positions[-1], modifiers, button_down=False
            )
            self.wait_until_idle()

    def click_plot(self, plot, position):
        self.drag_mouse(plot, [position])

    def stub_dialog(self, function_name, value):
        """Make `prompts.<function_name>` return `value` without opening a dialog."""
        self.monkeypatch.setattr(prompts, function_name, lambda *_, **__: value)

    def name_cluster(self, row, name):
        self.click_row(self.find_widget(ClusterTable).table, row)
        self.stub_dialog("ask_text", name)
        self.click_button("Name…")

    def use_as_annotation(self):
        self.trigger_row_action(self.find_widget(ClusterTable).table, 0, "Use all as annotation")

    def export_labels(self, path, button=None):
        """Export the labels to `path`, through `button` or else the menu, and read them back."""
        self.stub_dialog("ask_save_path", path)
        QTimer.singleShot(0, lambda: QApplication.activeModalWidget().accept())
        self.click_button(button) if button else self.trigger_action("Export labels…")
        return pd.read_csv(path, dtype=str, keep_default_na=False)
