"""Genomic coordinates of peaks and genes, and resolution of a query to a locus."""

import numpy as np
import pandas as pd

from moc_gui.analysis.interpretation import ReferenceFile
from moc_gui.analysis.name_search import parse_region_query
from moc_gui.data import Array, Indices, Regions
from moc_gui.data.genes import GeneModels, Locus
from moc_gui.data.intervals import (
    compute_distances,
    extend_regions,
    flag_overlapping,
    group_by_chromosome,
    normalise_chromosome,
    parse_regions,
)
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.io.references.gene_models import read_gene_models, read_gene_starts
from moc_gui.io.references.genome_tracks import read_nearest_genes, tabulate_nearest_genes
from moc_gui.runtime.errors import InputError, NotApplicableError

_NO_ANNOTATION_MESSAGE = (
    "The dataset has no gene coordinates. Provide a gene annotation of the same genome build: "
    "a GTF or GFF3 file, or a UCSC table such as refGene.txt.gz."
)
_PROMOTER_RADIUS_BP = 500
_CONTROL_OFFSET_BP = 50_000
"""Distance from a TSS to its control site, which is about as gene-rich but is not a promoter."""
_MIN_PROMOTER_ENRICHMENT = 2
"""Ratio of TSSs to control sites that overlap peaks. It is about 10 if the builds match."""
_MIN_CONTROL_OVERLAPS = 20
"""With fewer control sites in peaks, a low promoter enrichment may be due to chance."""
_GENE_FLANK_BP, _TSS_FLANK_BP, _PEAK_FLANK_BP = 10_000, 50_000, 20_000
"""Flanks shown around a gene, a gene of which only the TSS is known, and a peak."""


@step("Parsing peak coordinates")
def parse_peak_regions(context: StepContext) -> Regions:
    """Parse the ATAC feature names into genomic regions."""
    regions = parse_regions(names := context.data["atac"].features)
    if (regions.starts < 0).all():
        raise NotApplicableError(
            f"Peak names such as “{names[0]}” are not genomic coordinates. "
            "They must have the form chr1:100-600."
        )
    return regions


@step("Indexing peaks by chromosome")
def group_peaks_by_chromosome(context: StepContext) -> dict[str, Indices]:
    """Return the peak indices on each chromosome, keyed by its normalised name."""
    return group_by_chromosome(parse_peak_regions(context))


@step("Reading the gene annotation")
def load_gene_models(context: StepContext, annotation: ReferenceFile | None) -> GeneModels:
    """Read gene models from `annotation`, or from the dataset's input files if it is None."""
    peaks = parse_peak_regions(context)
    genes = (
        read_gene_models(annotation.path) if annotation else read_gene_starts(context.data.files)
    )
    if genes is None:
        raise NotApplicableError(_NO_ANNOTATION_MESSAGE)
    if not group_by_chromosome(genes.bodies).keys() & group_peaks_by_chromosome(context).keys():
        raise InputError(
            f"The genes' chromosomes (such as “{genes.bodies.chromosomes[0]}”) do not match those "
            f"of the peaks (such as “{max(peaks.chromosomes)}”). "
            "Use the annotation of the peaks' genome."
        )
    rna = context.data.rna
    if (
        annotation
        and rna
        and _has_other_symbol_case(genes, rna.features)
        and _lacks_promoter_enrichment(genes, peaks)
    ):
        raise InputError(
            f"{annotation.path.name} is from another species: its gene symbols differ in letter "
            "case, and its transcription start sites are not enriched in the peaks. "
            "Use the annotation of the peaks' genome."
        )
    return genes


@step("Checking the genome build")
def check_genome_build(context: StepContext, annotation: ReferenceFile | None) -> str:
    """Return a warning if the TSSs are not enriched in peaks, or else an empty string.

    This is not an error, because the peaks of a histone mark may legitimately avoid promoters.
    """
    if not _lacks_promoter_enrichment(
        load_gene_models(context, annotation), parse_peak_regions(context)
    ):
        return ""
    return (
        "Transcription start sites overlap peaks barely more often than control sites do. "
        "The annotation is probably from another genome build than the peaks."
    )


def _has_other_symbol_case(genes: GeneModels, names: Array) -> bool:
    """Return whether most shared symbols differ in letter case, as mouse Mbp and human MBP do."""
    caseless_matches = set(map(str.casefold, names)) & set(map(str.casefold, genes.names))
    return 2 * len(set(names) & set(genes.names)) < len(caseless_matches)


def _lacks_promoter_enrichment(genes: GeneModels, peaks: Regions) -> bool:
    tss_overlaps, control_overlaps = (
        flag_overlapping(
            extend_regions(
                genes.start_sites, _PROMOTER_RADIUS_BP - offset, _PROMOTER_RADIUS_BP + offset
            ),
            peaks,
        ).sum()
        for offset in (0, _CONTROL_OFFSET_BP)
    )
    is_testable = (
        _MIN_CONTROL_OVERLAPS <= control_overlaps < len(genes.names) / _MIN_PROMOTER_ENRICHMENT
    )
    return bool(is_testable and tss_overlaps < _MIN_PROMOTER_ENRICHMENT * control_overlaps)


