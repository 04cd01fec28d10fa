"""The Python API. It runs the same cached steps as the GUI and the CLI, without Qt."""

from moc_gui.api.analysis import Analysis
from moc_gui.api.interpretation import enrich, motif_enrichment
from moc_gui.api.sources import open_data, open_project

__all__ = ["Analysis", "enrich", "motif_enrichment", "open_data", "open_project"]
