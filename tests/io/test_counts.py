"""Each input format loads the correct counts, or raises an error that names the cause."""

import gzip
import json

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from moc_gui import InputError
from moc_gui.cli import main
from moc_gui.io import limits
from moc_gui.runtime.progress import Cancelled, progress_callback
from tests.io import writers
from tests.io.writers import (
    assert_counts_equal,
    get_count_frame,
    join_reader_notes,
    load_paths,
    make_anndata,
    make_paired_counts,
    write_h5ad,
    write_lines,
)
from tests.support import load_shared_tool

pytestmark = pytest.mark.filterwarnings("ignore")
parametrize_formats = pytest.mark.parametrize(
    "write_input", writers.FORMAT_WRITERS, ids=lambda writer: writer.__name__
)


@parametrize_formats
@pytest.mark.parametrize("seed", range(2))
def test_every_format_loads_same_counts(write_input, seed, tmp_path):
    rna, atac = make_paired_counts(seed, n_cells=9 + 20 * seed)
    assert_counts_equal(load_paths(*write_input(tmp_path, rna, atac)), rna, atac)


@parametrize_formats
def test_truncated_file_is_rejected_or_read_correctly(write_input, tmp_path):
    rna, atac = make_paired_counts()
    paths, rng = write_input(tmp_path, rna, atac), np.random.default_rng(0)
    for file in sorted(load_paths(*paths).files):
        content = file.read_bytes()
        for length in (0, 1, len(content) - 2, *rng.integers(len(content), size=8)):
            file.write_bytes(content[:length])
            try:
                dataset = load_paths(*paths)
            except InputError:
                continue
            if write_input is writers.write_spreadsheets and len(dataset.cells) < len(rna):
                # Text truncated at a row boundary is still valid. Pairing notes the dropped cells.
                assert "none dropped" not in join_reader_notes(dataset)
                assert_counts_equal(
                    dataset, *(table[: len(dataset.cells)] for table in (rna, atac))
                )
            elif file.suffix in (".tsv", ".csv", ".bed") and length > len(content) - 20:
                # A name list truncated inside its last name is also valid.
                assert (
                    get_count_frame(dataset, "rna").isin(rna).all(axis=0).sum() >= rna.shape[1] - 1
                )
            else:
                assert_counts_equal(dataset, rna, atac)
        file.write_bytes(content)


@parametrize_formats
def test_corrupt_file_never_crashes_reader_or_passes_gzip_checksum(write_input, tmp_path):
    rna, atac = make_paired_counts()
    paths, rng = write_input(tmp_path, rna, atac), np.random.default_rng(1)
    for file in sorted(load_paths(*paths).files):
        content = file.read_bytes()
        for offset in rng.integers(len(content), size=10):
            file.write_bytes(
                content[:offset] + bytes([content[offset] ^ 0xFF]) + content[offset + 1 :]
            )
            try:
                dataset = load_paths(*paths)
            except InputError:
                continue
            for modality in dataset.modalities:
                dataset[modality].counts[:].check_format(full_check=True)
                assert (dataset[modality].counts[:].data > 0).all()
            if file.suffix == ".gz":
                assert_counts_equal(dataset, rna, atac)
        file.write_bytes(content)


@pytest.mark.parametrize(
    "write_input",
    [
        writers.write_arc_h5,
        writers.write_arc_directory,
        writers.write_two_h5ad,
        writers.write_r_tables,
    ],
)
def test_loading_is_cancellable_at_every_progress_report(write_input, tmp_path):
    paths, reports = write_input(tmp_path, *make_paired_counts()), []
    with progress_callback(reports.append):
        load_paths(*paths)
    for cancel_index in range(len(reports)):
        remaining = iter(range(cancel_index, -1, -1))

        def cancel_on_last_report(_, remaining=remaining):
            if not next(remaining, 0):
                raise Cancelled

        with pytest.raises(Cancelled), progress_callback(cancel_on_last_report):
            load_paths(*paths)


def test_skipped_feature_types_and_modalities_are_noted(tmp_path):
    assert "Kept the antibodies apart" in join_reader_notes(
        load_paths(*writers.write_arc_h5(tmp_path, *make_paired_counts()))
    )
    assert "prot" in join_reader_notes(
        load_paths(*writers.write_h5mu(tmp_path, *make_paired_counts()))
    )


