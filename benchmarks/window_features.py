"""Exercise each GUI feature, and record its duration and the longest event loop stall."""

import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtCore import QPointF, Qt, QTimer
from PySide6.QtGui import QPolygonF
from PySide6.QtWidgets import QAbstractButton, QApplication, QTabWidget

from benchmarks.window_probe import (
    app,
    are_clusters_shown,
    get_seconds_since_launch,
    is_idle,
    measurements,
    run_scenario,
    stalls_ms,
    state,
    umaps,
    wait_until,
    window,
)
from moc_gui.analysis import annotation, columns
from moc_gui.data import Feature, Labels
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.views.cell_types.cell_types_tab import CellTypesView
from moc_gui.qt.views.clusters.cross_table import CrossTable
from moc_gui.qt.views.clusters.evidence_tab import EvidenceView
from moc_gui.qt.views.compare.compare_tab import CompareView
from moc_gui.qt.views.genome.gene_activity_view import GeneActivityView
from moc_gui.qt.views.genome.genome_tab import GenomeView
from moc_gui.qt.views.genome.link_table import LinkTable
from moc_gui.qt.views.genome.motif_activity_view import MotifActivityView
from moc_gui.qt.views.genome.track_view import TrackView
from moc_gui.qt.views.markers.dot_plot import DotPlotView, HeatMapView
from moc_gui.qt.views.markers.gene_sets import GeneSetTable
from moc_gui.qt.views.markers.marker_table import MarkerTable
from moc_gui.qt.views.markers.markers_tab import MarkersView
from moc_gui.qt.views.markers.motif_table import MotifTable
from moc_gui.qt.views.markers.violins import ViolinView
from moc_gui.qt.views.markers.volcano import VolcanoView
from moc_gui.qt.views.qc.qc_tab import QualityView
from moc_gui.qt.views.rare.group_list import RareView
from moc_gui.qt.views.sensitivity.imputation_check import ImputationCheckView
from moc_gui.qt.views.sensitivity.sensitivity_tab import SensitivityView

OUTPUT_DIRECTORY = Path(os.environ["XDG_CONFIG_HOME"])
_FRAME_COUNT = 15
_SAMPLE_COUNT = 6
_DIALOG_DELAY_MS = 200
"""The delay before a dialog's button is clicked, long enough to draw its preview."""


def time_action(name, action=lambda: None, view=None, until=is_idle):
    """Time `action` until `until` holds, in the tab of class `view`, which must show a result."""
    widget = view and window.findChild(view)
    seconds = wait_until(until, lambda: (widget and _activate_tab(widget), action()))
    if isinstance(widget, AsyncView) and widget.result is None:
        raise RuntimeError(f"{name}: {widget.message_label.text()}")
    if _failures:
        raise RuntimeError(f"{name}: {_failures[0].details}")
    measurements[name] = seconds, stalls_ms[-1]
    print(f"{name}: {seconds:.2f} s, stall {stalls_ms[-1]:.0f} ms", file=sys.stderr)


def _activate_tab(view):
    for tabs in window.findChildren(QTabWidget):
        for index in range(tabs.count()):
            if tabs.widget(index).isAncestorOf(view):
                tabs.setCurrentIndex(index)


def time_frames():
    """Measure the median and maximum time from an interaction until its repaint completes."""
    plot = umaps.plots[0]
    view_rect = plot.view_box.viewRect()

    def extend_brush(n):
        """Grow the brush with `n`, until it contains every cell."""
        edge = np.nanquantile(plot.points[::101, 0], (n + 1) / _FRAME_COUNT).item()
        corners = (
            view_rect.bottomLeft(),
            QPointF(edge, view_rect.bottom()),
            QPointF(edge, view_rect.top()),
        )
        polygon = QPolygonF([view_rect.topLeft(), *corners])
        plot.brushed.emit(polygon, Qt.KeyboardModifier.NoModifier, False)

    actions = {
        "pan": lambda n: [
            umap_plot.view_box.translateBy((0.001 * n, 0)) for umap_plot in umaps.plots
        ],
        "recolour": lambda _: [
            umap_plot.set_point_colours(umap_plot.point_colours) for umap_plot in umaps.plots
        ],
        "hover": lambda n: plot.tooltip_provider(
            QPointF(*map(float, np.nan_to_num(plot.points[n])))
        ),
        "brush": extend_brush,
    }
    for name, action in actions.items():
        durations = []
        for n in range(_FRAME_COUNT):
            start = time.perf_counter()
            action(n)
            for _ in range(3):
                app.processEvents()
            durations.append(time.perf_counter() - start)
        measurements[f"{name} frame"] = np.median(durations), 1000 * max(durations)
    state.selection.clear()


