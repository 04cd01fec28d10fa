"""Editor for a user-supplied gene list."""

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from moc_gui.analysis import gene_lists, gene_names, module_scores
from moc_gui.data import Values
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.factories import create_button, create_row, format_tooltip
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState

_DEBOUNCE_MS = 350
_MAX_CHARACTERS = 2_000_000
"""Qt silently truncates longer text. This limit fits every gene name several times."""


class GeneListEditor(QWidget):
    """Line edit for gene or peak names, with a button that colours the UMAPs by their score."""

    changed = Signal()

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state = state
        self.line_edit = QLineEdit(placeholderText="Paste your own genes", clearButtonEnabled=True)
        self.line_edit.setMaxLength(_MAX_CHARACTERS)
        self.line_edit.setToolTip(
            format_tooltip(
                "Genes or peaks for the dot plot and the heat map, in place of the markers. "
                "Separate them by spaces, commas or lines, in any letter case."
            )
        )
        self.score_button = create_button(
            "Score",
            "Colour the UMAPs by these genes' mean, minus that of control genes of similar level.",
            self._submit_score_job,
        )
        self.score_button.setEnabled(False)
        self.setLayout(create_row(self.line_edit, self.score_button, stretch=self.line_edit))
        self._slot, self._debounce_timer = JobSlot(state.runner), QTimer(self, singleShot=True)
        self._slot.succeeded.connect(self._colour_by_score)
        self._slot.failed.connect(state.notifications.failed)
        self._debounce_timer.timeout.connect(self.changed)
        self.line_edit.textChanged.connect(self._on_text_changed)
        self.line_edit.returnPressed.connect(self.changed)
        state.requests.genes_brushed.connect(self._adopt_genes)

    def _adopt_genes(self, genes: tuple[str, ...]) -> None:
        self.line_edit.selectAll()
        self.line_edit.insert(", ".join(genes))  # Unlike `setText`, the user can undo this.
        self._submit_score_job()
        self.state.notifications.announced.emit(
            "The maps show the score of these genes, and the Markers tab their dot plot."
        )

    @property
    def names(self) -> tuple[str, ...]:
        return gene_names.parse_feature_names(self.line_edit.text())

    def _on_text_changed(self) -> None:
        self.score_button.setEnabled(bool(self.names))
        self._debounce_timer.start(_DEBOUNCE_MS)

    def _submit_score_job(self) -> None:
        names = self.names

        def compute_result(context: StepContext) -> tuple[str, Values, str]:
            feature_list = gene_lists.find_features(context, names)
            first_feature, *other_features = feature_list.to_features(context)
            title = f"Score of {first_feature.name}" + f" and {len(other_features)} more" * bool(
                other_features
            )
            return (
                title,
                module_scores.score_feature_list(
                    context, feature_list.modality, feature_list.indices
                ),
                feature_list.missing_note,
            )

        self.state.jobs.submit(self._slot, compute_result, follow=False)

    def _colour_by_score(self, result: tuple[str, Values, str]) -> None:
        title, self.state.appearance.transient_columns[title], note = result
        self.state.appearance.colour_by(title)
        if note:
            self.state.notifications.announced.emit(note)
