"""A bicluster's per-gene objective terms, and its expression values for the heat map."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from moc_gui.analysis.quality import get_ordered_samples
from moc_gui.analysis.rare import exact_problem, problem_setup, ranked_groups
from moc_gui.data import Array, Bicluster, Indices
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.rare.sccross import objective
from moc_gui.methods.rare.search_space import select_highest

_MIN_OUTSIDE_CELLS = 10


@dataclass(frozen=True)
class BiclusterProfile:
    """A bicluster's genes, with their values in its cells and in the most similar other cells."""

    genes: pd.DataFrame
    """One row per gene: its objective term (`value`), δ, and detection rates inside and outside."""
    features: Array
    """RNA feature indices of the genes."""
    cells: Array
    """Sorted by sample. In each, the bicluster's cells come first, by descending expression."""
    is_inside: Array
    values: Array
    """(n_genes, len(cells)) values of m = log10(x + 0.1)."""


def select_gene_matrix(context: StepContext, genes: tuple[str, ...]) -> problem_setup.SearchMatrix:
    """Return the search matrix of `genes`, from that of the search if it is cached and has them."""
    features = problem_setup.find_gene_indices(context, genes)
    if problem_setup.is_exact_problem(context):
        matrix = exact_problem.build_full_search_matrix.peek(context)
    else:
        ranked = ranked_groups.build_rare_candidates.peek(context)
        matrix = ranked.matrix if ranked else None
    if matrix is None or not np.isin(features, matrix.genes).all():
        return problem_setup.build_search_matrix(context, features)
    # A peek records no dependency, so read the settings that the matrix depends on.
    cells, _ = problem_setup.get_searched_cells(context), context.params.per_million
    by_gene = matrix.by_gene[:, np.searchsorted(matrix.genes, features)]
    return problem_setup.SearchMatrix.from_values(context, cells, features, by_gene)


def compute_bicluster_profile(
    context: StepContext, group: Bicluster, previous: Bicluster | None = None
) -> BiclusterProfile:
    """Profile `group`, beside the outside cells of each sample that express its genes most.

    The cells and genes that only `previous` has are included, the genes after those of `group`.
    """
    previous = previous or group
    names = tuple(dict.fromkeys(group.genes + previous.genes))
    matrix = select_gene_matrix(context, names)
    is_inside = np.isin(matrix.cells, group.cells)
    problem = problem_setup.build_problem(context, matrix)
    sums = objective.compute_running_sums(problem, np.flatnonzero(is_inside))
    omegas, deltas = objective.compute_omega_and_delta(problem, sums, np.arange(len(names)))
    outside_counts = (matrix.by_gene >= 1).sum(axis=0) - sums.expressing_counts
    genes = pd.DataFrame(
        {
            "gene": names,
            "value": deltas * omegas,
            "delta": deltas,
            "share_in": sums.expressing_counts / max(1, is_inside.sum()),
            "share_out": outside_counts / max(1, np.sum(~is_inside)),
        }
    )
    totals = matrix.by_cell @ (np.arange(len(names)) < len(group.genes)).astype(np.float32)
    samples = get_ordered_samples(context).codes[matrix.cells]
    is_shown = is_inside | np.isin(matrix.cells, previous.cells)
    is_shown[_select_nearest_outside(totals, is_inside, samples)] = True
    rows = np.flatnonzero(is_shown)
    rows = rows[np.lexsort((-totals[rows], ~is_inside[rows], samples[rows]))]
    values = matrix.by_cell[rows].toarray().T - 1
    return BiclusterProfile(genes, matrix.genes, matrix.cells[rows], is_inside[rows], values)


def _select_nearest_outside(totals: Array, is_inside: Array, samples: Array) -> Indices:
    """Select equally many outside cells from each sample: in all, half as many as are inside."""
    outside = np.flatnonzero(~is_inside)
    by_sample = [
        outside[rows] for rows in pd.Series(outside).groupby(samples[outside]).indices.values()
    ]
    count = -(-max(_MIN_OUTSIDE_CELLS, is_inside.sum() // 2) // max(1, len(by_sample)))
    return np.concatenate(
        [outside[:0], *(rows[select_highest(totals[rows], count)] for rows in by_sample)]
    )
