"""Reading fragment files and gene annotations, through the API and the CLI."""

import gzip
import shutil
from dataclasses import replace

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

import moc_gui
from moc_gui.cli import main
from moc_gui.data import Cells, Labels
from moc_gui.data.genes import Locus
from moc_gui.io.fragments import find_fragment_files, open_fragments
from moc_gui.io.references.gene_models import read_gene_models, read_gene_starts
from moc_gui.runtime.errors import InputError
from tests import genome
from tests.support import make_analysis, make_counts, with_shuffled_atac, write_h5ad_pair

REGION = "chr1", 999_700, 1_060_033


def with_cell_metadata(dataset, barcodes, **columns):
    metadata = {name: Labels.from_strings(strings) for name, strings in columns.items()}
    return replace(dataset, cells=Cells(barcodes, barcodes, metadata))


@pytest.fixture(scope="module")
def simulated_fragments():
    """A paired dataset of 120 cells, and a data frame of fragments that match its ATAC counts."""
    rng, simulation = np.random.default_rng(0), genome.simulate_links(0, 120, 40)
    dataset = with_cell_metadata(
        simulation.dataset,
        genome.generate_barcodes(120, rng),
        type=simulation.cell_types.astype(str),
    )
    return dataset, genome.simulate_fragments(dataset, rng)


def compute_coverage(dataset, files, bin_width=50):
    return make_analysis(dataset).coverage(
        "{}:{}-{}".format(*REGION), "type", fragments=files, bin=bin_width
    )


def compute_expected_cut_sites(dataset, fragments, bin_width=50):
    cell_types = dict(
        zip(dataset.cells.barcodes, dataset.cells.metadata["type"].to_strings(), strict=True)
    )
    return genome.count_cut_sites_naively(fragments, cell_types, *REGION, bin_width)


def test_coverage_command_matches_naive_count_on_archr_data(shared, tmp_path):
    directory, output_path = shared / "data/fragments/archr_pbmc", tmp_path / "track.csv"
    fragment_path = directory / "fragments.tsv.gz"
    options = [
        "--fragments",
        fragment_path,
        "--region",
        "chr11:201,600-900,001",
        "--groups",
        "cell_type",
    ]
    assert not main(
        list(map(str, ["coverage", directory / "atac.h5ad", "--out", output_path, *options]))
    )
    cell_types = anndata.read_h5ad(directory / "atac.h5ad").obs["cell_type"].to_dict()
    expected = genome.count_cut_sites_naively(
        genome.read_fragments(fragment_path), cell_types, "chr11", 201_600, 900_001, 50
    )
    assert (
        genome.extract_cut_site_counts(pd.read_csv(output_path)) == expected and len(expected) > 500
    )


@pytest.mark.parametrize("name", ["fragments.tsv.gz", "fragments_header.tsv.gz"])
def test_signac_fragments_are_read_with_and_without_header(shared, name):
    file = open_fragments(shared / "data/fragments/signac" / name)
    starts = np.concatenate([batch.starts for batch in file.query_locus(Locus("1", 0, 10**10))])
    assert starts.tolist() == genome.read_fragments(file.path)["start"].tolist()
    assert not list(file.query_locus(Locus("chr9", 0, 10**6)))


@pytest.mark.parametrize("bin_width", [1, 333])
def test_coverage_matches_naive_count_without_chr_prefix(simulated_fragments, tmp_path, bin_width):
    dataset, fragments = simulated_fragments
    actual = compute_coverage(
        dataset,
        genome.write_fragments(tmp_path / "f.tsv.gz", fragments.assign(chromosome="1")),
        bin_width,
    )
    assert (
        genome.extract_cut_site_counts(actual)
        == compute_expected_cut_sites(dataset, fragments, bin_width)
        != {}
    )
    assert actual["end"].max() == REGION[2]
    total_counts = dataset.atac.counts[:][dataset.cells.metadata["type"].codes == 0].sum()
    group_rows = actual[actual["group"] == "0"]
    assert np.allclose(group_rows["per_million"], 1e6 * group_rows["cut_sites"] / total_counts)


