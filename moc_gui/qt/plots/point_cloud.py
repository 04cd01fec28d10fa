"""A scatter plot item that rasterises its points with Numba, far faster than Qt draws symbols.

Of the points whose centres fall on one pixel, only the topmost is visible, so only it is drawn.
"""

from typing import Any

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPolygonF, QTransform

from moc_gui.data import Array, Indices, Mask, Points
from moc_gui.qt.plots.screen_items import ScreenSpaceItem
from moc_gui.qt.style.render_style import get_render_style
from moc_gui.runtime.parallel import kernel

MAX_OUTLINED_POINTS = 150
_HOVER_RADIUS_PX = 7
_STENCIL_SIZE_PX = 1024
_MARGIN_PX = 20
"""Points up to this far outside the image are drawn, since their discs may overlap it."""


class PointCloud(ScreenSpaceItem):
    """A scatter plot of `points`, (n_points, 2), with one ARGB colour per point."""

    def __init__(self, points: Points, colours: Array, order: Indices) -> None:
        """Draw the points in `order`, so rare groups should come last. NaN points are skipped."""
        super().__init__()
        self._order, self._colours = order, colours.astype(np.uint32, copy=False)
        self._points = np.require(points, np.float32, ["C", "W"])
        self._ordered_points = self._points.take(order, axis=0)
        self._finite_count = np.count_nonzero(np.isfinite(self._points[:, 0]))
        self._selection_mask: Mask | None = None
        self._cached_image: tuple[object, Array] | None = None
        """A view's cache key, and the image of all points in it. Brushing changes neither."""
        self.outline_colour = QColor()
        self.unselected_colour: QColor | None = None
        """If None, unselected points keep their colours, and selected points are outlined."""
        self.size_reference: PointCloud | None = None
        """Another point cloud whose point radius this one uses."""

    def set_selection(self, mask: Mask | None) -> None:
        self._selection_mask = mask
        self.update()

    def get_positions(self, indices: Indices) -> Points:
        """Return the positions of those of the points `indices` that are drawn."""
        positions = self._points[indices]
        return positions[np.isfinite(positions[:, 0])]

    def find_points_in(self, shape: QPolygonF) -> Indices:
        """Return the indices of the points inside `shape`, tested against a rasterised stencil."""
        box = shape.boundingRect()
        if box.isEmpty():
            return np.zeros(0, int)
        x_scale, y_scale = _STENCIL_SIZE_PX / box.width(), _STENCIL_SIZE_PX / box.height()
        to_stencil = QTransform(x_scale, 0, 0, y_scale, -box.left() * x_scale, -box.top() * y_scale)
        stencil = np.zeros((_STENCIL_SIZE_PX, _STENCIL_SIZE_PX), np.uint8)
        image = QImage(
            stencil.data, _STENCIL_SIZE_PX, _STENCIL_SIZE_PX, QImage.Format.Format_Alpha8
        )
        with QPainter(image) as painter:
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(Qt.GlobalColor.black)
            painter.setTransform(to_stencil)
            painter.drawPolygon(shape, Qt.FillRule.WindingFill)
        is_inside = np.zeros(len(self._points), bool)
        _sample_stencil(
            is_inside, np.pad(stencil, 1), self._points, _get_affine_coefficients(to_stencil)
        )
        return np.flatnonzero(is_inside)

    def find_nearest_point(self, position: QPointF) -> int | None:
        """Return the index of the point nearest `position`, or None beyond `_HOVER_RADIUS_PX`."""
        (pixel_width, pixel_height), (x, y) = self.getViewBox().viewPixelSize(), self._points.T
        candidates = np.flatnonzero(np.abs(x - position.x()) < _HOVER_RADIUS_PX * pixel_width)
        distances = np.hypot(
            (x[candidates] - position.x()) / pixel_width,
            (y[candidates] - position.y()) / pixel_height,
        )
        return int(candidates[distances.argmin()]) if (distances < _HOVER_RADIUS_PX).any() else None

    def paint(self, painter: QPainter, _: Any, widget: Any = None) -> None:
        to_screen, bounds = self.use_screen_coordinates(painter)
        scale = (
            painter.device().devicePixelRatioF() if widget else get_render_style().pixels_per_unit
        )
        height, width = (
            max(1, round(length * scale)) for length in (bounds.height(), bounds.width())
        )
        affine, size_reference = (
            scale * _get_affine_coefficients(to_screen),
            self.size_reference or self,
        )
        radius = (
            scale
            * get_render_style().dot_size
            * size_reference._compute_radius(to_screen.m11(), to_screen.m22())
        )
        unselected_colour = None if self._selection_mask is None else self.unselected_colour
        cache_key = height, width, affine.tolist(), radius, unselected_colour
        if not (self._cached_image and self._cached_image[0] == cache_key):
            self._cached_image = cache_key, np.zeros((height, width), np.uint32)
            visible_indices = self._find_visible_points(
                np.ones(len(self._order), bool), affine, height, width
            )
            self._draw_points(
                self._cached_image[1], visible_indices, affine, radius, unselected_colour
            )
        pixels = self._cached_image[1].copy()
        if self._selection_mask is not None:
            visible_indices = self._find_visible_points(
                self._selection_mask.take(self._order), affine, height, width
            )
            if is_small_selection := np.count_nonzero(self._selection_mask) <= MAX_OUTLINED_POINTS:
                radius = max(radius, 2.6 * scale)
            if is_small_selection or unselected_colour is None:
                self._draw_points(
                    pixels, visible_indices, affine, radius + scale, self.outline_colour
                )
            self._draw_points(pixels, visible_indices, affine, radius, None)
        painter.drawImage(
            bounds,
            QImage(pixels.data, width, height, QImage.Format.Format_ARGB32_Premultiplied).copy(),
        )

    def _find_visible_points(self, mask: Mask, affine: Array, height: int, width: int) -> Indices:
        """Return the topmost point of `mask` in each pixel. Mask and result are in draw order."""
        index_buffer = np.full(
            (height + 2 * _MARGIN_PX + 2, width + 2 * _MARGIN_PX + 2), -1, np.int32
        )
        shifted_affine = np.add(affine, (0, _MARGIN_PX, 0, _MARGIN_PX))
        _fill_index_buffer(index_buffer, self._ordered_points, np.flatnonzero(mask), shifted_affine)
        unpadded = index_buffer[1:-1, 1:-1]
        return np.sort(unpadded[unpadded >= 0])

    def _draw_points(
        self,
        pixels: Array,
        visible_indices: Indices,
        affine: Array,
        radius: float,
        colour: QColor | None,
    ) -> None:
        """Draw the points into `pixels` in `colour`, or in their individual colours if None."""
        point_colours = self._colours.take(self._order.take(visible_indices))
        colours = point_colours if colour is None else np.full_like(point_colours, colour.rgba())
        _blend_discs(
            pixels,
            self._ordered_points.take(visible_indices, axis=0),
            colours,
            affine,
            _rasterise_disc(radius),
        )

    def _compute_radius(self, x_scale: float, y_scale: float) -> float:
        """Return the point radius, which grows with the screen area per point."""
        sample = self._ordered_points[:: self._finite_count // 1000 + 1]
        if not len(sample := sample[np.isfinite(sample[:, 0])]):
            return 1.0
        area = abs(float(np.ptp(sample, axis=0).prod()) * x_scale * y_scale)
        return float(np.clip(0.42 * np.sqrt(max(area, 20_000) / self._finite_count), 0.6, 3.2))


def compute_bounds(points: Points) -> tuple[Array, Array]:
    """Return the minimum and the maximum of each column of `points`, ignoring NaN.

    Reducing each column separately is many times faster than NumPy's `axis=0`.
    """
    return np.array(list(map(np.nanmin, points.T))), np.array(list(map(np.nanmax, points.T)))


def compile_kernels() -> None:
    """Compile the Numba kernels. Call this in a worker, so that the GUI thread does not stall."""
    points, affine, pixel = np.zeros((0, 2), np.float32), np.zeros(4), np.zeros((1, 1), np.uint32)
    _fill_index_buffer(pixel.astype(np.int32), points, np.zeros(0, np.intp), affine)
    _blend_discs(pixel, points, np.zeros(0, np.uint32), affine, _rasterise_disc(1))
    _sample_stencil(np.zeros(0, bool), pixel.astype(np.uint8), points, affine)


def _get_affine_coefficients(transform: QTransform) -> Array:
    """Return (x scale, x offset, y scale, y offset)."""
    return np.array([transform.m11(), transform.dx(), transform.m22(), transform.dy()])


def _rasterise_disc(radius: float) -> Array:
    """Return (row offset, column offset, alpha out of 256) for each pixel of a disc."""
    extent = int(radius + 0.5)
    row_offsets, column_offsets = np.mgrid[-extent : extent + 1, -extent : extent + 1].reshape(
        2, -1
    )
    coverage = (radius + 0.5 - np.hypot(row_offsets, column_offsets)).clip(0, 1)
    return np.column_stack([row_offsets, column_offsets, 256 * coverage])[coverage > 0.15].astype(
        np.int64
    )


@kernel
def _to_padded_index(coordinate: float, length: int) -> int:
    """Return the index along an axis padded by 1 pixel. NaN or out of range maps to the padding."""
    return int(min(coordinate + 1 if coordinate >= 0 else 0.0, length - 1.0))


@kernel
def _sample_stencil(is_inside: Mask, padded_stencil: Array, points: Points, affine: Array) -> None:
    height, width = padded_stencil.shape
    x_scale, x_offset, y_scale, y_offset = affine
    for point in range(len(points)):
        column = _to_padded_index(points[point, 0] * x_scale + x_offset, width)
        is_inside[point] = (
            padded_stencil[_to_padded_index(points[point, 1] * y_scale + y_offset, height), column]
            > 0
        )


@kernel
def _fill_index_buffer(
    index_buffer: Array, points: Points, indices: Indices, affine: Array
) -> None:
    """Write to each pixel of `index_buffer` the index of the last point that falls on it."""
    height, width = index_buffer.shape
    x_scale, x_offset, y_scale, y_offset = affine
    for point in indices:
        column = _to_padded_index(points[point, 0] * x_scale + x_offset, width)
        index_buffer[_to_padded_index(points[point, 1] * y_scale + y_offset, height), column] = (
            point
        )


@kernel
def _blend_discs(pixels: Array, points: Points, colours: Array, affine: Array, disc: Array) -> None:
    """Alpha-blend an antialiased `disc` into `pixels` for each point."""
    height, width = pixels.shape
    for point in range(len(points)):
        column = int(np.floor(points[point, 0] * affine[0] + affine[1]))
        row = int(np.floor(points[point, 1] * affine[2] + affine[3]))
        colour = np.int64(colours[point])
        for i in range(len(disc)):
            y, x, alpha = row + disc[i, 0], column + disc[i, 1], disc[i, 2]
            if 0 <= y < height and 0 <= x < width:
                background, inverse_alpha = np.int64(pixels[y, x]), 256 - alpha
                # Blend two channels per multiplication, each with a spare byte for overflow.
                even = (colour & 0xFF00FF) * alpha + (background & 0xFF00FF) * inverse_alpha
                odd = (colour >> 8 & 0xFF00FF) * alpha + (
                    background >> 8 & 0xFF00FF
                ) * inverse_alpha
                pixels[y, x] = (even >> 8 & 0xFF00FF) | (odd & 0xFF00FF00)
