"""Export of results as tables and files."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from moc_gui.analysis import columns, embeddings, quality
from moc_gui.analysis.clusters import labellings
from moc_gui.analysis.clusters.tree import get_cut
from moc_gui.analysis.clusters.tree_evidence import build_tree_table
from moc_gui.analysis.loupe import build_loupe_barcodes
from moc_gui.analysis.reference_labels import REFERENCE_COLUMNS
from moc_gui.data import Array, Column, Labels, Modality, scatter_rows
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.scverse import ExportResults, write_scverse
from moc_gui.io.files import SCVERSE_FORMATS, check_output_format, get_format_suffix


def list_default_columns(context: StepContext) -> list[str]:
    """Return the default export columns: the labels, and optional results already computed."""
    always_exported = (
        record.result.name
        for record in columns.COMPUTED_COLUMNS
        if record.export_policy == "always"
    )
    already_computed = (
        name
        for name, record in columns.get_computed_columns(context).items()
        if record.export_policy == "once made" and record.result.peek(context)
    )
    return [
        *always_exported,
        *context.config.annotations,
        *(name for name, _ in context.config.columns if name in REFERENCE_COLUMNS),
        *already_computed,
        *_peek_umap_columns(context),
    ]


def _peek_umap_columns(context: StepContext) -> dict[str, Array]:
    layouts = {
        embedding.get_umap.name: embedding.get_umap.peek(context)
        for embedding in embeddings.get_available_embeddings(context)
    }
    return {
        f"{name}_{axis + 1}": layout[:, axis]
        for name, layout in layouts.items()
        if layout is not None
        for axis in range(2)
    }


def _get_export_column(context: StepContext, name: str) -> Column:
    """Return the column `name`, or a blank one for a default column that the data lacks.

    This gives every labels file the same leading columns.
    """
    if is_blank_column(context, name):
        return Labels.create_unlabelled(len(context.cells))
    return columns.get_column(context, name)


def is_blank_column(context: StepContext, name: str) -> bool:
    """Return whether `name` is a default column that needs a modality which the data lacks."""
    return name not in columns.get_computed_columns(context) and any(
        record.result.name == name and record.export_policy == "always"
        for record in columns.COMPUTED_COLUMNS
    )


def build_labels_table(context: StepContext, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Build a table of the columns `names` (or the defaults), with one row per loaded cell."""
    cells, coordinates = context.cells, _peek_umap_columns(context)
    table = {"barcode": cells.barcodes}
    names = list_default_columns(context) if names is None else names
    labellings.compute_both_methods(context, names)
    for name in names:
        if name in coordinates:
            table[name] = coordinates[name]
        elif name != "barcode":
            column = _get_export_column(context, name)
            table[name] = column.to_strings() if isinstance(column, Labels) else column.values
    if not np.array_equal(cells.ids, cells.barcodes):
        table["cell"] = cells.ids
    return pd.DataFrame(table)


def build_loupe_table(context: StepContext, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Build a table of `Barcode` and the non-empty categorical columns, for Loupe Browser."""
    table = build_labels_table(context, names).drop(columns="cell", errors="ignore")
    categories = [
        name
        for name, column in table.items()
        if not pd.api.types.is_numeric_dtype(column) and column.any()
    ]
    table["barcode"] = build_loupe_barcodes(context)
    return table[categories].rename(columns={"barcode": "Barcode"})


def build_splits_table(context: StepContext) -> pd.DataFrame:
    """Build a table with one row per scMoC split, whether accepted or rejected."""
    column_names = ["rna_cluster", "origin", "clusters", "z", "gap", "accepted", "remark"]
    rows = [
        (
            split.parent,
            split.origin,
            " ".join(split.parts),
            split.z,
            split.gap,
            split.accepted,
            split.remark,
        )
        for split in labellings.get_scmoc_splits(context)
    ]
    return pd.DataFrame(rows, columns=column_names)


def write_analysed_dataset(context: StepContext, path: Path) -> None:
    """Write the data with its labels, embeddings and parameters as `.h5mu` or `.h5ad`."""
    check_output_format(path, *SCVERSE_FORMATS)
    is_mudata = get_format_suffix(path) == ".h5mu"
    for note in write_scverse(context.data, collect_results(context), path, is_mudata=is_mudata):
        context.observer.on_message(note)


def collect_results(context: StepContext) -> ExportResults:
    """Collect the `obs` columns, `obsm` arrays and parameters for an AnnData or MuData export."""
    names = [
        name
        for name in list_default_columns(context)
        if name in columns.get_computed_columns(context)
    ]
    labellings.compute_both_methods(context, names)
    obs = {
        name: columns.get_column(context, name)
        for name in (*columns.get_supplied_columns(context), *names)
    }
    obsm: dict[Modality, dict[str, Array]] = {
        modality: {} for modality in context.workspace.modalities
    }
    for embedding in embeddings.get_available_embeddings(context):
        is_default = embedding in embeddings.get_default_embeddings(context)
        modality_obsm = obsm[
            embedding.modality if embedding.modality in obsm else context.workspace.modalities[0]
        ]
        if is_default:
            modality_obsm[embedding.obsm_key] = scatter_rows(
                embedding.get_components(context), quality.get_kept_mask(context), np.nan
            )
        if (layout := embedding.get_umap.peek(context)) is not None:
            modality_obsm["X_umap" if is_default else f"X_umap_{embedding.name}"] = layout
    settings = json.dumps(dict(context.config.params))
    if context.params.method != "joint" or labellings.shows_saved_clusters(context):
        return ExportResults(obs, obsm, settings)
    obsm[context.workspace.modalities[0]][embeddings.JOINT.obsm_key] = scatter_rows(
        embeddings.JOINT.get_components(context), quality.get_kept_mask(context), np.nan
    )
    cut = get_cut(context)
    obs["cluster_leaf"] = cut.tree.to_labels(np.isfinite(cut.tree.split_resolutions))
    return ExportResults(obs, obsm, settings, build_tree_table(context, cut, evidence=False))
