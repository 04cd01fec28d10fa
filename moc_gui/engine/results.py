"""The results that project files store, under names that are independent of the code."""

from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar, Final

from moc_gui.data import Labels
from moc_gui.engine.cache import matches_config
from moc_gui.engine.workspace import NotComputedError, StepContext, StoredResult
from moc_gui.runtime.errors import InputError


class Result[T]:
    """A value that is saved in the project, and reused while its dependencies match the config.

    Parameters
    ----------
    name
        The key in project files. Changing it requires a migration.
    compute
        A step, or a cheap function of steps. `project/schema.py` must support its return type.
    """

    registry: ClassVar[dict[str, Result[Any]]] = {}

    def __init__(self, name: str, compute: Callable[[StepContext], T]) -> None:
        if name in Result.registry:
            raise ValueError(f"There is already a result named “{name}”.")
        self.name = name
        self.compute: Final = compute
        Result.registry[name] = self

    def __call__(self, context: StepContext) -> T:
        if context.use_stored and (stored := self.find_stored(context)):
            context.dependencies.update(stored.dependencies)
            return stored.value
        return self.compute(context)

    def find_stored(self, context: StepContext) -> StoredResult | None:
        """Return the stored result whose dependencies match `context.config`, or None."""
        candidates = (
            stored for stored in context.workspace.stored_results if stored.name == self.name
        )
        return next(
            (
                stored
                for stored in candidates
                if matches_config(stored.dependencies, context.config)
            ),
            None,
        )

    def peek(self, context: StepContext) -> T | None:
        """Return the value if it is stored or cached, otherwise None. No step is computed."""
        try:
            return self(context.fork(allow_compute=False))
        except NotComputedError, InputError:
            return None

    def to_stored(self, context: StepContext) -> StoredResult | None:
        """Return the cached value for `context.config` as a `StoredResult`, or None if absent."""
        child_context = context.fork(allow_compute=False, use_stored=False)
        try:
            return StoredResult(
                self.name,
                self.compute(child_context),
                child_context.dependencies,
                reproducible=True,
            )
        except NotComputedError, InputError:
            return None


def result[T](name: str) -> Callable[[Callable[[StepContext], T]], Result[T]]:
    """Return a decorator that registers a step as the `Result` called `name`."""
    return lambda compute: Result(name, compute)


def get_preserved_labellings(context: StepContext) -> dict[str, Labels]:
    """Return the stored labellings that may not be reproducible, keyed as `NAME (saved)`.

    These either failed the reproducibility check, or are unchecked and belong to another config.
    """
    labellings, name_counts = {}, Counter[str]()
    for stored in context.workspace.stored_results:
        is_unverified = stored.reproducible is None and not matches_config(
            stored.dependencies, context.config
        )
        if isinstance(stored.value, Labels) and (is_unverified or stored.reproducible is False):
            name_counts[stored.name] += 1
            suffix = f" {name_counts[stored.name]}" if name_counts[stored.name] > 1 else ""
            labellings[f"{stored.name} (saved{suffix})"] = stored.value
    return labellings
