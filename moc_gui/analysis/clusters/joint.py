"""Pipeline steps of the joint clustering method.

The steps process the kept cells in a canonical order derived from their counts, and ignore the
`seed` parameter. The clusters therefore depend on the data alone, not on the row order of a file.
Intermediate results are in canonical order; `compute_embedding` and `get_neighbours` are in the
order of `get_kept_indices`.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from moc_gui.analysis.clusters.scmoc import find_variable_genes, round_up_neighbour_count
from moc_gui.analysis.gene_exclusion import get_included_totals
from moc_gui.analysis.quality import (
    get_kept_indices,
    get_samples,
    get_total_counts,
    select_usable_features,
)
from moc_gui.data import Array, Counts, Groups, Indices, Mask, Modality, Points
from moc_gui.data.cluster_tree import ClusterTree
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering.joint import alignment
from moc_gui.methods.clustering.joint.atac_embedding import (
    AtacEmbedding,
    compute_atac_embedding,
    impute_atac_embedding,
)
from moc_gui.methods.clustering.joint.rna_embedding import (
    MAX_GENES,
    choose_target_sum,
    compute_rna_embedding,
)
from moc_gui.methods.clustering.joint.tree import build_cluster_tree
from moc_gui.methods.clustering.splits.measured_atac import MeasuredAtac, split_peaks
from moc_gui.methods.embedding import modality_weights
from moc_gui.methods.embedding.modality_weights import AtacSignal, JointEmbedding, ModalityEmbedding
from moc_gui.methods.embedding.umap.fuzzy_graph import build_fuzzy_graph
from moc_gui.methods.linalg.normalised import NormalisedCounts, compute_scale_factors
from moc_gui.methods.linalg.norms import normalise_rows
from moc_gui.methods.neighbours.graph import N_NEIGHBOURS, find_graph_neighbours
from moc_gui.methods.neighbours.imputation import build_averaging_matrix
from moc_gui.methods.neighbours.knn import Neighbours

_MAX_PROFILE_PEAKS = 20_000
"""Evenly spaced peaks represent all in the leaves' profiles, which are dense."""


@dataclass(frozen=True)
class JointSpace:
    """Identifies an embedding of the joint method's components."""

    weights: tuple[tuple[Modality, float], ...]
    imputed: bool = False

    @property
    def name(self) -> str:
        return self.weights[0][0] if len(self.weights) == 1 else "joint"


@step("Ordering the cells")
def sort_cells_by_checksum(context: StepContext) -> Indices:
    """Return the indices of the kept cells in canonical order: by a checksum of their counts."""
    rows = get_kept_indices(context)
    keys, tied = [], np.arange(len(rows))
    for modality in context.data.modalities:  # ATAC only breaks the few ties that RNA leaves.
        checksums = np.zeros(len(rows))
        checksums[tied] = _compute_checksums(context.data[modality].counts, rows[tied])
        keys += [checksums, get_total_counts(context, modality)[rows]]
        tied = np.flatnonzero(pd.Index(checksums).duplicated(keep=False))
    return rows[np.lexsort(keys[::-1])]


def _compute_checksums(counts: Counts, cells: Indices) -> Array:
    weights = np.random.default_rng(0).standard_normal(counts.shape[1], np.float32)
    return np.concatenate(list(counts.map(lambda rows, _: rows @ weights, cells)))


def _get_sample_codes(context: StepContext) -> Groups:
    return get_samples(context).codes[sort_cells_by_checksum(context)]


