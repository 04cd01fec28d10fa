"""The publications that a report can cite."""

from moc_gui.io.export.html_document import Citation

SCMOC = Citation(
    "Eltager et al.", 2022, "scMoC: single-cell multi-omics clustering", "10.1093/bioadv/vbac011"
)
SCCROSS = Citation(
    "Gerniers et al.",
    2024,
    "scCross: efficient search for rare subpopulations across multiple single-cell samples",
    "10.1093/bioinformatics/btae371",
)
HARMONY = Citation(
    "Korsunsky et al.",
    2019,
    "Fast, sensitive and accurate integration of single-cell data with Harmony",
    "10.1038/s41592-019-0619-0",
)
LOUVAIN = Citation(
    "Blondel et al.",
    2008,
    "Fast unfolding of communities in large networks",
    "10.1088/1742-5468/2008/10/P10008",
)
UMAP = Citation(
    "McInnes et al.",
    2018,
    "UMAP: Uniform Manifold Approximation and Projection for Dimension Reduction",
    "10.48550/arXiv.1802.03426",
)
VARIABLE_GENES = Citation(
    "Stuart et al.",
    2019,
    "Comprehensive integration of single-cell data",
    "10.1016/j.cell.2019.05.031",
)
SCRUBLET = Citation(
    "Wolock et al.",
    2019,
    "Scrublet: computational identification of cell doublets in single-cell transcriptomic data",
    "10.1016/j.cels.2018.11.005",
)
QUASI_LIKELIHOOD = Citation(
    "Chen et al.",
    2016,
    "From reads to genes to pathways: differential expression analysis of RNA-Seq experiments "
    "using Rsubread and the edgeR quasi-likelihood pipeline",
    "10.12688/f1000research.8987.2",
)
PROPELLER = Citation(
    "Phipson et al.",
    2022,
    "propeller: testing for differences in cell type proportions in single cell data",
    "10.1093/bioinformatics/btac582",
)


class Bibliography:
    """A callable that formats in-text citations and records them for the reference list."""

    def __init__(self) -> None:
        self._cited: set[Citation] = set()

    def __call__(self, citation: Citation) -> str:
        self._cited.add(citation)
        return f"({citation.authors} {citation.year})"

    def list_citations(self) -> list[Citation]:
        return sorted(self._cited, key=lambda citation: (citation.authors, citation.year))
