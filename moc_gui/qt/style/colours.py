"""Categorical palettes and continuous colour maps. Colours are integers, 0xAARRGGBB."""

from collections import OrderedDict
from collections.abc import Mapping
from functools import cache

import numpy as np
import pyqtgraph as pg

from moc_gui.analysis import columns
from moc_gui.data import Array, Labels
from moc_gui.engine.config import ANNOTATION
from moc_gui.methods.clustering.metrics import match_clusters
from moc_gui.qt.style.render_style import get_render_style

_BASE_COLOURS = (
    0x4C9FFE, 0xF28E2B, 0x59C26A, 0xE5565B, 0xAE7EE0,
    0x3FC6C6, 0xE3C23C, 0xF291C4, 0xA9744F, 0x8FA02E,
)  # fmt: skip
_DISTINCT_COLOUR_COUNT = 64
_MAX_TRACKED_GROUPS = 256
"""With more groups than this, colours repeat too often to identify a group."""
_MAX_CACHED_LABELLINGS = 200
_MAX_SCOPES = 16
_OPAQUE = 0xFF000000

COLOUR_MAPS: dict[str, tuple[int, ...]] = {
    "viridis": (),
    "magma": (),
    "grey to yellow": (0x3A3F4A, 0x84468F, 0xDB5068, 0xF9A03F, 0xFDF3A0),
    "grey to red": (0xDDE0E6, 0xFBC27E, 0xF2703A, 0xC0203C, 0x560A38),
    "grey to blue": (0xDDE0E6, 0x9CC3E8, 0x4A8FD6, 0x1C52A8, 0x0A1F5C),
}
"""The evenly spaced colour stops of each colour map. An empty tuple selects pyqtgraph's map."""
THEME_COLOUR_MAPS = {"dark": "grey to yellow", "light": "grey to red"}
"""For each theme, the colour map whose zero is close to the background colour."""
_BLEND_CORNERS = {
    "dark": ((0x3A3F4A, 0x22E06B), (0xFF3DD4, 0xFFFFFF)),
    "light": ((0xDDE0E6, 0x00A651), (0xE0169B, 0x10101C)),
}
"""Magenta and green remain distinguishable with red-green colour blindness."""
_BLEND_STEPS = 64


