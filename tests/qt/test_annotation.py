"""From clusters to a finished annotation, driven by mouse and key events."""

import numpy as np
from PySide6.QtCore import QModelIndex, Qt, QTimer
from PySide6.QtWidgets import QApplication, QPushButton

from moc_gui.data import Labels
from moc_gui.qt.dialogs.order_dialog import OrderDialog
from moc_gui.qt.figures.figure_dialog import FigureDialog
from moc_gui.qt.panels.gene_exclusion_button import GeneExclusionButton
from moc_gui.qt.panels.selection_panel import SelectionPanel
from moc_gui.qt.plots.screen_items import PointLabels
from moc_gui.qt.plots.volcano import VolcanoPlot
from moc_gui.qt.style.colours import Palette
from moc_gui.qt.views.cell_types.cell_types_tab import CellTypesView
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from moc_gui.qt.views.compare.covariate_button import CovariateButton
from moc_gui.qt.views.markers.dot_plot import DotPlotView
from moc_gui.qt.views.markers.gene_sets import GeneSetTable
from moc_gui.qt.views.markers.protein_table import ProteinTable
from tests.analysis.test_antibodies import simulate_cite_seq
from tests.analysis.test_covariates import simulate_batches
from tests.analysis.test_gene_exclusion import write_data_with_ids
from tests.analysis.test_reference_labels import simulate_batch


def open_cells(launch_window, directory, data):
    data.write_h5ad(directory / "cells.h5ad")
    return launch_window(directory / "cells.h5ad")


def type_name(ui, row, name, level="Type"):
    """Name the cluster in `row` through the real dialog, with one press of Enter."""

    def fill_dialog():
        dialog = QApplication.activeModalWidget()
        ui.qtbot.keyClicks(dialog.line_edit, name)
        next(each for each in dialog.findChildren(QPushButton) if each.text() == level).click()
        ui.qtbot.keyClick(dialog.line_edit, Qt.Key.Key_Return)
        assert not dialog.isVisible()

    ui.click_row(ui.find_widget(ClusterTable).table, row)
    QTimer.singleShot(0, fill_dialog)
    ui.qtbot.mouseClick(ui.window.findChild(SelectionPanel).name_button, Qt.MouseButton.LeftButton)
    ui.wait_until_idle()


def test_names_are_kept_as_typed_in_levels_and_ordered_and_transferred(launch_window, tmp_path):
    ui = open_cells(launch_window, tmp_path, simulate_batch(1, 1500))
    for row, name in enumerate(("Beta, poised", "Beta", "beta")):
        type_name(ui, row, name)
    type_name(ui, 0, "Endocrine", "Lineage")
    assert {name: set(labels.names) for name, labels in ui.state.config.annotations.items()} == {
        "annotation_lineage": {"Endocrine"},
        "annotation": {"Beta, poised", "Beta", "beta"},
    }

    colours = dict(ui.window.umaps.plots[0].legend_entries)
    ui.click_button("Order…")
    (dialog := ui.find_widget(OrderDialog)).name_list.model().moveRow(
        QModelIndex(), 4, QModelIndex(), 0
    )
    dialog.accept()
    ui.open_tab("Markers")
    assert ui.find_widget(DotPlotView).result[0].groups.names == tuple("40123")
    entries = ui.window.umaps.plots[0].legend_entries
    assert (entries[0][0], dict(entries)) == ("4", colours)
    ui.state.undo()
    assert not ui.state.config.group_orders

    simulate_batch(2, 5000).write_h5ad(tmp_path / "reference.h5ad")
    ui.open_tab("Cell types")
    ui.stub_dialog("ask_open_path", tmp_path / "reference.h5ad")
    ui.stub_dialog("ask_item", "annotation (file)")
    ui.click_button("Reference…")
    assert ui.find_widget(ClusterTable).table.frame["cells"].tolist() == [100] * 5
    ui.stub_dialog("ask_choice", "Replace them")
    ui.state.edit_config(ui.state.config.with_group_order("reference_label", ["type 3"]), "")
    ui.wait_until_idle()
    ui.click_button("Use as annotation")
    entries = ui.window.umaps.plots[0].legend_entries
    assert entries[0][0] == "type 3"
    ui.state.edit_config(ui.state.config.with_group_order("annotation", ["type 4"]), "")
    ui.wait_until_idle()
    assert dict(ui.window.umaps.plots[0].legend_entries) == dict(entries)


