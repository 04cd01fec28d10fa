"""The stages of the cluster tree, against literal versions of their formulas."""

from itertools import combinations, pairwise

import numpy as np
import pytest
import scipy.sparse as sp

from moc_gui.data.cluster_tree import MAX_RESOLUTION, MIN_RESOLUTION
from moc_gui.methods.clustering.joint import leaves as leaves_module
from moc_gui.methods.clustering.joint.hierarchy import merge_leaves
from moc_gui.methods.clustering.joint.leaves import MIN_CELLS, find_leaves
from moc_gui.methods.clustering.joint.potts import move_cells
from moc_gui.methods.clustering.joint.restructuring import graft_subtree, regroup_leaves
from moc_gui.methods.clustering.joint.tree import build_cluster_tree, compute_divergences
from moc_gui.methods.embedding import modality_weights
from moc_gui.methods.embedding.umap.fuzzy_graph import build_fuzzy_graph
from moc_gui.methods.neighbours.graph import find_graph_neighbours
from tests.support import make_normalised_matrix


def simulate_points(seed, n_cells=240, spread=4):
    rng = np.random.default_rng(seed)
    types = rng.integers(4, size=n_cells)
    points = rng.normal(0, spread, (4, 6))[types] + rng.normal(size=(n_cells, 6))
    points = ((points - points.mean(axis=0)) / np.sqrt(points.var(axis=0).sum())).astype(np.float32)
    return points, build_fuzzy_graph(find_graph_neighbours(points), 0), types


def build_tree(seed, *, fold_change=1.0, snr=10.0):
    points, graph, types = simulate_points(seed)
    rng = np.random.default_rng(seed)
    profiles = rng.poisson(20 * rng.lognormal(0, fold_change, (4, 50))[types])
    embedding = modality_weights.JointEmbedding(points, np.full(6, snr), {"rna": slice(6)})
    return build_cluster_tree(graph, embedding, [make_normalised_matrix(profiles)]), types


def compute_potts_energy(graph, points, labels):
    weights = graph.toarray().astype(float)
    degrees, variance = weights.sum(axis=1), 0
    for cells in (labels == label for label in np.unique(labels)):
        centroid = np.average(points[cells], axis=0, weights=degrees[cells])
        variance += degrees[cells] @ ((points[cells] - centroid) ** 2).sum(axis=1)
    return weights[labels[:, None] != labels].sum() / 2 + variance


@pytest.mark.parametrize("seed", range(3))
def test_moving_cells_repairs_mislabelled_cells_and_lowers_the_energy(seed):
    points, graph, types = simulate_points(seed)
    labels = np.where(np.arange(len(types)) % 10 == 0, (types + 1) % 4, types)
    moved = move_cells(graph, points, labels)
    assert (moved == types).mean() > 0.99
    assert compute_potts_energy(graph, points, moved) < compute_potts_energy(graph, points, labels)


def test_leaves_follow_centroids_where_edges_are_noise(monkeypatch):
    points, graph, types = simulate_points(0, 600)
    noise = sp.random_array(graph.shape, density=0.01, rng=0, dtype=np.float32)
    noisy_graph = (graph + noise + noise.T).tocsr()

    def count_misplaced_cells():
        table = sp.coo_array((np.ones(600), (find_leaves(noisy_graph, points), types))).toarray()
        return 600 - table.max(axis=1).sum()

    with_moves = count_misplaced_cells()
    monkeypatch.setattr(leaves_module, "move_cells", lambda graph, points, labels: labels)
    assert with_moves < count_misplaced_cells()


