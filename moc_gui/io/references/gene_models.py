"""Gene models from GTF, GFF3 and UCSC tables, and TSS ranges from Cell Ranger ARC output."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

import h5py
import numpy as np
import pandas as pd

from moc_gui.data import Regions
from moc_gui.data.genes import GeneModels, strip_id_version
from moc_gui.data.intervals import PEAK_PATTERN
from moc_gui.io.files import normalise_file_name, open_text, wrap_read_errors
from moc_gui.io.formats.h5ad import get_index_key, list_children
from moc_gui.io.formats.hdf5 import read_strings
from moc_gui.runtime.errors import InputError

type _RecordType = Literal["gene", "transcript", "exon"]
_STRANDS = {"+": 1, "-": -1}
_GFF_ROW = re.compile(r"([^\t]*\t){3}[\d.eE+]+\t[\d.eE+]+\t[^\t]*\t[-+.?]\t[^\t]*\t")
_UCSC_ROW = re.compile(r"\t[-+](\t\d+){5}\t")
_ATTRIBUTE_PATTERNS = {
    key: re.compile(rf'(?:^"?|; *){key}[ =]"*([^";]+)')
    for key in ("gene_name", "gene_symbol", "gene", "Name", "gene_id", "ID", "Parent")
}
_MAX_HEADER_LINES = 10_000
"""A GFF3 header may have a line for every scaffold."""


class _Record(NamedTuple):
    """A gene, transcript or exon, with 0-based, half-open coordinates."""

    name: str
    id: str
    chromosome: str
    strand: int
    start: int
    end: int
    record_type: _RecordType


def read_gene_models(path: Path) -> GeneModels:
    """Read gene models from a GTF or GFF3 file, or a UCSC table such as refGene or refFlat."""
    with wrap_read_errors(path):
        if not (records := list(_iter_records(path, with_exons=True))):
            raise InputError(
                "The file contains no gene records. Use a tab-separated GTF or GFF3 file, or a "
                "UCSC table such as refGene.txt.gz."
            )
        return _build_gene_models(records)


def read_symbols_by_id(path: Path) -> dict[str, str]:
    """Read the symbol of each gene ID, without its version, from a GTF or GFF3 file."""
    with wrap_read_errors(path):
        records = _iter_records(path, with_exons=False)
        return {strip_id_version(record.id): record.name for record in records}


def read_all_tss(path: Path) -> tuple[list[str], Regions] | None:
    """Read the gene name and 1-based transcription start site (TSS) of each gene record.

    Transcripts are used if there are no gene records. Return None if there are neither.
    """
    records = list(_iter_records(path, with_exons=False))
    if not (records := [record for record in records if record.record_type == "gene"] or records):
        return None
    starts = np.array([record.end if record.strand < 0 else record.start + 1 for record in records])
    chromosomes = tuple(record.chromosome for record in records)
    return [record.name for record in records], Regions(chromosomes, starts, starts)


def _iter_records(path: Path, *, with_exons: bool) -> Iterator[_Record]:
    """Yield the records in `path`, detecting the format from the first recognised row."""
    with open_text(path) as file:
        for line in islice(file, _MAX_HEADER_LINES):
            for matches_format, parse_rows in (
                (_GFF_ROW.match, _parse_gff_rows),
                (_UCSC_ROW.search, _parse_ucsc_rows),
            ):
                if matches_format(line):
                    yield from parse_rows(_iter_rows(chain([line], file)), with_exons)
                    return


def _iter_rows(lines: Iterable[str]) -> Iterator[list[str]]:
    for line in lines:
        if line.startswith("##FASTA"):
            return
        if not line.startswith("#") and line.strip():
            yield line.rstrip("\r\n").split("\t")


def _get_attribute(attributes: str, *keys: str) -> str:
    return next(
        (
            match[1].strip()
            for key in keys
            if (match := _ATTRIBUTE_PATTERNS[key].search(attributes))
        ),
        "",
    )


def _parse_coordinate(string: str) -> int:
    """Parse an integer that may be in scientific notation, as R writes 100000 as `1e+05`."""
    if not (number := float(string)).is_integer():
        raise InputError(
            f"Genomic coordinate “{string}” is not an integer. Remove any thousands separators."
        )
    return int(number)


def _parse_gff_rows(rows: Iterable[list[str]], with_exons: bool) -> Iterator[_Record]:
    """Parse GTF rows, which name their gene, or GFF3 rows, which name an earlier parent row."""
    genes_by_id: dict[str, tuple[str, str]] = {}
    for row in rows:
        if len(row) < 9:
            raise InputError(f"Row “{' '.join(row)[:60]}” has {len(row)} columns; expected 9.")
        is_exon, attributes = row[2] == "exon", row[8].strip()
        if not (with_exons if is_exon else row[2].endswith(("gene", "transcript", "RNA"))):
            continue
        parent_id = _get_attribute(attributes, "Parent").partition(",")[0] if genes_by_id else ""
        if (gene := genes_by_id.get(parent_id)) is None:
            fallback_keys = ("gene_id",) if is_exon else ("Name", "gene_id", "ID")
            name = unquote(
                _get_attribute(attributes, "gene_name", "gene_symbol", "gene", *fallback_keys)
            )
            gene = name, strip_id_version(_get_attribute(attributes, "gene_id") or name)
        if not is_exon and (record_id := _get_attribute(attributes, "ID")):
            genes_by_id[record_id] = gene
        if gene[0]:
            locus = (
                row[0],
                _STRANDS.get(row[6], 1),
                _parse_coordinate(row[3]) - 1,
                _parse_coordinate(row[4]),
            )
            is_gene = row[2].endswith("gene")
            record_type: _RecordType = "exon" if is_exon else "gene" if is_gene else "transcript"
            yield _Record(gene[0], gene[1], *locus, record_type)


def _parse_ucsc_rows(rows: Iterable[list[str]], with_exons: bool) -> Iterator[_Record]:
    """Parse genePred rows, with a leading bin (refGene) or gene name (refFlat) if present."""
    for full_row in rows:
        leading_field, row = (
            ("", full_row) if full_row[2] in _STRANDS else (full_row[0], full_row[1:])
        )
        name = row[11] if len(row) >= 12 and row[10].isdigit() else ""
        name = name or (leading_field if leading_field and not leading_field.isdigit() else row[0])
        gene = name, name, row[1], _STRANDS[row[2]]
        yield _Record(*gene, int(row[3]), int(row[4]), "transcript")
        if with_exons:
            starts, ends = (map(int, field.strip('",').split(",")) for field in row[8:10])
            yield from (_Record(*gene, *exon, "exon") for exon in zip(starts, ends, strict=True))


def _build_gene_models(records: list[_Record]) -> GeneModels:
    """Merge `records` into one model per gene name.

    If a name occurs at several loci, prefer primary chromosomes to scaffolds, and then the locus
    with the most records.
    """
    table = pd.DataFrame(records).assign(is_exon=lambda frame: frame["record_type"] == "exon")
    table = table.sort_values(["name", "chromosome", "strand", "start"])
    group_ids = table.groupby(["name", "chromosome", "strand"], sort=False).ngroup()
    previous_end = table["end"].groupby(group_ids).cummax().groupby(group_ids).shift()
    # A gap between exons does not start a new gene copy; only a gene or transcript record does.
    table["copy"] = (
        previous_end.isna() | (table["start"] > previous_end) & _flag_body_starts(table)
    ).cumsum()
    copies = table.groupby("copy").agg(
        name=("name", "first"),
        id=("id", "first"),
        chromosome=("chromosome", "first"),
        strand=("strand", "first"),
        start=("start", "min"),
        end=("end", "max"),
        record_count=("end", "size"),
    )
    copies["is_scaffold"] = copies["chromosome"].str.contains(r"[_.]")
    ranked_copies = copies.sort_values(
        ["is_scaffold", "record_count"], ascending=[True, False], kind="stable"
    )
    genes = ranked_copies.drop_duplicates("name").sort_index()
    table["gene"] = genes.index.get_indexer(table["copy"])
    exons = table.loc[table["is_exon"] & (table["gene"] >= 0), ["gene", "start", "end"]]
    bodies = pd.concat([genes.assign(gene=range(len(genes))), table[~table["is_exon"]]])
    bodies["tss"] = np.where(bodies["strand"] < 0, bodies["end"] - 1, bodies["start"])
    promoters = bodies.loc[bodies["gene"] >= 0, ["gene", "tss"]].drop_duplicates()
    return GeneModels(
        genes["name"].to_numpy(object),
        genes["id"].to_numpy(object),
        Regions(tuple(genes["chromosome"]), genes["start"].to_numpy(), genes["end"].to_numpy()),
        genes["strand"].to_numpy(),
        exons.drop_duplicates().to_numpy(np.int64),
        promoters.sort_values(["gene", "tss"]).to_numpy(np.int64),
    )


def _flag_body_starts(table: pd.DataFrame) -> pd.Series:
    """Flag the records that start at the same coordinate as a gene or transcript record."""
    return ~table.groupby(["name", "chromosome", "start"])["is_exon"].transform("all")


def read_gene_starts(files: Iterable[Path]) -> GeneModels | None:
    """Read TSS ranges from the first of the input `files` that has them, or return None.

    Cell Ranger ARC records the range in which each gene's transcripts start, without a strand.
    """
    for path in files:
        with wrap_read_errors(path):
            records = [
                _Record(
                    name,
                    strip_id_version(gene_id),
                    locus[1],
                    0,
                    int(locus[2]),
                    int(locus[3]),
                    "gene",
                )
                for gene_id, name, interval in _read_feature_intervals(path)
                if (locus := PEAK_PATTERN.fullmatch(interval)) and not PEAK_PATTERN.fullmatch(name)
            ]
        if records:
            return _build_gene_models(records)
    return None


def _read_feature_intervals(path: Path) -> Iterable[tuple[str, str, str]]:
    """Read each feature's ID, name and interval, in the layout of Cell Ranger or of muon."""
    if normalise_file_name(path).endswith("features.tsv"):
        with open_text(path) as file:
            rows = [row for row in _iter_rows(file) if len(row) == 6]
        return [(row[0], row[1], "{}:{}-{}".format(*row[3:])) for row in rows]
    if path.is_file() and h5py.is_hdf5(path):
        with h5py.File(path) as store:
            for key in ("matrix/features", "mod/rna/var", "var"):
                if not isinstance(group := store.get(key), h5py.Group):
                    continue
                if "interval" in (columns := list_children(group)):
                    index_key = get_index_key(group, default="name")
                    column_keys = "id" if "id" in columns else index_key, index_key, "interval"
                    return list(
                        zip(
                            *(
                                _read_string_column(columns[column_key])
                                for column_key in column_keys
                            ),
                            strict=True,
                        )
                    )
    return []


def _read_string_column(node: h5py.Dataset | h5py.Group) -> Iterable[str]:
    if isinstance(node, h5py.Dataset):
        return read_strings(node)
    from anndata.io import read_elem

    return map(str, read_elem(node))
