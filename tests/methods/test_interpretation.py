"""Markers, gene set enrichment and motif enrichment, against reference implementations and data."""

import math

import numpy as np
import pandas as pd
import pytest
import scanpy
from scanpy.tools import _rank_genes_groups
from scipy.stats import mannwhitneyu

import moc_gui
from moc_gui.data import GeneSet
from moc_gui.demo.references import write_demo_references
from moc_gui.io.references.sequences import read_motifs, read_sequences
from moc_gui.methods.differential.enrichment import GeneSetLibrary
from moc_gui.methods.differential.wilcoxon import find_wilcoxon_markers
from moc_gui.methods.genome import motif_enrichment
from moc_gui.methods.genome.motif_scan import scan_sequences
from tests.support import make_counts


@pytest.mark.parametrize("seed", range(5))
def test_markers_match_scipy_mann_whitney(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(3, size=90)
    counts = rng.poisson(rng.lognormal(-1, 1, (3, 40))[groups])
    scale = 1e4 / rng.choice([500, 1000, 1300], 90)
    log_counts, expected = np.log1p(counts * scale[:, None]), {}
    for group in range(2):
        for feature, values in enumerate(log_counts.T):
            inside, outside = values[groups == group], values[groups != group]
            log2_fold_change = np.log2(
                (np.expm1(inside).mean() + 1) / (np.expm1(outside).mean() + 1)
            )
            if (
                max(np.mean(inside > 0), np.mean(outside > 0)) >= 0.25
                and abs(log2_fold_change) >= 0.25
            ):
                p = mannwhitneyu(inside.round(9), outside.round(9), method="asymptotic").pvalue
                expected[group, feature] = log2_fold_change, p, min(1, 40 * p)
    table = find_wilcoxon_markers(
        make_counts(counts), np.arange(90), scale, groups, 2, 0.25
    ).set_index(["group", "feature"])
    assert set(table.index) == set(expected)
    actual = table.loc[list(expected), ["log2_fold_change", "p", "p_adjusted"]]
    np.testing.assert_allclose(actual, list(expected.values()), rtol=1e-6)


def test_markers_match_seurat_statistics_and_scanpy_ranking(shared, monkeypatch):
    actual = moc_gui.open_data(shared / "data/pbmc3k").with_params(qc=False).markers("cell_type")
    expected = pd.read_csv(shared / "reference/pbmc3k_markers.csv")
    merged = expected.merge(actual, left_on=["cluster", "gene"], right_on=["group", "feature"])
    log_p_error = np.log10(merged["p"].clip(1e-300)) - np.log10(merged["p_val"].clip(1e-300))
    is_close = (abs(merged["log2_fold_change"] - merged["avg_log2FC"]) <= 0.001) & (
        abs(log_p_error) <= 0.01
    )
    assert is_close.sum() >= 0.99 * len(expected)

    adata = scanpy.io.read_h5ad(shared / "data/pbmc3k/rna.h5ad")
    adata = adata[:, np.unique(adata.X.nonzero()[1])].copy()
    # Compiling scanpy's parallel kernels takes 30 s, so use their Python source, and NumPy.
    for name in ("rankdata", "_tiecorrect"):
        monkeypatch.setattr(_rank_genes_groups, name, getattr(_rank_genes_groups, name).__wrapped__)
    adata.X = adata.X.multiply(1e4 / adata.X.sum(axis=1).reshape(-1, 1)).tocsr()
    scanpy.pp.log1p(adata)
    scanpy.tl.rank_genes_groups(
        adata, "cell_type", groups=["NK"], method="wilcoxon", tie_correct=True
    )
    assert list(actual.query("group == 'NK'")["feature"][:5]) == list(
        adata.uns["rank_genes_groups"]["names"]["NK"][:5]
    )


def test_enrichment_is_hypergeometric_and_normalises_symbols():
    universe = ["H2.Aa", *(f"g{n}" for n in range(99))]
    sets = [GeneSet("a", "A", ("H2-AA", "G1", "G2", "G3", "absent")), GeneSet("b", "B", ("G50",))]
    first, second = (
        GeneSetLibrary(sets, universe)
        .compute_enrichment(["H2.Aa", "g1", "g2", "g70", "g71"])
        .itertuples()
    )
    p = sum(math.comb(4, hits) * math.comb(96, 5 - hits) for hits in (3, 4)) / math.comb(100, 5)
    assert (first.id, first.overlap, first.size) == ("a", 3, 4)
    assert (first.p, first.p_adjusted, first.fold_enrichment) == pytest.approx((p, 2 * p, 15))
    assert second.p == 1


def test_kidney_clusters_get_published_cell_types(shared):
    kidney = moc_gui.open_data(shared / "data/scicar_kidney")
    types = set(kidney.cell_types(shared / "data/annotation/mouse_kidney_markers.csv")["cell_type"])
    assert types >= {
        "Proximal tubule cell",
        "Distal convoluted tubule cell",
        "Collecting duct intercalated cell",
    }


def test_macrophage_genes_are_enriched_for_immune_pathway(shared):
    islets = moc_gui.open_data(shared / "data/baron_mouse")
    genes = next(
        group["genes"] for group in islets.rare()["biclusters"] if "C1qa" in group["genes"]
    )
    assert (
        "Immune" in islets.enrich(genes, shared / "data/annotation/ReactomePathways.gmt")["name"][0]
    )


def test_background_matches_query_gc_content():
    rng = np.random.default_rng(0)
    query, pool = rng.normal(0.6, 0.04, 300), rng.normal(0.45, 0.1, 30_000)
    background = motif_enrichment.sample_gc_matched_background(query, pool, seed=0)
    assert len(set(background)) == len(background) > 2000
    assert pool[background].mean() == pytest.approx(query.mean(), abs=0.01)


def test_ctcf_ranks_first_in_ctcf_peaks_and_no_motif_in_shuffled_peaks(shared):
    rng, library = np.random.default_rng(0), read_motifs(None)
    peaks = read_sequences(shared / "data/annotation/ctcf_peaks.fa")
    background, shuffled_query = (
        scan_sequences(["".join(rng.permutation(list(peak))) for peak in peaks], library)
        for _ in range(2)
    )
    assert (
        motif_enrichment.compute_motif_enrichment(
            scan_sequences(peaks, library), background, library, 0
        )["name"][0]
        == "CTCF"
    )
    assert (
        motif_enrichment.compute_motif_enrichment(shuffled_query, background, library, 0)[
            "p_adjusted"
        ].min()
        >= 0.01
    )


def test_demo_references_annotate_simulated_groups(demo, tmp_path):
    files = write_demo_references(tmp_path)
    types = demo.cell_types(files["cell_types"], "simulated_type").set_index("group")["cell_type"]
    assert types["Zeta"] == "Zeta"
    table = demo.motifs("Zeta", files["genome"], groups="simulated_type", motifs=files["motifs"])
    assert table["name"][0] == "SimFactor8"
    timings = dict(demo.project.workspace.timings)
    demo.motifs("Delta", files["genome"], groups="simulated_type", motifs=files["motifs"])
    demo.motif_activity(files["genome"], files["motifs"])
    assert demo.project.workspace.timings["scan_peaks"] == timings["scan_peaks"]
    peaks = demo.markers("simulated_type", modality="atac", genes=files["genes"])
    assert peaks["nearest_gene"].str.contains("Sim").all()


def test_glia_of_default_brain_clusters_are_named(shared):
    table = (
        moc_gui.open_data(shared / "data/snare_brain")
        .with_cell_types()
        .labels(["cell_type", "annotation"])
    )
    names = table.groupby("cell_type")["annotation"].agg(lambda names: names.mode()[0])
    assert (names["Ast"], names["OliM"]) == ("Astrocyte", "Oligodendrocyte")
