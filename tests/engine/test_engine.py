"""Invariants of steps, stored results and the threads that run them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.results import Result
from moc_gui.engine.step_timer import StepTimer
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import Observer, StoredResult, Workspace
from moc_gui.runtime import parallel
from moc_gui.runtime.progress import Cancelled, report_progress


@pytest.fixture
def workspace(small_dataset):
    return Workspace.from_dataset(small_dataset)


def test_duplicate_step_or_result_name_raises():
    def compute_rna_pca(context):
        return 0

    with pytest.raises(ValueError, match="already a step"):
        step("")(compute_rna_pca)
    with pytest.raises(ValueError, match="already a result"):
        Result("cluster", compute_rna_pca)


def test_concurrent_calls_compute_a_step_once(workspace):
    calls, barrier = [], threading.Barrier(4)

    @step("")
    def compute_slowly(context):
        calls.append(context)
        time.sleep(0.2)
        return object()

    def call_step(_):
        barrier.wait()
        return compute_slowly(workspace.create_context(AnalysisConfig()))

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(call_step, range(4)))) == len(calls) == 1


def test_step_is_cancelled_when_latest_config_changes_a_dependency(workspace):
    class EditingObserver(Observer):
        def __init__(self, **changes):
            self.get_latest_config = lambda: AnalysisConfig().with_params(**changes)

    @step("")
    def read_k(context):
        k = context.params.k
        report_progress()
        return k

    with pytest.raises(Cancelled):
        read_k(workspace.create_context(AnalysisConfig(), EditingObserver(k=7)))
    assert read_k(workspace.create_context(AnalysisConfig(), EditingObserver(mu=0.3))) == 50


def test_stored_result_is_used_only_for_matching_config_outside_steps(workspace, monkeypatch):
    monkeypatch.setattr(Result, "registry", {})
    get_answer = Result("answer", lambda context: f"computed with {context.params.k}")
    workspace.stored_results.append(StoredResult("answer", "stored", {"k": 50}))

    @step("")
    def read_answer(context):
        return get_answer(context)

    context = workspace.create_context(AnalysisConfig())
    assert get_answer(context) == get_answer(context.with_params(mu=0.3)) == "stored"
    assert get_answer(context.with_params(k=7)) == "computed with 7"
    assert read_answer(context) == "computed with 50"


def test_parallel_map_bounds_concurrency_across_callers(monkeypatch):
    monkeypatch.setattr(parallel, "CPU_COUNT", 4)
    active_threads, concurrency_samples = set(), []

    def run_task(_):
        active_threads.add(threading.get_ident())
        concurrency_samples.append(len(active_threads))
        time.sleep(0.01)
        active_threads.remove(threading.get_ident())

    parallel.parallel_map(run_task, range(30))
    assert max(concurrency_samples) == 4
    with ThreadPoolExecutor(6) as callers:
        list(callers.map(lambda _: parallel.parallel_map(run_task, range(30)), range(6)))
    assert max(concurrency_samples) <= 2 * 6


def test_timer_divides_elapsed_time_between_concurrent_steps(monkeypatch):
    clock, timer = iter([0, 2, 6, 7, 8, 10]), StepTimer()
    monkeypatch.setattr("moc_gui.engine.step_timer.time", Mock(perf_counter=lambda: next(clock)))

    def run_other_step():
        with timer.measure("other"):
            pass

    with timer.measure("outer"):
        with parallel.run_in_background(run_other_step):
            pass
        with timer.measure("inner"):
            pass
    assert timer.seconds == {"outer": 2 + 2 + 1 + 2, "other": 2, "inner": 1}
