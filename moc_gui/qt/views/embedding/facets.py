"""Faceting of a UMAP: each group's cells are translated to a separate panel.

All facets remain one point cloud in one plot, so brushing, tooltips and figure export need no
special handling.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter, QPen

from moc_gui.data import Array, Labels, Points
from moc_gui.qt.plots.plot_decorations import get_plot_font
from moc_gui.qt.plots.point_cloud import compute_bounds
from moc_gui.qt.plots.screen_items import ScreenSpaceItem
from moc_gui.runtime.errors import NotApplicableError

MAX_FACETS = 24
_TITLE_HEIGHT_PX = 14
_PADDING_FRACTION, _PITCH_FACTOR = 0.04, 1.03
_MAX_BACKGROUND_POINTS = 30_000
"""Total over all facets. They only outline the embedding, and must not slow brushing."""


def build_facet_labels(name: str, labels: Labels) -> Labels:
    """Return `labels`, with a "(none)" group for any unlabelled cells."""
    if len(labels.names) > MAX_FACETS:
        raise NotApplicableError(
            f"“{name}” has {len(labels.names):,} groups, and a UMAP can be split into "
            f"{MAX_FACETS} at most. Choose another column under Split."
        )
    return labels.with_names(labels.names, "(none)").with_order(labels.names)


@dataclass(frozen=True)
class Facets:
    """Grid layout of the non-empty groups, in embedding coordinates."""

    names: list[str]
    offsets: Points
    """Translation of each facet, shape (n_facets, 2)."""
    lower_corner: Array
    upper_corner: Array
    """With `lower_corner`, the bounds of the first facet."""
    facet_indices: Array
    title_height: float

    @classmethod
    def from_labels(cls, labels: Labels, points: Points, available_rect: QRectF) -> Facets:
        """Lay out the facets with the column count that makes them largest in `available_rect`."""
        lower_corner, upper_corner = compute_bounds(points)
        lower_corner, upper_corner = (
            lower_corner - _PADDING_FRACTION * (upper_corner - lower_corner),
            upper_corner + _PADDING_FRACTION * (upper_corner - lower_corner),
        )
        is_nonempty = labels.select_cells(np.isfinite(points[:, 0])).get_sizes() > 0
        facet_count, facet_size = (
            int(is_nonempty.sum()),
            _PITCH_FACTOR * np.maximum(upper_corner - lower_corner, 1e-6),
        )
        column_counts = np.arange(1, facet_count + 1)
        heights = (
            available_rect.height() / np.ceil(facet_count / column_counts) - _TITLE_HEIGHT_PX
        ).clip(1)
        scales = np.minimum(
            max(available_rect.width(), 1) / column_counts / facet_size[0], heights / facet_size[1]
        )
        title_height = _TITLE_HEIGHT_PX / float(scales.max())
        row_indices, column_indices = np.divmod(
            np.arange(facet_count), column_counts[scales.argmax()]
        )
        offsets = np.column_stack(
            [column_indices * facet_size[0], -row_indices * (facet_size[1] + title_height)]
        )
        names = [
            name for name, has_cells in zip(labels.names, is_nonempty, strict=True) if has_cells
        ]
        facet_indices = (np.cumsum(is_nonempty) - 1)[labels.codes]
        return cls(
            names,
            offsets.astype(np.float32),
            lower_corner,
            upper_corner,
            facet_indices,
            title_height,
        )

    def translate_points(self, points: Points) -> Points:
        """Return `points`, shape (n_cells, 2), with each cell moved to its facet."""
        return points + self.offsets.take(self.facet_indices, axis=0)

    def get_background_points(self, points: Points) -> Points:
        """Return a subsample of all `points`, repeated in every facet."""
        subsample = points[:: len(points) * len(self.names) // _MAX_BACKGROUND_POINTS + 1]
        return (subsample + self.offsets[:, None]).reshape(-1, 2)

    def get_bounds(self) -> tuple[Array, Array]:
        """Return the lower and upper corners of the whole grid, including the titles."""
        top = self.upper_corner + self.offsets.max(axis=0) + (0, self.title_height)
        return self.lower_corner + self.offsets.min(axis=0), top


class FacetFrames(ScreenSpaceItem):
    """Graphics item that draws each facet's border and title."""

    def __init__(self, facets: Facets, text_colour: QColor, line_colour: QColor) -> None:
        super().__init__()
        self.facets, self.text_colour, self.line_colour = facets, text_colour, line_colour

    def paint(self, painter: QPainter, *_: Any) -> None:
        to_screen, facets = self.use_screen_coordinates(painter)[0], self.facets
        metrics = QFontMetricsF(get_plot_font())
        painter.setFont(get_plot_font())
        first_facet = QRectF(
            QPointF(*facets.lower_corner.tolist()), QPointF(*facets.upper_corner.tolist())
        )
        for name, offset in zip(facets.names, facets.offsets.tolist(), strict=True):
            box = to_screen.mapRect(first_facet.translated(*offset))
            painter.setPen(QPen(self.line_colour, 0.8))
            painter.drawRect(box)
            text = metrics.elidedText(name, Qt.TextElideMode.ElideMiddle, box.width())
            left = box.center().x() - metrics.horizontalAdvance(text) / 2
            painter.setPen(self.text_colour)
            painter.drawText(QPointF(left, box.top() - 3), text)
