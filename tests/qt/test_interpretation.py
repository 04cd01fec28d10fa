"""The marker, motif and gene list views, driven by mouse and key events."""

import numpy as np
import pandas as pd
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from moc_gui.analysis import columns, quality
from moc_gui.analysis.feature_values import compute_expression
from moc_gui.qt.controls.data_frame_model import P_ADJUSTED_COLUMN
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from moc_gui.qt.views.markers.dot_plot import DotPlotView, HeatMapView
from moc_gui.qt.views.markers.gene_list_editor import GeneListEditor
from moc_gui.qt.views.markers.markers_tab import MarkersView
from moc_gui.qt.views.markers.motif_table import MotifTable
from moc_gui.qt.views.markers.violins import ViolinView
from moc_gui.qt.views.markers.volcano import VolcanoView


def test_markers_tab_compares_selection_subclusters_and_a_versus_b(demo_ui, tmp_path):
    ui, cluster_table = demo_ui, demo_ui.find_widget(ClusterTable).table
    ui.click_button("scMoC")
    ui.click_row(cluster_table, 0)
    ui.click_button("Markers")
    view = ui.find_widget(MarkersView)
    table = view.marker_table.table
    assert set(table.frame["group"]) == {"0a"}
    ui.click_row(table, 1)
    assert ui.state.appearance.colouring.name == table.frame["feature"].iloc[1]
    ui.click_plot(ui.find_widget(DotPlotView).plot, (1.5, 0.5))
    assert ui.state.appearance.colouring == ui.find_widget(DotPlotView).plot.dots.features[1]
    ui.open_tab("Violins")
    assert ui.find_widget(ViolinView).result.feature == ui.state.appearance.colouring
    ui.open_tab("Volcano")
    view_rect = ui.find_widget(VolcanoView).plot.view_box.viewRect()
    ui.drag_mouse(
        ui.find_widget(VolcanoView).plot,
        [(0, 0.01 * view_rect.height()), (0.99 * view_rect.right(), 0.99 * view_rect.bottom())],
    )
    assert 0 < len(table.visible_rows) < len(table.frame)
    assert (table.frame["log2_fold_change"].iloc[table.visible_rows] > 0).all()

    ui.click_button("Compare parts")
    assert view.modality_combo.value == "atac"
    assert not any(table.isColumnHidden(index) for index in range(table.model().columnCount()))
    ui.select_option(view.group_combo, "0b")
    subcluster_markers = table.frame.drop(columns="group")
    ui.select_option(view.mode_combo, "Selection vs B")
    ui.click_row(cluster_table, 0)
    ui.click_button("Set B")
    ui.click_row(cluster_table, 1)
    assert table.frame.drop(columns="group").equals(subcluster_markers)

    ui.select_option(view.modality_combo, "Peaks")
    assert "nearest_gene" in table.frame
    ui.stub_dialog("ask_save_path", tmp_path / "peaks.bed")
    view.marker_table.save_bed_action.trigger()
    ui.wait_until_idle()
    assert len(pd.read_csv(tmp_path / "peaks.bed", sep="\t", header=None)) == len(
        table.visible_rows
    )
    ui.select_option(view.mode_combo, "Each group vs the rest")
    ui.open_tab("Cell types")
    ui.click_button("Accept all")
    assert {"Gamma", "Zeta"} <= set(ui.state.config.annotation.names)

    ui.open_tab("Markers")
    ui.select_option(ui.find_widget(ClusterTable).labelling_combo, "cluster")
    ui.click_row(cluster_table, 0)
    ui.click_button("Compare parts")
    ui.click_button("Recluster")  # Discards the subclusters.
    assert view.mode_combo.value == "each"
    group_options = tuple(
        view.group_combo.itemText(index) for index in range(view.group_combo.count())
    )
    assert group_options == ui.find_widget(ClusterTable).labels.names


def test_motif_table_shows_top_motif_with_logo(demo_ui):
    demo_ui.open_tab("Markers", "Motifs")
    table = demo_ui.find_widget(MotifTable).table
    assert table.frame["name"][0] == "SimFactor1"
    assert (
        not table.model().data(table.model().index(0, 0), Qt.ItemDataRole.DecorationRole).isNull()
    )


def test_markers_are_unchanged_after_group_rename(ui):
    ui.use_as_annotation()
    ui.open_tab("Markers")
    ui.click_row(ui.find_widget(ClusterTable).table, 1)
    table = ui.find_widget(MarkersView).marker_table.table
    before = table.frame["feature"].tolist()
    ui.stub_dialog("ask_text", "mine")
    ui.click_button("Name…")
    assert set(table.frame["group"]) == {"mine"}
    assert table.frame["feature"].tolist() == before


