"""Interpretation of cell groups: markers, cell types, gene sets and motifs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self

import pandas as pd

from moc_gui.analysis import (
    annotation,
    cell_types,
    gene_lists,
    gene_names,
    interpretation,
    module_scores,
    quality,
)
from moc_gui.analysis.feature_values import compute_expression
from moc_gui.analysis.genome.coordinates import annotate_nearest_genes
from moc_gui.analysis.interpretation import Contrast, ReferenceFile
from moc_gui.analysis.protein_markers import find_protein_markers
from moc_gui.analysis.proteins import compute_protein_levels
from moc_gui.api.base import AnalysisBase, File
from moc_gui.api.messages import LoggingObserver, reports_findings
from moc_gui.data import Labels, Modality
from moc_gui.data.intervals import concatenate_regions
from moc_gui.engine.workspace import Observer
from moc_gui.io.references.gene_lists import read_gene_sets
from moc_gui.io.references.genome_tracks import read_bed
from moc_gui.io.references.sequences import extract_peak_sequences, read_motifs, read_sequences
from moc_gui.methods.differential.enrichment import GeneSetLibrary
from moc_gui.methods.genome.motif_enrichment import compute_motif_enrichment
from moc_gui.methods.genome.motif_scan import scan_sequences
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.progress import progress_range, suppress_progress


class InterpretationMixin(AnalysisBase):
    @reports_findings
    def markers(
        self,
        groups: str = "cluster",
        *,
        modality: Modality | Literal["protein"] = "rna",
        genes: File | None = None,
    ) -> pd.DataFrame:
        """Find markers by testing each group against the rest with the Wilcoxon rank-sum test.

        If a group and the rest come from different samples, the samples are the replicates, as in
        `compare`. `attrs["notes"]` reports this, and without replicates the p-values are NaN.

        Parameters
        ----------
        groups
            The column of group labels.
        modality
            `"rna"` for genes, `"atac"` for measured (not imputed) peaks, or `"protein"` for
            antibodies, whose table has no `share_in` or `share_out`.
        genes
            A gene annotation file, such as a GTF, used to add the nearest gene of each peak.

        Returns
        -------
        DataFrame
            One row per group and tested feature, best first: `group`, `feature`,
            `log2_fold_change`, `share_in`, `share_out`, `p` and `p_adjusted`.
        """
        contrast = self._build_contrast(groups)
        if modality == "protein":
            table = find_protein_markers(self._context, contrast).copy()
            table.attrs["notes"] = []
            return table
        table = interpretation.find_group_markers(self._context, modality, contrast)
        if genes and modality == "atac":
            nearest_genes = annotate_nearest_genes(
                self._context, ReferenceFile.from_path(Path(genes))
            )
            table = table.assign(
                **{name: values.to_numpy()[table.index] for name, values in nearest_genes.items()}
            )
        table = table.reset_index(drop=True)
        test_descriptions = {
            group: interpretation.describe_marker_test(self._context, contrast, group, modality)
            for group in contrast.groups.names
        }
        table.attrs["notes"] = interpretation.format_group_notes(test_descriptions)
        return table

    @reports_findings
    def cell_types(self, marker_list: File | None = None, groups: str = "cluster") -> pd.DataFrame:
        """Suggest a cell type for each group, unless the evidence is ambiguous.

        Parameters
        ----------
        marker_list
            A table of `cell type,gene` rows, or a GMT file. Defaults to the built-in,
            model-compiled list for human and mouse.
        groups
            The column of group labels.

        Returns
        -------
        DataFrame
            One row per group: `group`, `cell_type` (empty if ambiguous) and the supporting `genes`.
            The built-in list adds a `score` from 0 to 1 and the `undecided` candidate types. A
            custom list adds `p_adjusted`.
        """
        file = ReferenceFile.from_path(Path(marker_list)) if marker_list else None
        return cell_types.suggest_cell_types(
            self._context, self._resolve_labelling(groups), file
        ).copy()

    def with_cell_types(self, marker_list: File | None = None, groups: str = "cluster") -> Self:
        """Copy the suggestions of `cell_types` into `annotation`, keeping existing labels.

        Parameters
        ----------
        marker_list, groups
            As in `cell_types`.
        """
        table = self.cell_types(marker_list, groups)
        suggested_labels = cell_types.build_suggested_labels(self._resolve_labelling(groups), table)
        return self._with_config(
            annotation.adopt_labels(self.project.config, suggested_labels, replace=False),
            marker_list,
        )

    def expression(self, genes: Iterable[str], groups: str = "cluster") -> pd.DataFrame:
        """Summarise features by group, as in a dot plot.

        Parameters
        ----------
        genes
            Gene or peak names, matched case-insensitively.
        groups
            The column of group labels.

        Returns
        -------
        DataFrame
            One row per feature and group: `feature`, `group`, the fraction of cells with a non-zero
            count as `share`, and the `mean` of ln(1 + counts per 10,000).
        """
        return gene_lists.build_dot_plot_table(
            self._context, self._resolve_features(genes), self._resolve_labelling(groups)
        )

    def score(self, genes: Iterable[str]) -> pd.Series:
        """Score each cell for a gene list.

        Parameters
        ----------
        genes
            As in `expression`.

        Returns
        -------
        Series
            The mean log expression of `genes` minus that of expression-matched control genes,
            indexed by barcode.
        """
        feature_list = self._resolve_features(genes)
        values = module_scores.score_feature_list(
            self._context, feature_list.modality, feature_list.indices
        ).values
        return pd.Series(values, self.project.workspace.cells.ids, name="score", copy=True)

    def get_feature_values(self, genes: Iterable[str]) -> pd.DataFrame:
        """Return the values that the grid of feature plots shows.

        Parameters
        ----------
        genes
            As in `expression`.

        Returns
        -------
        DataFrame
            (n_cells, n_genes) values of ln(1 + counts per 10,000), indexed by barcode.
        """
        context = self._context
        values = {
            feature.name: compute_expression(context, feature.modality, feature.index)
            for feature in self._resolve_features(genes).to_features(context)
        }
        return pd.DataFrame(values, context.cells.ids)

    def get_protein_levels(self) -> pd.DataFrame:
        """Return the antibodies of CITE-seq data.

        Returns
        -------
        DataFrame
            (n_cells, n_antibodies) centred log ratios within each cell, indexed by barcode.
        """
        return compute_protein_levels(self._context).set_axis(self._context.cells.ids).copy()

    def _resolve_features(self, genes: Iterable[str]) -> gene_lists.FeatureList:
        feature_list = gene_lists.find_features(self._context, _to_names(genes))
        self._report_note(feature_list.missing_note, is_warning=True)
        return feature_list

    def _build_contrast(self, groups: str) -> Contrast:
        """Build the contrast for `groups`, restricted to the cells selected by `with_cells`."""
        labels, focus_mask = self._resolve_labelling(groups), quality.get_focus_mask(self._context)
        if (labels.codes[~focus_mask] < 0).all():
            return Contrast(labels)
        return Contrast(
            labels.with_labels_from(Labels.create_unlabelled(len(focus_mask)), ~focus_mask),
            labelled_only=True,
        )

    def enrich(self, genes: Iterable[str], sets: File) -> pd.DataFrame:
        """Run `moc_gui.enrich`, with the genes of this dataset as the universe."""
        file, names = ReferenceFile.from_path(Path(sets)), _to_names(genes)
        library = interpretation.load_gene_sets(self._context, file)
        self._report_note(_describe_unmatched_genes(library, names, "the data"), is_warning=True)
        return interpretation.find_enriched_gene_sets(self._context, file, names).copy()

    def motifs(
        self, group: str, genome: File, *, groups: str = "cluster", motifs: File | None = None
    ) -> pd.DataFrame:
        """Test for motif enrichment in the peaks that are more accessible in one group.

        Parameters
        ----------
        group, groups
            The name of the group to compare with the rest, and the column that contains it.
        genome
            A FASTA or 2bit file of the genome build that the peaks were called on.
        motifs
            A JASPAR, MEME, HOMER or TRANSFAC file. Defaults to JASPAR CORE vertebrates.

        Returns
        -------
        DataFrame
            As in `moc_gui.motif_enrichment`.
        """
        if group not in (contrast := self._build_contrast(groups)).groups.names:
            raise InputError(f"There is no group “{group}” in “{groups}”.")
        table = interpretation.find_group_markers(self._context, "atac", contrast)
        peaks = interpretation.select_upregulated(table, group)
        files = (
            ReferenceFile.from_path(Path(genome)),
            ReferenceFile.from_path(Path(motifs)) if motifs else None,
        )
        return interpretation.find_enriched_motifs(self._context, *files, tuple(peaks.index)).copy()


def enrich(genes: Iterable[str], sets: File, universe: Iterable[str]) -> pd.DataFrame:
    """Test a gene list for over-representation in gene sets, with the hypergeometric test.

    Parameters
    ----------
    genes
        Gene symbols, matched case-insensitively.
    sets
        The path of a GMT file or a marker list.
    universe
        All genes that could have been in `genes`, usually all measured genes.

    Returns
    -------
    DataFrame
        One row per set, best first: `id`, `name`, `fold_enrichment`, `p`, `p_adjusted`
        (Benjamini-Hochberg), `overlap`, `size` and the overlapping `genes`.
    """
    return compute_enrichment(_to_names(genes), Path(sets), universe, LoggingObserver())


def compute_enrichment(
    genes: Sequence[str], sets: Path, universe: Iterable[str], observer: Observer
) -> pd.DataFrame:
    """Run `enrich`, and report to `observer` the `genes` that are not in `universe`."""
    library = GeneSetLibrary(read_gene_sets(sets), universe)
    if not library.match_genes(genes):
        raise InputError("None of `genes` is in `universe`. Both must contain gene symbols.")
    if note := _describe_unmatched_genes(library, genes, "the universe"):
        observer.on_message(note, is_warning=True)
    return library.compute_enrichment(genes)


def _to_names(genes: Iterable[str]) -> tuple[str, ...]:
    return gene_names.parse_feature_names(genes) if isinstance(genes, str) else tuple(genes)


def _describe_unmatched_genes(library: GeneSetLibrary, genes: Iterable[str], location: str) -> str:
    unmatched = [gene for gene in genes if not library.match_genes([gene])]
    return gene_names.describe_missing_names(unmatched, location)


def motif_enrichment(
    query: File,
    background: File,
    *,
    genome: File | None = None,
    motif_file: File | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Test sequences for motif enrichment against GC-matched background sequences.

    Parameters
    ----------
    query, background
        Two FASTA files, or two BED files.
    genome
        A FASTA or 2bit file. Required with BED files.
    motif_file
        A JASPAR, MEME, HOMER or TRANSFAC file. Defaults to JASPAR CORE vertebrates.
    seed
        The random seed for sampling the background.

    Returns
    -------
    DataFrame
        One row per motif, best first: `id`, `name`, `fold_enrichment`, `p`, `p_adjusted`, and the
        fractions of query and background sequences with a match, as `share_in` and `share_out`.
    """
    with suppress_progress():
        library = read_motifs(Path(motif_file) if motif_file else None)
        queries, backgrounds = _read_sequence_sets([Path(query), Path(background)], genome)
    query_fraction = len(queries) / (len(queries) + len(backgrounds))
    with progress_range(0, query_fraction):
        query_scan = scan_sequences(queries, library)
    with progress_range(query_fraction, 1):
        background_scan = scan_sequences(backgrounds, library)
    return compute_motif_enrichment(query_scan, background_scan, library, seed)


def _read_sequence_sets(paths: list[Path], genome: File | None) -> list[list[str]]:
    """Read two FASTA files or, with `genome`, the sequences of the regions in two BED files."""
    if not genome:
        return list(map(read_sequences, paths))
    region_sets = list(map(read_bed, paths))
    sequences = extract_peak_sequences(Path(genome), concatenate_regions(region_sets))
    n_query = len(region_sets[0].starts)
    sets = [list(filter(None, part)) for part in (sequences[:n_query], sequences[n_query:])]
    if not all(sets):
        raise InputError(
            "`genome` contains none of the chromosomes of `query`, or none of `background`."
        )
    return sets
