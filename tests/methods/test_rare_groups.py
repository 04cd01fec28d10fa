"""The default rare-group search: its components against formulas, and end to end on data."""

import math

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import moc_gui
from moc_gui.methods.neighbours.knn import find_nearest_neighbours
from moc_gui.methods.rare.detection import TestedGroup
from moc_gui.methods.rare.isolation import IsolationMeter
from moc_gui.methods.rare.ranking import find_parents, rank_groups
from moc_gui.methods.rare.significance import COUNT_THRESHOLDS, DetectionModel
from tests.support import (
    compute_f1,
    load_shared_tool,
    make_analysis,
    make_counts,
    make_dataset,
    make_names,
)

NO_MORE_GROUPS_MESSAGE = "Nothing further stands out from chance."


def simulate_common_types(seed, n_cells=1500, n_types=4, depth=300, depth_sigma=0.4):
    """Simulate Poisson counts of 800 genes in common types. The first 60 are barely expressed."""
    rng = np.random.default_rng(seed)
    log_fold_changes = (rng.random((n_types, 800)) < 0.1) * rng.normal(0, 1.5, (n_types, 800))
    profiles = rng.lognormal(0, 1.2, 800) * np.exp(log_fold_changes)
    profiles[:, :60] = 0.03
    rates = (profiles / profiles.sum(axis=1, keepdims=True))[np.arange(n_cells) % n_types]
    return rng.poisson(rates * depth * rng.lognormal(0, depth_sigma, (n_cells, 1)))


def add_markers(counts, cells, genes, mean):
    counts[np.ix_(cells, genes)] += np.random.default_rng(0).poisson(mean, (len(cells), len(genes)))
    return make_names("cell", len(counts))[cells].tolist()


def run_rare_search(counts, samples=None, **params):
    return make_analysis(make_dataset(counts, samples=samples), qc=False, **params).rare()


@pytest.mark.parametrize("cells", [range(3), range(6), range(6, 30), range(0, 300, 7)], ids=str)
def test_isolation_is_fraction_of_internal_edges(cells):
    points = np.random.default_rng(0).normal(size=(300, 5))
    points[:6] += 9
    points[6:30, 0] -= 9
    knn_indices = find_nearest_neighbours(points, 20).indices[:, 1:]
    ends_inside = [
        (a in cells) + (b in cells)
        for a in range(300)
        for b in knn_indices[a, : min(10, len(cells) - 1)]
    ]
    assert IsolationMeter(knn_indices).compute_isolation(np.array(cells)) == pytest.approx(
        ends_inside.count(2) / (ends_inside.count(2) + ends_inside.count(1) + 5)
    )


def test_gene_scores_match_depth_adjusted_g_test():
    counts = simulate_common_types(0, n_cells=200, depth=1500)
    add_markers(counts, range(15), range(5), 1)
    add_markers(counts, range(15), range(100, 105), 8)
    model = DetectionModel(make_counts(counts), np.arange(200), counts.sum(axis=1).astype(float))
    enrichment = model.compute_enrichment(
        *map(model.count_detections, (np.arange(15), np.arange(15, 200)))
    )

    def compute_expected_score(column, threshold):
        observed, total = np.sum(column[:15] >= threshold), np.sum(column >= threshold)
        if observed < 2 or observed / 15 <= total / 200:
            return 0

        def compute_probabilities(log_rate):
            return stats.poisson.sf(threshold - 1, np.exp(log_rate) * model.depths)

        expected_count = compute_probabilities(
            optimize.brentq(lambda x: compute_probabilities(x).sum() - total, -30, 5)
        )[:15].sum()
        tables = ([n, 15 - n, total - n, 185 - total + n] for n in (observed, expected_count))
        return (
            (observed > expected_count) * stats.power_divergence(*tables, lambda_=0).statistic / 2
        )

    genes = np.r_[:10, 100:130]
    expected = [
        max(compute_expected_score(counts[:, gene], threshold) for threshold in COUNT_THRESHOLDS)
        for gene in genes
    ]
    np.testing.assert_allclose(enrichment.scores[genes], expected, rtol=0.03, atol=0.1)
    sorted_scores = np.sort(enrichment.scores)[::-1]
    penalised_sums = (
        sorted_scores[:m].sum() - math.log(math.comb(enrichment.n_tested, m)) for m in range(1, 100)
    )
    assert enrichment.evidence == pytest.approx(max(penalised_sums))
    assert enrichment.penalty == pytest.approx(math.log(math.comb(200, 15)))


