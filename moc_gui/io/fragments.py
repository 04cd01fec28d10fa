"""Cell Ranger's ATAC fragment files: BGZF-compressed BED with a tabix index, read with oxbow.

Each row has a chromosome, start, end and barcode. The coordinates are already shifted to the two
transposase cut sites, and the end is exclusive.
"""

import gzip
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from moc_gui.data import Array, Indices
from moc_gui.data.genes import Locus
from moc_gui.data.intervals import normalise_chromosome
from moc_gui.io.files import CorruptFileError, open_bytes, wrap_read_errors
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.progress import report_progress

_FRAGMENT_FILE_NAME = re.compile(r"(?i)(?!\.).*fragments?.*\.(tsv|bed|txt)\.b?gz")
_BGZF_HEADER = re.compile(rb"\x1f\x8b\x08\x04.{8}BC", re.DOTALL)
_BGZF_EOF_MARKER = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
"""Ends every BGZF file. Unless it is checked, truncated regions would read as closed chromatin."""
_FRAGMENT_ROW = re.compile(rb"([^\t]+)\t\d+\t\d+\t[^\t]")
_BATCH_ROWS = 1 << 13
_MAX_TBI_COORDINATE = (1 << 29) - 1
"""The largest coordinate that a `.tbi` index supports. A `.csi` index supports larger ones."""


@dataclass(frozen=True)
class FragmentBatch:
    """Consecutive rows of a fragment file."""

    rows: Any
    """An Arrow record batch."""

    @property
    def starts(self) -> Array:
        return self.rows["start"].to_numpy()

    @property
    def ends(self) -> Array:
        return self.rows["end"].to_numpy()

    @property
    def barcodes(self) -> Array:
        return self.rows["name"].to_numpy(zero_copy_only=False)

    def get_barcode_indices(self, barcodes: Any) -> Indices:
        """Return the index of each fragment's barcode in the Arrow array `barcodes`, or -1."""
        from pyarrow.compute import index_in

        return index_in(self.rows["name"], barcodes).fill_null(-1).to_numpy()

    def split_by_chromosome(self) -> Iterator[tuple[str, FragmentBatch]]:
        """Yield the chromosome name and the rows of each run of rows on one chromosome."""
        chromosomes = self.rows["chrom"].dictionary_encode()
        boundaries = np.flatnonzero(np.diff(chromosomes.indices.to_numpy(), prepend=-1, append=-1))
        for start, stop in pairwise(boundaries):
            yield chromosomes[start].as_py(), FragmentBatch(self.rows[start:stop])


@dataclass(frozen=True)
class FragmentFile:
    """An indexed fragment file, as validated by `open_fragments`."""

    path: Path
    index: Path
    first_chromosome: str

    def query_locus(self, locus: Locus) -> Iterator[FragmentBatch]:
        """Yield the fragments that overlap `locus`, with or without `chr` in the file's names."""
        end = min(locus.end, _MAX_TBI_COORDINATE) if self.index.suffix == ".tbi" else locus.end
        with wrap_read_errors(self.path), self._wrap_index_errors():
            for name in (
                self._list_chromosome_aliases(locus.chromosome) if locus.start < end else ()
            ):
                try:
                    stream = self._create_scanner().scan_query(
                        f"{name}:[{locus.start},{end})", str(self.index), batch_size=_BATCH_ROWS
                    )
                except KeyError:  # The chromosome is not in the index under this name.
                    continue
                yield from _iter_batches(stream)
                return

    def scan_all(self) -> Iterator[FragmentBatch]:
        """Yield all fragments in file order."""
        with wrap_read_errors(self.path):
            yield from _iter_batches(self._create_scanner().scan(batch_size=_BATCH_ROWS))

    @contextmanager
    def _wrap_index_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise _create_index_error(self.path, self.index) from error

    def _create_scanner(self) -> Any:
        from oxbow.core import PyBedScanner

        fields = ["chrom", "start", "end", "name"]
        return PyBedScanner(str(self.path), "bed4", compressed=True, fields=fields)

    def _list_chromosome_aliases(self, chromosome: str) -> list[str]:
        """List the aliases of `chromosome`, likeliest first, as each attempt reads the index."""
        unprefixed = normalise_chromosome(chromosome)
        aliases = dict.fromkeys(
            [chromosome, "chrM" if unprefixed == "MT" else f"chr{unprefixed}", unprefixed]
        )
        is_ucsc = self.first_chromosome.startswith("chr")
        return sorted(aliases, key=lambda name: name.startswith("chr") != is_ucsc)


