"""The panel of clustering parameters."""

from moc_gui.analysis.clusters import notes, subanalyses
from moc_gui.data import CellSet, Labels
from moc_gui.params import get_param_names
from moc_gui.qt.controls.factories import STRETCH, ValueComboBox, create_check_box, create_row
from moc_gui.qt.panels.gene_exclusion_button import GeneExclusionButton
from moc_gui.qt.panels.last_change import LastChangeView
from moc_gui.qt.panels.method_panel import MethodPanel
from moc_gui.qt.state.app_state import AppState


class ClusterPanel(MethodPanel):
    def __init__(self, state: AppState) -> None:
        method, *others = get_param_names("scmoc")
        super().__init__(state, [method, "resolution", *others], "scmoc_more", "umap")
        self.last_change = LastChangeView(state, get_param_names("scmoc", "scmoc_more"))
        self.auto_weight_box = create_check_box(
            "Automatic weight", "Weight ATAC by its fraction of the signal."
        )
        self.auto_weight_box.clicked.connect(self._toggle_automatic_weight)
        self.cells_combo = ValueComboBox(
            "The analysis to show. Each has its own parameters, clusters and maps."
        )
        self.cells_combo.activated.connect(
            lambda: state.edit_config(
                subanalyses.with_focus(state.config, self.cells_combo.value), "switch analysis"
            )
        )
        self.parameter_names.append("exclude_genes")
        self.build_layout(
            "Clustering",
            create_row(GeneExclusionButton(state), STRETCH, self.auto_weight_box),
            self.last_change,
        )
        self.layout().insertWidget(1, self.cells_combo)  # type: ignore[union-attr]
        state.changed.connect(self._update_cells_combo)
        state.changed.connect(self._update_weight)
        state.runner.activity_changed.connect(self._update_weight)

    def _update_cells_combo(self) -> None:
        cell_sets = subanalyses.list_cell_sets(self.state.config)
        options = [(self._describe_cells(cells), cells) for cells in cell_sets]
        self.cells_combo.set_options([("All cells", None), *options])
        self.cells_combo.select_value(self.state.config.focus)
        self.cells_combo.setVisible(bool(cell_sets))

    def _describe_cells(self, cells: CellSet) -> str:
        annotation, group = self.state.config.annotation, Labels(cells.mask - 1, ("",))
        name = group.find_majority_labels(annotation)[0] if annotation else ""
        return f"{name or 'Sub-analysis'}: {len(cells):,} cells"

    def _update_weight(self) -> None:
        """Show the automatic weight once it is known, and disable k if that leaves it no effect."""
        if not self.state.has_data:
            return
        form, params = self.form, self.state.config.params
        self.auto_weight_box.setVisible(not form.editors["atac_weight"].isHidden())
        self.auto_weight_box.setChecked(params.atac_weight is None)
        automatic_weight = notes.get_automatic_atac_weight.peek(self.state.context)
        if automatic_weight not in (None, form.automatic_values.get("atac_weight")):
            form.automatic_values["atac_weight"] = automatic_weight
            form.update_editors()
        weight = automatic_weight if params.atac_weight is None else params.atac_weight
        for control in (form.editors["k"], form.sliders["k"]):
            control.setEnabled(params.method != "joint" or weight != 0)

    def _toggle_automatic_weight(self) -> None:
        weight = (
            None if self.auto_weight_box.isChecked() else self.form.editors["atac_weight"].value()
        )
        self.state.set_params("change ATAC weight", None, atac_weight=weight)
