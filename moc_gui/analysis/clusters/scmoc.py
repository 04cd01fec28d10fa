"""Pipeline steps of scMoC. Embeddings have one row per kept cell; `Labels` cover all cells."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from moc_gui.analysis import gene_exclusion
from moc_gui.analysis.quality import (
    get_kept_indices,
    get_kept_mask,
    get_samples,
    select_usable_features,
)
from moc_gui.data import Array, Clustering, Groups, Labels, Modality, Points, scatter_rows
from moc_gui.engine.steps import inner_step, step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering import louvain
from moc_gui.methods.clustering.scmoc import confirmed_splits
from moc_gui.methods.clustering.scmoc.published_split import (
    build_subcluster_labels,
    propose_subclusters,
)
from moc_gui.methods.clustering.splits.atac_states import AtacState, find_atac_state
from moc_gui.methods.clustering.splits.measured_atac import MeasuredAtac, split_peaks
from moc_gui.methods.embedding import harmony, lsi, pca
from moc_gui.methods.linalg.landmarks import select_landmarks
from moc_gui.methods.linalg.normalised import NormalisedCounts, compute_scale_factors
from moc_gui.methods.neighbours import imputation
from moc_gui.methods.neighbours.knn import Neighbours, find_nearest_neighbours
from moc_gui.methods.neighbours.snn import build_snn_graph
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.progress import track_progress


@dataclass(frozen=True)
class EmbeddingSpace:
    """Identifies an embedding in which cells are clustered."""

    modality: Modality
    imputed: bool = False
    first_half_only: bool = False
    """Use only the first half of the peaks, so that the second half is held out for testing."""

    @property
    def name(self) -> str:
        is_measured = self.modality == "atac" and not self.imputed
        return self.modality + "_measured" * is_measured + "_half" * self.first_half_only


RNA, IMPUTED_ATAC, MEASURED_ATAC = (
    EmbeddingSpace("rna"),
    EmbeddingSpace("atac", imputed=True),
    EmbeddingSpace("atac"),
)

_MIN_NON_CIRCULAR_K = 25
"""Below this, a cell's own counts weigh so much in its imputed row that testing a split on the same
peaks is circular."""
_DEFAULT_NEIGHBOURS = 51


def select_log_normalised(
    context: StepContext, modality: Modality, features: Array
) -> NormalisedCounts:
    """Return a lazy view of the kept cells' log-normalised counts of `features`."""
    rows = get_kept_indices(context)
    scale = compute_scale_factors(gene_exclusion.get_included_totals(context, modality)[rows])
    return NormalisedCounts(context.data[modality].counts, rows, features, scale, log=True)


@step("Finding variable genes")
def find_variable_genes(context: StepContext) -> Array:
    """Return the indices of the highly variable genes, most variable first."""
    candidates = gene_exclusion.select_included_genes(
        context, select_usable_features(context, "rna")
    )
    return pca.select_variable_genes(
        context.data["rna"].counts, get_kept_indices(context), candidates, context.params.n_genes
    )


@step("RNA principal components")
def compute_rna_pca(context: StepContext) -> Points:
    log_counts = select_log_normalised(context, "rna", np.sort(find_variable_genes(context)))
    return pca.compute_scaled_pca(log_counts, context.params.rna_components, context.params.seed)


@step("Aligning samples")
def harmonise_rna_pca(context: StepContext) -> Points:
    return harmony.run_harmony(
        compute_rna_pca(context),
        get_samples(context).codes[get_kept_mask(context)],
        context.params.seed,
    )


@step("Splitting the peaks into halves")
def split_scmoc_peaks(context: StepContext) -> tuple[Array, Array]:
    """Split the usable peaks into two random halves, seeded by `params.seed`."""
    return split_peaks(select_usable_features(context, "atac"), context.params.seed)


def _select_log_peaks(context: StepContext, first_half_only: bool) -> NormalisedCounts:
    peaks = (
        split_scmoc_peaks(context)[0]
        if first_half_only
        else select_usable_features(context, "atac")
    )
    return select_log_normalised(context, "atac", peaks)


@step("Normalising ATAC")
def normalise_atac(context: StepContext, first_half_only: bool) -> sp.csc_array:
    return _select_log_peaks(context, first_half_only).to_csc()


