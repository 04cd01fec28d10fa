"""The RNA embedding: principal components, shrunk by their noise variance."""

import numpy as np

from moc_gui.data import Array
from moc_gui.methods.embedding.modality_weights import (
    MIN_CELLS_PER_COMPONENT,
    STRUCTURE_SNR,
    ModalityEmbedding,
    flag_depth_components,
)
from moc_gui.methods.embedding.pca import compute_scaled_eigenpairs
from moc_gui.methods.linalg.landmarks import select_landmarks
from moc_gui.methods.linalg.normalised import DEFAULT_TARGET_SUM, NormalisedCounts

MAX_GENES = 3000
"""Further variable genes would add more noise than signal."""
_MAX_COMPONENTS = 50
_MAX_PASSES = 12
"""Enough for every well-separated component. The others get almost no weight."""
_MIN_LANDMARKS = 150_000
"""Rare cell types are detected by these components, and get none if too few cells are sampled."""


def choose_target_sum(total_counts: Array) -> float:
    """Choose the total to scale each cell to before log1p: about that of a low-depth cell.

    If a single count is scaled far above 1, log1p is strongly non-linear, and separates the
    low-depth cells of a type from the high-depth ones.
    """
    return min(float(np.median(total_counts)) / 3, DEFAULT_TARGET_SUM)


def compute_rna_embedding(log_counts: NormalisedCounts, total_counts: Array) -> ModalityEmbedding:
    """Compute principal components, each shrunk to its variance in excess of the last one's.

    The last eigenvalue estimates the noise variance, as in probabilistic PCA. So 40 cell types keep
    40 components, while 4 types are not obscured by 46 noise components.

    Parameters
    ----------
    log_counts : (n_cells, n_variable_genes)
        Log-normalised counts.
    total_counts : (n_cells,)
        Counts per cell. Weak components that correlate with their logarithm are set to zero.

    Returns
    -------
    ModalityEmbedding
        At most 49 components, in descending order of eigenvalue.

    References
    ----------
    Tipping and Bishop (1999), Probabilistic principal component analysis,
    doi:10.1111/1467-9868.00196
    """
    n_cells, n_genes = log_counts.shape
    n_components = max(2, min(_MAX_COMPONENTS, n_cells // MIN_CELLS_PER_COMPONENT, n_genes))
    landmarks = select_landmarks(log_counts, _MIN_LANDMARKS)
    variances, vectors = compute_scaled_eigenpairs(
        log_counts, landmarks, n_components, seed=0, max_passes=_MAX_PASSES
    )
    noise = max(variances[-1], 1e-12)
    signal = (variances[:-1] - noise).clip(0)
    signal[
        flag_depth_components(vectors[:, :-1], total_counts) & (signal < STRUCTURE_SNR * noise)
    ] = 0
    embedding = ModalityEmbedding(
        (vectors[:, :-1] * np.sqrt(signal)).astype(np.float32), signal / noise
    )
    components = embedding.informative_components
    return ModalityEmbedding(
        np.ascontiguousarray(embedding.coordinates[:, components]), embedding.snr[components]
    )
