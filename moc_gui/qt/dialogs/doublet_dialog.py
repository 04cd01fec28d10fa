"""The prompt that reports likely doublets, and offers to drop or select them."""

import numpy as np
from PySide6.QtWidgets import QWidget

from moc_gui.analysis import columns
from moc_gui.analysis.clusters.doublet_scores import find_doublets_to_drop
from moc_gui.data import Mask
from moc_gui.qt.controls import prompts
from moc_gui.qt.state.app_state import AppState

DROP, SELECT = "Drop them", "Only select them"
_MAX_LISTED_GROUPS = 4


def ask_to_drop_doublets(parent: QWidget, state: AppState) -> None:
    """Score doublets in the background, then ask whether to drop or select the flagged cells."""
    project = state.project

    def ask_for_action(cells: Mask) -> None:
        if state.project.workspace is not project.workspace:
            return
        if not cells.any():
            state.notifications.announced.emit("No cell that is left looks like a doublet.")
            return
        text = f"{cells.sum():,} cells ({cells.mean():.1%}) look like mixtures of two types."
        if groups := columns.peek_labelling(state.context, state.appearance.grouping):
            fractions = groups.select_cells(cells).get_sizes() / groups.get_sizes().clip(1)
            top_groups = [
                group for group in np.argsort(-fractions)[:_MAX_LISTED_GROUPS] if fractions[group]
            ]
            summary = ", ".join(
                f"{fractions[group]:.0%} of {groups.names[group]}" for group in top_groups
            )
            text += f"\n\nMost affected: {summary}." * bool(summary)
        text += "\n\nCells in transition between two types look like that too."
        answer = prompts.ask_choice(parent, "Likely doublets", text, (DROP, SELECT))
        if answer == DROP:
            state.drop_cells(cells)
        elif answer == SELECT:
            state.selection.select_cells(cells)

    state.jobs.run_once(
        "Scoring doublets",
        lambda observer: find_doublets_to_drop(project.create_context(observer)),
        ask_for_action,
    )
