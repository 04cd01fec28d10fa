"""Annotated references for label transfer: data files, objects in memory, or projects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from moc_gui.analysis import columns
from moc_gui.analysis.loading import open_source
from moc_gui.analysis.reference_labels import TransferredLabels, compute_reference_labels
from moc_gui.data import Source
from moc_gui.engine.workspace import StepContext
from moc_gui.project.project import PROJECT_SUFFIX, Project
from moc_gui.project.project_file import load_project
from moc_gui.runtime.errors import InputError


@dataclass(frozen=True)
class Reference:
    context: StepContext

    @classmethod
    def open(cls, source: Path | Any) -> Reference:
        """Open the path of a project or of any input, or an AnnData or MuData."""
        if not isinstance(source, Path):
            project = Project(open_source(Source(in_memory=(source,))))
        elif source.suffix.lower() == PROJECT_SUFFIX:
            project = load_project(source)
        else:
            project = Project(open_source(Source((source,))))
        return cls(project.create_context())

    def list_label_columns(self) -> list[str]:
        """Return the columns that have labels already."""
        return [
            name
            for name in columns.list_labellings(self.context)
            if (labels := columns.peek_labelling(self.context, name)) and len(labels.names) > 1
        ]

    def transfer_labels(self, context: StepContext, column: str) -> TransferredLabels:
        """Label the cells of `context` from `column`, which may be a file's own `annotation`."""
        names = self.list_label_columns()
        name = next((name for name in (column, f"{column} (file)") if name in names), None)
        if name is None:
            raise InputError(
                f"The reference has no labels in a column “{column}”. "
                f"Its label columns are: {', '.join(names) or 'none'}."
            )
        types = columns.get_labelling(self.context, name)
        return compute_reference_labels(context, self.context.data["rna"], types)
