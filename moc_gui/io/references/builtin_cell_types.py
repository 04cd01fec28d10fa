"""The built-in catalogue of cell types and their marker genes."""

import tomllib
from functools import cache
from importlib.resources import files

from moc_gui.data.cell_types import CellType, Marker


@cache
def load_builtin_cell_types() -> tuple[CellType, ...]:
    content = (files("moc_gui_resources") / "cell_types.toml").read_text(encoding="utf-8")
    return tuple(
        CellType(
            name,
            _parse_markers(entry["markers"]),
            _parse_markers(entry.get("not", "")),
            entry.get("within", ""),
            entry.get("tissue", ""),
            entry.get("local", False),
            entry.get("state", False),
        )
        for name, entry in tomllib.loads(content).items()
    )


def _parse_markers(string: str) -> tuple[Marker, ...]:
    return tuple(tuple(marker.split("|")) for marker in string.split())
