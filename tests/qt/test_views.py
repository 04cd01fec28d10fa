"""The main views, driven by mouse and key events."""

from xml.etree import ElementTree

import numpy as np
import pytest
from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtGui import QImage, QKeyEvent, QKeySequence
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QLabel,
    QLineEdit,
    QToolTip,
    QWidget,
)

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import scmoc
from moc_gui.data import Labels
from moc_gui.qt.controls.parameter_form import ParameterForm
from moc_gui.qt.panels.data_panel import DataPanel
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.style.colours import Palette, get_distinct_colours
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from moc_gui.qt.views.clusters.composition import CompositionView
from moc_gui.qt.views.clusters.cross_table import CrossTable
from moc_gui.qt.views.qc.qc_tab import QualityView
from moc_gui.qt.views.sensitivity.moved_cells import MovedCellsView
from moc_gui.qt.views.sensitivity.sensitivity_tab import SensitivityView
from tests.io.writers import make_paired_counts, write_h5ad, write_lines

Modifier = Qt.KeyboardModifier


def split_plot_at_median(plot):
    """Return the corners of the left half of `plot`, and masks of cells well inside and outside."""
    view_rect, x = plot.view_box.viewRect(), plot.points[:, 0]
    inset, middle = 0.01 * view_rect.width(), np.nanmedian(x)
    left, top, bottom = (
        view_rect.left() + inset,
        view_rect.top() + inset,
        view_rect.bottom() - inset,
    )
    return (
        [(left, top), (middle, top), (middle, bottom), (left, bottom)],
        x < middle - inset,
        x > middle + inset,
    )


def test_lasso_updates_other_umap_before_mouse_release(ui):
    rna_plot, atac_plot = ui.window.umaps.plots
    corners, inside_mask, outside_mask = split_plot_at_median(rna_plot)
    before = atac_plot.grab().toImage()
    ui.drag_mouse(rna_plot, corners, release=False)
    assert ui.selection_mask[inside_mask].all()
    assert not ui.selection_mask[outside_mask].any()
    assert atac_plot.grab().toImage() != before
    ui.send_mouse_event(rna_plot, QEvent.Type.MouseButtonRelease, corners[-1], button_down=False)
    ui.press_key(Qt.Key.Key_Escape)
    assert not ui.selection_mask.any()
    assert atac_plot.grab().toImage() == before


def test_double_click_on_map_keeps_selection(ui, small_directory):
    plot = ui.window.umaps.plots[0]
    ui.state.selection.select_cells(np.arange(50))
    position = plot.points[np.isfinite(plot.points[:, 0])][0]
    ui.click_plot(plot, position)
    assert ui.state.selection.count != 50
    ui.send_mouse_event(plot, QEvent.Type.MouseButtonDblClick, position)
    ui.send_mouse_event(plot, QEvent.Type.MouseButtonRelease, position, button_down=False)
    np.testing.assert_array_equal(np.flatnonzero(ui.selection_mask), np.arange(50))
    ui.window.document.open([small_directory])
    ui.wait_until_idle()
    plot.double_clicked.emit(QPointF())
    assert not ui.state.selection.count


def test_text_field_leaves_end_of_line_keys_to_the_menus(launch_window):
    search = launch_window().window.umaps.colour_search
    for keys in QKeySequence.keyBindings(QKeySequence.StandardKey.MoveToEndOfLine):
        event = QKeyEvent(QEvent.Type.ShortcutOverride, keys[0].key(), keys[0].keyboardModifiers())
        event.ignore()
        QApplication.sendEvent(search, event)
        assert not event.isAccepted()


def test_box_selection_adds_with_shift_and_subtracts_with_alt(ui):
    plot = ui.window.umaps.plots[1]
    corners, inside_mask, outside_mask = split_plot_at_median(plot)
    ui.click_button("selection-drag")
    ui.click_row(ui.find_widget(ClusterTable).table, 0)
    cluster_mask = ui.selection_mask.copy()
    np.testing.assert_array_equal(
        cluster_mask, columns.get_column(ui.state.context, "cluster").codes == 0
    )
    ui.drag_mouse(plot, corners[::2], Modifier.ShiftModifier)
    assert ui.selection_mask[inside_mask | cluster_mask].all()
    ui.drag_mouse(plot, corners[::2], Modifier.AltModifier)
    assert not ui.selection_mask[inside_mask].any()
    np.testing.assert_array_equal(ui.selection_mask[outside_mask], cluster_mask[outside_mask])


