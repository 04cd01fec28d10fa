"""The `markers`, `annotate`, `transfer`, `enrich` and `motifs` commands."""

from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING

import moc_gui
from moc_gui.cli.arguments import add_groups_option, add_modality_option, add_motif_options
from moc_gui.cli.command import Command
from moc_gui.params import Params
from moc_gui.runtime.progress import progress_callback

if TYPE_CHECKING:
    from moc_gui.cli.job import Job


class Markers(Command):
    """Find each group's marker genes or peaks."""

    out_metavar = "MARKERS.csv"

    def add_options(self, parser: ArgumentParser) -> None:
        add_groups_option(parser)
        add_modality_option(parser, "protein")
        parser.add_argument(
            "--nearest-genes", type=Path, metavar="GTF", help="or Cell Ranger's peak annotation"
        )

    def run(self, job: Job) -> None:
        options = job.options
        table = job.build_analysis().markers(
            options.groups, modality=options.modality, genes=options.nearest_genes
        )
        job.write_table(table, options.out)
        for note in table.attrs["notes"]:
            job.log(note)


class Annotate(Command):
    """Suggest a cell type for each group."""

    out_metavar = "TYPES.csv"

    def add_options(self, parser: ArgumentParser) -> None:
        add_groups_option(parser)
        parser.add_argument(
            "--markers",
            type=Path,
            metavar="LIST",
            help="rows of “cell type,gene”, or GMT; default: the built-in, model-compiled list",
        )

    def run(self, job: Job) -> None:
        options = job.options
        table = job.build_analysis().cell_types(options.markers, options.groups)
        job.write_table(table, options.out)
        job.log(table.attrs["note"])


class Transfer(Command):
    """Label the cells with the types of an annotated reference."""

    out_metavar = "LABELS.csv"

    def add_options(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--reference", required=True, type=Path, metavar="FILE", help="data or a project"
        )
        parser.add_argument(
            "--reference-column", required=True, metavar="COLUMN", help="its column of labels"
        )

    def run(self, job: Job) -> None:
        options, analysis = job.options, job.build_analysis()
        with job.measure_time("transfer"):
            table = analysis.transfer_labels(options.reference, options.reference_column)
        job.write_table(table, options.out)


class Enrich(Command):
    """Test a list of genes against gene sets."""

    out_metavar, reads_counts, shortcuts = "SETS.csv", False, None

    def add_options(self, parser: ArgumentParser) -> None:
        parser.add_argument("genes", type=Path, metavar="GENES.txt")
        parser.add_argument(
            "--sets", required=True, type=Path, metavar="SETS.gmt", help="or a marker list"
        )
        parser.add_argument(
            "--universe", required=True, type=Path, metavar="GENES.txt", help="all measured genes"
        )

    def run(self, job: Job) -> None:
        from moc_gui.api.interpretation import compute_enrichment
        from moc_gui.io.references.gene_lists import read_genes

        options = job.options
        with job.measure_time("enrich"):
            genes = read_genes(options.genes, upregulated_only=True)
            universe = read_genes(options.universe)
            job.log(f"Read {len(genes):,} genes, and a universe of {len(universe):,}.")
            table = compute_enrichment(genes, options.sets, universe, job.observer)
        job.write_table(table, options.out)


class Motifs(Command):
    """Test sequences or peaks for enriched motifs."""

    out_metavar, reads_counts, shortcuts = "MOTIFS.csv", False, None

    def add_options(self, parser: ArgumentParser) -> None:
        parser.add_argument("query", type=Path, metavar="QUERY", help="FASTA, or BED with --genome")
        parser.add_argument(
            "--background", required=True, type=Path, help="in the same form as QUERY"
        )
        add_motif_options(parser)
        parser.add_argument("--seed", default=0)

    def run(self, job: Job) -> None:
        options = job.options
        seed = Params().with_changes(seed=options.seed).seed
        with (
            job.measure_time("motifs"),
            progress_callback(lambda fraction: job.log(f"Scanning: {round(fraction or 0, 1):.0%}")),
        ):
            table = moc_gui.motif_enrichment(
                options.query,
                options.background,
                genome=options.genome,
                motif_file=options.motifs,
                seed=seed,
            )
        job.write_table(table, options.out)
