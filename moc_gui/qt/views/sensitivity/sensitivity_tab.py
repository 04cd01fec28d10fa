"""The Sensitivity tab: parameter sweeps, moved cells and the imputation check."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QTabWidget, QWidget

from moc_gui.analysis.clusters import labellings
from moc_gui.analysis.sensitivity.recommendation import Recommendation
from moc_gui.analysis.sensitivity.sweep import Setting, Sweep, run_sweep
from moc_gui.data import Values
from moc_gui.engine.config import SETTING_NAMES, AnalysisConfig
from moc_gui.engine.workspace import StepContext
from moc_gui.params import (
    Params,
    format_param_value,
    get_param_bounds,
    get_param_names,
    get_param_title,
)
from moc_gui.qt.controls.factories import (
    ValueComboBox,
    create_button,
    create_column,
    create_label,
    create_row,
    format_tooltip,
    wrap_layout,
)
from moc_gui.qt.controls.parameter_relevance import is_applicable
from moc_gui.qt.controls.stale_overlay import StaleOverlay
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.sensitivity.cluster_flow import ClusterFlow
from moc_gui.qt.views.sensitivity.imputation_check import ImputationCheckView
from moc_gui.qt.views.sensitivity.moved_cells import MovedCellsView
from moc_gui.qt.views.sensitivity.sweep_plots import SweepPlots

_STABILITY_COLUMN = "stability"
_HINT = "Sweep tries all these values, and recommends one. Click any point to use its setting."
_RESOLUTION_PARAMS = "rna_resolution", "atac_resolution"
_SUGGESTED_VALUES = {
    "resolution": (0.2, 0.4, 0.6, 0.8, 1.0, 1.3, 1.6, 2.0),
    "weight": (0, 0.25, 0.5, 0.75, 1),
    "k": (10, 20, 30, 50, 75, 100),
}


def _suggest_values(name: str) -> Sequence[float]:
    if values := _SUGGESTED_VALUES.get(name.removeprefix("rna_").removeprefix("atac_")):
        return values
    default, (low, high) = getattr(Params(), name), get_param_bounds(name)
    candidates = (min(high, max(low, (default or 1) * factor)) for factor in (0.5, 0.75, 1, 1.5, 2))
    return sorted(
        {round(value) if isinstance(default, int) else round(value, 3) for value in candidates}
    )


def _list_sweepable_params(state: AppState) -> list[str]:
    """Return the numeric parameters that the current analysis reads.

    Sweeping an unused parameter would wrongly suggest that its value does not matter.
    """
    params = state.config.params
    resolution_names = [f"{modality}_resolution" for modality in state.modalities]
    return [
        name
        for name in get_param_names("scmoc", "scmoc_more", "qc")
        if Params.model_fields[name].annotation in (int, float, float | None)
        and (is_applicable(name, state.modalities, params) or name in resolution_names)
        and (name != "seed" or params.method != "joint")
    ]


class _SweepAxisEditor:
    """Widgets that choose one swept parameter and its values."""

    def __init__(self, *, optional: bool) -> None:
        self._leading_options: list[tuple[str, object]] = [("nothing else", None)] * optional
        self.parameter_combo = ValueComboBox("The parameter to vary.", min_characters=11)
        self.values_edit = QLineEdit()
        self.values_edit.setToolTip(
            format_tooltip("The values to try, separated by spaces or commas.")
        )
        self.parameter_combo.activated.connect(self._fill_suggested_values)

    def set_parameters(self, names: Sequence[str]) -> None:
        combined_options = [("Both resolutions", "resolution")] * (
            {*_RESOLUTION_PARAMS} <= {*names}
        )
        previous = self.parameter_combo.count(), self.parameter_combo.value
        self.parameter_combo.set_options(
            [
                *self._leading_options,
                *combined_options,
                *((get_param_title(name), name) for name in names),
            ]
        )
        if not previous[0] or self.parameter_combo.value != previous[1]:
            self._fill_suggested_values()

    def _fill_suggested_values(self) -> None:
        name = self.parameter_combo.value
        self.values_edit.setVisible(name is not None)
        self.values_edit.setText(
            " ".join(map(format_param_value, _suggest_values(name))) if name else ""
        )
        self.values_edit.setCursorPosition(0)


class SensitivityView(QWidget):
    """Run parameter sweeps, show their results and recommend a setting."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state = state
        self.axis_editors = _SweepAxisEditor(optional=False), _SweepAxisEditor(optional=True)
        self.sweep_button = create_button(
            "Sweep", "Run every combination of these values.", self._start_sweep, role="primary"
        )
        self.stability_button = create_button(
            "Colour by stability",
            "How consistently each cell is clustered with the same cells across the sweep.",
            lambda: state.appearance.colour_by(_STABILITY_COLUMN),
        )
        self.sweep_plots, self.cluster_flow = SweepPlots(state), ClusterFlow(state)
        self.recommendation_label = create_label(wrap=True)
        self.use_button = create_button(
            "Use it", "Change to the recommended setting.", self._apply_recommendation
        )
        self._recommended_setting: Setting | None = None
        recommendation_row = create_row(
            self.recommendation_label, self.use_button, margin=3, stretch=self.recommendation_label
        )
        first, second = self.axis_editors
        controls = create_row(
            first.parameter_combo,
            first.values_edit,
            create_label("and"),
            second.parameter_combo,
            second.values_edit,
            self.sweep_button,
            margin=3,
        )
        self.result_tabs = QTabWidget(tabPosition=QTabWidget.TabPosition.South)
        self.result_tabs.addTab(self.sweep_plots, "Measures")
        self.result_tabs.addTab(self.cluster_flow, "Cluster flow")
        self.result_tabs.setCornerWidget(self.stability_button, Qt.Corner.BottomRightCorner)
        self.tabs = QTabWidget()
        self.tabs.addTab(
            wrap_layout(
                create_column(
                    controls, recommendation_row, self.result_tabs, stretch=self.result_tabs
                )
            ),
            "Sweep",
        )
        self.overlay = StaleOverlay(self.result_tabs)
        self.tabs.addTab(MovedCellsView(state), "What moved?")
        imputation_index = self.tabs.addTab(ImputationCheckView(state), "Does imputation help?")
        state.opened.connect(
            lambda: self.tabs.setTabVisible(imputation_index, "atac" in state.modalities)
        )
        self.setLayout(create_column(self.tabs))
        self._swept_inputs: tuple[AnalysisConfig, Sequence[str]] | None = None
        """The config and the parameter names of the latest sweep."""
        self._finished_sweep: Sweep | None = None
        self._slot = JobSlot(state.runner)
        self._slot.progressed.connect(self._show_sweep)
        self._slot.succeeded.connect(self._on_sweep_finished)
        self._slot.failed.connect(state.notifications.failed)
        state.opened.connect(self._reset_state)
        state.changed.connect(self._update_status)
        state.changed.connect(self._populate_axis_editors)

    def _populate_axis_editors(self) -> None:
        for editor in self.axis_editors:
            editor.set_parameters(_list_sweepable_params(self.state))

    def _reset_state(self) -> None:
        self._swept_inputs = None
        self._show_sweep(None)

    def _start_sweep(self) -> None:
        axes = {
            editor.parameter_combo.value: editor.values_edit.text().replace(",", " ").split()
            for editor in self.axis_editors
            if editor.parameter_combo.value
        }

        def compute_result(context: StepContext) -> tuple[Sweep, Values]:
            for sweep_result in run_sweep(context, axes):
                context.observer.on_partial_result(sweep_result)
            return sweep_result, Values(
                sweep_result.compute_cell_stability(labellings.get_clusters(context))
            )

        self._swept_inputs = self.state.config, list(axes)
        self._show_sweep(None)
        self._slot.cancel()
        self.state.jobs.submit(self._slot, compute_result, "Sweeping", follow=False)

    def _show_sweep(self, sweep_result: Sweep | None) -> None:
        self._finished_sweep = None
        self.stability_button.setEnabled(False)
        self.sweep_plots.show_sweep(sweep_result)
        self.cluster_flow.show_sweep(sweep_result)
        self._update_status()

    def _on_sweep_finished(self, result: tuple[Sweep, Values]) -> None:
        self._finished_sweep, self.state.appearance.transient_columns[_STABILITY_COLUMN] = result
        self.stability_button.setEnabled(True)
        self._update_status()
        self.state.appearance.changed.emit()

    def _apply_recommendation(self) -> None:
        self.state.set_params(
            "use the recommended setting", None, **self._recommended_setting or {}
        )

    def _update_status(self) -> None:
        recommendation = (
            self._finished_sweep.recommend_setting(self.state.config)
            if self._finished_sweep
            else Recommendation(_HINT)
        )
        self._recommended_setting = (
            None
            if recommendation.row is None or not self._finished_sweep
            else self._finished_sweep.settings[recommendation.row]
        )
        config = self.state.config
        self.recommendation_label.setText(recommendation.text)
        self.use_button.setVisible(config.with_params(**self._recommended_setting or {}) != config)
        if self._swept_inputs is None or _differs_only_in(*self._swept_inputs, self.state.config):
            self.overlay.dismiss()
            return
        self.recommendation_label.setText(_HINT)
        self.use_button.hide()
        self.overlay.show_with_action(
            "The analysis has changed since this sweep", "Sweep again", self._start_sweep
        )
        if self.state.appearance.transient_columns.pop(_STABILITY_COLUMN, None):
            self.stability_button.setEnabled(False)
            if self.state.appearance.colouring == _STABILITY_COLUMN:
                self.state.appearance.colour_by(self.state.appearance.grouping)


def _differs_only_in(
    swept_config: AnalysisConfig, swept_params: Sequence[str], current_config: AnalysisConfig
) -> bool:
    """Return whether the two configs agree on every relevant setting except `swept_params`.

    Annotations and UMAP parameters do not affect a sweep, and are ignored.
    """
    swept_params = [*swept_params, *_RESOLUTION_PARAMS * ("resolution" in swept_params)]
    sample_key = f"column:{current_config.params.sample_key or 'sample'}"
    relevant_keys = {*SETTING_NAMES, sample_key} - {
        *swept_params,
        *get_param_names("umap"),
    }
    return all(
        swept_config.get_setting(name) == current_config.get_setting(name) for name in relevant_keys
    )
