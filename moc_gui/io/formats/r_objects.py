"""Readers of Seurat (3 to 5, including Signac) and SingleCellExperiment objects, and R matrices."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.data import Array, Mask, Sparse
from moc_gui.io.features import parse_modality
from moc_gui.io.files import NoCountsError
from moc_gui.io.formats.assay_container import Assay, AssayContainer, CellAnnotations
from moc_gui.io.formats.layers import InMemoryMatrix, Layer
from moc_gui.io.formats.matrix_validation import build_canonical_csr, to_canonical_csr
from moc_gui.io.formats.r_data import RValue, read_r_file
from moc_gui.io.limits import check_matrix_size
from moc_gui.runtime.errors import InputError

_EXTERNAL_COUNTS_MESSAGE = (
    "Its counts are not in it: it only points to other files, as BPCells and HDF5Array do. In R, "
    'convert them to a matrix with as(counts, "dgCMatrix"), and save the object again.'
)


def describe_r_file(path: Path) -> dict[str, AssayContainer]:
    """Describe each data set in `path`, keyed by its name in an R list or workspace."""
    root = read_r_file(path)
    objects = root.to_dict() if root.type in ("LIST", "VEC") and not root.classes else {"": root}
    if (
        len(objects) == 1
        and (single_object := next(iter(objects.values()))).type == "VEC"
        and not single_object.classes
    ):
        objects = single_object.to_dict()
    containers = {
        name: container
        for name, value in objects.items()
        if (container := _describe_annotated_object(value))
    }
    containers = containers or {
        name: container
        for name, value in objects.items()
        if (container := _describe_plain_matrix(value))
    }
    if not containers:
        class_names = dict.fromkeys(
            (value.classes or [value.type.lower()])[0] for value in objects.values()
        )
        raise NoCountsError(
            f"It holds no counts, but an R object of class {', '.join(class_names) or 'list'}. "
            "Supported objects are Seurat (3 and later), SingleCellExperiment, and matrices with "
            "dimnames."
        )
    return containers


def _describe_annotated_object(value: RValue) -> AssayContainer | None:
    """Detect Seurat and SingleCellExperiment objects by their slots, to include subclasses."""
    if {"assays", "meta.data"} <= value.slots.keys():
        return _describe_seurat(value)
    return (
        _describe_single_cell_experiment(value)
        if {"assays", "colData"} <= value.slots.keys()
        else None
    )


def _read_matrix(value: RValue) -> Sparse | None:
    """Convert R's features × cells matrix to cells × features, or None if empty or external."""
    shape = (value @ "Dim" or value @ "dim").to_numbers()
    if len(shape) != 2 or not shape.all():
        return None
    check_matrix_size(n_cells := int(shape[1]), n_features := int(shape[0]))
    if value.type != "S4":
        return (
            to_canonical_csr(sp.csr_array(value.to_matrix().T, dtype=np.float32))
            if len(value.to_numbers())
            else None
        )
    row_indices, column_indices, indptr = ((value @ slot).to_numbers() for slot in "ijp")
    values = (
        (value @ "x").to_numbers()
        if value @ "x"
        else np.ones(max(len(row_indices), len(column_indices)))
    )
    if value @ "i" and value @ "p":
        return build_canonical_csr(values, row_indices, indptr, (n_cells, n_features))
    if value @ "j" and value @ "p":
        return to_canonical_csr(
            build_canonical_csr(values, column_indices, indptr, (n_features, n_cells)).T
        )
    if value @ "i":
        return to_canonical_csr(
            sp.coo_array((values, (column_indices, row_indices)), (n_cells, n_features))
        )
    return to_canonical_csr(values.reshape(n_cells, n_features)) if value @ "x" else None


def _get_dimnames(value: RValue) -> tuple[Array, Array]:
    """Return the row names and column names of a matrix. Either may be empty."""
    rows, columns = (value @ "Dimnames" or value @ "dimnames").to_list() or [RValue()] * 2
    return rows.to_strings(), columns.to_strings()


def _build_frame(columns: RValue, index: Array) -> pd.DataFrame:
    converted = ((name, column.to_column()) for name, column in columns.to_dict().items())
    return pd.DataFrame(
        {
            name: values
            for name, values in converted
            if values is not None and len(values) == len(index)
        },
        index,
    )


def _build_assay(
    annotations: CellAnnotations, layers: dict[str, Layer], has_matrices: bool
) -> Assay:
    return (
        Assay(annotations, layers, _EXTERNAL_COUNTS_MESSAGE)
        if has_matrices
        else Assay(annotations, layers)
    )


