"""Selection of cells by a threshold on the values that colour them."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QSlider, QWidget
from superqt import QElidingLabel

from moc_gui.data import Array, Mask, Values
from moc_gui.qt.controls.factories import (
    ValueComboBox,
    create_button,
    create_check_box,
    create_column,
    create_label,
    create_row,
    format_tooltip,
)
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.embedding.point_colours import PointColours

_SLIDER_STEPS = 200


class ThresholdEditor(QWidget):
    """Editor for one threshold: a direction, a spin box and a slider."""

    changed = Signal(bool)
    """Emitted with False while the slider is being dragged, and with True otherwise."""

    def __init__(self) -> None:
        super().__init__()
        self.title_label = QElidingLabel()
        self.title_label.setTextFormat(Qt.TextFormat.PlainText)
        self.title_label.setFixedWidth(170)
        self.direction_combo = ValueComboBox(
            "Which side of the limit to select.", [("above", 1), ("at most", -1)]
        )
        self.value_spin_box = QDoubleSpinBox(minimum=-1e12, maximum=1e12)
        self.value_spin_box.setKeyboardTracking(False)
        self.value_spin_box.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
        self.value_spin_box.setFixedWidth(76)
        self.value_spin_box.setToolTip(
            format_tooltip("The limit. Above 0 are the cells that have a gene at all.")
        )
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setMaximum(_SLIDER_STEPS)
        self.slider.setToolTip(format_tooltip("Drag to move the limit."))
        self._values: Array = np.zeros(0)
        self._slider_values: Array = np.zeros(_SLIDER_STEPS + 1)
        self.direction_combo.activated.connect(lambda: self.changed.emit(True))
        self.value_spin_box.valueChanged.connect(self._on_value_changed)
        self.slider.valueChanged.connect(
            lambda step: self.value_spin_box.setValue(self._slider_values.item(step))
        )
        self.slider.sliderReleased.connect(lambda: self.changed.emit(True))
        self.setLayout(
            create_row(
                self.title_label,
                self.direction_combo,
                self.value_spin_box,
                self.slider,
                stretch=self.slider,
            )
        )

    def set_colouring(self, colouring: PointColours) -> None:
        assert isinstance(colouring.column, Values)
        self._values, is_new = colouring.column.values, colouring.title != self.title_label.text()
        self._slider_values = np.linspace(colouring.vmin, colouring.vmax, _SLIDER_STEPS + 1)
        if is_new:
            self.title_label.setText(colouring.title)
            with QSignalBlocker(self):
                self.value_spin_box.setDecimals(
                    int(np.clip(3 - np.log10(colouring.vmax - colouring.vmin), 0, 9))
                )
                self.value_spin_box.setValue(colouring.vmin)
                self._on_value_changed()

    def compute_mask(self) -> Mask:
        """Return the mask of the cells that pass the threshold. NaN fails in both directions."""
        threshold = self.value_spin_box.value()
        return (
            self._values > threshold
            if self.direction_combo.value > 0
            else self._values <= threshold
        )

    def _on_value_changed(self) -> None:
        if not self.slider.isSliderDown():
            with QSignalBlocker(self.slider):
                self.slider.setValue(
                    int(np.abs(self._slider_values - self.value_spin_box.value()).argmin())
                )
        self.changed.emit(not self.slider.isSliderDown())


class ThresholdBar(QWidget):
    """One threshold per numeric colouring, up to two. A selected cell must pass all of them."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state, self.editors = state, [ThresholdEditor(), ThresholdEditor()]
        self.hint_label = create_label(
            "Colour by a gene, a peak or a score to select by its value.", "muted"
        )
        self.in_selection_check_box = create_check_box(
            "In selection", "Look only among the cells that you selected in another way before."
        )
        self.select_button = create_button(
            "Select", "Select the cells that pass.", lambda: self._apply_thresholds(True)
        )
        self._visible_mask: Mask = np.zeros(0, bool)
        self._previous_selection: Mask | None = None
        self._is_selecting, self._active_editor_count = False, 0
        for editor in self.editors:
            editor.changed.connect(self._apply_thresholds)
        self.in_selection_check_box.clicked.connect(lambda: self._apply_thresholds(True))
        state.selection.committed.connect(self._store_previous_selection)
        editor_column = create_column(self.hint_label, *self.editors)
        self.setLayout(
            create_row(
                editor_column,
                self.in_selection_check_box,
                self.select_button,
                stretch=editor_column,
            )
        )

    def set_colourings(self, colourings: Sequence[PointColours], visible_mask: Mask) -> None:
        """Show an editor for each numeric colouring.

        As with the lasso, only the cells in `visible_mask` can be selected.
        """
        numeric_colourings = [colouring for colouring in colourings if colouring.is_numeric][
            : len(self.editors)
        ]
        self._visible_mask, self._active_editor_count = visible_mask, len(numeric_colourings)
        for index, editor in enumerate(self.editors):
            editor.setVisible(index < len(numeric_colourings))
            if index < len(numeric_colourings):
                editor.set_colouring(numeric_colourings[index])
        self.hint_label.setVisible(not numeric_colourings)
        for control in (self.in_selection_check_box, self.select_button):
            control.setVisible(bool(numeric_colourings))

    def _store_previous_selection(self) -> None:
        if not self._is_selecting:
            selection = self.state.selection
            self._previous_selection = selection.mask if selection.count else None
            self.in_selection_check_box.setEnabled(self._previous_selection is not None)
            self.in_selection_check_box.setChecked(
                self.in_selection_check_box.isChecked() and self._previous_selection is not None
            )

    def _apply_thresholds(self, final: bool) -> None:
        masks = [
            self._visible_mask,
            *(editor.compute_mask() for editor in self.editors[: self._active_editor_count]),
        ]
        if self.in_selection_check_box.isChecked() and self._previous_selection is not None:
            masks.append(self._previous_selection)
        self._is_selecting = True
        self.state.selection.select_cells(np.logical_and.reduce(masks), final=final)
        self._is_selecting = False
