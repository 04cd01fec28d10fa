"""The Cell types tab."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from moc_gui.analysis import cell_types, columns, gene_lists
from moc_gui.analysis.clusters.evidence import compute_cluster_evidence
from moc_gui.analysis.imported import is_cell_type_column
from moc_gui.data import Labels, Mask
from moc_gui.engine.config import is_annotation
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.data_frame_model import ColumnSpec
from moc_gui.qt.controls.factories import (
    STRETCH,
    ValueComboBox,
    create_button,
    create_column,
    create_label,
    create_row,
    create_splitter,
)
from moc_gui.qt.controls.reference_button import ReferenceButton
from moc_gui.qt.controls.table import DataTable, get_swatch_colours
from moc_gui.qt.dialogs.annotation_dialog import ask_to_name_cells, copy_labels_to_annotation
from moc_gui.qt.plots.dot_plot import DotPlotData, DotPlotWidget
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.cell_types.reference_transfer import ask_for_reference

_TARGET_GENE_COUNT = 22
_COLUMN_SPECS = (
    ColumnSpec("group", "Group", "Click to see its cells and genes. Double-click to name it.", 52),
    ColumnSpec("_suggestion", "Suggestion", "✓ marks those that are in the annotation.", 120),
    ColumnSpec("genes", "Genes behind it", "The type's markers that are high in this group."),
)


@dataclass(frozen=True)
class _SuggestionResult:
    labelling: str
    groups: Labels
    table: pd.DataFrame
    doublet_mask: Mask
    """Mask of the groups with many likely doublets, as flagged in the Clusters table."""


class _SupportingMarkersView(AsyncView[DotPlotData]):
    """Dot plot of the marker genes that support the suggestions, across all groups."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.plot = DotPlotWidget(state, "genes behind the cell types")
        self.set_layouts(create_row(self.plot))
        self._query: tuple[Labels, tuple[str, ...]] | None = None

    def set_markers(self, groups: Labels, marker_strings: pd.Series) -> None:
        """Plot the leading genes of each whitespace-separated list in `marker_strings`."""
        gene_groups = [string.split() for string in marker_strings if string]
        genes_per_type = max(1, _TARGET_GENE_COUNT // max(1, len(gene_groups)))
        self._query = (
            groups,
            tuple(gene for genes in gene_groups for gene in genes[:genes_per_type]),
        )
        self.invalidate()

    def create_job(self) -> Callable[[StepContext], DotPlotData] | str:
        if not self._query or not self._query[1]:
            return "No type's markers stand out here. The Markers tab shows the genes that do."
        groups, genes = self._query
        return lambda context: DotPlotData.from_feature_list(
            context, gene_lists.find_features(context, genes), groups
        )

    def show_result(self, result: DotPlotData) -> None:
        self.plot.show_dots(result, features_on_x=True)


class CellTypesView(AsyncView[_SuggestionResult]):
    """Table of the suggested cell type of each group, beside its supporting markers."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.grouping_combo = ValueComboBox("The groups to suggest types for.", min_characters=10)
        self.grouping_combo.activated.connect(self.invalidate)
        self.table, self.marker_view = (
            DataTable(state, "cell types", _COLUMN_SPECS),
            _SupportingMarkersView(state),
        )
        self.table.row_selected.connect(self._on_row_selected)
        self.table.row_double_clicked.connect(self._name_group)
        self.source_label = create_label(role="muted", wrap=True)
        marker_list_button = ReferenceButton(
            state,
            "cell_types",
            "Own list",
            "Marker list (*.csv *.tsv *.txt *.gmt *.gz)",
            "A table of “cell type,gene” rows, in place of the built-in list.",
        )
        self.accept_button = create_button(
            "Accept",
            "Give the chosen rows' cells their suggested names.",
            lambda: self._accept_rows(self.table.selected_rows),
        )
        self.accept_all_button = create_button(
            "Accept all",
            "Name every group that has a suggestion, except those that look like doublets.",
            self._accept_all,
            role="primary",
        )
        splitter = create_splitter((self.table, 1), (self.marker_view, 1))
        self.set_layouts(
            create_column(splitter, create_row(self.source_label, margin=3), stretch=splitter),
            create_row(
                self.grouping_combo,
                self.wrap_result_controls(self.accept_button, self.accept_all_button),
                STRETCH,
                create_button(
                    "Reference…",
                    "Name each cell after an annotated .h5ad, Seurat object or project.",
                    lambda: ask_for_reference(self, state),
                    "folder-open-outline",
                ),
                marker_list_button,
                margin=3,
            ),
        )
        self._last_grouping = ""
        state.appearance.changed.connect(self._sync_grouping)

    def create_job(self) -> Callable[[StepContext], _SuggestionResult]:
        for button in (self.accept_button, self.accept_all_button):
            button.setEnabled(False)
        self._populate_grouping_combo()
        name, resolve_marker_list = (
            self.grouping_combo.value,
            self.state.get_reference_resolver("cell_types"),
        )

        def compute_result(context: StepContext) -> _SuggestionResult:
            groups = columns.get_labelling(context, name)
            table = cell_types.suggest_cell_types(
                context, groups, resolve_marker_list() if resolve_marker_list else None
            )
            if not columns.is_computed_clustering(context, name):
                return _SuggestionResult(name, groups, table, np.zeros(len(table), bool))
            doublet_mask = (
                compute_cluster_evidence(context, groups).table["verdict"].to_numpy() == "doublets?"
            )
            return _SuggestionResult(name, groups, table, doublet_mask)

        return compute_result

    def show_result(self, result: _SuggestionResult) -> None:
        table, annotation = result.table, self.state.config.annotation
        names = table["cell_type"]
        annotated_names = result.groups.find_majority_labels(annotation) if annotation else ""
        display_names = names.mask(names == annotated_names, "✓ " + names).mask(
            names == "", "unsure"
        )
        display_names = display_names.mask(result.doublet_mask, "doublets? " + display_names)
        tooltips = [
            f"Not told apart: {alternatives}" if alternatives else ""
            for alternatives in table.get("undecided", [""] * len(table))
        ]
        self.table.show_frame(
            table.assign(
                _suggestion=display_names,
                _dim=(names == "") | result.doublet_mask,
                _tip=tooltips,
                _icon=get_swatch_colours(self.state, result.labelling, result.groups),
            )
        )
        self.source_label.setText(table.attrs["note"])
        self.accept_all_button.setEnabled(bool((names != "").any()))
        self._show_selected_rows()

    def _populate_grouping_combo(self) -> None:
        self.grouping_combo.set_options(
            (name, name) for name in columns.list_labellings(self.state.context)
        )

    def _sync_grouping(self) -> None:
        """Switch to the current grouping, if it has clusters or another source's cell types.

        Samples are no types, and with the annotation one accepted suggestion would hide the others.
        """
        name = self.state.appearance.grouping
        has_types = columns.is_clustering(name) or is_cell_type_column(name)
        if has_types and name != self._last_grouping and not is_annotation(name):
            self._last_grouping = name
            self._populate_grouping_combo()
            self.grouping_combo.select_value(name)
            self.invalidate()

    def _on_row_selected(self, index: int, modifiers: Modifiers) -> None:
        if self.result:
            self.table.select_groups(self.result.groups, index, modifiers)
            self._show_selected_rows()

    def _show_selected_rows(self) -> None:
        assert self.result
        table, rows = self.result.table, self.table.selected_rows
        type_rows = table.iloc[rows or slice(None)].drop_duplicates("cell_type")
        self.marker_view.set_markers(self.result.groups, type_rows["genes"])
        self.accept_button.setEnabled(bool((table["cell_type"].iloc[rows] != "").any()))

    def _accept_all(self) -> None:
        if result := self.result:
            is_confident = (result.table["cell_type"] != "").to_numpy() & ~result.doublet_mask
            self._accept_rows(np.flatnonzero(is_confident).tolist())
            if not is_confident.all():
                skipped_names = ", ".join(result.table["group"][~is_confident])
                cell_count = result.groups.get_sizes()[~is_confident].sum()
                self.state.notifications.announced.emit(
                    f"Left for you to name: {skipped_names} ({cell_count:,} cells)."
                )

    def _name_group(self, index: int) -> None:
        """Ask for a name for group `index`, with its suggestion as the default."""
        if result := self.result:
            ask_to_name_cells(
                self,
                self.state,
                result.groups.codes == index,
                result.table["cell_type"].iloc[index],
            )

    def _accept_rows(self, rows: list[int]) -> None:
        if self.result:
            accepted_mask = np.isin(np.arange(len(self.result.table)), rows)
            names = cell_types.build_suggested_labels(
                self.result.groups, self.result.table, accepted_mask
            )
            if (names.codes >= 0).any():
                copy_labels_to_annotation(self, self.state, names, "accept cell types")
