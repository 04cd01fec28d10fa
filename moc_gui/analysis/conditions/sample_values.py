"""Per-sample feature values and group proportions, for plotting next to a test result."""

import numpy as np
import pandas as pd

from moc_gui.analysis import quality
from moc_gui.analysis.conditions.design import Design
from moc_gui.analysis.replicates import Replicates
from moc_gui.data import Array, Feature, Labels, Modality
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.differential.library_sizes import (
    compute_tmm_library_sizes,
    filter_by_expression,
)
from moc_gui.methods.linalg.normalised import extract_dense_feature
from moc_gui.runtime.progress import track_progress


def compute_sample_proportions(context: StepContext, design: Design) -> pd.DataFrame:
    """Return one row per group and replicate, with the percentage of its cells as `value`."""
    all_replicates, units = design.get_replicates(context)
    replicate_table = _build_replicate_table(all_replicates, units, design)
    return pd.concat(
        replicate_table.assign(
            group=group, cells=cell_counts, value=100 * cell_counts / all_replicates.sizes
        )
        for group, cell_counts in zip(
            design.groups.names, all_replicates.count_group_cells(design.groups), strict=True
        )
    )


def compute_sample_expression(
    context: StepContext, design: Design, feature: Feature, groups: tuple[str, ...]
) -> pd.DataFrame:
    """Return one row per group and replicate, with log2(1 + counts per million) as `value`."""
    all_replicates, units = design.get_replicates(context)
    counts, tables = extract_dense_feature(context.data[feature.modality].counts, feature.index), []
    for group in track_progress(groups):
        if len((group_replicates := all_replicates.select_group(design.groups, group)).cells):
            sums = np.bincount(group_replicates.codes, counts[group_replicates.cells])[
                group_replicates.unique_codes
            ]
            log_cpm = np.log2(
                1
                + 1e6
                * sums
                / compute_replicate_library_sizes(context, feature.modality, design, group)
            )
            tables.append(
                _build_replicate_table(group_replicates, units, design).assign(
                    group=group, value=log_cpm
                )
            )
    return pd.concat(tables)


@step("Summing {modality} counts by sample")
def compute_replicate_library_sizes(
    context: StepContext, modality: Modality, design: Design, group: str
) -> Array:
    """Compute the test's TMM library sizes. Replicates that it excludes get unscaled totals."""
    group_replicates = design.get_replicates(context)[0].select_group(design.groups, group)
    sums, used_replicates = (
        group_replicates.sum_counts(
            context.data[modality].counts, quality.get_allowed_feature_mask(context, modality)
        ),
        group_replicates.select_usable(),
    )
    is_used = np.isin(group_replicates.unique_codes, used_replicates.unique_codes)
    if (
        is_used.any()
        and (
            is_expressed := filter_by_expression(sums[:, is_used], used_replicates.block_design)
        ).any()
    ):
        sizes = sums[is_expressed].sum(axis=0).clip(1)
        sizes[is_used] = compute_tmm_library_sizes(sums[is_expressed][:, is_used])
        return sizes
    return sums.sum(axis=0).clip(1)


def _build_replicate_table(replicates: Replicates, units: Labels, design: Design) -> pd.DataFrame:
    unit_codes, side = np.divmod(replicates.unique_codes, 2)
    return pd.DataFrame(
        {
            "sample": np.array(units.names, object)[unit_codes],
            "condition": np.array([design.reference, design.tested], object)[side],
            "cells": replicates.sizes,
            "paired": replicates.paired,
            "used": np.isin(replicates.unique_codes, replicates.select_usable().unique_codes),
        }
    )