def test_clicking_tile_or_bar_selects_its_cells(ui):
    ui.click_button("scMoC")
    table, context = ui.find_widget(CrossTable), ui.state.context
    column = table.counts[1].argmax()
    ui.click_plot(table.plot, (column + 0.5, 1.5))
    np.testing.assert_array_equal(
        ui.selection_mask,
        (scmoc.compute_louvain_clusters(context, scmoc.RNA).codes == 1)
        & (scmoc.compute_louvain_clusters(context, scmoc.IMPUTED_ATAC).codes == column),
    )
    ui.click_plot(ui.find_widget(CompositionView).plot, (5, 0.5))
    np.testing.assert_array_equal(
        ui.selection_mask,
        (columns.get_column(context, "cluster").codes == 0)
        & (columns.get_column(context, "sample").codes == 0),
    )


def test_resolution_change_keeps_umap_zoom_and_colours(ui):
    ui.click_button("scMoC")
    plots, slider = ui.window.umaps.plots, ui.find_form("k").sliders["rna_resolution"]
    plots[0].view_box.scaleBy((0.5, 0.5))
    before = [(plot.points, plot.view_box.viewRect()) for plot in plots]
    n_clusters, colours = (
        len(plots[0].legend_entries),
        {colour for _, colour in plots[0].legend_entries},
    )
    ui.qtbot.keyClick(slider, Qt.Key.Key_End)
    ui.wait_until_idle()
    assert ui.state.config.params.rna_resolution == 3
    assert len(plots[0].legend_entries) > n_clusters
    assert colours <= {colour for _, colour in plots[0].legend_entries}
    for plot, (points, view_rect) in zip(plots, before, strict=True):
        assert plot.points is points
        assert plot.view_box.viewRect() == view_rect
    ui.trigger_action("Undo")
    assert len(plots[0].legend_entries) == n_clusters


def test_palette_colours_are_distinct_and_follow_cells():
    assert len(set(get_distinct_colours()[:60])) == 60
    palette = Palette()
    first = palette.get_colours("cluster", Labels(np.array([0, 0, 1, 1, 1]), ("0", "1")))
    second = palette.get_colours("cluster", Labels(np.array([1, 1, 0, 0, 2]), ("0", "1", "2")))
    assert second[:2].tolist() == first[::-1].tolist()
    assert second[2] not in first


def test_search_colours_by_gene_or_peak_and_labels_imputed_values(ui):
    umaps = ui.window.umaps
    ui.select_option(umaps.embedding_combos[1], "ATAC (imputed)")
    ui.colour_by("sim12")
    assert umaps.plots[0].point_colours.title == "Sim12 (log-normalised)"
    ui.colour_by(":250-")
    assert [plot.point_colours.title for plot in umaps.plots] == [
        "chrSim:250-450 (measured)",
        "chrSim:250-450 (imputed)",
    ]
    imputed = umaps.plots[1].points
    ui.select_option(umaps.embedding_combos[1], "ATAC (measured)")
    assert (umaps.plots[1].caption, umaps.plots[1].point_colours.title) == (
        "ATAC (measured)",
        "chrSim:250-450 (measured)",
    )
    assert umaps.plots[1].points is not imputed
    for name in ("rna_mito", "doublet_score", "simulated_type"):
        ui.colour_by(name)
        assert umaps.plots[0].point_colours.title == name
    assert "Zeta" in ui.find_widget(ClusterTable).table.frame["name"].tolist()


