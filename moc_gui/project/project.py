"""The state of a project: its data, config, reference files and display settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from moc_gui.analysis.loading import get_overview
from moc_gui.analysis.transfer import Reading
from moc_gui.data import Feature
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.workspace import Observer, StepContext, Workspace
from moc_gui.project.decisions import Checkpoint, Decisions, Lineage

PROJECT_SUFFIX = ".moc"


@dataclass(frozen=True)
class Appearance:
    """The window's display settings. A missing or empty field means the default."""

    colouring: str | Feature = ""
    grouping: str = ""
    tab: str = ""
    embeddings: tuple[str, ...] = ()
    """The name of the embedding in each plot."""
    colours: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """`#rrggbb` colours, by labelling and then by group."""
    second_colouring: str | Feature = ""
    """The colouring of the right-hand plot, if it differs."""
    blended: bool = False
    """Whether every plot blends the two colourings instead."""
    split_by: str = ""
    """The labelling to facet by, with one UMAP per group."""
    grid: tuple[str | Feature, ...] = ()
    """The colourings of a grid of UMAPs, which replaces the usual plots."""


@dataclass
class TrackedFiles:
    """The files that a project has read or written. Undo does not revert this record."""

    tables: set[Path] = field(default_factory=set)
    """The tables and lists that were read."""
    projects: set[Path] = field(default_factory=set)
    """The project files that were read or written."""


@dataclass(frozen=True)
class Project:
    """A workspace with its settings. Equality ignores the fields from `appearance` on."""

    workspace: Workspace
    config: AnalysisConfig = field(default_factory=AnalysisConfig)
    references: Mapping[str, Path] = field(default_factory=dict)
    """The paths of the selected reference files, such as the genome, by role."""
    appearance: Appearance = field(default_factory=Appearance, compare=False)
    tracked_files: TrackedFiles = field(default_factory=TrackedFiles, compare=False)
    lineage: Lineage = field(default_factory=Lineage, compare=False)
    file_history: tuple[str, ...] = field(default=(), compare=False)
    """The digests of the earlier versions of the file, each of which was merged into the next."""

    @property
    def decisions(self) -> Decisions:
        return Decisions(self.config, self.references, self.appearance.colours)

    def fork(self, **changes: Any) -> Self:
        """Return a copy with `changes`, whose saves are independent of those of this project."""
        return replace(self, lineage=Lineage(self.lineage), **changes)

    def record_checkpoint(self, path: Path, file_digest: str) -> None:
        """Record that the version `file_digest` of `path` includes this project's decisions."""
        self.tracked_files.projects.add(path.resolve())
        self.lineage.checkpoints[path.resolve()] = Checkpoint(
            self.decisions, Reading.from_context(self.create_context()), file_digest
        )

    def create_context(self, observer: Observer | None = None) -> StepContext:
        return self.workspace.create_context(self.config, observer)

    def protect_file(self, path: Path) -> None:
        """Record `path` as an input, so that it is never overwritten."""
        self.tracked_files.tables.add(path.absolute())

    def get_input_paths(self) -> list[Path]:
        """Return the input files, which no write may overwrite."""
        overview, source = get_overview.peek(self.create_context()), self.workspace.source
        read_paths = [path for path, _ in overview.files] if overview else source.read_before
        return [
            *source.all_paths,
            *read_paths,
            *filter(None, [source.gene_annotation]),
            *self.references.values(),
            *self.tracked_files.tables,
        ]

    def get_protected_paths(self) -> list[Path]:
        """Return the files that no export may overwrite: the inputs and the project files."""
        return [*self.get_input_paths(), *self.tracked_files.projects]
