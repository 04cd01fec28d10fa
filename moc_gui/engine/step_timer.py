"""Attribution of wall-clock time to steps."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class StepTimer:
    """Measures the exclusive time of each step, which omits the steps that it calls.

    Time is divided equally between concurrent steps, so `seconds` sums to the elapsed time.
    """

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._stacks: dict[int, list[str]] = {}
        self._last_time, self._lock = 0.0, threading.Lock()

    @contextmanager
    def measure(self, name: str) -> Iterator[None]:
        """Add the exclusive time of the `with` block to `seconds[name]`."""
        thread_id = threading.get_ident()
        with self._lock:
            self._record_elapsed()
            self._stacks.setdefault(thread_id, []).append(name)
        try:
            yield
        finally:
            with self._lock:
                self._record_elapsed()
                self._stacks[thread_id].pop()
                if not self._stacks[thread_id]:
                    del self._stacks[thread_id]

    def _record_elapsed(self) -> None:
        previous_time, self._last_time = self._last_time, time.perf_counter()
        for stack in self._stacks.values():
            self.seconds[stack[-1]] += (self._last_time - previous_time) / len(self._stacks)
