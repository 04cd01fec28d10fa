"""The points and captions of the UMAP plots: a preview first, and then the UMAP."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, Signal

from moc_gui.analysis import imported
from moc_gui.analysis.clusters import notes
from moc_gui.analysis.embeddings import Embedding
from moc_gui.data import Points
from moc_gui.engine.results import Result
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.jobs.runner import Failure, JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.embedding.umap_plot import UmapPlot
from moc_gui.runtime.errors import InputError

type AnyEmbedding = Embedding | imported.ImportedEmbedding


class LayoutLoader(QObject):
    """Computes the layouts of `get_embeddings()`, and shows each in its one of `plots`.

    Previews and UMAPs have separate job slots, so that neither they nor the colours wait.
    """

    points_updated = Signal()
    captions_updated = Signal()

    def __init__(
        self,
        state: AppState,
        plots: Sequence[UmapPlot],
        get_embeddings: Callable[[], list[AnyEmbedding]],
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._state, self._plots, self._get_embeddings = state, plots, get_embeddings
        self._plots_with_umap: set[UmapPlot] = set()
        self._preview_slot, self._umap_slot = JobSlot(state.runner), JobSlot(state.runner)
        for slot in (self._preview_slot, self._umap_slot):
            slot.progressed.connect(self.update_plots)
            slot.succeeded.connect(self.update_plots)
        self._umap_slot.failed.connect(self._report_failure)
        state.runner.activity_changed.connect(self._update_captions)

    def submit_jobs(self) -> None:
        """Start computing the layouts that are missing."""
        state = self._state
        # A stored UMAP needs no preview, which could require a full analysis.
        missing = [
            embedding
            for embedding in self._get_embeddings()
            if embedding.get_umap.peek(state.context) is None
        ]
        for slot, layouts in (
            (self._preview_slot, [embedding.get_preview for embedding in missing]),
            (self._umap_slot, [embedding.get_umap for embedding in missing]),
        ):
            if layouts or slot.task:
                job: Callable[[StepContext], None] = partial(_compute_layouts, layouts)
                if self._plots[0].points is not None:  # Never defer while the plot is empty.
                    job = state.jobs.defer_after_clusters(job)
                state.jobs.submit(slot, job)
        if not missing:
            self.update_plots()

    def clear_plot(self, plot: UmapPlot) -> None:
        self._plots_with_umap.discard(plot)
        plot.set_points(None)

    def update_plots(self, _: object = None) -> None:
        """Show the best layout that has been computed for each plot."""
        context = self._state.context
        for plot, embedding in zip(self._plots, self._get_embeddings(), strict=False):
            umap, preview = embedding.get_umap.peek(context), embedding.get_preview.peek(context)
            if umap is not None:
                self._plots_with_umap.add(plot)
                plot.set_points(umap)
            elif preview is not None and not (
                plot in self._plots_with_umap and _has_similar_cells(plot.points, preview)
            ):
                self._plots_with_umap.discard(plot)
                plot.set_points(preview)
        self.points_updated.emit()
        self._update_captions()

    def _update_captions(self) -> None:
        if not self._state.has_data:
            return
        context, is_computing = self._state.context, self._umap_slot.task is not None
        problem = notes.ATAC_PROBLEM_LABELS.get(notes.get_atac_verdict.peek(context) or "")
        for plot, embedding in zip(self._plots, self._get_embeddings(), strict=False):
            status, is_umap = "", plot in self._plots_with_umap
            if plot.points is not None and not is_umap:
                status = " · first two components" + ", UMAP to follow" * is_computing
            elif embedding.get_umap.peek(context) is None:
                status = " · updating…" if is_computing else " · out of date"
            if problem and embedding.modality == "atac":
                status = f" · {problem}{status}"
            plot.embedding = embedding if is_umap else None
            plot.set_caption(embedding.format_caption(context) + status)
        self.captions_updated.emit()

    def _report_failure(self, failure: Failure) -> None:
        if not isinstance(failure.error, InputError):  # Input errors replace the plots.
            self._state.notifications.failed.emit(failure)


def _compute_layouts(
    layouts: list[Result[Points] | imported.ImportedLayout], context: StepContext
) -> None:
    for layout in layouts:
        layout(context)
        context.observer.on_partial_result(None)


def _has_similar_cells(old_points: Points | None, new_points: Points) -> bool:
    """Return whether both layouts hold nearly the same cells, so that the old one may remain."""
    return (
        old_points is not None
        and np.mean(np.isnan(old_points[:, 0]) != np.isnan(new_points[:, 0])) < 0.1
    )
