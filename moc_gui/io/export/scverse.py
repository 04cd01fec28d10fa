"""Export of a data set and its results as AnnData or MuData, in memory or to a file.

If the input was an annotated object, all of its content is preserved, and the results are added.
"""

import warnings
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, count
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.data import Array, Column, Dataset, Indices, Labels, Modality, OriginalData, Points
from moc_gui.io.column_types import convert_columns
from moc_gui.io.export.hdf5_output import create_hdf5
from moc_gui.io.export.large_matrices import (
    DeferredWriters,
    materialise_counts,
    read_h5ad_skeleton,
    write_counts,
)
from moc_gui.io.export.storable import make_storable, to_valid_key
from moc_gui.io.features import Features
from moc_gui.io.files import EXPORT_ATTRIBUTE
from moc_gui.io.formats.count_table import take_column_rows, take_embedding_rows
from moc_gui.runtime.errors import InputError

_H5MU_HEADER = b"MuData (format-version=0.1.0;creator=moc-gui)".ljust(512, b"\0")


@dataclass(frozen=True)
class ExportResults:
    """The results to export. Each column and embedding has a row for every loaded cell."""

    columns: Mapping[str, Column]
    embeddings: Mapping[Modality, Mapping[str, Points]] = field(default_factory=dict)
    settings: str = ""
    cluster_tree: pd.DataFrame | None = None


def to_anndata(
    dataset: Dataset,
    results: ExportResults,
    *,
    counts_only: bool = False,
    deferred_writers: DeferredWriters | None = None,
) -> Any:
    """Build an AnnData of the RNA (or else the ATAC), with the embeddings of every modality.

    With `counts_only`, the input's other content is not preserved. If `deferred_writers` is given,
    large matrices are left as placeholders, and their writers are added to it.
    """
    main_modality, *other_modalities = dataset.modalities
    obsm = dict(results.embeddings.get(main_modality, {}))
    for modality in other_modalities:
        obsm |= {
            f"{key}_{modality}": embedding
            for key, embedding in results.embeddings.get(modality, {}).items()
        }
    if counts_only or (original := dataset[main_modality].original) is None:
        data, cell_indices = (
            _build_from_counts(dataset, main_modality, deferred_writers, ""),
            np.arange(len(dataset.cells)),
        )
        for name, part in dataset[main_modality].auxiliary.items():
            data.obsm[name] = pd.DataFrame(part.counts[:].toarray(), data.obs_names, part.features)
    elif deferred_writers is not None and original.h5ad_path:
        data, cell_indices = (
            _read_skeleton(original, deferred_writers, ""),
            _get_cell_indices(original),
        )
    else:
        data, cell_indices = (
            _extract_modality(_read_original(original.read), original),
            _get_cell_indices(original),
        )
    return _add_results(data, cell_indices, results, obsm)


def to_mudata(
    dataset: Dataset,
    results: ExportResults,
    *,
    counts_only: bool = False,
    deferred_writers: DeferredWriters | None = None,
) -> Any:
    """Build a MuData with one AnnData per modality. The parameters are as in `to_anndata`."""
    import mudata  # Slow to import.

    read_cached, all_cells = cache(_read_original), np.arange(len(dataset.cells))
    optional_originals = {
        modality: None if counts_only else dataset[modality].original
        for modality in dataset.modalities
    }
    originals = {
        modality: original for modality, original in optional_originals.items() if original
    }
    original_objects = [
        read_cached(original.read) for original in originals.values() if not original.h5ad_path
    ]
    if (
        len(original_objects) == len(optional_originals)
        and original_objects[0] is original_objects[-1]
        and hasattr(original_objects[0], "mod")
    ):
        data = original_objects[0]
        for modality, modality_original in originals.items():
            _check_unchanged(adata := data.mod[modality_original.modality_key], modality_original)
            _add_results(
                adata,
                _get_cell_indices(modality_original),
                results,
                results.embeddings.get(modality, {}),
            )
        # `obsmap` holds each cell's 1-based row in a modality, or 0 if it is absent.
        cell_indices = np.r_[-1, _get_cell_indices(modality_original)][
            np.ravel(data.obsmap[modality_original.modality_key])
        ]
        return _add_results(data, cell_indices, results, {})
    adatas = {}
    for modality in dataset.modalities:
        key_prefix = f"mod/{modality}/"
        if (original := originals.get(modality)) is None:
            adata = _build_from_counts(dataset, modality, deferred_writers, key_prefix)
        elif deferred_writers is not None and _covers_entire_file(original, dataset):
            adata = _read_skeleton(original, deferred_writers, key_prefix)
        else:
            adata = _drop_other_modality(
                modality, _extract_modality(read_cached(original.read), original)
            )[original.rows].copy()
        adata.obs_names = pd.Index(dataset.cells.ids, dtype="str")
        adatas[modality] = _add_results(
            adata, all_cells, results, results.embeddings.get(modality, {})
        )
    if dataset.rna and "rna" not in originals:  # An original keeps them among its features.
        adatas |= _build_auxiliary_modalities(dataset)
    with warnings.catch_warnings(action="ignore"):
        data = mudata.MuData(adatas)
    data.obs = _build_minimal_obs(dataset)
    return _add_results(data, all_cells, results, {})


