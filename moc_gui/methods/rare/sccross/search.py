"""Heuristic maximisation of the scCross objective: greedy growth, then simulated annealing."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, get_sparse_arrays
from moc_gui.methods.rare.sccross.objective import (
    Problem,
    RunningSums,
    compute_running_sums,
    evaluate_objective,
    move_cell,
)
from moc_gui.runtime.parallel import kernel, parallel_map

_SEED_SIZE = 10
"""A seed gene's highest-expressing cells: few enough to lie within a rare type."""
_LOWEST_TIER_CELLS = 4
"""Genes in fewer cells join this frequency tier. Otherwise their tiers would take most seeds."""
_MAX_MARKERS = 30
"""Enough to rank the cells by. More would only be slower."""
_MIN_MARKER_DETECTION_RATE = 0.5
"""Lower than 1 − μ, because a set still contains outliers early in its growth."""
_ROUNDS_PER_LEVEL = (4, 1, 3)
"""Rounds at each refinement level: growth, one annealing chain, and two parallel chains."""

_POOL_BASE_GENES, _POOL_BASE_CELLS = 80, 40
"""Genes and outside cells that annealing considers, however small the set is."""
_POOL_GENE_FACTOR, _POOL_CELL_FACTOR = 2, 1.5
"""Further genes and cells in proportion to the set, which annealing seldom grows by more."""
_POOL_DETECTION_FACTOR, _MAX_POOL_DEFICIT = 0.75, 0.25
"""A pool gene has this fraction of the expressing cells that μ requires, and falls short of its
penalty by at most this fraction. A few moves cannot make any other gene eligible."""
_INITIAL_TEMPERATURE, _COOLING_RATIO = 0.55, 0.05
"""The initial temperature, relative to one cell's mean contribution, is enough to cross the steps
that μ causes. The final temperature is this ratio of it."""
_MOVES_PER_CELL = 250
_MIN_MOVES, _MAX_MOVES = 4000, 60_000
"""Small sets are cheap to anneal thoroughly, and large sets must not delay the enumeration."""

_STRIDE_DIVISOR = 16
"""Prefixes are evaluated in strides of 1/16 of their length, as one cell changes little."""
_COMPETITIVE_FRACTION = 0.7
"""A prefix with this fraction of the best objective so far may still extend to a better one."""
_LOOKAHEAD_FACTOR, _LOOKAHEAD_CELLS = 1.5, 12
"""The scan stops at this multiple of the last competitive length, plus this many cells."""
_MIN_PREFIX_DIVISOR = 8
"""At a high κ no gene qualifies until most of its cells are in, so prefixes without genes stay
competitive up to 1/8 of the ranking."""


@dataclass(frozen=True)
class Solution:
    """A bicluster, as row and column indices of the solver's matrix, and its objective."""

    objective: float
    cells: Array
    genes: Array
    refinement_level: int = 0
    """Number of passes through `BiclusterSolver.refine_solution`."""


EMPTY_SOLUTION = Solution(
    0.0, np.empty(0, np.int64), np.empty(0, np.int64), refinement_level=len(_ROUNDS_PER_LEVEL)
)


