"""The undo history: a sequence of immutable projects, and the index of the current one."""

from dataclasses import dataclass

from moc_gui.project.project import Project

_MAX_CELL_LABELS, _MIN_UNDO_STEPS = 50_000_000, 50
"""An edit can store a label for every cell, so the history is shorter for more cells."""


@dataclass(frozen=True)
class _Edit:
    project: Project
    undo_text: str
    gesture: object = None


class EditHistory:
    def __init__(self) -> None:
        self._edits: list[_Edit] = []
        self._index = -1
        self.previous: Project
        """The project before the last edit, gesture, undo or redo."""

    def __bool__(self) -> bool:
        return bool(self._edits)

    @property
    def current(self) -> Project:
        return self._edits[self._index].project

    @property
    def undo_text(self) -> str | None:
        return self._edits[self._index].undo_text if self._index > 0 else None

    @property
    def redo_text(self) -> str | None:
        return (
            self._edits[self._index + 1].undo_text if self._index + 1 < len(self._edits) else None
        )

    def reset(self, project: Project) -> None:
        self._edits, self._index, self.previous = [_Edit(project, "")], 0, project

    def push(self, project: Project, undo_text: str, gesture: object = None) -> None:
        """Append an edit, or replace the current one if it has the same `gesture`."""
        if gesture is None or gesture is not self._edits[self._index].gesture:
            self.previous = self.current
            self._index += 1
        self._edits[self._index :] = [_Edit(project, undo_text, gesture)]
        max_steps = max(_MIN_UNDO_STEPS, _MAX_CELL_LABELS // len(project.workspace.cells))
        del self._edits[: -max_steps - 1]
        self._index = len(self._edits) - 1

    def move_index(self, offset: int) -> bool:
        """Undo (-1) or redo (+1). Return False if there is no such edit."""
        if not 0 <= self._index + offset < len(self._edits):
            return False
        self.previous = self.current
        self._index += offset
        return True
