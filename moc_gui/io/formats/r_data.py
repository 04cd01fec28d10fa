"""R's `.rds` and `.rda` files as a tree of values. No R code is ever evaluated.

Nodes are converted on access, so the functions, environments and command logs in real objects cause
no errors.
"""

import io
import warnings
from collections.abc import Iterator
from compression import bz2, gzip, lzma, zstd
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pandas as pd

from moc_gui.data import Array
from moc_gui.io.files import NoCountsError, open_bytes
from moc_gui.io.limits import MAX_R_BYTES, check_uncompressed_size
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.progress import report_progress
from moc_gui.runtime.resource_limits import check_free_memory

R_SUFFIXES = (".rds", ".rda", ".rdata", ".robj")
_CODECS_BY_MAGIC: dict[bytes, Any] = {
    b"\x1f\x8b": gzip,
    b"BZh": bz2,
    b"\xfd7zXZ": lzma,
    b"\x28\xb5\x2f\xfd": zstd,
}
_XDR_HEADERS = (b"X\n", b"RDX2\nX\n", b"RDX3\nX\n")
_BLOCK_BYTES = 1 << 24
_MEMORY_PER_BYTE = 3
"""Accounts for the uncompressed bytes, the parser's arrays, and the extracted counts."""
_EXPORT_ADVICE = (
    "In R, write the counts with DropletUtils::write10xCounts, and open that directory."
)


@dataclass(frozen=True, eq=False)
class RValue:
    """A node of rdata's parse tree. A missing value is an empty `RValue` that is falsy."""

    node: Any = None

    @classmethod
    def from_node(cls, node: Any) -> RValue:
        """Wrap `node`, resolving a reference. NULL and symbols become the empty value."""
        node = node and (node.referenced_object or node)
        return cls(None if node is None or node.info.type.name in ("NILVALUE", "SYM") else node)

    def __bool__(self) -> bool:
        return self.node is not None

    @property
    def type(self) -> str:
        return self.node.info.type.name if self else "NULL"

    @cached_property
    def slots(self) -> dict[str, RValue]:
        """The R attributes, in which an S4 object stores its slots."""
        return dict(_iter_pairlist(self.node.attributes)) if self else {}

    def __matmul__(self, slot: str) -> RValue:
        """Return the attribute `slot`, with R's syntax: `seurat @ "assays"`."""
        return self.slots.get(slot, RValue())

    @property
    def classes(self) -> list[str]:
        return list((self @ "class").to_strings())

    def to_list(self) -> list[RValue]:
        """Return the elements of an R list, or an empty list for any other type."""
        return [RValue.from_node(node) for node in self.node.value] if self.type == "VEC" else []

    def to_dict(self) -> dict[str, RValue]:
        """Return the elements of a list or environment by name, or by 1-based index if unnamed."""
        if self.type == "LIST":
            return dict(_iter_pairlist(self.node))
        if self.type == "ENV":
            pairlists = [
                self.node.value.frame,
                *(bucket.node for bucket in RValue.from_node(self.node.value.hash_table).to_list()),
            ]
            return {
                name: value for pairlist in pairlists for name, value in _iter_pairlist(pairlist)
            }
        names, elements = list((self @ "names").to_strings()), self.to_list()
        names += [""] * (len(elements) - len(names))
        return {
            name or str(number): element
            for number, (name, element) in enumerate(zip(names, elements, strict=False), 1)
        }

    def to_strings(self) -> Array:
        """Return a character vector as an object array, with "" for NA."""
        nodes = self.node.value if self.type == "STR" else []
        return np.array([_decode_string(node) for node in nodes], dtype=object)

    def to_numbers(self) -> Array:
        """Return a numeric or logical vector as an array, with NaN for NA."""
        values = self.node.value if self.type in ("INT", "REAL", "LGL") else np.empty(0)
        return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values

    def to_matrix(self) -> Array:
        return self.to_numbers().reshape((self @ "dim").to_numbers(), order="F")

    def to_column(self) -> Any:
        """Return a data frame column, or None unless this is an atomic vector or a factor."""
        if self @ "levels":
            codes = np.nan_to_num(self.to_numbers()).astype(int)
            return pd.Categorical(
                np.r_[[None], (self @ "levels").to_strings()][codes],
                pd.unique((self @ "levels").to_strings()),
            )
        if self.type == "STR":
            return self.to_strings()
        return self.to_numbers() if self.type in ("INT", "REAL", "LGL") else None


def _iter_pairlist(node: Any) -> Iterator[tuple[str, RValue]]:
    while node is not None and node.info.type.name == "LIST":
        if node.tag is not None:
            yield (
                _decode_string((node.tag.referenced_object or node.tag).value),
                RValue.from_node(node.value[0]),
            )
        node = node.value[1]


def _decode_string(node: Any) -> str:
    is_latin = node.info.gp & 4
    return (node.value or b"").decode("latin-1" if is_latin else "utf-8", "replace")


def read_r_file(path: Path) -> RValue:
    """Read the object in an `.rds` file, or the named objects in an `.rda` file."""
    from moc_gui.io.formats.r_parser import parse_xdr  # Slow to import.

    content = _read_uncompressed(path)
    with warnings.catch_warnings(action="ignore"):
        try:
            return RValue.from_node(parse_xdr(content, content.index(b"X\n") + 2))
        except NotImplementedError as error:
            raise NoCountsError(
                f"It holds a value that only R reads ({error}). {_EXPORT_ADVICE}"
            ) from error


def _read_uncompressed(path: Path) -> bytes:
    content = io.BytesIO()
    with open_bytes(path) as file:
        head = file.read(5)
        file.seek(0)
        codec = next(
            (module for magic, module in _CODECS_BY_MAGIC.items() if head.startswith(magic)), None
        )
        stream = cast(IO[bytes], codec.open(file)) if codec else file
        while block := stream.read(_BLOCK_BYTES):
            if not content.tell() and not block.startswith(_XDR_HEADERS):
                raise InputError(
                    "The file is not in the default (XDR) format of R's saveRDS or save. Save it "
                    "again with the default options."
                )
            content.write(block)
            report_progress()
            check_uncompressed_size(content.tell(), MAX_R_BYTES, _EXPORT_ADVICE)
            check_free_memory((_MEMORY_PER_BYTE - 1) * content.tell())
    return content.getvalue()