def _describe_plain_matrix(value: RValue) -> AssayContainer | None:
    features, cells = _get_dimnames(value)
    if "data.frame" in value.classes:
        features, cells = (value @ "row.names").to_strings(), (value @ "names").to_strings()
        columns = [column.to_numbers() for column in value.to_list() if not column @ "levels"]
        is_numeric = len(columns) == len(cells) and {len(column) for column in columns} == {
            len(features)
        }
        matrix = np.array(columns) if is_numeric else None
    else:
        matrix = _read_matrix(value)
    if matrix is None or not (len(features) and len(cells)):
        return None
    layer = Layer(InMemoryMatrix(matrix), pd.DataFrame(index=features))
    return AssayContainer(
        {"": Assay(CellAnnotations(pd.DataFrame(index=cells)), {"matrix": layer})}
    )


def _describe_seurat(seurat: RValue) -> AssayContainer:
    obs = _build_frame(seurat @ "meta.data", (seurat @ "meta.data" @ "row.names").to_strings())
    identities = (seurat @ "active.ident").to_column()
    if identities is not None and len(identities) == len(obs):
        identity_strings = np.asarray(identities, str)
        if not any(
            np.array_equal(np.asarray(column, str), identity_strings) for _, column in obs.items()
        ):
            obs["active.ident"] = identities
    obsm = {}
    for name, reduction in (seurat @ "reductions").to_dict().items():
        if embedding := reduction @ "cell.embeddings":
            coordinates = pd.DataFrame(embedding.to_matrix(), _get_dimnames(embedding)[0])
            obsm[f"X_{name}"] = coordinates.reindex(obs.index).to_numpy()
    assays = {
        name: _describe_v5_assay(assay) if assay @ "layers" else _describe_v3_assay(assay)
        for name, assay in (seurat @ "assays").to_dict().items()
    }
    return AssayContainer(assays, CellAnnotations(obs, obsm))


def _describe_v3_assay(assay: RValue) -> Assay:
    layers, cells = {}, np.empty(0, object)
    for slot in ("data", "counts"):
        if (matrix := _read_matrix(assay @ slot)) is not None:
            features, cells = _get_dimnames(assay @ slot)
            layers[slot] = Layer(
                InMemoryMatrix(matrix), _build_frame(assay @ "meta.features", features)
            )
    return _build_assay(
        CellAnnotations(pd.DataFrame(index=cells)), layers, bool(assay @ "counts" @ "dim")
    )


def _describe_v5_assay(assay: RValue) -> Assay:
    """Describe a Seurat 5 assay, joining split layers such as `counts.ctrl` and `counts.stim`."""
    cells, cell_masks = _read_log_map(assay @ "cells")
    features, feature_masks = _read_log_map(assay @ "features")
    stored_layers = (assay @ "layers").to_dict()
    matrices: dict[str, Sparse] = {}
    covered_cells: dict[str, Mask] = {}
    part_names: dict[str, list[str]] = {}

    def are_overlapping(first: str, second: str) -> bool:
        return all((masks[first] & masks[second]).any() for masks in (cell_masks, feature_masks))

    for name, value in stored_layers.items():
        if name.startswith("scale.data") or (matrix := _read_matrix(value)) is None:
            continue
        base_name, part = (
            name.partition(".")[0],
            _expand_matrix(matrix, cell_masks[name], feature_masks[name]),
        )
        if base_name not in matrices:
            matrices[base_name], covered_cells[base_name], part_names[base_name] = (
                part,
                cell_masks[name],
                [name],
            )
        # An overlapping layer is an alternative version, not another part.
        elif any(are_overlapping(name, other) for other in part_names[base_name]):
            matrices[name], covered_cells[name] = part, cell_masks[name]
        else:
            part_names[base_name].append(name)
            matrices[base_name], covered_cells[base_name] = (
                matrices[base_name] + part,
                covered_cells[base_name] | cell_masks[name],
            )
    var, max_cell_count = (
        _build_frame(assay @ "meta.data", features),
        max(map(np.sum, covered_cells.values()), default=0),
    )
    if (types := _infer_feature_types(feature_masks)) is not None:
        var["feature_types"] = types
    names = sorted(
        (name for name in matrices if covered_cells[name].sum() == max_cell_count),
        key=lambda name: name != "data",
    )
    layers = {name: Layer(InMemoryMatrix(matrices[name]), var) for name in names}
    return _build_assay(CellAnnotations(pd.DataFrame(index=cells)), layers, bool(stored_layers))


def _infer_feature_types(feature_masks: dict[str, Mask]) -> Array | None:
    """Infer feature types from layers such as `counts.Gene Expression`, or return None."""
    masks: dict[str, Mask] = {}
    for name, mask in feature_masks.items():
        if parse_modality(feature_type := name.partition(".")[2].partition(".")[0]):
            masks[feature_type] = masks.get(feature_type, mask) | mask
    if len(masks) < 2 or np.sum(list(masks.values()), axis=0).max() > 1:
        return None  # Samples may have such names too, but their features overlap.
    return np.select(list(masks.values()), list(masks), "").astype(object)