@pytest.mark.parametrize("barcode_template", ["{core}-1", "{core}-{number}", "s{number}_{core}-1"])
def test_fragment_files_are_assigned_to_samples_with_duplicate_barcodes(
    simulated_fragments, tmp_path, barcode_template
):
    dataset, fragments = simulated_fragments
    original_barcodes, sample_codes = dataset.cells.barcodes, np.arange(120) // 60
    barcode_map = dict(zip(original_barcodes, np.tile(original_barcodes[:60], 2), strict=True))
    files = [
        genome.write_fragments(
            tmp_path / f"{code}.tsv.gz",
            fragments[fragments["barcode"].isin(original_barcodes[sample_codes == code])].assign(
                barcode=lambda frame: frame["barcode"].map(barcode_map)
            ),
        )
        for code in (1, 0)
    ]
    merged_barcodes = [
        barcode_template.format(core=barcode_map[barcode][:16], number=code + 1)
        for barcode, code in zip(original_barcodes, sample_codes, strict=True)
    ]
    cell_types = dataset.cells.metadata["type"].to_strings()
    merged = with_cell_metadata(
        dataset, np.array(merged_barcodes, object), type=cell_types, sample=sample_codes.astype(str)
    )
    assert genome.extract_cut_site_counts(
        compute_coverage(merged, files)
    ) == compute_expected_cut_sites(dataset, fragments)
    second_sample_fragments = fragments[fragments["barcode"].isin(original_barcodes[60:])]
    assert genome.extract_cut_site_counts(
        compute_coverage(merged, files[:1])
    ) == compute_expected_cut_sites(dataset, second_sample_fragments)


