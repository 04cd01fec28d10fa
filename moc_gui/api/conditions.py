"""Comparisons between conditions, with samples as replicates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pandas as pd

from moc_gui.analysis.conditions import comparison
from moc_gui.analysis.conditions.design import Design
from moc_gui.api.base import AnalysisBase, File
from moc_gui.api.messages import reports_findings
from moc_gui.data import Modality


class ConditionsMixin(AnalysisBase):
    def with_samples(self, sheet: File) -> Self:
        """Join a sample sheet, whose columns can then be `condition`, `paired_by` or `groups`.

        Parameters
        ----------
        sheet
            The path of a table with a header and one row per sample, such as
            `sample,condition,donor`.
        """
        return self._with_joined_file(Path(sheet), "sample")

    @reports_findings
    def compare(
        self,
        groups: str,
        condition: str,
        *,
        paired_by: str | None = None,
        tested: str | None = None,
        reference: str | None = None,
        covariates: str | Sequence[str] = (),
        modality: Modality = "rna",
    ) -> pd.DataFrame:
        """Test for differences between conditions within each group, on pseudobulk counts.

        Parameters
        ----------
        groups, condition
            The columns that hold the cell types and the conditions.
        paired_by
            A blocking column, such as the donor, each of whose values has both conditions.
        tested, reference
            Fold changes are `tested` over `reference`. With two conditions, the default is the
            later in sort order over the earlier. With more, both are required.
        covariates
            Columns to adjust for, such as the batch or the sex. They override the parameter
            `covariates`. A design in which they determine the condition is refused.
        modality
            `"rna"` for genes, or `"atac"` for measured (not imputed) peaks.

        Returns
        -------
        DataFrame
            One row per group and feature with sufficient counts, most significant first: `group`,
            `feature`, `log2_fold_change`, `log2_cpm`, `p` and `p_adjusted` (Benjamini-Hochberg
            within the group). Without replicates, both p-values are NaN. `attrs["notes"]` states
            what each group was tested on, or why it was not tested.
        """
        design = self._build_design(groups, condition, paired_by, tested, reference, covariates)
        result = comparison.compare_conditions(self._context, modality, design)
        table = result.features.reset_index(drop=True)
        direction_note = f"Fold changes are of {design.tested} over {design.reference}."
        table.attrs["notes"] = [direction_note, *result.format_notes()]
        for note in table.attrs["notes"]:
            self.observer.on_message(note)
        return table

    @reports_findings
    def abundance(
        self,
        groups: str,
        condition: str,
        *,
        paired_by: str | None = None,
        tested: str | None = None,
        reference: str | None = None,
        covariates: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """Test each group for differential abundance between conditions.

        Parameters
        ----------
        groups, condition, paired_by, tested, reference, covariates
            As in `compare`.

        Returns
        -------
        DataFrame
            One row per group: `group`, its mean proportion of a sample's cells in each condition as
            `share_CONDITION`, `p` and `p_adjusted`. Without replicates, both p-values are NaN.
        """
        design = self._build_design(groups, condition, paired_by, tested, reference, covariates)
        return comparison.compare_group_proportions(self._context, design).copy()

    def _build_design(
        self,
        groups: str,
        condition: str,
        paired_by: str | None,
        tested: str | None,
        reference: str | None,
        covariates: str | Sequence[str],
    ) -> Design:
        # Resolve `condition` first, to fail before `groups` triggers a slow clustering.
        conditions = self._resolve_labelling(condition)
        pairs = self._resolve_labelling(paired_by) if paired_by else None
        names = [covariates] if isinstance(covariates, str) else covariates
        return Design.from_labels(
            self._resolve_labelling(groups), conditions, tested, reference, pairs
        ).with_covariates(self._context, names or self.params.covariates)
