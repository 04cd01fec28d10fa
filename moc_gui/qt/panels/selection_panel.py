"""The Selection panel: the composition of the selected cells, and the actions on them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from moc_gui.analysis import columns, quality
from moc_gui.analysis.clusters.subanalyses import with_focus
from moc_gui.data import CellSet, Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    STRETCH,
    create_button,
    create_column,
    create_label,
    create_row,
    format_tooltip,
    retain_size_when_hidden,
)
from moc_gui.qt.dialogs.annotation_dialog import ask_to_name_cells
from moc_gui.qt.dialogs.export_dialog import export_labels
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.errors import InputError

_MAX_LISTED_GROUPS = 3
_HINT = "Draw around cells, or click a cluster. Shift adds, Alt subtracts, Esc clears."


class SelectionComposition(AsyncView[dict[str, Labels]]):
    """The most frequent groups and samples among the selected cells, with their percentages."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.summary_label = create_label(role="muted", wrap=True)
        self.summary_label.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setFixedHeight(3 * self.fontMetrics().lineSpacing() + 2)
        self.message_label.setMargin(0)
        self.set_layouts(create_column(self.summary_label))
        state.selection.changed.connect(self._update_summary)
        state.appearance.changed.connect(self.invalidate)

    def create_job(self) -> Callable[[StepContext], dict[str, Labels]]:
        name = self.state.appearance.grouping

        def get_labellings(context: StepContext) -> dict[str, Labels]:
            try:
                return {
                    name: columns.get_labelling(context, name),
                    "sample": quality.get_samples(context),
                }
            except InputError:  # The other views report the error.
                return {}

        return get_labellings

    def show_result(self, result: dict[str, Labels]) -> None:
        self._update_summary()

    def _update_summary(self) -> None:
        selection, lines = self.state.selection, []
        for name, labels in (self.result or {}).items():
            fractions = selection.count_by(labels) / max(1, selection.count)
            top_groups = np.argsort(-fractions, kind="stable")[:_MAX_LISTED_GROUPS]
            parts = [
                f"{labels.names[i]} ({fractions[i]:.0%})"
                for i in top_groups
                if fractions[i] > 0.005
            ]
            if parts and len(fractions) > 1:
                lines.append(f"{name}: {', '.join(parts)}")
        self.summary_label.setText("\n".join(self._elide_to_fit(lines)))
        self.summary_label.setToolTip(format_tooltip("\n".join(lines)))

    def _elide_to_fit(self, lines: list[str]) -> list[str]:
        """Return `lines` unchanged if they fit the label when wrapped, or else elide each one."""
        metrics, bounds = self.summary_label.fontMetrics(), self.summary_label.rect()
        wrapped = metrics.boundingRect(bounds, Qt.TextFlag.TextWordWrap, "\n".join(lines))
        if wrapped.height() <= bounds.height():
            return lines
        return [
            metrics.elidedText(line, Qt.TextElideMode.ElideRight, bounds.width()) for line in lines
        ]


class SelectionPanel(QWidget):
    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state, self.count_label, self.composition = (
            state,
            create_label(role="heading"),
            SelectionComposition(state),
        )
        selection = state.selection
        self.hint_label = create_label(_HINT, "muted", wrap=True)
        self.clear_button = create_button(
            "Clear", "Select nothing. (Esc)", selection.clear, role="flat"
        )
        self.markers_button = create_button(
            "Markers",
            "Find what sets these cells apart from the rest.",
            lambda: state.requests.markers_requested.emit("", None),
        )
        self.name_button = create_button(
            "Name…",
            "Annotate these cells.",
            lambda: ask_to_name_cells(self, state, selection.mask, selection.name),
        )
        self.recluster_button = create_button(
            "Recluster",
            "Analyse these cells alone, with their own parameters and maps.",
            self._recluster_selection,
        )
        self.grow_button = create_button(
            "Grow group",
            "Search for a bicluster, starting from these cells.",
            self._grow_rare_group,
        )
        self.exclude_button = create_button(
            "Not rare",
            "Keep these cells out of every rare group. They stay in the clusters.",
            self._exclude_from_rare_search,
        )
        self.drop_button = create_button(
            "Drop",
            "Leave these cells out of the analysis. Undo brings them back.",
            lambda: state.drop_cells(selection.mask),
        )
        self.export_button = create_button(
            "CSV…",
            "Save the cells' labels as CSV.",
            lambda: export_labels(self, state, selection_only=True),
            "tray-arrow-down",
        )
        self.setLayout(
            create_column(
                create_row(self.count_label, STRETCH, self.clear_button),
                self.hint_label,
                self.composition,
                create_row(
                    self.markers_button, self.name_button, self.recluster_button, self.drop_button
                ),
                create_row(self.grow_button, self.exclude_button, self.export_button),
                STRETCH,
                margin=6,
            )
        )
        retain_size_when_hidden(self.clear_button)
        selection.changed.connect(self._update_controls)

    def _update_controls(self) -> None:
        selection = self.state.selection
        self.count_label.setText(
            f"{selection.count:,} cell{'s' * (selection.count > 1)} selected"
            if selection.count
            else "Nothing selected"
        )
        self.hint_label.setVisible(not selection.count)
        self.composition.setVisible(selection.count > 0)
        for button in (
            self.clear_button,
            self.markers_button,
            self.name_button,
            self.recluster_button,
            self.drop_button,
            self.export_button,
        ):
            button.setVisible(selection.count > 0)
        for button in (self.grow_button, self.exclude_button):
            button.setVisible(selection.count > 0 and "rna" in self.state.modalities)

    def _recluster_selection(self) -> None:
        self.state.edit_config(
            with_focus(self.state.config, self.state.selection.cells), "recluster the selection"
        )
        self.state.appearance.colour_by(columns.CLUSTER, group=True)
        self.state.selection.clear()

    def _grow_rare_group(self) -> None:
        self.state.edit_config(
            replace(self.state.config, rare_start=self.state.selection.cells), "grow a rare group"
        )
        self.state.requests.rare_tab_requested.emit()

    def _exclude_from_rare_search(self) -> None:
        config, mask = self.state.config, self.state.selection.mask
        excluded = CellSet(
            mask if config.rare_excluded is None else mask | config.rare_excluded.mask
        )
        self.state.edit_config(
            replace(config, rare_excluded=excluded), "exclude cells from rare groups"
        )
        self.state.requests.rare_tab_requested.emit()
