"""Peak-to-gene links: tests of each gene's expression against the peaks near its TSS."""

import numpy as np
import pandas as pd
import scipy

from moc_gui.analysis import quality
from moc_gui.analysis.genome import coordinates
from moc_gui.analysis.interpretation import SIGNIFICANCE_LEVEL, ReferenceFile
from moc_gui.data import MODALITIES, Groups, Indices, Labels, Modality
from moc_gui.data.intervals import (
    extend_regions,
    find_overlaps,
    group_by_chromosome,
    normalise_chromosome,
    select_regions,
)
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.differential import enrichment
from moc_gui.methods.genome.links import Association, compute_association
from moc_gui.methods.linalg.sums import count_cells_per_feature
from moc_gui.runtime.errors import InputError, NotApplicableError

DEFAULT_WINDOW_BP = 500_000
"""Distance on each side of the TSS, as in Signac."""
WITHIN_CLUSTERS, BETWEEN_CLUSTERS, UNCLEAR = "within clusters", "between clusters", "unclear"
_MAX_WINDOW_BP = 5_000_000
_MIN_DETECTED_CELLS = 10
"""A feature detected in fewer cells has little power, and adds to the multiple-testing burden."""


@step("Linking peaks to genes")
def compute_link_statistics(
    context: StepContext, annotation: ReferenceFile | None, window: int
) -> pd.DataFrame:
    """Test every gene against each peak within `window` bp of its TSS, stratified by sample.

    Rows are in genomic order. The categorical codes of `gene` and `peak` are feature indices.
    """
    if not 0 <= window <= _MAX_WINDOW_BP:
        raise InputError(f"window must be from 0 to {_MAX_WINDOW_BP:,} bases, not {window:,}.")
    names = {modality: context.data[modality].features for modality in MODALITIES}
    models, regions = (
        coordinates.match_genes_to_models(context, annotation),
        coordinates.parse_peak_regions(context),
    )
    if (models < 0).all():
        raise InputError(
            f"The annotation has none of the dataset's genes, such as “{names['rna'][0]}”. It has "
            f"names such as “{coordinates.load_gene_models(context, annotation).names[0]}”."
        )
    genes, peaks = (
        _select_testable_features(context, "rna"),
        _select_testable_features(context, "atac"),
    )
    genes = genes[models[genes] >= 0]
    all_sites = coordinates.load_gene_models(context, annotation).start_sites
    by_chromosome = group_by_chromosome(select_regions(all_sites, models[genes])).values()
    genes = genes[np.concatenate([np.zeros(0, int), *by_chromosome])]
    sites = select_regions(all_sites, models[genes])
    pair_genes, pair_peaks = find_overlaps(
        extend_regions(sites, window + 1, window), select_regions(regions, peaks)
    )
    if not len(pair_genes):
        raise NotApplicableError(
            f"No gene has a peak within {window:,} bases, with both detected in at least "
            f"{_MIN_DETECTED_CELLS} cells."
        )
    pair_genes, pair_peaks = genes.astype(np.int32)[pair_genes], peaks.astype(np.int32)[pair_peaks]
    distances = coordinates.find_nearest_tss(context, annotation, models[pair_genes], pair_peaks)[
        1
    ].astype(np.int32)
    association = _test_pairs(context, quality.get_samples(context).codes, (pair_genes, pair_peaks))
    columns = {
        "gene": pd.Categorical.from_codes(pair_genes, names["rna"]),
        "peak": pd.Categorical.from_codes(pair_peaks, names["atac"]),
        "distance": distances,
        "score": association.score,
        "p": association.p,
        "p_adjusted": enrichment.adjust_p_values(association.p),
    }
    return pd.DataFrame(columns, copy=False)


@step("Testing links within clusters")
def find_significant_links(
    context: StepContext, annotation: ReferenceFile | None, window: int, clusters: Labels
) -> pd.DataFrame:
    """Return the significant pairs, sorted by p-value and retested within `clusters`.

    The column `holds` is `WITHIN_CLUSTERS` if a link stays significant with the same sign,
    `BETWEEN_CLUSTERS` if it is not significant and is clearly weaker, and otherwise `UNCLEAR`.
    """
    pairs = compute_link_statistics(context, annotation, window)
    table = pairs[pairs["p_adjusted"] < SIGNIFICANCE_LEVEL]
    within = Association(np.zeros(0), np.zeros(0))
    if len(table):
        samples = quality.get_samples(context)
        groups = (clusters.codes.astype(np.int64) + 1) * len(samples.names) + samples.codes
        within = _test_pairs(context, groups, _get_feature_indices(table))
    # The links were selected by correlation, so correct for all pairs, not just the selected.
    adjusted_p = (enrichment.adjust_p_values(within.p) * len(pairs) / max(1, len(table))).clip(0, 1)
    retained_score = within.score * np.sign(table["score"].to_numpy())
    # Sparse data has little power within clusters, so non-significance alone does not show that a
    # link is absent. Its one-sided confidence bound must also be below the overall score.
    upper_bound = retained_score + scipy.special.ndtri(1 - SIGNIFICANCE_LEVEL) / np.sqrt(
        quality.get_kept_mask(context).sum()
    )
    is_attenuated = (within.p >= SIGNIFICANCE_LEVEL) & (
        upper_bound < table["score"].abs().to_numpy()
    )
    verdicts = np.select(
        [(adjusted_p < SIGNIFICANCE_LEVEL) & (retained_score > 0), is_attenuated],
        [WITHIN_CLUSTERS, BETWEEN_CLUSTERS],
        UNCLEAR,
    )
    links = table.assign(score_within=within.score, p_adjusted_within=adjusted_p, holds=verdicts)
    return links.sort_values("p", kind="stable")


def _get_feature_indices(table: pd.DataFrame) -> tuple[Indices, Indices]:
    """Return the feature indices of each row's gene and peak."""
    return table["gene"].cat.codes.to_numpy(np.int64), table["peak"].cat.codes.to_numpy(np.int64)


def _select_testable_features(context: StepContext, modality: Modality) -> Indices:
    detected = count_cells_per_feature(
        context.data[modality].counts, quality.get_kept_indices(context)
    )
    return np.flatnonzero(
        (detected >= _MIN_DETECTED_CELLS) & quality.get_allowed_feature_mask(context, modality)
    )


def _test_pairs(
    context: StepContext, groups: Groups, pairs: tuple[Indices, Indices]
) -> Association:
    cells, data = quality.get_kept_indices(context), context.data
    total_counts = (
        quality.get_total_counts(context, "rna")[cells],
        quality.get_total_counts(context, "atac")[cells],
    )
    return compute_association(
        data["rna"].counts, data["atac"].counts, cells, total_counts, groups[cells], pairs
    )


@step("Finding link coordinates")
def locate_links(
    context: StepContext, annotation: ReferenceFile | None, clusters: Labels
) -> pd.DataFrame:
    """Return the significant links at the default window, with their TSS and peak midpoint."""
    table, models = (
        find_significant_links(context, annotation, DEFAULT_WINDOW_BP, clusters),
        coordinates.load_gene_models(context, annotation),
    )
    genes, peaks = _get_feature_indices(table)
    genes, regions = (
        coordinates.match_genes_to_models(context, annotation)[genes],
        select_regions(coordinates.parse_peak_regions(context), peaks),
    )
    return table.assign(
        model=pd.Categorical(models.names[genes]),
        chromosome=pd.Categorical(list(map(normalise_chromosome, regions.chromosomes))),
        site=coordinates.find_nearest_tss(context, annotation, genes, peaks)[0],
        middle=(regions.starts + regions.ends) // 2,
    )
