"""The `rare` command."""

from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from moc_gui.cli.command import Command
from moc_gui.io.files import TABLE_FORMATS

if TYPE_CHECKING:
    from moc_gui.api import Analysis
    from moc_gui.cli.job import Job


class Rare(Command):
    """List the rare groups of cells, best first, each with its genes."""

    out_metavar = "RARE.json"
    output_formats: ClassVar = {
        "out": (".json",),
        "genes": TABLE_FORMATS,
        "table": TABLE_FORMATS,
        "membership": TABLE_FORMATS,
    }
    shortcuts = ("kappa", "mu", "n", "max_share", "min_genes")

    def add_options(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--exclude-cells", type=Path, metavar="BARCODES", help="cells no group may have"
        )
        parser.add_argument(
            "--start-cells", type=Path, metavar="BARCODES", help="grow one group from these"
        )
        parser.add_argument("--genes", type=Path, metavar="CSV", help="write each group's genes")
        parser.add_argument(
            "--membership", type=Path, metavar="CSV", help="write every cell of every group"
        )
        parser.add_argument(
            "--table",
            type=Path,
            metavar="CSV",
            help="write one row for each group, with its node, ATAC check and warnings",
        )

    def run(self, job: Job) -> None:
        options, analysis = job.options, job.build_analysis()
        if options.exclude_cells:
            analysis = analysis.with_rare_excluded(options.exclude_cells)
        if options.start_cells:
            analysis = analysis.with_rare_start(options.start_cells)
        job.write_json(document := analysis.rare(), options.out)
        if options.genes:
            job.write_table(analysis.rare_genes(), options.genes)
        if options.membership:
            job.write_table(analysis.get_rare_membership(), options.membership)
        if options.table:
            job.write_table(analysis.rare_table(), options.table)
        common_note = f" Too large to be rare: {len(document['common'])}." * bool(
            document["common"]
        )
        job.log(f"Rare groups: {len(document['biclusters'])}.{common_note} {document['ending']}")

    def warm_up(self, analysis: Analysis) -> None:
        analysis.with_params(max_share=0.5, n=1).rare()
        analysis.with_params(rare_method="sccross", n=1).rare()
