"""A prompt for one line of text, above the suggestions that contain what has been typed."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QLineEdit, QListWidget, QWidget

from moc_gui.qt.controls.factories import create_column, create_label

_LIST_HEIGHT_PX = 120


class TextDialog(QDialog):
    """Enter accepts exactly what was typed. A `QCompleter` would change its case, or extend it."""

    def __init__(
        self,
        parent: QWidget,
        prompt: str,
        text: str,
        suggestions: Sequence[str],
        *controls: QWidget,
    ) -> None:
        super().__init__(parent)
        self.line_edit, self.suggestion_list = QLineEdit(text), QListWidget()
        self.line_edit.selectAll()
        self.line_edit.textEdited.connect(self._filter_suggestions)
        self.suggestion_list.addItems(list(dict.fromkeys(suggestions)))
        self.suggestion_list.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.suggestion_list.setMaximumHeight(_LIST_HEIGHT_PX)
        self.suggestion_list.itemClicked.connect(lambda item: self.line_edit.setText(item.text()))
        self.suggestion_list.itemActivated.connect(lambda item: self.line_edit.setText(item.text()))
        self.suggestion_list.itemDoubleClicked.connect(self.accept)
        standard = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(standard.Ok | standard.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        widgets = create_label(prompt), self.line_edit, self.suggestion_list, *controls, buttons
        self.setLayout(create_column(*widgets, margin=10))
        self.suggestion_list.setVisible(bool(suggestions))
        buttons.button(standard.Ok).setDefault(True)
        self.line_edit.setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Let the Down key take the next suggestion."""
        rows = range(self.suggestion_list.currentRow() + 1, self.suggestion_list.count())
        items = (item for item in map(self.suggestion_list.item, rows) if not item.isHidden())
        if event.key() == Qt.Key.Key_Down and (item := next(items, None)):
            self.suggestion_list.setCurrentItem(item)
            self.line_edit.setText(item.text())
        super().keyPressEvent(event)

    def _filter_suggestions(self, text: str) -> None:
        for item in map(self.suggestion_list.item, range(self.suggestion_list.count())):
            item.setHidden(text.casefold() not in item.text().casefold())
