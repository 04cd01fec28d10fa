"""Per-group expression summaries and per-cell module scores of selected features."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Counts, Groups, Indices
from moc_gui.methods.linalg.groups import build_indicator_matrix
from moc_gui.methods.linalg.normalised import NormalisedCounts
from moc_gui.runtime.parallel import parallel_map

_EXPRESSION_BIN_COUNT = 24
"""Bins of mean expression from which a gene's controls are taken, as in Seurat."""


@dataclass(frozen=True)
class GroupProfiles:
    """Summary statistics, each of shape (n_features, n_groups)."""

    detection_rate: Array
    """Fraction of the group's cells in which the feature is detected."""
    mean: Array
    standard_error: Array
    """Standard error of the mean."""


def compute_group_profiles(
    values: sp.csc_array | sp.csr_array, groups: Groups, n_groups: int
) -> GroupProfiles:
    """Summarise (n_cells, n_features) `values` by `groups`, which must label every cell."""
    sizes = np.bincount(groups, minlength=n_groups).clip(1)
    averaging = build_indicator_matrix(groups, n_groups).T * (1 / sizes)
    detection_rate, mean, mean_square = parallel_map(
        lambda matrix: (matrix.T @ averaging).toarray(), (values.sign(), values, values.power(2))
    )
    return GroupProfiles(
        detection_rate, mean, np.sqrt((mean_square - mean**2).clip(0) / (sizes - 1).clip(1))
    )


def compute_module_score(
    counts: Counts, scale: Array, features: Indices, feature_totals: Array
) -> Array:
    """Compute each cell's mean log expression of `features`, minus that of matched controls.

    All other features in the same expression bin serve as controls, so no random sampling is
    needed.

    Parameters
    ----------
    counts : (n_cells, n_features)
        Raw counts.
    scale : (n_cells,)
        Normalisation factor of each cell.
    features
        Indices of the module's features.
    feature_totals : (n_features,)
        Total counts per feature, by which the features are binned.

    Returns
    -------
    (n_cells,) float64
        The module scores.

    References
    ----------
    Tirosh et al. 2016, doi:10.1126/science.aad0501.
    """
    n_cells, n_features = counts.shape
    bins = (
        np.argsort(np.argsort(feature_totals, kind="stable")) * _EXPRESSION_BIN_COUNT // n_features
    )
    in_module = np.isin(np.arange(n_features), features)
    module_sizes, control_sizes = (np.bincount(bins, mask) for mask in (in_module, ~in_module))
    weights = (
        np.where(in_module, 1, -module_sizes[bins] / control_sizes[bins].clip(1)) / in_module.sum()
    )

    log_counts = NormalisedCounts(
        counts, np.arange(n_cells), np.arange(n_features), scale, log=True
    )
    return log_counts.project_onto(weights[:, None])[0][:, 0].astype(np.float64)


def correlate_features(values: sp.csc_array, target: Array) -> Array:
    """Compute the Pearson correlation of each column of `values` with `target`; 0 if constant."""
    variances = (values.power(2).mean(axis=0) - values.mean(axis=0) ** 2).clip(0) * target.var()
    return (target - target.mean()) @ values / len(target) / np.sqrt(variances).clip(1e-9)