def test_count_layer_is_detected_by_value_and_can_be_overridden(tmp_path):
    rna, _ = make_paired_counts()
    adata = make_anndata(rna, donor=list("abcabcabc"))
    adata.layers = {"umis": adata.X.astype(np.float32), "z": adata.X * 2}
    adata.X = adata.X.log1p()
    adata.write_h5ad(path := tmp_path / "rna.h5ad")
    assert_counts_equal(dataset := load_paths(path), rna)
    assert dataset.rna.layer == "layers/umis"
    assert dataset.cells.metadata["donor"].names == ("a", "b", "c")
    assert_counts_equal(load_paths(path, rna_layer="z"), 2 * rna)
    assert load_paths(path, rna_layer="X").rna.scale == "recovered"


@pytest.mark.parametrize("suffix", ["h5ad", "csv"])
@pytest.mark.parametrize(
    ("invalidate", "message"),
    [
        (lambda frame: frame - 1, "negative"),
        (lambda frame: frame.where(frame > 0), "NaN|empty cells|plain number"),
    ],
)
def test_negative_and_missing_values_are_rejected(invalidate, message, suffix, tmp_path):
    table, path = invalidate(make_paired_counts()[0]), tmp_path / f"rna.{suffix}"
    write_h5ad(path, table) if suffix == "h5ad" else table.to_csv(path)
    with pytest.raises(InputError, match=rf"rna\.{suffix}.*({message})"):
        load_paths(path)


def test_counts_are_recovered_from_cpm_unless_keep_values(tmp_path):
    rna = make_paired_counts()[0]
    path = write_h5ad(tmp_path / "rna.h5ad", cpm := rna.div(rna.sum(axis=1), axis=0) * 1e6)
    assert_counts_equal(load_paths(path), rna)
    assert_counts_equal(load_paths(path, keep_values=True), cpm)


@pytest.mark.parametrize(
    "format_table",
    [
        lambda frame: frame.to_csv(),
        lambda frame: frame.T.to_csv(sep="\t", index_label="gene"),
        lambda frame: "# exported\n\n" + frame.T.to_csv(quoting=1).replace("\n", ",\n"),
        lambda frame: "sep=;\nMy counts\n" + frame.to_csv(sep=";"),
        lambda frame: frame.T.assign(Total=frame.sum()).to_csv(),
        lambda frame: (
            frame.T.rename_axis("symbol")
            .reset_index()
            .set_axis([f"ENSG{n:011}" for n in range(12)])
            .to_csv()
        ),
        lambda frame: frame.T.rename_axis("gene").reset_index().to_csv(),
        lambda frame: frame.to_csv().replace(",", ", ").rstrip(),
    ],
)
def test_common_csv_layouts_load_same_counts(format_table, tmp_path):
    rna = make_paired_counts()[0]
    (path := tmp_path / "counts.csv").write_text(format_table(rna))
    assert_counts_equal(load_paths(path), rna)


def test_ambiguous_or_malformed_table_is_rejected(tmp_path):
    path = write_lines(tmp_path / "a.csv", [",a1,a2", "b1,1,2", "b2,3,0", "b3,0,4"])
    with pytest.raises(InputError, match="--cells-in"):
        load_paths(path)
    assert list(load_paths(path, cells_in="columns").cells.barcodes) == ["a1", "a2"]
    with pytest.raises(InputError, match="rows have no names"):
        load_paths(write_lines(path, ["AAAACCCC-1,AAAAGGGG-1,AAAATTTT-1", "1,2,0", "3,0,1"]))
    with pytest.raises(InputError, match="thousands"):
        load_paths(write_lines(path, ["gene;c1;c2", "Actb;1.234;2", "Gapdh;3;7"]))
    with pytest.raises(InputError, match="Line 3 has 1 values"):
        load_paths(write_lines(path, ["gene,c1,c2", "Actb,1,2", "Gapdh,3", "Ins1,3,3", "Gcg,3,3"]))


def test_cells_pair_by_barcode_and_unpaired_cells_are_noted(tmp_path):
    rna, atac = make_paired_counts()
    dataset = load_paths(
        write_h5ad(tmp_path / "r.h5ad", rna[:7]), write_h5ad(tmp_path / "a.h5ad", atac[:0:-1])
    )
    assert_counts_equal(dataset, rna[1:7], atac[1:7])
    assert (
        "Paired 6 cells by barcode; dropped 1 with RNA only and 2 with ATAC only"
        in join_reader_notes(dataset)
    )


@pytest.mark.parametrize("suffix", [".1", "", "_1"])
def test_barcodes_pair_across_suffix_formats(suffix, tmp_path):
    rna, atac = make_paired_counts()
    renamed = atac.rename(index=lambda cell: cell[:-2] + suffix)[::-1]
    assert_counts_equal(
        load_paths(write_h5ad(tmp_path / "r.h5ad", rna), write_h5ad(tmp_path / "a.h5ad", renamed)),
        rna,
        atac,
    )


