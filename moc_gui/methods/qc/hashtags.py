"""Demultiplexing of cell hashtags, by a two-class discriminant for each tag's log counts."""

import numpy as np

from moc_gui.data import Array, Groups

NEGATIVE, DOUBLET = -1, -2
_MIN_LOG_SIGNAL = np.log(3)
"""A tag is unused if the upper quartile of its cells exceeds its background by less."""
_MIN_LOG_STD = 0.1
_TAGGED_PRIOR_ODDS, _DOUBLET_PRIOR = 20, 0.1
_ITERATION_COUNT = 4


def call_hashtags(counts: Array) -> Groups:
    """Assign each cell its hashtag, `NEGATIVE` or `DOUBLET`.

    Each tag has a background and a signal, which are estimated from the cells that are assigned to
    other tags and to this one. What a cell has of its weakest tags gives its own background.

    Parameters
    ----------
    counts : (n_cells, n_tags)

    References
    ----------
    Stoeckius et al. (2018), Cell Hashing with barcoded antibodies enables multiplexing and doublet
    detection for single cell genomics, doi:10.1186/s13059-018-1603-1
    """
    logs, (n_cells, n_tags) = np.log1p(counts), counts.shape
    residuals = logs - np.quantile(logs, 0.1, axis=0)
    for _ in range(_ITERATION_COUNT):
        is_assigned = residuals.argmax(axis=1)[:, None] == np.arange(n_tags)
        backgrounds = [
            _estimate_normal(*tag)[0] for tag in zip(logs.T, ~is_assigned.T, strict=True)
        ]
        residuals = logs - backgrounds
    # The sum is divided by one more than its terms, which shrinks a noisy estimate.
    residuals -= np.sort(residuals)[:, :-2].sum(axis=1, keepdims=True) / max(1, n_tags - 1)
    scores = np.column_stack(
        [_compute_log_odds(*tag) for tag in zip(residuals.T, is_assigned.T, strict=True)]
    )
    second, best = np.sort(np.c_[np.full(n_cells, -np.inf), scores], axis=1)[:, -2:].T
    n_others = max(1, np.isfinite(scores[0]).sum() - 1)
    return np.select(
        [second + np.log(_DOUBLET_PRIOR / n_others) > 0, best + np.log(_TAGGED_PRIOR_ODDS) > 0],
        [DOUBLET, scores.argmax(axis=1)],
        NEGATIVE,
    )


def _estimate_normal(values: Array, mask: Array) -> tuple[float, float]:
    """Estimate the mean and the standard deviation of `values[mask]` from their quartiles."""
    low, median, high = np.quantile(values[mask] if mask.any() else values, (0.25, 0.5, 0.75))
    return median, max(_MIN_LOG_STD, (high - low) / 1.349)


def _compute_log_odds(values: Array, is_assigned: Array) -> Array:
    """Compute the log likelihood ratio of signal to background, or -inf for an unused tag."""
    background, background_std = _estimate_normal(values, ~is_assigned)
    upper_quartile = np.quantile(values[is_assigned], 0.75) if is_assigned.any() else background
    if upper_quartile - background < _MIN_LOG_SIGNAL:
        return np.full(len(values), -np.inf)
    # An untagged cell has a highest tag too, and must not enter the estimate of its signal.
    is_tagged = is_assigned & (values > (upper_quartile + background) / 2)
    signal, signal_std = _estimate_normal(values, is_tagged)
    gap = signal - background
    return gap * (2 * values - signal - background) / (signal_std**2 + background_std**2)
