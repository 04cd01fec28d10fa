"""The Evidence tab."""

from collections.abc import Callable

import pandas as pd
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu

from moc_gui.analysis.clusters.evidence import ClusterEvidence
from moc_gui.analysis.clusters.verdicts import DOUBTFUL_VERDICTS, VERDICT_DESCRIPTIONS
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.data_frame_model import ColumnSpec
from moc_gui.qt.controls.factories import (
    STRETCH,
    create_button,
    create_column,
    create_row,
    create_splitter,
    escape_mnemonics,
)
from moc_gui.qt.controls.grouping_view import GroupingView
from moc_gui.qt.controls.table import DataTable, get_swatch_colours
from moc_gui.qt.dialogs.doublet_dialog import ask_to_drop_doublets
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.clusters.cluster_actions import ClusterActions
from moc_gui.qt.views.clusters.evidence_model import EvidenceModel
from moc_gui.qt.views.clusters.separation_plot import draw_separation

_COLUMN_SPECS = (
    ColumnSpec("cluster", "Cluster", "Click to select its cells. Right-click for more."),
    ColumnSpec("verdict", "Verdict", "Summary of the evidence. Hover over a row for details.", 76),
    ColumnSpec("nearest", "Nearest", "The cluster that is least separated from it."),
    ColumnSpec(
        "told_by", "Told by", "The modality that separates it from its nearest cluster.", 50
    ),
    ColumnSpec(
        "separation",
        "Apart",
        "Distance from its nearest cluster, in standard deviations. Splitting a continuous "
        "gradient gives up to 2.7.",
        40,
        ".1f",
    ),
    ColumnSpec(
        "stability",
        "Stable",
        "How well it is recovered when the analysis is rerun on 80% of the cells: 1 is exactly.",
        44,
        ".2f",
    ),
    ColumnSpec("rna_depth", "RNA ×", "Its median RNA counts, over its nearest's.", 44, ".1f"),
    ColumnSpec("atac_depth", "ATAC ×", "Its median ATAC counts, over its nearest's.", 50, ".1f"),
    ColumnSpec("doublet_share", "Doublets", "Its fraction of likely doublets.", 56, ".0%"),
    ColumnSpec(
        "top_sample_share",
        "Sample",
        "The largest fraction of its cells from one sample, adjusted to equal sample sizes.",
        50,
        ".0%",
    ),
)
_MAX_BUTTON_NAME_WIDTH_PX = 150


