"""A reader of `.loom` files: a dense genes × cells matrix with row and column attributes."""

from collections.abc import Sequence

import h5py
import pandas as pd

from moc_gui.io.column_types import parse_numeric_columns
from moc_gui.io.formats.assay_container import Assay, AssayContainer, CellAnnotations
from moc_gui.io.formats.hdf5 import OnDiskMatrix, read_strings, read_values
from moc_gui.io.formats.layers import Layer
from moc_gui.runtime.errors import InputError

_CELL_NAME_KEYS = (
    "cellid",
    "cell_id",
    "obs_names",
    "barcode",
    "barcodes",
    "cell_names",
    "cellname",
)
_GENE_NAME_KEYS = ("gene", "var_names", "gene_name", "gene_names", "name", "accession")


def describe_loom(file: h5py.File) -> AssayContainer:
    """Describe the single assay in `file`, without reading its count matrices."""
    obs, var = (
        _read_frame(file["col_attrs"], _CELL_NAME_KEYS),
        _read_frame(file["row_attrs"], _GENE_NAME_KEYS),
    )
    nodes = {"matrix": file["matrix"]}
    nodes |= {f"layers/{name}": node for name, node in file.get("layers", {}).items()}
    layers = {
        name: Layer(OnDiskMatrix(node, node.shape[::-1], is_feature_major=True), var)
        for name, node in nodes.items()
    }
    obsm = {name: node for name, node in file["col_attrs"].items() if node.ndim == 2}
    return AssayContainer({"": Assay(CellAnnotations(parse_numeric_columns(obs), obsm), layers)})


def _read_frame(attributes: h5py.Group, index_keys: Sequence[str]) -> pd.DataFrame:
    keys_by_lowercase = {key.lower(): key for key in attributes}
    key = next((keys_by_lowercase[name] for name in index_keys if name in keys_by_lowercase), None)
    if key is None:
        raise InputError(
            f"No attribute in {attributes.name} contains names. Expected one of: "
            f"{', '.join(index_keys)}."
        )
    index = read_strings(attributes[key])
    columns = {
        name: read_values(values)
        for name, values in attributes.items()
        if name != key and values.shape == index.shape
    }
    return pd.DataFrame(columns, index)
