"""The default rare-group search.

Groups are detected, tested and ranked once. κ and μ then move each group's boundary, which is fast.
"""

from dataclasses import dataclass, replace

import numpy as np

from moc_gui.analysis.clusters import joint, scmoc
from moc_gui.analysis.quality import get_total_counts
from moc_gui.analysis.rare import problem_setup
from moc_gui.data import Bicluster, CellSet, Indices, RareGroups
from moc_gui.engine.steps import inner_step, step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.linalg.norms import normalise_rows
from moc_gui.methods.neighbours.graph import N_NEIGHBOURS
from moc_gui.methods.rare import detection
from moc_gui.methods.rare.boundary import GroupBlock
from moc_gui.methods.rare.detection import TestedGroup
from moc_gui.methods.rare.overlap import match_cell_set
from moc_gui.methods.rare.ranking import rank_groups
from moc_gui.methods.rare.sccross import objective
from moc_gui.methods.rare.search_space import MIN_GROUP_CELLS, SearchSpace, transpose_counts
from moc_gui.methods.rare.significance import DetectionModel
from moc_gui.runtime.parallel import parallel_map
from moc_gui.runtime.resource_limits import check_free_memory

_BYTES_PER_CELL = 2000
"""For a cell's variable-gene counts, embedding coordinates and kNN edges."""
_MAX_MARKERS = 100
"""Enough for gene set enrichment, and few enough for a heat map."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A tested group, whose block has row and column indices of the search matrix."""

    number: int
    cells: Indices
    """The tested cells, as sorted indices of the loaded cells."""
    group: TestedGroup
    block: GroupBlock


@dataclass(frozen=True, eq=False)
class RankedCandidates:
    candidates: list[Candidate]
    matrix: problem_setup.SearchMatrix
    """The markers of all candidates."""


