"""Positions of the group labels on a UMAP."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

from moc_gui.data import Array, Indices, Labels, Points

_MAX_LABELS = 80
_MAX_SAMPLE_SIZE = 100
_MAX_RELATIVE_SPREAD = 0.7
"""No labels are placed if the median group spreads over this fraction of the overall spread.

This is typical of samples, which are intermixed.
"""
_MIN_LOCAL_FRACTION = 0.08
"""A group is labelled only if it has at least this fraction of the cells around its anchor."""


@dataclass(frozen=True)
class LabelAnchors:
    """Anchor position and radius of each labelled group, in embedding coordinates."""

    group_indices: Indices
    """Sorted by descending size, so that larger groups take priority when labels collide."""
    positions: Points
    radii: Array


def compute_label_anchors(labels: Labels, points: Points) -> LabelAnchors | None:
    """Anchor each group's label at its densest cell, or return None if no group can be labelled.

    `points` has shape (n_cells, 2), with NaN for cells that are not embedded. A median is not used,
    because it may fall inside another group.
    """
    has_position = np.isfinite(points[:, 0])
    sizes = labels.select_cells(has_position).get_sizes()
    if not sizes.any() or len(labels.names) > _MAX_LABELS:
        return None
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    embedded_cells = np.flatnonzero(has_position)
    codes = labels.codes.take(embedded_cells).astype(np.int8)
    sorted_cells = embedded_cells.take(np.argsort(codes, kind="stable"))
    stops = np.cumsum(sizes) + len(codes) - sizes.sum()
    samples = [
        _subsample_points(points, sorted_cells[stops[group] - sizes[group] : stops[group]])
        for group in order.tolist()
    ]
    spreads, positions, radii = map(
        np.array,
        zip(
            *(_summarise_sample(sample.astype(np.float32).tobytes()) for sample in samples),
            strict=True,
        ),
    )
    overall_sample = _subsample_points(points, embedded_cells)
    if np.median(spreads) >= _MAX_RELATIVE_SPREAD * _compute_spread(overall_sample):
        return None
    sample_sizes = np.array([len(sample) for sample in samples])
    is_nearby = scipy.spatial.distance.cdist(np.concatenate(samples), positions) <= radii
    nearby_counts = np.add.reduceat(is_nearby, np.cumsum(sample_sizes) - sample_sizes, dtype=float)
    nearby_counts *= (sizes[order] / sample_sizes)[:, None]
    is_present = nearby_counts.diagonal() >= _MIN_LOCAL_FRACTION * nearby_counts.sum(axis=0)
    return (
        LabelAnchors(order[is_present], positions[is_present], radii[is_present])
        if is_present.any()
        else None
    )


def _subsample_points(points: Points, cell_indices: Array) -> Points:
    return points[cell_indices[:: len(cell_indices) // _MAX_SAMPLE_SIZE + 1]]


def _compute_spread(points: Points) -> float:
    """Return the mean absolute deviation of `points` from their median."""
    return float(np.abs(points - np.sort(points, axis=0)[len(points) // 2]).mean())


@lru_cache(maxsize=2048)
def _summarise_sample(coordinates: bytes) -> tuple[float, Array, float]:
    """Return a group's spread, its point with the smallest median distance to others, and radius.

    `coordinates` are float32 pairs. The cache serves the groups that an edit leaves unchanged.
    """
    points = np.frombuffer(coordinates, np.float32).reshape(-1, 2)
    median_distances = np.sort(scipy.spatial.distance.cdist(points, points))[:, len(points) // 2]
    radius = 1.3 * float(median_distances.min()) + 1e-6
    return _compute_spread(points), points[median_distances.argmin()], radius
