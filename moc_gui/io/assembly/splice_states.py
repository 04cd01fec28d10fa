"""Summation of the separate spliced and unspliced matrices that kb and velocyto write."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from moc_gui.io.assembly.deduplication import MatrixCandidate
from moc_gui.io.formats.layers import SPLICE_STATE_PATTERN
from moc_gui.io.formats.matrix_validation import sum_matrices


def sum_splice_states(candidates: list[MatrixCandidate]) -> list[MatrixCandidate]:
    """Replace each group of splice-state matrices in `candidates` by its sum.

    A group has file names that differ only by the splice state, and identical cells and genes.
    """
    groups = defaultdict(list)
    for candidate in candidates:
        if candidate.file == candidate.table.path and SPLICE_STATE_PATTERN.search(
            candidate.file.name
        ):
            base_name = SPLICE_STATE_PATTERN.sub("", candidate.file.name)
            groups[
                candidate.modality, candidate.input_path, candidate.file.parent, base_name
            ].append(candidate)
    for first, *others in groups.values():
        if others and all(_has_same_axes(first, other) for other in others):
            total = _sum_candidates(first, others)
            candidates = [
                total if candidate is first else candidate
                for candidate in candidates
                if candidate not in others
            ]
    return candidates


def _has_same_axes(first: MatrixCandidate, second: MatrixCandidate) -> bool:
    return np.array_equal(first.table.barcodes, second.table.barcodes) and np.array_equal(
        first.table.features.names, second.table.features.names
    )


def _sum_candidates(first: MatrixCandidate, others: list[MatrixCandidate]) -> MatrixCandidate:
    summed_files = tuple(candidate.file for candidate in (first, *others))
    counts = sum_matrices([candidate.table.counts for candidate in (first, *others)])
    table = replace(first.table, counts=counts, original=None).with_note(
        f"Summed the splice states in {', '.join(path.name for path in summed_files)}."
    )
    return replace(first, table=table, summed_files=summed_files)
