"""Prompts that add names to the annotation, with confirmation before any name is replaced."""

from PySide6.QtWidgets import QWidget

from moc_gui.analysis import annotation
from moc_gui.data import Labels, Mask
from moc_gui.engine.config import ANNOTATION, ANNOTATION_COLUMNS, AnalysisConfig, is_annotation
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.factories import SegmentedControl
from moc_gui.qt.state.app_state import AppState

KEEP_NAMES, REPLACE_NAMES = "Keep my names", "Replace them"


def ask_to_name_cells(
    parent: QWidget, state: AppState, cells: Mask, default_name: str = "", default_column: str = ""
) -> None:
    """Ask for a name and a level, and assign the name to `cells` in that level of the annotation.

    The level is at first `default_column`, or else the one that is listed, or else the type.
    """
    level_control = SegmentedControl(
        "Each level is a column of its own, such as Lymphoid, T cell and naive.",
        ((level.capitalize(), column) for level, column in ANNOTATION_COLUMNS.items()),
    )
    candidates = default_column, state.appearance.grouping, ANNOTATION
    level_control.select_value(next(filter(is_annotation, candidates)))
    formatted_count = f"{cells.sum():,}"
    prompt = f"Name of these {formatted_count} cells (a name in use merges them into it):"
    suggestions = annotation.suggest_names(state.context, cells)
    name = prompts.ask_text(
        parent, "Name cells", prompt, default_name, suggestions, [level_control]
    )
    if name is not None:
        column = level_control.value
        state.edit_config(annotation.assign_name(state.config, cells, name, column), "name cells")
        state.notifications.announced.emit(f"Named {formatted_count} cells “{name}” in {column}.")


def copy_labels_to_annotation(
    parent: QWidget,
    state: AppState,
    labels: Labels,
    undo_text: str,
    config: AnalysisConfig | None = None,
) -> None:
    """Copy `labels` into the annotation of `config`, which defaults to the current one.

    If any cell already has a different name, ask whether to keep or replace the existing names.
    """
    config, answer = config or state.config, None
    if conflict_count := annotation.flag_name_conflicts(config, labels).sum():
        text = f"You have already named {conflict_count:,} of these cells otherwise."
        if not (
            answer := prompts.ask_choice(parent, "Annotate", text, (KEEP_NAMES, REPLACE_NAMES))
        ):
            return
    state.edit_config(
        annotation.adopt_labels(config, labels, replace=answer == REPLACE_NAMES), undo_text
    )
    state.appearance.colour_by(ANNOTATION, group=True)
