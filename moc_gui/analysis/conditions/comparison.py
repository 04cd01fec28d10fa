"""Steps that compare two conditions in every group: differential expression and abundance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from moc_gui.analysis import quality
from moc_gui.analysis.conditions.design import Design
from moc_gui.analysis.interpretation import (
    SIGNIFICANCE_LEVEL,
    check_group_count,
    format_group_notes,
)
from moc_gui.analysis.loading import require_counts
from moc_gui.analysis.replicates import (
    MIN_REPLICATE_CELLS,
    NO_REPLICATES_NOTE,
    Replicates,
    describe_replicate_column,
)
from moc_gui.data import Modality
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.differential.abundance import compare_proportions
from moc_gui.methods.differential.block_design import MIN_REPLICATES
from moc_gui.methods.differential.enrichment import adjust_p_values
from moc_gui.runtime.errors import NotApplicableError
from moc_gui.runtime.parallel import parallel_map

_TOO_FEW_CELLS_NOTE = (
    f"Not compared: a condition has fewer than {MIN_REPLICATE_CELLS} of these cells."
)
_INSEPARABLE_NOTE = (
    "Ranked without p-values: the samples that have these cells cannot separate the condition "
    "from the covariates."
)
_TOO_FEW_COUNTS_NOTE = "Not compared: no feature has counts enough in these cells."


@dataclass(frozen=True)
class Comparison:
    """The result of a differential expression or accessibility test in every group."""

    features: pd.DataFrame
    """One row per group and tested feature, indexed by feature index."""
    groups: pd.DataFrame
    """One row per group: the numbers of features `up` and `down`, and the test used (`basis`)."""

    def format_notes(self) -> list[str]:
        return format_group_notes(self.groups.set_index("group")["basis"].to_dict())


@step("Comparing {modality} between conditions")
def compare_conditions(context: StepContext, modality: Modality, design: Design) -> Comparison:
    """Test features between the conditions of `design` in each group, on pseudobulk counts.

    A group without replicates is pooled by condition, and its features are ranked without p-values.
    """
    check_group_count(design.groups)
    require_counts(context, modality, "Comparing conditions")
    all_replicates, feature_names = (
        design.get_replicates(context)[0],
        context.data[modality].features,
    )
    feature_mask = quality.get_allowed_feature_mask(context, modality)
    unit_note = "" if design.pairs else describe_replicate_column(context, design.conditions)

    def compare_group(group: str) -> tuple[pd.DataFrame | None, str]:
        group_replicates = all_replicates.select_group(design.groups, group)
        used_replicates = group_replicates.select_usable()
        is_inseparable = used_replicates.block_design.min_condition_size >= MIN_REPLICATES
        if not (is_tested := used_replicates.block_design.has_replicates):
            used_replicates = group_replicates.pool_sides().select_usable()
        if not used_replicates.block_design.min_condition_size:
            return None, _TOO_FEW_CELLS_NOTE
        if (
            table := used_replicates.test_features(context.data[modality].counts, feature_mask)
        ).empty:
            return None, _TOO_FEW_COUNTS_NOTE
        feature_indices = table["feature"].to_numpy()
        table.insert(0, "group", group)
        named_table = table.assign(feature=feature_names[feature_indices]).set_axis(feature_indices)
        if not is_tested:
            note = _INSEPARABLE_NOTE if is_inseparable else NO_REPLICATES_NOTE
        else:
            note = _describe_test(used_replicates, all_replicates)
            note += "".join(f" Adjusted for “{name}”." for name, _ in design.covariates)
        return named_table, f"{note} {unit_note}".strip()

    tables, test_notes = zip(*parallel_map(compare_group, design.groups.names), strict=True)
    if all(table is None for table in tables):
        raise NotApplicableError(
            f"No group has {MIN_REPLICATE_CELLS} cells and enough counts in both conditions."
        )
    up_counts, down_counts = zip(*map(_count_significant, tables), strict=True)
    summary = {
        "group": design.groups.names,
        "up": up_counts,
        "down": down_counts,
        "basis": test_notes,
    }
    return Comparison(pd.concat(tables), pd.DataFrame(summary))


def _count_significant(table: pd.DataFrame | None) -> tuple[float, float]:
    """Count the significantly up- and downregulated features, or return NaNs without a test."""
    if table is None or table["p"].isna().all():
        return np.nan, np.nan
    log_fold_changes = table["log2_fold_change"][table["p_adjusted"] < SIGNIFICANCE_LEVEL]
    return (log_fold_changes > 0).sum(), (log_fold_changes < 0).sum()


def _describe_test(used_replicates: Replicates, all_replicates: Replicates) -> str:
    text = f"Tested on {used_replicates.describe()}."
    if n_excluded := len(all_replicates.unique_codes) - len(used_replicates.unique_codes):
        pairing_clause = ", or without a partner" * used_replicates.paired
        text += (
            f" Samples left out, with under {MIN_REPLICATE_CELLS} of these cells{pairing_clause}: "
            f"{n_excluded}."
        )
    return text


@step("Comparing proportions between conditions")
def compare_group_proportions(context: StepContext, design: Design) -> pd.DataFrame:
    """Compute each group's mean proportion per condition, and test for differential abundance.

    The p-values are NaN without replicates.
    """
    check_group_count(design.groups)
    all_replicates = design.get_replicates(context)[0]
    used_replicates = all_replicates.select_usable()
    if not used_replicates.block_design.has_replicates:
        used_replicates = all_replicates
    cell_counts, block_design = (
        used_replicates.count_group_cells(design.groups),
        used_replicates.block_design,
    )
    p_values = np.full(len(cell_counts), np.nan)
    if used_replicates is not all_replicates and (is_observed := cell_counts.any(axis=1)).any():
        p_values[is_observed] = compare_proportions(
            cell_counts[is_observed], used_replicates.sizes, block_design
        )
    condition_masks = {
        design.reference: ~block_design.is_tested,
        design.tested: block_design.is_tested,
    }
    mean_proportions = {
        f"share_{name}": (cell_counts / used_replicates.sizes)[:, mask].mean(axis=1)
        for name, mask in condition_masks.items()
    }
    return pd.DataFrame(
        {
            "group": design.groups.names,
            **mean_proportions,
            "p": p_values,
            "p_adjusted": adjust_p_values(p_values),
        }
    )
