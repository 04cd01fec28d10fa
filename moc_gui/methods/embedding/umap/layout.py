"""UMAP layouts: graph construction and initialisation around umap-learn's optimiser."""

import numpy as np

from moc_gui.data import Array, Points
from moc_gui.methods.embedding.umap.fuzzy_graph import build_fuzzy_graph
from moc_gui.methods.embedding.umap.landmark_sampling import (
    propagate_landmark_positions,
    sample_layout_landmarks,
)
from moc_gui.methods.embedding.umap.optimiser import load_umap_module
from moc_gui.methods.neighbours.imputation import build_averaging_matrix
from moc_gui.methods.neighbours.knn import Neighbours, find_nearest_neighbours
from moc_gui.runtime.progress import progress_range, suppress_progress

BYTES_PER_NEIGHBOUR = 50
"""Peak memory of a layout per kNN entry, measured on a million cells."""
_MIN_CELLS = 10
MAX_SINGLE_STAGE_CELLS = 40_000
"""Above this, it is faster to lay out landmarks first."""
_EPOCHS, _REFINING_EPOCHS = 200, 50
_INITIAL_SD, _INITIAL_LIMIT = 5, 12
"""With a smaller SD, groups fragment as they expand through each other. Outliers stay at their
initial positions, so clipping keeps them within the plot."""
_EXPANSION_FACTOR = 1.3
"""Groups expand when the other cells join the landmarks, and would otherwise touch."""
_SMOOTHING_STEPS = 30
"""Many more steps would collapse connected groups onto one point."""
_JITTER_SD = 0.02
"""Cells with identical coordinates would not repel each other."""
_GRAPH_TIME_FRACTION = 0.1
"""Approximate fraction of a layout's run time spent on the graph, for progress reporting."""


def compute_umap_layout(
    embedding: Points, neighbours: Neighbours, initial: Points, min_dist: float, seed: int
) -> Points:
    """Compute a two-dimensional UMAP layout.

    On large data, landmarks are laid out first. The other cells are initialised at nearby
    landmarks, so the full graph needs only a quarter of the epochs.

    Parameters
    ----------
    embedding : (n_cells, n_components)
        Cell coordinates.
    neighbours
        Nearest neighbours in `embedding`.
    initial : (n_cells, 2)
        Initial positions. Using the preview keeps layouts comparable between parameter values.
    min_dist
        UMAP's minimum distance. Higher values pack neighbours more loosely.
    seed
        Random seed. Equal seeds give identical layouts.

    Returns
    -------
    (n_cells, 2)
        Positions, or `initial` itself if it is all zero or has fewer than `_MIN_CELLS` rows.

    References
    ----------
    McInnes et al. (2018), doi:10.48550/arXiv.1802.03426
    """
    if len(initial) < _MIN_CELLS or not initial.any():
        return initial
    standardised = (initial - initial.mean(axis=0)) / initial.std(axis=0).clip(1e-12)
    positions = (_INITIAL_SD * standardised).clip(-_INITIAL_LIMIT, _INITIAL_LIMIT)
    if len(positions) <= MAX_SINGLE_STAGE_CELLS:
        return _optimise_layout(positions, neighbours, min_dist, seed)
    landmarks = sample_layout_landmarks(neighbours.indices, np.random.default_rng(seed))
    landmark_cost, refinement_cost = _EPOCHS * len(landmarks), _REFINING_EPOCHS * len(positions)
    with progress_range(0, stage_boundary := landmark_cost / (landmark_cost + refinement_cost)):
        with suppress_progress():
            landmark_knn = find_nearest_neighbours(
                embedding[landmarks], neighbours.indices.shape[1]
            )
        positions[landmarks] = _optimise_layout(
            _smooth_positions(positions[landmarks], landmark_knn), landmark_knn, min_dist, seed
        )
    with progress_range(stage_boundary, 1):
        positions = _EXPANSION_FACTOR * propagate_landmark_positions(
            positions, landmarks, neighbours.indices
        )
        return _optimise_layout(positions, neighbours, min_dist, seed, is_refining=True)


def get_first_two_components(embedding: Array) -> Array:
    """Return the first two columns, zero-padded, as a preview until the UMAP is ready."""
    return np.pad(embedding[:, :2], ((0, 0), (0, max(0, 2 - embedding.shape[1])))).astype(
        np.float32
    )


def _smooth_positions(positions: Points, neighbours: Neighbours) -> Points:
    """Contract each group towards its centre by Laplacian smoothing over `neighbours`.

    An elongated group would be cut in two where another group crosses it.
    """
    averaging = build_averaging_matrix(neighbours.indices)
    for _ in range(_SMOOTHING_STEPS):
        positions = averaging @ positions
    return positions


def _optimise_layout(
    initial: Points,
    neighbours: Neighbours,
    min_dist: float,
    seed: int,
    *,
    is_refining: bool = False,
) -> Points:
    epochs = _REFINING_EPOCHS if is_refining else _EPOCHS
    with progress_range(0, _GRAPH_TIME_FRACTION):
        # Weaker edges would never be sampled.
        graph = build_fuzzy_graph(neighbours, min_weight=1 / epochs)
    random_state = np.random.RandomState(seed)
    positions = np.ascontiguousarray(
        initial + random_state.normal(0, _JITTER_SD, initial.shape), np.float32
    )
    a, b = fit_similarity_curve(min_dist)
    with progress_range(_GRAPH_TIME_FRACTION, 1):
        return load_umap_module("layouts").optimize_layout_euclidean(
            head_embedding=positions,
            tail_embedding=positions,
            head=None,
            tail=None,
            n_epochs=epochs,
            n_vertices=len(positions),
            epochs_per_sample=np.reciprocal(graph.data, dtype=np.float64),
            a=a,
            b=b,
            rng_state=random_state.randint(2**31, size=3, dtype=np.int64),
            csr_indptr=graph.indptr,
            csr_indices=graph.indices,
            csr_data=graph.data,
            optimizer="adam",
            good_initialization=is_refining,
            random_state=random_state,
        )


def fit_similarity_curve(min_dist: float) -> tuple[float, float]:
    """Fit UMAP's a and b, so that 1 / (1 + a·d^2b) approximates min(1, exp(`min_dist` − d)).

    These few Gauss-Newton steps take less time than importing SciPy's `curve_fit`.
    """
    distances = np.linspace(0, 3, 300)[1:]
    target = np.exp(-(distances - min_dist).clip(0))
    design = np.column_stack([np.ones_like(distances), 2 * np.log(distances)])
    log_a_and_b = np.array([0.0, 1.0])
    for _ in range(20):
        curve = 1 / (1 + np.exp(design @ log_a_and_b))
        jacobian = design * (curve * (curve - 1))[:, None]
        log_a_and_b += np.linalg.lstsq(jacobian, target - curve)[0]
    return float(np.exp(log_a_and_b[0])), float(log_a_and_b[1])
