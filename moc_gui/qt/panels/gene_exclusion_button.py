"""The menu of the genes that the clusters and the markers ignore."""

from PySide6.QtWidgets import QMenu, QPushButton

from moc_gui.analysis.gene_exclusion import GENE_CLASSES, select_gene_names
from moc_gui.analysis.gene_names import parse_feature_names
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.factories import format_tooltip
from moc_gui.qt.state.app_state import AppState


class GeneExclusionButton(QPushButton):
    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state, menu = state, QMenu(self)
        self.setToolTip(
            format_tooltip("Genes that neither drive the clusters nor appear as markers.")
        )
        self.class_actions = {
            key: menu.addAction(title) for key, (title, _) in GENE_CLASSES.items()
        }
        for action in self.class_actions.values():
            action.setCheckable(True)
            action.triggered.connect(lambda: self._apply_choice(self._get_gene_names()))
        menu.addSeparator()
        self.list_action = menu.addAction("", self._ask_for_genes)
        self.setMenu(menu)
        state.changed.connect(self._show_parameter)

    def _get_gene_names(self) -> tuple[str, ...]:
        return select_gene_names(self.state.config.params.exclude_genes)

    def _show_parameter(self) -> None:
        entries = [entry.lower() for entry in self.state.config.params.exclude_genes]
        for key, action in self.class_actions.items():
            action.setChecked(key in entries)
        gene_count = len(self._get_gene_names())
        self.list_action.setText(f"My list ({gene_count})…" if gene_count else "My list…")
        choice_count = len(entries) - gene_count + bool(gene_count)
        self.setText("Ignore genes" + f" ({choice_count})" * bool(choice_count))
        self.setVisible("rna" in self.state.modalities)

    def _ask_for_genes(self) -> None:
        current = ", ".join(self._get_gene_names())
        text = prompts.ask_text(self, "Ignore genes", "Paste the genes to ignore:", current)
        if text is not None:
            self._apply_choice(parse_feature_names(text))

    def _apply_choice(self, gene_names: tuple[str, ...]) -> None:
        classes = (key for key, action in self.class_actions.items() if action.isChecked())
        self.state.set_params("choose the genes to ignore", exclude_genes=(*classes, *gene_names))
