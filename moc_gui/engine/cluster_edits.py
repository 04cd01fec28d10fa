"""The records of the user's edits to the clusters and to the rare groups.

Each is defined by cells and not by cluster names, so it survives a change of parameters.
"""

from dataclasses import dataclass

from moc_gui.data import CellSet
from moc_gui.data.cluster_tree import ClusterTree

type ParamValues = tuple[tuple[str, object], ...]
"""Parameter values by name."""


@dataclass(frozen=True)
class ClusterMerge:
    """A merge of any clusters of one labelling."""

    labelling: str
    cells: CellSet
    focus: CellSet | None
    """The cell subset that the merge applies to, so the merged cluster can still be reclustered."""


@dataclass(frozen=True)
class TreeEdit:
    """A split or a collapse of one node of the cluster tree, which holds at any resolution."""

    cells: CellSet
    first_part: CellSet | None
    """The cells of one child of a split node, or None for a collapsed node."""
    focus: CellSet | None


@dataclass(frozen=True)
class SubAnalysis:
    """The parameters of an analysis that is not the current one."""

    focus: CellSet | None
    """The cells that it analyses, or None for all cells."""
    params: ParamValues
    """Any other parameter has the value of the analysis of all cells."""


@dataclass(frozen=True)
class Graft:
    """The tree of a sub-analysis, which replaces that of its cells in the tree of all cells."""

    origin: SubAnalysis
    tree: ClusterTree
    resolution: float
    """The resolution at which `tree` has the clusters that the sub-analysis had."""
    has_whole_leaves: bool
    """Whether its cells were whole leaves, and so should leave no stray cells in a rebuilt tree."""


@dataclass(frozen=True)
class RareGroupName:
    group: CellSet
    """The cells that identify the group."""
    name: str


@dataclass(frozen=True)
class RareGroupEdit:
    """Cells that are added to a rare group or removed from it, at any κ and μ."""

    group: CellSet
    """The cells that identify the group."""
    cells: CellSet
    is_added: bool
