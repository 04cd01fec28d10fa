"""A binary tree of nested clusters, of which every clustering is a cut."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from moc_gui.data.arrays import Array, ContentHashable, Groups, Indices, Mask
from moc_gui.data.per_cell import Labels

MIN_RESOLUTION, DEFAULT_RESOLUTION, MAX_RESOLUTION = 0.05, 0.8, 3.0
"""The resolutions that give the root, the default clusters and the leaves."""
_BYTES_PER_NODE = 400


@dataclass(frozen=True, eq=False)
class ClusterTree(ContentHashable):
    """Nested clusters. Node 0 is the root, and a parent precedes its children."""

    cell_leaves: Groups
    """(n_cells,): the node index of each cell's leaf, or -1 for an excluded cell."""
    parents: Indices
    """(n_nodes,): the index of each node's parent, or -1 for the root."""
    numbers: Indices
    """(n_nodes,): the number that names a node in every cut."""
    split_resolutions: Array
    """(n_nodes,): the lowest resolution at which a node is split, or NaN for a leaf."""
    strengths: Array
    """(n_nodes,): the evidence for a node's own split, where 1 is the default threshold."""
    atac_fractions: Array
    """(n_nodes,): ATAC's fraction of the squared distance between a node's children."""

    def __len__(self) -> int:
        return len(self.parents)

    @property
    def nbytes(self) -> int:
        return self.cell_leaves.nbytes + _BYTES_PER_NODE * len(self)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.numbers.tolist()))

    @cached_property
    def children(self) -> list[list[int]]:
        """The two children of each node, the larger first, or none for a leaf."""
        children: list[list[int]] = [[] for _ in range(len(self))]
        for node in np.argsort(-self.sizes[1:], kind="stable").tolist():
            children[self.parents[node + 1]].append(node + 1)
        return children

    @cached_property
    def subtrees(self) -> sp.csr_array:
        """(n_nodes, n_nodes) bool: row i flags node i and its descendants."""
        lineages: list[list[int]] = []
        for node, parent in enumerate(self.parents.tolist()):
            lineages.append([*lineages[parent], node] if node else [0])
        offsets = np.cumsum([0, *map(len, lineages)])
        entries = np.ones(offsets[-1], bool), np.concatenate(lineages), offsets
        return sp.csc_array(entries, shape=(len(self), len(self))).tocsr()

    @cached_property
    def sizes(self) -> Array:
        """The number of cells of each node."""
        return self.count_cells(slice(None))

    def count_cells(self, cells: Mask | slice) -> Array:
        """Count, for each node, how many of `cells` it has."""
        return self.subtrees @ np.bincount(self.cell_leaves[cells] + 1, minlength=len(self) + 1)[1:]

    def flag_subtree(self, node: int) -> Mask:
        """Flag `node` and its descendants, with a last False for the index -1."""
        is_inside = np.zeros(len(self) + 1, bool)
        is_inside[self.subtrees.indices[slice(*self.subtrees.indptr[node : node + 2])]] = True
        return is_inside

    def get_cell_mask(self, node: int) -> Mask:
        return self.flag_subtree(node).take(self.cell_leaves)

    def get_ancestors(self, node: int) -> list[int]:
        """Return the ancestors of `node`, from its parent to the root."""
        ancestors = []
        while (node := int(self.parents[node])) >= 0:
            ancestors.append(node)
        return ancestors

    def match_node(self, cells: Mask) -> tuple[int, float]:
        """Return the node most similar to those of `cells` in the tree, and the Jaccard index."""
        overlaps = self.count_cells(cells)
        jaccard_indices = overlaps / (self.sizes + overlaps[0] - overlaps)
        return int(jaccard_indices.argmax()), float(jaccard_indices.max())

    def flag_supported_splits(self) -> Mask:
        """Flag the nodes with a split of strength 1 in their subtree: the default cut."""
        return np.asarray(self.subtrees @ (self.strengths >= 1))

    def flag_splits(
        self, rna_resolution: float = DEFAULT_RESOLUTION, atac_resolution: float | None = None
    ) -> Mask:
        """Flag the nodes that are split at a resolution.

        If the two resolutions differ, each node uses their geometric mean, weighted by
        `atac_fractions`.
        """
        ratio = (atac_resolution or rna_resolution) / rna_resolution
        return rna_resolution * ratio**self.atac_fractions >= self.split_resolutions

    def assign_clusters(self, is_split: Mask) -> Indices:
        """Return the cluster that contains each node in a cut, or -1 for a node above the cut.

        A cluster is a node that is not split, and whose ancestors all are.
        """
        clusters: list[int] = []
        for node, (parent, splits) in enumerate(
            zip(self.parents.tolist(), is_split.tolist(), strict=True)
        ):
            is_below_cut = node > 0 and clusters[parent] >= 0
            clusters.append(clusters[parent] if is_below_cut else -1 if splits else node)
        return np.array(clusters)

    def list_clusters(self, is_split: Mask) -> Indices:
        """Return the nodes that are the clusters of a cut, in the order of their numbers."""
        nodes = np.flatnonzero(self.assign_clusters(is_split) == np.arange(len(self)))
        return nodes[np.argsort(self.numbers[nodes])]

    def to_labels(self, is_split: Mask) -> Labels:
        """Label each cell with the number of its cluster in a cut."""
        nodes, codes = self.list_clusters(is_split), np.full(len(self) + 1, -1, np.int32)
        codes[nodes] = np.arange(len(nodes))
        node_codes = codes[np.r_[self.assign_clusters(is_split), -1]]
        return Labels(node_codes.take(self.cell_leaves), tuple(self.names[node] for node in nodes))
