"""A parameter form generated from the field declarations in `moc_gui.params`."""

from collections.abc import Sequence
from typing import Any, get_args

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QCheckBox, QGridLayout, QWidget

from moc_gui.params import get_param_field, get_param_hint
from moc_gui.qt.controls.editors import ParameterSlider, ParameterSpinBox
from moc_gui.qt.controls.factories import (
    SegmentedControl,
    ValueComboBox,
    create_label,
    format_tooltip,
)
from moc_gui.qt.controls.parameter_relevance import is_applicable
from moc_gui.qt.state.app_state import AppState

_OPTION_LABELS = {
    "joint": "Joint",
    "scmoc": "scMoC",
    "scmoc_published": "Published",
    "ranked": "Ranked",
    "sccross": "scCross",
}
_MAX_SEGMENTS = 3


class ParameterForm(QWidget):
    """One row of editors for each `Params` field in `names`. Each change is an undoable edit."""

    def __init__(self, state: AppState, names: Sequence[str]) -> None:
        super().__init__()
        self.state = state
        self.editors: dict[str, Any] = {}
        self.sliders: dict[str, ParameterSlider] = {}
        self._applicability: dict[str, bool] = {}
        self.automatic_values: dict[str, float] = {}
        """The value to display for each parameter that is None, meaning automatic."""
        self.grid = QGridLayout(self)
        self.grid.setContentsMargins(0, 0, 0, 0)
        self.grid.setSpacing(4)
        self.grid.setColumnStretch(1, 1)
        for row, name in enumerate(names):
            self._add_editor(row, name)
        state.changed.connect(self._show_applicable_parameters)
        state.changed.connect(self.update_editors)
        self.update_editors()

    def update_editors(self) -> None:
        """Show the current parameter values without emitting the editors' signals."""
        for name, editor in self.editors.items():
            value = getattr(self.state.config.params, name)
            value = self.automatic_values.get(name, 0) if value is None else value
            with QSignalBlocker(editor):
                if isinstance(editor, QCheckBox):
                    editor.setChecked(bool(value))
                elif isinstance(editor, ValueComboBox | SegmentedControl):
                    editor.select_value(value)
                elif abs(editor.value() - value) > 1e-6:
                    editor.setValue(value)
            if name in self.sliders:
                self.sliders[name].show_value(value)

    def set_parameter_visible(self, name: str, is_visible: bool) -> None:
        """Show or hide the row of the parameter `name`."""
        row = list(self.editors).index(name)
        for column in range(self.grid.columnCount()):
            if (item := self.grid.itemAtPosition(row, column)) and (widget := item.widget()):
                widget.setVisible(is_visible)

    def _show_applicable_parameters(self) -> None:
        for name in self.editors:
            is_visible = is_applicable(name, self.state.modalities, self.state.config.params)
            if self._applicability.get(name) != is_visible:
                self._applicability[name] = is_visible
                self.set_parameter_visible(name, is_visible)

    def _add_editor(self, row: int, name: str) -> None:
        field = get_param_field(name)
        title, tooltip = str(field.title), str(field.description)

        def commit_value(value: object, gesture: object = None) -> None:
            self.state.set_params(f"change {title}", gesture, **{name: value})
            self.update_editors()

        editor: Any
        if field.annotation is bool:
            editor = QCheckBox(title)
            editor.toggled.connect(commit_value)
            self.grid.addWidget(editor, row, 0, 1, 3)
        elif isinstance(field.default, str):
            options = [
                (_OPTION_LABELS.get(option, option), option)
                for option in get_args(field.annotation)
            ]
            if len(options) <= _MAX_SEGMENTS:
                self.grid.addWidget(editor := SegmentedControl(tooltip, options), row, 0, 1, 3)
            else:
                editor = ValueComboBox(tooltip, options)
                self.grid.addWidget(editor, row, 1, 1, 2, Qt.AlignmentFlag.AlignRight)
                self.grid.addWidget(create_label(title, tooltip=tooltip), row, 0)
            editor.activated.connect(lambda: commit_value(editor.value))
        else:
            editor = ParameterSpinBox(name)
            editor.valueChanged.connect(commit_value)
            self.grid.addWidget(editor, row, 2)
            self.grid.addWidget(create_label(title, tooltip=tooltip), row, 0)
        if get_param_hint(name, "slider"):
            self.sliders[name] = slider = ParameterSlider(name)
            slider.setToolTip(format_tooltip(tooltip))
            slider.value_selected.connect(
                lambda value: commit_value(value, slider.gesture if slider.isSliderDown() else None)
            )
            self.grid.addWidget(slider, row, 1)
        editor.setToolTip(format_tooltip(tooltip))
        self.editors[name] = editor
