"""Label transfer, by how much of each reference type's markers a pool of similar cells retains.

For each ordered pair of types (t, u), the markers are the genes that are highest in t relative to
u. A pool's *retention* of them is its mean log expression, on a scale from 0 at u to 1 at t. Gene
efficiencies differ between protocols, but by less than these genes do, and average out. A type
that the reference lacks has only some markers of any type, and so stays unassigned.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Groups, Indices, Points
from moc_gui.methods.annotation.profiles import GroupProfiles, compute_group_profiles
from moc_gui.methods.linalg.k_means import fit_k_means
from moc_gui.methods.linalg.norms import normalise_rows
from moc_gui.runtime.progress import report_progress

MIN_RETENTION = 0.6
"""A type halfway between two others retains about half of the markers of each."""
_MARKERS_PER_PAIR = 25
_RAW_DIFFERENCE_WEIGHT = 0.1
"""Ranks the genes of a type that has too few cells for any difference to be certain."""
_MIN_LOG_GAP = 0.5
"""Retention is measured on at least this difference, so that two nearly equal types both match."""
_DISTINCT_ERROR_COUNT = 4
"""The standard errors on each side, which give z > 5.6: rare by chance among 30,000 genes."""
_CELLS_PER_POOL, _MIN_POOLS, _MAX_POOLS = 10, 50, 1000
"""There must be more pools than types, however few the cells are."""
_CELLS_PER_TEST = 40
"""Whether a type matches at all is decided on more cells than which type is best."""
_COMPONENT_COUNT, _MAX_FITTED_CELLS = 30, 10_000


@dataclass(frozen=True)
class ReferenceMarkers:
    """The pairwise markers of the reference's types."""

    genes: Indices
    """The markers of any pair, as rows of the profiles that they were chosen from."""
    weights: sp.csc_array
    """(len(genes), n_types²): log expression times these, plus `offsets`, gives the retentions."""
    offsets: Array
    """(n_types, n_types), with infinity on the diagonal."""

    @classmethod
    def from_profiles(cls, profiles: GroupProfiles, single_counts: Array) -> ReferenceMarkers:
        """Choose the markers by the lower confidence bound of their log fold change.

        `profiles` are in counts per 10,000. `single_counts` is each type's mean of a gene that has
        one count among its cells, which is the least uncertainty of any mean.
        """
        means, errors = profiles.mean.T, _compute_errors(profiles, single_counts).T
        logs, lows, highs = (np.log1p((means + z * errors).clip(0)) for z in (0, -2, 2))
        count, blocks, offsets = min(_MARKERS_PER_PAIR, logs.shape[1]), [], []
        for index, (type_logs, type_lows) in enumerate(zip(logs, lows, strict=True)):
            report_progress()
            differences = type_logs - logs
            bounds = type_lows - highs + _RAW_DIFFERENCE_WEIGHT * differences
            top = np.argpartition(-bounds, count - 1, axis=1)[:, :count]
            weights = np.take_along_axis(bounds, top, axis=1).clip(1e-3)
            gaps = np.average(np.take_along_axis(differences, top, axis=1), 1, weights)
            weights /= (weights.sum(axis=1) * gaps.clip(_MIN_LOG_GAP))[:, None]
            weights[index] = 0
            indptr = count * np.arange(len(logs) + 1)
            blocks.append(sp.csc_array((weights.ravel(), top.ravel(), indptr), logs.T.shape))
            offsets.append(1 - (weights * type_logs[top]).sum(axis=1))
        matrix = sp.hstack(blocks, "csr")
        genes = np.unique(matrix.nonzero()[0])
        return cls(genes, matrix[genes].tocsc(), offsets + np.diag(np.full(len(logs), np.inf)))

    def compute_retentions(self, means: Array) -> Array:
        """Return the (n_pools, n_types, n_types) retentions of (len(genes), n_pools) `means`."""
        return (np.log1p(means.T) @ self.weights).reshape(-1, *self.offsets.shape) + self.offsets


