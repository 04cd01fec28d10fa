"""Negative binomial GLMs, vectorised over features, and trended dispersion estimation.

General GLM libraries fit one feature per call, and a comparison needs several hundred thousand
fits.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from moc_gui.data import Array
from moc_gui.methods.differential.block_design import BlockDesign
from moc_gui.runtime.progress import report_progress

_MAX_ITERATIONS = 50
_DEVIANCE_TOLERANCE = 1e-6
_MAX_STEP = 3.0
"""In natural log units. Fisher scoring overshoots where a count is far above its mean."""
_MIN_LOG_MEAN = -20.0
"""If one condition has only zeros, its maximum-likelihood mean is 0 and the log diverges."""
_LOG_DISPERSION_GRID = np.linspace(np.log(1e-4), np.log(6), 12)
"""Ranges from technical replicates to features that are expressed in only some samples."""
_MAX_TREND_FEATURES, _TREND_KNOT_COUNT = 2000, 20
"""Enough for a smooth trend, so that 100,000 peaks cost the same as 2,000."""


@dataclass(frozen=True)
class GlmFit:
    means: Array
    """(n_features, n_samples) fitted means."""
    deviance: Array
    """(n_features,) residual deviances."""


def fit_glm(
    counts: Array,
    library_sizes: Array,
    dispersion: Array,
    design: BlockDesign,
    *,
    include_condition: bool = True,
) -> GlmFit:
    """Fit a log-link negative binomial GLM to each feature, by Fisher scoring with step halving.

    Parameters
    ----------
    counts : (n_features, n_samples)
    library_sizes : (n_samples,)
        Effective library sizes, whose logarithms are the offsets.
    dispersion : (n_features,)
    design
        Each sample's condition and block.
    include_condition
        If False, fit the null model, which has only the blocks and the covariates.
    """
    indicators, phi = design.block_indicators, dispersion[:, None]
    rates = (counts @ indicators / (library_sizes @ indicators)) @ indicators.T
    log_means = np.log((rates * library_sizes).clip(np.exp(_MIN_LOG_MEAN)))
    deviance = _compute_deviance(counts, np.exp(log_means), phi)
    active, step_sizes = np.arange(len(counts)), np.ones(len(counts))
    for _ in range(_MAX_ITERATIONS):
        report_progress()
        active_counts, means = counts[active], np.exp(log_means[active])
        residuals, weights = active_counts / means - 1, means / (1 + phi[active] * means)
        step = (
            design.fit_least_squares(residuals, weights)[0]
            if include_condition
            else design.fit_null_model(residuals, weights)
        )
        scale = step_sizes[active] / (np.abs(step).max(axis=1) / _MAX_STEP).clip(1)
        proposed = (log_means[active] + scale[:, None] * step).clip(_MIN_LOG_MEAN)
        improvement = deviance[active] - _compute_deviance(
            active_counts, np.exp(proposed), phi[active]
        )
        accepted = improvement > 0
        log_means[active[accepted]] = proposed[accepted]
        deviance[active[accepted]] -= improvement[accepted]
        step_sizes[active[~accepted]] /= 2
        if not len(active := active[np.abs(improvement) > _DEVIANCE_TOLERANCE]):
            break
    return GlmFit(np.exp(log_means), deviance.clip(0))


def _compute_deviance(counts: Array, means: Array, phi: Array) -> Array:
    dispersion_term = (counts + 1 / phi) * (np.log1p(phi * counts) - np.log1p(phi * means))
    return 2 * (scipy.special.xlogy(counts, counts / means) - dispersion_term).sum(axis=1)


def estimate_trended_dispersion(
    counts: Array, library_sizes: Array, abundance: Array, design: BlockDesign
) -> Array:
    """Estimate each feature's dispersion as a smooth function of `abundance`.

    At each knot, the estimate maximises the tricube-weighted Cox-Reid adjusted profile likelihood
    of the features of similar abundance.

    References
    ----------
    McCarthy, Chen and Smyth 2012, doi:10.1093/nar/gks042.
    """
    from scipy.interpolate import CubicSpline  # Slow to import.

    subset = np.argsort(abundance, kind="stable")[:: len(counts) // _MAX_TREND_FEATURES + 1]
    log_likelihoods = np.column_stack(
        [
            _compute_cox_reid_likelihood(counts[subset], library_sizes, phi, design)
            for phi in np.exp(_LOG_DISPERSION_GRID)
        ]
    )
    subset_abundance = abundance[subset]
    knots = np.quantile(subset_abundance, np.linspace(0, 1, _TREND_KNOT_COUNT))
    distances = np.abs(knots[:, None] - subset_abundance)
    # The span tends to a quarter for many features, and is 1 for 50 or fewer.
    span = min(1, 0.25 + 0.75 * np.sqrt(50 / len(subset_abundance)))
    bandwidths = np.quantile(distances, span, axis=1, keepdims=True) + 1e-9
    tricube = (1 - (distances / bandwidths).clip(max=1) ** 3) ** 3
    grid = np.linspace(_LOG_DISPERSION_GRID[0], _LOG_DISPERSION_GRID[-1], 200)
    best = CubicSpline(_LOG_DISPERSION_GRID, tricube @ log_likelihoods, axis=1)(grid).argmax(axis=1)
    return np.exp(np.interp(abundance, knots, grid[best]))


def _compute_cox_reid_likelihood(
    counts: Array, library_sizes: Array, phi: float, design: BlockDesign
) -> Array:
    means = fit_glm(counts, library_sizes, np.full(len(counts), phi), design).means
    log_likelihood = (
        scipy.special.gammaln(counts + 1 / phi)
        - scipy.special.gammaln(1 / phi)
        + scipy.special.xlogy(counts, phi * means)
        - (counts + 1 / phi) * np.log1p(phi * means)
    ).sum(axis=1)
    # The floor removes the influence of an all-zero condition, whose fitted mean is arbitrary.
    weights = (means / (1 + phi * means)).clip(1e-4)
    precision = design.fit_least_squares(means, weights)[2]
    for vector in design.orthogonalise_covariates(weights):
        precision *= np.vecdot(weights, vector**2)
    return (
        log_likelihood
        - (np.log(weights @ design.block_indicators).sum(axis=1) + np.log(precision)) / 2
    )
