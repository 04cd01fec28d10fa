"""Search suggestions for an annotated gene: its gene activity and its nearby peaks."""

from functools import partial

import numpy as np

from moc_gui.analysis.genome import coordinates, gene_activity
from moc_gui.analysis.interpretation import ReferenceFile
from moc_gui.data import Feature
from moc_gui.engine.workspace import NotComputedError, StepContext
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.embedding.search_suggestions import FeatureAggregate, SearchSuggestion
from moc_gui.qt.views.genome.reference_files import create_genes_file_resolver
from moc_gui.runtime.errors import InputError

_MAX_PEAKS = 30


class GeneSuggester:
    """Add ATAC suggestions for a gene name, without computing on the GUI thread."""

    def __init__(self, state: AppState) -> None:
        self.state, self.slot = state, JobSlot(state.runner, "background")

    def preload_genes(self) -> None:
        """Read the gene models and their peak weights in the background."""
        if "atac" in self.state.modalities:
            resolve_genes = create_genes_file_resolver(self.state)
            self.state.jobs.submit(
                self.slot, lambda context: _find_gene_suggestions(context, resolve_genes(), "")
            )

    def extend_suggestions(
        self, suggestions: list[SearchSuggestion], text: str
    ) -> list[SearchSuggestion]:
        """Return `suggestions` with those for the gene named `text` inserted.

        They follow the exact match, if there is one. Nothing is added until `preload_genes` has
        finished.
        """
        if "atac" not in self.state.modalities:
            return suggestions
        resolve_genes, name = create_genes_file_resolver(self.state), text.strip()
        try:
            gene_suggestions = _find_gene_suggestions(
                self.state.context.fork(allow_compute=False), resolve_genes(), name
            )
        except InputError, NotComputedError:
            return suggestions
        if not gene_suggestions:
            return suggestions
        selectable = [suggestion for suggestion in suggestions if suggestion.target is not None]
        insert_index = int(
            bool(selectable) and selectable[0].text.split()[0].casefold() == name.casefold()
        )
        return [*selectable[:insert_index], *gene_suggestions, *selectable[insert_index:]]


def _find_gene_suggestions(
    context: StepContext, genes_file: ReferenceFile | None, name: str
) -> list[SearchSuggestion]:
    models, weights = (
        coordinates.load_gene_models(context, genes_file),
        gene_activity.build_gene_peak_matrix(context, genes_file),
    )
    if (gene_index := int(models.find_indices(np.array([name], object))[0])) < 0:
        return []
    name, suggestions = models.names[gene_index], []
    if weights[[gene_index]].nnz:
        compute = partial(gene_activity.compute_gene_activity, file=genes_file, gene=gene_index)
        suggestions.append(
            SearchSuggestion(
                f"{name}   (gene activity, from ATAC)",
                FeatureAggregate(f"{name} activity", compute),
            )
        )
    peak_indices = coordinates.find_peaks_in_locus(
        context, coordinates.get_gene_locus(models, gene_index)
    )
    distances = coordinates.find_nearest_tss(
        context, genes_file, np.full(len(peak_indices), gene_index), peak_indices
    )[1]
    for index in np.argsort(distances, kind="stable")[:_MAX_PEAKS]:
        peak = Feature(
            "atac", int(peak_indices[index]), context.data["atac"].features[peak_indices[index]]
        )
        relation = f"{distances[index] / 1000:.1f} kb from" if distances[index] else "at"
        suggestions.append(
            SearchSuggestion(f"{peak.name}   (peak {relation} a start of {name})", peak)
        )
    return suggestions
