"""chromVAR motif activity per cell and per group, with the transcription factors' expression."""

import re

import numpy as np
import pandas as pd
import scipy
import scipy.sparse as sp

from moc_gui.analysis import interpretation, quality
from moc_gui.analysis.interpretation import Contrast, ReferenceFile
from moc_gui.data import Array, Counts, Indices, Labels, Motif
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.differential.enrichment import adjust_p_values
from moc_gui.methods.genome.deviations import compute_motif_deviations
from moc_gui.methods.linalg.groups import compute_group_means
from moc_gui.methods.linalg.normalised import compute_scale_factors, extract_csc
from moc_gui.methods.linalg.sums import compute_group_sums

_MAX_LISTED_GENES = 6


def _get_matches_and_gc(
    context: StepContext, genome: ReferenceFile, motif_file: ReferenceFile | None
) -> tuple[Array, Array]:
    """Return the motif matches and each peak's GC fraction, which is NaN for an excluded peak."""
    scan = interpretation.scan_peaks(context, genome, motif_file)
    return scan.matches, np.where(
        quality.get_allowed_feature_mask(context, "atac"), scan.gc_fraction, np.nan
    )


@step("Scoring motif activity")
def compute_cell_motif_activity(
    context: StepContext, genome: ReferenceFile, motif_file: ReferenceFile | None
) -> Array:
    """Compute (n_cells, n_motifs) deviation z-scores; NaN for cells that are not analysed."""
    counts, cells = context.data["atac"].counts, quality.get_kept_indices(context)
    return compute_motif_deviations(
        counts, cells, *_get_matches_and_gc(context, genome, motif_file)
    )


@step("Comparing motif activity")
def compute_group_motif_activity(
    context: StepContext, genome: ReferenceFile, motif_file: ReferenceFile | None, groups: Labels
) -> pd.DataFrame:
    """Test each motif's activity in each of `groups`.

    The table has one row per group and motif, sorted by descending z within each group. Its index
    is the motif's index in the library.
    """
    interpretation.check_group_count(groups)
    n_groups = len(groups.names)
    library, kept_mask = (
        interpretation.load_motif_library(context, motif_file),
        quality.get_kept_mask(context),
    )
    codes = np.where(kept_mask, groups.codes, -1)
    means = compute_group_means(
        compute_cell_motif_activity(context, genome, motif_file), codes, n_groups
    )
    # Cells of a group share their open peaks, so they are not independent replicates: any set of
    # peaks would differ significantly. Each group is therefore tested as one pseudobulk.
    pseudobulk_codes = np.where(kept_mask, groups.codes % (n_groups + 1), -1)
    pseudobulk = Counts.from_sparse(
        sp.csr_array(
            compute_group_sums(context.data["atac"].counts, pseudobulk_codes, n_groups + 1)
        )
    )
    z = compute_motif_deviations(
        pseudobulk, np.arange(n_groups + 1), *_get_matches_and_gc(context, genome, motif_file)
    )[:-1]
    p = 2 * scipy.special.ndtr(-np.abs(z.astype(np.float64))).ravel()
    genes, expression = _compute_factor_expression(context, library, codes, n_groups)
    table = pd.DataFrame(
        {
            "group": np.repeat(np.array(groups.names, object), len(library)),
            "id": [motif.id for motif in library] * n_groups,
            "name": [motif.name for motif in library] * n_groups,
            "activity": means.ravel(),
            "z": z.ravel(),
            "p": p,
            "p_adjusted": adjust_p_values(p),
            "gene": np.tile(genes, n_groups),
            "expression": expression.ravel(),
        },
        index=np.tile(np.arange(len(library)), n_groups),
    )
    return table.iloc[np.lexsort((-z.ravel(), np.repeat(np.arange(n_groups), len(library))))]


def _compute_factor_expression(
    context: StepContext, library: tuple[Motif, ...], codes: Array, n_groups: int
) -> tuple[Array, Array]:
    """Return each motif's gene name, and its (n_groups, n_motifs) mean log expression.

    A dimer such as `FOS::JUN` takes the first of its genes that is measured.
    """
    names, means = np.full(len(library), "", object), np.full((n_groups, len(library)), np.nan)
    if (rna := context.data.rna) is None:
        return names, means
    symbol_to_index = {name.casefold(): index for index, name in enumerate(rna.features)}
    factor_symbols = (re.split(r"::|\(", motif.name.casefold()) for motif in library)
    factor_genes = np.array(
        [
            next((symbol_to_index[symbol] for symbol in symbols if symbol in symbol_to_index), -1)
            for symbols in factor_symbols
        ]
    )
    genes, columns = np.unique(factor_genes[factor_genes >= 0], return_inverse=True)
    scale = compute_scale_factors(quality.get_total_counts(context, "rna"))
    log_counts = extract_csc(rna.counts, np.arange(len(codes)), genes, scale, log=True)
    names[factor_genes >= 0] = rna.features[factor_genes[factor_genes >= 0]]
    means[:, factor_genes >= 0] = compute_group_means(log_counts, codes, n_groups)[:, columns]
    return names, means


def list_nearest_genes(
    context: StepContext,
    files: tuple[ReferenceFile, ReferenceFile | None],
    nearest_genes: Array,
    groups: Labels,
    group: str,
) -> list[str]:
    """List, for each motif, the genes nearest to the top marker peaks of `group` that match it.

    `files` holds the genome and the motif library, and `nearest_genes` one name per peak.
    """
    markers = interpretation.find_group_markers(context, "atac", Contrast(groups))
    peaks: Indices = interpretation.select_upregulated(markers, group).index.to_numpy()
    genes_by_motif = (
        filter(None, nearest_genes[peaks[has_motif]])
        for has_motif in interpretation.scan_peaks(context, *files).matches[:, peaks]
    )
    return [" ".join(list(dict.fromkeys(names))[:_MAX_LISTED_GENES]) for names in genes_by_motif]
