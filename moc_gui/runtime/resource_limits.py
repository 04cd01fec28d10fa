"""The CPU and memory limits of this process, including those of containers and cluster jobs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil
from joblib import cpu_count

from moc_gui.runtime.errors import InputError


def _iter_thread_limits() -> Iterator[int]:
    for name in ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS"):
        with suppress(ValueError):  # OpenMP allows a list, with one number for each nested level.
            yield max(1, int(os.environ.get(name, "").partition(",")[0]))


CPU_COUNT = min(8, cpu_count(), *_iter_thread_limits())
"""The number of worker threads.

joblib respects CPU affinity and quotas. Beyond 8 threads, the kernels are memory-bound.
"""

MEMORY_LIMIT_VARIABLE = "MOC_GUI_MEMORY_GB"

_CGROUP_ROOT, _PROCESS_CGROUP_FILE = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_CGROUP_MEMORY_NAMES = {
    "": (("memory.max", "memory.high"), "anon"),
    "memory": (("memory.limit_in_bytes",), "total_rss"),
}
"""The limit files and the `memory.stat` usage key, by controller, for cgroups v2 and v1."""


def get_total_memory() -> int:
    """Return the smallest of physical memory and all memory limits, in bytes."""
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _iter_memory_limits())])


def get_free_memory() -> int:
    """Return the number of bytes that this process can still allocate.

    Other processes in the same cgroup, such as workers, count towards its limit.
    """
    process_rss = psutil.Process().memory_info().rss
    remaining_bytes = (
        limit - (used_bytes or process_rss) for limit, used_bytes in _iter_memory_limits()
    )
    return max(0, min([psutil.virtual_memory().available, *remaining_bytes]))


def check_free_memory(required_bytes: int) -> None:
    """Raise `InputError` if an allocation of `required_bytes` would exceed the free memory."""
    if required_bytes > (free_bytes := get_free_memory()):
        raise _build_memory_error(
            required_bytes, f"{_format_bytes(free_bytes)} are free. Close other programs"
        )


def check_total_memory(required_bytes: int) -> None:
    """Raise `InputError` if `required_bytes` exceeds the total memory.

    Use it for a peak requirement, part of which this process may have allocated already.
    """
    if required_bytes > (total_bytes := get_total_memory()):
        raise _build_memory_error(
            required_bytes, f"there are only {_format_bytes(total_bytes)}. Select fewer cells"
        )


def _build_memory_error(required_bytes: int, advice: str) -> InputError:
    variable_hint = f", raise {MEMORY_LIMIT_VARIABLE}" * bool(os.environ.get(MEMORY_LIMIT_VARIABLE))
    return InputError(
        f"The analysis needs about {_format_bytes(required_bytes)} of memory, and "
        f"{advice}{variable_hint}, or run “moc-cli cluster --project” on a larger machine and open "
        "the project here."
    )


def _format_bytes(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:.1f} GB" if n_bytes >= 1e8 else f"{n_bytes / 1e6:.1f} MB"


def _iter_memory_limits() -> Iterator[tuple[int, int]]:
    """Yield each memory limit and the usage under it, in bytes. An unknown usage is 0.

    The user can set a limit in `MOC_GUI_MEMORY_GB`. Docker and Slurm set theirs through cgroups.
    """
    if configured_limit := os.environ.get(MEMORY_LIMIT_VARIABLE):
        yield _parse_gigabytes(configured_limit), 0
    if not _PROCESS_CGROUP_FILE.exists():
        return
    for line in _PROCESS_CGROUP_FILE.read_text().splitlines():
        _, controller, cgroup = line.split(":", 2)
        if controller in _CGROUP_MEMORY_NAMES:
            limit_files, stat_key = _CGROUP_MEMORY_NAMES[controller]
            path = Path(cgroup.lstrip("/"))
            directories = (_CGROUP_ROOT / controller / level for level in (path, *path.parents))
            for directory, limit_file in product(directories, limit_files):
                # Without a limit, the file is absent or contains "max".
                with suppress(OSError, ValueError):
                    yield (
                        int((directory / limit_file).read_text()),
                        _read_cgroup_usage(directory, stat_key),
                    )


def _parse_gigabytes(gigabytes: str) -> int:
    with suppress(ValueError, OverflowError):
        if (n_bytes := int(float(gigabytes) * 1e9)) > 0:
            return n_bytes
    raise InputError(
        f"{MEMORY_LIMIT_VARIABLE} must be a number of gigabytes above 0, not “{gigabytes}”."
    )


def _read_cgroup_usage(cgroup_directory: Path, stat_key: str) -> int:
    """Return the bytes in use, excluding the reclaimable page cache, or 0 if unknown."""
    with suppress(OSError, ValueError):
        tokens = (cgroup_directory / "memory.stat").read_text().split()
        return int(tokens[tokens.index(stat_key) + 1])
    return 0
