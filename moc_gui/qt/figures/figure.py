"""Layout of plots on a page of a given size, and rendering as PNG, SVG or PDF.

Lengths are in plot units, each a tenth of the font size. The font size therefore sets the scale of
the page, and lines, gaps and symbols stay in proportion to the text.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import ceil
from string import ascii_lowercase
from typing import Literal

import pyqtgraph as pg
from PySide6.QtCore import QBuffer, QIODevice, QMarginsF, QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import (
    QFont,
    QFontMetricsF,
    QImage,
    QPageSize,
    QPainter,
    QPdfWriter,
    QPen,
    QPicture,
)
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QAbstractGraphicsShapeItem, QGraphicsItem, QGraphicsLineItem

from moc_gui.qt.figures.legend import Legend
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.plot_decorations import FONT_SIZE_PX, get_plot_font
from moc_gui.qt.style.render_style import RenderStyle, get_render_style, use_render_style
from moc_gui.runtime.errors import InputError

FIGURE_FILE_FILTER = "PNG image (*.png);;SVG drawing (*.svg);;PDF (*.pdf)"
MM_PER_INCH, _POINTS_PER_INCH = 25.4, 72
_MAX_PIXELS = 100e6
"""Just enough for a full page of 183 × 247 mm at 1,200 dpi."""
_MIN_PLOT_SIZE = QSizeF(90, 70)
_MAX_LEGEND_FRACTION = 0.22
"""An automatic legend wider than this fraction of the page is placed below the plots."""
_MIN_PANEL_WIDTH, _MAX_COLUMNS = 190, 3
"""Limits of the automatic grid, which `FigureOptions.columns` overrides."""
_MARGIN, _PANEL_LETTER_WIDTH = 3, 10
_LINE_WIDTH_FACTOR = 0.8
_TITLE_FLAGS = Qt.AlignmentFlag.AlignHCenter | Qt.TextFlag.TextWordWrap


@dataclass(frozen=True)
class FigureOptions:
    """The size, typography and content of an exported figure."""

    width: float = 89
    """In millimetres. The default is one column of most journals."""
    height: float = 0
    """In millimetres; 0 uses the plots' preferred heights."""
    dpi: int = 600
    font: str = ""
    font_size: float = 7
    """In points."""
    dot_size: float = 1
    """The point diameter, as a multiple of the default."""
    title: str = ""
    columns: int = 0
    """The number of panel columns; 0 is automatic."""
    legend: Literal["auto", "right", "below", "none"] = "auto"
    names: bool = True
    """Whether to label clusters and genes among the points."""
    captions: bool = True
    letters: bool = True
    """Whether to mark multiple panels with a, b, c."""
    selection: bool = False
    """Whether to show the cell selection."""
    theme: str = "light"
    scale: str = ""
    """A key of `COLOUR_MAPS` that overrides each plot's colour map, or empty."""

    @property
    def units_per_mm(self) -> float:
        return FONT_SIZE_PX / self.font_size * _POINTS_PER_INCH / MM_PER_INCH


@dataclass(frozen=True)
class FigurePanel:
    plot: Plot
    caption: str = ""
    """If not empty, it replaces the plot's title."""


def render_figure(panels: Sequence[FigurePanel], options: FigureOptions, suffix: str) -> bytes:
    """Render `panels`, and return the file contents in the format of `suffix`.

    Raise `InputError` if `suffix` is not .png, .svg or .pdf, or if the size in `options` is too
    small for the panels or too large for a PNG.
    """
    buffer = QBuffer()
    buffer.open(QIODevice.OpenModeFlag.WriteOnly)
    with lay_out_page(panels, options) as page:
        match suffix.lower():
            case ".png":
                return encode_png(page.render_image(options.dpi))
            case ".svg":
                page.write_svg(buffer)
            case ".pdf":
                page.write_pdf(buffer)
            case _:
                raise InputError(f"Unsupported figure suffix “{suffix}”. Use .png, .svg or .pdf.")
    return bytes(buffer.data().data())


def encode_png(image: QImage) -> bytes:
    """Compress `image`. Unlike rendering, this may run outside the GUI thread."""
    buffer = QBuffer()
    image.save(buffer, "PNG")  # type: ignore[call-overload]
    return bytes(buffer.data().data())