def test_invalid_fragment_file_error_names_cause(simulated_fragments, tmp_path):
    (dataset, fragments), path = simulated_fragments, tmp_path / "f.tsv.gz"

    def assert_rejected(message, tested_dataset=dataset):
        with pytest.raises(InputError, match=message):
            compute_coverage(tested_dataset, path)

    unrelated_barcodes = dict(
        zip(
            dataset.cells.barcodes,
            genome.generate_barcodes(120, np.random.default_rng(9)),
            strict=True,
        )
    )
    for invalid_fragments, message in (
        (fragments.assign(barcode=fragments["barcode"].map(unrelated_barcodes)), "Its barcodes"),
        (
            fragments.assign(start=fragments["start"] + 7000, end=fragments["end"] + 7000),
            "another genome build",
        ),
        (fragments.assign(chromosome="NC_000001.11"), "Its chromosomes"),
    ):
        genome.write_fragments(path, invalid_fragments)
        assert_rejected(message)
    content = genome.write_fragments(path, fragments).read_bytes()
    assert_rejected("another sample", with_shuffled_atac(dataset))
    path.write_bytes(content[: len(content) // 2])
    assert_rejected("truncated")
    path.write_bytes(content)
    genome.write_fragments(tmp_path / "other.tsv.gz", pd.concat([fragments] * 9))
    shutil.copy(tmp_path / "other.tsv.gz.tbi", tmp_path / "f.tsv.gz.tbi")
    assert_rejected("index")
    (tmp_path / "f.tsv.gz.tbi").write_bytes(b"junk")
    assert_rejected("index")
    (tmp_path / "f.tsv.gz.tbi").unlink()
    assert_rejected("no index")
    path.write_bytes(gzip.compress(gzip.decompress(content)))
    assert_rejected("bgzip")
    path.write_bytes(gzip.compress(b"gene,count\n"))
    assert_rejected("not a fragment file")


def test_sample_without_counts_uses_fragment_file_of_other_samples(simulated_fragments, tmp_path):
    dataset, fragments = simulated_fragments
    counts, cell_types = dataset.atac.counts[:], dataset.cells.metadata["type"].to_strings()
    counts.data[: counts.indptr[1]] = 0
    counts.eliminate_zeros()
    modified = with_cell_metadata(
        dataset, dataset.cells.barcodes, type=cell_types, sample=["lone"] + ["rest"] * 119
    )
    modified = replace(modified, atac=replace(modified.atac, counts=make_counts(counts)))
    fragments = pd.concat(
        [
            fragments,
            fragments[:1].assign(
                barcode=modified.cells.barcodes[0], start=1_000_000, end=1_000_100
            ),
        ]
    )
    actual = compute_coverage(modified, genome.write_fragments(tmp_path / "f.tsv.gz", fragments))
    assert genome.extract_cut_site_counts(actual) == compute_expected_cut_sites(dataset, fragments)


def test_fragment_files_are_discovered_next_to_counts(simulated_fragments, tmp_path):
    dataset, fragments = simulated_fragments
    path = genome.write_fragments(tmp_path / "atac_fragments.tsv.gz", fragments)
    assert find_fragment_files([tmp_path / "filtered_feature_bc_matrix/matrix.mtx.gz"]) == [path]
    analysis = moc_gui.open_data(write_h5ad_pair(tmp_path, dataset))
    assert genome.extract_cut_site_counts(
        analysis.coverage("{}:{}-{}".format(*REGION), "type")
    ) == compute_expected_cut_sites(dataset, fragments)
    genes = genome.simulate_links(0, 120, 40).write_gtf(tmp_path / "genes.gtf")
    metrics = analysis.fragment_quality(genes=genes)
    assert metrics["fragments"].tolist() == dataset.atac.counts[:].sum(axis=1).tolist()
    off_peak_genes = genome.write_gtf(tmp_path / "beside.gtf", ["A"], ["chr1"], [1_010_000])
    off_peak_enrichment = analysis.fragment_quality(genes=off_peak_genes)["tss_enrichment"]
    assert metrics["tss_enrichment"].mean() > 1 and off_peak_enrichment.max() == 0


_SINGLE_GENE_ANNOTATIONS = {
    "a.gtf": '#!build\nchr1\t.\texon\t101\t200\t.\t-\t.\tgene_id "G1"; gene_name "Abc";\n'
    'chr1\t.\texon\t701\t900\t.\t-\t.\tgene_id "G1"; gene_name "Abc";\n',
    "a.gff3": "##gff-version 3\nchr1\t.\tgene\t101\t900\t.\t-\t.\tID=gene:G1;Name=Abc;gene_id=G1\n"
    "chr1\t.\tmRNA\t101\t900\t.\t-\t.\tID=t:1;Parent=gene:G1;Name=Abc-201\n"
    "chr1\t.\texon\t101\t200\t.\t-\t.\tParent=t:1;Name=E1\n"
    "chr1\t.\texon\t701\t900\t.\t-\t.\tParent=t:1;Name=E2\n##FASTA\n>chr1\nACGT\n",
    "refGene.txt": "#bin\tname\n"
    + "".join(
        f"585\tNM_1\t{chromosome}\t-\t100\t900\t150\t800\t2\t100,700,\t200,900,\t0\tAbc\tc\tc\t0,1,\n"
        for chromosome in ("chr1_alt", "chr1")
    ),
    "refFlat.txt": "Abc\tNM_1\tchr1\t-\t100\t900\t150\t800\t2\t100,700,\t200,900,\r\n",
}


@pytest.mark.parametrize("name", _SINGLE_GENE_ANNOTATIONS)
def test_annotation_formats_give_same_gene_model(tmp_path, name):
    (path := tmp_path / name).write_text(_SINGLE_GENE_ANNOTATIONS[name])
    genes = read_gene_models(path)
    assert (genes.names.tolist(), genes.bodies.chromosomes) == (["Abc"], ("chr1",))
    assert (genes.bodies.starts[0], genes.start_sites.starts[0]) == (100, 899)
    assert genes.get_exons(0).tolist() == [[100, 200], [700, 900]]
    assert genes.find_indices(np.array(["ABC", "Abd"], object)).tolist() == [0, -1]


def test_gene_coordinate_with_thousands_separator_is_rejected(tmp_path):
    (path := tmp_path / "a.gtf").write_text(
        'chr1\t.\tgene\t11.869\t14.409\t.\t+\t.\tgene_id "A";\n'
    )
    with pytest.raises(InputError, match="thousands"):
        read_gene_models(path)


def test_gene_starts_are_read_from_cell_ranger_arc_features(shared, tmp_path):
    genes = read_gene_starts([shared / "data/formats/arc_features_no_matrix/features.tsv.gz"])
    assert genes.start_sites.starts[genes.find_indices(np.array(["FAM138A"], object))] == [36080]
    with h5py.File(path := tmp_path / "matrix.h5", "w") as file:
        file["matrix/features/id"] = [b"ENSG1", b"ENSG2", b"chr1:5-9"]
        file["matrix/features/name"] = [b"A", b"MT-B", b"chr1:5-9"]
        file["matrix/features/interval"] = [b"chr1:70-71", b"NA", b"chr1:5-9"]
    assert read_gene_starts([path]).names.tolist() == ["A"]


def test_gene_activity_sums_peaks_over_gene_body_and_promoter(simulated_fragments, tmp_path):
    dataset = replace(simulated_fragments[0], rna=None)
    (path := tmp_path / "genes.gtf").write_text(
        'chr1\t.\tgene\t1002001\t1030000\t.\t+\t.\tgene_name "Plus";\n'
        'chr1\t.\tgene\t1002001\t1038000\t.\t-\t.\tgene_name "Minus";\n'
        'chr1\t.\tgene\t5001\t6000\t.\t-\t.\tgene_name "Far";\n'
    )
    actual, counts = (
        make_analysis(dataset).gene_activity(path).to_df(),
        dataset.atac.counts[:].toarray(),
    )
    assert actual.to_dict("list") == {
        "Plus": counts[:, [0, 1]].sum(axis=1).tolist(),
        "Minus": counts[:, [1, 2]].sum(axis=1).tolist(),
    }


def test_brain_links_include_mbp_and_reject_human_annotation(shared, tmp_path):
    directory, output_path = shared / "data", tmp_path / "links.csv"
    arguments = [
        "links",
        directory / "snare_brain",
        "--groups",
        "cell_type",
        "--out",
        output_path,
        "--genes",
    ]
    assert not main(list(map(str, [*arguments, directory / "annotation/ucsc_refGene_mm10.txt.gz"])))
    table = pd.read_csv(output_path)
    assert list(table)[:6] == ["gene", "peak", "distance", "score", "p", "p_adjusted"]
    links = table[table["p_adjusted"] < 0.05]
    assert len(links) >= 100 and links[links["gene"] == "Mbp"]["distance"].min() == 0
    with pytest.raises(InputError, match="another species"):
        moc_gui.open_data(directory / "snare_brain").links(
            directory / "annotation/ucsc_refGene_hg19.txt.gz"
        )


def test_brain_gene_activity_suggests_only_correct_cell_types(shared):
    analysis = moc_gui.open_data(shared / "data/snare_brain/atac.h5ad")
    genes = shared / "data/annotation/ucsc_refGene_mm10.txt.gz"
    suggestions = analysis.cell_types_by_activity("cell_type", genes).query("cell_type != ''")
    expected_prefixes = {
        "Oli": "Oligo",
        "OPC": "Oligo",
        "Mic": "Micro",
        "In": "Inhib",
        "Ast": "Astro",
        "E": "Exc",
    }
    assert {"OliM", "Mic"} <= set(suggestions["group"])
    for group, name in zip(suggestions["group"], suggestions["cell_type"], strict=True):
        assert any(
            group.startswith(group_prefix) and name.startswith(name_prefix)
            for group_prefix, name_prefix in expected_prefixes.items()
        )


def test_find_nearest_promoters_selects_closest_transcript_start(tmp_path):
    transcripts = [
        ("A", "+", 100, 9000),
        ("A", "+", 7000, 9000),
        ("B", "-", 10, 500),
        ("B", "-", 10, 8000),
    ]
    (path := tmp_path / "refFlat.txt").write_text(
        "".join(
            f"{name}\tNM\tchr1\t{strand}\t{start}\t{end}\t{start}\t{end}\t1\t{start},\t{end},\n"
            for name, strand, start, end in transcripts
        )
    )
    actual = read_gene_models(path).find_nearest_promoters(
        np.array([0, 0, 0, 1, 1]), np.array([0, 6000, 10**8, 0, 7000])
    )
    assert actual.tolist() == [100, 7000, 7000, 499, 7999]
