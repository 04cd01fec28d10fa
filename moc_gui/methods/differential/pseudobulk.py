"""Pseudobulk differential expression or accessibility between two conditions."""

import numpy as np
import pandas as pd
import scipy

from moc_gui.data import Array, Counts, Groups, Indices
from moc_gui.methods.differential import library_sizes, negative_binomial
from moc_gui.methods.differential.block_design import BlockDesign
from moc_gui.methods.differential.enrichment import adjust_p_values
from moc_gui.methods.differential.moderation import moderate_variances
from moc_gui.methods.linalg.sums import compute_feature_sums

_PRIOR_COUNT = 0.125
"""Added only for the fold change, which an all-zero condition would make infinite."""
_ASSUMED_DISPERSION = 0.1
"""Used to rank the features if there are no replicates. No p-value is derived from it."""
_BETWEEN_DONOR_PRIOR_DF = 1.5
"""For a feature without counting noise. Calibrated on arbitrary splits of real donors."""
_ZERO_MEAN_TOLERANCE = 1e-4
COLUMNS = ("feature", "log2_fold_change", "log2_cpm", "p", "p_adjusted")


def aggregate_counts(counts: Counts, cells: Indices, samples: Groups) -> Array:
    """Sum `cells` by `samples` into (n_features, n_samples), in ascending order of sample code."""
    return np.column_stack(
        [compute_feature_sums(counts, cells[samples == sample])[1] for sample in np.unique(samples)]
    )


def compare_pseudobulk(counts: Array, design: BlockDesign) -> pd.DataFrame:
    """Test each feature by the quasi-likelihood F-test of a negative binomial GLM, as in edgeR.

    Parameters
    ----------
    counts : (n_features, n_samples)
        Raw pseudobulk counts.
    design
        Each sample's condition and block. Without replicates the p-values are NaN.

    Returns
    -------
    DataFrame
        One row per feature that passes the count filter, most significant first: `feature` (its row
        in `counts`), `log2_fold_change`, `log2_cpm` (its mean abundance), `p` and `p_adjusted`
        (Benjamini-Hochberg).

    References
    ----------
    Lund et al. 2012, doi:10.1515/1544-6115.1826. Chen, Lun and Smyth 2016,
    doi:10.12688/f1000research.8987.2.
    """
    features = np.flatnonzero(library_sizes.filter_by_expression(counts, design))
    if not len(features):
        return pd.DataFrame(columns=COLUMNS, dtype=float).astype({"feature": int})
    counts = counts[features]
    sizes = library_sizes.compute_tmm_library_sizes(counts)
    abundance = np.log2(1e6 * counts.sum(axis=1) / sizes.sum())
    dispersion = (
        negative_binomial.estimate_trended_dispersion(counts, sizes, abundance, design)
        if design.has_replicates
        else np.full(len(counts), _ASSUMED_DISPERSION)
    )
    full_fit = negative_binomial.fit_glm(counts, sizes, dispersion, design)
    null_fit = negative_binomial.fit_glm(counts, sizes, dispersion, design, include_condition=False)
    statistic, p = (null_fit.deviance - full_fit.deviance).clip(0), np.full(len(counts), np.nan)
    if design.has_replicates:
        variance, df = _estimate_variances(full_fit, dispersion, abundance, design)
        statistic /= variance
        p = np.where(df > 0, scipy.special.fdtrc(1, df.clip(1e-9), statistic), 1)
    log2_fc = _compute_log2_fold_change(counts, sizes, dispersion, design)
    table = pd.DataFrame(
        dict(zip(COLUMNS, (features, log2_fc, abundance, p, adjust_p_values(p)), strict=True))
    )
    return table.iloc[np.lexsort((-statistic, np.nan_to_num(p)))].reset_index(drop=True)


def _estimate_variances(
    fit: negative_binomial.GlmFit, dispersion: Array, abundance: Array, design: BlockDesign
) -> tuple[Array, Array]:
    """Return each feature's moderated quasi-likelihood variance, and its degrees of freedom.

    Between individuals, a few genes vary far more than the trend, through genotype or sex, and two
    or three samples a side often align with them by chance. So an unpaired design trusts the trend
    less, to the extent that a feature's variance is biological. Pairing removes that variance.
    """
    df = _compute_residual_df(fit.means, design)
    observed = fit.deviance / df.clip(1)
    poisson_fraction = 1 / (1 + dispersion * fit.means.mean(axis=1))
    if design.is_paired:
        variance, df = moderate_variances(observed, df, abundance)
    else:
        max_prior_df = _BETWEEN_DONOR_PRIOR_DF / (1 - poisson_fraction) ** 2
        variance, df = moderate_variances(observed, df, abundance, max_prior_df)
        variance = np.maximum(variance, observed)
    # The Poisson variance is a lower bound, however closely a few samples agree.
    return np.maximum(variance, poisson_fraction), df


def _compute_residual_df(means: Array, design: BlockDesign) -> Array:
    """Count residual degrees of freedom without samples fitted as zero (Lun and Smyth 2017)."""
    is_nonzero = means > _ZERO_MEAN_TOLERANCE
    in_tested, in_reference = (
        (is_nonzero & condition) @ design.block_indicators > 0
        for condition in (design.is_tested, ~design.is_tested)
    )
    return (
        is_nonzero.sum(axis=1)
        - (in_tested | in_reference).sum(axis=1)
        - (in_tested & in_reference).any(axis=1)
        - len(design.covariates)
    ).clip(0)


def _compute_log2_fold_change(
    counts: Array, sizes: Array, dispersion: Array, design: BlockDesign
) -> Array:
    augmented = counts + _PRIOR_COUNT * sizes / sizes.mean()
    log_rates = np.log2(
        negative_binomial.fit_glm(augmented, sizes, dispersion, design).means / sizes
    )
    return design.fit_least_squares(log_rates, np.ones_like(log_rates))[1]