def _read_original(read: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return read()
    except Exception as error:
        raise InputError(
            "The export preserves the input's content, but the input cannot be read again "
            f"({error}). Restore the input file, or export the labels as CSV."
        ) from error


def _read_skeleton(
    original: OriginalData, deferred_writers: DeferredWriters, key_prefix: str
) -> Any:
    data, writers = _read_original(partial(read_h5ad_skeleton, cast(Path, original.h5ad_path)))
    _check_unchanged(data, original)
    deferred_writers |= {key_prefix + name: write for name, write in writers.items()}
    return data


def _covers_entire_file(original: OriginalData, dataset: Dataset) -> bool:
    has_every_cell = np.array_equal(original.rows, np.arange(len(original.barcodes)))
    return bool(
        original.h5ad_path
        and has_every_cell
        and len(dataset.files.get(original.h5ad_path, ())) == 1
    )


def _check_unchanged(data: Any, original: OriginalData) -> None:
    if not np.array_equal(data.obs_names.astype(str), original.barcodes):
        raise InputError("The input's cells have changed since it was opened. Open it again.")
    if not original.is_unmodified():
        raise InputError("The input file has changed since it was opened. Open it again.")


def _extract_modality(original_object: Any, original: OriginalData) -> Any:
    """Return the AnnData of `original`, with a MuData's global `obs` and `obsm` copied into it."""
    data = (
        original_object.mod[original.modality_key]
        if hasattr(original_object, "mod")
        else original_object
    )
    _check_unchanged(data, original)
    if data is not original_object and original_object.obs_names.is_unique:
        rows = original_object.obs_names.get_indexer(data.obs_names)
        for name, column in original_object.obs.iloc[rows].items():
            if name not in data.obs and str(name).partition(":")[0] not in original_object.mod:
                data.obs[name] = column.array
        for key, embedding in original_object.obsm.items():
            if (
                key not in data.obsm
                and key not in original_object.mod
                and isinstance(embedding, np.ndarray)
            ):
                data.obsm[key] = embedding[rows]
    return data


def _drop_other_modality(modality: Modality, data: Any) -> Any:
    """Return the features of `modality`, if `data` has both genes and peaks.

    Features of other types, such as antibodies, stay with the RNA.
    """
    feature_modalities = Features.from_frame(
        data.var_names.astype(str).to_numpy(object), data.var
    ).infer_modalities()
    other_modality = "atac" if modality == "rna" else "rna"
    keep_mask = (
        feature_modalities != other_modality
        if modality == "rna"
        else feature_modalities == modality
    )
    return (
        data[:, keep_mask]
        if modality in feature_modalities and other_modality in feature_modalities
        else data
    )


def _get_cell_indices(original: OriginalData) -> Indices:
    """Return the index among the loaded cells of each cell in the original file, or -1."""
    cell_indices = np.full(len(original.barcodes), -1)
    cell_indices[original.rows] = np.arange(len(original.rows))
    return cell_indices


def _build_minimal_obs(dataset: Dataset) -> pd.DataFrame:
    cells = dataset.cells
    columns = {} if np.array_equal(cells.ids, cells.barcodes) else {"barcode": cells.barcodes}
    return pd.DataFrame(columns, pd.Index(cells.ids, dtype="str"))


def _build_from_counts(
    dataset: Dataset, modality: Modality, deferred_writers: DeferredWriters | None, key_prefix: str
) -> Any:
    import anndata  # Slow to import.

    modality_data = dataset[modality]
    ids = {} if modality_data.ids is None else {"gene_ids": modality_data.ids}
    var = pd.DataFrame(ids, pd.Index(modality_data.features, dtype="str"))
    if deferred_writers is None:
        return anndata.AnnData(materialise_counts(modality_data), _build_minimal_obs(dataset), var)
    deferred_writers[f"{key_prefix}X"] = partial(write_counts, modality_data)
    return anndata.AnnData(
        sp.csr_matrix(modality_data.counts.shape), _build_minimal_obs(dataset), var
    )


def _build_auxiliary_modalities(dataset: Dataset) -> dict[Any, Any]:
    import anndata  # Slow to import.

    return {
        name: anndata.AnnData(
            sp.csr_matrix(part.counts[:]),
            _build_minimal_obs(dataset),
            pd.DataFrame(index=pd.Index(part.features, dtype="str")),
        )
        for name, part in dataset["rna"].auxiliary.items()
    }


def _add_results(
    data: Any, cell_indices: Indices, results: ExportResults, obsm: Mapping[str, Points]
) -> Any:
    is_loaded, existing_columns = cell_indices >= 0, convert_columns(data.obs)
    for name, column in results.columns.items():
        existing = existing_columns.get(name.removesuffix(" (file)"))
        if not (
            existing
            and _are_equal(
                take_column_rows(existing, np.flatnonzero(is_loaded)),
                take_column_rows(column, cell_indices[is_loaded]),
            )
        ):
            data.obs[_find_unused_key(to_valid_key(name), data.obs)] = _to_obs_column(
                column, cell_indices
            )
    for key, embedding in obsm.items():
        coordinates = take_embedding_rows(embedding, cell_indices)
        if not key.startswith("X_umap"):  # scanpy's `neighbors` rejects NaN.
            coordinates = np.where(
                np.isnan(coordinates), np.nanmean(coordinates, axis=0), coordinates
            )
        data.obsm[_find_unused_key(key, data.obsm)] = coordinates
    if results.settings:
        data.uns[_find_unused_key("moc_gui", data.uns)] = results.settings
    if results.cluster_tree is not None:
        data.uns[_find_unused_key("cluster_tree", data.uns)] = results.cluster_tree.copy()
    return data


def _are_equal(first: Column, second: Column) -> bool:
    return first == second or np.array_equal(first.to_strings(), second.to_strings())


def _find_unused_key(key: str, used_keys: Container[str]) -> str:
    """Return the first unused key in a series such as `cluster`, `moc_cluster`, `moc_cluster_2`."""
    prefixed_key = f"X_moc_{key[2:]}" if key.startswith("X_") else f"moc_{key.removeprefix('moc_')}"
    candidates = chain([key, prefixed_key], (f"{prefixed_key}_{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_keys)


def _to_obs_column(column: Column, rows: Indices) -> pd.Categorical | Array:
    if isinstance(column, Labels):
        return pd.Categorical.from_codes(
            np.r_[column.codes, -1][rows], pd.Index(column.names, dtype="str")
        )
    return np.r_[column.values, np.nan][rows]


def write_scverse(
    dataset: Dataset,
    results: ExportResults,
    path: Path,
    *,
    is_mudata: bool,
    counts_only: bool = False,
) -> list[str]:
    """Write `dataset` and `results` to `path`, as `.h5mu` if `is_mudata`, or else as `.h5ad`.

    Return a note for each key that had to be renamed.
    """
    import anndata

    deferred_writers: DeferredWriters = {}
    build_object = to_mudata if is_mudata else to_anndata
    data = build_object(
        dataset, results, counts_only=counts_only, deferred_writers=deferred_writers
    )
    with (
        warnings.catch_warnings(action="ignore"),
        anndata.settings.override(allow_write_nullable_strings=True),
        create_hdf5(path, _H5MU_HEADER * is_mudata) as file,
    ):
        data.strings_to_categoricals()
        renames = make_storable(data)
        if is_mudata:
            _write_mudata(file, data)
        else:
            anndata.io.write_elem(file, "/", data)
        new_paths = {f"{element}/{old}": f"{element}/{new}" for element, old, new in renames}
        for key, write in deferred_writers.items():
            del file[stored_key := new_paths.get(key, key)]
            write(file, stored_key)
        file.attrs[EXPORT_ATTRIBUTE] = True
    new_keys = {name: to_valid_key(name) for name in results.columns}
    new_keys |= {rename.old_key: rename.new_key for rename in renames}
    return [
        f"Wrote “{key}” as “{new_key}”, since the format cannot store that name."
        for key, new_key in new_keys.items()
        if key != new_key
    ]


def _write_mudata(file: h5py.File, data: Any) -> None:
    """Write `data` according to the MuData specification.

    mudata's writer accepts only a path, so it would bypass `create_hdf5` and could crash.
    """
    from anndata.io import write_elem

    write_elem(file, "obs", data.obs)
    write_elem(file, "var", data.var)
    for name in ("obsm", "varm", "obsp", "varp", "obsmap", "varmap", "uns"):
        write_elem(file, name, dict(getattr(data, name)))
    modality_group = file.create_group("mod")
    modality_group.attrs["mod-order"] = list(data.mod)
    for name, adata in data.mod.items():
        write_elem(modality_group, name, adata)
    file.attrs.update({"encoding-type": "MuData", "encoding-version": "0.1.0", "axis": data.axis})
