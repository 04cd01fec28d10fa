"""The scCross problem as published: the biclusters of maximum objective, whether rare or not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from moc_gui.analysis.rare import problem_setup
from moc_gui.data import Bicluster, CellSet, RareGroups
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.rare.overlap import NESTING_FRACTION, count_shared_cells
from moc_gui.methods.rare.sccross import objective
from moc_gui.methods.rare.sccross.enumeration import enumerate_biclusters
from moc_gui.methods.rare.sccross.search import BiclusterSolver, Solution


@step("Preparing the rare-cell search")
def build_full_search_matrix(context: StepContext) -> problem_setup.SearchMatrix:
    """Build the search matrix over all candidate genes."""
    return problem_setup.build_search_matrix(context, problem_setup.select_candidate_genes(context))


def _create_solver(context: StepContext) -> BiclusterSolver:
    matrix = build_full_search_matrix(context)
    problem = problem_setup.build_problem(context, matrix)
    return BiclusterSolver(
        matrix.by_gene, matrix.by_cell, problem, problem_setup.flag_eligible_cells(context)
    )


def _to_bicluster(context: StepContext, solver: BiclusterSolver, solution: Solution) -> Bicluster:
    sums = objective.compute_running_sums(solver.problem, solution.cells)
    omegas, deltas = objective.compute_omega_and_delta(
        solver.problem, sums, solution.genes.astype(np.int64)
    )
    genes = solution.genes[np.argsort(-omegas * deltas, kind="stable")]
    return problem_setup.build_bicluster(
        context, build_full_search_matrix(context), solution.cells, genes, solution.objective
    )


def solve_exact_problem(context: StepContext) -> RareGroups:
    """Enumerate up to `n` biclusters, or solve for one from the cells of `rare_start`."""
    params, solver = context.params, _create_solver(context)
    groups = RareGroups(solver.problem.kappa, solver.problem.mu)
    start: CellSet | None = context.read_setting("rare_start")
    if start is not None:
        cells = np.flatnonzero(
            start.mask[build_full_search_matrix(context).cells] & solver.cell_mask
        )
        if not len(cells) or not (best := solver.solve_from_cells(cells, params.seed)).objective:
            return replace(groups, ending="The selected cells share no specific genes.")
        biclusters = (_to_bicluster(context, solver, best),)
        return replace(groups, biclusters=biclusters, ending=problem_setup.GROWN_MESSAGE)
    for solution in enumerate_biclusters(
        solver, params.seed, exclude_genes=params.exclude == "genes"
    ):
        groups = replace(
            groups, biclusters=(*groups.biclusters, _to_bicluster(context, solver, solution))
        )
        if len(groups.biclusters) == params.n:
            return replace(groups, ending=f"Stopped at {params.n}; there may be more.")
        context.observer.on_partial_result(groups)
    return replace(groups, ending="No further cells have a positive objective.")


def follow_exact_group(
    context: StepContext, group: Bicluster, earlier_groups: Sequence[Bicluster]
) -> Bicluster | None:
    """Solve from the cells of `group`, with what `earlier_groups` excluded when it was found.

    Returns None if no solution has a positive objective, or if the best is another group.
    """
    solver, matrix = _create_solver(context), build_full_search_matrix(context)
    for earlier in earlier_groups:
        if context.params.exclude == "genes":
            features = problem_setup.find_gene_indices(context, earlier.genes)
            solver.problem.gene_mask[np.isin(matrix.genes, features)] = False
        else:
            solver.cell_mask[np.isin(matrix.cells, earlier.cells)] = False
    cells = np.flatnonzero(np.isin(matrix.cells, group.identity) & solver.cell_mask)
    if not len(cells):
        return None
    best = solver.solve_from_cells(cells, context.params.seed, is_quick=True)
    min_shared_count = NESTING_FRACTION * min(len(cells), len(best.cells))
    if not best.objective or count_shared_cells(cells, [best.cells])[0] < min_shared_count:
        return None
    return replace(_to_bicluster(context, solver, best), tested_cells=group.identity)
