"""Migrates the tree of an older project file to the current format, one version at a time.

A migration operates on the plain tree and imports no analysis code, so it stays correct when that
code changes. It must pin any new parameter whose default would alter an old project's results.

The string literals here are keys and names in released files. Never rename them with the code.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from moc_gui.project.archive import Tree
from moc_gui.runtime.errors import InputError

FORMAT_VERSION = 6


class NewerFormatError(InputError):
    """The project file is valid, but its format version is above `FORMAT_VERSION`."""


def migrate_tree(tree: Tree) -> Tree:
    """Return `tree` in the current format, or raise `NewerFormatError`."""
    if tree["format"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"The file has project format {tree['format']}, from a newer moc-gui; this version "
            f"reads up to format {FORMAT_VERSION}. Update moc-gui."
        )
    for version in range(tree["format"], FORMAT_VERSION):
        tree = _MIGRATIONS[version](tree)
    return tree


# Format 1 was a dump of the cache: records were tagged by class name, and results by step name.

_FORMAT_1_TAGS = {"CellSet": "cell_set", "RareGroups": "rare_groups"}
_FORMAT_1_RESULT_NAMES = {
    "overview": "overview",
    "samples": "sample",
    "verdicts": "qc",
    "notes": "qc_notes",
    "published": "scmoc_published",
    "doublets": "doublet_score",
    "cell_metrics": "{space}_metrics",
    "clusters": "{kind}_cluster",
    "sketch": "{space}_preview",
    "umap": "{space}_umap",
}


def _migrate_format_1(old_tree: Tree) -> Tree:
    old_tree = _rename_tags(old_tree)
    config, values_by_step = (
        old_tree["recipe"],
        {result["step"]: result["value"] for result in old_tree["results"]},
    )
    columns = config.pop("columns")
    settings = config.pop("params") | config | {"method": "scmoc"}
    all_settings = settings | {f"column:{name}": column for name, column in columns}
    files = values_by_step["overview"]["files"]
    for file in files:
        file[0] = {"$": "path", "text": file[0].replace("\\", "/")}
    results = [
        {
            "name": name,
            "value": value,
            "made_with": {
                setting: all_settings.get(setting)
                for setting in [*result["reads"], *["method"] * (name == "cluster")]
            },
            "reproduced_by": None,
            "irreproducible": False,
        }
        for result in old_tree["results"]
        for name, value in _convert_result(result, old_tree)
    ]
    return {
        "format": 2,
        "versions": old_tree["versions"],
        "saved_in": old_tree["saved_in"],
        "source": old_tree["source"] | {"read_before": [path for path, _ in files]},
        "fingerprint": values_by_step["data_fingerprint"],
        "kinds": old_tree["kinds"],
        "cells": old_tree["cells"],
        "decisions": settings,
        "columns": columns,
        "references": old_tree["references"],
        "tables": [],
        "appearance": {"$": "appearance"},
        "results": results,
    }


def _rename_tags(node: Any) -> Any:
    if isinstance(node, list):
        return [_rename_tags(item) if isinstance(item, list | dict) else item for item in node]
    if not isinstance(node, dict):
        return node
    tag_entry = {"$": _FORMAT_1_TAGS.get(node["$"], node["$"].lower())} if "$" in node else {}
    return {name: _rename_tags(item) for name, item in node.items()} | tag_entry


def _convert_result(result: Tree, old_tree: Tree) -> Iterator[tuple[str, Any]]:
    step, value, space = result["step"], result["value"], "".join(result["arguments"])
    if step == "confirmed":
        yield "cluster", value["labels"]
        yield "scmoc", value["labels"]
        yield "splits", value["splits"]
    elif step == "rare_groups":
        yield "rare_groups", value
        codes, groups = (
            np.full(len(old_tree["cells"]["ids"]["items"]), -1, np.int32),
            value["biclusters"],
        )
        for index in reversed(range(len(groups))):
            codes[groups[index]["cells"]] = index
        names = [f"rare {index + 1}" for index in range(len(groups))]
        yield "bicluster", {"$": "labels", "codes": codes, "names": names}
    elif step == "clusters" and space == "measured" and "rna" in old_tree["kinds"]:
        return  # An intermediate result of a diagnostic, never displayed.
    elif step != "data_fingerprint":
        modality, space = ("atac", "atac_measured") if space == "measured" else (space, space)
        yield _FORMAT_1_RESULT_NAMES[step].format(kind=modality, space=space), value


def _migrate_format_2(node: Any) -> Any:
    """Convert the string arrays that format 2 stored inline, such as barcodes, to NumPy arrays."""
    match node:
        case {"$": "texts", "items": items}:
            return np.array(items, dtype=object)
        case dict():
            return {name: _migrate_format_2(item) for name, item in node.items()}
        case list() | tuple():
            return [_migrate_format_2(item) for item in node]
    return node


def _migrate_format_3(tree: Tree) -> Tree:
    return tree | {"history": []}


def _migrate_format_4(tree: Tree) -> Tree:
    """Keep the flat joint clusters until the user recomputes them, and tie maps to the method."""
    decisions, results = dict(tree["decisions"]), []
    for result in tree["results"]:
        made_with = dict(result["made_with"])
        if result["name"] == "cluster" and made_with.get("method") == "joint":
            made_with["use_saved_clusters"] = decisions["use_saved_clusters"] = True
        elif result["name"].endswith(("_umap", "_preview")):
            made_with["method"] = decisions["method"]
        results.append(result | {"made_with": made_with})
    return tree | {"decisions": decisions, "results": results}


def _migrate_format_5(tree: Tree) -> Tree:
    """Name the rare-cell method that `max_share` and `min_genes` implied."""

    def add_method(settings: Tree) -> Tree:
        is_exact = settings.get("max_share") == settings.get("min_genes") == 1
        return settings | {"rare_method": "sccross" if is_exact else "ranked"}

    decisions, results = add_method(tree["decisions"]), []
    if decisions["rare_method"] == "sccross":  # So that a switch to `ranked` lists rare groups.
        decisions |= {"max_share": 0.05, "min_genes": 3}
    for result in tree["results"]:
        made_with = result["made_with"]
        if result["name"] in ("rare_groups", "bicluster"):
            made_with = add_method(made_with)
            if made_with["rare_method"] == "sccross":
                del made_with["max_share"], made_with["min_genes"]
        if result["name"] == "bicluster":
            annotation = dict(tree["columns"]).get("annotation")
            made_with |= {"rare_names": [], "rare_edits": [], "column:annotation": annotation}
        results.append(result | {"made_with": made_with})
    return tree | {"decisions": decisions, "results": results}


_MIGRATIONS: dict[int, Callable[[Tree], Tree]] = {
    1: _migrate_format_1,
    2: _migrate_format_2,
    3: _migrate_format_3,
    4: _migrate_format_4,
    5: _migrate_format_5,
}
