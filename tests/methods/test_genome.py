"""Links, motif deviations and fragment metrics, against naive implementations and simulations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from moc_gui.data import Labels, Regions
from moc_gui.data.intervals import find_overlaps
from moc_gui.methods.genome.deviations import assign_background_bins, compute_motif_deviations
from moc_gui.methods.genome.fragment_quality import FragmentMetrics
from moc_gui.methods.genome.links import compute_association, compute_two_sided_p, stratify_by_depth
from moc_gui.methods.linalg.normalised import extract_features
from tests.genome import check_top_motifs, simulate_links
from tests.support import make_analysis, make_counts, simulate_null_counts, with_shuffled_atac


@pytest.mark.parametrize("seed", range(3))
def test_find_overlaps_equals_all_pairs_comparison(seed):
    rng = np.random.default_rng(seed)

    def make_regions(chromosomes):
        starts = rng.integers(300, size=40)
        return Regions(tuple(rng.choice(chromosomes, 40)), starts, starts + rng.integers(1, 90, 40))

    a, b = make_regions(["chr1", "chr2", "chr3"]), make_regions(["1", "2", "4"])
    assert sorted(zip(*find_overlaps(a, b), strict=True)) == [
        (i, j)
        for i, j in np.ndindex(40, 40)
        if a.chromosomes[i][3:] == b.chromosomes[j]
        and max(a.starts[i], b.starts[j]) < min(a.ends[i], b.ends[j])
    ]


def test_extract_features_equals_dense_indexing():
    dense = simulate_null_counts(50, 80)
    for peaks in ([7, 8, 9], [79, 0, 30], []):
        peaks = np.array(peaks, int)
        assert np.array_equal(
            extract_features(make_counts(dense), peaks).toarray(), dense[:, peaks]
        )


def test_link_p_value_matches_monte_carlo_permutations():
    rng, n_cells = np.random.default_rng(3), 240
    groups, total_counts = rng.integers(2, size=n_cells), rng.lognormal(6, 0.5, (2, n_cells))
    is_active = rng.random(n_cells) < 0.12
    gene, peak = (
        rng.poisson(np.where(is_active, 0.5, 0.07) * depth / 400) for depth in total_counts
    )
    pair = np.zeros(1, int), np.zeros(1, int)
    matrices = make_counts(gene[:, None]), make_counts(peak[:, None])
    association = compute_association(
        *matrices, np.arange(n_cells), tuple(total_counts), groups, pair
    )

    strata, (a, b) = stratify_by_depth(total_counts[1], groups), np.log(total_counts)
    indicators = np.eye(strata.max() + 1)[strata]
    design = np.column_stack([indicators, a, a * a, b, b * b, a * b])
    y, x = np.log1p(1e4 * gene / total_counts[0]), np.log1p(peak)
    y = y - design @ np.linalg.lstsq(design, y)[0]
    x = x - indicators @ np.linalg.lstsq(indicators, x)[0]
    null = sum(
        rng.permuted(np.tile(x[stratum], (100_000, 1)), axis=1) @ y[stratum]
        for stratum in indicators.T > 0
    )
    assert association.score[0] == pytest.approx(np.corrcoef(x, y)[0, 1], abs=1e-5)
    assert association.p[0] == pytest.approx(2 * np.mean(null >= x @ y), rel=0.25)
    assert 2 * stats.norm.sf(x @ y / null.std()) < 0.7 * association.p[0]


@pytest.mark.parametrize("seed", range(4))
def test_associations_of_many_pairs_equal_the_dense_formulas(seed):
    rng, n_cells = np.random.default_rng(seed), 330
    rna, atac = (rng.poisson(rng.uniform(0.2, 2, n), (n_cells, n)) for n in (12, 400))
    total_counts, groups = rng.lognormal(6, 0.5, (2, n_cells)), rng.integers(3, size=n_cells)
    pairs = np.repeat(rng.permutation(12), 60), rng.integers(400, size=720)
    matrices = make_counts(rna), make_counts(atac)
    actual = compute_association(*matrices, np.arange(n_cells), tuple(total_counts), groups, pairs)

    strata, (a, b) = stratify_by_depth(total_counts[1], groups), np.log(total_counts)
    indicators = np.eye(strata.max() + 1)[strata]
    design, n = np.column_stack([indicators, a, a * a, b, b * b, a * b]), indicators.sum(axis=0)
    y, x = np.log1p(1e4 * rna / total_counts[0][:, None])[:, pairs[0]], np.log1p(atac)[:, pairs[1]]
    y = y - design @ np.linalg.lstsq(design, y)[0]
    x = x - indicators @ np.linalg.lstsq(indicators, x)[0]
    std = np.sqrt(1 / (n - 1) @ ((indicators.T @ x**2) * (indicators.T @ y**2)))
    third_moment = n / (n - 1) / (n - 2) @ ((indicators.T @ x**3) * (indicators.T @ y**3))
    expected_p = compute_two_sided_p((x * y).sum(axis=0) / std, third_moment / std**3)
    np.testing.assert_allclose(actual.score, stats.pearsonr(x, y).statistic, atol=1e-6)
    np.testing.assert_allclose(actual.p, expected_p, rtol=1e-4)


def test_heavy_tail_is_pearson_iii_and_light_tail_is_normal():
    p = compute_two_sided_p(np.array([4.0, -4.0, -4.0, 0.0]), np.array([0.8, -0.8, 0.8, 0.8]))
    heavy_tail_p = 2 * stats.pearson3.sf(4, 0.8)
    assert p == pytest.approx([heavy_tail_p, heavy_tail_p, 2 * stats.norm.sf(4), 1])


def test_simulated_links_are_recovered_and_classified_and_vanish_on_shuffling(tmp_path):
    simulation = simulate_links(0)
    cells = replace(
        simulation.dataset.cells,
        metadata={"type": Labels.from_strings(simulation.cell_types.astype(str))},
    )
    dataset, gtf_path = (
        replace(simulation.dataset, cells=cells),
        simulation.write_gtf(tmp_path / "g.gtf"),
    )
    table = make_analysis(dataset).links(gtf_path, groups="type").set_index(["gene", "peak"])
    assert table["distance"].max() == 179_800 and table["distance"].min() == 0
    links = set(table.index[table["p_adjusted"] < 0.05])
    assert (
        links >= simulation.within_type_links | simulation.between_type_links and len(links) <= 33
    )
    assert set(table.index[table["holds"] == "within clusters"]) == simulation.within_type_links
    between = set(table.index[table["holds"] == "between clusters"])
    assert len(between & simulation.between_type_links) >= 13
    shuffled = make_analysis(with_shuffled_atac(dataset)).links(gtf_path, groups="type")
    assert shuffled["p_adjusted"].min() > 0.05
    assert len(make_analysis(dataset).links(gtf_path, window=19_799, groups="type")) <= 200


def test_between_sample_differences_give_no_links(tmp_path):
    simulation = simulate_links(1, n_cells=1200)
    cells = replace(
        simulation.dataset.cells,
        metadata={"sample": Labels.from_strings(simulation.cell_types.astype(str))},
    )
    analysis = make_analysis(replace(simulation.dataset, cells=cells))
    table = analysis.links(simulation.write_gtf(tmp_path / "g.gtf"), groups="sample")
    links = set(table.query("p_adjusted < 0.05").set_index(["gene", "peak"]).index)
    assert links & simulation.within_type_links and not links & simulation.between_type_links


def test_deviations_match_sampled_backgrounds():
    rng = np.random.default_rng(0)
    dense, gc_fraction = simulate_null_counts(30, 600), rng.random(600)
    gc_fraction[:20] = np.nan
    matches = rng.random((3, 600)) < [[0.05], [0.4], [0]]
    scores = compute_motif_deviations(make_counts(dense), np.arange(30), matches, gc_fraction)
    bins = assign_background_bins(gc_fraction, dense.sum(axis=0))
    x = dense * (bins >= 0)
    residuals = x - np.outer(x.sum(axis=1), x.sum(axis=0)) / x.sum()
    for motif, has_motif in enumerate(matches[:2]):
        null = sum(
            rng.permuted(np.tile(has_motif[bins == b], (8000, 1)), axis=1)
            @ residuals[:, bins == b].T
            for b in range(bins.max() + 1)
        )
        expected = (residuals @ has_motif - null.mean(axis=0)) / null.std(axis=0)
        assert scores[:, motif] == pytest.approx(expected, abs=0.08)
    assert not scores[:, 2].any()


def test_deviations_ignore_gc_bias_and_detect_active_motif():
    rng = np.random.default_rng(0)
    gc_fraction, bias, active = (
        rng.normal(size=8000),
        rng.normal(0, 0.3, (200, 1)),
        np.arange(200) < 50,
    )
    matches = np.stack(
        [rng.random(8000) < 0.1, rng.random(8000) < 0.2 * stats.norm.cdf(2 * gc_fraction)]
    )
    rates = rng.lognormal(-2, 0.7, 8000) * np.exp(
        bias * gc_fraction + 0.6 * np.outer(active, matches[0])
    )
    scores = compute_motif_deviations(
        make_counts(rng.poisson(rates)), np.arange(200), matches, gc_fraction
    )
    assert scores[active, 0].mean() > 3 > 0 > scores[~active, 0].mean()
    assert 0.8 < scores[:, 1].std() < 1.2


def test_fragment_metrics_equal_naive_counts():
    rng = np.random.default_rng(0)
    cells, starts = rng.integers(3, size=3000), rng.integers(12_000, size=3000)
    ends = starts + rng.integers(20, 900, 3000)
    tss, strands = np.array([3000, 3030, 5000, 9000]), np.array([1, -1, 1, -1])
    metrics = FragmentMetrics(4)
    for batch in (slice(1000), slice(1000, None)):
        metrics.add_fragments(cells[batch], starts[batch], ends[batch], tss, strands)
    offsets = (np.stack([starts, ends - 1])[..., None] - tss) * strands
    assert np.array_equal(
        metrics.tss_profile, np.bincount(offsets[abs(offsets) <= 2000] + 2000, None, 4001)
    )
    for cell in range(3):
        distances, lengths = abs(offsets[:, cells == cell]), (ends - starts)[cells == cell]
        flank_count = np.sum((distances > 1900) & (distances <= 2000))
        assert metrics.compute_tss_enrichment()[cell] == pytest.approx(
            np.sum(distances <= 50) / 101 * 200 / (flank_count + 1)
        )
        mononucleosomal_count = np.sum((lengths >= 147) & (lengths < 294))
        assert metrics.compute_nucleosome_signal()[cell] == mononucleosomal_count / np.sum(
            lengths < 147
        )
    assert np.isnan(metrics.compute_tss_enrichment()[3])


def test_simulated_motifs_rank_first_in_their_cell_types(small_dataset, tmp_path):
    ranks_first = check_top_motifs(make_analysis(small_dataset), tmp_path)
    assert len(ranks_first) == 6 and all(ranks_first.values())
