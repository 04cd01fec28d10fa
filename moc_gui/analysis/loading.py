"""Loading of a source into a workspace, and a summary of the loaded data."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from moc_gui.analysis.cell_matching import find_changed_columns, match_loaded_cells
from moc_gui.data import (
    Cells,
    Dataset,
    Modality,
    ModalityData,
    Orientation,
    Scale,
    Source,
)
from moc_gui.demo.simulation import simulate_demo
from moc_gui.engine.results import result
from moc_gui.engine.workspace import StepContext, Workspace
from moc_gui.io.assembly.gene_symbols import lacks_symbols
from moc_gui.io.assembly.load import load_dataset
from moc_gui.io.formats.count_table import take_column_rows
from moc_gui.runtime.errors import DataMissingError, InputError, NotApplicableError
from moc_gui.runtime.resource_limits import get_total_memory


def read_source(source: Source) -> Dataset:
    """Read the files of `source`, or simulate the demo data set."""
    get_total_memory()  # Raise on an invalid memory limit here, not as a file's read error.
    return simulate_demo() if source.demo else load_dataset(source)


def open_source(source: Source) -> Workspace:
    """Read `source` and create a workspace with its data set attached."""
    source = source.with_absolute_paths()
    dataset = read_source(source)
    workspace = Workspace(source, dataset.cells, dataset.modalities, reload_dataset)
    workspace.attach_dataset(dataset)
    return workspace


class FingerprintMismatchError(DataMissingError):
    """The project's files exist, but have changed or are now parsed differently."""


def reload_dataset(workspace: Workspace, source: Source | None = None) -> Dataset:
    """Reload a workspace's counts from `source`, by default from its original files.

    Raise `FingerprintMismatchError` if the counts or the metadata differ from the project's.
    """
    source = source or workspace.source
    if not (source.all_paths or source.in_memory or source.demo):
        raise DataMissingError(
            "The project was made from data in memory. Write that data to a file, then locate it."
        )
    matches = (
        candidate
        for candidate in _iter_candidate_datasets(workspace, source)
        if compute_fingerprint(candidate) == workspace.fingerprint
    )
    location = ", ".join(map(str, source.all_paths)) or "the demo"
    if (dataset := next(matches, None)) is None:
        raise FingerprintMismatchError(
            f"The counts in {location} are not those that the project was made from. If these are "
            "its files, read them again (--reread): names and saved clusters are carried over."
        )
    if changed_names := find_changed_columns(workspace.cells, dataset.cells):
        raise FingerprintMismatchError(
            f"The metadata in {location} has changed since the project was saved, in "
            f"“{'”, “'.join(changed_names)}”. Read the files again (--reread): names and saved "
            "clusters are carried over."
        )
    # The files may have moved, so discard the stored overview and let it be recomputed.
    workspace.stored_results = [
        stored for stored in workspace.stored_results if stored.name != get_overview.name
    ]
    return dataset


def _iter_candidate_datasets(workspace: Workspace, source: Source) -> Iterator[Dataset]:
    """Yield the data set as read with current defaults, then as the project recorded it."""
    first_error = None
    try:
        yield read_source(source)
    except InputError as error:
        first_error = error
    overviews = (
        entry.value for entry in workspace.stored_results if entry.name == get_overview.name
    )
    layers: dict[str, Any] = {
        f"{summary.modality}_layer": summary.layer
        for overview in overviews
        for summary in overview.summaries
        if summary.layer
    }
    # Earlier releases inferred less. Each source switches off more of the inferences.
    unrepaired_source = replace(source, keep_droplets=True, keep_non_genes=True, keep_zeros=True)
    literal_source = replace(
        unrepaired_source, keep_values=True, keep_features=True, match_symbols=True, **layers
    )
    with suppress(InputError):
        yield _select_cells(read_source(unrepaired_source), workspace.cells)
    try:
        dataset = _select_cells(read_source(literal_source), workspace.cells)
    except InputError as error:
        if first_error:
            raise DataMissingError(
                f"The project's counts are not available. {first_error}"
            ) from error
        return
    workspace.source = replace(workspace.source, **layers)
    yield dataset
    if dataset.rna and dataset.rna.ids is not None:
        yield replace(dataset, rna=replace(dataset.rna, features=dataset.rna.ids))


def _select_cells(dataset: Dataset, cells: Cells) -> Dataset:
    """Subset `dataset` to `cells`, or return it unchanged if any of them is missing."""
    rows = match_loaded_cells(cells, dataset.cells)
    if np.array_equal(dataset.cells.barcodes, cells.barcodes) or (rows < 0).any():
        return dataset
    metadata = {
        name: take_column_rows(column, rows) for name, column in dataset.cells.metadata.items()
    }
    rna, atac = (part and part.select_cells(rows) for part in (dataset.rna, dataset.atac))
    return replace(dataset, cells=replace(cells, metadata=metadata), rna=rna, atac=atac)


