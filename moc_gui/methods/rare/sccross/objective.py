"""The scCross objective, updated incrementally as single cells enter and leave a set.

With m = log10(x + 0.1), the sparse matrices store m + 1, so that a zero count needs no entry.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Counts, get_sparse_arrays
from moc_gui.methods.linalg.normalised import NormalisedCounts
from moc_gui.runtime.parallel import inner_kernel, kernel

DEFAULT_MU = 0.1
"""The value used in the scCross paper."""
_MIN_OMEGA = 0.1
"""Floor on a sample's ω within δ, whose geometric mean needs positive values."""
_SCAN_BLOCK_SIZE = 64
"""Genes compared per block: a few SIMD operations."""
_SAMPLES_PER_LOG = 32
"""Logarithms are slow, so one is taken per product of this many ω, which cannot overflow."""


class Problem(NamedTuple):
    """An scCross problem instance, in a form that numba kernels accept."""

    indptr: Array
    indices: Array
    data: Array
    """With `indptr` and `indices`, the (n_cells, n_genes) CSR matrix of m + 1."""
    samples: Array
    """(n_cells,) sample codes."""
    penalties: Array
    """(n_samples, n_genes) κ times the gene's positive m, summed over the whole sample."""
    gene_mask: Array
    """(n_genes,) True for the genes that may be selected."""
    kappa: float
    mu: float


class RunningSums(NamedTuple):
    """Sufficient statistics of the cells currently in the set."""

    gains: Array
    """(n_samples, n_genes) sum of m + 1, plus the penalty that these cells no longer incur."""
    expressing_counts: Array
    """(n_genes,) number of cells with m ≥ 0."""
    sizes: Array
    """(n_samples,) number of cells from each sample."""
    selected_genes: Array
    contributions: Array
    """With `selected_genes`, the output buffers of `evaluate_objective`: each gene's δ · Σ ω."""


def compute_shifted_logs(
    counts: Counts, cells: Array, genes: Array, scale: Array | None
) -> sp.csr_array:
    """Compute m + 1 = log10(x + 0.1) + 1 for `cells` and `genes`, after any per-cell `scale`."""
    matrix = NormalisedCounts(counts, cells, genes, scale).to_csr()
    matrix.data += np.float32(0.1)
    np.log10(matrix.data, out=matrix.data)
    matrix.data += 1
    return matrix


def build_problem(by_cell: sp.csr_array, samples: Array, kappa: float, mu: float) -> Problem:
    """Build the problem of selecting the cells J and genes I that maximise the objective.

    For gene i and sample s, ω = Σ m over J's cells in s, minus κ · Σ max(0, m) over the other cells
    of s. The objective is Σ δ · Σ ω over I, where δ is the ratio of the geometric to the arithmetic
    mean of the gene's ω.

    Parameters
    ----------
    by_cell : (n_cells, n_genes)
        m + 1, from `compute_shifted_logs`.
    samples : (n_cells,)
        Sample codes, from 0.
    kappa
        Weight κ of the penalty on expression outside J.
    mu
        Maximum fraction μ of negative values in I × J.

    References
    ----------
    Gerniers et al. (2024), scCross: efficient search for rare subpopulations across multiple
    single-cell samples, doi:10.1093/bioinformatics/btae371
    """
    penalties = np.zeros((samples.max() + 1, by_cell.shape[1]))
    _add_positive_values(*get_sparse_arrays(by_cell), samples, penalties)
    gene_mask = np.ones(by_cell.shape[1], bool)
    return Problem(
        *get_sparse_arrays(by_cell), samples, kappa * penalties, gene_mask, float(kappa), float(mu)
    )


@kernel
def _add_positive_values(
    indptr: Array, indices: Array, data: Array, samples: Array, sums: Array
) -> None:
    for cell, sample in enumerate(samples):
        for entry in range(indptr[cell], indptr[cell + 1]):
            sums[sample, indices[entry]] += max(0.0, data[entry] - 1.0)


@kernel
def compute_running_sums(problem: Problem, cells: Array) -> RunningSums:
    """Compute the sufficient statistics of `cells`."""
    n_samples, n_genes = problem.penalties.shape
    sums = RunningSums(
        np.zeros((n_samples, n_genes)),
        np.zeros(n_genes, np.int32),
        np.zeros(n_samples, np.int64),
        np.empty(n_genes, np.uint32),
        np.empty(n_genes),
    )
    for cell in cells:
        move_cell(problem, sums, cell, np.int64(1))
    return sums


@inner_kernel
def move_cell(problem: Problem, sums: RunningSums, cell: int, sign: int | np.int64) -> None:
    """Add `cell` to `sums` if `sign` is +1, or remove it if `sign` is −1.

    Kernels pass `np.int64(1)`, because a literal 1 makes numba compile another specialisation.
    """
    sample, kappa = problem.samples[cell], problem.kappa
    gains, expressing_counts = sums.gains[sample], sums.expressing_counts
    sums.sizes[sample] += sign
    for entry in range(problem.indptr[cell], problem.indptr[cell + 1]):
        gene, value = problem.indices[entry], problem.data[entry]
        gains[gene] += sign * (value + kappa * max(0.0, value - 1.0))
        expressing_counts[gene] += sign * (value >= 1)


