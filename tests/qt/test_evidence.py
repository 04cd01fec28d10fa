"""Cluster verdicts, manual cluster edits and parameter recommendations in the window."""

import numpy as np
import pytest
import scipy.sparse as sp
from PySide6.QtCore import Qt

from moc_gui.qt.panels.data_panel import DataPanel
from moc_gui.qt.panels.last_change import LastChangeView
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from moc_gui.qt.views.clusters.cross_table import CrossTable
from moc_gui.qt.views.clusters.evidence_tab import EvidenceView
from moc_gui.qt.views.markers.markers_tab import MarkersView
from moc_gui.qt.views.sensitivity.imputation_check import ImputationCheckView
from moc_gui.qt.views.sensitivity.sensitivity_tab import SensitivityView
from tests.support import make_dataset, with_shuffled_atac, write_h5ad_pair


def test_clusters_can_be_merged_unmerged_and_dropped_with_undo(ui):
    clusters = ui.find_widget(ClusterTable)
    before, table = clusters.labels, clusters.table
    assert set(table.frame["verdict"][:4]) == {"distinct"}
    ui.click_row(table, 0)
    ui.click_row(table, 2, Qt.KeyboardModifier.ControlModifier)
    ui.click_button("Merge")
    np.testing.assert_array_equal(
        clusters.labels.to_strings() == "0+2", np.isin(before.codes, [0, 2])
    )
    assert ui.window.umaps.plots[0].point_colours.column == clusters.labels
    ui.trigger_row_action(table, 0, "Take apart")
    assert clusters.labels == before
    ui.click_row(table, 1)
    ui.click_button("Drop")
    np.testing.assert_array_equal(clusters.labels.codes < 0, np.isin(before.codes, [-1, 1]))
    assert ui.window.banner_panel.corrections_banner.isVisible()
    ui.trigger_action("Undo")
    assert clusters.labels == before


def test_scmoc_split_can_be_compared_and_rejected(demo_ui):
    ui, clusters = demo_ui, demo_ui.find_widget(ClusterTable)
    ui.click_button("scMoC")
    subcluster = next(name for name in clusters.labels.names if name.endswith("b"))
    ui.click_row(clusters.table, clusters.labels.names.index(subcluster))
    ui.click_button("Compare parts")
    assert (modality_combo := ui.find_widget(MarkersView).modality_combo).value == "atac"
    ui.click_button("Reject split")
    assert modality_combo.value == "rna"
    assert [name for name in clusters.labels.names if name.rstrip("abcd") == subcluster[:-1]] == [
        subcluster[:-1]
    ]


def test_evidence_tab_shows_stability_and_merges_nearest_cluster(ui):
    ui.open_tab("Evidence")
    view = ui.find_widget(EvidenceView)
    ui.click_row(view.table, 1)
    row = view.table.frame.loc[1]
    assert row["stability"] > 0.8
    assert ui.state.selection.count == row["cells"]
    ui.click_button("Compare them")
    assert ui.find_widget(MarkersView).mode_combo.currentText().count(" vs ") == 1
    ui.open_tab("Evidence")
    ui.click_button(view.merge_button.text())
    assert "+".join(sorted(["1", row["nearest"]])) in view.table.frame["cluster"].tolist()


def test_slider_change_reports_cluster_and_moved_cell_counts(ui):
    ui.click_button("scMoC")
    change_view, n_before = (
        ui.find_widget(LastChangeView),
        len(ui.find_widget(ClusterTable).labels.names),
    )
    ui.qtbot.keyClick(ui.find_form("k").sliders["rna_resolution"], Qt.Key.Key_End)
    ui.wait_until_idle()
    ui.click_button("Show")
    n_after, moved_count = len(ui.find_widget(ClusterTable).labels.names), ui.state.selection.count
    assert (
        change_view.summary_label.text()
        == f"{n_before} → {n_after} clusters; {moved_count} cells moved."
    )
    assert moved_count
    ui.trigger_action("Undo")
    assert change_view.summary_label.text().startswith(f"{n_after} → {n_before} clusters")


def test_doublets_are_dropped_once_after_confirmation(launch_window, small_dataset, tmp_path):
    counts, cell_types = (
        small_dataset.rna.counts[:],
        small_dataset.cells.metadata["simulated_type"].to_strings(),
    )
    first, second = np.random.default_rng(0).integers(len(cell_types), size=(2, 60))
    doublets = (counts[first] + counts[second])[cell_types[first] != cell_types[second]][:25]
    ui = launch_window(write_h5ad_pair(tmp_path, make_dataset(sp.vstack([doublets, counts]))))
    ui.stub_dialog("ask_choice", None)
    ui.trigger_action("Drop likely doublets…")
    assert ui.state.config.dropped is None
    ui.stub_dialog("ask_choice", "Drop them")
    ui.trigger_action("Drop likely doublets…")
    dropped = ui.state.config.dropped
    assert dropped.mask[:25].sum() > 5 * dropped.mask[25:].sum()
    ui.trigger_action("Drop likely doublets…")
    assert ui.state.config.dropped == dropped


@pytest.mark.parametrize("is_noise", [False, True])
def test_uninformative_atac_is_reported_in_every_view(
    launch_window, small_dataset, tmp_path, is_noise
):
    ui = launch_window(
        write_h5ad_pair(tmp_path, with_shuffled_atac(small_dataset) if is_noise else small_dataset)
    )
    assert ui.find_widget(DataPanel).warning_label.isVisible() == is_noise
    assert ("unrelated" in ui.window.umaps.plots[1].caption) == is_noise
    ui.open_tab("Overlap")
    cross_table = ui.find_widget(CrossTable)
    ui.select_option(cross_table.labelling_combos[1], "atac_cluster")
    assert ("echo RNA" in cross_table.plot.title_item.text) == is_noise
    ui.open_tab("Sensitivity")
    sensitivity_view = ui.find_widget(SensitivityView)
    ui.select_option(sensitivity_view.axis_editors[0].parameter_combo, "Neighbours k")
    ui.type_into(sensitivity_view.axis_editors[0].values_edit, "5 50")
    ui.click_button("Sweep")
    assert sensitivity_view.sweep_plots.sweep.to_table()["held_out"].any() != is_noise
    assert "does not matter" in sensitivity_view.recommendation_label.text() or not is_noise
    ui.open_tab("Does imputation help?")
    imputation_view = ui.find_widget(ImputationCheckView)
    assert imputation_view.verdict_label.text().startswith("No") == is_noise


def test_embedding_combo_switches_plot_to_joint_umap(ui):
    plot, before = ui.window.umaps.plots[0], ui.window.umaps.plots[0].points
    ui.select_option(ui.window.umaps.embedding_combos[0], "Joint")
    assert plot.caption == "Joint"
    assert plot.points is not before
