"""A tested group's cells and genes under κ and μ, against a literal version of the rule."""

import math

import numpy as np
import pytest

from moc_gui.methods.rare.boundary import GroupBlock
from moc_gui.methods.rare.sccross import objective
from tests.support import make_counts

N_TESTED = 20


def simulate_block(seed):
    rng = np.random.default_rng(seed)
    counts, markers = rng.poisson(0.1, (200, 30)), rng.permutation(30)
    counts[:40] += rng.poisson(np.outer(np.linspace(1, 0, 40), rng.uniform(0.5, 5, 30)))
    by_gene = objective.compute_shifted_logs(
        make_counts(counts), np.arange(200), np.arange(30), None
    ).tocsc()
    return counts, GroupBlock.from_matrix(
        by_gene,
        np.arange(N_TESTED),
        markers,
        np.ones(200, bool),
        automatic_kappa=0.1,
        min_genes=3,
        max_cells=100,
    )


def select_naively(counts, block, kappa, mu):
    positives, is_absent = np.log10(counts + 0.1).clip(0), counts == 0
    specific, automatic_genes = (
        [
            gene
            for gene in block.markers
            if positives[:N_TESTED, gene].sum() >= value * positives[N_TESTED:, gene].sum()
        ]
        for value in (kappa, 0.1)
    )
    key_genes = specific[:3]
    order = sorted(block.cells[:N_TESTED], key=lambda cell: is_absent[cell, key_genes].sum())
    fraction = max(mu / block.automatic_mu - 1, 1 - len(specific) / len(automatic_genes))
    if fraction > 0:
        typical = [
            gene
            for gene in specific
            if gene in key_genes or is_absent[:N_TESTED, gene].mean() <= block.automatic_mu
        ]
        deficits = {cell: is_absent[cell, typical].mean() for cell in block.cells[N_TESTED:]}
        outside = [cell for cell in sorted(deficits, key=deficits.get) if deficits[cell] <= mu]
        order += outside[: math.ceil(fraction * len(outside))]
    while order and is_absent[np.ix_(order, key_genes)].mean(axis=0).max() > mu + 1e-9:
        order.pop()
    genes = []
    for gene in sorted(specific, key=lambda gene: is_absent[order, gene].sum()):
        is_within_mean = is_absent[np.ix_(order, [*genes, gene])].mean() <= mu + 1e-9
        if is_within_mean and is_absent[order, gene].sum() <= math.ceil(mu * len(order)):
            genes.append(gene)
    return sorted(order), [gene for gene in specific if gene in genes]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kappa", [0.1, 2])
def test_boundary_matches_literal_rule_and_is_nested_in_mu(seed, kappa):
    counts, block = simulate_block(seed)
    automatic_mu, previous_cells = block.automatic_mu, set()
    for mu in sorted({0.05, 0.2, 0.4, 0.7, automatic_mu}):
        cells, genes = block.select_bicluster(kappa, mu)
        assert (cells.tolist(), genes.tolist()) == select_naively(counts, block, kappa, mu)
        assert previous_cells <= (previous_cells := set(cells))
        if (kappa, mu) == (0.1, automatic_mu):
            assert cells.tolist() == list(range(N_TESTED))
    assert N_TESTED < len(cells) <= 100
