"""The cells, genes and values of the rare-group search, which reads uncorrected RNA."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.analysis.gene_exclusion import flag_included_features
from moc_gui.analysis.quality import (
    compute_qc_failures,
    get_focus_mask,
    get_kept_indices,
    get_samples,
    get_total_counts,
)
from moc_gui.data import Bicluster, CellSet, Groups, Indices, Mask
from moc_gui.engine.steps import inner_step, step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.linalg.normalised import compute_scale_factors
from moc_gui.methods.linalg.sums import count_cells_per_feature
from moc_gui.methods.rare.boundary import find_related_cells
from moc_gui.methods.rare.sccross import objective
from moc_gui.runtime.errors import NotApplicableError
from moc_gui.runtime.resource_limits import check_free_memory

GROWN_MESSAGE = "Grown from the selected cells."
_BYTES_PER_ENTRY = 16
"""A 4-byte value and a 4-byte index, in both CSC and CSR format."""


@dataclass(frozen=True)
class SearchMatrix:
    """(n_cells, n_genes) values of m + 1, with m = log10(x + 0.1), in CSC and CSR format."""

    cells: Indices
    genes: Indices
    by_gene: sp.csc_array
    by_cell: sp.csr_array
    unit_problem: objective.Problem
    """The problem with the configured samples, at κ = 1."""

    @classmethod
    def from_values(
        cls, context: StepContext, cells: Indices, genes: Indices, values: sp.sparray
    ) -> SearchMatrix:
        by_cell = values.tocsr()
        problem = objective.build_problem(by_cell, get_sample_codes(context, cells), 1, 0)
        return cls(cells, genes, values.tocsc(), by_cell, problem)


@inner_step
def get_searched_cells(context: StepContext) -> Indices:
    """Return the indices of the clustered cells. The exact problem ignores ATAC quality control."""
    if not is_exact_problem(context):
        return get_kept_indices(context)
    return np.flatnonzero((compute_qc_failures(context, "rna").codes < 0) & get_focus_mask(context))


def flag_eligible_cells(context: StepContext) -> Mask:
    """Return a mask over the searched cells, False for those in `rare_excluded`."""
    excluded: CellSet | None = context.read_setting("rare_excluded")
    cells = get_searched_cells(context)
    return np.ones(len(cells), bool) if excluded is None else ~excluded.mask[cells]


def is_exact_problem(context: StepContext) -> bool:
    """Return whether the parameters select the scCross problem as published."""
    return context.params.rare_method == "sccross"


def compute_automatic_kappa(context: StepContext) -> float:
    """Return the default κ: 100 divided by the number of searched cells."""
    return 100 / max(1, len(get_searched_cells(context)))


def get_kappa(context: StepContext) -> float:
    return (
        compute_automatic_kappa(context) if context.params.kappa is None else context.params.kappa
    )


def get_mu(context: StepContext) -> float:
    return objective.DEFAULT_MU if context.params.mu is None else context.params.mu


def get_sample_codes(context: StepContext, cells: Indices) -> Groups:
    """Return consecutive sample codes for `cells`; all 0 unless `across_samples` is set."""
    codes = (
        get_samples(context).codes[cells]
        if context.params.across_samples
        else np.zeros(len(cells), int)
    )
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


@step("Counting each gene's cells")
def count_cells_per_gene(context: StepContext) -> Indices:
    """Count the searched cells in which each gene is detected."""
    return count_cells_per_feature(context.data["rna"].counts, get_searched_cells(context))


def select_candidate_genes(context: StepContext) -> Indices:
    """Return the genes detected in at least 2 and at most `max_gene_share` of the cells."""
    detected, max_fraction = count_cells_per_gene(context), context.params.max_gene_share
    n_cells = len(get_searched_cells(context))
    genes = np.flatnonzero((detected >= 2) & (detected <= max_fraction * n_cells))
    genes = genes[flag_included_features(context, "rna")[genes]]
    if not len(genes):
        raise NotApplicableError(
            f"No gene is expressed in at least 2 and at most {max_fraction:.0%} of the {n_cells:,} "
            "cells, so there is no candidate marker for a rare group. Check max_gene_share."
        )
    return genes


@inner_step
def index_gene_names(context: StepContext) -> pd.Index:
    return pd.Index(context.data["rna"].features)


def find_gene_indices(context: StepContext, genes: tuple[str, ...]) -> Indices:
    return np.asarray(index_gene_names(context).get_indexer(genes))


def build_search_matrix(context: StepContext, genes: Indices) -> SearchMatrix:
    """Build the matrix of the searched cells and `genes`, per million if `per_million` is set."""
    check_free_memory(_BYTES_PER_ENTRY * int(count_cells_per_gene(context)[genes].sum()))
    cells = get_searched_cells(context)
    scale = (
        compute_scale_factors(get_total_counts(context, "rna")[cells], 1e6)
        if context.params.per_million
        else None
    )
    values = objective.compute_shifted_logs(context.data["rna"].counts, cells, genes, scale)
    return SearchMatrix.from_values(context, cells, genes, values)


def build_problem(context: StepContext, matrix: SearchMatrix) -> objective.Problem:
    """Build the scCross problem on `matrix` with the configured κ and μ."""
    problem, kappa = matrix.unit_problem, float(get_kappa(context))
    return problem._replace(
        penalties=kappa * problem.penalties,
        gene_mask=problem.gene_mask.copy(),
        kappa=kappa,
        mu=float(get_mu(context)),
    )


def build_bicluster(
    context: StepContext,
    matrix: SearchMatrix,
    cells: Indices,
    genes: Indices,
    objective_value: float,
) -> Bicluster:
    """Build a `Bicluster`. `cells` and `genes` are row and column indices of `matrix`."""
    names = tuple(context.data["rna"].features[matrix.genes[genes]])
    related = find_related_cells(matrix.by_gene, cells, genes)
    return Bicluster(matrix.cells[cells], names, objective_value, matrix.cells[related])
