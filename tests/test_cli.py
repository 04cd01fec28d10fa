import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from moc_gui.cli import main
from moc_gui.demo import simulation
from moc_gui.demo.references import write_demo_references
from tests.io.writers import write_lines


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def test_cluster_writes_labels_timings_and_a_project_that_export_reads(small_directory, tmp_path):
    output_path, timings_path, project_path = (
        tmp_path / name for name in ("labels.csv", "t.json", "p.moc")
    )
    assert (
        run_cli(
            "cluster",
            small_directory,
            "--out",
            output_path,
            "--k",
            20,
            "--timings",
            timings_path,
            "--project",
            project_path,
        )
        == 0
    )
    labels = pd.read_csv(output_path)
    assert list(labels)[:7] == [
        "barcode",
        "sample",
        "cluster",
        "rna_cluster",
        "atac_cluster",
        "scmoc_published",
        "qc",
    ]
    assert len(labels) == 900
    assert {
        "load",
        "import",
        "rna_compute_umap",
        "atac_compute_umap",
        "compute_confirmed_clustering",
    } <= set(json.loads(timings_path.read_text()))
    assert run_cli("export", project_path, "--out", tmp_path / "again.csv") == 0
    assert (tmp_path / "again.csv").read_bytes() == output_path.read_bytes()


def test_rare_writes_groups_and_respects_excluded_cells(tmp_path):
    output_path = tmp_path / "rare.json"
    assert (
        run_cli(
            "rare",
            "--demo",
            "--out",
            output_path,
            "--n",
            1,
            "--kappa",
            "auto",
            "--genes",
            tmp_path / "genes.csv",
        )
        == 0
    )
    (first_group,) = json.loads(output_path.read_text())["biclusters"]
    assert set(pd.read_csv(tmp_path / "genes.csv").query("bicluster == 'rare 1'")["gene"]) == set(
        first_group["genes"]
    )
    assert (
        run_cli(
            "rare",
            "--demo",
            "--out",
            output_path,
            "--exclude-cells",
            write_lines(tmp_path / "x.txt", first_group["cells"]),
        )
        == 0
    )
    assert not set(json.loads(output_path.read_text())["biclusters"][0]["cells"]) & set(
        first_group["cells"]
    )


def test_markers_output_is_valid_input_for_enrich_and_motifs(small_directory, tmp_path):
    reference_paths, output_path = write_demo_references(tmp_path), tmp_path / "out.csv"

    def write_zeta_markers(modality):
        assert (
            run_cli(
                "markers",
                small_directory,
                "--groups",
                "simulated_type",
                "--modality",
                modality,
                "--out",
                output_path,
            )
            == 0
        )
        table = pd.read_csv(output_path)
        assert list(table) == [
            "group",
            "feature",
            "log2_fold_change",
            "share_in",
            "share_out",
            "p",
            "p_adjusted",
        ]
        return write_lines(
            tmp_path / "query.txt",
            table.query("group == 'Zeta' and log2_fold_change > 0 and p_adjusted < 0.05")[
                "feature"
            ],
        )

    genes_path = write_lines(tmp_path / "genes.txt", simulation.build_gene_names())
    assert (
        run_cli(
            "enrich",
            write_zeta_markers("rna"),
            "--sets",
            reference_paths["gene_sets"],
            "--universe",
            genes_path,
            "--out",
            output_path,
        )
        == 0
    )
    assert pd.read_csv(output_path)["name"][0] == "Simulated Zeta programme"
    peaks_path = write_lines(tmp_path / "peaks.bed", simulation.build_peak_names()[4000:])
    assert (
        run_cli(
            "motifs",
            write_zeta_markers("atac"),
            "--background",
            peaks_path,
            "--genome",
            reference_paths["genome"],
            "--motifs",
            reference_paths["motifs"],
            "--out",
            output_path,
        )
        == 0
    )
    table = pd.read_csv(output_path)
    assert list(table)[:5] == ["id", "name", "fold_enrichment", "p", "p_adjusted"]
    assert table["name"][0] == "SimFactor8"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--k", "0"], "k cannot be 0"),
        (["--resolution", "nan"], "cannot be nan"),
        (["--set", "resolutoin=1"], "Did you mean"),
        (["--set", "k"], "name=value"),
        (["--sample-key", "donor"], "no column “donor”"),
        (["--rna", "absent.h5ad"], "no such file"),
        (["--project", "nowhere/p.moc"], "directory does not exist"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(
    arguments, message, small_directory, tmp_path, capsys
):
    assert run_cli("cluster", small_directory, "--out", tmp_path / "labels.csv", *arguments) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_cli_runs_without_qt_under_numba_workqueue_threading_layer(small_directory, tmp_path):
    script = "import sys, moc_gui.cli as cli; assert not (cli.main() or 'PySide6' in sys.modules)"
    arguments = ["sweep", small_directory, "--vary", "k=30,40,50", "--out", tmp_path / "sweep.csv"]
    subprocess.run(
        [sys.executable, "-c", script, *arguments],
        check=True,
        env=os.environ | {"NUMBA_THREADING_LAYER": "workqueue"},
    )
    assert list(pd.read_csv(tmp_path / "sweep.csv"))[:4] == [
        "k",
        "clusters",
        "silhouette",
        "stability",
    ]


def test_columns_option_computes_only_those_columns(small_directory, tmp_path):
    output_path, timings_path = tmp_path / "labels.csv", tmp_path / "t.json"
    options = "--out", output_path, "--timings", timings_path
    assert run_cli("cluster", small_directory, "--columns", "cluster, qc", *options) == 0
    assert list(pd.read_csv(output_path)) == ["barcode", "cluster", "qc"]
    step_names = " ".join(json.loads(timings_path.read_text()))
    assert "compute_joint_tree" in step_names
    assert "louvain" not in step_names and "umap" not in step_names
    for columns, name in (("absent", "labels.csv"), ("cluster", "labels.h5ad")):
        assert (
            run_cli("cluster", small_directory, "--columns", columns, "--out", tmp_path / name) == 2
        )
