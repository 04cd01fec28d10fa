import json
import shlex
import shutil
import zipfile
from dataclasses import fields, replace
from pathlib import Path

import mudata
import numpy as np
import pandas as pd
import pytest
import scanpy

import moc_gui
from moc_gui import InputError
from moc_gui.analysis import columns, embeddings
from moc_gui.cli import main
from moc_gui.data import Labels
from moc_gui.engine.results import Result
from moc_gui.project import scripts
from moc_gui.project.migrations import FORMAT_VERSION
from moc_gui.project.project import Appearance
from moc_gui.project.schema import ATTRIBUTES_BY_KEY, RECORDS, decode_value, encode_value
from tests.io.writers import write_lines
from tests.support import make_dataset, write_h5ad_pair


@pytest.fixture
def saved_project(small_directory, tmp_path, memoized_methods):
    """An analysis with every type of result, and its project file, saved next to its data."""
    analysis = moc_gui.open_data(
        shutil.copytree(small_directory, tmp_path / "work/counts")
    ).with_params(k=30)
    cells = analysis.labels()["barcode"]
    table = write_lines(
        tmp_path / "donors.csv",
        ["cell,donor", *(f"{cell},0{index % 2}" for index, cell in enumerate(cells))],
    )
    analysis = analysis.with_metadata(table).with_params(sample_key="donor").with_cells(cells[:800])
    analysis = analysis.with_annotation("T cell, γδ", cells[:50]).with_annotation(
        "=1+1", cells[40:60]
    )
    analysis.labels(["bicluster", "doublet_score"], umap=True)
    analysis.export(tmp_path / "before.csv")
    analysis.save(tmp_path / "work/p.moc")
    return analysis, tmp_path / "work/p.moc"


def test_reopening_computes_nothing_and_needs_no_data(saved_project, tmp_path):
    analysis, path = saved_project
    shutil.rmtree(path.parent / "counts")
    reopened = moc_gui.open_project(path)
    reopened.export(tmp_path / "after.csv")
    assert (tmp_path / "after.csv").read_bytes() == (tmp_path / "before.csv").read_bytes()
    assert reopened.project.config == analysis.project.config
    assert reopened.rare() == analysis.rare()
    assert not reopened.project.workspace.timings
    with pytest.raises(InputError, match="counts are not available"):
        reopened.with_params(k=40).labels()
    reopened.save(path)
    assert moc_gui.open_project(path).labels().equals(analysis.labels())


def test_moved_data_is_relocated_and_changed_data_is_rejected(
    saved_project, tmp_path, small_directory
):
    analysis, path = saved_project
    expected = analysis.with_params(k=40).labels(["cluster"])
    path = shutil.move(path.parent, tmp_path / "laptop") / "p.moc"
    assert moc_gui.open_project(path).with_params(k=40).labels(["cluster"]).equals(expected)
    write_h5ad_pair(path.parent / "counts", make_dataset(np.ones((5, 5)), np.ones((5, 5))))
    with pytest.raises(InputError, match="not those that the project was made from"):
        moc_gui.open_project(path).with_params(k=40).labels()
    assert (
        moc_gui.open_project(path, data=small_directory)
        .with_params(k=40)
        .labels(["cluster"])
        .equals(expected)
    )


def test_corrupted_project_is_rejected_or_loads_unchanged(saved_project):
    analysis, path = saved_project
    content, rng, error_messages = path.read_bytes(), np.random.default_rng(0), []
    for offset in rng.integers(len(content), size=40):
        for corrupted in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :],
        ):
            path.write_bytes(corrupted)
            try:
                assert moc_gui.open_project(path).labels().equals(analysis.labels())
            except InputError as error:
                error_messages.append(str(error))
    assert len(error_messages) > 60
    assert all("p.moc" in message for message in error_messages)


def test_newer_format_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "p.moc", "w") as archive:
        archive.writestr(
            "project.json",
            json.dumps({"format": FORMAT_VERSION + 1, "results": {"$": "Unheard of"}}),
        )
    with pytest.raises(InputError, match=f"format {FORMAT_VERSION + 1}, from a newer moc-gui"):
        moc_gui.open_project(tmp_path / "p.moc")


def test_exports_open_in_scanpy_and_mudata(saved_project, tmp_path):
    analysis, _ = saved_project
    labels = analysis.labels()
    for name in ("out.h5mu", "out.h5ad", "loupe.csv"):
        analysis.export(tmp_path / name, loupe=True)
    mdata, adata = (
        mudata.read_h5mu(tmp_path / "out.h5mu"),
        scanpy.io.read_h5ad(tmp_path / "out.h5ad"),
    )
    for data in (mdata, mdata["rna"], adata):
        for column in ("cluster", "annotation"):
            assert data.obs[column].astype(object).fillna("").tolist() == labels[column].tolist()
        assert json.loads(data.uns["moc_gui"])["k"] == 30
    np.testing.assert_array_equal(mdata["atac"].obsm["X_umap"][:, 0], labels["atac_umap_1"])
    assert set(adata.obsm) == {"X_pca", "X_joint", "X_umap", "X_lsi_atac", "X_umap_atac"}
    loupe = pd.read_csv(tmp_path / "loupe.csv")
    assert list(loupe)[:3] == ["Barcode", "sample", "cluster"]
    assert "rna_umap_1" not in loupe


