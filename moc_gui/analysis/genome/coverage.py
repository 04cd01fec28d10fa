"""ATAC coverage of a locus, per cell and summed by group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.analysis import quality
from moc_gui.analysis.genome import coordinates
from moc_gui.analysis.genome.fragments import MatchedFragmentFile, flag_covered_cells
from moc_gui.data import Array, Groups, Labels
from moc_gui.data.genes import Locus
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.linalg.groups import build_indicator_matrix
from moc_gui.methods.linalg.normalised import extract_features
from moc_gui.runtime.errors import InputError

_PER_MILLION = 1e6
_MAX_TABLE_ROWS = 20_000_000
"""Limit on groups × bins. It admits a whole chromosome in 250 bp bins for 20 groups."""


@dataclass(frozen=True, eq=False)
class Coverage:
    """Coverage of a locus, kept per cell so that a selection's track needs no file access."""

    starts: Array
    ends: Array
    counts: sp.csr_array
    """(n_cells, n_bins) counts of all loaded cells. Without fragments, the bins are the peaks."""
    total_counts: Array
    """(n_cells,) counts in all peaks; 0 for a cell that no fragment file covers."""
    is_from_fragments: bool

    def sum_by_group(self, codes: Groups, n_groups: int) -> tuple[Array, Array]:
        """Return (n_groups, n_bins) counts: raw, and per million of the group's counts in peaks."""
        indicators = build_indicator_matrix(codes, n_groups)
        counts, total_counts = (indicators @ self.counts).toarray(), indicators @ self.total_counts
        return counts, counts * (_PER_MILLION / np.where(total_counts > 0, total_counts, np.inf))[
            :, None
        ]


def compute_peak_coverage(context: StepContext, locus: Locus) -> Coverage:
    """Compute coverage from the count matrix, with one bin for each peak in `locus`."""
    peaks, regions = (
        coordinates.find_peaks_in_locus(context, locus),
        coordinates.parse_peak_regions(context),
    )
    counts, total_counts = (
        extract_features(context.data["atac"].counts, peaks),
        quality.get_total_counts(context, "atac"),
    )
    return Coverage(regions.starts[peaks], regions.ends[peaks], counts, total_counts, False)


def compute_fragment_coverage(
    context: StepContext, files: Sequence[MatchedFragmentFile], locus: Locus, bin_width: int
) -> Coverage:
    """Count Tn5 cut sites in bins of `bin_width` bp: each fragment's first and last base."""
    starts = np.arange(locus.start, locus.end, bin_width)
    cells, bins = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
    for matched in files:
        for batch in matched.file.query_locus(locus):
            fragment_cells, fragment_starts, fragment_ends = matched.assign_to_cells(batch)
            for cut_sites in (fragment_starts, fragment_ends - 1):
                inside = (cut_sites >= locus.start) & (cut_sites < locus.end)
                cells.append(fragment_cells[inside].astype(np.int32))
                bins.append(((cut_sites[inside] - locus.start) // bin_width).astype(np.int32))
    entry_indices = np.concatenate(cells), np.concatenate(bins)
    counts = sp.csr_array(
        (np.ones(len(entry_indices[0]), np.int32), entry_indices), (len(context.cells), len(starts))
    )
    total_counts = quality.get_total_counts(context, "atac") * flag_covered_cells(context, files)
    return Coverage(starts, np.minimum(starts + bin_width, locus.end), counts, total_counts, True)


def validate_bin_width(locus: Locus, bin_width: int, groups: Labels) -> None:
    """Raise `InputError` if `bin_width` is below 1 or gives more than `_MAX_TABLE_ROWS` rows."""
    if bin_width < 1:
        raise InputError(f"The bin width must be at least 1 base, not {bin_width}.")
    if (row_count := max(1, len(groups.names)) * (len(locus) // bin_width)) > _MAX_TABLE_ROWS:
        raise InputError(
            f"A bin width of {bin_width:,} gives {row_count:,} rows, and the limit is "
            f"{_MAX_TABLE_ROWS:,}. Use wider bins."
        )


def build_coverage_table(coverage: Coverage, groups: Labels) -> pd.DataFrame:
    """Build a table with one row per group and bin, of raw and per-million counts."""
    n_groups = len(groups.names)
    counts, per_million = coverage.sum_by_group(groups.codes, n_groups)
    raw_columns = (
        {"cut_sites": counts.astype(np.int64)} if coverage.is_from_fragments else {"counts": counts}
    )
    return pd.DataFrame(
        {
            "group": np.repeat(np.array(groups.names, object), len(coverage.starts)),
            "start": np.tile(coverage.starts, n_groups),
            "end": np.tile(coverage.ends, n_groups),
            **{name: values.ravel() for name, values in raw_columns.items()},
            "per_million": per_million.ravel(),
        }
    )


def format_missing_cells_note(context: StepContext, files: Sequence[MatchedFragmentFile]) -> str:
    """Return a note on the cells that none of `files` covers, or "" if there are none."""
    if not (missing_count := np.sum(~flag_covered_cells(context, files))):
        return ""
    return (
        f"{missing_count:,} cells are in no fragment file and are excluded. "
        "Provide one file for each sample."
    )
