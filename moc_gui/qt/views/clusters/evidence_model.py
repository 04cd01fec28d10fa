"""Cluster evidence for the current labelling, shared by the Clusters table and the Evidence tab."""

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal

from moc_gui.analysis import columns
from moc_gui.analysis.clusters.cell_measures import collect_cell_measures
from moc_gui.analysis.clusters.evidence import ClusterEvidence, compute_cluster_evidence
from moc_gui.analysis.clusters.labellings import get_clusters
from moc_gui.analysis.clusters.tree import get_computed_tree
from moc_gui.analysis.sensitivity.stability import compute_cluster_stability, recluster_subsamples
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState

_MAX_AUTO_STABILITY_CELLS = 20_000
"""Cell count above which stability, which takes three analyses, is measured only on request."""
_MAX_AUTO_EVIDENCE_CELLS = 200_000


class EvidenceModel(QObject):
    """Create evidence jobs, and measure cluster stability in a separate job slot."""

    stability_changed = Signal()
    """Emitted when a stability measurement starts, succeeds or is cancelled."""
    evidence_computed = Signal(object)
    """Emitted with the `ClusterEvidence` from any `create_job` job, whichever view ran it."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.state, self._slot = state, JobSlot(state.runner)
        self._slot.succeeded.connect(lambda _: self.stability_changed.emit())
        self._slot.cancelled.connect(self.stability_changed)

    def create_job(self) -> Callable[[StepContext], ClusterEvidence]:
        """Return a job that computes the evidence for the current grouping."""
        name = self.state.appearance.grouping

        def compute_result(context: StepContext) -> ClusterEvidence:
            self.evidence_computed.emit(
                evidence := compute_cluster_evidence(context, columns.get_labelling(context, name))
            )
            return evidence

        return compute_result

    def is_cheap_to_compute(self) -> bool:
        """Return whether evidence may be computed without a user request.

        The cell limit is lower for clusters loaded from a project file: their embedding is not
        stored, and recomputing it takes a full analysis.
        """
        context = self.state.context
        max_cells = (
            _MAX_AUTO_STABILITY_CELLS
            if get_clusters.find_stored(context) or get_computed_tree.find_stored(context)
            else _MAX_AUTO_EVIDENCE_CELLS
        )
        return len(context.cells) <= max_cells or collect_cell_measures.peek(context) is not None

    @property
    def needs_stability_request(self) -> bool:
        """Whether stability can be measured, but is neither available nor being computed."""
        return self._can_recluster and not (self._has_stability or self._slot.task)

    def measure_stability(self, *, skip_if_large: bool = False) -> None:
        """Start reclustering subsamples, if applicable and not already done.

        With `skip_if_large`, do nothing above `_MAX_AUTO_STABILITY_CELLS` cells.
        """
        name, is_large = (
            self.state.appearance.grouping,
            len(self.state.context.cells) > _MAX_AUTO_STABILITY_CELLS,
        )
        if self._can_recluster and not self._has_stability and not (is_large and skip_if_large):
            self.state.jobs.submit(self._slot, lambda context: recluster_subsamples(context, name))
            self.stability_changed.emit()

    def add_stability(self, evidence: ClusterEvidence) -> ClusterEvidence:
        """Return `evidence` with stability scores if they are available, else unchanged."""
        context, name = self.state.context, self.state.appearance.grouping
        if self._has_stability and columns.peek_column(context, name) == evidence.labels:
            return evidence.with_stability(compute_cluster_stability(context, name))
        return evidence

    @property
    def _can_recluster(self) -> bool:
        return columns.is_computed_clustering(self.state.context, self.state.appearance.grouping)

    @property
    def _has_stability(self) -> bool:
        return (
            recluster_subsamples.peek(self.state.context, self.state.appearance.grouping)
            is not None
        )
