"""Reading of the cell metadata in a count file, without loading the counts into a table."""

from pathlib import Path

import h5py
import pandas as pd

from moc_gui.io.files import normalise_file_name
from moc_gui.io.formats.assay_container import AssayContainer
from moc_gui.io.formats.h5ad import describe_scverse, is_zarr, open_zarr
from moc_gui.io.formats.hdf5 import open_hdf5
from moc_gui.io.formats.r_data import R_SUFFIXES
from moc_gui.io.formats.r_objects import describe_r_file
from moc_gui.runtime.errors import InputError


def read_metadata(path: Path) -> pd.DataFrame | None:
    """Read the metadata in `path`, indexed by barcode, or None unless it is HDF5, Zarr or R."""
    if is_zarr(path):
        return merge_metadata(describe_scverse(open_zarr(path)))
    if normalise_file_name(path).endswith(R_SUFFIXES):
        return pd.concat(map(merge_metadata, describe_r_file(path).values()))
    if not h5py.is_hdf5(path):
        return None
    with open_hdf5(path) as file:
        if "obs" not in file:
            raise InputError(
                "The file contains no cell metadata. Use a table, or an .h5ad, .h5mu or .rds file."
            )
        return merge_metadata(describe_scverse(file))


def merge_metadata(container: AssayContainer) -> pd.DataFrame:
    """Join the `obs` tables of `container`, keeping the first of columns with the same name."""
    merged, *others = (annotations.obs for annotations in container.list_annotations())
    for obs in others:
        if obs.index.is_unique:
            merged = merged.join(obs[obs.columns.difference(merged.columns, sort=False)])
    return merged
