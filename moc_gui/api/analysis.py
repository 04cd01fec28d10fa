"""The `Analysis` class, the entry point of the Python API."""

from moc_gui.api.annotation import AnnotationMixin
from moc_gui.api.clusters import ClustersMixin
from moc_gui.api.conditions import ConditionsMixin
from moc_gui.api.genome import GenomeMixin
from moc_gui.api.interpretation import InterpretationMixin
from moc_gui.api.output import OutputMixin
from moc_gui.api.rare_cells import RareCellsMixin
from moc_gui.api.tree import TreeMixin


class Analysis(
    ClustersMixin,
    TreeMixin,
    AnnotationMixin,
    RareCellsMixin,
    InterpretationMixin,
    ConditionsMixin,
    GenomeMixin,
    OutputMixin,
):
    """A dataset with one configuration: its parameters, selected cells and annotation.

    Create one with `open_data` or `open_project`. It is immutable: each `with_` method returns a
    copy that shares the cache. Results are computed on first use, and then cached.

    Examples
    --------
    >>> analysis = moc_gui.open_data("rna.h5ad", "atac.h5ad").with_params(k=30)
    >>> labels = analysis.labels()
    >>> finer = analysis.with_params(resolution=2).labels()  # Reuses the components and graphs.
    """
