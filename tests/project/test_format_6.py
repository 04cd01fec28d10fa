"""Projects with an edited rare group, and with a full annotation. Never regenerate their files."""

from moc_gui.api import open_project
from tests.support import TEST_DATA_DIRECTORY


def test_format_6_project_has_its_edited_group_without_its_counts():
    analysis = open_project(TEST_DATA_DIRECTORY / "format_6_rare.moc")
    (group,) = analysis.rare()["biclusters"]
    assert group["name"] == "Tuft"
    assert group["cells"] == [f"cell{index}" for index in (1, *range(4, 48, 4))]
    assert analysis.get_rare_membership()["barcode"].tolist() == group["cells"]
    assert analysis.labels(["bicluster"])["bicluster"].value_counts()["Tuft"] == 12


def test_format_6_project_has_its_levels_order_and_hashtags_without_its_counts():
    analysis = open_project(TEST_DATA_DIRECTORY / "format_6_annotation.moc")
    config, names = analysis.project.config, ["hashtag", "cell_cycle_phase", "cell_cycle_s"]
    assert list(config.annotations) == ["annotation_lineage", "annotation", "annotation_state"]
    assert config.group_orders == (("annotation", ("T", "B")),)
    assert (config.params.exclude_genes, config.params.covariates) == (("sex",), ("type",))
    assert [feature.name for feature in analysis.project.appearance.grid] == ["MCM5", "PCNA"]
    assert set(analysis.labels(names)["hashtag"]) >= {"HTO1", "HTO2", "HTO3", "doublet"}
    assert not analysis.project.workspace.timings
