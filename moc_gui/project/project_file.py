"""Reading and writing of project files. `docs/files.md` specifies the format."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from moc_gui.analysis import columns, embeddings, qc_notes  # noqa: F401  They register results.
from moc_gui.analysis.loading import get_fingerprint, get_overview, reload_dataset
from moc_gui.data import Cells
from moc_gui.engine.cache import matches_config
from moc_gui.engine.config import SETTING_NAMES, AnalysisConfig
from moc_gui.engine.results import Result
from moc_gui.engine.workspace import Observer, StepContext, StoredResult, Workspace
from moc_gui.io.files import check_output_format, wrap_read_errors, write_atomically
from moc_gui.project.archive import Tree, read_archive, write_archive
from moc_gui.project.migrations import FORMAT_VERSION, migrate_tree
from moc_gui.project.project import PROJECT_SUFFIX, Project, TrackedFiles
from moc_gui.project.relocation import resolve_moved_path
from moc_gui.project.reproducibility import compute_code_hash, get_library_versions
from moc_gui.project.schema import decode_value, encode_value

_SETTINGS_WITHOUT_OLD_RESULTS = (
    "merges", "joined_tables", "tree_edits", "grafts", "subanalyses", "use_saved_clusters",
    "rare_method", "rare_names", "rare_edits", "group_orders", "covariates",
)  # fmt: skip
"""The settings on which no result depends that was stored before they existed."""


def write_project(project: Project, path: Path, observer: Observer | None = None) -> None:
    """Write `project` to `path`, replacing any file. `saving.save_project` merges with it."""
    check_output_format(path, PROJECT_SUFFIX)
    workspace, config, context = project.workspace, project.config, project.create_context(observer)
    cells, files = workspace.cells, tuple(file for file, _ in get_overview(context).files)
    # The archive stores each array object once.
    ids = cells.barcodes if np.array_equal(cells.ids, cells.barcodes) else cells.ids
    tree = {
        "format": FORMAT_VERSION,
        "versions": get_library_versions(),
        "history": project.file_history,
        "saved_in": encode_value(path.absolute().parent),
        "source": encode_value(replace(workspace.source, read_before=files, in_memory=())),
        "fingerprint": get_fingerprint(workspace),
        "kinds": workspace.modalities,
        "cells": {
            "barcodes": encode_value(cells.barcodes),
            "ids": encode_value(ids),
            "metadata": encode_value(list(cells.metadata.items())),
            "embeddings": encode_value(cells.embeddings),
        },
        # Includes defaults, so that changed defaults in a later version do not affect the project.
        "decisions": {name: encode_value(config.get_setting(name)) for name in SETTING_NAMES},
        "columns": encode_value(config.columns),
        "references": {role: encode_value(file) for role, file in project.references.items()},
        "tables": encode_value(sorted(project.tracked_files.tables)),
        "appearance": encode_value(project.appearance),
        "results": [_encode_result(stored) for stored in _select_results_to_save(context)],
    }
    with write_atomically(path, project.get_input_paths()) as temporary_path:
        write_archive(temporary_path, tree)


def load_project(path: Path) -> Project:
    """Load the project at `path`. The counts are read only when a computation needs them."""
    with wrap_read_errors(path):
        old_tree, file_digest = read_archive(path)
        tree = migrate_tree(old_tree)
        saved_directory = Path(tree["saved_in"]["text"])
        document = decode_value(
            tree,
            partial(
                resolve_moved_path,
                saved_directory=saved_directory,
                current_directory=path.absolute().parent,
            ),
        )
        cells = Cells(**document["cells"] | {"metadata": dict(document["cells"]["metadata"])})
        config = AnalysisConfig(columns=document["columns"]).with_settings(document["decisions"])
        workspace = Workspace(document["source"], cells, document["kinds"], reload_dataset)
        workspace.fingerprint = document["fingerprint"]
        # Any stored result may depend on a setting that was introduced after the file was saved.
        newer_settings = {
            name: config.get_setting(name)
            for name in {*SETTING_NAMES} - {*document["decisions"], *_SETTINGS_WITHOUT_OLD_RESULTS}
        }
        workspace.stored_results = [
            _decode_result(result_tree, newer_settings) for result_tree in document["results"]
        ]
        project = Project(
            workspace,
            config,
            document["references"],
            document["appearance"],
            TrackedFiles(set(document["tables"])),
            file_history=document["history"],
        )
        project.record_checkpoint(path, file_digest)
        return project


def _select_results_to_save(context: StepContext) -> list[StoredResult]:
    """Return the results for the current config, and stored ones that may not be recomputable."""
    has_counts = context.workspace.loaded_dataset is not None
    retained = [
        stored
        for stored in context.workspace.stored_results
        if matches_config(stored.dependencies, context.config)
        or not (stored.reproducible and has_counts)
    ]
    computed = (
        result.to_stored(context)
        for result in Result.registry.values()
        if not result.find_stored(context)
    )
    return [*retained, *filter(None, computed)]


def _encode_result(stored: StoredResult) -> Tree:
    return {
        "name": stored.name,
        "value": encode_value(stored.value),
        "made_with": {name: encode_value(value) for name, value in stored.dependencies.items()},
        "reproduced_by": compute_code_hash() if stored.reproducible else None,
        "irreproducible": stored.reproducible is False,
    }


def _decode_result(tree: Tree, newer_settings: Tree) -> StoredResult:
    stored = StoredResult(tree["name"], tree["value"], newer_settings | tree["made_with"])
    if tree["irreproducible"] or tree["reproduced_by"] == compute_code_hash():
        stored.reproducible = not tree["irreproducible"]
    return stored
