"""Projects in the window: load races, concurrent windows, moved directories and old formats."""

import gc
import shutil
import threading
import weakref

import numpy as np
import pandas as pd
import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QMessageBox

import moc_gui
from moc_gui.methods.clustering import louvain
from moc_gui.qt.controls import prompts
from moc_gui.qt.dialogs import annotation_dialog
from moc_gui.qt.documents import document
from moc_gui.qt.panels.data_panel import DataPanel
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from moc_gui.qt.views.clusters.cross_table import CrossTable
from moc_gui.qt.views.markers.markers_tab import MarkersView
from moc_gui.qt.views.qc.qc_tab import QualityView
from moc_gui.qt.views.rare.group_list import RareView
from moc_gui.qt.views.sensitivity.sensitivity_tab import SensitivityView
from moc_gui.runtime.progress import report_progress
from tests.io.writers import write_lines


def save_project_as(ui, path):
    ui.stub_dialog("ask_save_path", path)
    ui.trigger_action("Save project as…")


def read_annotation_names(path):
    return moc_gui.open_project(path).project.config.annotation.names


def test_data_loaded_during_save_does_not_inherit_project_path(
    ui, format_1_directory, tmp_path, monkeypatch
):
    ui.name_cluster(0, "mine")
    save_project_as(ui, path := tmp_path / "p.moc")
    open_slot, save_project = ui.window.document._open_slot, document.save_project

    def save_after_load(*arguments, **options):
        while open_slot.task:
            threading.Event().wait(0.02)
        return save_project(*arguments, **options)

    monkeypatch.setattr(document, "save_project", save_after_load)
    ui.window.document.open([format_1_directory / "counts/rna.h5ad"])
    ui.trigger_action("Save project")
    ui.qtbot.waitUntil(lambda: ui.state.modalities == ("rna",))
    assert ui.window.document.path is None
    save_project_as(ui, tmp_path / "other.moc")
    assert read_annotation_names(path) == ("mine",)


def test_annotation_made_during_load_applies_to_previous_dataset(
    ui, format_1_directory, monkeypatch
):
    annotations_at_prompt = []

    def accept_after_load():
        ui.qtbot.waitUntil(lambda: ui.window.document._open_slot.task is None)
        QApplication.activeModalWidget().accept()

    def ask_to_save(_):
        annotations_at_prompt.append(ui.state.config.annotation)
        return QMessageBox.StandardButton.Discard

    monkeypatch.setattr(prompts, "ask_to_save", ask_to_save)
    ui.click_row(ui.find_widget(ClusterTable).table, 0)
    selection_mask = ui.selection_mask
    ui.window.document.open([format_1_directory / "counts/rna.h5ad"])
    QTimer.singleShot(0, accept_after_load)
    ui.click_button("Name…")
    ui.qtbot.waitUntil(lambda: ui.state.modalities == ("rna",))
    assert ui.state.config.annotation is None
    np.testing.assert_array_equal(annotations_at_prompt[0].codes >= 0, selection_mask)


def test_concurrent_saves_merge_annotations_or_prompt_on_conflict(ui, launch_window, tmp_path):
    save_project_as(ui, path := tmp_path / "p.moc")
    other = launch_window(path)
    for driver, row, name in ((ui, 0, "first"), (other, 1, "second")):
        driver.name_cluster(row, name)
        driver.trigger_action("Save project")
    assert read_annotation_names(path) == other.state.config.annotation.names == ("first", "second")
    other.name_cluster(0, "renamed")
    other.trigger_action("Save project")
    ui.name_cluster(1, "disputed")
    ui.stub_dialog("ask_choice", None)
    assert not ui.window.document.save()
    assert read_annotation_names(path) == ("renamed", "second")
    ui.stub_dialog("ask_choice", "Overwrite theirs")
    assert ui.window.document.save()
    assert read_annotation_names(path) == ("disputed", "first")


def test_export_does_not_overwrite_project_or_joined_table(ui, launch_window, tmp_path):
    table_path = write_lines(
        tmp_path / "t.csv", ["cell,x", *(f"{cell_id},a" for cell_id in ui.state.context.cells.ids)]
    )
    ui.stub_dialog("ask_open_path", table_path)
    ui.trigger_action("Add a table of metadata…")
    save_project_as(ui, tmp_path / "p.moc")
    reopened = launch_window(tmp_path / "p.moc")
    for protected_path in (table_path, tmp_path / "p.moc"):
        before = protected_path.read_bytes()
        reopened.stub_dialog("ask_save_path", protected_path)
        reopened.trigger_action("Export split evidence…")
        assert (
            f"Cannot write {protected_path}"
            in reopened.window.banner_panel.error_banner.message_label.text()
        )
        assert protected_path.read_bytes() == before


@pytest.mark.parametrize(
    ("answer", "is_kept", "are_all_named"),
    [
        (annotation_dialog.KEEP_NAMES, True, True),
        (annotation_dialog.REPLACE_NAMES, False, True),
        (None, True, False),
    ],
)
def test_use_as_annotation_prompts_before_replacing_names(ui, answer, is_kept, are_all_named):
    ui.name_cluster(0, "mine")
    ui.stub_dialog("ask_choice", answer)
    ui.use_as_annotation()
    names = ui.state.config.annotation.names
    assert ("mine" in names, len(names) > 1) == (is_kept, are_all_named)


