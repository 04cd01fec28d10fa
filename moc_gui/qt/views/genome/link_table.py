"""Table of peak-to-gene links."""

from collections.abc import Callable

import pandas as pd
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu

from moc_gui.analysis import columns
from moc_gui.analysis.genome import links
from moc_gui.data.genes import Locus
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.spreadsheet import write_table
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.data_frame_model import P_ADJUSTED_COLUMN, ColumnSpec
from moc_gui.qt.controls.factories import create_column, create_label, create_row
from moc_gui.qt.controls.table import DataTable, create_search_box
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.genome.reference_files import create_genes_file_resolver

_MIN_MARGIN_BP = 10_000
_COLUMN_SPECS = (
    ColumnSpec("gene", "Gene", "Click a link to see its tracks.", 90),
    ColumnSpec(
        "peak", "Peak", "A peak whose measured counts correlate with the gene's expression."
    ),
    ColumnSpec(
        "distance",
        "Bases",
        "From the peak to the nearest start of one of the gene's transcripts.",
        70,
        ",",
    ),
    ColumnSpec(
        "score", "r", "Their correlation over cells, apart from depth and sample.", 52, ".3f"
    ),
    P_ADJUSTED_COLUMN,
    ColumnSpec("score_within", "r within", "The same among cells of one cluster.", 60, ".3f"),
    ColumnSpec(
        "holds",
        "Holds",
        "Within clusters: also among the cells of one cluster. Between clusters: the same clusters "
        "have both, and inside them the link fades. Unclear: there are too few counts to tell.",
        130,
    ),
)


class LinkTable(AsyncView[tuple[pd.DataFrame, int]]):
    """Searchable table of the significant correlations between peaks and nearby genes."""

    link_chosen = Signal(object, str)
    """Emitted with a `Locus` that contains both ends of the link, and the gene's name."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.table, self.summary_label = (
            DataTable(state, "links", _COLUMN_SPECS),
            create_label(role="muted", wrap=True),
        )
        self.table.row_selected.connect(self._on_row_selected)
        self.table.extend_menu = self._extend_menu
        search_box = create_search_box(self.table)
        self.set_layouts(
            create_column(
                create_row(search_box, self.summary_label, stretch=self.summary_label), self.table
            )
        )

    def create_job(self) -> Callable[[StepContext], tuple[pd.DataFrame, int]]:
        resolve_genes = create_genes_file_resolver(self.state)

        def compute_result(context: StepContext) -> tuple[pd.DataFrame, int]:
            tested_count = len(
                links.compute_link_statistics(context, resolve_genes(), links.DEFAULT_WINDOW_BP)
            )
            return links.locate_links(
                context, resolve_genes(), columns.get_labelling(context, columns.CLUSTER)
            ), tested_count

        return compute_result

    def show_result(self, result: tuple[pd.DataFrame, int]) -> None:
        table, tested_count = result
        pairs_text = f"{tested_count:,} pairs within {links.DEFAULT_WINDOW_BP // 1000} kb"
        if table.empty:
            self.show_message(f"None of {pairs_text} is a link, at a false discovery rate of 5%.")
            return
        scope_counts = table["holds"].value_counts()
        self.summary_label.setText(
            f"{len(table):,} links among {pairs_text} (FDR 5%): "
            f"{scope_counts.get(links.WITHIN_CLUSTERS, 0):,} within clusters, "
            f"{scope_counts.get(links.BETWEEN_CLUSTERS, 0):,} between them, "
            f"{scope_counts.get(links.UNCLEAR, 0):,} unclear. "
            "All but the first may be cell type alone."
        )
        display_table = table.drop(columns=["model", "chromosome", "site", "middle"])
        self.table.show_frame(display_table.astype({"gene": object, "peak": object}))

    def _on_row_selected(self, index: int, _: object) -> None:
        if self.result:
            link = self.result[0].iloc[index]
            start, end = sorted(map(int, link[["site", "middle"]]))
            locus = Locus(link["peak"].rpartition(":")[0], start, end)
            self.link_chosen.emit(
                locus.with_flanks(max(_MIN_MARGIN_BP, len(locus) // 4)), link["model"]
            )

    def _extend_menu(self, menu: QMenu, _: int | None) -> None:
        menu.addAction("Save all tested pairs as CSV…", self._save_tested_pairs)

    def _save_tested_pairs(self) -> None:
        if path := prompts.ask_save_path(self, "Save tested pairs", "tested pairs"):
            resolve_genes = create_genes_file_resolver(self.state)
            self.state.jobs.export_file(
                path,
                lambda context, temporary_path: write_table(
                    links.compute_link_statistics(
                        context, resolve_genes(), links.DEFAULT_WINDOW_BP
                    ),
                    temporary_path,
                ),
            )
