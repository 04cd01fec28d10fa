"""The Rare cells tab."""

from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QTabWidget, QWidget

from moc_gui.analysis import quality
from moc_gui.qt.controls.factories import (
    create_column,
    create_row,
    create_splitter,
    format_tooltip,
    wrap_layout,
)
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.rare.group_header import GroupHeader
from moc_gui.qt.views.rare.group_list import RareView
from moc_gui.qt.views.rare.group_views import GeneTable, SampleBarsView
from moc_gui.qt.views.rare.heat_map import GroupHeatMap
from moc_gui.qt.views.rare.stability_map import StabilityMap
from moc_gui.qt.views.rare.tracker import GroupTracker

_HEAT_MAP_TOOLTIP = (
    "For each sample, the group's cells and then the nearest cells outside it. Drag across to "
    "select cells, and down to colour the maps by genes. The inner strips mark members, with green "
    "for entered and red for left. The grey strips are solid for the core and faint for the fringe."
)


class RareTab(QWidget):
    """The list of rare groups, beside the views of the chosen one."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.tracker = tracker = GroupTracker(state)
        self.list_view, self.header = RareView(tracker), GroupHeader(tracker)
        self.heat_map, self.stability_map = GroupHeatMap(tracker), StabilityMap(tracker)
        self.gene_table, self.sample_bars = GeneTable(tracker), SampleBarsView(tracker)
        self.pages = QTabWidget(tabPosition=QTabWidget.TabPosition.South)
        for page, title, tooltip in (
            (self.heat_map, "Heat map", _HEAT_MAP_TOOLTIP),
            (self.stability_map, "κ × μ", "The group's size at other values. A click sets both."),
            (self.gene_table, "Genes", "How specific, even and stable each of its genes is."),
            (self.sample_bars, "Samples", "How many of its cells each sample has."),
        ):
            self.pages.setTabToolTip(self.pages.addTab(page, title), format_tooltip(tooltip))
        details = wrap_layout(create_column(self.header, self.pages, stretch=self.pages))
        self.setLayout(create_row(create_splitter((self.list_view, 4), (details, 3))))
        tracker.changed.connect(self._update_sample_page)

    def showEvent(self, event: QShowEvent) -> None:
        self.tracker.set_active(True)

    def hideEvent(self, event: QHideEvent) -> None:
        self.tracker.set_active(False)

    def _update_sample_page(self) -> None:
        samples = (
            quality.get_samples.peek(self.tracker.state.context) if self.tracker.group else None
        )
        if samples:
            self.pages.setTabVisible(self.pages.indexOf(self.sample_bars), len(samples.names) > 1)