def test_barcodes_with_different_numeric_suffixes_stay_distinct(tmp_path):
    rna, atac = make_paired_counts()
    resuffixed = atac.rename(index=lambda cell: cell[:-1] + "2")
    with pytest.raises(InputError, match=f"No barcode.*{rna.index[0]}.*{resuffixed.index[0]}"):
        load_paths(
            write_h5ad(tmp_path / "r.h5ad", rna), write_h5ad(tmp_path / "a.h5ad", resuffixed)
        )
    two_samples = pd.concat([rna, rna[:3].rename(index=lambda cell: cell[:-1] + "2")])
    unsuffixed_path = write_h5ad(tmp_path / "a.h5ad", atac.rename(index=lambda cell: cell[:-2]))
    assert_counts_equal(
        load_paths(write_h5ad(tmp_path / "r.h5ad", two_samples), unsuffixed_path), rna[3:], atac[3:]
    )
    assert load_paths(tmp_path / "r.h5ad").cells.metadata["sample"].get_sizes().tolist() == [9, 3]


def test_sample_merge_keeps_duplicate_barcodes_and_intersects_genes(tmp_path):
    rna, atac = make_paired_counts()
    for name, offset, genes in (("liver", 0, rna.columns), ("lung", 5, rna.columns[:1:-1])):
        write_h5ad(tmp_path / name / "rna.h5ad", rna[genes] + offset)
        write_h5ad(tmp_path / name / "atac.h5ad", atac + offset)
    dataset = load_paths(tmp_path / "lung", tmp_path / "liver")
    assert dataset.cells.metadata["sample"].to_strings().tolist() == ["liver"] * 9 + ["lung"] * 9
    assert len(set(dataset.cells.ids)) == 18
    np.testing.assert_array_equal(get_count_frame(dataset, "rna"), np.vstack([rna, rna + 5])[:, 2:])
    np.testing.assert_array_equal(get_count_frame(dataset, "atac"), np.vstack([atac, atac + 5]))
    assert "left out 2" in join_reader_notes(dataset)


def test_metadata_table_among_inputs_is_joined(tmp_path):
    rna = make_paired_counts()[0]
    rows = [f"{cell},{n},0{n % 2},T" for n, cell in enumerate(rna.index)]
    table_path = write_lines(tmp_path / "about.csv", ["cell,reads,sample,type", *rows[::-1]])
    dataset = load_paths(table_path, write_h5ad(tmp_path / "rna.h5ad", rna))
    assert dataset.cells.metadata["sample"].to_strings().tolist() == [f"0{n % 2}" for n in range(9)]
    with pytest.raises(InputError, match="text, not counts"):
        load_paths(table_path)


def test_per_sample_peaks_are_merged_by_overlap(tmp_path):
    first = pd.DataFrame(
        [[1, 2, 4, 8]], ["cell1"], ["chr1:100-200", "chr1:250-300", "chr1:900-950", "chr2:100-200"]
    )
    second = pd.DataFrame(
        [[16, 32, 64]], ["cell2"], ["chr1:150-260", "chr2:190-400", "chr3:100-200"]
    )
    dataset = load_paths(
        write_h5ad(tmp_path / "a.h5ad", first), write_h5ad(tmp_path / "b.h5ad", second)
    )
    assert_counts_equal(
        dataset,
        atac=pd.DataFrame([[3, 8], [16, 32]], ["cell1", "cell2"], ["chr1:100-300", "chr2:100-400"]),
    )
    assert "left out 2" in join_reader_notes(dataset)


def test_duplicate_and_date_like_symbols_stay_distinct_features(tmp_path):
    table = (
        make_paired_counts()[0]
        .iloc[:, :6]
        .set_axis(["A", "A", "A-1", "1-Mar", "1-Mar", "Sep-02"], axis=1)
    )
    dataset = load_paths(write_h5ad(tmp_path / "rna.h5ad", table))
    assert_counts_equal(
        dataset, table.set_axis(["A", "A-2", "A-1", "1-Mar", "1-Mar-1", "Sep-02"], axis=1)
    )
    assert "3 gene names look like dates" in join_reader_notes(dataset)


