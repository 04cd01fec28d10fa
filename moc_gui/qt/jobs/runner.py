"""Background jobs in QThreads, with progress reporting and cancellation."""

import time
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from PySide6.QtCore import QObject, QThread, QTimer, Signal

from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.workspace import Observer
from moc_gui.qt.jobs.heartbeat import Heartbeat
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.heap import trim_heap
from moc_gui.runtime.progress import Cancelled, progress_callback

type Job = Callable[[Observer], Any]
type JobCategory = Literal["view", "export", "background"]
"""How the Stop button and closing the window affect a slot's job.

===========  ===========================  ===================
Category     Stop                         Closing the window
===========  ===========================  ===================
view         cancels it                   cancels it
export       cancels it, with a message   waits for it
background   leaves it running            cancels it
===========  ===========================  ===================
"""

_STACK_BYTES = 16 << 20
"""The default QThread stack on macOS is 512 KB, which OpenBLAS overflows."""
_TRIM_HEAP_AFTER_SECONDS = 1


@dataclass(frozen=True)
class Failure:
    """An exception, with a `message` for the user and its formatted traceback in `details`."""

    error: BaseException
    message: str
    details: str

    @classmethod
    def from_exception(cls, error: BaseException) -> Failure:
        if isinstance(error, InputError):
            message = str(error)
        elif isinstance(error, MemoryError):
            message = "Out of memory. Close other programs, or analyse fewer cells."
        else:
            cause = str(error).partition("\n")[0][:150] or type(error).__name__
            message = f"Something went wrong inside moc-gui ({cause}). Your work is unchanged."
        details = "".join(traceback.format_exception(error))
        # Drop the traceback, whose frames would keep large arrays alive.
        return cls(error.with_traceback(None), message, details)


class Task(QThread):
    """A thread that runs one job, and stores its progress and its result or failure."""

    partial_result_ready = Signal(object)

    def __init__(
        self,
        job: Job,
        label: str,
        get_latest_config: Callable[[], AnalysisConfig | None],
        heartbeat: Heartbeat,
    ) -> None:
        super().__init__()
        self.setStackSize(_STACK_BYTES)
        self.job, self.label, self.get_latest_config = job, label, get_latest_config
        self.heartbeat = heartbeat
        self.progress: float | None = None
        """The completed fraction of the current step, or None if it is unknown."""
        self.cancel_requested = False
        self.result: list[Any] = []
        """The job's return value as the only item, or empty if the job has not returned."""
        self.failure: Failure | None = None

    def run(self) -> None:
        observer = _TaskObserver(self)
        label, start_time = self.label, time.monotonic()
        try:
            with progress_callback(lambda fraction: observer.on_progress(label, fraction)):
                self.result.append(self.job(observer))
        except Cancelled:
            pass
        except Exception as error:
            self.failure = Failure.from_exception(error)
        if time.monotonic() - start_time > _TRIM_HEAP_AFTER_SECONDS:
            trim_heap()


class _TaskObserver(Observer):
    def __init__(self, task: Task) -> None:
        self.task = task

    def on_progress(self, label: str, fraction: float | None) -> None:
        task = self.task
        task.heartbeat.yield_to_event_loop()
        if task.cancel_requested:
            raise Cancelled
        if fraction is not None or label != task.label:
            task.label, task.progress = label, fraction

    def on_partial_result(self, value: object) -> None:
        self.task.partial_result_ready.emit(value)

    def get_latest_config(self) -> AnalysisConfig | None:
        return self.task.get_latest_config()


