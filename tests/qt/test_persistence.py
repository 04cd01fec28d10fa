"""User edits survive undo, saving, crash recovery and invalid input files."""

import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QMessageBox

import moc_gui
from moc_gui.analysis import columns
from moc_gui.analysis.exports import build_labels_table
from moc_gui.cli import main
from moc_gui.qt.controls import prompts
from moc_gui.qt.documents.document import get_recent_inputs
from moc_gui.qt.panels.data_panel import DataPanel
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from tests.io.writers import write_lines
from tests.qt.driver import LEFT_BUTTON, NO_MODIFIERS

CONTROL_MODIFIER = Qt.KeyboardModifier.ControlModifier


def test_dropped_files_open_and_selection_exports(launch_window, small_directory, tmp_path):
    ui, mime_data = launch_window(), QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(str(path)) for path in small_directory.iterdir()])
    for event_class in (QDragEnterEvent, QDropEvent):
        QApplication.sendEvent(
            ui.window,
            event_class(
                QPointF(9, 9), Qt.DropAction.CopyAction, mime_data, LEFT_BUTTON, NO_MODIFIERS
            ),
        )
    ui.wait_until_idle()
    ui.click_row(ui.find_widget(ClusterTable).table, 2)
    exported = ui.export_labels(tmp_path / "some.csv", "CSV…")
    assert (
        exported["barcode"].tolist() == ui.state.context.cells.barcodes[ui.selection_mask].tolist()
    )
    assert exported["cluster"].nunique() == 1
    assert set(get_recent_inputs()[0]) == set(small_directory.iterdir())


def test_invalid_file_shows_error_and_keeps_current_project(ui, small_directory, tmp_path):
    ui.name_cluster(0, "mine")
    project = ui.state.project
    (tmp_path / "cut.h5ad").write_bytes((small_directory / "rna.h5ad").read_bytes()[:5000])
    for path in (
        tmp_path / "cut.h5ad",
        tmp_path / "gone.h5",
        write_lines(tmp_path / "p.moc", ["no"]),
    ):
        ui.stub_dialog("ask_open_paths", [path])
        ui.trigger_action("Open…")
        assert path.name in ui.window.banner_panel.error_banner.message_label.text()
        assert ui.state.project is project
    ui.stub_dialog("ask_save_path", small_directory / "rna.h5ad")
    ui.trigger_action("Export for scanpy or muon…")
    assert "one of the inputs" in ui.window.banner_panel.error_banner.message_label.text()


def test_ambiguous_table_prompts_for_orientation(launch_window, tmp_path):
    ui = launch_window(
        write_lines(tmp_path / "t.csv", [",a1,a2,a3,a4", "b1,1,2,3,4", "b2,3,1,2,2", "b3,1,4,1,1"])
    )
    ui.click_button("Cells in columns")
    assert len(ui.state.context.cells) == 4
    ui.select_option(ui.find_widget(DataPanel).reader_overrides.combo_boxes["Cells are in"], "rows")
    assert len(ui.state.context.cells) == 3


def test_annotations_can_be_merged_undone_and_imported(ui, tmp_path):
    ui.use_as_annotation()
    table, before = ui.find_widget(ClusterTable).table, ui.state.config.annotation
    ui.click_row(table, 0)
    ui.click_row(table, 1, CONTROL_MODIFIER)
    ui.stub_dialog("ask_text", "NA")
    ui.click_button("Rename or merge…")
    merged = ui.state.config.annotation
    np.testing.assert_array_equal(merged.to_strings() == "NA", np.isin(before.codes, [0, 1]))
    ui.set_parameter("rna_resolution", 2)
    assert (
        ui.export_labels(tmp_path / "l.csv")["annotation"].tolist() == merged.to_strings().tolist()
    )
    table.setFocus()
    for _ in range(2):
        ui.press_key(Qt.Key.Key_Z, CONTROL_MODIFIER)
    assert ui.state.config.annotation == before
    assert ui.find_form("k").editors["rna_resolution"].value() == 0.8
    pd.read_csv(tmp_path / "l.csv", dtype=str, keep_default_na=False)[
        ["barcode", "annotation"]
    ].to_csv(tmp_path / "a.csv", index=False)
    ui.stub_dialog("ask_open_path", tmp_path / "a.csv")
    ui.stub_dialog("ask_choice", "Replace them")
    ui.trigger_action("Import labels…")
    assert ui.state.config.annotation == merged


