"""The `links`, `coverage` and `activity` commands."""

from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from moc_gui.cli.arguments import add_groups_option, add_motif_options
from moc_gui.cli.command import Command
from moc_gui.io.files import TABLE_FORMATS
from moc_gui.runtime.errors import InputError

if TYPE_CHECKING:
    from moc_gui.cli.job import Job


def _add_common_options(parser: ArgumentParser) -> None:
    add_groups_option(parser)
    parser.add_argument(
        "--genes",
        type=Path,
        metavar="ANNOTATION",
        help="GTF, GFF3 or a UCSC table; Cell Ranger ARC's counts need none",
    )


class Links(Command):
    """Link each gene to the peaks near it that are open where it is expressed."""

    out_metavar = "LINKS.csv"

    def add_options(self, parser: ArgumentParser) -> None:
        _add_common_options(parser)
        parser.add_argument(
            "--window",
            type=int,
            default=500_000,
            metavar="BASES",
            help="on each side of a gene's start; default: 500000",
        )

    def run(self, job: Job) -> None:
        options = job.options
        table = job.build_analysis().links(
            options.genes, window=options.window, groups=options.groups
        )
        job.log(f"{table['holds'].count():,} of {len(table):,} pairs are links, at an FDR of 5%.")
        job.write_table(table, options.out)


class Coverage(Command):
    """Count each group's cut sites along a region, from fragment files."""

    out_metavar = "TRACK.csv"
    output_formats: ClassVar = {"out": TABLE_FORMATS, "quality": TABLE_FORMATS}

    def add_options(self, parser: ArgumentParser) -> None:
        _add_common_options(parser)
        parser.add_argument("--region", required=True, help="chr1:1000-9000 as in BED, or a gene")
        parser.add_argument(
            "--fragments",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="once for each sample; default: those beside the counts",
        )
        parser.add_argument("--bin", type=int, default=50, metavar="BASES", help="default: 50")
        parser.add_argument(
            "--quality",
            type=Path,
            metavar="CELLS.csv",
            help="also write each cell's TSS enrichment and nucleosome signal",
        )

    def run(self, job: Job) -> None:
        options, analysis = job.options, job.build_analysis()
        files = {"fragments": options.fragments, "genes": options.genes}
        table = analysis.coverage(options.region, options.groups, bin=options.bin, **files)
        job.write_table(table, options.out)
        if options.quality:
            job.write_table(analysis.fragment_quality(**files).reset_index(), options.quality)


class Activity(Command):
    """Find the genes, or with --genome the motifs, whose chromatin is most open in each group."""

    out_metavar = "ACTIVITY.csv"
    output_formats: ClassVar = {
        "out": TABLE_FORMATS,
        "per_cell": TABLE_FORMATS,
        "types": TABLE_FORMATS,
    }

    def add_options(self, parser: ArgumentParser) -> None:
        _add_common_options(parser)
        parser.add_argument(
            "--types", type=Path, metavar="TYPES.csv", help="also suggest types from gene activity"
        )
        add_motif_options(parser)
        parser.add_argument(
            "--per-cell", type=Path, metavar="CELLS.csv", help="also write each cell's motif scores"
        )

    def run(self, job: Job) -> None:
        options = job.options
        if not options.genome and (options.motifs or options.per_cell):
            raise InputError("--motifs and --per-cell require --genome.")
        analysis, files = job.build_analysis(), (options.genome, options.motifs)
        if options.types:
            job.write_table(
                analysis.cell_types_by_activity(options.groups, options.genes), options.types
            )
        if not options.genome:
            job.write_table(analysis.active_genes(options.groups, options.genes), options.out)
            return
        job.write_table(analysis.active_motifs(options.groups, *files), options.out)
        if options.per_cell:
            job.write_table(analysis.motif_activity(*files).reset_index(), options.per_cell)
