"""Significance of a cell set's shared genes, corrected for the search that found it.

The search tries very many sets of cells and genes, so an uncorrected p-value is meaningless. The
evidence, in nats, is therefore penalised by ln C(n_genes, m) for selecting m genes, and compared
with ln C(n_cells, n) for selecting n cells. This is a Bonferroni correction over all biclusters of
that shape, so it holds however the set was found, and needs no permutations.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from moc_gui.data import Array, Counts, Indices, get_sparse_arrays
from moc_gui.runtime.parallel import kernel

SIGNIFICANCE_LEVEL = 0.05
"""Applies after the correction, so that noise passes in under 1 data set in 20."""
COUNT_THRESHOLDS = (1, 4, 16, 64)
"""Each gene is tested at each threshold, because an ambient transcript such as a hormone is
detected in all cells but is high in few."""
_RATE_GRID = np.geomspace(1e-6, 1e3, 110)
"""Poisson means at average depth, between which detection probabilities are interpolated."""
_LOG_DEPTH_BIN_WIDTH = 0.05
"""Cells whose depths differ by less than about 5% share a bin."""
_MAX_DEPTH_RATIO = 1.5
"""Largest ratio of a cell's depth to that implied by its gene count under ordinary variation."""
_MIN_TESTABLE_CELLS = 3
"""A gene detected in fewer cells cannot mark a group, so it does not count towards the penalty."""


def compute_log_binomial(n: int, k: Array | int) -> Array:
    """Compute ln C(`n`, `k`)."""
    return (
        scipy.special.gammaln(n + 1)
        - scipy.special.gammaln(k + 1)
        - scipy.special.gammaln(n - k + 1)
    )


@dataclass(frozen=True)
class DetectionCounts:
    """Sufficient statistics of a set of cells for the enrichment test."""

    by_threshold: Array
    """(n_thresholds, n_genes) number of cells that reach each of `COUNT_THRESHOLDS`."""
    by_depth: Array
    """(n_depth_bins,) number of cells in each depth bin."""

    @property
    def size(self) -> int:
        return int(self.by_depth.sum())

    def __sub__(self, subset: DetectionCounts) -> DetectionCounts:
        return DetectionCounts(
            self.by_threshold - subset.by_threshold, self.by_depth - subset.by_depth
        )


@dataclass(frozen=True)
class Enrichment:
    """The result of testing one set of cells against another."""

    scores: Array
    """(n_genes,) log likelihood ratios for a higher detection rate in the inside cells."""
    n_tested: int
    """Number of testable genes."""
    evidence: float
    """Maximum over m of the sum of the m highest scores, minus ln C(`n_tested`, m)."""
    penalty: float
    """Multiple-testing penalty for selecting the inside cells: approximately the highest evidence
    that a search of noise can reach."""

    @property
    def significant_genes(self) -> Indices:
        """Indices of the genes whose score alone exceeds ln(`n_tested`)."""
        return np.flatnonzero(self.scores > np.log(self.n_tested))

    @property
    def strength(self) -> float:
        """Ratio of the evidence to the penalty."""
        return self.evidence / self.penalty


