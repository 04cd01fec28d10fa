"""The cluster tree, beside the evidence for the split of its current node."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QPointF
from PySide6.QtWidgets import QMenu

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import labellings, steering, tree_evidence
from moc_gui.analysis.report.text_formatting import format_count
from moc_gui.data import Mask
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    create_button,
    create_column,
    create_label,
    create_row,
    create_splitter,
    wrap_layout,
)
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.clusters.evidence_model import EvidenceModel
from moc_gui.qt.views.clusters.split_panel import SplitPanel
from moc_gui.qt.views.clusters.tree_actions import TreeActions
from moc_gui.qt.views.clusters.tree_plot import TreeLayout, TreePlot

_HINT = "Click a node for its evidence. Double-click to split or collapse it."
_SAVED_CLUSTERS_MESSAGE = (
    "These clusters were saved before there was a cluster tree. If you recompute them, they stay "
    "as the labelling “cluster (saved)”."
)


class TreeView(AsyncView[TreeLayout]):
    """The dendrogram of the current clusters, in which any node can be split or collapsed."""

    def __init__(self, state: AppState, evidence_model: EvidenceModel) -> None:
        super().__init__(state)
        self.plot, self.split_panel = TreePlot(state), SplitPanel(state, evidence_model)
        self._evidence_model = evidence_model
        self._current_cells: Mask | None = None
        """The cells of the node that was last chosen, which identify it in a rebuilt tree."""
        self.status_label = create_label(role="muted", wrap=True)
        self.clear_edits_button = create_button(
            "Clear edits",
            "Undo every split and collapse, so that the resolution alone decides.",
            lambda: state.edit_config(steering.without_tree_edits(state.config), "clear edits"),
            role="flat",
        )
        self.remove_grafts_button = create_button(
            "Remove grafts",
            "Return to the tree of all cells. The sub-analyses are kept.",
            lambda: state.edit_config(replace(state.config, grafts=()), "remove grafts"),
            role="flat",
        )
        self.recompute_button = create_button(
            "Recompute the clusters",
            "Build the cluster tree, and use its clusters.",
            lambda: state.edit_config(
                replace(state.config, use_saved_clusters=False), "recompute the clusters"
            ),
            role="primary",
        )
        footer = create_row(
            self.status_label,
            self.clear_edits_button,
            self.remove_grafts_button,
            margin=3,
            stretch=self.status_label,
        )
        tree_pane = wrap_layout(create_column(self.plot, footer, stretch=self.plot))
        self.set_layouts(
            create_row(create_splitter((tree_pane, 3), (self.split_panel, 2))),
            create_row(self.recompute_button),
        )
        self._marks_slot = JobSlot(state.runner)
        self._marks_slot.succeeded.connect(self.plot.set_atac_nodes)
        self.plot.clicked.connect(self._on_clicked)
        self.plot.double_clicked.connect(self._on_double_clicked)
        self.plot.extend_menu = self._extend_menu
        self.split_panel.part_requested.connect(self._select_node)
        state.selection.committed.connect(self._follow_selection)

    def create_job(self) -> Callable[[StepContext], TreeLayout] | str:
        shows_saved_clusters = labellings.shows_saved_clusters(self.state.context)
        self.recompute_button.setVisible(shows_saved_clusters)
        if shows_saved_clusters:
            return _SAVED_CLUSTERS_MESSAGE
        return lambda context: TreeLayout.from_cut(
            steering.require_cut(context), columns.get_labelling(context, columns.CLUSTER)
        )

    def show_result(self, result: TreeLayout) -> None:
        self.plot.show_layout(result)
        self._show_current_node()
        self._update_status()
        if len(self.state.modalities) == 2 and self._evidence_model.is_cheap_to_compute():
            find_marks = partial(
                tree_evidence.find_atac_splits, tree=result.cut.tree, nodes=list(result.positions)
            )
            self.state.jobs.submit(
                self._marks_slot, self.state.jobs.defer_while_editing(find_marks)
            )

    def _update_status(self) -> None:
        config = self.state.config
        edit_count = sum(edit.focus == config.focus for edit in config.tree_edits)
        graft_count = 0 if config.focus else len(config.grafts)
        counts = {"edit": edit_count, "graft": graft_count}
        text = ", ".join(format_count(count, noun) for noun, count in counts.items() if count)
        if edit_count and (unmatched_count := steering.count_unmatched_edits(self.state.context)):
            text += (
                f"; {unmatched_count} no longer matching a node, and applied in part or not at all"
            )
        self.status_label.setText(text or _HINT)
        self.clear_edits_button.setVisible(edit_count > 0)
        self.remove_grafts_button.setVisible(graft_count > 0)

    def _show_current_node(self) -> None:
        """Show the node that was last chosen or, if it is hidden, the cluster that contains it."""
        if self.result is None:
            return
        cut = self.result.cut
        if self._current_cells is None:
            self._current_cells = cut.tree.get_cell_mask(cut.clusters[0])
        node, _ = cut.tree.match_node(self._current_cells)
        node = next(
            visible
            for visible in (node, *cut.tree.get_ancestors(node))
            if visible in self.result.positions
        )
        self.plot.set_current_node(node)
        self.split_panel.show_node(TreeActions(self.state, cut, node))

    def _follow_selection(self) -> None:
        selection = self.state.selection
        if self.result and not self.is_stale and selection.name in self.result.cut.tree.names:
            tree = self.result.cut.tree
            node = tree.names.index(selection.name)
            if node in self.result.positions and tree.sizes[node] == selection.count:
                self._current_cells = selection.mask
                self._show_current_node()

    def _select_node(self, node: int) -> None:
        """Select the cells of `node` without making it the current node."""
        if self.result:
            self.state.selection.select_cells(self.result.cut.tree.get_cell_mask(node))

    def _find_actions(self, position: QPointF) -> TreeActions | None:
        node = self.plot.find_node(position)
        if node is None or self.result is None:
            return None
        return TreeActions(self.state, self.result.cut, node)

    def _on_clicked(self, position: QPointF, modifiers: Modifiers) -> None:
        if actions := self._find_actions(position):
            cells = actions.cut.tree.get_cell_mask(actions.node)
            self.state.selection.select_cells(cells, modifiers, name=actions.name)
        else:
            self.state.selection.clear()

    def _on_double_clicked(self, position: QPointF) -> None:
        if actions := self._find_actions(position):
            actions.toggle_node()

    def _extend_menu(self, menu: QMenu, position: QPointF) -> None:
        if actions := self._find_actions(position):
            actions.populate_menu(menu, self)

    def _reset_view(self) -> None:
        super()._reset_view()
        self._current_cells = self.split_panel.node_actions = None
