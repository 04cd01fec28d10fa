"""Readers of DNA sequence files and motif files, based on Biopython."""

import io
import re
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import numpy as np

from moc_gui.data import Array, Motif, Regions
from moc_gui.data.intervals import group_by_chromosome, normalise_chromosome
from moc_gui.io.files import normalise_file_name, open_text, wrap_read_errors
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.progress import iter_cancellable, report_progress

_MAX_MISSING_PEAK_FRACTION = 0.05
"""Scaffold names differ between sources, so a few peaks may be missing from the genome."""
_DEFAULT_SITE_COUNT = 100
"""The number of sites that converts a motif's probabilities to counts, if the file gives none."""
_FASTA_BLOCK_CHARACTERS = 1 << 20
_JASPAR_CORE_QUERY = """
SELECT base_id || '.' || version, name, val FROM matrix JOIN matrix_data USING (id)
WHERE collection = 'CORE'
AND id IN (SELECT id FROM matrix_annotation WHERE tag = 'tax_group' AND val = 'vertebrates')
AND (base_id, version) IN (SELECT base_id, MAX(version) FROM matrix GROUP BY base_id)
ORDER BY id, col, row
"""
"""pyjaspar's `fetch_motifs` makes 10,000 queries for the same result, which take seconds."""
_MATRIX_ROWS = r"(?P<rows>(?:(?:[ \t]*+[-+.\deE]++){4}[ \t]*+(?:\n|\Z))++)"
_MEME_MOTIF = re.compile(
    r"(?m)^MOTIF +(?P<id>\S+)(?: +(?!width)(?P<name>\S+))?.*\n(?:(?!MOTIF ).*\n)*?"
    r"letter-probability matrix:(?:.*nsites= *(?P<sites>[\d.]+))?.*\n+" + _MATRIX_ROWS
)
_HOMER_MOTIF = re.compile(r"(?m)^>(?P<title>.*)\n" + _MATRIX_ROWS)


