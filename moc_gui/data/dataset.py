"""The loaded dataset and the description of its source files."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from moc_gui.data.arrays import MODALITIES, Array, Indices, Mask, Modality, Orientation, Points
from moc_gui.data.auxiliary import AuxiliaryCounts, AuxiliaryType
from moc_gui.data.counts import Counts
from moc_gui.data.per_cell import Column
from moc_gui.runtime.errors import NotApplicableError

type Scale = Literal["counts", "recovered", "normalised", "logged"]
"""The scale of a file's values: counts, values from which counts were recovered, or neither."""


@dataclass(frozen=True)
class Source:
    """The input paths, and the user's overrides of what the readers would infer."""

    paths: tuple[Path, ...] = ()
    rna: tuple[Path, ...] = ()
    atac: tuple[Path, ...] = ()
    rna_layer: str | None = None
    atac_layer: str | None = None
    cells_in: Orientation | None = None
    keep_droplets: bool = False
    demo: bool = False
    read_before: tuple[Path, ...] = ()
    """The files that a project was created from, in the reading order that fixed its cell order."""
    keep_values: bool = False
    keep_features: bool = False
    match_symbols: bool = False
    keep_non_genes: bool = False
    keep_zeros: bool = False
    gene_annotation: Path | None = None
    """A GTF or GFF3 file that has the symbols of genes that are named by their ids."""
    in_memory: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    """AnnData and MuData objects, which a project file cannot reference."""

    OPTIONS: ClassVar = (
        "rna_layer", "atac_layer", "cells_in", "keep_droplets", "keep_values", "keep_features",
        "match_symbols", "keep_non_genes", "keep_zeros", "gene_annotation", "demo",
    )  # fmt: skip
    """The fields other than the inputs. Each name is also a CLI flag and an `open_data` keyword."""

    @property
    def all_paths(self) -> tuple[Path, ...]:
        return (*self.paths, *self.rna, *self.atac)

    def with_paths(self, transform: Callable[[Path], Path]) -> Self:
        """Return a copy with `transform` applied to each of `paths`, `rna` and `atac`."""
        paths, rna, atac = (
            tuple(map(transform, group)) for group in (self.paths, self.rna, self.atac)
        )
        return replace(self, paths=paths, rna=rna, atac=atac)

    def with_absolute_paths(self) -> Self:
        source = replace(
            self, gene_annotation=self.gene_annotation and self.gene_annotation.absolute()
        )
        return source.with_paths(lambda path: Path(os.path.normpath(path.absolute())))


@dataclass(frozen=True, eq=False)
class ModalityData:
    """The count matrix and the feature annotations of one modality."""

    counts: Counts
    features: Array
    layer: str = ""
    """The name of the matrix in the input file that `counts` was read from."""
    available_layers: tuple[str, ...] = ()
    """The names of all candidate matrices in the input file."""
    scale: Scale = "counts"
    """If `logged`, then `counts` holds `expm1` of the file's values."""
    ids: Array | None = None
    """Feature identifiers, such as Ensembl IDs, if the file has them as well as symbols."""
    mitochondrial: Mask | None = None
    """The genes that the input file marks as mitochondrial."""
    original: OriginalData | None = None
    auxiliary: Mapping[AuxiliaryType, AuxiliaryCounts] = field(default_factory=dict)
    """The spike-ins, antibodies and hashtags that were sequenced with these features."""

    def select_cells(self, cells: Indices) -> Self:
        return replace(
            self,
            counts=self.counts.select_cells(cells),
            original=self.original and replace(self.original, rows=self.original.rows[cells]),
            auxiliary={key: part.select_cells(cells) for key, part in self.auxiliary.items()},
        )


@dataclass(frozen=True, eq=False)
class OriginalData:
    """A handle on the full contents of an annotated input file, for lossless export."""

    read: Callable[[], Any]
    """Returns a new AnnData or MuData. The modalities of one file share this function."""
    modality_key: str
    barcodes: Array
    """The modality's barcodes, as in the file."""
    rows: Array
    """The index in `barcodes` of each loaded cell."""
    is_unmodified: Callable[[], bool] = lambda: True
    """Returns whether the file is unchanged since it was read."""
    h5ad_path: Path | None = None
    """The file, if it has the current h5ad layout. An export copies from it without loading it."""


@dataclass(frozen=True, eq=False)
class Cells:
    """The identifiers and the imported annotations of the loaded cells."""

    barcodes: Array
    """The barcodes as in the input, which may repeat across samples."""
    ids: Array
    """Unique identifiers: the barcodes, combined with the input's name where they repeat."""
    metadata: Mapping[str, Column] = field(default_factory=dict)
    embeddings: Mapping[str, Points] = field(default_factory=dict)
    """The first two components of each imported embedding, the best suited to display first."""

    def __len__(self) -> int:
        return len(self.barcodes)


@dataclass(frozen=True, eq=False)
class BarcodeRankCurve:
    """Total counts against barcode rank in a raw matrix (a knee plot), at a subset of ranks."""

    name: str
    ranks: Array
    total_counts: Array
    threshold: float
    """The total count from which a barcode is a cell, whatever its profile."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The cells and their counts, with a record of how the input was read."""

    cells: Cells
    rna: ModalityData | None
    atac: ModalityData | None
    notes: tuple[str, ...] = ()
    """Messages on what the readers inferred, changed or excluded."""
    files: Mapping[Path, tuple[Modality, ...]] = field(default_factory=dict)
    """The modalities read from each file. A file of barcodes or feature names has none."""
    cells_in: Orientation | None = None
    """The orientation in which text tables were read, or None if there were none."""
    rank_curves: tuple[BarcodeRankCurve, ...] = ()
    """One curve per raw matrix."""
    n_empty_droplets: int = 0
    """The number of barcodes that cell calling discarded."""
    excluded_files: tuple[Path, ...] = ()
    """Count files that were discovered but not used."""
    dropped_features: bool = False
    """Whether rows or columns that are neither genes nor cells were removed."""
    matched_by_id: bool = False
    """Whether samples were merged on gene IDs, where symbols would have matched differently."""
    separated_non_genes: bool = False
    """Whether features that the files list as genes were moved to `ModalityData.auxiliary`."""
    dropped_unmeasured: bool = False
    """Whether features were removed because some samples within a file did not measure them."""
    colours: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The `#rrggbb` colours of the input files, by labelling and then by group."""

    def __getitem__(self, modality: Modality) -> ModalityData:
        modality_data = self.rna if modality == "rna" else self.atac
        if modality_data is None:
            raise NotApplicableError(
                f"This analysis needs {modality.upper()} counts, but the dataset has none. "
                "Open the RNA and ATAC files of the same cells together."
            )
        return modality_data

    @property
    def modalities(self) -> tuple[Modality, ...]:
        return tuple(modality for modality in MODALITIES if getattr(self, modality) is not None)


@dataclass(frozen=True)
class Feature:
    """One gene or peak, identified by its modality and column index."""

    modality: Modality
    index: int
    name: str
