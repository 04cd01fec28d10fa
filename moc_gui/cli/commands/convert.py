"""The `convert` and `export` commands."""

from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from moc_gui.cli.command import Command
from moc_gui.io.files import EXPORT_FORMATS, SCVERSE_FORMATS

if TYPE_CHECKING:
    from moc_gui.cli.job import Job


class Convert(Command):
    """Write the paired raw counts as one file."""

    out_metavar, shortcuts = "DATA.h5mu", None
    output_formats: ClassVar = {"out": SCVERSE_FORMATS}

    def run(self, job: Job) -> None:
        job.open_inputs().convert(job.options.out)


class Export(Command):
    """Write a project's labels, or its data with them."""

    out_metavar, reads_counts, shortcuts = "LABELS.csv|DATA.h5mu", False, None
    output_formats: ClassVar = {"out": EXPORT_FORMATS}

    def add_options(self, parser: ArgumentParser) -> None:
        parser.add_argument("project", type=Path, metavar="P.moc")
        parser.add_argument(
            "--data", type=Path, nargs="+", default=(), help="new paths of moved count files"
        )
        parser.add_argument(
            "--reread", action="store_true", help="reload the input files, keeping the annotation"
        )
        parser.add_argument("--columns", metavar="A,B,C", help="the columns of a CSV")
        parser.add_argument("--loupe", action="store_true", help="a CSV that Loupe Browser imports")

    def run(self, job: Job) -> None:
        options = job.options
        analysis = job.open_project(options.project, options.data)
        columns = options.columns.split(",") if options.columns else None
        analysis.export(options.out, columns, loupe=options.loupe)
