"""Quality control: the steps that select the cells and features to analyse."""

import numpy as np
import pandas as pd

from moc_gui.analysis import hashtags
from moc_gui.analysis.loading import get_scale
from moc_gui.data import MODALITIES, Array, CellSet, Indices, Labels, Mask, Modality
from moc_gui.data.intervals import flag_overlapping, parse_regions
from moc_gui.data.per_cell import MAX_SAMPLES
from moc_gui.engine.results import Result, result
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.io.sample_column import SAMPLE_COLUMN, is_cell_identifier
from moc_gui.methods.linalg.normalised import DEFAULT_TARGET_SUM
from moc_gui.methods.linalg.sums import compute_cell_sums, count_cells_per_feature
from moc_gui.methods.qc import filters, outliers
from moc_gui.runtime.errors import InputError, NotApplicableError
from moc_gui.runtime.resource_limits import check_total_memory

PASS = "pass"
OUTSIDE_FOCUS = "not selected"
DROPPED = "dropped by you"
NON_FAILURE_STATUSES = (PASS, OUTSIDE_FOCUS, DROPPED)
AMBIENT = "only ambient counts"
MIN_CELLS = 3
PERCENT_METRICS = {"mito": "mitochondrial counts", "spike_ins": "spike-in counts"}
"""Each has only an upper limit, the parameter `max_METRIC`."""
ONE_SAMPLE = "none"
_BYTES_PER_CELL = {1: 4000, 2: 6500}
"""Memory for embeddings and graphs, by number of modalities. Measured on a million cells."""


@result("sample")
@step("Finding the samples")
def get_samples(context: StepContext) -> Labels:
    """Return each cell's sample, from `sample_key`, or else the sample column or the hashtags."""
    key = context.params.sample_key
    column = context.get_column(key or SAMPLE_COLUMN)
    if key == hashtags.get_hashtag_calls.name and not column and hashtags.has_hashtags(context):
        column = hashtags.get_hashtag_calls(context)
    elif not key and not (column and len(column.to_labels().names) > 1):
        column = hashtags.find_hashtag_samples(context) or column
    if column is None and key and key != ONE_SAMPLE:
        available_names = (
            ", ".join([*context.cells.metadata, *dict(context.config.columns)]) or "none"
        )
        raise InputError(
            f"There is no column “{key}” to take samples from. Columns: {available_names}."
        )
    one_sample = Labels(np.zeros(len(context.cells), np.int32), ("all",))
    samples = column.to_labels() if column else one_sample
    samples = samples.with_names(samples.names, "(none)")
    if is_cell_identifier(samples):
        if key:
            raise InputError(
                f"Column “{key}” has a different value for nearly every cell, so it cannot "
                "identify samples. Choose another sample column."
            )
        return one_sample
    if len(samples.names) > MAX_SAMPLES:
        raise InputError(
            f"Column “{key or 'sample'}” has {len(samples.names):,} different values, and at most "
            f"{MAX_SAMPLES:,} samples are supported. Choose another sample column."
        )
    return samples


def get_ordered_samples(context: StepContext) -> Labels:
    """Return the samples in the user's order, for display. A step must not call this."""
    return context.config.order_groups(SAMPLE_COLUMN, get_samples(context))


def get_feature_totals(context: StepContext, modality: Modality) -> Array:
    return context.data[modality].counts.marginal_sums.feature_sums[1]


@step("Looking for dominant peaks")
def get_dominant_peak_mask(context: StepContext) -> Mask:
    """Flag peaks with more than `max_peak_share` of all ATAC counts, if `qc` is on."""
    max_fraction = context.params.max_peak_share if context.params.qc else 1
    return filters.flag_dominant_peaks(get_feature_totals(context, "atac"), max_fraction)


@step("Checking {modality} features")
def get_allowed_feature_mask(context: StepContext, modality: Modality) -> Mask:
    """Return a mask of all genes, or of the peaks that are neither dominant nor blacklisted."""
    features = context.data[modality].features
    if modality == "rna":
        return np.ones(len(features), bool)
    allowed = ~get_dominant_peak_mask(context)
    if (blacklist := context.read_setting("blacklist")) is not None:
        allowed &= ~flag_overlapping(parse_regions(features), blacklist)
    return allowed


@step("Finding the mitochondrial genes")
def get_mitochondrial_mask(context: StepContext) -> Mask:
    """Flag the genes that match `mito_genes`, or else detect mitochondrial genes automatically."""
    rna = context.data["rna"]
    genes, patterns = rna.features, context.params.mito_genes
    if not patterns:
        return (
            filters.flag_mitochondrial_genes(genes, rna.ids)
            if rna.mitochondrial is None
            else rna.mitochondrial
        )
    if not (mask := filters.match_gene_patterns(genes, patterns)).any():
        raise InputError(
            f"No gene matches mito_genes “{patterns}”. The data has gene names such as {genes[0]}."
        )
    return mask


