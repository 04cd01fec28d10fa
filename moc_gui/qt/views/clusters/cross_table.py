"""Contingency table of two labellings: computed, imported, annotated or pinned."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QPointF
from PySide6.QtGui import QPolygonF

from moc_gui.analysis import columns, imported
from moc_gui.analysis.clusters import labellings, notes
from moc_gui.analysis.comparison import compute_agreement, sort_groups_by_overlap
from moc_gui.data import Array, Labels, format_display_name
from moc_gui.engine.config import ANNOTATION
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.factories import STRETCH, ValueComboBox, create_label, create_row
from moc_gui.qt.plots.tile_grid import SelectionBars, add_tiles, get_tile_at, get_tile_slices
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.clusters.contingency_plot import ContingencyView, LabellingPair

_RNA_BY_ATAC = labellings.get_rna_clusters.name, labellings.get_atac_clusters.name
_IMPUTED_ATAC_LABELLINGS = {
    labellings.get_atac_clusters.name,
    labellings.get_published_scmoc_clusters.name,
}
_MIN_DRAWN_FRACTION, _MIN_LABELLED_FRACTION = 0.01, 0.05


class CrossTable(ContingencyView):
    """Heat map of the row-normalised overlap of two labellings, with their agreement."""

    def __init__(self, state: AppState) -> None:
        self.labelling_combos = [
            ValueComboBox(f"The labelling along the {axis}.", min_characters=10)
            for axis in ("rows", "columns")
        ]
        self.summary_label = create_label(
            role="muted",
            tooltip="Computed on the cells labelled in both. The adjusted Rand index is 1 for "
            "identical groups and about 0 for unrelated ones. Cells match if their two groups are "
            "paired in a one-to-one matching of the groups.",
        )
        row_combo, column_combo = self.labelling_combos
        header = create_row(
            row_combo, create_label("by"), column_combo, self.summary_label, STRETCH, margin=3
        )
        super().__init__(state, "cross table", header)
        self._user_choice: tuple[str, ...] = ()
        self._author_labelling_cache: tuple[object, str | None] | None = None
        for combo in self.labelling_combos:
            combo.activated.connect(self._on_combo_activated)
        self.plot.tooltip_provider = self._get_tooltip
        self.plot.clicked.connect(
            lambda position, modifiers: self._on_brushed(QPolygonF([position]), modifiers, True)
        )
        self.plot.brushed.connect(self._on_brushed)
        state.opened.connect(self._reset_state)

    def create_job(self) -> Callable[[StepContext], LabellingPair]:
        available = columns.list_labellings(self.state.context)
        has_user_choice = self._user_choice and set(self._user_choice) <= set(available)
        names = (
            self._user_choice
            if has_user_choice
            else self._get_default_labellings(self.state.context)
        )
        for combo, name in zip(self.labelling_combos, names, strict=True):
            combo.set_options((option, option) for option in available)
            combo.select_value(name)
        self.summary_label.clear()

        def compute_result(context: StepContext) -> LabellingPair:
            row_labels, column_labels = (columns.get_labelling(context, name) for name in names)
            # Keep its input errors and its slow first call off the GUI thread.
            compute_agreement(row_labels, column_labels)
            if len(context.workspace.modalities) == 2 and context.workspace.loaded_dataset:
                notes.get_atac_verdict(context)
            return row_labels, column_labels if names == _RNA_BY_ATAC else sort_groups_by_overlap(
                row_labels, column_labels
            )

        return self.state.jobs.defer_after_clusters(compute_result)

    def draw_counts(self, row_labels: Labels, column_labels: Labels) -> None:
        plot, fractions = self.plot, self.counts / self.counts.sum(axis=1, keepdims=True).clip(1)
        row_name, column_name = (combo.value for combo in self.labelling_combos)
        problem = notes.ATAC_PROBLEM_LABELS.get(
            notes.get_atac_verdict.peek(self.state.context) or ""
        )
        is_misleading = (
            problem
            and len(self.state.modalities) == 2
            and {row_name, column_name} & _IMPUTED_ATAC_LABELLINGS
        )
        warning = f"ATAC: {problem}. Its clusters only echo RNA" if is_misleading else ""
        plot.set_titles(warning, format_display_name(column_name), format_display_name(row_name))
        percentages = np.round(100 * fractions).astype(int).astype(str)
        texts = np.where(fractions >= _MIN_LABELLED_FRACTION, percentages, "")
        add_tiles(plot, np.where(fractions >= _MIN_DRAWN_FRACTION, fractions, np.nan), texts)
        plot.left_axis.set_tick_labels(row_labels.names)
        plot.bottom_axis.set_tick_labels(column_labels.names)
        plot.colour_bar.show_colour_map("% of the row", 0, 100, plot.colour_map_name)
        self.selection_bars = SelectionBars(plot)
        agreement = compute_agreement(row_labels, column_labels)
        self.summary_label.setText(
            f" ARI {agreement.adjusted_rand:.2f} · {agreement.matched:.0%} match"
        )

    def mark_selection(self, selected_counts: Array) -> None:
        rows, columns = np.nonzero(selected_counts)
        self.selection_bars.set_bars(
            columns, rows + 0.8, (selected_counts / self.counts.clip(1))[rows, columns], 0.2
        )

    def _find_author_labelling(self, context: StepContext) -> str | None:
        """Return the name of the labelling by the data's authors, or None.

        Inference scans all cells for each column, so it is cached until the columns change.
        """
        if (
            self._author_labelling_cache is None
            or self._author_labelling_cache[0] != context.config.columns
        ):
            self._author_labelling_cache = (
                context.config.columns,
                imported.infer_author_labelling(context),
            )
        return self._author_labelling_cache[1]

    def _reset_state(self) -> None:
        self._user_choice, self._author_labelling_cache = (), None

    def _get_default_labellings(self, context: StepContext) -> tuple[str, str]:
        """Return the names of the row and column labellings to show by default.

        In order of preference: an imported analysis with embeddings against the clusters, scMoC's
        RNA against ATAC clusters, then any available labelling.
        """
        author_labelling, is_paired = (
            self._find_author_labelling(context),
            len(context.workspace.modalities) > 1,
        )
        is_scmoc = context.params.method != "joint"
        if is_paired and is_scmoc and not (author_labelling and context.cells.embeddings):
            return _RNA_BY_ATAC
        if other_labelling := author_labelling or (context.config.annotation and ANNOTATION):
            return other_labelling, columns.CLUSTER
        return columns.CLUSTER, f"{context.workspace.modalities[0]}_cluster"

    def _on_combo_activated(self) -> None:
        self._user_choice = tuple(combo.value for combo in self.labelling_combos)
        self.invalidate()

    def _on_brushed(self, polygon: QPolygonF, modifiers: Modifiers, final: bool) -> None:
        self.select_cells(*get_tile_slices(polygon), modifiers, final)

    def _get_tooltip(self, position: QPointF) -> str:
        if not self.result or not (tile := get_tile_at(position, self.counts.shape)):
            return ""
        count, total = self.counts[tile], max(1, self.counts[tile[0]].sum())
        names = (labels.names[index] for labels, index in zip(self.result, tile, strict=True))
        return f"{' × '.join(names)}\n{count:,} cells, {count / total:.0%} of the row"