def test_cancelled_export_reports_error_and_writes_nothing(ui, tmp_path):
    def write_until_cancelled(*_):
        while True:
            report_progress()

    ui.state.jobs.export_file(tmp_path / "l.csv", write_until_cancelled)
    ui.trigger_action("Stop")
    assert "Writing l.csv was stopped" in ui.window.banner_panel.error_banner.message_label.text()
    assert not list(tmp_path.glob("*.csv"))


def test_reread_frees_previous_counts_and_undo_reloads_them(ui):
    dataset_ref, labels = weakref.ref(ui.state.context.data), ui.find_widget(ClusterTable).labels
    ui.select_option(
        ui.find_widget(DataPanel).reader_overrides.combo_boxes["atac.h5ad"], "leave out"
    )
    gc.collect()
    assert dataset_ref() is None
    ui.trigger_action("Undo")
    assert ui.find_widget(ClusterTable).labels == labels


def test_file_role_can_be_overridden_in_moved_project(launch_window, format_1_directory):
    ui = launch_window(format_1_directory / "study.moc")
    ui.select_option(
        ui.find_widget(DataPanel).reader_overrides.combo_boxes["atac.h5ad"], "leave out"
    )
    assert (ui.state.modalities, ui.failures) == (("rna",), [])
    assert "T cell, γδ" in ui.state.config.annotation.names


def test_palette_colouring_and_tab_are_restored(ui, launch_window, tmp_path):
    ui.click_button("scMoC")
    for resolution in (3, 1.5):
        ui.set_parameter("rna_resolution", resolution)
        ui.wait_until_idle()
    legend_entries = ui.window.umaps.plots[0].legend_entries
    ui.open_tab("QC")
    ui.colour_by("Sim12")
    save_project_as(ui, tmp_path / "p.moc")
    reopened = launch_window(tmp_path / "p.moc")
    assert reopened.window.tabs.tabText(reopened.window.tabs.currentIndex()) == "QC"
    assert reopened.window.umaps.plots[0].point_colours.title == "Sim12 (log-normalised)"
    reopened.colour_by("cluster")
    assert reopened.window.umaps.plots[0].legend_entries == legend_entries
    assert not reopened.window.document.is_modified


def test_irreproducible_clusters_are_reported_and_kept(
    launch_window, format_1_directory, monkeypatch
):
    cluster_cells, saved_labels = (
        louvain.cluster_cells,
        pd.read_csv(format_1_directory / "study.csv", dtype=str)["cluster"],
    )
    monkeypatch.setattr(louvain, "cluster_cells", lambda *arguments: cluster_cells(*arguments) // 2)
    ui = launch_window(format_1_directory / "study.moc")
    assert "cluster" in ui.window.banner_panel.irreproducible_banner.message_label.text()
    ui.set_parameter("atac_resolution", 1)
    table = ui.find_widget(ClusterTable)
    ui.wait_until_idle()
    ui.select_option(table.labelling_combo, "cluster (saved)")
    assert table.labels.to_strings().tolist() == saved_labels.fillna("").tolist()


def test_format_1_project_shows_results_without_counts(launch_window, format_1_directory):
    shutil.rmtree(format_1_directory / "counts")
    ui = launch_window(format_1_directory / "study.moc")
    assert [plot.caption for plot in ui.window.umaps.plots] == ["RNA", "ATAC (imputed)"]
    ui.select_option(ui.find_widget(ClusterTable).labelling_combo, "cluster")
    assert ui.find_widget(ClusterTable).table.frame["_tip"].str.contains("split into").any()
    for tab, view_type in (("Clusters", CrossTable), ("Rare cells", RareView), ("QC", QualityView)):
        ui.open_tab(tab)
        assert ui.find_widget(view_type).result is not None


def test_recluster_invalidates_sweep_and_subcluster_comparison(demo_ui):
    ui = demo_ui
    ui.click_button("scMoC")
    ui.open_tab("Sensitivity")
    sensitivity_view, table = ui.find_widget(SensitivityView), ui.find_widget(ClusterTable)
    ui.type_into(sensitivity_view.axis_editors[0].values_edit, "0.8")
    ui.click_button("Sweep")
    ui.click_row(
        table.table, next(row for row, name in enumerate(table.labels.names) if name.endswith("a"))
    )
    ui.click_button("Compare parts")
    markers_view = ui.find_widget(MarkersView)
    assert markers_view.mode_combo.currentText().startswith("Parts")
    assert sensitivity_view.result_tabs.isEnabled()
    ui.click_button("Recluster")
    assert markers_view.mode_combo.value == "each"
    assert not sensitivity_view.result_tabs.isEnabled()


def test_demo_opens_when_settings_directory_is_unwritable(launch_window, tmp_path):
    (tmp_path / "settings").write_text("A file, so even root cannot create the directory.")
    ui = launch_window()
    ui.click_button("Try the demo")
    assert (ui.state.has_data, ui.failures) == (True, [])
