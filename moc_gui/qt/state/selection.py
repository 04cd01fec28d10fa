"""The cell selection shared by all views."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PySide6.QtCore import QObject, Qt, Signal

from moc_gui.data import Array, CellSet, Indices, Labels, Mask

Modifiers = Qt.KeyboardModifier
_MAX_CACHED_COUNTS = 8


class Selection(QObject):
    """A mask over all loaded cells, so it remains valid after quality control and reclustering."""

    changed = Signal()
    """Emitted on every change, including during a mouse drag."""
    committed = Signal()
    """Emitted when a change is final, such as on mouse release."""
    marks_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.mask: Array = np.zeros(0, bool)
        self.count = 0
        self.name = ""
        """The name of the selected group; empty for a brushed or combined selection."""
        self.entered_cells = self.left_cells = np.zeros(0, int)
        """The cells that the maps mark as having entered or left the followed rare group."""
        self._committed_mask = self.mask
        self._count_cache: dict[tuple[Labels, ...], tuple[Mask, Array]] = {}
        """For each tuple of labellings, the last mask that `count_by` counted, and its counts."""

    @property
    def cells(self) -> CellSet | None:
        """The selected cells, or None if there are none."""
        return CellSet(self.mask) if self.count else None

    def count_by(self, *labellings: Labels) -> Array:
        """Count the selected cells by label (one labelling) or by label pair (two labellings).

        The counts are updated incrementally, since brushing changes few cells per frame.
        """

        def count_cells(cells: Indices) -> Array:
            first, *second = (labels.select_cells(cells) for labels in labellings)
            return first.compute_crosstab(*second) if second else first.get_sizes()

        previous_mask, counts = self._count_cache.pop(labellings, (np.zeros_like(self.mask), 0))
        changed_indices = np.flatnonzero(self.mask != previous_mask)
        was_selected = previous_mask.take(changed_indices)
        counts = (
            counts
            + count_cells(changed_indices.compress(~was_selected))
            - count_cells(changed_indices.compress(was_selected))
        )
        self._count_cache[labellings] = self.mask, counts
        if len(self._count_cache) > _MAX_CACHED_COUNTS:
            del self._count_cache[next(iter(self._count_cache))]
        return counts.copy()

    def select_cells(
        self,
        cells: Array,
        modifiers: Modifiers = Modifiers.NoModifier,
        *,
        final: bool = True,
        name: str = "",
    ) -> None:
        """Select `cells`, given as a boolean mask or as indices.

        With Shift or Ctrl in `modifiers` they are added to the last committed selection, and with
        Alt they are subtracted from it. Pass `final=False` while a drag is in progress.
        """
        if cells.dtype == bool:
            mask = cells.copy()
        else:
            mask = np.zeros(len(self.mask), bool)
            mask[cells] = True
        if modifiers & Modifiers.AltModifier:
            mask, name = self._committed_mask & ~mask, ""
        elif modifiers & (Modifiers.ShiftModifier | Modifiers.ControlModifier):
            mask, name = self._committed_mask | mask, ""
        self.mask, self.count, self.name = mask, int(np.count_nonzero(mask)), name
        self.changed.emit()
        if final:
            self._committed_mask = mask
            self.committed.emit()

    def mark_changes(self, entered_cells: Indices, left_cells: Indices) -> None:
        if any(map(len, (entered_cells, left_cells, self.entered_cells, self.left_cells))):
            self.entered_cells, self.left_cells = entered_cells, left_cells
            self.marks_changed.emit()

    def clear(self) -> None:
        self.select_cells(np.zeros(0, int))

    @contextmanager
    def suppress(self) -> Iterator[None]:
        """Make the selection temporarily empty, for redrawing without it. Emit no signal."""
        saved_state = self.mask, self.count
        self.mask, self.count = np.zeros_like(self.mask), 0
        try:
            yield
        finally:
            self.mask, self.count = saved_state

    def resize(self, n_cells: int) -> None:
        """Reset to an empty mask of `n_cells`. Emit no signal, since the views are reset next."""
        self.mask = self._committed_mask = np.zeros(n_cells, bool)
        self.count, self.name, self._count_cache = 0, "", {}
        self.entered_cells = self.left_cells = np.zeros(0, int)
