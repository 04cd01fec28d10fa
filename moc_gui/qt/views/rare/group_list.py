"""The list of rare groups, with the actions on the chosen one."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from PySide6.QtWidgets import QMenu

from moc_gui.analysis import quality, rare_tables
from moc_gui.analysis.annotation import assign_name
from moc_gui.analysis.gene_names import extract_symbol
from moc_gui.analysis.rare import group_edits, sccross
from moc_gui.data import Bicluster, RareGroups
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.spreadsheet import write_table
from moc_gui.params import get_param_bounds
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    STRETCH,
    create_button,
    create_check_box,
    create_column,
    create_label,
    create_row,
)
from moc_gui.qt.jobs.runner import Failure
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.rare.group_table import RareGroupTable
from moc_gui.qt.views.rare.tracker import GroupTracker

_SEARCHING_TEXT = "Searching…"
_MAX_GROUPS = int(get_param_bounds("n")[1])


class RareView(AsyncView[RareGroups]):
    """Runs the search, and passes each result and the user's choice of a group to `tracker`."""

    shows_partial_results = True

    def __init__(self, tracker: GroupTracker) -> None:
        super().__init__(state := tracker.state)
        self.tracker = tracker
        self.groups: dict[str, Bicluster] = {}
        self._search_key: object = None
        """The settings that defined the last completed search, apart from those to follow."""

        self.table = RareGroupTable(state)
        self.table.row_selected.connect(self._on_row_selected)
        self.table.row_double_clicked.connect(lambda _: self._name_group())
        self.status_label = create_label(role="muted", wrap=True)
        self.group_buttons = [
            create_button(
                "Name…", "Name this group, in the list and in every export.", self._name_group
            ),
            create_button(
                "Gene sets", "Test this group's genes against pathways.", self._request_gene_sets
            ),
        ]
        self.export_menu = QMenu(self)
        self.export_menu.addAction(
            "Cells of every group…",
            lambda: self._export_table("bicluster cells", rare_tables.build_membership_table),
        )
        self.export_menu.addAction(
            "Genes of every group…",
            lambda: self._export_table("bicluster genes", rare_tables.build_gene_table),
        )
        self.export_menu.addAction(
            "This list…", lambda: self._export_table("rare groups", rare_tables.build_summary_table)
        )
        export_button = create_button(
            "Save…",
            "Save the groups' cells or genes as CSV.",
            lambda: self.export_menu.popup(
                export_button.mapToGlobal(export_button.rect().bottomLeft())
            ),
            "tray-arrow-down",
        )
        self.show_all_button = create_button(
            "Show all", "List up to 100 groups.", self._show_all_groups, role="flat"
        )
        button_row = create_row(
            *self.group_buttons, export_button, STRETCH, self.show_all_button, margin=3
        )
        self.set_layouts(
            create_column(self.table, self.status_label, button_row, stretch=self.table)
        )
        tracker.changed.connect(self._highlight_group)
        tracker.follow_finished.connect(self._submit_timer.start)
        state.opened.connect(self._reset_state)
        state.requests.rare_tab_requested.connect(self._reselect_seeded_group)

    @property
    def current_group(self) -> Bicluster | None:
        """The tracked group, if the list has it."""
        group = self.tracker.group
        return self.groups.get(group.name) if group and self.tracker.is_listed else None

    def update_if_stale(self) -> None:
        if not self.tracker.is_following:  # The chosen group comes first.
            super().update_if_stale()

    def create_job(self) -> Callable[[StepContext], RareGroups]:
        if sccross.find_rare_groups.peek(self.state.context) is None:
            self.status_label.setText(_SEARCHING_TEXT)

        def find_groups(context: StepContext) -> RareGroups:
            quality.get_samples(context)  # Precompute for the table, which runs on the GUI thread.
            return sccross.get_rare_groups(context)

        return self.state.jobs.defer_while_editing(find_groups) if self.result else find_groups

    def show_result(self, result: RareGroups) -> None:
        if not result.ending:
            self.result = result = group_edits.apply_names(self.state.context, result)
        self.groups = result.by_name
        self.status_label.setText(result.ending or _SEARCHING_TEXT)
        is_truncated = (
            result.ending.startswith("Stopped") and self.state.config.params.n < _MAX_GROUPS
        )
        self.show_all_button.setVisible(is_truncated)
        self.table.show_groups(result)
        if self._get_search_key() != self._search_key or not self.tracker.tracked:
            self._choose_first_group(result)
        else:
            self.tracker.update_from_list(result)
        self._highlight_group()

    def _choose_first_group(self, result: RareGroups) -> None:
        """Show the first group of a new search, and select it unless that replaces a selection."""
        was_selected = self.tracker.is_selected
        if group := next(iter(self.groups.values()), None):
            self.tracker.choose_group(result, group)
        else:
            self.tracker.clear()
        self._search_key = self._get_search_key()
        is_free = self.isVisible() and not self.state.selection.count
        if was_selected or is_free or self.state.config.rare_start:
            self.tracker.select_cells()

    def _on_job_failed(self, failure: Failure) -> None:
        super()._on_job_failed(failure)
        if self.result is None:
            self._reset_state()

    def _reselect_seeded_group(self) -> None:
        """Select the result again when the same seed cells are submitted twice.

        The config is unchanged in that case, so nothing else would refresh the view.
        """
        seed_cells = self.state.config.rare_start
        if seed_cells is not None and seed_cells == self.state.selection.cells:
            self._search_key = None
            self.invalidate()

    def _get_search_key(self) -> object:
        config = self.state.config
        return config.rare_start, config.rare_excluded, config.focus, config.params.rare_method

    def _show_all_groups(self) -> None:
        self.state.set_params("list all rare groups", n=_MAX_GROUPS)

    def _reset_state(self) -> None:
        self._search_key, self.groups = None, {}
        self.tracker.clear()

    def _highlight_group(self) -> None:
        group = self.current_group
        self.table.highlight_group(group.name if group else "")
        for button in self.group_buttons:
            button.setEnabled(group is not None)

    def _on_row_selected(self, index: int, modifiers: Modifiers) -> None:
        if self.result:
            self.table.toggle_fold(name := self.table.frame["group"][index])
            self.tracker.choose_group(self.result, self.groups[name])
            self.tracker.select_cells(modifiers)

    def _name_group(self) -> None:
        if not (self.result and (group := self.current_group)):
            return
        groups, prompt = self.result, f"Name of this group of {len(group.cells):,} cells:"
        annotate_box = create_check_box(
            "Also give its cells this name in the annotation", "They keep it at any κ and μ."
        )
        annotate_box.setChecked(True)
        name = prompts.ask_text(
            self, "Name group", prompt, _suggest_name(group), (), [annotate_box]
        )
        if name is None:
            return

        def apply_name(context: StepContext) -> AnalysisConfig:
            config = group_edits.with_group_name(context, groups, group, name)
            if not (name.strip() and annotate_box.isChecked()):
                return config
            return assign_name(config, np.isin(np.arange(len(context.cells)), group.cells), name)

        self.state.try_edit(apply_name, f"name {group.name}")

    def _request_gene_sets(self) -> None:
        if group := self.current_group:
            self.tracker.select_cells()
            self.state.requests.markers_requested.emit("", None)
            self.state.requests.gene_sets_requested.emit(group.name, group.genes)

    def _export_table(self, name: str, build_table: Callable[[StepContext], pd.DataFrame]) -> None:
        if path := prompts.ask_save_path(self, f"Save the {name}", name):
            self.state.jobs.export_file(
                path,
                lambda context, temporary_path: write_table(build_table(context), temporary_path),
            )


def _suggest_name(group: Bicluster) -> str:
    """Return the user's name of `group`, or else one made of its top genes."""
    if not group_edits.is_default_name(group.name):
        return group.name
    return " ".join(f"{extract_symbol(gene)}+" for gene in group.genes[:2])
