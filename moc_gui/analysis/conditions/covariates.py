"""Covariates of a comparison: their columns in the design matrix, and confounding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from moc_gui.analysis.replicates import Replicates
from moc_gui.data import Array, Column, Labels
from moc_gui.runtime.errors import InputError


def add_covariates(replicates: Replicates, covariates: Sequence[tuple[str, Column]]) -> Replicates:
    """Return `replicates` with the named `covariates`. Raise `InputError` if no test remains."""
    can_test = replicates.block_design.has_replicates
    for index, (name, column) in enumerate(covariates):
        encoded = _encode_column(replicates, name, column)
        replicates = replace(replicates, covariates=(*replicates.covariates, *encoded))
        design = replicates.block_design
        names = " and ".join(f"“{earlier}”" for earlier, _ in covariates[: index + 1])
        if design.explains(design.is_tested):
            raise InputError(
                f"The condition is confounded with {names}: knowing that tells a sample's "
                "condition, so no test can separate their effects. Remove the covariate, or add "
                "samples that have both conditions at one of its values."
            )
        if can_test and design.residual_df < 1:
            raise InputError(
                f"{len(design.is_tested)} samples are too few to adjust for {names}: none is left "
                "to estimate the variance. Remove a covariate."
            )
    return replicates


def _encode_column(replicates: Replicates, name: str, column: Column) -> list[Array]:
    """Return each replicate's fraction of cells in each category, or its mean of a measurement.

    Integers are categories, such as batch numbers, if they have two replicates each on average.
    """
    sizes = np.bincount(replicates.codes).clip(1)
    labels = column.to_labels().select_cells(replicates.cells)
    numbers = pd.to_numeric(pd.Series([*labels.names, ""]), errors="coerce").to_numpy(float)
    if np.isfinite(values := numbers[labels.codes]).all():
        is_category = 2 * len(np.unique(values)) <= len(replicates.unique_codes)
        if (values % 1).any() or not is_category:
            return [np.bincount(replicates.codes, values - values.mean()) / sizes]
    if missing_count := np.sum(labels.codes < 0):
        raise InputError(f"The covariate “{name}” has no value for {missing_count:,} of the cells.")
    counts = labels.compute_crosstab(Labels(replicates.codes, ("",) * len(sizes)))
    return list(counts[counts.any(axis=1)] / sizes)
