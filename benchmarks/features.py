"""Timings of each feature through the API and the command line."""

import json
import sys

import numpy as np
import pandas as pd
import scanpy

import moc_gui
from benchmarks.harness import measure_seconds, print_header, print_row, run_process
from benchmarks.window import write_references
from moc_gui.io.references.sequences import read_motifs
from moc_gui.methods.genome.motif_scan import scan_sequences
from tests.support import SHARED_DIRECTORY


def time_features_by_size(harness):
    """Time API calls in sequence on one analysis, and commands in new processes, with reading."""
    project, references, columns = harness.directory / "p.moc", write_references(harness), {}
    genes_path, metadata_path = references / "genes.gtf", harness.directory / "mice.csv"
    commands = {
        "cluster --columns cluster --split 0 --tree": ("out.csv", harness.directory / "tree.csv"),
        "cluster --overwrite --project": ("out.csv", project),
        "rare": ("out.json",),
        "markers --groups truth": ("out.csv",),
        "markers --groups truth --modality atac": ("out.csv",),
        "annotate --groups truth --markers": ("out.csv", references / "cell_types.csv"),
        "compare --groups truth --condition arm --metadata": ("out.csv", metadata_path),
        "links --groups truth --genes": ("out.csv", genes_path),
        "activity --groups truth --genes": ("out.csv", genes_path),
        "transfer --reference-column truth --reference": (
            "out.csv",
            harness.simulate_scenario("large", 10_000) / "rna.h5ad",
        ),
        "sweep --vary resolution=0.4,1.2,1.6": ("out.csv",),
        "convert": ("out.h5mu",),
        "export": ("out.csv",),
    }
    for n_cells, directory in harness.simulate_sizes().items():
        column, mouse_indices = columns.setdefault(f"{n_cells:,} cells", {}), np.arange(n_cells) % 6
        table = {
            "sample": [f"mouse {n}" for n in mouse_indices],
            "arm": np.where(mouse_indices % 2, "A", "B"),
        }
        pd.DataFrame(table, [f"cell{n}" for n in range(n_cells)]).to_csv(
            metadata_path, index_label="barcode"
        )
        for command_line, (output_name, *files) in commands.items():
            command, *options = command_line.split()
            input_path = project if command == "export" else directory
            process, _ = harness.run_cli(
                command, input_path, *options, *files, output_name=output_name
            )
            column[f"`{command_line}`"] = (
                f"{process.seconds:.1f} s, {process.peak_gigabytes:.1f} GB"
            )
        probe_command = sys.executable, "-m", "benchmarks.api_probe"
        process = run_process(*probe_command, directory, harness.directory, references)
        column |= {
            f"API: {name}": f"{seconds:.2f} s"
            for name, seconds in json.loads(process.output).items()
        }
        column["API: peak of all these"] = f"{process.peak_gigabytes:.1f} GB"
    print_header("Feature", *columns)
    for row in pd.DataFrame(columns).itertuples():
        print_row(*row)


def time_real_data(harness):
    """Time commands on real data. Give each one's steps, and in brackets its whole process."""
    commands = "cluster --columns cluster", "cluster --no-umap", "cluster", "markers", "rare"
    print_header("Data", *(f"`{command}`" for command in commands))
    for name in ("snare_brain", "scicar_kidney", "kang_8donors", "young_kidney", "cbmc_citeseq"):
        runs = (
            harness.run_cli(
                command,
                SHARED_DIRECTORY / "data" / name,
                *options,
                output_name="out.json" if command == "rare" else "out.csv",
            )
            for command, *options in map(str.split, commands)
        )
        print_row(f"`{name}`", *(f"{steps:.1f} ({process.seconds:.1f})" for process, steps in runs))


def time_interpretation(harness):
    print_header("Task", "Seconds")
    data = scanpy.read_h5ad(SHARED_DIRECTORY / "data/pbmc3k/rna.h5ad")
    scanpy.pp.normalize_total(data, target_sum=1e4)
    scanpy.pp.log1p(data)
    print_row(
        "`pbmc3k` markers, scanpy's Wilcoxon",
        measure_seconds(
            lambda: scanpy.tl.rank_genes_groups(data, "cell_type", method="wilcoxon"), 3
        ),
    )
    uncached_analyses = [
        moc_gui.open_data(SHARED_DIRECTORY / "data/pbmc3k").with_params(qc=False) for _ in range(3)
    ]
    print_row(
        "`pbmc3k` markers", measure_seconds(lambda: uncached_analyses.pop().markers("cell_type"), 3)
    )

    genes, gene_sets_path = (
        list(data.var_names),
        SHARED_DIRECTORY / "data/annotation/ReactomePathways.gmt",
    )
    print_row(
        "200 genes against Reactome",
        measure_seconds(lambda: moc_gui.enrich(genes[::60][:200], gene_sets_path, genes), 3),
    )

    bases = np.frombuffer(b"ACGT", np.uint8)[
        np.random.default_rng(harness.seed).integers(4, size=(40_000, 500))
    ]
    sequences = [row.tobytes().decode() for row in bases]
    print_row(
        "40,000 peaks of 500 bases against JASPAR",
        measure_seconds(lambda: scan_sequences(sequences, read_motifs(None))),
    )

    brain = moc_gui.open_data(SHARED_DIRECTORY / "data/snare_brain")
    brain.labels()
    resolutions = [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 1, 1.2, 1.5, 2]
    print_row(
        "10 resolutions on `snare_brain`",
        measure_seconds(lambda: brain.sweep({"resolution": resolutions})),
    )
