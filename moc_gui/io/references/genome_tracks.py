"""Genomic interval files: BED, GTF and Cell Ranger's peak annotation."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from moc_gui.data import Array, Regions
from moc_gui.data.intervals import (
    PEAK_PATTERN,
    find_nearest_sites,
    group_by_chromosome,
    normalise_chromosome,
    parse_regions,
)
from moc_gui.io.delimited import read_rows
from moc_gui.io.files import normalise_file_name, wrap_read_errors
from moc_gui.io.references.gene_models import read_all_tss
from moc_gui.runtime.errors import InputError

_INTEGER = re.compile(r"[0-9]+(\.0)?|[0-9](\.[0-9]+)?[eE]\+?[0-9]{1,2}")
MAX_GENE_DISTANCE_BP = 1_000_000
"""Hardly any enhancer is known to act over a greater distance."""


def _parse_peak_name(row: Sequence[str]) -> str | None:
    """Return the region in `row` as a peak name, from either three fields or one, or None."""
    # R writes 100000 as 1e+05.
    bounds = [f"{float(field):.0f}" for field in row[1:3] if _INTEGER.fullmatch(field)]
    names = ("{}:{}-{}".format(row[0], *bounds) if len(bounds) == 2 else "", row[0])
    return next((name for name in names if PEAK_PATTERN.fullmatch(name)), None)


def read_bed(path: Path) -> Regions:
    """Read the regions of a BED file, skipping any header rows."""
    with wrap_read_errors(path):
        rows = read_rows(path, "\t;, ")
        peak_names = [_parse_peak_name(row) for row in rows]
        numeric_flags = (any(field[:1].isdigit() for field in row[1:3]) for row in rows)
        first_row = next(
            (i for i, is_numeric in enumerate(numeric_flags) if is_numeric or peak_names[i]), None
        )
        if first_row is None:
            raise InputError(
                "The file contains no regions. Expected BED rows of chromosome, start and end."
            )
        if None in peak_names[first_row:]:
            invalid_row = " ".join(rows[peak_names.index(None, first_row)])[:60]
            raise InputError(
                f"Row “{invalid_row}” is not a region. Expected a chromosome, an integer start and "
                "an integer end."
            )
        return parse_regions([name for name in peak_names if name])


def read_blacklist(path: Path, peaks: Array) -> Regions:
    """Read a BED file of blacklisted regions, which must share a chromosome with `peaks`."""
    with wrap_read_errors(path):
        _check_same_chromosomes(parse_regions(peaks), regions := read_bed(path))
        return regions


def write_bed(peaks: Sequence[str], path: Path) -> None:
    """Write `peaks` to `path` as BED, with the peak name in the fourth column."""
    matches = [match for peak in peaks if (match := PEAK_PATTERN.fullmatch(peak))]
    if len(matches) < len(peaks):
        raise InputError(
            f"Cannot write BED: {len(peaks) - len(matches):,} of {len(peaks):,} peak names have no "
            "genomic coordinates."
        )
    lines = ("\t".join([*match.groups(), match[0]]) + "\n" for match in matches)
    path.write_text("".join(lines), encoding="utf-8", newline="\n")


def _check_same_chromosomes(peaks: Regions, regions: Regions) -> None:
    if not group_by_chromosome(peaks).keys() & group_by_chromosome(regions).keys():
        raise InputError(
            f"Its chromosomes (such as “{regions.chromosomes[0]}”) do not match those of the peaks "
            f"(such as “{peaks.chromosomes[0] or 'no coordinates in their names'}”)."
        )


def read_nearest_genes(path: Path, peaks: Array) -> pd.DataFrame:
    """Return a table of `nearest_gene` and the `distance` to its TSS, with a row for each peak.

    `path` is a gene annotation or Cell Ranger's peak annotation. Peaks with no gene within
    `MAX_GENE_DISTANCE_BP` get "" and NaN.
    """
    regions = parse_regions(peaks)
    with wrap_read_errors(path):
        if (tss := read_all_tss(path)) is None:
            if normalise_file_name(path).endswith((".gtf", ".gff", ".gff3")):
                raise InputError("The file has no gene or transcript records.")
            return _blank_distant_genes(_read_peak_annotation(path, regions))
        _check_same_chromosomes(regions, tss[1])
        return tabulate_nearest_genes(regions, *tss)


def tabulate_nearest_genes(
    peaks: Regions, names: Iterable[str], start_sites: Regions
) -> pd.DataFrame:
    """Return the table of `read_nearest_genes`, given the gene name of each of `start_sites`."""
    nearest_indices, distance = find_nearest_sites(peaks, start_sites)
    genes = np.array([*names, ""], object)[nearest_indices]
    return _blank_distant_genes(pd.DataFrame({"nearest_gene": genes, "distance": distance}))


def _blank_distant_genes(table: pd.DataFrame) -> pd.DataFrame:
    table.loc[table["distance"] > MAX_GENE_DISTANCE_BP] = "", np.nan
    return table


def _read_peak_annotation(path: Path, peaks: Regions) -> pd.DataFrame:
    rows = read_rows(path)
    headers = ([name.lower() for name in row] for row in rows[:10])
    header = next((row for row in headers if {"gene", "distance"} <= set(row)), None)
    if header is None:
        raise InputError("The file is neither a GTF file nor Cell Ranger's peak annotation.")
    gene_column, distance_column = header.index("gene"), header.index("distance")
    nearest: dict[tuple[str, int, int], tuple[float, str]] = {}
    for row in rows:
        if (locus := PEAK_PATTERN.fullmatch(_parse_peak_name(row) or "")) and any(
            row[gene_column : gene_column + 1]
        ):
            key = normalise_chromosome(locus[1]), int(locus[2]), int(locus[3])
            for gene, distance in zip(
                row[gene_column].split(";"), row[distance_column].split(";"), strict=True
            ):
                nearest[key] = min((abs(float(distance)), gene), nearest.get(key, (np.inf, "")))
    keys = zip(map(normalise_chromosome, peaks.chromosomes), peaks.starts, peaks.ends, strict=True)
    table = pd.DataFrame(
        [nearest.get(key, (np.nan, "")) for key in keys], columns=["distance", "nearest_gene"]
    )
    if table["distance"].isna().all():
        raise InputError(
            "None of the file's peaks is in the data set. Use the annotation from the same run."
        )
    return table[["nearest_gene", "distance"]]
