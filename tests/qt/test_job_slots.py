"""`JobSlot` and `AsyncView` discard stale and cancelled results."""

import threading
from types import SimpleNamespace

import pytest
from PySide6.QtWidgets import QPushButton

from moc_gui.analysis import columns
from moc_gui.engine.workspace import Workspace
from moc_gui.project.project import Project
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.progress import report_progress


@pytest.fixture
def state(small_dataset):
    state = AppState()
    state.open_project(Project(Workspace.from_dataset(small_dataset)))
    yield state
    state.runner.close()


def record_events(slot):
    events = []
    slot.succeeded.connect(lambda value: events.append(value))
    slot.progressed.connect(lambda value: events.append(f"partial {value}"))
    slot.cancelled.connect(lambda: events.append("stopped"))
    return events


@pytest.mark.parametrize("outcome", ["newer", "stopped"])
def test_replaced_or_cancelled_job_emits_no_result(state, qtbot, outcome):
    slot, release = JobSlot(state.runner), threading.Event()
    events = record_events(slot)
    slot.submit(lambda observer: release.wait() and (observer.on_partial_result("old") or "old"))
    slot.submit(lambda _: "newer") if outcome == "newer" else slot.cancel()
    release.set()
    qtbot.waitUntil(lambda: slot.task is None)
    assert events == [outcome]


def test_runner_close_waits_for_uncancellable_job(state):
    slot, started, completed = JobSlot(state.runner), threading.Event(), []
    slot.submit(lambda _: started.set() or threading.Event().wait(0.2) or completed.append(True))
    started.wait()
    state.runner.close()
    assert completed


class BlockingView(AsyncView):
    """A view whose job blocks until `release` is set, then returns 100 // (k - 1)."""

    def __init__(self, state):
        super().__init__(state)
        self.shown_results, self.release = [], threading.Event()
        self.content_button, self.control_button = QPushButton(), QPushButton()
        self.set_layouts(
            create_row(self.content_button),
            create_row(self.wrap_result_controls(self.control_button)),
        )

    def create_job(self):
        return lambda context: self.release.wait() and 100 // (context.params.k - 1)

    def show_result(self, result):
        self.shown_results.append(result)


@pytest.fixture
def view(state, qtbot):
    qtbot.addWidget(view := BlockingView(state))
    view.show()
    qtbot.waitUntil(lambda: view.slot.task is not None)
    yield view
    view.release.set()


@pytest.mark.parametrize("first_k", [50, 1], ids=["result", "failure"])
def test_outcome_for_previous_config_is_discarded(state, view, qtbot, first_k):
    failures = []
    state.notifications.failed.connect(failures.append)
    state.set_params("", k=first_k)
    qtbot.wait(10)
    view.hide()  # A hidden view submits no job, so the running one is not replaced.
    state.set_params("", k=11)
    view.release.set()
    qtbot.waitUntil(lambda: view.slot.task is None)
    assert (view.shown_results, failures, view.is_stale) == ([], [], True)
    view.show()
    qtbot.waitUntil(lambda: view.shown_results == [10])


def test_stale_view_shows_overlay_and_disables_controls(state, view, qtbot):
    def is_enabled():
        assert (
            view.content_button.isEnabled()
            == view.control_button.isEnabled()
            != view.overlay.isVisible()
        )
        return view.content_button.isEnabled()

    view.release.set()
    qtbot.waitUntil(lambda: view.shown_results == [2])
    view.release.clear()
    state.set_params("", k=11)
    qtbot.waitUntil(lambda: not is_enabled())
    state.runner.cancel_foreground_jobs()
    view.release.set()
    qtbot.waitUntil(lambda: view.overlay.message_label.text() == "Out of date")
    assert not is_enabled()
    view.overlay.findChild(QPushButton).click()
    qtbot.waitUntil(is_enabled)
    assert view.shown_results == [2, 10]


def test_deferred_job_runs_after_clustering_on_large_data(ui, monkeypatch):
    monkeypatch.setattr("moc_gui.qt.state.job_dispatcher._MAX_CELLS_WITHOUT_DEFERRAL", 0)
    state = ui.window.state
    job = state.jobs.defer_after_clusters(
        lambda context: columns.peek_column(context, columns.CLUSTER)
    )
    assert job(state.context.with_params(k=7)) is not None


@pytest.mark.parametrize(("delay", "expected_pause"), [(0.01, 0), (0.1, 0.2), (0.4, 0)])
def test_worker_pauses_while_event_loop_is_late(state, monkeypatch, delay, expected_pause):
    clock = [0.0]
    fake_time = SimpleNamespace(monotonic=lambda: sum(clock), sleep=clock.append)
    monkeypatch.setattr("moc_gui.qt.jobs.heartbeat.time", fake_time)
    slot, release = JobSlot(state.runner), threading.Event()
    slot.submit(lambda _: release.wait() and report_progress())
    clock.append(delay)
    release.set()
    slot.task.wait()
    assert sum(clock) - delay == pytest.approx(expected_pause, abs=0.01)
