"""The `cluster` and `sweep` commands."""

from argparse import Action, ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from moc_gui.cli.arguments import parse_assignments
from moc_gui.cli.command import Command
from moc_gui.io.files import EXPORT_FORMATS, TABLE_FORMATS, check_output_format
from moc_gui.runtime.errors import InputError

if TYPE_CHECKING:
    from moc_gui.api import Analysis
    from moc_gui.cli.job import Job


class _AppendTreeEdit(Action):
    """Collect `--split` and `--collapse` in their order, as (is_split, cluster) pairs."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None
    ) -> None:
        namespace.tree_edits = [*namespace.tree_edits, ("--split" in self.option_strings, value)]


class Cluster(Command):
    """Cluster the cells, and write a label for each."""

    out_metavar = "LABELS.csv"
    output_formats: ClassVar = {
        "out": EXPORT_FORMATS,
        "splits": TABLE_FORMATS,
        "tree": TABLE_FORMATS,
        "evidence": TABLE_FORMATS,
        "project": (".moc",),
    }

    def add_options(self, parser: ArgumentParser) -> None:
        parser.add_argument("--no-umap", action="store_true", help="leave out the UMAP coordinates")
        parser.add_argument(
            "--columns",
            type=lambda text: [name.strip() for name in text.split(",")],
            metavar="A,B",
            help="compute and write only these columns, such as `cluster`, and no UMAP",
        )
        parser.add_argument(
            "--rare", action="store_true", help="also run scCross, and add `bicluster`"
        )
        parser.add_argument("--doublets", action="store_true", help="also add `doublet_score`")
        parser.add_argument(
            "--split",
            action=_AppendTreeEdit,
            dest="tree_edits",
            default=[],
            metavar="CLUSTER",
            help="replace this cluster (of --cells, if given) by its children",
        )
        parser.add_argument(
            "--collapse",
            action=_AppendTreeEdit,
            dest="tree_edits",
            metavar="CLUSTER",
            help="join this cluster with its sibling",
        )
        parser.add_argument(
            "--graft",
            action="store_true",
            help="put the clusters of --cells into those of all cells",
        )
        parser.add_argument(
            "--recompute", action="store_true", help="give an older project a cluster tree"
        )
        parser.add_argument(
            "--tree", type=Path, metavar="CSV", help="write the cluster tree with its evidence"
        )
        parser.add_argument(
            "--splits", type=Path, metavar="CSV", help="write the tests of scMoC's splits"
        )
        parser.add_argument(
            "--evidence", type=Path, metavar="CSV", help="write each cluster's evidence"
        )
        parser.add_argument(
            "--drop-doublets", action="store_true", help="leave likely doublets out"
        )
        parser.add_argument(
            "--project", type=Path, metavar="P.moc", help="also write a project file"
        )
        parser.add_argument(
            "--overwrite", action="store_true", help="discard that file's names and settings"
        )

    def run(self, job: Job) -> None:
        if (options := job.options).columns:
            check_output_format(options.out, *TABLE_FORMATS)
        analysis = job.build_analysis()
        if options.drop_doublets:
            analysis = analysis.without_doublets()
        if options.project and not options.overwrite:
            analysis = job.merge_saved_project(analysis, options.project)
        if options.recompute:
            analysis = analysis.with_recomputed_clusters()
        for is_split, cluster in options.tree_edits:
            analysis = (analysis.with_split if is_split else analysis.with_collapsed)(cluster)
        if options.graft:
            analysis = analysis.with_grafted()
        if options.tree:
            job.write_table(analysis.get_cluster_tree(), options.tree)
        # The export includes only the results that have been computed before it.
        optional_columns = ["bicluster"] * options.rare + ["doublet_score"] * options.doublets
        analysis.labels(optional_columns)
        if options.columns:
            analysis.export(options.out, [*options.columns, *optional_columns])
        else:
            analysis.labels(umap=not options.no_umap)
            analysis.export(options.out)
        if options.splits:
            job.write_table(analysis.splits(), options.splits)
        if options.evidence:
            job.write_table(analysis.evidence(), options.evidence)
        if options.project:
            analysis.save(options.project, overwrite=options.overwrite)
        for note in analysis.findings:
            job.log(note)
        if not options.columns or "cluster" in options.columns:
            clusters = analysis.labels(["cluster"])["cluster"]
            assigned = clusters[clusters != ""]
            job.log(f"{assigned.nunique()} clusters of {len(assigned):,} cells.")

    def warm_up(self, analysis: Analysis) -> None:
        analysis.labels()


class Sweep(Command):
    """Measure the result over a grid of settings."""

    out_metavar = "SWEEP.csv"
    shortcuts = ("k", "resolution", "kappa", "mu", "n")

    def add_options(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--vary",
            action="append",
            required=True,
            metavar="NAME=A,B,C",
            help="once for each parameter",
        )
        parser.add_argument(
            "--scheduler", metavar="ADDRESS", help="a Dask cluster that sees the same files"
        )

    def run(self, job: Job) -> None:
        options = job.options
        vary = {
            name: [value.strip() for value in values.split(",")]
            for name, values in parse_assignments(options.vary).items()
        }
        analysis = job.build_analysis()
        if options.scheduler:
            with _create_dask_client(options.scheduler) as client:
                table = analysis.sweep(vary, executor=client.get_executor(pure=False))
        else:
            table = analysis.sweep(vary)
        job.write_table(table, options.out)
        if advice := table.attrs.get("advice"):
            job.log(advice)


def _create_dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs the “dask” extra: install moc-gui with it.") from None
    try:
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot use the Dask scheduler {address}: {error}") from None
