"""The rare groups and their cell labels as results, from either method."""

from dataclasses import dataclass, replace

import numpy as np

from moc_gui.analysis.rare import exact_problem, group_edits, problem_setup, ranked_groups
from moc_gui.data import Bicluster, Labels, RareGroups
from moc_gui.engine.results import result
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.runtime.errors import InputError


@result("rare_groups")
@step("Searching for rare groups")
def find_rare_groups(context: StepContext) -> RareGroups:
    """Find rare groups by the configured `rare_method`, without the user's names and edits."""
    return (
        exact_problem.solve_exact_problem(context)
        if problem_setup.is_exact_problem(context)
        else ranked_groups.find_ranked_groups(context)
    )


@result("edited_rare_groups")
def get_edited_groups(context: StepContext) -> RareGroups:
    """Return the rare groups with the cells that the user added and removed."""
    return group_edits.apply_edits(context, find_rare_groups(context))


def get_rare_groups(context: StepContext) -> RareGroups:
    """Return the rare groups with the user's names, and their added and removed cells."""
    return group_edits.apply_names(context, get_edited_groups(context))


def get_rare_group(context: StepContext, name: str | int) -> Bicluster:
    """Return the listed group that has the display name or the number `name`."""
    named_groups = get_rare_groups(context).by_name
    for display_name, group in named_groups.items():
        if str(name) in (display_name, f"rare {group.number}", str(group.number)):
            return group
    listed = ", ".join(named_groups) or "none"
    raise InputError(f"There is no rare group “{name}”. Listed groups: {listed}.")


@dataclass(frozen=True, eq=False)
class TrackedGroup:
    """A group as it was listed when the user chose it, to be followed through other settings."""

    group: Bicluster
    earlier_groups: tuple[Bicluster, ...]

    @classmethod
    def from_list(cls, groups: RareGroups, group: Bicluster) -> TrackedGroup:
        return cls(group, groups.biclusters[: list(groups.by_name).index(group.name)])

    def follow(self, context: StepContext) -> Bicluster | None:
        """Return the group under the settings of `context`, or None if it does not exist there."""
        followed = (
            exact_problem.follow_exact_group(context, self.group, self.earlier_groups)
            if problem_setup.is_exact_problem(context)
            else ranked_groups.follow_ranked_group(context, self.group)
        )
        if followed is None:
            return None
        followed = replace(
            followed,
            name=self.group.name,
            mu=problem_setup.get_mu(context) if followed.mu is None else followed.mu,
            number=followed.number or self.group.number,
        )
        return group_edits.apply_cell_edits(context, [followed])[0]


def build_rare_labels(groups: RareGroups, n_cells: int) -> Labels:
    """Label each cell with its most specific group: the smallest, and then the first."""
    codes = np.full(n_cells, -1, np.int32)
    for index in np.argsort([len(group.cells) for group in groups.biclusters], kind="stable")[::-1]:
        codes[groups.biclusters[index].cells] = index
    return Labels(codes, tuple(groups.by_name)[: len(groups.biclusters)])


@result("bicluster")
def get_bicluster_labels(context: StepContext) -> Labels:
    return build_rare_labels(get_rare_groups(context), len(context.cells))
