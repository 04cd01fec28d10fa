"""Named per-cell columns: everything that cells can be coloured or grouped by.

To add a computed column, add a record to `COMPUTED_COLUMNS`. Views, exports and project files
all read that list.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from moc_gui.analysis import cell_cycle, hashtags, proteins, quality
from moc_gui.analysis.clusters import edits, labellings
from moc_gui.analysis.clusters.doublet_scores import get_doublet_scores
from moc_gui.analysis.rare import sccross
from moc_gui.data import MODALITIES, Column, Labels, Modality, Split, Values
from moc_gui.engine.config import ANNOTATION, is_annotation
from moc_gui.engine.results import Result, get_preserved_labellings
from moc_gui.engine.workspace import StepContext
from moc_gui.runtime.errors import InputError

CLUSTER = labellings.get_clusters.name
DOUBLET_SCORE = get_doublet_scores.name


@dataclass(frozen=True)
class ComputedColumn:
    """A column that the analysis computes, with its requirements and export policy."""

    result: Result[Column]
    value_type: Literal["clusters", "groups", "numbers"]
    """Clusters are a special case of groups, and share their colours with the `cluster` column."""
    required_modalities: tuple[Modality, ...] = ()
    export_policy: Literal["always", "once made", "on request"] = "always"
    get_splits: Callable[[StepContext], tuple[Split, ...]] = lambda context: ()
    """Return the evidence for the groups that were split from a parent cluster."""
    is_available: Callable[[StepContext], bool] = lambda context: True


def _create_metric_column(modality: Modality, metric: str) -> ComputedColumn:
    def get_values(context: StepContext) -> Values:
        metrics = quality.get_cell_metrics(context, modality)
        return Values(metrics[metric].to_numpy() if metric in metrics else np.zeros(len(metrics)))

    return ComputedColumn(
        Result(f"{modality}_{metric}", get_values), "numbers", (modality,), "on request"
    )


COMPUTED_COLUMNS = [
    ComputedColumn(quality.get_samples, "groups"),
    ComputedColumn(labellings.get_clusters, "clusters", get_splits=labellings.get_method_splits),
    ComputedColumn(labellings.get_rna_clusters, "clusters", ("rna",)),
    ComputedColumn(labellings.get_atac_clusters, "clusters", ("atac",)),
    ComputedColumn(labellings.get_published_scmoc_clusters, "clusters", MODALITIES),
    ComputedColumn(quality.get_qc_status, "groups"),
    ComputedColumn(
        labellings.get_scmoc_clusters, "clusters", get_splits=labellings.get_scmoc_splits
    ),
    ComputedColumn(sccross.get_bicluster_labels, "groups", ("rna",), "once made"),
    ComputedColumn(get_doublet_scores, "numbers", ("rna",), "once made"),
    ComputedColumn(
        hashtags.get_hashtag_calls,
        "groups",
        ("rna",),
        "once made",
        is_available=hashtags.has_hashtags,
    ),
    ComputedColumn(cell_cycle.get_phases, "groups", ("rna",), "on request"),
    *(
        ComputedColumn(scores, "numbers", ("rna",), "on request")
        for scores in cell_cycle.PHASE_SCORES
    ),
    *(
        _create_metric_column(modality, metric)
        for modality in MODALITIES
        for metric in ("counts", "features")
    ),
    *(_create_metric_column("rna", metric) for metric in quality.PERCENT_METRICS),
]
"""All computed columns, in the column order of the labels CSV."""


def get_computed_columns(context: StepContext) -> dict[str, ComputedColumn]:
    """Return the computed columns that the loaded modalities support, clusterings first."""
    available = (
        record
        for record in COMPUTED_COLUMNS
        if set(record.required_modalities) <= set(context.workspace.modalities)
        and record.is_available(context)
    )
    return {
        record.result.name: record
        for record in sorted(available, key=lambda record: record.value_type != "clusters")
    }


def get_supplied_columns(context: StepContext) -> dict[str, Column]:
    """Return the columns from the input files, the user's tables and preserved labellings.

    A name that collides with a computed column gets the suffix ` (file)` or ` (table)`.
    """
    records = (record for record in COMPUTED_COLUMNS if record.is_available(context))
    reserved_names = {record.result.name for record in records} - {"sample"}
    file_columns = {
        f"{name} (file)" if name in reserved_names or is_annotation(name) else name: column
        for name, column in context.cells.metadata.items()
    }
    user_columns = {
        f"{name} (table)" if name in reserved_names else name: column
        for name, column in context.config.columns
    }
    supplied = file_columns | user_columns | get_preserved_labellings(context)
    return {name: column for name, column in supplied.items() if name != "sample"}


def list_columns(context: StepContext) -> list[str]:
    names = *get_computed_columns(context), *_list_levels(context), *get_supplied_columns(context)
    return list(dict.fromkeys([*names, *proteins.list_protein_columns(context)]))


def _list_levels(context: StepContext) -> list[str]:
    """Return the annotation's columns that exist, and always the main one."""
    return list(dict.fromkeys([*context.config.annotations, ANNOTATION]))


