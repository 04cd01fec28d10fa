"""The cells and genes of one rare group over a grid of κ and μ."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from moc_gui.analysis.rare import problem_setup
from moc_gui.analysis.rare.sccross import TrackedGroup
from moc_gui.data import Array, Bicluster
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.rare.overlap import compute_jaccard_indices
from moc_gui.runtime.parallel import parallel_map

_KAPPAS = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0)
_MUS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8)


@dataclass(frozen=True, eq=False)
class GroupStability:
    """One group at each pair of `kappas` and `mus`, in row-major order; None where it is lost."""

    automatic_kappa: float
    kappas: tuple[float, ...]
    mus: tuple[float, ...]
    biclusters: tuple[Bicluster | None, ...]
    cell_fractions: Array
    """(n_loaded_cells,): the fraction of the grid's biclusters that have each cell."""
    gene_fractions: dict[str, float]

    def get_gene_fractions(self, genes: Iterable[str]) -> Array:
        return np.array([self.gene_fractions.get(gene, 0) for gene in genes])

    def to_frame(self, present: Bicluster | None) -> pd.DataFrame:
        """Return one row per setting, with its Jaccard index with the cells of `present`."""
        cell_sets = [group.cells if group else np.zeros(0, int) for group in self.biclusters]
        return pd.DataFrame(product(self.kappas, self.mus), columns=["kappa", "mu"]).assign(
            cells=[len(cells) for cells in cell_sets],
            genes=[len(group.genes) if group else 0 for group in self.biclusters],
            overlap=compute_jaccard_indices(present.cells, cell_sets) if present else np.nan,
        )


def compute_group_stability(context: StepContext, tracked: TrackedGroup) -> GroupStability:
    """Follow a group over a grid that includes the automatic κ."""
    automatic_kappa = float(f"{problem_setup.compute_automatic_kappa(context):.4g}")
    others = (kappa for kappa in _KAPPAS if not 2 / 3 < kappa / automatic_kappa < 3 / 2)
    kappas = tuple(sorted({automatic_kappa, *others}))
    contexts = [context.with_params(kappa=kappa, mu=mu) for kappa, mu in product(kappas, _MUS)]
    # The first one computes the shared steps, so that each is reported and run once.
    biclusters = tracked.follow(contexts[0]), *parallel_map(tracked.follow, contexts[1:])
    solutions = list(filter(None, biclusters))
    cells = np.concatenate([np.zeros(0, int), *(group.cells for group in solutions)])
    gene_counts = Counter(gene for group in solutions for gene in group.genes)
    return GroupStability(
        automatic_kappa,
        kappas,
        _MUS,
        biclusters,
        np.bincount(cells, minlength=len(context.cells)) / max(1, len(solutions)),
        {gene: count / len(solutions) for gene, count in gene_counts.most_common()},
    )
