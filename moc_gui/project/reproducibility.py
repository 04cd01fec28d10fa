"""Checks whether this code, on this machine, reproduces a project's stored labellings."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from moc_gui.data import Labels
from moc_gui.engine.results import Result
from moc_gui.engine.workspace import StepContext, StoredResult
from moc_gui.runtime.errors import DataMissingError, InputError

_LIBRARIES = (
    "moc-gui", "numpy", "scipy", "numba", "scikit-learn", "umap-learn", "scanpy", "anndata"
)  # fmt: skip


@cache
def get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


@cache
def compute_code_hash() -> str:
    """Hash what determines the results: the source code, library versions, OS and CPU model."""
    hasher = hashlib.sha256(
        f"{get_library_versions()} {platform.system()} {get_host_cpu_name()}".encode()
    )
    for module in sorted(Path(__file__).parents[1].rglob("*.py")):
        hasher.update(module.read_bytes())
    return hasher.hexdigest()[:16]


def find_irreproducible_labellings(context: StepContext) -> list[str]:
    """Recompute the unchecked stored labellings, and return the names of all that differ."""
    stored_results = context.workspace.stored_results
    labellings = [stored for stored in stored_results if isinstance(stored.value, Labels)]
    for stored in labellings:
        if stored.reproducible is None:
            stored.reproducible = _is_reproducible(context, stored)
    if all(stored.reproducible for stored in labellings):
        # Evidence and coordinates count as reproducible if all labellings are.
        for stored in stored_results:
            stored.reproducible = True
    return list(dict.fromkeys(stored.name for stored in labellings if not stored.reproducible))


def _is_reproducible(context: StepContext, stored: StoredResult) -> bool:
    if (result := Result.registry.get(stored.name)) is None:
        return False
    try:
        config = context.config.with_settings(stored.dependencies)
        recomputed = result(context.fork(config=config, use_stored=False))
    except DataMissingError:
        raise
    except InputError:
        return False
    return not recomputed.flag_differences(stored.value).any()
