"""Steps that characterise groups of cells: markers, gene set enrichment and motif enrichment."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from moc_gui.analysis import quality
from moc_gui.analysis.gene_exclusion import flag_included_features
from moc_gui.analysis.loading import get_scale
from moc_gui.analysis.replicates import (
    NO_REPLICATES_NOTE,
    Replicates,
    find_between_sample_replicates,
    get_biological_units,
)
from moc_gui.data import Array, CellSet, Labels, Modality, Motif
from moc_gui.data.intervals import parse_regions
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.io.files import wrap_read_errors
from moc_gui.io.references.gene_lists import read_gene_sets
from moc_gui.io.references.sequences import extract_peak_sequences, read_motifs
from moc_gui.io.workbooks import strip_sheet
from moc_gui.methods.differential.enrichment import GeneSetLibrary
from moc_gui.methods.differential.wilcoxon import find_wilcoxon_markers
from moc_gui.methods.genome import motif_enrichment
from moc_gui.methods.genome.motif_scan import MotifScan, scan_sequences
from moc_gui.methods.linalg.normalised import compute_scale_factors
from moc_gui.methods.linalg.sums import count_cells_per_feature
from moc_gui.runtime.errors import InputError, NotApplicableError
from moc_gui.runtime.progress import track_progress

SIGNIFICANCE_LEVEL = 0.05
_MIN_DETECTION_RATE = {"rna": 0.25, "atac": 0.05}
_MAX_GROUPS = 1000
_MAX_UNTESTED_MARKERS = 100


@dataclass(frozen=True)
class ReferenceFile:
    """A user-selected file. Its mtime is part of cache keys, so an edit invalidates results."""

    path: Path
    mtime_ns: int

    @classmethod
    def from_path(cls, path: Path) -> Self:
        with wrap_read_errors(path):
            return cls(path, strip_sheet(path).stat().st_mtime_ns)


@dataclass(frozen=True)
class Contrast:
    """One-versus-rest comparisons of `groups`. The rest is labelled cells if `labelled_only`."""

    groups: Labels
    labelled_only: bool = False

    @classmethod
    def from_cell_sets(cls, name: str, cells: CellSet, versus: CellSet | None = None) -> Self:
        """Contrast `cells` with `versus`, or with all other cells. Cells in both go to `cells`."""
        if versus is None:
            return cls(Labels(np.where(cells.mask, 0, -1).astype(np.int32), (name,)))
        codes = np.where(cells.mask, 0, np.where(versus.mask, 1, -1)).astype(np.int32)
        return cls(Labels(codes, (name, "B" if name != "B" else "the others")), labelled_only=True)

    def select_cells(self, context: StepContext) -> Array:
        """Return the indices of the compared cells.

        Cells that fail quality control are excluded. Cells outside a reclustering focus are not.
        """
        passes_qc = np.all(
            [
                quality.compute_qc_failures(context, modality).codes < 0
                for modality in context.workspace.modalities
            ],
            axis=0,
        )
        return np.flatnonzero(
            passes_qc & (self.groups.codes >= 0) if self.labelled_only else passes_qc
        )


def check_group_count(groups: Labels) -> None:
    """Raise unless `groups` has between 1 and `_MAX_GROUPS` groups."""
    if not groups.names:
        raise NotApplicableError("No cell has a label in this column yet.")
    if (n_groups := len(groups.names)) > _MAX_GROUPS:
        raise InputError(f"There are {n_groups:,} groups, and the limit is {_MAX_GROUPS:,}.")


@step("Finding {modality} markers")
def find_group_markers(
    context: StepContext, modality: Modality, contrast: Contrast
) -> pd.DataFrame:
    """Find each group's markers, with samples as replicates where the contrast separates samples.

    Such groups get a pseudobulk test or, if that is impossible, NaN p-values. Other groups get a
    cell-level Wilcoxon rank-sum test. The table is indexed by feature index and ordered by group,
    with upregulated features first.
    """
    table, replicates_by_group = (
        find_cell_level_markers(context, modality, contrast),
        find_sample_replicates(context, contrast),
    )
    if not replicates_by_group:
        return table
    group_tables = []
    for group in track_progress(contrast.groups.names):
        group_table = table[table["group"] == group]
        if (replicates := replicates_by_group.get(group)) and not get_untestable_reason(
            context, modality, replicates
        ):
            group_table = _find_pseudobulk_markers(context, modality, replicates).assign(
                group=group
            )[table.columns]
        elif replicates:
            group_table = group_table.assign(p=np.nan, p_adjusted=np.nan)
        group_tables.append(group_table)
    return pd.concat(group_tables)


@step("Finding sample replicates")
def find_sample_replicates(context: StepContext, contrast: Contrast) -> dict[str, Replicates]:
    """Return the usable replicates of each group whose samples differ from its background's."""
    check_group_count(contrast.groups)
    replicates_by_group = find_between_sample_replicates(
        contrast.select_cells(context),
        contrast.groups,
        quality.get_samples(context),
        get_biological_units(context),
    )
    return {name: replicates.select_usable() for name, replicates in replicates_by_group.items()}


