"""The Rare cells tab, driven by mouse and key events."""

import numpy as np
import pandas as pd
import pytest

from moc_gui.qt.controls import prompts
from moc_gui.qt.views.embedding.umap_plot import UmapPlot
from moc_gui.qt.views.markers.gene_list_editor import GeneListEditor
from moc_gui.qt.views.markers.gene_sets import GeneSetTable
from moc_gui.qt.views.rare.group_list import RareView
from moc_gui.qt.views.rare.rare_tab import RareTab
from tests.analysis.test_rare_steering import simulate_graded_group
from tests.support import compute_f1, write_h5ad_pair


def get_type_indices(ui, cell_type):
    return np.flatnonzero(
        ui.state.context.cells.metadata["simulated_type"].to_strings() == cell_type
    )


def test_rare_groups_can_be_selected_annotated_grown_and_swept(demo_ui, tmp_path):
    ui = demo_ui
    ui.state.selection.select_cells(np.arange(50))
    ui.open_tab("Rare cells")
    tab, view = ui.find_widget(RareTab), ui.find_widget(RareView)
    assert ui.selection_mask.sum() == 50
    assert view.status_label.text() == "Nothing further stands out from chance."
    frame = view.table.frame
    assert frame["spread"].tolist() == ["3/3", "3/3"]
    assert frame["cluster"].all()
    assert frame["top_genes"].str.fullmatch(r"(Sim\d+ ?){3}").all()
    # The demo's rare types have the ATAC profile of their parent types.
    assert frame["atac"].tolist() == ["no", "no"]

    expected_cells = get_type_indices(ui, "Rare two")
    row = frame["cells"].tolist().index(len(expected_cells))
    ui.click_row(view.table, row)
    np.testing.assert_array_equal(np.flatnonzero(ui.selection_mask), expected_cells)
    group = view.current_group
    ui.monkeypatch.setattr(prompts, "ask_text", lambda *arguments: arguments[3])
    ui.click_button("Name…")
    (name,) = ui.state.config.annotation.names
    assert name == f"{group.genes[0]}+ {group.genes[1]}+"
    np.testing.assert_array_equal(
        np.flatnonzero(ui.state.config.annotation.codes == 0), expected_cells
    )

    profile = tab.heat_map.result.profile
    ui.drag_mouse(tab.heat_map.plot, [(0.5, 2), (3.5, 2)])
    assert set(np.flatnonzero(ui.selection_mask)) == set(profile.cells[:4])
    ui.click_button("Grow group")
    assert view.table.frame["cells"].tolist() == [len(expected_cells)]
    np.testing.assert_array_equal(np.flatnonzero(ui.selection_mask), expected_cells)
    ui.click_button("Search all cells")
    for _ in range(2):
        ui.state.selection.select_cells(expected_cells[:8])
        ui.click_button("Grow group")
        np.testing.assert_array_equal(np.flatnonzero(ui.selection_mask), expected_cells)
    assert view.status_label.text().endswith("It has 8 of the 8, and 4 more.")
    ui.click_button("Search all cells")
    np.testing.assert_array_equal(view.current_group.cells, expected_cells)
    ui.open_tab("Genes")
    ui.click_row(tab.gene_table.table, 2)
    assert ui.state.appearance.colouring.name == group.genes[2]

    kappa_editor = ui.find_form("kappa").editors["kappa"]
    assert kappa_editor.value() == pytest.approx(100 / 2985, abs=1e-4)
    ui.set_parameter("kappa", 1000)
    ui.wait_until_idle()
    assert not view.groups
    assert view.status_label.text() == "2 groups have too few cells or genes at this κ and μ."
    assert (
        tab.gene_table.message_label.text()
        == f"These settings leave too few cells or genes of {name}."
    )
    assert not any(button.isEnabled() for button in view.group_buttons)

    ui.open_tab("κ × μ")
    stability = tab.tracker.stability
    ui.click_plot(tab.stability_map.plot, (2.5, stability.kappas.index(0.1) + 0.5))
    assert (ui.state.config.params.kappa, ui.state.config.params.mu) == (0.1, stability.mus[2])
    assert compute_f1(view.current_group.cells, expected_cells) > 0.9
    ui.click_button("Reset")

    for parameter, symbol in (("kappa", "κ"), ("mu", "μ")):
        for is_auto in (False, True):
            ui.click_button(symbol)
            assert (ui.state.config.get_setting(parameter) is None) == is_auto

    assert set(ui.export_labels(tmp_path / "l.csv")["bicluster"]) == {"", *view.groups}
    assert name in view.groups
    ui.click_button("Gene sets")
    assert "Rare two" in ui.find_widget(GeneSetTable).table.frame["name"].iloc[0]


