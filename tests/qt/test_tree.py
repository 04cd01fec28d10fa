"""Steering of the cluster tree from the slider, the tree, the table and the maps."""

import numpy as np
from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtWidgets import QApplication

from moc_gui.analysis import columns
from moc_gui.qt.panels.cluster_panel import ClusterPanel
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from moc_gui.qt.views.clusters.evidence_tab import EvidenceView
from moc_gui.qt.views.clusters.tree_view import TreeView
from tests.support import TEST_DATA_DIRECTORY


def get_clusters(ui):
    return columns.get_labelling(ui.state.context, "cluster")


def get_position(view, name):
    return view.result.positions[view.result.cut.tree.names.index(name)]


def trigger_plot_action(ui, plot, position, text):
    point = plot.mapFromScene(plot.view_box.mapViewToScene(QPointF(*map(float, position))))
    QApplication.sendEvent(
        plot.viewport(), QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, point)
    )
    menu = QApplication.activePopupWidget()
    menu.setActiveAction(
        next(action for action in menu.actions() if action.text().startswith(text))
    )
    ui.qtbot.keyClick(menu, Qt.Key.Key_Return)
    ui.wait_until_idle()


def test_slider_spans_the_tree_and_unchanged_clusters_keep_name_and_colour(ui):
    slider, plot = ui.find_form("k").sliders["resolution"], ui.window.umaps.plots[0]
    keys = (
        Qt.Key.Key_PageUp,
        Qt.Key.Key_PageDown,
        Qt.Key.Key_Home,
        Qt.Key.Key_PageUp,
        Qt.Key.Key_End,
    )
    points, counts = plot.points, []
    for key in keys:
        before = dict(plot.legend_entries)
        ui.qtbot.keyClick(slider, key)
        ui.wait_until_idle()
        after = dict(plot.legend_entries)
        assert all(before[name] == after[name] for name in before.keys() & after.keys())
        counts.append(len(after))
    assert plot.points is points
    assert (counts[2], 2 * counts[-1] - 1) == (1, len(ui.find_widget(TreeView).result.cut.tree))


def test_evidence_precedes_a_split_and_each_view_splits_and_collapses(ui):
    view, table, before = ui.find_widget(TreeView), ui.find_widget(ClusterTable), get_clusters(ui)
    ui.click_plot(view.plot, get_position(view, "0"))
    assert (ui.selection_mask == before.isin({"0"})).all()
    previews = [button.text().split(" · ") for button in view.split_panel.part_buttons]
    ui.qtbot.mouseClick(view.split_panel.toggle_button, Qt.MouseButton.LeftButton)
    ui.wait_until_idle()
    assert view.split_panel.title_label.text() == "Node 0"
    rows = table.table.frame.set_index("name")
    for name, cells, verdict in previews:
        assert (f"{rows['cells'][name]} cells", rows["verdict"][name]) == (cells, verdict)
    clusters = get_clusters(ui)
    palette = ui.state.appearance.palette.get_colours("cluster", clusters)
    for name, colour in view.split_panel.plot.legend_entries:
        assert colour == palette[clusters.names.index(name)]
    ui.open_tab("Evidence")
    assert ui.find_widget(EvidenceView).table.frame["verdict"].tolist() == rows["verdict"].tolist()
    ui.open_tab("Clusters")

    ui.click_row(table.table, rows.index.get_loc(previews[0][0]))
    ui.qtbot.mouseClick(table.collapse_button, Qt.MouseButton.LeftButton)
    ui.wait_until_idle()
    assert get_clusters(ui) == before
    plot = ui.window.umaps.plots[0]
    trigger_plot_action(ui, plot, plot.points[np.argmax(before.isin({"0"}))], "Split 0")
    assert len(get_clusters(ui).names) == len(before.names) + 1
    position = get_position(view, "0")
    ui.send_mouse_event(view.plot, QEvent.Type.MouseButtonDblClick, position)
    ui.send_mouse_event(view.plot, QEvent.Type.MouseButtonRelease, position, button_down=False)
    assert get_clusters(ui) == before
    ui.trigger_action("Undo")
    assert view.status_label.text() == "1 edit"
    ui.click_button("Clear edits")
    assert get_clusters(ui) == before


def test_subanalysis_is_kept_with_its_parameters_and_grafted(ui):
    before, panel = get_clusters(ui), ui.find_widget(ClusterPanel)
    colours = dict(ui.window.umaps.plots[0].legend_entries)
    ui.click_row(ui.find_widget(ClusterTable).table, 0)
    ui.click_button("Recluster")
    ui.set_parameter("resolution", 1.4)
    ui.wait_until_idle()
    part_count = len(get_clusters(ui).names)
    ui.click_button("Back to all cells")
    assert (ui.state.config.params.resolution, get_clusters(ui)) == (0.8, before)
    ui.select_option(panel.cells_combo, panel.cells_combo.itemText(1))
    assert ui.state.config.params.resolution == 1.4
    ui.click_button("Graft into the tree")
    assert len(get_clusters(ui).names) == len(before.names) + part_count - 1 > len(before.names)
    grafted_colours = dict(ui.window.umaps.plots[0].legend_entries)
    assert all(grafted_colours[name] == colours[name] for name in before.names[1:])
    ui.set_parameter("max_mito", 29)  # The sub-analysis's components must be computed again.
    ui.wait_until_idle()
    assert (ui.find_widget(ClusterTable).table.frame["verdict"] != "").all()
    ui.trigger_action("Undo")
    ui.click_button("Remove grafts")
    assert get_clusters(ui) == before
    assert not ui.failures


def test_controls_follow_the_method_and_the_weight_is_automatic_until_moved(ui):
    form, panel = ui.find_form("k"), ui.find_widget(ClusterPanel)

    def list_visible_parameters():
        return [name for name, editor in form.editors.items() if editor.isVisible()]

    assert list_visible_parameters() == ["method", "resolution", "k", "atac_weight"]
    assert panel.auto_weight_box.isChecked()
    assert 0 < form.editors["atac_weight"].value() < 1
    ui.qtbot.keyClick(form.sliders["atac_weight"], Qt.Key.Key_Home)
    assert (panel.auto_weight_box.isChecked(), form.sliders["k"].isEnabled()) == (False, False)
    ui.click_button("Joint map")
    assert ui.window.umaps.plots[1].caption == "Joint"
    ui.click_button("Published")
    assert list_visible_parameters() == ["method", "k", "rna_resolution", "atac_resolution"]
    assert get_clusters(ui) == columns.get_labelling(ui.state.context, "scmoc_published")


def test_project_from_before_the_tree_offers_to_recompute(launch_window, format_1_directory):
    path = format_1_directory / "joint.moc"
    path.write_bytes((TEST_DATA_DIRECTORY / "format_3_joint.moc").read_bytes())
    ui = launch_window(path)
    assert "0+1" in get_clusters(ui).names
    assert ui.find_widget(TreeView).result is None
    ui.click_button("Recompute the clusters")
    assert ui.find_widget(TreeView).result is not None
    assert "cluster (saved)" in columns.list_labellings(ui.state.context)
