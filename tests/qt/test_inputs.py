"""Processed inputs, reader overrides and the comparison of labellings in the window."""

import numpy as np
import pandas as pd
import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QInputDialog

import moc_gui
from moc_gui.analysis import annotation, columns
from moc_gui.analysis.report.filtering_text import describe_quality_control
from moc_gui.qt.app.window import MainWindow
from moc_gui.qt.panels.data_panel import DataPanel
from moc_gui.qt.panels.reader_overrides import ReaderOverrides
from moc_gui.qt.views.clusters.cross_table import CrossTable
from moc_gui.qt.views.qc.barcode_rank_plot import BarcodeRankPlot
from moc_gui.qt.views.qc.dropped_cells import DroppedCellsView
from moc_gui.qt.views.qc.qc_tab import QualityView
from tests.droplet_simulation import GENES, simulate_cells, simulate_empty_droplets
from tests.io.writers import make_processed_anndata, simulate_counts, write_h5ad, write_workbook
from tests.support import make_names

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COUNTS = simulate_counts(90)
PROCESSED = make_processed_anndata(COUNTS)


def test_imported_analysis_is_shown_and_compared_with_computed_clusters(launch_window, tmp_path):
    PROCESSED.write_h5ad(tmp_path / "done.h5ad")
    ui = launch_window(tmp_path / "done.h5ad")
    imported_plot, computed_plot = ui.window.umaps.plots
    np.testing.assert_allclose(imported_plot.points, PROCESSED.obsm["X_umap"], atol=1e-6)
    assert dict(imported_plot.legend_entries) == {
        "T": 0xFFFF0000,
        "B": 0xFF00FF00,
        "NK": 0xFF0000FF,
    }
    assert computed_plot.isVisible()
    assert computed_plot.points is not None
    table = ui.find_widget(CrossTable)
    assert [combo.value for combo in table.labelling_combos] == ["cluster (file)", "cluster"]
    ui.select_option(table.labelling_combos[1], "batch")
    assert table.summary_label.text().endswith("33% match")
    ui.click_plot(table.plot, (1.5, 0.5))
    assert (
        ui.selection_mask.tolist()
        == ((PROCESSED.obs["cluster"] == "B") & (PROCESSED.obs["batch"] == 1)).tolist()
    )
    ui.open_tab("Sensitivity", "What moved?")
    ui.click_button("Pin this result")
    ui.open_tab("Clusters")
    ui.select_option(table.labelling_combos[0], "pinned")
    ui.select_option(table.labelling_combos[1], "cluster")
    assert table.summary_label.text() == " ARI 1.00 · 100% match"