def describe_marker_test(
    context: StepContext, contrast: Contrast, group: str, modality: Modality
) -> str:
    """Describe how the markers of `group` were tested, or return "" for the cell-level test."""
    if (replicates := find_sample_replicates(context, contrast).get(group)) is None:
        return ""
    outcome = (
        get_untestable_reason(context, modality, replicates)
        or f"Tested on {replicates.describe()}."
    )
    return f"The two sides are different samples. {outcome}"


def get_untestable_reason(context: StepContext, modality: Modality, replicates: Replicates) -> str:
    """Return why `replicates` cannot be tested, or "" if they can."""
    if get_scale(context, modality) == "logged":
        return "Ranked without p-values: a test needs counts, and the file holds logged values."
    return "" if replicates.block_design.has_replicates else NO_REPLICATES_NOTE


def format_group_notes(notes_by_group: Mapping[str, str]) -> list[str]:
    """Format each distinct non-empty note once, prefixed by the groups that it applies to."""
    return [
        f"{', '.join(group for group in notes_by_group if notes_by_group[group] == note)}: {note}"
        for note in dict.fromkeys(notes_by_group.values())
        if note
    ]


def _find_pseudobulk_markers(
    context: StepContext, modality: Modality, replicates: Replicates
) -> pd.DataFrame:
    modality_data = context.data[modality]
    table = replicates.test_features(
        modality_data.counts, flag_included_features(context, modality)
    )
    table = table.iloc[np.argsort(table["log2_fold_change"].to_numpy() < 0, kind="stable")]
    feature_indices, in_group = table["feature"].to_numpy(), replicates.codes % 2 == 1
    detection_rates = {
        name: count_cells_per_feature(modality_data.counts, replicates.cells[side_mask])[
            feature_indices
        ]
        / side_mask.sum()
        for name, side_mask in (("share_in", in_group), ("share_out", ~in_group))
    }
    return table.assign(
        feature=modality_data.features[feature_indices], **detection_rates
    ).set_axis(feature_indices)


@step("Finding {modality} markers")
def find_cell_level_markers(
    context: StepContext, modality: Modality, contrast: Contrast
) -> pd.DataFrame:
    """Find each group's markers by a Wilcoxon rank-sum test with cells as replicates.

    For results that users see, call `find_group_markers`, which avoids pseudoreplication.
    """
    check_group_count(contrast.groups)
    group_names, cell_indices, modality_data = (
        contrast.groups.names,
        contrast.select_cells(context),
        context.data[modality],
    )
    codes = contrast.groups.codes[cell_indices]
    if not len(codes) or codes.max() < 0:
        raise NotApplicableError("None of these cells has passed quality control.")
    if codes.min() == codes.max():
        raise NotApplicableError(
            "All cells are in one group, so there is no background to compare it with."
        )
    scale_factors = compute_scale_factors(quality.get_total_counts(context, modality)[cell_indices])
    group_codes = np.where(codes < 0, len(group_names), codes)
    table = find_wilcoxon_markers(
        modality_data.counts,
        cell_indices,
        scale_factors,
        group_codes,
        len(group_names),
        _MIN_DETECTION_RATE[modality],
    )
    table = table[flag_included_features(context, modality)[table["feature"]]]
    feature_indices = table["feature"].to_numpy()
    named_table = table.assign(
        group=np.array(group_names, object)[table["group"]],
        feature=modality_data.features[feature_indices],
    )
    return named_table.set_axis(feature_indices)


