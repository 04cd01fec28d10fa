"""The data behind the genome browser's tracks for one locus."""

from dataclasses import dataclass, field

import numpy as np
import scipy

from moc_gui.analysis.feature_values import compute_expression
from moc_gui.analysis.genome import coordinates, coverage, fragments, gene_activity
from moc_gui.analysis.genome.coverage import Coverage
from moc_gui.analysis.interpretation import ReferenceFile
from moc_gui.data import Array, Feature, Groups, Indices, Labels, Regions
from moc_gui.data.genes import GeneModels, Locus
from moc_gui.data.intervals import select_regions
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.linalg.groups import compute_group_means
from moc_gui.runtime.errors import InputError, NotApplicableError

MAX_LOCUS_BP = 20_000_000
_MAX_FRAGMENT_LOCUS_BP = 2_000_000
"""In a wider locus a peak is far narrower than a pixel, and the count matrix gives a similar track
without reading fragments."""
_BIN_COUNT, _MIN_BIN_BP = 1000, 10
_SMOOTHING_WINDOW_BP = 100
"""Window over which the single-base cut sites are smoothed, as in Signac."""
_MAX_TRACKS = 100

type TrackTarget = str | Feature | Locus
"""A search query, a clicked feature, or a locus."""


@dataclass(frozen=True, eq=False)
class GeneLevel:
    """Per-cell expression or activity of the gene that is shown beside the tracks."""

    name: str
    values: Array
    feature: Feature | None
    """None if the gene's RNA was not measured, in which case `values` is its gene activity."""


@dataclass(frozen=True, eq=False)
class Tracks:
    """Coverage, peaks and gene models of one locus."""

    locus: Locus
    """The requested locus. The other fields extend beyond it, so that panning has data to show."""
    groups: Labels
    coverage: Coverage
    peaks: Indices
    peak_regions: Regions
    peak_names: Array
    models: GeneModels | None
    genes: Indices
    gene: GeneLevel | None
    notes: list[str] = field(default_factory=list)

    def compute_group_tracks(self, codes: Groups, n_groups: int) -> tuple[Array, Array]:
        """Return (n_groups, n_bins) coverage per million, and each group's mean of `gene`."""
        cell_coverage, heights = self.coverage, self.coverage.sum_by_group(codes, n_groups)[1]
        if cell_coverage.is_from_fragments:
            radius = _SMOOTHING_WINDOW_BP // (cell_coverage.ends[0] - cell_coverage.starts[0]) // 2
            heights = scipy.ndimage.uniform_filter1d(heights, 2 * max(1, radius) + 1).clip(0)
        values = self.gene.values if self.gene else np.zeros(len(codes))
        return heights, np.nan_to_num(compute_group_means(values[:, None], codes, n_groups)[:, 0])


def build_tracks(
    context: StepContext,
    target: TrackTarget,
    groups: Labels,
    annotation: ReferenceFile | None,
    files: fragments.FragmentReferences,
    previous_gene: str = "",
) -> Tracks:
    """Build the tracks of `groups` around `target`.

    `files` are the selected fragment files. An unusable `annotation` or fragment file is skipped,
    and its error is added to `Tracks.notes`. `previous_gene` stays the displayed gene while it is
    in view, unless `target` names another.
    """
    if len(groups.names) > _MAX_TRACKS:
        raise NotApplicableError(
            f"There are {len(groups.names):,} groups, but the limit is {_MAX_TRACKS} tracks."
        )
    locus, notes = _resolve_target(context, annotation, target), []
    if len(locus) > MAX_LOCUS_BP:
        raise InputError(
            f"The locus spans {len(locus):,} bases, but at most {MAX_LOCUS_BP:,} can be shown."
        )
    padded_locus = locus.with_flanks(len(locus) // 4)
    models, visible_genes, gene = None, np.zeros(0, int), None
    try:
        models, visible_genes = (
            coordinates.load_gene_models(context, annotation),
            coordinates.find_genes_in_locus(context, annotation, padded_locus),
        )
        requested_gene = target.name if isinstance(target, Feature) else str(target).strip()
        gene = _compute_gene_level(context, annotation, locus, [requested_gene, previous_gene])
        notes.append(coordinates.check_genome_build(context, annotation))
    except InputError as error:
        notes.append(str(error))
    fragment_coverage = None
    try:
        if (matched := fragments.get_matched_files(context, files)) and len(
            locus
        ) <= _MAX_FRAGMENT_LOCUS_BP:
            bin_width = max(_MIN_BIN_BP, len(padded_locus) // _BIN_COUNT)
            fragment_coverage = coverage.compute_fragment_coverage(
                context, matched, padded_locus, bin_width
            )
            notes.append(coverage.format_missing_cells_note(context, matched))
    except InputError as error:
        notes.append(str(error))
    peaks = coordinates.find_peaks_in_locus(context, padded_locus)
    return Tracks(
        locus,
        groups,
        fragment_coverage or coverage.compute_peak_coverage(context, padded_locus),
        peaks,
        select_regions(coordinates.parse_peak_regions(context), peaks),
        context.data["atac"].features[peaks],
        models,
        visible_genes,
        gene,
        list(filter(None, notes)),
    )


def _resolve_target(
    context: StepContext, annotation: ReferenceFile | None, target: TrackTarget
) -> Locus:
    if isinstance(target, Feature) and target.modality == "atac":
        return coordinates.get_peak_locus(context, target.index)
    if isinstance(target, Locus):
        return target
    return coordinates.resolve_locus(
        context, annotation, target.name if isinstance(target, Feature) else target
    )


def _compute_gene_level(
    context: StepContext, annotation: ReferenceFile | None, locus: Locus, preferred_names: list[str]
) -> GeneLevel | None:
    """Use the first of `preferred_names` in `locus`, or else the gene nearest to its centre.

    In the latter case, genes with measured RNA take precedence.
    """
    models, visible_genes = (
        coordinates.load_gene_models(context, annotation),
        coordinates.find_genes_in_locus(context, annotation, locus),
    )
    if not len(visible_genes):
        return None
    measured = (
        coordinates.match_genes_to_models(context, annotation)
        if context.data.rna
        else np.zeros(0, int)
    )
    distances = np.abs(models.start_sites.starts[visible_genes] - (locus.start + locus.end) // 2)
    nearest = visible_genes[np.lexsort((distances, ~np.isin(visible_genes, measured)))[0]]
    gene = next(
        (
            model
            for model in models.find_indices(np.array(preferred_names, object))
            if model in visible_genes
        ),
        nearest,
    )
    if len(features := np.flatnonzero(measured == gene)):
        feature = Feature("rna", int(features[0]), context.data["rna"].features[features[0]])
        return GeneLevel(
            models.names[gene], compute_expression(context, "rna", feature.index), feature
        )
    return GeneLevel(
        models.names[gene], gene_activity.compute_gene_activity(context, annotation, gene), None
    )