@inner_kernel
def _compute_omega(problem: Problem, sums: RunningSums, gene: int | np.int64, sample: int) -> float:
    return sums.gains[sample, gene] - sums.sizes[sample] - problem.penalties[sample, gene]


@inner_kernel
def _compute_total_omega(problem: Problem, sums: RunningSums, gene: int | np.int64) -> float:
    total = 0.0
    for sample in range(len(sums.sizes)):
        total += _compute_omega(problem, sums, gene, sample)
    return total


@inner_kernel
def _compute_delta(problem: Problem, sums: RunningSums, gene: int | np.int64) -> float:
    n_samples = len(sums.sizes)
    if n_samples == 1:
        return 1.0
    product, log_sum, floored_sum = 1.0, 0.0, 0.0
    for sample in range(n_samples):
        floored = max(_compute_omega(problem, sums, gene, sample), _MIN_OMEGA)
        floored_sum += floored
        product *= floored
        if (sample + 1) % _SAMPLES_PER_LOG == 0:
            log_sum, product = log_sum + np.log(product), 1.0
    return np.exp((log_sum + np.log(product)) / n_samples) * n_samples / floored_sum


@kernel
def compute_omega_and_delta(
    problem: Problem, sums: RunningSums, genes: Array
) -> tuple[Array, Array]:
    """Compute, for each of `genes`, its ω summed over the samples and its δ."""
    omegas, deltas = np.empty(len(genes)), np.empty(len(genes))
    for index, gene in enumerate(genes):
        omegas[index] = _compute_total_omega(problem, sums, gene)
        deltas[index] = _compute_delta(problem, sums, gene)
    return omegas, deltas


def compute_objective(problem: Problem, cells: Array, genes: Array) -> float:
    """Compute the objective of exactly `cells` and `genes`, whether or not they meet μ."""
    omegas, deltas = compute_omega_and_delta(problem, compute_running_sums(problem, cells), genes)
    return float(deltas @ omegas)


@inner_kernel
def evaluate_objective(problem: Problem, sums: RunningSums) -> tuple[float, int, float]:
    """Select genes greedily, and return the objective, the gene count and a relaxed objective.

    The selected genes are written to the start of `sums.selected_genes`. The relaxed objective also
    includes the fraction of the next gene that fits within μ, which smooths the objective's steps
    for annealing.
    """
    mu, expressing_counts, genes, contributions = (
        problem.mu,
        sums.expressing_counts,
        sums.selected_genes,
        sums.contributions,
    )
    size = 0
    for count in sums.sizes:
        size += count
    if size == 0:
        return 0.0, 0, 0.0
    n_candidates = _gather_candidates(problem, sums, max(1, size - int(np.ceil(mu * size))))

    # Take genes by fewest negatives, then by contribution. Only a partly fitting tier is sorted.
    budget, slack, objective, n_selected, partial = mu * size, 1e-9, 0.0, 0, 0.0
    while n_selected < n_candidates:
        max_count = 0
        for index in range(n_selected, n_candidates):
            max_count = max(max_count, expressing_counts[genes[index]])
        end = n_selected
        for index in range(n_selected, n_candidates):
            if expressing_counts[genes[index]] == max_count:
                _swap_genes(genes, contributions, index, end)
                end += 1
        cost = size - max_count - budget
        tier_fits = cost * (end - n_selected) <= slack
        for _ in range(end - n_selected if tier_fits else int(slack / cost)):
            best = n_selected
            for index in range(n_selected, n_selected if tier_fits else end):
                if contributions[index] > contributions[best]:
                    best = index
            _swap_genes(genes, contributions, best, n_selected)
            objective += contributions[n_selected]
            slack -= cost
            n_selected += 1
        if not tier_fits:
            next_contribution = 0.0
            for index in range(n_selected, end):
                next_contribution = max(next_contribution, contributions[index])
            partial = next_contribution * slack / cost
            break
    return objective, n_selected, (objective + partial) * (n_selected > 0)


@inner_kernel
def _gather_candidates(problem: Problem, sums: RunningSums, min_cells: int) -> int:
    """Buffer the allowed genes with `min_cells` expressing cells and Σ ω ≥ 0; count them."""
    count = 0
    for index in range(
        _find_at_least(sums.expressing_counts, np.int32(min_cells), sums.selected_genes)
    ):
        gene = np.int64(sums.selected_genes[index])
        if problem.gene_mask[gene]:
            total = _compute_total_omega(problem, sums, gene)
            if total >= 0:
                sums.selected_genes[count], sums.contributions[count] = (
                    gene,
                    _compute_delta(problem, sums, gene) * total,
                )
                count += 1
    return count


@inner_kernel
def _find_at_least(values: Array, threshold: np.int32, indices: Array) -> int:
    """Write the indices where `values` ≥ `threshold` to `indices`, and return their count."""
    count = 0
    for start in range(0, len(values), _SCAN_BLOCK_SIZE):
        block, has_match = values[start : start + _SCAN_BLOCK_SIZE], False
        for offset in range(len(block)):  # Vectorised, and most blocks have no match.
            has_match |= block[offset] >= threshold
        for offset in range(len(block) * has_match):
            indices[count] = start + offset
            count += block[offset] >= threshold
    return count


@inner_kernel
def _swap_genes(genes: Array, contributions: Array, a: int, b: int) -> None:
    genes[a], genes[b] = genes[b], genes[a]
    contributions[a], contributions[b] = contributions[b], contributions[a]