@pytest.mark.parametrize("scenario", ["uniform", "variable depth", "overdispersed", "common types"])
def test_noise_and_common_types_yield_no_group(scenario):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        means = np.outer(rng.lognormal(0, 0.8, 300), rng.lognormal(-2, 1.5, 800))
        counts = {
            "uniform": rng.poisson(0.2, means.shape),
            "variable depth": rng.poisson(means),
            "overdispersed": rng.poisson(means * rng.exponential(size=means.shape)),
            "common types": simulate_common_types(seed, n_cells=900, n_types=9),
        }[scenario]
        result = run_rare_search(counts)
        assert (result["biclusters"], result["ending"]) == ([], NO_MORE_GROUPS_MESSAGE)


@pytest.mark.parametrize(
    ("cells", "n_genes", "mean"),
    [
        pytest.param(range(0, 160, 4), 30, 0.5, id="shallow"),
        pytest.param(range(0, 20, 4), 4, 15, id="five cells"),
        pytest.param(range(50), 20, 3, id="across types"),
        pytest.param(range(0, 60, 4), 10, 300, id="markers dominate depth"),
    ],
)
def test_simulated_group_ranks_first(cells, n_genes, mean):
    counts = simulate_common_types(1)
    expected = add_markers(counts, cells, range(n_genes), mean)
    top_group = run_rare_search(counts)["biclusters"][0]
    assert compute_f1(top_group["cells"], expected) > 0.9
    assert set(top_group["genes"][:3]) <= set(make_names("gene", n_genes))


def test_group_without_principal_component_is_grown_from_seed_gene():
    counts = simulate_common_types(1, n_cells=2400, n_types=60, depth=1500, depth_sigma=0.1)
    expected = add_markers(counts, range(7, 400, 53), range(4), 6)
    analysis = make_analysis(make_dataset(counts), qc=False, max_share=0.01)
    assert analysis.rare()["biclusters"][0]["cells"] == expected
    assert analysis.rare_table()["tree"][0] == "across"


def test_group_without_strong_seed_gene_is_detected_as_tree_node():
    counts = simulate_common_types(1)
    expected = add_markers(counts, range(0, 240, 4), range(60, 200), 0.35)
    analysis = make_analysis(make_dataset(counts), qc=False, max_gene_share=1)
    assert compute_f1(analysis.rare()["biclusters"][0]["cells"], expected) > 0.95
    assert analysis.rare_table()["tree"][0] == "node"


def test_deep_doublets_are_removed_from_group():
    counts = simulate_common_types(1, depth=1000, depth_sigma=0.1)
    expected = add_markers(counts, range(0, 48, 4), range(30), 10)
    counts[[100, 104]] = counts[[0, 4]] + 2 * counts[[100, 104]]
    assert run_rare_search(counts)["biclusters"][0]["cells"] == expected


def test_cells_that_share_one_gene_are_no_group():
    counts = simulate_common_types(1)
    add_markers(counts, range(0, 60, 4), [0], 100)
    assert not run_rare_search(counts, min_genes=1)["biclusters"]


def test_order_of_cells_does_not_change_groups():
    counts, order = simulate_common_types(1), np.random.default_rng(0).permutation(1500)
    add_markers(counts, range(0, 160, 4), range(30), 0.3)
    groups, shuffled = (run_rare_search(values)["biclusters"] for values in (counts, counts[order]))
    names = dict(zip(make_names("cell", 1500), make_names("cell", 1500)[order], strict=True))
    assert groups
    assert [{names[cell] for cell in group["cells"]} for group in shuffled] == [
        set(group["cells"]) for group in groups
    ]


def make_group(cells, isolation=0.9, local_strength=10):
    return TestedGroup(np.array(cells), isolation, 10, local_strength, np.zeros(0, int))


@pytest.mark.parametrize(
    "inferior",
    [
        pytest.param(make_group(range(100, 150), 0.85), id="large"),
        pytest.param(make_group(range(100, 110), 0.85, local_strength=1), id="weak"),
        pytest.param(make_group(range(100, 110), 0.7), id="less isolated"),
        pytest.param(make_group(range(5), 0.85), id="part of a listed group"),
        pytest.param(make_group(range(20), 0.85), id="union with a listed group"),
    ],
)
def test_group_that_adds_more_ranks_higher(inferior):
    first, second = make_group(range(10)), make_group(range(50, 60), 0.8)
    duplicate = make_group(range(1, 10), 0.86)
    ranked = rank_groups([inferior, duplicate, second, first], np.zeros(1000, int), 50)
    assert ranked == [first, second, inferior]


