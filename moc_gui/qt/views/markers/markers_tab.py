"""The Markers tab."""

from PySide6.QtWidgets import QTabWidget, QWidget

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import edits
from moc_gui.analysis.interpretation import Contrast
from moc_gui.analysis.proteins import list_protein_columns
from moc_gui.data import CellSet, Labels
from moc_gui.qt.controls.factories import (
    ValueComboBox,
    create_button,
    create_column,
    create_row,
    create_splitter,
)
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.markers.dot_plot import DotPlotView, HeatMapView
from moc_gui.qt.views.markers.gene_list_editor import GeneListEditor
from moc_gui.qt.views.markers.gene_sets import GeneSetTable
from moc_gui.qt.views.markers.marker_query import MarkerQuery, MarkerQueryModel
from moc_gui.qt.views.markers.marker_table import MarkerTable
from moc_gui.qt.views.markers.motif_table import MotifTable
from moc_gui.qt.views.markers.protein_table import ProteinTable
from moc_gui.qt.views.markers.violins import ViolinView
from moc_gui.qt.views.markers.volcano import VolcanoView

_MODES = [
    ("Each group vs the rest", "each"),
    ("Selection vs the rest", "selection"),
    ("Selection vs B", "versus"),
]
_SELECTION_MODES = ("selection", "versus")


