"""Agreement between two labellings of the same cells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from moc_gui.data import Labels
from moc_gui.methods.clustering.metrics import compute_adjusted_rand_index
from moc_gui.runtime.errors import NotApplicableError

MAX_GROUPS = 1000


@dataclass(frozen=True, eq=False)
class Agreement:
    """Agreement statistics over the cells that are labelled in both labellings.

    `Analysis.agreement` returns this class, so its attribute names are public.
    """

    table: pd.DataFrame
    """Cell counts, with the first labelling's groups as rows and the second's as columns."""
    adjusted_rand: float
    """1 for identical partitions, whatever their names, and about 0 for independent ones."""
    matched: float
    """The fraction of cells that agree under the optimal one-to-one matching of groups."""

    @property
    def n_cells(self) -> int:
        return int(self.table.to_numpy().sum())


def compute_agreement(first: Labels, second: Labels) -> Agreement:
    """Compute the contingency table, ARI and maximum-weight matching of two labellings."""
    if (n_groups := max(len(first.names), len(second.names))) > MAX_GROUPS:
        raise NotApplicableError(
            f"A labelling has {n_groups:,} groups, and the limit is {MAX_GROUPS:,}."
        )
    if not (counts := first.compute_crosstab(second)).any():
        raise NotApplicableError("No cell is labelled in both labellings.")
    # A zero weight would be a missing edge. Adding 1 to all weights leaves the optimum unchanged.
    matching = min_weight_full_bipartite_matching(sp.csr_array(counts + 1), maximize=True)
    matched_fraction = counts[matching].sum() / counts.sum()
    table = pd.DataFrame(counts, first.names, second.names)
    return Agreement(
        table, compute_adjusted_rand_index(first.codes, second.codes), float(matched_fraction)
    )


def sort_groups_by_overlap(first: Labels, second: Labels) -> Labels:
    """Reorder the groups of `second` by the group of `first` that each overlaps most.

    This moves the large entries of their contingency table towards the diagonal.
    """
    order = np.argsort(first.compute_crosstab(second).argmax(axis=0), kind="stable")
    codes = np.r_[np.argsort(order), -1].astype(np.int32)[second.codes]
    return Labels(codes, tuple(second.names[index] for index in order))
