"""Marker genes and differential peaks, by the Wilcoxon rank-sum test as in Seurat."""

from itertools import pairwise

import numpy as np
import pandas as pd
import scipy
import scipy.sparse as sp

from moc_gui.data import Array, Counts
from moc_gui.methods.linalg.normalised import extract_csc, split_feature_batches
from moc_gui.methods.linalg.sums import compute_feature_sums
from moc_gui.runtime.parallel import kernel, parallel_map, split_range
from moc_gui.runtime.progress import suppress_progress, track_progress

MIN_LOG2_FOLD_CHANGE = 0.25


def find_wilcoxon_markers(
    counts: Counts,
    cells: Array,
    scale: Array,
    groups: Array,
    n_tested: int,
    min_detection_rate: float,
) -> pd.DataFrame:
    """Test each of the first `n_tested` groups against all other `cells`.

    Parameters
    ----------
    counts : (n_all_cells, n_features)
        Raw counts.
    cells, scale, groups : (n_cells,)
        Row index in `counts`, normalisation factor and group code of each cell to use.
    n_tested
        Number of groups to test. Cells with higher codes serve only as background.
    min_detection_rate
        A feature is tested if it is detected in this fraction of the cells on either side.

    Returns
    -------
    DataFrame
        One row per group and tested feature: `group` and `feature` as indices, `log2_fold_change`,
        `share_in`, `share_out`, `p` and `p_adjusted` (Bonferroni). Within a group, upregulated
        features come first, in order of significance.

    References
    ----------
    Mann and Whitney 1947, doi:10.1214/aoms/1177730491, with tie and continuity correction.
    """
    sizes = np.bincount(groups, minlength=n_tested)
    detected, totals, _ = compute_feature_sums(counts, cells, scale)

    def select_candidates(group: int) -> dict[str, Array]:
        inside = groups == group
        detected_in, totals_in, _ = compute_feature_sums(counts, cells[inside], scale[inside])
        n_in, n_out = max(1, sizes[group]), max(1, len(cells) - sizes[group])
        rate_in, rate_out = detected_in / n_in, (detected - detected_in) / n_out
        log2_fold_change = np.log2((totals_in / n_in + 1) / ((totals - totals_in) / n_out + 1))
        passing = (np.maximum(rate_in, rate_out) >= min_detection_rate) & (
            abs(log2_fold_change) >= MIN_LOG2_FOLD_CHANGE
        )
        feature = np.flatnonzero(passing & (0 < sizes[group] < len(cells)))
        return {
            "group": np.full(len(feature), group),
            "feature": feature,
            "log2_fold_change": log2_fold_change[feature],
            "share_in": rate_in[feature],
            "share_out": rate_out[feature],
        }

    candidates = parallel_map(select_candidates, range(max(1, n_tested)))
    table = {
        name: np.concatenate([columns[name] for columns in candidates]) for name in candidates[0]
    }
    features, feature_rows = np.unique(table["feature"], return_inverse=True)
    rank_sums, tie_terms = np.zeros((len(features), len(sizes))), np.zeros(len(features))
    for batch in track_progress(split_feature_batches(counts, features, len(cells))):
        with suppress_progress():
            matrix = extract_csc(counts, cells, features[batch], scale)
            rank_sums[batch], tie_terms[batch] = _compute_rank_sums(matrix, groups, sizes)
    n, n_in = float(len(cells)), sizes[table["group"]].astype(np.float64)
    deviation = np.abs(rank_sums[feature_rows, table["group"]] - n_in * (n + 1) / 2)
    variance = n_in * (n - n_in) / 12 * (n + 1 - tie_terms[feature_rows] / max(1, n * (n - 1)))
    z = (deviation - 0.5).clip(0) / np.sqrt(variance.clip(1e-12))
    table["p"] = 2 * scipy.special.ndtr(-z)
    table["p_adjusted"] = (table["p"] * counts.shape[1]).clip(max=1)
    # Sort by z, which still orders the p-values that underflow.
    order = np.lexsort((-z, table["log2_fold_change"] < 0, table["group"]))
    return pd.DataFrame({name: column[order] for name, column in table.items()})


def _compute_rank_sums(matrix: sp.csc_array, groups: Array, sizes: Array) -> tuple[Array, Array]:
    """Return (n_features, n_groups) rank sums, and each feature's tie term Σ(t³ − t).

    Only non-zero values are sorted. The log transform is skipped, as it does not change ranks.
    """
    n_features = matrix.shape[1]
    sums, tie_terms = np.zeros((n_features, len(sizes))), np.zeros(n_features)

    def rank_span(span: tuple[int, int]) -> None:
        features = slice(*span)
        starts = matrix.indptr[features.start : features.stop + 1]
        entries, starts = slice(starts[0], starts[-1]), starts - starts[0]
        # Positive floats sort like their bit patterns, so one int64 key holds value and group.
        keys = matrix.data[entries].view(np.int32).astype(np.int64) << 32
        keys |= groups[matrix.indices[entries]]
        for start, stop in pairwise(starts.tolist()):
            keys[start:stop].sort()
        _add_ranks(keys, starts, sizes, sums[features], tie_terms[features])

    parallel_map(rank_span, split_range(n_features, n_features * 250_000 // max(1, matrix.nnz)))
    return sums, tie_terms


@kernel
def _add_ranks(keys: Array, starts: Array, sizes: Array, sums: Array, tie_terms: Array) -> None:
    n_cells = 0
    for size in sizes:
        n_cells += size
    for feature in range(len(tie_terms)):
        first, last = starts[feature], starts[feature + 1]
        zero_count = float(n_cells - (last - first))
        zero_rank = (zero_count + 1) / 2
        tie_terms[feature] = zero_count**3 - zero_count
        for group in range(len(sizes)):
            sums[feature, group] = sizes[group] * zero_rank
        start = first
        while start < last:
            stop = start + 1
            while stop < last and keys[stop] >> 32 == keys[start] >> 32:
                stop += 1
            tie_count = float(stop - start)
            tie_terms[feature] += tie_count**3 - tie_count
            rank = zero_count + start - first + (tie_count + 1) / 2
            for entry in range(start, stop):
                sums[feature, keys[entry] & 0xFFFFFFFF] += rank - zero_rank
            start = stop