class MarkersView(QWidget):
    """Controls that build the marker query, and the table and plots that show its results."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state, self.query_model = state, MarkerQueryModel()
        self.mode_combo = ValueComboBox("Which cells to compare.", _MODES, min_characters=16)
        self.group_combo = ValueComboBox(
            "The group whose markers are listed.", min_characters=7, auto_width=True
        )
        self.modality_combo = ValueComboBox(
            "Test genes, or peaks. Peaks are tested as measured, never as imputed.",
            min_characters=5,
        )
        self.set_b_button = create_button(
            "Set B", "Remember the selection as B. Then select A.", self._store_b_cells
        )
        self.gene_list_editor = GeneListEditor(state)
        self._layout_modality = "rna"
        self._b_cells: CellSet | None = None
        self._groups: Labels | None = None
        self._contrast_source_labels: Labels | None = None
        """The labelling whose groups the requested contrast compares."""
        self.marker_table = MarkerTable(state, self.query_model)
        self.marker_table.groups_computed.connect(self._populate_group_combo)
        self.gene_set_table = GeneSetTable(state, self.query_model)
        self._motif_table = MotifTable(state, self.query_model)
        self._protein_table = ProteinTable(state, self.query_model)
        self.tabs = QTabWidget()
        for title, view in (
            ("Dot plot", DotPlotView(state, self.query_model)),
            ("Heat map", HeatMapView(state, self.query_model)),
            ("Volcano", VolcanoView(state, self.query_model, self.marker_table.filter_rows)),
            ("Violins", ViolinView(state, self.query_model)),
            ("Proteins", self._protein_table),
            ("Gene sets", self.gene_set_table),
            ("Motifs", self._motif_table),
        ):
            self.tabs.addTab(view, title)
        self._splitter = create_splitter((self.marker_table, 4), (self.tabs, 6))
        header = create_row(
            self.mode_combo,
            self.group_combo,
            self.set_b_button,
            self.modality_combo,
            self.gene_list_editor,
            margin=3,
            stretch=self.gene_list_editor,
        )
        self.setLayout(create_column(header, self._splitter, stretch=self._splitter))
        self.gene_list_editor.changed.connect(self._plot_custom_features)
        for combo in (self.mode_combo, self.group_combo, self.modality_combo):
            combo.activated.connect(self._update_query)
        state.opened.connect(self._reset_state)
        state.counts_read.connect(self._update_protein_page)
        state.appearance.changed.connect(self._update_query)
        state.changed.connect(self._discard_stale_contrast)
        state.selection.committed.connect(self._on_selection_changed)
        state.requests.markers_requested.connect(self._on_markers_requested)
        state.requests.gene_sets_requested.connect(
            lambda *_: self.tabs.setCurrentWidget(self.gene_set_table)
        )

    def _reset_state(self) -> None:
        self._b_cells = self._groups = self._contrast_source_labels = None
        self.mode_combo.set_options(_MODES)
        self.mode_combo.select_value("each")
        self.group_combo.set_options([])
        for view, modality in ((self.gene_set_table, "rna"), (self._motif_table, "atac")):
            self.tabs.setTabVisible(self.tabs.indexOf(view), modality in self.state.modalities)
        self._update_protein_page()
        self.modality_combo.set_options(
            ("Genes" if modality == "rna" else "Peaks", modality)
            for modality in self.state.modalities
        )
        self._update_query()

    def _update_protein_page(self) -> None:
        has_proteins = bool(list_protein_columns(self.state.context))
        self.tabs.setTabVisible(self.tabs.indexOf(self._protein_table), has_proteins)

    def _on_markers_requested(self, title: str, contrast: Contrast | None) -> None:
        self.mode_combo.set_options([*_MODES, *([(title, contrast)] if contrast else [])])
        self.mode_combo.select_value(contrast or "selection")
        self._contrast_source_labels = self._peek_grouping() if contrast else None
        if (
            contrast
            and self._are_siblings(contrast.groups.names)
            and self.modality_combo.has_option("atac")
        ):
            self.modality_combo.select_value("atac")  # Siblings were split by ATAC.
        self._update_query()

    def _are_siblings(self, names: tuple[str, ...]) -> bool:
        labels = self._contrast_source_labels
        return bool(labels and set(names) <= set(edits.get_sibling_names(names[0], labels)))

    def _plot_custom_features(self) -> None:
        if self.gene_list_editor.names and not isinstance(
            self.tabs.currentWidget(), DotPlotView | HeatMapView
        ):
            self.tabs.setCurrentIndex(0)
        self._update_query()

    def _peek_grouping(self) -> Labels | None:
        return columns.peek_labelling(self.state.context, self.state.appearance.grouping)

    def _discard_stale_contrast(self) -> None:
        """Remove groups that no longer exist immediately, before the new ones are computed."""
        current_labels = self._peek_grouping()
        if current_labels is None or current_labels != self._contrast_source_labels:
            if isinstance(contrast := self.mode_combo.value, Contrast) and self._are_siblings(
                contrast.groups.names
            ):
                # ATAC was selected only to compare those siblings.
                self.modality_combo.select_value("rna")
            self.mode_combo.set_options(_MODES)
        if current_labels is None:
            self._groups = None
            self.group_combo.set_options([])
        self._update_query()

    def _populate_group_combo(self, groups: Labels) -> None:
        """List `groups`, and select the one with the most selected cells.

        This keeps the same group current after it is renamed or renumbered.
        """
        if groups == self._groups or self.mode_combo.value in _SELECTION_MODES:
            return
        self._groups, selected_counts = (
            groups,
            groups.select_cells(self.state.selection.mask).get_sizes(),
        )
        self.group_combo.set_options((name, name) for name in groups.names)
        if selected_counts.any():
            self.group_combo.select_value(groups.names[selected_counts.argmax()])
            self._update_query()

    def _store_b_cells(self) -> None:
        self._b_cells = self.state.selection.cells
        self._update_query()

    def _on_selection_changed(self) -> None:
        if self.group_combo.has_option(self.state.selection.name):
            self.group_combo.select_value(self.state.selection.name)
        self._update_query()

    def _update_table_width(self) -> None:
        """Widen the table for peak names, which are longer than gene names."""
        if self.modality_combo.value != self._layout_modality:
            self._layout_modality = self.modality_combo.value
            self._splitter.setSizes(
                [4700, 5300] if self._layout_modality == "atac" else [4000, 6000]
            )

    def _update_query(self) -> None:
        mode, selection = self.mode_combo.value, self.state.selection
        cells, uses_selection = selection.cells, mode in _SELECTION_MODES
        self.set_b_button.setVisible(mode == "versus")
        self.set_b_button.setText(
            f"Set B (now {len(self._b_cells):,} cells)" if self._b_cells else "Set B"
        )
        self.group_combo.setVisible(not uses_selection)
        self.modality_combo.setVisible(self.modality_combo.count() > 1)
        self._update_table_width()
        explicit_contrast = mode if isinstance(mode, Contrast) else None
        if mode == "versus" and self._b_cells is None:
            return self.query_model.set_query(
                "Select the cells to compare against, and press Set B."
            )
        if uses_selection:
            if cells is None or (mode == "versus" and cells == self._b_cells):
                return self.query_model.set_query(
                    "Select some cells: draw around them in a UMAP, or click a cluster."
                )
            explicit_contrast = Contrast.from_cell_sets(
                selection.name or "selection", cells, self._b_cells if mode == "versus" else None
            )
        group = None if uses_selection else self.group_combo.value
        return self.query_model.set_query(
            MarkerQuery(
                self.modality_combo.value,
                self.state.appearance.grouping,
                explicit_contrast,
                group,
                self.gene_list_editor.names,
            )
        )
