"""Greedy placement of labels so that they overlap neither each other nor small groups."""

import numpy as np

from moc_gui.data import Array

_ANGLES = np.radians([270, 90, 0, 180, 315, 225, 45, 135])
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_GAPS = np.array([1, 9, 20, 34])
"""Candidate distances from a group's edge to its label. Longer leader lines are hard to follow."""
_SMALL_GROUP_RADIUS = 14
"""The radius below which a label could occlude a group."""
_MIN_RADIUS = 4
"""A group is at least as large as one point marker, however close its cells are."""
_FREE_OCCLUSION_FRACTION = 0.3
"""The fraction of the labelled group that its label may cover at no cost."""
_SELF_OCCLUSION_COST, _OTHER_OCCLUSION_COST = 60, 120
"""The costs of occluding a whole group, expressed as distances from the anchor."""
_OFF_CENTRE_COST = 0.05
_AMBIGUITY_COST = 25
"""The cost of overlapping a group that is already labelled, which the label would seem to name."""


def place_labels(
    anchors: Array, sizes: Array, radii: Array, bounds: Array, *, allow_offset: bool = True
) -> Array:
    """Place each label in turn at the lowest-cost free position near its anchor.

    All lengths are in screen units.

    Parameters
    ----------
    anchors : (n_labels, 2)
        The point that each label refers to.
    sizes : (n_labels, 2)
        The width and height of each label.
    radii : (n_labels,)
        The radius of each labelled group; 0 if the label may cover its anchor at no cost.
    bounds : (4,)
        The left, top, right and bottom edges of the view.
    allow_offset
        If False, the anchor is the only candidate position.

    Returns
    -------
    (n_labels, 2)
        The label centres, with NaN for a label that has no free position.
    """
    half_sizes, indices = sizes / 2, np.arange(len(anchors))
    radii = np.where(radii > 0, radii.clip(_MIN_RADIUS), 0)
    candidates = _generate_candidates(anchors, half_sizes, radii, bounds)[
        :, : None if allow_offset else 1
    ]
    offsets = np.abs(candidates - anchors[:, None])
    # Shape (n_labels, n_candidates, n_groups). Each group is approximated by a square.
    overlap_areas = _compute_overlap_areas(
        candidates, half_sizes[:, None], anchors, np.column_stack([radii, radii])
    )
    occlusion = overlap_areas * ((radii < _SMALL_GROUP_RADIUS) / (2 * radii.clip(1)) ** 2)
    self_occlusion, is_earlier = (
        occlusion[indices, :, indices],
        (indices < indices[:, None])[:, None],
    )
    costs = (
        np.linalg.norm((offsets - half_sizes[:, None]).clip(0), axis=2)
        + _OFF_CENTRE_COST * np.linalg.norm(offsets, axis=2)
        + _AMBIGUITY_COST
        * (overlap_areas * is_earlier).max(axis=2)
        / sizes.prod(axis=1, keepdims=True)
        + _SELF_OCCLUSION_COST * (self_occlusion - _FREE_OCCLUSION_FRACTION).clip(0)
        + _OTHER_OCCLUSION_COST * (occlusion.sum(axis=2) - self_occlusion)
    )
    centres = np.full(anchors.shape, np.nan)
    for index, half_size in enumerate(half_sizes):
        is_free = ~(
            _compute_overlap_areas(candidates[index], half_size, centres, half_sizes) > 0
        ).any(axis=1)
        if is_free.any():
            centres[index] = candidates[index, np.where(is_free, costs[index], np.inf).argmin()]
    return centres


def stack_labels(anchors: Array, height: float, top: float, bottom: float) -> Array:
    """Return the centres of labels in columns, spread vertically in the order of their `anchors`.

    Anchors with the same x form a column. `height` is that of one label.
    """
    centres = anchors.astype(np.float64)
    for x in np.unique(anchors[:, 0]):
        rows = np.flatnonzero(anchors[:, 0] == x)
        rows = rows[np.argsort(anchors[rows, 1], kind="stable")]
        offsets = height * np.arange(len(rows))
        y = anchors[rows, 1] - offsets
        y = (np.maximum.accumulate(y) + np.minimum.accumulate(y[::-1])[::-1]) / 2
        centres[rows, 1] = y.clip(top + height / 2, bottom - height / 2 - offsets[-1]) + offsets
    return centres


def _generate_candidates(anchors: Array, half_sizes: Array, radii: Array, bounds: Array) -> Array:
    """Return (n_labels, n_candidates, 2) centres: on, above, below and around each anchor."""
    min_offsets = half_sizes + radii.clip(max=_SMALL_GROUP_RADIUS)[:, None]
    rings = [_DIRECTIONS * (min_offsets[:, None] + gap) for gap in _GAPS]
    candidates = anchors[:, None] + np.hstack(
        [half_sizes[:, None] * [(0, 0), (0, -1), (0, 1)], *rings]
    )
    in_view: Array = np.all((anchors >= bounds[:2]) & (anchors <= bounds[2:]), axis=1)
    clipped = candidates.clip(bounds[:2] + half_sizes[:, None], bounds[2:] - half_sizes[:, None])
    return np.where(in_view[:, None, None], clipped, candidates)


def _compute_overlap_areas(
    candidates: Array, half_size: Array, centres: Array, half_sizes: Array
) -> Array:
    """Return the overlap area of each candidate box with each other box, along a new last axis."""
    overlap_x, overlap_y = (
        np.minimum((candidates + half_size)[..., axis, None], (centres + half_sizes)[:, axis])
        - np.maximum((candidates - half_size)[..., axis, None], (centres - half_sizes)[:, axis])
        for axis in range(2)
    )
    return np.maximum(overlap_x, 0) * np.maximum(overlap_y, 0)
