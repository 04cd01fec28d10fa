"""Composition of each group by sample, condition or any other labelling."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QPointF

from moc_gui.analysis import columns, imported
from moc_gui.data import Array, Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.factories import (
    STRETCH,
    ValueComboBox,
    create_label,
    create_row,
    create_toggle_button,
)
from moc_gui.qt.plots.tile_grid import SelectionBars, get_tile_at
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.style.render_style import get_render_style
from moc_gui.qt.views.clusters.contingency_plot import ContingencyView, LabellingPair

_PERCENT_TICKS = (0, 25, 50, 75, 100)


def find_design_columns(context: StepContext) -> list[str]:
    """Return the columns that may describe the experimental design, such as sample or donor."""
    supplied_columns = {
        "sample": context.get_column("sample"),
        **columns.get_supplied_columns(context),
    }
    return [
        name
        for name, column in supplied_columns.items()
        if (labels := column and column.as_grouping())
        and len(labels.names) > 1
        and not (imported.is_cell_type_column(name) or columns.is_clustering(name))
    ]


class CompositionView(ContingencyView):
    """Stacked bar plot of the percentage of each group's cells in each category of a column."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state, "composition")
        self.plot.tool = "none"
        self.plot.tooltip_provider = self._get_tooltip
        self.plot.clicked.connect(self._on_plot_clicked)
        self.column_combo = ValueComboBox(
            "The column to set against the groups. No result changes.", min_characters=9
        )
        self.swap_button = create_toggle_button(
            "swap-horizontal", "One bar for each of these, made up of the groups."
        )
        header = create_row(
            create_label("% by"), self.column_combo, self.swap_button, STRETCH, margin=2
        )
        self.layout().insertLayout(0, header)  # type: ignore[union-attr]
        self._requested_names = self._labelling_names = "", ""
        self._split_by = ""
        for signal in (
            self.column_combo.activated,
            self.swap_button.toggled,
            state.appearance.changed,
        ):
            signal.connect(self.invalidate)
        state.opened.connect(lambda: self.column_combo.set_options([]))

    def create_job(self) -> Callable[[StepContext], LabellingPair]:
        state = self.state
        options = [
            *find_design_columns(state.context),
            "sample",
            *columns.list_labellings(state.context),
        ]
        self.column_combo.set_options((name, name) for name in dict.fromkeys(options))
        # Follow changes to the UMAPs' split column, but otherwise keep the user's choice.
        if state.appearance.split_by != self._split_by:
            self._split_by = state.appearance.split_by
            self.column_combo.select_value(state.appearance.split_by)
        names = state.appearance.grouping, self.column_combo.value
        self._requested_names = row_name, column_name = (
            names[::-1] if self.swap_button.isChecked() else names
        )
        return lambda context: (
            columns.get_labelling(context, row_name),
            columns.get_labelling(context, column_name),
        )

    def show_result(self, result: LabellingPair) -> None:
        self._labelling_names = self._requested_names
        super().show_result(result)

    @property
    def _row_fractions(self) -> Array:
        return self.counts / self.counts.sum(axis=1, keepdims=True).clip(1)

    def draw_counts(self, row_labels: Labels, column_labels: Labels) -> None:
        plot, fractions, colours = (
            self.plot,
            self._row_fractions,
            self.state.appearance.palette.get_colours(self._labelling_names[1], column_labels),
        )
        column_name, title = self._labelling_names[1], ""
        if len(column_labels.names) == 1:
            title = f"All cells are of one {column_name}"
        elif get_render_style().is_figure or self.swap_button.isChecked():
            # In other cases the header already names the column.
            title = f"% of cells, by {column_name}"
        plot.set_titles(bottom=title)
        plot.figure_name = f"composition of each {self._labelling_names[0]} by {column_name}"
        rows, columns = np.nonzero(fractions)
        ends, widths = 100 * fractions.cumsum(axis=1)[rows, columns], 100 * fractions[rows, columns]
        if len(rows):
            plot.add_bars(colours[columns], x1=ends, width=widths, y0=rows + 0.1, height=0.8)
        plot.legend_entries = list(zip(column_labels.names, colours, strict=True))
        plot.colour_bar.show_legend(plot.legend_entries if len(column_labels.names) > 1 else ())
        plot.view_box.invertY(True)
        plot.set_default_range((0, 100), (0, len(fractions)), padding=0)
        plot.left_axis.set_tick_labels(row_labels.names)
        plot.bottom_axis.set_tick_labels(
            list(map(str, _PERCENT_TICKS)), np.array(_PERCENT_TICKS), allow_rotation=False
        )
        self.selection_bars = SelectionBars(plot, "text")

    def mark_selection(self, selected_counts: Array) -> None:
        rows, columns = np.nonzero(selected_counts)
        starts = (self._row_fractions.cumsum(axis=1) - self._row_fractions)[rows, columns]
        widths = selected_counts[rows, columns] / self.counts.sum(axis=1)[rows]
        self.selection_bars.set_bars(100 * starts, rows + 0.65, 100 * widths, 0.25)

    def _get_segment_at(self, position: QPointF) -> tuple[int, int] | None:
        """Return the (row, column) index of the bar segment at `position`, or None."""
        if not self.result or not (tile := get_tile_at(position, (len(self.counts), 100))):
            return None
        column_index = int(
            np.searchsorted(100 * self._row_fractions[tile[0]].cumsum(), position.x())
        )
        return (tile[0], column_index) if column_index < self.counts.shape[1] else None

    def _on_plot_clicked(self, position: QPointF, modifiers: Modifiers) -> None:
        if segment := self._get_segment_at(position):
            row_slice, column_slice = (slice(index, index + 1) for index in segment)
            self.select_cells(row_slice, column_slice, modifiers)

    def _get_tooltip(self, position: QPointF) -> str:
        if not self.result or not (segment := self._get_segment_at(position)):
            return ""
        names = (labels.names[index] for labels, index in zip(self.result, segment, strict=True))
        return (
            f"{' in '.join(names)}\n"
            f"{self.counts[segment]:,} cells, {self._row_fractions[segment]:.0%}"
        )
