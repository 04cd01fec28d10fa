"""A loader for umap-learn's optimiser that compiles only the kernels that a layout calls.

`import umap` compiles every optimiser and a neighbour search, which takes 45 s after installation,
against 5 s here. This module executes a private, unmodified copy of `umap.layouts` and intercepts
its imports. A regular `import umap` elsewhere is unaffected.
"""

import builtins
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numba

from moc_gui.runtime.precompilation import wait_for_precompilation
from moc_gui.runtime.progress import track_progress

_PRIVATE_PREFIX = "moc_gui_umap_"
_STUBBED_PACKAGES = {"umap", "sklearn", "pynndescent"}
"""Packages that are slow to import, of which the layout calls only `umap.utils`."""
_load_lock = threading.Lock()


def load_umap_module(name: str) -> ModuleType:
    """Return the private copy of the umap-learn module `name`, such as `layouts`."""
    wait_for_precompilation()
    with _load_lock:
        return _load_module(name)


@cache
def _load_module(name: str) -> ModuleType:
    package = find_spec("umap")
    assert package and package.origin
    spec = spec_from_file_location(
        _PRIVATE_PREFIX + name, Path(package.origin).with_name(f"{name}.py")
    )
    assert spec and spec.loader
    # numba resolves a cached kernel's module by name, in `sys.modules`.
    module = sys.modules[spec.name] = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_module}
    spec.loader.exec_module(module)
    return module


def _import_module(name: str, *args: Any) -> ModuleType:
    """Implement `__import__` for the private copies."""
    if name == "umap.utils":
        return _load_module("utils")
    if name == "numba":
        return _create_module(vars(numba) | {"njit": _njit, "get_num_threads": lambda: 1})
    if name == "tqdm.auto":  # The epoch loop reports progress, and so can be cancelled.
        return _create_module({"tqdm": lambda epochs, **_: track_progress(epochs)})
    if name.partition(".")[0] in _STUBBED_PACKAGES:
        return _StubModule(name)
    return builtins.__import__(name, *args)


def _njit(target: Any = None, parallel: bool = False, **options: Any) -> Callable[..., Any]:
    """Replace `numba.njit` to compile like `parallel.kernel`: serial, cached, without the GIL.

    `target` is the function to decorate, or its signature. A signature triggers eager compilation,
    so it is discarded for the `parallel` kernels, which are the large ones.
    """

    def decorate(function: Any, signature: Any = None) -> Any:
        # numba names cache files by `__qualname__`; they must not collide with umap-learn's.
        function.__qualname__ = _PRIVATE_PREFIX + function.__name__
        return numba.njit(signature, **options | {"nogil": True, "cache": True})(function)

    if isinstance(target, FunctionType):
        return decorate(target)
    return partial(decorate, signature=None if parallel else target)


def _create_module(contents: dict[str, Any]) -> ModuleType:
    module = ModuleType(_PRIVATE_PREFIX)
    vars(module).update(contents)
    return module


class _StubModule(ModuleType):
    """A module whose every attribute is the module itself."""

    def __getattr__(self, name: str) -> _StubModule:
        return self
