"""Per-cell values of genes and peaks, singly or aggregated."""

from collections.abc import Sequence

import numpy as np

from moc_gui.analysis import quality
from moc_gui.analysis.clusters import scmoc
from moc_gui.data import Array, Feature, Modality, scatter_rows
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.linalg.normalised import (
    compute_scale_factors,
    extract_dense_feature,
    extract_features,
)
from moc_gui.methods.linalg.sums import compute_cell_sums


def compute_expression(context: StepContext, modality: Modality, feature_index: int) -> Array:
    """Compute ln(1 + counts per 10,000) of one gene or peak in every loaded cell."""
    return np.log1p(
        extract_dense_feature(context.data[modality].counts, feature_index)
        * compute_scale_factors(quality.get_total_counts(context, modality))
    )


def compute_mean_expression(context: StepContext, features: Sequence[Feature]) -> Array:
    """Compute the mean log-normalised value of `features` in every loaded cell."""
    total = np.zeros(len(context.cells))
    for modality in {feature.modality for feature in features}:
        feature_indices, multiplicities = np.unique(
            [feature.index for feature in features if feature.modality == modality],
            return_counts=True,
        )
        entries = extract_features(context.data[modality].counts, feature_indices).tocoo()
        log_values = np.log1p(
            entries.data
            * compute_scale_factors(quality.get_total_counts(context, modality))[entries.row]
        )
        total += np.bincount(entries.row, log_values * multiplicities[entries.col], len(total))
    return total / len(features)


def compute_accessibility(context: StepContext, peaks: Sequence[Feature]) -> Array:
    """Sum the counts of `peaks` in every loaded cell, and log-normalise the sum as one peak."""
    counts = context.data["atac"].counts
    peak_mask = np.isin(np.arange(counts.shape[1]), [peak.index for peak in peaks])
    return np.log1p(
        compute_cell_sums(counts, peak_mask)[0]
        * compute_scale_factors(quality.get_total_counts(context, "atac"))
    )


def compute_imputed_accessibility(context: StepContext, peak_index: int) -> Array:
    """Impute one peak's log-normalised values from neighbours, with NaN for excluded cells."""
    kept_mask = quality.get_kept_mask(context)
    return scatter_rows(
        scmoc.build_imputation_matrix(context, scmoc.IMPUTED_ATAC)
        @ compute_expression(context, "atac", peak_index)[kept_mask],
        kept_mask,
        np.nan,
    )
