"""The functions that create an `Analysis`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from moc_gui.analysis.joined_tables import rejoin_changed_tables
from moc_gui.analysis.loading import open_source
from moc_gui.analysis.transfer import transfer_config
from moc_gui.api.analysis import Analysis
from moc_gui.api.base import File, Files
from moc_gui.api.messages import LoggingObserver, report_reader_decisions
from moc_gui.data import Orientation, Source
from moc_gui.engine.workspace import Observer
from moc_gui.io.formats.in_memory import is_scverse
from moc_gui.project.initial_appearance import build_initial_appearance
from moc_gui.project.project import PROJECT_SUFFIX, Project
from moc_gui.project.project_file import load_project
from moc_gui.project.relocation import relocate_source, relocate_workspace
from moc_gui.runtime.errors import InputError


def open_data(
    *inputs: File | Any,
    rna: Files = (),
    atac: Files = (),
    rna_layer: str | None = None,
    atac_layer: str | None = None,
    cells_in: Orientation | None = None,
    keep_droplets: bool = False,
    keep_values: bool = False,
    keep_features: bool = False,
    match_symbols: bool = False,
    keep_non_genes: bool = False,
    keep_zeros: bool = False,
    gene_annotation: File | None = None,
    demo: bool = False,
) -> Analysis:
    """Read counts from files, directories, or AnnData and MuData objects.

    The keyword arguments override what the readers would infer from the contents.

    Parameters
    ----------
    *inputs
        Any of the formats in `docs/inputs.md`. RNA and ATAC are paired by barcode, and additional
        inputs are additional samples. Objects are never modified.
    rna, atac
        Files to read as that modality, regardless of their feature names.
    rna_layer, atac_layer
        The matrix that holds the raw counts, such as `X` or the name of a layer.
    cells_in
        Whether a text table has its cells in `"rows"` or in `"columns"`.
    keep_droplets
        Keep the empty droplets of a raw matrix.
    keep_values
        Use normalised or log-transformed values unchanged, without recovering the counts.
    keep_features
        Keep rows and columns that appear to be neither genes nor cells, such as `__no_feature`.
    match_symbols
        Merge samples on exact gene symbols, even if they have gene IDs.
    keep_non_genes
        Read spike-ins, antibodies and hashtags as genes, unless the file gives them another type.
    keep_zeros
        Keep the features that some samples of a merged file did not measure, with their zeros.
    gene_annotation
        A GTF or GFF3 file, which gives symbols to genes that are named by Ensembl ids.
    demo
        Simulate a paired dataset instead of reading inputs.

    Returns
    -------
    Analysis
        An analysis with default parameters. What the readers inferred is logged, and kept
        in its `notes`.

    Warns
    -----
    DataWarning
        If files, barcodes or features of the input were not loaded.
    """
    source = Source(
        _to_paths([item for item in inputs if not is_scverse(item)]),
        rna=_to_paths(rna),
        atac=_to_paths(atac),
        rna_layer=rna_layer,
        atac_layer=atac_layer,
        cells_in=cells_in,
        keep_droplets=keep_droplets,
        demo=demo,
        keep_values=keep_values,
        keep_features=keep_features,
        match_symbols=match_symbols,
        keep_non_genes=keep_non_genes,
        keep_zeros=keep_zeros,
        gene_annotation=Path(gene_annotation) if gene_annotation else None,
        in_memory=tuple(filter(is_scverse, inputs)),
    )
    return _report_opening(load_analysis(source, LoggingObserver()))


def open_project(path: File, *, data: Files = (), reread: bool = False) -> Analysis:
    """Open a project file. The counts are read only to compute results that are not stored.

    Parameters
    ----------
    path
        The `.moc` file.
    data
        The new paths of the counts, if they have moved separately from the project.
    reread
        Reload the input files, if they have changed or are now parsed differently. The annotation,
        tables and parameters are transferred by barcode, and stored labellings as `NAME (saved)`.

    Returns
    -------
    Analysis
        An analysis with the saved settings and results.
    """
    return _report_opening(
        load_saved_analysis(Path(path), _to_paths(data), reread, LoggingObserver())
    )


def load_analysis(source: Source, observer: Observer) -> Analysis:
    """Read `source` into an analysis with default settings."""
    if projects := [path for path in source.paths if path.suffix.lower() == PROJECT_SUFFIX]:
        raise InputError(f"{projects[0].name} is a project. Open it with `open_project`.")
    workspace = open_source(source)
    return Analysis(Project(workspace, appearance=build_initial_appearance(workspace)), observer)


def load_saved_analysis(
    path: Path, data: tuple[Path, ...], reread: bool, observer: Observer
) -> Analysis:
    """Read a project file. The parameters are those of `open_project`."""
    project = load_project(path)
    if reread:
        source = replace(relocate_source(project.workspace.source, data), read_before=())
        workspace = open_source(source)
        config, warning = transfer_config(project.create_context(), workspace)
        if warning:
            observer.on_message(f"{warning} {path.name} keeps them.", is_warning=True)
        appearance = build_initial_appearance(workspace)
        colours = {**appearance.colours, **project.appearance.colours}
        project = project.fork(
            workspace=workspace, config=config, appearance=replace(appearance, colours=colours)
        )
    elif data:
        relocate_workspace(project.workspace, data)
    config, warning = rejoin_changed_tables(project.create_context())
    if warning:
        observer.on_message(warning, is_warning=True)
    return Analysis(replace(project, config=config), observer)


def _report_opening(analysis: Analysis) -> Analysis:
    report_reader_decisions(analysis.project.create_context(analysis.observer))
    return analysis


def _to_paths(files: Files) -> tuple[Path, ...]:
    return (Path(files),) if isinstance(files, str | PathLike) else tuple(map(Path, files))
