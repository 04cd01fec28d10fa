"""The base class of every widget that shows a result computed in the background."""

from collections.abc import Callable
from typing import cast

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLayout, QSizePolicy, QWidget

from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.factories import (
    create_column,
    create_label,
    create_row,
    set_role,
    wrap_layout,
)
from moc_gui.qt.controls.stale_overlay import StaleOverlay
from moc_gui.qt.jobs.runner import Failure, JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.errors import DataMissingError, InputError, NotApplicableError

_WORKING_MESSAGE = "Working…"


class AsyncView[T](QWidget):
    """A view that recomputes its result in the background when the configuration changes.

    Subclasses override `create_job` and `show_result`, and call `set_layouts` once. They call
    `invalidate` when any other input of `create_job` changes.

    ::

        invalidate ─▶ create_job, once visible ─▶ slot ─┬─▶ succeeded: show_result(result)
            │                                           ├─▶ failed: show_message(message)
            ▼                                           └─▶ cancelled: the overlay remains
        the overlay dims and disables the stale content
    """

    shows_partial_results = False
    """Opt-in, because any step that the job calls may emit partial results of another type."""
    follows_config = True
    """Whether an edit cancels invalidated steps. False for jobs that use other configurations."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state, self.result = state, cast(T | None, None)
        self.content, self.message_label = QWidget(self), create_label(role="muted", wrap=True)
        self.message_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.message_label.setMargin(12)
        self.message_label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.message_label.hide()
        self.overlay = StaleOverlay(self.content)
        self.slot = JobSlot(state.runner)
        self.slot.succeeded.connect(self._on_job_result)
        if self.shows_partial_results:
            self.slot.progressed.connect(self._on_job_result)
        self.slot.failed.connect(self._on_job_failed)
        self.slot.cancelled.connect(self._on_job_cancelled)
        self._needs_new_job = True
        self.is_stale = False
        """Whether the content predates the last change. It remains true after cancellation."""
        # A zero-interval timer coalesces many invalidations into one job.
        self._submit_timer = QTimer(self, singleShot=True, interval=0)
        self._submit_timer.timeout.connect(self._update_if_visible)
        state.opened.connect(self._reset_view)
        state.changed.connect(self.invalidate)

    def create_job(self) -> Callable[[StepContext], T] | str:
        """Return the function to run in the background, or a message to show instead."""
        raise NotImplementedError

    def show_result(self, result: T) -> None:
        """Display the job's `result`. This is called in the GUI thread."""
        raise NotImplementedError

    def set_layouts(self, content: QLayout, header: QLayout | None = None) -> None:
        """Set the layouts. Unlike `content`, `header` is never hidden by a message or dimmed."""
        self.content.setLayout(content)
        layout = create_column(*([header] if header else []))
        layout.addWidget(self.content, 1)
        layout.addWidget(self.message_label, 1)
        self.setLayout(layout)

    def wrap_result_controls(self, *controls: QWidget) -> QWidget:
        """Return a row of header `controls` that is disabled while the overlay is shown."""
        self.overlay.covered_widgets.append(container := wrap_layout(create_row(*controls)))
        return container

    def invalidate(self) -> None:
        """Mark the result as stale, and schedule a new job for when the view is visible."""
        self._needs_new_job = self.is_stale = True
        if self.result is not None:
            self.overlay.schedule_show()
        self._submit_timer.start()

    def show_message(self, text: str, role: str = "muted") -> None:
        """Discard the result, and show `text` instead of the content."""
        self.result = None
        self.message_label.setText(text)
        set_role(self.message_label, role)
        self.overlay.dismiss()
        self.content.hide()
        self.message_label.show()

    def show_content(self, result: T) -> None:
        """Store `result`, and show the content instead of the message."""
        self.result = result
        self.message_label.hide()
        self.content.show()

    def showEvent(self, event: QShowEvent) -> None:
        self._submit_timer.start()

    def _update_if_visible(self) -> None:
        if self.isVisible():
            self.update_if_stale()

    def update_if_stale(self) -> None:
        """Submit a job if the view was invalidated, even while it is hidden, as reports require."""
        if not (self._needs_new_job and self.state.has_data):
            return
        self._needs_new_job, job = False, self.create_job()
        if isinstance(job, str):
            self.slot.cancel()
            self.show_message(job)
        else:
            if self.result is None:
                self.show_message(_WORKING_MESSAGE)
            self.state.jobs.submit(self.slot, job, follow=self.follows_config)

    def _reset_view(self) -> None:
        self.show_message("")

    def _on_job_cancelled(self) -> None:
        if self._needs_new_job:
            return  # A newer configuration cancelled the job, not the user.
        if self.result is None and self.message_label.text() == _WORKING_MESSAGE:
            self.show_message("Stopped. Press Run to continue.")
        elif self.result is not None and self.is_stale:
            self.overlay.show_with_action("Out of date", "Update", self.state.changed.emit)

    def _on_job_result(self, result: T) -> None:
        if self._needs_new_job:
            return  # The result was invalidated while the job was running.
        self.is_stale = False
        self.overlay.dismiss()
        self.show_content(result)
        self.show_result(result)

    def _on_job_failed(self, failure: Failure) -> None:
        if self._needs_new_job:
            return
        if isinstance(failure.error, DataMissingError):
            self.show_message("This needs the project's counts, which have not been found.")
        else:
            self.show_message(
                failure.message,
                "muted" if isinstance(failure.error, NotApplicableError) else "error",
            )
        if isinstance(failure.error, DataMissingError) or not isinstance(failure.error, InputError):
            self.state.notifications.failed.emit(failure)
