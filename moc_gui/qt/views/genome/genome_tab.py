"""The Genome tab."""

from PySide6.QtWidgets import QLineEdit, QTabWidget

from moc_gui.analysis.genome.tracks import TrackTarget
from moc_gui.qt.controls.factories import create_button, create_row, format_tooltip, wrap_layout
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.theme import get_icon
from moc_gui.qt.views.genome.gene_activity_view import GeneActivityView
from moc_gui.qt.views.genome.link_table import LinkTable
from moc_gui.qt.views.genome.motif_activity_view import MotifActivityView
from moc_gui.qt.views.genome.reference_files import FragmentsButton, create_genes_button
from moc_gui.qt.views.genome.track_view import TrackView


class GenomeView(QTabWidget):
    """Tabs for tracks, links, gene activity and motif activity, with a locus search box."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state = state
        self.track_view, self.link_view, gene_activity_view = (
            TrackView(state),
            LinkTable(state),
            GeneActivityView(state),
        )
        self.addTab(self.track_view, "Tracks")
        self.addTab(self.link_view, "Links")
        self.addTab(gene_activity_view, "Gene activity")
        self.addTab(MotifActivityView(state), "Motif activity")
        self.search_box = QLineEdit(placeholderText="gene or region")
        self.search_box.setMinimumWidth(215)
        self.search_box.addAction(get_icon("magnify"), QLineEdit.ActionPosition.LeadingPosition)
        self.search_box.setToolTip(
            format_tooltip(
                "A gene, or a region such as chr1:1,000-9,000. Then drag the tracks to move along, "
                "and turn the wheel to zoom. Click a peak, or the bars on the right, to colour the "
                "UMAPs, and a name on the left to select its cells."
            )
        )
        save_button = create_button(
            "", "Save the tracks as a figure.", self._save_figure, "camera-outline"
        )
        save_button.setObjectName("Save tracks")
        controls = self.search_box, create_genes_button(state), FragmentsButton(state)
        self.setCornerWidget(
            wrap_layout(create_row(*controls, self.track_view.wrap_result_controls(save_button)))
        )
        self.search_box.returnPressed.connect(
            lambda: self._navigate_to(self.search_box.text().strip())
        )
        self.track_view.navigated.connect(self._show_target_name)
        self.link_view.link_chosen.connect(self._navigate_to)
        gene_activity_view.gene_chosen.connect(self._navigate_to)
        state.opened.connect(self._update_tab_visibility)

    def _navigate_to(self, target: TrackTarget, gene: str = "") -> None:
        self.track_view.navigate_to(target, gene)
        self.setCurrentWidget(self.track_view)

    def _show_target_name(self, name: str) -> None:
        self.search_box.setText(name)
        # Select the text so that typing replaces it, and backwards so that its start is visible.
        self.search_box.setSelection(len(name), -len(name))

    def _save_figure(self) -> None:
        if self.track_view.result:
            self.setCurrentWidget(self.track_view)
            self.track_view.plot.request_figure_export()

    def _update_tab_visibility(self) -> None:
        self.setTabVisible(self.indexOf(self.link_view), "rna" in self.state.modalities)
