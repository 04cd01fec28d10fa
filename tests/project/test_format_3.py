"""Format 3 projects that commit b890598 wrote. Never regenerate them: users have such files.

- `format_3_study.moc` has every result, on the counts in `format_1/counts`. The `.csv` and `.json`
  of that name are the same commit's exports.
- `format_3_demo.moc` has the values that conflict with the study's: `demo`, `qc=False` and
  `rare_start`. Its overview, splits and `common` bicluster were assigned, not computed.
- `format_3_cells.moc` has `paths`, duplicate barcodes, and an input file's embedding.
- `format_3_joint.moc` has flat joint clusters with a merge, and a `.csv`.
- `format_3_sccross.moc` has the solutions of the exact problem, and a `.json`.
"""

import io
import json
import shutil
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from moc_gui.api import open_project
from moc_gui.data import Feature, Source, Split
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.results import Result
from moc_gui.params import Params
from moc_gui.project.project import Appearance
from moc_gui.project.schema import ATTRIBUTES_BY_KEY, RECORDS
from tests.support import read_string_table

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SAVED_DIRECTORY = Path("/tmp/study")
PROJECT_NAMES = ("study", "demo", "cells")
EXPECTED_PARAMS = {
    "method": "scmoc", "k": 30, "rna_resolution": 0.9, "atac_resolution": 0.7,
    "imputation": "cluster", "lsi": "paper", "n_genes": 1000, "rna_components": 15,
    "atac_components": 12, "drop_components": (1,), "graph_k": 25, "min_overlap": 0.07,
    "min_part": 0.12, "min_z": 3.0, "atac_states": False, "auto_align": False, "harmony": True,
    "umap_neighbours": 15, "umap_min_dist": 0.2, "seed": 7, "kappa": 0.15, "mu": 0.2, "n": 10,
    "min_genes": 2, "max_share": 0.04, "max_gene_share": 0.3, "exclude": "genes",
    "across_samples": False, "per_million": True, "sample_key": "donor", "qc": True,
    "depth_mads": 4.0, "max_mito": 25.0, "mito_genes": "mt-Sim1, mt-Sim2", "min_cells": 2,
    "max_peak_share": 0.04, "rna_min_counts": 100, "rna_max_counts": 3000, "rna_min_features": 50,
    "rna_max_features": 1400, "atac_min_counts": 10, "atac_max_counts": 2000,
    "atac_min_features": 8, "atac_max_features": 1500,
}  # fmt: skip


def get_project_path(name):
    return DATA_DIRECTORY / f"format_3_{name}.moc"


def read_document(path):
    """Read `project.json` with its arrays inlined, independently of the package's reader."""
    with zipfile.ZipFile(path) as archive:

        def inline_array(node):
            if node.get("$") != "array":
                return node
            content = archive.read(node["member"])
            if node["member"].endswith(".jsonl"):
                return [string for line in content.splitlines() for string in json.loads(line)]
            array = np.load(io.BytesIO(content))
            return array.dtype.str, array.shape, array.tobytes()

        return json.loads(archive.read("project.json"), object_hook=inline_array)


def read_portable_document(path):
    """Omit the values that depend on the environment or the output directory, but not the keys."""
    document = read_document(path)
    results = [result | {"reproduced_by": None} for result in document["results"]]
    return document | {"format": None, "versions": None, "saved_in": None, "results": results}


def iterate_records(node):
    if isinstance(node, dict):
        if "$" in node:
            yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from iterate_records(child)


def collect_record_keys(node):
    return {(record["$"], key) for record in iterate_records(node) for key in record}


def collect_stored_names(path):
    document = read_document(path)
    results = document["results"]
    return {
        "sections": set(document),
        "cells": set(document["cells"]),
        "decisions": set(document["decisions"]),
        "references": set(document["references"]),
        "records": collect_record_keys(document),
        "result_keys": {key for result in results for key in result},
        "results": {result["name"]: collect_record_keys(result["value"]) for result in results},
        "table_columns": {
            name
            for record in iterate_records(document)
            if record["$"] == "table"
            for name, _ in record["columns"]
        },
    }


