"""Timer-driven garbage collection in the GUI thread.

An automatic collection could run in a worker thread, and destroy Qt objects there.
"""

import gc
import sys

from PySide6.QtCore import QObject, QTimer

_INTERVAL_MS = 500
_TICKS_PER_FULL_COLLECTION = 4
"""Garbage in the oldest generation can hold the arrays of a whole clustering."""
_MAX_UNFROZEN_BLOCKS = 100_000
"""Scanning this many objects takes milliseconds. Jobs allocate fewer, library imports more."""


class GarbageCollector(QTimer):
    """Replace automatic garbage collection with periodic collection.

    Objects created by library imports are frozen (`gc.freeze`), so that a full collection does not
    stall the GUI.
    """

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent, interval=_INTERVAL_MS)
        self._tick_count = self._frozen_block_count = 0
        self.timeout.connect(self._collect)
        gc.disable()
        self.start()

    def _collect(self) -> None:
        self._tick_count += 1
        self._frozen_block_count = min(self._frozen_block_count, sys.getallocatedblocks())
        gc.collect(
            2
            if self._exceeds_unfrozen_limit() or self._tick_count % _TICKS_PER_FULL_COLLECTION == 0
            else 1
        )
        if self._exceeds_unfrozen_limit():
            gc.freeze()
            self._frozen_block_count = sys.getallocatedblocks()

    def _exceeds_unfrozen_limit(self) -> bool:
        # `gc.get_objects` would take references to objects that other threads are still building.
        return sys.getallocatedblocks() - self._frozen_block_count > _MAX_UNFROZEN_BLOCKS


def collect_all_garbage() -> None:
    """Collect all generations and the frozen objects, such as data that has been replaced."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
