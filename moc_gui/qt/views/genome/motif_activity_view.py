"""Motif activity by group."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

from moc_gui.analysis import columns, interpretation
from moc_gui.analysis.genome import coordinates, motif_activity
from moc_gui.data import Array, Labels, Motif, Values
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.data_frame_model import P_ADJUSTED_COLUMN, ColumnSpec
from moc_gui.qt.controls.factories import (
    STRETCH,
    ValueComboBox,
    create_column,
    create_equal_panes,
    create_row,
    create_splitter,
)
from moc_gui.qt.controls.grouping_view import GroupingView
from moc_gui.qt.controls.sequence_logo import LOGO_SIZE, draw_sequence_logo
from moc_gui.qt.controls.table import DataTable, create_search_box
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.genome.reference_files import create_genes_file_resolver
from moc_gui.qt.views.markers.motif_table import (
    GENOME_REQUIRED_HINT,
    LOGO_COLUMN,
    create_motif_buttons,
)
from moc_gui.runtime.errors import InputError

_COLUMN_SPECS = (
    LOGO_COLUMN,
    ColumnSpec("name", "Factor", "Click to colour the UMAPs by its motif's activity.", 84),
    ColumnSpec(
        "activity",
        "Activity",
        "How much more open the motif's peaks are in the group's cells than peaks like them: the "
        "mean z score.",
        52,
        ".2f",
    ),
    P_ADJUSTED_COLUMN,
    ColumnSpec("near", "Near", "The genes nearest to the group's marker peaks with this motif."),
)


@dataclass(frozen=True)
class _MotifActivityResult:
    grouping: str
    groups: Labels
    group: str
    library: tuple[Motif, ...]
    cell_activity: Array
    table: pd.DataFrame
    nearby_genes: list[str] | None


class MotifActivityView(GroupingView[_MotifActivityResult]):
    """Table of a group's most active motifs, with plots of activity and factor expression."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.group_combo = ValueComboBox("The group whose motifs are listed.", min_characters=10)
        self.table = DataTable(state, "motif activity", _COLUMN_SPECS)
        self.table.setIconSize(LOGO_SIZE)
        self.table.verticalHeader().setDefaultSectionSize(LOGO_SIZE.height() + 4)
        self._group_controls = self.wrap_result_controls(
            self.group_combo, create_search_box(self.table)
        )
        self.plots = Plot(state, "motif activity"), Plot(state, "factor expression")
        self.set_layouts(
            create_column(create_splitter((self.table, 3), (create_equal_panes(*self.plots), 2))),
            create_row(*create_motif_buttons(state), self._group_controls, STRETCH),
        )
        self.group_combo.activated.connect(self.invalidate)
        self.table.row_selected.connect(self._on_row_selected)
        state.selection.committed.connect(self._on_selection_changed)

    def create_job(self) -> Callable[[StepContext], _MotifActivityResult] | str:
        resolve_genome, resolve_motifs = (
            self.state.get_reference_resolver("genome"),
            self.state.get_reference_resolver("motifs"),
        )
        self._group_controls.setVisible(resolve_genome is not None)
        if resolve_genome is None:
            return GENOME_REQUIRED_HINT
        resolve_genes, grouping = (
            create_genes_file_resolver(self.state),
            self.state.appearance.grouping,
        )
        requested_group = self.group_combo.value or self.state.selection.name

        def compute_result(context: StepContext) -> _MotifActivityResult:
            files, groups = (
                (resolve_genome(), resolve_motifs() if resolve_motifs else None),
                columns.get_labelling(context, grouping),
            )
            table, nearby_genes = (
                motif_activity.compute_group_motif_activity(context, *files, groups),
                None,
            )
            group = requested_group if requested_group in groups.names else groups.names[0]
            with suppress(InputError):  # The Tracks tab reports gene annotation errors.
                nearest_genes = coordinates.annotate_nearest_genes(context, resolve_genes())
                nearby_genes = motif_activity.list_nearest_genes(
                    context, files, nearest_genes["nearest_gene"].to_numpy(), groups, group
                )
            library = interpretation.load_motif_library(context, files[1])
            cell_activity = motif_activity.compute_cell_motif_activity(context, *files)
            return _MotifActivityResult(
                grouping, groups, group, library, cell_activity, table, nearby_genes
            )

        return compute_result

    def show_result(self, result: _MotifActivityResult) -> None:
        self.group_combo.set_options((name, name) for name in result.groups.names)
        self.group_combo.select_value(result.group)
        group_rows = result.table[result.table["group"] == result.group]
        self.table.show_frame(
            group_rows.assign(
                near=[result.nearby_genes[motif] for motif in group_rows.index]
                if result.nearby_genes
                else "",
                _icon=[
                    cache(partial(draw_sequence_logo, result.library[motif]))
                    for motif in group_rows.index
                ],
                _tip=group_rows["id"],
                _dim=group_rows["p_adjusted"] >= interpretation.SIGNIFICANCE_LEVEL,
            )
        )
        self._plot_motif(result, group_rows.index[0])

    def _on_row_selected(self, index: int, _: object) -> None:
        if result := self.result:
            self._plot_motif(result, motif := self.table.frame.index[index])
            name = f"{result.library[motif].name} motif activity"
            self.state.appearance.transient_columns[name] = Values(
                result.cell_activity[:, motif].astype(np.float64)
            )
            self.state.appearance.colour_by(name)

    def _plot_motif(self, result: _MotifActivityResult, motif: int) -> None:
        rows = result.table.loc[[motif]]
        gene, name = rows["gene"].iloc[0], rows["name"].iloc[0]
        self.plots[1].setVisible(bool(gene))
        titles = (f"{name} motif", "mean z score"), (f"{gene} RNA", "mean expression")
        for plot, key, plot_titles in zip(
            self.plots, ("activity", "expression"), titles, strict=True
        ):
            plot.table_provider = partial(rows.reset_index, drop=True)
            plot.draw_items(
                partial(self._draw_bars, plot, result, rows[key].fillna(0).to_numpy(), plot_titles)
            )

    def _draw_bars(
        self, plot: Plot, result: _MotifActivityResult, values: Array, titles: tuple[str, str]
    ) -> None:
        colours = self.state.appearance.palette.get_colours(result.grouping, result.groups)
        plot.view_box.invertY()
        plot.set_titles(*titles)
        plot.add_bars(colours, x0=0, width=values, y=np.arange(len(values)) + 0.5, height=0.75)
        plot.left_axis.set_tick_labels(result.groups.names)
        plot.set_default_range(
            (min(0, values.min()), max(0, values.max())), (0, len(values)), padding=0.02
        )

    def _on_selection_changed(self) -> None:
        if (
            self.group_combo.has_option(name := self.state.selection.name)
            and name != self.group_combo.value
        ):
            self.group_combo.select_value(name)
            self.invalidate()
