"""Table of the rare groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from moc_gui.analysis import quality
from moc_gui.analysis.gene_names import extract_symbol
from moc_gui.analysis.rare.group_edits import is_default_name
from moc_gui.analysis.rare_checks import iter_check_tables
from moc_gui.analysis.rare_tables import build_overview_table
from moc_gui.data import Bicluster, RareGroups
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.data_frame_model import ColumnSpec
from moc_gui.qt.controls.table import DataTable
from moc_gui.qt.jobs.runner import Failure, JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.errors import InputError

# fmt: off
_COLUMN_SPECS = (
    ColumnSpec(
        "_title", "Group",
        "Those that add most come first. “+2” are parts or unions, which a click unfolds.", 50),
    ColumnSpec("_symbols", "Top genes", "The genes that best distinguish it from other cells."),
    ColumnSpec(
        "host", "Tree",
        "“node 8”: it is that node of the cluster tree. “5% of 2”: it lies in cluster 2, but is no "
        "node. “across”: it is a state that several clusters share.", 58),
    ColumnSpec(
        "spread", "Samples",
        "How many samples have cells in it. “Only” means that the others lack it beyond what "
        "chance explains: a type of some donors or conditions, or a batch effect.", 62),
    ColumnSpec(
        "atac", "ATAC",
        "Whether its measured ATAC differs from that of the cells most like it. With few cells or "
        "sparse ATAC, a real type can get “no”.",
        40),
    ColumnSpec(
        "note", "Note",
        "“doublets?”: most of its cells look like two cells. “dying?”: they have much "
        "mitochondrial RNA. “edited”: you added or removed cells.", 40),
    ColumnSpec("cells", "Cells", "How many cells it has.", 38, ","),
    ColumnSpec(
        "strength", "Strength",
        "The evidence that its cells share genes, in multiples of the most that a search of "
        "noise could find. Every listed group reaches 1.", 56, ".1f"),
    ColumnSpec("objective", "Score", "The scCross objective.", 46, ".0f"),
)
# fmt: on


class RareGroupTable(DataTable):
    """Table of rare groups. Columns that need clusters, ATAC or doublet scores fill in later."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state, "rare groups", _COLUMN_SPECS)
        self._state = state
        self._groups: Sequence[Bicluster] = ()
        self._overview, self._current_name = pd.DataFrame(), ""
        self._unfolded_names: set[str] = set()
        self._check_results: dict[bytes, dict[str, object]] = {}
        """Keyed by the `identity` of each group, so that results survive a change of κ or μ."""
        self._slot = JobSlot(state.runner)
        self._slot.progressed.connect(self._on_checks_progressed)
        self._slot.failed.connect(self._report_failure)
        state.opened.connect(self._check_results.clear)
        state.opened.connect(self._unfolded_names.clear)

    def show_groups(self, rare_groups: RareGroups) -> None:
        """List `rare_groups`, and start their checks if the search has finished."""
        context = self._state.context
        self._groups = groups = list(rare_groups.by_name.values())
        self._overview = table = build_overview_table(context, rare_groups)
        n_samples = np.count_nonzero(
            quality.get_samples(context).select_cells(quality.get_focus_mask(context)).get_sizes()
        )
        n_absent = [len(names.split("; ")) if names else 0 for names in table["absent_from"]]
        table["spread"] = [
            f"only {n_samples - absent_count}/{n_samples}"
            if absent_count
            else f"{count}/{n_samples}"
            for count, absent_count in zip(table["samples"], n_absent, strict=True)
        ]
        self._update_frame()

        def run_checks(context: StepContext) -> None:
            for check_results in iter_check_tables(context, groups):
                keys = (group.identity.tobytes() for group in groups)
                context.observer.on_partial_result(
                    dict(zip(keys, check_results.to_dict("records"), strict=True))
                )

        if rare_groups.ending and groups:
            self._state.jobs.submit(self._slot, self._state.jobs.defer_while_editing(run_checks))

    def toggle_fold(self, name: str) -> None:
        """Unfold the parts and unions of the group `name`, or fold them if it is highlighted."""
        if name == self._current_name and name in self._unfolded_names:
            self._unfolded_names.remove(name)
        else:
            self._unfolded_names.add(name)

    def highlight_group(self, name: str) -> None:
        """Highlight the group `name`, which is never folded, like those with a user's name."""
        self._current_name, frame = name, self.frame
        if len(frame):
            is_current = (frame["group"] == name).to_numpy()
            is_named = ~frame["group"].map(is_default_name).to_numpy(bool)
            is_shown = (
                is_current | is_named | frame["parent"].isin(["", *self._unfolded_names]).to_numpy()
            )
            if is_shown.sum() != len(self.visible_rows) or not is_shown[self.visible_rows].all():
                self.set_row_mask(is_shown)
            self.highlight_rows(*np.flatnonzero(is_current).tolist())

    def _on_checks_progressed(self, check_results: object) -> None:
        if isinstance(check_results, dict):  # Upstream steps may also emit partial results.
            for cells, values in check_results.items():
                self._check_results.setdefault(cells, {}).update(values)
            self._update_frame()

    def _update_frame(self) -> None:
        check_results = [
            self._check_results.get(group.identity.tobytes(), {}) for group in self._groups
        ]
        defaults = {"tree": "", "cluster": "", "atac": "", "warning": ""}
        frame = self._overview.join(pd.DataFrame([defaults | row for row in check_results]))
        rows = frame.to_dict("records")
        frame["host"] = [_format_cluster(row) for row in rows]
        frame["_symbols"] = [
            " ".join(map(extract_symbol, row["top_genes"].split())) for row in rows
        ]
        frame["note"] = [
            row["warning"] or "edited" * group.is_edited
            for group, row in zip(self._groups, rows, strict=True)
        ]
        frame["_tip"] = [
            _format_row_tooltip(*pair) for pair in zip(self._groups, rows, strict=True)
        ]
        frame["_dim"] = [bool(row["warning"]) for row in rows]
        child_counts = frame["parent"].value_counts()
        frame["_title"] = [
            f"↳ {row['group']}"
            if row["parent"]
            else row["group"]
            + f" +{child_counts.get(row['group'])}" * (row["group"] in child_counts)
            for row in rows
        ]
        # Each group is followed by those that fold under it.
        families = pd.Index(frame["group"]).get_indexer(
            frame["parent"].where(frame["parent"] != "", frame["group"])
        )
        self.show_frame(frame.iloc[np.argsort(families, kind="stable")].reset_index(drop=True))
        self.highlight_group(self._current_name)
        has_strength = all(group.strength is not None for group in self._groups)
        self.set_column_visibility(
            {
                "spread": any(row["spread"] != "1/1" for row in rows),
                "atac": any(row["atac"] for row in rows),
                "note": any(frame["note"]),
                "strength": has_strength,
                "objective": not has_strength,
            }
        )

    def _report_failure(self, failure: Failure) -> None:
        """Report `failure`, unless it is an input error such as missing counts or clusters.

        The table is still valid without them, and other views report what is missing.
        """
        if not isinstance(failure.error, InputError):
            self._state.notifications.failed.emit(failure)


def _format_cluster(row: dict[str, Any]) -> str:
    if row["tree"] == "within":
        return f"{max(row['cluster_share'], 0.01):.0%} of {row['cluster']}"
    return f"node {row['node']}" if row["tree"] == "node" else row["tree"]


def _format_row_tooltip(group: Bicluster, row: dict[str, Any]) -> str:
    lines = [
        f"{len(group.genes)} genes: {', '.join(group.genes[:8])}",
        f"scCross objective {group.objective:.0f}" + f" at μ = {group.mu}" * (group.mu is not None),
        f"It repeats listed cells: {row['overlap']}" * bool(row["overlap"]),
        f"Absent from {row['absent_from']}" * bool(row["absent_from"]),
        f"{len(group.related):,} other cells express most of its genes" * bool(len(group.related)),
    ]
    return "\n".join(filter(None, lines))
