"""Gene activity: ATAC counts over a gene's body and promoter, as a proxy for its expression."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.analysis import cell_types, interpretation, quality
from moc_gui.analysis.genome import coordinates
from moc_gui.analysis.interpretation import Contrast, ReferenceFile
from moc_gui.data import Array, CellSet, Dataset, Labels, ModalityData
from moc_gui.data.intervals import extend_regions, find_overlaps
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext, Workspace
from moc_gui.methods.linalg.normalised import compute_scale_factors, extract_features
from moc_gui.runtime.errors import NotApplicableError

_UPSTREAM_BP = 2000
"""Promoter length, as in Signac's GeneActivity. Unstranded genes are extended on both sides."""
_MAX_LISTED_GENES = 8
_MIN_MARKERS = 3
"""Silent genes often have open chromatin, so two of a type's markers often match by chance."""


@step("Finding each gene's peaks")
def build_gene_peak_matrix(context: StepContext, annotation: ReferenceFile | None) -> sp.csr_array:
    """Build the (n_gene_models, n_peaks) indicator matrix of overlaps with the allowed peaks."""
    genes, peaks = (
        coordinates.load_gene_models(context, annotation),
        coordinates.parse_peak_regions(context),
    )
    gene_regions = extend_regions(
        genes.bodies, _UPSTREAM_BP * (genes.strands >= 0), _UPSTREAM_BP * (genes.strands <= 0)
    )
    pairs = np.array(find_overlaps(gene_regions, peaks), np.int32)
    pairs = pairs[:, quality.get_allowed_feature_mask(context, "atac")[pairs[1]]]
    shape = len(genes.names), len(peaks.starts)
    return sp.csr_array((np.ones(pairs.shape[1], np.float32), tuple(pairs)), shape)


def compute_gene_activity(context: StepContext, file: ReferenceFile | None, gene: int) -> Array:
    """Compute a gene model's activity in each cell: ln(1 + counts per 10,000 in peaks)."""
    peak_counts = extract_features(
        context.data["atac"].counts, build_gene_peak_matrix(context, file)[[gene]].indices
    )
    return np.log1p(
        peak_counts.sum(axis=1) * compute_scale_factors(quality.get_total_counts(context, "atac"))
    )


@step("Summing gene activity")
def compute_activity_counts(context: StepContext, annotation: ReferenceFile | None) -> ModalityData:
    """Sum the ATAC counts by gene, for the genes that overlap a peak."""
    gene_peak_matrix, counts = (
        build_gene_peak_matrix(context, annotation),
        context.data["atac"].counts,
    )
    if not len(genes := np.flatnonzero(np.diff(gene_peak_matrix.indptr))):
        raise NotApplicableError("No peak overlaps a gene or its promoter.")
    peak_to_gene = gene_peak_matrix[genes].T.tocsr()
    gene_counts = counts.transform_rows(lambda rows: (rows @ peak_to_gene).sorted_indices())
    return ModalityData(gene_counts, coordinates.load_gene_models(context, annotation).names[genes])


def _create_activity_context(context: StepContext, annotation: ReferenceFile | None) -> StepContext:
    """Create a context with gene activity as both modalities, so that other steps can run on it."""
    counts = compute_activity_counts(context, annotation)
    workspace = Workspace.from_dataset(Dataset(context.cells, counts, counts))
    failed = CellSet(quality.compute_qc_failures(context, "atac").codes >= 0)
    return workspace.create_context(AnalysisConfig(dropped=failed).with_params(qc=False))


@step("Comparing gene activity")
def find_activity_markers(
    context: StepContext, annotation: ReferenceFile | None, groups: Labels
) -> pd.DataFrame:
    """Find markers of gene activity, with the thresholds for peaks, as it is equally sparse."""
    return interpretation.find_group_markers(
        _create_activity_context(context, annotation), "atac", Contrast(groups)
    )


@step("Suggesting cell types from gene activity")
def suggest_types_from_activity(
    context: StepContext,
    annotation: ReferenceFile | None,
    groups: Labels,
    marker_list: ReferenceFile | None,
) -> pd.DataFrame:
    """Suggest cell types as for RNA. The column `active` lists each group's top marker genes."""
    markers = find_activity_markers(context, annotation, groups)
    upregulated = (
        interpretation.select_upregulated(markers, group)["feature"] for group in groups.names
    )
    types = cell_types.suggest_cell_types(
        _create_activity_context(context, annotation), groups, marker_list
    )
    is_weak = types["genes"].map(lambda genes: len(genes.split()) < _MIN_MARKERS)
    types = types[["group", "cell_type", "genes"]].copy()
    types.loc[is_weak, ["cell_type", "genes"]] = ""
    return types.assign(active=[" ".join(genes.head(_MAX_LISTED_GENES)) for genes in upregulated])