@step("Measuring {modality} depth")
def compute_cell_metrics(context: StepContext, modality: Modality) -> pd.DataFrame:
    counts = context.data[modality].counts
    total_counts, detected_counts = compute_cell_sums(
        counts, get_allowed_feature_mask(context, modality)
    )
    metrics = {"counts": total_counts, "features": detected_counts}
    if modality == "rna" and (mito_mask := get_mitochondrial_mask(context)).any():
        metrics["mito"] = _compute_percents(compute_cell_sums(counts, mito_mask)[0], total_counts)
    if spike_ins := context.data[modality].auxiliary.get("spike_ins"):
        spike_counts = np.nansum(spike_ins.counts[:].toarray(), axis=1, dtype=np.float64)
        metrics["spike_ins"] = _compute_percents(spike_counts, spike_counts + total_counts)
    return pd.DataFrame(metrics)


def _compute_percents(parts: Array, totals: Array) -> Array:
    return 100 * parts / np.where(totals > 0, totals, 1)


def _create_metrics_result(modality: Modality) -> Result[pd.DataFrame]:
    return Result(f"{modality}_metrics", lambda context: compute_cell_metrics(context, modality))


_METRICS_RESULTS = {modality: _create_metrics_result(modality) for modality in MODALITIES}


def get_cell_metrics(context: StepContext, modality: Modality) -> pd.DataFrame:
    """Return each loaded cell's `counts`, `features` and, where measured, `PERCENT_METRICS`."""
    return _METRICS_RESULTS[modality](context)


def get_total_counts(context: StepContext, modality: Modality) -> Array:
    """Return the per-cell totals to normalise by.

    Log-transformed input is already normalised, so its non-empty cells get `DEFAULT_TARGET_SUM`,
    which leaves their values unscaled.
    """
    totals = get_cell_metrics(context, modality)["counts"].to_numpy()
    return (
        np.where(totals > 0, DEFAULT_TARGET_SUM, 0.0)
        if get_scale(context, modality) == "logged"
        else totals
    )


@step("Choosing the features of cell types")
def get_profile_feature_mask(context: StepContext) -> Mask:
    """Flag the first modality's features that identify a cell's type, even if it is damaged."""
    if "rna" in context.data.modalities:
        is_raised = filters.flag_damage_genes(context.data["rna"].features)
        return ~(get_mitochondrial_mask(context) | is_raised)
    return get_allowed_feature_mask(context, "atac")


@step("Classifying outliers")
def classify_outliers(context: StepContext) -> outliers.OutlierClasses:
    """Find the empty droplets, and the outliers that are intact cells."""
    modality = context.data.modalities[0]
    has_counts = get_scale(context, modality) in ("counts", "recovered")
    return outliers.classify_outliers(
        context.data[modality].counts,
        get_samples(context).codes,
        get_profile_feature_mask(context),
        [get_total_counts(context, modality) for modality in context.data.modalities],
        np.asarray(get_cell_metrics(context, modality).get("mito", np.zeros(len(context.cells)))),
        test_ambient=has_counts and not context.workspace.source.keep_droplets,
    )


def _get_outlier_classes(context: StepContext) -> outliers.OutlierClasses:
    """Return `classify_outliers`, or no classes for a view of a project whose counts are unread."""
    if context.use_stored and context.workspace.loaded_dataset is None:
        no_cells = np.zeros(len(context.cells), bool)
        return outliers.OutlierClasses(np.full(len(no_cells), -1), no_cells, no_cells)
    return classify_outliers(context)


def get_empty_droplet_mask(context: StepContext) -> Mask:
    """Flag the barcodes with the ambient profile, unless the user has set a minimum depth."""
    modality = context.workspace.modalities[0]
    if context.params.qc and context.read_setting(f"{modality}_min_counts") is None:
        return _get_outlier_classes(context).is_empty
    return np.zeros(len(context.cells), bool)