@dataclass(frozen=True)
class BiclusterSolver:
    """Local search on one problem. Exclusions clear `cell_mask` or `problem.gene_mask` in place."""

    by_gene: sp.csc_array
    by_cell: sp.csr_array
    problem: Problem
    cell_mask: Array

    def select_seed_genes(self, count: int) -> Array:
        """Select `count` highly expressed genes, evenly from log2 tiers of detection frequency."""
        scores, expressing_counts = _score_seed_genes(
            *get_sparse_arrays(self.by_gene), self.cell_mask
        )
        usable = np.flatnonzero(expressing_counts > 0)
        tiers = np.log2(expressing_counts[usable].clip(_LOWEST_TIER_CELLS)).astype(int)
        order = np.lexsort((-scores[usable], tiers))
        rank_in_tier = np.arange(len(order)) - np.searchsorted(tiers[order], tiers[order])
        return usable[order[np.argsort(rank_in_tier, kind="stable")[:count]]]

    def solve_from_gene(self, gene: int) -> Solution:
        """Grow the top cells of `gene` for one round: a cheap estimate for ranking the seeds."""
        return self._grow_greedily(self._rank_cells(np.array([gene]), _SEED_SIZE), rounds=1)

    def solve_from_cells(self, cells: Array, seed: int, *, is_quick: bool = False) -> Solution:
        """Start from `cells` and apply every refinement level, but for the last if `is_quick`."""
        best = self._evaluate_cells(cells)[0]
        for _ in range(len(_ROUNDS_PER_LEVEL) - is_quick):
            best = self.refine_solution(best, seed)
        return best

    def apply_exclusions(self, solution: Solution) -> Solution:
        """Re-evaluate `solution` without the cells and genes that have since been excluded."""
        cells = solution.cells[self.cell_mask[solution.cells]]
        return replace(
            self._evaluate_cells(cells)[0],
            refinement_level=min(solution.refinement_level, len(_ROUNDS_PER_LEVEL) - 1),
        )

    def refine_solution(self, best: Solution, seed: int) -> Solution:
        """Apply the next refinement level to `best`: greedy growth first, and then annealing."""
        if best.refinement_level == 0:
            return replace(
                self._grow_greedily(best.cells, _ROUNDS_PER_LEVEL[0]), refinement_level=1
            )
        for attempt in range(_ROUNDS_PER_LEVEL[best.refinement_level]):
            rngs = [
                np.random.default_rng([seed, best.refinement_level, attempt, chain])
                for chain in range(best.refinement_level)
            ]
            annealed = max(
                parallel_map(partial(self._anneal_solution, best), rngs),
                key=lambda solution: solution.objective,
            )
            if annealed.objective > best.objective:
                best = replace(annealed, refinement_level=best.refinement_level)
        return replace(best, refinement_level=best.refinement_level + 1)

    def _grow_greedily(self, cells: Array, rounds: int) -> Solution:
        """Rank all cells by the set's markers and take the best prefix, while that improves."""
        best, sums = self._evaluate_cells(cells)
        for iteration in range(rounds):
            ranked_cells = self._rank_cells(
                self._select_markers(self._evaluate_cells(best.cells)[1] if iteration else sums)
            )
            objective, size, genes = _find_best_prefix(self.problem, ranked_cells)
            if objective <= best.objective + 1e-9:
                break
            best = Solution(objective, np.sort(ranked_cells[:size]), genes)
        return best

    def _anneal_solution(self, start: Solution, rng: np.random.Generator) -> Solution:
        """Anneal `start` by single-cell moves, within a pool of relevant cells and genes."""
        genes = np.union1d(start.genes, self._select_pool_genes(start))
        n_cells = _POOL_BASE_CELLS + int(_POOL_CELL_FACTOR * len(start.cells))
        candidates = self._rank_cells(start.genes if len(start.genes) else genes, n_cells)
        if len(self.cell_mask) <= _POOL_BASE_CELLS:
            candidates = np.flatnonzero(self.cell_mask)
        cells = np.r_[start.cells, np.setdiff1d(candidates, start.cells)]
        indptr, indices, data = get_sparse_arrays(self.by_cell[cells][:, genes])
        subproblem = self.problem._replace(
            indptr=indptr,
            indices=indices,
            data=data,
            samples=self.problem.samples[cells],
            penalties=np.ascontiguousarray(self.problem.penalties[:, genes]),
            gene_mask=self.problem.gene_mask[genes],
        )
        n_moves = int(np.clip(_MOVES_PER_CELL * len(cells), _MIN_MOVES, _MAX_MOVES))
        cooling = np.geomspace(1, _COOLING_RATIO, n_moves)
        temperatures = _INITIAL_TEMPERATURE * max(start.objective, 1) / len(start.cells) * cooling
        proposals = rng.integers(len(cells), size=n_moves)
        inside = _run_annealing(
            subproblem,
            len(start.cells),
            proposals,
            temperatures * rng.standard_exponential(n_moves),
        )
        return self._evaluate_cells(cells[inside])[0]

    def _evaluate_cells(self, cells: Array) -> tuple[Solution, RunningSums]:
        cells = np.sort(cells).astype(np.int64)
        sums = compute_running_sums(self.problem, cells)
        objective, n_genes, _ = evaluate_objective(self.problem, sums)
        return Solution(objective, cells, sums.selected_genes[:n_genes].copy()), sums

    def _rank_cells(self, genes: Array, max_cells: int | None = None) -> Array:
        """Return the eligible cells that express any of `genes`, by descending sum of m + 1."""
        scores = _sum_cell_values(
            *get_sparse_arrays(self.by_gene), genes.astype(np.int64), self.cell_mask
        )
        bits = scores.view(np.int32)
        cells = np.flatnonzero(bits > 0)
        # Positive floats sort like their bit patterns, and integers sort several times faster.
        return np.sort(cells - (bits[cells].astype(np.int64) << 32))[:max_cells] & 0xFFFFFFFF

    def _estimate_gene_gains(self, sums: RunningSums, min_fraction: float) -> tuple[Array, Array]:
        """Return the genes expressed in `min_fraction` of the set, and an optimistic Σ ω of each.

        The estimate omits the cost of the set's cells that lack the gene.
        """
        min_cells = max(1, min_fraction * sums.sizes.sum())
        genes = np.flatnonzero((sums.expressing_counts >= min_cells) & self.problem.gene_mask)
        gains = (sums.gains[:, genes] - self.problem.penalties[:, genes]).sum(axis=0)
        return genes, gains - sums.expressing_counts[genes]

    def _select_markers(self, sums: RunningSums) -> Array:
        genes, gains = self._estimate_gene_gains(sums, _MIN_MARKER_DETECTION_RATE)
        order = np.argsort(-gains, kind="stable")[:_MAX_MARKERS]
        return genes[order[: max(1, np.count_nonzero(gains > 0))]]

    def _select_pool_genes(self, start: Solution) -> Array:
        count = _POOL_BASE_GENES + _POOL_GENE_FACTOR * len(start.genes)
        if len(self.problem.gene_mask) <= count:
            return np.flatnonzero(self.problem.gene_mask)
        genes, gains = self._estimate_gene_gains(
            self._evaluate_cells(start.cells)[1], _POOL_DETECTION_FACTOR * (1 - self.problem.mu)
        )
        viable = np.flatnonzero(
            gains > -_MAX_POOL_DEFICIT * self.problem.penalties[:, genes].sum(axis=0)
        )
        return genes[viable[np.argsort(-gains[viable], kind="stable")[:count]]]


