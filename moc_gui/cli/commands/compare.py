"""The `compare` command."""

from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from moc_gui.cli.arguments import add_groups_option, add_modality_option
from moc_gui.cli.command import Command
from moc_gui.io.files import TABLE_FORMATS

if TYPE_CHECKING:
    from moc_gui.cli.job import Job


class Compare(Command):
    """Test a condition within every group, with the samples as replicates."""

    out_metavar = "GENES.csv"
    output_formats: ClassVar = {"out": TABLE_FORMATS, "abundance": TABLE_FORMATS}

    def add_options(self, parser: ArgumentParser) -> None:
        add_groups_option(parser)
        parser.add_argument(
            "--condition", required=True, metavar="COLUMN", help="of the data or the sample sheet"
        )
        parser.add_argument("--paired-by", metavar="COLUMN", help="such as the donor")
        parser.add_argument("--tested", metavar="CONDITION", help="default: the later of two")
        parser.add_argument("--reference", metavar="CONDITION", help="default: the earlier of two")
        parser.add_argument(
            "--covariate",
            dest="covariates",
            action="extend",
            nargs="+",
            default=[],
            metavar="COLUMN",
            help="adjust for these, such as the batch or the sex",
        )
        parser.add_argument("--samples", type=Path, metavar="SHEET.csv", help="join by sample")
        parser.add_argument(
            "--abundance", type=Path, metavar="SHARES.csv", help="also test each group's proportion"
        )
        add_modality_option(parser)

    def run(self, job: Job) -> None:
        options, analysis = job.options, job.build_analysis()
        if options.samples:
            analysis = analysis.with_samples(options.samples)
        option_names = ("groups", "condition", "paired_by", "tested", "reference", "covariates")
        design = {name: getattr(options, name) for name in option_names}
        table = analysis.compare(**design, modality=options.modality)
        job.write_table(table, options.out)
        if options.abundance:
            job.write_table(analysis.abundance(**design), options.abundance)
