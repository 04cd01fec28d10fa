"""The open project and its edits, with the other models that panels and views share."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import edits
from moc_gui.analysis.interpretation import ReferenceFile
from moc_gui.analysis.loading import peek_overview
from moc_gui.data import Mask, Modality
from moc_gui.engine.config import ANNOTATION, AnalysisConfig
from moc_gui.engine.workspace import StepContext
from moc_gui.project.project import Appearance, Project
from moc_gui.qt.jobs.runner import Failure, JobRunner
from moc_gui.qt.state.appearance_model import AppearanceModel
from moc_gui.qt.state.history import EditHistory
from moc_gui.qt.state.job_dispatcher import JobDispatcher
from moc_gui.qt.state.selection import Selection
from moc_gui.qt.state.signals import Notifications, Requests
from moc_gui.runtime.errors import InputError


class AppState(QObject):
    """The open project, its undo history, and the models shared by all panels and views."""

    opened = Signal()
    """Emitted when another data set is opened, which invalidates every displayed result."""
    changed = Signal()
    """Emitted when the project changes, so that results may be stale."""
    counts_read = Signal()
    """Emitted when a project's counts have loaded, which follows its stored results."""

    def __init__(self) -> None:
        super().__init__()
        self.history, self.appearance, self.selection = (
            EditHistory(),
            AppearanceModel(),
            Selection(),
        )
        self.notifications, self.requests, self.runner = Notifications(), Requests(), JobRunner()
        self._config = AnalysisConfig()
        """A copy outside the history, which workers can read while the history is being edited."""
        self.jobs = JobDispatcher(
            self.runner, self.history, lambda: self._config, self.appearance, self.notifications
        )

    @property
    def has_data(self) -> bool:
        return bool(self.history)

    @property
    def project(self) -> Project:
        return self.history.current

    @property
    def config(self) -> AnalysisConfig:
        return self._config

    @property
    def modalities(self) -> tuple[Modality, ...]:
        return self.project.workspace.modalities if self.has_data else ()

    @property
    def context(self) -> StepContext:
        """A context for reading cached results. Computation belongs in `jobs`."""
        return self.project.workspace.create_context(self.config)

    def take_snapshot(self) -> Project:
        """Return the project with the window's current appearance."""
        return replace(self.project, appearance=self.appearance.take_snapshot())

    def open_project(self, project: Project) -> None:
        """Replace the open project, and reset the undo history and the other models."""
        self.history.reset(project)
        self._config = project.config
        self._reset_models(project.appearance)

    def adopt_project(self, project: Project) -> None:
        """Apply `project`, which has another writer's changes, and clear the undo history.

        An undo would revert those changes, and the next save would delete them.
        """
        previous = self.project
        self.history.reset(project)
        self._publish_change(previous)

    def edit_config(self, config: AnalysisConfig, undo_text: str, gesture: object = None) -> None:
        """Apply `config` as an undoable edit. See `edit_project`."""
        self.edit_project(replace(self.project, config=config), undo_text, gesture)

    def edit_project(self, project: Project, undo_text: str, gesture: object = None) -> None:
        """Apply `project` as an undoable edit, unless it equals the current project.

        `undo_text` follows "Undo" in the Edit menu. Consecutive edits with the same `gesture`
        object, such as those of one slider drag, form one undo step.
        """
        if project != (previous := self.project):
            self.history.push(project, undo_text, gesture)
            self._publish_change(previous)

    def try_edit(
        self, edit: Callable[[StepContext], AnalysisConfig], undo_text: str, gesture: object = None
    ) -> None:
        """Apply the config that `edit` returns, or notify the user if it raises `InputError`."""
        try:
            self.edit_config(edit(self.context), undo_text, gesture)
        except InputError as error:
            self.notifications.failed.emit(Failure.from_exception(error))

    def set_params(self, undo_text: str, gesture: object = None, **changes: object) -> None:
        """Apply parameter `changes` as an undoable edit, or notify the user if they are invalid."""
        self.try_edit(lambda context: context.config.with_params(**changes), undo_text, gesture)

    def drop_cells(self, cells: Mask) -> None:
        """Exclude `cells` from the analysis as an undoable edit, and clear the selection."""
        self.edit_config(
            edits.with_dropped_cells(self.config, cells), f"drop {cells.sum():,} cells"
        )
        self.selection.clear()

    def set_reference(self, role: str, path: Path) -> None:
        """Set the reference file for `role`, such as "genes", as an undoable edit.

        A gene annotation also has the data read again, if its genes have no symbols.
        """
        references = {**self.project.references, role: path.absolute()}
        self.edit_project(replace(self.project, references=references), f"choose {path.name}")
        overview = peek_overview(self.context)
        if role == "genes" and overview and overview.lacks_symbols:
            source = replace(self.project.workspace.source, gene_annotation=path.absolute())
            self.requests.reload_requested.emit(source)

    def get_reference_resolver(self, role: str) -> Callable[[], ReferenceFile] | None:
        """Return a resolver to call inside a job, where a missing file can raise an error."""
        path = self.project.references.get(role)
        return None if path is None else lambda: ReferenceFile.from_path(path)

    def undo(self) -> None:
        if self.history.move_index(-1):
            self._publish_change(self.history.previous)

    def redo(self) -> None:
        if self.history.move_index(1):
            self._publish_change(self.history.previous)

    def _publish_change(self, previous: Project) -> None:
        self._config = self.project.config
        if previous.workspace is self.project.workspace:
            self.changed.emit()
        else:
            previous.workspace.release_memory()
            self._reset_models(Appearance(tab=self.appearance.tab))

    def _reset_models(self, appearance: Appearance) -> None:
        for slot in self.runner.slots:
            if slot.category == "view":
                slot.cancel()
        default_column = ANNOTATION if self.config.annotation else columns.CLUSTER
        self.appearance.restore_snapshot(
            appearance, columns.list_columns(self.context), default_column
        )
        self.selection.resize(len(self.project.workspace.cells))
        self.opened.emit()
        self.changed.emit()
        self.appearance.changed.emit()
        self.selection.clear()
