"""Doublet scores of the cells that pass quality control."""

from dataclasses import replace

import numpy as np

from moc_gui.analysis import hashtags, quality
from moc_gui.analysis.clusters import scmoc
from moc_gui.analysis.loading import require_counts
from moc_gui.data import Mask, Values
from moc_gui.engine.results import result
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.linalg.normalised import NormalisedCounts
from moc_gui.methods.qc.doublets import DOUBLET_THRESHOLD, compute_doublet_scores

_MAX_GENES = 2000
_MIN_CELLS = 50
"""With fewer cells, each cell's neighbourhood covers most of the dataset."""


@result("doublet_score")
@step("Scoring doublets")
def get_doublet_scores(context: StepContext) -> Values:
    """Score each kept cell. Other cells get NaN, as do all if fewer than `_MIN_CELLS` are kept."""
    require_counts(context, "rna", "Scoring doublets")
    rows, scores = quality.get_kept_indices(context), np.full(len(context.cells), np.nan)
    if len(rows) >= _MIN_CELLS:
        genes = np.sort(scmoc.find_variable_genes(context)[:_MAX_GENES])
        counts = NormalisedCounts(context.data["rna"].counts, rows, genes)
        total_counts, samples = (
            quality.get_total_counts(context, "rna")[rows],
            quality.get_samples(context).codes[rows],
        )
        scores[rows] = compute_doublet_scores(counts, total_counts, samples, context.params.seed)
    return Values(scores)


def flag_likely_doublets(context: StepContext) -> Mask:
    """Flag the cells whose doublet score reaches `DOUBLET_THRESHOLD`, or that have two hashtags."""
    is_doublet = get_doublet_scores(context).values >= DOUBLET_THRESHOLD
    if hashtags.has_hashtags(context):
        has_two_tags = hashtags.get_hashtag_calls(context).isin({hashtags.DOUBLET_NAME})
        is_doublet |= has_two_tags & quality.get_kept_mask(context)
    return is_doublet


def find_doublets_to_drop(context: StepContext) -> Mask:
    """Flag the likely doublets that are not yet dropped.

    Scores are computed with the dropped cells restored. Otherwise each repetition would flag the
    next-highest-scoring cells.
    """
    dropped = context.config.dropped
    is_doublet = flag_likely_doublets(context.fork(config=replace(context.config, dropped=None)))
    return is_doublet if dropped is None else is_doublet & ~dropped.mask
