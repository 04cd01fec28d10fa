"""A summary of the chosen rare group, with the buttons that edit its cells."""

from PySide6.QtWidgets import QWidget

from moc_gui.analysis.rare import group_edits
from moc_gui.data import Bicluster
from moc_gui.qt.controls.factories import create_button, create_label, create_row
from moc_gui.qt.views.rare.tracker import GroupTracker


class GroupHeader(QWidget):
    def __init__(self, tracker: GroupTracker) -> None:
        super().__init__()
        self.tracker, self.state = tracker, tracker.state
        self.summary_label = create_label(
            wrap=True,
            tooltip="In brackets, what has entered (green on the maps and in the heat map) and "
            "left (red) since you clicked the group. Click it again to start from here. The grey "
            "strips show how much of the κ × μ map has each cell and gene. The score "
            "is the scCross objective. Every zero lowers it, so it can be negative.",
        )
        self.add_button = create_button(
            "Add",
            "Add the selected cells to this group.",
            lambda: self._edit_cells(is_added=True),
            role="flat",
        )
        self.remove_button = create_button(
            "Remove",
            "Remove the selected cells from this group.",
            lambda: self._edit_cells(is_added=False),
            role="flat",
        )
        self.lock_button = create_button(
            "Lock",
            "Keep exactly these cells in this group, while you tune κ and μ for another.",
            self._lock_group,
            role="flat",
        )
        self.revert_button = create_button(
            "Revert",
            "Unlock the group, and discard the cells that you added or removed.",
            self._revert_edits,
            role="flat",
        )
        self.setLayout(
            create_row(
                self.summary_label,
                self.add_button,
                self.remove_button,
                self.lock_button,
                self.revert_button,
                margin=2,
                stretch=self.summary_label,
            )
        )
        tracker.changed.connect(self._update_summary)
        self.state.selection.committed.connect(self._update_buttons)
        self._update_summary()

    def _update_summary(self) -> None:
        group, tracked = self.tracker.group, self.tracker.tracked
        self.summary_label.setText(
            _format_summary(group, tracked.group) if group and tracked else ""
        )
        self._update_buttons()

    def _update_buttons(self) -> None:
        """Show only the buttons that would change the group."""
        group, selection = self.tracker.group, self.state.selection
        inside_count = int(selection.mask[group.cells].sum()) if group else 0
        self.add_button.setVisible(group is not None and selection.count > inside_count)
        self.remove_button.setVisible(group is not None and 0 < inside_count < len(group.cells))
        self.lock_button.setVisible(group is not None)
        self.revert_button.setVisible(group is not None and group.is_edited)

    def _edit_cells(self, *, is_added: bool) -> None:
        if group := self.tracker.group:
            cells = self.state.selection.mask
            self.tracker.select_cells()
            self.state.try_edit(
                lambda context: group_edits.with_group_cells(
                    context, group, cells, is_added=is_added
                ),
                f"{'add cells to' if is_added else 'remove cells from'} {group.name}",
            )

    def _lock_group(self) -> None:
        if group := self.tracker.group:
            self.state.try_edit(
                lambda context: group_edits.with_locked_group(context, group), f"lock {group.name}"
            )

    def _revert_edits(self) -> None:
        if group := self.tracker.group:
            self.state.edit_config(
                group_edits.without_group_edits(self.state.config, group), f"revert {group.name}"
            )


def _format_summary(group: Bicluster, baseline: Bicluster) -> str:
    def format_count(noun: str, now: set[object], before: set[object]) -> str:
        changes = [
            f"{sign}{len(items):,}"
            for sign, items in (("+", now - before), ("−", before - now))
            if items
        ]
        return f"{len(now):,} {noun}" + f" ({' '.join(changes)})" * bool(changes)

    cells = format_count("cells", set(group.cells.tolist()), set(baseline.cells.tolist()))
    genes = format_count("genes", set(group.genes), set(baseline.genes))
    mu = "" if group.mu is None else f" at μ {group.mu:g}"
    return f"{group.name}: score {group.objective:,.1f}{mu}\n{cells}, {genes}"