def test_name_dialog_accepts_suggested_or_typed_name(ui):
    table = ui.find_widget(ClusterTable).table

    def name_cluster(row, send_keys):
        def accept_dialog():
            dialog = QApplication.activeModalWidget()
            send_keys(dialog.line_edit)
            dialog.accept()

        ui.click_row(table, row)
        QTimer.singleShot(0, accept_dialog)
        ui.click_button("Name…")
        assert table.selected_rows == [row]
        return table.frame["annotation"][row]

    suggested_name = name_cluster(0, lambda editor: ui.qtbot.keyClick(editor, Qt.Key.Key_Down))
    true_types = ui.state.context.cells.metadata["simulated_type"].to_strings()[ui.selection_mask]
    assert suggested_name == pd.Series(true_types).mode()[0]
    assert (
        name_cluster(1, lambda editor: ui.qtbot.keyClicks(editor, suggested_name[:2]))
        == suggested_name[:2]
    )


@pytest.mark.parametrize("should_fail", [False, True])
def test_close_waits_for_export_and_aborts_on_failure(ui, tmp_path, should_fail):
    release = threading.Event()

    def write_when_released(_, temporary_path):
        release.wait()
        (temporary_path / "missing_directory" if should_fail else temporary_path).write_text("done")

    ui.state.jobs.export_file(tmp_path / "l.csv", write_when_released)
    closed = ui.window.close()
    release.set()
    assert not closed
    ui.qtbot.waitUntil(lambda: not ui.state.runner.foreground_tasks)
    ui.qtbot.wait(300)
    assert ui.window.isVisible() == should_fail == bool(ui.failures)
    assert (tmp_path / "l.csv").exists() != should_fail


def test_slider_drag_is_one_undo_step(ui):
    slider = ui.find_form("k").sliders["k"]
    slider.setSliderDown(True)
    for position in (30, 35, 40):
        slider.setSliderPosition(position)
    slider.setSliderDown(False)
    assert ui.state.config.params.k == 41
    ui.trigger_action("Undo")
    assert ui.state.config.params.k == 50


def test_reclustered_labels_can_be_kept_as_annotations(ui):
    ui.click_row(ui.find_widget(ClusterTable).table, 0)
    selection_mask = ui.selection_mask
    ui.click_button("Recluster")
    assert ui.find_widget(ClusterTable).table.frame["cells"].sum() == selection_mask.sum()
    ui.stub_dialog("ask_text", "sub ")
    ui.click_button("Keep these labels…")
    assert ui.state.config.focus is None
    np.testing.assert_array_equal(ui.state.config.annotation.codes >= 0, selection_mask)


def test_subcluster_prefix_defaults_to_parent_annotation(ui):
    ui.name_cluster(0, "Beta")
    ui.click_button("Recluster")
    ui.monkeypatch.setattr(prompts, "ask_text", lambda _, title, prompt, default: default)
    ui.stub_dialog("ask_choice", "Replace them")
    ui.click_button("Keep these labels…")
    assert ui.state.config.annotation.names[0] == "Beta 0"


def test_project_reopens_unchanged_without_input_files(launch_window, small_directory, tmp_path):
    first = launch_window(shutil.copytree(small_directory, tmp_path / "counts"))
    first.set_parameter("k", 33)
    first.name_cluster(1, "=1+1")
    first.open_tab("Rare cells")
    first.export_labels(tmp_path / "before.csv")
    first.stub_dialog("ask_to_save", QMessageBox.StandardButton.Cancel)
    assert not first.window.close()
    first.stub_dialog("ask_to_save", QMessageBox.StandardButton.Save)
    first.stub_dialog("ask_save_path", tmp_path / "nowhere/p.moc")
    assert not first.window.close()
    first.stub_dialog("ask_save_path", tmp_path / "p.moc")
    first.window.docks[2].close()
    assert first.window.close()

    shutil.rmtree(tmp_path / "counts")
    second = launch_window(tmp_path / "p.moc")
    assert not second.window.docks[2].isVisible()
    assert not second.window.banner_panel.recovery_banner.isVisible()
    assert [plot.caption for plot in second.window.umaps.plots] == ["RNA", "ATAC (measured)"]
    second.export_labels(tmp_path / "after.csv")
    assert (tmp_path / "after.csv").read_bytes() == (tmp_path / "before.csv").read_bytes()
    second.stub_dialog("ask_open_paths", [small_directory])
    second.click_button("Locate folder…")
    second.set_parameter("k", 34)
    assert (second.export_labels(tmp_path / "more.csv")["cluster"] != "").any()


