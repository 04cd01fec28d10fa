"""The motif scan against a literal NumPy scan and an enumerated null distribution."""

import io

import numpy as np
import pytest
from Bio.SeqIO.FastaIO import SimpleFastaParser
from pyjaspar import jaspardb

import moc_gui
from moc_gui.data import Motif
from moc_gui.io.references.sequences import read_motifs, read_sequences
from moc_gui.methods.genome import motif_scan
from moc_gui.methods.genome.motif_scan import (
    MATCH_P_VALUE,
    compute_pwm,
    compute_score_threshold,
    scan_sequences,
)
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.progress import progress_callback


def make_motif(rng, length):
    consensus = rng.integers(4, size=length)
    return Motif("id", "name", 20.0 * np.eye(4)[consensus] + rng.integers(0, 4, (length, 4)))


def get_consensus(motif):
    return "".join("ACGT"[base] for base in motif.counts.argmax(axis=1))


def draw_site(rng, motif):
    return "".join(rng.choice(list("ACGT"), p=counts / counts.sum()) for counts in motif.counts)


def reverse_complement(sequence):
    return sequence.upper().translate(str.maketrans("ACGT", "TGCA"))[::-1]


def compute_best_score(sequence, pwm):
    scores = np.c_[pwm, np.full(len(pwm), -np.inf)]
    strands = sequence.upper(), reverse_complement(sequence)
    bases = [["ACGT".find(base) for base in strand] for strand in strands]
    if len(sequence) < len(pwm):
        return -np.inf
    windows = np.lib.stride_tricks.sliding_window_view(np.array(bases), len(pwm), axis=1)
    return scores[np.arange(len(pwm)), windows].sum(axis=-1).max()


@pytest.mark.parametrize("length", [1, 6, 7, 8, 9, 10])
def test_threshold_matches_enumeration_of_all_sequences(length):
    pwm = compute_pwm(make_motif(np.random.default_rng(length), length))
    all_scores, threshold = sum(np.ix_(*pwm)), compute_score_threshold(pwm)
    assert np.mean(all_scores >= threshold) <= MATCH_P_VALUE < np.mean(all_scores >= threshold - 1)


@pytest.mark.parametrize("seed", range(3))
def test_scan_equals_literal_scan(seed, monkeypatch):
    monkeypatch.setattr(motif_scan, "_BASES_PER_TASK", 5000)
    rng = np.random.default_rng(seed)
    motifs = [make_motif(rng, length) for length in rng.permutation([*range(5, 23), 33])]
    letters = list("ACGTacgt" * 5 + "NRé")
    sequences = ["".join(rng.choice(letters, rng.integers(400))) for _ in range(100)]
    # Sites drawn from each motif's own base frequencies score on both sides of its threshold.
    sequences += [draw_site(rng, motif) for motif in motifs for _ in range(5)]
    expected = [
        [compute_best_score(sequence, pwm) >= threshold for sequence in sequences]
        for pwm in map(compute_pwm, motifs)
        for threshold in [compute_score_threshold(pwm)]
    ]
    assert 30 < np.sum(expected) < np.size(expected) / 4
    np.testing.assert_array_equal(scan_sequences(sequences, motifs).matches, expected)


def test_matches_cover_both_strands_and_never_span_sequences():
    rng = np.random.default_rng(0)
    short_motif, motif = make_motif(rng, 6), make_motif(rng, 9)
    site = get_consensus(motif)
    sequences = [site, reverse_complement(site), site[:4], site[4:], get_consensus(short_motif)]
    matches = scan_sequences(sequences, [short_motif, motif]).matches
    assert matches.tolist() == [[False] * 5, [True, True, False, False, False]]


def test_gc_fraction_ignores_unknown_bases():
    scan = scan_sequences(["gcNNat", "", "GGG", "NN"], [make_motif(np.random.default_rng(0), 8)])
    np.testing.assert_array_equal(scan.gc_fraction, [0.5, np.nan, 1, 0])


def test_default_library_is_jaspar_2026_core_vertebrates():
    motifs = {motif.id: motif for motif in read_motifs(None)}
    assert len(motifs) == 1019
    database = jaspardb(release="JASPAR2026")
    for motif_id in list(motifs)[::100]:
        expected = database.fetch_motif_by_id(motif_id.partition(".")[0])  # The latest version.
        assert (motif_id, motifs[motif_id].name) == (expected.matrix_id, expected.name)
        assert motifs[motif_id].counts.T.tolist() == [expected.counts[base] for base in "ACGT"]


@pytest.mark.parametrize("block_size", [1, 7, 1000])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_fasta_records_equal_those_of_biopython(block_size, newline, monkeypatch, tmp_path):
    monkeypatch.setattr("moc_gui.io.references.sequences._FASTA_BLOCK_CHARACTERS", block_size)
    text = "comment\n>a x>y\nACGT\nac gt \n\n>empty\n>b\nNNAC\nG"
    (path := tmp_path / "peaks.fa").write_text(text, newline=newline)
    expected = [sequence for _, sequence in SimpleFastaParser(io.StringIO(text))]
    assert read_sequences(path) == expected == ["ACGTacgt", "", "NNACG"]


def test_enrichment_reports_monotonic_progress(monkeypatch, tmp_path):
    monkeypatch.setattr(motif_scan, "_BASES_PER_TASK", 100)
    (path := tmp_path / "peaks.fa").write_text(f">peak\n{'ACGT' * 25}\n" * 4)
    reports = []
    with progress_callback(reports.append):
        moc_gui.motif_enrichment(path, path)
    fractions = [fraction for fraction in reports if fraction is not None]
    assert fractions == sorted(fractions) != []


@pytest.mark.parametrize("sequence", ["NNNNNN", "MKVLAEDRSW"])
def test_sequences_without_dna_are_rejected_but_masked_ones_are_read(sequence, tmp_path):
    (path := tmp_path / "query.fa").write_text(f">a\n{sequence}\n")
    with pytest.raises(InputError, match=r"query\.fa.*not DNA"):
        read_sequences(path)
    path.write_text(">a\nNNNNNNNNac\n")
    assert read_sequences(path) == ["NNNNNNNNac"]
