"""Compilation of kernels in a second process, at the first launch after an installation.

numba compiles one kernel at a time in a process, while it holds the GIL. A second process can use
another core, and hands its results over through numba's cache on disk.
"""

import atexit
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numba

from moc_gui.runtime.parallel import kernel
from moc_gui.runtime.progress import report_progress
from moc_gui.runtime.resource_limits import CPU_COUNT

_POLL_SECONDS = 0.05
_processes: list[subprocess.Popen[bytes]] = []


def start_precompilation(module_name: str) -> None:
    """Run the module `module_name` in a new process, once for each installation and numba cache."""
    cache_directory = Path(kernel(wait_for_precompilation).stats.cache_path)  # type: ignore[attr-defined]
    installation = f"{numba.__version__}-{Path(__file__).stat().st_mtime_ns}"
    marker = cache_directory / f"precompiled-{installation}"
    if CPU_COUNT == 1 or marker.exists():
        return
    with suppress(OSError):  # Without the process, each kernel is compiled on first use.
        marker.touch()
        command, silent = [sys.executable, "-m", module_name], subprocess.DEVNULL
        environment = os.environ | {"PYTHONSAFEPATH": "1"}  # No imports from the current directory.
        process = subprocess.Popen(command, stdout=silent, stderr=silent, env=environment)
        _processes.append(process)
        atexit.register(process.wait)
        atexit.register(process.kill)  # Exit handlers run in reverse order.


def wait_for_precompilation() -> None:
    """Block until the process has ended, which is sooner than compiling its kernels again."""
    for process in _processes:
        while process.poll() is None:
            report_progress()
            time.sleep(_POLL_SECONDS)
