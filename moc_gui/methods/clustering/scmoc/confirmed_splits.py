"""Validation of the splits of RNA clusters by permutation tests on measured ATAC.

Averaging over RNA neighbours imposes the structure of the RNA graph on the imputed matrix, so the
published rule proposes splits even if ATAC has no signal.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from moc_gui.data import Array, Clustering, Groups, Split
from moc_gui.methods.clustering.louvain import relabel_by_size
from moc_gui.methods.clustering.scmoc.published_split import build_subcluster_labels
from moc_gui.methods.clustering.splits.atac_states import (
    MIN_MODE_SEPARATION,
    AtacState,
    fit_two_gaussians,
)
from moc_gui.methods.clustering.splits.measured_atac import MeasuredAtac, SplitHalfSimilarities
from moc_gui.methods.clustering.splits.permutation_test import (
    SimilarityOperator,
)
from moc_gui.runtime.parallel import parallel_map

_MAX_RECURSION_DEPTH = 3


@dataclass(frozen=True)
class SplitCriteria:
    """Thresholds and tests that decide whether a cluster is split."""

    min_z: float
    min_part: float
    held_out: bool
    """Whether the proposed subclusters were derived from the first half of the peaks only."""
    find_state: Callable[[Array], AtacState | None]
    """Searches the given cell indices for an ATAC-only state."""


def confirm_splits(
    atac: MeasuredAtac, rna_labels: Groups, proposed: Groups, criteria: SplitCriteria
) -> Clustering:
    """Keep the proposed splits that pass a permutation test, and add ATAC-only states.

    Parameters
    ----------
    atac
        The measured counts.
    rna_labels : (n_cells,)
        RNA cluster labels.
    proposed : (n_cells,)
        Each cell's subcluster within its RNA cluster, by the published rule.
    criteria
        Significance and size thresholds.

    Returns
    -------
    Clustering
        Labels such as `3a`, and the test result of each split, including rejected ones.
    """

    def split_cluster(cluster: int) -> _SplitResult:
        cells = np.flatnonzero(rna_labels == cluster)
        return _ClusterSplitter(atac, criteria, str(cluster), cells).split_recursively(
            proposed[cells]
        )

    results = parallel_map(split_cluster, range(rna_labels.max() + 1))
    subclusters = np.zeros(len(rna_labels), np.int32)
    for result in results:
        for subcluster, cells in enumerate(sorted(result.leaves, key=len, reverse=True)):
            subclusters[cells] = subcluster
    labels = build_subcluster_labels(rna_labels, subclusters)
    splits = tuple(
        replace(split, parts=tuple(labels.names[code] for code in np.unique(labels.codes[cells])))
        for result in results
        for split, cells in result.splits
    )
    return Clustering(labels, splits)


@dataclass
class _SplitResult:
    leaves: list[Array] = field(default_factory=list)
    splits: list[tuple[Split, Array]] = field(default_factory=list)


class _ClusterSplitter:
    """Splits the cells of one RNA cluster, or of one of its subclusters."""

    def __init__(
        self, atac: MeasuredAtac, criteria: SplitCriteria, parent: str, cells: Array
    ) -> None:
        self.atac, self.criteria, self.parent, self.cells = atac, criteria, parent, cells
        self.rng, self.test_cells = (
            np.random.default_rng(atac.seed),
            atac.sample_test_cells(len(cells)),
        )
        self.similarities = SplitHalfSimilarities(atac, cells[self.test_cells])

    def split_recursively(self, proposed: Array, level: int = 0) -> _SplitResult:
        """Apply the RNA-guided or the ATAC-only split, whichever is stronger, then recurse."""
        subclusters, splits = self._test_proposed_split(proposed)
        remaining, state = np.zeros_like(proposed), self.criteria.find_state(self.cells)
        if state and self._should_prefer_state(state, subclusters):
            subclusters, remaining = state.mask.astype(np.int32), subclusters
            replaced_remark = "A better-supported ATAC-only split replaces it."
            splits = [
                replace(split, accepted=False, remark=split.remark or replaced_remark)
                for split in splits
            ]
            splits.append(Split(self.parent, "ATAC only", (), state.z, True, accepted=True))
        result = _SplitResult(splits=[(split, self.cells) for split in splits])
        for subcluster in np.unique(subclusters):
            mask = subclusters == subcluster
            if not subclusters.any() or level + 1 == _MAX_RECURSION_DEPTH:
                result.leaves.append(self.cells[mask])
                continue
            child = _ClusterSplitter(self.atac, self.criteria, self.parent, self.cells[mask])
            child_result = child.split_recursively(
                self._merge_small_subclusters(remaining[mask]), level + 1
            )
            result.leaves += child_result.leaves
            result.splits += [entry for entry in child_result.splits if entry[0].accepted]
        return result

    def _should_prefer_state(self, state: AtacState, subclusters: Array) -> bool:
        """Compare `state` with `subclusters` on the second half of the peaks, which is held out."""
        if state.z < self.criteria.min_z or not subclusters.any():
            return state.z >= self.criteria.min_z
        return state.z > min(
            z for z, _ in self._test_pairs(self.similarities.second_half, subclusters)
        )

    def _merge_small_subclusters(self, subclusters: Array) -> Array:
        subclusters = relabel_by_size(subclusters)
        return np.where(
            np.bincount(subclusters)[subclusters] > self.criteria.min_part * len(subclusters),
            subclusters,
            0,
        )

    def _test_pairs(
        self, similarity: SimilarityOperator, subclusters: Array
    ) -> Iterator[tuple[float, tuple[int, int]]]:
        test_labels = subclusters[self.test_cells]
        for a, b in combinations(np.unique(subclusters), 2):
            yield similarity.compute_split_z(test_labels == a, test_labels == b, self.rng), (a, b)

    def _test_proposed_split(self, proposed: Array) -> tuple[Array, list[Split]]:
        """Merge the two most similar subclusters until every pair reaches `criteria.min_z`."""
        subclusters, splits = proposed.copy(), list[Split]()
        if not subclusters.any():
            return subclusters, splits
        similarity = (
            self.similarities.second_half if self.criteria.held_out else self.similarities.all_peaks
        )
        while subclusters.any():
            z, (a, b) = min(self._test_pairs(similarity, subclusters))
            if z >= self.criteria.min_z:
                has_gap = self._is_bimodal(
                    similarity, subclusters[self.test_cells] == a, subclusters[self.test_cells] == b
                )
                splits.append(Split(self.parent, "RNA-guided", (), z, has_gap, accepted=True))
                break
            sizes = f"{np.sum(subclusters == a):,} and {np.sum(subclusters == b):,}"
            remark = f"Proposed parts of {sizes} cells do not differ enough in measured ATAC."
            splits.append(Split(self.parent, "RNA-guided", (), z, False, False, remark))
            subclusters[subclusters == b] = a
        return subclusters, splits

    @staticmethod
    def _is_bimodal(similarity: SimilarityOperator, first: Array, second: Array) -> bool:
        contrast = first / max(1, first.sum()) - second / max(1, second.sum())
        scores, in_either = (
            (similarity @ contrast[:, None].astype(np.float32))[:, 0],
            first | second,
        )
        return (
            fit_two_gaussians(
                scores[in_either].astype(np.float64), similarity.sqrt_depth[in_either]
            )[1]
            > MIN_MODE_SEPARATION
        )