@step("Reducing ATAC")
def compute_atac_projection(
    context: StepContext, rna_guided: bool, first_half_only: bool
) -> lsi.LandmarkProjection:
    """Project large ATAC data onto a landmark basis, fitted on imputed counts if `rna_guided`.

    The result does not depend on `params.k`, so changing k needs no pass over the counts.
    """
    landmarks = select_landmarks(log_counts := _select_log_peaks(context, first_half_only))
    averaging = imputation.build_identity_averaging(len(landmarks))
    if rna_guided:
        neighbours = find_nearest_neighbours(
            get_embedding(context, RNA)[landmarks], _DEFAULT_NEIGHBOURS
        )
        averaging = imputation.build_averaging_matrix(neighbours.indices)
    return lsi.LandmarkProjection.from_landmarks(
        log_counts, landmarks, averaging, context.params.lsi, context.params.atac_components
    )


@step("Imputing ATAC")
def build_imputation_matrix(context: StepContext, space: EmbeddingSpace) -> sp.csr_array:
    """Build the averaging matrix W for `space`, according to `params.imputation`."""
    mode = context.params.imputation if space.imputed else "none"
    if mode == "none":
        return imputation.build_identity_averaging(len(get_kept_indices(context)))
    if mode == "cluster":
        return imputation.build_within_cluster_averaging(
            get_cluster_labels(context, RNA), get_embedding(context, RNA), context.params.k
        )
    neighbours = get_neighbours(
        context, RNA if mode == "rna" else replace(space, imputed=False), context.params.k + 1
    )
    return imputation.build_averaging_matrix(neighbours.indices)


def reduce_atac_matrix(
    context: StepContext, averaging: sp.csr_array, log_counts: sp.csc_array
) -> Array:
    """Compute the LSI or PCA components of `averaging @ log_counts`, without landmarks."""
    params = context.params
    return lsi.compute_lsi(averaging, log_counts, params.lsi, params.atac_components, params.seed)


@step("ATAC components")
def compute_atac_components(context: StepContext, space: EmbeddingSpace) -> Points:
    """Compute the ATAC components of `space`, from landmarks if the dataset is large."""
    params, log_counts = context.params, _select_log_peaks(context, space.first_half_only)
    if params.lsi == "paper" or len(select_landmarks(log_counts)) == len(log_counts.cells):
        return reduce_atac_matrix(
            context,
            build_imputation_matrix(context, space),
            normalise_atac(context, space.first_half_only),
        )
    rna_guided = space.imputed and params.imputation in ("rna", "cluster")
    projection = compute_atac_projection(context, rna_guided, space.first_half_only)
    return projection.compute_components(
        build_imputation_matrix(context, space), params.lsi, params.atac_components
    )


def get_embedding(context: StepContext, space: EmbeddingSpace) -> Points:
    """Return the (n_kept_cells, n_components) embedding in which `space` is clustered."""
    if space == RNA:
        return harmonise_rna_pca(context) if context.params.harmony else compute_rna_pca(context)
    return postprocess_atac_components(context, compute_atac_components(context, space))


def postprocess_atac_components(context: StepContext, components: Points) -> Points:
    """Remove `params.drop_components` from `components` and, for LSI, standardise each cell."""
    dropped = [n - 1 for n in context.params.drop_components if n <= components.shape[1]]
    components = np.delete(components, dropped, axis=1)
    if dropped and components.shape[1] < 2:
        raise InputError(
            f"drop_components removes {len(dropped)} ATAC components and leaves "
            f"{components.shape[1]}. Keep at least two."
        )
    return components if context.params.lsi == "pca" else lsi.standardise_cells(components)


@step("Finding {modality} neighbours")
def search_neighbours(context: StepContext, space: EmbeddingSpace, n_neighbours: int) -> Neighbours:
    """Run the cached kNN search that `get_neighbours` truncates."""
    return find_nearest_neighbours(get_embedding(context, space), n_neighbours)


