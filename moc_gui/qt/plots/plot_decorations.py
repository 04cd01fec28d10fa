"""Plot decorations: axes with text labels, the title and the colour bar."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QLinearGradient, QPainter
from PySide6.QtWidgets import QGraphicsGridLayout

from moc_gui.data import Array
from moc_gui.qt.style.colours import apply_colour_map
from moc_gui.qt.style.render_style import get_render_style

FONT_SIZE_PX = 10
"""The font size in plot units, which are pixels on screen."""
type LegendEntries = Sequence[tuple[str, int]]
"""Pairs of a label and its colour."""

_MAX_LABEL_FRACTION, _MIN_LABEL_SPACE = 0.4, 60
"""Tick labels may take the larger of this fraction of the plot's size and this many units."""
_MIN_LINE_SPACING = 0.9
"""The minimum distance between tick labels, as a fraction of the font size."""
_MIN_FONT_SIZES = 8, 7
"""On screen and in a figure. The latter is about 5 pt when the figure's font is 7 pt."""
_MIN_WRAP_SPACING = 2.4 * FONT_SIZE_PX
"""The minimum distance between rotated labels at which they are wrapped onto two lines."""
_AXIS_TITLE_HEIGHT = 15
_LEGEND_LINE_HEIGHT, _MAX_LEGEND_LINES = 13, 4


def get_plot_font(*, bold: bool = False) -> QFont:
    """Return the font for plot text in the current `RenderStyle`."""
    font, style = QFont(), get_render_style()
    font.setPixelSize(FONT_SIZE_PX + (bold and not style.is_figure))
    font.setBold(bold)
    if style.font:
        font.setFamily(style.font)
    if style.is_figure:  # Hinted glyphs are unevenly spaced when scaled up.
        font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
    return font


def _split_into_two_lines(label: str) -> list[str]:
    """Split `label` at the space nearest its middle, if it contains a space."""
    spaces = [index for index, character in enumerate(label) if character == " "]
    if not spaces:
        return [label]
    middle = min(spaces, key=lambda index: abs(2 * index - len(label)))
    return [label[:middle], label[middle + 1 :]]


