"""The user's settings for one dataset, as one immutable value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from moc_gui.data import CellSet, Column, Labels, Regions
from moc_gui.engine.cluster_edits import (
    ClusterMerge,
    Graft,
    RareGroupEdit,
    RareGroupName,
    SubAnalysis,
    TreeEdit,
)
from moc_gui.params import Params

ANNOTATION = "annotation"
type AnnotationLevel = Literal["lineage", "type", "state"]
ANNOTATION_COLUMNS: dict[AnnotationLevel, str] = {
    "lineage": "annotation_lineage",
    "type": ANNOTATION,
    "state": "annotation_state",
}
"""The column of each level of the annotation, from coarse to fine."""
COLUMN_PREFIX = "column:"
type TableKey = Literal["barcode", "sample"]


def is_annotation(name: str) -> bool:
    """Return whether the column `name` is a level of the annotation."""
    return name in ANNOTATION_COLUMNS.values()


@dataclass(frozen=True)
class JoinedTable:
    """The origin of some columns, by which a project detects that their file was corrected."""

    path: Path
    key: TableKey
    signature: tuple[int, int] | None
    """The size and the modification time of the file when it was joined."""


@dataclass(frozen=True)
class AnalysisConfig:
    """The parameters, cell selections and manual edits that determine all results."""

    params: Params = field(default_factory=Params)
    columns: tuple[tuple[str, Column], ...] = ()
    """User-defined columns: the annotation, and the columns of joined tables."""
    focus: CellSet | None = None
    """The subset of cells to cluster, or None for all cells."""
    dropped: CellSet | None = None
    """Cells to exclude from every analysis, as if they had failed quality control."""
    restored: CellSet | None = None
    """Cells to analyse although they fail quality control."""
    blacklist: Regions | None = None
    rare_start: CellSet | None = None
    """Seed cells. If set, the rare-cell search grows a single bicluster from them."""
    rare_excluded: CellSet | None = None
    rare_names: tuple[RareGroupName, ...] = ()
    rare_edits: tuple[RareGroupEdit, ...] = ()
    merges: tuple[ClusterMerge, ...] = ()
    """Merges are applied after clustering, so no computed result depends on them."""
    joined_tables: tuple[JoinedTable, ...] = ()
    tree_edits: tuple[TreeEdit, ...] = ()
    grafts: tuple[Graft, ...] = ()
    subanalyses: tuple[SubAnalysis, ...] = ()
    """The analyses of other cells than `focus`, to which the user can return."""
    use_saved_clusters: bool = False
    """Whether the clusters that a project saved before there was a cluster tree still apply."""
    group_orders: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The display order of the groups of some labellings. No computed result depends on it."""

    def with_params(self, **changes: object) -> Self:
        return replace(self, params=self.params.with_changes(**changes))

    def with_columns(self, columns: dict[str, Column]) -> Self:
        """Return a copy with `columns` added, replacing any columns of the same names."""
        return replace(self, columns=tuple({**dict(self.columns), **columns}.items()))

    def with_table(self, columns: dict[str, Column], origin: JoinedTable | None = None) -> Self:
        """Return a copy with a table's `columns` added, renaming any named like the annotation."""
        renamed = {
            f"{name} (table)" if is_annotation(name) else name: column
            for name, column in columns.items()
        }
        tables = self.joined_tables
        if origin:
            tables = (*(table for table in tables if table.path != origin.path), origin)
        return replace(self.with_columns(renamed), joined_tables=tables)

    def get_table_columns(self) -> dict[str, Column]:
        """Return the columns other than the annotation, under their names in the tables."""
        return {
            original if is_annotation(original := name.removesuffix(" (table)")) else name: column
            for name, column in self.columns
            if not is_annotation(name)
        }

    @property
    def annotation(self) -> Labels | None:
        """The annotation's main level, that of the cell types."""
        return self.annotations.get(ANNOTATION)

    @property
    def annotations(self) -> dict[str, Labels]:
        """The levels of the annotation that exist, by column name, from coarse to fine."""
        columns = dict(self.columns)
        return {
            name: column
            for name in ANNOTATION_COLUMNS.values()
            if isinstance(column := columns.get(name), Labels)
        }

    def with_group_order(self, labelling: str, names: Sequence[str]) -> Self:
        """Return a copy in which `labelling` lists `names` first. No names restore its order."""
        orders = dict(self.group_orders) | {labelling: tuple(names)}
        return replace(self, group_orders=tuple(item for item in orders.items() if item[1]))

    def order_groups(self, labelling: str, labels: Labels) -> Labels:
        """Return `labels`, which are those of `labelling`, in the user's order."""
        return labels.with_order(dict(self.group_orders).get(labelling, ()))

    @property
    def table_column_names(self) -> tuple[str, ...]:
        """The names of `columns` without the annotation. A step can read this as a setting."""
        return tuple(name for name, _ in self.columns if not is_annotation(name))

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy with `settings`, named as in `get_setting`. None removes a column."""
        params = {name: settings[name] for name in settings.keys() & Params.model_fields}
        other_settings = {name: settings[name] for name in settings.keys() & NON_PARAM_SETTINGS}
        columns = dict(self.columns) | {
            name.removeprefix(COLUMN_PREFIX): column
            for name, column in settings.items()
            if name.startswith(COLUMN_PREFIX)
        }
        remaining_columns = tuple((name, column) for name, column in columns.items() if column)
        return replace(self.with_params(**params), columns=remaining_columns, **other_settings)

    def to_settings(self) -> dict[str, Any]:
        """Return every setting, named as in `get_setting`."""
        settings = {name: self.get_setting(name) for name in SETTING_NAMES}
        return settings | {COLUMN_PREFIX + name: column for name, column in self.columns}

    def get_setting(self, name: str) -> Any:
        """Return the setting `name`: a parameter, a field of this class, or `column:NAME`."""
        if name.startswith(COLUMN_PREFIX):
            return dict(self.columns).get(name.removeprefix(COLUMN_PREFIX))
        return getattr(self.params if name in Params.model_fields else self, name)


NON_PARAM_SETTINGS = tuple(
    config_field.name
    for config_field in fields(AnalysisConfig)
    if config_field.name not in ("params", "columns")
)
SETTING_NAMES = (*Params.model_fields, *NON_PARAM_SETTINGS)