def time_colouring():
    data = state.context.data
    for noun, modality in (("gene", "rna"), ("peak", "atac")):
        feature = Feature(modality, 0, data[modality].features[0])
        action = partial(state.appearance.colour_by, feature)
        time_action(f"colour by a {noun}", action, until=are_clusters_shown)
        wait_until(is_idle)
    time_action("colour by clusters", partial(state.appearance.colour_by, columns.CLUSTER))
    for name in ("light theme", "dark theme"):
        time_action(name, window.menus.actions_by_text["Light theme"].trigger)


def time_naming():
    cell_mask = columns.get_labelling(state.context, columns.CLUSTER).codes == 0
    time_action("select a cluster", partial(state.selection.select_cells, cell_mask))
    (autosave_path := window.document.autosave.path).unlink(missing_ok=True)
    time_action(
        "name it",
        lambda: state.edit_config(annotation.assign_name(state.config, cell_mask, "mine"), "name"),
    )
    time_action("autosave", until=autosave_path.exists)
    time_action("undo", state.undo)
    state.selection.clear()


def time_parameter_changes():
    for name, value in (("resolution", 1.1), ("k", 35)):
        time_action(
            f"new {name}", partial(state.set_params, "", **{name: value}), until=are_clusters_shown
        )
        time_action(f"new {name}: all views")


def time_markers():
    view, x_coordinates = window.findChild(MarkersView), umaps.plots[0].points[:, 0]

    def select_modality(modality):
        view.modality_combo.select_value(modality)
        view.modality_combo.activated.emit(view.modality_combo.currentIndex())

    time_action("marker genes, with dot plot", view=DotPlotView)
    for name, view_class in (
        ("heat map", HeatMapView),
        ("volcano", VolcanoView),
        ("violins", ViolinView),
        ("gene sets", GeneSetTable),
    ):
        time_action(name, view=view_class)
    time_action("marker peaks", partial(select_modality, "atac"), DotPlotView)
    state.selection.select_cells(x_coordinates < np.nanquantile(x_coordinates, 0.2))
    time_action(
        "a lasso's peaks", partial(state.requests.markers_requested.emit, "", None), MarkerTable
    )
    time_action("a lasso's genes", partial(select_modality, "rna"), MarkerTable)
    time_action("cell types", view=CellTypesView)
    state.selection.clear()


def time_checks():
    time_action("QC", view=QualityView)
    time_action("doublet scores", partial(state.appearance.colour_by, columns.DOUBLET_SCORE))
    state.appearance.colour_by(columns.CLUSTER)
    time_action("rare groups", view=RareView)
    sweep = window.findChild(SensitivityView)
    sweep.axis_editors[0].values_edit.setText("0.4 1.2 1.6")
    time_action("sweep of 3 resolutions", sweep.sweep_button.click, SensitivityView)
    time_action("imputation check", view=ImputationCheckView)
    evidence = window.findChild(EvidenceView)
    time_action("evidence, with stability", evidence.evidence_model.measure_stability, EvidenceView)


def time_genome():
    view = window.findChild(GenomeView)
    navigate = partial(view.track_view.navigate_to, state.context.data["rna"].features[0])
    time_action("genome tracks", navigate, TrackView, until=lambda: not view.track_view.is_stale)
    time_action("links", view=LinkTable)
    time_action("gene activity", view=GeneActivityView)


def time_motifs():
    time_action("motif activity", view=MotifActivityView)
    time_action("motifs of marker peaks", view=MotifTable)


def _time_export(name, action_text, file_name, button_text=None):
    """Time an export through the menu action `action_text` and its dialog's `button_text`."""

    def click_button():
        buttons = QApplication.activeModalWidget().findChildren(QAbstractButton)
        next(
            candidate for candidate in buttons if candidate.text().replace("&", "") == button_text
        ).click()

    def trigger_action():
        QTimer.singleShot(
            0, window.menus.actions_by_text[action_text].trigger
        )  # A dialog may block.
        if button_text:
            click_timer.start()

    prompts.ask_save_path = lambda *_: OUTPUT_DIRECTORY / file_name
    click_timer = QTimer(interval=_DIALOG_DELAY_MS)
    click_timer.timeout.connect(lambda: is_idle() and (click_timer.stop(), click_button()))
    time_action(
        name,
        trigger_action,
        until=lambda: _failures or (is_idle() and (OUTPUT_DIRECTORY / file_name).exists()),
    )
    (OUTPUT_DIRECTORY / file_name).unlink()


