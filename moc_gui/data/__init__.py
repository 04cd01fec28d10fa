"""The immutable data types that the readers, the methods and the front ends share."""

from moc_gui.data.arrays import (
    MODALITIES,
    Array,
    ContentHashable,
    Groups,
    Indices,
    Mask,
    Modality,
    Orientation,
    Points,
    Sparse,
    format_display_name,
    get_sparse_arrays,
    match_names,
    scatter_rows,
    slice_rows,
)
from moc_gui.data.biclusters import Bicluster, RareGroups
from moc_gui.data.counts import Counts
from moc_gui.data.dataset import (
    BarcodeRankCurve,
    Cells,
    Dataset,
    Feature,
    ModalityData,
    OriginalData,
    Scale,
    Source,
)
from moc_gui.data.per_cell import CellSet, Column, Labels, Values, natural_sort_key
from moc_gui.data.reference_records import GeneSet, Motif, Regions
from moc_gui.data.splits import Clustering, Split

__all__ = [
    "MODALITIES",
    "Array",
    "BarcodeRankCurve",
    "Bicluster",
    "CellSet",
    "Cells",
    "Clustering",
    "Column",
    "ContentHashable",
    "Counts",
    "Dataset",
    "Feature",
    "GeneSet",
    "Groups",
    "Indices",
    "Labels",
    "Mask",
    "Modality",
    "ModalityData",
    "Motif",
    "Orientation",
    "OriginalData",
    "Points",
    "RareGroups",
    "Regions",
    "Scale",
    "Source",
    "Sparse",
    "Split",
    "Values",
    "format_display_name",
    "get_sparse_arrays",
    "match_names",
    "natural_sort_key",
    "scatter_rows",
    "slice_rows",
]
