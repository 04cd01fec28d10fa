"""A reader of SeuratDisk's `.h5Seurat` files. R's arrays are column-major, so appear transposed."""

import h5py
import numpy as np
import pandas as pd

from moc_gui.io.formats.assay_container import Assay, AssayContainer, CellAnnotations
from moc_gui.io.formats.h5ad import read_categorical
from moc_gui.io.formats.hdf5 import Node, OnDiskMatrix, is_array, read_strings, read_values
from moc_gui.io.formats.layers import Layer


def describe_h5seurat(file: h5py.File) -> AssayContainer:
    """Describe the assays in `file`, without reading its count matrices."""
    barcodes, metadata = read_strings(file["cell.names"]), file["meta.data"]
    names = metadata.dtype.names if is_array(metadata) else list(metadata)
    obs = pd.DataFrame(
        {name: _read_column(metadata[name]) for name in names if name != "_index"}, barcodes
    )
    if "active.ident" in file:
        obs["active.ident"] = _read_column(file["active.ident"])
    obsm = {
        f"X_{name}": np.transpose(reduction["cell.embeddings"])
        for name, reduction in file.get("reductions", {}).items()
    }
    assays = {name: _describe_assay(group, obs[[]]) for name, group in file["assays"].items()}
    return AssayContainer(assays, CellAnnotations(obs, obsm))


def _describe_assay(group: h5py.Group, obs: pd.DataFrame) -> Assay:
    var = pd.DataFrame(index=read_strings(group["features"]))
    nodes = {key: group[key] for key in ("data", "counts") if key in group}
    layers = {
        key: Layer(OnDiskMatrix(node, (len(obs), len(var))), var) for key, node in nodes.items()
    }
    return Assay(CellAnnotations(obs), layers)


def _read_column(node: Node) -> object:
    return (
        read_values(node)
        if is_array(node)
        else read_categorical(node["values"][:] - 1, node["levels"])
    )
