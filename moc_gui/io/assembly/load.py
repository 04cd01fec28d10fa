"""The entry point for loading: from a `Source` to one `Dataset`."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from moc_gui.data import (
    MODALITIES,
    Array,
    BarcodeRankCurve,
    Cells,
    Column,
    Dataset,
    Groups,
    Labels,
    ModalityData,
    Points,
    Source,
    Values,
)
from moc_gui.io.assembly.cell_calling import call_cells, compute_rank_curve, may_be_raw
from moc_gui.io.assembly.gene_symbols import add_gene_symbols
from moc_gui.io.assembly.matrix_selection import select_matrices
from moc_gui.io.assembly.outer_joins import repair_outer_join
from moc_gui.io.assembly.pairing import SampleTables, pair_tables
from moc_gui.io.assembly.stacking import MATCHED_BY_ID_NOTE, derive_sample_names, stack_tables
from moc_gui.io.barcodes import parse_sample_suffixes
from moc_gui.io.features import make_unique
from moc_gui.io.formats.count_table import CountTable
from moc_gui.io.references.cell_tables import join_table
from moc_gui.io.sample_column import FILE_SAMPLE_COLUMN, SAMPLE_COLUMN, find_sample_column
from moc_gui.methods.qc.filters import flag_mitochondrial_genes
from moc_gui.runtime.errors import InputError

_EMBEDDING_PRIORITY = ("umap", "t-?sne", "draw_graph|fa|phate|mde|spatial", "pca|lsi")
"""Patterns of embedding names, starting with the one that an author most likely used."""
_MAX_PROBED_BARCODES = 5000
"""Enough to tell that a raw matrix of millions of barcodes has one suffix."""
_FIRST_COORDINATE_HEADER = re.compile(r"(?i)(.*(umap|t-?sne).*?)([ _.\-]?)1")


def load_dataset(source: Source) -> Dataset:
    """Load the inputs of `source` into one data set.

    This selects the count matrices, pairs RNA with ATAC by barcode, drops empty droplets, stacks
    the samples, and joins any metadata tables.

    Parameters
    ----------
    source
        The input paths or in-memory objects, and any overrides of the readers' inferences.

    Returns
    -------
    Dataset
        The cells and counts. Its `notes` describe the decisions made while loading.

    Raises
    ------
    InputError
        If an input cannot be read, or the inputs cannot be combined.
    """
    if not (source.all_paths or source.in_memory):
        raise InputError("No input was given. Specify at least one count file or directory.")
    selection = select_matrices(source := source.with_absolute_paths())
    paired = pair_tables(selection.get_tables("rna"), selection.get_tables("atac"), source)
    notes = selection.build_notes() + paired.notes
    called = [_call_sample_cells(sample, source.keep_droplets, notes) for sample in paired.samples]
    samples = [
        sample if source.keep_zeros else _repair_outer_joins(sample, notes) for sample, _ in called
    ]
    merged: SampleTables = {}
    for modality in samples[0]:
        modality_tables = [sample[modality] for sample in samples]
        merged[modality], stack_notes = stack_tables(
            modality_tables, modality, match_symbols=source.match_symbols
        )
        notes += stack_notes
    if len(samples) > 1 and any(
        table.embeddings for sample in samples for table in sample.values()
    ):
        notes.append("Left out the files' embeddings, as each covers only that file's cells.")
    cells = _build_cells(merged, samples, notes)
    for path in selection.metadata_tables:
        joined = join_table(path, cells)
        cells = replace(cells, metadata={**cells.metadata, **joined.columns})
        notes.append(joined.note)
    tables = [table for sample in samples for table in sample.values()]
    rna, atac = (
        _build_modality_data(merged[modality]) if modality in merged else None
        for modality in MODALITIES
    )
    if rna and source.gene_annotation:
        rna = add_gene_symbols(rna, source.gene_annotation, notes)
    return Dataset(
        cells,
        rna,
        atac,
        notes=tuple(dict.fromkeys(notes)),
        files=selection.get_used_files(),
        cells_in=next((table.cells_in for table in tables if table.cells_in), None),
        rank_curves=tuple(curve for _, curve in called if curve),
        n_empty_droplets=sum(len(next(iter(sample.values())).barcodes) for sample in paired.samples)
        - len(cells),
        excluded_files=tuple(path for path in selection.excluded if path.exists()),
        dropped_features=any(table.dropped_features for table in tables),
        matched_by_id=MATCHED_BY_ID_NOTE in notes,
        separated_non_genes=any(table.separated_by_name for table in tables),
        dropped_unmeasured=any(table.has_unmeasured_features for table in tables),
        colours={name: palette for table in tables for name, palette in table.colours.items()},
    )


def _build_modality_data(table: CountTable) -> ModalityData:
    features = table.features
    return ModalityData(
        table.counts, features.names, table.layer, table.layers, table.scale, features.ids,
        features.mitochondrial, table.original, table.auxiliary,
    )  # fmt: skip


def _call_sample_cells(
    sample: SampleTables, keep_droplets: bool, notes: list[str]
) -> tuple[SampleTables, BarcodeRankCurve | None]:
    """Return `sample` without its empty droplets, and its rank curve if it is a raw matrix."""
    table = next(iter(sample.values()))
    if table.embeddings or table.scale == "logged" or not may_be_raw(table.counts):
        return sample, None
    if (curve := compute_rank_curve(table.path.name, table.total_counts)) is None:
        return sample, None
    features = ~flag_mitochondrial_genes(table.features.names, table.features.ids)
    is_cell = call_cells(table.counts, curve.threshold, _find_sample_codes(table), features)
    if is_cell.all():
        return sample, None
    if keep_droplets:
        return sample, curve
    n_deep = np.sum(table.total_counts >= curve.threshold)
    n_shallow = is_cell.sum() - n_deep
    notes.append(
        f"{curve.name} is a raw matrix of {len(is_cell):,} barcodes, mostly empty droplets. Kept "
        f"the {n_deep:,} with at least {curve.threshold:,.0f} counts"
        + f", and {n_shallow:,} shallower ones with the profile of a cell" * bool(n_shallow)
        + "."
    )
    cell_indices = np.flatnonzero(is_cell)
    return {modality: table.with_cells(cell_indices) for modality, table in sample.items()}, curve


def _repair_outer_joins(sample: SampleTables, notes: list[str]) -> SampleTables:
    repaired = dict(sample)
    for modality, table in sample.items():
        if table.scale != "logged" and (codes := _find_sample_codes(*sample.values())).any():
            repaired[modality] = repair_outer_join(table, modality, codes)
            notes += repaired[modality].notes[len(table.notes) :]
    return repaired


def _find_sample_codes(*tables: CountTable) -> Groups:
    """Return the samples within one input, from a column of `tables` or from barcode suffixes."""
    for table in tables:
        if name := find_sample_column(table.metadata):
            return pd.factorize(table.metadata[name].to_labels().codes)[0]
    barcodes = tables[0].barcodes
    probe = barcodes[:: len(barcodes) // _MAX_PROBED_BARCODES + 1]
    if (
        parse_sample_suffixes(probe) is None
        or (suffixes := parse_sample_suffixes(barcodes)) is None
    ):
        return np.zeros(len(barcodes), int)
    return pd.factorize(suffixes)[0]


def _build_cells(merged: SampleTables, samples: list[SampleTables], notes: list[str]) -> Cells:
    first_tables = [next(iter(sample.values())) for sample in samples]
    barcodes = next(iter(merged.values())).barcodes
    metadata: dict[str, Column] = {}
    for table in merged.values():
        metadata |= {
            name: column for name, column in table.metadata.items() if name not in metadata
        }
    input_labels = None
    if len(samples) > 1:
        input_names = np.array(
            derive_sample_names([table.path for table in first_tables]), dtype=object
        )
        input_labels = np.repeat(input_names, [len(table.barcodes) for table in first_tables])
        metadata["input"] = Labels.from_strings(input_labels)
    sample_labels = _get_sample_labels(metadata, len(barcodes), input_labels, notes)
    if (
        fallback_labels := parse_sample_suffixes(barcodes) if input_labels is None else input_labels
    ) is not None:
        sample_labels = np.where(sample_labels == "", fallback_labels, sample_labels)
    if sample_labels.any():
        metadata[SAMPLE_COLUMN] = Labels.from_strings(sample_labels)
    ids = barcodes
    if not pd.Index(barcodes).is_unique:
        tags = sample_labels if input_labels is None else input_labels
        ids = make_unique(np.where(tags == "", barcodes, barcodes + "_" + tags))
    return Cells(barcodes, ids, metadata, _collect_embeddings(merged, metadata))


def _get_sample_labels(
    metadata: dict[str, Column], n_cells: int, input_labels: Array | None, notes: list[str]
) -> Array:
    """Return each cell's sample according to `metadata`, or "" where it has none."""
    sample_column = find_sample_column(metadata)
    if SAMPLE_COLUMN in metadata and sample_column != SAMPLE_COLUMN:
        metadata[FILE_SAMPLE_COLUMN] = metadata.pop(SAMPLE_COLUMN)
        notes.append(f"The column “{SAMPLE_COLUMN}” names cells, not samples.")
    if sample_column is None:
        return np.full(n_cells, "", object)
    sample_labels = metadata[sample_column].to_strings()
    if sample_column != SAMPLE_COLUMN:
        if input_labels is not None and (
            len(set(zip(sample_labels, input_labels, strict=True))) > len(set(sample_labels))
        ):
            # The same label, such as batch 1, denotes a different sample in each file.
            return np.full(n_cells, "", object)
        notes.append(f"Took the samples from the column “{sample_column}”.")
    elif input_labels is not None:
        pairs = pd.DataFrame({"input": input_labels, "sample": sample_labels}).drop_duplicates()
        is_ambiguous = pairs.duplicated("sample", keep=False) & (pairs["sample"] != "")
        undivided_inputs = pairs["input"][is_ambiguous & ~pairs.duplicated("input", keep=False)]
        if len(undivided_inputs):
            metadata[FILE_SAMPLE_COLUMN] = metadata[SAMPLE_COLUMN]
            notes.append(
                f"Several inputs have the same “{SAMPLE_COLUMN}”, so each became a sample. Their "
                f"column is now “{FILE_SAMPLE_COLUMN}”."
            )
            return np.where(pd.Index(input_labels).isin(undivided_inputs), "", sample_labels)
    return sample_labels


def _collect_embeddings(merged: SampleTables, metadata: Mapping[str, Column]) -> dict[str, Points]:
    embeddings: dict[str, Points] = {}
    for modality, table in merged.items():
        for name, embedding in table.embeddings.items():
            is_conflict = name in embeddings and not np.array_equal(
                embeddings[name], embedding, equal_nan=True
            )
            embeddings[f"{modality} {name}" if is_conflict else name] = embedding
    for name, x_column in metadata.items():  # Pairs of columns such as UMAP_1 and UMAP_2.
        y_column = (match := _FIRST_COORDINATE_HEADER.fullmatch(name)) and metadata.get(
            f"{name[:-1]}2"
        )
        if match and isinstance(x_column, Values) and isinstance(y_column, Values):
            embeddings.setdefault(
                match[1].lower(), np.c_[x_column.values, y_column.values].astype(np.float32)
            )

    def get_priority(name: str) -> int:
        return next(
            (
                index
                for index, pattern in enumerate(_EMBEDDING_PRIORITY)
                if re.search(pattern, name.lower())
            ),
            len(_EMBEDDING_PRIORITY),
        )

    return {name: embeddings[name] for name in sorted(embeddings, key=get_priority)}
