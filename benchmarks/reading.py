"""Reader timings, against a direct library call for the same file."""

import gzip
import resource
import shutil
import sys

import anndata
import h5py
import numpy as np
import scanpy
import scipy.io
import scipy.sparse as sp

from benchmarks.harness import measure_seconds, print_header, print_row, run_process
from tests.io import r_writer as r
from tests.io.writers import load_paths, write_lines


def time_formats(harness):
    source, directory = harness.simulate_scenario("snare"), harness.directory / "formats"
    if not directory.exists():
        _write_raw_files(source, directory)
        _write_processed_files(source, directory)
    print_header("Input", "moc-gui (s)", "Library (s)", "Ratio")
    h5ad_paths, tenx_path, mtx_directory = (
        sorted(source.glob("*.h5ad")),
        directory / "matrix.h5",
        directory / "market",
    )
    processed_path = directory / "finished.h5ad"
    for name, paths, read_with_library in (
        ("two `.h5ad`", h5ad_paths, lambda: [anndata.read_h5ad(path) for path in h5ad_paths]),
        ("finished `.h5ad`", [processed_path], lambda: anndata.read_h5ad(processed_path)),
        ("`.h5`", [tenx_path], lambda: scanpy.read_10x_h5(tenx_path, gex_only=False)),
        (
            "`.mtx.gz` directory",
            [mtx_directory],
            lambda: scanpy.read_10x_mtx(mtx_directory, gex_only=False),
        ),
    ):
        moc_seconds, library_seconds = (
            measure_seconds(lambda p=paths: load_paths(*p), 3),
            measure_seconds(read_with_library, 3),
        )
        print_row(name, moc_seconds, library_seconds, moc_seconds / library_seconds)

    print()
    print_header("Input", "Seconds", "Peak GB", "Exit code")
    code = "import sys, moc_gui; moc_gui.open_data(sys.argv[1])"
    process = run_process(sys.executable, "-c", code, directory / "dense.csv")
    print_row("CSV of 5,000 × 20,000", process.seconds, process.peak_gigabytes, process.exit_code)
    process = run_process(sys.executable, "-c", code, directory / "seurat.rds")
    print_row(
        "Seurat `.rds` of the same cells",
        process.seconds,
        process.peak_gigabytes,
        process.exit_code,
    )
    oversized_path = write_lines(
        harness.directory / "claim.mtx",
        ["%%MatrixMarket matrix coordinate integer general", "9 1000000000 1", "1 1 1"],
    )
    process = run_process(
        *(
            sys.executable,
            "-m",
            "moc_gui.cli",
            "convert",
            oversized_path,
            "--out",
            harness.directory / "x.h5mu",
        ),
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9)),
    )
    print_row(
        "A claim of 10⁹ cells, under a 2 GB cap",
        process.seconds,
        process.peak_gigabytes,
        process.exit_code,
    )


def _write_processed_files(source, directory):
    """Write the RNA as processed by the scanpy and Seurat tutorials, as `.h5ad` and `.rds`."""
    data = anndata.read_h5ad(source / "rna.h5ad")
    data.obsm["X_umap"] = np.random.default_rng(0).normal(size=(data.n_obs, 2))
    counts = r.make_sparse_matrix(data.X, data.obs_names, data.var_names)
    data.X = data.X.astype(np.float32)
    scanpy.pp.normalize_total(data, target_sum=1e4)
    scanpy.pp.log1p(data)
    log_normalised = r.make_sparse_matrix(data.X, data.obs_names, data.var_names)
    data.raw = data
    data = data[:, :2000].copy()
    scanpy.pp.scale(data)
    data.write_h5ad(directory / "finished.h5ad")
    scaled = r.make_dense_matrix(data.X.T, data.var_names, data.obs_names)
    assay = r.make_s4("Assay", counts=counts, data=log_normalised, scale__data=scaled)
    seurat = r.make_seurat({"RNA": assay}, data.obs, data.obsm["X_umap"])
    r.write_rds(directory / "seurat.rds", seurat, lambda content: gzip.compress(content, 1))


def _write_raw_files(source, directory):
    rna, atac = (anndata.read_h5ad(source / f"{modality}.h5ad") for modality in ("rna", "atac"))
    combined, names = sp.hstack([rna.X, atac.X]).tocsr(), [*rna.var_names, *atac.var_names]
    types = ["Gene Expression"] * rna.n_vars + ["Peaks"] * atac.n_vars
    (directory / "market").mkdir(parents=True)
    with h5py.File(directory / "matrix.h5", "w") as file:
        for key in ("data", "indices", "indptr"):
            file.create_dataset(
                f"matrix/{key}",
                data=getattr(combined, key),
                compression="gzip",
                compression_opts=1,
                shuffle=True,
                chunks=True,
            )
        file["matrix/shape"], file["matrix/barcodes"] = (
            combined.shape[::-1],
            np.array(rna.obs_names, "S"),
        )
        for key, values in (
            ("id", names),
            ("name", names),
            ("feature_type", types),
            ("genome", types),
        ):
            file[f"matrix/features/{key}"] = np.array(values, "S")
    write_lines(directory / "market/barcodes.tsv.gz", rna.obs_names)
    write_lines(
        directory / "market/features.tsv.gz", map("\t".join, zip(names, names, types, strict=True))
    )
    scipy.io.mmwrite(uncompressed_path := directory / "matrix.mtx", combined.T)
    with (
        uncompressed_path.open("rb") as uncompressed,
        gzip.open(directory / "market/matrix.mtx.gz", "wb", 1) as compressed,
    ):
        shutil.copyfileobj(uncompressed, compressed)
    uncompressed_path.unlink()
    block = rna.X[:500, :20_000].toarray()
    row_strings = [",".join(map(str, row.tolist())) for row in block]
    write_lines(
        directory / "dense.csv",
        ["," + ",".join(names[:20_000]), *(f"cell{n},{row_strings[n % 500]}" for n in range(5000))],
    )
