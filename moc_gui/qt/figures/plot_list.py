"""A checkable list of plots that can be reordered by dragging."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QListWidget, QListWidgetItem

from moc_gui.qt.controls.factories import format_tooltip
from moc_gui.qt.plots.plot import Plot

_PLOT_INDEX_ROLE = Qt.ItemDataRole.UserRole


class PlotList(QListWidget):
    changed = Signal()

    def __init__(self, plots: Sequence[Plot], checked_plots: Sequence[Plot]) -> None:
        super().__init__()
        self._plots: list[Plot] = []
        self.setToolTip(
            format_tooltip(
                "Tick the plots, and drag them into order. "
                "A plot is listed once you have seen it in its tab, and while it is up to date."
            )
        )
        self.setDragDropMode(QListWidget.DragDropMode.InternalMove)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.add_plots(checked_plots, checked=True)
        self.add_plots(plots, checked=False)
        self.setCurrentRow(0)
        self.itemChanged.connect(self.changed)
        self.model().rowsMoved.connect(self.changed)

    def add_plots(self, plots: Sequence[Plot], *, checked: bool) -> None:
        """Append the `plots` not yet listed. Existing items keep their order and check state."""
        for item in map(self.item, range(self.count())):
            item.setText(self._plots[item.data(_PLOT_INDEX_ROLE)].description)
        for plot in plots:
            if plot not in self._plots:
                item = QListWidgetItem(plot.description)
                item.setData(_PLOT_INDEX_ROLE, len(self._plots))
                item.setCheckState(Qt.CheckState.Checked if checked else Qt.CheckState.Unchecked)
                self._plots.append(plot)
                self.addItem(item)

    @property
    def checked_plots(self) -> list[Plot]:
        """The checked plots, in list order."""
        items = (self.item(row) for row in range(self.count()))
        return [
            self._plots[item.data(_PLOT_INDEX_ROLE)]
            for item in items
            if item.checkState() == Qt.CheckState.Checked
        ]

    @property
    def current_plot(self) -> Plot:
        return self._plots[self.item(max(0, self.currentRow())).data(_PLOT_INDEX_ROLE)]