@pytest.mark.parametrize("initial_size", [1, 900])
def test_leaves_are_neither_tiny_nor_large(initial_size, monkeypatch):
    points, graph, _ = simulate_points(0, 900)
    monkeypatch.setattr(leaves_module, "move_cells", lambda *_: np.arange(900) // initial_size)
    sizes = np.bincount(find_leaves(graph, points))
    assert MIN_CELLS <= sizes.min() <= sizes.max() <= 4 * 30
    assert len(sizes) <= 4 * 30


@pytest.mark.parametrize("seed", range(3))
def test_hierarchy_matches_literal_greedy_merging(seed):
    points, graph, _ = simulate_points(seed, spread=2)
    leaves, weights = find_leaves(graph, points), graph.toarray().astype(float)
    groups = {leaf: leaves == leaf for leaf in range(leaves.max() + 1)}

    def measure_pair(pair):
        first, second = (groups[node] for node in pair)
        reduced_volume = 1 / (1 / weights[first].sum() + 1 / weights[second].sum())
        isolation = reduced_volume / (weights[first][:, second].sum() + 1e-3)
        difference = points[first].mean(axis=0) - points[second].mean(axis=0)
        return isolation * (difference**2).sum() * reduced_volume**0.5, isolation

    hierarchy = merge_leaves(graph, points, leaves)
    for merge, children in enumerate(hierarchy.children):
        expected = min(combinations(groups, 2), key=measure_pair)
        assert set(children) == set(expected)
        assert hierarchy.isolations[merge] == pytest.approx(measure_pair(expected)[1], rel=1e-3)
        groups[leaves.max() + 1 + merge] = groups.pop(expected[0]) | groups.pop(expected[1])


def test_divergence_matches_its_formula_and_ignores_sampling_noise():
    rng, leaves = np.random.default_rng(0), np.arange(300) % 3
    profiles = rng.poisson(rng.lognormal(-1, 1, (2, 200))[leaves // 2]).astype(float)
    actual = compute_divergences(
        make_normalised_matrix(profiles), leaves, np.array([[0, 1], [3, 2]])
    )
    difference = profiles[leaves < 2].mean(axis=0) - profiles[leaves == 2].mean(axis=0)
    noise = profiles.var(axis=0).sum() * (1 / 200 + 1 / 100)
    expected = ((difference**2).sum() - noise) / (profiles.mean(axis=0) ** 2).sum()
    assert actual[1] == pytest.approx(expected, rel=1e-4)
    assert actual[0] < 0.003


def test_default_cut_needs_divergent_profiles_and_reliable_components():
    def count_clusters(**options):
        tree = build_tree(0, **options)[0]
        return len(tree.list_clusters(tree.flag_splits()))

    assert count_clusters() == 4
    assert count_clusters(snr=1e-9) == 1
    strong, faint = (build_tree(0, fold_change=value)[0].strengths[0] for value in (1, 0.05))
    assert faint < strong / 10


@pytest.mark.parametrize("seed", range(4))
def test_cuts_are_nested_span_the_tree_and_keep_their_numbers(seed):
    tree = build_tree(seed)[0]
    cuts = [
        tree.to_labels(tree.flag_splits(resolution))
        for resolution in np.geomspace(MIN_RESOLUTION, MAX_RESOLUTION, 40)
    ]
    assert (len(cuts[0].names), len(cuts[-1].names)) == (1, (len(tree) + 1) // 2)
    for coarse, fine in pairwise(cuts):
        assert (np.count_nonzero(fine.compute_crosstab(coarse), axis=1) == 1).all()
        for name in {*coarse.names} & {*fine.names}:
            assert (coarse.isin({name}) == fine.isin({name})).all()
    default = tree.to_labels(tree.flag_splits())
    assert default.names == tuple(map(str, range(len(default.names))))
    assert (np.diff(default.get_sizes()) <= 0).all()


@pytest.mark.parametrize("seed", range(12))
def test_grafting_any_cells_gives_a_binary_tree_that_contains_the_subtree(seed):
    (tree, types), donor, rng = build_tree(0), build_tree(1)[0], np.random.default_rng(seed)
    is_grafted = np.isin(types, rng.choice(4, 1 + seed % 4)) & (
        rng.random(240) < rng.choice([0.3, 1])
    )
    subtree = type(donor)(
        np.where(is_grafted, donor.cell_leaves, -1),
        donor.parents,
        donor.numbers + 1000,
        donor.split_resolutions,
        donor.strengths,
        donor.atac_fractions,
    )
    grafted = graft_subtree(tree, subtree, 0.8, whole_leaves=seed > 5)
    assert grafted.sizes[0] == 240
    assert grafted.sizes.min() > 0
    assert len(set(grafted.numbers)) == len(grafted)
    assert (grafted.parents < np.arange(len(grafted))).all()
    assert [len(pair) for pair in grafted.children] == (
        2 * np.isfinite(grafted.split_resolutions)
    ).tolist()
    actual, expected = (each.numbers[each.cell_leaves[is_grafted]] for each in (grafted, subtree))
    assert (actual == expected).all()


@pytest.mark.parametrize("seed", range(8))
def test_regrouping_gives_a_node_any_two_sets_of_its_leaves(seed):
    tree, rng = build_tree(0)[0], np.random.default_rng(seed)
    node = seed % 3
    cells, is_first = tree.get_cell_mask(node), (rng.random(len(tree)) < 0.5)[tree.cell_leaves]
    regrouped = regroup_leaves(tree, node, cells & is_first, cells & ~is_first)
    parts = {regrouped.get_cell_mask(child).tobytes() for child in regrouped.children[node]}
    assert parts == {(cells & is_first).tobytes(), (cells & ~is_first).tobytes()}
    assert sorted(regrouped.numbers) == sorted(tree.numbers)
    assert (regrouped.numbers[regrouped.cell_leaves] == tree.numbers[tree.cell_leaves]).all()
    assert [len(pair) for pair in regrouped.children] == (
        2 * np.isfinite(regrouped.split_resolutions)
    ).tolist()
    assert regroup_leaves(tree, node, *map(tree.get_cell_mask, tree.children[node])) is tree


def test_pairing_z_is_calibrated_under_random_pairing():
    rng = np.random.default_rng(0)
    scales = np.geomspace(5, 0.5, 8)
    z_scores = [
        modality_weights._compute_pairing_z(*(rng.normal(size=(2, 300, 8)) * scales))
        for _ in range(300)
    ]
    assert abs(np.mean(z_scores)) < 0.2
    assert 0.85 < np.std(z_scores) < 1.15