@step("Matching genes to the annotation")
def match_genes_to_models(context: StepContext, annotation: ReferenceFile | None) -> Indices:
    """Return the index of each RNA feature's gene model, or -1 if it has none."""
    return load_gene_models(context, annotation).find_indices(context.data["rna"].features)


@step("Indexing genes by chromosome")
def group_genes_by_chromosome(
    context: StepContext, annotation: ReferenceFile | None
) -> dict[str, Indices]:
    """Return the gene model indices on each chromosome, keyed by its normalised name."""
    return group_by_chromosome(load_gene_models(context, annotation).bodies)


def find_nearest_tss(
    context: StepContext, annotation: ReferenceFile | None, genes: Indices, peaks: Indices
) -> tuple[Array, Array]:
    """Return the nearest transcript's TSS and its distance in bp, for each (gene model, peak)."""
    starts, ends = (
        parse_peak_regions(context).starts[peaks],
        parse_peak_regions(context).ends[peaks],
    )
    sites = load_gene_models(context, annotation).find_nearest_promoters(
        genes, (starts + ends) // 2
    )
    return sites, compute_distances(starts, ends, sites)


def find_peaks_in_locus(context: StepContext, locus: Locus) -> Indices:
    """Return the indices of the peaks that overlap `locus`."""
    return _find_in_locus(parse_peak_regions(context), group_peaks_by_chromosome(context), locus)


def find_genes_in_locus(
    context: StepContext, annotation: ReferenceFile | None, locus: Locus
) -> Indices:
    """Return the indices of the gene models that overlap `locus`."""
    return _find_in_locus(
        load_gene_models(context, annotation).bodies,
        group_genes_by_chromosome(context, annotation),
        locus,
    )


def _find_in_locus(regions: Regions, by_chromosome: dict[str, Array], locus: Locus) -> Indices:
    indices = by_chromosome.get(normalise_chromosome(locus.chromosome), np.zeros(0, np.int64))
    return indices[(regions.starts[indices] < locus.end) & (regions.ends[indices] > locus.start)]


def _find_gene(context: StepContext, annotation: ReferenceFile | None, name: str) -> int:
    if (
        gene := load_gene_models(context, annotation).find_indices(np.array([name], object))[0]
    ) < 0:
        raise InputError(f"“{name}” is neither a known gene nor a region such as chr1:1,000-9,000.")
    return int(gene)


def get_gene_locus(genes: GeneModels, gene: int) -> Locus:
    """Return the body of the gene model at index `gene`, with flanks for display."""
    body = _get_locus(genes.bodies, gene)
    return body.with_flanks(
        max(_GENE_FLANK_BP, len(body) // 8) if genes.strands[gene] else _TSS_FLANK_BP
    )


def get_peak_locus(context: StepContext, peak: int) -> Locus:
    """Return the region of the peak at index `peak`, with flanks for display."""
    return _get_locus(parse_peak_regions(context), peak).with_flanks(_PEAK_FLANK_BP)


def _get_locus(regions: Regions, index: int) -> Locus:
    return Locus(regions.chromosomes[index], int(regions.starts[index]), int(regions.ends[index]))


def resolve_locus(context: StepContext, annotation: ReferenceFile | None, query: str) -> Locus:
    """Resolve `query`, a region such as chr1:1,000-9,000 or a gene name, to a locus.

    A gene's locus includes its flanks.
    """
    if (region := parse_region_query(query)) is None and ":" not in query:
        return get_gene_locus(
            load_gene_models(context, annotation), _find_gene(context, annotation, query.strip())
        )
    if region is None or region.starts[0] == region.ends[0]:
        raise InputError(
            f"“{query}” is not a region. Use the form chr1:1,000-9,000, with end > start."
        )
    locus = _get_locus(region, 0)
    if normalise_chromosome(locus.chromosome) not in group_peaks_by_chromosome(context):
        example = max(parse_peak_regions(context).chromosomes)
        raise InputError(
            f"No peak is on chromosome “{locus.chromosome}”. "
            f"The peaks' chromosomes have names such as {example}."
        )
    return locus


@step("Finding each peak's nearest gene")
def annotate_nearest_genes(context: StepContext, annotation: ReferenceFile | None) -> pd.DataFrame:
    """Return each peak's `nearest_gene` and its `distance`, by default from the input's genes."""
    if annotation:
        return read_nearest_genes(annotation.path, context.data["atac"].features)
    genes = load_gene_models(context, None)
    return tabulate_nearest_genes(parse_peak_regions(context), genes.names, genes.start_sites)
