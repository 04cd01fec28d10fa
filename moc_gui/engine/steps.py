"""Lazily computed, cached steps with automatic dependency tracking.

A step is a pure function of a `StepContext`. The context records each setting that the step reads,
directly or through other steps, and those settings form the cache key. A change therefore
recomputes exactly the steps that depend on it, with no dependency lists to maintain.
"""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Concatenate, cast

from moc_gui.data import format_display_name
from moc_gui.engine.cache import CacheEntry, matches_config
from moc_gui.engine.workspace import NotComputedError, StepContext
from moc_gui.runtime.parallel import single_threaded_blas
from moc_gui.runtime.progress import Cancelled, progress_callback, report_progress


class Step[**P, T]:
    """A function that is memoised on its positional arguments and the settings that it reads."""

    _registered_names: ClassVar[set[str]] = set()

    def __init__(self, function: Callable[Concatenate[StepContext, P], T], label: str) -> None:
        self.function, self.label, self.name = function, label, function.__name__
        self.__doc__ = function.__doc__
        if self.name in Step._registered_names:  # Their cache keys would collide.
            raise ValueError(f"There is already a step named “{self.name}”.")
        Step._registered_names.add(self.name)

    def __call__(self, context: StepContext, /, *args: P.args, **kwargs: P.kwargs) -> T:
        assert not kwargs, "Step arguments must be positional, as they are part of the cache key."
        if (entry := self._find_entry(context, args)) is None:
            if not context.allow_compute:
                raise NotComputedError
            entry = self._compute_entry(context.fork(use_stored=False), args)
        context.dependencies.update(entry.dependencies)
        return entry.value

    def peek(self, context: StepContext, *args: Hashable) -> T | None:
        """Return the cached result for `args`, or None. Nothing is computed."""
        entry = self._find_entry(context, args)
        return entry.value if entry else None

    def _find_entry(self, context: StepContext, args: tuple[Any, ...]) -> CacheEntry | None:
        return context.workspace.cache.find((self.name, args), context.config)

    def _compute_entry(self, context: StepContext, args: tuple[Any, ...]) -> CacheEntry:
        workspace, observer, subject = context.workspace, context.observer, _get_subject_name(args)
        label = self.label.format(modality=format_display_name(subject))

        def on_progress(fraction: float | None) -> None:
            latest_config = observer.get_latest_config()
            if latest_config is not None and not matches_config(
                dict(context.dependencies), latest_config
            ):
                raise Cancelled
            observer.on_progress(label, fraction)

        with (
            progress_callback(on_progress),
            workspace.lock_call((self.name, args)),
            single_threaded_blas(),
        ):
            if entry := self._find_entry(context, args):  # Another thread computed it meanwhile.
                return entry
            report_progress()
            with workspace.timer.measure(f"{subject}_{self.name}".lstrip("_")):
                value = cast(Callable[..., T], self.function)(context, *args)
            return workspace.cache.store(
                (self.name, args), context.dependencies, value, context.config
            )


def _get_subject_name(args: tuple[Any, ...]) -> str:
    """Return the step's first argument if it is a string, such as `rna`, or else its `name`."""
    first_argument = args[0] if args else ""
    return (
        first_argument if isinstance(first_argument, str) else getattr(first_argument, "name", "")
    )


class _InnerStep[**P, T](Step[P, T]):
    def __call__(self, context: StepContext, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (entry := self._find_entry(context, args)) is None:
            child_context = context.fork(use_stored=False)
            value = self.function(child_context, *args, **kwargs)
            entry = context.workspace.cache.store(
                (self.name, args), child_context.dependencies, value, context.config
            )
        context.dependencies.update(entry.dependencies)
        return entry.value


def inner_step[**P, T](function: Callable[Concatenate[StepContext, P], T]) -> Step[P, T]:
    """Make `function` a cached sub-step, which the calling step may run in parallel threads.

    Progress reporting and timing are left to the calling step.
    """
    return _InnerStep(function, "")


def step[**P, T](label: str) -> Callable[[Callable[Concatenate[StepContext, P], T]], Step[P, T]]:
    """Return a decorator that makes a function a cached `Step`.

    Parameters
    ----------
    label
        The progress message. `{modality}` is replaced by the name of the step's first argument
        after the context.
    """
    return lambda function: Step(function, label)
