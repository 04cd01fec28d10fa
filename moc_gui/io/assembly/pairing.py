"""Pairing of the RNA and ATAC tables of the same cells, by barcode and never by row order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moc_gui.data import Modality, Source
from moc_gui.io.assembly.stacking import compute_path_similarity, stack_tables
from moc_gui.io.barcodes import (
    BarcodeMatch,
    compute_match_upper_bounds,
    is_chance_overlap,
    match_cells,
    match_within_samples,
)
from moc_gui.io.formats.count_table import CountTable
from moc_gui.io.sample_column import find_sample_column
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.progress import report_progress

type SampleTables = dict[Modality, CountTable]

_MAX_DISAGREEMENT_FRACTION = 0.1
"""Demultiplexing each modality separately assigns a few cells to different samples."""


@dataclass(frozen=True)
class PairingResult:
    """The tables of each sample, with aligned cells, and notes for the user."""

    samples: list[SampleTables]
    notes: list[str]


def pair_tables(
    rna: Sequence[CountTable], atac: Sequence[CountTable], source: Source
) -> PairingResult:
    """Pair each RNA table with an ATAC table, keeping the cells that are in both.

    If `rna` or `atac` is empty, each table becomes a sample with a single modality.
    """
    if not (rna and atac):
        modality: Modality = "rna" if rna else "atac"
        return PairingResult([{modality: table} for table in (*rna, *atac)], [])
    notes = []
    if len(rna) != len(atac):
        # One modality may be already merged, while the other has one file per sample.
        stacked_rna, rna_notes = stack_tables(rna, "rna", match_symbols=source.match_symbols)
        stacked_atac, atac_notes = stack_tables(atac, "atac")
        if not len(_match_tables(stacked_rna, stacked_atac)):
            raise InputError(
                f"Cannot pair {len(rna)} RNA inputs with {len(atac)} ATAC inputs: their barcodes "
                "do not match. Open one RNA and one ATAC input per sample."
            )
        rna, atac, notes = [stacked_rna], [stacked_atac], rna_notes + atac_notes
    samples: list[SampleTables] = []
    for rna_table, atac_table, match in _assign_pairs(rna, atac):
        if not len(match):
            raise InputError(
                f"No barcode occurs exactly once in both {rna_table.path.name} (such as "
                f"“{rna_table.barcodes[0]}”) and {atac_table.path.name} (such as "
                f"“{atac_table.barcodes[0]}”). RNA and ATAC must come from the same cells and use "
                "the same barcodes."
            )
        if is_chance_overlap(match, rna_table.barcodes, atac_table.barcodes):
            raise InputError(
                f"{rna_table.path.name} and {atac_table.path.name} share only {len(match):,} "
                "barcodes, as expected by chance for unrelated runs. RNA and ATAC must come from "
                "the same cells."
            )
        notes += filter(None, [match.note])
        rna_rows, atac_rows = np.flatnonzero(match.rows >= 0), match.rows
        samples.append(
            {
                "rna": rna_table.with_cells(rna_rows),
                "atac": atac_table.with_cells(atac_rows[rna_rows]),
            }
        )
    n_paired = sum(len(sample["rna"].barcodes) for sample in samples)
    n_rna_only, n_atac_only = (
        sum(len(table.barcodes) for table in tables) - n_paired for tables in (rna, atac)
    )
    dropped = f"dropped {n_rna_only:,} with RNA only and {n_atac_only:,} with ATAC only"
    dropped_summary = dropped if n_rna_only + n_atac_only else "none dropped"
    notes.append(f"Paired {n_paired:,} cells by barcode; {dropped_summary}.")
    return PairingResult(samples, notes)


def _assign_pairs(
    rna: Sequence[CountTable], atac: Sequence[CountTable]
) -> list[tuple[CountTable, CountTable, BarcodeMatch]]:
    """Greedily assign ATAC to RNA tables: by same file, then barcode overlap, then similar path."""
    atac_index_by_path = {table.path: index for index, table in enumerate(atac)}
    pairs = [
        (i, j)
        for i, rna_table in enumerate(rna)
        for j in (
            [atac_index_by_path[rna_table.path]]
            if rna_table.path in atac_index_by_path
            else range(len(atac))
        )
    ]

    def score_pair(i: int, j: int, n_shared: int) -> tuple[object, ...]:
        overlap = min(1, n_shared / min(len(rna[i].barcodes), len(atac[j].barcodes)))
        paths = rna[i].path, atac[j].path
        return paths[0] == paths[1], round(overlap, 1), compute_path_similarity(*paths)

    # Matching is slow, so evaluate lazily: a pair is scored by an upper bound until it ranks first.
    upper_bounds = np.zeros((len(rna), len(atac)), int)
    if len(pairs) > len(rna):
        upper_bounds = compute_match_upper_bounds(
            [table.barcodes for table in rna], [table.barcodes for table in atac]
        )
    scores = {(i, j): score_pair(i, j, int(upper_bounds[i, j])) for i, j in pairs}
    matches: dict[tuple[int, int], BarcodeMatch] = {}
    assignments = {}
    while scores:
        report_progress()
        i, j = best_pair = max(scores, key=scores.__getitem__)
        if best_pair in matches:
            assignments[i] = rna[i], atac[j], matches[best_pair]
            scores = {
                pair: score for pair, score in scores.items() if pair[0] != i and pair[1] != j
            }
        else:
            matches[best_pair] = _match_tables(rna[i], atac[j])
            scores[best_pair] = score_pair(i, j, len(matches[best_pair]))
    return [assignments[i] for i in sorted(assignments)]


def _match_tables(rna_table: CountTable, atac_table: CountTable) -> BarcodeMatch:
    """Match cells by barcode, using the sample columns to resolve conflicts and duplicates."""
    if rna_table.barcodes is atac_table.barcodes:  # Both come from one matrix.
        return BarcodeMatch(np.arange(len(rna_table.barcodes)))
    match = match_cells(rna_table.barcodes, atac_table.barcodes)
    sample_columns = [find_sample_column(table.metadata) for table in (rna_table, atac_table)]
    if not (sample_columns[0] and sample_columns[1]):
        return match
    rna_samples, atac_samples = (
        rna_table.metadata[sample_columns[0]].to_strings(),
        atac_table.metadata[sample_columns[1]].to_strings(),
    )
    if len(common_samples := set(rna_samples) & set(atac_samples)) < 2:
        return match  # The tables use different sample names.
    is_comparable = (
        (match.rows >= 0)
        & np.isin(rna_samples, list(common_samples))
        & np.isin(atac_samples[match.rows], list(common_samples))
    )
    n_disagreeing = np.count_nonzero(is_comparable & (rna_samples != atac_samples[match.rows]))
    is_inconsistent = n_disagreeing > _MAX_DISAGREEMENT_FRACTION * len(match)
    if not is_inconsistent and len(match) == min(len(rna_samples), len(atac_samples)):
        return match
    sample_match = match_within_samples(
        rna_table.barcodes, rna_samples, atac_table.barcodes, atac_samples
    )
    if len(sample_match) > len(match) - n_disagreeing * is_inconsistent:
        reason = "disagree on equal barcodes" if is_inconsistent else "tell repeated barcodes apart"
        return BarcodeMatch(
            sample_match.rows,
            f"Paired within each sample, as the columns “{sample_columns[0]}” {reason}.",
        )
    if is_inconsistent:
        raise InputError(
            f"{rna_table.path.name} and {atac_table.path.name} disagree on the sample of "
            f"{n_disagreeing:,} shared barcodes, in column “{sample_columns[0]}”. Correct the "
            "column or the barcodes."
        )
    return match
