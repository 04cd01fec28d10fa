"""Compatibility with projects that released versions saved, checked against their exports.

Never regenerate the files in `tests/data`: they represent the files that users have.
"""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import moc_gui
from moc_gui.engine.config import AnalysisConfig
from moc_gui.methods.clustering import louvain
from moc_gui.params import Params
from tests.support import TEST_DATA_DIRECTORY, read_string_table


def export_and_read(analysis, path):
    analysis.export(path)
    return read_string_table(path)


def assert_export_equals(analysis, expected_path, output_directory):
    expected = read_string_table(expected_path)
    pd.testing.assert_frame_equal(
        export_and_read(analysis, output_directory / "actual.csv")[list(expected)], expected
    )


@pytest.fixture
def changed_defaults(monkeypatch):
    changed_params = Params(n_genes=100, rna_resolution=2, seed=9, mu=0.3, umap_min_dist=0.9)
    monkeypatch.setattr(
        AnalysisConfig.__init__,
        "__defaults__",
        (changed_params, *AnalysisConfig.__init__.__defaults__[1:]),
    )
    assert AnalysisConfig().params.seed == 9


@pytest.fixture
def changed_clustering_method(monkeypatch):
    original = louvain.cluster_cells
    monkeypatch.setattr(louvain, "cluster_cells", lambda *args: original(*args) // 2)


@pytest.mark.parametrize("with_counts", [True, False])
@pytest.mark.parametrize("name", ["study", "recluster", "atac_only"])
def test_format_1_exports_are_unchanged_after_opening_and_resaving(
    name, with_counts, format_1_directory, tmp_path, changed_defaults
):
    if not with_counts:
        shutil.rmtree(format_1_directory / "counts")
    for _ in range(2):
        analysis = moc_gui.open_project(format_1_directory / f"{name}.moc")
        assert_export_equals(analysis, format_1_directory / f"{name}.csv", tmp_path)
        assert not analysis.project.workspace.timings
        analysis.save(format_1_directory / f"{name}.moc")


def test_format_1_preserves_splits_rare_groups_tables_and_references(format_1_directory):
    analysis = moc_gui.open_project(format_1_directory / "study.moc")
    for key in ("biclusters", "common"):
        expected_groups = json.loads((format_1_directory / "study.json").read_text())[key]
        for actual_group, expected_group in zip(analysis.rare()[key], expected_groups, strict=True):
            assert expected_group.items() <= actual_group.items()
    splits = pd.read_csv(format_1_directory / "study_splits.csv")
    assert splits["accepted"].any()
    np.testing.assert_allclose(analysis.splits()["z"], splits["z"])
    assert analysis.labels(["age"])["age"].tolist()[:2] == ["30", "41"]
    assert analysis.project.references == {"cell_types": format_1_directory / "types.csv"}


def test_format_2_opens_with_all_results(format_1_directory):
    analysis = moc_gui.open_project(
        shutil.copy(TEST_DATA_DIRECTORY / "format_2_study.moc", format_1_directory)
    )
    assert_export_equals(analysis, format_1_directory / "study.csv", format_1_directory)
    assert not analysis.project.workspace.timings
    assert analysis.project.workspace.get_dataset().modalities == ("rna", "atac")


def test_format_1_preserves_every_type_of_setting(tmp_path):
    analysis = moc_gui.open_project(TEST_DATA_DIRECTORY / "format_1_every_decision.moc")
    assert_export_equals(analysis, TEST_DATA_DIRECTORY / "format_1_every_decision.csv", tmp_path)
    config = analysis.project.config
    assert (config.params.k, len(config.focus), len(config.rare_excluded)) == (30, 380, 5)
    assert config.blacklist.chromosomes == ("chrSim",)


@pytest.mark.parametrize("name", ["study", "recluster", "atac_only"])
def test_format_1_clusters_are_recomputed_with_the_original_method(
    name, format_1_directory, changed_defaults
):
    analysis = moc_gui.open_project(format_1_directory / f"{name}.moc")
    analysis.project.workspace.stored_results.clear()
    actual, expected = (
        analysis.labels(["cluster"])["cluster"],
        read_string_table(format_1_directory / f"{name}.csv"),
    )
    # Another CPU may round differently, which reassigns a few cells.
    assert pd.crosstab(actual, expected["cluster"]).max().sum() >= 0.98 * len(expected)
    assert actual.nunique() == expected["cluster"].nunique()


@pytest.mark.parametrize("is_checked", [True, False])
def test_irreproducible_labels_persist_across_parameter_changes(
    format_1_directory, changed_clustering_method, is_checked
):
    path, saved_labels = (
        format_1_directory / "study.moc",
        read_string_table(format_1_directory / "study.csv")["cluster"].tolist(),
    )
    analysis = moc_gui.open_project(path)
    if is_checked:
        assert "cluster" in analysis.irreproducible()
        assert "sample" not in analysis.irreproducible()
    assert analysis.labels()["cluster"].tolist() == saved_labels
    for k in (31, 32):
        modified = analysis.with_params(k=k)
        assert modified.labels()["cluster"].tolist() != saved_labels
        modified.save(path)
        analysis = moc_gui.open_project(path)
        assert analysis.labels(["cluster (saved)"])["cluster (saved)"].tolist() == saved_labels
    restored = analysis.with_params(k=30)
    assert restored.labels()["cluster"].tolist() == saved_labels
    assert len(restored.splits()) == len(pd.read_csv(format_1_directory / "study_splits.csv"))


def test_reproducible_labels_are_discarded_after_a_parameter_change(
    small_directory, tmp_path, monkeypatch
):
    analysis, path = moc_gui.open_data(small_directory), tmp_path / "p.moc"
    analysis.labels()
    analysis.save(path)
    same_code = moc_gui.open_project(path)
    assert not same_code.irreproducible()
    assert not same_code.project.workspace.timings
    monkeypatch.setattr("moc_gui.project.project_file.compute_code_hash", lambda: "a later version")
    later_version = moc_gui.open_project(path)
    assert not later_version.irreproducible()
    assert later_version.project.workspace.timings
    later_version.with_params(k=20).save(path)
    assert "cluster" not in {
        stored.name for stored in moc_gui.open_project(path).project.workspace.stored_results
    }
