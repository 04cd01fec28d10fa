"""The base class of the views of the current grouping, which the Clusters panel lists."""

from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.state.app_state import AppState


class GroupingView[T](AsyncView[T]):
    """A view that is invalidated by a change of grouping, but not of colouring alone."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self._grouping = state.appearance.grouping
        state.appearance.changed.connect(self._invalidate_if_grouping_changed)

    def _invalidate_if_grouping_changed(self) -> None:
        if self.state.appearance.grouping != self._grouping:
            self._grouping = self.state.appearance.grouping
            self.invalidate()