def get_column(context: StepContext, name: str) -> Column:
    """Return the column `name`, computing it if necessary, with the user's merges and order."""
    if record := get_computed_columns(context).get(name):
        return _order_groups(context, name, apply_merges(context, name, record.result(context)))
    if column := get_supplied_columns(context).get(name):
        return _order_groups(context, name, column)
    if is_annotation(name):
        return Labels.create_unlabelled(len(context.cells))
    if name in proteins.list_protein_columns(context):
        return proteins.get_protein_column(context, name)
    available_names = ", ".join(list_columns(context))
    raise InputError(f"There is no column “{name}”. Available columns: {available_names}.")


def peek_column(context: StepContext, name: str) -> Column | None:
    """Return the column `name` if it is available without computation, or else None."""
    if record := get_computed_columns(context).get(name):
        column = (computed := record.result.peek(context)) and apply_merges(context, name, computed)
    else:
        column = get_supplied_columns(context).get(name)
    return column and _order_groups(context, name, column)


def _order_groups(context: StepContext, name: str, column: Column) -> Column:
    is_ordered = isinstance(column, Labels) or name in dict(context.config.group_orders)
    return context.config.order_groups(name, column.to_labels()) if is_ordered else column


def apply_merges[C: Column](context: StepContext, name: str, column: C) -> C:
    """Apply the user's merges to the computed column `name`. Numeric columns are unchanged."""
    return (
        cast(C, edits.apply_merges(context.config, name, column))
        if isinstance(column, Labels)
        else column
    )


def list_labellings(context: StepContext) -> list[str]:
    """Return the names of the columns that can group cells, which include integer identifiers."""
    computed_names = (
        name
        for name, record in get_computed_columns(context).items()
        if record.value_type != "numbers"
    )
    supplied_names = (
        name for name, column in get_supplied_columns(context).items() if column.as_grouping()
    )
    return list(dict.fromkeys([*computed_names, *_list_levels(context), *supplied_names]))


def get_labelling(context: StepContext, name: str) -> Labels:
    """Return the column `name` as labels. Raise `InputError` if it has fractional numbers."""
    column = get_column(context, name)
    if isinstance(column, Values) and (column.values % 1 > 0).any():
        raise InputError(f"Column “{name}” has fractional numbers. Choose a categorical column.")
    return column.to_labels()


def peek_labelling(context: StepContext, name: str) -> Labels | None:
    """Return the column `name` if it is a grouping that is available without computation."""
    return column.as_grouping() if (column := peek_column(context, name)) else None


def get_splits(context: StepContext, name: str) -> tuple[Split, ...]:
    """Return the split evidence of the column `name`, which is empty for most columns."""
    record = get_computed_columns(context).get(name)
    return record.get_splits(context) if record else ()


def is_computed_clustering(context: StepContext, name: str) -> bool:
    return name in get_computed_columns(context) and is_clustering(name)


def is_clustering(name: str) -> bool:
    """Return whether `name` is a computed clustering, or one preserved from a saved project."""
    return any(
        record.value_type == "clusters" and name.partition(" (saved")[0] == record.result.name
        for record in COMPUTED_COLUMNS
    )
