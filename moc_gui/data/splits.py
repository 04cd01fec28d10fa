"""Cluster labels, with the test results for their proposed splits."""

from dataclasses import dataclass
from typing import Literal

from moc_gui.data.per_cell import Labels


@dataclass(frozen=True)
class Split:
    """The test result for one proposed split of an RNA cluster."""

    parent: str
    origin: Literal["RNA-guided", "ATAC only"]
    parts: tuple[str, ...]
    """The resulting clusters, or the proposed parts if the split was rejected."""
    z: float
    """The separation of the two closest parts in measured ATAC, as a permutation z-score."""
    gap: bool
    """Whether the parts are separate modes rather than segments of one continuum."""
    accepted: bool
    remark: str = ""


@dataclass(frozen=True)
class Clustering:
    labels: Labels
    splits: tuple[Split, ...] = ()
