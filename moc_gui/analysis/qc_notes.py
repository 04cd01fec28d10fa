"""Messages on what quality control excluded, and on the outliers that it kept."""

from moc_gui.analysis import quality
from moc_gui.data import Mask
from moc_gui.engine.results import result
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext

DROPPED_CELLS_PREFIX = "Quality control dropped cells:"


def flag_spared_outliers(context: StepContext) -> Mask:
    """Flag the outliers that pass only because they have the limits of their group."""
    return quality.classify_outliers(context).is_spared & quality.get_qc_status(context).isin(
        {quality.PASS}
    )


@result("qc_notes")
@step("Quality control")
def get_qc_notes(context: StepContext) -> tuple[str, ...]:
    """Describe the cells and peaks that quality control excluded."""
    status = quality.get_qc_status(context)
    reasons = zip(status.names, status.get_sizes(), strict=True)
    failure_summaries = [
        f"{size:,} with {name}"
        for name, size in reasons
        if name not in quality.NON_FAILURE_STATUSES
    ]
    notes = [f"{DROPPED_CELLS_PREFIX} {', '.join(failure_summaries)}."] if failure_summaries else []
    if context.params.qc and (n_spared := int(flag_spared_outliers(context).sum())):
        notes.append(
            f"Kept {n_spared:,} cells beyond their sample's limits, since they form a cell type "
            "with markers, or a shallow library."
        )
    if (
        "rna" in context.data.modalities
        and context.params.qc
        and not quality.get_mitochondrial_mask(context).any()
    ):
        notes.append(
            "Found no mitochondrial genes, so no cell is dropped for them. If there are some, name "
            "them in the parameter mito_genes."
        )
    if "atac" in context.data.modalities:
        dominant_mask, totals = (
            quality.get_dominant_peak_mask(context),
            quality.get_feature_totals(context, "atac"),
        )
        if dominant_mask.any():
            names = ", ".join(context.data["atac"].features[dominant_mask])
            fraction = totals[dominant_mask].sum() / totals.sum()
            notes.append(f"Ignored {names}, holding {fraction:.0%} of the ATAC counts.")
        if context.read_setting("blacklist") is not None:
            is_blacklisted = ~quality.get_allowed_feature_mask(context, "atac") & ~dominant_mask
            notes.append(f"Ignored {is_blacklisted.sum():,} blacklisted peaks.")
    return tuple(notes)
