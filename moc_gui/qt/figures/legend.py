"""The shared legend of a figure's plots."""

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter

from moc_gui.qt.plots.plot_decorations import LegendEntries, get_plot_font

_LINE_HEIGHT, _SWATCH_WIDTH, _COLUMN_GAP = 12, 11, 8
_MAX_ENTRIES = 120
_MAX_LABEL_WIDTH = 200


@dataclass(frozen=True)
class Legend:
    """Legend entries, arranged in columns of `row_count` rows."""

    entries: list[tuple[str, int | None]]
    """Pairs of a label and a colour. An entry whose colour is None is a heading."""
    row_count: int = 1

    @classmethod
    def from_plot_entries(
        cls, entries_per_plot: Sequence[LegendEntries], letters: Sequence[str]
    ) -> Legend:
        """Merge the plots' legend entries, listing identical sets once.

        If the sets differ, each is headed by the panel `letters` of its plots.
        """
        letters_by_entries: dict[tuple[tuple[str, int], ...], list[str]] = {}
        for plot_entries, letter in zip(entries_per_plot, letters, strict=True):
            if plot_entries:
                letters_by_entries.setdefault(tuple(plot_entries), []).append(letter)
        entries: list[tuple[str, int | None]] = []
        metrics = QFontMetricsF(get_plot_font())
        for plot_entries, panel_letters in letters_by_entries.items():
            entries += [(", ".join(panel_letters), None)] * (
                len(letters_by_entries) > 1 and all(panel_letters)
            )
            entries += [
                (metrics.elidedText(label, Qt.TextElideMode.ElideMiddle, _MAX_LABEL_WIDTH), colour)
                for label, colour in plot_entries[:_MAX_ENTRIES]
            ]
            if len(plot_entries) > _MAX_ENTRIES:
                entries.append((f"and {len(plot_entries) - _MAX_ENTRIES:,} more", None))
        return cls(entries)

    def fit_to_height(self, height: float) -> Legend:
        """Return a copy with the fewest columns that fit in `height`, evenly filled."""
        column_count = -(-len(self.entries) // max(1, int(height / _LINE_HEIGHT)))
        return Legend(self.entries, max(1, -(-len(self.entries) // max(1, column_count))))

    def fit_to_width(self, width: float) -> Legend:
        """Return a copy with the fewest rows that fit in `width`."""
        candidates = (
            Legend(self.entries, row_count) for row_count in range(1, len(self.entries) + 1)
        )
        single_column = Legend(self.entries, max(1, len(self.entries)))
        return next(
            (legend for legend in candidates if legend.get_size().width() <= width), single_column
        )

    def get_size(self) -> QSizeF:
        return QSizeF(
            sum(self._get_column_widths()), _LINE_HEIGHT * min(self.row_count, len(self.entries))
        )

    def paint(self, painter: QPainter, bounds: QRectF, text_colour: QColor) -> None:
        """Paint the legend at the centre of `bounds`."""
        column_widths, box = self._get_column_widths(), QRectF(QPointF(), self.get_size())
        box.moveCenter(bounds.center())
        for index, (label, colour) in enumerate(self.entries):
            column, row = divmod(index, self.row_count)
            left = box.left() + sum(column_widths[:column]) + _COLUMN_GAP / 2
            centre_y = box.top() + _LINE_HEIGHT * (row + 0.5)
            if colour is not None:
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(QColor.fromRgba(int(colour)))
                painter.drawEllipse(QPointF(left + 4, centre_y), 3.8, 3.8)
            painter.setFont(get_plot_font(bold=colour is None))
            painter.setPen(text_colour)
            painter.drawText(
                QPointF(left + _SWATCH_WIDTH * (colour is not None), centre_y + 3.5), label
            )

    def _get_column_widths(self) -> list[float]:
        metrics = QFontMetricsF(get_plot_font())
        label_widths = [metrics.horizontalAdvance(label) for label, _ in self.entries]
        return [
            max(label_widths[start : start + self.row_count]) + _SWATCH_WIDTH + _COLUMN_GAP
            for start in range(0, len(label_widths), self.row_count)
        ]
