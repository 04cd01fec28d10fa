"""The scMoC paper's ATAC downsampling experiment, and correlations of components with depth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.analysis import quality
from moc_gui.analysis.clusters import scmoc
from moc_gui.analysis.loading import require_counts
from moc_gui.data import Array, CellSet, Counts, Sparse
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.io.formats.matrix_validation import to_canonical_csr
from moc_gui.methods.clustering import metrics
from moc_gui.methods.clustering.louvain import cluster_cells
from moc_gui.methods.linalg.normalised import compute_scale_factors, extract_csc
from moc_gui.methods.neighbours.imputation import build_identity_averaging
from moc_gui.methods.neighbours.knn import find_nearest_neighbours
from moc_gui.methods.neighbours.snn import build_snn_graph
from moc_gui.runtime.parallel import split_range
from moc_gui.runtime.progress import suppress_progress, track_progress

DOWNSAMPLING_FRACTIONS = (1.0, 0.75, 0.5, 0.25, 0.1, 0.05)
MAX_CELLS = 12_000
_EVALUATED_CELL_COUNT = 200
_EVALUATED_NEIGHBOUR_COUNT = 50


@step("Relating components to depth")
def compute_depth_correlations(context: StepContext, space: scmoc.EmbeddingSpace) -> Array:
    """Compute the Pearson correlation of each ATAC component with log total counts."""
    columns = np.column_stack(
        [
            np.log(quality.get_total_counts(context, "atac")[quality.get_kept_mask(context)]),
            scmoc.compute_atac_components(context, space),
        ]
    )
    columns -= columns.mean(axis=0)
    columns /= np.linalg.norm(columns, axis=0).clip(1e-12)
    return columns[:, 0] @ columns[:, 1:]


def subsample_context(context: StepContext) -> StepContext:
    """Restrict `context` to a random sample of at most `MAX_CELLS` kept cells.

    The downsampling check reclusters 18 times, so large data is reduced to the paper's size.
    """
    kept_indices = quality.get_kept_indices(context)
    if len(kept_indices) <= MAX_CELLS:
        return context
    sampled_indices = np.random.default_rng(context.params.seed).permutation(kept_indices)[
        :MAX_CELLS
    ]
    focus = CellSet(np.isin(np.arange(len(context.cells)), sampled_indices))
    return context.fork(config=replace(context.config, focus=focus))


def _sample_cell_indices(n_cells: int) -> Array:
    return np.random.default_rng(0).permutation(n_cells)[:_EVALUATED_CELL_COUNT]


def downsample_counts(counts: Sparse, target_counts: Array, seed: int) -> Sparse:
    """Downsample each row of `counts` to ceil(`target_counts`), without replacement."""
    import scanpy  # Slow to import.

    blocks = []
    for start, stop in track_progress(split_range(counts.shape[0], 250)):
        block = scanpy.AnnData(sp.csr_matrix(counts[start:stop].ceil(), dtype=np.int64))
        block_targets = np.ceil(target_counts[start:stop]).astype(np.int64)
        scanpy.pp.downsample_counts(block, counts_per_cell=block_targets, random_state=seed + start)
        blocks.append(to_canonical_csr(block.X))
    return sp.vstack(blocks, format="csr")


@step("Downsampling ATAC")
def evaluate_downsampling(context: StepContext) -> pd.DataFrame:
    """Compare ATAC at each of `DOWNSAMPLING_FRACTIONS` with the full data.

    The table has one row per fraction and mode (`imputed` or `measured`).
    """
    require_counts(context, "atac", "Downsampling")
    params, kept_indices = context.params, quality.get_kept_indices(context)
    counts, peak_indices = (
        context.data["atac"].counts[kept_indices],
        quality.select_usable_features(context, "atac"),
    )
    cell_indices, evaluated_indices, rna_labels = (
        np.arange(len(kept_indices)),
        _sample_cell_indices(len(kept_indices)),
        scmoc.get_cluster_labels(context, scmoc.RNA),
    )
    averaging_by_mode = {
        "imputed": scmoc.build_imputation_matrix(context, scmoc.IMPUTED_ATAC),
        "measured": build_identity_averaging(len(kept_indices)),
    }
    feature_mask = quality.get_allowed_feature_mask(context, "atac").astype(np.float32)
    baselines: dict[str, tuple[Array, Array, sp.csc_array]] = {}
    records, total_counts = [], counts.sum(axis=1)
    for fraction in track_progress(DOWNSAMPLING_FRACTIONS):
        with suppress_progress():
            # Sampling from the previous draw has the same distribution, and halves the work.
            if fraction < 1:
                counts = downsample_counts(counts, fraction * total_counts, params.seed)
            scale_factors = compute_scale_factors(counts @ feature_mask)
            log_normalised = extract_csc(
                Counts.from_sparse(counts), cell_indices, peak_indices, scale_factors, log=True
            )
            for mode, averaging in averaging_by_mode.items():
                embedding = scmoc.postprocess_atac_components(
                    context, scmoc.reduce_atac_matrix(context, averaging, log_normalised)
                )
                knn_indices = find_nearest_neighbours(
                    embedding, max(params.graph_k, _EVALUATED_NEIGHBOUR_COUNT + 1)
                ).indices
                graph = build_snn_graph(knn_indices[:, : params.graph_k], params.min_overlap)
                cluster_labels = cluster_cells(
                    graph, knn_indices, params.atac_resolution, params.seed
                )
                values, knn_indices = (
                    averaging[evaluated_indices].tocsc() @ log_normalised,
                    knn_indices[evaluated_indices, 1 : _EVALUATED_NEIGHBOUR_COUNT + 1],
                )
                full_labels, full_knn_indices, full_values = baselines.setdefault(
                    mode, (cluster_labels, knn_indices, values)
                )
                shared_counts = (knn_indices[:, :, None] == full_knn_indices[:, None]).sum(
                    axis=(1, 2)
                )
                records.append(
                    {
                        "fraction": fraction,
                        "atac": mode,
                        "silhouette": metrics.compute_silhouette(embedding, cluster_labels),
                        "ari_with_rna": metrics.compute_adjusted_rand_index(
                            cluster_labels, rna_labels
                        ),
                        "ari_with_full": metrics.compute_adjusted_rand_index(
                            cluster_labels, full_labels
                        ),
                        "neighbour_jaccard": np.mean(
                            shared_counts / (2 * knn_indices.shape[1] - shared_counts)
                        ),
                        "rmse": np.sqrt((values - full_values).power(2).mean()),
                    }
                )
    return pd.DataFrame(records)
