"""CSV and TSV output that is safe from formula injection, and can be read back unchanged."""

import re
from pathlib import Path

import pandas as pd

from moc_gui.io.files import TABLE_FORMATS, check_output_format, get_format_suffix
from moc_gui.runtime.progress import track_progress

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_ROWS_PER_BLOCK = 10_000


def escape_formula(string: str) -> str:
    """Prefix `string` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{string}" if _FORMULA.match(string) else string


def unescape_formula(string: str) -> str:
    """Invert `escape_formula`."""
    return string[1:] if string.startswith("'") and _FORMULA.match(string) else string


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` to `path`, separated by tabs for `.tsv` and `.tab`, and otherwise by commas."""
    check_output_format(path, *TABLE_FORMATS)
    header = [escape_formula(str(name)) for name in frame.columns]
    starts = range(0, max(1, len(frame)), _ROWS_PER_BLOCK)
    blocks = [frame.iloc[start : start + _ROWS_PER_BLOCK] for start in starts]
    # Excel decodes non-ASCII text correctly only after a byte-order mark.
    needs_bom = not ("".join(header).isascii() and all(map(_is_ascii, blocks)))
    for block in track_progress(blocks):
        is_first = block is blocks[0]
        _escape_frame(block).to_csv(
            path,
            sep="\t" if get_format_suffix(path) in (".tsv", ".tab") else ",",
            header=header if is_first else False,
            index=False,
            mode="w" if is_first else "a",
            lineterminator="\n",
            encoding="utf-8-sig" if is_first and needs_bom else "utf-8",
        )


def _list_unique_strings(column: pd.Series) -> list[object]:
    return [] if pd.api.types.is_numeric_dtype(column) else column.unique().tolist()


def _is_ascii(frame: pd.DataFrame) -> bool:
    return all(
        "".join(map(str, _list_unique_strings(column))).isascii() for _, column in frame.items()
    )


def _escape_frame(frame: pd.DataFrame) -> pd.DataFrame:
    escaped = frame.copy()
    for index, (_, column) in enumerate(frame.items()):
        if any(map(_FORMULA.match, map(str, _list_unique_strings(column)))):
            strings = column.astype(object).map(
                lambda value: escape_formula(str(value)), na_action="ignore"
            )
            escaped.isetitem(index, strings)
    return escaped
