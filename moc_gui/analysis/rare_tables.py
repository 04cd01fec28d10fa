"""Tables and the JSON document that describe the rare groups."""

from typing import Any

import numpy as np
import pandas as pd

from moc_gui.analysis import quality
from moc_gui.analysis.rare import sccross
from moc_gui.analysis.rare.group_values import compute_bicluster_profile
from moc_gui.analysis.rare_checks import iter_check_tables
from moc_gui.data import Bicluster, RareGroups
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.rare.overlap import NESTING_FRACTION, count_shared_cells
from moc_gui.methods.rare.ranking import find_depleted_samples, find_parents

_TOP_GENE_COUNT = 3
_OVERVIEW_COLUMNS = (
    "group", "top_genes", "cells", "genes", "objective", "mu", "strength", "samples", "absent_from",
    "parent", "overlap",
)  # fmt: skip


def build_gene_table(context: StepContext) -> pd.DataFrame:
    """Build a table with one row per bicluster and gene."""
    tables = [
        compute_bicluster_profile(context, group).genes.assign(bicluster=name)
        for name, group in sccross.get_rare_groups(context).by_name.items()
    ]
    columns = ["bicluster", "gene", "value", "delta", "share_in", "share_out"]
    return pd.concat(tables)[columns] if tables else pd.DataFrame(columns=columns)


def build_membership_table(context: StepContext) -> pd.DataFrame:
    """Build a table with one row per bicluster and cell."""
    rows = [
        (barcode, name)
        for name, group in sccross.get_rare_groups(context).by_name.items()
        for barcode in context.cells.ids[group.cells]
    ]
    return pd.DataFrame(rows, columns=["barcode", "bicluster"])


def build_overview_table(context: StepContext, groups: RareGroups) -> pd.DataFrame:
    """Build a table with one row per group, from stored results alone, without the counts."""
    samples, parents = quality.get_samples(context), _find_parent_groups(groups)
    rows = [
        (
            name,
            " ".join(group.genes[:_TOP_GENE_COUNT]),
            len(group.cells),
            len(group.genes),
            group.objective,
            groups.get_mu(group),
            np.nan if group.strength is None else group.strength,
            np.count_nonzero(samples.select_cells(group.cells).get_sizes()),
            "; ".join(_find_absent_samples(context, group)),
            parents[group].name if group in parents else "",
            _describe_nesting(group, parents[group]) if group in parents else "",
        )
        for name, group in groups.by_name.items()
    ]
    return pd.DataFrame(rows, columns=_OVERVIEW_COLUMNS)


def build_summary_table(context: StepContext) -> pd.DataFrame:
    """Build the overview table joined with all checks."""
    groups = sccross.get_rare_groups(context)
    *_, check_table = iter_check_tables(context, list(groups.by_name.values()))
    return build_overview_table(context, groups).join(check_table)


def _find_parent_groups(groups: RareGroups) -> dict[Bicluster, Bicluster]:
    """Map each group that mostly repeats higher-ranked ones to the group that it folds under."""
    listed = list(groups.by_name.values())
    parents = find_parents([group.identity for group in listed])
    return {
        group: listed[parent]
        for group, parent in zip(listed, parents, strict=True)
        if parent is not None
    }


def _describe_nesting(group: Bicluster, parent: Bicluster) -> str:
    shared_count = count_shared_cells(group.identity, [parent.identity])[0]
    if shared_count < NESTING_FRACTION * min(len(group.identity), len(parent.identity)):
        return f"near {parent.name}"
    return f"{'in' if len(group.identity) < len(parent.identity) else 'has'} {parent.name}"


def _find_absent_samples(context: StepContext, group: Bicluster) -> list[str]:
    """Return the names of the samples in which `group` is significantly depleted."""
    samples, focus_mask = quality.get_samples(context), quality.get_focus_mask(context)
    cells = np.searchsorted(np.flatnonzero(focus_mask), group.cells)
    return [samples.names[code] for code in find_depleted_samples(cells, samples.codes[focus_mask])]


def build_rare_document(context: StepContext, groups: RareGroups) -> dict[str, Any]:
    """Build the JSON document that docs/rare-cells.md describes."""
    parents = _find_parent_groups(groups)

    def serialise_group(group: Bicluster) -> dict[str, Any]:
        cells, related = (context.cells.ids[rows].tolist() for rows in (group.cells, group.related))
        return {
            "name": group.name,
            "number": group.number,
            "parent": parents[group].name if group in parents else None,
            "cells": cells,
            "genes": list(group.genes),
            "objective": group.objective,
            "related": related,
            "mu": groups.get_mu(group),
            "strength": group.strength,
            "isolation": group.isolation,
            "absent_from": _find_absent_samples(context, group),
        }

    return {
        "kappa": groups.kappa,
        "mu": groups.mu,
        "biclusters": [serialise_group(group) for group in groups.biclusters],
        "common": [serialise_group(group) for group in groups.common],
        "ending": groups.ending,
    }
