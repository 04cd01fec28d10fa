"""Persistence of all rare groups across the values of either κ or μ."""

from typing import Literal

import pandas as pd

from moc_gui.analysis.rare import problem_setup, sccross
from moc_gui.analysis.rare.identity import find_same_group
from moc_gui.engine.workspace import StepContext
from moc_gui.params import format_param_value, get_param_bounds
from moc_gui.runtime.progress import track_progress

type PersistenceParameter = Literal["kappa", "mu"]

_KAPPA_FACTORS = (0.1, 3, 10, 30, 100)
"""Multiples of the automatic κ. Lower values change little, and the last leaves few genes."""
_MU_GRID = (0.0, 0.1, 0.2, 0.3, 0.5, 0.7)


def build_persistence_table(context: StepContext, parameter: PersistenceParameter) -> pd.DataFrame:
    """Repeat the search over a grid of `parameter`, and count each group's genes at each value.

    The rows are the listed groups, followed by those that are listed only at other values.
    """
    listed, values = sccross.get_rare_groups(context).by_name, _build_grid(context, parameter)
    # Raise `n`, so that a group that only drops in rank still counts as persistent.
    max_groups = (
        context.params.n
        if problem_setup.is_exact_problem(context)
        else int(get_param_bounds("n")[1])
    )
    groups_by_value = [
        list(
            sccross.get_rare_groups(
                context.with_params(**{parameter: value}, n=max_groups)
            ).by_name.values()
        )
        for value in track_progress(values)
    ]
    groups, current_groups = (
        list(listed.values()),
        groups_by_value[values.index(context.read_setting(parameter))],
    )
    for group in (group for others in groups_by_value for group in others[: context.params.n]):
        if find_same_group(group, [*groups, *current_groups]) is None:
            groups.append(group)
    names = [*listed, *["unlisted"] * (len(groups) - len(listed))]
    return pd.DataFrame(
        [
            [
                len(match.genes) if (match := find_same_group(group, others)) else 0
                for others in groups_by_value
            ]
            for group in groups
        ],
        pd.Index(
            [f"{name}: {group.genes[0]}" for name, group in zip(names, groups, strict=True)],
            name="group",
        ),
        [*map(format_param_value, values)],
    )


def _build_grid(context: StepContext, parameter: PersistenceParameter) -> list[float | None]:
    """Return the default grid with the automatic and current values, in ascending order."""
    automatic = problem_setup.compute_automatic_kappa(context) if parameter == "kappa" else -1
    grid = (
        _MU_GRID
        if parameter == "mu"
        else [float(f"{automatic * factor:.1g}") for factor in _KAPPA_FACTORS]
    )
    allowed = (value for value in grid if value <= get_param_bounds(parameter)[1])
    return sorted(
        {None, context.read_setting(parameter), *allowed},
        key=lambda value: automatic if value is None else value,
    )
