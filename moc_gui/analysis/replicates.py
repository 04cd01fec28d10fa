"""Grouping of the cells on two sides of a comparison into pseudobulk replicates."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from moc_gui.analysis import quality
from moc_gui.analysis.hashtags import has_hashtags
from moc_gui.data import Array, Counts, Groups, Indices, Labels, Mask
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.io.sample_column import (
    FILE_SAMPLE_COLUMN,
    SAMPLE_COLUMN,
    is_cell_identifier,
    is_donor_header,
)
from moc_gui.methods.differential import pseudobulk
from moc_gui.methods.differential.block_design import BlockDesign
from moc_gui.runtime.errors import InputError

MIN_REPLICATE_CELLS = 10
"""Minimum cells of a group in a sample. The summed counts of fewer cells are mostly zero."""
NO_REPLICATES_NOTE = (
    "Ranked without p-values: a test needs two samples or more on each side, each with "
    f"{MIN_REPLICATE_CELLS} cells. Cells of one sample are not independent, so they cannot "
    "stand in."
)
_PLACEHOLDER = re.compile(
    r"(?i)n/?a|nan|\(?none\)?|unknown|unassigned|unlabell?ed|negative|doublet|multiplet|ambiguous"
)
_MAX_CROSSOVER_FRACTION = 0.1
"""Tolerance for cells on the opposite side from most of their sample, relative to the smaller side.

A lasso selection around one condition includes a few cells of the other.
"""


@dataclass(frozen=True, eq=False)
class Replicates:
    """An assignment of `cells` to replicates. A replicate is one unit or pair on one side."""

    cells: Indices
    codes: Groups
    """For each of `cells`, 2 × its unit or pair code, plus 1 on the tested side."""
    paired: bool
    covariates: tuple[Array, ...] = ()
    """The columns of the design matrix to adjust for, each indexed by the code of a replicate."""

    @classmethod
    def from_cells(
        cls, cells: Indices, is_tested: Mask, units: Labels, *, paired: bool
    ) -> Replicates:
        """Assign `cells` to replicates.

        `is_tested` is aligned with `cells`. `units` holds the unit or pair of every loaded cell.
        """
        return cls(cells, 2 * units.codes[cells] + is_tested, paired)

    @cached_property
    def unique_codes(self) -> Array:
        return np.flatnonzero(np.bincount(self.codes))

    @property
    def sizes(self) -> Array:
        """The number of cells in each replicate, in the order of `unique_codes`."""
        return np.bincount(self.codes)[self.unique_codes]

    @cached_property
    def block_design(self) -> BlockDesign:
        unit_codes, side = np.divmod(self.unique_codes, 2)
        design = BlockDesign(side == 1, unit_codes * self.paired)
        return design.with_covariates(column[self.unique_codes] for column in self.covariates)

    def subset(self, mask: Mask) -> Replicates:
        return replace(self, cells=self.cells[mask], codes=self.codes[mask])

    def select_group(self, groups: Labels, name: str) -> Replicates:
        return self.subset(groups.codes[self.cells] == groups.names.index(name))

    def count_group_cells(self, groups: Labels) -> Array:
        """Count cells by group and replicate, as an (n_groups, n_replicates) array."""
        replicate_indices = np.searchsorted(self.unique_codes, self.codes)
        return groups.select_cells(self.cells).compute_crosstab(
            Labels(replicate_indices, ("",) * len(self.unique_codes))
        )

    def select_usable(self) -> Replicates:
        """Drop replicates with under `MIN_REPLICATE_CELLS` cells and, if paired, their partners."""
        usable_codes = self.unique_codes[self.sizes >= MIN_REPLICATE_CELLS]
        if self.paired:
            usable_codes = usable_codes[np.isin(usable_codes ^ 1, usable_codes)]
        return self.subset(np.isin(self.codes, usable_codes))

    def pool_sides(self) -> Replicates:
        """Merge the replicates of each side into one."""
        return Replicates(self.cells, self.codes % 2, paired=False)

    def sum_counts(self, counts: Counts, feature_mask: Mask) -> Array:
        """Return (n_features, n_replicates) pseudobulk counts, zero outside `feature_mask`."""
        return pseudobulk.aggregate_counts(counts, self.cells, self.codes) * feature_mask[:, None]

    def test_features(self, counts: Counts, feature_mask: Mask) -> pd.DataFrame:
        """Test the pseudobulk counts for differences between the two sides."""
        return pseudobulk.compare_pseudobulk(
            self.sum_counts(counts, feature_mask), self.block_design
        )

    def describe(self) -> str:
        is_tested = self.block_design.is_tested
        if self.paired:
            return f"{is_tested.sum()} pairs"
        return f"{is_tested.sum()} against {(~is_tested).sum()} samples"


def _list_supplied_names(context: StepContext) -> list[str]:
    """Return the names of the joined columns, followed by those of the input's columns."""
    return [*context.read_setting("table_column_names"), *context.cells.metadata]