class JobRunner(QObject):
    """The registry of all job slots, for showing their progress and cancelling them together."""

    activity_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.slots: list[JobSlot] = []
        self.is_closed = False
        self.heartbeat = Heartbeat(self)
        self.activity_changed.connect(
            lambda: self.heartbeat.set_active(any(slot.task for slot in self.slots))
        )
        self._callback_queue: deque[Callable[[], object]] = deque()
        self._queue_timer = QTimer(self, singleShot=True, interval=1)
        self._queue_timer.timeout.connect(self._run_next_callback)

    @property
    def foreground_tasks(self) -> list[Task]:
        """The running tasks that the user is waiting for."""
        return [slot.task for slot in self.slots if slot.task and slot.category != "background"]

    @property
    def is_exporting(self) -> bool:
        return any(slot.task and slot.category == "export" for slot in self.slots)

    def enqueue_callback(self, callback: Callable[[], object]) -> None:
        """Queue `callback` to run in its own iteration of the event loop.

        Many views finish at once, and drawing them one at a time keeps the GUI responsive.
        """
        self._callback_queue.append(callback)
        if not self._queue_timer.isActive():
            self._queue_timer.start()

    def _run_next_callback(self) -> None:
        callback = self._callback_queue.popleft()
        if self._callback_queue:
            self._queue_timer.start()
        callback()

    def cancel_foreground_jobs(self) -> None:
        for slot in self.slots:
            if slot.category != "background":
                slot.cancel()

    def close(self) -> None:
        """Cancel all jobs except exports, and block until every thread has finished."""
        self.is_closed = True
        for slot in self.slots:
            if slot.category != "export":
                slot.cancel()
        for slot in self.slots:
            if slot.task:
                slot.task.wait()


class JobSlot(QObject):
    """Run one job at a time. A new job replaces the pending one and supersedes the running one.

    ::

        submit ─▶ pending ─▶ running, in a QThread ─┬─▶ succeeded(result)
                                 │                  ├─▶ failed(Failure)
                                 ▼                  ├─▶ cancelled()
                          progressed(partial)       └─▶ no signal, if superseded

    All signals are emitted in the GUI thread. A superseded job keeps running while its steps are
    valid for the latest configuration, so that the next job finds their results cached.
    """

    succeeded = Signal(object)
    progressed = Signal(object)
    failed = Signal(object)
    cancelled = Signal()

    def __init__(self, runner: JobRunner, category: JobCategory = "view") -> None:
        super().__init__(runner)
        self.runner, self.category = runner, category
        self.task: Task | None = None
        self._pending_task: Task | None = None
        self.last_label = ""
        runner.slots.append(self)

    def submit(
        self,
        job: Job,
        label: str = "",
        get_latest_config: Callable[[], AnalysisConfig | None] = lambda: None,
    ) -> None:
        """Start `job`, or make it the pending job if another is running."""
        self._pending_task = Task(job, label, get_latest_config, self.runner.heartbeat)
        self.last_label = label
        if self.task is None:
            self._start_pending_task()

    def cancel(self) -> None:
        """Discard the pending job, and cancel the running one at its next progress report."""
        self._pending_task = None
        if self.task:
            self.task.cancel_requested = True

    def _start_pending_task(self) -> None:
        self.task, self._pending_task = None if self.runner.is_closed else self._pending_task, None
        if self.task:
            self.task.partial_result_ready.connect(self._forward_partial_result)
            self.task.finished.connect(self._enqueue_finish)
            self.task.start()
        self.runner.activity_changed.emit()

    def _forward_partial_result(self, value: object) -> None:
        if self.task and not (self._pending_task or self.task.cancel_requested):
            self.progressed.emit(value)

    def _enqueue_finish(self) -> None:
        self.runner.enqueue_callback(self._finish_task)

    def _finish_task(self) -> None:
        task, is_superseded = self.task, self._pending_task is not None
        assert task
        task.wait()
        if self.runner.is_closed:
            self.task = None
            return
        self._start_pending_task()
        if is_superseded:
            return
        if task.cancel_requested and self.category != "export":
            self.cancelled.emit()
        elif task.failure:
            self.failed.emit(task.failure)
        elif task.result:
            self.succeeded.emit(task.result[0])
        else:
            self.cancelled.emit()
