"""Conversion between AnnData or MuData objects and `AssayContainer`."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.io.formats.assay_container import Assay, AssayContainer, CellAnnotations
from moc_gui.io.formats.layers import InMemoryMatrix, Layer


def is_scverse(value: object) -> bool:
    """Return whether `value` is an AnnData or a MuData, without the slow import of anndata."""
    return hasattr(value, "obs") and hasattr(value, "obsm")


def describe_object(data: Any) -> AssayContainer:
    """Describe the AnnData or MuData `data`, without copying its count matrices."""
    if not hasattr(data, "mod"):
        return AssayContainer({"": _describe_assay(data)})
    return build_multimodal_container(
        {name: _describe_assay(adata) for name, adata in data.mod.items()}, _get_annotations(data)
    )


def build_multimodal_container(assays: dict[str, Assay], shared: CellAnnotations) -> AssayContainer:
    """Build the container of a MuData from its `assays` and its `shared` annotations.

    MuData repeats each modality's columns as `rna:name`. These copies are dropped.
    """
    is_global = [str(column).partition(":")[0] not in assays for column in shared.obs]
    return AssayContainer(
        assays, CellAnnotations(shared.obs.loc[:, is_global], shared.obsm, shared.uns)
    )


def _get_annotations(data: Any) -> CellAnnotations:
    arrays = {
        key: np.asarray(values)
        for key, values in data.obsm.items()
        if isinstance(values, np.ndarray | pd.DataFrame)
    }
    return CellAnnotations(data.obs, arrays, data.uns)


def _describe_assay(data: Any) -> Assay:
    layers = {} if data.X is None else {"X": Layer(InMemoryMatrix(data.X), data.var)}
    if data.raw is not None:
        layers["raw/X"] = Layer(InMemoryMatrix(data.raw.X), data.raw.var)
    layers |= {
        f"layers/{key}": Layer(InMemoryMatrix(matrix), data.var)
        for key, matrix in data.layers.items()
        if key
    }
    return Assay(_get_annotations(data), layers)


def build_scverse_object(container: AssayContainer) -> Any:
    """Build an AnnData from a container with one assay, or a MuData from one with several."""
    import mudata  # Slow to import.

    modalities = {
        name: _build_anndata(assay) for name, assay in container.assays.items() if assay.layers
    }
    data = mudata.MuData(modalities) if len(modalities) > 1 else next(iter(modalities.values()))
    if shared := container.shared_annotations:
        rows = shared.obs.index.get_indexer(data.obs_names)
        data.obs = shared.obs.iloc[rows].copy()
        data.obsm.update({key: np.asarray(values)[rows] for key, values in shared.obsm.items()})
    return data


def _build_anndata(assay: Assay) -> Any:
    import anndata

    main, *others = assay.layers.items()
    obsm = {key: np.asarray(values) for key, values in assay.cell_annotations.obsm.items()}
    data = anndata.AnnData(
        _read_matrix(main[1]), assay.cell_annotations.obs.copy(), main[1].var.copy(), obsm=obsm
    )
    for name, layer in others:
        if name.startswith("raw"):
            data.raw = anndata.AnnData(_read_matrix(layer), var=layer.var)
        elif layer.var.index.equals(data.var_names):
            data.layers[name.removeprefix("layers/")] = _read_matrix(layer)
    return data


def _read_matrix(layer: Layer) -> sp.csr_matrix:
    return sp.csr_matrix(layer.matrix.read()[:])
