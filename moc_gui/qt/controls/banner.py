"""A banner that shows a message with action buttons."""

from collections.abc import Callable, Mapping
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QPushButton

from moc_gui.qt.controls.factories import create_button, create_label, create_row, set_role


class Banner(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.message_label = create_label(wrap=True)
        self.message_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.buttons: dict[str, QPushButton] = {}
        self._actions: Mapping[str, Callable[[], object]] = {}
        self._row_layout = create_row(self.message_label, margin=6, stretch=self.message_label)
        self.setLayout(self._row_layout)
        self.hide()

    def show_message(
        self, text: str, actions: Mapping[str, Callable[[], object]], role: str = ""
    ) -> None:
        """Show `text` with one button per item of `actions`. `role` selects the style."""
        self._actions = actions
        if list(actions) != list(self.buttons):  # Otherwise a slider would make them flicker.
            for old_button in self.buttons.values():
                old_button.hide()
                old_button.deleteLater()
            self.buttons = {
                name: create_button(name, "", partial(self._run_action, name)) for name in actions
            }
            for new_button in self.buttons.values():
                self._row_layout.addWidget(new_button)
        self.message_label.setText(text)
        set_role(self, role)
        self.show()

    def _run_action(self, name: str) -> None:
        self._actions[name]()