def _iter_batches(stream: Any) -> Iterator[FragmentBatch]:
    import pyarrow

    for rows in pyarrow.RecordBatchReader.from_stream(stream):
        report_progress()
        yield FragmentBatch(rows)


def open_fragments(path: Path) -> FragmentFile:
    """Validate the fragment file at `path`, and locate its `.tbi` or `.csi` index."""
    with wrap_read_errors(path):
        if path.suffix in (".tbi", ".csi"):
            raise InputError(f"The file is a tabix index. Select the fragment file, {path.stem}.")
        with open_bytes(path) as file:
            first_row = _FRAGMENT_ROW.match(
                next((line for line in file if not line.startswith(b"#")), b"")
            )
        if not first_row:
            raise InputError(
                "The file is not a fragment file. Expected tab-separated rows of chromosome, "
                "start, end and barcode."
            )
        with path.open("rb") as file:
            if not _BGZF_HEADER.match(file.read(14)):
                raise InputError(
                    "The file is not compressed with bgzip, so it cannot be indexed. Use the "
                    "original file from Cell Ranger, or decompress this one and run bgzip, then "
                    "tabix -p bed."
                )
            file.seek(-len(_BGZF_EOF_MARKER), os.SEEK_END)
            if file.read() != _BGZF_EOF_MARKER:
                raise CorruptFileError("missing BGZF end-of-file marker")
        index_paths = (path.with_name(path.name + suffix) for suffix in (".tbi", ".csi"))
        if (
            index_path := next(
                (candidate for candidate in index_paths if candidate.is_file()), None
            )
        ) is None:
            raise InputError(
                f"The file has no index. Put Cell Ranger's {path.name}.tbi in the same directory, "
                f"or create it with: tabix -p bed {path.name}"
            )
        if index_path.suffix == ".tbi" and not _is_index_consistent(index_path, path):
            raise _create_index_error(path, index_path)
        return FragmentFile(path, index_path, first_row[1].decode())


def _is_index_consistent(index_path: Path, path: Path) -> bool:
    """Return whether the last virtual offset in the index points to a BGZF block in `path`.

    The index of another file fails this check, and would otherwise silently miss fragments. An
    index may end with a count of zero, in which case the offset is the preceding 64-bit word.
    """
    try:
        penultimate_word, last_word = np.frombuffer(
            gzip.decompress(index_path.read_bytes())[-16:], "<u8"
        ).tolist()
    except OSError, EOFError, ValueError:
        return False
    with path.open("rb") as file:
        file.seek(min((last_word or penultimate_word) >> 16, path.stat().st_size))
        return bool(_BGZF_HEADER.match(file.read(14)))


def _create_index_error(path: Path, index_path: Path) -> InputError:
    return InputError(
        f"The file is corrupt, or the index {index_path.name} belongs to another file. Download or "
        f"copy both again, or run: tabix -f -p bed {path.name}"
    )


def find_fragment_files(count_files: Iterable[Path]) -> list[Path]:
    """Find the fragment files in the directories of `count_files`.

    For a file in a `*_matrix` directory, also search the parent, as in Cell Ranger's `outs`.
    """
    directories = {
        directory
        for path in count_files
        for directory in path.parents[: 2 if path.parent.name.endswith("_matrix") else 1]
        if directory.is_dir()
    }
    return sorted(
        candidate
        for directory in directories
        for candidate in directory.glob("*")
        if _FRAGMENT_FILE_NAME.fullmatch(candidate.name)
    )
