"""Manual edits of a clustering: merged clusters, and dropped or restored cells."""

from dataclasses import replace
from string import ascii_lowercase

import numpy as np

from moc_gui.data import CellSet, Labels, Mask
from moc_gui.engine.cluster_edits import ClusterMerge
from moc_gui.engine.config import AnalysisConfig

_MAX_LISTED_NAMES = 3


def with_dropped_cells(config: AnalysisConfig, cells: Mask) -> AnalysisConfig:
    """Return `config` with `cells` added to its dropped cells."""
    dropped = CellSet(cells if config.dropped is None else cells | config.dropped.mask)
    return replace(config, dropped=dropped or None)


def with_restored_cells(config: AnalysisConfig, cells: Mask) -> AnalysisConfig:
    """Return `config` with `cells` exempt from quality control, and no longer dropped."""
    restored = CellSet(cells if config.restored is None else cells | config.restored.mask)
    dropped = config.dropped and CellSet(config.dropped.mask & ~cells)
    return replace(config, restored=restored or None, dropped=dropped or None)


def with_merge(config: AnalysisConfig, labelling: str, cells: Mask) -> AnalysisConfig:
    """Return `config` with a merge of the clusters of `labelling` that `cells` cover.

    A split is rejected by merging its subclusters.
    """
    return replace(
        config,
        merges=(
            *config.merges,
            ClusterMerge(_resolve_labelling(config, labelling), CellSet(cells), config.focus),
        ),
    )


def without_merges(config: AnalysisConfig, labelling: str, cells: Mask) -> AnalysisConfig:
    """Return `config` without the merges of `labelling` that consist mostly of `cells`."""
    merges = get_merges(config, labelling)
    removed = [merge for merge in merges if 2 * np.sum(merge.cells.mask & cells) > len(merge.cells)]
    return replace(config, merges=tuple(merge for merge in config.merges if merge not in removed))


def exclude_from_merges(config: AnalysisConfig, cells: Mask) -> AnalysisConfig:
    """Return `config` with `cells` taken out of the tree's merges, which would rejoin them."""
    affected = get_merges(config, "joint")
    merges = (
        replace(merge, cells=CellSet(merge.cells.mask & ~cells)) if merge in affected else merge
        for merge in config.merges
    )
    return replace(config, merges=tuple(merge for merge in merges if merge.cells))


def get_merges(config: AnalysisConfig, labelling: str) -> list[ClusterMerge]:
    """Return the merges of `labelling` that were made under the current `config.focus`."""
    key = _resolve_labelling(config, labelling), config.focus
    return [merge for merge in config.merges if (merge.labelling, merge.focus) == key]


def _resolve_labelling(config: AnalysisConfig, labelling: str) -> str:
    """Resolve the alias `cluster` to the method's name, because merges are stored per method."""
    return config.params.method if labelling == "cluster" else labelling


def apply_merges(config: AnalysisConfig, labelling: str, labels: Labels) -> Labels:
    """Merge the clusters of `labels` that have over half of their cells in a stored merge.

    Merges are defined by their cells, so they still apply after a parameter change.
    """
    if not (merges := get_merges(config, labelling)):
        return labels
    roots = np.arange(len(labels.names))
    for merge in merges:
        is_covered = 2 * labels.select_cells(merge.cells.mask).get_sizes() > labels.get_sizes()
        if is_covered.any():
            roots[np.isin(roots, roots[is_covered])] = roots[is_covered].min()
    names = np.array(labels.names, dtype=object)
    return labels.with_names(
        [_format_merged_name(list(names[roots == root]), labels) for root in roots]
    )


def get_sibling_names(name: str, labels: Labels) -> list[str]:
    """Return all subclusters with the same parent as `name` (such as `3a`), or only `name`."""
    return [other for other in labels.names if _get_parent_name(other) == _get_parent_name(name)]


def _get_parent_name(name: str) -> str:
    parent = name.rstrip(ascii_lowercase)
    return parent if parent.isdigit() else name


def _format_merged_name(names: list[str], labels: Labels) -> str:
    has_all_siblings = len(names) > 1 and names == get_sibling_names(names[0], labels)
    listed = names if len(names) <= _MAX_LISTED_NAMES else [*names[: _MAX_LISTED_NAMES - 1], "more"]
    return _get_parent_name(names[0]) if has_all_siblings else "+".join(listed)