def test_user_text_is_escaped_in_tables_tooltips_and_figures(ui, tmp_path):
    label, plot = "<b>x</b> & γδ", ui.window.umaps.plots[0]
    ui.trigger_action("Select all")
    ui.stub_dialog("ask_text", label)
    ui.click_button("Name…")
    ui.colour_by("annotation")
    model = ui.find_widget(ClusterTable).table.model()
    assert model.data(model.index(0, 0)) == label
    assert "&lt;b&gt;x" in model.data(model.index(0, 0), Qt.ItemDataRole.ToolTipRole)
    ui.send_mouse_event(plot, QEvent.Type.MouseMove, plot.points[100], button_down=False)
    assert "annotation: &lt;b&gt;x" in QToolTip.text()
    assert all(
        widget.textFormat() == Qt.TextFormat.PlainText
        for widget in ui.window.findChildren(QLabel)
        if widget.text() and not widget.isWindow()
    )
    for name in ("f.svg", "f.pdf", "f.png"):
        ui.stub_dialog("ask_save_path", tmp_path / name)
        plot.request_figure_export()
        ui.click_button("Save…")
    texts = ElementTree.parse(tmp_path / "f.svg").findall(".//{*}text")
    assert label in "".join(text.text for text in texts)
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
    image = QImage(str(tmp_path / "f.png"))
    assert image.pixelColor(2, 2).name() == "#ffffff"
    assert image.width() == round(89 / 25.4 * 600)


def test_dragging_qc_limit_previews_count_and_applies_on_release(ui):
    ui.open_tab("QC")
    view = ui.find_widget(QualityView)
    histogram = view.histograms["rna", "counts"]
    ui.drag_mouse(
        histogram, [(histogram.limit_lines["min"].value(), 2), (2.7, 2), (3.0, 2)], release=False
    )
    preview_text = view.kept_count_label.text()
    assert ui.state.config.params.rna_min_counts is None
    ui.send_mouse_event(histogram, QEvent.Type.MouseButtonRelease, (3.0, 2), button_down=False)
    ui.wait_until_idle()
    assert ui.state.config.params.rna_min_counts == pytest.approx(1000, rel=0.1)
    kept_count = columns.get_column(ui.state.context, "cluster").get_sizes().sum()
    assert preview_text == f"{kept_count:,} of 900 cells kept"
    ui.drag_mouse(view.histograms["rna", "mito"], [(5, 1), (9, 1)])
    assert columns.get_column(ui.state.context, "rna_mito").values[ui.selection_mask].min() > 4.5
    assert not view.correlation_view.isVisible()  # Only scMoC has these components.
    ui.click_button("scMoC")
    ui.click_plot(view.correlation_view.plot, (2, 0.5))
    assert ui.state.config.params.drop_components == (2,)


def test_sweep_point_can_be_applied_and_moved_cells_selected(ui):
    ui.click_button("scMoC")
    ui.open_tab("Sensitivity", "What moved?")
    ui.click_button("Pin this result")
    ui.open_tab("Sweep")
    view = ui.find_widget(SensitivityView)
    ui.type_into(view.axis_editors[0].values_edit, "0.5, 3")
    ui.click_button("Sweep")
    ui.click_plot(
        view.sweep_plots.plots[0], (1.5, view.sweep_plots.plots[0].view_box.viewRect().center().y())
    )
    assert ui.state.config.params.atac_resolution == 3
    ui.click_button("Colour by stability")
    assert 0 < np.nanmin(ui.window.umaps.plots[0].point_colours.column.values) < 1
    ui.open_tab("Cluster flow")
    ui.click_plot(view.cluster_flow, (view.cluster_flow.node_positions[0][0], 0.5))
    np.testing.assert_array_equal(ui.selection_mask, view.cluster_flow.levels[0].codes == 0)
    ui.open_tab("What moved?")
    ui.click_button("Select moved cells")
    assert (
        ui.find_widget(MovedCellsView)
        .summary_label.text()
        .startswith(f"{ui.selection_mask.sum()} cells moved")
    )
    assert ui.selection_mask.any()
    ui.open_tab("Sweep", "Measures")
    ui.select_option(view.axis_editors[1].parameter_combo, "Neighbours k")
    ui.type_into(view.axis_editors[1].values_edit, "30 40")
    ui.click_button("Sweep")
    ui.click_plot(view.sweep_plots.plots[1], (0.5, 1.5))
    assert (ui.state.config.params.rna_resolution, ui.state.config.params.k) == (0.5, 40)


