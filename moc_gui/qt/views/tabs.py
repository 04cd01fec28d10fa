"""The result tabs below the UMAPs."""

from PySide6.QtWidgets import QTabWidget, QWidget

from moc_gui.qt.controls.factories import create_splitter, create_toggle_button, format_tooltip
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.cell_types.cell_types_tab import CellTypesView
from moc_gui.qt.views.clusters.composition import CompositionView, find_design_columns
from moc_gui.qt.views.clusters.cross_table import CrossTable
from moc_gui.qt.views.clusters.evidence_model import EvidenceModel
from moc_gui.qt.views.clusters.evidence_tab import EvidenceView
from moc_gui.qt.views.clusters.tree_view import TreeView
from moc_gui.qt.views.compare.compare_tab import CompareView
from moc_gui.qt.views.genome.fragment_quality_view import QualityTabs
from moc_gui.qt.views.genome.genome_tab import GenomeView
from moc_gui.qt.views.markers.markers_tab import MarkersView
from moc_gui.qt.views.qc.qc_tab import QualityView
from moc_gui.qt.views.rare.rare_tab import RareTab
from moc_gui.qt.views.sensitivity.sensitivity_tab import SensitivityView


class ResultTabs(QTabWidget):
    """Result tabs in workflow order. Tabs that do not apply to the dataset are hidden."""

    def __init__(self, state: AppState, evidence_model: EvidenceModel) -> None:
        super().__init__()
        self.state, self._composition_view = state, CompositionView(state)
        self.tabBar().setObjectName("main")
        self.clusters_tab = self._add_view(
            "Clusters",
            "How are the clusters nested, and how do they overlap with labellings and samples?",
            cluster_views := QTabWidget(tabPosition=QTabWidget.TabPosition.South),
        )
        self._cluster_views = cluster_views
        cluster_views.addTab(TreeView(state, evidence_model), "Tree")
        cluster_views.addTab(
            create_splitter((CrossTable(state), 2), (self._composition_view, 1)), "Overlap"
        )
        self._add_view("Evidence", "Is each cluster real?", EvidenceView(state, evidence_model))
        self.markers_tab = self._add_view(
            "Markers", "What sets each group apart?", MarkersView(state)
        )
        self.cell_types_tab = self._add_view(
            "Cell types", "What is each group?", CellTypesView(state)
        )
        self.rare_tab = self._add_view(
            "Rare cells", "Are there rare cell populations?", RareTab(state)
        )
        self.compare_tab = self._add_view(
            "Compare", "What changes with a condition?", CompareView(state)
        )
        self.genome_tab = self._add_view(
            "Genome", "Which chromatin is open at a gene?", GenomeView(state)
        )
        self._add_view("Sensitivity", "How much do the parameters matter?", SensitivityView(state))
        self._add_view(
            "QC", "Which cells pass quality control?", QualityTabs(state, QualityView(state))
        )
        self.enlarge_button = create_toggle_button(
            "arrow-expand", "Enlarge these views and hide the UMAPs."
        )
        self.setCornerWidget(self.enlarge_button)
        self.currentChanged.connect(
            lambda index: setattr(state.appearance, "tab", self.tabText(index))
        )
        state.opened.connect(self._select_initial_tab)
        state.changed.connect(self._update_tab_visibility)
        state.appearance.changed.connect(self._reveal_umaps_if_needed)
        state.requests.rare_tab_requested.connect(lambda: self.setCurrentWidget(self.rare_tab))
        for signal in (state.requests.markers_requested, state.requests.gene_sets_requested):
            signal.connect(lambda *_: self.setCurrentWidget(self.markers_tab))

    def _add_view(self, title: str, tooltip: str, view: QWidget) -> QWidget:
        self.setTabToolTip(self.addTab(view, title), format_tooltip(tooltip))
        return view

    def _select_initial_tab(self) -> None:
        """Select the tab saved in the project, or else a default tab that has content."""
        state = self.state
        saved_tabs = (
            self.widget(i) for i in range(self.count()) if self.tabText(i) == state.appearance.tab
        )
        initial_tab = next(saved_tabs, self.clusters_tab)
        self.enlarge_button.setChecked(False)
        self._update_tab_visibility()
        # An imported analysis is first compared with the clusters.
        shows_tree = self._cluster_views.isTabVisible(0) and not state.context.cells.embeddings
        self._cluster_views.setCurrentIndex(0 if shows_tree else 1)
        is_visible = initial_tab is not None and self.isTabVisible(self.indexOf(initial_tab))
        self.setCurrentIndex(self.indexOf(initial_tab) if initial_tab and is_visible else 0)
        state.appearance.tab = self.tabText(self.currentIndex())

    def _update_tab_visibility(self) -> None:
        modalities, has_design = (
            self.state.modalities,
            bool(find_design_columns(self.state.context)),
        )
        self._composition_view.setVisible(has_design)
        has_tree = self.state.config.params.method == "joint"
        if self._cluster_views.isTabVisible(0) != has_tree:
            self._cluster_views.setTabVisible(0, has_tree)
            self._cluster_views.setCurrentIndex(0 if has_tree else 1)
        for view, has_content in (
            (self.cell_types_tab, "rna" in modalities),
            (self.rare_tab, "rna" in modalities),
            (self.compare_tab, has_design),
            (self.genome_tab, "atac" in modalities),
        ):
            if self.isTabVisible(index := self.indexOf(view)) != has_content:
                self.setTabVisible(index, has_content)

    def _reveal_umaps_if_needed(self) -> None:
        """Restore the UMAPs when colouring by a score, which no tab displays.

        Genes and labellings also appear in the tabs, so they leave the layout unchanged.
        """
        if (
            isinstance(self.state.appearance.colouring, str)
            and self.state.appearance.colouring != self.state.appearance.grouping
        ):
            self.enlarge_button.setChecked(False)
