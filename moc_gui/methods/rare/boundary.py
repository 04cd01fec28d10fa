"""The cells and genes of a tested group at given values of κ and μ."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Indices, Mask
from moc_gui.methods.rare.sccross.objective import DEFAULT_MU
from moc_gui.methods.rare.search_space import BACKGROUND_CELLS, MIN_GROUP_CELLS, select_highest

_KEY_GENE_COUNT = 3
"""This many best markers define a group, and so must meet μ in whatever cells it has."""
_MIN_RELATED_FRACTION, _MIN_RELATED_GENES = 0.6, 4
"""Two of three genes is weak evidence, so a related cell needs four, or all if there are fewer."""


@dataclass(frozen=True, eq=False)
class GroupBlock:
    """A group's markers in its tested cells, and in the outside cells that express them most."""

    cells: Indices
    """The `n_tested` cells of the group, followed by the outside cells."""
    n_tested: int
    markers: Indices
    """Best first."""
    is_expressed: Mask
    """(len(markers), len(cells)): whether m ≥ 0."""
    specificities: Array
    """(len(markers),): the sum of the positive m inside the group, over that outside it."""
    automatic_kappa: float
    min_genes: int

    @classmethod
    def from_matrix(
        cls,
        by_gene: sp.csc_array,
        cells: Indices,
        markers: Indices,
        is_eligible: Mask,
        *,
        automatic_kappa: float,
        min_genes: int,
        max_cells: int,
    ) -> GroupBlock:
        """Extract `cells` and `markers` from the (n_cells, n_genes) values of m + 1.

        Outside cells fill the block up to at most `max_cells`.
        """
        columns = by_gene[:, markers]
        is_expressed, positives = columns >= 1, columns.copy()
        positives.data = (positives.data - 1).clip(0)
        is_inside = np.isin(np.arange(by_gene.shape[0]), cells)
        inside_sums, outside_sums = is_inside @ positives, ~is_inside @ positives
        affinities = is_expressed @ (inside_sums / (inside_sums + outside_sums).clip(1e-9))
        others = np.flatnonzero(is_eligible & ~is_inside & (affinities > 0))
        outside_count = min(max(BACKGROUND_CELLS, len(cells)), max(0, max_cells - len(cells)))
        others = others[select_highest(affinities[others], outside_count)]
        rows = np.concatenate(
            [side[np.argsort(-affinities[side], kind="stable")] for side in (cells, others)]
        )
        specificities = inside_sums / outside_sums.clip(1e-9)
        return cls(
            rows,
            len(cells),
            markers,
            is_expressed[rows].T.toarray("C"),
            specificities,
            automatic_kappa,
            min_genes,
        )

    @cached_property
    def automatic_genes(self) -> Indices:
        """Indices of the markers that are specific at the automatic κ."""
        return np.flatnonzero(self.specificities >= self.automatic_kappa)

    @cached_property
    def automatic_mu(self) -> float:
        """The lowest μ, from 0.1 up, that admits all tested cells at the automatic κ."""
        key_genes = self.automatic_genes[: max(_KEY_GENE_COUNT, self.min_genes)]
        return max(DEFAULT_MU, compute_required_mu(self.is_expressed[key_genes, : self.n_tested]))

    def select_bicluster(self, kappa: float, mu: float) -> tuple[Indices, Indices] | None:
        """Return the sorted cells and the genes, best first, or None if there are too few.

        κ decides which markers are specific. The cells are the most that leave each of the best
        specific markers unexpressed in at most a fraction μ. Tested cells come first, by how many
        of those they express. Outside cells follow if they lack at most a fraction μ of the group's
        genes: none at the automatic values, and gradually all, as μ doubles or κ removes the genes.
        Further genes are then selected as in the paper.
        """
        specific = np.flatnonzero(self.specificities >= kappa)
        if len(specific) < self.min_genes:
            return None
        is_absent, n_key = ~self.is_expressed[specific], max(_KEY_GENE_COUNT, self.min_genes)
        order = np.argsort(is_absent[:n_key, : self.n_tested].sum(axis=0), kind="stable")
        lost_fraction = 1 - len(specific) / max(1, len(self.automatic_genes))
        if (admitted_fraction := min(1, max(mu / self.automatic_mu - 1, lost_fraction))) > 0:
            is_typical = is_absent[:, : self.n_tested].mean(axis=1) <= self.automatic_mu
            is_typical[:n_key] = True
            deficits = is_absent[is_typical, self.n_tested :].mean(axis=0)
            outside = np.argsort(deficits, kind="stable")[
                : math.ceil(admitted_fraction * np.sum(deficits <= mu))
            ]
            order = np.r_[order, self.n_tested + outside]
        sizes = np.arange(1, len(order) + 1)
        is_feasible = is_absent[:n_key, order].cumsum(axis=1).max(axis=0) <= mu * sizes + 1e-9
        if len(rows := order[: sizes[is_feasible].max(initial=0)]) < MIN_GROUP_CELLS:
            return None
        genes = specific[_select_genes(is_absent[:, rows].sum(axis=1), mu * len(rows))]
        return np.sort(self.cells[rows]), self.markers[genes]


def compute_required_mu(is_expressed: Mask) -> float:
    """Return the lowest μ, in hundredths, that each gene of an (n_genes, n_cells) block meets."""
    negative_count = np.sum(~is_expressed, axis=1).max(initial=0)
    return float(-(-100 * negative_count // max(1, is_expressed.shape[1])) / 100)


def _select_genes(negative_counts: Array, budget: float) -> Indices:
    """As in the paper, take genes by fewest negatives while their mean is within `budget`."""
    order = np.argsort(negative_counts, kind="stable")
    is_within_budget = np.cumsum(negative_counts[order] - budget) <= 1e-9
    return np.sort(order[is_within_budget & (negative_counts[order] <= np.ceil(budget))])


def find_related_cells(by_gene: sp.csc_array, cells: Indices, genes: Indices) -> Indices:
    """Return the cells outside `cells` that express most of `genes`.

    `by_gene` is the (n_cells, n_genes) matrix of m + 1.
    """
    columns = by_gene[:, genes]
    expressed_counts = np.bincount(columns.indices[columns.data >= 1], minlength=columns.shape[0])
    is_related = expressed_counts >= max(
        _MIN_RELATED_FRACTION * len(genes), min(len(genes), _MIN_RELATED_GENES)
    )
    is_related[cells] = False
    return np.flatnonzero(is_related)
