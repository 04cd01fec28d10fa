"""The table of groups in the Clusters panel."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu

from moc_gui.analysis import columns, quality
from moc_gui.analysis.clusters.evidence import ClusterEvidence
from moc_gui.analysis.clusters.verdicts import DOUBTFUL_VERDICTS
from moc_gui.data import Array, Clustering, Labels, Mask, Split
from moc_gui.engine.config import is_annotation
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.data_frame_model import ColumnSpec
from moc_gui.qt.controls.factories import (
    ValueComboBox,
    create_button,
    create_column,
    create_row,
    format_tooltip,
)
from moc_gui.qt.controls.table import DataTable, get_swatch_colours
from moc_gui.qt.dialogs.annotation_dialog import ask_to_name_cells, copy_labels_to_annotation
from moc_gui.qt.dialogs.order_dialog import OrderDialog
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.clusters.cluster_actions import ClusterActions
from moc_gui.qt.views.clusters.evidence_model import EvidenceModel
from moc_gui.qt.views.clusters.evidence_tab import format_evidence_tooltip
from moc_gui.qt.views.clusters.tree_actions import TreeActions

_COLUMN_SPECS = (
    ColumnSpec("name", "Name", "Click to select its cells. Double-click to name them."),
    ColumnSpec("cells", "Cells", "How many cells it has.", 44, ","),
    ColumnSpec("selected", "Sel.", "How many of them are selected.", 40, ",.0f"),
    ColumnSpec("verdict", "Verdict", "Summary of its evidence. See the Evidence tab.", 62),
    ColumnSpec("annotation", "Named", "The name that you gave most of its cells."),
)


class ClusterTable(AsyncView[tuple[str, Clustering]]):
    """Legend of the current labelling, with sizes, verdicts and actions to name or merge groups."""

    cell_types_requested = Signal()

    def __init__(self, state: AppState, evidence_model: EvidenceModel) -> None:
        super().__init__(state)
        self.table = DataTable(state, "clusters", _COLUMN_SPECS)
        self.table.row_selected.connect(
            lambda *arguments: self.table.select_groups(self.labels, *arguments)
        )
        self.table.row_double_clicked.connect(lambda index: self._rename_rows([index]))
        self.table.extend_menu = self._extend_menu
        self.labelling_combo = ValueComboBox(
            "Which labelling to list, colour by, and find markers for."
        )
        self.labelling_combo.activated.connect(
            lambda: state.appearance.colour_by(self.labelling_combo.value, group=True)
        )
        self.merge_button = create_button(
            "Merge",
            "Make one cluster of the chosen rows. Ctrl adds a row.",
            lambda: self._create_actions().merge_clusters(),
        )
        self.reject_split_button = create_button(
            "Reject split",
            "Make one cluster again of the parts of the chosen split.",
            lambda: self._create_actions().with_siblings().merge_clusters(),
        )
        self.compare_parts_button = create_button(
            "Compare parts",
            "Find the markers that distinguish the parts of the chosen split.",
            self._compare_siblings,
        )
        self.split_button = create_button(
            "Split",
            "Replace the chosen cluster by its two parts. The Clusters tab shows the evidence.",
            lambda: self._edit_tree(TreeActions.split_node),
        )
        self.collapse_button = create_button(
            "Collapse", "", lambda: self._edit_tree(TreeActions.collapse_node)
        )
        self.use_as_annotation_button = create_button(
            "Use as annotation",
            "Copy these labels into your annotation, which no rerun changes.",
            self._copy_to_annotation,
        )
        self.cell_types_button = create_button(
            "Name the cell types",
            "See which type each cluster may be, and the genes behind that.",
            self.cell_types_requested.emit,
            role="primary",
        )
        self._is_cell_types_prompt_enabled = True
        self.unnamed_button = create_button(
            "",
            "Select them.",
            lambda: state.selection.select_cells(self._get_unnamed_mask()),
            role="flat",
        )
        self.rename_button = create_button(
            "Rename or merge…",
            "Give the chosen rows one name.",
            lambda: self._rename_rows(self.table.selected_rows),
        )
        order_button = create_button(
            "Order…",
            "Put these groups in your own order, for every plot.",
            self._ask_for_order,
            role="flat",
        )
        button_rows = (
            create_row(
                self.split_button,
                self.collapse_button,
                self.reject_split_button,
                self.compare_parts_button,
            ),
            create_row(
                self.merge_button,
                self.cell_types_button,
                self.use_as_annotation_button,
                self.rename_button,
            ),
        )
        self.set_layouts(
            create_column(self.table, self.unnamed_button, *button_rows),
            create_row(
                self.labelling_combo,
                self.wrap_result_controls(order_button),
                stretch=self.labelling_combo,
            ),
        )
        self.layout().setContentsMargins(4, 4, 4, 4)  # type: ignore[union-attr]
        # Verdicts are slower to compute than labels, so they run in a separate slot.
        self._evidence_model, self._evidence_slot = evidence_model, JobSlot(state.runner)
        self._evidence: ClusterEvidence | None = None
        self._shown_content: object = None
        evidence_model.evidence_computed.connect(self._on_evidence_computed)
        state.appearance.changed.connect(self.invalidate)
        state.selection.changed.connect(self._update_selection)

    @property
    def labels(self) -> Labels:
        """The labels of the current result, which must exist."""
        assert self.result
        return self.result[1].labels

    def create_job(self) -> Callable[[StepContext], tuple[str, Clustering]]:
        name = self.state.appearance.grouping
        options = dict.fromkeys([*columns.list_labellings(self.state.context), name])
        self.labelling_combo.set_options((option, option) for option in options)
        self.labelling_combo.select_value(name)
        return lambda context: (
            name,
            Clustering(columns.get_labelling(context, name), columns.get_splits(context, name)),
        )

    def show_result(self, result: tuple[str, Clustering]) -> None:
        name, labels = result[0], result[1].labels
        if not labels.names:
            self.show_message(
                "No cell has a name yet. Select cells and press Name, or use a labelling."
                if is_annotation(name)
                else "No cell has a label here."
            )
            return
        frame = pd.DataFrame(
            {
                "name": labels.names,
                "cells": labels.get_sizes(),
                "selected": self._count_selected_cells(),
            }
        )
        frame["_icon"] = get_swatch_colours(self.state, name, labels)
        names = (
            labels.find_majority_labels(annotation)
            if (annotation := self.state.config.annotation)
            else []
        )
        if set(names) - {"", *labels.names}:
            frame["annotation"] = names
        has_verdicts = columns.is_clustering(name)
        if has_verdicts and self._evidence_model.is_cheap_to_compute():
            job = self.state.jobs.defer_while_editing(self._evidence_model.create_job())
            self.state.jobs.submit(self._evidence_slot, job)
        # Most edits, such as a new κ, leave the table as it is.
        content = result, list(frame["_icon"]), names, self.state.config.params.method
        if content == self._shown_content:
            return
        self._shown_content = content
        self.table.show_frame(frame)
        self.table.set_column_visibility(
            {"annotation": "annotation" in frame, "verdict": has_verdicts}
        )
        self.table.fit_first_column(has_verdicts and "annotation" in frame)
        self._update_verdicts()
        has_splits = any(split.accepted for split in result[1].splits)
        self.compare_parts_button.setVisible(has_splits)
        self.reject_split_button.setVisible(has_splits)
        self._update_naming_buttons()
        self._update_selection()

    def set_cell_types_prompt_enabled(self, enabled: bool) -> None:
        """Allow or suppress the "Name the cell types" button, which is redundant on that tab."""
        self._is_cell_types_prompt_enabled = enabled
        self._update_naming_buttons()

    def _update_naming_buttons(self) -> None:
        name = self.result[0] if self.result else ""
        can_suggest = columns.is_clustering(name) and "rna" in self.state.modalities
        show_prompt = (
            can_suggest and self._is_cell_types_prompt_enabled and not self.state.config.annotation
        )
        self.cell_types_button.setVisible(show_prompt)
        self.use_as_annotation_button.setVisible(not is_annotation(name) and not show_prompt)
        self.rename_button.setVisible(is_annotation(name))
        unnamed_count = int(self._get_unnamed_mask().sum()) if is_annotation(name) else 0
        self.unnamed_button.setText(f"Cells with no name yet: {unnamed_count:,}")
        self.unnamed_button.setVisible(unnamed_count > 0)

    def _get_unnamed_mask(self) -> Mask:
        """Return the mask of the analysed cells that have no label."""
        status = quality.get_qc_status.peek(self.state.context)
        return (self.labels.codes < 0) & (status.isin({quality.PASS}) if status else True)

    def _ask_for_order(self) -> None:
        if self.result:
            OrderDialog(self, self.state, self.result[0], self.labels.names).open()

    def _copy_to_annotation(self) -> None:
        copy_labels_to_annotation(
            self, self.state, self.labels, f"annotate from {self.state.appearance.grouping}"
        )

    def _on_evidence_computed(self, evidence: ClusterEvidence) -> None:
        if self.result and not self.is_stale and evidence.labels == self.labels:
            self._evidence = evidence
            self._update_verdicts()

    def _update_verdicts(self) -> None:
        if self.result is None or self.is_stale:
            return
        verdicts = pd.Series("", range(len(self.labels.names)))
        tooltips = pd.Series(
            [_format_split_notes(name, self.result[1].splits) for name in self.labels.names]
        )
        if self._evidence and self._evidence.labels == self.labels:
            evidence_table = self._evidence.table
            verdicts, tooltips = (
                evidence_table["verdict"],
                evidence_table.apply(format_evidence_tooltip, axis=1) + "\n" + tooltips,
            )
        updated_columns = {
            "verdict": verdicts,
            "_tip": tooltips.str.strip(),
            "_alarm": verdicts.isin(DOUBTFUL_VERDICTS),
        }
        for key, values in updated_columns.items():
            self.table.update_column(key, values.to_numpy())
        self.table.fit_column_widths()
        self.table.setColumnWidth(2, self.table.columnWidth(1))  # "Sel." can equal "Cells".

    def _count_selected_cells(self) -> Array:
        """Return the number of selected cells per group, with NaN in place of zero."""
        counts = self.state.selection.count_by(self.labels)
        return np.where(counts > 0, counts, np.nan)

    def _update_selection(self) -> None:
        if self.result:
            self.table.update_column("selected", selected_counts := self._count_selected_cells())
            # Highlight rows only if the selection is exactly a union of groups.
            is_fully_selected = selected_counts == self.labels.get_sizes()
            is_exact = np.sum(selected_counts[is_fully_selected]) == self.state.selection.count
            self.table.highlight_rows(*np.flatnonzero(is_fully_selected & is_exact))
            actions = self._create_actions()
            self.merge_button.setVisible(actions.can_merge and len(actions.names) > 1)
            for button in (self.compare_parts_button, self.reject_split_button):
                button.setEnabled(len(actions.names) == 1 < len(actions.with_siblings().names))
            self._update_tree_buttons(actions.tree_actions)

    def _update_tree_buttons(self, actions: TreeActions | None) -> None:
        has_tree = self.state.config.params.method == "joint" and (
            self.state.appearance.grouping == columns.CLUSTER
        )
        self.split_button.setVisible(has_tree)
        self.collapse_button.setVisible(has_tree)
        self.split_button.setEnabled(actions is not None and actions.can_split)
        self.collapse_button.setEnabled(actions is not None and actions.collapse_target is not None)
        count = len(actions.list_collapsed_names()) if actions else 0
        self.collapse_button.setText(f"Collapse {count} clusters" if count > 1 else "Collapse")
        self.collapse_button.setToolTip(
            format_tooltip(
                actions.describe_collapse()
                if actions
                else "Join the chosen cluster with its sibling."
            )
        )

    def _edit_tree(self, edit: Callable[[TreeActions], None]) -> None:
        if actions := self._create_actions().tree_actions:
            edit(actions)

    def _create_actions(self, rows: list[int] | None = None) -> ClusterActions:
        """Return the actions on the groups in `rows`, by default the selected rows."""
        assert self.result
        names = [self.labels.names[index] for index in sorted(rows or self.table.selected_rows)]
        return ClusterActions(self.state, self.result[0], self.labels, names)

    def _compare_siblings(self) -> None:
        siblings = self._create_actions().with_siblings()
        siblings.request_markers(f"Parts {', '.join(siblings.names)}")

    def _rename_rows(self, rows: list[int]) -> None:
        if not rows:
            self.state.notifications.announced.emit("Choose one or more rows first.")
            return
        ask_to_name_cells(
            self, self.state, np.isin(self.labels.codes, rows), self.labels.names[rows[0]]
        )

    def _extend_menu(self, menu: QMenu, index: int | None) -> None:
        if index is not None:
            rows = self.table.get_target_rows(index)
            menu.addAction(
                "Give one name…" if len(rows) > 1 else "Name…", lambda: self._rename_rows(rows)
            )
            self._create_actions(rows).populate_menu(menu)
        if not is_annotation(self.state.appearance.grouping):
            menu.addAction("Use all as annotation", self._copy_to_annotation)


def _format_split_notes(name: str, splits: tuple[Split, ...]) -> str:
    return "\n".join(
        f"{split.origin} split into {', '.join(split.parts)}, z = {split.z:.1f}."
        if split.accepted
        else f"{split.origin} split rejected, z = {split.z:.1f}. {split.remark}"
        for split in splits
        if name in split.parts
    )
