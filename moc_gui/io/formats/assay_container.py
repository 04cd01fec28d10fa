"""The common model of AnnData, MuData, loom, Seurat and SingleCellExperiment: assays with layers.

Each format's reader only describes a file as an `AssayContainer`. This module selects the matrices
to read from it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from moc_gui.data import MODALITIES, Array, OriginalData, Points, Source
from moc_gui.io.barcodes import are_random_sequences
from moc_gui.io.column_types import convert_columns
from moc_gui.io.features import Features, parse_modality
from moc_gui.io.files import NoCountsError
from moc_gui.io.formats.count_table import CountTable, take_column_rows, take_embedding_rows
from moc_gui.io.formats.layers import (
    Layer,
    add_splice_total_layer,
    find_named_features,
    select_layer,
)
from moc_gui.io.formats.orientation import score_cell_names
from moc_gui.runtime.errors import InputError

_HEX_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")


@dataclass(frozen=True, eq=False)
class CellAnnotations:
    """The cell annotations stored in a file, under AnnData's names."""

    obs: pd.DataFrame
    obsm: Mapping[str, Any] = field(default_factory=dict)
    """Arrays with one row per cell, which may still be on disk."""
    uns: Mapping[str, Any] = field(default_factory=dict)
    """Unstructured data, including at least scanpy's `COLUMN_colors` entries."""

    @property
    def barcodes(self) -> Array:
        return self.obs.index.astype(str).to_numpy(object)

    def get_embeddings(self) -> dict[str, Points]:
        """Return the first two dimensions of each embedding in `obsm`, NaN for missing cells.

        An embedding has scanpy's key prefix `X_`, or else has two or three columns.
        """
        embeddings = {
            key.removeprefix("X_"): np.asarray(values[:, :2], np.float32)
            for key, values in self.obsm.items()
            if len(values.shape) == 2
            and values.dtype.kind in "fiu"
            and values.shape[0] == len(self.obs)
            and 2 <= values.shape[1] <= (np.inf if key.startswith("X_") else 3)
        }
        is_finite = {
            name: np.isfinite(embedding).all(axis=1, keepdims=True)
            for name, embedding in embeddings.items()
        }
        return {
            name: np.where(is_finite[name], embedding, np.nan)
            for name, embedding in embeddings.items()
            if is_finite[name].any()
        }

    def get_colours(self) -> dict[str, dict[str, str]]:
        """Return the hex colour of each category, for the columns that have colours in `uns`."""
        return {
            str(name): {
                str(group): match[0].lower()
                for group, colour in zip(column.cat.categories, colours, strict=False)
                if (match := _HEX_COLOUR.match(str(colour)))
            }
            for name, column in self.obs.select_dtypes("category").items()
            if (colours := self.uns.get(f"{name}_colors")) is not None
        }


@dataclass(frozen=True, eq=False)
class Assay:
    """Alternative matrices of one modality, with the annotations of their cells."""

    cell_annotations: CellAnnotations
    layers: Mapping[str, Layer]
    """The matrices by name, with the main matrix first."""
    empty_message: str = "It holds no counts: it has no matrix at all."
    """The error message to use if `layers` is empty."""


@dataclass(frozen=True, eq=False)
class AssayContainer:
    """The assays of a file, and any cell annotations that they share."""

    assays: Mapping[str, Assay]
    """The assays by name. Formats with a single assay use the empty name."""
    shared_annotations: CellAnnotations | None = None

    def list_annotations(self) -> list[CellAnnotations]:
        return [
            *filter(None, [self.shared_annotations]),
            *(assay.cell_annotations for assay in self.assays.values()),
        ]


class _MatrixLocation(NamedTuple):
    assay: str
    layer: str


def read_container(
    container: AssayContainer, path: Path, source: Source, read_original: Callable[[], Any]
) -> list[CountTable]:
    """Read the RNA and ATAC assays of `container`, whatever their names.

    `read_original` returns the complete AnnData or MuData, and is called only for an export.
    """
    assays = {
        name: replace(assay, layers=add_splice_total_layer(assay.layers))
        for name, assay in container.assays.items()
    }
    container = replace(container, assays=assays)
    for name, assay in container.assays.items():
        if not assay.layers and (parse_modality(name) in MODALITIES or len(container.assays) == 1):
            raise NoCountsError(assay.empty_message)
    feature_modalities = {
        name: _get_typed_features(name, next(iter(assay.layers.values()))).infer_modalities()
        for name, assay in container.assays.items()
        if assay.layers
    }
    tables: dict[str, CountTable] = {}
    for modality in MODALITIES:
        feature_counts = {
            name: np.sum(inferred == modality)
            for name, inferred in feature_modalities.items()
            if modality in inferred
        }
        ranked_assays = sorted(
            feature_counts,
            key=lambda name: (parse_modality(name) != modality, -feature_counts[name]),
        )
        if not ranked_assays or ranked_assays[0] in tables:
            continue
        locations = _list_matrix_locations(container, ranked_assays)
        label = _select_matrix(
            container,
            locations,
            _get_requested_layer(source, path, feature_modalities[ranked_assays[0]]),
        )
        table = _read_table(container, location := locations[label], path, read_original)
        table = replace(table, layer=label, layers=tuple(locations))
        description = f"“{location.layer}”" + f" of “{location.assay}”" * bool(location.assay)
        note = f"Read {description} in {path.name}."
        tables[location.assay] = table.with_note(note) if len(locations) > 1 else table
    if not tables:
        names = ", ".join(filter(None, container.assays))
        raise NoCountsError(
            f"It holds no counts of genes or peaks{f', only {names}' * bool(names)}."
        )
    first, *others = tables.values()
    for name in sorted(container.assays.keys() - tables.keys()):
        first = first.with_note(f"Left out modality “{name}”.")
    return [first, *others]


