"""Priority for the GUI thread over the worker threads.

One repaint acquires the GIL hundreds of times, each time behind every busy worker. Thread
priorities do not affect the GIL, so the workers pause while the event loop is late.
"""

import time

from PySide6.QtCore import QObject, Qt, QTimer

_INTERVAL_MS = 10
_MIN_DELAY_SECONDS, _MAX_DELAY_SECONDS = 0.02, 0.3
"""Workers pause in this range of delays. Beyond it, the GUI thread may be waiting for them."""
_PAUSE_SECONDS = 0.005


class Heartbeat(QTimer):
    """A timer that records when the event loop last iterated."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent, interval=_INTERVAL_MS, timerType=Qt.TimerType.PreciseTimer)
        self._last_tick_time = 0.0
        self.timeout.connect(self._record_tick)

    def set_active(self, is_active: bool) -> None:
        if not is_active:
            self.stop()
        elif not self.isActive():
            self._record_tick()
            self.start()

    def yield_to_event_loop(self) -> None:
        """Block the calling worker thread while the event loop is late."""
        while _MIN_DELAY_SECONDS < time.monotonic() - self._last_tick_time < _MAX_DELAY_SECONDS:
            time.sleep(_PAUSE_SECONDS)

    def _record_tick(self) -> None:
        self._last_tick_time = time.monotonic()