def _to_oklab(colours: Array) -> Array:
    linear = (_unpack_channels(colours) / 255) ** 2.2
    rgb_to_lms = [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]]
    lms_to_oklab = [[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
    return np.cbrt(linear @ np.transpose(rgb_to_lms)) @ np.transpose(lms_to_oklab)


@cache
def get_distinct_colours() -> Array:
    """Return the categorical palette, extended by farthest-point sampling in Oklab space.

    Lightness and chroma are bounded so that each colour is visible on dark and white backgrounds.
    """
    levels = np.arange(15, 256, 16)
    candidates = (levels[:, None, None] << 16 | levels[:, None] << 8 | levels).ravel()
    oklab = _to_oklab(candidates)
    chroma = np.hypot(oklab[:, 1], oklab[:, 2])
    is_usable = (oklab[:, 0] > 0.48) & (oklab[:, 0] < 0.86) & (chroma > 0.05) & (chroma < 0.22)
    candidates, oklab, selected = candidates[is_usable], oklab[is_usable], list(_BASE_COLOURS)
    min_distances = np.full(len(candidates), np.inf)
    for index in range(_DISTINCT_COLOUR_COUNT - 1):
        min_distances = np.minimum(
            min_distances, np.linalg.norm(oklab - _to_oklab(np.array([selected[index]])), axis=1)
        )
        if index + 1 == len(selected):
            selected.append(candidates[min_distances.argmax()])
    return (np.array(selected) | _OPAQUE).astype(np.uint32)


def _unpack_channels(colours: Array) -> Array:
    return (np.asarray(colours, np.uint32)[..., None] >> np.array([16, 8, 0]) & 255).astype(float)


def _pack_channels(channels: Array) -> Array:
    red, green, blue = np.moveaxis(np.rint(channels).astype(np.uint32), -1, 0)
    return _OPAQUE | red << 16 | green << 8 | blue


@cache
def _get_lookup_table(colour_map: str) -> Array:
    if not (stops := COLOUR_MAPS[colour_map]):
        return _pack_channels(pg.colormap.get(colour_map).getLookupTable(nPts=256)[:, :3])
    fractions, stop_positions = np.linspace(0, 1, 256), np.linspace(0, 1, len(stops))
    channels = _unpack_channels(np.array(stops)).T
    return _pack_channels(
        np.column_stack([np.interp(fractions, stop_positions, channel) for channel in channels])
    )


def apply_colour_map(fractions: Array, colour_map: str = "viridis") -> Array:
    """Map `fractions` in [0, 1] to colours of monotonic lightness.

    The colour map of the current `RenderStyle`, if it has one, overrides `colour_map`.
    """
    return _get_lookup_table(get_render_style().colour_map or colour_map)[
        (np.nan_to_num(fractions).clip(0, 1) * 255).astype(np.uint8)
    ]


def is_light(colours: Array) -> Array:
    """Return, for each of `colours`, whether black text is more legible on it than white text."""
    return _to_oklab(colours)[..., 0] > 0.65


def blend_colours(first: Array, second: Array, theme: str) -> Array:
    """Map two arrays of fractions in [0, 1] to colours by bilinear interpolation.

    `first` alone is magenta and `second` alone is green. Both together are white in the dark
    `theme`, and black in the light one.
    """
    rows, columns = (
        (np.nan_to_num(fractions).clip(0, 1) * (_BLEND_STEPS - 1)).astype(np.uint8)
        for fractions in (first, second)
    )
    return _get_blend_table(theme)[rows, columns]


@cache
def _get_blend_table(theme: str) -> Array:
    weights = np.linspace([1, 0], [0, 1], _BLEND_STEPS)
    corners = _unpack_channels(np.array(_BLEND_CORNERS[theme]))
    return _pack_channels(np.einsum("ai,bj,ijc->abc", weights, weights, corners))


class Palette:
    """The group colours of each labelling. A cluster keeps its colour across edits."""

    def __init__(self, saved: Mapping[str, Mapping[str, str]] | None = None) -> None:
        self._saved = dict(saved or {})
        self._latest: dict[str, tuple[Labels, Array]] = {}
        self._latest_by_scope: OrderedDict[tuple[str, int], tuple[Labels, Array]] = OrderedDict()
        """By name and number of labelled cells, which tells a sub-analysis from the whole."""
        self._cache: OrderedDict[tuple[str, bytes], Array] = OrderedDict()

    def get_colours(self, name: str, labels: Labels) -> Array:
        """Return one colour per group of `labels`, the current value of the labelling `name`."""
        key = name, labels.digest
        scope = name, int(labels.get_sizes().sum())
        previous = self._latest_by_scope.get(scope) or self._latest.get(name)
        if (colours := self._cache.pop(key, None)) is None:
            colours = self._assign_colours(name, labels, previous)
        elif previous and previous[0] != labels:
            colours = _keep_unchanged_colours(previous, labels, colours)
        self._cache[key] = colours
        self._latest[name] = self._latest_by_scope[scope] = labels, colours
        self._latest_by_scope.move_to_end(scope)
        if len(self._latest_by_scope) > _MAX_SCOPES:
            self._latest_by_scope.popitem(last=False)
        if len(self._cache) > _MAX_CACHED_LABELLINGS:
            self._cache.popitem(last=False)
        return colours

    def get_labellings(self) -> dict[str, Labels]:
        """Return the latest value of each labelling that has been displayed, by name."""
        return {name: labels for name, (labels, _) in self._latest.items() if labels.names}

    def set_colour(self, name: str, labels: Labels, group: int, colour: int) -> None:
        """Recolour `group`, and each group of another labelling that matches it.

        A match has the same colour, and the two share at least half of the cells of each. It must
        also have the same name, unless both labellings are clusterings or the annotation.
        """
        old_colour, cells = self.get_colours(name, labels)[group], labels.codes == group
        for other_name, (other_labels, colours) in list(self._latest.items()):
            if len(other_labels.codes) != len(cells):
                continue
            overlap_counts = other_labels.select_cells(cells).get_sizes()
            should_recolour = (colours == old_colour) & (
                2 * overlap_counts >= np.maximum(other_labels.get_sizes(), cells.sum())
            )
            if other_name == name:
                should_recolour = np.arange(len(colours)) == group
            elif not (
                _is_clustering_or_annotation(name) and _is_clustering_or_annotation(other_name)
            ):
                should_recolour &= np.array(other_labels.names, object) == labels.names[group]
            self._store_colours(
                other_name,
                other_labels,
                np.where(should_recolour, np.uint32(colour | _OPAQUE), colours),
            )

    def reset_colours(self, name: str, labels: Labels) -> None:
        """Restore the default colours of the labelling `name`."""
        for group, colour in enumerate(_inherit_colours(None, labels).tolist()):
            self.set_colour(name, labels, group, colour)

    def _store_colours(self, name: str, labels: Labels, colours: Array) -> None:
        """Replace all cached colours of `name`, so that Undo does not restore an old colour."""
        self._cache = OrderedDict(
            (key, cached) for key, cached in self._cache.items() if key[0] != name
        )
        self._cache[name, labels.digest], self._latest[name] = colours, (labels, colours)
        self._latest_by_scope[name, int(labels.get_sizes().sum())] = labels, colours

    def to_dict(self) -> dict[str, Mapping[str, str]]:
        """Return the colours as `{labelling: {group: "#rrggbb"}}`, for saving in a project."""
        return self._saved | {
            name: {
                group: f"#{colour & 0xFFFFFF:06x}"
                for group, colour in zip(labels.names, colours, strict=True)
            }
            for name, (labels, colours) in self._latest.items()
            if len(labels.names) <= _MAX_TRACKED_GROUPS
        }

    def _assign_colours(
        self, name: str, labels: Labels, previous: tuple[Labels, Array] | None
    ) -> Array:
        saved = self._saved.pop(name, {})
        if saved.keys() >= set(labels.names):
            return np.array(
                [int(saved[group][1:], 16) | _OPAQUE for group in labels.names], np.uint32
            )
        # An annotation inherits the colours of the labelling that it copies, and other clusterings
        # inherit those of the main clustering.
        identical_entries = (
            entry
            for other_name, entry in self._latest.items()
            if other_name != name and entry[0] == labels
        )
        is_reordered = previous is not None and previous[0].with_order(labels.names) == labels
        if name == ANNOTATION and not is_reordered and (original := next(identical_entries, None)):
            return original[1]
        cluster_entry = (
            self._latest.get(columns.CLUSTER) if _is_clustering_or_annotation(name) else None
        )
        return _inherit_colours(previous or cluster_entry, labels)


def _is_clustering_or_annotation(name: str) -> bool:
    return columns.is_clustering(name) or name == ANNOTATION


def _keep_unchanged_colours(
    previous: tuple[Labels, Array], labels: Labels, colours: Array
) -> Array:
    """Override `colours` for each group that has the same cells as a group of `previous`."""
    old_labels, old_colours = previous
    if (
        len(old_labels.codes) != len(labels.codes)
        or len(colours) * len(old_colours) > _MAX_TRACKED_GROUPS**2
    ):
        return colours
    overlaps, kept = labels.compute_crosstab(old_labels), np.zeros_like(colours)
    rows, columns = np.nonzero(
        (overlaps == labels.get_sizes()[:, None]) & (overlaps == old_labels.get_sizes())
    )
    kept[rows] = old_colours[columns]
    return _fill_unused_colours(np.where((kept > 0) | np.isin(colours, kept), kept, colours))


def _inherit_colours(previous: tuple[Labels, Array] | None, labels: Labels) -> Array:
    """Give each group the colour of its matching group in `previous`, or else an unused colour."""
    colours = np.zeros(len(labels.names), np.uint32)
    if (
        previous
        and len(previous[0].codes) == len(labels.codes)
        and len(colours) <= _MAX_TRACKED_GROUPS
    ):
        colours[:] = np.r_[previous[1], 0][match_clusters(previous[0], labels)]
    return _fill_unused_colours(colours)


def _fill_unused_colours(colours: Array) -> Array:
    """Replace each 0 in `colours`, in place, by a colour that is otherwise unused, if any is."""
    unused = get_distinct_colours()[~np.isin(get_distinct_colours(), colours)]
    colours[colours == 0] = np.resize(np.r_[unused, get_distinct_colours()], np.sum(colours == 0))
    return colours
