"""Over-representation analysis of gene sets or motifs, and Benjamini-Hochberg adjustment."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from moc_gui.data import Array, GeneSet
from moc_gui.runtime.errors import InputError


def compute_over_representation(
    hits: Array, query_size: int, set_sizes: Array, universe_size: int
) -> pd.DataFrame:
    """Test sets for over-representation in a query, by the one-sided hypergeometric test.

    Parameters
    ----------
    hits : (n_sets,)
        Number of query items in each set.
    query_size
        Number of items in the query.
    set_sizes : (n_sets,)
        Number of universe items in each set.
    universe_size
        Number of items from which the query is drawn.

    Returns
    -------
    DataFrame
        One row per set: `fold_enrichment`, `p` and `p_adjusted` (Benjamini-Hochberg).

    References
    ----------
    Benjamini and Hochberg 1995, doi:10.1111/j.2517-6161.1995.tb02031.x.
    """
    from scipy.stats import hypergeom  # Slow to import.

    p = np.ones(len(hits))
    p[hits > 0] = hypergeom.sf(
        hits[hits > 0] - 1, universe_size, set_sizes[hits > 0], query_size
    ).clip(0, 1)
    fold_enrichment = hits / max(1, query_size) / (set_sizes.clip(1) / universe_size)
    return pd.DataFrame(
        {"fold_enrichment": fold_enrichment, "p": p, "p_adjusted": adjust_p_values(p)}
    )


def adjust_p_values(p: Array) -> Array:
    """Apply the Benjamini-Hochberg adjustment to the values of `p` that are not NaN."""
    from scipy.stats import false_discovery_control  # Slow to import.

    adjusted_p, is_tested = np.full(len(p), np.nan), ~np.isnan(p)
    adjusted_p[is_tested] = false_discovery_control(p[is_tested])
    return adjusted_p


def sort_by_significance(table: pd.DataFrame) -> pd.DataFrame:
    """Sort by ascending `p`, breaking ties by descending `fold_enrichment`."""
    return table.sort_values(["p", "fold_enrichment"], ascending=[True, False], ignore_index=True)


def normalise_symbol(symbol: str) -> str:
    """Normalise letter case, and undo R's conversion of `H2-Aa` to `H2.Aa`."""
    return symbol.upper().replace(".", "-")


class GeneSetLibrary:
    """Gene sets restricted to a dataset's gene universe, for over-representation analysis."""

    def __init__(self, sets: Sequence[GeneSet], universe: Iterable[str]) -> None:
        self.universe = {normalise_symbol(gene) for gene in universe}
        restricted = (
            (gene_set, self.universe.intersection(map(normalise_symbol, gene_set.genes)))
            for gene_set in sets
        )
        self.sets = [(gene_set, genes) for gene_set, genes in restricted if genes]
        if not self.sets:
            raise InputError(
                f"None of the gene sets' genes (such as “{sets[0].genes[0]}”) is in the dataset "
                f"(which has genes such as “{min(self.universe, default='')}”). "
                "Both must use gene symbols."
            )

    def match_genes(self, genes: Iterable[str]) -> dict[str, str]:
        """Return those of `genes` that are in the universe, keyed by normalised symbol."""
        return {key: gene for gene in genes if (key := normalise_symbol(gene)) in self.universe}

    def compute_enrichment(self, genes: Iterable[str]) -> pd.DataFrame:
        """Test every set for over-representation in `genes`.

        Returns
        -------
        DataFrame
            One row per set, most significant first: `id`, `name`, the columns of
            `compute_over_representation`, the `overlap` count, the set's `size` in the universe,
            and the overlapping `genes`.
        """
        query = self.match_genes(genes)
        overlaps = [
            sorted(query[key] for key in set_genes.intersection(query))
            for _, set_genes in self.sets
        ]
        hits = np.array([len(genes) for genes in overlaps])
        sizes = np.array([len(set_genes) for _, set_genes in self.sets])
        names = pd.DataFrame(
            [(gene_set.id, gene_set.name) for gene_set, _ in self.sets], columns=["id", "name"]
        )
        tests = compute_over_representation(hits, len(query), sizes, len(self.universe))
        table = names.join(tests).assign(
            overlap=hits, size=sizes, genes=[" ".join(symbols) for symbols in overlaps]
        )
        return sort_by_significance(table)
