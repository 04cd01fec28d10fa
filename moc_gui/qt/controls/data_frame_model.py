"""A Qt table model over the columns of a data frame, and its column specifications."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from PySide6.QtCore import (
    QAbstractTableModel,
    QModelIndex,
    QPersistentModelIndex,
    Qt,
)
from PySide6.QtGui import QColor, QIcon, QPixmap

from moc_gui.data import Array
from moc_gui.qt.controls.factories import format_tooltip
from moc_gui.qt.style.theme import theme

type Index = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole
_ALIGN_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


@dataclass(frozen=True)
class ColumnSpec:
    """The header, width and format with which a table displays the data frame column `key`."""

    key: str
    title: str
    tooltip: str
    width: int = 0
    """The minimum width in pixels. Columns with 0 share the remaining width."""
    number_format: str = ""
    """A Python format specification, "p" for p-values, or empty for a text column."""

    def format_value(self, value: Any) -> str:
        """Format `value` for display. None and NaN give an empty string."""
        if value is None or value != value:
            return ""
        if self.number_format == "p":
            return "<1e-300" if value < 1e-300 else format(value, ".1e" if value < 0.001 else ".2g")
        return format(value, self.number_format)


P_ADJUSTED_COLUMN = ColumnSpec(
    "p_adjusted", "p adj.", "The p-value, corrected for the number of tests.", 62, "p"
)
SHARED_GENES_COLUMN = ColumnSpec("genes", "Genes", "The genes that it shares with this group.")
FOLD_ENRICHMENT_COLUMN = ColumnSpec(
    "fold_enrichment", "Fold", "How many times more common than expected.", 44, ".1f"
)


@cache
def _create_swatch_icon(colour: int) -> QIcon:
    """Create an icon of `colour`. Qt would tint a plain `QColor` in a selected row."""
    pixmap, icon = QPixmap(32, 32), QIcon()
    pixmap.fill(QColor.fromRgba(colour))
    for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):
        icon.addPixmap(pixmap, mode)
    return icon


class DataFrameModel(QAbstractTableModel):
    """A read-only model that shows the rows `row_indices` of `columns`.

    Four optional hidden columns style each row: `_icon` (the first column's decoration), `_tip`
    (extra tooltip text), `_dim` (muted text) and `_alarm` (the "verdict" column in the error
    colour).
    """

    def __init__(self, column_specs: Sequence[ColumnSpec]) -> None:
        super().__init__()
        self.column_specs = column_specs
        self.columns: dict[str, Array] = {}
        self.row_indices: Array = np.zeros(0, int)

    def rowCount(self, parent: Index = QModelIndex()) -> int:  # noqa: B008
        return len(self.row_indices)

    def columnCount(self, parent: Index = QModelIndex()) -> int:  # noqa: B008
        return len(self.column_specs)

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole
    ) -> Any:
        if orientation == Qt.Orientation.Vertical:
            return None
        spec = self.column_specs[section]
        if role == Role.TextAlignmentRole:
            return _ALIGN_RIGHT if spec.number_format else _ALIGN_LEFT
        if role == Role.ToolTipRole:
            return format_tooltip(spec.tooltip)
        return self.get_indent(section) + spec.title if role == Role.DisplayRole else None

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        match role:
            case Role.DisplayRole:
                return self.get_indent(index.column()) + self._get_text(index)
            case Role.TextAlignmentRole:
                return (
                    _ALIGN_RIGHT if self.column_specs[index.column()].number_format else _ALIGN_LEFT
                )
            case Role.DecorationRole if index.column() == 0:
                decoration = self._get_value("_icon", index)
                if isinstance(decoration, QColor):
                    return _create_swatch_icon(decoration.rgba())
                return decoration() if callable(decoration) else decoration
            case Role.ForegroundRole if self._get_value("_dim", index):
                return theme.get_colour("muted")
            case Role.ForegroundRole if self.column_specs[index.column()].key == "verdict":
                return theme.get_colour("error") if self._get_value("_alarm", index) else None
            case Role.ToolTipRole:
                return format_tooltip(
                    "\n".join(filter(None, [self._get_text(index), self._get_value("_tip", index)]))
                )
        return None

    def get_indent(self, column: int) -> str:
        """Return the padding that separates a text column from a preceding numeric column."""
        follows_numbers = column > 0 and self.column_specs[column - 1].number_format
        return "  " if follows_numbers and not self.column_specs[column].number_format else ""

    def _get_value(self, key: str, index: Index) -> Any:
        return self.columns[key][self.row_indices[index.row()]] if key in self.columns else None

    def _get_text(self, index: Index) -> str:
        spec = self.column_specs[index.column()]
        return spec.format_value(self._get_value(spec.key, index))
