"""Per-cell scores of gene and peak lists."""

import numpy as np

from moc_gui.analysis import quality
from moc_gui.data import Modality, Values
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.annotation.profiles import compute_module_score
from moc_gui.methods.linalg.normalised import compute_scale_factors


@step("Scoring the {modality} list")
def score_feature_list(
    context: StepContext, modality: Modality, feature_indices: tuple[int, ...]
) -> Values:
    """Compute the module score of the features in every loaded cell."""
    scale_factors, feature_totals = (
        compute_scale_factors(quality.get_total_counts(context, modality)),
        quality.get_feature_totals(context, modality),
    )
    return Values(
        compute_module_score(
            context.data[modality].counts, scale_factors, np.array(feature_indices), feature_totals
        )
    )
