"""Recognition of a rare group under other settings, by its cells."""

from collections.abc import Sequence

from moc_gui.data import Bicluster, Indices
from moc_gui.methods.rare.overlap import DUPLICATE_JACCARD, match_cell_set

_DISJOINT_JACCARD = 0.5
"""No two disjoint groups can both exceed this Jaccard index with a set of cells."""


def get_min_jaccard(group: Bicluster) -> float:
    """Return the Jaccard index above which a set of cells is the same as `group`.

    Tested groups can be nested, and κ and μ do not change their identity, so they need more.
    """
    return _DISJOINT_JACCARD if group.strength is None else DUPLICATE_JACCARD


def match_group(cells: Indices, groups: Sequence[Bicluster]) -> int | None:
    """Return the index of the one of `groups` that `cells` identify, if there is one."""
    if not groups:
        return None
    return match_cell_set(cells, [group.identity for group in groups], get_min_jaccard(groups[0]))


def find_same_group(group: Bicluster, others: Sequence[Bicluster]) -> Bicluster | None:
    """Return the one of `others`, which were found under other settings, that is `group`."""
    index = match_group(group.identity, others)
    return None if index is None else others[index]