def test_peak_name_formats_are_canonicalised(tmp_path):
    raw_names = [
        "chr1:1-2",
        "chr2-1-2",
        "chr3_1_2",
        "4-1-2",
        "KI270727.1:5-9",
        "chrUn-GL456394-17-93",
        "chr1_KI27_random_5_9",
    ]
    expected_names = [
        "chr1:1-2",
        "chr2:1-2",
        "chr3:1-2",
        "4:1-2",
        "KI270727.1:5-9",
        "chrUn-GL456394:17-93",
        "chr1_KI27_random:5-9",
    ]
    table = make_paired_counts()[1].iloc[:, :7]
    assert_counts_equal(
        load_paths(write_h5ad(tmp_path / "a.h5ad", table.set_axis(raw_names, axis=1))),
        atac=table.set_axis(expected_names, axis=1),
    )


def test_explicit_modality_overrides_detection(tmp_path):
    rna = make_paired_counts()[0]
    assert_counts_equal(load_paths(atac=(write_h5ad(tmp_path / "activity.h5ad", rna),)), atac=rna)
    assert_counts_equal(
        load_paths(rna=tuple(writers.write_arc_h5(tmp_path, *make_paired_counts()))), rna
    )


def test_empty_droplets_are_dropped_from_raw_matrix(tmp_path):
    rng = np.random.default_rng(0)
    ambient = sp.random(700_000, 300, 0.01, "csr", rng=rng, data_rvs=np.ones)
    cells = sp.csr_matrix(rng.poisson(rng.lognormal(1.5, 0.4, (500, 1)), (500, 300)))
    anndata.AnnData(sp.vstack([cells, ambient], format="csr")).write_h5ad(
        path := tmp_path / "raw.h5ad"
    )
    dataset = load_paths(path)
    assert list(dataset.cells.barcodes) == [str(n) for n in range(500)]
    assert "empty droplets" in join_reader_notes(dataset)
    assert dataset.rank_curves
    assert len(load_paths(path, keep_droplets=True).cells) == 700_500


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone.h5ad", None, "no such file"),
        ("empty.h5", b"", "empty"),
        ("seurat.rds", b"X\n", "truncated"),
        ("atac_fragments.tsv.gz", gzip.compress(b"chr1\t1\t2\tAAAC\t1\n"), "fragments"),
        ("page.h5ad", b"<html>404</html>", "not an HDF5 file"),
        ("counts.xlsx", b"PK", "not a workbook"),
        ("seurat.qs", b"\x0b", "saveRDS"),
        (
            "matrix.mtx",
            b"%%MatrixMarket matrix coordinate integer general\n1 1 1\n1 1 1\n",
            "barcodes.tsv",
        ),
        ("notes.txt", b"Dear colleague\n", "not a table of counts|not counts"),
    ],
)
def test_unsupported_file_error_names_file_and_remedy(name, content, message, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*({message})"):
        load_paths(tmp_path / name)


def test_molecule_info_error_points_to_filtered_matrix(tmp_path):
    with h5py.File(tmp_path / "molecule_info.h5", "w") as file:
        file["umi"] = [1]
    with pytest.raises(InputError, match="filtered_feature_bc_matrix"):
        load_paths(tmp_path / "molecule_info.h5")


def test_declared_size_over_limit_is_rejected_before_reading(tmp_path, monkeypatch):
    mtx_path = write_lines(
        tmp_path / "matrix.mtx",
        ["%%MatrixMarket matrix coordinate integer general", "5 1000000000 1", "1 1 1"],
    )
    (tenx_path,) = writers.write_arc_h5(tmp_path, *make_paired_counts())
    valid_path, oversized_path = (
        write_h5ad(tmp_path / name, make_paired_counts()[0]) for name in ("a.h5ad", "b.h5ad")
    )
    with h5py.File(tenx_path, "r+") as tenx_file, h5py.File(oversized_path, "r+") as h5ad_file:
        tenx_file["matrix/shape"][1] = 10**9
        h5ad_file["X"].attrs["shape"] = 10**9, 12
    for path in (mtx_path, tenx_path, oversized_path):
        with pytest.raises(InputError, match="declares 1,000,000,000 cells, and the limit"):
            load_paths(path)
    monkeypatch.setattr(limits, "_BYTES_PER_ENTRY", 10**12)
    with pytest.raises(InputError, match=r"needs about [\d.]+ GB"):
        load_paths(valid_path)


def to_dense_frame(adata):
    """Like `adata.to_df()`, whose sparse columns are slow to compare."""
    return pd.DataFrame(sp.csr_array(adata.X).toarray(), adata.obs_names, adata.var_names)


def test_convert_preserves_counts_of_every_shared_format(shared, tmp_path):
    tool = load_shared_tool("write_formats")
    tool["write_forms"](tmp_path, tool["FORMS"], 3)
    expected = {
        modality: to_dense_frame(anndata.read_h5ad(tmp_path / f"expected/{modality}.h5ad"))
        for modality in ("rna", "atac")
    }
    for inputs in json.loads((tmp_path / "cases.json").read_text()).values():
        assert (
            main(
                [
                    "convert",
                    *(str(tmp_path / name) for name in inputs),
                    "--out",
                    str(tmp_path / "out.h5mu"),
                ]
            )
            == 0
        )
        converted = mudata.read_h5mu(tmp_path / "out.h5mu")
        for modality, table in expected.items():
            pd.testing.assert_frame_equal(
                to_dense_frame(converted[modality]), table, check_like=True, check_dtype=False
            )


def read_reference_summary(path):
    """Return (n_cells, n_features, total counts) of `path`, read without moc-gui's readers."""
    if ".mtx" in path.name:
        matrix = writers.scipy.io.mmread(path).T
        return *matrix.shape, matrix.sum()
    if path.suffix == ".h5ad":
        adata = anndata.read_h5ad(path)
        return *adata.shape, adata.layers.get("counts", adata.X).sum()
    if path.suffix not in (".h5", ".loom"):
        table = pd.read_csv(path, sep=None, engine="python")
        return *table.shape[::-1], table.to_numpy().sum()
    with h5py.File(path) as file:
        if path.suffix == ".loom":
            return *file["matrix"].shape[::-1], file["matrix"][()].sum(dtype=float)
        groups = list(file.values())
        feature_types = groups[0].get("features/feature_type")
        feature_mask = (
            slice(None)
            if feature_types is None
            else np.isin(feature_types[()], [b"Gene Expression", b"Peaks"])
        )
        matrix = sp.vstack(
            [
                sp.csc_array(
                    (group["data"][()], group["indices"][()], group["indptr"][()]),
                    group["shape"][()],
                )
                for group in groups
            ]
        ).tocsr()[feature_mask]
        return *matrix.shape[::-1], matrix.sum()


def test_third_party_files_load_completely_or_report_no_counts(shared):
    no_count_patterns = ("v0.11.4", "_neg", "_no_matrix", "geo_GSE", "metadata", "annotation")
    files = [path for path in (shared / "data/formats").rglob("*") if path.is_file()]
    assert len(files) > 50
    for path in files:
        if any(pattern in str(path.relative_to(shared)) for pattern in no_count_patterns):
            with pytest.raises(InputError, match=r"no counts|not counts|only names|plain number"):
                load_paths(path)
            continue
        dataset = load_paths(path)
        matrices = [dataset[modality].counts[:] for modality in dataset.modalities]
        if dataset.separated_non_genes:
            matrices += [part.counts[:] for part in dataset.rna.auxiliary.values()]
        actual = (
            len(dataset.cells),
            sum(matrix.shape[1] for matrix in matrices),
            sum(matrix.data.sum(dtype=float) for matrix in matrices),
        )
        if "v0.5.0" in str(path):
            assert (actual[:2], dataset.rna.scale) == ((700, 765), "recovered")
        elif path.suffix == ".h5mu":
            with h5py.File(path) as file:
                stored = [anndata.io.read_elem(group["X"]) for group in file["mod"].values()]
            assert {(*matrix.shape, matrix.sum()) for matrix in matrices} <= {
                (*matrix.shape, matrix.sum()) for matrix in stored
            }
        elif "cr3.0" in str(path):
            assert len(dataset.rna.auxiliary["antibodies"].features) == 2
        elif path.name.endswith("tar.gz"):
            assert actual[:2] == (10, 10)
        else:
            assert actual == read_reference_summary(
                next(file for file, modalities in dataset.files.items() if modalities)
            ), path


def test_untyped_features_are_classified_by_name(tmp_path):
    rna, atac = make_paired_counts()
    adata = writers.make_anndata(pd.concat([rna, atac], axis=1))
    adata.var["feature_types"] = pd.Categorical(["Gene Expression"] + [None] * (adata.n_vars - 1))
    adata.write_h5ad(tmp_path / "both.h5ad")
    assert_counts_equal(load_paths(tmp_path / "both.h5ad"), rna, atac)


def test_text_column_error_names_column(tmp_path):
    rows = ["gene,cell1,cell2,remark", "A,1,2,seen", "B,3,4,new"]
    with pytest.raises(InputError, match="column “remark”"):
        load_paths(write_lines(tmp_path / "counts.csv", rows))
