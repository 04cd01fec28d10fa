"""Repair of a matrix that an outer join made, with zeros for features that a sample never measured.

Biology leaves a few counts of most silent features, so exact zeros are seldom much more frequent
than counts of one to three. An outer join leaves exact zeros in many abundant features, and in the
same samples for all of them.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from moc_gui.data import Array, Groups, Mask, Modality
from moc_gui.data.intervals import merge_overlaps, parse_regions
from moc_gui.io.assembly.stacking import MIN_SHARED_FRACTION, remap_features
from moc_gui.io.features import Features
from moc_gui.io.formats.count_table import CountTable
from moc_gui.methods.linalg.groups import build_indicator_matrix
from moc_gui.methods.linalg.sums import compute_group_sums

_MIN_EXPECTED_COUNT = 20
"""A feature is abundant if the other samples' rate predicts this many counts."""
_MIN_FEATURES, _MIN_FEATURE_FRACTION = 15, 0.02
"""Fewer abundant features without counts are silent ones, such as those of the Y chromosome."""
_MIN_RENAMED_FEATURES = 10
_MAX_TRACE_COUNT, _MIN_ZERO_TO_TRACE_RATIO = 3, 4
_MAX_PATTERNS = 50


def repair_outer_join(table: CountTable, modality: Modality, samples: Groups) -> CountTable:
    """Reduce `table` to the features that all `samples` measured, as separate files would be.

    Overlapping peaks are merged first. A table that is not an outer join is returned unchanged.
    """
    sums = compute_group_sums(table.counts, samples, samples.max() + 1)
    if not len(patterns := _find_unmeasured_patterns(sums)):
        return table
    features, codes, notes = table.features, np.arange(len(table.features)), []
    if modality == "atac" and ((regions := parse_regions(features.names)).starts >= 0).all():
        names, codes = merge_overlaps(regions)
        features, sums = Features(names), (build_indicator_matrix(codes, len(names)) @ sums.T).T
        notes.append(f"Overlapping peaks were merged into {len(names):,}.")
    # The samples that lack the same features come from one original file.
    origins = np.where(patterns.any(axis=0), pd.factorize(pd.Series(map(bytes, patterns.T)))[0], -1)
    origin_sums = build_indicator_matrix(origins, origins.max() + 1) @ sums
    is_shared = (origin_sums[np.unique(origins[origins >= 0])] > 0).all(axis=0) | ~sums.any(axis=0)
    if (is_shared & sums.any(axis=0)).mean() < MIN_SHARED_FRACTION:
        return table
    feature_map = np.where(is_shared, is_shared.cumsum() - 1, -1)[codes]
    noun = "genes" if modality == "rna" else "peaks"
    return replace(
        table,
        counts=remap_features(table.counts, feature_map, int(is_shared.sum())),
        features=features.subset(is_shared),
        has_unmeasured_features=True,
    ).with_note(
        " ".join(
            [
                f"{table.path.name} joins samples that measured different {noun}.",
                *notes,
                f"Kept the {is_shared.sum():,} that all samples have; "
                f"left out {np.sum(~is_shared):,}.",
            ]
        )
    )


def _find_unmeasured_patterns(sums: Array) -> Mask:
    """Return (n_patterns, n_samples) sets of samples that lack many features of `sums` together."""
    depths, totals, is_zero = sums.sum(axis=1), sums.sum(axis=0), sums == 0
    zero_depths = depths @ is_zero
    is_surprising = totals * zero_depths > _MIN_EXPECTED_COUNT * (depths @ ~is_zero)
    frequencies = Counter(map(bytes, np.ascontiguousarray(is_zero.T[is_surprising])))
    patterns = []
    for key, frequency in frequencies.most_common(_MAX_PATTERNS):
        pattern = np.frombuffer(key, bool)
        observed = pattern @ sums
        expected = (totals - observed) * depths[pattern].sum() / depths[~pattern].sum()
        abundant_counts = observed[expected > _MIN_EXPECTED_COUNT]
        n_traces = np.sum((abundant_counts > 0) & (abundant_counts <= _MAX_TRACE_COUNT))
        # Renamed genes have one name in some samples, and another in the rest.
        is_renaming = min(frequency, frequencies[bytes(~pattern)]) >= _MIN_RENAMED_FEATURES
        n_zeros = np.sum(abundant_counts == 0)
        is_numerous = frequency >= _MIN_FEATURES and (
            n_zeros >= _MIN_FEATURE_FRACTION * len(abundant_counts)
        )
        if (is_renaming or is_numerous) and n_zeros >= _MIN_ZERO_TO_TRACE_RATIO * n_traces:
            patterns.append(pattern)
    return np.array(patterns)