def test_export_never_overwrites_or_becomes_an_input(saved_project, tmp_path):
    analysis, path = saved_project
    for candidate in (analysis, moc_gui.open_project(path)):
        for protected_path in (path.parent / "counts/rna.h5ad", tmp_path / "donors.csv", path):
            expected = protected_path.read_bytes()
            with pytest.raises(InputError, match="Cannot write"):
                candidate.export(protected_path)
            if protected_path != path:
                with pytest.raises(InputError, match="Cannot write"):
                    candidate.save(protected_path)
            assert protected_path.read_bytes() == expected
    analysis.export(path.parent / "counts/out.h5mu")
    assert len(moc_gui.open_data(path.parent / "counts").labels(["sample"])) == 900


@pytest.mark.parametrize("via_project_file", [False, True])
def test_generated_command_and_script_reproduce_the_labels(
    saved_project, via_project_file, small_directory, tmp_path, monkeypatch
):
    analysis, path = saved_project
    if not via_project_file:
        analysis = moc_gui.open_data(small_directory, rna_layer="X").with_params(
            k=12, drop_components=[2, 3], harmony=True
        )
    assert scripts.needs_project_file(analysis.project) == via_project_file
    expected, project_path = (
        analysis.labels()["cluster"].tolist(),
        path if via_project_file else None,
    )
    monkeypatch.chdir(tmp_path)
    assert (
        main(
            [
                *shlex.split(scripts.format_shell_command(analysis.project, project_path))[1:],
                "--no-umap",
            ]
        )
        == 0
    )
    assert (
        pd.read_csv("labels.csv", dtype=str, keep_default_na=False)["cluster"].tolist() == expected
    )
    exec(scripts.format_python_script(analysis.project, project_path), variables := {})
    assert variables["labels"]["cluster"].tolist() == expected


def test_schema_lists_every_field_of_its_records():
    """If this fails, a stored record has changed: see the docstring of `project/schema.py`."""
    derived = {("bicluster", "name")}  # It follows from the settings.
    for tag, (record_type, _) in RECORDS.items():
        assert list(ATTRIBUTES_BY_KEY[tag].values()) == [
            field.name for field in fields(record_type) if (tag, field.name) not in derived
        ]


def test_reserved_keys_round_trip_as_group_names():
    appearance = Appearance(colours={"annotation": {"$": "#102030", "member": "#000000"}})
    assert decode_value(json.loads(json.dumps(encode_value(appearance))), Path) == appearance


def test_reference_paths_resolve_after_project_is_moved(saved_project, tmp_path):
    analysis, path = saved_project
    (path.parent / "lists").mkdir()
    references = {"cell_types": write_lines(path.parent / "lists/types.csv", ["T cell,Sim1"])}
    replace(analysis, project=replace(analysis.project, references=references)).save(path)
    directory = shutil.move(path.parent, tmp_path / "laptop")
    moved = moc_gui.open_project(directory / "p.moc").project
    assert moved.references == {"cell_types": directory / "lists/types.csv"}
    assert directory / "counts/rna.h5ad" in moved.get_input_paths()


def test_new_labelling_and_embedding_are_saved_once_registered(
    small_directory, tmp_path, monkeypatch
):
    def label_count_parity(context):
        return Labels.from_strings(
            np.where(context.data["rna"].counts[:].sum(axis=1) % 2, "odd", "even")
        )

    monkeypatch.setattr(Result, "registry", dict(Result.registry))
    parity = columns.ComputedColumn(Result("parity", label_count_parity), "groups")
    monkeypatch.setattr(columns, "COMPUTED_COLUMNS", [*columns.COMPUTED_COLUMNS, parity])
    extra_embedding = replace(embeddings.RNA, name="twin")
    monkeypatch.setattr(embeddings, "EMBEDDINGS", [*embeddings.EMBEDDINGS, extra_embedding])
    analysis = moc_gui.open_data(counts := shutil.copytree(small_directory, tmp_path / "counts"))
    extra_embedding.get_umap(analysis.project.create_context())
    expected = analysis.labels()
    assert {"parity", "twin_umap_1"} <= set(expected)
    analysis.save(tmp_path / "p.moc")
    shutil.rmtree(counts)
    assert moc_gui.open_project(tmp_path / "p.moc").labels().equals(expected)
