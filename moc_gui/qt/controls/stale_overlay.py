"""An overlay that dims stale content and blocks its mouse and keyboard input."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtWidgets import QApplication, QFrame, QWidget

from moc_gui.qt.controls.factories import (
    STRETCH,
    create_button,
    create_column,
    create_label,
    create_row,
)

_SHOW_DELAY_MS = 200
"""Most updates finish within this delay, so the overlay does not flicker on each one."""


class StaleOverlay(QFrame):
    """Dim and disable `content` while its result is stale."""

    def __init__(self, content: QWidget) -> None:
        super().__init__(content.parentWidget())
        self.covered_widgets = [content]
        """The widgets that are disabled while the overlay is shown."""
        self.message_label = create_label(role="heading")
        self._action: Callable[[], object] = lambda: None
        self._button = create_button("", "Bring this view up to date.", lambda: self._action())
        self._previous_focus: QWidget | None = None
        self.setLayout(
            create_column(
                STRETCH, create_row(STRETCH, self.message_label, self._button, STRETCH), STRETCH
            )
        )
        self._show_timer = QTimer(self, singleShot=True, interval=_SHOW_DELAY_MS)
        self._show_timer.timeout.connect(lambda: self._show_now("Updating…", ""))
        content.installEventFilter(self)
        self.hide()

    def schedule_show(self) -> None:
        """Show "Updating…" after `_SHOW_DELAY_MS`, or at once if the overlay is already shown."""
        if not self.isHidden():
            self._show_now("Updating…", "")
        elif not self._show_timer.isActive():
            self._show_timer.start()

    def show_with_action(
        self, message: str, button_text: str, action: Callable[[], object]
    ) -> None:
        """Show `message` and a button that calls `action`, for content that remains stale."""
        self._action = action
        self._show_now(message, button_text)

    def dismiss(self) -> None:
        """Hide the overlay, enable the covered widgets, and restore the keyboard focus."""
        self._show_timer.stop()
        self.hide()
        for widget in self.covered_widgets:
            widget.setEnabled(True)
        if self._previous_focus and QApplication.focusWidget() in (self, None):
            self._previous_focus.setFocus()
        self._previous_focus = None

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(watched, QWidget) and event.type() in (QEvent.Type.Move, QEvent.Type.Resize):
            self.setGeometry(watched.geometry())
        return False

    def _show_now(self, message: str, button_text: str) -> None:
        self._show_timer.stop()
        self.message_label.setText(message)
        self._button.setText(button_text)
        self._button.setVisible(bool(button_text))
        self.show()
        self.raise_()
        if (focused := QApplication.focusWidget()) and self.covered_widgets[0].isAncestorOf(
            focused
        ):
            self._previous_focus = focused
            # Otherwise Qt moves the focus to the next widget, where a key press could move a
            # slider.
            self.setFocus()
        for widget in self.covered_widgets:
            widget.setEnabled(False)