def _iter_records(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the name and the sliceable sequence of each record in a FASTA or `.2bit` file."""
    if normalise_file_name(path).endswith(".2bit"):
        from Bio import SeqIO  # Slow to import.

        with path.open("rb") as binary_file:
            for record in SeqIO.parse(binary_file, "twobit"):
                yield record.id, record.seq
        return
    with open_text(path) as file:
        yield from _iter_fasta_records(file)


def _iter_fasta_records(file: IO[str]) -> Iterator[tuple[str, str]]:
    """Parse FASTA in blocks of lines, several times faster than Biopython does line by line."""
    name, pieces = None, []
    while block := file.read(_FASTA_BLOCK_CHARACTERS) + file.readline():
        report_progress()
        continuation, *records = f"\n{block}".split("\n>")
        pieces.append("".join(continuation.split()))
        for record in records:
            if name is not None:
                yield name, "".join(pieces)
            title, _, lines = record.partition("\n")
            name, pieces = title.rstrip().partition(" ")[0], ["".join(lines.split())]
    if name is not None:
        yield name, "".join(pieces)


def read_sequences(path: Path) -> list[str]:
    """Read all DNA sequences from a FASTA or `.2bit` file."""
    with wrap_read_errors(path):
        sequences = [str(sequence) for _, sequence in _iter_records(path)]
        if not any(sequences):
            raise InputError(
                "The file contains no FASTA sequences. A BED file also requires a genome."
            )
        text = "".join(sequences).upper()
        if 2 * sum(map(text.count, "ACGT")) <= len(text) - text.count("N"):
            raise InputError("The sequences are not DNA, or consist only of N.")
        return sequences


def extract_peak_sequences(path: Path, peaks: Regions) -> list[str]:
    """Extract the sequence of each of `peaks` from the genome at `path`.

    Peaks on scaffolds that the genome lacks get an empty string, up to a fraction of
    `_MAX_MISSING_PEAK_FRACTION`.
    """
    sequences, pending_peaks = [""] * len(peaks.starts), group_by_chromosome(peaks)
    if not pending_peaks:
        raise InputError("Cannot extract sequences: the peak names have no genomic coordinates.")
    with wrap_read_errors(path):
        for name, chromosome in _iter_records(path):
            for index in iter_cancellable(pending_peaks.pop(normalise_chromosome(name), ())):
                start, end = int(peaks.starts[index]), int(peaks.ends[index])
                if start >= len(chromosome):
                    raise InputError(
                        f"The genome does not match the peaks: a peak starts at {name}:{start:,}, "
                        f"beyond the chromosome's length of {len(chromosome):,}. Use the assembly "
                        "that the peaks were called on."
                    )
                sequences[index] = str(chromosome[start:end])
            if not pending_peaks:
                break
        if (missing_count := sequences.count("")) > _MAX_MISSING_PEAK_FRACTION * len(sequences):
            example = peaks.chromosomes[sequences.index("")]
            raise InputError(
                "The genome does not match the peaks: it lacks the chromosomes of "
                f"{missing_count:,} peaks, such as “{example}”."
            )
    return sequences


def read_motifs(path: Path | None) -> tuple[Motif, ...]:
    """Read a JASPAR, MEME, HOMER or TRANSFAC file, or JASPAR CORE vertebrates if `path` is None."""
    if path is None:
        return _load_jaspar_core()
    from Bio.motifs import parse  # Slow to import.

    with wrap_read_errors(path):
        with open_text(path) as file:
            content = file.read()
        # Biopython rounds MEME's probabilities to counts, and misreads HOMER's rows as bases.
        if not (motifs := tuple(_parse_position_major_motifs(content))):
            file_format = "jaspar" if re.search("(?m)^>", content) else "transfac"
            motifs = tuple(
                _convert_motif(record)
                for record in parse(io.StringIO(content), file_format)
                if record.counts
            )
        if not motifs:
            raise InputError(
                "The file contains no motifs in JASPAR, MEME, HOMER or TRANSFAC format."
            )
        return motifs


def _parse_position_major_motifs(content: str) -> Iterator[Motif]:
    """Parse the motifs that have one row of four values per position, as in MEME and HOMER."""
    for match in _MEME_MOTIF.finditer(content):
        site_count = float(match["sites"] or 0)
        counts = _parse_matrix(match["rows"]) * (
            site_count if site_count > 1 else _DEFAULT_SITE_COUNT
        )
        yield Motif(match["id"], match["name"] or match["id"], counts)
    for match in _HOMER_MOTIF.finditer(content):
        values, (motif_id, *title_fields) = _parse_matrix(match["rows"]), match["title"].split("\t")
        are_probabilities = np.allclose(values.sum(axis=1), 1, atol=0.02)
        # Four rows of counts are a JASPAR matrix, with one row per base.
        if are_probabilities or len(values) != 4:
            name = title_fields[0].partition("/")[0] if title_fields else motif_id
            yield Motif(motif_id, name, values * (_DEFAULT_SITE_COUNT if are_probabilities else 1))


def _parse_matrix(string: str) -> Array:
    values = np.array(string.split(), np.float64).reshape(-1, 4)
    if (values < 0).any():
        raise InputError(
            "The motif matrices have negative values, so they are scores. Use counts or "
            "probabilities."
        )
    return values


@cache
def _load_jaspar_core() -> tuple[Motif, ...]:
    from pyjaspar import jaspardb  # Slow to import.

    # A fixed release keeps results reproducible when pyjaspar adds a newer one.
    with closing(jaspardb(release="JASPAR2026").conn) as connection:
        return tuple(
            Motif(motif_id, name, np.reshape([row[2] for row in rows], (-1, 4)))
            for (motif_id, name), rows in groupby(
                connection.execute(_JASPAR_CORE_QUERY), lambda row: row[:2]
            )
        )


def _convert_motif(record: Any) -> Motif:
    report_progress()
    counts = np.array([record.counts[base] for base in "ACGT"], np.float64).T
    if counts.sum(axis=1).max() < 1.5:
        counts *= _DEFAULT_SITE_COUNT
    name = record.name or (record.get("ID", "") if isinstance(record, dict) else "")
    return Motif(str(getattr(record, "matrix_id", None) or name), str(name), counts)
