"""Splitting and collapsing of one node, shared by the maps, the table and the tree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from PySide6.QtWidgets import QMenu, QWidget

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import steering
from moc_gui.analysis.clusters.tree import TreeCut
from moc_gui.engine.config import ANNOTATION_COLUMNS, AnalysisConfig
from moc_gui.engine.workspace import NotComputedError, StepContext
from moc_gui.qt.dialogs.annotation_dialog import ask_to_name_cells
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.errors import InputError


def peek_cut(state: AppState) -> TreeCut | None:
    """Return the cut of the current clusters, or None if they are not ready or have no tree."""
    try:
        return steering.require_cut(state.context.fork(allow_compute=False))
    except NotComputedError, InputError:
        return None


@dataclass(frozen=True)
class TreeActions:
    """The edits of `node`: a cluster, or a node above the clusters."""

    state: AppState
    cut: TreeCut
    node: int

    @classmethod
    def from_name(cls, state: AppState, labelling: str, name: str) -> Self | None:
        """Return the actions on the group `name` of `labelling`, or None if it is no node."""
        cut = peek_cut(state) if labelling == columns.CLUSTER else None
        if cut is None or name not in cut.tree.names:
            return None
        return cls(state, cut, cut.tree.names.index(name))

    @property
    def name(self) -> str:
        return self.cut.tree.names[self.node]

    @property
    def is_split(self) -> bool:
        return bool(self.cut.is_split[self.node])

    @property
    def can_split(self) -> bool:
        return not self.is_split and bool(self.cut.tree.children[self.node])

    @property
    def collapse_target(self) -> int | None:
        """The node that collapsing makes a cluster: this one if it is split, else its parent."""
        if self.is_split:
            return self.node
        return int(self.cut.tree.parents[self.node]) if self.node else None

    def split_node(self) -> None:
        self._apply_edit(steering.with_split, self.node, "split")

    def collapse_node(self) -> None:
        if (target := self.collapse_target) is not None:
            self._apply_edit(steering.with_collapse, target, "collapse")

    def toggle_node(self) -> None:
        if self.is_split:
            self.collapse_node()
        elif self.can_split:
            self.split_node()

    def list_collapsed_names(self) -> list[str]:
        """Return the clusters that `collapse_node` joins."""
        is_inside = self.cut.tree.flag_subtree(self.collapse_target or 0)
        return [self.cut.tree.names[node] for node in self.cut.clusters if is_inside[node]]

    def describe_collapse(self) -> str:
        tree, target, names = self.cut.tree, self.collapse_target or 0, self.list_collapsed_names()
        listed = ", ".join(names) if len(names) <= 4 else f"{len(names)} clusters"
        return f"Collapse {listed} into {tree.names[target]}"

    def name_node(self, parent: QWidget) -> None:
        """Ask for a name for the node's cells. A node above the clusters is at first a lineage."""
        column = ANNOTATION_COLUMNS["lineage"] * self.is_split
        ask_to_name_cells(parent, self.state, self.cut.tree.get_cell_mask(self.node), "", column)

    def populate_menu(self, menu: QMenu, dialog_parent: QWidget | None = None) -> None:
        """Add the applicable actions, and that of naming if there is a `dialog_parent`.

        The slots are lambdas because Qt does not keep this object alive for a bound method.
        """
        if dialog_parent:
            menu.addAction(f"Name {self.name}…", lambda: self.name_node(dialog_parent))
        if self.can_split:
            menu.addAction(f"Split {self.name}", lambda: self.split_node())
        if self.collapse_target is not None:
            menu.addAction(self.describe_collapse(), lambda: self.collapse_node())

    def _apply_edit(
        self, edit: Callable[[StepContext, int], AnalysisConfig], node: int, verb: str
    ) -> None:
        state, current = self.state, peek_cut(self.state)
        if current is None or current.tree != self.cut.tree:
            state.notifications.announced.emit("The clusters are not ready yet.")
        elif current.is_split[node] == self.cut.is_split[node]:
            state.edit_config(edit(state.context, node), f"{verb} {self.cut.tree.names[node]}")
