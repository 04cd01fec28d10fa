"""Peak-to-gene links, fragment coverage, and gene and motif activity."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import scipy.sparse as sp

from moc_gui.analysis import interpretation
from moc_gui.analysis.genome import coordinates, coverage, gene_activity, links, motif_activity
from moc_gui.analysis.genome import fragments as fragment_files
from moc_gui.analysis.interpretation import ReferenceFile
from moc_gui.api.base import AnalysisBase, File, Files
from moc_gui.runtime.errors import InputError


class GenomeMixin(AnalysisBase):
    """A file argument that is omitted defaults to the project's reference file for that role."""

    def links(
        self,
        genes: File | None = None,
        *,
        window: int = links.DEFAULT_WINDOW_BP,
        groups: str = "cluster",
    ) -> pd.DataFrame:
        """Correlate each gene's expression with the measured counts of each nearby peak.

        Parameters
        ----------
        genes
            A GTF or GFF3 file, or a UCSC table. Not needed for Cell Ranger ARC output.
        window
            The maximum distance of a peak from the gene's start, in bases.
        groups
            The column of the clusters within which each link is retested.

        Returns
        -------
        DataFrame
            One row per tested pair, in genomic order: `gene`, `peak`, `distance`, `score` (the
            correlation, adjusted for depth and sample), `p` and `p_adjusted`. Pairs with
            `p_adjusted` below 0.05 are links, and also have `score_within`, `p_adjusted_within` and
            `holds`: `within clusters`, `between clusters` or `unclear`.
        """
        gene_file = self._resolve_gene_file(genes)
        pairs = links.compute_link_statistics(self._context, gene_file, window)
        significant_links = links.find_significant_links(
            self._context, gene_file, window, self._resolve_labelling(groups)
        )
        return pairs.join(
            significant_links.drop(columns=pairs.columns).astype({"holds": "category"})
        )

    def coverage(
        self,
        region: str,
        groups: str = "cluster",
        *,
        fragments: Files = (),
        bin: int = 50,
        genes: File | None = None,
    ) -> pd.DataFrame:
        """Count each group's cut sites along a region. Each fragment contributes both of its ends.

        Parameters
        ----------
        region
            An interval in BED coordinates, such as `chr1:1000-9000`, or a gene name.
        groups
            The column of group labels.
        fragments
            One indexed fragment file per sample. Defaults to the files next to the counts.
        bin
            The bin width in bases. The first bin begins at the start of `region`.
        genes
            As in `links`. Needed only if `region` is a gene name.

        Returns
        -------
        DataFrame
            One row per group and bin: `group`, `start`, `end`, `cut_sites`, and `per_million`, the
            cut sites per million of the group's counts in peaks.
        """
        context = self._context
        locus = coordinates.resolve_locus(context, self._resolve_reference("genes", genes), region)
        matched_files = fragment_files.require_matched_files(
            context, self._resolve_fragment_files(fragments)
        )
        coverage.validate_bin_width(locus, bin, labels := self._resolve_labelling(groups))
        if note := coverage.format_missing_cells_note(context, matched_files):
            self.observer.on_message(note, is_warning=True)
        return coverage.build_coverage_table(
            coverage.compute_fragment_coverage(context, matched_files, locus, bin), labels
        )

    def fragment_quality(self, fragments: Files = (), genes: File | None = None) -> pd.DataFrame:
        """Compute per-cell fragment quality metrics, in one pass over the files.

        Parameters
        ----------
        fragments, genes
            As in `coverage` and `links`.

        Returns
        -------
        DataFrame
            One row per cell, indexed by barcode: `fragments`, `tss_enrichment` and
            `nucleosome_signal`.
        """
        files = self._resolve_fragment_files(fragments), self._resolve_gene_file(genes)
        metrics = fragment_files.compute_fragment_metrics(self._context, *files)
        return fragment_files.build_metrics_table(metrics).set_axis(self._cell_index)

    def gene_activity(self, genes: File | None = None) -> Any:
        """Sum each cell's counts in the peaks that overlap each gene or its 2,000 upstream bases.

        Parameters
        ----------
        genes
            As in `links`.

        Returns
        -------
        AnnData
            (n_cells, n_genes) raw counts, for the genes that have a peak.
        """
        from anndata import AnnData

        activity = gene_activity.compute_activity_counts(
            self._context, self._resolve_gene_file(genes)
        )
        axis_frames = (
            pd.DataFrame(index=index) for index in (self._context.cells.ids, activity.features)
        )
        return AnnData(sp.csr_matrix(activity.counts[:]), *axis_frames)

    def active_genes(self, groups: str = "cluster", genes: File | None = None) -> pd.DataFrame:
        """Find marker genes from `gene_activity`, to identify groups without RNA.

        Parameters
        ----------
        groups
            The column of group labels.
        genes
            As in `links`.

        Returns
        -------
        DataFrame
            As in `markers`.
        """
        table = gene_activity.find_activity_markers(
            self._context, self._resolve_gene_file(genes), self._resolve_labelling(groups)
        )
        return table.reset_index(drop=True)

    def cell_types_by_activity(
        self, groups: str = "cluster", genes: File | None = None, marker_list: File | None = None
    ) -> pd.DataFrame:
        """Suggest a cell type for each group from `gene_activity`.

        Parameters
        ----------
        groups, marker_list
            As in `cell_types`.
        genes
            As in `links`.

        Returns
        -------
        DataFrame
            One row per group: `group`, `cell_type`, its supporting `genes`, and the most `active`
            genes.
        """
        file, labels = self._resolve_gene_file(genes), self._resolve_labelling(groups)
        markers = self._resolve_reference("cell_types", marker_list)
        return gene_activity.suggest_types_from_activity(
            self._context, file, labels, markers
        ).copy()

    def motif_activity(
        self, genome: File | None = None, motifs: File | None = None
    ) -> pd.DataFrame:
        """Score each motif in each cell, as chromVAR does (doi:10.1038/nmeth.4401).

        Parameters
        ----------
        genome
            A FASTA or 2bit file of the genome build that the peaks were called on.
        motifs
            A JASPAR, MEME, HOMER or TRANSFAC file. Defaults to JASPAR CORE vertebrates.

        Returns
        -------
        DataFrame
            (n_cells, n_motifs) z-scores, indexed by barcode and motif ID. Excluded cells are NaN.
        """
        files = self._resolve_motif_files(genome, motifs)
        ids = [motif.id for motif in interpretation.load_motif_library(self._context, files[1])]
        scores = motif_activity.compute_cell_motif_activity(self._context, *files)
        return pd.DataFrame(scores, self._cell_index, ids, copy=True)

    def active_motifs(
        self, groups: str = "cluster", genome: File | None = None, motifs: File | None = None
    ) -> pd.DataFrame:
        """Compare `motif_activity` between groups, with each transcription factor's expression.

        Parameters
        ----------
        groups
            The column of group labels.
        genome, motifs
            As in `motif_activity`.

        Returns
        -------
        DataFrame
            One row per group and motif, most active first: `group`, `id`, `name`, `activity` (the
            mean over cells), `z`, `p` and `p_adjusted` (from the group's pooled counts), and the
            factor's `gene` with its mean `expression`, if measured.
        """
        files, labels = self._resolve_motif_files(genome, motifs), self._resolve_labelling(groups)
        return motif_activity.compute_group_motif_activity(
            self._context, *files, labels
        ).reset_index(drop=True)

    @property
    def _cell_index(self) -> pd.Index:
        return pd.Index(self._context.cells.ids, name="barcode")

    def _resolve_reference(self, role: str, override: File | None) -> ReferenceFile | None:
        path = override or self.project.references.get(role)
        return ReferenceFile.from_path(Path(path)) if path else None

    def _resolve_gene_file(self, override: File | None) -> ReferenceFile | None:
        if warning := coordinates.check_genome_build(
            self._context, file := self._resolve_reference("genes", override)
        ):
            self.observer.on_message(warning, is_warning=True)
        return file

    def _resolve_fragment_files(self, override: Files) -> fragment_files.FragmentReferences:
        paths = [override] if isinstance(override, str | PathLike) else override
        selected_paths = (
            map(Path, paths)
            if paths
            else fragment_files.get_fragment_paths(self.project.references)
        )
        return tuple(map(ReferenceFile.from_path, selected_paths))

    def _resolve_motif_files(
        self, genome: File | None, motifs: File | None
    ) -> tuple[ReferenceFile, ReferenceFile | None]:
        if (genome_file := self._resolve_reference("genome", genome)) is None:
            raise InputError(
                "Motif analysis requires `genome`: "
                "a FASTA or 2bit file of the genome that the peaks were called on."
            )
        return genome_file, self._resolve_reference("motifs", motifs)