def select_upregulated(table: pd.DataFrame, group: str) -> pd.DataFrame:
    """Select the significantly upregulated rows of `group`; without p-values, the top-ranked."""
    upregulated = table[(table["log2_fold_change"] > 0) & (table["group"] == group)]
    if upregulated["p_adjusted"].isna().all():
        return upregulated.head(_MAX_UNTESTED_MARKERS)
    return upregulated[upregulated["p_adjusted"] < SIGNIFICANCE_LEVEL]


def select_top_markers(table: pd.DataFrame, group: str, count: int) -> pd.DataFrame:
    """Select the top `count` upregulated rows of `group`, by log2 fold change × detection rate.

    Ranking by detection rate or p-value alone would miss a hormone gene, which ambient RNA makes
    detectable in every cell.
    """
    upregulated = select_upregulated(table, group)
    scores = (upregulated["log2_fold_change"] * upregulated["share_in"]).to_numpy()
    return upregulated.iloc[np.argsort(-scores, kind="stable")[:count]]


def get_top_marker_indices(
    context: StepContext, modality: Modality, contrast: Contrast, per_group: int
) -> tuple[int, ...]:
    """Return the unique feature indices of each group's top `per_group` markers."""
    table = find_group_markers(context, modality, contrast)
    top_indices = (
        select_top_markers(table, group, per_group).index for group in contrast.groups.names
    )
    return tuple(dict.fromkeys(int(index) for indices in top_indices for index in indices))


@step("Reading gene sets")
def load_gene_sets(context: StepContext, file: ReferenceFile) -> GeneSetLibrary:
    return GeneSetLibrary(read_gene_sets(file.path), context.data["rna"].features)


@step("Testing gene sets")
def find_enriched_gene_sets(
    context: StepContext, file: ReferenceFile, genes: tuple[str, ...]
) -> pd.DataFrame:
    """Test the gene sets in `file` for over-representation among `genes`."""
    return load_gene_sets(context, file).compute_enrichment(genes)


@step("Reading motifs")
def load_motif_library(context: StepContext, file: ReferenceFile | None) -> tuple[Motif, ...]:
    return read_motifs(file.path if file else None)


@step("Reading the genome")
def load_peak_sequences(context: StepContext, genome: ReferenceFile) -> list[str]:
    return extract_peak_sequences(genome.path, parse_regions(context.data["atac"].features))


@step("Scanning peaks for motifs")
def scan_peaks(
    context: StepContext, genome: ReferenceFile, motif_file: ReferenceFile | None
) -> MotifScan:
    """Scan all peaks for motifs once, for both enrichment and activity."""
    return scan_sequences(
        load_peak_sequences(context, genome), load_motif_library(context, motif_file)
    )


@step("Testing motifs")
def find_enriched_motifs(
    context: StepContext,
    genome: ReferenceFile,
    motif_file: ReferenceFile | None,
    peak_indices: tuple[int, ...],
) -> pd.DataFrame:
    """Test motifs for enrichment in `peak_indices`, against the other peaks that have counts."""
    sequences = load_peak_sequences(context, genome)
    in_query = np.isin(
        np.arange(len(sequences)), [peak for peak in peak_indices if sequences[peak]]
    )
    if not in_query.any():
        raise NotApplicableError(
            "No peak is significantly more accessible in this group, so no motif can be tested."
        )
    scan = scan_peaks(context, genome, motif_file)
    in_background = (
        ~in_query & ~np.isnan(scan.gc_fraction) & (quality.get_feature_totals(context, "atac") > 0)
    )
    query, background = scan.select_sequences(in_query), scan.select_sequences(in_background)
    return motif_enrichment.compute_motif_enrichment(
        query, background, load_motif_library(context, motif_file), context.params.seed
    )