class DetectionModel:
    """Poisson model of gene detection, for comparing sets of cells with adjustment for depth.

    Parameters
    ----------
    counts : (n_all_cells, n_genes)
    rows : (n_cells,)
        The rows of `counts` that are searched. Cell indices elsewhere refer to this array.
    total_counts : (n_cells,) or None
        Their sums. Pass None if the values are not counts, in which case one molecule in a shallow
        cell can reach any threshold. The values are then binarised.
    """

    def __init__(self, counts: Counts, rows: Indices, total_counts: Array | None) -> None:
        if total_counts is None:
            counts = counts.transform_rows(lambda chunk: chunk.sign())
        self.counts, self.rows = counts, rows
        detections = self._count_by_threshold(rows)
        total_counts = _estimate_robust_depths(total_counts, counts.row_nnz[rows], detections[0])
        self.depths = total_counts
        bins = np.round(np.log(total_counts / total_counts.mean()) / _LOG_DEPTH_BIN_WIDTH)
        bins, self._depth_bins = np.unique(bins, return_inverse=True)
        means = np.outer(_RATE_GRID, np.exp(bins * _LOG_DEPTH_BIN_WIDTH))
        # (n_thresholds, n_rates, n_depth_bins) values of P(Poisson count ≥ threshold).
        self._detection_probabilities = np.stack(
            [scipy.special.gammainc(level, means) for level in COUNT_THRESHOLDS]
        )
        self.overall_detections = DetectionCounts(detections, np.bincount(self._depth_bins))

    def count_detections(self, cells: Indices) -> DetectionCounts:
        """Compute the sufficient statistics of `cells`."""
        by_depth = np.bincount(
            self._depth_bins[cells], minlength=self._detection_probabilities.shape[2]
        )
        return DetectionCounts(self._count_by_threshold(self.rows[cells]), by_depth)

    def _count_by_threshold(self, rows: Indices) -> Array:
        return self.counts.sum(
            lambda: np.zeros((len(COUNT_THRESHOLDS), self.counts.shape[1]), np.int32),
            lambda chunk, _, detections: accumulate_detections(
                *get_sparse_arrays(chunk)[1:], 0, chunk.nnz, detections
            ),
            rows,
        )

    def compute_enrichment(
        self, inside: DetectionCounts, outside: DetectionCounts | None = None
    ) -> Enrichment:
        """Test for genes enriched in `inside` against `outside`, by default all other cells."""
        # If a few highly expressed genes dominate depth, as in shuffled counts, shallow cells
        # detect the other genes as often as any cell. So the test against all other cells does not
        # lower its expectation for shallow cells.
        adjust_shallow = outside is not None
        outside = outside or self.overall_detections - inside
        n_inside, n_cells = inside.size, inside.size + outside.size
        detections = inside.by_threshold + outside.by_threshold
        scores = _compute_g_scores(
            inside.by_threshold,
            detections,
            n_inside,
            n_cells,
            self._detection_probabilities @ (inside.by_depth / n_inside),
            self._detection_probabilities @ ((inside.by_depth + outside.by_depth) / n_cells),
            adjust_shallow,
        )
        testable = (detections[0] >= _MIN_TESTABLE_CELLS) & (
            detections[-1] <= n_cells - _MIN_TESTABLE_CELLS
        )
        n_tested = max(2, int(testable.sum()))
        # Beyond half of the genes, the binomial penalty would decrease again.
        top_scores = -np.sort(-scores[scores > 1])[: n_tested // 2]
        penalised_sums = np.cumsum(top_scores) - compute_log_binomial(
            n_tested, np.arange(1, len(top_scores) + 1)
        )
        evidence = float(penalised_sums.max(initial=-np.log(n_tested)))
        return Enrichment(
            scores, n_tested, evidence, max(1.0, float(compute_log_binomial(n_cells, n_inside)))
        )


def _estimate_robust_depths(
    total_counts: Array | None, genes_per_cell: Array, cells_per_gene: Array
) -> Array:
    """Cap each cell's `total_counts` by the depth that its number of detected genes implies.

    A red blood cell's counts are mostly its markers. Used as its depth, they would explain those
    markers away.
    """
    rates = -np.log1p(-cells_per_gene / (len(genes_per_cell) + 1))
    rates, multiplicities = np.unique(rates, return_counts=True)
    factors = np.geomspace(1e-3, 1e3, 60)
    implied_depths = np.interp(
        genes_per_cell, -np.expm1(-np.outer(factors, rates)) @ multiplicities, factors
    )
    if total_counts is None:
        return implied_depths
    return np.minimum(
        total_counts, _MAX_DEPTH_RATIO * np.median(total_counts / implied_depths) * implied_depths
    )


@kernel
def accumulate_detections(
    genes: Array, counts: Array, start: int, stop: int, detections: Array
) -> None:
    """Add the CSR entries from `start` to `stop` to the (n_thresholds, n_genes) `detections`."""
    for entry in range(np.uint64(start), np.uint64(stop)):
        for index, threshold in enumerate(COUNT_THRESHOLDS):
            if counts[entry] <= threshold - 1:
                break
            detections[index, genes[entry]] += 1


@kernel
def _compute_g_scores(
    inside: Array,
    pooled: Array,
    n_inside: int,
    n_cells: int,
    inside_fractions: Array,
    pooled_fractions: Array,
    adjust_shallow: bool,
) -> Array:
    """Compute each gene's G-test log likelihood ratio, maximised over the count thresholds.

    The 2 × 2 table is inside or outside, by reaching the threshold or not. `pooled_fractions` and
    `inside_fractions` are (n_thresholds, n_rates) expected detection rates. A gene's pooled
    detection rate thus gives its Poisson rate, which gives the detection rate expected inside.
    """
    scores = np.zeros(inside.shape[1])
    for level in range(len(inside)):
        for gene in range(len(scores)):
            observed, total = inside[level, gene], pooled[level, gene]
            if observed < 2 or observed / n_inside <= total / n_cells:
                continue
            fraction = _interpolate_scalar(
                total / n_cells, pooled_fractions[level], inside_fractions[level]
            )
            if not adjust_shallow:
                fraction = max(fraction, total / n_cells)
            expected = n_inside * fraction
            if observed > expected:
                remainder = n_cells - n_inside - total
                score = (
                    _compute_g_term(observed, expected)
                    + _compute_g_term(n_inside - observed, n_inside - expected)
                    + _compute_g_term(total - observed, total - expected)
                    + _compute_g_term(remainder + observed, remainder + expected)
                )
                scores[gene] = max(scores[gene], score)
    return scores


@kernel
def _compute_g_term(observed: int, expected: float) -> float:
    return observed * np.log(observed / max(expected, 1e-9)) if observed else 0.0


@kernel
def _interpolate_scalar(x: float, xs: Array, ys: Array) -> float:
    """Replace `np.interp`, which in numba allocates on every call and takes seconds to compile."""
    low, high = 0, len(xs) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if xs[middle] < x else (low, middle)
    weight = (x - xs[low]) / max(xs[high] - xs[low], 1e-300)
    return ys[low] + min(1.0, max(0.0, weight)) * (ys[high] - ys[low])
