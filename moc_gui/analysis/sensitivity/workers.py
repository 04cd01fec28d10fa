"""Execution of analyses on any `concurrent.futures` executor, whose workers read the input files.

Each process holds one copy of the data for all its threads, and each job uses one core.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, wait
from functools import lru_cache
from weakref import WeakValueDictionary

from moc_gui.analysis.loading import get_fingerprint, open_source
from moc_gui.data import Source
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.workspace import StepContext, Workspace
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.parallel import run_serially
from moc_gui.runtime.progress import report_progress

_shared_workspaces: WeakValueDictionary[tuple[Source, int], Workspace] = WeakValueDictionary()
"""Workspaces by source and fingerprint, which workers in this process reuse without reloading."""
_workspace_lock = threading.Lock()


def map_on_executor[T](
    executor: Executor, job: Callable[[StepContext], T], contexts: list[StepContext]
) -> Iterator[T]:
    """Yield `job(context)` for each of `contexts` in order. They must share one workspace."""
    source, expected_fingerprint = (
        contexts[0].workspace.source,
        get_fingerprint(contexts[0].workspace),
    )
    _shared_workspaces[source, expected_fingerprint] = contexts[0].workspace
    futures = [
        executor.submit(_run_job, job, source, expected_fingerprint, context.config)
        for context in contexts
    ]
    try:
        for future in futures:
            while wait([future], timeout=0.1).not_done:
                report_progress()
            yield future.result()
    finally:
        for future in futures:
            future.cancel()


def _run_job[T](
    job: Callable[[StepContext], T],
    source: Source,
    expected_fingerprint: int,
    config: AnalysisConfig,
) -> T:
    with _workspace_lock:
        workspace = _shared_workspaces.get((source, expected_fingerprint)) or _load_workspace(
            source, expected_fingerprint
        )
    return run_serially(lambda: job(workspace.create_context(config)))


@lru_cache(maxsize=1)
def _load_workspace(source: Source, expected_fingerprint: int) -> Workspace:
    """Open and verify `source`. The cache keeps a worker's data and results between jobs."""
    workspace = open_source(source)
    if get_fingerprint(workspace) != expected_fingerprint:
        raise InputError(
            "A worker read different data from the same paths. Give all workers the same files."
        )
    return workspace
