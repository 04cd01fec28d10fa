"""Motif enrichment in peaks, after Signac's FindMotifs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from moc_gui.data import Array, Motif
from moc_gui.methods.differential.enrichment import (
    compute_over_representation,
    sort_by_significance,
)
from moc_gui.methods.genome.motif_scan import MotifScan
from moc_gui.runtime.errors import InputError

_MAX_BACKGROUND_SIZE = 40_000
_GC_BIN_COUNT = 10


def sample_gc_matched_background(query_gc: Array, pool_gc: Array, seed: int) -> Array:
    """Sample as many indices of `pool_gc` as possible with the GC distribution of `query_gc`.

    The sample is stratified by the query's deciles, and has at most `_MAX_BACKGROUND_SIZE` indices.
    """
    edges = np.unique(np.quantile(query_gc, np.linspace(0, 1, _GC_BIN_COUNT + 1)[1:-1]))
    query_counts = np.bincount(np.searchsorted(edges, query_gc), minlength=len(edges) + 1)
    order = np.random.default_rng(seed).permutation(len(pool_gc))
    order = order[
        np.abs(pool_gc[order].clip(query_gc.min(), query_gc.max()) - pool_gc[order]) <= 0.02
    ]
    bins = [
        order[np.searchsorted(edges, pool_gc[order]) == index] for index in range(len(query_counts))
    ]
    multiple = min(
        len(candidates) / int(count)
        for candidates, count in zip(bins, query_counts, strict=True)
        if count
    )
    multiple = min(max(multiple, 1), _MAX_BACKGROUND_SIZE / len(query_gc))
    return np.concatenate(
        [
            candidates[: int(multiple * count)]
            for candidates, count in zip(bins, query_counts, strict=True)
        ]
    )


def compute_motif_enrichment(
    query: MotifScan, pool: MotifScan, motifs: Sequence[Motif], seed: int
) -> pd.DataFrame:
    """Test each motif for over-representation in `query`, by the hypergeometric test.

    Parameters
    ----------
    query, pool
        Scans for the same motifs. A GC-matched background is sampled from `pool`.
    motifs
        The scanned motifs, in the same order.
    seed
        Seed for sampling the background.

    Returns
    -------
    DataFrame
        One row per motif, most significant first: `id`, `name`, `fold_enrichment`, `p`,
        `p_adjusted`, and the fractions of query and background sequences with a match, as
        `share_in` and `share_out`.

    References
    ----------
    Stuart et al. (2021), Single-cell chromatin state analysis with Signac.
    doi:10.1038/s41592-021-01282-5
    """
    background = pool.select_sequences(
        sample_gc_matched_background(query.gc_fraction, pool.gc_fraction, seed)
    )
    n_query, n_background = len(query.gc_fraction), len(background.gc_fraction)
    if not n_background:
        raise InputError("No background sequence matches the GC content of the query sequences.")
    hits, background_hits = query.matches.sum(axis=1), background.matches.sum(axis=1)
    names = pd.DataFrame([(motif.id, motif.name) for motif in motifs], columns=["id", "name"])
    tests = compute_over_representation(
        hits, n_query, hits + background_hits, n_query + n_background
    )
    return sort_by_significance(
        names.join(tests).assign(share_in=hits / n_query, share_out=background_hits / n_background)
    )
