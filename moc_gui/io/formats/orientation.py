"""Inference of whether a table has its cells in rows or in columns, from their names."""

import re

import numpy as np

from moc_gui.data import Array, Orientation
from moc_gui.io.features import GENE_ID_PATTERN, estimate_peak_fraction
from moc_gui.runtime.errors import InputError

_CELL_NAME = re.compile(r"[ACGT]{8}|(?i:^(cell|barcode|bc|sample|spot|nucleus)|cell.?\d)")
_FEATURE_NAME = re.compile(r"(?i)(gene|feature|peak|symbol)")


class UnknownOrientationError(InputError):
    """The names on neither axis identify it as the cells."""


def infer_orientation(row_names: Array, column_names: Array, index_header: str) -> Orientation:
    """Return the axis that has the cells. `index_header` is the table's top-left field."""
    evidence = score_cell_names(row_names) - score_cell_names(column_names)
    evidence += bool(_CELL_NAME.search(index_header)) - bool(_FEATURE_NAME.search(index_header))
    if abs(evidence) < 0.5:
        raise UnknownOrientationError(
            f"Its names (row “{row_names[0]}”, column “{column_names[0]}”) do not show which are "
            "the cells. Specify whether the cells are in rows or in columns (--cells-in)."
        )
    return "rows" if evidence > 0 else "columns"


def score_cell_names(names: Array) -> float:
    """Score `names` from -2 (certainly features) to 2 (certainly cells)."""
    sample = names[:: max(1, len(names) // 500)]
    id_flags = [GENE_ID_PATTERN.fullmatch(name) and not name.isdigit() for name in sample]
    feature_flags = [
        bool(is_id or _FEATURE_NAME.match(name))
        for is_id, name in zip(id_flags, sample, strict=True)
    ]
    if np.mean([bool(_CELL_NAME.search(name)) for name in sample]) > 0.5:
        return 2
    if np.mean(feature_flags) > 0.5 or estimate_peak_fraction(sample) > 0.9:
        return -2
    # Cell names follow a pattern, whereas gene symbols have many different prefixes.
    stems = {re.sub(r"[\d_.-].*", "", name) for name in sample}
    return -1 if sum(len(stem) > 1 for stem in stems) > max(2, len(sample) / 4) else 0
