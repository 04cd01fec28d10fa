"""glibc malloc tuning, so that freed memory does not accumulate over many recomputations."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def limit_malloc_arenas() -> None:
    """Use a single malloc arena for all threads. Does nothing without glibc.

    By default threads get separate arenas, so memory that one job frees is unavailable to the next.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """Return free heap pages, left by evicted results and temporary arrays, to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
