"""Scatter plot of one UMAP."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF
from PySide6.QtGui import QPolygonF
from PySide6.QtWidgets import QMenu

from moc_gui.analysis import columns, quality
from moc_gui.analysis.embeddings import Embedding
from moc_gui.analysis.imported import ImportedEmbedding
from moc_gui.data import Array, Column, Labels, Points
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.point_cloud import MAX_OUTLINED_POINTS, PointCloud, compute_bounds
from moc_gui.qt.plots.screen_items import PointLabels
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.style.colours import THEME_COLOUR_MAPS, apply_colour_map, blend_colours
from moc_gui.qt.style.render_style import get_render_style
from moc_gui.qt.views.clusters.tree_actions import TreeActions
from moc_gui.qt.views.embedding.facets import FacetFrames, Facets
from moc_gui.qt.views.embedding.label_anchors import LabelAnchors, compute_label_anchors
from moc_gui.qt.views.embedding.point_colours import PointColours

_MAX_CHANGE_MARKS = 500
"""More would overlap, and slow a slider."""


class UmapPlot(Plot):
    """Cells in a 2D embedding, with group labels, facets, brushing and tooltips."""

    def __init__(self, state: AppState, name: str) -> None:
        self.points: Points | None = None
        self.point_colours: PointColours | None = None
        self.cloud: PointCloud | None = None
        self.group_labels: PointLabels | None = None
        self.facets: Facets | None = None
        self.caption = ""
        self.embedding: Embedding | ImportedEmbedding | None = None
        """The embedding whose UMAP is shown, or None while a preview is shown."""
        self.change_marks: list[pg.ScatterPlotItem] = []
        self._facet_labels: Labels | None = None
        self._anchor_cache: tuple[Column, LabelAnchors | None] | None = None
        self._bounds = np.zeros(2), np.ones(2)
        self._restore_selection: Callable[[], None] = lambda: None
        """Revert the last click, since a double click begins with one."""
        super().__init__(state, name, "lasso", zoomable=True)
        self.view_box.setAspectLocked(True)
        self.tooltip_provider = self._get_tooltip
        self.extend_menu = self._extend_menu
        self.brushed.connect(self._on_brushed)
        self.clicked.connect(self._on_plot_clicked)
        self.double_clicked.connect(lambda _: self._restore_selection())
        self.root_item.geometryChanged.connect(self._refit_facets)
        state.selection.changed.connect(self._update_selection)
        state.selection.marks_changed.connect(self._update_change_marks)
        self.draw_items(self._draw_plot)

    def set_points(self, points: Points | None) -> None:
        if points is not self.points:
            self.points, self._anchor_cache = points, None
            if points is None:
                self._restore_selection = lambda: None
            else:
                self._bounds = compute_bounds(points)
            self._update_layout()

    def set_facet_labels(self, facet_labels: Labels | None) -> None:
        if facet_labels != self._facet_labels:
            self._facet_labels = facet_labels
            self._update_layout()

    def set_point_colours(self, point_colours: PointColours | None) -> None:
        self.point_colours = point_colours
        self.redraw()

    def set_caption(self, caption: str) -> None:
        if caption != self.caption:
            self.caption = caption
            self.set_titles(caption)

    @property
    def description(self) -> str:
        channels = self.point_colours.get_channels() if self.point_colours else []
        colouring_titles = " and ".join(channel.title for channel in channels)
        return f"Map of the cells: {self.caption}, coloured by {colouring_titles}" + (
            f", split by {self.state.appearance.split_by}" if self.facets else ""
        )

    def get_preferred_height(self, width: float) -> float:
        x_span, y_span = (self._bounds[1] - self._bounds[0]).clip(1e-6)
        facet_count = len(self.facets.names) if self.facets else 1
        column_count = np.ceil(np.sqrt(facet_count))
        facet_height = (width - 20) / column_count * np.clip(y_span / x_span, 0.6, 1.2) + 14 * (
            facet_count > 1
        )
        return float(
            np.ceil(facet_count / column_count) * facet_height
            + 35
            + 18 * bool(self.colour_bar.texts[0])
        )

    def _update_layout(self) -> None:
        self.facets = None
        if self.points is not None:
            if self._facet_labels:
                available_rect = self.root_item.rect().adjusted(0, 40, -8, 0)
                self.facets = Facets.from_labels(self._facet_labels, self.points, available_rect)
            lower_corner, upper_corner = self.facets.get_bounds() if self.facets else self._bounds
            x_range, y_range = np.column_stack([lower_corner, upper_corner]).tolist()
            self.set_default_range(x_range, y_range, padding=0.01 if self.facets else 0.04)
        self.redraw()

    def _refit_facets(self) -> None:
        if self.facets:
            self._update_layout()

    def _draw_plot(self) -> None:
        is_figure = get_render_style().is_figure  # Only figures have axis titles.
        axis_name = "UMAP" if self.embedding else "Component"
        if isinstance(self.embedding, ImportedEmbedding):
            axis_name = self.embedding.method
        self.set_titles(
            self.caption, *(f"{axis_name} {axis_number}" * is_figure for axis_number in (1, 2))
        )
        for axis in (self.left_axis, self.bottom_axis):
            axis.set_shown(is_figure)
            axis.set_tick_labels([])
        self.cloud, self.group_labels, self.legend_entries = None, None, ()
        self.colour_bar.clear()
        if (points := self.points) is None:
            return
        point_colours, facets = self.point_colours, self.facets
        order = point_colours.draw_order if point_colours else np.arange(len(points))
        self.cloud = PointCloud(
            facets.translate_points(points) if facets else points,
            self._prepare_point_colours(points),
            order,
        )
        self.cloud.outline_colour = self.get_colour("text")
        # Numeric values, such as a marker's expression, must stay visible outside the selection.
        self.greys_unselected = point_colours is None or not point_colours.is_numeric
        if self.greys_unselected:
            self.cloud.unselected_colour = self.get_colour("faint")
        if facets:
            self._add_facet_items(facets, points)
        self.add_item(self.cloud)
        self._update_selection()
        self._update_change_marks()

    def _update_change_marks(self) -> None:
        """Mark the cells that entered the followed rare group by +, and those that left by ×."""
        while self.change_marks:
            self.view_box.removeItem(self.change_marks.pop())
        selection = self.state.selection
        for cells, symbol, token in (
            (selection.entered_cells, "+", "entered"),
            (selection.left_cells, "x", "left"),
        ):
            if len(cells) and self.cloud:
                positions = self.cloud.get_positions(cells[:: 1 + len(cells) // _MAX_CHANGE_MARKS])
                marks = pg.ScatterPlotItem(
                    pos=positions, symbol=symbol, size=9, pen=None, brush=self.get_colour(token)
                )
                self.add_item(marks)
                self.change_marks.append(marks)

    def _prepare_point_colours(self, points: Points) -> Array:
        """Return each cell's ARGB colour, and set up the matching legend or colour bar."""
        point_colours, default_colour = (
            self.point_colours,
            np.uint32(self.get_colour("border").rgba()),
        )
        if point_colours is None:
            return np.full(len(points), default_colour)
        if isinstance(labels := point_colours.column, Labels):
            palette = self.state.appearance.palette.get_colours(point_colours.title, labels)
            self.legend_entries = list(zip(labels.names, palette, strict=True))
            self._add_group_labels(labels, points)
            return np.r_[palette, default_colour].take(labels.codes)
        if other := point_colours.blended_with:
            legend_colours = blend_colours(
                np.array([1, 0, 1]), np.array([0, 1, 1]), self.theme_name
            )
            self.legend_entries = list(
                zip((point_colours.title, other.title, "both"), legend_colours, strict=True)
            )
            self.colour_bar.show_legend(self.legend_entries)
            return blend_colours(
                point_colours.normalised_values, other.normalised_values, self.theme_name
            )
        normalised_values, colour_map = (
            point_colours.normalised_values,
            THEME_COLOUR_MAPS[self.theme_name],
        )
        self.colour_bar.show_colour_map(
            point_colours.title, point_colours.vmin, point_colours.vmax, colour_map
        )
        return np.where(
            np.isnan(normalised_values),
            np.uint32(self._get_background_colour()),
            apply_colour_map(normalised_values, colour_map),
        )

    def _get_background_colour(self) -> int:
        """Return the colour of missing and background cells, fainter than a value of zero."""
        return self.get_colour("window").rgba()

    def _add_facet_items(self, facets: Facets, points: Points) -> None:
        # With a numeric colouring, background points would look like zeros.
        if not (self.point_colours and self.point_colours.is_numeric):
            positions = facets.get_background_points(points)
            background_cloud = PointCloud(
                positions,
                np.full(len(positions), self._get_background_colour()),
                np.arange(len(positions)),
            )
            background_cloud.size_reference = self.cloud
            self.add_item(background_cloud)
        frames = FacetFrames(facets, self.get_colour("text"), self.get_colour("faint"))
        self.add_item(frames)

    def _add_group_labels(self, labels: Labels, points: Points) -> None:
        """Label the groups on the plot, or in a legend if they are intermixed or faceted."""
        if not self._anchor_cache or self._anchor_cache[0] != labels:
            self._anchor_cache = labels, compute_label_anchors(labels, points)
        if (anchors := self._anchor_cache[1]) is None or self.facets:
            self.colour_bar.show_legend(self.legend_entries)
            return
        names, colours = zip(
            *(self.legend_entries[group] for group in anchors.group_indices), strict=True
        )
        text_colour, halo_colour = self.get_colour("text"), self.get_colour("canvas")
        self.group_labels = PointLabels(
            names, anchors.positions, text_colour, halo_colour, anchors.radii, colours
        )
        self.add_item(self.group_labels)

    def _update_selection(self) -> None:
        selection = self.state.selection
        if self.cloud:
            self.cloud.set_selection(selection.mask if selection.count else None)
        if self.group_labels:  # Labels avoid whole groups, but could cover a small selection.
            is_small_selection = (
                0 < selection.count <= MAX_OUTLINED_POINTS
                and selection.name not in self.group_labels.labels
            )
            self.group_labels.setOpacity(0.35 if is_small_selection else 1)

    def _on_brushed(self, polygon: QPolygonF, modifiers: Modifiers, final: bool) -> None:
        if self.cloud:
            self.state.selection.select_cells(
                self.cloud.find_points_in(polygon), modifiers, final=final
            )

    def _on_plot_clicked(self, position: QPointF, modifiers: Modifiers) -> None:
        """Select the clicked cell, or its whole group if coloured by a labelling.

        A click on empty space clears the selection.
        """
        selection = self.state.selection
        self._restore_selection = partial(
            selection.select_cells, selection.mask, name=selection.name
        )
        cell = self.cloud.find_nearest_point(position) if self.cloud else None
        if cell is None:
            selection.select_cells(np.zeros(0, int), modifiers)
        elif self.point_colours and isinstance(labels := self.point_colours.column, Labels):
            name = self.point_colours.format_value(cell)
            selection.select_cells(labels.codes == labels.codes[cell], modifiers, name=name)
        else:
            selection.select_cells(np.array([cell]), modifiers)

    def _extend_menu(self, menu: QMenu, position: QPointF) -> None:
        cell = self.cloud.find_nearest_point(position) if self.cloud else None
        clusters = columns.peek_labelling(self.state.context, columns.CLUSTER)
        if cell is not None and clusters and clusters.codes[cell] >= 0:
            name = clusters.names[clusters.codes[cell]]
            if actions := TreeActions.from_name(self.state, columns.CLUSTER, name):
                actions.populate_menu(menu, self)

    def _get_tooltip(self, position: QPointF) -> str:
        if not self.cloud or (cell := self.cloud.find_nearest_point(position)) is None:
            return ""
        lines = [self.state.project.workspace.cells.ids[cell]]
        if self.point_colours:
            lines += [
                f"{channel.title}: {channel.format_value(cell)}"
                for channel in self.point_colours.get_channels()
            ]
        return "\n".join(
            lines
            + _format_cell_summary(
                self.state.context, cell, self.point_colours.title if self.point_colours else ""
            )
        )


def _format_cell_summary(context: StepContext, cell: int, excluded_name: str) -> list[str]:
    samples = quality.get_samples.peek(context)
    labellings = {
        "cluster": columns.peek_column(context, columns.CLUSTER),
        **context.config.annotations,
        "sample": samples if samples and len(samples.names) > 1 else None,
    }
    return [
        f"{name}: {labels.names[labels.codes[cell]]}"
        for name, labels in labellings.items()
        if isinstance(labels, Labels) and name != excluded_name and labels.codes[cell] >= 0
    ]
