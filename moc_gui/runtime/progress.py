"""Progress reporting and cooperative cancellation, through a context-local callback."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import batched

type ProgressCallback = Callable[[float | None], None]
"""Receives the completed fraction from 0 to 1, or None if it is unknown."""

_ITEMS_PER_REPORT = 2000
_current_callback: ContextVar[ProgressCallback | None] = ContextVar(
    "progress_callback", default=None
)


class Cancelled(BaseException):
    """Unwinds a cancelled computation. Like `KeyboardInterrupt`, it is not an `Exception`."""


def report_progress(fraction: float | None = None) -> None:
    """Pass the completed `fraction`, if known, to the callback, which may raise `Cancelled`."""
    if callback := _current_callback.get():
        callback(fraction)


def track_progress[T](items: Sequence[T]) -> Iterator[T]:
    """Yield `items`, and report the completed fraction before each one."""
    for index, item in enumerate(items):
        report_progress(index / len(items))
        yield item


def iter_cancellable[T](items: Iterable[T]) -> Iterator[T]:
    """Yield many cheap `items`, such as names, with a progress report between batches of them."""
    for batch in batched(items, _ITEMS_PER_REPORT, strict=False):
        report_progress()
        yield from batch


@contextmanager
def progress_callback(callback: ProgressCallback) -> Iterator[None]:
    """Send the progress reports inside the `with` block to `callback`."""
    token = _current_callback.set(callback)
    try:
        yield
    finally:
        _current_callback.reset(token)


@contextmanager
def suppress_progress() -> Iterator[None]:
    """Discard the fractions that an inner loop reports, but keep the loop cancellable."""
    outer_callback = _current_callback.get()
    with progress_callback(lambda _: outer_callback(None) if outer_callback else None):
        yield


@contextmanager
def progress_range(start: float, end: float) -> Iterator[None]:
    """Map an inner loop's progress linearly onto the outer interval from `start` to `end`."""
    outer_callback = _current_callback.get() or (lambda _: None)
    with progress_callback(
        lambda fraction: outer_callback(
            None if fraction is None else start + fraction * (end - start)
        )
    ):
        yield
