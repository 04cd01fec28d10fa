"""Annotation edits. Naming, renaming and merging all assign a name to a set of cells."""

import numpy as np

from moc_gui.analysis import columns
from moc_gui.data import Labels, Mask
from moc_gui.data.per_cell import natural_sort_key
from moc_gui.engine.config import ANNOTATION, ANNOTATION_COLUMNS, AnalysisConfig
from moc_gui.engine.workspace import StepContext
from moc_gui.runtime.errors import InputError


def get_level_column(level: str) -> str:
    """Return the name of the column that holds `level`."""
    for known_level, name in ANNOTATION_COLUMNS.items():
        if level == known_level:
            return name
    raise InputError(f"`level` must be one of {', '.join(ANNOTATION_COLUMNS)}, not “{level}”.")


def assign_name(
    config: AnalysisConfig, cell_mask: Mask, name: str, column: str = ANNOTATION
) -> AnalysisConfig:
    """Return `config` with the cells in `cell_mask` named `name` in `column`; "" clears names.

    A group that is renamed keeps its index in the user's order.
    """
    labels = Labels(np.zeros(len(cell_mask), np.int32), (name.strip(),))
    previous = _get_level(config, column, len(cell_mask))
    config = _update_annotation(config, labels, cell_mask, column)
    removed_names = set(previous.names) - set(config.annotations[column].names)
    order = dict(config.group_orders).get(column, ())
    renamed = (name.strip() if group in removed_names else group for group in order)
    return config.with_group_order(column, list(filter(None, dict.fromkeys(renamed))))


def adopt_labels(config: AnalysisConfig, labels: Labels, *, replace: bool) -> AnalysisConfig:
    """Return `config` with `labels` copied into the annotation.

    Cells that are unlabelled in `labels` keep their names. Other existing names are overwritten
    only if `replace` is true.
    """
    cell_mask = labels.codes >= 0
    if not replace:
        cell_mask &= ~flag_name_conflicts(config, labels)
    is_ordered = list(labels.names) != sorted(labels.names, key=natural_sort_key)
    if is_ordered and ANNOTATION not in dict(config.group_orders):
        config = config.with_group_order(ANNOTATION, labels.names)
    return _update_annotation(config, labels, cell_mask, ANNOTATION)


def _get_level(config: AnalysisConfig, column: str, n_cells: int) -> Labels:
    return config.annotations.get(column) or Labels.create_unlabelled(n_cells)


def _update_annotation(
    config: AnalysisConfig, labels: Labels, cell_mask: Mask, column: str
) -> AnalysisConfig:
    annotation = _get_level(config, column, len(cell_mask))
    return config.with_columns({column: annotation.with_labels_from(labels, cell_mask)})


def flag_name_conflicts(config: AnalysisConfig, labels: Labels) -> Mask:
    """Flag the cells whose name in the annotation differs from their label in `labels`."""
    annotation = _get_level(config, ANNOTATION, len(labels.codes))
    return (annotation.codes >= 0) & (labels.codes >= 0) & annotation.flag_differences(labels)


def suggest_names(context: StepContext, cell_mask: Mask) -> list[str]:
    """Suggest names for the cells in `cell_mask`.

    Their majority label in each supplied column comes first, then the annotation's names.
    """
    selection = Labels(cell_mask.astype(np.int32) - 1, ("",))
    labellings = (
        column
        for column in columns.get_supplied_columns(context).values()
        if isinstance(column, Labels)
    )
    majority_names = [
        name for labels in labellings for name in selection.find_majority_labels(labels) if name
    ]
    return [
        *majority_names,
        *(name for labels in context.config.annotations.values() for name in labels.names),
    ]
