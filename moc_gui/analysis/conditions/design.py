"""The design of a comparison between conditions, and detection of columns that can define one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from moc_gui.analysis import columns, quality
from moc_gui.analysis.conditions.covariates import add_covariates
from moc_gui.analysis.replicates import Replicates, get_biological_units, is_nested
from moc_gui.data import Column, Labels, Mask
from moc_gui.engine.config import is_annotation
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.io.sample_column import is_donor_header
from moc_gui.runtime.errors import InputError, NotApplicableError

_MAX_CONDITIONS, _MAX_CANDIDATE_LEVELS = 50, 1000
_CONDITION_NAME_PATTERN = re.compile(
    "cond|treat|stim|geno|disease|status|diagnos|time|arm", re.IGNORECASE
)


@dataclass(frozen=True)
class Design:
    """A comparison of the condition `tested` with `reference` within each of `groups`."""

    groups: Labels
    conditions: Labels
    tested: str
    reference: str
    pairs: Labels | None = None
    covariates: tuple[tuple[str, Column], ...] = ()

    @classmethod
    def from_labels(
        cls,
        groups: Labels,
        conditions: Labels,
        tested: str | None = None,
        reference: str | None = None,
        pairs: Labels | None = None,
    ) -> Design:
        """Validate a design, and infer `tested` and `reference` if there are two conditions.

        If neither is given, the later condition in sorted order is tested.
        """
        names, listed_names = conditions.names, ", ".join(conditions.names[:12]) or "none"
        for name in (tested, reference):
            if name is not None and name not in names:
                raise InputError(f"There is no condition “{name}”. Conditions: {listed_names}.")
        if len(names) < 2 or (tested is not None and tested == reference):
            raise NotApplicableError(
                f"A comparison needs two different conditions. Conditions: {listed_names}."
            )
        if len(names) > 2 and None in (tested, reference):
            raise InputError(
                f"There are {len(names):,} conditions ({listed_names}). Specify both the "
                "tested and the reference condition."
            )
        reference = reference or next(name for name in names if name != tested)
        tested = tested or next(name for name in names if name != reference)
        return cls(groups, conditions, tested, reference, pairs)

    def with_covariates(self, context: StepContext, names: Sequence[str]) -> Design:
        """Return a copy that adjusts for the columns `names`."""
        covariates = tuple((name, columns.get_column(context, name)) for name in names)
        for name, column in covariates:
            if not _describes_samples(context, column):
                raise InputError(
                    f"The covariate “{name}” differs between the cells of one sample or donor. "
                    "Choose a property of the samples, such as the batch."
                )
        return replace(self, covariates=covariates)

    def get_replicates(self, context: StepContext) -> tuple[Replicates, Labels]:
        """Return the replicates over all groups, and the units or pairs that their codes index.

        Without `pairs`, the units act as pairs if most units and most samples have both conditions.
        """
        return _assign_replicates(context, self)


@step("Assigning cells to replicates")
def _assign_replicates(context: StepContext, design: Design) -> tuple[Replicates, Labels]:
    units, names = design.pairs or get_biological_units(context), design.conditions.names
    condition_masks = {
        name: design.conditions.codes == names.index(name)
        for name in (design.tested, design.reference)
    }
    is_tested, is_reference = condition_masks.values()
    cell_indices = np.flatnonzero(
        quality.get_kept_mask(context) & (is_tested | is_reference) & (units.codes >= 0)
    )
    for name, mask in condition_masks.items():
        if not mask[cell_indices].any():
            raise NotApplicableError(f"None of the analysed cells has the condition “{name}”.")
    is_tested = is_tested[cell_indices]
    unit_fraction, sample_fraction = (
        _compute_fraction_on_both_sides(labels.select_cells(cell_indices), is_tested)
        for labels in (units, quality.get_samples(context))
    )
    if design.pairs and not unit_fraction:
        raise InputError(
            f"Nothing is paired: none of {', '.join(units.names[:4])}… has both "
            f"“{design.tested}” and “{design.reference}”. Compare without pairs."
        )
    paired = design.pairs is not None or min(unit_fraction, sample_fraction) > 0.5
    replicates = Replicates.from_cells(cell_indices, is_tested, units, paired=paired)
    return add_covariates(replicates, design.covariates), units


def _compute_fraction_on_both_sides(labels: Labels, is_tested: Mask) -> float:
    """Compute the fraction of the used `labels` that have both tested and other cells."""
    is_present = [labels.select_cells(side).get_sizes() > 0 for side in (is_tested, ~is_tested)]
    return float(np.all(is_present, axis=0).sum() / np.any(is_present, axis=0).sum())


def find_candidate_columns(context: StepContext) -> dict[str, Labels]:
    """Return the columns that could hold conditions or pairs, most likely conditions first."""
    samples = quality.get_samples(context)
    candidates = {
        name: context.config.order_groups(name, labels)
        for name, column in (columns.get_supplied_columns(context) | {"sample": samples}).items()
        if (labels := column.as_grouping()) and 2 <= len(labels.names) <= _MAX_CANDIDATE_LEVELS
    }

    def get_sort_key(name: str) -> tuple[bool, ...]:
        column = candidates[name]
        return (
            not is_condition_column(name, column, samples),
            name == "sample",
            not _CONDITION_NAME_PATTERN.search(name),
        )

    return {
        name: candidates[name]
        for name in sorted(candidates, key=get_sort_key)
        if not is_annotation(name)
    }


def list_covariate_columns(context: StepContext) -> list[str]:
    """Return the columns that tell some samples or donors from others."""
    return [
        name
        for name, column in columns.get_supplied_columns(context).items()
        if _describes_samples(context, column) and len(column.to_labels().names) > 1
    ]


def _describes_samples(context: StepContext, column: Column) -> bool:
    """Return whether each sample, or each donor, has one value of `column`."""
    labels = column.to_labels()
    return len(labels.names) <= _MAX_CANDIDATE_LEVELS and any(
        is_nested(get_grouping(context), labels)
        for get_grouping in (quality.get_samples, get_biological_units)
    )


def is_condition_column(name: str, column: Labels, samples: Labels) -> bool:
    """Return whether `column` is a plausible default condition.

    It must be named like a condition, or be constant within samples and not name donors. The
    `sample` column itself qualifies only if there are exactly two samples.
    """
    if len(column.names) > _MAX_CONDITIONS:
        return False
    if name == "sample":
        return len(column.names) == 2
    return bool(_CONDITION_NAME_PATTERN.search(name)) or (
        is_nested(samples, column) and not is_donor_header(name)
    )


def is_pairing_column(name: str, column: Labels, conditions: Labels, samples: Labels) -> bool:
    """Return whether each level of `column` has every condition, and is a donor.

    Without a donor's header, it must have exactly one sample per condition.
    """
    if _CONDITION_NAME_PATTERN.search(name) or not (column.compute_crosstab(conditions) > 0).all():
        return False
    n_samples = (column.compute_crosstab(samples) > 0).sum(axis=1)
    return is_donor_header(name) or bool(
        is_nested(samples, column) and (n_samples == len(conditions.names)).all()
    )
