"""Saving projects and exporting results."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from moc_gui.analysis import exports, rare_tables
from moc_gui.analysis.rare import sccross
from moc_gui.api.base import AnalysisBase, File
from moc_gui.api.messages import reports_findings
from moc_gui.io.export.scverse import ExportResults, to_anndata, to_mudata, write_scverse
from moc_gui.io.export.spreadsheet import write_table
from moc_gui.io.files import (
    EXPORT_FORMATS,
    SCVERSE_FORMATS,
    check_output_format,
    get_format_suffix,
    write_atomically,
)
from moc_gui.project.reproducibility import find_irreproducible_labellings
from moc_gui.project.saving import SaveConflictError, save_project
from moc_gui.runtime.errors import InputError


class OutputMixin(AnalysisBase):
    def save(self, path: File, *, overwrite: bool = False) -> None:
        """Write a project file with the results computed so far.

        If `path` is a project, the names, parameters and edits that were saved there from another
        window, script or copy of this analysis are kept too.

        Parameters
        ----------
        path
            The `.moc` file to write.
        overwrite
            Whether to replace an existing project without merging. If False, a conflict with the
            existing project raises `InputError`.
        """
        try:
            save_project(self.project, Path(path), self.observer, overwrite=overwrite)
        except SaveConflictError as conflict:
            raise SaveConflictError(
                f"{conflict} Save under another name, or with overwrite=True."
            ) from None

    def irreproducible(self) -> list[str]:
        """Recompute the labellings stored in the project, and return the names of any that differ.

        Each of these remains available as the column `NAME (saved)`, whatever settings change.
        """
        return find_irreproducible_labellings(self._context)

    @reports_findings
    def export(
        self, path: File, columns: Sequence[str] | None = None, *, loupe: bool = False
    ) -> None:
        """Export results for other programs.

        Parameters
        ----------
        path
            The output file. Its suffix selects the content: labels for `.csv` or `.tsv`, rare
            groups for `.json`, and the counts with all results for `.h5mu` or `.h5ad`.
        columns
            The columns of a labels file, as in `labels`.
        loupe
            Whether a labels file has only `Barcode` and categorical columns, for Loupe Browser.
        """
        check_output_format(path := Path(path), *EXPORT_FORMATS)
        with write_atomically(path, self.project.get_protected_paths()) as temporary_path:
            if get_format_suffix(path) in SCVERSE_FORMATS:
                exports.write_analysed_dataset(self._context, temporary_path)
            elif get_format_suffix(path) == ".json":
                document = rare_tables.build_rare_document(
                    self._context, sccross.get_rare_groups(self._context)
                )
                temporary_path.write_text(json.dumps(document, indent=1), encoding="utf-8")
            else:
                build_table = exports.build_loupe_table if loupe else exports.build_labels_table
                write_table(build_table(self._context, columns), temporary_path)

    @reports_findings
    def to_anndata(self, *, umap: bool = False) -> Any:
        """Return the data with the results added, as a new AnnData.

        If the input was an AnnData object or file, all its contents are preserved. A result whose
        key exists already, such as `cluster` or `X_umap`, is stored as `moc_cluster` or
        `X_moc_umap`.

        Parameters
        ----------
        umap
            Whether to also compute the UMAPs.

        Returns
        -------
        AnnData
            The RNA data, or the ATAC data if there is no RNA. `obs` has the columns of `labels`,
            and `obsm` the components. Excluded cells have no label, and the mean of each component.

        Examples
        --------
        >>> adata = moc_gui.open_data(adata).to_anndata()
        """
        return to_anndata(self._context.data, self._collect_results(umap))

    @reports_findings
    def to_mudata(self, *, umap: bool = False) -> Any:
        """Return all modalities with the results added, as a new MuData. See `to_anndata`."""
        return to_mudata(self._context.data, self._collect_results(umap))

    def _collect_results(self, umap: bool) -> ExportResults:
        if umap:
            self._compute_umaps()
        return exports.collect_results(self._context)

    def convert(self, path: File) -> None:
        """Write the unfiltered counts of the paired cells.

        Parameters
        ----------
        path
            An `.h5mu` file, or an `.h5ad` file if the dataset has only one modality.
        """
        dataset, suffix = self._context.data, Path(path).suffix.lower()
        if suffix not in SCVERSE_FORMATS or (suffix == ".h5ad" and len(dataset.modalities) > 1):
            raise InputError(
                f"The output suffix must be .h5mu, not “{suffix}”, to store every modality."
            )
        with write_atomically(Path(path), self.project.get_protected_paths()) as temporary_path:
            results = ExportResults({**dataset.cells.metadata, **dict(self.project.config.columns)})
            for note in write_scverse(
                dataset, results, temporary_path, is_mudata=suffix == ".h5mu", counts_only=True
            ):
                self.observer.on_message(note)
