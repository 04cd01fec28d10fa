"""Priority for the menus' shortcuts over those of text fields."""

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtWidgets import QLineEdit, QWidget

_X11_EDITING_KEYS = QKeySequence.StandardKey.MoveToEndOfLine, QKeySequence.StandardKey.Deselect
"""On X11 these include Ctrl+E and Ctrl+Shift+A, which a focused field would consume."""


class ShortcutFilter(QObject):
    """Let the menus receive `_X11_EDITING_KEYS` while a text field of `window` has the focus."""

    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        for edit in window.findChildren(QLineEdit):
            (edit.focusProxy() or edit).installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        return (
            isinstance(event, QKeyEvent)
            and event.type() == QEvent.Type.ShortcutOverride
            and any(map(event.matches, _X11_EDITING_KEYS))
        )
