"""Signals that connect panels and views, which never import each other."""

from PySide6.QtCore import QObject, Signal

from moc_gui.data import Source


class Notifications(QObject):
    """Messages for the user."""

    failed = Signal(object)
    """A `Failure`, for the error banner."""
    announced = Signal(str)
    """A text for the status bar."""


class Requests(QObject):
    """Actions that one part of the window requests, and another performs."""

    markers_requested = Signal(str, object)
    """A title, and a `Contrast`, or None for the selection."""
    gene_sets_requested = Signal(str, object)
    """A title, and the genes to test."""
    genes_brushed = Signal(object)
    """The names of genes, for the colouring and the dot plot."""
    rare_tab_requested = Signal()
    rare_group_shown = Signal(object)
    """The `Bicluster` whose automatic μ the panel displays, or None."""
    figure_requested = Signal(object)
    """The list of each `Plot` to open in the figure dialog."""
    counts_requested = Signal()
    """A gene search needs the counts of a project that has loaded only its stored results."""
    reload_requested = Signal(Source)
    """The user overrode how the files are read."""
