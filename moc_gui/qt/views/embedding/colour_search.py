"""Search box that chooses the colouring of the UMAPs."""

from PySide6.QtCore import QModelIndex, QStringListModel, Qt, QTimer
from PySide6.QtGui import QFocusEvent, QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QCompleter, QLineEdit

from moc_gui.analysis import columns
from moc_gui.analysis.name_search import NameIndex, build_name_index
from moc_gui.data import Values
from moc_gui.qt.controls.factories import format_tooltip
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.theme import get_icon
from moc_gui.qt.views.embedding.gene_suggestions import GeneSuggester
from moc_gui.qt.views.embedding.search_suggestions import (
    Colouring,
    FeatureAggregate,
    FeaturePair,
    SearchSuggestion,
    find_suggestions,
    get_colouring_name,
)

_MAX_POPUP_WIDTH_PX = 460
_IDLE_DELAY_MS = 5


class ColourSearch(QLineEdit):
    """Line edit that completes labellings, columns, genes, peaks and regions.

    With `is_secondary`, it sets the second colouring instead of the first.
    """

    def __init__(self, state: AppState, *, is_secondary: bool = False) -> None:
        super().__init__(placeholderText="cluster, column, gene or peak")
        self.state, self._is_secondary = state, is_secondary
        self.setToolTip(
            format_tooltip(
                "Colour the cells by a labelling, a column, a gene or a peak. Type to search. "
                "A list of genes gives their mean, and a region (chr1:100-9000) its peaks' sum."
            )
        )
        self.addAction(get_icon("magnify"), QLineEdit.ActionPosition.LeadingPosition)
        self._name_indices: list[NameIndex] = []
        self._are_indices_requested, self._gene_suggester = False, GeneSuggester(state)
        self._suggestions: list[SearchSuggestion] = []
        self._suggestion_model = QStringListModel(self)
        self.suggestion_completer = QCompleter(self._suggestion_model, self, maxVisibleItems=16)
        self.suggestion_completer.setCompletionMode(
            QCompleter.CompletionMode.UnfilteredPopupCompletion
        )
        self.suggestion_completer.setWidget(self)
        activated = self.suggestion_completer.activated[QModelIndex]  # type: ignore[index]
        activated.connect(lambda index: self._apply_suggestion(index.row()))
        self.textEdited.connect(self._show_suggestions)
        self._index_slot = JobSlot(state.runner, "background")
        self._index_slot.succeeded.connect(self._on_indices_built)
        self._aggregate_slot = JobSlot(state.runner)
        self._aggregate_slot.succeeded.connect(self._on_aggregate_computed)
        self._aggregate_slot.failed.connect(state.notifications.failed)
        self._gene_suggester.slot.succeeded.connect(self._refresh_suggestions)
        self._idle_timer = QTimer(self, singleShot=True, interval=_IDLE_DELAY_MS)
        self._idle_timer.timeout.connect(
            lambda: None if state.runner.foreground_tasks else self._request_indices()
        )
        state.runner.activity_changed.connect(self._idle_timer.start)
        state.opened.connect(lambda: setattr(self, "_name_indices", []))
        state.changed.connect(lambda: setattr(self, "_are_indices_requested", False))
        state.appearance.changed.connect(self._show_current_colouring)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.selectAll()
        self._show_suggestions("")

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        if event.reason() != Qt.FocusReason.PopupFocusReason:
            self._show_current_colouring()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            event.ignore()  # The completer handles it.
        else:
            super().keyPressEvent(event)

    def _request_indices(self) -> None:
        """Build the name indices in the background, unless they are already requested.

        Called only when idle or on use: indexing holds the GIL, and would delay the first paint of
        the views.
        """
        state = self.state
        if (
            not self._are_indices_requested
            and state.has_data
            and state.project.workspace.loaded_dataset
        ):
            self._are_indices_requested = True
            state.jobs.submit(
                self._index_slot,
                lambda context: [
                    build_name_index(context, modality) for modality in context.data.modalities
                ],
            )
            self._gene_suggester.preload_genes()

    def _on_indices_built(self, indices: list[NameIndex]) -> None:
        if self._are_indices_requested:  # Otherwise they may index the previous dataset.
            self._name_indices = indices
            self._refresh_suggestions()

    def _refresh_suggestions(self) -> None:
        if (popup := self.suggestion_completer.popup()) and popup.isVisible() and self.isModified():
            self._show_suggestions(self.text())

    def _show_suggestions(self, text: str) -> None:
        self._request_indices()
        names = dict.fromkeys(
            [*columns.list_columns(self.state.context), *self.state.appearance.transient_columns]
        )
        self._suggestions = self._gene_suggester.extend_suggestions(
            find_suggestions(text, list(names), self._name_indices), text
        )
        if self._suggestions[0].target is None and not self.state.project.workspace.loaded_dataset:
            self.state.requests.counts_requested.emit()
        self._suggestion_model.setStringList([suggestion.text for suggestion in self._suggestions])
        if popup := self.suggestion_completer.popup():
            width = min(_MAX_POPUP_WIDTH_PX, popup.sizeHintForColumn(0) + 24)
            self.suggestion_completer.complete(
                self.rect().adjusted(0, 0, max(0, width - self.width()), 0)
            )
            popup.setCurrentIndex(self.suggestion_completer.completionModel().index(0, 0))

    def _apply_suggestion(self, row: int) -> None:
        state, suggestion = self.state, self._suggestions[row]
        match suggestion.target:
            case None:
                state.notifications.announced.emit(f"{suggestion.text}.")
                return  # Keep the text, so that the user can correct it.
            case FeaturePair(first, second, blended):
                state.appearance.second_colouring, state.appearance.blended = second, blended
                state.appearance.colour_by(first)
            case FeatureAggregate(name, compute):
                state.jobs.submit(
                    self._aggregate_slot,
                    lambda context: (name, Values(compute(context))),
                    follow=False,
                )
            case tuple() as features:
                state.appearance.show_grid(features)
            case colouring:
                self._set_colouring(colouring)
        QTimer.singleShot(0, self, self.clearFocus)

    def _on_aggregate_computed(self, result: tuple[str, Values]) -> None:
        name, self.state.appearance.transient_columns[name] = result
        self._set_colouring(name)

    def _set_colouring(self, colouring: Colouring) -> None:
        if self._is_secondary:
            self.state.appearance.second_colouring = colouring
            self.state.appearance.changed.emit()
        else:
            self.state.appearance.colour_by(colouring)

    def _show_current_colouring(self) -> None:
        self.setText(
            get_colouring_name(
                self.state.appearance.second_colouring
                if self._is_secondary
                else self.state.appearance.colouring
            )
        )
        self.setCursorPosition(0)