class EvidenceView(GroupingView[ClusterEvidence]):
    """Table of the evidence for each cluster, with actions to merge, compare or drop clusters."""

    def __init__(self, state: AppState, evidence_model: EvidenceModel) -> None:
        super().__init__(state)
        self.evidence_model, self.current_row = evidence_model, 0
        self.table, self.plot = (
            DataTable(state, "evidence", _COLUMN_SPECS),
            Plot(state, "separation"),
        )
        self.table.row_selected.connect(self._on_row_selected)
        self.table.extend_menu = self._extend_menu
        self.merge_button = create_button(
            "", "Make one cluster of the two.", lambda: self._create_pair_actions().merge_clusters()
        )
        self.compare_button = create_button(
            "Compare them",
            "Find the markers that distinguish it from its nearest cluster.",
            lambda: self._create_pair_actions().request_markers(
                " vs ".join(self._create_pair_actions().names)
            ),
        )
        self.drop_button = create_button(
            "",
            "Leave its cells out of the analysis.",
            lambda: self._create_actions([self.current_row]).drop_cells(),
        )
        self.doublets_button = create_button(
            "Drop likely doublets…",
            "See how many there are, and leave them out.",
            lambda: ask_to_drop_doublets(self, state),
        )
        self.stability_button = create_button(
            "Measure stability",
            "Run the analysis again three times.",
            evidence_model.measure_stability,
        )
        button_row = create_row(
            self.merge_button,
            self.compare_button,
            self.drop_button,
            STRETCH,
            self.stability_button,
            self.doublets_button,
            margin=3,
        )
        self.set_layouts(
            create_column(
                splitter := create_splitter((self.table, 3), (self.plot, 1)),
                button_row,
                stretch=splitter,
            )
        )
        evidence_model.stability_changed.connect(self._refresh_result)
        state.appearance.palette_changed.connect(self._refresh_result)
        state.selection.committed.connect(self._on_selection_changed)

    def create_job(self) -> Callable[[StepContext], ClusterEvidence]:
        self.evidence_model.measure_stability(skip_if_large=True)
        return self.evidence_model.create_job()

    def show_result(self, result: ClusterEvidence) -> None:
        frame = self.evidence_model.add_stability(result).table.copy()
        self.cluster_colours = self.state.appearance.palette.get_colours(
            self.state.appearance.grouping, result.labels
        )
        frame["_icon"] = get_swatch_colours(
            self.state, self.state.appearance.grouping, result.labels
        )
        frame["_tip"] = [format_evidence_tooltip(row) for _, row in frame.iterrows()]
        frame["_alarm"] = frame["verdict"].isin(DOUBTFUL_VERDICTS)
        self.table.show_frame(frame)
        visibility = {
            spec.key: spec.key in frame and frame[spec.key].notna().any() for spec in _COLUMN_SPECS
        }
        self.table.set_column_visibility(visibility | {"told_by": len(self.state.modalities) > 1})
        self.stability_button.setVisible(self.evidence_model.needs_stability_request)
        self.doublets_button.setVisible("doublet_share" in frame)
        self.current_row = min(self.current_row, len(frame) - 1)
        self._on_selection_changed()

    def _refresh_result(self) -> None:
        if self.result and not self.is_stale:
            self.show_result(self.result)

    def _create_actions(self, rows: list[int]) -> ClusterActions:
        assert self.result
        labels = self.result.labels
        return ClusterActions(
            self.state, self.state.appearance.grouping, labels, [labels.names[i] for i in rows]
        )

    def _create_pair_actions(self) -> ClusterActions:
        """Return the actions on the current cluster together with its nearest cluster."""
        return self._create_actions([self.current_row]).with_clusters(
            [self.table.frame["nearest"][self.current_row]]
        )

    def _on_row_selected(self, index: int, modifiers: Modifiers) -> None:
        self.current_row = index
        self.table.select_groups(self._create_actions([]).labels, index, modifiers)

    def _extend_menu(self, menu: QMenu, index: int | None) -> None:
        if index is not None:
            self._create_actions(self.table.get_target_rows(index)).populate_menu(menu)

    def _on_selection_changed(self) -> None:
        if self.result is None:
            return
        names = self.result.labels.names
        if self.state.selection.name in names:
            self.current_row = names.index(self.state.selection.name)
        if len(self.table.selected_rows) < 2:
            self.table.highlight_rows(self.current_row)
        name, nearest = self.table.frame.loc[self.current_row, ["cluster", "nearest"]]
        elide_text, elide_mode = self.fontMetrics().elidedText, Qt.TextElideMode.ElideRight
        short_names = [
            escape_mnemonics(elide_text(text, elide_mode, _MAX_BUTTON_NAME_WIDTH_PX))
            for text in (name, nearest)
        ]
        self.merge_button.setText(f"Merge {short_names[0]} and {short_names[1]}")
        self.merge_button.setVisible(bool(nearest) and self._create_pair_actions().can_merge)
        self.compare_button.setVisible(bool(nearest))
        self.drop_button.setText(f"Drop {short_names[0]}")
        self.plot.draw_items(lambda: self._draw_plot(name, nearest))

    def _draw_plot(self, name: str, nearest: str) -> None:
        """Draw stacked histograms of both clusters along their most discriminating axis."""
        plot, separation = self.plot, self.result.separations.get(name) if self.result else None
        plot.left_axis.set_shown(separation is not None)
        plot.bottom_axis.set_shown(separation is not None)
        if not (self.result and separation):
            plot.set_titles()
            return
        plot.set_titles("A gap parts them" if separation.has_gap else "No clear gap", left="Cells")
        colours = dict(zip(self.result.labels.names, self.cluster_colours.tolist(), strict=True))
        draw_separation(plot, separation, (name, colours[name]), (nearest, colours[nearest]))


def format_evidence_tooltip(row: pd.Series) -> str:
    """Format one `row` of the evidence table as tooltip text."""
    lines = [VERDICT_DESCRIPTIONS[row["verdict"]]]
    if row["nearest"]:
        descriptions = {"both": "RNA and ATAC", "neither": "neither modality clearly"}
        modality_text = descriptions.get(row["told_by"], row["told_by"])
        lines.append(f"Its nearest cluster is {row['nearest']}, separated by {modality_text}.")
    if row["verdict"] == "one sample":
        lines.append(f"That sample is {row['top_sample']}.")
    return "\n".join(lines)
