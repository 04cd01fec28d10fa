"""The rare-cell search."""

from typing import Any, Literal, Self

import pandas as pd

from moc_gui.analysis import rare_tables
from moc_gui.analysis.rare import group_edits, persistence, sccross, stability
from moc_gui.api.base import AnalysisBase, Barcodes
from moc_gui.api.messages import reports_findings
from moc_gui.runtime.errors import InputError


class RareCellsMixin(AnalysisBase):
    def with_rare_start(self, cells: Barcodes | None) -> Self:
        """Make `rare` return the one group that contains the seed cells, not the ranked list.

        Parameters
        ----------
        cells
            Barcodes, or the path of a file with one barcode per line. None clears the seed.
        """
        return self._with_cell_set("rare_start", cells)

    def with_rare_excluded(self, cells: Barcodes | None) -> Self:
        """Exclude cells from every bicluster. They still contribute to the κ term.

        Parameters
        ----------
        cells
            Barcodes, or the path of a file with one barcode per line. None excludes no cells.
        """
        return self._with_cell_set("rare_excluded", cells)

    def with_rare_name(self, group: str | int, name: str) -> Self:
        """Name a rare group. The name replaces "rare 3" in every table, at any κ and μ.

        Parameters
        ----------
        group
            The present name of a listed group, or its number.
        name
            The new name, or "" to remove it.
        """
        context = self._context
        groups, named_group = (
            sccross.get_rare_groups(context),
            sccross.get_rare_group(context, group),
        )
        return self._with_config(group_edits.with_group_name(context, groups, named_group, name))

    def with_rare_cells(
        self, group: str | int, *, add: Barcodes | None = None, remove: Barcodes | None = None
    ) -> Self:
        """Add cells to a rare group or remove them, at any κ and μ.

        The group keeps its genes. Its objective is recomputed, and its μ is raised if necessary.

        Parameters
        ----------
        group
            The name of a listed group, or its number.
        add, remove
            Barcodes, or the path of a file with one barcode per line.
        """
        analysis = self
        for cells, is_added in ((add, True), (remove, False)):
            if cells is not None:
                context, (cell_set, note) = analysis._context, self._resolve_cell_set(cells)
                config = group_edits.with_group_cells(
                    context,
                    sccross.get_rare_group(context, group),
                    cell_set.mask,
                    is_added=is_added,
                )
                analysis = analysis._with_config(config, cells, note)
        return analysis

    def with_rare_locked(self, group: str | int) -> Self:
        """Fix a rare group's present cells, so that κ and μ can be tuned for other groups.

        Parameters
        ----------
        group
            The name of a listed group, or its number.
        """
        context = self._context
        return self._with_config(
            group_edits.with_locked_group(context, sccross.get_rare_group(context, group))
        )

    @reports_findings
    def rare(self) -> dict[str, Any]:
        """Find rare groups of cells, each with its marker genes.

        Returns
        -------
        dict
            The rare JSON document of `docs/rare-cells.md`. `biclusters` lists the groups, best
            first, each with its `cells`, `genes`, `objective` and `strength` relative to chance.
            `ending` is the reason why the search terminated.

        References
        ----------
        Gerniers et al. (2024), scCross: efficient search for rare subpopulations across multiple
        single-cell samples, doi:10.1093/bioinformatics/btae371
        """
        return rare_tables.build_rare_document(
            self._context, sccross.get_rare_groups(self._context)
        )

    @reports_findings
    def rare_table(self) -> pd.DataFrame:
        """Summarise the rare groups as the GUI lists them. This also clusters the cells.

        Returns
        -------
        DataFrame
            One row per group: its `top_genes`, `cells`, `strength`, the samples that it is
            `absent_from`, its `parent` in the list, its relation to the cluster `tree`, whether
            `atac` supports it, and a `warning` of doublets or dying cells.
        """
        return rare_tables.build_summary_table(self._context)

    def get_rare_membership(self) -> pd.DataFrame:
        """List every cell of every rare group, including the nested ones.

        Returns
        -------
        DataFrame
            One row per group and cell: `barcode` and `bicluster`.
        """
        return rare_tables.build_membership_table(self._context)

    def compute_rare_stability(self, group: str | int) -> dict[str, pd.DataFrame]:
        """Follow one rare group over a grid of κ and μ, to tell its core from its fringe.

        Parameters
        ----------
        group
            The name of a listed group, or its number.

        Returns
        -------
        dict of DataFrame
            `grid` has one row per `kappa` and `mu`: the numbers of `cells` and `genes`, and the
            Jaccard index of the cells with the present ones, `overlap`. `cells` and `genes` give
            the `stability` of each: the fraction of the grid's biclusters that have it.
        """
        context = self._context
        present = sccross.get_rare_group(context, group)
        tracked = sccross.TrackedGroup.from_list(sccross.get_rare_groups(context), present)
        result = stability.compute_group_stability(context, tracked)
        cells = pd.DataFrame({"barcode": context.cells.ids, "stability": result.cell_fractions})
        return {
            "grid": result.to_frame(present),
            "cells": cells.query("stability > 0").reset_index(drop=True),
            "genes": pd.DataFrame(result.gene_fractions.items(), columns=["gene", "stability"]),
        }

    def rare_survival(self, parameter: Literal["kappa", "mu"]) -> pd.DataFrame:
        """Compute the persistence of each rare group across values of κ or μ.

        Parameters
        ----------
        parameter
            The parameter to vary: `"kappa"` or `"mu"`.

        Returns
        -------
        DataFrame
            (n_groups, n_values) gene counts, which are 0 where a group is absent. Groups are
            matched across values by their cells, and labelled with their list name and top gene.
        """
        if parameter not in ("kappa", "mu"):
            raise InputError(f"`parameter` must be kappa or mu, not “{parameter}”.")
        return persistence.build_persistence_table(self._context, parameter)

    def rare_genes(self) -> pd.DataFrame:
        """List the marker genes of the rare groups.

        Returns
        -------
        DataFrame
            One row per group and gene, with the fractions of cells inside and outside the group
            that express it.
        """
        return rare_tables.build_gene_table(self._context)