def find_replicate_column(context: StepContext) -> str:
    """Return `replicate_key`, or else the column with the most donors, or else `sample`."""
    if key := context.params.replicate_key:
        return key
    names = _list_supplied_names(context)
    # Inputs that share a sample name are lanes of one specimen.
    donor_names = [*filter(is_donor_header, names)] or {FILE_SAMPLE_COLUMN} & {*names}
    donor_counts = {
        name: len(donors.names)
        for name in donor_names
        if (column := context.get_column(name))
        if len((donors := column.to_labels()).names) > 1 and not is_cell_identifier(donors)
    }
    return max(donor_counts, key=donor_counts.__getitem__, default=SAMPLE_COLUMN)


@step("Finding the biological replicates")
def get_biological_units(context: StepContext) -> Labels:
    """Return each cell's independent unit: its donor, whichever lanes or libraries that is in.

    A sample in which no cell has a donor is one unit. Other cells without a donor have none.
    """
    name, samples = find_replicate_column(context), quality.get_samples(context)
    if name == SAMPLE_COLUMN:
        return unlabel_placeholders(samples) if has_hashtags(context) else samples
    if (column := context.get_column(name)) is None:
        raise InputError(f"There is no column “{name}” to take replicates from (replicate_key).")
    if is_cell_identifier(donors := column.to_labels()):
        raise InputError(
            f"Column “{name}” has a different value for nearly every cell, so it cannot identify "
            "replicates (replicate_key)."
        )
    donors = unlabel_placeholders(donors)
    lacks_donors = ~samples.compute_crosstab(donors).any(axis=1)
    named_samples = unlabel_placeholders(samples, "sample ")
    return donors.with_labels_from(named_samples, lacks_donors[samples.codes])


def unlabel_placeholders(labels: Labels, prefix: str = "") -> Labels:
    """Remove the labels such as `NA` or `doublet`, and prepend `prefix` to the others."""
    names = ["" if _PLACEHOLDER.fullmatch(name) else prefix + name for name in labels.names]
    return labels.with_names(names)


def describe_replicate_column(context: StepContext, conditions: Labels) -> str:
    """Name the replicate column or, if the samples are the units, a column that may nest them."""
    if (name := find_replicate_column(context)) != SAMPLE_COLUMN:
        return f"The replicates are the values of “{name}”."
    samples = quality.get_samples(context)
    for name in _list_supplied_names(context):
        labels = (column := context.get_column(name)) and column.as_grouping()
        if (
            labels
            and 2 * len(conditions.names) <= len(labels.names) < len(samples.names)
            and is_nested(samples, labels)
            and is_nested(labels, conditions)
        ):
            return f"If “{name}” names the donors, choose it as the replicates (replicate_key)."
    return ""


def is_nested(inner: Labels, outer: Labels) -> bool:
    """Return whether the cells of each group of `inner` share one label of `outer`."""
    return bool(((inner.compute_crosstab(outer) > 0).sum(axis=1) <= 1).all())


def find_between_sample_replicates(
    cells: Indices, groups: Labels, samples: Labels, units: Labels
) -> dict[str, Replicates]:
    """Return replicates for each group that comes from other specimens than the other `cells`.

    A specimen is the cells of one of `units` in one of `samples`. Cells on the opposite side from
    the majority of their specimen are dropped.
    """
    cells = cells[units.codes[cells] >= 0]
    pair_codes = units.codes[cells].astype(np.intp) * len(samples.names) + samples.codes[cells]
    specimen_codes, unique_pairs = pd.factorize(pair_codes)
    specimens = Labels(specimen_codes, ("",) * len(unique_pairs))
    cell_groups, specimen_sizes = groups.select_cells(cells), specimens.get_sizes()
    replicates_by_group = {}
    for group, inside_counts in enumerate(cell_groups.compute_crosstab(specimens)):
        outside_counts = specimen_sizes - inside_counts
        smaller_side_size = min(inside_counts.sum(), outside_counts.sum())
        if (
            smaller_side_size
            and np.minimum(inside_counts, outside_counts).sum()
            <= _MAX_CROSSOVER_FRACTION * smaller_side_size
        ):
            in_group = cell_groups.codes == group
            replicates = Replicates.from_cells(cells, in_group, units, paired=False)
            replicates_by_group[groups.names[group]] = replicates.subset(
                in_group == (inside_counts > outside_counts)[specimen_codes]
            )
    return replicates_by_group
