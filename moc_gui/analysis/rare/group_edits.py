"""The user's names of rare groups, and the cells that they add to a group or remove from it."""

import re
from dataclasses import replace

import numpy as np

from moc_gui.analysis.rare import group_values, problem_setup
from moc_gui.analysis.rare.identity import get_min_jaccard, match_group
from moc_gui.data import Bicluster, CellSet, Indices, Labels, Mask, RareGroups
from moc_gui.engine.cluster_edits import RareGroupEdit, RareGroupName
from moc_gui.engine.config import ANNOTATION, COLUMN_PREFIX, AnalysisConfig
from moc_gui.engine.steps import inner_step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.rare.boundary import compute_required_mu
from moc_gui.methods.rare.sccross import objective
from moc_gui.runtime.errors import InputError


def is_default_name(name: str) -> bool:
    return bool(re.fullmatch(r"(rare|common) \d+", name))


def _to_cell_set(context: StepContext, group: Bicluster) -> CellSet:
    return CellSet(np.isin(np.arange(len(context.cells)), group.identity))


def with_group_name(
    context: StepContext, groups: RareGroups, group: Bicluster, name: str
) -> AnalysisConfig:
    """Return the config with `group`, one of `groups`, named `name`. "" removes its own name."""
    if (name := name.strip()) == group.name:
        return context.config
    if name in groups.by_name or is_default_name(name):
        raise InputError(f"The name “{name}” is taken. Each rare group needs a name of its own.")
    records = [
        record for record in context.config.rare_names if not _refers_to(record.group, group)
    ]
    if any(record.name == name for record in records):
        raise InputError(
            f"The name “{name}” belongs to a rare group that these settings do not list."
        )
    records += [RareGroupName(_to_cell_set(context, group), name)] * bool(name)
    return replace(context.config, rare_names=tuple(records))


def with_group_cells(
    context: StepContext, group: Bicluster, cells: Mask, *, is_added: bool
) -> AnalysisConfig:
    """Return the config with `cells` added to `group` or removed from it, at any κ and μ."""
    if not cells.any():
        return context.config
    if not is_added and cells[group.cells].all():
        raise InputError(f"These are all the cells of “{group.name}”. A group needs at least one.")
    edit = RareGroupEdit(_to_cell_set(context, group), CellSet(cells), is_added)
    others = (other for other in context.config.rare_edits if other != edit)
    return replace(context.config, rare_edits=(*others, edit))


def with_locked_group(context: StepContext, group: Bicluster) -> AnalysisConfig:
    """Return the config in which `group` has exactly its present cells, at any κ and μ."""
    identity, mask = (
        _to_cell_set(context, group),
        np.isin(np.arange(len(context.cells)), group.cells),
    )
    edits = (
        RareGroupEdit(identity, CellSet(mask), True),
        RareGroupEdit(identity, CellSet(~mask), False),
    )
    config = without_group_edits(context.config, group)
    return replace(config, rare_edits=(*config.rare_edits, *edits))


def without_group_edits(config: AnalysisConfig, group: Bicluster) -> AnalysisConfig:
    """Return `config` without the cells that were added to `group` or removed from it."""
    edits = (edit for edit in config.rare_edits if not _refers_to(edit.group, group))
    return replace(config, rare_edits=tuple(edits))


def _refers_to(cells: CellSet, group: Bicluster) -> bool:
    return match_group(np.flatnonzero(cells.mask), [group]) is not None


def apply_names(context: StepContext, groups: RareGroups) -> RareGroups:
    """Return `groups`, each with its μ, its number and its display name. This needs no counts."""
    numbered = [
        replace(
            group,
            mu=groups.get_mu(group),
            number=group.number or rank,
            name=f"{kind} {group.number or rank}",
        )
        for kind, biclusters in (("rare", groups.biclusters), ("common", groups.common))
        for rank, group in enumerate(biclusters, 1)
    ]
    return _replace_groups(groups, _apply_user_names(context, numbered))


