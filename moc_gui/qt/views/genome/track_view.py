"""Asynchronous loading of genome tracks."""

from collections.abc import Callable

import pandas as pd
from PySide6.QtCore import QTimer, Signal

from moc_gui.analysis import columns
from moc_gui.analysis.genome import links
from moc_gui.analysis.genome.tracks import Tracks, TrackTarget, build_tracks
from moc_gui.data import Feature
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import create_column, create_label
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.genome.reference_files import (
    create_fragment_files_resolver,
    create_genes_file_resolver,
)
from moc_gui.qt.views.genome.track_plot import TrackPlot

_THROTTLE_MS = 80
"""Minimum interval between loads while the user pans or zooms."""


class TrackView(AsyncView[Tracks]):
    """Load and show the tracks of the gene, peak or locus that was typed, clicked or panned to."""

    navigated = Signal(str)
    """Emitted with the name of the new target."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.plot, self.note_label = TrackPlot(state), create_label(role="muted", wrap=True)
        self.set_layouts(create_column(self.plot, self.note_label, stretch=self.plot))
        self._target: TrackTarget = ""
        self._gene_name, self._grouping, self._should_reset_range = "", "", False
        self._feature: Feature | None = None
        self._link_slot = JobSlot(state.runner)
        self._link_slot.succeeded.connect(self.plot.show_links)
        self._throttle_timer = QTimer(self, singleShot=True, interval=_THROTTLE_MS)
        self._throttle_timer.timeout.connect(self._load_visible_locus)
        self.plot.locus_changed.connect(
            lambda: self._throttle_timer.isActive() or self._throttle_timer.start()
        )
        self.plot.gene_clicked.connect(self._set_current_gene)
        state.appearance.changed.connect(self._on_appearance_changed)

    def navigate_to(self, target: TrackTarget, gene: str = "") -> None:
        """Show `target`, with `gene` as the current gene if it is given."""
        self._target, self._gene_name, self._should_reset_range = target, gene, True
        self.navigated.emit(target.name if isinstance(target, Feature) else gene or str(target))
        self.invalidate()

    def create_job(self) -> Callable[[StepContext], Tracks] | str:
        if self._target == "":
            hint = "Type a gene or a region above, or click a marker, to see its chromatin."
            if self.state.get_reference_resolver("genes"):
                return hint
            return f"{hint}\nFor genes, first give their annotation: press Genes… above."
        self._grouping = self.state.appearance.grouping
        return self._create_tracks_job()

    def show_result(self, result: Tracks) -> None:
        self.plot.show_tracks(result, self._grouping, reset_range=self._should_reset_range)
        self._gene_name, self._should_reset_range = result.gene.name if result.gene else "", False
        self.note_label.setText(" ".join(result.notes))
        self.note_label.setVisible(bool(result.notes))
        if self.plot.links is None and result.models and "rna" in self.state.modalities:
            self._load_links()

    def invalidate(self) -> None:
        self._link_slot.cancel()
        self.plot.show_links(None)
        super().invalidate()

    def _create_tracks_job(self) -> Callable[[StepContext], Tracks]:
        target, gene, grouping = self._target, self._gene_name, self._grouping
        resolve_genes, resolve_fragments = (
            create_genes_file_resolver(self.state),
            create_fragment_files_resolver(self.state),
        )
        return lambda context: build_tracks(
            context,
            target,
            columns.get_labelling(context, grouping),
            resolve_genes(),
            resolve_fragments(),
            gene,
        )

    def _load_links(self) -> None:
        """Load the peak-to-gene links in a separate slot, so that they do not delay the tracks."""
        resolve_genes = create_genes_file_resolver(self.state)

        def compute_result(context: StepContext) -> pd.DataFrame:
            clusters = columns.get_labelling(context, columns.CLUSTER)
            return links.locate_links(context, resolve_genes(), clusters)

        self.state.jobs.submit(self._link_slot, compute_result)

    def _load_visible_locus(self) -> None:
        """Load the tracks of the visible locus.

        This bypasses `invalidate`, whose overlay would disable the plot during a drag.
        """
        if not self.result or self.is_stale or self.plot.locus == self.result.locus:
            return
        if self.slot.task:  # Superseding it would show nothing until the drag pauses.
            self._throttle_timer.start()
            return
        self._target = self.plot.locus
        self.navigated.emit(str(self._target))
        self.state.jobs.submit(self.slot, self._create_tracks_job())

    def _set_current_gene(self, gene: str) -> None:
        self._target, self._gene_name = self.plot.locus, gene
        self.invalidate()

    def _on_appearance_changed(self) -> None:
        """Navigate to a gene or peak selected in another view, unless it is already visible."""
        feature, tracks = self.state.appearance.feature, self.result
        if (
            feature
            and feature != self._feature
            and not (tracks and self._is_feature_visible(tracks, feature))
        ):
            self.navigate_to(feature)
        elif self.state.appearance.grouping != self._grouping:
            self.invalidate()
        self._feature = feature

    def _is_feature_visible(self, tracks: Tracks, feature: Feature) -> bool:
        if feature.modality == "rna":
            return bool(tracks.gene and tracks.gene.feature == feature)
        is_peak, locus = tracks.peaks == feature.index, self.plot.locus
        regions = tracks.peak_regions
        return bool((is_peak & (regions.ends > locus.start) & (regions.starts < locus.end)).any())

    def _reset_view(self) -> None:
        super()._reset_view()
        self._target, self._gene_name, self._feature = "", "", None
        self.navigated.emit("")
