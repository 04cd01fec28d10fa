"""How the window displays the cells: the mutable counterpart of a project's `Appearance`."""

from collections.abc import Container

from PySide6.QtCore import QObject, Signal

from moc_gui.data import Column, Feature
from moc_gui.project.project import Appearance
from moc_gui.qt.style.colours import Palette


class AppearanceModel(QObject):
    """Display settings. Attributes named after a field of `Appearance` are documented there."""

    changed = Signal()
    """The colouring or the grouping changed."""
    palette_changed = Signal()
    """The user changed a group's colour."""

    def __init__(self) -> None:
        super().__init__()
        self.palette = Palette()
        self.colouring: str | Feature = "cluster"
        self.second_colouring: str | Feature = ""
        self.blended, self.split_by, self.tab = False, "", ""
        self.embeddings: tuple[str, ...] = ()
        self.grid: tuple[str | Feature, ...] = ()
        self.grouping = "cluster"
        """The labelling that the tables and marker views use."""
        self.feature: Feature | None = None
        """The gene or peak that was last used as the colouring."""
        self.transient_columns: dict[str, Column] = {}
        """Columns that views create for colouring, such as a sweep's stability. Not saved."""

    def colour_by(self, colouring: str | Feature, *, group: bool = False) -> None:
        """Set the colouring and, if `group` is true, the grouping."""
        self.colouring, self.grid = colouring, ()
        if isinstance(colouring, Feature):
            self.feature = colouring
        elif group:
            self.grouping = colouring
        self.changed.emit()

    def show_grid(self, colourings: tuple[str | Feature, ...]) -> None:
        """Replace the maps by one for each of `colourings`, until another colouring is set."""
        self.grid = colourings
        self.changed.emit()

    def take_snapshot(self) -> Appearance:
        return Appearance(
            colouring=self.grouping if self.colouring in self.transient_columns else self.colouring,
            grouping=self.grouping,
            tab=self.tab,
            embeddings=self.embeddings,
            colours=self.palette.to_dict(),
            second_colouring=self.second_colouring,
            blended=self.blended,
            split_by=self.split_by,
            grid=self.grid,
        )

    def restore_snapshot(self, saved: Appearance, columns: Container[object], default: str) -> None:
        """Restore `saved` without emitting a signal, and drop any name that is not in `columns`."""
        self.grouping = saved.grouping if saved.grouping in columns else default
        self.feature = saved.colouring if isinstance(saved.colouring, Feature) else None
        self.colouring = self.feature or (
            saved.colouring if saved.colouring in columns else default
        )
        has_second = (
            isinstance(saved.second_colouring, Feature) or saved.second_colouring in columns
        )
        self.second_colouring, self.blended = (
            saved.second_colouring if has_second else "",
            saved.blended,
        )
        self.split_by = saved.split_by if saved.split_by in columns else ""
        self.tab, self.embeddings, self.grid = saved.tab, saved.embeddings, saved.grid
        self.palette, self.transient_columns = Palette(saved.colours), {}
