"""A reader of Cell Ranger's `.h5` matrices, of every version."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Counts
from moc_gui.io.features import Features
from moc_gui.io.files import NoCountsError
from moc_gui.io.formats.count_table import CountTable
from moc_gui.io.formats.hdf5 import read_csr, read_strings
from moc_gui.io.formats.matrix_validation import to_counts
from moc_gui.runtime.errors import InputError

_MATRIX_KEYS = {"indptr", "barcodes", "shape"}


def read_tenx_h5(file: h5py.File, path: Path) -> CountTable:
    """Read the count matrix in `file`, concatenating the features of all genomes."""
    if "umi" in file or "barcode_idx" in file:
        raise NoCountsError("It lists molecules, not counts. Open filtered_feature_bc_matrix.h5.")
    # Cell Ranger 3 has one group, "matrix". Earlier versions have one for each genome.
    groups = [
        node
        for node in file.values()
        if isinstance(node, h5py.Group) and node.keys() >= _MATRIX_KEYS
    ]
    if not groups:
        raise NoCountsError("It holds no count matrix from Cell Ranger, AnnData, MuData or loom.")
    matrices = [_read_counts(group) for group in groups]
    barcodes = read_strings(groups[0]["barcodes"])
    if any(not np.array_equal(barcodes, read_strings(group["barcodes"])) for group in groups[1:]):
        raise InputError(
            "The file's genomes have different barcodes. Open the matrix directory of one genome."
        )
    names = _read_feature_strings(
        groups, "features/name", "features/id", "gene_names", "genes", "peaks"
    )
    if names is None:
        raise InputError("The file has no feature names.")
    ids, types = (
        _read_feature_strings(groups, "features/id", "genes"),
        _read_feature_strings(groups, "features/feature_type"),
    )
    matrix = (
        matrices[0]
        if len(matrices) == 1
        else to_counts(sp.hstack([genome_counts[:] for genome_counts in matrices]))
    )
    table = CountTable(path, matrix, barcodes, Features(names, ids, types))
    if "droplet_latents" not in file:
        return table
    return replace(table, is_ambient_corrected=True).with_note(
        f"{path.name} was cleaned by CellBender."
    )


def _read_counts(group: h5py.Group) -> Counts:
    n_features, n_cells = map(int, group["shape"][:2])
    return read_csr(group, (n_cells, n_features))


def _read_feature_strings(groups: list[h5py.Group], *keys: str) -> Array | None:
    """Read the first of `keys` that exists, concatenated over the genomes in `groups`."""
    key = next((key for key in keys if key in groups[0]), None)
    return None if key is None else np.concatenate([read_strings(group[key]) for group in groups])
