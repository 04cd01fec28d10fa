"""The window's optimisations for large datasets give the same results as direct computation."""

import gc
import time
import weakref

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QPolygonF

import moc_gui
from moc_gui.analysis import loading
from moc_gui.data import Labels
from moc_gui.qt.plots.label_placement import place_labels
from moc_gui.qt.plots.point_cloud import PointCloud
from moc_gui.qt.state.selection import Selection
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from moc_gui.runtime.progress import report_progress


def test_selection_counts_match_direct_counts_after_each_change(qapp):
    rng, selection = np.random.default_rng(0), Selection()
    first, second = (Labels(rng.integers(-1, n, 200), tuple("abcd"[:n])) for n in (3, 4))
    selection.resize(200)
    for modifiers in 3 * [Qt.KeyboardModifier.NoModifier, Qt.KeyboardModifier.AltModifier]:
        selection.select_cells(rng.random(200) < 0.5, modifiers)
        first_selected, second_selected = (
            first.select_cells(selection.mask),
            second.select_cells(selection.mask),
        )
        assert np.array_equal(selection.count_by(first), first_selected.get_sizes())
        with selection.suppress():
            assert not selection.count_by(first, second).any()
        assert np.array_equal(
            selection.count_by(first, second), first_selected.compute_crosstab(second_selected)
        )


def test_lasso_selects_interior_points_and_skips_nan_coordinates(qapp):
    points = np.random.default_rng(0).uniform(-2, 3, (5000, 2))
    points[::7], points[1] = np.nan, (1e30, -1e30)
    cloud = PointCloud(points, np.zeros(5000), np.arange(5000)[::-1])
    is_selected = np.isin(
        range(5000), cloud.find_points_in(QPolygonF([QPointF(), QPointF(1, 0), QPointF(0, 1)]))
    )
    margin = np.min([*points.T, 1 - points.sum(axis=1)], axis=0)
    assert is_selected[margin > 0.003].all() and not is_selected[~(margin > -0.003)].any()


def test_undo_history_is_truncated_at_memory_limit(ui, monkeypatch):
    monkeypatch.setattr("moc_gui.qt.state.history._MAX_CELL_LABELS", 0)
    for step in range(1, 61):
        ui.state.set_params("nudge", k=step + 1)
    while ui.state.history.undo_text:
        ui.state.undo()
    assert ui.state.config.params.k == 11


def test_large_project_opens_without_recomputing(
    launch_window, small_directory, tmp_path, monkeypatch
):
    analysis = moc_gui.open_data(small_directory)
    analysis.labels(umap=True)
    analysis.save(path := tmp_path / "p.moc")
    monkeypatch.setattr("moc_gui.project.project_file.compute_code_hash", lambda: "a later version")
    monkeypatch.setattr("moc_gui.qt.documents.document._MAX_CELLS_TO_VERIFY", 0)
    monkeypatch.setattr("moc_gui.qt.views.clusters.evidence_model._MAX_AUTO_STABILITY_CELLS", 0)
    ui = launch_window(path)
    workspace, table = ui.state.project.workspace, ui.find_widget(ClusterTable).table
    assert workspace.loaded_dataset and ui.window.umaps.has_all_umaps
    assert not [name for name in workspace.timings if "align" in name or "components" in name]
    assert not table.frame["verdict"].any()
    ui.open_tab("Evidence")
    assert table.frame["verdict"].all()


def test_cancel_interrupts_count_loading_and_search_restarts_it(
    launch_window, format_1_directory, monkeypatch
):
    active_readers, read_source = [], loading.read_source

    def read_until_cancelled(_):
        active_readers.append(1)
        try:
            while True:
                report_progress()
                time.sleep(0.01)
        finally:
            active_readers.pop()

    monkeypatch.setattr(loading, "read_source", read_until_cancelled)
    ui = launch_window()
    ui.window.document.open([format_1_directory / "study.moc"])
    ui.qtbot.waitUntil(lambda: bool(active_readers))

    def try_cancel():
        ui.state.runner.cancel_foreground_jobs()
        return not active_readers

    ui.qtbot.waitUntil(try_cancel)
    assert ui.state.project.workspace.loaded_dataset is None
    monkeypatch.setattr(loading, "read_source", read_source)
    ui.wait_until_idle()
    ui.colour_by("Sim1")
    assert ui.state.project.workspace.loaded_dataset


def test_label_does_not_cover_subpixel_group():
    size, bounds = np.array([[20.0, 13.0]]), np.array([0, 0, 200, 200])
    centre = place_labels(np.array([[100.0, 100.0]]), size, np.array([0.2]), bounds)
    assert (np.abs(centre - 100) >= size / 2).any()


def test_older_generation_cycle_is_collected(qtbot):
    def create_aged_cycle():
        qtbot.wait(600)  # Allow `gc.freeze` to run first, for objects that earlier tests imported.
        cycle = [np.zeros(1)]
        cycle.append(cycle)
        gc.collect(1)
        return weakref.ref(cycle[0])

    array_ref = create_aged_cycle()
    qtbot.waitUntil(lambda: array_ref() is None)
