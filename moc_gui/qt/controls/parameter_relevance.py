"""Which parameters apply to the data and the method, so that other controls can be hidden."""

from collections.abc import Collection

from moc_gui.data import Modality
from moc_gui.params import Params

_REQUIRED_MODALITIES: dict[str, set[Modality]] = {
    **{name: {"rna"} for name in ("rna_resolution", "n_genes", "rna_components", "max_mito")},
    **{name: {"atac"} for name in ("atac_resolution", "lsi", "atac_components", "max_peak_share")},
    **{name: {"rna", "atac"} for name in ("k", "atac_weight", "min_part", "min_z", "atac_states")},
    "imputation": {"atac"},
}
_RARE_METHODS = {"min_genes": "ranked", "max_share": "ranked", "exclude": "sccross"}
_JOINT_ONLY = {"resolution", "atac_weight", "auto_align"}
_SCMOC_ONLY = {
    "rna_components", "atac_components", "lsi", "graph_k", "min_overlap", "min_part", "min_z",
    "atac_states",
}  # fmt: skip


def is_applicable(name: str, modalities: Collection[Modality], params: Params) -> bool:
    """Return whether the parameter `name` has an effect, given the other `params`."""
    if not _REQUIRED_MODALITIES.get(name, set()) <= set(modalities):
        return False
    if name in _RARE_METHODS:
        return params.rare_method == _RARE_METHODS[name]
    is_paired = len(modalities) == 2
    if params.method != "joint":
        is_untested = params.method == "scmoc_published" and name in ("min_z", "atac_states")
        return name not in _JOINT_ONLY and not is_untested
    # The joint method has one slider for both resolutions, until they are made to differ.
    has_two_resolutions = params.rna_resolution != params.atac_resolution
    conditions = {
        "method": is_paired,
        "resolution": is_paired or not has_two_resolutions,
        "rna_resolution": has_two_resolutions,
        "atac_resolution": has_two_resolutions,
        "imputation": is_paired and params.imputation == "none",
        "k": params.imputation != "none",
    }
    return conditions.get(name, name not in _SCMOC_ONLY)