def test_dropped_cells_are_shown_and_excluded_file_and_labels_can_be_added(launch_window, tmp_path):
    high_mito = COUNTS.assign(**{"MT-ND1": [400] * 6 + [1] * 84})
    empty = simulate_counts(1500, seed=1, depth=0.02).assign(**{"MT-ND1": 0})
    write_h5ad(tmp_path / "run/a.h5ad", pd.concat([high_mito, empty]))
    write_h5ad(tmp_path / "run/b.h5ad", pd.concat([high_mito // 2, 0 * empty]))
    ui = launch_window(tmp_path / "run")
    assert len(ui.state.context.cells) == 90
    ui.open_tab("QC", "Empty droplets")
    assert ui.find_widget(BarcodeRankPlot).curves[0].name == "a.h5ad"
    ui.open_tab("Dropped cells")
    result = ui.find_widget(DroppedCellsView).result
    clusters, dropped = result.clusters, result.predicted_clusters
    cluster = clusters.codes[6]  # Cells 0, 3 and 6 have the same type.
    assert dropped.codes[[0, 3]].tolist() == [cluster, cluster]
    ui.click_plot(ui.find_widget(DroppedCellsView).plot, (cluster + 0.5, 1))
    assert np.flatnonzero(ui.selection_mask).tolist() == [0, 3]

    PROCESSED.write_h5ad(tmp_path / "done.h5ad")
    ui.stub_dialog("ask_open_path", tmp_path / "done.h5ad")
    ui.monkeypatch.setattr(QInputDialog, "getItem", lambda *_: ("cluster", True))
    ui.trigger_action("Import labels…")
    ui.select_option(ui.window.findChild(ReaderOverrides).combo_boxes["b.h5ad"], "RNA")
    assert (ui.state.config.annotation.codes >= 0).tolist() == [True] * 90 + [False] * 90
    ui.state.undo()
    assert (
        columns.get_column(ui.state.context, "annotation").to_strings().tolist()
        == PROCESSED.obs["cluster"].tolist()
    )


def test_project_with_changed_input_offers_reread(launch_window, tmp_path):
    analysis = moc_gui.open_data(path := write_h5ad(tmp_path / "a.h5ad", COUNTS))
    analysis.with_annotation("T", COUNTS.index[:20]).save(tmp_path / "p.moc")
    write_h5ad(path, COUNTS[10:])
    ui = launch_window(tmp_path / "p.moc")
    ui.click_button("Read anew")
    assert ui.state.config.annotation.to_strings().tolist() == ["T"] * 10 + [""] * 70


def test_show_returns_annotations_made_in_window(launch_window, monkeypatch):
    monkeypatch.setattr(
        "moc_gui.qt.controls.prompts.ask_to_save",
        lambda _: pytest.fail("show() must not prompt to save"),
    )

    def annotate_and_close():
        visible_widgets = (
            widget for widget in QApplication.topLevelWidgets() if widget.isVisible()
        )
        window = next(widget for widget in visible_widgets if isinstance(widget, MainWindow))
        window.state.edit_config(
            annotation.assign_name(window.state.config, np.arange(90) < 3, "odd"), "name"
        )
        window.close()

    QTimer.singleShot(0, annotate_and_close)
    labels = moc_gui.show(PROCESSED).to_anndata().obs["annotation"]
    assert labels.dropna().to_dict() == dict.fromkeys(COUNTS.index[:3], "odd")


def test_sheets_of_counts_and_of_a_table_can_be_chosen(launch_window, tmp_path):
    table = COUNTS.reset_index(names="barcode")
    ui = launch_window(write_workbook(tmp_path / "counts.xlsx", old=table, final=table[:60]))
    ui.monkeypatch.setattr(QInputDialog, "getItem", lambda *_: ("final", True))
    ui.click_button("Choose sheet…")
    assert len(ui.state.context.cells) == 60
    labels = table[["barcode"]].assign(arm="a")
    path = write_workbook(tmp_path / "t.xlsx", old=labels, final=labels.assign(arm="b"))
    ui.stub_dialog("_run_file_dialog", [path])
    ui.trigger_action("Add a table of metadata…")
    assert columns.get_column(ui.state.context, "arm").names == ("b",)


def test_dropped_cells_are_mapped_and_restored_by_reason(launch_window, tmp_path):
    cells = simulate_cells(300)
    rows = np.vstack([cells, simulate_cells(20, 2500, 0.6), simulate_empty_droplets(40, cells)])
    frame = pd.DataFrame(rows, make_names("cell", 360), GENES)
    ui = launch_window(write_h5ad(tmp_path / "a.h5ad", frame))
    shapes_label = ui.find_widget(DataPanel).shapes_label
    assert shapes_label.text().endswith("360 barcodes loaded\n320 called as cells, 300 kept")
    ui.open_tab("QC", "Dropped cells")
    points = (view := ui.find_widget(DroppedCellsView)).umap_plot.points
    nearest_cells = np.linalg.norm(points[300:320, None] - points[:300], axis=2).argmin(axis=1)
    assert (nearest_cells % 4 == np.arange(20) % 4).all()  # Each is drawn among its type.
    ui.select_option(view.reason_combo, "too many mitochondrial counts (20)")
    ui.click_button("Restore 20 cells")
    assert np.flatnonzero(ui.state.config.restored.mask).tolist() == list(range(300, 320))
    assert shapes_label.text().endswith("320 kept")
    ui.click_button("Apply QC again")
    assert ui.state.config.restored is None


def test_stated_limits_are_those_of_the_cells_if_most_barcodes_are_empty(launch_window, tmp_path):
    cells = simulate_cells(300)
    rows = np.vstack([cells, simulate_empty_droplets(400, cells)])
    frame = pd.DataFrame(rows, make_names("cell", 700), GENES)
    ui = launch_window(write_h5ad(tmp_path / "a.h5ad", frame))
    ui.open_tab("QC")
    view = ui.find_widget(QualityView)
    assert view.form.automatic_values["max_mito"] == 30
    histogram = view.histograms["rna", "counts"]
    assert histogram.qc_metric.is_ambient.mean() > 0.5
    expected = histogram.qc_metric.lower_limits[0]
    assert 10 ** histogram.limit_lines["min"].value() == pytest.approx(expected)
    context = ui.state.project.create_context()
    assert "over 30% mitochondrial counts" in next(describe_quality_control(context))
