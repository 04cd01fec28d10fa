"""The scMoC paper's rule for splitting an RNA cluster by the ATAC clusters within it."""

from itertools import count, product
from string import ascii_lowercase

import numpy as np

from moc_gui.data import Array, Groups, Labels, Points
from moc_gui.methods.clustering.louvain import relabel_by_size
from moc_gui.runtime.parallel import split_range

_MAX_TARGETS = 4000
"""A strided subsample of this size estimates the mean distance to all cells of a subcluster."""


def propose_subclusters(atac_labels: Groups, rna_embedding: Points, min_part: float) -> Groups:
    """Split one RNA cluster by the ATAC clusters that hold a large enough fraction of its cells.

    Parameters
    ----------
    atac_labels : (n_cells,)
        The ATAC cluster of each cell of the RNA cluster.
    rna_embedding : (n_cells, n_components)
        RNA coordinates. The remaining cells join the subcluster with the lowest mean distance.
    min_part
        An ATAC cluster is a subcluster if its fraction is between `min_part` and 1 − `min_part`.

    Returns
    -------
    (n_cells,) int32
        Subcluster labels, numbered by size. All are 0 if the cluster is not split.

    References
    ----------
    Eltager et al. (2022), scMoC: single-cell multi-omics clustering, doi:10.1093/bioadv/vbac011
    """
    fractions = np.bincount(atac_labels) / len(atac_labels)
    eligible = np.flatnonzero((fractions > min_part) & (fractions < 1 - min_part))
    if len(eligible) < 2:
        return np.zeros(len(atac_labels), np.int32)
    labels, is_unassigned = atac_labels.copy(), ~np.isin(atac_labels, eligible)
    distances = [
        _compute_mean_distances(rna_embedding[is_unassigned], rna_embedding[labels == label])
        for label in eligible
    ]
    labels[is_unassigned] = eligible[np.argmin(distances, axis=0)]
    return relabel_by_size(labels)


def _compute_mean_distances(points: Array, targets: Array) -> Array:
    targets = targets[:: -(-len(targets) // _MAX_TARGETS)]
    centre = targets.mean(axis=0)
    points, targets = points - centre, targets - centre
    means, target_norms = np.empty(len(points)), (targets**2).sum(axis=1)
    for start, stop in split_range(len(points), 1_000_000 // len(targets)):
        block = points[start:stop]
        squared_distances = (block**2).sum(axis=1)[:, None] + target_norms - 2 * block @ targets.T
        means[start:stop] = np.sqrt(squared_distances.clip(0)).mean(axis=1)
    return means


def build_subcluster_labels(cluster_labels: Array, subclusters: Array) -> Labels:
    """Build labels such as `3` for an unsplit cluster, and `3a`, `3b` for subclusters."""
    stride = subclusters.max() + 1
    keys, codes = np.unique(
        cluster_labels.astype(np.int64) * stride + subclusters, return_inverse=True
    )
    pairs = np.column_stack(np.divmod(keys, stride))
    n_subclusters = np.bincount(pairs[:, 0])
    names = (
        f"{cluster}{_format_suffix(subcluster) if n_subclusters[cluster] > 1 else ''}"
        for cluster, subcluster in pairs
    )
    return Labels(codes.astype(np.int32), tuple(names))


def _format_suffix(subcluster: int) -> str:
    """Return the suffix at index `subcluster` of a, b, …, z, aa, ab, …."""
    suffixes = (
        "".join(letters)
        for length in count(1)
        for letters in product(ascii_lowercase, repeat=length)
    )
    return next(suffix for index, suffix in enumerate(suffixes) if index == subcluster)
