"""The base class of the `Analysis` mixins: the project, and the settings that they share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from moc_gui.analysis import annotation, columns, embeddings
from moc_gui.analysis.clusters.subanalyses import with_focus
from moc_gui.analysis.comparison import Agreement, compute_agreement
from moc_gui.analysis.joined_tables import get_annotated_cells, join_file
from moc_gui.analysis.loading import get_overview
from moc_gui.api.summary import format_summary
from moc_gui.data import CellSet, Labels
from moc_gui.engine.config import ANNOTATION, AnalysisConfig, TableKey
from moc_gui.engine.workspace import Observer, StepContext
from moc_gui.io.barcodes import match_barcodes
from moc_gui.io.formats.in_memory import describe_object, is_scverse
from moc_gui.io.formats.metadata import merge_metadata
from moc_gui.io.references.cell_tables import join_frame, join_table, read_cell_list
from moc_gui.io.references.genome_tracks import read_blacklist
from moc_gui.io.references.joins import JoinResult, describes_incomplete_join
from moc_gui.params import Params
from moc_gui.project.project import Project
from moc_gui.runtime.errors import InputError

type File = str | PathLike[str]
type Files = File | Sequence[File]
type Barcodes = File | Iterable[str]
"""The path of a file with one barcode per line, or the barcodes themselves."""


@dataclass(frozen=True, repr=False)
class AnalysisBase:
    project: Project
    observer: Observer = field(default_factory=Observer)
    _call_notes: list[str] = field(default_factory=list, compare=False)
    """Notes from the calls that produced this copy, and from calls on it."""

    def __repr__(self) -> str:
        return format_summary(self.project)

    @property
    def params(self) -> Params:
        """The current parameter values, as attributes."""
        return self.project.config.params

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages on what the readers inferred, how tables were joined, and unmatched names."""
        return tuple(dict.fromkeys([*get_overview(self._context).notes, *self._call_notes]))

    def with_params(self, **changes: object) -> Self:
        """Return a copy with changed parameters.

        Parameters
        ----------
        **changes
            New values, by the names in `docs/parameters.md`. `resolution` sets both the RNA and the
            ATAC resolution.

        Raises
        ------
        InputError
            If a name is unknown or a value is out of bounds.
        """
        return self._with_config(self.project.config.with_params(**changes))

    def with_metadata(self, table: File | Any) -> Self:
        """Join a table by barcode, so that its columns can serve as `sample_key` or `groups`.

        Parameters
        ----------
        table
            One row per cell, in any order: the path of a table or of another analysis (`.h5ad`,
            `.h5mu`, `.zarr`, `.rds`), an AnnData, or a DataFrame indexed by barcode. Cells that are
            absent from it keep their values in a column of the same name.
        """
        if isinstance(table, str | PathLike):
            return self._with_joined_file(Path(table), "barcode")
        joined = self._join_table(table)
        return self._with_config(self.project.config.with_table(joined.columns), note=joined.note)

    def with_labels(self, table: File | Any, column: str) -> Self:
        """Copy one column of a table into the annotation.

        Parameters
        ----------
        table
            As in `with_metadata`.
        column
            The name of the column that holds the labels.
        """
        joined = self._join_table(table, as_text=True)
        if not isinstance(labels := joined.columns.get(column), Labels):
            raise InputError(
                f"The table has no label column “{column}”. "
                f"Its columns are: {', '.join(joined.columns)}."
            )
        config = annotation.adopt_labels(self.project.config, labels, replace=True)
        return self._with_config(config, table, joined.note)

    def with_pinned(self, name: str, groups: str = "cluster") -> Self:
        """Snapshot a labelling as a new column, which later changes do not affect.

        Parameters
        ----------
        name
            The name of the new column.
        groups
            The labelling to copy.
        """
        return self._with_config(
            self.project.config.with_table({name: columns.get_labelling(self._context, groups)})
        )

    def agreement(self, first: str, second: str = "cluster") -> Agreement:
        """Compare two labellings.

        Parameters
        ----------
        first, second
            The names of results, of input columns, or of the annotation. An input column with the
            same name as a result is addressed as `NAME (file)`.

        Returns
        -------
        Agreement
            `table` is the contingency table, `adjusted_rand` the adjusted Rand index, and `matched`
            the fraction of cells in groups that are matched one to one.
        """
        return compute_agreement(
            *(columns.get_labelling(self._context, name) for name in (first, second))
        )

    def with_blacklist(self, bed: File) -> Self:
        """Exclude the peaks that overlap a blacklist, such as ENCODE's.

        Parameters
        ----------
        bed
            The path of a BED file of regions.
        """
        regions = read_blacklist(Path(bed), self._context.data["atac"].features)
        return self._with_config(replace(self.project.config, blacklist=regions), bed)

    def with_cells(self, cells: Barcodes | None) -> Self:
        """Restrict the analysis to a subset of cells, as Recluster does in the GUI.

        The other cells keep their rows in the output, without labels. Later changes of parameters
        apply to this subset alone, and are restored when the same cells are selected again.

        Parameters
        ----------
        cells
            Barcodes, or the path of a file with one barcode per line. None selects all cells.
        """
        cell_set, note = (None, "") if cells is None else self._resolve_cell_set(cells)
        return self._with_config(with_focus(self.project.config, cell_set), cells, note)

    @property
    def _context(self) -> StepContext:
        return self.project.create_context(self.observer)

    def _compute_umaps(self) -> None:
        for embedding in embeddings.get_default_embeddings(self._context):
            embedding.get_umap(self._context)

    def _with_config(self, config: AnalysisConfig, file: object = None, note: str = "") -> Self:
        if isinstance(file, str | PathLike):
            self.project.protect_file(Path(file))
        project = self.project.fork(config=config)
        changed = replace(self, project=project, _call_notes=self._call_notes.copy())
        changed._report_note(note, is_warning=describes_incomplete_join(note))
        return changed

    def _report_note(self, note: str, *, is_warning: bool) -> None:
        """Add `note` to `notes` and emit it, unless it is empty."""
        if note:
            self._call_notes.append(note)
            self.observer.on_message(note, is_warning=is_warning)

    def _with_joined_file(self, path: Path, key: TableKey) -> Self:
        joined, record = join_file(self._context, path, key)
        config = self.project.config.with_table(joined.columns, record)
        return self._with_config(config, path, joined.note)

    def _join_table(self, table: File | Any, *, as_text: bool = False) -> JoinResult:
        cells = get_annotated_cells(self._context)
        if isinstance(table, str | PathLike):
            return join_table(Path(table), cells, as_text=as_text)
        obs = merge_metadata(describe_object(table)) if is_scverse(table) else table
        return join_frame(obs, type(table).__name__, cells, as_text=as_text)

    def _with_cell_set(self, name: str, cells: Barcodes | None) -> Self:
        cell_set, note = (None, "") if cells is None else self._resolve_cell_set(cells)
        changes: dict[str, Any] = {name: cell_set}
        return self._with_config(replace(self.project.config, **changes), cells, note)

    def _resolve_cell_set(self, cells: Barcodes) -> tuple[CellSet, str]:
        """Return the cells, and a note if they are in a file with barcodes that match no cell."""
        loaded_cells = self.project.workspace.cells
        if isinstance(cells, str | PathLike):
            return read_cell_list(Path(cells), loaded_cells)
        names = np.array(list(dict.fromkeys(map(str, cells))), dtype=object)
        rows = match_barcodes(names, loaded_cells.ids)
        if (rows < 0).any():
            raise InputError(f"The dataset has no cell with barcode “{names[rows < 0][0]}”.")
        return CellSet(np.isin(np.arange(len(loaded_cells)), rows)), ""

    def _resolve_labelling(self, groups: str) -> Labels:
        """Return the labelling `groups`, and report any supplied column that shares its name."""
        supplied_columns = columns.get_supplied_columns(self._context)
        namesakes = [
            name for name in (f"{groups} (table)", f"{groups} (file)") if name in supplied_columns
        ]
        if namesakes and groups == ANNOTATION and not self.project.config.annotation:
            groups = namesakes[0]  # No cell is annotated, so the name denotes only that column.
        elif namesakes:
            self._report_note(
                f"“{groups}” is moc-gui's own column. For the supplied one, use “{namesakes[0]}”.",
                is_warning=False,
            )
        return columns.get_labelling(self._context, groups)
