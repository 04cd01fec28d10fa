"""Enumeration of scCross biclusters, by solving repeatedly with earlier solutions excluded."""

from collections.abc import Callable, Iterator

import numpy as np

from moc_gui.methods.rare.sccross.search import EMPTY_SOLUTION, BiclusterSolver, Solution
from moc_gui.runtime.parallel import parallel_map
from moc_gui.runtime.progress import track_progress

_SEED_GENE_COUNT = 400
"""Gives a few tens of seed genes from each tier of detection frequency."""
_REFINEMENT_STAGES = ((64, 0.02), (8, 0.3), (1, 0.9))
"""For each refinement level: the number of candidates, and the fraction of the best objective that
they must exceed."""
_BATCH_COUNT = 16
"""Candidates are batched, because one is too little work for a thread."""
_MIN_RETAINED_OBJECTIVE = 0.8
"""A solution that keeps no more than this fraction of its objective after an exclusion is regrown
from its seed gene."""
_DUPLICATE_JACCARD = 0.6
"""Jaccard index from which two solutions count as duplicates."""


class _SolutionPool:
    """One solution per seed gene, each cached until an exclusion invalidates it."""

    def __init__(self, solver: BiclusterSolver, seed: int) -> None:
        self.solver, self.seed = solver, seed
        self.genes = solver.select_seed_genes(_SEED_GENE_COUNT)
        self.solutions = [EMPTY_SOLUTION] * len(self.genes)
        self._update_solutions(list(range(len(self.genes))), self._solve_from_seed)

    def find_best_solution(self) -> Solution:
        """Refine ever fewer candidates ever more thoroughly, and return the best."""
        cell_mask, gene_mask = self.solver.cell_mask, self.solver.problem.gene_mask
        stale = [
            index
            for index, solution in enumerate(self.solutions)
            if not (cell_mask[solution.cells].all() and gene_mask[solution.genes].all())
        ]
        self._update_solutions(stale, self._repair_solution)
        for level, (count, min_fraction) in enumerate(_REFINEMENT_STAGES):
            top_indices = self._select_top_distinct(count, min_fraction)
            pending = [
                index for index in top_indices if self.solutions[index].refinement_level <= level
            ]
            self._update_solutions(
                pending, lambda index: self.solver.refine_solution(self.solutions[index], self.seed)
            )
        return (
            self.solutions[top_indices[0]]
            if (top_indices := self._select_top_distinct(1, 1))
            else EMPTY_SOLUTION
        )

    def _update_solutions(self, indices: list[int], solve: Callable[[int], Solution]) -> None:
        def update_batch(batch: list[int]) -> None:
            for index in track_progress(batch):
                self.solutions[index] = solve(index)

        parallel_map(
            update_batch,
            [indices[first::_BATCH_COUNT] for first in range(min(_BATCH_COUNT, len(indices)))],
        )

    def _solve_from_seed(self, index: int) -> Solution:
        gene = self.genes[index]
        return (
            self.solver.solve_from_gene(gene)
            if self.solver.problem.gene_mask[gene]
            else EMPTY_SOLUTION
        )

    def _repair_solution(self, index: int) -> Solution:
        stale = self.solutions[index]
        remainder = self.solver.apply_exclusions(stale)
        return (
            remainder
            if remainder.objective > _MIN_RETAINED_OBJECTIVE * stale.objective
            else self._solve_from_seed(index)
        )

    def _select_top_distinct(self, count: int, min_fraction: float) -> list[int]:
        """Return up to `count` distinct solutions above `min_fraction` of the best objective."""
        top_indices: list[int] = []
        membership = np.zeros((len(self.solver.cell_mask), count), bool)
        sizes = np.ones(count)
        for index in np.argsort(
            [-solution.objective for solution in self.solutions], kind="stable"
        ):
            solution = self.solutions[index]
            best_objective = self.solutions[top_indices[0]].objective if top_indices else 0
            if len(top_indices) == count or solution.objective <= min_fraction * best_objective:
                break
            intersections = membership[solution.cells].sum(axis=0)
            if (
                intersections / (sizes + len(solution.cells) - intersections)
            ).max() < _DUPLICATE_JACCARD:
                membership[solution.cells, len(top_indices)] = True
                sizes[len(top_indices)] = len(solution.cells)
                top_indices.append(index)
        return top_indices


def enumerate_biclusters(
    solver: BiclusterSolver, seed: int, *, exclude_genes: bool
) -> Iterator[Solution]:
    """Yield the best bicluster and exclude its cells, repeating while the objective is positive.

    This is the paper's problem (see `objective.build_problem`), but not its solver. Sets are grown
    from 400 seed genes by ranking the cells on a set's markers, and the best few are refined by
    simulated annealing.

    Parameters
    ----------
    solver
        Its cell and gene masks are updated in place as solutions are found.
    seed
        Random seed for annealing.
    exclude_genes
        Exclude each solution's genes instead of its cells, which finds nested groups.

    Yields
    ------
    Solution
        Its cells and genes are row and column indices of the solver's matrix.

    References
    ----------
    Gerniers et al. (2024), scCross: efficient search for rare subpopulations across multiple
    single-cell samples, doi:10.1093/bioinformatics/btae371
    """
    pool = _SolutionPool(solver, seed)
    while (solution := pool.find_best_solution()).objective:
        yield solution
        if exclude_genes:
            solver.problem.gene_mask[solution.genes] = False
        else:
            solver.cell_mask[solution.cells] = False
