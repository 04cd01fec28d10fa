"""Labels for the cells from an annotated reference: matching its genes, and the transfer."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from moc_gui.analysis.gene_names import extract_symbol
from moc_gui.analysis.replicates import unlabel_placeholders
from moc_gui.data import Indices, Labels, ModalityData, Values
from moc_gui.data.genes import strip_id_version
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.annotation.label_transfer import (
    ReferenceMarkers,
    has_distinct_types,
    transfer_labels,
)
from moc_gui.methods.annotation.profiles import compute_group_profiles
from moc_gui.methods.differential.enrichment import normalise_symbol
from moc_gui.methods.linalg.normalised import NormalisedCounts, compute_scale_factors
from moc_gui.methods.linalg.sums import compute_cell_sums
from moc_gui.runtime.errors import InputError

REFERENCE_LABEL, REFERENCE_CONFIDENCE = REFERENCE_COLUMNS = (
    "reference_label",
    "reference_confidence",
)
_MIN_SHARED_GENES = 50
_MAX_TYPES = 200
"""The comparisons of all pairs of types take 8 bytes × types² for each pool of cells."""
_MAX_CELLS_PER_TYPE = 1000


@dataclass(frozen=True)
class TransferredLabels:
    labels: Labels
    confidences: Values
    note: str

    def add_to_config(self, config: AnalysisConfig) -> AnalysisConfig:
        """Return `config` with the labels and confidences as columns, replacing earlier ones."""
        return config.with_columns(
            {REFERENCE_LABEL: self.labels, REFERENCE_CONFIDENCE: self.confidences}
        )


def compute_reference_labels(
    context: StepContext, reference: ModalityData, types: Labels
) -> TransferredLabels:
    """Label every loaded cell that has counts with one of `types`, which label `reference`."""
    types = unlabel_placeholders(types)
    if not 2 <= len(types.names) <= _MAX_TYPES:
        raise InputError(
            f"The reference's column has {len(types.names):,} labels. "
            f"Choose one with 2 to {_MAX_TYPES} cell types."
        )
    rna = context.data["rna"]
    genes, reference_genes = match_genes(rna, reference)
    markers = _select_markers(_normalise_counts(reference, reference_genes), types)
    counts = _normalise_counts(rna, genes)
    cells = np.flatnonzero(rna.counts.row_nnz)
    values = replace(counts.select_rows(cells), features=genes[markers.genes]).to_csr()
    codes, confidences = np.full(len(context.cells), -1, np.int32), np.zeros(len(context.cells))
    codes[cells], confidences[cells] = transfer_labels(markers, values)
    note = (
        f"Labelled {np.sum(codes >= 0):,} of {len(codes):,} cells, on {len(genes):,} shared genes."
    )
    labels = Labels(codes, types.names).with_names(types.names)
    return TransferredLabels(labels, Values(confidences.round(3)), note)


def match_genes(rna: ModalityData, reference: ModalityData) -> tuple[Indices, Indices]:
    """Pair the genes of two data sets by id, and the rest by symbol in any letter case.

    Most orthologues of human and mouse have the same symbol in that sense.
    """
    matches = np.full(len(rna.features), -1)
    for get_keys in (_get_id_keys, _get_symbol_keys):
        candidates = pd.Series(np.arange(len(reference.features)), get_keys(reference))
        candidates = candidates[~candidates.index.duplicated() & ~candidates.isin(matches)]
        keys = pd.Index(get_keys(rna))
        is_open = (matches < 0) & ~keys.duplicated()
        matches[is_open] = candidates.reindex(keys[is_open], fill_value=-1)
    if len(genes := np.flatnonzero(matches >= 0)) < _MIN_SHARED_GENES:
        raise InputError(
            f"The reference shares only {len(genes)} genes with the data. Its genes have names "
            f"such as “{reference.features[0]}”, and the data's such as “{rna.features[0]}”. A "
            "gene annotation (--gene-annotation) gives symbols to Ensembl ids."
        )
    return genes, matches[genes]


def _get_id_keys(rna: ModalityData) -> list[str]:
    return list(map(strip_id_version, rna.features if rna.ids is None else rna.ids))


def _get_symbol_keys(rna: ModalityData) -> list[str]:
    return [normalise_symbol(extract_symbol(name)) for name in rna.features]


def _normalise_counts(rna: ModalityData, genes: Indices) -> NormalisedCounts:
    """Return all cells' counts of `genes`, per 10,000 counts of those genes."""
    totals = compute_cell_sums(rna.counts, np.isin(np.arange(len(rna.features)), genes))[0]
    return NormalisedCounts(
        rna.counts, np.arange(len(totals)), genes, compute_scale_factors(totals)
    )


def _select_markers(counts: NormalisedCounts, types: Labels) -> ReferenceMarkers:
    members = (np.flatnonzero(types.codes == code) for code in range(len(types.names)))
    rows = np.sort(
        np.concatenate([cells[:: -(-len(cells) // _MAX_CELLS_PER_TYPE)] for cells in members])
    )
    types, counts = types.select_cells(rows), counts.select_rows(rows)
    profiles = compute_group_profiles(counts.to_csc(), types.codes, len(types.names))
    assert counts.scale is not None
    single_counts = np.median(counts.scale) / types.get_sizes()
    if not has_distinct_types(profiles, single_counts):
        raise InputError(
            f"No gene distinguishes the {len(types.names)} labels of the reference's column. "
            "Check that it holds cell types, in the order of the reference's cells."
        )
    return ReferenceMarkers.from_profiles(profiles, single_counts)