def _get_max_cells(context: StepContext) -> int:
    """Return the maximum group size: at most half, as a group is tested against the rest."""
    is_eligible = problem_setup.flag_eligible_cells(context)
    return min(int(context.params.max_share * len(is_eligible)), int(is_eligible.sum()) // 2)


@step("Preparing the rare-cell search")
def build_unrestricted_space(context: StepContext) -> SearchSpace:
    """Combine the clusters' embedding and graph with the counts, in canonical order."""
    rna, rows = context.data["rna"], joint.sort_cells_by_checksum(context)
    check_free_memory(_BYTES_PER_CELL * len(rows))
    joint_space, genes = joint.get_joint_space(context), scmoc.find_variable_genes(context)
    are_counts = rna.scale in ("counts", "recovered")
    return SearchSpace(
        DetectionModel(
            rna.counts, rows, get_total_counts(context, "rna")[rows] if are_counts else None
        ),
        normalise_rows(joint.compute_ordered_embedding(context, joint_space).coordinates),
        joint.search_joint_neighbours(context, joint_space, N_NEIGHBOURS).indices[:, 1:],
        genes,
        transpose_counts(rna.counts, rows, genes),
        np.ones(len(rows), bool),
    )


def _get_search_space(context: StepContext) -> SearchSpace:
    space, excluded = build_unrestricted_space(context), context.read_setting("rare_excluded")
    return replace(space, is_eligible=~excluded.mask[space.model.rows]) if excluded else space


@step("Testing rare groups")
def detect_rare_groups(context: StepContext) -> list[TestedGroup]:
    """Detect the groups among the small nodes of the cluster tree, and from seed genes."""
    if (max_cells := _get_max_cells(context)) < MIN_GROUP_CELLS:
        return []
    space, tree = _get_search_space(context), joint.compute_joint_tree(context)
    leaves = tree.cell_leaves[space.model.rows]
    nodes = (
        np.flatnonzero(tree.flag_subtree(int(node)).take(leaves))
        for node in np.flatnonzero((tree.sizes >= MIN_GROUP_CELLS) & (tree.sizes <= max_cells))
    )
    groups = detection.detect_from_nodes(space, nodes) + detection.detect_from_seeds(
        space, max_cells
    )
    return detection.drop_arbitrary_groups(space, groups)


@step("Ranking rare groups")
def list_tested_groups(context: StepContext) -> list[TestedGroup]:
    """Return the groups in rank order, or only the group of the cells in `rare_start`."""
    space, start = _get_search_space(context), context.read_setting("rare_start")
    samples = problem_setup.get_sample_codes(context, space.model.rows)
    groups = rank_groups(detect_rare_groups(context), samples, _get_max_cells(context))
    if start is None:
        return groups
    cells = np.flatnonzero(start.mask[space.model.rows] & space.is_eligible)
    return list(filter(None, [detection.detect_from_selection(space, cells, groups)]))


@step("Reading the rare groups' genes")
def build_rare_candidates(context: StepContext) -> RankedCandidates:
    """Number the groups from 1, independently of the configured κ and μ.

    Groups with enough genes at the automatic κ come first, so that their numbers are consecutive.
    """
    allowed_genes, groups = (
        problem_setup.select_candidate_genes(context),
        list_tested_groups(context),
    )
    markers = [
        group.markers[np.isin(group.markers, allowed_genes)][:_MAX_MARKERS] for group in groups
    ]
    matrix = problem_setup.build_search_matrix(
        context, np.unique(np.concatenate([allowed_genes[:0], *markers]))
    )
    rows, is_eligible = (
        joint.sort_cells_by_checksum(context),
        problem_setup.flag_eligible_cells(context),
    )
    kappa, min_genes = problem_setup.compute_automatic_kappa(context), context.params.min_genes
    max_cells = _get_max_cells(context)

    def build_candidate(index: int) -> Candidate:
        cells = rows[groups[index].cells]
        block = GroupBlock.from_matrix(
            matrix.by_gene,
            np.searchsorted(matrix.cells, cells),
            np.searchsorted(matrix.genes, markers[index]),
            is_eligible,
            automatic_kappa=kappa,
            min_genes=min_genes,
            max_cells=max_cells,
        )
        return Candidate(0, np.sort(cells), groups[index], block)

    candidates = sorted(
        parallel_map(build_candidate, range(len(groups))),
        key=lambda candidate: len(candidate.block.automatic_genes) < min_genes,
    )
    return RankedCandidates(
        [replace(candidate, number=number) for number, candidate in enumerate(candidates, 1)],
        matrix,
    )


def _select_boundary(
    context: StepContext, candidate: Candidate
) -> tuple[Indices, Indices, float] | None:
    """Return the cells, the genes and the μ of `candidate` at the configured κ and μ."""
    mu = candidate.block.automatic_mu if context.params.mu is None else context.params.mu
    boundary = candidate.block.select_bicluster(problem_setup.get_kappa(context), mu)
    return boundary and (*boundary, mu)


@inner_step
def build_ranked_bicluster(context: StepContext, number: int) -> Bicluster | None:
    """Return group `number` at the configured κ and μ, or None if they leave too little of it."""
    ranked = build_rare_candidates(context)
    candidate = ranked.candidates[number - 1]
    if not (boundary := _select_boundary(context, candidate)):
        return None
    cells, genes, mu = boundary
    value = objective.compute_objective(
        problem_setup.build_problem(context, ranked.matrix), cells, genes
    )
    return replace(
        problem_setup.build_bicluster(context, ranked.matrix, cells, genes, value),
        mu=mu,
        strength=candidate.group.strength,
        number=number,
        isolation=candidate.group.isolation,
        tested_cells=candidate.cells,
    )


def follow_ranked_group(context: StepContext, group: Bicluster) -> Bicluster | None:
    """Return what `group`, found under other settings, is under the present ones."""
    candidates = build_rare_candidates(context).candidates
    index = match_cell_set(group.identity, [candidate.cells for candidate in candidates])
    return None if index is None else build_ranked_bicluster(context, index + 1)


def find_ranked_groups(context: StepContext) -> RareGroups:
    """List the first `n` groups that κ and μ leave with enough cells and genes."""
    candidates = build_rare_candidates(context).candidates
    numbers = [candidate.number for candidate in candidates if _select_boundary(context, candidate)]
    biclusters = tuple(
        filter(
            None,
            (build_ranked_bicluster(context, number) for number in numbers[: context.params.n]),
        )
    )
    groups = RareGroups(
        problem_setup.get_kappa(context),
        max([problem_setup.get_mu(context), *(group.mu or 0 for group in biclusters)]),
        biclusters,
        ending=_format_ending(
            context, len(numbers) - len(biclusters), len(candidates) - len(numbers)
        ),
    )
    start: CellSet | None = context.read_setting("rare_start")
    return _describe_growth(context, groups, start) if start else groups


def _describe_growth(context: StepContext, groups: RareGroups, start: CellSet) -> RareGroups:
    if not groups.biclusters:
        return replace(
            groups,
            ending="The selected cells have too few marker genes at these settings."
            if list_tested_groups(context)
            else "The selected cells do not stand out from chance, nor does a group around them.",
        )
    (group,) = groups.biclusters
    if len(group.identity) > _get_max_cells(context):
        groups = replace(groups, biclusters=(), common=(group,))
    if group.isolation is None:
        return replace(groups, ending="No more cells clearly share the genes of the selected ones.")
    kept_count = int(start.mask[group.cells].sum())
    return replace(
        groups,
        ending=f"{problem_setup.GROWN_MESSAGE} It has {kept_count:,} of the {len(start):,}, "
        f"and {len(group.cells) - kept_count:,} more.",
    )


def _format_ending(context: StepContext, unlisted_count: int, rejected_count: int) -> str:
    """Explain why the list ends. κ and μ leave too little of `rejected_count` groups."""
    if _get_max_cells(context) < MIN_GROUP_CELLS:
        return (
            f"A group needs {MIN_GROUP_CELLS} cells, which among "
            f"{problem_setup.flag_eligible_cells(context).sum():,} is not rare. "
            "Raise “Largest share” (max_share)."
        )
    sentences = []
    if unlisted_count:
        sentences.append(
            f"Stopped at {context.params.n} of {context.params.n + unlisted_count} groups."
        )
    if rejected_count:
        subject = "1 group has" if rejected_count == 1 else f"{rejected_count} groups have"
        sentences.append(f"{subject} too few cells or genes at this κ and μ.")
    return " ".join(sentences) or "Nothing further stands out from chance."
