"""Grids of coloured tiles: contingency tables, heat maps and sweep maps."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QPolygonF

from moc_gui.data import Array
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.screen_items import TileLabels
from moc_gui.qt.style.colours import apply_colour_map, is_light

_MAX_TILE_LABELS = 600
_MAX_IMAGE_COLUMNS = 1500
"""More than a screen has pixels for."""


def add_colour_image(plot: Plot, colours: Array, rect: QRectF) -> None:
    """Fill `rect` with the matrix of ARGB `colours`."""
    rgba = np.roll(
        colours.astype(">u4", order="C").view(np.uint8).reshape(*colours.shape, 4), -1, axis=2
    )
    # Upsample, since viewers of exported figures would blur an image with one pixel per tile.
    for axis, length in enumerate(colours.shape):
        rgba = rgba.repeat(max(1, 600 // length) if length > 1 else 1, axis)
    image = pg.ImageItem(rgba, axisOrder="row-major", levels=None, autoLevels=False)
    image.setRect(rect)
    plot.add_item(image)


def add_tiles(plot: Plot, fractions: Array, texts: Array | None = None) -> None:
    """Draw the matrix `fractions`, with values in [0, 1], as a heat map labelled with `texts`.

    Tile (row, column) covers the unit square at x = column, y = row, with row 0 at the top. NaN
    tiles are transparent.
    """
    shown = fractions[:, :: 1 + fractions.shape[1] // _MAX_IMAGE_COLUMNS]
    colours = np.where(np.isnan(shown), np.uint32(0), apply_colour_map(shown, plot.colour_map_name))
    add_colour_image(plot, colours, QRectF(0, 0, fractions.shape[1], fractions.shape[0]))
    plot.view_box.invertY(True)
    plot.set_default_range((0, fractions.shape[1]), (0, fractions.shape[0]), padding=0)
    if texts is not None and len(label_indices := np.argwhere(texts != "")) <= _MAX_TILE_LABELS:
        text_colours, is_light_tile = (QColor("white"), QColor("black")), is_light(colours)
        plot.add_item(
            TileLabels(
                {
                    (row, column): (
                        texts[row, column],
                        text_colours[int(is_light_tile[row, column])],
                    )
                    for row, column in label_indices.tolist()
                }
            )
        )


def get_tile_at(position: QPointF, shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the (row, column) at `position`, or None if it is outside a grid of `shape`."""
    row, column = int(np.floor(position.y())), int(np.floor(position.x()))
    return (row, column) if 0 <= row < shape[0] and 0 <= column < shape[1] else None


def get_tile_slices(brush: QPolygonF) -> tuple[slice, slice]:
    """Return the row and column slices of the tiles that the bounding box of `brush` touches."""
    box = brush.boundingRect()
    return tuple(  # type: ignore[return-value]
        slice(max(0, int(np.floor(low))), max(0, int(np.floor(high)) + 1))
        for low, high in ((box.top(), box.bottom()), (box.left(), box.right()))
    )


class SelectionBars(pg.BarGraphItem):
    """Bars, in the accent colour by default, that show the selected fraction of a tile or a bar."""

    def __init__(self, plot: Plot, colour_token: str = "accent") -> None:
        super().__init__(
            x0=[],
            y0=[],
            width=[],
            height=[],
            pen=pg.mkPen(None),
            brush=plot.get_colour(colour_token),
        )
        self.setZValue(5)
        plot.add_item(self)

    def set_bars(
        self, x: Array, y: Array | float, width: Array | float, height: Array | float
    ) -> None:
        """Replace the bars. The arguments are broadcast together, and empty bars are omitted."""
        x, y, width, height = np.broadcast_arrays(x, y, width, height)
        is_visible = (width != 0) & (height != 0)
        self.setOpts(
            x0=x[is_visible], y0=y[is_visible], width=width[is_visible], height=height[is_visible]
        )
