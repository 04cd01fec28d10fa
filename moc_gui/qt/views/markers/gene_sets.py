"""Gene set enrichment of a group's markers or of a bicluster's genes."""

from collections.abc import Callable

import pandas as pd

from moc_gui.analysis import interpretation
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.data_frame_model import (
    FOLD_ENRICHMENT_COLUMN,
    P_ADJUSTED_COLUMN,
    SHARED_GENES_COLUMN,
    ColumnSpec,
)
from moc_gui.qt.controls.factories import (
    STRETCH,
    create_button,
    create_column,
    create_label,
    create_row,
)
from moc_gui.qt.controls.reference_button import ReferenceButton
from moc_gui.qt.controls.table import DataTable
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.markers.marker_query import MarkerQueryModel, MarkerQueryView


class GeneSetTable(MarkerQueryView[tuple[str, pd.DataFrame]]):
    """Table of the gene sets enriched in the current markers, or in a requested gene list."""

    def __init__(self, state: AppState, query_model: MarkerQueryModel) -> None:
        super().__init__(state, query_model)
        self.table = DataTable(
            state,
            "gene sets",
            (
                ColumnSpec("name", "Gene set", "Its name in the GMT file.", 230),
                FOLD_ENRICHMENT_COLUMN,
                P_ADJUSTED_COLUMN,
                SHARED_GENES_COLUMN,
            ),
        )
        gene_sets_button = ReferenceButton(
            state,
            "gene_sets",
            "Gene sets",
            "Gene sets (*.gmt *.gmt.gz)",
            "A GMT file of pathways or GO terms.",
        )
        self.subject_label = create_label(role="muted")
        self.back_button = create_button(
            "Back to markers", "Test the group's markers again.", self._clear_requested_genes
        )
        self._requested_genes: tuple[str, tuple[str, ...]] | None = None
        """Name and genes of a list to test in place of the markers."""
        self.set_layouts(
            create_column(self.table),
            create_row(gene_sets_button, self.subject_label, STRETCH, self.back_button),
        )
        state.requests.gene_sets_requested.connect(self._set_requested_genes)
        state.opened.connect(self._clear_requested_genes)
        state.requests.markers_requested.connect(self._clear_requested_genes)

    def create_job(self) -> Callable[[StepContext], tuple[str, pd.DataFrame]] | str:
        requested_genes, query, resolve_gene_sets = (
            self._requested_genes,
            self.query_model.query,
            self.state.get_reference_resolver("gene_sets"),
        )
        self.back_button.setVisible(requested_genes is not None)
        if resolve_gene_sets is None:
            return (
                "Open a GMT file of gene sets. Reactome offers its pathways in this form, and "
                "Enrichr and MSigDB offer Gene Ontology (GO) terms."
            )
        if requested_genes:
            subject = f"{len(requested_genes[1])} genes of {requested_genes[0]}"
            return lambda context: (
                subject,
                interpretation.find_enriched_gene_sets(
                    context, resolve_gene_sets(), requested_genes[1]
                ),
            )
        if isinstance(query, str):
            return query

        def compute_result(context: StepContext) -> tuple[str, pd.DataFrame]:
            group, table = query.get_group_markers(context, "rna")
            genes = tuple(interpretation.select_upregulated(table, group)["feature"])
            return f"{len(genes)} markers of “{group}”", interpretation.find_enriched_gene_sets(
                context, resolve_gene_sets(), genes
            )

        return compute_result

    def show_result(self, result: tuple[str, pd.DataFrame]) -> None:
        subject, table = result
        self.subject_label.setText(subject)
        table = table[table["overlap"] > 0]
        self.table.show_frame(
            table.assign(_dim=table["p_adjusted"] >= interpretation.SIGNIFICANCE_LEVEL)
        )
        if table.empty:
            self.show_message("None of these genes is in any set.")

    def _set_requested_genes(self, name: str, genes: tuple[str, ...]) -> None:
        self._requested_genes = name, tuple(genes)
        self.invalidate()

    def _clear_requested_genes(self, *_: object) -> None:
        self._requested_genes = None
        self.invalidate()
