"""Ranking of rare groups by what each adds to those above it, and their nesting."""

from collections.abc import Sequence

import numpy as np
import scipy

from moc_gui.data import Groups, Indices
from moc_gui.methods.rare.detection import TestedGroup
from moc_gui.methods.rare.overlap import (
    DUPLICATE_JACCARD,
    NESTING_FRACTION,
    build_membership,
    count_shared_cells,
)
from moc_gui.methods.rare.significance import SIGNIFICANCE_LEVEL, compute_log_binomial

_MAX_PENALTY = 0.5
"""The largest fraction of a group's isolation that one penalty removes."""
_DEPLETION_RATIO = 0.1
"""A sample is depleted if it has less than this ratio of observed to expected cells."""


def find_depleted_samples(cells: Indices, samples: Groups) -> Indices:
    """Return the codes of the samples depleted of `cells`, if a binomial test is significant.

    `samples` holds the sample code of every cell.
    """
    sample_fractions = np.bincount(samples) / len(samples)
    counts = np.bincount(samples[cells], minlength=len(sample_fractions))
    depleted = np.flatnonzero(counts < _DEPLETION_RATIO * len(cells) * sample_fractions)
    p_value = scipy.special.bdtr(
        counts[depleted].sum(), len(cells), sample_fractions[depleted].sum()
    )
    log_subset_count = compute_log_binomial(int(np.count_nonzero(sample_fractions)), len(depleted))
    return depleted if p_value < SIGNIFICANCE_LEVEL * np.exp(-log_subset_count) else depleted[:0]


def rank_groups(
    groups: Sequence[TestedGroup], samples: Groups, max_cells: int
) -> list[TestedGroup]:
    """Repeatedly take the group with the highest isolation, discounted by four penalties.

    Each ranges from 0 to 1: its size relative to `max_cells`, its weakness against its nearest
    cells, the fraction of all cells in the samples that lack it, and the fraction of its cells that
    are already listed. Duplicates of a listed group are omitted.

    `samples` holds the sample code of every cell.
    """
    sample_fractions = np.bincount(samples) / len(samples)

    def compute_score(group: TestedGroup) -> float:
        penalties = (
            len(group.cells) / max_cells,
            1 / max(1, group.local_strength),
            sample_fractions[find_depleted_samples(group.cells, samples)].sum(),
        )
        return float((group.isolation or 1) * np.prod(1 - _MAX_PENALTY * np.array(penalties)))

    scores = np.array([compute_score(group) for group in groups])
    membership = build_membership([group.cells for group in groups], len(samples))
    sizes, overlaps = np.diff(membership.indptr), (membership @ membership.T).toarray()
    is_duplicate = overlaps > DUPLICATE_JACCARD * (sizes[:, None] + sizes - overlaps)
    ranked, is_listed = [], np.zeros(len(samples), np.int32)
    while scores.max(initial=0) > 0:
        best = int(np.argmax(scores * (1 - _MAX_PENALTY * (membership @ is_listed) / sizes)))
        ranked.append(groups[best])
        is_listed[groups[best].cells], scores[is_duplicate[best]] = 1, 0
    return ranked


def find_parents(cell_sets: Sequence[Indices]) -> list[int | None]:
    """Return, for each set that mostly repeats earlier ones, the index of its top-level set.

    That is the top-level set with which it shares most cells, or failing that the parent of the
    earlier set with which it does.
    """
    parents: list[int | None] = []
    is_listed = np.zeros(max((cells.max(initial=0) for cells in cell_sets), default=0) + 1, bool)
    for index, cells in enumerate(cell_sets):
        parent = None
        if is_listed[cells].mean() >= NESTING_FRACTION:
            shared_counts = count_shared_cells(cells, cell_sets[:index])
            top_level_counts = shared_counts * [other is None for other in parents]
            closest = int((top_level_counts if top_level_counts.any() else shared_counts).argmax())
            parent = closest if parents[closest] is None else parents[closest]
        parents.append(parent)
        is_listed[cells] = True
    return parents