def test_search_that_finishes_in_hidden_tab_selects_no_cells(demo_ui):
    view = demo_ui.window.findChild(RareView)
    view.update_if_stale()
    demo_ui.wait_until_idle()
    assert view.groups
    assert not demo_ui.selection_mask.any()


@pytest.fixture
def graded_ui(launch_window, tmp_path):
    ui = launch_window(write_h5ad_pair(tmp_path, simulate_graded_group()) / "rna.h5ad")
    ui.open_tab("Rare cells")
    return ui


@pytest.mark.parametrize("method", ["Ranked", "scCross"])
def test_chosen_group_is_followed_and_its_changes_are_shown(graded_ui, method):
    ui, tab = graded_ui, graded_ui.find_widget(RareTab)
    ui.set_parameter("n", 2)
    ui.click_button(method)
    ui.set_parameter("mu", 0.1)
    ui.wait_until_idle()
    ui.click_row(tab.list_view.table, 0)
    baseline, selection = tab.tracker.group, ui.state.selection
    for mu, changed in ((0.5, "entered"), (0, "left")):
        ui.set_parameter("mu", mu)
        ui.wait_until_idle()
        group, result = tab.tracker.group, tab.heat_map.result
        np.testing.assert_array_equal(np.flatnonzero(ui.selection_mask), group.cells)
        assert set(selection.entered_cells) == set(group.cells) - set(baseline.cells)
        assert set(selection.left_cells) == set(baseline.cells) - set(group.cells)
        changed_count = len(getattr(selection, f"{changed}_cells"))
        assert changed_count
        assert "entered" in tab.heat_map.plot.bottom_axis.title
        expected = np.setxor1d(group.cells, baseline.cells)
        assert set(result.profile.cells[np.isin(result.cell_statuses, (1, 2))]) == set(expected)
        marks = ui.find_widget(UmapPlot).change_marks
        assert sum(len(item.data) for item in marks) == len(expected)
        assert f"{'+−'[changed == 'left']}{changed_count}" in tab.header.summary_label.text()
    ui.open_tab("Markers")
    assert not any(plot.change_marks for plot in ui.window.findChildren(UmapPlot))


def test_panel_shows_automatic_mu_of_chosen_group(graded_ui):
    ui, view = graded_ui, graded_ui.find_widget(RareView)
    for row in range(2):
        ui.click_row(view.table, 0 if row else len(view.table.visible_rows) - 1)
        assert ui.find_form("mu").editors["mu"].value() == view.current_group.mu
    assert len({group.mu for group in view.groups.values()}) > 1


def test_heat_map_brushes_genes_and_edits_cells(graded_ui):
    ui, tab = graded_ui, graded_ui.find_widget(RareTab)
    group, profile = tab.tracker.group, tab.heat_map.result.profile
    ui.drag_mouse(tab.heat_map.plot, [(2.5, 0.5), (2.5, 2.5)])
    assert ui.window.findChild(GeneListEditor).names == group.genes[:3]
    assert ui.state.appearance.colouring == f"Score of {group.genes[0]} and 2 more"
    assert ui.selection_mask.sum() == len(group.cells)

    column = int(np.argmin(profile.is_inside))
    ui.drag_mouse(tab.heat_map.plot, [(column + 0.5, 1.5), (column + 2.5, 1.5)])
    ui.click_button("Add")
    edited = tab.tracker.group
    assert set(edited.cells) == {*group.cells, *profile.cells[column : column + 3]}
    assert edited.objective != group.objective
    assert f"{edited.objective:,.1f}" in tab.header.summary_label.text()
    ui.state.selection.select_cells(group.cells[:2])
    ui.click_button("Remove")
    assert len(tab.tracker.group.cells) == len(group.cells) + 1
    ui.click_button("Lock")
    ui.set_parameter("mu", 0.6)
    ui.wait_until_idle()
    assert len(tab.tracker.group.cells) == len(group.cells) + 1
    ui.click_button("μ")
    ui.click_button("Revert")
    assert tab.tracker.group.objective == group.objective


def test_nested_group_unfolds_and_is_exported_under_its_name(graded_ui, tmp_path):
    ui, view = graded_ui, graded_ui.find_widget(RareView)
    frame = view.table.frame
    (row,) = np.flatnonzero(frame["parent"] != "")
    assert row not in view.table.visible_rows
    ui.click_row(view.table, row - 1)
    ui.click_row(view.table, row)
    ui.stub_dialog("ask_text", "Tuft cells")
    ui.click_button("Name…")
    assert view.table.frame["_title"][row] == "↳ Tuft cells"
    ui.stub_dialog("ask_save_path", tmp_path / "cells.csv")
    view.export_menu.actions()[0].trigger()
    ui.wait_until_idle()
    assert (
        pd.read_csv(tmp_path / "cells.csv")["bicluster"].value_counts()["Tuft cells"]
        == frame["cells"][row]
    )
