"""Matching of fragment files to the loaded cells, and per-cell fragment QC metrics."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from moc_gui.analysis import quality
from moc_gui.analysis.genome import coordinates
from moc_gui.analysis.interpretation import ReferenceFile
from moc_gui.data import Array, Indices, Mask, Regions
from moc_gui.data.genes import Locus
from moc_gui.data.intervals import (
    find_overlaps,
    group_by_chromosome,
    normalise_chromosome,
    select_regions,
)
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.io.fragments import FragmentBatch, FragmentFile, find_fragment_files, open_fragments
from moc_gui.methods.genome.barcode_matching import match_barcodes, split_barcodes
from moc_gui.methods.genome.fragment_quality import FragmentMetrics
from moc_gui.methods.linalg.normalised import extract_features
from moc_gui.runtime.errors import InputError, NotApplicableError

type FragmentReferences = tuple[ReferenceFile, ...]

_ROLE_PREFIX = "fragments"
_MAX_PROBED_CHROMOSOMES = 3
_MAX_PROBED_PEAKS, _MAX_PROBED_FRAGMENTS = 500, 30_000
"""Limits per chromosome: thousands of counts to compare, and quick to read from any file."""
_MIN_BARCODE_MATCH_FRACTION = 0.25
"""A file's cells hold most of its fragments, whereas another run's barcodes match by chance."""


@dataclass(frozen=True, eq=False)
class MatchedFragmentFile:
    """A fragment file, and the loaded cells whose fragments it holds."""

    file: FragmentFile
    cells: Indices
    barcodes: Any
    """Arrow array of the barcodes of `cells`, as written in `file`."""

    def assign_to_cells(self, fragments: FragmentBatch) -> tuple[Indices, Array, Array]:
        """Return the cell index, start and end of each fragment that belongs to a loaded cell."""
        rows = np.flatnonzero(
            (barcode_indices := fragments.get_barcode_indices(self.barcodes)) >= 0
        )
        return self.cells[barcode_indices[rows]], fragments.starts[rows], fragments.ends[rows]


def get_fragment_paths(references: Mapping[str, Path]) -> list[Path]:
    """Return the fragment files among a project's `references`."""
    return [path for role, path in references.items() if role.startswith(_ROLE_PREFIX)]


def with_fragment_paths(references: Mapping[str, Path], paths: Iterable[Path]) -> dict[str, Path]:
    """Return `references` with its fragment files replaced by `paths`, under numbered roles."""
    others = {role: path for role, path in references.items() if not role.startswith(_ROLE_PREFIX)}
    return others | {f"{_ROLE_PREFIX} {n}": path.absolute() for n, path in enumerate(paths, 1)}


def find_adjacent_fragment_paths(context: StepContext) -> list[Path]:
    """Find the fragment files next to the dataset's ATAC count files."""
    count_paths = (path for path, modalities in context.data.files.items() if "atac" in modalities)
    return find_fragment_files(count_paths)


@step("Matching fragments to cells")
def match_fragment_files(
    context: StepContext, files: FragmentReferences, strict: bool
) -> tuple[MatchedFragmentFile, ...]:
    """Assign each cell to the file that explains the largest fraction of its sample's counts.

    An unusable file raises `InputError` if `strict` is set or no file is usable, and is otherwise
    skipped.
    """
    import pyarrow

    usable, errors = [], []
    for file in files:
        try:
            usable.append(_match_file(context, open_fragments(file.path)))
        except InputError as error:
            errors.append(error)
    if errors and (strict or not usable):
        raise errors[0]
    best_file, matched = (
        np.argmax([explained_fractions for _, _, explained_fractions in usable], axis=0),
        [],
    )
    for index, (fragment_file, file_barcodes, _) in enumerate(usable):
        if len(cells := np.flatnonzero((best_file == index) & (file_barcodes != ""))):
            matched.append(
                MatchedFragmentFile(
                    fragment_file, cells, pyarrow.array(file_barcodes[cells], pyarrow.string())
                )
            )
    return tuple(matched)


def get_matched_files(
    context: StepContext, selected_files: FragmentReferences
) -> tuple[MatchedFragmentFile, ...]:
    """Match `selected_files` to the cells or, if it is empty, the files next to the counts."""
    files = selected_files or tuple(
        map(ReferenceFile.from_path, find_adjacent_fragment_paths(context))
    )
    return match_fragment_files(context, files, bool(selected_files)) if files else ()


def require_matched_files(
    context: StepContext, selected_files: FragmentReferences
) -> tuple[MatchedFragmentFile, ...]:
    """Return `get_matched_files`, raising `NotApplicableError` if there are none."""
    if not (matched := get_matched_files(context, selected_files)):
        raise NotApplicableError(
            "This needs fragment files, and there are none next to the count files. Provide one "
            "for each sample, such as Cell Ranger's atac_fragments.tsv.gz, with its .tbi index."
        )
    return matched


def flag_covered_cells(context: StepContext, files: Iterable[MatchedFragmentFile]) -> Mask:
    """Return a mask of the loaded cells that any of `files` covers."""
    covered = np.zeros(len(context.cells), bool)
    for file in files:
        covered[file.cells] = True
    return covered


