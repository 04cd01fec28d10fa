"""The dialog in which the groups of a labelling are dragged into order."""

from collections.abc import Sequence

from PySide6.QtWidgets import QDialog, QDialogButtonBox, QListWidget, QWidget

from moc_gui.qt.controls.factories import create_column, create_label
from moc_gui.qt.state.app_state import AppState


class OrderDialog(QDialog):
    """Each move is applied at once, and all of them form one undo step."""

    def __init__(
        self, parent: QWidget, state: AppState, labelling: str, names: Sequence[str]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Order of {labelling}")
        self.state, self._labelling = state, labelling
        self.name_list = QListWidget()
        self.name_list.addItems(names)
        self.name_list.setDragDropMode(QListWidget.DragDropMode.InternalMove)
        self.name_list.model().rowsMoved.connect(self._apply_list_order)
        standard = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(standard.Close | standard.Reset)
        buttons.rejected.connect(self.accept)
        buttons.button(standard.Reset).clicked.connect(self._reset_order)
        hint = create_label("Drag the groups into order. Every plot follows.")
        self.setLayout(create_column(hint, self.name_list, buttons, margin=10))
        self.finished.connect(self.deleteLater)

    def _apply_list_order(self) -> None:
        rows = range(self.name_list.count())
        self._set_order([self.name_list.item(row).text() for row in rows])

    def _reset_order(self) -> None:
        self._set_order([])
        self.accept()

    def _set_order(self, names: list[str]) -> None:
        config = self.state.config.with_group_order(self._labelling, names)
        self.state.edit_config(config, f"reorder {self._labelling}", self.name_list)