class LabelAxis(pg.AxisItem):
    """An axis with numeric ticks, or text labels that are elided, rotated or omitted to fit."""

    tick_labels: Sequence[str] = ()
    centres: Sequence[float] = ()
    _allow_rotation = _is_rotated = _is_wrapped = False
    _max_label_width = 0.0
    title = ""
    omitted_label_count = 0
    """The number of labels that the last `paint` omitted because they would overlap."""

    def set_shown(self, is_shown: bool) -> None:
        """Show or hide the axis. Unlike `setVisible`, this also frees its space."""
        self.show() if is_shown else self.hide()

    def set_title(self, title: str) -> None:
        """Set a plain-text title, which `paint` draws.

        pyqtgraph's label only reserves the space: it parses HTML, and is not exported as SVG text.
        """
        if title != self.title:
            self.title = title
            self.setLabel("&nbsp;" if title else None)
            self.update_size()
            self.update()

    def set_tick_labels(
        self, labels: Sequence[str], centres: Array | None = None, *, allow_rotation: bool = True
    ) -> None:
        """Show `labels` at the data coordinates `centres`, which default to 0.5, 1.5 and so on."""
        self.tick_labels = list(labels)
        self.centres = (np.arange(len(labels)) + 0.5 if centres is None else centres).tolist()
        self._allow_rotation = allow_rotation and self.orientation != "left"
        self.setTicks([[]])
        self._reserve_label_space()

    def update_size(self) -> None:
        """Recompute the space for the labels. Call this after the plot is resized."""
        if self.tick_labels:
            self._reserve_label_space()

    def resizeEvent(self, event: Any = None) -> None:
        super().resizeEvent(event)
        if self.tick_labels and self._is_rotated != self.should_rotate(self.width()):
            self._reserve_label_space()

    def _measure_widest_label(self) -> float:
        return max(
            map(QFontMetricsF(get_plot_font()).horizontalAdvance, self.tick_labels), default=0
        )

    def should_rotate(self, width: float) -> bool:
        """Return whether rotation is allowed and horizontal labels would not fit in `width`."""
        return (
            self._allow_rotation
            and (self._measure_widest_label() + 2) * len(self.tick_labels) > width
        )

    def _reserve_label_space(self) -> None:
        self._is_rotated, title_height = (
            self.should_rotate(self.width()),
            _AXIS_TITLE_HEIGHT * self.label.isVisible(),
        )
        is_vertical, plot, self._max_label_width = (
            self.orientation == "left",
            self.parentItem(),
            self._measure_widest_label(),
        )
        spacing = self.width() / max(1, len(self.tick_labels))
        self._is_wrapped = (
            self._is_rotated
            and spacing >= _MIN_WRAP_SPACING
            and self._max_label_width > _MIN_LABEL_SPACE
        )
        if self._is_wrapped:
            lines = (line for label in self.tick_labels for line in _split_into_two_lines(label))
            self._max_label_width = max(
                map(QFontMetricsF(get_plot_font()).horizontalAdvance, lines)
            )
        if is_vertical or self._is_rotated:
            available_space = _MAX_LABEL_FRACTION * (plot.width() if is_vertical else plot.height())
            self._max_label_width = min(
                self._max_label_width, max(_MIN_LABEL_SPACE, available_space)
            )
        if is_vertical:
            self.setWidth(self._max_label_width + 8 * bool(self.tick_labels) + title_height)
        else:
            self.setHeight(
                bool(self.tick_labels) * ((self._max_label_width if self._is_rotated else 11) + 7)
                + title_height
            )

    def updateAutoSIPrefix(self) -> None:
        """Do nothing. Even with SI prefixes off, pyqtgraph shows 0.03 as 30 on a titled axis."""

    def generateDrawSpecs(self, painter: QPainter) -> Any:
        """Omit numeric labels that overlap an earlier one, as long genomic coordinates do."""
        if (specs := super().generateDrawSpecs(painter)) is None:
            return None
        axis_line, ticks, texts = specs
        visible_texts: list[Any] = []
        for text in texts:
            if not any(
                text[0].adjusted(-2, 2, 2, -2).intersects(other[0]) for other in visible_texts
            ):
                visible_texts.append(text)
        return axis_line, ticks, visible_texts

    def use_numeric_ticks(self) -> None:
        self.tick_labels = self.centres = ()
        self.setTicks(None)
        self.setWidth(None) if self.orientation == "left" else self.setHeight(None)

    def paint(self, painter: QPainter, *arguments: Any) -> None:
        super().paint(painter, *arguments)
        painter.setFont(get_plot_font())
        painter.setPen(self.textPen())
        self._paint_title(painter, QFontMetricsF(get_plot_font()))
        view, is_vertical = self.linkedView(), self.orientation == "left"
        positions = (
            self.mapFromScene(view.mapViewToScene(QPointF(centre, centre)))
            for centre in self.centres
        )
        offsets = [position.y() if is_vertical else position.x() for position in positions]
        painter.setFont(font := self._get_fitted_font(offsets))
        metrics, font_size, previous = QFontMetricsF(font), font.pixelSize(), (-np.inf, 0.0)
        self.omitted_label_count = 0

        def elide(text: str) -> str:
            return metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, self._max_label_width + 1)

        for full_label, offset in zip(self.tick_labels, offsets, strict=True):
            label = elide(full_label)
            length, baseline = metrics.horizontalAdvance(label), offset + 0.35 * font_size
            half_extent = (
                _MIN_LINE_SPACING * font_size / 2
                if is_vertical or self._is_rotated
                else length / 2 + 1
            )
            if abs(offset - previous[0]) < half_extent + previous[1]:
                self.omitted_label_count += 1
                continue
            previous = offset, half_extent
            if is_vertical:
                painter.drawText(QPointF(self.width() - length - 4, baseline), label)
            elif self._is_rotated:
                painter.rotate(-90)
                fits = metrics.horizontalAdvance(full_label) <= self._max_label_width + 1
                lines = (
                    _split_into_two_lines(full_label)
                    if self._is_wrapped and not fits
                    else [full_label]
                )
                for line_index, line in enumerate(map(elide, lines)):
                    y = baseline + font_size * (line_index - (len(lines) - 1) / 2)
                    painter.drawText(QPointF(-metrics.horizontalAdvance(line) - 4, y), line)
                painter.rotate(90)
            else:
                left = max(0, min(offset - length / 2, self.width() - length))
                painter.drawText(QPointF(left, 13), label)

    def _get_fitted_font(self, offsets: Sequence[float]) -> QFont:
        """Return a font shrunk to the spacing of `offsets`, so that fewer labels are omitted."""
        font = get_plot_font()
        if len(offsets) > 1 and (self._is_rotated or self.orientation == "left"):
            fitted_size = int(
                np.nan_to_num(np.median(np.abs(np.diff(offsets)))) / _MIN_LINE_SPACING
            )
            if _MIN_FONT_SIZES[get_render_style().is_figure] <= fitted_size < FONT_SIZE_PX:
                font.setPixelSize(fitted_size)
        return font

    def _paint_title(self, painter: QPainter, metrics: QFontMetricsF) -> None:
        is_vertical, plot = self.orientation == "left", self.parentItem()
        start, length, available_length = (
            (plot.height() - self.geometry().bottom(), self.height(), plot.height())
            if is_vertical
            else (self.x(), self.width(), plot.width())
        )
        title = metrics.elidedText(self.title, Qt.TextElideMode.ElideMiddle, available_length)
        width = metrics.horizontalAdvance(title)
        offset = float(np.clip((length - width) / 2, -start, available_length - start - width))
        if is_vertical:
            painter.rotate(-90)
            painter.drawText(QPointF(offset - length, FONT_SIZE_PX), title)
            painter.rotate(90)
        else:
            painter.drawText(QPointF(offset, self.height() - 3), title)