def test_autosave_is_recovered_after_crash(launch_window, small_directory):
    crashed = launch_window(small_directory)
    crashed.name_cluster(0, "precious")
    autosave = crashed.window.document.autosave
    crashed.qtbot.waitUntil(autosave.path.exists, timeout=10_000)
    assert not launch_window().window.banner_panel.recovery_banner.isVisible()
    crashed.state.runner.close()
    autosave._lock.unlock()  # Simulate the process exiting.
    restarted = launch_window()
    restarted.click_button("Recover")
    assert restarted.state.config == crashed.state.config
    assert restarted.window.document.is_modified


def test_random_action_sequence_matches_fresh_cli_run(ui, small_directory, tmp_path):
    rng, history, history_index = np.random.default_rng(0), [ui.state.config], 0
    values = {
        "k": [5, 20, 50],
        "rna_resolution": [0.4, 0.8, 2],
        "atac_resolution": [0.8, 1.5],
        "mu": [0.1, 0.2],
        "seed": [0, 1],
    }
    for action in rng.choice(
        ["set", "name", "undo", "redo", "stop", "run", "wait"],
        1000,
        p=[0.3, 0.1, 0.15, 0.1, 0.1, 0.05, 0.2],
    ):
        if action == "set":
            name = rng.choice(list(values))
            ui.set_parameter(name, rng.choice(values[name]))
        elif action == "name":
            ui.state.selection.select_cells(rng.integers(900, size=30))
            ui.stub_dialog("ask_text", f"type {rng.integers(5)}")
            ui.press_key(Qt.Key.Key_F2)
        elif action == "wait":
            ui.qtbot.wait(int(rng.integers(60)))
        else:
            ui.window.menus.actions_by_text[action.title()].trigger()
            history_index = int(
                np.clip(history_index + {"undo": -1, "redo": 1}.get(action, 0), 0, len(history) - 1)
            )
        if action in ("set", "name") and ui.state.config != history[history_index]:
            history_index += 1
            history[history_index:] = [ui.state.config]
        assert ui.state.config == history[history_index]
    ui.trigger_action("Run")
    ui.trigger_action("Copy as command")
    arguments = QApplication.clipboard().text().split()[1:-1]
    assert main([*arguments, str(tmp_path / "fresh.csv")]) == 0
    build_labels_table(ui.state.context)  # The dialog ticks scMoC's columns once they exist.
    expected, actual = (
        pd.read_csv(tmp_path / "fresh.csv", dtype=str, keep_default_na=False),
        ui.export_labels(tmp_path / "walked.csv"),
    )
    shared_columns = expected.columns.drop(["atac_umap_1", "atac_umap_2"])  # The map is measured.
    assert actual[shared_columns].equals(expected[shared_columns])
    assert (
        ui.window.umaps.plots[0].point_colours.column.to_strings().tolist()
        == expected["cluster"].tolist()
    )


def test_cancel_marks_plots_stale_and_window_closes_during_job(launch_window, small_directory):
    ui = launch_window(small_directory)
    ui.set_parameter("seed", 5)
    ui.qtbot.waitUntil(lambda: bool(ui.state.runner.foreground_tasks))
    ui.trigger_action("Stop")
    assert "out of date" in ui.window.umaps.plots[0].caption
    assert not ui.window.umaps.plots[0].isEnabled()
    ui.click_button("Run")
    assert ui.window.umaps.plots[0].caption == "RNA"
    expected = moc_gui.open_data(small_directory).with_params(seed=5).labels()["cluster"].tolist()
    assert ui.window.umaps.plots[0].point_colours.column.to_strings().tolist() == expected
    ui.set_parameter("seed", 6)
    ui.qtbot.waitUntil(lambda: bool(ui.state.runner.foreground_tasks))
    assert ui.window.close()


def test_labels_export_does_not_run_an_unchosen_method(ui, tmp_path):
    ui.state.context.workspace.cache.clear()
    ui.trigger_action("Run")
    assert {"cluster", "qc"} < set(ui.export_labels(tmp_path / "joint.csv"))
    assert columns.peek_column(ui.state.context, "rna_cluster") is None
    ui.state.set_params("", method="scmoc")
    assert {"rna_cluster", "scmoc_published"} < set(ui.export_labels(tmp_path / "scmoc.csv"))
