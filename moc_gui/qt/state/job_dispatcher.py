"""Dispatch of computations on the current project to background threads."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from moc_gui.analysis import columns
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.workspace import Observer, StepContext
from moc_gui.io.files import write_atomically
from moc_gui.qt.jobs.runner import Failure, JobRunner, JobSlot
from moc_gui.qt.state.appearance_model import AppearanceModel
from moc_gui.qt.state.history import EditHistory
from moc_gui.qt.state.signals import Notifications
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.progress import Cancelled

_MAX_CELLS_WITHOUT_DEFERRAL = 20_000
"""Up to this many cells, clustering leaves a core idle for other jobs."""
_MAX_CELLS_WITHOUT_DEBOUNCE, _DEBOUNCE_SECONDS = 5000, 0.15


class _MessageCollector(Observer):
    """Collects the messages of a job, and forwards its progress to `observer`."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.messages: list[str] = []

    def on_progress(self, label: str, fraction: float | None) -> None:
        self._observer.on_progress(label, fraction)

    def on_message(self, message: str, *, is_warning: bool = False) -> None:
        self.messages.append(message)


class JobDispatcher:
    """Submit jobs with a `StepContext` for the current project.

    `get_config` returns the latest configuration, and must be safe to call from any thread.
    """

    def __init__(
        self,
        runner: JobRunner,
        history: EditHistory,
        get_config: Callable[[], AnalysisConfig],
        appearance: AppearanceModel,
        notifications: Notifications,
    ) -> None:
        self._runner, self._history, self._get_config = runner, history, get_config
        self._appearance, self._notifications = appearance, notifications
        self._one_off_slots: list[JobSlot] = []

    def submit(
        self,
        slot: JobSlot,
        job: Callable[[StepContext], Any],
        label: str = "",
        *,
        follow: bool = True,
    ) -> None:
        """Run `job` in `slot` with the current configuration.

        If `follow` is true, a later edit cancels the steps that it invalidates.
        """
        project = self._history.current
        get_latest = self._get_config if follow else (lambda: None)
        slot.submit(lambda observer: job(project.create_context(observer)), label, get_latest)

    def defer_after_clusters(
        self, job: Callable[[StepContext], Any]
    ) -> Callable[[StepContext], Any]:
        """Make a slow `job` wait for the clusters, if the UMAPs of many cells are waiting too."""
        cell_count = len(self._history.current.workspace.cells)
        if (
            self._appearance.colouring != columns.CLUSTER
            or cell_count <= _MAX_CELLS_WITHOUT_DEFERRAL
        ):
            return job

        def run_deferred(context: StepContext) -> Any:
            with suppress(InputError):  # The UMAPs report this error.
                columns.get_column(context, columns.CLUSTER)
            return job(context)

        return run_deferred

    def defer_while_editing(
        self, job: Callable[[StepContext], Any]
    ) -> Callable[[StepContext], Any]:
        """Make a secondary `job` on many cells wait, and cancel it if another edit follows.

        It would otherwise compete for the GIL with the views that follow a slider.
        """
        if len(self._history.current.workspace.cells) <= _MAX_CELLS_WITHOUT_DEBOUNCE:
            return job

        def run_deferred(context: StepContext) -> Any:
            time.sleep(_DEBOUNCE_SECONDS)
            if self._get_config() != context.config:
                raise Cancelled
            return job(context)

        return run_deferred

    def run_once(
        self, label: str, job: Callable[[Observer], Any], on_result: Callable[[Any], object]
    ) -> None:
        """Run a one-off job, and report a failure or cancellation to the user."""
        if (slot := next((slot for slot in self._one_off_slots if not slot.task), None)) is None:
            self._one_off_slots.append(slot := JobSlot(self._runner, "export"))
            slot.failed.connect(self._notifications.failed)
            slot.cancelled.connect(lambda: self._report_cancellation(slot))
            slot.succeeded.connect(lambda outcome: outcome[0](outcome[1]))
        slot.submit(lambda observer: (on_result, job(observer)), label)

    def export_file(self, path: Path, write: Callable[[StepContext, Path], object]) -> None:
        """Write `path` atomically in the background, unless it is a file of the project."""
        project = self._history.current
        protected_paths = project.get_protected_paths()

        def write_file(observer: Observer) -> str:
            collector = _MessageCollector(observer)
            with write_atomically(path, protected_paths) as temporary_path:
                write(project.create_context(collector), temporary_path)
            notes = " ".join(collector.messages)
            return f"Saved {path}. {notes}" if notes else f"Saved {path}"

        self.run_once(f"Writing {path.name}", write_file, self._notifications.announced.emit)

    def _report_cancellation(self, slot: JobSlot) -> None:
        message = f"{slot.last_label} was stopped before it was done. No file has changed."
        self._notifications.failed.emit(Failure.from_exception(InputError(message)))
