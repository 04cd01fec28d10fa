"""The Compare tab: differential expression and abundance between two conditions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PySide6.QtWidgets import QTabWidget

from moc_gui.analysis.conditions import comparison, sample_values
from moc_gui.analysis.conditions.comparison import Comparison
from moc_gui.analysis.conditions.design import Design
from moc_gui.analysis.gene_names import extract_symbol
from moc_gui.analysis.interpretation import SIGNIFICANCE_LEVEL
from moc_gui.data import Feature
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.data_frame_model import P_ADJUSTED_COLUMN, ColumnSpec
from moc_gui.qt.controls.factories import (
    create_button,
    create_column,
    create_label,
    create_row,
    create_splitter,
    wrap_layout,
)
from moc_gui.qt.controls.grouping_view import GroupingView
from moc_gui.qt.controls.table import DataTable, create_search_box, save_table
from moc_gui.qt.plots.volcano import VolcanoPlot, get_unavailable_reason
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.compare.design_bar import ComparisonQuery, DesignBar
from moc_gui.qt.views.compare.sample_points import SamplePointsView, SampleValues

_GROUP_COLUMN_SPECS = (
    ColumnSpec("_name", "Group", "A group listed in the Clusters panel. Click for its results."),
    ColumnSpec("up", "Up", "Features that are higher, at an adjusted p below 0.05.", 32, ",.0f"),
    ColumnSpec("down", "Down", "Features that are lower, at an adjusted p below 0.05.", 40, ",.0f"),
    ColumnSpec(
        "_share", "Share", "Whether its proportion of the cells changes. n.s.: not significant.", 44
    ),
)
_FEATURE_COLUMN_SPECS = (
    ColumnSpec("_symbol", "Feature", "Click to see it in each sample, and on the UMAPs."),
    ColumnSpec("log2_fold_change", "log2", "log2 fold change, tested over reference.", 40, ".2f"),
    P_ADJUSTED_COLUMN,
)


@dataclass(frozen=True)
class _CompareResult:
    query: ComparisonQuery
    design: Design
    differential: Comparison
    proportions: pd.DataFrame


class _ConditionVolcanoView(AsyncView[tuple[pd.DataFrame, str, str]]):
    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.plot = VolcanoPlot(state, "volcano of the conditions")
        self.set_layouts(create_row(self.plot))
        self.plot_arguments = pd.DataFrame(), "", ""
        """Test results, comparison label and title, as passed to `VolcanoPlot.show_tests`."""

    def create_job(self) -> Callable[[StepContext], tuple[pd.DataFrame, str, str]] | str:
        tests = self.plot_arguments
        return get_unavailable_reason(tests[0]) or (lambda _: tests)

    def show_result(self, result: tuple[pd.DataFrame, str, str]) -> None:
        self.plot.show_tests(*result)


class CompareView(GroupingView[_CompareResult]):
    """Tests of a condition within each group, with the per-sample values behind each result."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.design_bar = DesignBar(state)
        self.group_table = DataTable(state, "comparison by group", _GROUP_COLUMN_SPECS)
        self.feature_table = DataTable(state, "comparison", _FEATURE_COLUMN_SPECS)
        self.sample_view = SamplePointsView(state, "samples")
        self.all_groups_view = SamplePointsView(state, "samples in all groups")
        self.proportion_view = SamplePointsView(state, "shares of the cells")
        self.volcano_view, self.test_note_label = (
            _ConditionVolcanoView(state),
            create_label(role="muted", wrap=True),
        )
        search_box = create_search_box(self.feature_table)
        self.plot_tabs = QTabWidget()
        self.plot_tabs.addTab(self.sample_view, "Samples")
        self.plot_tabs.addTab(self.all_groups_view, "All groups")
        self.plot_tabs.addTab(self.volcano_view, "Volcano")
        self.plot_tabs.addTab(self.proportion_view, "Shares")
        self.gene_sets_button = create_button(
            "Gene sets",
            "Test this group's significant genes against pathways: those that change in the same "
            "direction as the chosen gene.",
            self._request_gene_sets,
        )
        save_buttons = (
            self.gene_sets_button,
            create_button("Save results…", "Every group's features, as CSV.", self._save_features),
            create_button(
                "Save shares…",
                "Each group's proportion in both conditions, as CSV.",
                self._save_proportions,
            ),
        )
        self._splitter = create_splitter(
            (self.group_table, 34),
            (wrap_layout(create_column(search_box, self.feature_table)), 26),
            (self.plot_tabs, 40),
        )
        footer = create_row(
            self.test_note_label, *save_buttons, margin=3, stretch=self.test_note_label
        )
        self.set_layouts(
            create_column(self._splitter, footer, stretch=self._splitter),
            create_row(self.design_bar),
        )
        self._group_name = ""
        self.design_bar.changed.connect(self.invalidate)
        self.group_table.row_selected.connect(self._on_group_selected)
        self.feature_table.row_selected.connect(lambda index, _: self._on_feature_selected(index))
        self.volcano_view.plot.row_selected.connect(self._on_feature_selected)
        self.volcano_view.plot.row_mask_changed.connect(self.feature_table.set_row_mask)

    def create_job(self) -> Callable[[StepContext], _CompareResult] | str:
        if isinstance(query := self.design_bar.update_query(), str):
            return query

        def compute_result(context: StepContext) -> _CompareResult:
            design = query.build_design(context)
            differential = comparison.compare_conditions(context, query.modality, design)
            return _CompareResult(
                query, design, differential, comparison.compare_group_proportions(context, design)
            )

        return compute_result

    def show_result(self, result: _CompareResult) -> None:
        table, design = result.differential.groups, result.design
        _, reference_fraction, tested_fraction, _, p_adjusted = (
            column for _, column in result.proportions.items()
        )
        is_untested = table["up"].isna()
        self.group_table.show_frame(
            table.assign(
                _name=table["group"].mask(is_untested, table["group"] + " (too few)"),
                _share=np.select(
                    [
                        p_adjusted.isna(),
                        p_adjusted >= SIGNIFICANCE_LEVEL,
                        tested_fraction > reference_fraction,
                    ],
                    ["", "n.s.", "up"],
                    "down",
                ),
                _tip=table["basis"],
                _dim=is_untested,
            )
        )
        self.proportion_view.set_job(
            lambda context: SampleValues(
                result.query.condition,
                design,
                sample_values.compute_sample_proportions(context, design),
                "",
                "% of the sample's cells",
            )
        )
        names = design.groups.names
        top_group_index = int((table["up"] + table["down"]).fillna(-1).argmax())
        self._show_group(
            names.index(self._group_name) if self._group_name in names else top_group_index
        )

    def _on_group_selected(self, index: int, _: Modifiers) -> None:
        if self.result:
            self._group_name = self.result.design.groups.names[index]
            self._show_group(index)

    def _show_group(self, index: int) -> None:
        assert self.result
        differential, design = self.result.differential, self.result.design
        group, test_note = differential.groups.iloc[index][["group", "basis"]]
        table = differential.features[differential.features["group"] == group]
        self.group_table.highlight_rows(index)
        _, reference_fraction, tested_fraction, _, p_adjusted = self.result.proportions.iloc[index]
        p_text = f", adjusted p {P_ADJUSTED_COLUMN.format_value(p_adjusted)}" * bool(
            np.isfinite(p_adjusted)
        )
        self.test_note_label.setText(
            f"{test_note} Share of the cells: "
            f"{reference_fraction:.1%} → {tested_fraction:.1%}{p_text}."
        )
        self.feature_table.show_frame(
            table.assign(
                _symbol=table["feature"].map(extract_symbol),
                _dim=table["p_adjusted"] >= SIGNIFICANCE_LEVEL,
            )
        )
        self.volcano_view.plot_arguments = table, f"{design.tested} over {design.reference}", group
        self.volcano_view.invalidate()
        self.gene_sets_button.setEnabled(
            self.result.query.modality == "rna" and any(table["p_adjusted"] < SIGNIFICANCE_LEVEL)
        )
        if table.empty:
            for view in (self.sample_view, self.all_groups_view):
                view.set_job(test_note)
            return
        current_feature = self.state.appearance.feature
        is_listed = (
            current_feature
            and current_feature.modality == self.result.query.modality
            and current_feature.index in table.index
        )
        self._show_feature(
            table.index.get_loc(current_feature.index) if current_feature and is_listed else 0
        )

    def _on_feature_selected(self, index: int) -> None:
        self.state.appearance.colour_by(self._show_feature(index))

    def _show_feature(self, index: int) -> Feature:
        """Plot the per-sample values of the feature in table row `index`, and return it."""
        assert self.result
        query, design, table = self.result.query, self.result.design, self.feature_table.frame
        group, name = table.iloc[index][["group", "feature"]]
        feature = Feature(query.modality, int(table.index[index]), name)
        if index not in self.feature_table.selected_rows:
            self.feature_table.highlight_rows(index)

        def create_sample_job(
            groups: tuple[str, ...], title: str
        ) -> Callable[[StepContext], SampleValues]:
            return lambda context: SampleValues(
                query.condition,
                design,
                sample_values.compute_sample_expression(context, design, feature, groups),
                title,
                "log2(1 + CPM)",
            )

        self.sample_view.set_job(create_sample_job((group,), f"{extract_symbol(name)} in {group}"))
        self.all_groups_view.set_job(create_sample_job(design.groups.names, extract_symbol(name)))
        return feature

    def _request_gene_sets(self) -> None:
        assert self.result
        table, design = self.feature_table.frame, self.result.design
        signs = np.sign(table["log2_fold_change"])
        sign = signs.iloc[next(iter(self.feature_table.selected_rows), 0)]
        genes = table["feature"][(signs == sign) & (table["p_adjusted"] < SIGNIFICANCE_LEVEL)]
        title = f"{table['group'].iloc[0]}, {'higher' if sign > 0 else 'lower'} in {design.tested}"
        self.state.requests.gene_sets_requested.emit(title, tuple(genes))

    def _save_features(self) -> None:
        if self.result:
            save_table(self, self.state, "comparison", self.result.differential.features)

    def _save_proportions(self) -> None:
        if self.result:
            save_table(self, self.state, "shares", self.result.proportions)
