"""Detection of rare groups: candidates from the cluster tree and from seed genes, and their test.

Detection is deterministic, and independent of the samples, κ and μ.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from moc_gui.data import Indices
from moc_gui.methods.rare.isolation import IsolationMeter
from moc_gui.methods.rare.marker_score import grow_cell_set, remove_doublets
from moc_gui.methods.rare.overlap import find_enclosing_set
from moc_gui.methods.rare.search_space import MIN_GROUP_CELLS, SearchSpace, subsample_cells
from moc_gui.methods.rare.seeds import find_seed_sets
from moc_gui.methods.rare.significance import SIGNIFICANCE_LEVEL
from moc_gui.runtime.parallel import parallel_map
from moc_gui.runtime.progress import report_progress

_MIN_ISOLATION = 0.5
"""At this isolation, a node has more internal edges than boundary edges."""
_MIN_PART_STRENGTH = 0.5
"""Arbitrary parts of one simulated type stay below this strength against the rest of it."""
_MAX_PART_FRACTION = 0.85
"""A larger part leaves too few cells to compare it with."""
_TOP_MARKER_COUNT = 10
"""This many markers characterise a group."""
_MAX_SEEDS = 50
"""Each seed takes milliseconds to grow, and the seeds of real groups rank first."""


@dataclass(frozen=True, eq=False)
class TestedGroup:
    """A set of cells that has passed the enrichment tests, with its markers."""

    __test__ = False  # The name would make pytest collect it.

    cells: Indices
    isolation: float | None
    """From 0 to 1: the sharpness of the group's boundary. None for an unmodified selection."""
    strength: float
    """The evidence against all other cells, divided by the multiple-testing penalty."""
    local_strength: float
    """The same against its nearest cells."""
    markers: Indices
    """Significantly enriched genes, with those that the nearest cells lack first."""


def detect_from_nodes(space: SearchSpace, nodes: Iterable[Indices]) -> list[TestedGroup]:
    """Test the isolated ones of `nodes`, which are the cells of the cluster tree's small nodes."""
    meter = IsolationMeter(space.knn_indices)

    def test_node(cells: Indices) -> TestedGroup | None:
        report_progress()
        if (isolation := meter.compute_isolation(cells)) < _MIN_ISOLATION:
            return None
        return _test_candidate(space, cells[space.is_eligible[cells]], isolation)

    return [group for group in parallel_map(test_node, list(nodes)) if group]


def detect_from_seeds(space: SearchSpace, max_cells: int) -> list[TestedGroup]:
    """Grow and test the best seeds, except those with half of their cells in better ones."""
    meter, is_seeded = IsolationMeter(space.knn_indices), np.zeros(len(space), bool)
    seeds = []
    for seed in find_seed_sets(space, max_cells):
        if is_seeded[seed].sum() < MIN_GROUP_CELLS:
            is_seeded[seed] = True
            seeds.append(seed)

    def test_seed(seed: Indices) -> TestedGroup | None:
        report_progress()
        if not (grown := grow_cell_set(space, seed, max_cells)):
            return None
        cells, sharpness = grown
        return _test_candidate(space, cells, max(sharpness, meter.compute_isolation(cells)))

    return [group for group in parallel_map(test_seed, seeds[:_MAX_SEEDS]) if group]


def drop_arbitrary_groups(space: SearchSpace, groups: Sequence[TestedGroup]) -> list[TestedGroup]:
    """Compare each group with the rest of the smallest one that encloses it.

    The inner group is an arbitrary part if the sides barely differ, or in none of its markers: a
    state forms a node in each type, all with the same markers. The outer group is an arbitrary
    union if each of its markers is higher on one side.
    """
    model, cell_sets = space.model, [group.cells for group in groups]
    min_score = np.log(_TOP_MARKER_COUNT / SIGNIFICANCE_LEVEL)

    def find_arbitrary_group(inner: int) -> int | None:
        if (outer := find_enclosing_set(cell_sets[inner], cell_sets, _MAX_PART_FRACTION)) is None:
            return None
        part, rest = (
            model.count_detections(subsample_cells(side))
            for side in (cell_sets[inner], np.setdiff1d(cell_sets[outer], cell_sets[inner]))
        )
        higher, lower = model.compute_enrichment(part, rest), model.compute_enrichment(rest, part)
        inner_markers, outer_markers = (
            groups[i].markers[:_TOP_MARKER_COUNT] for i in (inner, outer)
        )
        if (
            higher.strength + max(0, lower.strength) < _MIN_PART_STRENGTH
            or higher.scores[inner_markers].max(initial=0) < min_score
        ):
            return inner
        is_union = (np.maximum(higher.scores, lower.scores)[outer_markers] > min_score).all()
        return outer if is_union else None

    arbitrary = set(parallel_map(find_arbitrary_group, range(len(groups))))
    return [group for index, group in enumerate(groups) if index not in arbitrary]


def detect_from_selection(
    space: SearchSpace, cells: Indices, known_groups: Sequence[TestedGroup]
) -> TestedGroup | None:
    """Return the group to which `cells` belong, or None if they are not significant.

    The result is the smallest of `known_groups` that contains most of `cells`, or else the set
    grown from their markers, or else `cells` unchanged. It can have up to half of all cells.
    """
    if not 1 <= len(cells) <= (max_cells := int(space.is_eligible.sum()) // 2):
        return None
    if (index := find_enclosing_set(cells, [group.cells for group in known_groups])) is not None:
        return known_groups[index]
    grown = grow_cell_set(space, cells, max_cells)
    if (
        grown
        and find_enclosing_set(cells, grown[:1]) == 0
        and (group := _test_cells(space, *grown))
    ):
        return group
    return _test_cells(space, cells, None)


def _test_candidate(space: SearchSpace, cells: Indices, isolation: float) -> TestedGroup | None:
    if not (group := _test_cells(space, cells, isolation)):
        return None
    singlets = remove_doublets(space, cells)
    return group if len(singlets) == len(cells) else _test_cells(space, singlets, isolation)


def _test_cells(space: SearchSpace, cells: Indices, isolation: float | None) -> TestedGroup | None:
    """Return `cells` as a group if their shared genes exceed what a search of noise could find.

    That must hold against all other cells, and against the nearest ones, or else any part of a
    common type would pass. The best gene is left out there, since it may have been the seed.
    """
    if len(cells) < MIN_GROUP_CELLS:
        return None
    model, background = space.model, space.select_background(cells)
    inside = model.count_detections(subsample_cells(cells))
    local = model.compute_enrichment(inside, model.count_detections(background))
    if local.evidence - local.scores.max() < local.penalty:
        return None
    overall = model.compute_enrichment(
        inside if inside.size == len(cells) else model.count_detections(cells)
    )
    if overall.evidence < overall.penalty - np.log(SIGNIFICANCE_LEVEL):
        return None
    markers = overall.significant_genes
    order = np.argsort(-(overall.scores * (1 + local.scores))[markers], kind="stable")
    return TestedGroup(cells, isolation, overall.strength, local.strength, markers[order])
