"""Reference files and controls shared by the genome views."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QMenu, QPushButton

from moc_gui.analysis.genome import fragments
from moc_gui.analysis.interpretation import ReferenceFile
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.factories import escape_mnemonics, format_tooltip
from moc_gui.qt.controls.reference_button import ReferenceButton
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.style.theme import get_icon


def create_genes_file_resolver(state: AppState) -> Callable[[], ReferenceFile | None]:
    """Return a callable that resolves the gene annotation file, or None if there is none.

    Call it inside a job, as for `AppState.get_reference_resolver`.
    """
    return state.get_reference_resolver("genes") or (lambda: None)


def create_fragment_files_resolver(state: AppState) -> Callable[[], fragments.FragmentReferences]:
    """Return a callable that resolves the chosen fragment files. Call it inside a job."""
    paths = fragments.get_fragment_paths(state.project.references)
    return lambda: tuple(map(ReferenceFile.from_path, paths))


def create_genes_button(state: AppState) -> ReferenceButton:
    """Create the button that chooses the gene annotation file."""
    return ReferenceButton(
        state,
        "genes",
        "Genes",
        "Gene annotation (*.gtf *.gff3 *.gff *.txt *.tsv *.gz)",
        "Where the genes are: a GTF or GFF3 file, or a UCSC table such as refGene.txt.gz, of the "
        "genome build that the peaks were called on.",
    )


class FragmentsButton(QPushButton):
    """Button that adds and removes fragment files.

    Choices accumulate, because each sample's file is usually in a separate directory.
    """

    def __init__(self, state: AppState) -> None:
        super().__init__(get_icon("folder-open-outline"), "Fragments…")
        self.state = state
        self.setToolTip(
            format_tooltip(
                "Draw every cut site, in peaks or not, from each sample's fragments.tsv.gz and its "
                ".tbi index. Files beside the counts are found without this."
            )
        )
        self.clicked.connect(self._on_clicked)

    def _on_clicked(self) -> None:
        if not (current_paths := fragments.get_fragment_paths(self.state.project.references)):
            self._add_files([])
            return
        menu = QMenu(self)
        menu.aboutToHide.connect(menu.deleteLater)
        menu.addAction("Add another sample's…", lambda: self._add_files(current_paths))
        for path in current_paths:
            remaining_paths = [other_path for other_path in current_paths if other_path != path]
            name = escape_mnemonics(f"{path.parent.name}/{path.name}")
            menu.addAction(f"Remove {name}", partial(self._set_files, remaining_paths))
        menu.popup(self.mapToGlobal(self.rect().bottomLeft()))

    def _add_files(self, current_paths: list[Path]) -> None:
        if paths := prompts.ask_open_paths(
            self, "Fragments", f"Fragments (*.gz *.bgz);;{prompts.ALL_FILES_FILTER}"
        ):
            self._set_files(list(dict.fromkeys([*current_paths, *paths])))

    def _set_files(self, paths: list[Path]) -> None:
        project = self.state.project
        references = fragments.with_fragment_paths(project.references, paths)
        self.state.edit_project(replace(project, references=references), "choose fragment files")
