"""The editor for group colours."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import (
    QColorDialog,
    QDialog,
    QDialogButtonBox,
    QListWidget,
    QListWidgetItem,
    QWidget,
)

from moc_gui.qt.controls.factories import (
    ValueComboBox,
    create_button,
    create_column,
    create_label,
    create_row,
    format_tooltip,
)
from moc_gui.qt.state.app_state import AppState

_MAX_GROUPS = 256


class ColourEditor(QWidget):
    """A list of the groups of one labelling, in which a click opens a colour picker."""

    def __init__(self, state: AppState, initial_labelling: str) -> None:
        super().__init__()
        self.state = state
        self._labellings = {
            name: labels
            for name, labels in state.appearance.palette.get_labellings().items()
            if len(labels.names) <= _MAX_GROUPS
        }
        self.labelling_combo = ValueComboBox(
            "The labelling to recolour.", [(name, name) for name in self._labellings]
        )
        self.labelling_combo.select_value(initial_labelling)
        self.labelling_combo.activated.connect(self._populate_group_list)
        self.group_list = QListWidget()
        self.group_list.setToolTip(format_tooltip("Click a group to choose its colour."))
        self.group_list.itemClicked.connect(self._ask_colour)
        self.group_list.itemActivated.connect(self._ask_colour)
        reset_button = create_button("Reset", "Return to the default colours.", self._reset_colours)
        reset_button.setAutoDefault(False)
        hint = "Click a group. Its colour holds in every view, and is saved with the project."
        self.setLayout(
            create_column(
                create_row(self.labelling_combo, reset_button, stretch=self.labelling_combo),
                self.group_list,
                create_label(hint, "muted", wrap=True),
                stretch=self.group_list,
            )
        )
        self.setEnabled(bool(self._labellings))
        self._populate_group_list()

    def _populate_group_list(self) -> None:
        scroll_position = self.group_list.verticalScrollBar().value()
        self.group_list.clear()
        if labels := self._labellings.get(self.labelling_combo.value):
            colours = self.state.appearance.palette.get_colours(self.labelling_combo.value, labels)
            for name, colour in zip(labels.names, colours.tolist(), strict=True):
                item = QListWidgetItem(name, self.group_list)
                item.setData(Qt.ItemDataRole.DecorationRole, QColor.fromRgba(colour))
        self.group_list.doItemsLayout()
        self.group_list.verticalScrollBar().setValue(scroll_position)

    def _ask_colour(self, item: QListWidgetItem) -> None:
        name, group = self.labelling_combo.value, self.group_list.row(item)
        colour = QColorDialog.getColor(item.data(Qt.ItemDataRole.DecorationRole), self, item.text())
        if colour.isValid():
            self.state.appearance.palette.set_colour(
                name, self._labellings[name], group, colour.rgba()
            )
            self._publish_change()

    def _reset_colours(self) -> None:
        self.state.appearance.palette.reset_colours(
            self.labelling_combo.value, self._labellings[self.labelling_combo.value]
        )
        self._publish_change()

    def _publish_change(self) -> None:
        self._populate_group_list()
        self.state.appearance.palette_changed.emit()
        # Also update the tables, and the views that cache their colours.
        self.state.appearance.changed.emit()


def open_colour_editor(window: QWidget, state: AppState) -> None:
    dialog = QDialog(window)
    dialog.setWindowTitle("Colours of groups")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    editor = ColourEditor(state, state.appearance.grouping)
    buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
    buttons.rejected.connect(dialog.reject)
    dialog.setLayout(create_column(editor, buttons, margin=8, stretch=editor))
    dialog.resize(280, 440)
    dialog.open()