def test_parts_and_unions_fold_under_top_level_groups():
    ranges = (0, 10), (10, 30), (0, 4), (0, 32), (25, 100), (30, 32), (200, 210)
    assert find_parents([np.arange(*bounds) for bounds in ranges]) == [
        None,
        None,
        0,
        1,
        None,
        4,
        None,
    ]


@pytest.fixture(scope="module")
def three_donors():
    """An analysis with two similar groups: one in all three donors, and one only in the first."""
    counts, samples = simulate_common_types(2), np.arange(1500) % 3
    donor_specific = add_markers(counts, range(0, 240, 12), range(20), 4)
    ubiquitous = add_markers(counts, range(1, 81, 4), range(20, 40), 4)
    return (
        make_analysis(make_dataset(counts, samples=samples), qc=False),
        ubiquitous,
        donor_specific,
    )


def test_donor_specific_group_is_flagged_and_ranks_lower(three_donors):
    analysis, ubiquitous, donor_specific = three_donors
    first, second = analysis.rare()["biclusters"]
    assert (first["cells"], first["absent_from"]) == (ubiquitous, [])
    assert (second["cells"], second["absent_from"]) == (donor_specific, ["s1", "s2"])
    assert analysis.with_params(n=1).rare()["ending"] == "Stopped at 1 of 2 groups."


def test_group_name_is_stable_when_higher_group_is_filtered_out():
    counts = simulate_common_types(2, depth_sigma=0.1)
    add_markers(counts, range(0, 60, 4), range(30), 0.8)
    add_markers(counts, range(1, 281, 4), range(30, 40), 20)
    add_markers(counts, range(400, 1500, 37), range(30), 0.15)
    for params, expected in (({}, ["rare 1", "rare 2"]), ({"kappa": 100}, ["rare 2"])):
        result = run_rare_search(counts, **params)
        assert [group["name"] for group in result["biclusters"]] == expected
    assert result["ending"] == "1 group has too few cells or genes at this κ and μ."


def test_growth_from_selection_recovers_selected_type(three_donors):
    analysis, ubiquitous, donor_specific = three_donors
    for start, expected in (
        (donor_specific[:5], donor_specific),
        (ubiquitous[::3], ubiquitous),
        (donor_specific[:1], donor_specific),
    ):
        (grown,) = analysis.with_rare_start(start).rare()["biclusters"]
        assert grown["cells"] == expected
    too_large = analysis.with_params(max_share=0.005).with_rare_start(donor_specific[:8]).rare()
    assert [group["cells"] for group in too_large["common"]] == [donor_specific]
    arbitrary = analysis.with_rare_start(make_names("cell", 1500)[1000:1012]).rare()
    assert not arbitrary["biclusters"] + arbitrary["common"]
    assert arbitrary["ending"].startswith("The selected cells do not stand out from chance")


@pytest.mark.parametrize("n_cells", [8, 12, 40])
def test_ending_reports_too_few_cells(n_cells):
    assert "is not rare" in run_rare_search(simulate_common_types(0, n_cells))["ending"]
    assert run_rare_search(simulate_common_types(0, n_cells), max_share=1)["ending"]


def test_search_handles_identical_cells_and_exclusion_of_all_cells():
    counts = simulate_common_types(0, 600)
    counts[:400] = counts[0]
    analysis = make_analysis(make_dataset(counts))
    assert analysis.rare()["ending"]
    assert not analysis.with_rare_excluded(make_names("cell", 600)).rare()["biclusters"]


@pytest.mark.parametrize(
    ("name", "min_score"), [("snare_brain", 0.6), ("baron_mouse", 0.9), ("pbmc3k", 0.85)]
)
def test_published_rare_types_are_listed(shared, name, min_score):
    directory, scorecard = shared / "data" / name, load_shared_tool("scorecard")
    biclusters = moc_gui.open_data(directory / "rna.h5ad").rare()["biclusters"]
    groups = [pd.Index(group["cells"]) for group in biclusters]
    assert (
        scorecard["rare_scores"](scorecard["published_types"](directory), groups).mean() > min_score
    )


def test_shuffled_real_counts_yield_no_group(shared):
    counts = anndata.read_h5ad(shared / "data/baron_mouse/rna.h5ad").X[:400].toarray()
    for seed in range(4):
        assert not run_rare_search(np.random.default_rng(seed).permuted(counts, axis=0))[
            "biclusters"
        ]
