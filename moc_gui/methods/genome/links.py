"""Peak-to-gene association, by a moment-based approximation to a stratified permutation test.

In sparse counts, a few cells that share a peak and a gene by chance give a large correlation. The
null distribution is therefore right-skewed, and a normal approximation finds links in shuffled
cells. The exact permutation variance and skewness correct for that. Monte Carlo permutations could
not, because a million tests need p-values near 1e-8.
"""

from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np
import pandas as pd
import scipy

from moc_gui.data import Array, Counts, Groups, Indices
from moc_gui.methods.genome.link_sums import StratifiedSums
from moc_gui.methods.linalg.normalised import NormalisedCounts, compute_scale_factors
from moc_gui.runtime.parallel import parallel_imap, split_by_weight

_MAX_DEPTH_BINS = 10
"""Bins of ATAC depth. The regression removes the effect of depth within a decile."""
_MIN_CELLS_PER_STRATUM = 30
"""Smaller groups get fewer depth bins, because each stratum costs one degree of freedom."""
_TASK_COUNT = 4
"""Each task allocates arrays of all pairs."""
_MIN_VARIANCE = 1e-7
"""A smaller variance is rounding error on values that are constant in every stratum."""


@dataclass(frozen=True)
class Association:
    """Test results, with one value per gene-peak pair."""

    score: Array
    """Partial correlation within the strata."""
    p: Array
    """Two-sided p-value."""


def compute_association(
    rna: Counts,
    atac: Counts,
    cells: Indices,
    total_counts: tuple[Array, Array],
    groups: Groups,
    pairs: tuple[Indices, Indices],
) -> Association:
    """Test gene-peak pairs for correlation between expression and accessibility.

    The null hypothesis permutes a peak's values among cells of the same group and similar ATAC
    depth, which preserves the peak's frequency. Expression is first regressed on both depths.

    Parameters
    ----------
    rna : (n_loaded_cells, n_genes)
    atac : (n_loaded_cells, n_peaks)
        Measured counts.
    cells : (n_cells,)
        Indices of the cells to use.
    total_counts : two of (n_cells,)
        Their RNA and ATAC depths, all positive.
    groups : (n_cells,)
        Codes of groups, such as samples or clusters, whose differences are conditioned out.
    pairs : two of (n_pairs,)
        Gene and peak indices. A gene's pairs must be consecutive. Time and memory grow with the
        range of its peaks in order of first use, so the genes should be in genomic order.

    Returns
    -------
    Association
        Each pair's correlation and two-sided p-value.

    References
    ----------
    Zhou and Wright, the R package mcc (moment-corrected correlation), which fits four moments.
    Three are fitted here, by a Pearson type III distribution.
    """
    strata = stratify_by_depth(total_counts[1], groups)
    (pair_genes, genes), (pair_peaks, peaks) = map(pd.factorize, pairs)
    sums = StratifiedSums(
        NormalisedCounts(rna, cells, genes, compute_scale_factors(total_counts[0]), log=True),
        NormalisedCounts(atac, cells, peaks, log=True),
        _build_depth_basis(total_counts, strata),
        pair_genes,
        pair_peaks,
    )
    sizes = np.bincount(strata)
    stratum_rows = np.split(np.argsort(strata, kind="stable"), np.cumsum(sizes)[:-1])
    tasks = [stratum_rows[span] for span in split_by_weight(sizes, len(cells) // _TASK_COUNT + 1)]
    partial_sums = parallel_imap(sums.sum_over_strata, tasks, prefetch=1)
    product, variance, third_moment, gene_squares, peak_squares = reduce(iadd, partial_sums)
    has_variance = variance > _MIN_VARIANCE
    std = np.sqrt(np.where(has_variance, variance, np.inf))
    return Association(
        product / np.sqrt(np.where(has_variance, gene_squares * peak_squares, np.inf)),
        compute_two_sided_p(product / std, third_moment / std**3),
    )


def stratify_by_depth(total_counts: Array, groups: Groups) -> Groups:
    """Split each of `groups` into quantile bins of `total_counts`; return codes from 0."""
    by_group = pd.Series(total_counts).groupby(groups)
    group_sizes, ranks = (
        by_group.transform("size").to_numpy(),
        by_group.rank(method="min").to_numpy(),
    )
    bins = (
        (ranks - 1)
        * (group_sizes // _MIN_CELLS_PER_STRATUM).clip(1, _MAX_DEPTH_BINS)
        // group_sizes
    )
    return np.unique(groups.astype(np.int64) * _MAX_DEPTH_BINS + bins, return_inverse=True)[1]


def compute_two_sided_p(z: Array, skewness: Array) -> Array:
    """Compute two-sided p-values of standardised statistics `z` with the given `skewness`.

    The heavy tail uses the Pearson type III (gamma) distribution. The light tail uses the normal,
    because the gamma's support ends on that side.
    """
    abs_z, tail_skewness = np.abs(z), skewness * np.sign(z)
    tail = scipy.special.ndtr(-abs_z)
    # Elsewhere the normal tail is at least as large.
    heavy = np.flatnonzero((tail_skewness > 1e-4) & (abs_z > 1))
    shape = 4 / tail_skewness[heavy] ** 2
    tail[heavy] = np.maximum(
        tail[heavy], scipy.special.gammaincc(shape, shape + abs_z[heavy] * shape**0.5)
    )
    return 2 * tail


def _build_depth_basis(total_counts: tuple[Array, Array], strata: Groups) -> Array:
    """Build an orthonormal basis of quadratics in both log depths, centred within `strata`.

    It has `DEPTH_TERMS` columns. Those beyond its rank are zero.
    """
    rna, atac = (
        log_depth - log_depth.mean() for log_depth in np.log(np.array(total_counts, np.float64))
    )
    covariates = pd.DataFrame(np.column_stack([rna, rna**2, atac, atac**2, rna * atac]))
    covariates -= covariates.groupby(strata).transform("mean")
    basis, singular_values, _ = np.linalg.svd(covariates.to_numpy(), full_matrices=False)
    return np.ascontiguousarray(basis * (singular_values > 1e-6))
