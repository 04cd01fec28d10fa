"""The QC tab."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PySide6.QtWidgets import QScrollArea, QTabWidget

from moc_gui.analysis import columns, qc_notes, quality
from moc_gui.data import MODALITIES, Regions
from moc_gui.engine.workspace import StepContext
from moc_gui.io.references.genome_tracks import read_blacklist
from moc_gui.params import Params, get_param_names
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    STRETCH,
    create_button,
    create_column,
    create_equal_panes,
    create_label,
    create_row,
    wrap_layout,
)
from moc_gui.qt.controls.parameter_form import ParameterForm
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.qc.barcode_rank_plot import BarcodeRankPlot
from moc_gui.qt.views.qc.depth_correlations import DepthCorrelationView
from moc_gui.qt.views.qc.dropped_cells import DroppedCellsView
from moc_gui.qt.views.qc.qc_histogram import (
    METRIC_TITLES,
    MetricHistogram,
    QcMetric,
    compute_median_limit,
)
from moc_gui.runtime.errors import InputError

_HINT = "Drag a line to set a limit. Drag across a histogram to select cells."


class QualityView(AsyncView[tuple[list[QcMetric], tuple[str, ...]]]):
    """QC histograms and diagnostics, with controls for the limits and the peak blacklist."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.histograms = {key: MetricHistogram(state, *key) for key in METRIC_TITLES}
        self.correlation_view = DepthCorrelationView(state)
        rna_histograms, atac_histograms = (
            [histogram for key, histogram in self.histograms.items() if key[0] == modality]
            for modality in MODALITIES
        )
        self._histogram_rows = {
            "rna": create_equal_panes(*rna_histograms),
            "atac": create_equal_panes(*atac_histograms, self.correlation_view),
        }
        self.rank_plot, self.dropped_cells_view = BarcodeRankPlot(state), DroppedCellsView(state)
        state.counts_read.connect(self.invalidate)
        for histogram in self.histograms.values():
            histogram.limit_dragged.connect(self._update_kept_count)
        self.kept_count_label = create_label(role="heading", wrap=True)
        self.blacklist_button = create_button(
            "",
            "Ignore peaks in a BED file of regions known for artefacts, such as ENCODE's.",
            self._toggle_blacklist,
        )
        self.doublets_button = create_button(
            "Score doublets",
            "Score how much each cell looks like two cells in one droplet.",
            lambda: state.appearance.colour_by(columns.DOUBLET_SCORE),
        )
        self.mito_button = create_button(
            "Mitochondrial genes…",
            "Name the mitochondrial genes yourself, where they are not found.",
            self._edit_mito_genes,
        )
        reset_button = create_button(
            "Reset limits", "Return to the automatic limits.", self._reset_limits, "restore", "flat"
        )
        self.notes_label = create_label(role="muted", wrap=True)
        self.form = ParameterForm(state, get_param_names("qc"))
        controls = QScrollArea(widgetResizable=True)
        controls.setWidget(
            wrap_layout(
                create_column(
                    self.kept_count_label,
                    self.form,
                    create_row(self.blacklist_button, self.doublets_button),
                    self.mito_button,
                    reset_button,
                    self.notes_label,
                    STRETCH,
                    margin=4,
                )
            )
        )
        controls.setFixedWidth(240)
        self.plot_tabs = QTabWidget()
        self.plot_tabs.addTab(
            create_equal_panes(*self._histogram_rows.values(), vertical=True), "Limits"
        )
        self.plot_tabs.addTab(self.dropped_cells_view, "Dropped cells")
        self.plot_tabs.addTab(self.rank_plot, "Empty droplets")
        self.set_layouts(create_row(controls, self.plot_tabs, stretch=self.plot_tabs))

    def create_job(self) -> Callable[[StepContext], tuple[list[QcMetric], tuple[str, ...]]]:
        def compute_result(context: StepContext) -> tuple[list[QcMetric], tuple[str, ...]]:
            is_ambient, no_cells = (
                quality.get_empty_droplet_mask(context),
                np.zeros(len(context.cells), bool),
            )
            restored, first_modality = context.config.restored, context.workspace.modalities[0]
            metrics = [
                QcMetric(
                    modality,
                    name,
                    values.to_numpy(),
                    *quality.get_qc_limits(context, modality, name),
                    is_ambient if (modality, name) == (first_modality, "counts") else no_cells,
                    restored.mask if restored else no_cells,
                )
                for modality in context.workspace.modalities
                for name, values in quality.get_cell_metrics(context, modality).items()
            ]
            try:
                return metrics, qc_notes.get_qc_notes(context)
            except InputError as error:  # Keep the limits editable, so that the user can fix it.
                return metrics, (str(error),)

        return compute_result

    def show_result(self, result: tuple[list[QcMetric], tuple[str, ...]]) -> None:
        (metrics, notes), modalities = result, self.state.modalities
        metrics_by_key = {(metric.modality, metric.name): metric for metric in metrics}
        self.notes_label.setText(" ".join(notes) or _HINT)
        for key, histogram in self.histograms.items():
            histogram.setVisible(key in metrics_by_key)
            histogram.show_metric(metrics_by_key.get(key))
        self.correlation_view.setVisible(self.state.config.params.method == "scmoc")
        for modality, row in self._histogram_rows.items():
            row.setVisible(modality in modalities)
        mito = metrics_by_key.get(("rna", "mito"))
        mito_limit = min(compute_median_limit(mito.upper_limits), 100) if mito else 100
        self.form.automatic_values["max_mito"] = round(float(mito_limit), 1)
        self.form.update_editors()
        self.form.set_parameter_visible("max_mito", mito is not None)
        self.blacklist_button.setText(
            "Blacklist…" if self.state.config.blacklist is None else "No blacklist"
        )
        self.blacklist_button.setVisible("atac" in modalities)
        self.doublets_button.setVisible("rna" in modalities)
        self.mito_button.setVisible("rna" in modalities)
        dataset = self.state.project.workspace.loaded_dataset
        self.rank_plot.show_curves(dataset.rank_curves if dataset else ())
        self.plot_tabs.setTabVisible(
            self.plot_tabs.indexOf(self.rank_plot), bool(self.rank_plot.curves)
        )
        self._update_kept_count()

    def _update_kept_count(self) -> None:
        pass_mask = np.all(
            [
                histogram.qc_metric.pass_mask
                for histogram in self.histograms.values()
                if histogram.qc_metric
            ],
            axis=0,
        )
        self.kept_count_label.setText(f"{pass_mask.sum():,} of {len(pass_mask):,} cells kept")

    def _reset_limits(self) -> None:
        defaults = {
            name: getattr(Params(), name)
            for name in (*get_param_names("qc", "limits"), "drop_components", "mito_genes")
        }
        self.state.set_params("reset quality control", None, **defaults)

    def _edit_mito_genes(self) -> None:
        prompt = "Gene names, with * as a wildcard. Leave empty to detect them automatically."
        current_names = self.state.config.params.mito_genes or ""
        if (
            names := prompts.ask_text(self, "Mitochondrial genes", prompt, current_names)
        ) is not None:
            self.state.set_params("name the mitochondrial genes", mito_genes=names.strip() or None)

    def _toggle_blacklist(self) -> None:
        state, workspace = self.state, self.state.project.workspace

        def set_blacklist(regions: Regions | None) -> None:
            if state.project.workspace is workspace:
                state.edit_config(replace(state.config, blacklist=regions), "change the blacklist")

        if state.config.blacklist is not None:
            set_blacklist(None)
        elif path := prompts.ask_open_path(self, "Blacklist", "BED (*.bed *.bed.gz)"):
            state.project.protect_file(path)
            state.jobs.run_once(
                "Reading the blacklist",
                lambda _: read_blacklist(path, workspace.get_dataset()["atac"].features),
                set_blacklist,
            )
