"""Steering of the cluster tree through the API and the command line, and its evidence."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import moc_gui
from moc_gui import InputError
from moc_gui.analysis.cell_cycle import load_phase_genes
from moc_gui.cli import main
from tests.analysis.test_joint_clusters import simulate_counts
from tests.support import (
    make_analysis,
    make_dataset,
    read_string_table,
    simulate_null_counts,
)


def get_clusters(analysis):
    return analysis.labels(["cluster"])["cluster"]


def get_barcodes(analysis, *clusters):
    return analysis.labels(["cluster"]).query("cluster in @clusters")["barcode"]


@pytest.fixture(scope="module")
def analysis(small_dataset):
    return make_analysis(small_dataset)


def test_split_replaces_one_cluster_by_its_children_and_collapse_undoes_it(analysis):
    before, split = get_clusters(analysis), analysis.with_split(0)
    after, tree = get_clusters(split), split.get_cluster_tree(evidence=False)
    assert after[before != "0"].equals(before[before != "0"])
    children = tree[tree["parent"] == "0"].set_index("node")["cell_count"]
    assert after[before == "0"].value_counts().to_dict() == children.to_dict()
    assert set(tree["node"][tree["is_cluster"]]) == set(after) - {""}
    assert split.with_collapsed(children.index[0]).project.config == analysis.project.config


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_edits_changes_only_the_edited_node(analysis, seed):
    rng, tree = np.random.default_rng(seed), analysis.get_cluster_tree(evidence=False)
    parents = dict(zip(tree["node"], tree["parent"], strict=True))
    for _ in range(25):
        before = get_clusters(analysis)
        name, action = rng.choice(sorted(set(before) - {""})), rng.integers(5)
        if action == 0:
            analysis = analysis.with_params(resolution=rng.choice([0.1, 0.8, 1.5, 3]))
        elif action < 3 and name in parents.values():
            after = get_clusters(analysis := analysis.with_split(name))
            assert ((after != before) == (before == name)).all()
            assert {parents[part] for part in after[before == name]} == {name}
        elif parents[name]:
            after = get_clusters(analysis := analysis.with_collapsed(name))
            assert set(after[(after != before) | (before == name)]) == {parents[name]}


def test_edits_survive_new_parameters_and_quality_limits(analysis):
    before = get_clusters(analysis)
    collapsed = analysis.with_collapsed("0")
    is_joined = get_clusters(collapsed) != before
    coarse = analysis.with_params(resolution=0.05)
    split = coarse.with_split(get_clusters(coarse).max())
    for changes in ({"k": 10}, {"rna_min_counts": 500}, {"atac_weight": 0.4}):
        labels = get_clusters(collapsed.with_params(resolution=2, **changes))
        assert labels[is_joined & (labels != "")].value_counts(normalize=True).iloc[0] > 0.95
        labels = get_clusters(split.with_params(**changes))
        is_kept = labels != ""
        assert adjusted_rand_score(get_clusters(split)[is_kept], labels[is_kept]) > 0.6


def test_invalid_edits_name_their_cause(analysis):
    finest = analysis.with_params(resolution=3)
    for call, message in (
        (lambda: analysis.with_split("9999"), "no cluster “9999”"),
        (lambda: analysis.with_collapsed("x"), "no node “x”"),
        (lambda: finest.with_split(get_clusters(finest).max()), "is a leaf"),
        (lambda: analysis.with_params(method="scmoc").with_split("0"), "has no cluster tree"),
        (analysis.with_grafted, "no sub-analysis"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_splitting_a_merged_cluster_takes_it_apart(analysis):
    restored = analysis.with_merged("0", "2").with_split("0+2")
    assert get_clusters(restored).equals(get_clusters(analysis))


def test_each_resolution_acts_on_the_splits_of_its_modality():
    states = np.arange(600) % 4
    rna, atac = simulate_counts(states // 2), simulate_counts(states, seed=1)
    analysis = make_analysis(make_dataset(rna, atac), qc=False)
    assert get_clusters(analysis).nunique() == 4
    assert (
        adjusted_rand_score(
            states // 2, get_clusters(analysis.with_params(rna_resolution=3, atac_resolution=0.1))
        )
        == 1
    )
    table = analysis.get_cluster_tree()
    atac_splits = table[table["atac_split"] == True]  # noqa: E712  Leaves have no value.
    assert atac_splits["cell_count"].tolist() == [300, 300]
    assert (atac_splits["first_peaks"] != "").all()
    assert (atac_splits["first_genes"] == "").all()


def test_subanalysis_keeps_its_parameters_to_itself(analysis):
    barcodes = get_barcodes(analysis, "0", "1")
    subanalysis = analysis.with_cells(barcodes).with_params(resolution=1.4, k=10, max_mito=40)
    whole = subanalysis.with_cells(None)
    assert whole.params == analysis.params
    assert get_clusters(whole).equals(get_clusters(analysis))
    again = whole.with_params(resolution=0.3, min_cells=4).with_cells(barcodes)
    assert again.params == subanalysis.params.with_changes(min_cells=4)


def test_graft_replaces_only_its_cells_and_keeps_their_verdicts(analysis, tmp_path):
    before = get_clusters(analysis)
    subanalysis = analysis.with_cells(get_barcodes(analysis, "0")).with_params(resolution=1.3)
    grafted, is_inside = subanalysis.with_grafted(), before == "0"
    after, parts = get_clusters(grafted), get_clusters(subanalysis)[is_inside]
    assert grafted.params == analysis.params
    assert after[~is_inside].equals(before[~is_inside])
    assert parts.nunique() > 1
    assert (after[is_inside].astype(int) % 100).equals(parts.astype(int))
    columns = ["cells", "verdict", "separation"]
    inner, outer = (each.evidence(reruns=False)[columns] for each in (subanalysis, grafted))
    pd.testing.assert_frame_equal(inner, outer.tail(len(inner)).reset_index(drop=True))
    rebuilt = get_clusters(grafted.with_params(k=10))
    assert adjusted_rand_score(parts, rebuilt[is_inside]) > 0.99


def test_graft_of_any_cells_leaves_other_labels_and_merges(analysis):
    merged = analysis.with_merged("0", "2")
    before, barcodes = get_clusters(merged), get_barcodes(analysis, "0")
    for count in (30, 2 * len(barcodes) // 3):
        grafted = merged.with_cells(barcodes[:count]).with_params(resolution=1.5).with_grafted()
        others = before.index.difference(barcodes.index[:count])
        assert adjusted_rand_score(before[others], get_clusters(grafted)[others]) == 1
    table = grafted.evidence()
    assert table["stability"].isna().tolist() == table["cluster"].str.fullmatch(r"\d{3,}").tolist()


def test_split_keeps_its_two_parts_when_the_tree_is_rebuilt(shared):
    analysis = moc_gui.open_data(shared / "data/pbmc3k")
    split, is_inside = analysis.with_split(0), get_clusters(analysis) == "0"
    rebuilt = split.with_params(max_mito=5)
    unedited, labels = get_clusters(analysis.with_params(max_mito=5)), get_clusters(rebuilt)
    assert labels.nunique() == unedited.nunique() + 1
    assert adjusted_rand_score(get_clusters(split)[is_inside], labels[is_inside]) > 0.4
    assert get_clusters(rebuilt.with_collapsed(labels[is_inside].mode()[0])).equals(unedited)


def test_verdict_depends_neither_on_the_cut_nor_on_stability(analysis):
    expected = analysis.get_cluster_tree().set_index("node")["verdict"]
    for variant, reruns in (
        (analysis, True),
        (analysis.with_split(0), False),
        (analysis.with_params(resolution=1.5), False),
    ):
        verdicts = variant.evidence(reruns=reruns).set_index("cluster")["verdict"]
        assert verdicts.to_dict() == expected[verdicts.index].to_dict()


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_one_cluster_and_no_node_is_distinct(seed):
    counts = (
        np.random.default_rng(seed + 4).poisson(0.5, (400, 300))
        if seed
        else simulate_null_counts(400)
    )
    table = make_analysis(make_dataset(counts)).get_cluster_tree()
    assert table["is_cluster"].sum() == 1
    assert "distinct" not in set(table["verdict"])
    assert (table["told_by"] == "RNA").mean() < 0.05


@pytest.mark.parametrize("covariate", ["", "cell cycle", "sample", "depth"])
def test_split_evidence_names_the_covariate_that_explains_it(covariate):
    is_state, rng = np.arange(400) < 150, np.random.default_rng(0)
    factors = np.ones((400, 600))
    factors[is_state, :50] = 1.3 if covariate == "depth" else 3
    rna = simulate_counts(np.zeros(400, int), depth=3, factors=factors)
    if covariate == "depth":
        rna[is_state] = rng.binomial(rna[is_state], 0.08)
    dataset = make_dataset(rna, samples=is_state if covariate == "sample" else np.arange(400) % 2)
    start = 0 if covariate == "cell cycle" else 300
    dataset.rna.features[start : start + 50] = load_phase_genes()["G2M"][:50]
    root = make_analysis(dataset, qc=False).get_cluster_tree().iloc[0]
    assert root["explained_by"] == covariate
    if covariate != "depth":
        assert set(root["second_genes"].split()) & set(dataset.rna.features[:50])


def test_edits_replay_from_command_line_project_and_exports(small_directory, tmp_path):
    paths = {name: str(tmp_path / name) for name in ("l.csv", "t.csv", "p.moc", "d.h5ad", "d.h5mu")}
    arguments = [
        "--split",
        "0",
        "--collapse",
        "1",
        "--tree",
        paths["t.csv"],
        "--project",
        paths["p.moc"],
    ]
    assert (
        main(["cluster", str(small_directory), "--no-umap", "--out", paths["l.csv"], *arguments])
        == 0
    )
    expected = moc_gui.open_data(small_directory).with_split(0).with_collapsed(1)
    assert read_string_table(paths["l.csv"])["cluster"].tolist() == get_clusters(expected).tolist()
    tree = read_string_table(paths["t.csv"])
    assert (tree["parent"] == "").sum() == 1
    assert ((tree["split_resolution"] == "") == ~tree["node"].isin(tree["parent"])).all()

    reopened = moc_gui.open_project(paths["p.moc"])
    assert get_clusters(reopened.with_params(resolution=2)).equals(
        get_clusters(expected.with_params(resolution=2))
    )
    assert "compute_joint_tree" not in reopened.project.workspace.timings
    for path in (paths["d.h5ad"], paths["d.h5mu"]):
        reopened.export(path)
    for data in (anndata.read_h5ad(paths["d.h5ad"]), mudata.read_h5mu(paths["d.h5mu"])["rna"]):
        assert data.uns["cluster_tree"]["node"].tolist() == tree["node"].tolist()
        assert set(data.obs["cluster_leaf"].dropna()) == set(tree["node"]) - set(tree["parent"])
        assert np.isfinite(data.obsm["X_joint"]).all()


def test_two_writers_keep_their_own_subanalyses_and_edits(small_directory, tmp_path):
    moc_gui.open_data(small_directory).save(path := tmp_path / "p.moc")
    first, second = moc_gui.open_project(path), moc_gui.open_project(path)
    barcodes = get_barcodes(first, "0")
    first.with_split(1).with_cells(barcodes).with_params(resolution=2).save(path)
    second.with_params(resolution=1.1).with_split(2).save(path)
    merged = moc_gui.open_project(path)
    assert merged.with_cells(barcodes).params.rna_resolution == 2
    assert merged.with_cells(None).params.rna_resolution == 1.1
    assert len(merged.project.config.tree_edits) == 2