def get_qc_limits(context: StepContext, modality: Modality, metric: str) -> tuple[Array, Array]:
    """Return each cell's lower and upper limit for `metric`, a column of `get_cell_metrics`.

    An automatic limit is that of the cell's sample or, if more lenient, of its group of outliers.
    """
    lower, upper = np.zeros(len(context.cells)), np.full(len(context.cells), np.inf)
    if not context.params.qc:
        return lower, upper
    if metric == "mito" or (metric == "counts" and get_scale(context, modality) != "logged"):
        groups, is_empty = _get_outlier_classes(context).groups, get_empty_droplet_mask(context)
        metrics = get_cell_metrics(context, modality)
        totals = metrics["counts"].to_numpy()
        (lower, upper), (group_lower, group_upper) = (
            (lower, filters.compute_mito_limits(metrics["mito"].to_numpy(), totals, strata))
            if metric == "mito"
            else filters.compute_depth_limits(totals, strata, context.params.depth_mads)
            for strata in (np.where(is_empty, -1, get_samples(context).codes), groups)
        )
        lower = np.where(groups >= 0, np.minimum(lower, group_lower), lower)
        upper = np.where(groups >= 0, np.maximum(upper, group_upper), upper)
    bounds_by_parameter = (
        {f"max_{metric}": upper}
        if metric in PERCENT_METRICS
        else {f"{modality}_min_{metric}": lower, f"{modality}_max_{metric}": upper}
    )
    for name, bound in bounds_by_parameter.items():
        if (user_limit := context.read_setting(name)) is not None:
            bound[:] = user_limit
    return lower, upper


@step("Checking {modality} quality")
def compute_qc_failures(context: StepContext, modality: Modality) -> Labels:
    """Label each cell with its first QC failure reason in `modality`, or leave it unlabelled."""
    metrics, modality_name = get_cell_metrics(context, modality), modality.upper()
    nouns = {
        "counts": f"{modality_name} counts",
        "features": "genes" if modality == "rna" else "peaks",
        **PERCENT_METRICS,
    }
    failure_masks = {AMBIENT: get_empty_droplet_mask(context)}
    for metric, values in metrics.items():
        lower, upper = get_qc_limits(context, modality, metric)
        failure_masks[f"too few {nouns[metric]}"] = values.to_numpy() < lower
        failure_masks[f"too many {nouns[metric]}"] = values.to_numpy() > upper
    if (restored := context.read_setting("restored")) is not None:
        failure_masks = {reason: mask & ~restored.mask for reason, mask in failure_masks.items()}
    has_no_counts = get_total_counts(context, modality) == 0
    failure_masks = {f"no {modality_name} counts": has_no_counts, **failure_masks}
    if (dropped := context.read_setting("dropped")) is not None:
        failure_masks[DROPPED] = dropped.mask
    codes = np.select(list(failure_masks.values()), range(len(failure_masks)), -1).astype(np.int32)
    return Labels(codes, tuple(failure_masks))


def get_focus_mask(context: StepContext) -> Mask:
    """Return a mask of the cells selected for reclustering, or of all cells without a focus."""
    focus: CellSet | None = context.read_setting("focus")
    return np.ones(len(context.cells), bool) if focus is None else focus.mask


@result("qc")
@step("Quality control")
def get_qc_status(context: StepContext) -> Labels:
    """Label each cell with `pass`, or with the first reason for its exclusion."""
    status = Labels(get_focus_mask(context).astype(np.int32), (OUTSIDE_FOCUS, PASS))
    for modality in reversed(context.data.modalities):
        failures = compute_qc_failures(context, modality)
        status = status.with_labels_from(failures, failures.codes >= 0)
    return status


@step("Quality control")
def get_kept_mask(context: StepContext) -> Mask:
    """Return a mask of the cells to cluster: those that pass QC and are in focus."""
    mask = get_qc_status(context).isin({PASS})
    if mask.sum() < MIN_CELLS:
        raise NotApplicableError(
            f"Only {mask.sum()} of {len(mask):,} cells are left to cluster, and at least "
            f"{MIN_CELLS} are needed. Loosen the quality limits, or open more cells."
        )
    return mask


def get_kept_indices(context: StepContext) -> Indices:
    return np.flatnonzero(get_kept_mask(context))


@step("Choosing {modality} features")
def select_usable_features(context: StepContext, modality: Modality) -> Indices:
    """Return the indices of allowed features detected in at least `min_cells` kept cells.

    Every clustering starts here, so this step also rejects data that would exceed the memory limit.
    """
    check_total_memory(
        _BYTES_PER_CELL[len(context.data.modalities)] * int(get_kept_mask(context).sum())
    )
    cells_per_feature = count_cells_per_feature(
        context.data[modality].counts, get_kept_indices(context)
    )
    usable_indices = np.flatnonzero(
        (cells_per_feature >= context.params.min_cells)
        & get_allowed_feature_mask(context, modality)
    )
    if len(usable_indices) < 2:
        raise NotApplicableError(
            f"Fewer than two {modality.upper()} features are detected in at least "
            f"{context.params.min_cells} cells, so clustering is impossible. "
            "Lower “Cells per feature” (min_cells)."
        )
    return usable_indices
