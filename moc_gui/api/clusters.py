"""Clustering, and the diagnostics of its reliability."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Self

import pandas as pd

from moc_gui.analysis import columns, exports, qc_notes
from moc_gui.analysis.clusters import edits, notes
from moc_gui.analysis.clusters.doublet_scores import find_doublets_to_drop
from moc_gui.analysis.clusters.evidence import compute_cluster_evidence
from moc_gui.analysis.sensitivity import diagnostics
from moc_gui.analysis.sensitivity.imputation_evaluation import ImputationEvaluation
from moc_gui.analysis.sensitivity.stability import compute_cluster_stability
from moc_gui.analysis.sensitivity.sweep import run_sweep
from moc_gui.api.base import AnalysisBase, Barcodes
from moc_gui.api.messages import reports_findings
from moc_gui.runtime.errors import InputError


class ClustersMixin(AnalysisBase):
    @property
    def findings(self) -> tuple[str, ...]:
        """Messages on the cells that failed QC, the signal in ATAC, and any sample alignment."""
        context = self._context
        return tuple(
            filter(
                None,
                (
                    *qc_notes.get_qc_notes(context),
                    *notes.get_clustering_notes(context),
                    notes.get_atac_warning(context),
                ),
            )
        )

    def with_merged(self, *clusters: str, groups: str = "cluster") -> Self:
        """Merge clusters into one. To reject a split, merge its parts.

        The merge is defined by the clusters' cells, so it persists when parameters change.

        Parameters
        ----------
        *clusters
            The names of the clusters, such as `"3a", "3b"`.
        groups
            The computed clustering that contains them.
        """
        labels = columns.get_labelling(self._context, groups)
        if not columns.is_computed_clustering(self._context, groups):
            raise InputError(
                f"“{groups}” is not a computed clustering. "
                "Annotate its groups with the same name instead."
            )
        if unknown_names := set(map(str, clusters)) - set(labels.names):
            raise InputError(f"There is no cluster “{min(unknown_names)}” in “{groups}”.")
        cells = labels.isin(set(map(str, clusters)))
        return self._with_config(edits.with_merge(self.project.config, groups, cells))

    def without_cells(self, cells: Barcodes) -> Self:
        """Exclude cells from every analysis, as if they had failed quality control.

        Parameters
        ----------
        cells
            Barcodes, or the path of a file with one barcode per line.
        """
        cell_set, note = self._resolve_cell_set(cells)
        config = edits.with_dropped_cells(self.project.config, cell_set.mask)
        return self._with_config(config, cells, note)

    def with_restored(self, cells: Barcodes) -> Self:
        """Analyse cells although they fail quality control, or were excluded by `without_cells`.

        Parameters
        ----------
        cells
            Barcodes, or the path of a file with one barcode per line. A cell without counts stays
            excluded.
        """
        cell_set, note = self._resolve_cell_set(cells)
        config = edits.with_restored_cells(self.project.config, cell_set.mask)
        return self._with_config(config, cells, note)

    def without_doublets(self) -> Self:
        """Exclude the likely doublets: cells with a `doublet_score` of at least 0.7."""
        return self._with_config(
            edits.with_dropped_cells(self.project.config, find_doublets_to_drop(self._context))
        )

    @reports_findings
    def evidence(self, groups: str = "cluster", *, reruns: bool = True) -> pd.DataFrame:
        """Compute the evidence for and against each cluster.

        Parameters
        ----------
        groups
            The column of cluster labels, which may be an input column.
        reruns
            Whether to measure `stability`, which takes three more analyses. It applies only to
            computed clusterings.

        Returns
        -------
        DataFrame
            One row per cluster, with a `verdict` and the metrics in `docs/evidence.md`.
        """
        cluster_evidence = compute_cluster_evidence(
            self._context, labels := self._resolve_labelling(groups)
        )
        is_computed = columns.is_computed_clustering(self._context, groups)
        if reruns and is_computed and labels == columns.get_labelling(self._context, groups):
            cluster_evidence = cluster_evidence.with_stability(
                compute_cluster_stability(self._context, groups)
            )
        return cluster_evidence.table

    def imputation_check(self) -> pd.DataFrame:
        """Evaluate how well each cell's neighbours predict a held-out half of its peaks.

        Returns
        -------
        DataFrame
            One row per `k` up to 200: the correlation above chance for `rna_neighbours` and for
            `atac_neighbours`, each with its standard error. `attrs` holds the `verdict` and
            `best_k`, which is None if RNA neighbours have no predictive power.
        """
        evaluation = ImputationEvaluation.from_context(self._context)
        table = evaluation.to_table()
        table.attrs = {"verdict": evaluation.conclusion, "best_k": evaluation.best_k}
        return table

    @reports_findings
    def labels(self, columns: Sequence[str] | None = None, *, umap: bool = False) -> pd.DataFrame:
        """Cluster the cells, and return their labels.

        Parameters
        ----------
        columns
            The results or input columns to return after `barcode`. Defaults to the columns of the
            labels CSV in `docs/files.md`.
        umap
            Whether to also compute the UMAPs, which adds `rna_umap_1` and so on.

        Returns
        -------
        DataFrame
            One row per loaded cell, in input order. Labels are strings. They are empty for an
            excluded cell, and `qc` gives the reason.

        References
        ----------
        Eltager et al. (2022), scMoC: single-cell multi-omics clustering, doi:10.1093/bioadv/vbac011
        """
        if umap:
            self._compute_umaps()
        return exports.build_labels_table(self._context, columns)

    @reports_findings
    def splits(self) -> pd.DataFrame:
        """Return the test result of each split that scMoC proposes, including rejected splits.

        Returns
        -------
        DataFrame
            One row per proposal: its `rna_cluster`, its `origin`, the resulting `clusters`, the
            permutation score `z`, whether a `gap` separates the parts, `accepted`, and a `remark`.
        """
        return exports.build_splits_table(self._context)

    def sweep(
        self, vary: Mapping[str, Sequence[object]], *, executor: Executor | None = None
    ) -> pd.DataFrame:
        """Run the analysis over a grid of parameter values.

        Parameters
        ----------
        vary
            The values by parameter name, such as `{"k": [10, 30], "resolution": [0.4, 0.8]}`. At
            most 1,000 combinations are allowed.
        executor
            Distributes the combinations over its workers. Workers in other processes reload the
            input files.

        Returns
        -------
        DataFrame
            One row per combination, with the metrics in `docs/files.md`. For clustering,
            `recommended` marks the best combination, if any, and `attrs["advice"]` gives the
            reason.
        """
        *_, sweep_result = run_sweep(self._context, vary, executor)
        table = sweep_result.to_table()
        if not sweep_result.is_rare_group_sweep:
            advice = sweep_result.recommend_setting(self.project.config)
            table["recommended"], table.attrs = table.index == advice.row, {"advice": advice.text}
        return table

    def downsampling(self) -> pd.DataFrame:
        """Run the scMoC paper's ATAC downsampling experiment, with and without imputation.

        Imputed clusters depend on RNA, so the metrics favour imputation even if ATAC is noise. Use
        `imputation_check` to test whether imputation helps.

        Returns
        -------
        DataFrame
            One row per retained `fraction` of the counts and variant of `atac`.
        """
        return diagnostics.evaluate_downsampling(
            diagnostics.subsample_context(self._context)
        ).copy()
