"""Gene and peak lists: lookup by name, and per-group summaries."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.analysis import quality
from moc_gui.analysis.gene_names import describe_missing_names, match_features
from moc_gui.analysis.interpretation import Contrast
from moc_gui.data import Array, Feature, Indices, Labels, Modality
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.annotation.profiles import (
    GroupProfiles,
    compute_group_profiles,
)
from moc_gui.methods.linalg.normalised import compute_scale_factors, extract_csc
from moc_gui.runtime.errors import InputError

_HEAT_MAP_COLUMNS = 300


@dataclass(frozen=True)
class FeatureList:
    """The features of one modality that matched a list of names, and the unmatched names."""

    modality: Modality
    indices: tuple[int, ...]
    missing_names: tuple[str, ...] = ()

    def to_features(self, context: StepContext) -> tuple[Feature, ...]:
        names = context.data[self.modality].features
        return tuple(Feature(self.modality, index, names[index]) for index in self.indices)

    @property
    def missing_note(self) -> str:
        return describe_missing_names(self.missing_names, "the data")


def find_features(context: StepContext, names: tuple[str, ...]) -> FeatureList:
    """Look up `names` in order, as genes, or as peaks if more of them match peaks."""

    def match_modality(modality: Modality) -> FeatureList:
        indices, missing_names = match_features(context, modality, names)
        return FeatureList(modality, tuple(indices), tuple(missing_names))

    best_match = max(
        map(match_modality, context.workspace.modalities), key=lambda match: len(match.indices)
    )
    if not best_match.indices:
        example = context.data[best_match.modality].features[0]
        raise InputError(
            f"None of these names is in the data, which has names such as “{example}”."
        )
    return best_match


@step("Summarising {modality} by group")
def summarise_by_group(
    context: StepContext, modality: Modality, feature_indices: tuple[int, ...], groups: Labels
) -> GroupProfiles:
    """Compute each group's profile of log-normalised values, over cells that pass QC."""
    cell_indices = Contrast(groups, labelled_only=True).select_cells(context)
    return compute_group_profiles(
        _extract_log_normalised(context, modality, cell_indices, feature_indices),
        groups.codes[cell_indices],
        len(groups.names),
    )


def build_dot_plot_table(
    context: StepContext, feature_list: FeatureList, groups: Labels
) -> pd.DataFrame:
    """Build a table of the detection rate (`share`) and `mean` for each feature and group."""
    profiles = summarise_by_group(context, feature_list.modality, feature_list.indices, groups)
    names = context.data[feature_list.modality].features[list(feature_list.indices)]
    index = pd.MultiIndex.from_product([names, groups.names], names=["feature", "group"])
    statistics = {"share": profiles.detection_rate.ravel(), "mean": profiles.mean.ravel()}
    return pd.DataFrame(statistics, index).reset_index()


@step("Computing the heat map")
def compute_heat_map(
    context: StepContext, modality: Modality, feature_indices: tuple[int, ...], groups: Labels
) -> Array:
    """Compute (n_features, n_bins) z-scores of mean log-normalised values in bins of cells.

    Every group gets the same number of bins, so that rare groups stay visible. The bins of an empty
    group are NaN.
    """
    cell_indices = Contrast(groups, labelled_only=True).select_cells(context)
    codes, bins_per_group = (
        groups.codes[cell_indices],
        max(1, _HEAT_MAP_COLUMNS // len(groups.names)),
    )
    bin_codes = np.zeros(len(cell_indices), np.int64)
    group_sizes = np.bincount(codes, minlength=len(groups.names))
    for group in np.flatnonzero(group_sizes):
        bin_codes[codes == group] = (
            group * bins_per_group
            + np.arange(group_sizes[group]) * bins_per_group // group_sizes[group]
        )
    n_bins = bins_per_group * len(group_sizes)
    means = compute_group_profiles(
        _extract_log_normalised(context, modality, cell_indices, feature_indices), bin_codes, n_bins
    ).mean
    # Forward-fill empty bins, so that each cell of a small group spans several bins.
    source_bins = np.maximum.accumulate(
        np.arange(n_bins) * (np.bincount(bin_codes, minlength=n_bins) > 0)
    )
    bin_groups = np.arange(n_bins) // bins_per_group
    means, is_populated = means[:, source_bins], group_sizes[bin_groups] > 0
    row_mean, row_std = (
        statistic(means[:, is_populated], axis=1, keepdims=True) for statistic in (np.mean, np.std)
    )
    return np.where(is_populated, (means - row_mean) / row_std.clip(1e-9), np.nan)


def _extract_log_normalised(
    context: StepContext,
    modality: Modality,
    cell_indices: Indices,
    feature_indices: tuple[int, ...],
) -> sp.csc_array:
    scale_factors = compute_scale_factors(quality.get_total_counts(context, modality)[cell_indices])
    return extract_csc(
        context.data[modality].counts,
        cell_indices,
        np.array(feature_indices, np.int64),
        scale_factors,
        log=True,
    )