def test_grid_shares_zoom_and_selection_and_is_one_figure(demo_ui):
    ui, grid = demo_ui, demo_ui.window.umaps.grid
    ui.colour_by("Sim1, Sim2, Sim3")
    first, second, _ = grid.plots
    assert [plot.caption for plot in grid.plots] == ["Sim1", "Sim2", "Sim3"]
    (left, bottom), (right, top) = np.nanquantile(first.points, (0.3, 0.9), axis=0)
    ui.drag_mouse(first, [(left, bottom), (right, bottom), (right, top), (left, top)])
    assert ui.selection_mask.any()
    np.testing.assert_array_equal(second.cloud._selection_mask, ui.selection_mask)
    ui.click_button("cursor-move")
    ui.drag_mouse(first, [(left, bottom), (right, top)])
    assert second.zoomed_range.center() == first.zoomed_range.center()
    assert len(ui.state.take_snapshot().appearance.grid) == 3
    ui.click_button("Save figure…")
    dialog = ui.find_widget(FigureDialog)
    assert [panel.plot for panel in dialog.panels] == grid.plots
    assert dialog.form.options.columns == 2
    dialog.reject()
    ui.click_button("Close grid")
    assert ui.window.umaps.plots[0].isVisible()

    ui.open_tab("Cell types")
    ui.colour_by("sample")
    assert ui.find_widget(CellTypesView).result.labelling == "cluster"


def test_symbols_appear_and_cycle_genes_can_then_be_ignored(launch_window, tmp_path):
    path, annotation = write_data_with_ids(tmp_path)
    ui = launch_window(path)
    ui.stub_dialog("ask_open_path", annotation)
    ui.click_button("Gene symbols…")
    assert "MKI67" in ui.state.context.data["rna"].features
    assert len(ui.find_widget(ClusterTable).labels.names) > 3
    (button := ui.find_widget(GeneExclusionButton)).class_actions["cell_cycle"].trigger()
    ui.stub_dialog("ask_text", "Gene1; Gene2")
    button.list_action.trigger()
    ui.wait_until_idle()
    assert ui.state.config.params.exclude_genes == ("cell_cycle", "Gene1", "Gene2")
    assert len(ui.find_widget(ClusterTable).labels.names) == 3


def test_protein_marker_colours_the_maps(launch_window, tmp_path):
    ui = open_cells(launch_window, tmp_path, simulate_cite_seq())
    ui.state.selection.select_cells(np.arange(0, 600, 4))
    ui.open_tab("Markers", "Proteins")
    ui.click_button("Markers")
    ui.click_row(ui.find_widget(ProteinTable).table, 0)
    assert ui.window.umaps.plots[0].point_colours.title == "CD3 (protein)"
    ui.colour_by("Gene99, cd3 (protein)")
    assert [plot.caption for plot in ui.window.umaps.grid.plots] == ["Gene99", "CD3 (protein)"]


def test_comparison_adjusts_for_batch_and_sends_its_genes(launch_window, tmp_path):
    ui = open_cells(launch_window, tmp_path, simulate_batches())
    ui.state.selection.select_cells(np.arange(800))
    ui.stub_dialog("ask_text", "T")
    ui.click_button("Name…")
    ui.colour_by("annotation")
    ui.open_tab("Compare", "Volcano")
    actions = {action.text(): action for action in ui.find_widget(CovariateButton).menu().actions()}
    assert set(actions) == {"batch", "age"}
    actions["batch"].trigger()
    ui.wait_until_idle()
    plot = ui.find_widget(VolcanoPlot)
    (labels,) = (item for item in plot.view_box.addedItems if isinstance(item, PointLabels))
    np.testing.assert_allclose(
        labels.anchors[:4], plot.point_cloud.get_positions(np.arange(4)), 1e-6
    )
    genes = "\t".join(f"Gene{index}" for index in range(20))
    (tmp_path / "sets.gmt").write_text(f"Response\t\t{genes}\n")
    ui.state.set_reference("gene_sets", tmp_path / "sets.gmt")
    ui.wait_until_idle()
    ui.click_button("Gene sets")
    gene_sets = ui.find_widget(GeneSetTable)
    assert gene_sets.subject_label.text().endswith(" genes of T, higher in treated")
    assert gene_sets.table.frame["overlap"].tolist() == [20]


def test_reordered_annotation_keeps_colours_although_it_then_equals_another_labelling():
    palette, labels = Palette(), Labels(np.arange(30) % 3, ("A", "B", "C"))
    palette.get_colours("reference_label", reordered := labels.with_order(["C"]))
    expected = palette.get_colours("annotation", labels)[[2, 0, 1]]
    np.testing.assert_array_equal(palette.get_colours("annotation", reordered), expected)
