"""Spin box and slider editors for a numeric parameter."""

import math

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QDoubleSpinBox, QSlider

from moc_gui.params import get_param_bounds, get_param_field, get_param_hint

_LOG_STEPS_PER_DECADE = 20
_LINEAR_STEPS = 50


class ParameterSpinBox(QDoubleSpinBox):
    """A spin box limited to the bounds of the `Params` field `name`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        low, high = get_param_bounds(name)
        self.is_integer = get_param_field(name).annotation is int
        self.setDecimals(0 if self.is_integer else 6)
        self.setRange(low, high)
        self.setSingleStep(1 if self.is_integer or high > 20 else 0.05 if high > 1 else 0.01)
        self.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
        self.setCorrectionMode(QDoubleSpinBox.CorrectionMode.CorrectToNearestValue)
        self.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setKeyboardTracking(False)
        self.setFixedWidth(66)
        # While it has the focus, Ctrl+Z would undo the typing and not the edit.
        self.lineEdit().returnPressed.connect(self.clearFocus)

    def textFromValue(self, value: float) -> str:
        return (
            self.locale()
            .toString(value, "g", 10 if self.is_integer else 4)
            .replace(self.locale().groupSeparator(), "")
        )

    def valueFromText(self, text: str) -> float:
        """Keep the exact value if `text`, which is rounded for display, has not been edited."""
        return (
            self.value()
            if text == self.textFromValue(self.value())
            else super().valueFromText(text)
        )

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # Scrolling a panel must not edit the control under the cursor.


class ParameterSlider(QSlider):
    """A slider for the `Params` field `name`, logarithmic if its range exceeds three decades."""

    value_selected = Signal(float)

    def __init__(self, name: str) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        low, high = get_param_hint(name, "slider")
        if get_param_field(name).annotation is int:
            self.step_values = [float(value) for value in range(low, high + 1)]
        elif low > 0 and high / low > 1000:
            step_count = round(_LOG_STEPS_PER_DECADE * math.log10(high / low))
            self.step_values = [
                float(f"{low * (high / low) ** (i / step_count):.2g}")
                for i in range(step_count + 1)
            ]
        else:
            step = low or high / _LINEAR_STEPS
            self.step_values = [
                round(low + i * step, 6) for i in range(round((high - low) / step) + 1)
            ]
        self.setRange(0, len(self.step_values) - 1)
        self.setPageStep(max(1, len(self.step_values) // 15))
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.gesture: object = None
        """A new object for each drag, which groups the drag's edits into one undo step."""
        self.sliderPressed.connect(lambda: setattr(self, "gesture", object()))
        self.valueChanged.connect(lambda index: self.value_selected.emit(self.step_values[index]))

    def show_value(self, value: float) -> None:
        """Move to the step nearest `value` without emitting a signal, except during a drag."""
        if not self.isSliderDown():
            with QSignalBlocker(self):
                self.setValue(
                    min(
                        range(len(self.step_values)), key=lambda i: abs(self.step_values[i] - value)
                    )
                )

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()
