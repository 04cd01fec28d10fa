"""Saving with a three-way merge. No save loses what another saved: it merges, or is refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from moc_gui.analysis.transfer import Reading, count_unmatched_names, remap_config
from moc_gui.data import Source
from moc_gui.engine.results import get_preserved_labellings
from moc_gui.engine.workspace import Observer
from moc_gui.io.files import FileError, check_output_format, check_output_path
from moc_gui.project.archive import compute_digest
from moc_gui.project.decisions import Checkpoint, Decisions, merge_decisions
from moc_gui.project.migrations import NewerFormatError
from moc_gui.project.project import PROJECT_SUFFIX, Appearance, Project
from moc_gui.project.project_file import load_project, write_project
from moc_gui.runtime.errors import InputError

_LOCK_TIMEOUT_SECONDS = 120
_MAX_FILE_HISTORY = 1000


class SaveConflictError(InputError):
    """The existing file has content that saving the project would lose."""


def save_project(
    project: Project, path: Path, observer: Observer | None = None, *, overwrite: bool = False
) -> Project:
    """Write `project` to `path`, and return the project as written.

    Changes in an existing file are merged in first, unless `overwrite` is set.
    """
    check_output_format(path, PROJECT_SUFFIX)
    check_output_path(path, project.get_input_paths())
    with _lock_project_file(path):
        saved = None if overwrite else _load_existing_project(path)
        merged = _merge_projects(path, project, saved) if saved else project
        history = (*saved.file_history, _get_checkpoint(saved, path).file_digest) if saved else ()
        write_project(replace(merged, file_history=history[-_MAX_FILE_HISTORY:]), path, observer)
        project.record_checkpoint(path, compute_digest(path))
    return merged


def merge_saved_changes(path: Path, project: Project) -> Project:
    """Return `project` with the changes that other writers saved to `path`, without writing.

    Raise `SaveConflictError` if saving `project` there would lose anything.
    """
    saved = _load_existing_project(path)
    return _merge_projects(path, project, saved) if saved else project


@contextmanager
def _lock_project_file(path: Path) -> Iterator[None]:
    """Exclude other writers between reading `path` and replacing it."""
    from filelock import SoftFileLock  # Slow to import.

    target = path.resolve()
    lock = SoftFileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(_LOCK_TIMEOUT_SECONDS)
    except TimeoutError:
        raise FileError(
            f"Cannot write {path}: another program is saving it. If none is, delete "
            f"{lock.lock_file}."
        ) from None
    except OSError as error:
        raise FileError(f"Cannot write {path}. {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def _load_existing_project(path: Path) -> Project | None:
    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        return load_project(path)
    except InputError as error:
        is_newer = isinstance(error.__cause__, NewerFormatError)
        reason = "was saved by a newer version of moc-gui" if is_newer else "is not a whole project"
        raise SaveConflictError(f"{path.name} exists, and {reason}.") from None


def _get_checkpoint(saved: Project, path: Path) -> Checkpoint:
    """Return the state in which `saved` was loaded from `path`."""
    return saved.lineage.checkpoints[path.resolve()]


def _merge_projects(path: Path, project: Project, saved: Project) -> Project:
    reading = Reading.from_context(project.create_context())
    current = _get_checkpoint(saved, path)
    base = project.lineage.find_checkpoint(path.resolve())
    # A file that was replaced or restored from a backup does not descend from the checkpoint.
    if base and base.file_digest not in (current.file_digest, *saved.file_history):
        base = None
    if base is None:
        preserved = get_preserved_labellings(saved.create_context())
        config = saved.config.with_columns({**preserved, **dict(saved.config.columns)})
        current = replace(current, decisions=replace(current.decisions, config=config))
    if conflict := _describe_data_conflict(project, reading, saved, current.reading, base):
        raise SaveConflictError(f"{path.name} {conflict}.")

    def remap_decisions(checkpoint: Checkpoint | None) -> Decisions:
        if checkpoint is None:
            return Decisions()
        if checkpoint.reading.fingerprint == reading.fingerprint:
            return checkpoint.decisions
        rows = reading.match_cells(checkpoint.reading)
        return replace(checkpoint.decisions, config=remap_config(checkpoint.decisions.config, rows))

    merged, conflicts = merge_decisions(
        remap_decisions(base), project.decisions, remap_decisions(current), len(reading.cells)
    )
    if conflicts:
        raise SaveConflictError(f"{path.name} has conflicting changes: {'; '.join(conflicts)}.")
    project.tracked_files.tables |= saved.tracked_files.tables
    has_view = replace(project.appearance, colours={}) != Appearance()
    appearance = replace((project if has_view else saved).appearance, colours=merged.colours)
    return replace(
        project, config=merged.config, references=merged.references, appearance=appearance
    )


def _describe_data_conflict(
    project: Project,
    reading: Reading,
    saved: Project,
    saved_reading: Reading,
    base: Checkpoint | None,
) -> str:
    """Describe what `saved` would lose if its counts were replaced by those of `project`."""
    if saved_reading.fingerprint == reading.fingerprint:
        return ""
    if name_count := count_unmatched_names(saved.config, reading.match_cells(saved_reading)):
        return f"has names for {name_count:,} cells that are not in this data"
    if base:
        is_reread = saved_reading.fingerprint != base.reading.fingerprint
        return "has since been saved with its counts read anew" * is_reread
    has_same_cells = np.array_equal(saved_reading.cells.ids, reading.cells.ids)
    if not has_same_cells and saved.config != Decisions().config:
        return "has names or settings for other cells"
    for name in Source.OPTIONS:
        value = getattr(saved.workspace.source, name)
        if value and value != getattr(project.workspace.source, name):
            return f"reads its counts with {name}={value}"
    return ""