def test_colouring_by_bicluster_lists_rare_groups(ui):
    ui.colour_by("bicluster")
    assert ui.find_widget(ClusterTable).table.frame["name"][0] == "rare 1"


def test_data_panel_overrides_reader_and_joins_tables(ui, tmp_path):
    panel, barcodes = ui.find_widget(DataPanel), ui.state.context.cells.barcodes
    ui.stub_dialog(
        "ask_open_path",
        write_lines(
            tmp_path / "t.csv",
            ["cell;batch", *(f"{barcode};0{n % 2}" for n, barcode in enumerate(barcodes))],
        ),
    )
    ui.trigger_action("Add a table of metadata…")
    ui.select_option(panel.sample_combo, "batch")
    assert panel.summary_label.text() == "900 cells in 2 samples"
    ui.select_option(panel.reader_overrides.combo_boxes["atac.h5ad"], "leave out")
    assert ui.state.modalities == ("rna",)
    assert columns.get_column(ui.state.context, "sample").names == ("00", "01")
    ui.trigger_action("Undo")
    assert ui.state.modalities == ("rna", "atac")


@pytest.mark.parametrize("modality_index", [0, 1])
def test_every_tab_handles_single_modality_with_nine_cells(launch_window, modality_index, tmp_path):
    ui = launch_window(write_h5ad(tmp_path / "counts.h5ad", make_paired_counts()[modality_index]))
    ui.open_tab(
        "Evidence",
        "Rare cells",
        "Markers",
        "Volcano",
        "Violins",
        "Gene sets",
        "Motifs",
        "Cell types",
        "Compare",
        "QC",
        "Sensitivity",
    )
    ui.click_button("Sweep")
    ui.open_tab("Cluster flow", "What moved?", "Does imputation help?", "Clusters")
    ui.trigger_action("Export report…")
    ui.stub_dialog("ask_save_path", tmp_path / "report.html")
    ui.click_button("Save…")
    assert " in 9 cells from " in (tmp_path / "report.html").read_text("utf-8")
    assert not ui.failures


def test_window_fits_small_screen_and_every_control_has_tooltip(ui):
    assert ui.window.minimumSizeHint().width() <= 1366
    assert ui.window.minimumSizeHint().height() <= 700
    for control_type in (QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit):
        for control in ui.window.findChildren(control_type):
            has_app_parent = type(control.parent()) in (QWidget, ParameterForm) or type(
                control.parent()
            ).__module__.startswith("moc_gui")
            if (
                has_app_parent
                and not isinstance(control.parent(), QAbstractSpinBox | QLineEdit)
                and type(control).__name__ != "QAbstractButton"
            ):
                assert control.toolTip(), control


def test_no_widget_attribute_shadows_qt_method(ui):
    """Qt would call a shadowing attribute in place of the method, and crash."""
    for widget in ui.window.findChildren(QWidget):
        if type(widget).__module__.startswith("moc_gui"):
            qt_class = next(
                base for base in type(widget).__mro__ if base.__module__.startswith("PySide6")
            )
            attribute_names = {name for name, value in vars(widget).items() if not callable(value)}
            assert not attribute_names & set(dir(qt_class)) - {"centralWidget"}, widget


def test_every_plot_redraws_in_light_theme(ui):
    ui.trigger_action("Light theme")
    try:
        assert {plot.backgroundBrush().color().name() for plot in ui.window.findChildren(Plot)} == {
            "#ffffff"
        }
        assert ui.window.umaps.plots[0].tooltip_provider(QPointF(1e6, 0)) == ""
    finally:
        ui.trigger_action("Light theme")


def test_dock_toggles_are_disabled_without_data(launch_window, small_directory):
    ui = launch_window()
    assert not any(dock.toggleViewAction().isEnabled() for dock in ui.window.docks)
    ui.window.document.open([small_directory])
    ui.wait_until_idle()
    assert all(dock.toggleViewAction().isEnabled() for dock in ui.window.docks)
