"""Violin plot of one feature across groups, optionally split by a second labelling."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from PySide6.QtCore import QPointF

from moc_gui.analysis import columns
from moc_gui.analysis.feature_values import compute_expression
from moc_gui.analysis.interpretation import Contrast
from moc_gui.data import Array, Feature, Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.factories import STRETCH, ValueComboBox, create_label, create_row
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.markers.marker_query import MarkerQuery, MarkerQueryModel, MarkerQueryView
from moc_gui.runtime.errors import NotApplicableError

_GRID_SIZE, _SMOOTHING_SIGMA = 80, 2
"""Number of points at which densities are evaluated, and the Gaussian sigma in grid steps."""
_MAX_SPLIT_CATEGORIES = 12
_GROUP_WIDTH = 0.9


@dataclass(frozen=True)
class _ViolinData:
    feature: Feature
    grouping: tuple[str, Labels]
    """Name and labels of the labelling that supplies the colours of the groups that it contains."""
    groups: Labels
    split_by: str
    categories: Labels
    violin_indices: Array
    """Violin index of each cell, ordered by group and then by category; -1 for none."""
    value_grid: Array
    widths: Array
    """Densities, shape (n_violins, n_grid_points), each row scaled to a maximum of 1."""
    means: Array
    detection_rates: Array


class ViolinView(MarkerQueryView[_ViolinData]):
    """Violins of the feature that colours the UMAPs, or else of the top marker."""

    def __init__(self, state: AppState, query_model: MarkerQueryModel) -> None:
        super().__init__(state, query_model)
        self.plot = Plot(state, "violins")
        self.plot.tooltip_provider = self._get_tooltip
        self.plot.clicked.connect(self._on_plot_clicked)
        self.split_combo = ValueComboBox(
            "Give each group a violin for each value of this column.", min_characters=12
        )
        self.split_combo.activated.connect(self.invalidate)
        self.set_layouts(
            create_row(self.plot),
            create_row(STRETCH, create_label("Split by", "muted"), self.split_combo),
        )
        self._feature: Feature | None = None
        state.appearance.changed.connect(self._sync_feature)

    def _sync_feature(self) -> None:
        if self.state.appearance.feature != self._feature:
            self.invalidate()

    def create_query_job(self, query: MarkerQuery) -> Callable[[StepContext], _ViolinData]:
        self.split_combo.set_options(
            [
                ("nothing", ""),
                *((name, name) for name in columns.list_labellings(self.state.context)),
            ]
        )
        feature, split_by = self.state.appearance.feature, self.split_combo.value
        self._feature = feature
        return lambda context: _compute_violins(
            context, query, feature or _get_top_marker(context, query), split_by
        )

    def show_result(self, result: _ViolinData) -> None:
        plot, category_count = self.plot, len(result.categories.names)
        group_indices, category_indices = np.divmod(np.arange(len(result.widths)), category_count)
        violin_width = _GROUP_WIDTH / category_count
        centres = group_indices + 0.5 + violin_width * (category_indices - (category_count - 1) / 2)

        def draw_plot() -> None:
            unit = (
                "measured, log-normalised"
                if result.feature.modality == "atac"
                else "log-normalised"
            )
            plot.set_titles(result.feature.name, left=unit)
            colours = self._get_violin_colours(result)
            plot.legend_entries = (
                list(zip(result.categories.names, colours, strict=True)) if result.split_by else []
            )
            plot.colour_bar.show_legend(plot.legend_entries)
            nonempty_violins = np.flatnonzero(result.widths.any(axis=1))
            for violin in nonempty_violins:
                support = np.flatnonzero(result.widths[violin] > 0.002)
                span = slice(support[0], support[-1] + 1)
                value_grid, widths = (
                    result.value_grid[span],
                    0.48 * violin_width * result.widths[violin, span],
                )
                plot.add_area(
                    centres[violin] + np.r_[widths, -widths[::-1]],
                    np.r_[value_grid, value_grid[::-1]],
                    colours[(category_indices if result.split_by else group_indices)[violin]],
                    outlined=True,
                )
            mean_bar_ends = (
                centres[nonempty_violins, None] + (-violin_width / 4, violin_width / 4)
            ).ravel()
            means = result.means[nonempty_violins].repeat(2)
            plot.add_series(
                mean_bar_ends,
                means,
                connect="pairs",
                pen={"color": plot.get_colour("text"), "width": 2},
            )
            plot.set_default_range(
                (0, len(result.groups.names)), (0, result.value_grid[-1]), padding=0.01
            )
            plot.bottom_axis.set_tick_labels(result.groups.names)

        plot.draw_items(draw_plot)

    def _get_violin_colours(self, result: _ViolinData) -> list[int]:
        if result.split_by:
            return self.state.appearance.palette.get_colours(
                result.split_by, result.categories
            ).tolist()
        name, labels = result.grouping
        colours_by_name = dict(
            zip(
                labels.names,
                self.state.appearance.palette.get_colours(name, labels).tolist(),
                strict=True,
            )
        )
        fallback_colours = [
            self.plot.get_colour(colour_role).rgba() for colour_role in ("text", "muted")
        ]
        return [
            colours_by_name.get(group, fallback_colours[index > 0])
            for index, group in enumerate(result.groups.names)
        ]

    def _get_violin_at(self, position: QPointF) -> tuple[int, str] | None:
        """Return the index and name of the violin at `position`, or None."""
        if not (result := self.result):
            return None
        violin = int(np.floor(position.x() * len(result.categories.names)))
        if not 0 <= violin < len(result.widths):
            return None
        group, category = divmod(violin, len(result.categories.names))
        return violin, result.groups.names[group] + f", {result.categories.names[category]}" * bool(
            result.split_by
        )

    def _on_plot_clicked(self, position: QPointF, modifiers: Modifiers) -> None:
        if self.result and (hit := self._get_violin_at(position)):
            self.state.selection.select_cells(
                self.result.violin_indices == hit[0], modifiers, name=hit[1]
            )

    def _get_tooltip(self, position: QPointF) -> str:
        if not self.result or not (hit := self._get_violin_at(position)):
            return ""
        detection_rate, mean = self.result.detection_rates[hit[0]], self.result.means[hit[0]]
        return f"{hit[1]}\ndetected in {detection_rate:.0%}, mean {mean:.2f} (the bar)"


def _get_top_marker(context: StepContext, query: MarkerQuery) -> Feature:
    if (table := query.get_ranked_markers(context)[1]).empty:
        raise NotApplicableError("Colour by a gene or a peak to see its violins.")
    return Feature(query.modality, int(table.index[0]), table["feature"].iloc[0])


def _compute_violins(
    context: StepContext, query: MarkerQuery, feature: Feature, split_by: str
) -> _ViolinData:
    """Compute a binned Gaussian kernel density estimate of `feature` for each violin."""
    groups = query.get_plot_groups(context)
    categories = Labels(np.zeros_like(groups.codes), ("",))
    if (
        split_by
        and not 0
        < len((categories := columns.get_labelling(context, split_by)).names)
        <= _MAX_SPLIT_CATEGORIES
    ):
        raise NotApplicableError(
            f"Column “{split_by}” has {len(categories.names):,} values. "
            f"Choose one with 1 to {_MAX_SPLIT_CATEGORIES}."
        )
    cell_indices = Contrast(groups, labelled_only=True).select_cells(context)
    cell_indices = cell_indices[categories.codes[cell_indices] >= 0]
    violin_indices = np.full(len(groups.codes), -1)
    violin_indices[cell_indices] = included_violins = (
        groups.codes[cell_indices] * len(categories.names) + categories.codes[cell_indices]
    )
    values, n_violins = (
        compute_expression(context, feature.modality, feature.index)[cell_indices],
        len(groups.names) * len(categories.names),
    )
    value_grid = np.linspace(0, 1.05 * values.max(initial=0.1), _GRID_SIZE)
    flat_bins = included_violins * _GRID_SIZE + np.rint(values / value_grid[1]).astype(np.int64)
    counts = np.bincount(flat_bins, minlength=n_violins * _GRID_SIZE).reshape(n_violins, _GRID_SIZE)
    density = scipy.ndimage.gaussian_filter1d(
        counts.astype(float), _SMOOTHING_SIGMA, axis=1, mode="constant"
    )
    # Trim each density to the observed range, so that an all-zero group has no positive tail.
    counts_below, counts_above = counts.cumsum(axis=1), counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    density[(counts_below == 0) | (counts_above == 0)] = 0
    widths = density / density.max(axis=1, keepdims=True).clip(1e-12)
    means, detection_rates = (
        np.bincount(included_violins, weights, n_violins) / counts.sum(axis=1).clip(1)
        for weights in (values, values > 0)
    )
    grouping = query.grouping, columns.get_labelling(context, query.grouping)
    return _ViolinData(
        feature,
        grouping,
        groups,
        split_by,
        categories,
        violin_indices,
        value_grid,
        widths,
        means,
        detection_rates,
    )