def _match_file(context: StepContext, file: FragmentFile) -> tuple[FragmentFile, Array, Array]:
    """Return `file` and the result of `match_barcodes`. Raise `InputError` if no cell matches."""
    fragment_hits, count_entries = (
        pd.concat(tables) for tables in zip(*_probe_peaks(context, file), strict=True)
    )
    if len(fragment_hits):
        samples = quality.get_samples(context).codes
        # Use the input's samples, regardless of the `sample_key` parameter.
        if source_samples := context.cells.metadata.get("sample"):
            samples = pd.factorize(source_samples.to_strings())[0]
        file_barcodes, explained_fractions = match_barcodes(
            context.cells.barcodes, samples, count_entries, fragment_hits
        )
        if (file_barcodes != "").any():
            return file, file_barcodes, explained_fractions
    raise InputError(
        f"{file.path.name} does not match the dataset. {_diagnose_mismatch(context, file)}"
    )


def _probe_peaks(
    context: StepContext, file: FragmentFile
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield the fragments and the count entries in the central peaks of each large chromosome."""
    by_chromosome = sorted(
        coordinates.group_peaks_by_chromosome(context).values(), key=len, reverse=True
    )
    for chromosome_peaks in by_chromosome[:_MAX_PROBED_CHROMOSOMES]:
        peaks = chromosome_peaks[max(0, len(chromosome_peaks) - _MAX_PROBED_PEAKS) // 2 :][
            :_MAX_PROBED_PEAKS
        ]
        regions = select_regions(coordinates.parse_peak_regions(context), peaks)
        locus = Locus(regions.chromosomes[0], int(regions.starts.min()), int(regions.ends.max()))
        barcodes, hit_peaks, read_count = [np.zeros(0, object)], [peaks[:0]], 0
        for batch in file.query_locus(locus):
            fragment_regions = Regions(
                (locus.chromosome,) * len(batch.starts), batch.starts, batch.ends
            )
            fragment, peak = find_overlaps(fragment_regions, regions)
            barcodes.append(batch.barcodes[fragment])
            hit_peaks.append(peaks[peak])
            read_count += len(batch.starts)
            if (
                read_count >= _MAX_PROBED_FRAGMENTS
                and (is_complete := regions.ends <= batch.starts[-1]).any()
            ):
                peaks = peaks[is_complete]
                break
        entries = extract_features(context.data["atac"].counts, peaks).tocoo()
        yield (
            pd.DataFrame({"barcode": np.concatenate(barcodes), "peak": np.concatenate(hit_peaks)}),
            pd.DataFrame({"cell": entries.row, "peak": peaks[entries.col]}),
        )


def _diagnose_mismatch(context: StepContext, file: FragmentFile) -> str:
    file_barcodes, barcodes = next(file.scan_all()).barcodes, context.cells.barcodes
    fraction = split_barcodes(file_barcodes)["core"].isin(split_barcodes(barcodes)["core"]).mean()
    if fraction < _MIN_BARCODE_MATCH_FRACTION:
        return (
            f"Its barcodes (such as “{file_barcodes[0]}”) do not match those of the cells (such as "
            f"“{barcodes[0]}”). Use the fragment file of the same sample."
        )
    if normalise_chromosome(file.first_chromosome) not in coordinates.group_peaks_by_chromosome(
        context
    ):
        return (
            f"Its chromosomes (such as “{file.first_chromosome}”) do not match those of the peaks "
            f"(such as “{max(coordinates.parse_peak_regions(context).chromosomes)}”), "
            "so it is from another genome build."
        )
    return (
        "It has the cells' barcodes, but its fragments are not in the peaks where they have "
        "counts. It is from another genome build, or from another sample with the same barcodes."
    )


@step("Measuring fragments")
def compute_fragment_metrics(
    context: StepContext, selected_files: FragmentReferences, annotation: ReferenceFile | None
) -> FragmentMetrics:
    """Accumulate TSS enrichment and fragment lengths in one pass over every fragment file."""
    models, metrics = (
        coordinates.load_gene_models(context, annotation),
        FragmentMetrics(len(context.cells)),
    )
    sites, strands = models.start_sites, np.where(models.strands < 0, -1, 1)
    chromosomes = group_by_chromosome(sites)
    chromosomes.pop("MT", None)  # It has no chromatin, so Tn5 cuts it everywhere.
    for matched in require_matched_files(context, selected_files):
        for batch in matched.file.scan_all():
            for name, fragments in batch.split_by_chromosome():
                genes = chromosomes.get(normalise_chromosome(name), np.zeros(0, int))
                metrics.add_fragments(
                    *matched.assign_to_cells(fragments), sites.starts[genes], strands[genes]
                )
    return metrics


def build_metrics_table(metrics: FragmentMetrics) -> pd.DataFrame:
    """Build a table of each cell's fragment count, TSS enrichment and nucleosome signal."""
    return pd.DataFrame(
        {
            "fragments": metrics.fragment_counts,
            "tss_enrichment": metrics.compute_tss_enrichment(),
            "nucleosome_signal": metrics.compute_nucleosome_signal(),
        }
    )