def has_distinct_types(profiles: GroupProfiles, single_counts: Array) -> bool:
    """Return whether some gene differs between two types by more than chance explains."""
    margins = _DISTINCT_ERROR_COUNT * _compute_errors(profiles, single_counts)
    return bool(np.any((profiles.mean - margins).max(1) > (profiles.mean + margins).min(1)))


def _compute_errors(profiles: GroupProfiles, single_counts: Array) -> Array:
    return np.hypot(profiles.standard_error, single_counts)


def transfer_labels(markers: ReferenceMarkers, values: sp.csr_array) -> tuple[Groups, Array]:
    """Assign each cell to a type of the reference, or to none.

    Parameters
    ----------
    markers
        Those of the reference's types.
    values : (n_cells, len(markers.genes))
        The cells' counts per 10,000.

    Returns
    -------
    (n_cells,) int
        The type that wins its closest pairwise comparison by most, or -1 if its confidence is
        below `MIN_RETENTION`.
    (n_cells,) float
        The confidence, from 0 to 1: the lowest retention of that type's markers against any other.
    """
    points, n_types = _embed_cells(values), len(markers.offsets)
    pool_count, test_count = (
        min(_MAX_POOLS, -(-len(points) // size)) for size in (_CELLS_PER_POOL, _CELLS_PER_TEST)
    )
    pool_count = max(pool_count, min(_MIN_POOLS, len(points)))
    profiles = _summarise_pools(values, pools := _pool_cells(points, pool_count))
    retentions = markers.compute_retentions(profiles.mean)
    margins = retentions - np.nan_to_num(retentions.transpose(0, 2, 1), posinf=0)
    pool_types = margins.min(axis=2).argmax(axis=1)
    if test_count < pool_count:
        keys = _pool_cells(points, test_count) * n_types + pool_types[pools]
        keys, pools = np.unique(keys, return_inverse=True)
        profiles, pool_types = _summarise_pools(values, pools), keys % n_types
    # A few shallow cells lack markers by chance, so each mean is raised by its standard error.
    retentions = markers.compute_retentions(profiles.mean + profiles.standard_error)
    confidences = retentions[np.arange(len(pool_types)), pool_types].min(axis=1).clip(0, 1)
    types = np.where(confidences >= MIN_RETENTION, pool_types, -1).astype(np.int32)
    return types[pools], confidences[pools]


def _summarise_pools(values: sp.csr_array, pools: Groups) -> GroupProfiles:
    return compute_group_profiles(values, pools, pools.max() + 1)


def _embed_cells(values: sp.csr_array) -> Points:
    """Project log1p(`values`) onto approximate principal components, and scale rows to length 1."""
    logs = values.log1p()
    sample = logs[:: -(-logs.shape[0] // _MAX_FITTED_CELLS)]
    mean = sample.mean(axis=0).astype(np.float32)
    shape = len(mean), min(_COMPONENT_COUNT, len(mean))
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(4):  # Subspace iteration.
        basis = np.linalg.qr(sample.T @ (sample @ basis - mean @ basis))[0]
    return normalise_rows(logs @ basis - mean @ basis)


def _pool_cells(points: Points, pool_count: int) -> Groups:
    """Divide the cells by k-means, from centres that favour distant cells and so small types."""
    sample, rng = points[:: -(-len(points) // (3 * _MAX_FITTED_CELLS))], np.random.default_rng(0)
    centres, distances = [], np.full(len(sample), 4, np.float32)
    for fraction in rng.random(pool_count):
        totals = np.cumsum(distances**2)
        centres.append(
            sample[np.searchsorted(totals, fraction * totals[-1]).clip(max=len(sample) - 1)]
        )
        np.minimum(distances, (2 - 2 * (sample @ centres[-1])).clip(0), out=distances)
    report_progress()
    return fit_k_means(points, np.array(centres), 3)[1]