class PlotTitle(pg.GraphicsWidget):
    """A plain-text plot title. pyqtgraph's title parses HTML, and widens a narrow plot."""

    def __init__(self, grid: QGraphicsGridLayout) -> None:
        super().__init__()
        self.text, self.text_colour, self._layout = "", QColor(), grid
        grid.addItem(self, 0, 0, 1, 3)

    def set_text(self, text: str, colour: QColor) -> None:
        self.text, self.text_colour = text, colour
        self.update_size()
        self.update()

    def update_size(self) -> None:
        """Set the row height. A long title is elided on screen, and wrapped in a figure."""
        height = 20.0 if self.text else 0.0
        if self.text and get_render_style().is_figure:
            bounds = QRectF(0, 0, self.parentItem().width() - 8, 0)
            metrics = QFontMetricsF(get_plot_font())
            height = metrics.boundingRect(bounds, Qt.TextFlag.TextWordWrap, self.text).height() + 4
        self._layout.setRowFixedHeight(0, height)

    def paint(self, painter: QPainter, *_: Any) -> None:
        painter.setPen(self.text_colour)
        if get_render_style().is_figure:
            painter.setFont(get_plot_font())
            flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
            painter.drawText(self.rect(), flags, self.text)
            return
        text = painter.fontMetrics().elidedText(
            self.text, Qt.TextElideMode.ElideRight, int(self.width())
        )
        painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, text)


