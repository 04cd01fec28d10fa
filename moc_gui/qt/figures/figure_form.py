"""The form that edits `FigureOptions`."""

import math
from dataclasses import fields, replace
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtGui import QFont, QFontDatabase
from PySide6.QtWidgets import QCheckBox, QDoubleSpinBox, QFormLayout, QLineEdit, QWidget

from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.factories import (
    ValueComboBox,
    create_check_box,
    create_label,
    create_row,
    format_tooltip,
)
from moc_gui.qt.figures.figure import FigureOptions
from moc_gui.qt.style.colours import COLOUR_MAPS

_JOURNAL_FONTS = ("Arial", "Helvetica", "Liberation Sans", "Nimbus Sans")
_GRID_COLUMN_MM = 44
_PERSISTENT_OPTIONS = ("width", "dpi", "font", "font_size")
"""The options that journals prescribe, which are saved as the defaults for the next figure."""


def _list_font_families() -> list[str]:
    """List the font families without Qt's "[foundry]" suffix, which other programs reject."""
    return list(dict.fromkeys(name.partition(" [")[0] for name in QFontDatabase.families()))


def get_default_options() -> FigureOptions:
    """Return the default options, with the first installed font of `_JOURNAL_FONTS`, if any."""
    families = _list_font_families()
    return FigureOptions(
        font=next((family for family in _JOURNAL_FONTS if family in families), QFont().family())
    )


class FigureForm(QWidget):
    """One editor per field of `FigureOptions`, initialised from the user's settings."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        legend_options = [(text, text) for text in ("auto", "right", "below", "none")]
        self.editors: dict[str, Any] = {
            "title": QLineEdit(placeholderText="none"),
            "width": _create_spin_box(
                "One column is 89 mm in most journals, and two are 183.", 30, 500
            ),
            "height": _create_spin_box(
                "In millimetres. At 0 it suits the plots.", 0, 500, allow_auto=True
            ),
            "dpi": _create_spin_box(
                "Of a PNG, and of the cells in an SVG or a PDF.", 72, 1200, step=150
            ),
            "font": ValueComboBox(
                "The font of all text.", [(family, family) for family in _list_font_families()]
            ),
            "font_size": _create_spin_box("Journals ask for 5 to 8 points.", 4, 24, step=0.5),
            "dot_size": _create_spin_box("Makes the cells larger or smaller.", 0.2, 4, step=0.1),
            "columns": _create_spin_box("How many plots go side by side.", 0, 8, allow_auto=True),
            "legend": ValueComboBox("Where the groups' colours are explained.", legend_options),
            "theme": ValueComboBox(
                "The background colour.", [("white", "light"), ("dark", "dark")]
            ),
            "scale": ValueComboBox(
                "The colours of expression and other numbers.",
                [("each plot's own", ""), *((name, name) for name in COLOUR_MAPS)],
            ),
            "names": create_check_box("Names on points", "Name clusters and genes where they lie."),
            "captions": create_check_box("Plot titles", "Put each plot's title above it."),
            "letters": create_check_box("Letters", "Mark several plots with a, b, c."),
            "selection": create_check_box(
                "Selection", "Show which cells are selected, as on screen."
            ),
        }
        editors, form = self.editors, QFormLayout(self)
        form.setContentsMargins(0, 6, 0, 0)
        form.setVerticalSpacing(5)
        for name, suffix in (("width", " mm"), ("height", " mm"), ("dpi", " dpi")):
            editors[name].setSuffix(suffix)
        editors["title"].setToolTip(format_tooltip("Above the whole figure."))
        editors["font_size"].setSuffix(" pt")
        editors["font_size"].setFixedWidth(60)
        editors["dot_size"].setPrefix("× ")
        form.addRow(create_label("Title"), editors["title"])
        form.addRow(create_label("Width, height"), create_row(editors["width"], editors["height"]))
        form.addRow(create_label("Resolution"), editors["dpi"])
        form.addRow(
            create_label("Font"),
            create_row(editors["font"], editors["font_size"], stretch=editors["font"]),
        )
        for name, text in (
            ("dot_size", "Point size"),
            ("columns", "Columns"),
            ("legend", "Legend"),
            ("theme", "Background"),
            ("scale", "Colour scale"),
        ):
            form.addRow(create_label(text), editors[name])
        form.addRow(editors["captions"], editors["names"])
        form.addRow(editors["letters"], editors["selection"])
        self._initialise_editors(_load_saved_options())

    @property
    def options(self) -> FigureOptions:
        return FigureOptions(
            **{
                field.name: _get_editor_value(self.editors[field.name])
                for field in fields(FigureOptions)
            }
        )

    def fit_grid(self, plot_count: int) -> None:
        """Arrange `plot_count` plots in a nearly square grid, and widen the page as needed."""
        self.editors["columns"].setValue(column_count := math.ceil(math.sqrt(plot_count)))
        self.editors["width"].setValue(max(self.options.width, _GRID_COLUMN_MM * column_count))

    def save_settings(self) -> None:
        """Save the values of `_PERSISTENT_OPTIONS` in the user's settings."""
        for name in _PERSISTENT_OPTIONS:
            prompts.get_settings().setValue(f"figure/{name}", getattr(self.options, name))

    def _initialise_editors(self, options: FigureOptions) -> None:
        for name, editor in self.editors.items():
            value = getattr(options, name)
            if isinstance(editor, ValueComboBox):
                editor.select_value(value)
                editor.activated.connect(self.changed)
            elif isinstance(editor, QCheckBox):
                editor.setChecked(value)
                editor.toggled.connect(self.changed)
            elif isinstance(editor, QLineEdit):
                editor.textChanged.connect(self.changed)
            else:
                editor.setValue(value)
                editor.valueChanged.connect(self.changed)


def _create_spin_box(
    tooltip: str, low: float, high: float, *, step: float = 1, allow_auto: bool = False
) -> QDoubleSpinBox:
    spin_box = QDoubleSpinBox(decimals=int(step < 1), minimum=low, maximum=high, singleStep=step)
    spin_box.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
    spin_box.setCorrectionMode(QDoubleSpinBox.CorrectionMode.CorrectToNearestValue)
    spin_box.setSpecialValueText("auto" * allow_auto)
    spin_box.setToolTip(format_tooltip(tooltip))
    return spin_box


def _get_editor_value(editor: Any) -> Any:
    if isinstance(editor, QDoubleSpinBox):
        return editor.value() if editor.decimals() else round(editor.value())
    if isinstance(editor, QCheckBox):
        return editor.isChecked()
    return editor.value if isinstance(editor, ValueComboBox) else editor.text()


def _load_saved_options() -> FigureOptions:
    default_options, settings = get_default_options(), prompts.get_settings()
    defaults = {name: getattr(default_options, name) for name in _PERSISTENT_OPTIONS}
    saved: dict[str, Any] = {
        name: settings.value(f"figure/{name}", default, str if name == "font" else float)
        for name, default in defaults.items()
    }
    return replace(default_options, **saved)
