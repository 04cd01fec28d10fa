"""The annotation in levels, the order of groups, and labels from a reference."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from moc_gui.analysis import annotation
from moc_gui.analysis.clusters import steering
from moc_gui.analysis.reference_labels import TransferredLabels
from moc_gui.api.base import AnalysisBase, Barcodes, File
from moc_gui.api.messages import reports_findings
from moc_gui.engine.config import AnnotationLevel
from moc_gui.project.reference import Reference
from moc_gui.runtime.errors import InputError


class AnnotationMixin(AnalysisBase):
    def with_annotation(self, name: str, cells: Barcodes, level: AnnotationLevel = "type") -> Self:
        """Label cells in one level of the annotation.

        Parameters
        ----------
        name
            The label. An empty string clears the labels of `cells`.
        cells
            Barcodes, or the path of a file with one barcode per line.
        level
            `"type"` is the column `annotation`. `"lineage"` and `"state"` are the columns
            `annotation_lineage` and `annotation_state`.
        """
        column, (cell_set, note) = annotation.get_level_column(level), self._resolve_cell_set(cells)
        config = annotation.assign_name(self.project.config, cell_set.mask, name, column)
        return self._with_config(config, note=note)

    def with_node_annotation(
        self, name: str, node: str | int, level: AnnotationLevel = "type"
    ) -> Self:
        """Label the cells of any node of the cluster tree.

        Parameters
        ----------
        name, level
            As in `with_annotation`.
        node
            A cluster, or another `node` of `get_cluster_tree`.
        """
        column, tree = annotation.get_level_column(level), steering.require_cut(self._context).tree
        if str(node) not in tree.names:
            raise InputError(f"The cluster tree has no node “{node}”.")
        cells = tree.get_cell_mask(tree.names.index(str(node)))
        return self._with_config(annotation.assign_name(self.project.config, cells, name, column))

    def with_group_order(self, groups: str, names: Iterable[str | int]) -> Self:
        """Set the order of a labelling's groups in every table, plot and exported category.

        Parameters
        ----------
        groups
            The column of group labels.
        names
            The groups to list first. An empty list restores the default order.
        """
        known_names, order = self._resolve_labelling(groups).names, list(map(str, names))
        if unknown_names := [name for name in order if name not in known_names]:
            raise InputError(f"There is no group “{unknown_names[0]}” in “{groups}”.")
        return self._with_config(self.project.config.with_group_order(groups, order))

    @reports_findings
    def transfer_labels(self, reference: File | Any, column: str) -> pd.DataFrame:
        """Label the cells with the types of an annotated reference.

        Parameters
        ----------
        reference
            The path of a project or of any input with counts and labels, or an AnnData or MuData.
            Genes are matched by id or by symbol, also between human and mouse.
        column
            The reference's column of labels.

        Returns
        -------
        DataFrame
            One row per cell: `barcode`, `label` and `confidence`. The label is empty where the
            confidence is under 0.6, as for a type that the reference lacks.
        """
        result, cells = self._compute_reference_labels(reference, column), self._context.cells
        table = pd.DataFrame(
            {
                "barcode": cells.barcodes,
                "label": result.labels.to_strings(),
                "confidence": result.confidences.values,
            }
        )
        return table if (cells.ids == cells.barcodes).all() else table.assign(cell=cells.ids)

    def with_reference_labels(self, reference: File | Any, column: str) -> Self:
        """Keep the result of `transfer_labels` as `reference_label` and `reference_confidence`.

        Parameters
        ----------
        reference, column
            As in `transfer_labels`.
        """
        result = self._compute_reference_labels(reference, column)
        return self._with_config(result.add_to_config(self.project.config))

    def _compute_reference_labels(self, reference: File | Any, column: str) -> TransferredLabels:
        if isinstance(reference, str | PathLike):
            self.project.protect_file(reference := Path(reference))
        result = Reference.open(reference).transfer_labels(self._context, column)
        self.observer.on_message(result.note)
        return result
