"""The parameters of the rare-cell search."""

from typing import Literal

from moc_gui.params.fields import AutoFloat, ParamSection, param


# fmt: off
class RareParams(ParamSection):
    rare_method: Literal["ranked", "sccross"] = param(
        "ranked", "sccross", "Method",
        "Ranked lists the small groups that stand out from chance, and κ and μ move their "
        "boundaries. scCross solves the paper's exact problem: the highest objective, rare or not.")
    kappa: AutoFloat = param(
        None, "sccross", "Specificity κ",
        "How much a gene is penalised for being expressed outside the group. Higher keeps fewer, "
        "more specific genes, and the cells that express them. Auto is 100 / cells.",
        (1e-4, 10), ge=0, le=1000)
    mu: AutoFloat = param(
        None, "sccross", "Tolerance μ",
        "The fraction of a group's cell × gene values that may be unexpressed. Low gives its "
        "core, and high adds related cells. Auto is 0.1, or as much more as each group needs.",
        (0, 1), ge=0, le=1)
    n: int = param(
        20, "sccross", "Groups to list", "At most this many rare groups are listed, best first.",
        ge=1, le=100)
    min_genes: int = param(
        3, "sccross_more", "Fewest genes",
        "A group needs this many genes that meet κ and μ.", ge=1, le=100)
    max_share: float = param(
        0.05, "sccross_more", "Largest share",
        "A group with more of the cells than this is not rare.", gt=0, le=1)
    max_gene_share: float = param(
        0.25, "sccross_more", "Commonest gene",
        "A gene expressed in more than this fraction of the cells marks no group.", gt=0, le=1)
    exclude: Literal["cells", "genes"] = param(
        "cells", "sccross_more", "Then exclude",
        "What a found group takes out of the further search. "
        "Excluding genes finds nested groups.")
    across_samples: bool = param(
        True, "sccross_more", "Across samples",
        "Favour groups and genes that every sample shares (scCross). Off treats all cells as one "
        "sample (MicroCellClust).")
    per_million: bool = param(
        False, "sccross_more", "Counts per million",
        "Scale each cell to a million counts first. Suits Smart-seq2, but not UMI counts.")
