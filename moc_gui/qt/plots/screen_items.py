"""Plot items that are drawn in screen coordinates, so their size does not depend on the zoom."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter, QPen

from moc_gui.data import Array
from moc_gui.qt.plots.label_placement import place_labels, stack_labels
from moc_gui.qt.plots.plot_decorations import get_plot_font
from moc_gui.qt.style.render_style import get_render_style

_MAX_LABEL_WIDTH_PX = 180
"""Wide enough for a peak's name."""
_LABEL_HEIGHT_PX = 13


class ScreenSpaceItem(pg.GraphicsObject):
    """An item whose bounding rectangle is the visible range of its plot."""

    def boundingRect(self) -> QRectF:
        return self.viewRect() or QRectF()

    def viewTransformChanged(self) -> None:
        super().viewTransformChanged()
        self.prepareGeometryChange()

    def use_screen_coordinates(self, painter: QPainter) -> tuple[Any, QRectF]:
        """Switch `painter` to screen coordinates.

        Return the transform from data to screen coordinates, and the bounds of the view box.
        """
        view = self.getViewBox()
        to_screen = self.itemTransform(view)[0]
        painter.setTransform(to_screen.inverted()[0], combine=True)
        return to_screen, view.rect()


class PointLabels(ScreenSpaceItem):
    """Text labels with a halo at anchor points, placed greedily in the order given.

    A label that would cover a small group or overlap another label is offset, with a leader line to
    its anchor. A label with no free position is omitted.
    """

    allow_offset = True
    """Set to False for labels in a row, where leader lines would cross."""
    _has_leader_lines = True

    def __init__(
        self,
        labels: Sequence[str],
        anchors: Array,
        text_colour: QColor,
        halo_colour: QColor,
        radii: Array | None = None,
        colours: Sequence[int] = (),
    ) -> None:
        """Create `labels` at `anchors`, of shape (n_labels, 2), in data coordinates.

        For labels of groups, `radii` gives each group's radius in data coordinates, and `colours`
        the colour of each label's underline.
        """
        super().__init__()
        self.labels, self.anchors, self.text_colour, self.halo_colour = (
            labels,
            anchors,
            text_colour,
            halo_colour,
        )
        self._radii, self._colours = radii, colours
        self._layout_key: object = None
        self._texts: list[str] = []
        self.boxes: dict[int, QRectF] = {}
        """The screen rectangle of each placed label, relative to its anchor, by label index."""
        self.setZValue(10)

    def paint(self, painter: QPainter, *_: Any) -> None:
        if not (get_render_style().show_labels and len(self.labels)):
            return
        to_screen, bounds = self.use_screen_coordinates(painter)
        zoom, font = (to_screen.m11(), to_screen.m22()), get_plot_font(bold=True)
        anchors = self.anchors * zoom + (to_screen.dx(), to_screen.dy())
        # Reuse the layout while brushing or panning: recomputing it is slow, and moves the labels.
        if (
            layout_key := (np.array(zoom, np.float32).tolist(), bounds.size(), font)
        ) != self._layout_key:
            self._layout_key = layout_key
            self._lay_out_labels(anchors, bounds, abs(zoom[0]), QFontMetricsF(font))
        halo_colour = QColor(self.halo_colour)
        halo_colour.setAlpha(160)
        painter.setFont(font)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setBrush(halo_colour)
        visible_labels = [
            (index, anchor, relative_box.translated(anchor))
            for index, relative_box in self.boxes.items()
            if bounds.contains(anchor := QPointF(*anchors[index].tolist()))
        ]
        # Draw the leader lines first, so that they pass under other labels.
        for index, anchor, box in visible_labels:
            if self._has_leader_lines and not box.adjusted(-2, -2, 2, 2).contains(anchor):
                nearest = anchors[index].clip(box.topLeft().toTuple(), box.bottomRight().toTuple())
                painter.setPen(QPen(self.text_colour, 0.6))
                painter.drawLine(anchor, QPointF(*nearest.tolist()))
        for index, _anchor, box in visible_labels:
            painter.setPen(Qt.PenStyle.NoPen)
            painter.drawRoundedRect(box, 3, 3)
            if self._colours:
                underline = QRectF(box.left() + 2, box.bottom() - 0.5, box.width() - 4, 1.5)
                painter.fillRect(underline, QColor.fromRgba(int(self._colours[index])))
            painter.setPen(self.text_colour)
            painter.drawText(box, Qt.AlignmentFlag.AlignCenter, self._texts[index])

    def _lay_out_labels(
        self, anchors: Array, bounds: QRectF, zoom: float, metrics: QFontMetricsF
    ) -> None:
        self._texts = [
            metrics.elidedText(label, Qt.TextElideMode.ElideRight, _MAX_LABEL_WIDTH_PX)
            for label in self.labels
        ]
        widths = [metrics.horizontalAdvance(text) + 4 for text in self._texts]
        sizes = np.column_stack([widths, np.full(len(widths), _LABEL_HEIGHT_PX)])
        centres = self._compute_centres(anchors, sizes, bounds, zoom)
        self.boxes = {
            index: QRectF(*(centre - anchors[index] - sizes[index] / 2), *sizes[index])
            for index, centre in enumerate(centres)
            if np.isfinite(centre[0])
        }

    def _compute_centres(self, anchors: Array, sizes: Array, bounds: QRectF, zoom: float) -> Array:
        radii = np.zeros(len(anchors)) if self._radii is None else self._radii * zoom
        return place_labels(
            anchors, sizes, radii, np.array(bounds.getCoords()), allow_offset=self.allow_offset
        )


class StackedLabels(PointLabels):
    """Labels in columns beside their points, which are identified by their order."""

    _has_leader_lines = False

    def _compute_centres(self, anchors: Array, sizes: Array, bounds: QRectF, zoom: float) -> Array:
        return stack_labels(anchors, _LABEL_HEIGHT_PX, bounds.top(), bounds.bottom())


class TileLabels(ScreenSpaceItem):
    """Text labels of grid tiles, keyed by (row, column), drawn only where they fit."""

    def __init__(self, texts: dict[tuple[int, int], tuple[str, QColor]]) -> None:
        super().__init__()
        self.texts = texts
        self.setZValue(10)

    def paint(self, painter: QPainter, *_: Any) -> None:
        to_screen = self.use_screen_coordinates(painter)[0]
        painter.setFont(get_plot_font())
        metrics = painter.fontMetrics()
        for (row, column), (text, text_colour) in self.texts.items():
            tile = to_screen.mapRect(QRectF(column, row, 1, 1))
            if tile.height() >= 9 and metrics.horizontalAdvance(text) <= tile.width():
                painter.setPen(text_colour)
                painter.drawText(tile.adjusted(0, -4, 0, 4), Qt.AlignmentFlag.AlignCenter, text)
