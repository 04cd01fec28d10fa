"""Sequence logos of motifs."""

from functools import cache

import numpy as np
from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QColor, QFont, QIcon, QPainter, QPainterPath, QPixmap, QTransform

from moc_gui.data import Motif

LOGO_SIZE = QSize(150, 28)
_BASE_COLOURS = {"A": "#3fae55", "C": "#3d8bf2", "G": "#e8a221", "T": "#e5565b"}


@cache
def _get_glyph_path(base: str) -> QPainterPath:
    """Return the outline of the letter `base`, scaled to the unit square."""
    path = QPainterPath()
    path.addText(0, 0, QFont(QFont().family(), 60, QFont.Weight.Black), base)
    box = path.boundingRect()
    return (
        QTransform()
        .scale(1 / (box.width() or 1), 1 / (box.height() or 1))
        .translate(-box.left(), -box.top())
        .map(path)
    )


def draw_sequence_logo(motif: Motif) -> QIcon:
    """Draw `motif` as stacked letters, each stack as tall as its information content (0–2 bits)."""
    probabilities = (motif.counts + 1e-9) / (motif.counts + 1e-9).sum(axis=1, keepdims=True)
    heights = (
        probabilities
        * (2 + (probabilities * np.log2(probabilities)).sum(axis=1, keepdims=True))
        / 2
    )
    pixmap = QPixmap(LOGO_SIZE * 2)
    pixmap.fill(Qt.GlobalColor.transparent)
    letter_width = min(22.0, pixmap.width() / len(heights))
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for position, letter_heights in enumerate(heights * pixmap.height()):
            top = float(pixmap.height())
            for index in np.argsort(letter_heights):
                top -= letter_heights[index]
                painter.setTransform(
                    QTransform(
                        letter_width - 1, 0, 0, letter_heights[index], position * letter_width, top
                    )
                )
                painter.fillPath(
                    _get_glyph_path("ACGT"[index]), QColor(_BASE_COLOURS["ACGT"[index]])
                )
    return QIcon(pixmap)