@contextmanager
def lay_out_page(panels: Sequence[FigurePanel], options: FigureOptions) -> Iterator[Page]:
    """Yield a `Page` of the window's plots, and restore their style and geometry on exit."""
    style = RenderStyle(
        True, options.theme, options.font, options.scale, options.dot_size, options.names
    )
    zoomed_ranges = [panel.plot.zoomed_range for panel in panels]
    with ExitStack() as cleanup:
        for panel, zoomed_range in zip(panels, zoomed_ranges, strict=True):
            cleanup.callback(
                _redraw_with_geometry, panel.plot, panel.plot.root_item.geometry(), zoomed_range
            )
            cleanup.callback(panel.plot.redraw)
        cleanup.enter_context(use_render_style(style))
        if not options.selection:
            cleanup.enter_context(panels[0].plot.state.selection.suppress())
        yield Page(panels, zoomed_ranges, options)


class Page:
    """The layout of a figure's title, panels and legend. Create it with `lay_out_page`."""

    def __init__(
        self,
        panels: Sequence[FigurePanel],
        zoomed_ranges: Sequence[QRectF | None],
        options: FigureOptions,
    ) -> None:
        self.panels, self.zoomed_ranges, self.options = panels, zoomed_ranges, options
        self.omitted_label_count = 0
        """The number of axis labels omitted for lack of space. Valid after painting."""
        plots = [panel.plot for panel in panels]
        for plot in plots:
            plot.redraw()  # Update the legend entries, whose colours may depend on the theme.
        self.background_colour, self.text_colour = (
            plots[0].get_colour("canvas"),
            plots[0].get_colour("text"),
        )
        has_letters = options.letters and 1 < len(panels) <= len(ascii_lowercase)
        self.letters = list(ascii_lowercase[: len(panels)]) if has_letters else [""] * len(panels)
        entries_per_plot = [self._get_legend_entries(plot) for plot in plots]
        legend = Legend.from_plot_entries(entries_per_plot, self.letters)
        width = options.width * options.units_per_mm - 2 * _MARGIN
        title_bounds = QFontMetricsF(_get_title_font()).boundingRect(
            QRectF(0, 0, width, 0), _TITLE_FLAGS, options.title
        )
        self.title_rect = QRectF(
            _MARGIN, _MARGIN, width, title_bounds.height() + 3 if options.title else 0
        )
        if not self._lay_out_panels(legend, legend_on_right=options.legend != "below"):
            self._lay_out_panels(legend, legend_on_right=False)
        self.size = QSizeF(
            width + 2 * _MARGIN, self.legend_rect.united(self.panel_rects[-1]).bottom() + _MARGIN
        )
        self.size_mm = self.size / options.units_per_mm
        min_size = _MIN_PLOT_SIZE
        if any(
            rect.width() < min_size.width() or rect.height() < min_size.height()
            for rect in self.panel_rects
        ):
            raise InputError(
                f"The plots do not fit in {self.size_mm.width():.0f} × "
                f"{self.size_mm.height():.0f} mm with a {options.font_size:g} pt font. "
                "Make the figure larger or the font smaller, or omit the legend."
            )

    def render_image(self, dpi: float) -> QImage:
        size_px = (self.size_mm * (dpi / MM_PER_INCH)).toSize()
        if size_px.width() * size_px.height() > _MAX_PIXELS:
            raise InputError(
                f"An image of {size_px.width():,} × {size_px.height():,} pixels exceeds the limit "
                "of 100 million pixels. Lower the resolution or the size."
            )
        image = QImage(size_px, QImage.Format.Format_RGB32)
        image.fill(self.background_colour)
        with QPainter(image) as painter:
            self._paint(painter, size_px.width() / self.size.width(), dpi)
        for set_density in (image.setDotsPerMeterX, image.setDotsPerMeterY):
            set_density(round(1000 * dpi / MM_PER_INCH))
        return image

    def write_svg(self, buffer: QBuffer) -> None:
        generator = QSvgGenerator()
        generator.setOutputDevice(buffer)
        generator.setTitle(self.options.title)
        generator.setResolution(_get_screen_dpi())
        generator.setViewBox(QRectF(QPointF(), self.size))
        with QPainter(generator) as painter:
            self._paint(painter, 1, self.options.dpi)
        # QSvgGenerator accepts a size only in whole pixels, so insert it in millimetres.
        opening_tag = (
            f'<svg width="{self.size_mm.width():g}mm" height="{self.size_mm.height():g}mm"'
        )
        buffer.close()
        buffer.setData(bytes(buffer.data().data()).replace(b"<svg", opening_tag.encode(), 1))

    def write_pdf(self, buffer: QBuffer) -> None:
        pdf = QPdfWriter(buffer)
        pdf.setTitle(self.options.title)
        pdf.setResolution(_get_screen_dpi())
        exact_match = QPageSize.SizeMatchPolicy.ExactMatch
        pdf.setPageSize(QPageSize(self.size_mm, QPageSize.Unit.Millimeter, "", exact_match))
        pdf.setPageMargins(QMarginsF())
        scale = pdf.resolution() / MM_PER_INCH / self.options.units_per_mm
        with QPainter(pdf) as painter:
            painter.setRenderHint(QPainter.RenderHint.LosslessImageRendering)
            self._paint(painter, scale, self.options.dpi)

    def _get_legend_entries(self, plot: Plot) -> list[tuple[str, int]]:
        if self.options.legend == "none":
            return []
        has_grey_cells = plot.greys_unselected and plot.state.selection.count > 0
        return [
            *plot.legend_entries,
            *[("not selected", plot.get_colour("faint").rgba())] * has_grey_cells,
        ]

    def _lay_out_panels(self, legend: Legend, *, legend_on_right: bool) -> bool:
        """Compute the panel and legend rectangles, and return whether the legend fits that side."""
        options, top, width = self.options, self.title_rect.bottom(), self.title_rect.width()
        fixed_height = options.height and options.height * options.units_per_mm - top - _MARGIN
        if legend_on_right:
            self.legend = legend.fit_to_height(
                fixed_height or sum(self._compute_grid((1 - _MAX_LEGEND_FRACTION) * width)[1])
            )
            legend_size = QSizeF(self.legend.get_size().width(), 0)
        else:
            self.legend = legend.fit_to_width(width)
            legend_size = QSizeF(0, self.legend.get_size().height() + _MARGIN)
        column_count, row_heights = self._compute_grid(width - legend_size.width())
        total_height = (
            fixed_height - legend_size.height()
            if fixed_height
            else max(sum(row_heights), self.legend.get_size().height())
        )
        row_heights = [height * total_height / sum(row_heights) for height in row_heights]
        panel_width = (width - legend_size.width()) / column_count
        self.panel_rects = [
            QRectF(
                _MARGIN + column * panel_width,
                top + sum(row_heights[:row]),
                panel_width,
                row_heights[row],
            )
            for row, column in (divmod(index, column_count) for index in range(len(self.panels)))
        ]
        self.legend_rect = (
            QRectF(_MARGIN + column_count * panel_width, top, legend_size.width(), total_height)
            if legend_on_right
            else QRectF(_MARGIN, top + total_height, width, legend_size.height())
        )
        return options.legend == "right" or legend_size.width() <= _MAX_LEGEND_FRACTION * width

    def _compute_grid(self, width: float) -> tuple[int, list[float]]:
        """Return the number of columns for `width`, and the preferred height of each row."""
        panel_count = len(self.panels)
        row_count = ceil(panel_count / min(_MAX_COLUMNS, max(1, int(width / _MIN_PANEL_WIDTH))))
        column_count = min(panel_count, self.options.columns or ceil(panel_count / row_count))
        panel_heights = [
            panel.plot.get_preferred_height(width / column_count) for panel in self.panels
        ]
        return column_count, [
            max(panel_heights[start : start + column_count])
            for start in range(0, panel_count, column_count)
        ]

    def _paint(self, painter: QPainter, scale: float, dpi: float) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.scale(scale, scale)
        painter.fillRect(QRectF(QPointF(), self.size), self.background_colour)
        pixels_per_unit = dpi / MM_PER_INCH / self.options.units_per_mm
        with use_render_style(replace(get_render_style(), pixels_per_unit=pixels_per_unit)):
            for index in range(len(self.panels)):
                self._paint_panel(painter, index, scale)
        painter.setFont(_get_title_font())
        painter.setPen(self.text_colour)
        painter.drawText(self.title_rect, _TITLE_FLAGS, self.options.title)
        for letter, rect in zip(self.letters, self.panel_rects, strict=True):
            painter.drawText(rect.topLeft() + QPointF(0, FONT_SIZE_PX + 2), letter)
        self.legend.paint(painter, self.legend_rect, self.text_colour)

    def _paint_panel(self, painter: QPainter, index: int, scale: float) -> None:
        plot, caption = self.panels[index].plot, self.panels[index].caption
        target = self.panel_rects[index].adjusted(
            _PANEL_LETTER_WIDTH * bool(self.letters[index]), 0, 0, 0
        )
        source = QRectF(QPointF(), target.size())
        _redraw_with_geometry(plot, source, self.zoomed_ranges[index])
        plot.title_item.set_text(
            (caption or plot.title_item.text) * self.options.captions, self.text_colour
        )
        # The figure's legend already shows these entries.
        if plot.legend_entries and plot.colour_bar.legend_entries:
            plot.colour_bar.clear()
        scene, dummy_image = plot.scene(), QImage(1, 1, QImage.Format.Format_RGB32)
        # An axis measures its tick labels only when it is painted, so paint off screen first.
        with (
            use_render_style(replace(get_render_style(), pixels_per_unit=0)),
            QPainter(dummy_image) as dummy_painter,
        ):
            for _ in range(2):
                _activate_layout(plot)
                scene.render(dummy_painter, source, source)
        _activate_layout(plot)
        with _scale_cosmetic_pens(scene.items(), scale):
            painter.save()
            scene.render(painter, target, source)
            painter.restore()
        axes = plot.left_axis, plot.bottom_axis
        self.omitted_label_count += sum(
            axis.omitted_label_count for axis in axes if axis.isVisible()
        )


