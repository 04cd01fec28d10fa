"""Removal of summary and metadata rows and columns, which are neither genes nor cells."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from moc_gui.data import Array, Mask, match_names
from moc_gui.io.column_types import convert_columns
from moc_gui.io.formats.count_table import CountTable

_MAX_ANNOTATIONS = 100
_MAX_OUTLIER_FRACTION = 0.1
_FREE_TEXT_PATTERNS = re.compile(r".*[a-z].*[ =].*"), re.compile(r"[a-z][a-z_.]{3,}")
"""Gene names of some species match these too, but then the matches are frequent."""
_SEQUENCE = re.compile("[ACGT]{8}")
_NON_GENE_COUNTER = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual"
    r"|not_aligned|alignment_not_unique|.*[|.]pAbO"
)
"""HTSeq's and STAR's counters of unassigned reads, and BD Rhapsody's antibodies."""
_CELL_METADATA_NAME = re.compile(
    r"(?i)(grand )?totals?|sum|n(count|feature|umi|gene)s?([_.].*)?"
    r"|(n|total|pct|percent)[_.][a-z].*|(umap|t-?sne)_?\d|pca?_\d+"
    r"|(.*[_.])?(clusters?|batch|sample|patient|donor)([_.].*)?"
    r"|age|sex|plate|well|time(point)?|cell.?type|condition|replicate"
)
_GENE_METADATA_NAME = re.compile(
    r"(?i)(grand )?totals?|sum|mean|(\w+[_. ]?)?(length|width)|start|end|gc([_. ]?content)?"
    r"|chr(om(osome)?)?|strand|entrez.*|gene.?id"
)


def remove_non_count_entries(table: CountTable, *, is_spreadsheet: bool) -> CountTable:
    """Move the features of `table` that are not genes into the cell metadata.

    If `is_spreadsheet`, the table may have been edited manually, so also detect annotations at
    either end of both axes. Entries that are not cells are dropped.
    """
    names = table.features.names
    is_non_gene = (
        match_names(_NON_GENE_COUNTER, names)
        if _may_have_counters(names)
        else np.zeros(len(names), bool)
    )
    if is_spreadsheet:
        is_non_gene |= _keep_edge_runs(_flag_non_genes(names))
        if (is_non_cell := _keep_edge_runs(_flag_non_cells(table.barcodes))).any():
            name_summary = _format_names(table.barcodes[is_non_cell])
            note = f"Left out the entries that are not cells in {table.path.name}: {name_summary}."
            table = replace(
                table.with_cells(np.flatnonzero(~is_non_cell)), dropped_features=True
            ).with_note(note)
    if not is_non_gene.any() or is_non_gene.all():
        return table
    values = pd.DataFrame(
        table.with_features(is_non_gene).counts[:].toarray(), columns=names[is_non_gene]
    )
    note = (
        f"Read as metadata the entries that are not genes in {table.path.name}: "
        f"{_format_names(names[is_non_gene])}."
    )
    metadata = table.metadata | convert_columns(values)
    return replace(
        table.with_features(~is_non_gene), metadata=metadata, dropped_features=True
    ).with_note(note)


def _may_have_counters(names: Array) -> bool:
    """Prefilter by substring, to avoid a regex match on hundreds of thousands of peaks."""
    joined_names = "\n".join(names)
    return any(word in joined_names for word in ("__", "no_feature", "N_unmapped", "pAbO"))


def _flag_non_genes(names: Array) -> Mask:
    """Flag the `names` that denote cell metadata, or are free text unlike the other names."""
    masks = (match_names(pattern, names) for pattern in _FREE_TEXT_PATTERNS)
    return np.any(
        [
            match_names(_CELL_METADATA_NAME, names),
            *(mask for mask in masks if mask.mean() < _MAX_OUTLIER_FRACTION),
        ],
        0,
    )


def _flag_non_cells(names: Array) -> Mask:
    lacks_sequence = np.array([not _SEQUENCE.search(name) for name in names])
    is_rare = lacks_sequence.mean() < _MAX_OUTLIER_FRACTION
    return match_names(_GENE_METADATA_NAME, names) | (lacks_sequence & is_rare)


def _keep_edge_runs(mask: Mask) -> Mask:
    """Restrict `mask` to its leading and trailing runs, which is where annotations are added."""
    edge_mask = np.logical_and.accumulate(mask) | np.logical_and.accumulate(mask[::-1])[::-1]
    return edge_mask & (edge_mask.sum() <= _MAX_ANNOTATIONS) & (edge_mask.sum() < len(mask))


def _format_names(names: Array) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8:,} more" * (len(names) > 8)
