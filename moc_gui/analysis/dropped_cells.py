"""The cells that failed quality control, described by the kept cells that they resemble."""

import numpy as np

from moc_gui.analysis import quality
from moc_gui.data import Labels, Points
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.qc.filters import predict_groups

_OFFSET_FRACTION = 0.1


def get_failure_reasons(context: StepContext) -> Labels:
    """Label each cell that failed quality control, and has counts, with the reason."""
    status = quality.get_qc_status(context)
    is_failed = ~status.isin(quality.NON_FAILURE_STATUSES)
    for modality in context.data.modalities:
        is_failed &= quality.get_total_counts(context, modality) > 0
    return Labels(np.where(is_failed, status.codes, -1), status.names).with_names(status.names)


@step("Assigning dropped cells to clusters")
def assign_dropped_cells(context: StepContext, clusters: Labels) -> Labels:
    """Predict the cluster of each cell of `get_failure_reasons`; other cells are unlabelled.

    Failed cells that concentrate in one cluster indicate that a threshold is too strict.
    """
    cells = get_failure_reasons(context).codes >= 0
    codes = np.full(len(cells), -1, np.int32)
    if cells.any():
        counts = context.data[context.data.modalities[0]].counts
        features = quality.get_profile_feature_mask(context)
        codes[cells] = predict_groups(counts, clusters.codes, cells, features)
    return Labels(codes, clusters.names)


def insert_dropped_cells(points: Points, clusters: Labels, predicted_clusters: Labels) -> Points:
    """Return `points`, with each dropped cell beside a random cell of its predicted cluster."""
    points, rng = points.copy(), np.random.default_rng(0)
    for code in np.flatnonzero(predicted_clusters.get_sizes()):
        cells = predicted_clusters.codes == code
        anchors, others = rng.choice(points[clusters.codes == code], (2, cells.sum()))
        points[cells] = anchors + _OFFSET_FRACTION * (others - anchors)
    return points
