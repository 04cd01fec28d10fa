"""Transfer of the user's settings to another reading of the same cells."""

from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from moc_gui.analysis.cell_matching import match_loaded_cells
from moc_gui.analysis.loading import get_fingerprint, get_overview
from moc_gui.data import Cells, CellSet, Indices, Labels
from moc_gui.data.cluster_tree import ClusterTree
from moc_gui.engine.cache import matches_config
from moc_gui.engine.cluster_edits import (
    ClusterMerge,
    Graft,
    RareGroupEdit,
    RareGroupName,
    SubAnalysis,
    TreeEdit,
)
from moc_gui.engine.config import NON_PARAM_SETTINGS, AnalysisConfig
from moc_gui.engine.results import get_preserved_labellings
from moc_gui.engine.workspace import StepContext, Workspace
from moc_gui.io.assembly.stacking import derive_sample_names
from moc_gui.io.formats.count_table import take_column_rows


@dataclass(frozen=True, eq=False)
class Reading:
    """What identifies the cells of one reading of the input files."""

    cells: Cells
    fingerprint: int
    matrix_paths: tuple[Path, ...]

    @classmethod
    def from_context(cls, context: StepContext) -> Self:
        workspace = context.workspace
        overview = get_overview.peek(context)
        paths = overview.list_matrix_paths() if overview else ()
        return cls(workspace.cells, get_fingerprint(workspace), paths)

    def match_cells(self, other: Reading) -> Indices:
        """Return the index in `other` of each cell, or -1."""
        if self.fingerprint == other.fingerprint:
            return np.arange(len(self.cells))
        return match_loaded_cells(self._blank_other_files(other), other._blank_other_files(self))

    def _blank_other_files(self, other: Reading) -> Cells:
        """Return the cells, with empty barcodes for the files that `other` excludes.

        Those barcodes may recur in the shared files, which would make the matching ambiguous.
        """
        cells, paths = self.cells, self.matrix_paths
        if "input" not in cells.metadata or set(paths).isdisjoint(other.matrix_paths):
            return cells
        names = zip(paths, derive_sample_names(paths), strict=True)
        is_excluded = (
            cells.metadata["input"]
            .to_labels()
            .isin({name for path, name in names if path not in other.matrix_paths})
        )
        return replace(cells, barcodes=np.where(is_excluded, "", cells.barcodes))


def transfer_config(context: StepContext, new_workspace: Workspace) -> tuple[AnalysisConfig, str]:
    """Transfer the config to `new_workspace`, a re-read of the data, matching cells by name.

    Also return a warning if any named cell has no match, or else "".
    """
    # Stored labellings cannot be recomputed without their original counts, so keep them as columns.
    orphaned_results = () if context.workspace.loaded_dataset else context.workspace.stored_results
    saved_labellings = {
        f"{stored.name} (saved)": stored.value
        for stored in orphaned_results
        if isinstance(stored.value, Labels) and matches_config(stored.dependencies, context.config)
    }
    config = context.config.with_columns({**saved_labellings, **get_preserved_labellings(context)})
    new_reading = Reading.from_context(new_workspace.create_context(config))
    rows = new_reading.match_cells(Reading.from_context(context))
    name_count = count_unmatched_names(config, rows)
    warning = (
        f"{name_count:,} named cells match no cell of the data as it is read now, so their names "
        "are not transferred."
    )
    return remap_config(config, rows), warning * bool(name_count)


def remap_config(config: AnalysisConfig, rows: Indices) -> AnalysisConfig:
    """Return `config` for other cells, given the old index of each in `rows`, or -1."""

    def remap_value(value: Any) -> Any:
        """Remap the cells in a setting. A record that loses all cells of a set is omitted."""
        match value:
            case CellSet():
                return CellSet(np.r_[value.mask, False][rows]) or None
            case ClusterTree():
                return replace(value, cell_leaves=np.r_[value.cell_leaves, np.int32(-1)][rows])
            case (
                ClusterMerge()
                | TreeEdit()
                | SubAnalysis()
                | Graft()
                | RareGroupName()
                | RareGroupEdit()
            ):
                changes = {
                    field.name: remap_value(old_value)
                    for field in fields(value)
                    if is_dataclass(old_value := getattr(value, field.name))
                }
                return replace(value, **changes) if all(changes.values()) else None
            case tuple():
                return tuple(filter(None, map(remap_value, value)))
        return value

    columns = {name: take_column_rows(column, rows) for name, column in config.columns}
    settings = {name: remap_value(config.get_setting(name)) for name in NON_PARAM_SETTINGS}
    return config.with_columns(columns).with_settings(settings)


def count_unmatched_names(config: AnalysisConfig, rows: Indices) -> int:
    """Count the annotated cells of `config` that `remap_config` with `rows` would omit."""
    if not config.annotations:
        return 0
    is_named = np.any([labels.codes >= 0 for labels in config.annotations.values()], axis=0)
    return int(is_named.sum() - is_named[rows[rows >= 0]].sum())
