"""Detection and correction of batch effects between samples that contain the same cell types."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from moc_gui.data import Groups, Indices, Points
from moc_gui.methods.embedding.harmony import run_harmony
from moc_gui.methods.linalg.norms import compute_row_norms, normalise_rows
from moc_gui.methods.neighbours.graph import MAX_EXACT_CELLS, find_graph_neighbours

_MIN_CELLS = 200
"""With fewer cells, Harmony's soft clusters span several cell types, and differences in composition
are mistaken for batch offsets."""
_MIN_SEGREGATION = 0.1
"""Replicates of one library score about 0.01, and donors or conditions 0.15 to 0.9."""
_GLOBAL_SIGMA = 0.2
"""Twice Harmony's default, so that its soft clusters span distant samples."""
_LOCAL_THETA = 0.5
"""Harmony's default of 2 merges a sample-specific cell type with the nearest other type."""
_MIN_SHARED_STRUCTURE = 0.2
"""Samples that are one cluster each score 0, and identical samples without noise 1."""


def should_align_samples(
    embedding: Points, samples: Groups, find_clusters: Callable[[Indices], Groups]
) -> bool:
    """Return whether cells segregate by sample although the samples have the same populations.

    The size of the batch effect is irrelevant. Sorted cells and cell lines have one population
    each, and different tissues vary along different directions.

    Parameters
    ----------
    embedding : (n_cells, n_components)
        Cell coordinates, in random order.
    samples : (n_cells,)
        Sample codes.
    find_clusters
        Returns the default clusters of the cells with the given indices.
    """
    embedding, samples = embedding[:MAX_EXACT_CELLS], samples[:MAX_EXACT_CELLS]
    if len(samples) < _MIN_CELLS or np.ptp(samples) == 0:
        return False
    knn_indices = find_graph_neighbours(normalise_rows(embedding)).indices
    if _compute_segregation(knn_indices, samples) < _MIN_SEGREGATION:
        return False
    residuals = embedding - _broadcast_sample_means(embedding, samples)
    clusters = find_clusters(np.arange(len(samples)))
    return _compute_shared_structure(residuals, samples, clusters) >= _MIN_SHARED_STRUCTURE


def _compute_shared_structure(residuals: Points, samples: Groups, clusters: Groups) -> float:
    """Measure how far the samples' clusters differ along the same directions, from 0 to 1.

    This is the mean inner product of one sample's between-cluster covariance with the pooled one of
    the other samples, relative to the norms of their total covariances: an RV coefficient.
    """
    populations = _broadcast_sample_means(residuals, samples * (clusters.max() + 1) + clusters)
    codes, sizes = np.unique(samples, return_counts=True)
    between, total = (
        np.array([(values[samples == code].T @ values[samples == code]).ravel() for code in codes])
        for values in (populations, residuals)
    )
    products = (between * (between.sum(axis=0) - between)).sum(axis=1)
    norms = (compute_row_norms(total) * compute_row_norms(total.sum(axis=0) - total)).ravel()
    return float(np.average(products / norms.clip(1e-12), weights=sizes))


def align_samples(embedding: Points, samples: Groups) -> Points:
    """Translate each sample as a whole, then apply a weak Harmony correction.

    A translation cannot merge two cell types of a sample. It is the sample's mean correction in a
    strong Harmony run, which, unlike the sample's centroid, is independent of its composition.

    Parameters
    ----------
    embedding : (n_cells, n_components)
        Cell coordinates.
    samples : (n_cells,)
        Sample codes.

    Returns
    -------
    (n_cells, n_components)
        Aligned coordinates, with the row norms of `embedding`.
    """
    unit_rows = normalise_rows(embedding)
    corrections = run_harmony(unit_rows, samples, seed=0, sigma=_GLOBAL_SIGMA) - unit_rows
    shifted = normalise_rows(unit_rows + _broadcast_sample_means(corrections, samples))
    corrected = run_harmony(shifted, samples, seed=0, theta=_LOCAL_THETA)
    return normalise_rows(corrected) * compute_row_norms(embedding)


def _broadcast_sample_means(values: Points, samples: Groups) -> Points:
    """Replace each row of `values` by the mean of its sample."""
    return pd.DataFrame(values).groupby(samples).transform("mean").to_numpy(np.float32)


def _compute_segregation(knn_indices: Groups, samples: Groups) -> float:
    """Compute the same-sample neighbour fraction, scaled from 0 (chance) to 1 (no mixing)."""
    observed = np.mean(samples[knn_indices[:, 1:]] == samples[:, None])
    expected = np.mean(np.bincount(samples)[samples] - 1) / (len(samples) - 1)
    return float((observed - expected) / (1 - expected))
