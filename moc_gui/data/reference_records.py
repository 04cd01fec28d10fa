"""The records of reference files: genomic regions, gene sets and motifs."""

from dataclasses import dataclass

from moc_gui.data.arrays import Array, ContentHashable


@dataclass(frozen=True, eq=False)
class Regions(ContentHashable):
    """Genomic intervals. A start of -1 marks a feature whose name contains no locus."""

    chromosomes: tuple[str, ...]
    starts: Array
    ends: Array


@dataclass(frozen=True)
class GeneSet:
    id: str
    name: str
    genes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Motif(ContentHashable):
    id: str
    name: str
    counts: Array
    """(motif_length, 4) position frequency matrix, with columns in ACGT order."""
