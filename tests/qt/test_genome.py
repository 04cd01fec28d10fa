"""The Genome tab, driven by mouse and key events."""

from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QEvent, QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from moc_gui.demo.references import write_demo_references
from moc_gui.qt.figures.figure_dialog import FigureDialog
from moc_gui.qt.views.genome.fragment_quality_view import FragmentQualityView
from moc_gui.qt.views.genome.gene_activity_view import GeneActivityView
from moc_gui.qt.views.genome.genome_tab import GenomeView
from moc_gui.qt.views.genome.motif_activity_view import MotifActivityView
from tests import genome
from tests.support import write_h5ad_pair


def select_file(ui, button, path):
    ui.stub_dialog("ask_open_path", path)
    ui.click_button(button)


def search_locus(ui, text):
    """Search for a gene or region in the Genome tab, and return the track plot."""
    ui.type_into((view := ui.find_widget(GenomeView)).search_box, text)
    ui.wait_until_idle()
    return view.track_view.plot


def test_gene_search_shows_tracks_that_follow_selection_pan_and_zoom(ui, tmp_path, small_dataset):
    ui.open_tab("Genome")
    view = ui.find_widget(GenomeView)
    search_locus(ui, "Sim3")
    assert "gene annotation" in view.track_view.message_label.text()
    select_file(ui, "Genes…", write_demo_references(tmp_path)["genes"])
    plot, state = view.track_view.plot, ui.state
    tracks, counts = plot.tracks, small_dataset.atac.counts[:].toarray()
    assert tracks.gene.name == "Sim3" and len(plot.heights) == len(tracks.groups.names)
    assert "Sim3" in set(plot.get_visible_links()["gene"])

    umap = ui.window.umaps.plots[0]
    view_rect = umap.view_box.viewRect().adjusted(0.1, 0.1, -0.1, -0.1)
    corners = view_rect.topLeft(), view_rect.topRight(), view_rect.bottomRight()
    ui.drag_mouse(umap, [corner.toTuple() for corner in corners], release=False)
    selected_counts = counts[ui.selection_mask]
    assert len(selected_counts) and np.allclose(
        plot.heights[-1], 1e6 * selected_counts[:, tracks.peaks].sum(0) / selected_counts.sum()
    )
    np.testing.assert_array_equal(plot.counts[-1], selected_counts[:, tracks.peaks].sum(0))
    ui.send_mouse_event(
        umap, QEvent.Type.MouseButtonRelease, corners[-1].toTuple(), button_down=False
    )
    ui.wait_until_idle()

    before = plot.locus
    ui.click_plot(plot, (5100, 1.5))
    assert state.appearance.colouring.name == "chrSim:5000-5200" and plot.locus == before
    ui.drag_mouse(plot, [(9000, 1), (7000, 1), (5000, 1)])
    ui.qtbot.waitUntil(lambda: plot.tracks.locus == plot.locus != before)
    assert len(plot.locus) == pytest.approx(len(before), abs=1)
    centre, angle_delta = QPointF(plot.rect().center()), QPoint(0, 360)
    event_flags = (
        Qt.MouseButton.NoButton,
        Qt.KeyboardModifier.NoModifier,
        Qt.ScrollPhase.NoScrollPhase,
    )
    QApplication.sendEvent(
        plot.viewport(),
        QWheelEvent(centre, plot.mapToGlobal(centre), QPoint(), angle_delta, *event_flags, False),
    )
    ui.qtbot.waitUntil(lambda: len(plot.tracks.locus) < 0.9 * len(before))

    ui.colour_by("Sim900")
    assert plot.tracks.gene.name == view.search_box.text() == "Sim900"
    ui.open_tab("Links")
    ui.click_row(view.link_view.table, 0)
    assert plot.isVisible() and plot.tracks.gene.name == view.link_view.table.frame["gene"].iloc[0]
    ui.click_button("Save tracks")
    ui.window.findChild(FigureDialog).reject()


def test_atac_only_data_shows_gene_activity_motif_activity_and_fragment_qc(
    launch_window, tmp_path, small_dataset
):
    dataset = replace(small_dataset, rna=None)
    fragments = genome.simulate_fragments(dataset, np.random.default_rng(0))
    (directory := tmp_path / "outs").mkdir()
    genome.write_fragments(directory / "fragments.tsv.gz", fragments)
    ui, files = launch_window(write_h5ad_pair(directory, dataset)), write_demo_references(tmp_path)
    ui.open_tab("Genome")
    assert search_locus(ui, "chrSim:1,000-9,000").tracks.coverage.is_from_fragments
    select_file(ui, "Genes…", files["genes"])
    ui.colour_by("Sim3")
    assert ui.state.appearance.colouring == "Sim3 activity"
    ui.colour_by("simulated_type")
    ui.open_tab("Gene activity")
    top_gene = (
        ui.find_widget(GeneActivityView)
        .table.frame.set_index("group")["active"]["Alpha"]
        .split()[0]
    )
    assert int(top_gene.removeprefix("Sim")) <= 66  # Genes that overlap Alpha-specific peaks.

    ui.open_tab("Motif activity")
    select_file(ui, "Own motifs…", files["motifs"])
    select_file(ui, "Genome…", files["genome"])
    view = ui.find_widget(MotifActivityView)
    ui.select_option(view.group_combo, "Gamma")
    ui.click_row(view.table, 0)
    assert (
        ui.state.appearance.colouring == "SimFactor5 motif activity"
        and view.table.frame["near"].iloc[0]
    )
    scores = ui.state.appearance.transient_columns[ui.state.appearance.colouring].values
    assert np.nanmean(scores[dataset.cells.metadata["simulated_type"].to_strings() == "Gamma"]) > 2

    ui.open_tab("QC", "Fragments")
    quality_view = ui.find_widget(FragmentQualityView)
    assert quality_view.result.fragment_counts.sum() == len(fragments)
    signal = quality_view.result.compute_nucleosome_signal()
    ui.drag_mouse(quality_view.histograms["nucleosome_signal"], [(np.nanmin(signal), 1), (1.2, 1)])
    assert 0 < signal[ui.selection_mask].max() < 1.3


def test_genome_tab_is_hidden_without_atac(launch_window, tmp_path, small_dataset):
    tabs = launch_window(write_h5ad_pair(tmp_path, replace(small_dataset, atac=None))).window.tabs
    assert not tabs.isTabVisible(tabs.indexOf(tabs.findChild(GenomeView)))
