"""Motif enrichment in the peaks that are more accessible in a group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import pandas as pd

from moc_gui.analysis import interpretation
from moc_gui.data import Motif
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.data_frame_model import (
    FOLD_ENRICHMENT_COLUMN,
    P_ADJUSTED_COLUMN,
    ColumnSpec,
)
from moc_gui.qt.controls.factories import STRETCH, create_column, create_label, create_row
from moc_gui.qt.controls.reference_button import ReferenceButton
from moc_gui.qt.controls.sequence_logo import LOGO_SIZE, draw_sequence_logo
from moc_gui.qt.controls.table import DataTable
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.markers.marker_query import MarkerQuery, MarkerQueryModel, MarkerQueryView

GENOME_REQUIRED_HINT = (
    "Open the genome that the peaks were called on, as FASTA or 2bit. UCSC and Ensembl "
    "offer them, and a Cell Ranger reference has one in fasta/genome.fa."
)
LOGO_COLUMN = ColumnSpec(
    "_logo",
    "Motif",
    "Taller letters matter more to the factor's binding.",
    LOGO_SIZE.width() + 10,
)
_COLUMN_SPECS = (
    LOGO_COLUMN,
    ColumnSpec("name", "Factor", "The transcription factor that binds it."),
    ColumnSpec("share_in", "In", "The fraction of the group's peaks that have it.", 40, ".0%"),
    ColumnSpec(
        "share_out",
        "Out",
        "The fraction of background peaks of similar GC content that have it.",
        40,
        ".0%",
    ),
    FOLD_ENRICHMENT_COLUMN,
    P_ADJUSTED_COLUMN,
)


def create_motif_buttons(state: AppState) -> tuple[ReferenceButton, ReferenceButton]:
    """Create the buttons that choose the genome file and the motif file."""
    genome_button = ReferenceButton(
        state,
        "genome",
        "Genome",
        "Genome (*.fa *.fasta *.fna *.gz *.2bit)",
        "The FASTA or 2bit file of the assembly that the peaks were called on.",
    )
    motifs_button = ReferenceButton(
        state,
        "motifs",
        "Own motifs",
        "Motifs (*.jaspar *.meme *.transfac *.motif *.motifs *.txt)",
        "A JASPAR, MEME, HOMER or TRANSFAC file, in place of JASPAR's vertebrate collection.",
    )
    return genome_button, motifs_button


@dataclass(frozen=True)
class _MotifEnrichment:
    subject: str
    table: pd.DataFrame
    library: tuple[Motif, ...]


class MotifTable(MarkerQueryView[_MotifEnrichment]):
    """Table of the enriched motifs, with their sequence logos."""

    def __init__(self, state: AppState, query_model: MarkerQueryModel) -> None:
        super().__init__(state, query_model)
        self.table = DataTable(state, "motifs", _COLUMN_SPECS)
        self.table.setIconSize(LOGO_SIZE)
        self.table.verticalHeader().setDefaultSectionSize(LOGO_SIZE.height() + 4)
        self.subject_label = create_label(role="muted")
        self.set_layouts(
            create_column(self.table),
            create_row(*create_motif_buttons(state), self.subject_label, STRETCH),
        )

    def create_query_job(
        self, query: MarkerQuery
    ) -> Callable[[StepContext], _MotifEnrichment] | str:
        resolve_genome, resolve_motifs = (
            self.state.get_reference_resolver("genome"),
            self.state.get_reference_resolver("motifs"),
        )
        if "atac" not in self.state.modalities:
            return "Motifs are looked for in ATAC peaks, and this data has none."
        if resolve_genome is None:
            return GENOME_REQUIRED_HINT

        def compute_result(context: StepContext) -> _MotifEnrichment:
            group, table = query.get_group_markers(context, "atac")
            peak_indices, motif_file = (
                tuple(interpretation.select_upregulated(table, group).index),
                resolve_motifs() if resolve_motifs else None,
            )
            enrichment_table = interpretation.find_enriched_motifs(
                context, resolve_genome(), motif_file, peak_indices
            )
            return _MotifEnrichment(
                f"{len(peak_indices):,} peaks of “{group}”",
                enrichment_table,
                interpretation.load_motif_library(context, motif_file),
            )

        return compute_result

    def show_result(self, result: _MotifEnrichment) -> None:
        motifs_by_id, table = {motif.id: motif for motif in result.library}, result.table
        self.subject_label.setText(result.subject)
        self.table.show_frame(
            table.assign(
                _icon=[
                    cache(partial(draw_sequence_logo, motifs_by_id[motif_id]))
                    for motif_id in table["id"]
                ],
                _tip=table["id"],
                _dim=table["p_adjusted"] >= interpretation.SIGNIFICANCE_LEVEL,
            )
        )