def _get_typed_features(assay_name: str, layer: Layer) -> Features:
    """Return the features of `layer`, with `assay_name` as their type if they have none."""
    if layer.features.types is None and parse_modality(assay_name):
        return replace(layer.features, types=np.full(len(layer.var), assay_name, dtype=object))
    return layer.features


def _list_matrix_locations(
    container: AssayContainer, ranked_assays: list[str]
) -> dict[str, _MatrixLocation]:
    """Map a label to each selectable matrix: `layer` in the first assay, else `assay:layer`."""
    return {
        layer if name == ranked_assays[0] else f"{name}:{layer}": _MatrixLocation(name, layer)
        for name in ranked_assays
        for layer in container.assays[name].layers
    }


def _get_requested_layer(source: Source, path: Path, feature_modalities: Array) -> str | None:
    """Return the layer that `source` requests for an assay, which may have both modalities."""
    requested_modalities = [
        modality for modality in MODALITIES if path in getattr(source, modality)
    ]
    modalities = (
        requested_modalities
        if len(requested_modalities) == 1
        else [modality for modality in MODALITIES if modality in feature_modalities]
    )
    return next(
        filter(None, (getattr(source, f"{modality}_layer") for modality in modalities)), None
    )


def _select_matrix(
    container: AssayContainer, locations: dict[str, _MatrixLocation], requested: str | None
) -> str:
    """Return the label of the matrix to read.

    `requested` is a matrix label, a layer name without its prefix, an assay name, or None.
    """
    for label in (requested, f"layers/{requested}"):
        if label in locations:
            return label
    assays = [location.assay for location in locations.values()]
    if requested and requested not in assays:
        raise InputError(
            f"The input has no matrix “{requested}”. Available matrices: {', '.join(locations)}."
        )
    assay = requested or assays[0]
    selected = _MatrixLocation(assay, select_layer(container.assays[assay].layers))
    return next(label for label, location in locations.items() if location == selected)


def _read_table(
    container: AssayContainer,
    location: _MatrixLocation,
    path: Path,
    read_original: Callable[[], Any],
) -> CountTable:
    assay = container.assays[location.assay]
    layer, barcodes = assay.layers[location.layer], assay.cell_annotations.barcodes
    if _is_transposed(barcodes, layer.features.names):
        return _read_transposed_table(layer, assay.cell_annotations, path)
    metadata, colours = (
        convert_columns(assay.cell_annotations.obs),
        assay.cell_annotations.get_colours(),
    )
    embeddings = {
        f"{location.assay} {name}".strip(): embedding
        for name, embedding in assay.cell_annotations.get_embeddings().items()
    }
    if (shared := container.shared_annotations) and shared.obs.index.is_unique:
        rows = pd.Index(shared.barcodes).get_indexer(barcodes)
        metadata |= {
            name: take_column_rows(column, rows)
            for name, column in convert_columns(shared.obs).items()
        }
        shared_embeddings = {
            name: take_embedding_rows(embedding, rows)
            for name, embedding in shared.get_embeddings().items()
        }
        embeddings, colours = shared_embeddings | embeddings, colours | shared.get_colours()
    original = OriginalData(read_original, location.assay, barcodes, np.arange(len(barcodes)))
    counts, features = layer.matrix.read(), _get_typed_features(location.assay, layer)
    table = CountTable(
        path, counts, barcodes, features, metadata, embeddings, colours, original=original
    )
    if named_features := find_named_features(layer, next(iter(assay.layers.values()))):
        table = replace(table, features=named_features).with_note(
            f"“{location.layer}” in {path.name} has no gene symbols, so it took the main matrix's."
        )
    widest_layer = max(assay.layers, key=lambda name: len(assay.layers[name].var))
    if (max_feature_count := len(assay.layers[widest_layer].var)) > len(features):
        table = table.with_note(
            f"“{location.layer}” in {path.name} has {len(features):,} features, "
            f"and “{widest_layer}” has {max_feature_count:,}."
        )
    return table


def _is_transposed(obs_names: Array, var_names: Array) -> bool:
    """Return whether the names clearly contradict the orientation that the format defines."""
    if not (len(obs_names) and len(var_names)) or score_cell_names(var_names) < 2:
        return False
    obs_score = score_cell_names(obs_names)
    return obs_score < 0 or (obs_score == 0 and are_random_sequences(var_names))


def _read_transposed_table(layer: Layer, genes: CellAnnotations, path: Path) -> CountTable:
    counts, barcodes = layer.matrix.read().transpose(), CellAnnotations(layer.var).barcodes
    features = Features.from_frame(genes.barcodes, genes.obs)
    return CountTable(path, counts, barcodes, features, convert_columns(layer.var)).with_note(
        f"{path.name} has cells, such as “{barcodes[0]}”, where genes belong. It was transposed."
    )
