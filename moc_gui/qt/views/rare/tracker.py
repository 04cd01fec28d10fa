"""The rare group that the user chose, followed through changes of κ, μ and other settings."""

import numpy as np
from PySide6.QtCore import QObject, Signal

from moc_gui.analysis.rare import problem_setup, sccross
from moc_gui.analysis.rare.identity import find_same_group, match_group
from moc_gui.analysis.rare.stability import GroupStability, compute_group_stability
from moc_gui.data import Bicluster, RareGroups
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers

_GRID_SETTINGS = ("kappa", "mu", "n")
"""The parameters on which a group's stability does not depend."""


class GroupTracker(QObject):
    """The model behind the detail views of the Rare cells tab.

    After a change the group is solved for alone, which is much faster than the list. The list's
    version then replaces it, if the list has one.
    """

    changed = Signal()
    stability_changed = Signal()
    follow_finished = Signal()

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state = state
        self.tracked: sccross.TrackedGroup | None = None
        """The group as it was when chosen: the baseline for what enters and leaves."""
        self.group: Bicluster | None = None
        """The group under the present settings, or None if it does not exist there."""
        self.stability: GroupStability | None = None
        self.is_listed = False
        self._is_active, self._selection_name = False, ""
        self._stability_key: object = None
        self._shown_content: object = None
        self._follow_slot, self._stability_slot = JobSlot(state.runner), JobSlot(state.runner)
        self._follow_slot.succeeded.connect(self._on_followed)
        for signal in (self._follow_slot.failed, self._follow_slot.cancelled):
            signal.connect(lambda *_: self.follow_finished.emit())
        self._stability_slot.succeeded.connect(self._set_stability)
        self._stability_slot.cancelled.connect(lambda: setattr(self, "_stability_key", None))
        state.opened.connect(self.clear)
        state.changed.connect(self._on_state_changed)

    def set_active(self, is_active: bool) -> None:
        """Follow the group and mark its changes on the maps only while `is_active`."""
        self._is_active = is_active
        self._mark_changes()
        if is_active:
            self._update_stability()

    @property
    def is_selected(self) -> bool:
        """Whether the selection is the group, and so follows it."""
        return bool(self._selection_name) and self.state.selection.name == self._selection_name

    @property
    def is_following(self) -> bool:
        """Whether the group is being solved for."""
        return self._follow_slot.task is not None

    def clear(self) -> None:
        self._follow_slot.cancel()
        self.tracked, self.is_listed, self._selection_name = None, False, ""
        self._show_group(None, force=True)
        self._update_stability()

    def choose_group(self, groups: RareGroups, group: Bicluster) -> None:
        """Make `group`, one of `groups`, the baseline."""
        self._follow_slot.cancel()
        self.tracked, self.is_listed = sccross.TrackedGroup.from_list(groups, group), True
        self._selection_name = ""
        self._show_group(group, force=True)
        self._update_stability()

    def select_cells(self, modifiers: Modifiers = Modifiers.NoModifier) -> None:
        """Select the group's cells. The selection then follows the group until it is replaced."""
        if self.group:
            self._selection_name = self.group.name
            self.state.selection.select_cells(self.group.cells, modifiers, name=self.group.name)

    def update_from_list(self, groups: RareGroups) -> None:
        """Take the tracked group from `groups`, which may still be incomplete."""
        if not self.tracked:
            return
        listed = list(groups.by_name.values())
        match = find_same_group(self.tracked.group, listed)
        if match is None and self.group and problem_setup.is_exact_problem(self.state.context):
            # It may have moved far from the baseline.
            index = match_group(self.group.cells, listed)
            match = None if index is None else listed[index]
        if match:
            self._follow_slot.cancel()
            self.is_listed = True
            self._show_group(match)
        if groups.ending:
            if not match:
                self._submit_follow_job()
            self._update_stability()

    def _on_state_changed(self) -> None:
        self._follow_slot.cancel()
        context = self.state.context
        if self._is_active and sccross.find_rare_groups.peek(context) is None:
            self._submit_follow_job()

    def _submit_follow_job(self) -> None:
        if self.tracked:
            self.is_listed = False
            self.state.jobs.submit(self._follow_slot, self.tracked.follow)

    def _on_followed(self, group: Bicluster | None) -> None:
        if not self.is_listed:
            self._show_group(group)
        self.follow_finished.emit()

    def _show_group(self, group: Bicluster | None, *, force: bool = False) -> None:
        # The views also depend on the settings, such as the samples, even if the group is the same.
        content = _get_content(group), self.state.config
        self.group, selection = group, self.state.selection
        if content == self._shown_content and not force:
            return
        self._shown_content = content
        if self.is_selected:
            if group:
                self.select_cells()
            else:
                selection.select_cells(np.zeros(0, int), name=self._selection_name)
        self._mark_changes()
        self.state.requests.rare_group_shown.emit(group)
        self.changed.emit()

    def _mark_changes(self) -> None:
        before = after = np.zeros(0, int)
        if self.tracked and self._is_active:
            before, after = self.tracked.group.cells, self.group.cells if self.group else after
        self.state.selection.mark_changes(np.setdiff1d(after, before), np.setdiff1d(before, after))

    def _update_stability(self) -> None:
        tracked, settings = self.tracked, self.state.config.to_settings()
        key = tracked, [value for name, value in settings.items() if name not in _GRID_SETTINGS]
        if key == self._stability_key:
            return
        self._stability_slot.cancel()
        self._stability_key = key
        self._set_stability(None)
        if tracked and self._is_active:
            self.state.jobs.submit(
                self._stability_slot,
                lambda context: compute_group_stability(context, tracked),
                follow=False,
            )
        else:
            self._stability_key = None

    def _set_stability(self, stability: GroupStability | None) -> None:
        if stability is not self.stability:
            self.stability = stability
            self.stability_changed.emit()


def _get_content(group: Bicluster | None) -> object:
    return group and (group.name, group.cells.tobytes(), group.genes, group.objective, group.mu)
