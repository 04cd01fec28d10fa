"""Actions on clusters, shared by the tables that list them."""

from dataclasses import dataclass

import numpy as np
from PySide6.QtWidgets import QMenu

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import edits
from moc_gui.analysis.interpretation import Contrast
from moc_gui.data import Labels, Mask
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.clusters.tree_actions import TreeActions


@dataclass(frozen=True)
class ClusterActions:
    """Merge, unmerge, drop or compare the groups `names` of one labelling."""

    state: AppState
    labelling: str
    labels: Labels
    names: list[str]

    @property
    def cell_mask(self) -> Mask:
        return np.isin(self.labels.codes, [self.labels.names.index(name) for name in self.names])

    @property
    def can_merge(self) -> bool:
        """Whether the labelling is a computed clustering. Others are merged by renaming."""
        return columns.is_computed_clustering(self.state.context, self.labelling)

    @property
    def tree_actions(self) -> TreeActions | None:
        """The edits of the tree, if `names` is one of its clusters."""
        if len(self.names) != 1:
            return None
        return TreeActions.from_name(self.state, self.labelling, self.names[0])

    def with_clusters(self, names: list[str]) -> ClusterActions:
        """Return a copy that also includes `names`, in label order."""
        combined_names = [name for name in self.labels.names if name in (*self.names, *names)]
        return ClusterActions(self.state, self.labelling, self.labels, combined_names)

    def with_siblings(self) -> ClusterActions:
        """Return a copy that also includes the other parts of the first cluster's split."""
        return self.with_clusters(
            edits.get_sibling_names(self.names[0], self.labels) if self.names else []
        )

    def merge_clusters(self) -> None:
        config = edits.with_merge(self.state.config, self.labelling, self.cell_mask)
        self.state.edit_config(config, f"merge {' and '.join(self.names)}")

    def unmerge_clusters(self) -> None:
        config = edits.without_merges(self.state.config, self.labelling, self.cell_mask)
        self.state.edit_config(config, "take merged clusters apart")

    def drop_cells(self) -> None:
        self.state.drop_cells(self.cell_mask)

    def request_markers(self, title: str) -> None:
        """Request the markers that distinguish these clusters from each other."""
        kept_names = [name if name in self.names else "" for name in self.labels.names]
        # The trailing "" maps code -1 to unlabelled.
        groups = Labels.from_strings([*kept_names, ""]).select_cells(self.labels.codes)
        self.state.requests.markers_requested.emit(title, Contrast(groups, labelled_only=True))

    def populate_menu(self, menu: QMenu) -> None:
        """Add the applicable actions to `menu`.

        The slots are lambdas because Qt does not keep this object alive for a bound method.
        """
        if tree_actions := self.tree_actions:
            tree_actions.populate_menu(menu)
        if self.can_merge:
            if len(self.names) > 1:
                menu.addAction("Merge", lambda: self.merge_clusters())
            elif len((siblings := self.with_siblings()).names) > 1:
                menu.addAction(
                    f"Reject the split into {', '.join(siblings.names)}",
                    lambda: siblings.merge_clusters(),
                )
            if (
                edits.without_merges(self.state.config, self.labelling, self.cell_mask)
                != self.state.config
            ):
                menu.addAction("Take apart again", lambda: self.unmerge_clusters())
        menu.addAction("Drop these cells from the analysis", lambda: self.drop_cells())
