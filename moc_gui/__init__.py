"""scMoC clustering and scCross rare-cell search. The public API is defined in `moc_gui.api`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from moc_gui.runtime.errors import DataWarning, InputError

if TYPE_CHECKING:
    from moc_gui.api import Analysis, enrich, motif_enrichment, open_data, open_project

__all__ = [
    "Analysis",
    "DataWarning",
    "InputError",
    "enrich",
    "motif_enrichment",
    "open_data",
    "open_project",
    "show",
]


def __getattr__(name: str) -> Any:
    """Import the public API lazily, so that `moc-cli --help` loads no scientific library."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(
        import_module("moc_gui.qt.app.application" if name == "show" else "moc_gui.api"), name
    )
