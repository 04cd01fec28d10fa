"""The initial view of a dataset, and controls that stay hidden until they apply."""

from dataclasses import replace

from PySide6.QtWidgets import QPushButton

from moc_gui.analysis import columns
from moc_gui.params import Params
from moc_gui.qt.app import application
from moc_gui.qt.views.cell_types.cell_types_tab import CellTypesView
from moc_gui.qt.views.clusters.composition import CompositionView
from moc_gui.qt.views.sensitivity.sensitivity_tab import SensitivityView
from tests.support import write_h5ad_pair

SCMOC_ONLY_PARAMETERS = (
    "rna_components",
    "atac_components",
    "graph_k",
    "min_overlap",
    "seed",
    "min_z",
)


def get_visible_button_labels(ui):
    return {button.text() for button in ui.window.findChildren(QPushButton) if button.isVisible()}


def get_visible_tab_titles(ui):
    bar = ui.window.tabs
    return [bar.tabText(index) for index in range(bar.count()) if bar.isTabVisible(index)]


def test_controls_are_visible_only_when_applicable(ui):
    initial_labels, kappa_editor = (
        get_visible_button_labels(ui),
        ui.find_form("kappa").editors["kappa"],
    )
    assert not initial_labels & {"Run", "Reset", "Merge", "Recluster", "Use as annotation"}
    ui.click_button("Name the cell types")
    assert ui.find_widget(CellTypesView).result
    assert "Name the cell types" not in get_visible_button_labels(ui)
    assert not kappa_editor.isVisible()
    ui.open_tab("Rare cells")
    assert kappa_editor.isVisible()

    ui.open_tab("Sensitivity")
    parameter_combo = ui.find_widget(SensitivityView).axis_editors[0].parameter_combo
    assert parameter_combo.has_option("k")
    assert not any(map(parameter_combo.has_option, SCMOC_ONLY_PARAMETERS))
    doubled = {name: 2 * getattr(Params(), name) or 1 for name in SCMOC_ONLY_PARAMETERS}
    doubled_context = ui.state.project.workspace.create_context(
        ui.state.config.with_params(**doubled)
    )
    assert columns.get_labelling(doubled_context, "cluster") == columns.get_labelling(
        ui.state.context, "cluster"
    )
    ui.click_button("scMoC")
    assert all(map(parameter_combo.has_option, SCMOC_ONLY_PARAMETERS))
    ui.click_button("Reset")
    assert ui.state.config.params == Params()


def test_single_rna_sample_opens_on_the_tree(launch_window, small_dataset, tmp_path):
    rna_only = replace(small_dataset, atac=None, cells=replace(small_dataset.cells, metadata={}))
    ui = launch_window(write_h5ad_pair(tmp_path, rna_only))
    assert ui.state.appearance.tab == "Clusters"
    assert not {"Compare", "Genome"} & set(get_visible_tab_titles(ui))
    assert not ui.find_form("k").editors["k"].isVisible()
    assert ui.find_form("k").editors["resolution"].isVisible()
    assert "scMoC" not in get_visible_button_labels(ui)
    ui.trigger_action("Export report…")
    assert ui.window.findChild(CompositionView).result is None
    ui.click_button("Close")


def test_initial_window_height_allows_for_frame(qapp, launch_window):
    window = application.create_window(qapp)
    assert window.height() <= window.screen().availableSize().height() - 30
    assert window.close()
    window.deleteLater()
