"""The evidence for the split of one node of the cluster tree, with the button that applies it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QSizePolicy

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import tree_evidence
from moc_gui.analysis.clusters.tree import get_tree
from moc_gui.analysis.clusters.tree_evidence import SplitEvidence
from moc_gui.analysis.interpretation import Contrast
from moc_gui.analysis.report.text_formatting import format_list
from moc_gui.data import Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    STRETCH,
    create_button,
    create_column,
    create_label,
    create_row,
    format_tooltip,
    set_role,
)
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.clusters.evidence_model import EvidenceModel
from moc_gui.qt.views.clusters.separation_plot import draw_separation
from moc_gui.qt.views.clusters.tree_actions import TreeActions

_SUPPORT_TEXTS = {"both": "RNA and ATAC", "RNA": "RNA", "ATAC": "ATAC"}


@dataclass(frozen=True)
class _Part:
    verdict: str
    markers: list[list[str]]
    """The features that are higher in it, for each modality."""


@dataclass(frozen=True)
class _SplitSummary:
    evidence: SplitEvidence
    told_by: str
    parts: list[_Part]


class SplitPanel(AsyncView[_SplitSummary | str]):
    """What splitting the current node gives, or has given."""

    part_requested = Signal(int)
    """The user asked to see the cells of this node."""

    def __init__(self, state: AppState, evidence_model: EvidenceModel) -> None:
        super().__init__(state)
        self._evidence_model = evidence_model
        self.node_actions: TreeActions | None = None
        self.title_label = create_label(role="heading")
        self.toggle_button = create_button(
            "", "Split or collapse it.", self._toggle_node, role="primary"
        )
        name_button = create_button(
            "Name node…",
            "Name this node's cells, as a lineage, a type or a state.",
            self._name_node,
        )
        self.markers_button = create_button(
            "Markers", "List all genes or peaks that differ between the parts.", self._show_markers
        )
        self.part_buttons = [
            create_button(
                "", "Show its cells on the maps.", partial(self._request_part, i), role="flat"
            )
            for i in range(2)
        ]
        self.marker_labels = [create_label(role="muted") for _ in range(2)]
        self.support_label, self.explanation_label = (
            create_label(wrap=True),
            create_label(wrap=True),
        )
        self.plot = Plot(state, "split")
        self.plot.left_axis.hide()
        self.plot.setMinimumHeight(45)
        rows = []
        for button, label in zip(self.part_buttons, self.marker_labels, strict=True):
            label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
            label.setIndent(6)
            rows += [create_row(button, STRETCH), create_row(label)]
        content = create_column(
            *rows,
            self.plot,
            self.support_label,
            self.explanation_label,
            margin=3,
            stretch=self.plot,
        )
        content.setSpacing(1)
        self.set_layouts(
            content,
            create_row(
                self.title_label,
                STRETCH,
                name_button,
                self.markers_button,
                self.toggle_button,
                margin=3,
            ),
        )

    def show_node(self, actions: TreeActions) -> None:
        self.node_actions = actions
        has_parts = bool(actions.cut.tree.children[actions.node])
        self.title_label.setText(f"{'Node' if actions.is_split else 'Cluster'} {actions.name}")
        self.toggle_button.setText("Collapse" if actions.is_split else "Split")
        self.toggle_button.setToolTip(
            format_tooltip(
                actions.describe_collapse()
                if actions.is_split
                else "Replace it by these two parts."
            )
        )
        self.toggle_button.setVisible(has_parts)
        self.markers_button.setVisible(has_parts)
        self.invalidate()

    def create_job(self) -> Callable[[StepContext], _SplitSummary | str] | str:
        if self.node_actions is None:
            return ""
        tree, index = self.node_actions.cut.tree, self.node_actions.node
        if not tree.children[index]:
            return "This is a leaf of the tree. Recluster its cells to go finer."
        if not self._evidence_model.is_cheap_to_compute():
            return "The evidence for so many cells is computed when you open the Evidence tab."

        def summarise_split(context: StepContext) -> _SplitSummary | str:
            if get_tree(context) != tree:
                return ""  # The tree view is about to choose a node of the new tree.
            node = tree_evidence.locate_node(context, tree, index)
            if (evidence := node.assess_split()) is None:
                return "One of its parts has too few cells to compare."
            markers = [node.find_markers(modality) for modality in context.workspace.modalities]
            parts = [
                _Part(
                    tree_evidence.locate_node(context, tree, child).assess_cluster().verdict,
                    [names[side] for names in markers],
                )
                for side, child in enumerate(tree.children[index])
            ]
            return _SplitSummary(evidence, tree_evidence.describe_support(node, evidence), parts)

        return self.state.jobs.defer_while_editing(summarise_split)

    def show_result(self, result: _SplitSummary | str) -> None:
        if isinstance(result, str) or self.node_actions is None:
            self.show_message(str(result))
            return
        tree = self.node_actions.cut.tree
        children = tree.children[self.node_actions.node]
        for child, part, button, label in zip(
            children, result.parts, self.part_buttons, self.marker_labels, strict=True
        ):
            button.setText(f"{tree.names[child]} · {tree.sizes[child]:,} cells · {part.verdict}")
            lines = [" ".join(names) for names in part.markers if names]
            label.setText("\n".join(lines) or "No clear markers")
            label.setToolTip(format_tooltip("\n".join(["Higher in this part:", *lines])))
        separation, evidence = result.evidence.comparison.separation, result.evidence
        support = _SUPPORT_TEXTS.get(result.told_by)
        gap = "a gap" if separation.has_gap else "no gap"
        self.support_label.setText(
            f"They differ in {support}, with {gap} (d′ {separation.d_prime:.1f})."
            if support
            else "Noise could give this split."
        )
        self.explanation_label.setText(
            f"Explained by {format_list(evidence.explained_by)}."
            if evidence.explained_by
            else f"Not explained by {format_list(evidence.tested_covariates, 'or')}."
        )
        set_role(self.explanation_label, "error" if evidence.explained_by else "muted")
        self.explanation_label.setVisible(bool(support or evidence.explained_by))
        names = [tree.names[child] for child in children]
        self.plot.draw_items(
            lambda: draw_separation(
                self.plot, separation, *zip(names, self._get_part_colours(names), strict=True)
            )
        )

    def _get_part_colours(self, names: list[str]) -> list[int]:
        """Return the parts' colours on the maps, or two greys unless both are clusters."""
        labels = columns.peek_labelling(self.state.context, columns.CLUSTER)
        if labels is None or not set(names) <= set(labels.names):
            return [self.plot.get_colour(token).rgba() for token in ("muted", "text")]
        palette = self.state.appearance.palette.get_colours(columns.CLUSTER, labels)
        return [int(palette[labels.names.index(name)]) for name in names]

    def _name_node(self) -> None:
        if self.node_actions:
            self.node_actions.name_node(self)

    def _toggle_node(self) -> None:
        if self.node_actions:
            self.node_actions.toggle_node()

    def _request_part(self, side: int) -> None:
        if actions := self.node_actions:
            self.part_requested.emit(actions.cut.tree.children[actions.node][side])

    def _show_markers(self) -> None:
        if actions := self.node_actions:
            tree = actions.cut.tree
            children = tree.children[actions.node]
            codes = np.select(list(map(tree.get_cell_mask, children)), [0, 1], -1)
            parts = Labels(codes.astype(np.int32), tuple(tree.names[child] for child in children))
            self.state.requests.markers_requested.emit(
                " vs ".join(parts.names), Contrast(parts, labelled_only=True)
            )
