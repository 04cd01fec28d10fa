"""Gene models and genomic loci."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from moc_gui.data.arrays import Array, Indices
from moc_gui.data.reference_records import Regions


@dataclass(frozen=True)
class Locus:
    """A genomic interval in BED coordinates: zero-based, with `end` excluded."""

    chromosome: str
    start: int
    end: int

    def __len__(self) -> int:
        return self.end - self.start

    def __str__(self) -> str:
        return f"{self.chromosome}:{self.start:,}-{self.end:,}"

    def with_flanks(self, flank_bp: int) -> Locus:
        """Return the interval extended by `flank_bp` bases on each side, clipped at 0."""
        return Locus(self.chromosome, max(0, self.start - flank_bp), self.end + flank_bp)


@dataclass(frozen=True, eq=False)
class GeneModels:
    """One model per gene, merged over its transcripts."""

    names: Array
    ids: Array
    """Gene IDs, such as Ensembl IDs, without version suffixes. Equal to `names` if absent."""
    bodies: Regions
    strands: Array
    """1 or -1, or 0 if only the start of the gene is known."""
    exons: Array
    """(n_exons, 3) rows of gene index, start and end, sorted by gene."""
    promoters: Array
    """(n_sites, 2) sorted rows of gene index and coordinate, one per transcription start site."""

    @cached_property
    def start_sites(self) -> Regions:
        """The first transcribed base of each gene."""
        loci = np.where(self.strands < 0, self.bodies.ends - 1, self.bodies.starts)
        return Regions(self.bodies.chromosomes, loci, loci + 1)

    def find_nearest_promoters(self, genes: Indices, loci: Array) -> Array:
        """Return each gene's transcription start site that is nearest to its entry of `loci`."""
        keys, query_keys = (
            self.promoters[:, 0] << 32 | self.promoters[:, 1],
            genes.astype(np.int64) << 32,
        )
        query_keys += loci
        after = np.searchsorted(keys, query_keys).clip(0, len(keys) - 1)
        # The key of another gene differs by more than the length of any chromosome.
        before = (after - 1).clip(0)
        is_before = np.abs(keys[before] - query_keys) < np.abs(keys[after] - query_keys)
        return self.promoters[np.where(is_before, before, after), 1]

    def get_exons(self, gene: int) -> Array:
        """Return the (n_exons, 2) starts and ends of the gene with index `gene`."""
        start, stop = np.searchsorted(self.exons[:, 0], [gene, gene + 1])
        return self.exons[start:stop, 1:]

    @cached_property
    def _name_lookups(self) -> tuple[dict[str, int], dict[str, int]]:
        indices = range(len(self.names))
        casefolded = dict(zip(map(str.casefold, self.names), indices, strict=True))
        exact = dict(zip([*self.ids, *self.names], [*indices, *indices], strict=True))
        return exact, casefolded

    def find_indices(self, names: Array) -> Indices:
        """Return the gene index of each of `names`, or -1 if there is no match.

        A name is matched by symbol, then by ID, then by case-insensitive symbol.
        """
        exact, casefolded = self._name_lookups
        return np.array(
            [
                exact.get(
                    name, exact.get(strip_id_version(name), casefolded.get(name.casefold(), -1))
                )
                for name in names
            ],
            dtype=np.int64,
        )


def strip_id_version(name: str) -> str:
    """Remove the version of an Ensembl ID: `ENSG00000223972.5` becomes `ENSG00000223972`."""
    return name.partition(".")[0] if name.startswith("ENS") else name
