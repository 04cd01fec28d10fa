"""The parameters of clustering and of the UMAPs."""

from typing import Literal

from moc_gui.params.fields import AutoFloat, Components, Names, ParamSection, param

# fmt: off
RESOLUTION_FIELD = param(
    0.8, "other", "Resolution",
    "Higher values split clusters, and lower ones join them. At 0.8 the evidence for splits ends. "
    "It sets both the RNA and the ATAC resolution.", (0.05, 3), ge=0.01, le=20)


class ClusteringParams(ParamSection):
    method: Literal["joint", "scmoc", "scmoc_published"] = param(
        "joint", "scmoc", "Method",
        "Which clusters are `cluster`: a tree of RNA and ATAC together (joint), RNA clusters "
        "split where measured ATAC confirms it (scmoc), or split as in the paper "
        "(scmoc_published).")
    k: int = param(
        50, "scmoc", "Neighbours k",
        "How many RNA neighbours each cell's ATAC is imputed from. More neighbours fill in sparse "
        "ATAC better, but oversmooth small groups.", (1, 150), ge=1, le=500)
    atac_weight: AutoFloat = param(
        None, "scmoc", "ATAC weight",
        "How much ATAC counts in the joint clusters, from 0 (RNA alone) to 1 (ATAC alone). "
        "Automatic is its fraction of the signal.", (0, 1), ge=0, le=1)
    rna_resolution: float = param(
        0.8, "scmoc", "RNA resolution",
        "Higher values split clusters on smaller differences in RNA.",
        (0.05, 3), ge=0.01, le=20)
    atac_resolution: float = param(
        0.8, "scmoc", "ATAC resolution",
        "Higher values split clusters on smaller differences in ATAC, if it holds any signal.",
        (0.05, 3), ge=0.01, le=20)

    imputation: Literal["rna", "self", "cluster", "none"] = param(
        "rna", "scmoc_more", "Imputation",
        "Where a cell's ATAC is imputed from: its RNA neighbours (scMoC), its ATAC neighbours "
        "(self), RNA neighbours in its own RNA cluster, or nowhere.")
    lsi: Literal["fast", "paper", "pca"] = param(
        "fast", "scmoc_more", "ATAC reduction",
        "How ATAC is summarised: a fast form of LSI, the paper's slower form, or PCA.")
    n_genes: int = param(
        6000, "scmoc_more", "Variable genes",
        "How many of the most variable genes describe RNA. The joint method takes up to 3,000.",
        ge=2, le=100_000)
    exclude_genes: Names = param(
        (), "other", "Ignore genes",
        "Genes that neither drive the clusters nor appear as markers: any of mito, ribo, "
        "cell_cycle, sex and immune_receptor, and gene names.")
    rna_components: int = param(
        20, "scmoc_more", "RNA components",
        "How many principal components summarise RNA for scMoC.", ge=2, le=100)
    atac_components: int = param(
        20, "scmoc_more", "ATAC components", "How many components summarise ATAC for scMoC.",
        ge=3, le=100)
    drop_components: Components = param(
        (), "other", "Dropped components",
        "ATAC components for scMoC to leave out, counted from 1, such as one that correlates "
        "with depth.")
    graph_k: int = param(
        50, "scmoc_more", "Graph neighbours",
        "How many similar cells scMoC links each cell to. Fewer finds smaller groups.",
        ge=2, le=200)
    min_overlap: float = param(
        1 / 15, "scmoc_more", "Least overlap",
        "scMoC links two cells only if their neighbourhoods overlap by this fraction.",
        ge=0.01, le=1)
    min_part: float = param(
        0.1, "scmoc_more", "Smallest part",
        "The fraction of an RNA cluster that an ATAC cluster must exceed to split it.",
        ge=0.01, le=0.49)
    min_z: float = param(
        4.0, "scmoc_more", "Split evidence z",
        "How clearly the parts of a split must differ in measured ATAC for it to be kept.",
        ge=0, le=1000)
    atac_states: bool = param(
        True, "scmoc_more", "ATAC-only states",
        "Also split clusters whose measured ATAC falls into two groups that RNA does not show.")
    auto_align: bool = param(
        True, "scmoc_more", "Align when needed",
        "For the joint clusters, align the samples if the same types separate by sample.")
    harmony: bool = param(
        False, "scmoc_more", "Harmony",
        "Always align the samples before clustering, for scMoC too, to remove batch effects. "
        "Rare groups are always tested on uncorrected counts.")
    umap_neighbours: int = param(
        20, "umap", "UMAP neighbours",
        "More shows the broad layout; fewer shows local detail. Clusters do not change.",
        ge=2, le=200)
    umap_min_dist: float = param(
        0.3, "umap", "UMAP spacing",
        "How loosely similar cells are packed in the UMAPs. Clusters do not change.", ge=0, le=1)
    seed: int = param(
        0, "scmoc_more", "Seed",
        "The same data, parameters and seed give the same result. Joint clusters use no seed.",
        ge=0, le=2**31 - 1)
