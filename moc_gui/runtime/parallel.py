"""Thread-based parallelism around numba kernels that release the GIL.

numba's `parallel=True` compiles slowly, cannot be cancelled, and aborts the process when two
threads enter its `workqueue` layer. Work is partitioned by size, never by core count, so that
floating-point sums are identical on every machine.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from typing import Any, cast

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from moc_gui.runtime.progress import report_progress, suppress_progress, track_progress
from moc_gui.runtime.resource_limits import CPU_COUNT
from moc_gui.runtime.temporary_directory import ManagedTemporaryDirectory

_KERNEL_OPTIONS = {"nogil": True, "cache": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_is_nested = ContextVar("nested", default=False)
_active_futures: set[Future[Any]] = set()
"""The unfinished tasks of all `parallel_imap` calls in the process, which share the cores."""


def _create_fallback_cache_directory() -> ManagedTemporaryDirectory | None:
    """Point numba's cache at a temporary directory if no default location is writable.

    With `cache=True`, numba refuses to compile if both the installation and the home directory are
    read-only.
    """
    try:
        numba.njit(cache=True)(_create_fallback_cache_directory)
    except RuntimeError:
        directory = ManagedTemporaryDirectory()
        os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = str(directory.path)
        return directory
    return None


_fallback_cache_directory = _create_fallback_cache_directory()


def kernel[F: Callable[..., Any]](function: F) -> F:
    """JIT-compile `function` with numba, cached on disk and with the GIL released."""
    return cast(F, numba.njit(**_KERNEL_OPTIONS)(function))


def inner_kernel[F: Callable[..., Any]](function: F) -> F:
    """JIT-compile `function` like `kernel`, without reference counting. It must not allocate."""
    return cast(F, numba.njit(**_KERNEL_OPTIONS, _nrt=False)(function))


def split_range(length: int, max_size: int) -> list[tuple[int, int]]:
    """Split `range(length)` into near-equal (start, stop) chunks of at most `max_size` items."""
    length = int(length)  # A NumPy int32 would overflow below.
    chunk_count = max(1, -(-length // max(1, int(max_size))))
    return list(pairwise(length * index // chunk_count for index in range(chunk_count + 1)))


def split_by_weight(weights: np.ndarray[Any, Any], max_weight: int) -> list[slice]:
    """Split a sequence into contiguous slices of approximately equal total `weights`.

    A slice exceeds `max_weight` by at most the weight of one item.
    """
    cumulative_weights = np.cumsum(weights, dtype=np.int64)
    if not len(cumulative_weights) or cumulative_weights[-1] <= max_weight:
        return [slice(0, len(cumulative_weights))]
    boundaries = np.searchsorted(
        cumulative_weights,
        [start for start, _ in split_range(cumulative_weights[-1], max_weight)[1:]],
        side="right",
    )
    return [
        slice(*span)
        for span in pairwise(np.unique([0, *boundaries, len(cumulative_weights)]).tolist())
    ]


def parallel_imap[T, R](
    function: Callable[[T], R], items: Iterable[T], prefetch: int = 2
) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, in order, computed on the free cores.

    At most `prefetch` items per core are submitted ahead of the consumer. Nested calls run
    serially.
    """
    item_list = list(items)
    if _is_nested.get() or len(item_list) < 2:
        yield from map(function, track_progress(item_list))
        return

    def run_task(item: T) -> R:
        _is_nested.set(True)
        with suppress_progress():
            report_progress()
            return function(item)

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        futures: deque[Future[R]] = deque()
        for item in track_progress(item_list):
            _wait_for_free_core(futures)
            futures.append(future := pool.submit(copy_context().run, run_task, item))
            _active_futures.add(future)
            future.add_done_callback(_active_futures.discard)
            if len(futures) > prefetch * CPU_COUNT:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


def run_serially[R](function: Callable[[], R]) -> R:
    """Call `function` with `parallel_map` and `parallel_imap` restricted to the calling thread.

    Use it in the tasks of an external executor, which has already allocated the cores.
    """
    context = copy_context()
    context.run(_is_nested.set, True)
    return context.run(function)


def _wait_for_free_core(caller_futures: Iterable[Future[Any]]) -> None:
    """Block until a core is free, or until all of `caller_futures` are done.

    Every caller may therefore always run one task, which prevents starvation and deadlock.
    """
    while pending := [future for future in caller_futures if not future.done()]:
        active_count = sum(not future.done() for future in _active_futures.copy())
        # A sole caller is limited by the size of its thread pool instead.
        if active_count < CPU_COUNT or active_count <= len(pending):
            return
        wait(pending, return_when=FIRST_COMPLETED)


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `function(item)` for each of `items`, in order, computed on the free cores."""
    return list(parallel_imap(function, items))


@contextmanager
def run_in_background(function: Callable[[], object]) -> Iterator[None]:
    """Run `function` in another thread during the `with` block, and wait for it on exit.

    Unlike the tasks of `parallel_map`, both `function` and the block may use the free cores.
    """
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(copy_context().run, function)
        yield
        future.result()


_get_threadpool_controller = cache(ThreadpoolController)
_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_reference_count = 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread, because idle BLAS threads spin and starve the worker threads.

    The limit is process-wide, so it is reference-counted.
    """
    global _blas_reference_count
    with _blas_lock:
        if not _blas_reference_count:
            _blas_limit.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        _blas_reference_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_reference_count -= 1
            if not _blas_reference_count:
                _blas_limit.close()
