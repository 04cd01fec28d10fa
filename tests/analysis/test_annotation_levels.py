"""The annotation's levels, and the user's order of groups."""

import anndata
import pytest

import moc_gui
from moc_gui import InputError
from tests.methods.test_rare_groups import simulate_common_types
from tests.support import make_dataset, make_names, write_h5ad_pair

CELLS = make_names("cell", 400).tolist()


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    dataset = make_dataset(simulate_common_types(0, 400, depth=1500))
    return moc_gui.open_data(write_h5ad_pair(tmp_path_factory.mktemp("data"), dataset) / "rna.h5ad")


def test_each_level_is_exported_as_separate_column(analysis, tmp_path):
    root = analysis.get_cluster_tree(evidence=False)["node"][0]
    named = (
        analysis.with_annotation("naive", CELLS[:5], "state")
        .with_annotation("T", CELLS[:10])
        .with_node_annotation("Lymphoid", root, "lineage")
    )
    named.save(tmp_path / "p.moc")
    table = moc_gui.open_project(tmp_path / "p.moc").labels().filter(like="annotation")
    assert list(table) == ["annotation_lineage", "annotation", "annotation_state"]
    assert table.iloc[[0, 7, 20]].to_numpy().tolist() == [
        ["Lymphoid", "T", "naive"], ["Lymphoid", "T", ""], ["Lymphoid", "", ""],
    ]  # fmt: skip
    with pytest.raises(InputError, match="one of lineage, type, state"):
        analysis.with_annotation("T", CELLS[:1], "kind")


def test_two_saves_merge_a_level_cell_by_cell_and_keep_both_orders(analysis, tmp_path):
    first = analysis.with_annotation("A", CELLS[:5], "lineage").with_group_order("cluster", [2])
    first.save(path := tmp_path / "p.moc")
    second = analysis.with_annotation("B", CELLS[5:9], "lineage")
    second.with_group_order("annotation_lineage", ["B"]).save(path)
    merged = moc_gui.open_project(path)
    assert merged.expression(["gene99"], "annotation_lineage")["group"].tolist() == ["B", "A"]
    assert merged.expression(["gene99"])["group"][0] == "2"


def test_order_reaches_tables_and_categories_but_changes_no_label(analysis, tmp_path):
    named = analysis.with_annotation("A", CELLS[::2]).with_annotation("B", CELLS[1::2])
    ordered = named.with_group_order("annotation", ["B"]).with_group_order("cluster", [3, 1])
    assert ordered.labels().equals(named.labels())
    assert ordered.markers()["group"].unique().tolist() == ["3", "1", "0", "2"]
    ordered.with_annotation("Z", CELLS[1::2]).export(tmp_path / "out.h5ad")
    obs = anndata.read_h5ad(tmp_path / "out.h5ad").obs
    assert obs["annotation"].cat.categories.tolist() == ["Z", "A"]
    assert obs["cluster"].cat.categories.tolist() == ["3", "1", "0", "2"]
    with pytest.raises(InputError, match="no group “C”"):
        named.with_group_order("annotation", ["C"])
