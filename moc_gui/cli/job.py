"""One invocation of a command: opening its inputs, validating its outputs and timing it."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from moc_gui import api
from moc_gui.api.sources import load_analysis, load_saved_analysis
from moc_gui.cli.arguments import COMMON_SHORTCUTS, parse_assignments
from moc_gui.data import Source
from moc_gui.demo.simulation import simulate_demo
from moc_gui.engine.workspace import Observer, Workspace
from moc_gui.io.export.spreadsheet import write_table
from moc_gui.io.files import check_output_format, check_output_path, write_atomically
from moc_gui.params import Params, format_param_value
from moc_gui.project.project import PROJECT_SUFFIX, Project
from moc_gui.project.saving import SaveConflictError, merge_saved_changes
from moc_gui.runtime.errors import InputError


class _StderrObserver(Observer):
    """Prints each distinct message once, to stderr."""

    def __init__(self) -> None:
        self._printed: set[str] = set()

    def on_progress(self, label: str, fraction: float | None) -> None:
        self.on_message(label)

    def on_message(self, message: str, *, is_warning: bool = False) -> None:
        if message not in self._printed:
            self._printed.add(message)
            sys.stderr.write(f"{message}\n")  # One write, so that threads cannot interleave lines.


class Job:
    """The state of one command invocation.

    `output_formats`, `shortcuts` and `warm_up` are the `Command` members of the same names.
    """

    def __init__(
        self,
        options: Namespace,
        output_formats: dict[str, tuple[str, ...]],
        shortcuts: tuple[str, ...],
        warm_up: Callable[[api.Analysis], None],
        import_seconds: float,
    ) -> None:
        self.options, self.observer = options, _StderrObserver()
        self._shortcuts, self._warm_up = shortcuts, warm_up
        self.timings = {"import": import_seconds}
        self.workspace: Workspace | None = None
        all_formats = output_formats | {"timings": (".json",)}
        self.output_paths: dict[str, Path] = {
            name: path for name in all_formats if (path := getattr(options, name))
        }
        self.input_paths = [
            path
            for name, value in vars(options).items()
            for path in (value if isinstance(value, list) else [value])
            if isinstance(path, Path) and name not in all_formats
        ]
        if len({path.resolve() for path in self.output_paths.values()}) < len(self.output_paths):
            raise InputError("Two output options have the same path. Give each a different file.")
        self._check_outputs()
        for name, path in self.output_paths.items():
            check_output_format(path, *all_formats[name])

    def finish(self) -> None:
        """Write the timings, if requested, and log the output paths."""
        if self.options.timings:
            step_timings = self.workspace.timings if self.workspace else {}
            self.write_json(self.timings | step_timings, self.options.timings)
        self.log(f"Wrote {', '.join(map(str, self.output_paths.values()))}.")

    def open_inputs(self) -> api.Analysis:
        """Open the input data or project, and join the `--metadata` tables."""
        options = self.options
        with self.measure_time("load"):
            projects = [path for path in options.inputs if path.suffix.lower() == PROJECT_SUFFIX]
            if projects:
                data = [path for path in options.inputs if path != projects[0]]
                analysis = self.open_project(projects[0], data)
            else:
                paths = tuple(options.inputs), tuple(options.rna), tuple(options.atac)
                overrides = {name: getattr(options, name) for name in Source.OPTIONS}
                analysis = load_analysis(Source(*paths, **overrides), self.observer)
            for note in analysis.notes:
                self.log(note)
            for table in options.metadata:
                analysis = analysis.with_metadata(table)
        self.workspace = analysis.project.workspace
        self.input_paths += analysis.project.get_input_paths()
        self._check_outputs()
        return analysis

    def open_project(self, path: Path, data: list[Path]) -> api.Analysis:
        """Open a project whose counts have moved to `data`, if that is not empty."""
        return load_saved_analysis(path, tuple(data), self.options.reread, self.observer)

    def build_analysis(self) -> api.Analysis:
        """Open the inputs, and apply the parameter, `--cells` and `--blacklist` options."""
        options = self.options
        changes = self._get_param_changes()
        Params().with_changes(**changes)  # Validate before the slow loading step.
        analysis = self.open_inputs()
        if options.cells:
            analysis = analysis.with_cells(options.cells)
        analysis = analysis.with_params(**changes)
        if options.blacklist:
            analysis = analysis.with_blacklist(options.blacklist)
        if options.timings:
            with self.measure_time("import"):
                self._warm_up(
                    api.Analysis(Project(Workspace.from_dataset(simulate_demo(n_cells=400))))
                )
        return analysis

    def _get_param_changes(self) -> dict[str, object]:
        options = self.options
        shortcut_values = {
            name: getattr(options, name) for name in (*self._shortcuts, *COMMON_SHORTCUTS)
        }
        changes = {name: value for name, value in shortcut_values.items() if value is not None}
        return changes | ({"qc": False} if options.no_qc else {}) | parse_assignments(options.set)

    def merge_saved_project(self, analysis: api.Analysis, path: Path) -> api.Analysis:
        """Merge in the project at `path`. Call it before computing, to detect conflicts early."""
        advice = f"Give {path.name} as the input to change it, or another name, or add --overwrite."
        try:
            project = merge_saved_changes(path, analysis.project)
        except SaveConflictError as conflict:
            raise SaveConflictError(f"{conflict} {advice}") from None
        params = project.config.params
        adopted = ", ".join(
            f"{name}={format_param_value(value)}"
            for name, value in params
            if value != getattr(analysis.params, name)
        )
        # An option that restates a default is not a change to merge, but must still hold.
        if params.with_changes(**self._get_param_changes()) != params:
            raise SaveConflictError(f"{path.name} has conflicting changes: {adopted}. {advice}")
        if project.config != analysis.project.config:
            self.log(f"Keeping the work in {path.name}{f', with {adopted}' * bool(adopted)}.")
        return replace(analysis, project=project)

    @contextmanager
    def measure_time(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.timings[name] = self.timings.get(name, 0) + time.perf_counter() - start

    def _check_outputs(self) -> None:
        for name, path in self.output_paths.items():
            # A project may be updated in place. Saving it protects the other inputs.
            is_in_place = name == "project" and path.suffix.lower() == PROJECT_SUFFIX
            check_output_path(path, () if is_in_place else self.input_paths)

    def write_table(self, table: pd.DataFrame, path: Path) -> None:
        with write_atomically(path, self.input_paths) as temporary_path:
            write_table(table, temporary_path)

    def write_json(self, document: object, path: Path) -> None:
        with write_atomically(path, self.input_paths) as temporary_path:
            temporary_path.write_text(json.dumps(document, indent=1), encoding="utf-8")

    def log(self, message: str) -> None:
        """Print `message` to stderr, unless it has been printed already."""
        self.observer.on_message(message)