def assert_contains(actual, expected):
    """Assert that `actual` equals `expected`, except for keys and set members that it adds."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual >= expected if isinstance(expected, set) else actual == expected


def get_indices(cell_set):
    return np.flatnonzero(cell_set.mask).tolist()


def get_result(analysis, name):
    return Result.registry[name](analysis.project.create_context())


@pytest.fixture(params=["released", "saved_again"])
def open_fixture(request, tmp_path):
    """Open a project without its counts, so that no result can be recomputed from them."""

    def open_by_name(name):
        analysis = open_project(get_project_path(name))
        if request.param == "released":
            return analysis
        analysis.save(tmp_path / "saved.moc")
        return open_project(tmp_path / "saved.moc")

    return open_by_name


def test_fixtures_cover_every_record_tag_and_field():
    documents = [read_document(path) for path in DATA_DIRECTORY.glob("format_[3-9]_*.moc")]
    records = list(iterate_records(documents))
    assert {record["$"] for record in records} == {*RECORDS, "path", "table", "mapping"}
    populated = {(record["$"], key) for record in records for key in record if record[key]}
    declared = {(tag, key) for tag, keys in ATTRIBUTES_BY_KEY.items() for key in keys}
    assert declared - populated == {("source", "in_memory")}  # Always saved empty.


def test_fixtures_cover_every_result_and_setting():
    documents = [read_document(path) for path in DATA_DIRECTORY.glob("format_[3-9]_*.moc")]
    result_names = {result["name"] for document in documents for result in document["results"]}
    assert result_names == set(Result.registry)
    decisions = [item for document in documents for item in document["decisions"].items()]
    assert {name for name, value in decisions if value} == set(AnalysisConfig().to_settings())


def test_study_has_expected_config(open_fixture):
    config = open_fixture("study").project.config
    assert config.params == Params(**EXPECTED_PARAMS)
    assert get_indices(config.focus) == list(range(580))
    assert get_indices(config.dropped) == [20, 21, 22, 23]
    assert get_indices(config.rare_excluded) == [30, 31, 32, 33, 34]
    assert config.blacklist.chromosomes == ("chrSim", "chrSim")
    assert config.blacklist.starts.tolist() == [0, 30000]
    assert config.blacklist.ends.tolist() == [1000, 32000]
    assert [(merge.labelling, len(merge.cells), merge.focus) for merge in config.merges] == [
        ("rna_cluster", 234, config.focus),
        ("scmoc", 113, config.focus),
    ]
    columns = dict(config.columns)
    assert list(columns) == ["donor", "age", "score", "condition", "annotation", "pinned"]
    assert config.annotation.to_strings().tolist() == ["T cell, γδ"] * 10 + ["$"] * 5 + [""] * 585
    np.testing.assert_array_equal(columns["score"].values, [*np.arange(590) + 0.5, *[np.nan] * 10])


def test_study_has_expected_source_references_and_tables(open_fixture):
    project = open_fixture("study").project
    rna, atac = (SAVED_DIRECTORY / "counts" / f"{modality}.h5ad" for modality in ("rna", "atac"))
    assert project.workspace.source == Source(
        rna=(rna,),
        atac=(atac,),
        rna_layer="X",
        atac_layer="X",
        cells_in="rows",
        keep_droplets=True,
        read_before=(atac, rna),
        keep_values=True,
        keep_features=True,
        match_symbols=True,
    )
    assert project.workspace.modalities == ("rna", "atac")
    assert project.workspace.fingerprint == 505123297
    assert project.references == {
        "cell_types": SAVED_DIRECTORY / "types.csv",
        "gene_sets": SAVED_DIRECTORY / "sets.gmt",
        "motifs": SAVED_DIRECTORY / "motifs.jaspar",
        "genome": SAVED_DIRECTORY / "genome.fa",
        "genes": SAVED_DIRECTORY / "genes.gtf",
        "fragments 1": SAVED_DIRECTORY / "a/fragments.tsv.gz",
        "fragments 2": SAVED_DIRECTORY / "b/fragments.tsv.gz",
    }
    table_names = ("blacklist.bed", "donors.csv", "samples.csv", "scores.csv")
    assert project.tracked_files.tables == {SAVED_DIRECTORY / name for name in table_names}


def test_study_has_expected_appearance(open_fixture):
    assert open_fixture("study").project.appearance == Appearance(
        colouring=Feature(modality="rna", index=4, name="Sim5"),
        grouping="rna_cluster",
        tab="Markers",
        embeddings=("joint", "atac"),
        colours={"cluster": {"0": "#112233"}, "annotation": {"$": "#abcdef"}},
        second_colouring=Feature(modality="atac", index=2, name="chrSim:1500-1700"),
        blended=True,
        split_by="condition",
    )


def test_study_exports_equal_released_exports(open_fixture, tmp_path):
    analysis = open_fixture("study")
    expected = read_string_table(DATA_DIRECTORY / "format_3_study.csv")
    assert {"cluster (saved)", "rna_cluster (saved)"} <= set(expected)
    analysis.export(tmp_path / "labels.csv", list(expected)[1:])
    pd.testing.assert_frame_equal(read_string_table(tmp_path / "labels.csv"), expected)
    expected_groups = json.loads((DATA_DIRECTORY / "format_3_study.json").read_bytes())
    assert_contains(analysis.rare(), expected_groups)
    assert not analysis.project.workspace.timings


def test_study_returns_every_result_without_computing(open_fixture):
    analysis, stored_names = (
        open_fixture("study"),
        {result["name"] for result in read_document(get_project_path("study"))["results"]},
    )
    results = {name: get_result(analysis, name) for name in stored_names}
    assert not analysis.project.workspace.timings
    assert (results["atac_verdict"], results["aligned"]) == ("signal", True)
    assert results["qc_notes"][1] == "Ignored 5 blacklisted peaks."
    assert results["rna_metrics"].loc[98, ["counts", "features"]].tolist() == [613, 363]
    document = read_document(get_project_path("study"))
    expected = {result["name"]: result["value"] for result in document["results"]}
    for embedding in ("rna", "atac", "atac_measured", "joint"):
        for name in (f"{embedding}_umap", f"{embedding}_preview"):
            assert (results[name].dtype.str, (600, 2), results[name].tobytes()) == expected[name]


def test_demo_has_expected_settings_and_overview(open_fixture):
    analysis = open_fixture("demo")
    assert analysis.project.workspace.source == Source(demo=True)
    assert analysis.params.qc is False
    assert get_indices(analysis.project.config.rare_start) == [118, 381, 742, 1142]
    overview = get_result(analysis, "overview")
    assert asdict(overview.summaries[0]) == {
        "modality": "rna",
        "n_features": 1500,
        "density": 0.38534355555555555,
        "layer": "counts",
        "layers": ("X", "counts"),
        "scale": "recovered",
    }
    assert overview.notes[0].startswith("Simulated data")
    assert (overview.cells_in, overview.excluded_files) == (
        "columns",
        (SAVED_DIRECTORY / "notes.txt",),
    )
    assert overview.dropped_droplets is overview.dropped_features is overview.matched_by_id is True


def test_demo_has_expected_splits_and_rare_groups(open_fixture):
    analysis = open_fixture("demo")
    accepted, rejected = get_result(analysis, "splits")
    assert accepted == Split(
        parent="3",
        origin="ATAC only",
        parts=("3a", "3b"),
        z=9.5,
        gap=True,
        accepted=True,
        remark="Two modes.",
    )
    assert (rejected.gap, rejected.accepted) == (True, False)
    assert get_result(analysis, "rare_groups").ending.startswith("Grown from the selected cells.")
    groups = get_result(analysis.with_rare_start(None), "rare_groups")
    assert (groups.kappa, groups.mu, len(groups.biclusters)) == (100 / 3000, 0.1, 1)
    (common,) = groups.common
    assert (common.cells.tolist(), common.related.tolist()) == ([1, 2, 3], [7, 8])
    assert (common.genes, common.objective, common.mu) == (("Sim1", "Sim2"), 4.5, 0.3)
    assert (common.strength, common.number, common.isolation) == (2.5, 2, 0.6)


def test_cells_have_expected_ids_metadata_and_embeddings(open_fixture):
    project = open_fixture("cells").project
    cells = project.workspace.cells
    barcodes = [f"simulated-{number:04}" for number in range(1, 7)]
    assert project.workspace.source.paths == (SAVED_DIRECTORY / "cells.h5ad",)
    assert cells.barcodes.tolist() == barcodes * 2
    assert cells.ids.tolist() == [f"{barcode}_{sample}" for sample in "ab" for barcode in barcodes]
    np.testing.assert_array_equal(cells.metadata["age"].values, np.arange(12) + 0.5)
    np.testing.assert_array_equal(cells.embeddings["umap"], np.arange(24).reshape(12, 2))
    assert project.appearance == Appearance(colouring="age", second_colouring="sample")


@pytest.mark.parametrize("name", PROJECT_NAMES)
def test_saving_again_writes_the_released_keys_and_values(name, tmp_path):
    released_path, saved_path = get_project_path(name), tmp_path / "saved.moc"
    open_project(released_path).save(saved_path)
    assert_contains(read_portable_document(saved_path), read_portable_document(released_path))


def test_recomputed_results_are_saved_under_the_released_names(tmp_path):
    """Saving copies stored results under their old names, so only recomputing detects a rename."""
    shutil.copytree(DATA_DIRECTORY / "format_1" / "counts", tmp_path / "counts")
    analysis = open_project(shutil.copy(get_project_path("study"), tmp_path))
    analysis.project.workspace.stored_results.clear()
    expected = collect_stored_names(get_project_path("study"))
    for name in expected["results"]:
        get_result(analysis, name)
    analysis.save(tmp_path / "saved.moc")
    assert_contains(collect_stored_names(tmp_path / "saved.moc"), expected)
