"""User-facing notes and warnings about how the clusters were computed."""

from moc_gui.analysis.clusters import joint
from moc_gui.engine.results import result
from moc_gui.engine.workspace import StepContext

ATAC_PROBLEM_LABELS = {"noise": "no signal", "unpaired": "unrelated to RNA"}
"""Short descriptions of the values of `get_atac_verdict` that indicate a problem."""
_ATAC_WARNINGS = {
    "noise": "ATAC holds no signal: it tells these cells apart no better than noise does.",
    "unpaired": "ATAC holds no signal that it shares with these cells' RNA. "
    "The barcodes may be mispaired.",
}


@result("atac_verdict")
def get_atac_verdict(context: StepContext) -> str:
    """Return `signal`, `noise` or `unpaired`, or an empty string if there is no ATAC."""
    return (
        joint.assess_atac_signal(context).verdict if "atac" in context.workspace.modalities else ""
    )


@result("atac_weight")
def get_automatic_atac_weight(context: StepContext) -> float:
    """Return the weight that the joint method gives ATAC, unless `atac_weight` is set."""
    return joint.assess_atac_signal(context).weight if "atac" in context.data.modalities else 0


@result("aligned")
def is_aligned(context: StepContext) -> bool:
    """Return whether the selected method aligned the samples."""
    return joint.is_aligned(context) if context.params.method == "joint" else context.params.harmony


def get_atac_warning(context: StepContext) -> str:
    """Return a warning about noisy or unpaired ATAC, or an empty string."""
    if (
        not (text := _ATAC_WARNINGS.get(get_atac_verdict(context), ""))
        or "rna" not in context.workspace.modalities
    ):
        return text
    is_unused = context.params.method == "joint" and not context.params.atac_weight
    rna_only_note = " The clusters are of RNA alone." * is_unused
    return f"{text}{rna_only_note} Any shapes in imputed ATAC come from RNA."


@result("cluster_notes")
def get_clustering_notes(context: StepContext) -> tuple[str, ...]:
    """Return notes on the joint method's ATAC weight and sample alignment."""
    if context.params.method != "joint":
        return ()
    notes = []
    weights = joint.get_modality_weights(context)
    if len(weights) == 2 and context.params.atac_weight is None:
        notes.append(f"ATAC has a weight of {weights['atac']:.0%}, from its signal-to-noise ratio.")
    if is_aligned(context):
        notes.append(
            "Cells separated by sample, so the clusters and their UMAPs use aligned samples."
        )
    return tuple(notes)
