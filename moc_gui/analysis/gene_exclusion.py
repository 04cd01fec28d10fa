"""The genes that `exclude_genes` keeps out of the clusters and the markers."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from moc_gui.analysis import cell_cycle, quality
from moc_gui.analysis.gene_names import describe_missing_names, extract_symbol, match_features
from moc_gui.analysis.loading import get_overview, get_scale
from moc_gui.data import Array, Indices, Mask, Modality, match_names
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.annotation.profiles import correlate_features
from moc_gui.methods.linalg.normalised import NormalisedCounts, compute_scale_factors
from moc_gui.methods.linalg.sums import compute_cell_sums
from moc_gui.runtime.errors import InputError

_RIBOSOMAL = r"RP[LS]\d+[ALXY]?\d?|RPLP[012]|RPSA|FAU|UBA52"
_SEX = (
    r"XIST|TSIX|DDX3Y|EIF1AY|EIF2S3Y|KDM5D|NLGN4Y|PRKY|RPS4Y[12]|TMSB4Y|TTTY\d+\w?|TXLNGY|USP9Y|UTY"
    r"|ZFY[12]?"
)
_IMMUNE_RECEPTOR = (
    r"(IG[HKL]|TR[ABGD])[VJ]\d.*|(IGH|TR[BD])D\d.*|IG[KL]C\d?|IGH[ADEGM]\d?[ABC]?|TR[ABGD]C\d?"
)
_MIN_CYCLE_CORRELATION = 0.25
_MAX_CORRELATED_CELLS = 10_000


def _flag_symbols(pattern: str, context: StepContext) -> Mask:
    symbols = np.array(list(map(extract_symbol, context.data["rna"].features)), object)
    return match_names(re.compile(pattern, re.IGNORECASE), symbols)


def _flag_cycle_genes(context: StepContext) -> Mask:
    """Flag the listed genes of each phase, and others that follow it as closely as most of those.

    A list has under a hundred of the programme's genes, and the rest would still split each type.
    """
    rna, phase_genes = context.data["rna"], cell_cycle.find_phase_genes(context)
    all_genes, cells = np.arange(len(rna.features)), quality.get_kept_indices(context)
    cells = cells[:: 1 + len(cells) // _MAX_CORRELATED_CELLS]
    totals = quality.get_total_counts(context, "rna")[cells]
    scale = compute_scale_factors(totals, float(np.median(totals)))
    log_counts = NormalisedCounts(rna.counts, cells, all_genes, scale, log=True).to_csc()
    is_flagged = np.isin(all_genes, np.concatenate(list(phase_genes.values())))
    for phase, expression in cell_cycle.compute_phase_expression(context).items():
        correlations = correlate_features(log_counts, expression[cells])
        typical = np.quantile(correlations[phase_genes[phase]], 0.25)
        is_flagged |= correlations >= max(_MIN_CYCLE_CORRELATION, typical / 2)
    return is_flagged


GENE_CLASSES: dict[str, tuple[str, Callable[[StepContext], Mask]]] = {
    "mito": ("Mitochondrial", quality.get_mitochondrial_mask),
    "ribo": ("Ribosomal", partial(_flag_symbols, _RIBOSOMAL)),
    "cell_cycle": ("Cell cycle", _flag_cycle_genes),
    "sex": ("Sex", partial(_flag_symbols, _SEX)),
    "immune_receptor": ("Immune receptors", partial(_flag_symbols, _IMMUNE_RECEPTOR)),
}
"""The title of each class that `exclude_genes` can name, and the function that flags its genes."""


def select_gene_names(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `entries` of `exclude_genes` that name no class."""
    return tuple(entry for entry in entries if entry.lower() not in GENE_CLASSES)


@step("Finding the genes to ignore")
def flag_excluded_genes(context: StepContext) -> Mask:
    """Flag the genes of the classes, and with the names, in `exclude_genes`."""
    entries = context.params.exclude_genes
    is_excluded = np.zeros(len(context.data["rna"].features), bool)
    for entry in filter(GENE_CLASSES.__contains__, map(str.lower, entries)):
        is_excluded |= (is_member := GENE_CLASSES[entry][1](context))
        if not is_member.any() and get_overview(context).lacks_symbols:
            raise InputError(
                f"exclude_genes={entry} needs gene symbols, and the data has Ensembl ids. Give a "
                "gene annotation: Gene symbols… in the Data panel, or --gene-annotation."
            )
    if names := select_gene_names(entries):
        genes, missing_names = match_features(context, "rna", names)
        if not genes:
            raise InputError(
                f"exclude_genes has “{names[0]}”, which is no gene of the data and none of "
                f"{', '.join(GENE_CLASSES)}."
            )
        if missing_names:
            note = describe_missing_names(missing_names, "the data")
            context.observer.on_message(note, is_warning=True)
        is_excluded[genes] = True
    if entries:
        context.observer.on_message(
            f"Genes that are ignored (exclude_genes): {is_excluded.sum():,}."
        )
    return is_excluded


def flag_included_features(context: StepContext, modality: Modality) -> Mask:
    """Flag the genes that are not excluded, or the allowed peaks."""
    if modality == "rna":
        return ~flag_excluded_genes(context)
    return quality.get_allowed_feature_mask(context, modality)


def select_included_genes(context: StepContext, genes: Indices) -> Indices:
    """Return those of `genes` that are not excluded. Clustering needs at least two."""
    if len(included := genes[~flag_excluded_genes(context)[genes]]) < 2:
        raise InputError("exclude_genes leaves fewer than two genes to cluster on.")
    return included


@step("Measuring {modality} depth")
def get_included_totals(context: StepContext, modality: Modality) -> Array:
    """Return the totals to normalise by, so that excluded genes do not dilute the others."""
    totals = quality.get_total_counts(context, modality)
    if modality != "rna" or get_scale(context, "rna") == "logged":
        return totals
    if not (is_excluded := flag_excluded_genes(context)).any():
        return totals
    return compute_cell_sums(context.data["rna"].counts, ~is_excluded)[0].clip(1)
