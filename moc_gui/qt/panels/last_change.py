"""A summary of how the last parameter change affected the clusters."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import Qt

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import notes
from moc_gui.data import Labels, Mask
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering import metrics
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import create_button, create_label, create_row
from moc_gui.qt.state.app_state import AppState

_ATAC_PARAMETERS = {"k", "atac_resolution"}


@dataclass(frozen=True)
class _ClusterChange:
    text: str
    reassigned_mask: Mask


class LastChangeView(AsyncView[_ClusterChange]):
    """The change in cluster count, and the reassigned cells, after an edit of `parameter_names`."""

    def __init__(self, state: AppState, parameter_names: list[str]) -> None:
        super().__init__(state)
        self._parameter_names = parameter_names
        self.summary_label = create_label(role="muted", wrap=True)
        self.select_button = create_button(
            "Show", "Select the cells that moved.", self._select_reassigned_cells, role="flat"
        )
        self.set_layouts(
            create_row(self.summary_label, self.select_button, stretch=self.summary_label)
        )
        self.message_label.setMargin(0)
        self.message_label.setAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)

    def create_job(self) -> Callable[[StepContext], _ClusterChange] | str:
        previous, current = self.state.history.previous, self.state.project
        changed_parameters = {
            name
            for name in self._parameter_names
            if previous.config.get_setting(name) != current.config.get_setting(name)
        }
        old_labels = columns.peek_column(previous.create_context(), columns.CLUSTER)
        is_comparable = (
            changed_parameters
            and old_labels is not None
            and previous.workspace is current.workspace
            and previous.config.focus == current.config.focus
        )
        self.setFixedHeight(2 * self.fontMetrics().lineSpacing() if is_comparable else 0)
        if not (is_comparable and isinstance(old_labels, Labels)):
            return ""

        def compare_clusters(context: StepContext) -> _ClusterChange:
            new_labels = columns.get_labelling(context, columns.CLUSTER)
            reassigned_mask, cluster_counts = (
                metrics.flag_reassigned_cells(old_labels, new_labels),
                (len(old_labels.names), len(new_labels.names)),
            )
            if reassigned_mask.any():
                count_text = (
                    f"{cluster_counts[0]} → {cluster_counts[1]}"
                    if cluster_counts[0] != cluster_counts[1]
                    else f"Still {cluster_counts[0]}"
                )
                return _ClusterChange(
                    f"{count_text} clusters; {reassigned_mask.sum():,} cells moved.",
                    reassigned_mask,
                )
            atac_problem = (
                notes.ATAC_PROBLEM_LABELS.get(notes.get_atac_verdict(context))
                if changed_parameters <= _ATAC_PARAMETERS
                else None
            )
            return _ClusterChange(
                "No cell changed cluster" + f" (ATAC: {atac_problem})" * bool(atac_problem) + ".",
                reassigned_mask,
            )

        return compare_clusters

    def show_result(self, result: _ClusterChange) -> None:
        self.summary_label.setText(result.text)
        self.select_button.setVisible(bool(result.reassigned_mask.any()))

    def _select_reassigned_cells(self) -> None:
        if self.result:
            self.state.selection.select_cells(self.result.reassigned_mask)