def apply_edits(context: StepContext, groups: RareGroups) -> RareGroups:
    """Return `groups` with their edited cells. This needs the counts if there are any edits."""
    listed = [
        replace(group, mu=groups.get_mu(group)) for group in (*groups.biclusters, *groups.common)
    ]
    return _replace_groups(groups, apply_cell_edits(context, listed))


def _replace_groups(groups: RareGroups, replacements: list[Bicluster]) -> RareGroups:
    return replace(
        groups,
        mu=max([groups.mu, *map(groups.get_mu, replacements)]),
        biclusters=tuple(replacements[: len(groups.biclusters)]),
        common=tuple(replacements[len(groups.biclusters) :]),
    )


def _apply_user_names(context: StepContext, groups: list[Bicluster]) -> list[Bicluster]:
    """Give each group its own name, or else the annotation's name for the same cells."""
    identities, names = [group.identity for group in groups], {}
    annotation = context.read_setting(COLUMN_PREFIX + ANNOTATION)
    if isinstance(annotation, Labels) and groups:
        overlaps = np.array([annotation.select_cells(cells).get_sizes() for cells in identities])
        unions = (
            np.add.outer([len(cells) for cells in identities], annotation.get_sizes()) - overlaps
        )
        for name, jaccard_indices in zip(annotation.names, (overlaps / unions).T, strict=True):
            if jaccard_indices.max() > get_min_jaccard(groups[0]) and not is_default_name(name):
                names[name] = int(jaccard_indices.argmax())
    for record in context.read_setting("rare_names"):
        if (index := match_group(np.flatnonzero(record.group.mask), groups)) is not None:
            names.pop(record.name, None)
            names[record.name] = index
    names_by_index = {index: name for name, index in names.items()}
    return [
        replace(group, name=names_by_index.get(index, group.name))
        for index, group in enumerate(groups)
    ]


def apply_cell_edits(context: StepContext, groups: list[Bicluster]) -> list[Bicluster]:
    """Apply each edit to the one of `groups` that it was made on."""
    edited_cells: dict[int, Indices] = {}
    for edit in context.read_setting("rare_edits"):
        if (index := match_group(np.flatnonzero(edit.group.mask), groups)) is not None:
            cells, changed = (
                edited_cells.get(index, groups[index].cells),
                np.flatnonzero(edit.cells.mask),
            )
            edited_cells[index] = (np.union1d if edit.is_added else np.setdiff1d)(cells, changed)
    return [
        _with_cells(context, group, edited_cells[index]) if index in edited_cells else group
        for index, group in enumerate(groups)
    ]


def _with_cells(context: StepContext, group: Bicluster, cells: Indices) -> Bicluster:
    """Keep the genes of `group`, and raise its μ if they need that in `cells`."""
    edited, required_mu = evaluate_edited_group(context, cells.tobytes(), group.genes)
    return replace(
        group,
        cells=edited.cells,
        objective=edited.objective,
        related=edited.related,
        mu=max(problem_setup.get_mu(context) if group.mu is None else group.mu, required_mu),
        tested_cells=group.identity,
        is_edited=True,
    )


@inner_step
def evaluate_edited_group(
    context: StepContext, packed_cells: bytes, genes: tuple[str, ...]
) -> tuple[Bicluster, float]:
    """Return the bicluster of `genes` and the searched `packed_cells`, and the μ that it needs."""
    matrix, columns = group_values.select_gene_matrix(context, genes), np.arange(len(genes))
    rows = np.flatnonzero(np.isin(matrix.cells, np.frombuffer(packed_cells, np.intp)))
    value = objective.compute_objective(problem_setup.build_problem(context, matrix), rows, columns)
    return (
        problem_setup.build_bicluster(context, matrix, rows, columns, value),
        compute_required_mu(matrix.by_cell[rows].toarray().T >= 1),
    )
