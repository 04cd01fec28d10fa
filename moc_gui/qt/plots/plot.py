"""The base plot widget, with theming, brushing, tooltips and export."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QContextMenuEvent, QMouseEvent, QPolygonF
from PySide6.QtWidgets import (
    QGraphicsGridLayout,
    QGraphicsItem,
    QGraphicsPathItem,
    QGraphicsPolygonItem,
    QMenu,
    QSizePolicy,
    QStackedWidget,
    QToolTip,
    QWidget,
)

from moc_gui.data import Array
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import format_tooltip
from moc_gui.qt.controls.table import save_table
from moc_gui.qt.plots.plot_decorations import (
    ColourBar,
    LabelAxis,
    LegendEntries,
    PlotTitle,
    get_plot_font,
)
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.colours import THEME_COLOUR_MAPS
from moc_gui.qt.style.render_style import get_render_style
from moc_gui.qt.style.theme import theme

type DragTool = Literal["pan", "lasso", "box", "span", "none"]
_DEFAULT_ASPECT_RATIO, _MAX_DEFAULT_HEIGHT = 0.7, 300
_TICK_LABEL_HEIGHT, _AXIS_MARGINS, _ROTATED_LABELS_HEIGHT = 11, 60, 45


class _BrushViewBox(pg.ViewBox):
    """A view box in which the left button brushes, the middle one pans, and the wheel zooms."""

    def __init__(self) -> None:
        super().__init__(enableMenu=False, defaultPadding=0.03)
        self.plot: Plot
        self._drag_points: list[QPointF] = []
        self._outline = QGraphicsPolygonItem()
        self._outline.setZValue(1e6)
        self._outline.setParentItem(self.childGroup)

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        tool = self.plot.tool
        if tool == "pan" or event.button() != Qt.MouseButton.LeftButton:
            if event.button() != Qt.MouseButton.RightButton:
                super().mouseDragEvent(event, axis)
            return
        event.accept()
        if tool == "none":
            return
        start, current = self.mapToView(event.buttonDownPos()), self.mapToView(event.pos())
        self._drag_points = [start, current] if event.isStart() else [*self._drag_points, current]
        box = QRectF(start, current).normalized()
        if tool == "span":
            box.setTop(self.viewRect().top())
            box.setBottom(self.viewRect().bottom())
        shape = QPolygonF(self._drag_points) if tool == "lasso" else QPolygonF(box)
        fill = theme.get_colour("accent")
        self._outline.setPen(pg.mkPen(fill))
        fill.setAlpha(36)
        self._outline.setBrush(fill)
        self._outline.setPolygon(QPolygonF() if event.isFinish() else shape)
        self.plot.brushed.emit(shape, event.modifiers(), event.isFinish())


class Plot(pg.GraphicsView):
    """A pyqtgraph plot that redraws itself when the theme or the palette changes.

    `name` identifies the plot in exported figures and tables, and `tool` sets what dragging with
    the left button does. Pass a callback that adds the items to `draw_items`.

    pyqtgraph's `PlotWidget` builds a menu of 45 widgets for each plot, even if it is disabled,
    which slows the launch. So `grid` lays the parts out instead::

        row 0    title
        row 1    (a subclass's annotations)
        row 2    left axis │ view box │ (a subclass's legend)
        row 3              │ bottom axis
        row 4    colour bar
    """

    brushed = Signal(object, object, bool)
    """The polygon in data coordinates, the keyboard modifiers, and whether the drag has ended."""
    clicked = Signal(object, object)
    """The position in data coordinates, and the keyboard modifiers."""
    double_clicked = Signal(object)
    redrawn = Signal()
    greys_unselected = False
    """Whether unselected cells are drawn in grey, which then needs a legend entry."""

    def __init__(
        self, state: AppState, name: str, tool: DragTool = "none", *, zoomable: bool = False
    ) -> None:
        super().__init__()
        view_box = _BrushViewBox()
        self.state, self.figure_name, self.view_box, self.tool = state, name, view_box, tool
        view_box.plot = self
        view_box.setMouseEnabled(zoomable, zoomable)
        view_box.disableAutoRange()
        self.tooltip_provider: Callable[[QPointF], str] = lambda _: ""
        """Return the tooltip text for a position in data coordinates."""
        self.extend_menu: Callable[[QMenu, QPointF], None] = lambda menu, position: None
        """A hook that adds actions to the context menu, given a position in data coordinates."""
        self.legend_entries: LegendEntries = ()
        """The labels and colours for the legend of an exported figure."""
        self.table_provider: Callable[[], pd.DataFrame] | None = None
        """Return the plotted data for CSV export. None if the plot has no such table."""
        self.root_item = pg.GraphicsWidget()
        self.grid = QGraphicsGridLayout(self.root_item)
        self.left_axis, self.bottom_axis = LabelAxis("left"), LabelAxis("bottom")
        self.colour_bar, self.title_item = ColourBar(self.grid), PlotTitle(self.grid)
        self._build_layout()
        self._draw_callback: Callable[[], object] = lambda: None
        self._default_range: QRectF | None = None
        self.setAntialiasing(True)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(90, 70)
        # Use the scene's signal, since items such as symbols consume clicks before the view box.
        self.scene().sigMouseClicked.connect(self._on_scene_clicked)
        self.root_item.geometryChanged.connect(self._resize_decorations)
        theme.changed.connect(self.redraw)
        state.appearance.palette_changed.connect(self.redraw)
        self.redraw()

    def _build_layout(self) -> None:
        grid = self.grid
        grid.setContentsMargins(1, 1, 1, 1)
        grid.setSpacing(0)
        grid.addItem(self.view_box, 2, 1)
        for axis, cell in ((self.left_axis, (2, 0)), (self.bottom_axis, (3, 1))):
            axis.linkToView(self.view_box)
            axis.setZValue(0.5)  # Above images.
            grid.addItem(axis, *cell)
        grid.setRowStretchFactor(2, 1)
        grid.setColumnStretchFactor(1, 1)
        self.root_item.setContentsMargins(2, 2, 6, 2)
        self.setCentralItem(self.root_item)

    @property
    def theme_name(self) -> str:
        return get_render_style().theme or theme.name

    @property
    def colour_map_name(self) -> str:
        """The theme's colour map for continuous values, whose zero is close to the background."""
        return THEME_COLOUR_MAPS[self.theme_name]

    @property
    def description(self) -> str:
        """The plot's name and title, for plot lists and report captions."""
        name, title = self.figure_name, self.title_item.text
        return (
            name[:1].upper()
            + name[1:]
            + f": {title}" * (title.casefold() not in ("", name.casefold()))
        )

    @property
    def has_content(self) -> bool:
        return self._default_range is not None and bool(self.view_box.addedItems)

    @property
    def zoomed_range(self) -> QRectF | None:
        """The range that the user has zoomed or panned to, or None for the default range."""
        visible_range = self.view_box.targetRect()
        return (
            visible_range
            if any(self.view_box.mouseEnabled()) and visible_range != self._default_range
            else None
        )

    def get_preferred_height(self, width: float) -> float:
        """Return the figure height for `width` that leaves one line per label of the left axis."""
        rotated_labels_height = _ROTATED_LABELS_HEIGHT * self.bottom_axis.should_rotate(
            width - _AXIS_MARGINS
        )
        min_height = _TICK_LABEL_HEIGHT * len(self.left_axis.tick_labels) + _AXIS_MARGINS
        return (
            max(min(_DEFAULT_ASPECT_RATIO * width, _MAX_DEFAULT_HEIGHT), min_height)
            + rotated_labels_height
        )

    def get_colour(self, token: str) -> QColor:
        """Return the colour of `token` in the theme that the plot is being rendered in."""
        return theme.get_colour(token, self.theme_name)

    def draw_items(self, draw_callback: Callable[[], object]) -> None:
        """Redraw with `draw_callback`, which adds the items and is rerun on every `redraw`."""
        self._draw_callback = draw_callback
        self.redraw()

    def redraw(self) -> None:
        """Clear the plot, apply the current style, and rerun the draw callback."""
        for item in list(self.view_box.addedItems):
            self.view_box.removeItem(item)
        self.setBackground(self.get_colour("canvas"))
        is_figure = get_render_style().is_figure
        for axis in (self.left_axis, self.bottom_axis):
            axis.setTickFont(get_plot_font())
            axis.label.setFont(get_plot_font())
            axis.setPen(self.get_colour("text" if is_figure else "border"))
            axis.setTextPen(self._get_axis_text_colour())
            axis.setTickDensity(0.7)
            axis.setStyle(maxTickLevel=1, tickLength=3 * is_figure, tickTextOffset=4)
        self._draw_callback()
        self.colour_bar.text_colour = self._get_axis_text_colour()
        if not is_figure:
            self.redrawn.emit()

    def _get_axis_text_colour(self) -> QColor:
        """Return the muted colour on screen, and the full-contrast text colour in a figure."""
        return self.get_colour("text" if get_render_style().is_figure else "muted")

    def _resize_decorations(self) -> None:
        for decoration in (self.title_item, self.left_axis, self.bottom_axis, self.colour_bar):
            decoration.update_size()

    def set_titles(self, top: str = "", bottom: str = "", left: str = "") -> None:
        self.title_item.set_text(top, self.get_colour("text"))
        self.bottom_axis.set_title(bottom)
        self.left_axis.set_title(left)

    def set_default_range(
        self, x: tuple[float, float], y: tuple[float, float], padding: float = 0.04
    ) -> None:
        """Show the range `x` by `y`, which a double click restores. `padding` is a fraction."""
        width, height = (x[1] - x[0]) or 1, (y[1] - y[0]) or 1
        margins = -padding * width, -padding * height, padding * width, padding * height
        self._default_range = QRectF(x[0], y[0], width, height).adjusted(*margins)
        self.reset_zoom()

    def reset_zoom(self) -> None:
        if self._default_range:
            self.view_box.setRange(self._default_range, padding=0)

    def add_item(self, item: QGraphicsItem) -> None:
        """Add `item` in data coordinates, until the next `redraw`."""
        self.view_box.addItem(item)

    def add_series(self, x: Array, y: Array, **style: object) -> None:
        """Add a line, symbols or both. `style` is passed to pyqtgraph's `PlotDataItem`."""
        self.add_item(pg.PlotDataItem(x, y, **style))

    def add_area(self, x: Array, y: Array, colour: int, *, outlined: bool = False) -> None:
        """Add a filled polygon with the vertices `x` and `y`."""
        fill_colour = QColor.fromRgba(int(colour))
        shape = QGraphicsPathItem(pg.arrayToQPath(x, y))
        shape.setBrush(fill_colour)
        shape.setPen(pg.mkPen(fill_colour if outlined else None))
        self.add_item(shape)

    def add_bars(self, colours: Iterable[int], **geometry: object) -> None:
        """Add one bar per colour. `geometry` is passed to pyqtgraph's `BarGraphItem`."""
        brushes = [QColor.fromRgba(int(colour)) for colour in colours]
        self.add_item(pg.BarGraphItem(brushes=brushes, pen=pg.mkPen(None), **geometry))

    def add_curve(self, x: Array, y: Array, colour: QColor) -> None:
        """Add a line with point markers, broken where `y` is NaN."""
        if np.isnan(y).all():
            return
        pen = pg.mkPen(colour, width=1.5)
        self.add_series(
            x,
            y,
            pen=pen,
            symbolBrush=colour,
            symbolPen=None,
            symbolSize=6,
            symbol="o",
            antialias=True,
            connect="finite",
        )

    def request_figure_export(self) -> None:
        self.state.requests.figure_requested.emit([self])

    def _on_scene_clicked(self, event: Any) -> None:
        is_in_view_box = self.view_box.sceneBoundingRect().contains(event.scenePos())
        if event.button() != Qt.MouseButton.LeftButton or not is_in_view_box:
            return
        if event.double():
            self.reset_zoom()
            self.double_clicked.emit(self.view_box.mapSceneToView(event.scenePos()))
        else:
            self.clicked.emit(self.view_box.mapSceneToView(event.scenePos()), event.modifiers())

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.extend_menu(menu, self.view_box.mapSceneToView(self.mapToScene(event.pos())))
        menu.addSeparator()
        menu.addAction("Save figure…", self.request_figure_export)
        if table_provider := self.table_provider:
            menu.addAction(
                "Save table as CSV…",
                lambda: save_table(self, self.state, self.figure_name, table_provider()),
            )
        if any(self.view_box.mouseEnabled()):
            menu.addAction("Reset zoom", self.reset_zoom)
        menu.popup(event.globalPos())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        position = self.mapToScene(event.position().toPoint())
        is_hovering = not event.buttons() and self.view_box.sceneBoundingRect().contains(position)
        text = self.tooltip_provider(self.view_box.mapSceneToView(position)) if is_hovering else ""
        QToolTip.showText(
            event.globalPosition().toPoint(),
            format_tooltip(text).replace("<qt>", "<p style='white-space:pre'>"),
            self,
        )

    def viewportEvent(self, event: QEvent) -> bool:
        # Qt's delayed tooltip is empty, and would hide the one that `mouseMoveEvent` shows.
        return event.type() == QEvent.Type.ToolTip or super().viewportEvent(event)


def find_ready_plots(window: QWidget) -> list[Plot]:
    """Return the plots in all tabs that show an up-to-date result, visible plots first."""
    plots = filter(_is_ready, window.findChildren(Plot))
    return sorted(plots, key=lambda plot: (not plot.isVisible(), plot.mapTo(window, QPoint()).y()))


def _is_ready(plot: Plot) -> bool:
    widget: QWidget | None = plot
    while widget is not None:
        is_tab = isinstance(widget.parentWidget(), QStackedWidget)
        is_async_view = isinstance(widget, AsyncView)
        if widget.isHidden() and not (is_tab or is_async_view):
            return False
        if isinstance(widget, AsyncView) and (widget.result is None or widget.is_stale):
            return False
        widget = widget.parentWidget()
    return plot.isEnabled() and plot.has_content
