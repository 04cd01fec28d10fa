"""Optional controls of the UMAPs: a second colouring, and splitting into facets."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu, QToolButton, QWidget

from moc_gui.analysis import columns
from moc_gui.qt.controls.factories import (
    STRETCH,
    SegmentedControl,
    create_label,
    create_row,
    create_toggle_button,
    format_tooltip,
)
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.embedding.colour_search import ColourSearch
from moc_gui.qt.views.embedding.facets import MAX_FACETS


class SecondColouringBar(QWidget):
    """Controls for the second colouring, visible while `toggle_button` is checked."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state, self.colour_search = state, ColourSearch(state, is_secondary=True)
        self.colour_search.setFixedWidth(220)
        self.toggle_button = create_toggle_button(
            "plus", "Colour by a second gene, peak or column as well."
        )
        self.toggle_button.clicked.connect(self._on_toggled)
        self.placement_control = SegmentedControl(
            "Give each plot its own colouring, or mix two values to see the cells that have both.",
            [("On the right plot", False), ("Mixed", True)],
        )
        self.placement_control.activated.connect(self._on_placement_changed)
        self.setLayout(
            create_row(create_label("And by"), self.colour_search, self.placement_control, STRETCH)
        )
        self.hide()
        state.appearance.changed.connect(self._update_visibility)
        state.opened.connect(lambda: self.toggle_button.setChecked(False))

    def set_blend_state(self, can_blend: bool, is_blended: bool) -> None:
        self.placement_control.select_value(is_blended)
        self.placement_control.setEnabled(can_blend)

    def _on_toggled(self, is_checked: bool) -> None:
        if not is_checked:
            self.state.appearance.second_colouring = ""
        self.state.appearance.changed.emit()
        if is_checked:
            self.colour_search.setFocus()

    def _on_placement_changed(self) -> None:
        self.state.appearance.blended = self.placement_control.value
        self.state.appearance.changed.emit()

    def _update_visibility(self) -> None:
        self.toggle_button.setChecked(
            self.toggle_button.isChecked() or bool(self.state.appearance.second_colouring)
        )
        self.setVisible(self.toggle_button.isChecked())


class SplitButton(QToolButton):
    """Menu button that chooses the labelling by which the UMAPs are split into facets."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state = state
        self.setText("Facets")
        self.setCheckable(True)
        self.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextOnly)
        self.setToolTip(
            format_tooltip("Draw each sample, condition or other group apart. No result changes.")
        )
        self.setMenu(menu := QMenu(self))
        menu.aboutToShow.connect(self._populate_menu)
        state.appearance.changed.connect(lambda: self.setChecked(bool(state.appearance.split_by)))

    def _populate_menu(self) -> None:
        context, menu = self.state.context, self.menu()
        menu.clear()
        self._add_split_action("Not split", "")
        menu.addSeparator()
        for name in sorted(columns.list_labellings(context), key=columns.is_clustering):
            labels = columns.peek_labelling(context, name)
            if labels and len(labels.names) > 1:
                group_count = len(labels.names)
                text = f"{name}\t{group_count:,}" + ": too many" * (group_count > MAX_FACETS)
                self._add_split_action(text, name, enabled=group_count <= MAX_FACETS)

    def _add_split_action(self, text: str, name: str, *, enabled: bool = True) -> None:
        action = self.menu().addAction(
            text.replace("&", "&&"), lambda: self._set_split_column(name)
        )
        action.setCheckable(True)
        action.setChecked(name == self.state.appearance.split_by)
        action.setEnabled(enabled)

    def _set_split_column(self, name: str) -> None:
        self.state.appearance.split_by = name
        self.state.appearance.changed.emit()