def test_expression_stays_visible_outside_selection(ui):
    plot = ui.window.umaps.plots[0]
    ui.colour_by("Sim1")
    before = plot.grab().toImage()
    ui.state.selection.select_cells(np.array([np.nanargmin(plot.points[:, 0])]))
    right_half = plot.rect().adjusted(plot.width() // 2, 0, 0, 0)
    assert plot.grab().toImage() != before
    assert plot.grab().toImage().copy(right_half) == before.copy(right_half)
    ui.click_button("Clear")
    assert plot.grab().toImage() == before


def test_enlarged_heat_map_shows_more_markers_until_score_restores_umaps(ui):
    ui.open_tab("Markers", "Heat map")
    before = len(ui.find_widget(HeatMapView).result.features)
    ui.click_button("arrow-expand")
    assert len(ui.find_widget(HeatMapView).result.features) > before
    ui.trigger_action("Score doublets")
    assert ui.window.umaps.plots[0].point_colours.title == "doublet_score"


def test_violins_include_zeros_and_split_by_sample(ui):
    ui.open_tab("Markers", "Violins")
    view = ui.find_widget(ViolinView)
    violins = view.result
    values = compute_expression(ui.state.context, "rna", violins.feature.index)
    low_group = violins.detection_rates.argmin()
    assert (
        violins.widths[low_group].argmax()
        == 0
        < violins.widths[violins.detection_rates.argmax()].argmax()
    )
    assert violins.means[low_group] == pytest.approx(
        values[violins.groups.codes == low_group].mean()
    )
    max_value = values[violins.groups.codes == low_group].max()
    assert not violins.widths[
        low_group, violins.value_grid > max_value + violins.value_grid[1]
    ].any()
    ui.select_option(view.split_combo, "sample")
    samples = quality.get_samples(ui.state.context)
    assert [name for name, _ in view.plot.legend_entries] == list(samples.names)
    ui.click_plot(view.plot, (0.01 + 1 / len(samples.names), 0.5))
    np.testing.assert_array_equal(
        ui.selection_mask, (violins.groups.codes == 0) & (samples.codes == 1)
    )


def test_downregulated_markers_appear_in_table_but_not_dot_plot(ui):
    ui.open_tab("Markers")
    table = ui.find_widget(MarkersView).marker_table.table
    assert (table.frame["log2_fold_change"].iloc[table.visible_rows] > 0).all()
    assert table.frame.index[0] == ui.find_widget(DotPlotView).plot.dots.features[0].index
    ui.click_button("Down")
    assert len(table.visible_rows)
    assert (table.frame["log2_fold_change"].iloc[table.visible_rows] < 0).all()
    # Arbitrary cells against the rest: nothing is significant, so nothing is drawn.
    ui.state.selection.select_cells(np.arange(0, len(ui.selection_mask), 30))
    ui.click_button("Markers")
    assert "No feature is significantly higher" in ui.find_widget(DotPlotView).message_label.text()
    assert (
        ui.find_widget(MarkersView).marker_table.test_note_label.text()
        == "Nothing is significantly lower."
    )


def test_pasted_gene_list_is_plotted_and_scored(ui):
    ui.open_tab("Markers", "Volcano")
    ui.type_into(ui.find_widget(GeneListEditor).line_edit, 'c("sim3", "SIM1",\t"Nonesuch")')
    ui.wait_until_idle()
    view = ui.find_widget(DotPlotView)
    assert [feature.name for feature in view.plot.dots.features] == ["Sim3", "Sim1"]
    assert "Nonesuch" in view.note_label.text()
    ui.open_tab("Heat map")
    assert len(ui.find_widget(HeatMapView).result.z_scores) == 2
    ui.click_button("Score")
    assert ui.window.umaps.plots[0].point_colours.title == "Score of Sim3 and 1 more"


def test_reference_files_are_remembered_across_windows(
    ui, launch_window, small_directory, tmp_path
):
    (gene_sets_path := tmp_path / "sets.gmt").write_text("mine\t\tSim1\tSim2\n")
    (cell_types_path := tmp_path / "types.csv").write_text("Mine,Sim1\n")
    for tabs, title, path in (
        (["Markers", "Gene sets"], "Gene sets…", gene_sets_path),
        (["Cell types"], "Own list…", cell_types_path),
    ):
        ui.open_tab(*tabs)
        ui.stub_dialog("ask_open_path", path)
        ui.click_button(title)
    second_ui = launch_window(small_directory)
    assert second_ui.state.project.references == {"gene_sets": gene_sets_path}
    second_ui.open_tab("Cell types")
    second_ui.click_button("Own list…")
    menu = QApplication.activePopupWidget()
    second_ui.qtbot.mouseClick(
        menu, Qt.MouseButton.LeftButton, pos=menu.actionGeometry(menu.actions()[0]).center()
    )
    assert second_ui.state.project.references["cell_types"] == cell_types_path


def test_p_value_column_formats_values():
    formatted = [
        P_ADJUSTED_COLUMN.format_value(p) for p in (1.0, 0.47, 0.0123, 2.5e-8, 0.0, np.nan)
    ]
    assert formatted == ["1", "0.47", "0.012", "2.5e-08", "<1e-300", ""]


def test_markers_after_recluster_use_focused_cells_as_background(ui):
    clusters = columns.get_labelling(ui.state.context, "cluster")
    ui.state.selection.select_cells(focus := np.isin(clusters.codes, [0, 1]))
    ui.click_button("Recluster")
    ui.open_tab("Markers")
    markers = ui.find_widget(MarkersView).marker_table.result
    is_detected = compute_expression(ui.state.context, "rna", markers.table.index[0]) > 0
    background = focus & (markers.groups.codes > 0)
    assert markers.table["share_out"].iloc[0] == pytest.approx(is_detected[background].mean())
