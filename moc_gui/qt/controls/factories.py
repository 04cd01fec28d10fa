"""Factory functions for widgets and layouts, and two single-choice controls."""

import html
from collections.abc import Callable, Iterable
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QPaintEvent, QWheelEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QLabel,
    QLayout,
    QPushButton,
    QSizePolicy,
    QSplitter,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
    QToolButton,
    QWidget,
)
from superqt import QCollapsible

from moc_gui.qt.style.theme import get_icon

_MAX_COMBO_CHARACTERS = 16
_COMBO_MARGINS_PX = 29
"""The width of the padding and the arrow, as set in the stylesheet."""
STRETCH = None
"""A `LayoutItem` that adds stretchable space."""
type LayoutItem = QWidget | QLayout | None


def format_tooltip(text: str) -> str:
    """Escape `text`, since Qt parses tooltips as HTML. The `<qt>` tag enables word wrapping."""
    return f"<qt>{html.escape(text).replace(chr(10), '<br>')}</qt>" if text else ""


def escape_mnemonics(text: str) -> str:
    """Escape `&` in user-supplied `text`, which a button or menu would read as a mnemonic."""
    return text.replace("&", "&&")


def create_label(
    text: str = "", role: str = "", *, wrap: bool = False, tooltip: str = ""
) -> QLabel:
    """Create a plain-text label. `role` selects its style in the stylesheet."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("role", role)
    widget.setToolTip(format_tooltip(tooltip))
    if wrap:
        widget.setMinimumWidth(40)  # A long word, such as a path, must not widen the window.
    return widget


def set_role(widget: QWidget, role: str) -> None:
    """Set the `role` property of `widget`, and reapply the stylesheet if it changed."""
    if widget.property("role") != role:
        widget.setProperty("role", role)
        widget.style().polish(widget)


def retain_size_when_hidden(widget: QWidget) -> None:
    """Reserve the space of `widget` while it is hidden, so that adjacent controls do not move."""
    policy = widget.sizePolicy()
    policy.setRetainSizeWhenHidden(True)
    widget.setSizePolicy(policy)


def create_button(
    text: str, tooltip: str, on_click: Callable[[], object], icon_name: str = "", role: str = ""
) -> QPushButton:
    widget = QPushButton(get_icon(icon_name), text) if icon_name else QPushButton(text)
    widget.setToolTip(format_tooltip(tooltip))
    widget.setProperty("role", role)
    widget.clicked.connect(lambda: on_click())
    return widget


def create_toggle_button(icon_name: str, tooltip: str) -> QToolButton:
    """Create a checkable icon button whose object name is `icon_name`."""
    widget = QToolButton()
    widget.setObjectName(icon_name)
    widget.setCheckable(True)
    widget.setIcon(get_icon(icon_name))
    widget.setToolTip(format_tooltip(tooltip))
    return widget


def create_check_box(text: str, tooltip: str) -> QCheckBox:
    check_box = QCheckBox(text)
    check_box.setToolTip(format_tooltip(tooltip))
    return check_box


class ValueComboBox(QComboBox):
    """A combo box of (text, value) options. `activated` is emitted only for user input."""

    def __init__(
        self,
        tooltip: str,
        options: Iterable[tuple[str, object]] = (),
        min_characters: int = 6,
        *,
        auto_width: bool = False,
    ) -> None:
        """If `auto_width` is true, widen beyond `min_characters` to fit long options."""
        super().__init__()
        self._min_characters, self._auto_width = min_characters, auto_width
        self.setToolTip(format_tooltip(tooltip))
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(min_characters)
        self._options: list[tuple[str, object]] = []
        self.set_options(options)

    def set_options(self, options: Iterable[tuple[str, object]]) -> None:
        """Replace the options, and keep the current value if it is among them."""
        if (options := list(options)) != self._options:
            previous_value, self._options = self.value, options
            self.clear()
            self.addItems([text for text, _ in options])
            self.view().setMinimumWidth(min(400, self.view().sizeHintForColumn(0) + 24))
            self.select_value(previous_value)
            if self._auto_width:
                max_length = max((len(text) for text, _ in options), default=0)
                self.setMinimumContentsLength(
                    max(self._min_characters, min(max_length, _MAX_COMBO_CHARACTERS))
                )
                self.updateGeometry()

    @property
    def value(self) -> Any:
        return self._options[self.currentIndex()][1] if self.count() else None

    def has_option(self, value: object) -> bool:
        return any(option_value == value for _, option_value in self._options)

    def select_value(self, value: object) -> None:
        """Select the option with `value`, or the first option if there is none."""
        values = [option_value for _, option_value in self._options]
        self.setCurrentIndex(values.index(value) if value in values else 0)

    def paintEvent(self, event: QPaintEvent) -> None:
        """Elide a long option, which Qt would clip in the middle of a character."""
        self.initStyleOption(option := QStyleOptionComboBox())
        available_width = self.width() - _COMBO_MARGINS_PX
        option.currentText = self.fontMetrics().elidedText(
            self.currentText(), Qt.TextElideMode.ElideRight, available_width
        )
        painter = QStylePainter(self)
        painter.drawComplexControl(QStyle.ComplexControl.CC_ComboBox, option)
        painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # Scrolling a panel must not edit the control under the cursor.


class SegmentedControl(QWidget):
    """A row of mutually exclusive buttons, with the selection interface of `ValueComboBox`."""

    activated = Signal()

    def __init__(self, tooltip: str, options: Iterable[tuple[str, object]]) -> None:
        super().__init__()
        self._buttons = {value: QPushButton(text) for text, value in options}
        for button in self._buttons.values():
            button.setCheckable(True)
            button.setAutoExclusive(True)
            button.setAutoDefault(False)
            button.setToolTip(format_tooltip(tooltip))
            button.clicked.connect(self.activated)
        self.setLayout(create_row(*self._buttons.values()))

    @property
    def value(self) -> Any:
        return next(value for value, button in self._buttons.items() if button.isChecked())

    def select_value(self, value: object) -> None:
        self._buttons[value].setChecked(True)


def _create_box_layout(
    direction: QBoxLayout.Direction, items: Iterable[LayoutItem], margin: int, stretch: LayoutItem
) -> QBoxLayout:
    layout = QBoxLayout(direction)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(5)
    for item in items:
        if item is STRETCH:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item, item is stretch)
        else:
            layout.addWidget(item, item is stretch)
    return layout


def create_row(*items: LayoutItem, margin: int = 0, stretch: LayoutItem = None) -> QBoxLayout:
    """Create a horizontal layout of `items`, in which the item `stretch` takes the spare width."""
    return _create_box_layout(QBoxLayout.Direction.LeftToRight, items, margin, stretch)


def create_column(*items: LayoutItem, margin: int = 0, stretch: LayoutItem = None) -> QBoxLayout:
    """Create a vertical layout of `items`, in which the item `stretch` takes the spare height."""
    return _create_box_layout(QBoxLayout.Direction.TopToBottom, items, margin, stretch)


def wrap_layout(layout: QLayout) -> QWidget:
    """Return a new widget with `layout`."""
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def create_equal_panes(*widgets: QWidget, vertical: bool = False) -> QWidget:
    """Create a container that divides its space equally among the visible `widgets`."""
    layout = create_column() if vertical else create_row()
    for widget in widgets:
        widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        layout.addWidget(widget, 1)
    return wrap_layout(layout)


def create_splitter(*weighted_widgets: tuple[QWidget, int], vertical: bool = False) -> QSplitter:
    """Create a splitter from (widget, weight) pairs, with sizes proportional to the weights."""
    splitter = QSplitter(Qt.Orientation.Vertical if vertical else Qt.Orientation.Horizontal)
    splitter.setChildrenCollapsible(False)
    for widget, _ in weighted_widgets:
        splitter.addWidget(widget)
    splitter.setSizes([1000 * weight for _, weight in weighted_widgets])
    return splitter


def create_collapsible(title: str, content: QWidget) -> QCollapsible:
    """Create a section that is initially collapsed, and shows `content` when expanded."""
    section = QCollapsible(
        title, expandedIcon=get_icon("chevron-down"), collapsedIcon=get_icon("chevron-right")
    )
    section.layout().setContentsMargins(0, 0, 0, 0)
    section.layout().setSpacing(0)
    section.content().layout().setContentsMargins(0, 2, 0, 2)
    section.setDuration(0)
    section.addWidget(content)
    return section
