"""Matching of a fragment file's barcodes to cells, by agreement with the count matrix.

Barcodes alone are ambiguous: all 10x runs use one whitelist and the suffix `-1`, and merging
samples changes prefixes and suffixes. However, a cell's file has a fragment in nearly every peak in
which the cell has a count, whereas the file of another sample or genome build does not.
"""

import re

import numpy as np
import pandas as pd

from moc_gui.data import Array, Groups

_MIN_EXPLAINED_FRACTION = 0.6
"""A sample's file explains nearly all its count entries, and any other at most a few tenths."""
_BARCODE_PATTERN = re.compile(r"(.*?)([ACGTN]{8,})(.*)|(.*#|)(.*)()", re.DOTALL)
"""Splits around a nucleotide sequence, or else after ArchR's `sample#` prefix."""


def split_barcodes(barcodes: Array) -> pd.DataFrame:
    """Split each barcode into the columns `prefix`, `core` and `suffix`."""
    matches = (match for barcode in barcodes if (match := _BARCODE_PATTERN.fullmatch(barcode)))
    rows = [[part for part in match.groups() if part is not None] for match in matches]
    return pd.DataFrame(rows, columns=["prefix", "core", "suffix"], dtype=object)


def match_barcodes(
    barcodes: Array, samples: Groups, count_entries: pd.DataFrame, fragment_hits: pd.DataFrame
) -> tuple[Array, Array]:
    """Find each cell's barcode in one fragment file.

    Parameters
    ----------
    barcodes, samples : (n_cells,)
        Barcode and sample code of each loaded cell.
    count_entries
        Columns `cell` and `peak`: the count matrix's non-zero entries in a subset of the peaks.
    fragment_hits
        Columns `barcode` and `peak`: the file's fragments in the same peaks.

    Returns
    -------
    file_barcodes : (n_cells,)
        The barcode as written in the file, or "" if the file does not cover the cell.
    explained_fractions : (n_cells,)
        Fraction of the count entries of the cell's sample that have a fragment in the file.
    """
    cell_parts = split_barcodes(barcodes).assign(sample=samples)
    cell_parts["batch"] = cell_parts.groupby(["sample", "prefix", "suffix"]).ngroup()
    fragment_hits = fragment_hits.drop_duplicates()
    codes, unique_barcodes = pd.factorize(fragment_hits["barcode"])
    fragment_parts = (
        split_barcodes(unique_barcodes).iloc[codes].assign(peak=fragment_hits["peak"].to_numpy())
    )
    entries = (
        cell_parts[["core", "batch"]]
        .iloc[count_entries["cell"]]
        .assign(peak=count_entries["peak"].to_numpy())
    )
    match_counts = entries.merge(fragment_parts).groupby(["batch", "prefix", "suffix"]).size()
    fractions = match_counts.div(
        entries["batch"].value_counts().rename_axis("batch"), level="batch"
    )
    best_affixes = (
        fractions.rename("fraction")
        .sort_values()
        .reset_index()
        .drop_duplicates("batch", keep="last")
    )
    matched = cell_parts[["batch", "core"]].merge(best_affixes, how="left")
    explained_fractions = matched["fraction"].fillna(0).to_numpy(float)
    file_barcodes = (
        matched["prefix"].astype(object) + matched["core"] + matched["suffix"].astype(object)
    ).to_numpy(object)
    file_barcodes = np.where(explained_fractions >= _MIN_EXPLAINED_FRACTION, file_barcodes, "")
    # A very small sample may have no entry in these peaks. Assign it to this file too if all other
    # cells match the file with unchanged barcodes.
    has_entries = cell_parts["batch"].isin(entries["batch"]).to_numpy()
    if (
        has_entries.any()
        and (file_barcodes == barcodes)[has_entries].all()
        and pd.Index(barcodes).is_unique
    ):
        return barcodes, np.maximum(explained_fractions, _MIN_EXPLAINED_FRACTION)
    return file_barcodes, explained_fractions
