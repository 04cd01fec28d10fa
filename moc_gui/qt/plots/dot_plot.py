"""A dot plot of features by groups, with a size legend and a colour bar."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPainter

from moc_gui.analysis import gene_lists, gene_names
from moc_gui.analysis.gene_lists import FeatureList
from moc_gui.data import Array, Feature, Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.plot_decorations import get_plot_font
from moc_gui.qt.plots.screen_items import ScreenSpaceItem
from moc_gui.qt.plots.tile_grid import get_tile_at
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.colours import apply_colour_map

_MAX_RADIUS = 9
_LEGEND_WIDTH, _LEGEND_AREAS = 54, (1.0, 0.5, 0.25, 0.1)
_FULL_SCALE_FRACTIONS = (0.2, 0.4, 1.0)
"""Candidate detection fractions for the largest dot. A peak is detected in few cells."""


@dataclass(frozen=True)
class DotPlotData:
    """The detection fraction and the mean of each feature in each group, as a long table."""

    features: tuple[Feature, ...]
    groups: Labels
    table: pd.DataFrame

    @classmethod
    def from_feature_list(
        cls, context: StepContext, feature_list: FeatureList, groups: Labels
    ) -> Self:
        return cls(
            feature_list.to_features(context),
            groups,
            gene_lists.build_dot_plot_table(context, feature_list, groups),
        )

    def get_matrix(self, column: str) -> Array:
        """Return `column` of the table with shape (n_features, n_groups)."""
        return self.table[column].to_numpy().reshape(len(self.features), -1)


class DotPlotWidget(Plot):
    """A dot plot in which area shows the detection fraction, and colour the relative mean."""

    def __init__(self, state: AppState, name: str) -> None:
        super().__init__(state, name)
        self._size_legend = _SizeLegend(self)
        self.tooltip_provider = self._get_tooltip
        self.clicked.connect(self._on_clicked)
        self.dots: DotPlotData | None = None
        self.features_on_x, self.full_scale_fraction = True, 1.0

    def show_dots(self, dots: DotPlotData, *, features_on_x: bool) -> None:
        self.dots, self.features_on_x, self.table_provider = (
            dots,
            features_on_x,
            lambda: dots.table,
        )
        fractions, means = dots.get_matrix("share"), dots.get_matrix("mean")
        self.full_scale_fraction = min(
            (limit for limit in _FULL_SCALE_FRACTIONS if limit >= fractions.max()), default=1.0
        )
        relative_means = means / means.max(axis=1, keepdims=True).clip(1e-12)
        row_labels, column_labels = (
            [gene_names.extract_symbol(feature.name) for feature in dots.features],
            list(dots.groups.names),
        )
        if features_on_x:
            fractions, relative_means, row_labels, column_labels = (
                fractions.T,
                relative_means.T,
                column_labels,
                row_labels,
            )

        def draw() -> None:
            colours = apply_colour_map(relative_means, self.colour_map_name)
            self.add_item(_DotsItem(self, fractions / self.full_scale_fraction, colours))
            self.view_box.invertY(True)
            self.set_default_range((0, len(column_labels)), (0, len(row_labels)), padding=0)
            self.bottom_axis.set_tick_labels(column_labels)
            self.left_axis.set_tick_labels(row_labels)
            self.colour_bar.show_colour_map("Mean / highest mean", 0, 1, self.colour_map_name)
            self._size_legend.update()

        self.draw_items(draw)

    def get_radius(self, relative_area: float) -> float:
        """Return the radius of a dot whose area is `relative_area` times that of the largest."""
        screen_rect, data_rect = self.view_box.rect(), self.view_box.viewRect()
        tile_size = min(
            screen_rect.width() / data_rect.width(), screen_rect.height() / data_rect.height()
        )
        return min(0.52 * tile_size, _MAX_RADIUS) * relative_area**0.5

    def _get_dot_at(self, position: QPointF) -> tuple[int, int] | None:
        """Return the (feature index, group index) at `position`, or None."""
        position = position.transposed() if self.features_on_x else position
        return get_tile_at(position, self.dots.get_matrix("share").shape) if self.dots else None

    def _on_clicked(self, position: QPointF, _: object) -> None:
        if self.dots and (dot := self._get_dot_at(position)):
            self.state.appearance.colour_by(self.dots.features[dot[0]])

    def _get_tooltip(self, position: QPointF) -> str:
        if not (dots := self.dots) or not (dot := self._get_dot_at(position)):
            return ""
        return (
            f"{dots.features[dot[0]].name} in {dots.groups.names[dot[1]]}\n"
            f"detected in {dots.get_matrix('share')[dot]:.0%}, "
            f"mean {dots.get_matrix('mean')[dot]:.2f}"
        )


class _DotsItem(ScreenSpaceItem):
    def __init__(self, plot: DotPlotWidget, relative_areas: Array, colours: Array) -> None:
        super().__init__()
        self.plot, self.relative_areas, self.colours = plot, relative_areas, colours

    def paint(self, painter: QPainter, *_: Any) -> None:
        to_screen, max_radius = self.use_screen_coordinates(painter)[0], self.plot.get_radius(1)
        painter.setPen(Qt.PenStyle.NoPen)
        for row, column in zip(*(self.relative_areas > 0.01).nonzero(), strict=True):
            radius = max_radius * float(self.relative_areas[row, column]) ** 0.5
            painter.setBrush(QColor.fromRgba(int(self.colours[row, column])))
            painter.drawEllipse(to_screen.map(QPointF(column + 0.5, row + 0.5)), radius, radius)


class _SizeLegend(pg.GraphicsWidget):
    def __init__(self, plot: DotPlotWidget) -> None:
        super().__init__()
        self.plot = plot
        self.setFixedWidth(_LEGEND_WIDTH)
        plot.grid.addItem(self, 2, 3)

    def paint(self, painter: QPainter, *_: Any) -> None:
        text_colour, line_height = (
            self.plot.colour_bar.text_colour,
            max(12, 2 * self.plot.get_radius(1) + 1),
        )
        painter.setFont(get_plot_font())
        painter.setPen(text_colour)
        painter.drawText(QPointF(6, 11), "Cells")
        painter.setBrush(text_colour)
        for index, relative_area in enumerate(_LEGEND_AREAS):
            centre, radius = (
                QPointF(13, 15 + (index + 0.5) * line_height),
                self.plot.get_radius(relative_area),
            )
            painter.setPen(Qt.PenStyle.NoPen)
            painter.drawEllipse(centre, radius, radius)
            painter.setPen(text_colour)
            painter.drawText(
                centre + QPointF(12, 3.5), f"{relative_area * self.plot.full_scale_fraction:.0%}"
            )
