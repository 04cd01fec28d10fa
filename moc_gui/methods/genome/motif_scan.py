"""Position weight matrix (PWM) scanning of DNA sequences.

The kernel filters `BYTE_LANES` motif strands at once. It looks up four bases at a time in a table
of deficits from the best score, rounded down to one byte, so that no match is missed. The few
positions that pass are then scored exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from moc_gui.data import Array, Indices, Motif
from moc_gui.methods.linalg.simd import (
    BYTE_LANES,
    add_saturating_bytes,
    allocate_aligned_zeros,
    flag_unsaturated_bytes,
    load_vector,
)
from moc_gui.runtime.parallel import inner_kernel, parallel_map, split_by_weight
from moc_gui.runtime.progress import report_progress, suppress_progress

MATCH_P_VALUE = 5e-5
_PSEUDOCOUNT = 0.2
_SCORE_UNITS_PER_BIT = 100
_BASES_PER_TASK = 500_000
_UNKNOWN_BASE = 4
_BASE_CODES = np.full(128, _UNKNOWN_BASE, np.uint8)
_BASE_CODES[list(b"ACGTacgt")] = [0, 1, 2, 3] * 2
_KMER_LENGTH = 4
_KMER_COUNT = (_UNKNOWN_BASE + 1) ** _KMER_LENGTH


@dataclass(frozen=True)
class MotifScan:
    matches: Array
    """(n_motifs, n_sequences) bool: whether the motif matches on either strand."""
    gc_fraction: Array
    """(n_sequences,) fraction of G and C among the known bases; NaN for an empty sequence."""

    def select_sequences(self, sequences: Array) -> Self:
        return type(self)(self.matches[:, sequences], self.gc_fraction[sequences])


def compute_pwm(motif: Motif) -> Array:
    """Return (n_positions, 4) integer log-odds against uniform bases, in hundredths of a bit."""
    counts = motif.counts + _PSEUDOCOUNT
    bits = np.log2(4 * counts / counts.sum(axis=1, keepdims=True))
    return np.rint(_SCORE_UNITS_PER_BIT * bits).astype(np.int64)


def compute_score_threshold(pwm: Array) -> int:
    """Return the lowest score that uniform bases reach with probability ≤ `MATCH_P_VALUE`.

    The null distribution is exact, by convolution over the positions (Staden 1989). For a motif
    too short to reach that probability, the threshold exceeds its highest score.
    """
    minima, probabilities = pwm.min(axis=1), np.ones(1)
    for offsets in pwm - minima[:, None]:
        previous, probabilities = probabilities / 4, np.zeros(len(probabilities) + offsets.max())
        for offset in offsets:
            probabilities[offset : offset + len(previous)] += previous
    tail_probabilities = probabilities[::-1].cumsum()
    return int(minima.sum() + np.count_nonzero(tail_probabilities > MATCH_P_VALUE))


def scan_sequences(sequences: Sequence[str], motifs: Sequence[Motif]) -> MotifScan:
    """Find the sequences in which each motif matches, on either strand, at `MATCH_P_VALUE`.

    Parameters
    ----------
    sequences
        DNA in any letter case. No match spans a letter other than A, C, G or T.
    motifs
        Count matrices, each (n_positions, 4).

    Returns
    -------
    MotifScan
        The matches, and each sequence's GC fraction.
    """
    lengths = np.array([len(sequence) for sequence in sequences], np.int64)
    motif_lengths = np.array([len(motif.counts) for motif in motifs])
    # A block costs as much as its longest motif, so motifs of similar length share one.
    order, block_size = np.argsort(motif_lengths, kind="stable"), BYTE_LANES // 2
    block_motifs = [order[start : start + block_size] for start in range(0, len(order), block_size)]
    with suppress_progress():
        blocks = parallel_map(
            lambda indices: _build_block([motifs[i] for i in indices]), block_motifs
        )
    scan = MotifScan(np.zeros((len(motifs), len(sequences)), bool), np.zeros(len(sequences)))

    def scan_span(span: slice) -> None:
        bases = _encode_bases(sequences[span], padding=motif_lengths.max() + 2 * _KMER_LENGTH)
        starts = np.r_[0, np.cumsum(lengths[span] + 1)]
        scan.gc_fraction[span] = _compute_gc_fraction(bases, starts)
        kmers, lane_bits = _encode_kmers(bases), np.empty(len(starts) - 1, np.int64)
        for indices, block in zip(block_motifs, blocks, strict=True):
            report_progress()
            _match_block(bases, kmers, starts, *block, lane_bits)
            # Lanes 2i and 2i + 1 are the two strands of the block's motif i.
            scan.matches[indices, span] = lane_bits >> 2 * np.arange(len(indices))[:, None] & 0b11

    parallel_map(scan_span, split_by_weight(lengths, _BASES_PER_TASK))
    scan.gc_fraction[lengths == 0] = np.nan
    return scan


def _encode_bases(sequences: Sequence[str], padding: int) -> Array:
    """Concatenate as codes 0 to 4. An N follows each sequence, so that no match spans two."""
    text = "N".join(sequences) + "N" * (1 + padding)
    return _BASE_CODES[np.frombuffer(text.encode("ascii", "replace"), np.uint8)]


def _compute_gc_fraction(bases: Array, starts: Indices) -> Array:
    gc_counts, known_counts = (
        np.diff(np.r_[0, np.cumsum(mask)][starts])
        for mask in ((bases == 1) | (bases == 2), bases != _UNKNOWN_BASE)
    )
    return gc_counts / np.maximum(1, known_counts)


def _encode_kmers(bases: Array) -> Array:
    """Return the index of the k-mer that starts at each base."""
    windows = np.lib.stride_tricks.sliding_window_view(bases.astype(np.uint16), _KMER_LENGTH)
    return reduce(lambda kmers, next_bases: (_UNKNOWN_BASE + 1) * kmers + next_bases, windows.T)


def _build_block(motifs: Sequence[Motif]) -> tuple[Array, Array]:
    """Return the deficits of each strand, in units of the largest total that still matches.

    The filter's table has `_KMER_COUNT` rows of bytes for each chunk of positions, in 254ths. The
    exact deficits have the shape (`BYTE_LANES`, n_positions, 5).
    """
    chunk_count = -(-max(len(motif.counts) for motif in motifs) // _KMER_LENGTH)
    # Positions beyond a motif's end have no deficit for any base, the unknown one included.
    deficits = np.zeros((BYTE_LANES, chunk_count * _KMER_LENGTH, _UNKNOWN_BASE + 1))
    deficits[2 * len(motifs) :] = np.inf
    for index, pwm in enumerate(map(compute_pwm, motifs)):
        best_scores = pwm.max(axis=1, keepdims=True)
        # Half a unit keeps an integer total on its side of the limit, despite rounding errors.
        limit = best_scores.sum() - compute_score_threshold(pwm) + 0.5
        forward = (best_scores - pwm) / limit if limit > 0 else np.full(pwm.shape, np.inf)
        strands = deficits[2 * index : 2 * index + 2, : len(pwm)]
        strands[..., :_UNKNOWN_BASE] = forward, forward[::-1, ::-1]
        strands[..., _UNKNOWN_BASE] = np.inf
    chunks = deficits.reshape(BYTE_LANES, chunk_count, _KMER_LENGTH, -1)
    kmer_bases = np.indices((_UNKNOWN_BASE + 1,) * _KMER_LENGTH).reshape(_KMER_LENGTH, -1)
    kmer_deficits = sum(chunks[:, :, offset, bases] for offset, bases in enumerate(kmer_bases))
    table = allocate_aligned_zeros(chunk_count * _KMER_COUNT)
    table.view(np.uint8)[:] = (254 * np.reshape(kmer_deficits, (BYTE_LANES, -1)).T).clip(0, 255)
    return table, deficits


@inner_kernel
def _match_block(
    bases: Array, kmers: Array, starts: Indices, table: Array, deficits: Array, lane_bits: Array
) -> None:
    """Set bit i of `lane_bits[s]` if strand i matches anywhere in sequence s."""
    for sequence in range(len(lane_bits)):
        bits = 0
        for position in range(starts[sequence], starts[sequence + 1]):
            # Unsigned indices spare numba's test for negative ones.
            total = load_vector(table, kmers[np.uint64(position)], 0)
            for chunk in range(1, len(table) // _KMER_COUNT):
                row = chunk * _KMER_COUNT + kmers[np.uint64(position + chunk * _KMER_LENGTH)]
                total = add_saturating_bytes(total, load_vector(table, row, 0))
            candidates = flag_unsaturated_bytes(total) & ~bits
            while candidates:
                lane, deficit = trailing_zeros(candidates), 0.0
                candidates &= candidates - 1
                for offset in range(deficits.shape[1]):
                    deficit += deficits[lane, offset, bases[position + offset]]
                bits |= np.int64(deficit <= 1) << lane
        lane_bits[sequence] = bits
