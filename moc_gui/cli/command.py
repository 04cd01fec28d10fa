"""The base class of subcommands. Command modules must avoid slow imports, to keep `--help` fast."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from moc_gui.cli.arguments import add_input_options, add_parameter_options
from moc_gui.io.files import TABLE_FORMATS

if TYPE_CHECKING:
    from moc_gui.api import Analysis
    from moc_gui.cli.job import Job


class Command:
    """A subcommand. Its name is the lower-case class name, and its help is the class docstring."""

    out_metavar: ClassVar[str]
    """The placeholder for `--out` in the help."""
    output_formats: ClassVar[dict[str, tuple[str, ...]]] = {"out": TABLE_FORMATS}
    """The allowed file suffixes of each output option."""
    reads_counts: ClassVar[bool] = True
    shortcuts: ClassVar[tuple[str, ...] | None] = ("k", "resolution")
    """The parameters with a dedicated option besides `--set`, or None to accept no parameters."""

    def add_options(self, parser: ArgumentParser) -> None:
        """Add the options other than the inputs and the parameters."""

    def run(self, job: Job) -> None:
        raise NotImplementedError

    def warm_up(self, analysis: Analysis) -> None:
        """Run the kernels on a small `analysis`, so that `--timings` counts loading as `import`."""
        analysis.markers()

    def add_subparser(self, subparsers: Any) -> None:
        parser = subparsers.add_parser(
            type(self).__name__.lower(),
            help=self.__doc__,
            description=self.__doc__,
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        parser.set_defaults(command=self)
        parser.add_argument(
            "--out", required=True, type=Path, metavar=self.out_metavar, help="the file to write"
        )
        parser.add_argument(
            "--timings", type=Path, metavar="JSON", help="write each step's time in seconds"
        )
        if self.reads_counts:
            add_input_options(parser)
        if self.shortcuts is not None:
            add_parameter_options(parser, self.shortcuts)
        self.add_options(parser)
