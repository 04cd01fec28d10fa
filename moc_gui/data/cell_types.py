"""The record type of the built-in marker list, `resources/cell_types.toml`."""

from dataclasses import dataclass

type Marker = tuple[str, ...]
"""The upper-case synonyms of one marker gene: its human, mouse and former symbols."""


@dataclass(frozen=True)
class CellType:
    name: str
    markers: tuple[Marker, ...]
    negative_markers: tuple[Marker, ...] = ()
    """Markers whose expression is evidence against the type."""
    parent: str = ""
    """The name of the broader type, whose markers also count."""
    tissue: str = ""
    is_tissue_restricted: bool = False
    """Whether this form of a widespread type is considered only in `tissue`."""
    is_state: bool = False
    """Whether this subset of `parent` is suggested only if another group is the rest of it."""
