"""Deferred writing of large matrices, which keeps them out of memory during an export.

The AnnData is written with an empty placeholder for each matrix, which is then replaced in the
file.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp

from moc_gui.data import ModalityData, Sparse
from moc_gui.io.formats.h5ad import list_children
from moc_gui.io.formats.hdf5 import is_array, open_hdf5

type DeferredWriters = dict[str, Callable[[h5py.Group, str], None]]
"""Maps the HDF5 key of each placeholder to a function that writes the real matrix there."""

_MATRIX_PATH = re.compile(r"/(X|raw/X|layers/[^/]+)")


def materialise_counts(modality_data: ModalityData) -> sp.csr_matrix:
    """Build an in-memory CSR matrix of the values that `write_counts` would write."""
    rows = modality_data.counts[:]
    values = _restore_input_scale(rows, modality_data).astype(
        _select_dtype(modality_data), copy=False
    )
    return sp.csr_matrix((values, rows.indices, rows.indptr), rows.shape)


def write_counts(modality_data: ModalityData, file: h5py.Group, key: str) -> None:
    """Write the counts to `file[key]` in AnnData's CSR encoding, one chunk at a time."""
    counts, group = modality_data.counts, file.create_group(key)
    group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
    group.attrs["shape"] = counts.shape
    indptr = np.r_[0, counts.row_nnz.cumsum(dtype=np.int64)]
    group["indptr"] = indptr.astype(np.int32) if counts.nnz < 2**31 else indptr
    values = group.create_dataset("data", (counts.nnz,), _select_dtype(modality_data))
    indices = group.create_dataset("indices", (counts.nnz,), np.int32)
    for rows, cells in counts.map(lambda *chunk: chunk):
        entries = slice(indptr[cells.start], indptr[cells.stop])
        values[entries] = _restore_input_scale(rows, modality_data).astype(values.dtype)
        indices[entries] = rows.indices


def _restore_input_scale(rows: Sparse, modality_data: ModalityData) -> Any:
    return np.log1p(rows.data) if modality_data.scale == "logged" else rows.data


def _select_dtype(modality_data: ModalityData) -> type:
    counts = modality_data.counts
    may_be_integer = modality_data.scale != "logged" and counts.max_value < 2**31
    is_integer = may_be_integer and all(
        counts.map(lambda rows, _: (rows.data == rows.data.round()).all())
    )
    return np.int32 if is_integer else np.float32


def read_h5ad_skeleton(path: Path) -> tuple[Any, DeferredWriters]:
    """Read an `.h5ad` with placeholders for its matrices, and return it with their writers.

    The writers copy each matrix unchanged from `path` to the output file.
    """
    from anndata.experimental import read_dispatched  # Slow to import.

    def copy_matrix(file: h5py.Group, key: str, *, name: str) -> None:
        with open_hdf5(path) as source:
            file.copy(source[name], key)

    writers: DeferredWriters = {}

    def read_element(read_default: Callable[[Any], Any], name: str, node: Any, **_: object) -> Any:
        if not _MATRIX_PATH.fullmatch(name) or (is_array(node) and len(node.shape or ()) != 2):
            return read_default(node)
        writers[layer_paths.get(name, name[1:])] = lambda file, key: copy_matrix(
            file, key, name=name
        )
        return sp.csr_matrix(node.shape if is_array(node) else tuple(node.attrs["shape"]))

    with open_hdf5(path) as file:
        # The input may number its layers, whereas the export stores each under its key.
        layers = list_children(file["layers"]) if "layers" in file else {}
        layer_paths = {node.name: f"layers/{key}" for key, node in layers.items()}
        return read_dispatched(file, read_element), writers
