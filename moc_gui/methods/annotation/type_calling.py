"""Marker-based annotation over a hierarchy of cell types. Ambiguous groups get no type."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from moc_gui.data import Array
from moc_gui.data.cell_types import CellType, Marker
from moc_gui.methods.annotation.profiles import GroupProfiles
from moc_gui.runtime.progress import track_progress

PROLIFERATING = "Proliferating cell"
_PROLIFERATING_SUFFIX = ", proliferating"

# A gene's evidence rises from 0 to 1 across each of these ranges, on a log scale.
_EXPRESSION_RANGE = (0.1, 2.0)
"""Counts per 10,000. Ambient transcripts lie below this range, and most true markers above it."""
_FRACTION_OF_MAX_RANGE = (0.15, 0.6)
"""Relative to the highest-expressing group. Ambient RNA reaches about a tenth of its source."""
_FOLD_OVER_BASELINE_RANGE = (1.5, 4.0)
"""Ratio of conservative bounds on both means, so that random groups have no evidence."""
_CONFIDENCE_Z = 2
_MIN_DETECTED_CELLS = 3
"""A gene detected in fewer of a group's cells may come from doublets."""
_MIN_EVIDENCE = 0.4
"""Evidence from which a gene counts as expressed and is reported."""

_MARKER_PSEUDOCOUNT = 1.0
"""Counts as one more unexpressed marker, so that 2 of 2 scores lower than 8 of 8."""
_NEGATIVE_MARKER_WEIGHT = 0.6
"""Fraction of its score that a type loses if all its negative markers are expressed."""
_OUT_OF_TISSUE_WEIGHT = 0.75
_MIN_MARKERS = 2
_MIN_SCORE, _CONFIDENT_SCORE = 0.35, 0.5
"""Score needed to be suggested; and to establish a tissue or to report a subtype."""
_MIN_STRENGTH = 0.3
"""Threshold on the relative score. Damaged cells and doublets express a common type's markers, but
only weakly."""
_MIN_RUNNER_UP_RATIO = 1.3
"""Factor by which a type's strength must exceed that of the runner-up."""


@dataclass(frozen=True)
class TypeCall:
    """The cell type suggested for one group."""

    name: str
    """Empty if there is no confident call."""
    score: float
    """From 0 to 1: approximately the fraction of the markers that are expressed."""
    genes: tuple[int, ...]
    """Row indices of the expressed markers that support the call."""
    tied_types: tuple[str, ...]
    """Types that could not be distinguished."""


def call_cell_types(
    profiles: GroupProfiles, sizes: Array, rows: Mapping[str, int], types: Sequence[CellType]
) -> list[TypeCall]:
    """Call each group's type, descending the hierarchy while one branch clearly scores highest.

    A first pass infers which tissues are present, and the second pass uses them as context.

    Parameters
    ----------
    profiles : (n_genes, n_groups)
        Expression in counts per 10,000.
    sizes : (n_groups,)
        Number of cells in each group.
    rows
        Row index in `profiles` of each measured gene symbol.
    types
        The hierarchy of cell types, with their markers.

    Returns
    -------
    list of TypeCall
        One call per group. Its `genes` are row indices of `profiles`.
    """
    classifier, groups = _HierarchicalClassifier(types, profiles, sizes, rows), range(len(sizes))
    classifier.update_context([classifier.call_group(group) for group in track_progress(groups)])
    return [classifier.call_group(group) for group in track_progress(groups)]


def _compute_evidence(profiles: GroupProfiles, sizes: Array) -> Array:
    """Score (n_genes, n_groups) from 0 to 1: expressed in the group, and not in some other."""
    baseline = _estimate_baseline(profiles, sizes)
    lower_bounds = _compute_lower_bounds(profiles)
    return (
        _apply_log_ramp(profiles.mean, _EXPRESSION_RANGE)
        * _apply_log_ramp(
            profiles.mean / lower_bounds.max(axis=1, keepdims=True).clip(1e-9),
            _FRACTION_OF_MAX_RANGE,
        )
        * _apply_log_ramp(lower_bounds / baseline.clip(1e-9), _FOLD_OVER_BASELINE_RANGE)
        * (np.rint(profiles.detection_rate * sizes) >= _MIN_DETECTED_CELLS)
    )


def _estimate_baseline(profiles: GroupProfiles, sizes: Array) -> Array:
    """Return an upper confidence bound on each gene's mean in its lowest-expressing groups."""
    order = np.argsort(profiles.mean, axis=1, kind="stable")
    cell_counts, totals, variances = (
        np.take_along_axis(np.broadcast_to(values, order.shape), order, axis=1).cumsum(axis=1)
        for values in (sizes, profiles.mean * sizes, (profiles.standard_error * sizes) ** 2)
    )
    # Rule of three: cells with no count could have had 3, of the mean size seen elsewhere.
    count_unit = totals[:, -1:] / (profiles.detection_rate @ sizes).clip(1)[:, None]
    upper_bounds = (
        totals + _CONFIDENCE_Z * np.sqrt(variances) + 3 * count_unit
    ) / cell_counts.clip(1e-9)
    return upper_bounds.min(axis=1, keepdims=True)