def time_saving():
    _activate_tab(window.findChild(CrossTable))
    wait_until(is_idle)
    _time_export("labels CSV", "Export labels…", "labels.csv", "Save")
    window.document.path = OUTPUT_DIRECTORY / "saved.moc"
    for name in ("save the project", "save it again"):
        time_action(name, lambda: QTimer.singleShot(0, window.document.save))


def time_exports():
    _time_export("figure", "Export figure…", "figure.pdf", "Save…")
    _time_export("report", "Export report…", "report.html", "Save…")
    _time_export(".h5mu", "Export for scanpy or muon…", "analysis.h5mu")


def time_conditions():
    """Assign cells to samples at random, which changes QC and the clusters, then compare them."""
    codes = np.random.default_rng(0).integers(
        _SAMPLE_COUNT, size=len(state.context.cells), dtype=np.int32
    )
    table = {
        "sample": Labels(codes, tuple(f"mouse {n}" for n in range(_SAMPLE_COUNT))),
        "condition": Labels(codes % 2, ("control", "treated")),
    }
    add_table = partial(state.edit_config, state.config.with_table(table), "")
    time_action(f"{_SAMPLE_COUNT} samples: all views", add_table, CrossTable)
    time_action("compare conditions", view=CompareView)


def _measure_cancel_latency(action, delay_seconds):
    """Return Stop's latency (s) and stall (ms) when clicked `delay_seconds` after `action`."""
    deadline = time.perf_counter() + delay_seconds
    wait_until(lambda: time.perf_counter() > deadline or is_idle(), action)
    return wait_until(is_idle, state.runner.cancel_foreground_jobs), stalls_ms[-1]


def time_cancellation():
    _activate_tab(window.findChild(CrossTable))
    measurements["slowest Stop"] = max(
        _measure_cancel_latency(partial(state.set_params, "", min_cells=min_cells), delay_seconds)
        for min_cells, delay_seconds in enumerate((0.1, 0.4, 0.9, 2, 4), 4)
    )


def _time_open(path):
    time_action(
        "open, until the clusters show",
        partial(window.document.open, [path]),
        until=are_clusters_shown,
    )
    measurements["the same, from launching"] = get_seconds_since_launch(), stalls_ms[-1]


_FEATURE_BENCHMARKS = (
    time_frames, time_colouring, time_naming, time_parameter_changes, time_markers, time_checks,
    time_genome, time_motifs, time_saving, time_exports, time_conditions, time_cancellation,
)  # fmt: skip


def measure_features(directory, reference_directory, *benchmark_names):
    """Run the benchmarks in `benchmark_names`, or all of them, on the data in `directory`.

    The files in `reference_directory` are named after their roles.
    """
    _time_open(Path(directory))
    time_action("then both UMAPs", until=lambda: umaps.has_all_umaps)
    time_action("then all views")
    for file in Path(reference_directory).iterdir():
        state.set_reference(file.stem, file)
    time_action("choose the reference files")
    for benchmark in _FEATURE_BENCHMARKS:
        if not benchmark_names or benchmark.__name__ in benchmark_names:
            benchmark()


def _time_long_job(name, action, view=None):
    """Cancel a job once, then run it to completion, recording the longest gap in its progress."""
    measurements[f"{name}: Stop"] = _measure_cancel_latency(action, delay_seconds=5)
    progress_times = {}

    def is_done():
        progress_times.setdefault(
            tuple((task.label, task.progress) for task in state.runner.foreground_tasks),
            time.time(),
        )
        return is_idle()

    time_action(name, state.changed.emit, view, until=is_done)
    measurements[f"{name}: longest wait for progress"] = (
        np.diff([*progress_times.values(), time.time()]).max(),
        0,
    )


def measure_large_project(path):
    """Measure the GUI on the project at `path`, without modifying that file."""
    _time_open(Path(path))
    time_action(
        "then the counts, and all views",
        until=lambda: state.context.workspace.loaded_dataset and is_idle(),
    )
    for benchmark in (time_frames, time_colouring, time_naming, time_saving):
        benchmark()
    for name, view in (("markers", DotPlotView), ("rare groups", RareView)):
        _time_long_job(name, partial(_activate_tab, window.findChild(view)), view)
    _activate_tab(window.findChild(CrossTable))
    _time_long_job("new UMAPs", partial(state.set_params, "", umap_min_dist=0.25))
    assert umaps.has_all_umaps


_failures = []
state.notifications.failed.connect(_failures.append)
if __name__ == "__main__":
    run_scenario(measure_features, measure_large_project)
