"""Evaluation of imputation, and of the choice of k, on held-out ATAC peaks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from moc_gui.analysis import quality
from moc_gui.analysis.clusters import joint, scmoc
from moc_gui.data import Indices, Modality, Points
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering.scmoc.held_out import HeldOutScore, score_held_out_prediction
from moc_gui.methods.linalg.normalised import NormalisedCounts, split_feature_batches
from moc_gui.runtime.parallel import parallel_map, split_range

MAX_K = 200
NEAR_BEST_FRACTION = 0.95
"""A k with this fraction of the best score counts as optimal, and a smaller k smooths less."""

_MIN_Z = 4.0
_SIGNIFICANCE_TEST_K = 50
"""Fixed in advance: testing the best of 200 values of k would inflate false positives."""
_MIN_GAIN_RATIO = 1.1
_PREDICTED_CELL_RANGE = 300, 3000
_TARGET_NONZERO_COUNT = 1_000_000
"""Non-zero entries to predict, so that deeper data needs fewer cells."""


@step("Predicting held-out ATAC from {modality} neighbours")
def score_held_out_peaks(context: StepContext, modality: Modality, max_k: int) -> HeldOutScore:
    """Score the prediction of the second half of the peaks from 1 to `max_k` neighbours.

    Neighbours are found in RNA or, if `modality` is "atac", in the first half of the peaks.
    """
    kept_indices, peak_indices = (
        quality.get_kept_indices(context),
        scmoc.split_scmoc_peaks(context)[1],
    )
    counts = context.data["atac"].counts
    # For large data, an evenly spaced subset of the held-out peaks is equally informative.
    peak_indices = peak_indices[
        :: 2 * len(split_feature_batches(counts, peak_indices, len(kept_indices))) - 1
    ]
    binary_counts = NormalisedCounts(counts, kept_indices, peak_indices, binary=True).to_csr()
    n_cells = np.clip(
        _TARGET_NONZERO_COUNT * len(kept_indices) // max(1, binary_counts.nnz),
        *_PREDICTED_CELL_RANGE,
    )
    query_indices = np.random.default_rng(context.params.seed).permutation(len(kept_indices))[
        :n_cells
    ]
    if modality == "atac":
        embedding = scmoc.get_embedding(context, scmoc.EmbeddingSpace("atac", first_half_only=True))
    elif context.params.method == "joint":
        embedding = joint.compute_embedding(context, joint.JointSpace((("rna", 1.0),)))
    else:
        embedding = scmoc.get_embedding(context, scmoc.RNA)
    knn_indices = _find_exact_neighbours(
        embedding, query_indices, min(max_k, len(kept_indices) - 1)
    )
    sample_codes = quality.get_samples(context).codes[kept_indices]
    return score_held_out_prediction(
        binary_counts, query_indices, knn_indices, sample_codes, context.params.seed
    )


def _find_exact_neighbours(embedding: Points, query_indices: Indices, n_neighbours: int) -> Indices:
    """Find each query cell's neighbours, excluding itself. Brute force is fastest for few cells."""
    squared_norms = (embedding**2).sum(axis=1)

    def search_chunk(span: tuple[int, int]) -> Indices:
        chunk_indices = query_indices[slice(*span)]
        distances = squared_norms - 2 * embedding[chunk_indices] @ embedding.T
        distances[np.arange(len(chunk_indices)), chunk_indices] = np.inf
        knn_indices = np.argpartition(distances, n_neighbours - 1, axis=1)[:, :n_neighbours]
        order = np.take_along_axis(distances, knn_indices, axis=1).argsort(axis=1, kind="stable")
        return np.take_along_axis(knn_indices, order, axis=1)

    return np.vstack(
        parallel_map(
            search_chunk, split_range(len(query_indices), min(100, 10_000_000 // len(embedding)))
        )
    )


def is_above_chance(prediction: HeldOutScore) -> bool:
    """Return whether the correlation at `_SIGNIFICANCE_TEST_K` exceeds `_MIN_Z` standard errors."""
    index = min(_SIGNIFICANCE_TEST_K, len(prediction.correlation)) - 1
    return bool(prediction.correlation[index] > _MIN_Z * prediction.standard_error[index])


def score_current_k(context: StepContext) -> float:
    """Return the held-out correlation at the current `k`.

    The score is 0 unless RNA neighbours predict above chance, so that noise has no best k.
    """
    prediction = score_held_out_peaks(context, "rna", max(MAX_K, context.params.k))
    return (
        float(prediction.correlation[: context.params.k][-1])
        if is_above_chance(prediction)
        else 0.0
    )


@dataclass(frozen=True)
class ImputationEvaluation:
    """Held-out ATAC prediction by RNA neighbours and by ATAC neighbours, as a function of k."""

    rna_prediction: HeldOutScore
    atac_prediction: HeldOutScore

    @classmethod
    def from_context(cls, context: StepContext) -> ImputationEvaluation:
        context.data["rna"], context.data["atac"]  # Raises an error that names a missing modality.
        return cls(
            score_held_out_peaks(context, "rna", MAX_K),
            score_held_out_peaks(context, "atac", MAX_K),
        )

    @property
    def best_k(self) -> int | None:
        """The smallest near-optimal k, or None if RNA neighbours do not predict above chance."""
        curve = self.rna_prediction.correlation
        is_near_best = curve >= NEAR_BEST_FRACTION * curve.max()
        return int(is_near_best.argmax()) + 1 if is_above_chance(self.rna_prediction) else None

    @property
    def has_peak(self) -> bool:
        """Whether the score falls again by the largest k. If not, the range limits `best_k`."""
        curve = self.rna_prediction.correlation
        return is_above_chance(self.rna_prediction) and bool(
            curve[-1] < NEAR_BEST_FRACTION * curve.max()
        )

    @property
    def conclusion(self) -> str:
        """A sentence for users that says whether imputation helps."""
        rna_score, atac_score = (
            self.rna_prediction.correlation.max(),
            self.atac_prediction.correlation.max(),
        )
        if not is_above_chance(self.rna_prediction):
            cause = (
                "ATAC's own neighbours do, so it holds something that RNA does not show. "
                "The barcodes may be mispaired."
                if is_above_chance(self.atac_prediction)
                else "Nor do ATAC's own neighbours."
            )
            return f"No: RNA neighbours predict held-out ATAC no better than chance. {cause}"
        score_text = f"r = {rna_score:.3f} against {atac_score:.3f}"
        if rna_score > _MIN_GAIN_RATIO * atac_score:
            return (
                f"Yes: RNA neighbours predict held-out ATAC better than its own do ({score_text})."
            )
        return (
            f"It is not needed: ATAC's own neighbours predict held-out ATAC as well ({score_text})."
        )

    def to_table(self) -> pd.DataFrame:
        columns = {"k": np.arange(len(self.rna_prediction.correlation)) + 1}
        for name, prediction in (
            ("rna_neighbours", self.rna_prediction),
            ("atac_neighbours", self.atac_prediction),
        ):
            columns |= {name: prediction.correlation, f"{name}_error": prediction.standard_error}
        return pd.DataFrame(columns)