class ColourBar(pg.GraphicsWidget):
    """A colour bar or a short categorical legend, in a separate row below the plot."""

    def __init__(self, grid: QGraphicsGridLayout) -> None:
        super().__init__()
        self.text_colour, self.texts, self.colour_map_name = QColor(), ["", "", ""], "viridis"
        self.legend_entries: LegendEntries = ()
        grid.addItem(self, 4, 0, 1, 3)
        self.clear()

    def clear(self) -> None:
        self.texts, self.legend_entries = ["", "", ""], ()
        self.update_size()

    def show_colour_map(self, title: str, low: float, high: float, colour_map: str) -> None:
        """Show the gradient of `colour_map`, labelled from `low` to `high`."""
        self.texts = [
            title,
            *(f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" for value in (low, high)),
        ]
        self.legend_entries, self.colour_map_name = (), colour_map
        self.update_size()

    def show_legend(self, entries: LegendEntries) -> None:
        self.texts, self.legend_entries = ["", "", ""], entries
        self.update_size()

    def update_size(self) -> None:
        if self.texts[1]:
            line_count = 1 + self._is_stacked()
        else:
            line_count = max((line + 1 for _, line in self._lay_out_legend()), default=0)
        self.setFixedHeight(
            line_count and 5 + _LEGEND_LINE_HEIGHT * min(line_count, _MAX_LEGEND_LINES)
        )
        self.setVisible(line_count > 0)
        self.update()

    def _get_available_width(self) -> float:
        return float(self.parentItem().width()) - 8

    def _is_stacked(self) -> bool:
        """Return whether the title needs a separate line above the gradient."""
        return (
            QFontMetricsF(get_plot_font()).horizontalAdvance("".join(self.texts))
            > self._get_available_width() - 90
        )

    def _lay_out_legend(self) -> list[tuple[float, int]]:
        """Return the x coordinate and the line index of each legend entry."""
        metrics, positions, x, line = QFontMetricsF(get_plot_font()), [], 0.0, 0
        for label, _ in self.legend_entries:
            width = metrics.horizontalAdvance(label) + 18
            if x and x + width > self._get_available_width():
                x, line = 0, line + 1
            positions.append((x, line))
            x += width
        return positions

    def paint(self, painter: QPainter, *_: Any) -> None:
        painter.setFont(get_plot_font())
        painter.setPen(self.text_colour)
        self._paint_legend(painter) if self.legend_entries else self._paint_colour_map(painter)

    def _paint_colour_map(self, painter: QPainter) -> None:
        metrics, (title, low, high) = QFontMetricsF(get_plot_font()), self.texts
        right, is_stacked = self.width() - metrics.horizontalAdvance(high), self._is_stacked()
        baseline = 13 + _LEGEND_LINE_HEIGHT * is_stacked
        bar = QRectF(right - 4 - 70, baseline - 7, 70, 7)
        gradient = QLinearGradient(bar.topLeft(), bar.topRight())
        for fraction in np.linspace(0, 1, 9):
            gradient.setColorAt(
                fraction,
                QColor.fromRgba(int(apply_colour_map(np.array(fraction), self.colour_map_name))),
            )
        painter.fillRect(bar, gradient)
        left = bar.left() - 4 - metrics.horizontalAdvance(low)
        painter.drawText(QPointF(left, baseline), low)
        painter.drawText(QPointF(right, baseline), high)
        end = self.width() if is_stacked else left - 8
        title = metrics.elidedText(title, Qt.TextElideMode.ElideMiddle, end + 1)
        painter.drawText(QPointF(end - metrics.horizontalAdvance(title), 13), title)

    def _paint_legend(self, painter: QPainter) -> None:
        positions = self._lay_out_legend()
        visible_count = sum(line < _MAX_LEGEND_LINES for _, line in positions)
        for index, ((label, colour), (x, line)) in enumerate(
            zip(self.legend_entries, positions, strict=True)
        ):
            baseline = 13 + _LEGEND_LINE_HEIGHT * line
            if index == visible_count - 1 and visible_count < len(positions):
                painter.drawText(QPointF(x, baseline), f"+{len(positions) - index}")
                return
            painter.fillRect(QRectF(x, baseline - 7, 7, 7), QColor.fromRgba(int(colour)))
            painter.drawText(QPointF(x + 10, baseline), label)