def get_fingerprint(workspace: Workspace) -> int:
    """Return the workspace's fingerprint, computing it on first use."""
    if workspace.fingerprint is None:
        workspace.fingerprint = compute_fingerprint(workspace.get_dataset())
    return workspace.fingerprint


def compute_fingerprint(dataset: Dataset) -> int:
    """Compute a CRC-32 of the barcodes, feature names and counts, independent of file paths."""
    checksum = zlib.crc32("\n".join(dataset.cells.barcodes).encode())
    for modality in dataset.modalities:
        counts = dataset[modality].counts
        checksum = zlib.crc32("\n".join(dataset[modality].features).encode(), checksum)
        checksum = zlib.crc32(np.r_[0, counts.row_nnz.cumsum(dtype=int)].astype("<i4"), checksum)
        for chunk in chain(
            counts.map(lambda rows, _: rows.indices.astype("<i4", copy=False)),
            counts.map(lambda rows, _: rows.data.astype("<f4", copy=False)),
        ):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


@dataclass(frozen=True)
class ModalitySummary:
    """The size, source layer and value scale of one modality's matrix."""

    modality: Modality
    n_features: int
    density: float
    layer: str
    layers: tuple[str, ...]
    scale: Scale = "counts"

    @classmethod
    def from_modality_data(cls, modality: Modality, modality_data: ModalityData) -> Self:
        size_and_density = len(modality_data.features), modality_data.counts.density
        return cls(
            modality,
            *size_and_density,
            modality_data.layer,
            modality_data.available_layers,
            modality_data.scale,
        )


@dataclass(frozen=True)
class Overview:
    """A summary of the loaded data and of the readers' decisions, stored in projects."""

    summaries: tuple[ModalitySummary, ...]
    notes: tuple[str, ...]
    files: tuple[tuple[Path, tuple[Modality, ...]], ...]
    cells_in: Orientation | None = None
    dropped_droplets: bool = False
    dropped_features: bool = False
    excluded_files: tuple[Path, ...] = ()
    matched_by_id: bool = False
    n_empty_droplets: int = 0
    """The number of barcodes that cell calling discarded."""
    separated_non_genes: bool = False
    dropped_unmeasured: bool = False
    antibodies: tuple[str, ...] = ()
    hashtags: tuple[str, ...] = ()
    lacks_symbols: bool = False
    """Whether the genes are named by Ensembl ids."""

    def list_matrix_paths(self) -> tuple[Path, ...]:
        """List the count files of the first modality, in the order of their cells."""
        modality = self.summaries[0].modality
        return tuple(path for path, modalities in self.files if modality in modalities)


@result("overview")
def get_overview(context: StepContext) -> Overview:
    data = context.data
    summaries = tuple(
        ModalitySummary.from_modality_data(modality, data[modality]) for modality in data.modalities
    )
    tags = (
        {key: tuple(part.features) for key, part in data.rna.auxiliary.items()} if data.rna else {}
    )
    return Overview(
        summaries,
        data.notes,
        tuple(data.files.items()),
        cells_in=data.cells_in,
        dropped_droplets=bool(data.rank_curves),
        dropped_features=data.dropped_features,
        excluded_files=data.excluded_files,
        matched_by_id=data.matched_by_id,
        n_empty_droplets=data.n_empty_droplets,
        separated_non_genes=data.separated_non_genes,
        dropped_unmeasured=data.dropped_unmeasured,
        antibodies=tags.get("antibodies", ()),
        hashtags=tags.get("hashtags", ()),
        lacks_symbols=data.rna is not None and lacks_symbols(data.rna.features),
    )


def peek_overview(context: StepContext) -> Overview | None:
    """Return the overview without reading the counts. Even a step may use the stored one."""
    return get_overview.peek(context.fork(use_stored=True))


def get_scale(context: StepContext, modality: Modality) -> Scale:
    return next(
        (
            summary.scale
            for summary in get_overview(context).summaries
            if summary.modality == modality
        ),
        "counts",
    )


def require_counts(context: StepContext, modality: Modality, operation: str) -> None:
    """Raise `NotApplicableError`, naming `operation`, if `modality` holds log-transformed values.

    Methods that model the sampling of molecules need counts.
    """
    if get_scale(context, modality) == "logged":
        raise NotApplicableError(
            f"{operation} needs {modality.upper()} counts, and the file holds only logged values. "
            "Open the counts, and import this file's labels."
        )
