"""Projects with a cluster tree, and those from before it. Never regenerate their files.

`use_saved_clusters` was assigned in `format_5_tree.moc`, so that no setting has its default.
"""

import pytest

from moc_gui import InputError
from moc_gui.api import open_project
from tests.support import TEST_DATA_DIRECTORY, read_string_table


def test_format_5_project_opens_whole_and_is_steered_without_its_counts():
    analysis = open_project(TEST_DATA_DIRECTORY / "format_5_tree.moc")
    config = analysis.project.config
    assert (len(config.tree_edits), len(config.grafts), len(config.subanalyses)) == (1, 1, 2)
    assert analysis.params.atac_weight == 0.5
    assert analysis.labels(["cluster"])["cluster"].value_counts().to_dict() == {
        "6": 120, "2": 60, "102": 20, "109": 12, "106": 11, "108": 7, "104": 5, "110": 5,
    }  # fmt: skip
    assert analysis.with_split(6).labels(["cluster"])["cluster"].nunique() == 9
    assert not analysis.project.workspace.timings


def test_flat_joint_clusters_stay_until_they_are_recomputed(format_1_directory, tmp_path):
    expected = read_string_table(TEST_DATA_DIRECTORY / "format_3_joint.csv")["cluster"].tolist()
    path, counts = TEST_DATA_DIRECTORY / "format_3_joint.moc", format_1_directory / "counts"
    open_project(path, data=counts).save(tmp_path / "p.moc")
    analysis = open_project(tmp_path / "p.moc")
    assert analysis.labels(["cluster"])["cluster"].tolist() == expected
    with pytest.raises(InputError, match="Recompute them"):
        analysis.with_split("2")
    table = analysis.with_recomputed_clusters().labels(["cluster", "cluster (saved)"])
    saved = table["cluster (saved)"]
    assert saved.replace({"0": "0+1", "1": "0+1"}).tolist() == expected
    assert table["cluster"].tolist() != expected
