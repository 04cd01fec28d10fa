"""Cell type suggestions from ATAC gene activity."""

from collections.abc import Callable

import pandas as pd
from PySide6.QtCore import Signal

from moc_gui.analysis import cell_types, columns
from moc_gui.analysis.genome import gene_activity
from moc_gui.data import Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.data_frame_model import ColumnSpec
from moc_gui.qt.controls.factories import create_button, create_column, create_label, create_row
from moc_gui.qt.controls.grouping_view import GroupingView
from moc_gui.qt.controls.table import DataTable, get_swatch_colours
from moc_gui.qt.dialogs.annotation_dialog import copy_labels_to_annotation
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.genome.reference_files import create_genes_file_resolver

_COLUMN_SPECS = (
    ColumnSpec("group", "Group", "Click to select its cells.", 70),
    ColumnSpec(
        "_suggestion", "Suggestion", "The type whose markers are active in this group.", 200
    ),
    ColumnSpec(
        "active",
        "Most active genes",
        "Those with significantly more ATAC counts over them than in the other cells. "
        "Double-click to see the first one's tracks.",
    ),
)


class GeneActivityView(GroupingView[tuple[Labels, pd.DataFrame]]):
    """Table of each group's most active genes, and the cell type that they suggest."""

    gene_chosen = Signal(str)

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.table = DataTable(state, "gene activity", _COLUMN_SPECS)
        self.table.row_selected.connect(self._on_row_selected)
        self.table.row_double_clicked.connect(self._emit_top_gene)
        note_label = create_label(
            "ATAC counts over a gene and its promoter stand in for its RNA, but only roughly.",
            "muted",
            wrap=True,
        )
        self.accept_button = create_button(
            "Accept all", "Name every group that has a suggestion.", self._accept_all
        )
        self.set_layouts(
            create_column(
                create_row(note_label, self.accept_button, margin=3, stretch=note_label), self.table
            )
        )

    def create_job(self) -> Callable[[StepContext], tuple[Labels, pd.DataFrame]]:
        resolve_genes, grouping = (
            create_genes_file_resolver(self.state),
            self.state.appearance.grouping,
        )
        resolve_markers = self.state.get_reference_resolver("cell_types")

        def compute_result(context: StepContext) -> tuple[Labels, pd.DataFrame]:
            groups = columns.get_labelling(context, grouping)
            marker_file = resolve_markers() if resolve_markers else None
            return groups, gene_activity.suggest_types_from_activity(
                context, resolve_genes(), groups, marker_file
            )

        return compute_result

    def show_result(self, result: tuple[Labels, pd.DataFrame]) -> None:
        table, names = result[1], result[1]["cell_type"]
        tooltips = table["genes"].map(lambda genes: f"Suggested by {genes}" if genes else "")
        self.table.show_frame(
            table.assign(
                _suggestion=names.mask(names == "", "unsure"),
                _tip=tooltips,
                _icon=get_swatch_colours(self.state, self.state.appearance.grouping, result[0]),
            )
        )
        self.accept_button.setEnabled(bool((names != "").any()))

    def _accept_all(self) -> None:
        if self.result:
            copy_labels_to_annotation(
                self,
                self.state,
                cell_types.build_suggested_labels(*self.result),
                "accept cell types",
            )

    def _on_row_selected(self, index: int, modifiers: Modifiers) -> None:
        if self.result:
            self.table.select_groups(self.result[0], index, modifiers)

    def _emit_top_gene(self, index: int) -> None:
        if self.result and (genes := self.result[1]["active"].iloc[index].split()):
            self.gene_chosen.emit(genes[0])
