"""Table of one group's marker genes or differentially accessible peaks."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QToolButton

from moc_gui.analysis import interpretation
from moc_gui.analysis.gene_names import extract_symbol
from moc_gui.analysis.genome.coordinates import annotate_nearest_genes
from moc_gui.data import Feature, Labels, Mask
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.spreadsheet import write_table
from moc_gui.io.references.genome_tracks import write_bed
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.data_frame_model import P_ADJUSTED_COLUMN, ColumnSpec
from moc_gui.qt.controls.factories import (
    SegmentedControl,
    create_column,
    create_label,
    create_row,
    format_tooltip,
)
from moc_gui.qt.controls.reference_button import ReferenceButton
from moc_gui.qt.controls.table import DataTable, create_search_box
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.theme import get_icon
from moc_gui.qt.views.markers.marker_query import MarkerQuery, MarkerQueryModel, MarkerQueryView

_CELL_LEVEL_TEST_NOTE = "Tested on cells: for clusters, p-values are optimistic."
_COLUMN_SPECS = (
    ColumnSpec(
        "_symbol",
        "Feature",
        "Click to colour the UMAPs by it. Of the significant ones, those that are "
        "most upregulated, in most cells, come first.",
    ),
    ColumnSpec("nearest_gene", "Near", "The gene that starts nearest to the peak.", 62),
    ColumnSpec(
        "log2_fold_change", "log2", "log2 fold change: positive is higher in this group.", 40, ".2f"
    ),
    ColumnSpec(
        "share_in", "In", "The fraction of this group's cells in which it is detected.", 40, ".0%"
    ),
    ColumnSpec(
        "share_out", "Out", "The fraction of the other cells in which it is detected.", 40, ".0%"
    ),
    P_ADJUSTED_COLUMN,
)


@dataclass(frozen=True)
class _MarkerResult:
    query: MarkerQuery
    groups: Labels
    table: pd.DataFrame
    test_note: str


class MarkerTable(MarkerQueryView[_MarkerResult]):
    """Searchable table of the current group's markers, with CSV and BED export."""

    groups_computed = Signal(object)
    """Emitted with the `Labels` of the contrast's groups."""

    def __init__(self, state: AppState, query_model: MarkerQueryModel) -> None:
        super().__init__(state, query_model)
        self.table = DataTable(state, "markers", _COLUMN_SPECS)
        self.table.row_selected.connect(self._colour_by_row)
        self.search_box = create_search_box(self.table)
        self.genes_button = ReferenceButton(
            state, "genes", "Genes", "Gene annotation (*.gtf *.gtf.gz *.gff3 *.gff3.gz *.tsv)",
            "Name each peak's nearest gene, from a GTF file or Cell Ranger's peak annotation.",
        )  # fmt: skip
        save_button, menu = (
            QToolButton(popupMode=QToolButton.ToolButtonPopupMode.InstantPopup),
            QMenu(self),
        )
        save_button.setIcon(get_icon("tray-arrow-down"))
        save_button.setToolTip(format_tooltip("Save markers"))
        save_button.setMenu(menu)
        menu.addAction("These rows as CSV…", self.table.export_csv)
        menu.addAction("All groups' markers as CSV…", self._save_all_markers)
        self.save_bed_action = menu.addAction("These peaks as BED…", self._save_bed)
        self.direction_control = SegmentedControl(
            "List the features that are higher in this group, or those that are lower.",
            (("Up", 1), ("Down", -1)),
        )
        self.direction_control.select_value(1)
        self.direction_control.activated.connect(lambda: self.filter_rows(None))
        self.test_note_label = create_label(role="muted", wrap=True)
        self.set_layouts(
            create_column(self.table, self.test_note_label, stretch=self.table),
            create_row(
                self.direction_control,
                self.search_box,
                self.genes_button,
                self.wrap_result_controls(save_button),
            ),
        )
        self.setMinimumWidth(270)

    def create_query_job(self, query: MarkerQuery) -> Callable[[StepContext], _MarkerResult]:
        is_atac = query.modality == "atac"
        self.genes_button.setVisible(is_atac)
        self.save_bed_action.setEnabled(is_atac)
        resolve_genes = self.state.get_reference_resolver("genes") if is_atac else None

        def compute_result(context: StepContext) -> _MarkerResult:
            contrast, (group, table) = (
                query.build_contrast(context),
                query.get_ranked_markers(context),
            )
            if resolve_genes:
                table = table.join(annotate_nearest_genes(context, resolve_genes()))
            return _MarkerResult(
                query,
                contrast.groups,
                table,
                interpretation.describe_marker_test(context, contrast, group, query.modality),
            )

        return compute_result

    def show_result(self, result: _MarkerResult) -> None:
        self.groups_computed.emit(result.groups)
        if result.table.empty:
            self.show_message("Nothing differs enough between these cells.")
            return
        table = result.table
        is_insignificant = table["p_adjusted"] >= interpretation.SIGNIFICANCE_LEVEL
        self.table.show_frame(
            table.assign(_symbol=table["feature"].map(extract_symbol), _dim=is_insignificant)
        )
        self.table.set_column_visibility({"nearest_gene": "nearest_gene" in table})
        self.filter_rows(None)

    def filter_rows(self, brushed_mask: Mask | None) -> None:
        """Show the rows in `brushed_mask`, or if it is None those of the selected direction."""
        if self.result:
            direction_mask = (
                self.direction_control.value * self.result.table["log2_fold_change"].to_numpy() > 0
            )
            self.table.set_row_mask(direction_mask if brushed_mask is None else brushed_mask)
            is_significant = self.result.table["p_adjusted"] < interpretation.SIGNIFICANCE_LEVEL
            direction_word = "higher" if self.direction_control.value > 0 else "lower"
            default_note = (
                _CELL_LEVEL_TEST_NOTE
                if (direction_mask & is_significant).any()
                else f"Nothing is significantly {direction_word}."
            )
            self.test_note_label.setText(self.result.test_note or default_note)

    def _colour_by_row(self, index: int, _: object) -> None:
        if self.result:
            table = self.result.table
            self.state.appearance.colour_by(
                Feature(
                    self.result.query.modality,
                    int(table.index[index]),
                    table["feature"].iloc[index],
                )
            )

    def _save_all_markers(self) -> None:
        if self.result and (path := prompts.ask_save_path(self, "Save markers", "markers")):
            query = self.result.query
            self.state.jobs.export_file(
                path,
                lambda context, temporary_path: write_table(
                    interpretation.find_group_markers(
                        context, query.modality, query.build_contrast(context)
                    ),
                    temporary_path,
                ),
            )

    def _save_bed(self) -> None:
        if self.result and (
            path := prompts.ask_save_path(self, "Save peaks", "peaks", "BED (*.bed)")
        ):
            peaks = list(self.result.table["feature"].iloc[self.table.visible_rows])
            self.state.jobs.export_file(
                path, lambda _, temporary_path: write_bed(peaks, temporary_path)
            )