def _get_screen_dpi() -> int:
    """Return the DPI of `QPicture`. Qt rescales pyqtgraph's axes and bars at any other DPI."""
    return QPicture().logicalDpiX()


def _get_title_font() -> QFont:
    font = get_plot_font(bold=True)
    font.setPixelSize(FONT_SIZE_PX + 2)
    return font


def _activate_layout(plot: Plot) -> None:
    plot.grid.invalidate()
    plot.grid.activate()
    plot.scene().prepareForPaint()


def _redraw_with_geometry(plot: Plot, geometry: QRectF, zoomed_range: QRectF | None) -> None:
    """Resize and redraw `plot`, which must have been drawn in the current style already."""
    _activate_layout(plot)  # The previous style's margins must not impose a minimum size.
    plot.root_item.setGeometry(geometry)
    plot.redraw()
    _activate_layout(plot)
    plot.reset_zoom()
    if zoomed_range and all(plot.view_box.mouseEnabled()):
        plot.view_box.setRange(zoomed_range, padding=0)
    elif zoomed_range:
        plot.view_box.setXRange(zoomed_range.left(), zoomed_range.right(), padding=0)


@contextmanager
def _scale_cosmetic_pens(items: Sequence[QGraphicsItem], scale: float) -> Iterator[None]:
    """Temporarily scale lines and symbols, which pyqtgraph sizes in device pixels.

    Unscaled, they would be hairlines at 600 dpi.
    """
    with ExitStack() as cleanup:
        for item in items:
            if isinstance(item, pg.GraphicsItem):
                item.setExportMode(True, {"antialias": True, "resolutionScale": scale})
                cleanup.callback(item.setExportMode, False)
            if (pen := _get_pen(item)) and pen.isCosmetic():
                scaled_pen = QPen(pen)
                scaled_pen.setWidthF(max(1, pen.widthF()) * _LINE_WIDTH_FACTOR * scale)
                item.setPen(scaled_pen)  # type: ignore[attr-defined]
                cleanup.callback(item.setPen, pen)  # type: ignore[attr-defined]
        yield


def _get_pen(item: QGraphicsItem) -> QPen | None:
    if isinstance(item, pg.AxisItem | QAbstractGraphicsShapeItem | QGraphicsLineItem):
        return item.pen()
    if isinstance(item, pg.InfiniteLine):
        return item.pen
    return item.opts["pen"] if isinstance(item, pg.PlotCurveItem) else None