def _compute_lower_bounds(profiles: GroupProfiles) -> Array:
    """Return a lower confidence bound on each mean, on the log scale because counts are skewed."""
    return profiles.mean * np.exp(
        -_CONFIDENCE_Z * profiles.standard_error / profiles.mean.clip(1e-9)
    )


def _apply_log_ramp(values: Array, bounds: tuple[float, float]) -> Array:
    return np.interp(np.log(values.clip(1e-9)), np.log(bounds), (0, 1))


class _HierarchicalClassifier:
    """Scores the types of a hierarchy in each group, and calls the best-supported one."""

    def __init__(
        self,
        types: Sequence[CellType],
        profiles: GroupProfiles,
        sizes: Array,
        rows: Mapping[str, int],
    ) -> None:
        self.evidence, self.rows = _compute_evidence(profiles, sizes), rows
        max_means = _compute_lower_bounds(profiles).max(axis=1, keepdims=True).clip(1e-9)
        self.relative_evidence = self.evidence * (profiles.mean / max_means).clip(max=1)
        """Evidence scaled by expression relative to the highest group. Related types share markers
        at lower levels, so this separates them."""
        self.types = {cell_type.name: cell_type for cell_type in types}
        self.children: dict[str, list[str]] = defaultdict(list)
        for cell_type in types:
            if cell_type.name != PROLIFERATING:
                self.children[cell_type.parent].append(cell_type.name)
        self.tissues: set[str] | None = None
        """Tissues known to be in the dataset; None until `update_context` has run."""
        self.groups_by_type: dict[str, list[int]] = defaultdict(list)
        # A marker missing from a whole transcriptome was filtered out as unexpressed, whereas one
        # missing from a small panel is uninformative.
        measured_fraction = np.mean(
            [
                bool(self._get_marker_rows(marker))
                for cell_type in types
                for marker in cell_type.markers
            ]
        )
        self.unmeasured_weight = measured_fraction**2 / 2
        self._score_cache: dict[tuple[str, str, bool], Array] = {}

    def update_context(self, calls: Sequence[TypeCall]) -> None:
        """Record the tissues present and the groups of each type, from first-pass `calls`."""
        paths = [self.get_lineage(call.name.removesuffix(_PROLIFERATING_SUFFIX)) for call in calls]
        self.tissues = set()
        for group, (call, path) in enumerate(zip(calls, paths, strict=True)):
            for cell_type in path:
                self.groups_by_type[cell_type.name].append(group)
            if call.score >= _CONFIDENT_SCORE:
                self.tissues.update(cell_type.tissue for cell_type in path)

    def call_group(self, group: int) -> TypeCall:
        name, tied_types = "", list[str]()
        while not tied_types and (best_children := self._select_best_children(name, group)):
            if len(best_children) > 1:
                tied_types = best_children[:3]
            else:
                name = best_children[0]
        while (
            name
            and self.types[name].parent
            and self._compute_scores(name, "")[group] < _CONFIDENT_SCORE
        ):
            if tied_types or not self._compute_scores(self.types[name].parent, "")[group]:
                break
            name = self.types[name].parent  # With weak evidence, report the parent type.
        # Tied types still support their common ancestor.
        supporting_types = (
            [cell_type for leaf in (name, *tied_types) for cell_type in self.get_lineage(leaf)]
            if name
            else []
        )
        genes = self._get_expressed_genes(supporting_types, group)
        if len(genes) < _MIN_MARKERS:
            name, genes, supporting_types = "", [], []
        score = max(
            (self._compute_scores(cell_type.name, "")[group] for cell_type in supporting_types),
            default=0.0,
        )
        if (
            PROLIFERATING in self.types
            and (proliferation_score := self._compute_scores(PROLIFERATING, "")[group])
            >= _CONFIDENT_SCORE
        ):
            genes += self._get_expressed_genes(self.get_lineage(PROLIFERATING), group)
            name, score = (
                (name + _PROLIFERATING_SUFFIX, score)
                if name
                else (PROLIFERATING, proliferation_score)
            )
        return TypeCall(name, float(score), tuple(genes), tuple(tied_types))

    def get_lineage(self, name: str, ancestor: str = "") -> list[CellType]:
        """Return the type `name` and its ancestors, up to but excluding `ancestor`."""
        return (
            [self.types[name], *self.get_lineage(self.types[name].parent, ancestor)]
            if name != ancestor
            else []
        )

    def _select_best_children(self, ancestor: str, group: int) -> list[str]:
        """Return the strongest child of `ancestor` and any near-ties, if they are strong enough."""
        candidates = []
        for child in self.children[ancestor]:
            strength, subtype = max(
                (self._compute_strength(descendant, ancestor, group), descendant)
                for descendant in self._list_subtree(child)
            )
            if strength >= _MIN_STRENGTH:
                candidates.append(
                    (
                        strength,
                        child,
                        set(self._get_expressed_genes(self.get_lineage(subtype, ancestor), group)),
                    )
                )
        candidates.sort(key=lambda candidate: -candidate[0])
        contenders = {
            name: genes
            for strength, name, genes in candidates
            if _MIN_RUNNER_UP_RATIO * strength > candidates[0][0]
        }
        # Drop a type whose genes another type explains, as monocytes do a neutrophil's S100A8.
        return [
            name
            for name, genes in contenders.items()
            if not any(
                len(genes - other_genes) < _MIN_MARKERS <= len(other_genes - genes)
                for other_genes in contenders.values()
            )
        ]

    def _compute_strength(self, name: str, ancestor: str, group: int) -> float:
        """Return the weighted relative score; 0 without type-specific markers or if it is low."""
        weight, specific_score = (
            self._get_prior_weight(name, group),
            self._compute_scores(name, self.types[name].parent)[group],
        )
        if not specific_score or weight * self._compute_scores(name, ancestor)[group] < _MIN_SCORE:
            return 0
        return weight * self._compute_scores(name, ancestor, relative=True)[group]

    def _list_subtree(self, name: str) -> list[str]:
        return [
            name,
            *(subtype for child in self.children[name] for subtype in self._list_subtree(child)),
        ]

    def _get_prior_weight(self, name: str, group: int) -> float:
        """Return the type's weight given the context; 0 if it cannot be called for `group`."""
        cell_type = self.types[name]
        if cell_type.is_state and not self._has_contrasting_group(cell_type, group):
            return 0
        if not cell_type.tissue or cell_type.tissue in (self.tissues or ()):
            return 1
        if cell_type.is_tissue_restricted:
            return 0
        return 1 if self.tissues is None else _OUT_OF_TISSUE_WEIGHT

    def _has_contrasting_group(self, state: CellType, group: int) -> bool:
        """Return whether another group of the parent type scores under half as much for `state`.

        A single group of B cells expresses the markers of naive B cells, but also contains the
        other states.
        """
        scores = self._compute_scores(state.name, state.parent, relative=True)
        return bool((2 * scores[self.groups_by_type[state.parent]] < scores[group]).any())

    def _compute_scores(self, name: str, ancestor: str, *, relative: bool = False) -> Array:
        """Score each group on the markers of `name` and of its ancestors below `ancestor`."""
        if (key := (name, ancestor, relative)) not in self._score_cache:
            path = self.get_lineage(name, ancestor)
            markers = list(
                dict.fromkeys(marker for cell_type in path for marker in cell_type.markers)
            )
            marker_evidence = self._get_marker_evidence(markers, self.evidence)
            has_enough_markers = (marker_evidence >= _MIN_EVIDENCE).sum(axis=0) >= _MIN_MARKERS
            total = (
                self._get_marker_evidence(markers, self.relative_evidence)
                if relative
                else marker_evidence
            ).sum(axis=0)
            marker_count = (
                len(marker_evidence)
                + self.unmeasured_weight * (len(markers) - len(marker_evidence))
                + _MARKER_PSEUDOCOUNT
            )
            negative_evidence = self._get_marker_evidence(
                [marker for cell_type in path for marker in cell_type.negative_markers],
                self.relative_evidence,
            )
            penalty = negative_evidence.sum(axis=0) / max(1, len(negative_evidence))
            self._score_cache[key] = (
                has_enough_markers * total / marker_count * (1 - _NEGATIVE_MARKER_WEIGHT * penalty)
            )
        return self._score_cache[key]

    def _get_marker_evidence(self, markers: Sequence[Marker], evidence: Array) -> Array:
        """Return (n_measured_markers, n_groups) evidence: the maximum over a marker's symbols."""
        maxima = [
            evidence[rows].max(axis=0)
            for marker in markers
            if (rows := self._get_marker_rows(marker))
        ]
        return np.reshape(maxima, (len(maxima), evidence.shape[1]))

    def _get_marker_rows(self, marker: Marker) -> list[int]:
        return [self.rows[symbol] for symbol in marker if symbol in self.rows]

    def _get_expressed_genes(self, types: Sequence[CellType], group: int) -> list[int]:
        rows = (
            row
            for cell_type in types
            for marker in cell_type.markers
            for row in self._get_marker_rows(marker)
        )
        return [row for row in dict.fromkeys(rows) if self.evidence[row, group] >= _MIN_EVIDENCE]