@kernel
def _score_seed_genes(
    indptr: Array, cells: Array, values: Array, cell_mask: Array
) -> tuple[Array, Array]:
    """Return each gene's Σ m² / √n over its n expressing cells, and n."""
    scores, expressing_counts = np.zeros(len(indptr) - 1), np.zeros(len(indptr) - 1, np.int64)
    for gene in range(len(scores)):
        for entry in range(indptr[gene], indptr[gene + 1]):
            if cell_mask[cells[entry]] and values[entry] >= 1:
                scores[gene] += (values[entry] - 1) ** 2
                expressing_counts[gene] += 1
        scores[gene] /= np.sqrt(max(1, expressing_counts[gene]))
    return scores, expressing_counts


@kernel
def _sum_cell_values(
    indptr: Array, cells: Array, values: Array, genes: Array, cell_mask: Array
) -> Array:
    sums = np.zeros(len(cell_mask), np.float32)
    for gene in genes:
        for entry in range(indptr[gene], indptr[gene + 1]):
            sums[cells[entry]] += values[entry] * cell_mask[cells[entry]]
    return sums


@kernel
def _find_best_prefix(problem: Problem, ranked_cells: Array) -> tuple[float, int, Array]:
    """Return the objective, length and genes of the best prefix of `ranked_cells`."""
    sums = compute_running_sums(problem, ranked_cells[:0])
    best_objective, best_size, best_genes = 0.0, 0, sums.selected_genes[:0].copy()
    next_evaluation, last_competitive = 1, 0
    for index, cell in enumerate(ranked_cells):
        move_cell(problem, sums, cell, np.int64(1))
        size = index + 1
        if size < next_evaluation and size < len(ranked_cells):
            continue
        next_evaluation = size + 1 + size // _STRIDE_DIVISOR
        objective, n_genes, _ = evaluate_objective(problem, sums)
        if objective > best_objective:
            best_objective, best_size, best_genes = (
                objective,
                size,
                sums.selected_genes[:n_genes].copy(),
            )
        if objective >= _COMPETITIVE_FRACTION * best_objective and (
            n_genes or size < len(ranked_cells) // _MIN_PREFIX_DIVISOR
        ):
            last_competitive = size
        if size > _LOOKAHEAD_FACTOR * last_competitive + _LOOKAHEAD_CELLS:
            break
    return best_objective, best_size, best_genes


@kernel
def _run_annealing(problem: Problem, n_inside: int, proposals: Array, tolerances: Array) -> Array:
    """Run Metropolis moves from the first `n_inside` cells; return the best set as a mask.

    Move i toggles cell `proposals[i]`. It is rejected if it lowers the relaxed objective by more
    than `tolerances[i]`, or to zero.
    """
    inside = np.zeros(len(problem.samples), np.bool_)
    for cell in range(n_inside):
        inside[cell] = True
    sums = compute_running_sums(problem, np.arange(n_inside))
    best_objective, _, relaxed = evaluate_objective(problem, sums)
    best_inside = inside.copy()
    for iteration, cell in enumerate(proposals):
        sign = -1 if inside[cell] else 1
        move_cell(problem, sums, cell, sign)
        objective, _, new_relaxed = evaluate_objective(problem, sums)
        if new_relaxed < relaxed - tolerances[iteration] or new_relaxed == 0 < relaxed:
            move_cell(problem, sums, cell, -sign)
            continue
        inside[cell], relaxed = sign > 0, new_relaxed
        if objective > best_objective + 1e-9:
            best_objective, best_inside = objective, inside.copy()
    return best_inside
