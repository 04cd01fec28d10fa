"""The record types of a project file, under stored names that are independent of the code.

A record is a dictionary whose `$` key holds its type tag. A new type, or a new field with a
default, needs only an entry in `RECORDS`. Any other change to the stored keys needs a migration.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from moc_gui import data
from moc_gui.analysis.loading import ModalitySummary, Overview
from moc_gui.data.cluster_tree import ClusterTree
from moc_gui.engine.cluster_edits import (
    ClusterMerge,
    Graft,
    RareGroupEdit,
    RareGroupName,
    SubAnalysis,
    TreeEdit,
)
from moc_gui.engine.config import JoinedTable
from moc_gui.project.project import Appearance

RECORDS: dict[str, tuple[type, str]] = {
    "source": (
        data.Source,
        "paths rna atac rna_layer atac_layer cells_in keep_droplets demo read_before "
        "keep_values keep_features match_symbols keep_non_genes keep_zeros gene_annotation "
        "in_memory",
    ),
    "overview": (
        Overview,
        "shapes=summaries notes files cells_in dropped_droplets dropped_features "
        "left_out=excluded_files matched_by_id n_empty_droplets separated_non_genes "
        "dropped_unmeasured antibodies hashtags lacks_symbols",
    ),
    "shape": (ModalitySummary, "kind=modality n_features density layer layers scale"),
    "labels": (data.Labels, "codes names"),
    "values": (data.Values, "values"),
    "cell_set": (data.CellSet, "mask"),
    "regions": (data.Regions, "chromosomes starts ends"),
    "split": (data.Split, "parent origin parts z gap accepted remark"),
    "rare_groups": (data.RareGroups, "kappa mu biclusters common ending"),
    "bicluster": (
        data.Bicluster,
        "cells genes objective related mu strength number isolation tested_cells is_edited",
    ),
    "rare_name": (RareGroupName, "group name"),
    "rare_edit": (RareGroupEdit, "group cells is_added"),
    "merge": (ClusterMerge, "labelling cells focus"),
    "cluster_tree": (
        ClusterTree,
        "cell_leaves parents numbers split_resolutions strengths atac_fractions",
    ),
    "tree_edit": (TreeEdit, "cells first_part focus"),
    "subanalysis": (SubAnalysis, "focus params"),
    "graft": (Graft, "origin tree resolution has_whole_leaves"),
    "joined_table": (JoinedTable, "path key signature"),
    "feature": (data.Feature, "kind=modality index name"),
    "appearance": (
        Appearance,
        "colouring grouping tab embeddings colours second=second_colouring blended split_by grid",
    ),
}
"""Each tag's class and stored keys. `key=attribute` marks a key that differs from its attribute."""
ATTRIBUTES_BY_KEY = {
    tag: {field.partition("=")[0]: field.rpartition("=")[2] for field in fields.split()}
    for tag, (_, fields) in RECORDS.items()
}
_TAGS = {record_type: tag for tag, (record_type, _) in RECORDS.items()}


def encode_value(value: Any) -> Any:
    """Convert `value` to nested dictionaries, lists, strings, numbers and arrays."""
    match value:
        case str() | int() | float() | np.ndarray() | None:
            return value
        case np.generic():
            return value.item()
        case tuple() | list():
            return [encode_value(item) for item in value]
        case Path():
            return {"$": "path", "text": value.as_posix()}
        case pd.DataFrame():
            return {
                "$": "table",
                "columns": encode_value(
                    [(name, column.to_numpy()) for name, column in value.items()]
                ),
            }
        case Mapping():  # Stored as pairs, since a user's group may be named "$".
            return {"$": "mapping", "items": encode_value(list(value.items()))}
    tag = _TAGS[type(value)]
    attributes = ATTRIBUTES_BY_KEY[tag].items()
    return {"$": tag} | {key: encode_value(getattr(value, name)) for key, name in attributes}


def decode_value(node: Any, resolve_path: Callable[[Path], Path]) -> Any:
    """Invert `encode_value`. Lists become tuples, and each path is passed to `resolve_path`."""
    match node:
        case list():
            return tuple(decode_value(item, resolve_path) for item in node)
        case {"$": "path", "text": text}:
            return resolve_path(Path(text))
        case {"$": "table", "columns": columns}:
            return pd.DataFrame(dict(decode_value(columns, resolve_path)))
        case {"$": "mapping", "items": items}:
            return dict(decode_value(items, resolve_path))
        case {"$": tag, **fields}:
            values = decode_value(fields, resolve_path).items()
            return RECORDS[tag][0](**{ATTRIBUTES_BY_KEY[tag][key]: value for key, value in values})
        case dict():
            return {name: decode_value(item, resolve_path) for name, item in node.items()}
    return node
