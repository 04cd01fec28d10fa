"""The averaging matrix W of scMoC's kNN imputation Y = W·L. Y itself is too large to build.

Eltager et al. (2022), scMoC: single-cell multi-omics clustering, doi:10.1093/bioadv/vbac011
"""

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array
from moc_gui.methods.neighbours.knn import find_nearest_neighbours


def build_averaging_matrix(knn_indices: Array) -> sp.csr_array:
    """Build the (n_cells, n_cells) matrix W, whose row i averages the cells `knn_indices[i]`."""
    n_cells, n_neighbours = knn_indices.shape
    weights = np.full(knn_indices.size, 1 / n_neighbours, np.float32)
    indptr = np.arange(n_cells + 1, dtype=np.int32) * n_neighbours
    return sp.csr_array((weights, knn_indices.flatten(), indptr), shape=(n_cells, n_cells))


def build_identity_averaging(n_cells: int) -> sp.csr_array:
    """Build W for no imputation: the identity matrix."""
    return build_averaging_matrix(np.arange(n_cells, dtype=np.int32)[:, None])


def build_within_cluster_averaging(cluster_labels: Array, embedding: Array, k: int) -> sp.csr_array:
    """Build W from each cell and its `k` nearest neighbours within the same cluster.

    A cluster of at most `k` cells is averaged as a whole.
    """
    blocks = [
        build_averaging_matrix(
            find_nearest_neighbours(embedding[cluster_labels == cluster], k + 1).indices
        )
        for cluster in np.unique(cluster_labels)
    ]
    inverse_order = np.argsort(np.argsort(cluster_labels, kind="stable"))
    return sp.csr_array(sp.block_diag(blocks, format="csr"))[inverse_order][:, inverse_order]
