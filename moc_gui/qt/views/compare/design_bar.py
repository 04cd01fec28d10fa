"""Controls that specify the design of a comparison between conditions."""

from dataclasses import dataclass

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from moc_gui.analysis import columns, quality
from moc_gui.analysis.conditions import design
from moc_gui.analysis.conditions.design import Design
from moc_gui.data import Labels, Modality
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.factories import (
    STRETCH,
    ValueComboBox,
    create_button,
    create_label,
    create_row,
)
from moc_gui.qt.dialogs.table_import import join_metadata
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.compare.covariate_button import CovariateButton
from moc_gui.runtime.errors import InputError

_MIN_COMBO_WIDTH_PX = 70
"""Below its preferred width, so that the bar fits a small screen."""


@dataclass(frozen=True)
class ComparisonQuery:
    """The column and condition names that define a comparison.

    `paired_by` is empty for an unpaired design.
    """

    modality: Modality
    grouping: str
    condition: str
    tested: str
    reference: str
    paired_by: str

    def build_design(self, context: StepContext) -> Design:
        """Resolve the column names in `context` and build the `Design`."""
        groups, conditions = (
            columns.get_labelling(context, name) for name in (self.grouping, self.condition)
        )
        pairs = columns.get_labelling(context, self.paired_by) if self.paired_by else None
        design = Design.from_labels(groups, conditions, self.tested, self.reference, pairs)
        return design.with_covariates(context, context.params.covariates)


class DesignBar(QWidget):
    """Row of combo boxes for the design. Each holds an inferred default until the user sets it."""

    changed = Signal()

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state = state
        self.condition_combo = ValueComboBox(
            "The column that holds the conditions.", min_characters=9
        )
        self.tested_combo = ValueComboBox(
            "Positive fold changes are higher in this condition.", min_characters=6
        )
        self.reference_combo = ValueComboBox(
            "The condition to compare against, such as the control.", min_characters=6
        )
        self.pairing_combo = ValueComboBox(
            "If each donor or animal gave a sample of both conditions, the column that names them.",
            min_characters=15,
        )
        self.replicate_combo = ValueComboBox(
            "The column of independent units, such as donors. Automatic is a column of donors or "
            "animals if there is one, and otherwise the samples.",
            min_characters=13,
        )
        self.replicate_combo.activated.connect(
            lambda _: state.set_params(
                "choose the replicates", replicate_key=self.replicate_combo.value or None
            )
        )
        self.modality_combo = ValueComboBox(
            "Test genes, or peaks as they were measured.", min_characters=5
        )
        self.covariate_button = CovariateButton(state)
        sheet_button = create_button(
            "Sample sheet…",
            "A table with a row for each sample, such as “sample,condition,donor”.",
            self._add_sample_sheet,
            "table-plus",
        )
        self._contrast_widgets = contrast_widgets = (
            self.tested_combo,
            create_label("vs", "muted"),
            self.reference_combo,
        )
        self.setLayout(
            create_row(
                self.condition_combo,
                *contrast_widgets,
                self.pairing_combo,
                self.replicate_combo,
                self.covariate_button,
                self.modality_combo,
                STRETCH,
                sheet_button,
                margin=3,
            )
        )
        for combo in (self.pairing_combo, self.replicate_combo):
            combo.setMinimumWidth(_MIN_COMBO_WIDTH_PX)
        self._user_choices: dict[ValueComboBox, str] = {}
        for combo in (
            self.condition_combo,
            self.tested_combo,
            self.reference_combo,
            self.pairing_combo,
            self.modality_combo,
        ):
            combo.activated.connect(
                lambda _, activated_combo=combo: self._on_combo_activated(activated_combo)
            )
        state.opened.connect(self._user_choices.clear)

    def update_query(self) -> ComparisonQuery | str:
        """Refresh the combo boxes and return the query, or a hint if no comparison is possible."""
        state = self.state
        try:
            samples, candidates = (
                quality.get_samples(state.context),
                design.find_candidate_columns(state.context),
            )
        except InputError as error:
            return str(error)
        self.modality_combo.set_options(
            ("Genes" if modality == "rna" else "Peaks", modality) for modality in state.modalities
        )
        self.modality_combo.setVisible(len(state.modalities) > 1)
        inferred_names = (
            name
            for name, labels in candidates.items()
            if design.is_condition_column(name, labels, samples)
        )
        self._populate_combo(
            self.condition_combo,
            {"": "Condition…"} | {name: name for name in candidates},
            next(inferred_names, ""),
        )
        conditions = candidates.pop(self.condition_combo.value, Labels.create_unlabelled(0))
        for widget in (
            *self._contrast_widgets,
            self.pairing_combo,
            self.replicate_combo,
            self.covariate_button,
        ):
            widget.setVisible(bool(conditions.names))
        if not conditions.names:
            return (
                "Choose the column that holds the conditions, or add a sample sheet: a table with "
                f"the columns “sample,condition”.\nThe samples: {', '.join(samples.names[:24])}."
            )
        other_names = [
            name for name in conditions.names if name != self._user_choices.get(self.tested_combo)
        ]
        self._populate_combo(
            self.reference_combo, {name: name for name in conditions.names}, other_names[0]
        )
        other_names = [name for name in conditions.names if name != self.reference_combo.value]
        self._populate_combo(
            self.tested_combo, {name: name for name in conditions.names}, other_names[0]
        )
        inferred_names = (
            name
            for name, labels in candidates.items()
            if design.is_pairing_column(name, labels, conditions, samples)
        )
        pairings = {"": "No pairing column"} | {name: f"Paired by {name}" for name in candidates}
        self._populate_combo(self.pairing_combo, pairings, next(inferred_names, ""))
        self._update_replicate_combo(list(candidates))
        self.covariate_button.set_columns(
            name
            for name in design.list_covariate_columns(state.context)
            if name not in (self.condition_combo.value, self.pairing_combo.value)
        )
        design_values = (
            combo.value
            for combo in (
                self.condition_combo,
                self.tested_combo,
                self.reference_combo,
                self.pairing_combo,
            )
        )
        return ComparisonQuery(self.modality_combo.value, state.appearance.grouping, *design_values)

    def _update_replicate_combo(self, column_names: list[str]) -> None:
        """Show `replicate_key` among `column_names`, unless a pairing column replaces it."""
        key = self.state.config.params.replicate_key or ""
        self.replicate_combo.set_options(
            (f"Replicates: {name or 'auto'}", name)
            for name in dict.fromkeys(["", *column_names, key])
        )
        self.replicate_combo.select_value(key)
        self.replicate_combo.setVisible(not self.pairing_combo.value)

    def _populate_combo(
        self, combo: ValueComboBox, texts_by_value: dict[str, str], default: str
    ) -> None:
        combo.set_options((text, value) for value, text in texts_by_value.items())
        combo.select_value(
            self._user_choices[combo]
            if self._user_choices.get(combo) in texts_by_value
            else default
        )

    def _on_combo_activated(self, combo: ValueComboBox) -> None:
        if combo is self.condition_combo:
            self._user_choices.clear()
        for side, other in (
            (self.tested_combo, self.reference_combo),
            (self.reference_combo, self.tested_combo),
        ):
            if combo is side and side.value == other.value:  # Treat this as a swap of the two.
                self._user_choices.pop(other, None)
        self._user_choices[combo] = combo.value
        self.changed.emit()

    def _add_sample_sheet(self) -> None:
        join_metadata(self, self.state, "sample", on_joined=self._user_choices.clear)
