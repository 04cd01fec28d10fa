"""Figure export, colour editing, label placement and the UMAP colouring tools."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QImage
from PySide6.QtWidgets import QColorDialog

from moc_gui.analysis import columns
from moc_gui.analysis.feature_values import compute_expression
from moc_gui.data import Labels
from moc_gui.qt.controls.colour_editor import ColourEditor
from moc_gui.qt.figures.figure import FigureOptions, FigurePanel, render_figure
from moc_gui.qt.figures.figure_dialog import FigureDialog
from moc_gui.qt.plots.label_placement import place_labels, stack_labels
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.colours import THEME_COLOUR_MAPS, Palette, apply_colour_map
from moc_gui.qt.style.theme import theme
from moc_gui.qt.views.clusters.cluster_table import ClusterTable
from moc_gui.qt.views.clusters.composition import CompositionView
from moc_gui.qt.views.embedding.label_anchors import compute_label_anchors
from tests.qt.driver import LEFT_BUTTON


def export_figure(ui, path, *, toggled_rows=(), **fields):
    """Export a figure to `path`, after toggling plots in the dialog and typing into `fields`."""
    ui.trigger_action("Export figure…")
    dialog = ui.find_widget(FigureDialog)
    for row in toggled_rows:
        dialog.plot_list.setCurrentRow(row)
        ui.qtbot.keyClick(dialog.plot_list, Qt.Key.Key_Space)
    for name, text in fields.items():
        ui.type_into(dialog.form.editors[name], text)
    ui.qtbot.waitUntil(lambda: not dialog.preview.pixmap().isNull())
    ui.stub_dialog("ask_save_path", path)
    ui.click_button("Save…")
    return path


def read_thumbnail(path):
    image = QImage(str(path)).scaled(32, 32, mode=Qt.TransformationMode.SmoothTransformation)
    image = image.convertToFormat(QImage.Format.Format_Grayscale8)
    return np.frombuffer(image.constBits(), np.uint8).astype(float)


def get_search_suggestions(ui, text):
    search = ui.window.umaps.colour_search
    ui.qtbot.mouseClick(search, LEFT_BUTTON)
    ui.qtbot.keyClicks(search, text)
    search.suggestion_completer.popup().hide()
    return search.suggestion_completer.model().stringList()


def get_gene_expression(ui, name):
    return compute_expression(
        ui.state.context, "rna", list(ui.state.context.data["rna"].features).index(name)
    )


def test_figure_and_report_exports_ignore_selection_and_preserve_window(ui, tmp_path):
    baseline = export_figure(ui, tmp_path / "plain.png", dpi=150, height=60)
    image = QImage(str(baseline))
    assert (image.width(), image.height()) == (round(89 / 25.4 * 150), round(60 / 25.4 * 150))
    assert image.dotsPerMeterX() == round(150 / 0.0254)
    ui.click_row(ui.find_widget(ClusterTable).table, 1)
    assert (
        export_figure(ui, tmp_path / "selected.png", height=60).read_bytes()
        == baseline.read_bytes()
    )

    plot = ui.window.umaps.plots[0]
    plot.view_box.scaleBy((0.5, 0.5))
    before, selection_mask = plot.grab().toImage(), ui.selection_mask.copy()
    svg = export_figure(
        ui, tmp_path / "f.svg", toggled_rows=(1, 3), width=183, title="<i>A</i> & b"
    )
    root = ElementTree.parse(svg).getroot()
    texts = [text.text for text in root.findall(".//{*}text")]
    assert root.get("width") == "183mm"
    assert {"<i>A</i> & b", "RNA", "ATAC (measured)", "a", "b", "c", "UMAP 1"} <= set(texts)
    # A font size of 10 SVG user units must equal 7 pt.
    assert 10 * 183 / float(root.get("viewBox").split()[2]) == pytest.approx(7 * 25.4 / 72, 1e-3)
    assert plot.grab().toImage() == before
    np.testing.assert_array_equal(ui.selection_mask, selection_mask)
    media_box = re.search(
        rb"/MediaBox \[0 0 ([\d.]+)", export_figure(ui, tmp_path / "f.pdf").read_bytes()
    )
    assert float(media_box[1]) == pytest.approx(183 / 25.4 * 72, abs=1)

    # Every format must render the same image. A wrong DPI would enlarge only the axes and bars.
    toggled_rows, paths = (1, 2, 3), {}
    for suffix in ("png", "svg", "pdf"):
        paths[suffix] = export_figure(
            ui, tmp_path / f"same.{suffix}", toggled_rows=toggled_rows, dpi=100
        )
    assert np.abs(read_thumbnail(paths["svg"]) - read_thumbnail(paths["png"])).mean() < 4
    if shutil.which("pdftoppm"):
        subprocess.run(
            ["pdftoppm", "-png", "-singlefile", paths["pdf"], tmp_path / "p"], check=True
        )
        assert np.abs(read_thumbnail(tmp_path / "p.png") - read_thumbnail(paths["png"])).mean() < 4

    ui.trigger_action("Export report…")
    ui.stub_dialog("ask_save_path", tmp_path / "r.html")
    ui.click_button("Save…")
    html = (tmp_path / "r.html").read_text("utf-8")
    captions = " ".join(re.findall("<figcaption>(.*?)<", html))
    assert html.count('src="data:image/png') == html.count("<figcaption>") >= 4
    assert all(name in captions for name in ("ATAC (measured)", "Dot plot", "RNA counts"))
    assert "laid out by UMAP" in html
    assert plot.grab().toImage() == before


def test_edited_colour_and_facets_apply_to_all_views_and_persist(ui, launch_window, tmp_path):
    umaps, config = ui.window.umaps, ui.state.config
    ui.monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("#123456"))
    ui.trigger_action("Colours of groups…")
    editor = ui.find_widget(ColourEditor)
    ui.click_row(editor.group_list, 1)
    editor.window().close()
    assert ui.window.document.is_modified
    assert {plot.legend_entries[1][1] for plot in umaps.plots} == {0xFF123456}
    assert ui.find_widget(ClusterTable).table.frame["_icon"][1].name() == "#123456"
    ui.open_tab("Overlap")
    ui.click_button("swap-horizontal")
    assert ui.find_widget(CompositionView).plot.legend_entries[1][1] == 0xFF123456

    menu = umaps.split_button.menu()
    menu.aboutToShow.emit()
    next(
        action for action in menu.actions() if action.text().startswith("simulated_type")
    ).trigger()
    ui.wait_until_idle()
    cell_types, plot = columns.get_labelling(ui.state.context, "simulated_type"), umaps.plots[0]
    assert ui.state.config == config
    assert ui.find_widget(CompositionView).plot.left_axis.tick_labels == list(cell_types.names)
    ui.click_button("selection-drag")
    facets = plot.facets
    ui.drag_mouse(
        plot,
        [
            facets.lower_corner + facets.offsets[1] - 0.3,
            facets.upper_corner + facets.offsets[1] + 0.3,
        ],
    )
    np.testing.assert_array_equal(
        ui.selection_mask, (cell_types.codes == 1) & np.isfinite(plot.points[:, 0])
    )

    ui.stub_dialog("ask_save_path", tmp_path / "p.moc")
    ui.trigger_action("Save project")
    reopened = launch_window(tmp_path / "p.moc").window.umaps.plots[0]
    assert reopened.legend_entries[1][1] == 0xFF123456
    assert reopened.facets.names == list(cell_types.names)


def test_colour_search_handles_gene_lists_regions_pairs_and_thresholds(ui):
    umaps, context = ui.window.umaps, ui.state.context
    assert get_search_suggestions(ui, "Sim1 sim2;Sim3, Nope")[:3] == [
        "Grid of 3 maps",
        "Not in the data: Nope",
        "Mean of 3 genes",
    ]
    assert get_search_suggestions(ui, "Foo, Bar") == ["None of these is in the data"]
    assert get_search_suggestions(ui, "chr9:1,000-2,000") == ["No peak lies in this region"]
    ui.colour_by("Sim1 Sim2 Sim3", row=1)
    mean = np.mean([get_gene_expression(ui, f"Sim{n}") for n in (1, 2, 3)], axis=0)
    np.testing.assert_allclose(umaps.plots[0].point_colours.column.values, mean)
    ui.colour_by("chrSim:1-1,000")
    atac = context.data["atac"]
    in_region = np.array([int(re.split("[:-]", name)[1]) < 1000 for name in atac.features])
    has_counts = atac.counts[:][:, in_region].sum(axis=1) > 0
    assert in_region.sum() > 1
    np.testing.assert_array_equal(umaps.plots[0].point_colours.column.values > 0, has_counts)

    ui.colour_by("Sim1, Sim2")
    titles = ["Sim1 (log-normalised)", "Sim2 (log-normalised)"]
    assert [name for name, _ in umaps.plots[1].legend_entries] == [*titles, "both"]
    ui.click_button("On the right plot")
    assert [plot.point_colours.title for plot in umaps.plots] == titles
    ui.click_button("filter-outline")
    first, second = umaps.threshold_bar.editors
    ui.type_into(first.value_spin_box, 1.5)
    ui.select_option(second.direction_combo, "at most")
    expected = (get_gene_expression(ui, "Sim1") > 1.5) & (get_gene_expression(ui, "Sim2") == 0)
    expected &= np.isfinite(umaps.plots[0].points[:, 0])
    assert 0 < expected.sum() < len(expected)
    np.testing.assert_array_equal(ui.selection_mask, expected)
    ui.click_row(ui.find_widget(ClusterTable).table, 0)
    cluster_mask = ui.selection_mask.copy()
    ui.qtbot.keyClick(umaps.threshold_bar.in_selection_check_box, Qt.Key.Key_Space)
    np.testing.assert_array_equal(ui.selection_mask, expected & cluster_mask)
    ui.click_button("plus")
    assert [plot.point_colours.title for plot in umaps.plots] == titles[:1] * 2


def test_edited_colour_follows_cells_across_labellings():
    palette, codes = Palette(), np.array([0, 0, 1, 1, 1])
    clusters, finer = Labels(codes, ("0", "1")), Labels(np.array([0, 0, 1, 1, 2]), ("0", "1", "2"))
    annotation, samples = Labels(1 - codes, ("B", "T")), Labels(codes, ("a", "b"))
    for name, labels in (("cluster", clusters), ("annotation", annotation), ("sample", samples)):
        palette.get_colours(name, labels)
    palette.set_colour("cluster", finer, 0, 0x123456)
    assert palette.get_colours("cluster", clusters)[0] == 0xFF123456
    assert palette.get_colours("annotation", annotation)[1] == 0xFF123456
    assert 0xFF123456 not in palette.get_colours("sample", samples)
    palette.set_colour("sample", samples, 1, 0x654321)
    assert palette.get_colours("annotation", samples)[1] == 0xFF654321


def test_axis_ticks_show_small_values_unscaled(qtbot):
    qtbot.addWidget(plot := Plot(AppState(), "small"))
    plot.draw_items(
        lambda: (plot.set_default_range((0, 0.03), (0, 0.03)), plot.set_titles("", "x", "y"))
    )
    svg = ElementTree.fromstring(render_figure([FigurePanel(plot)], FigureOptions(), ".svg"))
    texts = {text.text.strip() for text in svg.findall(".//{*}text")} - {"x", "y", ""}
    assert 0.02 <= max(map(float, texts)) <= 0.03


def test_colour_maps_start_at_theme_faint_colour():
    for name, colour_map in THEME_COLOUR_MAPS.items():
        assert apply_colour_map(np.array(0), colour_map) == theme.get_colour("faint", name).rgba()


def test_label_anchors_lie_on_their_group_and_sort_by_size():
    rng, centres = np.random.default_rng(0), np.repeat([-10, 0, 10], [105, 20, 95])
    points = rng.normal(size=(220, 2)) * 0.3 + centres[:, None]
    anchors = compute_label_anchors(
        Labels(np.repeat([2, 0, 1], [105, 20, 95]), ("c", "b", "a")), points
    )
    assert anchors.group_indices.tolist() == [2, 1, 0]
    np.testing.assert_allclose(anchors.positions[:, 0], [-10, 10, 0], atol=0.5)
    codes_with_scattered_group = np.where(
        np.arange(220) % 30, np.repeat([2, 0, 1], [105, 20, 95]), 3
    )
    assert (
        3
        not in compute_label_anchors(
            Labels(codes_with_scattered_group, tuple("abcd")), points
        ).group_indices
    )
    assert compute_label_anchors(Labels(rng.integers(2, size=220), ("a", "b")), points) is None


@pytest.mark.parametrize("seed", range(5))
def test_placed_labels_overlap_neither_each_other_nor_small_groups(seed):
    rng, bounds = np.random.default_rng(seed), np.array([0, 0, 400, 300])
    anchors = np.r_[[[200, 150], [203, 152]], rng.uniform(20, 280, (12, 2))]
    sizes, radii = np.tile([50.0, 13], (14, 1)), np.r_[40, 30, np.full(12, 3)]
    centres = place_labels(anchors, sizes, radii, bounds)
    assert np.isfinite(centres).all()
    assert np.linalg.norm(centres[0] - anchors[0]) < np.linalg.norm(centres[1] - anchors[1])
    assert ((np.abs(centres[:, None] - centres) < sizes - 1e-9).all(axis=2) == np.eye(14)).all()
    assert not (np.abs(centres[:, None] - anchors[2:]) < sizes[0] / 2).all(axis=2).any()


def test_report_colours_umap_by_groups_regardless_of_current_gene(ui, tmp_path):
    ui.name_cluster(0, "Beta")
    ui.colour_by("annotation")
    clusters = columns.get_labelling(ui.state.context, "cluster")
    ui.click_button(f"Cells with no name yet: {clusters.get_sizes()[1:].sum():,}")
    np.testing.assert_array_equal(ui.selection_mask, clusters.codes > 0)
    ui.colour_by("Sim3")
    colouring = ui.state.appearance.colouring
    ui.trigger_action("Export report…")
    ui.stub_dialog("ask_save_path", tmp_path / "r.html")
    ui.click_button("Save…")
    assert "RNA, coloured by annotation" in (tmp_path / "r.html").read_text("utf-8")
    assert ui.state.appearance.colouring == colouring


@pytest.mark.parametrize("seed", range(10))
def test_stacked_labels_keep_their_order_without_overlap(seed):
    rng = np.random.default_rng(seed)
    anchors = np.column_stack([np.repeat([10, 90], 3), rng.uniform(0, 30, 6) + seed * 7])
    centres = stack_labels(anchors, height=13, top=0, bottom=100)
    assert ((centres[:, 1] >= 6.5) & (centres[:, 1] <= 93.5)).all()
    for column in (slice(0, 3), slice(3, 6)):
        assert (np.diff(centres[column, 1][np.argsort(anchors[column, 1])]) > 12.99).all()