def round_up_neighbour_count(n_neighbours: int) -> int:
    """Round up to a multiple of `_DEFAULT_NEIGHBOURS`, so that one search serves many k."""
    return -(-n_neighbours // _DEFAULT_NEIGHBOURS) * _DEFAULT_NEIGHBOURS


def get_neighbours(context: StepContext, space: EmbeddingSpace, n_neighbours: int) -> Neighbours:
    """Return each kept cell's `n_neighbours` nearest cells in `space`, including itself."""
    neighbours = search_neighbours(context, space, round_up_neighbour_count(n_neighbours))
    return Neighbours(neighbours.indices[:, :n_neighbours], neighbours.distances[:, :n_neighbours])


@step("Linking {modality} neighbours")
def build_neighbour_graph(context: StepContext, space: EmbeddingSpace) -> sp.csr_array:
    """Build the shared-nearest-neighbour graph of `space`."""
    neighbours = get_neighbours(context, space, context.params.graph_k)
    return build_snn_graph(neighbours.indices, context.params.min_overlap)


def get_resolution(context: StepContext, space: EmbeddingSpace) -> float:
    return context.params.rna_resolution if space == RNA else context.params.atac_resolution


@step("Clustering {modality}")
def compute_louvain_clusters(context: StepContext, space: EmbeddingSpace) -> Labels:
    """Cluster the SNN graph of `space` with the Louvain algorithm."""
    knn_indices = get_neighbours(context, space, context.params.graph_k).indices
    cluster_labels = louvain.cluster_cells(
        build_neighbour_graph(context, space),
        knn_indices,
        get_resolution(context, space),
        context.params.seed,
    )
    return Labels(
        scatter_rows(cluster_labels, get_kept_mask(context), -1),
        tuple(map(str, range(cluster_labels.max() + 1))),
    )


def get_cluster_labels(context: StepContext, space: EmbeddingSpace) -> Groups:
    """Return each kept cell's Louvain cluster in `space`."""
    return compute_louvain_clusters(context, space).codes[get_kept_mask(context)]


@step("Proposing splits")
def propose_splits(context: StepContext, space: EmbeddingSpace) -> Array:
    """Return each kept cell's subcluster within its RNA cluster, by the published rule."""
    rna_labels, atac_labels, rna_embedding = (
        get_cluster_labels(context, RNA),
        get_cluster_labels(context, space),
        get_embedding(context, RNA),
    )
    subclusters = np.zeros(len(rna_labels), np.int32)
    for cluster in track_progress(range(rna_labels.max() + 1)):
        cells = rna_labels == cluster
        subclusters[cells] = propose_subclusters(
            atac_labels[cells], rna_embedding[cells], context.params.min_part
        )
    return subclusters


def _expand_to_all_cells(context: StepContext, labels: Labels) -> Labels:
    return Labels(scatter_rows(labels.codes, get_kept_mask(context), -1), labels.names)


@step("Splitting clusters")
def compute_published_clustering(context: StepContext) -> Labels:
    """Split the RNA clusters by the published rule, without testing the splits."""
    subclusters = propose_splits(context, IMPUTED_ATAC)
    return _expand_to_all_cells(
        context, build_subcluster_labels(get_cluster_labels(context, RNA), subclusters)
    )


def _get_measured_atac(context: StepContext) -> MeasuredAtac:
    rows, counts = get_kept_indices(context), context.data["atac"].counts
    return MeasuredAtac(
        counts,
        rows,
        get_samples(context).codes[rows],
        split_scmoc_peaks(context),
        context.params.seed,
    )


@inner_step
def find_scmoc_atac_state(context: StepContext, cells: bytes) -> AtacState | None:
    """Find an ATAC-only state among `cells`, the bytes of an `np.intp` index array.

    The result is cached per cell set, because most changes leave most RNA clusters unchanged.
    """
    if not context.params.atac_states:
        return None
    return find_atac_state(
        _get_measured_atac(context), np.frombuffer(cells, np.intp), context.params.min_part
    )


@step("Testing splits")
def compute_confirmed_clustering(context: StepContext) -> Clustering:
    """Split the RNA clusters where a permutation test on measured ATAC confirms the split."""
    if len(context.data.modalities) == 1:
        return Clustering(
            compute_louvain_clusters(context, get_clustered_spaces(context.data.modalities)[0])
        )
    params = context.params
    held_out = params.imputation in ("none", "self") or params.k < _MIN_NON_CIRCULAR_K
    criteria = confirmed_splits.SplitCriteria(
        params.min_z,
        params.min_part,
        held_out,
        lambda cells: find_scmoc_atac_state(context, cells.tobytes()),
    )
    subclusters = propose_splits(context, replace(IMPUTED_ATAC, first_half_only=held_out))
    result = confirmed_splits.confirm_splits(
        _get_measured_atac(context), get_cluster_labels(context, RNA), subclusters, criteria
    )
    return replace(result, labels=_expand_to_all_cells(context, result.labels))


def get_clustered_spaces(modalities: tuple[Modality, ...]) -> tuple[EmbeddingSpace, ...]:
    """Return the spaces that scMoC clusters. ATAC is imputed only if there is RNA."""
    return (RNA, IMPUTED_ATAC) if len(modalities) == 2 else (EmbeddingSpace(modalities[0]),)


def get_atac_space(modalities: tuple[Modality, ...]) -> EmbeddingSpace:
    """Return the ATAC space that scMoC clusters: imputed if there is RNA, otherwise measured."""
    return IMPUTED_ATAC if "rna" in modalities else MEASURED_ATAC
