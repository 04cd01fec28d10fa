"""Steering the rare groups: κ and μ, names, edited cells, and what the exports keep."""

import json

import anndata
import numpy as np
import pytest

import moc_gui
from moc_gui import InputError
from tests.methods.test_rare_groups import add_markers, simulate_common_types
from tests.methods.test_sccross import compute_naive_contribution
from tests.support import (
    TEST_DATA_DIRECTORY,
    load_shared_tool,
    make_analysis,
    make_dataset,
    make_names,
    write_h5ad_pair,
)

CELL_COUNT = 1600


def simulate_graded_group():
    """A group of 36 cells with a fringe of 8, and a subgroup of 10 of its cells in one sample."""
    counts = simulate_common_types(5, n_cells=CELL_COUNT, depth=900, depth_sigma=0.1)
    add_markers(counts, range(0, 144, 4), range(16), 6)
    counts[0:144:4, :16] *= np.random.default_rng(0).random((36, 16)) > 0.2
    add_markers(counts, range(401, 433, 4), range(16), 0.9)
    add_markers(counts, range(0, 80, 8), range(30, 34), 8)
    return make_dataset(counts, samples=np.arange(CELL_COUNT) // 4 % 2)


@pytest.fixture(scope="module")
def analysis():
    return make_analysis(simulate_graded_group(), qc=False)


def get_largest_group(analysis):
    return max(analysis.rare()["biclusters"], key=lambda group: len(group["cells"]))


def assert_groups_meet_their_mu(analysis):
    counts = simulate_graded_group().rna.counts[:].toarray().astype(float)
    document = analysis.rare()
    for group in document["biclusters"]:
        inside = np.isin(make_names("cell", CELL_COUNT), group["cells"])
        genes = np.flatnonzero(np.isin(make_names("gene", 800), group["genes"]))
        negatives = (counts[np.ix_(inside, genes)] == 0).sum(axis=0)
        assert negatives.mean() <= group["mu"] * inside.sum() + 1e-9
        assert negatives.max() <= np.ceil(group["mu"] * inside.sum())
        assert group["mu"] <= document["mu"]
        arguments = np.log10(counts + 0.1), np.arange(CELL_COUNT) // 4 % 2, inside
        expected = sum(
            compute_naive_contribution(*arguments, gene, document["kappa"]) for gene in genes
        )
        assert group["objective"] == pytest.approx(expected, rel=1e-4, abs=1e-3)


def test_mu_moves_cells_without_repeating_search(analysis):
    automatic, timings = get_largest_group(analysis), dict(analysis.project.workspace.timings)
    core, wide = (get_largest_group(analysis.with_params(mu=mu)) for mu in (0.05, 0.5))
    assert set(core["cells"]) < set(automatic["cells"]) < set(wide["cells"])
    assert core["name"] == automatic["name"] == wide["name"]
    assert get_largest_group(analysis.with_params(mu=automatic["mu"])) == automatic
    repeated = {
        step
        for step, seconds in analysis.project.workspace.timings.items()
        if seconds != timings.get(step)
    }
    assert repeated == {"find_rare_groups"}


@pytest.mark.parametrize("params", [{}, {"mu": 0}, {"mu": 0.5}, {"kappa": 3}], ids=str)
@pytest.mark.parametrize("method", ["ranked", "sccross"])
def test_groups_meet_displayed_mu_and_state_their_objective(analysis, method, params):
    varied = analysis.with_params(rare_method=method, n=3, **params)
    assert varied.rare()["biclusters"]
    assert_groups_meet_their_mu(varied)


@pytest.mark.parametrize("method", ["ranked", "sccross"])
def test_stability_distinguishes_core_from_fringe(analysis, method):
    analysis = analysis.with_params(rare_method=method, n=1 if method == "sccross" else 20, mu=0.2)
    group = get_largest_group(analysis)
    result = analysis.compute_rare_stability(group["name"])
    (row,) = result["grid"].query("kappa == 0.1 and mu == 0.2").to_dict("records")
    assert row["overlap"] > 0.9
    stability = (
        result["cells"]
        .set_index("barcode")["stability"]
        .reindex(make_names("cell", CELL_COUNT))
        .fillna(0)
    )
    assert 0 < stability[401:433:4].mean() < stability[0:144:4].mean()
    assert set(group["genes"]) <= set(result["genes"]["gene"])


def test_exports_keep_nested_groups_and_their_names(analysis, tmp_path):
    inner, outer = sorted(analysis.rare()["biclusters"], key=lambda group: len(group["cells"]))
    assert set(inner["cells"]) < set(outer["cells"])
    named = analysis.with_rare_name(outer["name"], "Tuft").with_rare_name(
        inner["number"], "Tuft, type 2"
    )
    expected = {"Tuft": len(outer["cells"]), "Tuft, type 2": len(inner["cells"])}
    assert named.get_rare_membership()["bicluster"].value_counts().to_dict() == expected
    assert named.rare_table().set_index("group")["cells"].to_dict() == expected
    assert set(named.rare_genes()["bicluster"]) == set(expected)
    labels = named.labels(["bicluster"]).set_index("barcode")["bicluster"]
    assert set(labels[inner["cells"]]) == {"Tuft, type 2"}
    assert (labels == "Tuft").sum() == len(outer["cells"]) - len(inner["cells"])
    for params in ({"mu": 0}, {"mu": 0.6}, {"n_genes": 700}):
        assert {group["name"] for group in named.with_params(**params).rare()["biclusters"]} == set(
            expected
        )
    for name in ("Tuft", "rare 7"):
        with pytest.raises(InputError, match="is taken"):
            named.with_rare_name("Tuft, type 2", name)
    assert get_largest_group(named.with_rare_name("Tuft", ""))["name"] == outer["name"]
    with pytest.raises(InputError, match="Listed groups: rare 1, rare 2"):
        analysis.with_rare_name(9, "Tuft")


def test_edited_cells_hold_at_any_mu_and_are_saved(tmp_path):
    analysis = moc_gui.open_data(write_h5ad_pair(tmp_path, simulate_graded_group()) / "rna.h5ad")
    analysis = analysis.with_params(qc=False)
    group, added = get_largest_group(analysis), make_names("cell", CELL_COUNT)[901:910].tolist()
    edited = analysis.with_rare_cells(group["name"], add=added, remove=group["cells"][-2:])
    assert set(get_largest_group(edited)["cells"]) == {*added, *group["cells"][:-2]}
    for varied in (edited, edited.with_params(mu=0.05)):
        assert set(added) <= set(get_largest_group(varied)["cells"])
        assert_groups_meet_their_mu(varied)
    (edited := edited.with_rare_name(group["name"], "Tuft")).save(tmp_path / "p.moc")
    assert moc_gui.open_project(tmp_path / "p.moc").rare() == edited.rare()
    with pytest.raises(InputError, match="needs at least one"):
        analysis.with_rare_cells(group["name"], remove=group["cells"])


def test_locked_group_keeps_its_cells(analysis):
    group = get_largest_group(narrow := analysis.with_params(mu=0.1))
    locked = narrow.with_rare_locked(group["name"])
    for mu in (0, 0.5):
        assert get_largest_group(locked.with_params(mu=mu))["cells"] == group["cells"]


def test_edit_raises_mu_of_edited_group_only(analysis):
    exact = analysis.with_params(rare_method="sccross", n=2)
    edited = exact.with_rare_cells(1, add=make_names("cell", CELL_COUNT)[901:910])
    first, second = edited.rare_table()["mu"]
    assert first > second == 0.1


def test_released_project_with_exact_problem_opens_as_sccross():
    analysis = moc_gui.open_project(TEST_DATA_DIRECTORY / "format_3_sccross.moc")
    expected = json.loads((TEST_DATA_DIRECTORY / "format_3_sccross.json").read_text())
    assert (analysis.params.rare_method, analysis.params.max_share) == ("sccross", 0.05)
    for actual_group, expected_group in zip(
        analysis.rare()["biclusters"], expected["biclusters"], strict=True
    ):
        assert expected_group.items() <= actual_group.items()
    assert not analysis.project.workspace.timings
    assert (
        analysis.with_params(n=1).rare()["biclusters"][0]["cells"]
        == expected["biclusters"][0]["cells"]
    )


@pytest.mark.parametrize("name", ["baron_mouse", "pbmc3k"])
def test_kappa_and_mu_move_cells_of_real_groups(shared, name):
    path = shared / "data" / name / "rna.h5ad"
    analysis, data = moc_gui.open_data(path).with_params(qc=False), anndata.read_h5ad(path)
    samples = analysis.labels(["sample"])["sample"].to_numpy()

    def get_cells(**params):
        document = analysis.with_params(**params).rare()
        for group in document["biclusters"][:3]:
            assert group["objective"] == pytest.approx(
                load_shared_tool("check_biclusters")["objective"](
                    data, samples, group["cells"], group["genes"], document["kappa"], group["mu"]
                ),
                rel=1e-3,
            )
        return {group["number"]: set(group["cells"]) for group in document["biclusters"][:10]}

    core, wide, automatic = get_cells(mu=0.05), get_cells(mu=0.4), get_cells()
    assert sum(cells < wide.get(number, set()) for number, cells in core.items()) >= 5
    assert any(
        cells != automatic.get(number, cells) for number, cells in get_cells(kappa=1).items()
    )
