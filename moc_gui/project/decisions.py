"""Everything that the user decided in a project, and the three-way merge of two such records."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from moc_gui.analysis.clusters.subanalyses import with_focus
from moc_gui.analysis.transfer import Reading
from moc_gui.data import CellSet, Labels
from moc_gui.engine.config import COLUMN_PREFIX, AnalysisConfig, is_annotation
from moc_gui.params import Params, format_param_value

_SETTING_DESCRIPTIONS = {
    "subanalyses": "sub-analysis of the same cells",
    "grafts": "graft of the same cells",
    "blacklist": "blacklist",
    "rare_start": "start of the rare-cell search",
    "rare_excluded": "exclusion from the rare-cell search",
}


@dataclass(frozen=True)
class Decisions:
    """A project's settings, reference files and colours. The defaults are those of new data."""

    config: AnalysisConfig = field(default_factory=AnalysisConfig)
    references: Mapping[str, Path] = field(default_factory=dict)
    colours: Mapping[str, Mapping[str, str]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The state of a project when it was read from a file, or written to it."""

    decisions: Decisions
    reading: Reading
    file_digest: str
    """Identifies the version of the file."""


@dataclass(eq=False)
class Lineage:
    """The checkpoints of a project and of its ancestors: the bases for three-way merges.

    A script derives many projects from one, and each gets a child lineage. So the save of one is
    never mistaken for a state that its sibling has seen and reverted. A window has one lineage.
    """

    parent: Self | None = field(default=None, repr=False)
    checkpoints: dict[Path, Checkpoint] = field(default_factory=dict)
    """By the resolved path of the project file."""

    def find_checkpoint(self, path: Path) -> Checkpoint | None:
        lineage: Lineage | None = self
        while lineage and path not in lineage.checkpoints:
            lineage = lineage.parent
        return lineage.checkpoints[path] if lineage else None


def merge_decisions(
    base: Decisions, local: Decisions, saved: Decisions, n_cells: int
) -> tuple[Decisions, list[str]]:
    """Apply the changes from `base` to `saved` to `local`, all of which refer to the same cells.

    Returns
    -------
    Decisions
        The merged decisions. Where both sides changed an item differently, that of `local`.
    list of str
        A description of each such conflict. Colours have none, since most are assigned
        automatically.
    """
    sides = base, local, saved
    # Under one focus, the three sides' parameters belong to the same analysis.
    all_settings = [with_focus(side.config, None).to_settings() for side in sides]
    settings, conflicting_names = _merge_mappings(*all_settings)
    conflicts = []
    for name in conflicting_names:
        values = [side_settings.get(name) for side_settings in all_settings]
        if is_annotation(name.removeprefix(COLUMN_PREFIX)):
            settings[name], conflict_count = _merge_annotations(values, n_cells)
            conflicts += [f"other names for {conflict_count:,} cells"] * bool(conflict_count)
        elif name in ("dropped", "restored"):
            settings[name] = _merge_cell_sets(values, n_cells)
        elif name in ("merges", "tree_edits", "rare_names", "rare_edits"):
            settings[name] = _merge_records(*values)
        elif name in ("subanalyses", "grafts"):
            settings[name], has_conflict = _merge_by_focus(values)
            conflicts += [f"another {_SETTING_DESCRIPTIONS[name]}"] * has_conflict
        elif name == "group_orders":  # Like colours, they are never a conflict.
            settings[name] = tuple(
                _merge_mappings(*(dict(side or ()) for side in values))[0].items()
            )
        elif name == "joined_tables":  # Their columns conflict, if anything does.
            tables = *(values[2] or ()), *(values[1] or ())
            settings[name] = tuple({table.path: table for table in tables}.values())
        elif name in Params.model_fields:
            conflicts.append(
                f"{name}={format_param_value(values[2])}, not {format_param_value(values[1])}"
            )
        else:
            column_description = f"column “{name.removeprefix(COLUMN_PREFIX)}”"
            conflicts.append(f"another {_SETTING_DESCRIPTIONS.get(name, column_description)}")
    references, roles = _merge_mappings(*(side.references for side in sides))
    conflicts += [f"another reference file for “{role}”" for role in roles]
    colours = {
        name: _merge_mappings(*(side.colours.get(name, {}) for side in sides))[0]
        for name in {**local.colours, **saved.colours}
    }
    config = replace(local.config, columns=()).with_settings(settings)
    focus = (saved if local.config.focus == base.config.focus else local).config.focus
    return Decisions(with_focus(config, focus), references, colours), conflicts


def _merge_mappings[K, V](
    base: Mapping[K, V], local: Mapping[K, V], saved: Mapping[K, V]
) -> tuple[dict[K, V], list[K]]:
    """Return the merged items, with those of `local` on a conflict, and the conflicting keys."""
    merged, conflicting_keys = {}, []
    for key in {**local, **saved}:
        is_changed_locally = local.get(key) != base.get(key)
        if is_changed_locally and saved.get(key) not in (base.get(key), local.get(key)):
            conflicting_keys.append(key)
        if key in (winner := local if is_changed_locally else saved):
            merged[key] = winner[key]
    return merged, conflicting_keys


def _merge_annotations(annotations: list[Any], n_cells: int) -> tuple[Labels, int]:
    """Merge (base, local, saved) cell by cell, and count the cells that conflict."""
    base, local, saved = (labels or Labels.create_unlabelled(n_cells) for labels in annotations)
    is_changed_locally = local.flag_differences(base)
    is_conflict = is_changed_locally & saved.flag_differences(base) & local.flag_differences(saved)
    return saved.with_labels_from(local, is_changed_locally), int(is_conflict.sum())


def _merge_cell_sets(cell_sets: list[Any], n_cells: int) -> CellSet | None:
    """Merge (base, local, saved) cell by cell. Two changes of one flag cannot conflict."""
    base, local, saved = (cells.mask if cells else np.zeros(n_cells, bool) for cells in cell_sets)
    return CellSet(np.where(local != base, local, saved)) or None


def _merge_by_focus(sides: list[Any]) -> tuple[tuple[Any, ...], bool]:
    """Merge (base, local, saved) sub-analyses or grafts, of which each focus has at most one."""
    merged, conflicting_keys = _merge_mappings(
        *({getattr(record, "origin", record).focus: record for record in side} for side in sides)
    )
    return tuple(merged.values()), bool(conflicting_keys)


def _merge_records(base: Any, local: Any, saved: Any) -> tuple[Any, ...]:
    """Keep the records that either side added, and those that neither removed."""
    return tuple(
        record
        for record in dict.fromkeys((*local, *saved))
        if record not in base or (record in local and record in saved)
    )
