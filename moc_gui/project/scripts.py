"""Generates the shell command and the Python script that reproduce a project's labels."""

import os
import shlex
import subprocess
from pathlib import Path

from moc_gui.data import Source
from moc_gui.engine.config import NON_PARAM_SETTINGS
from moc_gui.project.project import Project


def needs_project_file(project: Project) -> bool:
    """Return whether the labels depend on state that command-line options cannot express."""
    config = project.config
    has_joined_sample_column = (config.params.sample_key or "sample") in dict(config.columns)
    clustering_settings = (
        name for name in NON_PARAM_SETTINGS if not name.startswith(("rare", "subanalyses", "group"))
    )
    has_in_memory_input = bool(project.workspace.source.in_memory)
    return (
        has_joined_sample_column
        or has_in_memory_input
        or any(config.get_setting(name) for name in clustering_settings)
    )


def format_shell_command(project: Project, project_path: Path | None = None) -> str:
    """Return a `moc-cli cluster` command that reads `project_path` if given, else the inputs."""
    source, argv = project.workspace.source, ["moc-cli", "cluster"]
    if project_path:
        argv.append(str(project_path))
    else:
        argv += map(str, source.paths)
        for option, paths in (("--rna", source.rna), ("--atac", source.atac)):
            argv += [argument for path in paths for argument in (option, str(path))]
        for name in Source.OPTIONS:
            if value := getattr(source, name):
                argv += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        for name, value in project.config.params.get_non_defaults().items():
            string = ",".join(map(str, value)) if isinstance(value, tuple) else value
            argv += ["--set", f"{name}={string}"]
    argv += ["--out", "labels.csv"]
    return subprocess.list2cmdline(argv) if os.name == "nt" else shlex.join(argv)


def format_python_script(project: Project, project_path: Path | None = None) -> str:
    """Return a Python script that opens `project_path` if given, else the inputs."""
    source = project.workspace.source
    if project_path:
        expression = f"moc_gui.open_project({str(project_path)!r})"
    else:
        options: dict[str, object] = {
            "rna": list(map(str, source.rna)),
            "atac": list(map(str, source.atac)),
        }
        options |= {name: getattr(source, name) for name in Source.OPTIONS}
        options["gene_annotation"] = source.gene_annotation and str(source.gene_annotation)
        arguments = [repr(str(path)) for path in source.paths]
        arguments += [f"{name}={value!r}" for name, value in options.items() if value]
        expression = f"moc_gui.open_data({', '.join(arguments)})"
        if changes := project.config.params.get_non_defaults():
            expression += (
                f".with_params({', '.join(f'{name}={value!r}' for name, value in changes.items())})"
            )
    return f"import moc_gui\n\nanalysis = {expression}\nlabels = analysis.labels()\n"