def _expand_matrix(matrix: Sparse, cell_mask: Mask, feature_mask: Mask) -> Sparse:
    """Expand `matrix`, which covers only the masked cells and features, to the full shape."""
    if cell_mask.all() and feature_mask.all():
        return matrix
    entries = matrix.tocoo()
    coordinates = np.flatnonzero(cell_mask)[entries.row], np.flatnonzero(feature_mask)[entries.col]
    return sp.csr_array((entries.data, coordinates), (len(cell_mask), len(feature_mask)))


def _read_log_map(log_map: RValue) -> tuple[Array, dict[str, Array]]:
    """Return the names in a Seurat `LogMap`, and the mask of those that each layer contains."""
    names, layers = _get_dimnames(log_map)
    return names, dict(zip(layers, log_map.to_matrix().T == 1, strict=True))


def _describe_single_cell_experiment(experiment: RValue) -> AssayContainer:
    main = _describe_summarised_experiment(experiment)
    internal_columns = (experiment @ "int_colData" @ "listData").to_dict()
    reductions = internal_columns.get("reducedDims", experiment @ "reducedDims") @ "listData"
    obsm = {
        f"X_{name.lower()}": embedding.to_matrix()
        for name, embedding in reductions.to_dict().items()
        if embedding @ "dim" and embedding.type == "REAL"
    }
    main = Assay(CellAnnotations(main.cell_annotations.obs, obsm), main.layers, main.empty_message)
    alternative_experiments = (internal_columns.get("altExps", RValue()) @ "listData").to_dict()
    if not alternative_experiments:
        return AssayContainer({"": main})
    main_names = (experiment @ "int_metadata").to_dict().get("mainExpName", RValue()).to_strings()
    assays = {
        name: _describe_summarised_experiment(alternative @ "se", main.cell_annotations.obs.index)
        for name, alternative in alternative_experiments.items()
    }
    unannotated_main = Assay(
        CellAnnotations(main.cell_annotations.obs[[]]), main.layers, main.empty_message
    )
    if not main.layers:
        raise NoCountsError(main.empty_message)
    return AssayContainer(
        {next(iter(main_names), "main"): unannotated_main} | assays, main.cell_annotations
    )


def _describe_summarised_experiment(experiment: RValue, cells: Array | None = None) -> Assay:
    stored_assays = dict(_iter_assays(experiment @ "assays"))
    matrices = {
        name: matrix
        for name, value in stored_assays.items()
        if (matrix := _read_matrix(value)) is not None
    }
    column_data, ranges = experiment @ "colData", experiment @ "rowRanges"
    if cells is None:
        # DropletUtils omits the column names, and stores the barcodes in `colData`.
        barcodes = (column_data @ "listData").to_dict().get("Barcode", RValue())
        cells = (column_data @ "rownames" or barcodes).to_strings()
    if not len(cells):
        cells = np.arange(1, (column_data @ "nrows").to_numbers()[0] + 1).astype(str).astype(object)
    annotations = CellAnnotations(_build_frame(column_data @ "listData", cells))
    if not matrices:
        return _build_assay(annotations, {}, bool(stored_assays))
    name_candidates = [
        (holder @ "NAMES").to_strings()
        for holder in (experiment, ranges @ "partitioning", ranges @ "ranges")
    ]
    name_candidates += [
        _format_peak_names(ranges),
        *(_get_dimnames(value)[0] for value in stored_assays.values()),
    ]
    features = next((names for names in name_candidates if len(names)), None)
    if features is None:
        raise InputError("The object has no feature names. In R, set its rownames.")
    row_data = (ranges or experiment) @ "elementMetadata" @ "listData"
    var = _build_frame(row_data, features)
    order = sorted(matrices, key=lambda name: name != "logcounts")
    return Assay(annotations, {name: Layer(InMemoryMatrix(matrices[name]), var) for name in order})


def _iter_assays(assays: RValue) -> Iterator[tuple[str, RValue]]:
    """Yield the named assays. Older objects wrap them in a reference class (an environment)."""
    fields = (assays @ ".xData").to_dict() or assays.to_dict()
    holder = assays @ "data" or fields.get(".->data") or fields.get("data", RValue())
    yield from (holder @ "listData").to_dict().items()


def _format_peak_names(ranges: RValue) -> Array:
    """Format a GRanges, whose chromosomes are run-length encoded, as peak names."""
    runs, starts = ranges @ "seqnames", (ranges @ "ranges" @ "start").to_numbers()
    if not len(starts):
        return np.empty(0, object)
    chromosomes = np.repeat(
        np.asarray((runs @ "values").to_column()), (runs @ "lengths").to_numbers()
    )
    ends = starts + (ranges @ "ranges" @ "width").to_numbers() - 1
    return np.array(
        list(map("{}:{}-{}".format, chromosomes, starts, ends, strict=True)), dtype=object
    )