def select_profile_counts(context: StepContext, modality: Modality) -> NormalisedCounts:
    """Return a lazy view of the log-normalised variable genes, or of a sample of the peaks."""
    if modality == "rna":
        features = np.sort(find_variable_genes(context)[:MAX_GENES])
    else:
        peaks = select_usable_features(context, "atac")
        features = peaks[:: 1 + len(peaks) // _MAX_PROFILE_PEAKS]
    rows = sort_cells_by_checksum(context)
    total_counts = get_included_totals(context, modality)[rows]
    scale = compute_scale_factors(total_counts, choose_target_sum(total_counts))
    return NormalisedCounts(context.data[modality].counts, rows, features, scale, log=True)


@step("Computing RNA components")
def compute_unaligned_rna(context: StepContext) -> ModalityEmbedding:
    """Compute the RNA embedding before sample alignment."""
    log_counts = select_profile_counts(context, "rna")
    return compute_rna_embedding(log_counts, get_included_totals(context, "rna")[log_counts.cells])


@step("Computing ATAC components")
def compute_unaligned_atac(context: StepContext) -> AtacEmbedding:
    """Compute the ATAC embedding before sample alignment, guided by RNA if there is any."""
    rna_embedding = (
        normalise_rows(align_rna_samples(context).coordinates)
        if "rna" in context.data.modalities
        else None
    )
    return compute_atac_embedding(_get_measured_atac(context), rna_embedding)


def _get_measured_atac(context: StepContext) -> MeasuredAtac:
    counts = context.data["atac"].counts
    return MeasuredAtac(
        counts,
        sort_cells_by_checksum(context),
        _get_sample_codes(context),
        split_joint_peaks(context),
        seed=0,
    )


@step("Comparing the samples' {modality}")
def should_align_modality(context: StepContext, modality: Modality) -> bool:
    """Return whether the samples are to be aligned in `modality`."""
    if np.ptp(_get_sample_codes(context)) == 0:
        return False
    if context.params.harmony:
        return True
    if not context.params.auto_align:
        return False
    unaligned = compute_unaligned_rna if modality == "rna" else compute_unaligned_atac
    coordinates, snr = unaligned(context).coordinates, unaligned(context).snr

    def find_clusters(rows: Indices) -> Groups:
        embedding = modality_weights.concatenate_embeddings(
            {modality: ModalityEmbedding(coordinates[rows], snr)}, {modality: 1}
        )
        tree = _build_tree(context, embedding, rows, find_graph_neighbours(embedding.coordinates))
        return tree.to_labels(tree.flag_splits()).codes

    return alignment.should_align_samples(coordinates, _get_sample_codes(context), find_clusters)


def _align_if_needed[A: ModalityEmbedding](
    context: StepContext, modality: Modality, embedding: A
) -> A:
    if not should_align_modality(context, modality):
        return embedding
    return replace(
        embedding,
        coordinates=alignment.align_samples(embedding.coordinates, _get_sample_codes(context)),
    )


@step("Aligning the samples' RNA")
def align_rna_samples(context: StepContext) -> ModalityEmbedding:
    return _align_if_needed(context, "rna", compute_unaligned_rna(context))


@step("Aligning the samples' ATAC")
def align_atac_samples(context: StepContext) -> AtacEmbedding:
    return _align_if_needed(context, "atac", compute_unaligned_atac(context))


@step("Measuring ATAC's signal")
def assess_atac_signal(context: StepContext) -> AtacSignal:
    """Classify ATAC as signal, noise or unpaired, and compute its weight."""
    rna = align_rna_samples(context) if "rna" in context.data.modalities else None
    return modality_weights.estimate_atac_signal(align_atac_samples(context), rna)


def get_modality_weights(context: StepContext) -> dict[Modality, float]:
    """Return the weight of each modality that contributes to the clusters. They sum to 1."""
    if len(context.data.modalities) == 1:
        return {context.data.modalities[0]: 1.0}
    if (atac_weight := context.params.atac_weight) is None:
        atac_weight = assess_atac_signal(context).weight
    weights: dict[Modality, float] = {"rna": 1 - atac_weight, "atac": atac_weight}
    return {modality: weight for modality, weight in weights.items() if weight}


@step("Finding RNA neighbours")
def find_imputation_neighbours(context: StepContext, n_neighbours: int) -> Neighbours:
    """Find each cell's nearest neighbours in the aligned RNA embedding."""
    return find_graph_neighbours(
        normalise_rows(align_rna_samples(context).coordinates), n_neighbours
    )


@step("Imputing ATAC")
def compute_imputed_atac(context: StepContext) -> ModalityEmbedding:
    """Impute the aligned ATAC embedding from RNA neighbours, if there is RNA and it is enabled."""
    if "rna" not in context.data.modalities or context.params.imputation == "none":
        return align_atac_samples(context)
    n_neighbours = context.params.k + 1
    knn_indices = find_imputation_neighbours(
        context, round_up_neighbour_count(n_neighbours)
    ).indices[:, :n_neighbours]
    return impute_atac_embedding(align_atac_samples(context), build_averaging_matrix(knn_indices))


@step("Splitting the peaks into halves")
def split_joint_peaks(context: StepContext) -> tuple[Indices, Indices]:
    """Split the usable peaks into two random halves, with a fixed seed."""
    return split_peaks(select_usable_features(context, "atac"), seed=0)


def _get_modality_embedding(
    context: StepContext, modality: Modality, imputed: bool
) -> ModalityEmbedding:
    if modality == "rna":
        return align_rna_samples(context)
    return compute_imputed_atac(context) if imputed else align_atac_samples(context)


def get_joint_space(context: StepContext) -> JointSpace:
    """Return the space in which the cells are clustered."""
    weights = get_modality_weights(context)
    return JointSpace(
        tuple(weights.items()), imputed="atac" in weights and "rna" in context.data.modalities
    )


@step("Combining the components")
def compute_ordered_embedding(context: StepContext, space: JointSpace) -> JointEmbedding:
    embeddings = {
        modality: _get_modality_embedding(context, modality, space.imputed)
        for modality, _ in space.weights
    }
    return modality_weights.concatenate_embeddings(embeddings, dict(space.weights))


@step("Finding {modality} neighbours")
def search_joint_neighbours(
    context: StepContext, space: JointSpace, n_neighbours: int
) -> Neighbours:
    """Find the nearest neighbours in canonical order. The tree and the UMAP share the result."""
    return find_graph_neighbours(
        compute_ordered_embedding(context, space).coordinates, n_neighbours
    )


@step("Building the cluster tree")
def compute_joint_tree(context: StepContext) -> ClusterTree:
    """Build the tree of the kept cells. It does not depend on the resolution."""
    space = get_joint_space(context)
    embedding = compute_ordered_embedding(context, space)
    rows = np.arange(len(embedding.coordinates))
    neighbours = search_joint_neighbours(context, space, N_NEIGHBOURS)
    return _expand_to_all_cells(context, _build_tree(context, embedding, rows, neighbours), rows)


def compute_subsample_tree(context: StepContext, is_excluded: Mask) -> ClusterTree:
    """Build the tree without the cells in `is_excluded`, on the components of all kept cells."""
    rows = np.flatnonzero(~is_excluded[sort_cells_by_checksum(context)])
    embedding = compute_ordered_embedding(context, get_joint_space(context))
    embedding = replace(embedding, coordinates=embedding.coordinates[rows])
    tree = _build_tree(context, embedding, rows, find_graph_neighbours(embedding.coordinates))
    return _expand_to_all_cells(context, tree, rows)


def _build_tree(
    context: StepContext, embedding: JointEmbedding, rows: Indices, neighbours: Neighbours
) -> ClusterTree:
    """Build the tree of the cells `rows`, which `embedding` and `neighbours` are limited to."""
    log_counts = [
        select_profile_counts(context, modality).select_rows(rows)
        for modality in embedding.components
    ]
    return build_cluster_tree(build_fuzzy_graph(neighbours, 0), embedding, log_counts)


def _expand_to_all_cells(context: StepContext, tree: ClusterTree, rows: Indices) -> ClusterTree:
    cell_leaves = np.full(len(context.cells), -1, np.int32)
    cell_leaves[sort_cells_by_checksum(context)[rows]] = tree.cell_leaves
    return replace(tree, cell_leaves=cell_leaves)


def is_aligned(context: StepContext) -> bool:
    """Return whether the samples were aligned in any modality that contributes to the clusters."""
    return any(
        should_align_modality(context, modality) for modality in get_modality_weights(context)
    )


def compute_embedding(context: StepContext, space: JointSpace) -> Points:
    """Return the (n_kept_cells, n_components) embedding of `space`, with a total variance of 1."""
    return compute_ordered_embedding(context, space).coordinates[
        np.argsort(sort_cells_by_checksum(context))
    ]


def get_neighbours(context: StepContext, space: JointSpace, n_neighbours: int) -> Neighbours:
    """Return the nearest neighbours among the rows of `compute_embedding`."""
    neighbours = search_joint_neighbours(context, space, n_neighbours)
    order = np.argsort(sort_cells_by_checksum(context))
    rows = np.argsort(order).astype(np.int32)
    return Neighbours(rows[neighbours.indices[order]], neighbours.distances[order])
