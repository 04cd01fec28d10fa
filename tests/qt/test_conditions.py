"""The Cell types and Compare tabs: annotating clusters and comparing conditions."""

import numpy as np
import pandas as pd

from moc_gui.qt.plots.screen_items import StackedLabels
from moc_gui.qt.views.cell_types.cell_types_tab import CellTypesView
from moc_gui.qt.views.compare.compare_tab import CompareView
from tests.analysis.test_replicates import simulate_cohort


def test_compare_tab_shows_stimulation_response_per_cell_type(shared, launch_window, tmp_path):
    ui = launch_window(shared / "data/kang_2x2")
    ui.open_tab("Cell types")
    table = ui.find_widget(CellTypesView).table
    ui.click_row(table, table.frame["cell_type"].tolist().index("B cell"))
    ui.click_button("Accept")
    assert ui.state.config.annotation.names == ("B cell",)
    ui.click_button("Accept all")
    ui.open_tab("Compare")
    view = ui.find_widget(CompareView)
    assert view.test_note_label.text().startswith("Tested on 2 pairs.")
    ui.click_row(view.group_table, view.group_table.frame["group"].tolist().index("CD14+ monocyte"))
    assert view.feature_table.frame.set_index("feature")["log2_fold_change"]["ISG15"] > 4
    ui.click_row(view.feature_table, 1)
    sample_values = view.sample_view.result
    assert sample_values.title == f"{ui.state.appearance.colouring.name} in CD14+ monocyte"
    assert sample_values.table["sample"].tolist() == ["d101", "d101", "d107", "d107"]
    assert any(
        isinstance(item, StackedLabels) for item in view.sample_view.plot.view_box.addedItems
    )
    ui.select_option(view.design_bar.tested_combo, "ctrl")
    assert view.feature_table.frame.set_index("feature")["log2_fold_change"]["ISG15"] < -4
    ui.stub_dialog("ask_save_path", tmp_path / "all.csv")
    ui.click_button("Save results…")
    assert "B cell" in set(pd.read_csv(tmp_path / "all.csv")["group"])


def test_sample_sheet_without_replicates_gives_no_p_values(ui, tmp_path):
    first, second = ui.state.context.cells.metadata["sample"].names[:2]
    (sheet_path := tmp_path / "sheet.csv").write_text(f"sample,diet\n{first},fat\n{second},lean\n")
    ui.open_tab("Compare")
    ui.stub_dialog("ask_open_path", sheet_path)
    ui.click_button("Sample sheet…")
    view = ui.find_widget(CompareView)
    assert (view.design_bar.condition_combo.value, view.design_bar.tested_combo.value) == (
        "diet",
        "lean",
    )
    assert view.feature_table.frame["p"].isna().all()
    assert "without p-values" in view.test_note_label.text()
    ui.open_tab("Volcano")
    assert "replicates" in view.volcano_view.message_label.text()
    ui.open_tab("Shares")
    assert set(view.proportion_view.result.table["sample"]) == {first, second}


def test_replicates_can_be_chosen_and_survive_a_cancelled_sheet(launch_window, tmp_path):
    adata, donors = simulate_cohort()
    adata.obs["sample"] = (3 * donors + np.arange(len(donors)) % 3).astype(str)
    adata.obs["litter"] = donors
    adata.write_h5ad(tmp_path / "a.h5ad")
    ui = launch_window(tmp_path / "a.h5ad")
    ui.state.appearance.colour_by("type", group=True)
    ui.open_tab("Compare")
    view = ui.find_widget(CompareView)
    assert view.test_note_label.text().startswith("Tested on 9 against 9 samples.")
    ui.select_option(view.design_bar.tested_combo, "case")
    ui.stub_dialog("ask_open_path", None)
    ui.click_button("Sample sheet…")
    ui.select_option(view.design_bar.replicate_combo, "Replicates: litter")
    assert view.test_note_label.text().startswith("Tested on 3 against 3 samples.")
    assert view.design_bar.tested_combo.value == "case"
