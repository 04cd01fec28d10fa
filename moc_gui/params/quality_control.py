"""The parameters that determine which cells and features are analysed."""

from typing import Any

from moc_gui.params.fields import AutoFloat, ColumnNames, ParamSection, param


def _declare_limit(label: str) -> Any:
    help = f"{label} that a cell may have. Replaces the automatic limit, where there is one."
    return param(None, "limits", label, help, ge=0)


# fmt: off
class QualityParams(ParamSection):
    sample_key: str | None = param(
        None, "other", "Sample column",
        "The column that says which sample each cell came from, or “none” for one sample.")
    replicate_key: str | None = param(
        None, "other", "Replicate column",
        "The column of independent units for tests between conditions. Automatic is a column of "
        "donors or animals if there is one, and otherwise the samples.")
    covariates: ColumnNames = param(
        (), "other", "Covariates",
        "Columns, such as the batch or the sex, that comparisons of conditions adjust for.")
    qc: bool = param(
        True, "qc", "Quality control", "Drop poor cells. Off keeps every cell that is not empty.")
    depth_mads: float = param(
        5.0, "qc", "Depth deviations",
        "Drop cells whose depth is this many robust deviations from their sample's median.",
        ge=0.5, le=100)
    max_mito: AutoFloat = param(
        None, "qc", "Most mitochondrial %",
        "Drop cells with a larger percentage of mitochondrial RNA, a sign of damage. Automatic is "
        "30, or up to 80 in a sample whose ordinary cells have much.", ge=0, le=100)
    max_spike_ins: AutoFloat = param(
        None, "limits", "Most spike-in %",
        "Drop cells with a larger percentage of spike-in counts, a sign of an empty well.",
        ge=0, le=100)
    mito_genes: str | None = param(
        None, "other", "Mitochondrial genes",
        "Their names, such as “ND1, ND2, COX*”, where they are not found automatically.")
    min_cells: int = param(
        3, "qc", "Cells per feature", "For clustering, ignore genes and peaks seen in fewer cells.",
        ge=1, le=100_000)
    max_peak_share: float = param(
        0.05, "qc", "Largest peak share",
        "Ignore a peak that alone holds more of the ATAC counts than this, as repeats do.",
        gt=0, le=1)
    rna_min_counts: AutoFloat = _declare_limit("Fewest RNA counts")
    rna_max_counts: AutoFloat = _declare_limit("Most RNA counts")
    rna_min_features: AutoFloat = _declare_limit("Fewest genes")
    rna_max_features: AutoFloat = _declare_limit("Most genes")
    atac_min_counts: AutoFloat = _declare_limit("Fewest ATAC counts")
    atac_max_counts: AutoFloat = _declare_limit("Most ATAC counts")
    atac_min_features: AutoFloat = _declare_limit("Fewest peaks")
    atac_max_features: AutoFloat = _declare_limit("Most peaks")
