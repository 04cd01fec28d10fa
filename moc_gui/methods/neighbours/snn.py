"""The shared-nearest-neighbour (SNN) graph on which cells are clustered."""

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Indices, get_sparse_arrays
from moc_gui.methods.linalg.simd import LANES, prefetch
from moc_gui.methods.neighbours.imputation import build_averaging_matrix
from moc_gui.runtime.errors import InputError
from moc_gui.runtime.parallel import kernel, parallel_imap, split_range


def build_snn_graph(knn_indices: Indices, min_overlap: float) -> sp.csr_array:
    """Build the SNN graph, weighted by the Jaccard index s / (2k − s) of s shared neighbours.

    Parameters
    ----------
    knn_indices : (n_cells, k)
        Neighbour indices, for k ≤ 255. Each row starts with the cell itself.
    min_overlap
        Minimum Jaccard index of an edge.

    Returns
    -------
    (n_cells, n_cells) scipy.sparse.csr_array
        Symmetric adjacency matrix with an empty diagonal.
    """
    n_cells, k = knn_indices.shape
    knn_indices = np.ascontiguousarray(knn_indices)
    reverse_indptr, reverse_indices, _ = get_sparse_arrays(
        build_averaging_matrix(knn_indices).tocsc()
    )
    shared_counts = np.arange(k + 1)
    weights = shared_counts / (2 * k - shared_counts)
    min_shared = max(1, int(np.sum(weights < min_overlap)))
    weights = weights.astype(np.float32)

    def build_rows(span: tuple[int, int]) -> tuple[Array, Array, Array]:
        return _build_edges(
            knn_indices, reverse_indptr, reverse_indices, weights, min_shared, *span
        )

    degrees, targets, values = [], np.empty(0, np.int32), np.empty(0, np.float32)
    for row_degrees, *edges in parallel_imap(build_rows, split_range(n_cells, 1000)):
        degrees.append(row_degrees)
        if len(targets) + len(edges[0]) >= 2**31:
            raise InputError(
                f"The SNN graph of {n_cells:,} cells with {k} neighbours exceeds 2 billion edges. "
                "Use fewer cells or neighbours."
            )
        for array, chunk in zip((targets, values), edges, strict=True):
            # Resizing in place avoids a second copy of a graph that can take gigabytes.
            array.resize(len(array) + len(chunk), refcheck=False)
            array[len(array) - len(chunk) :] = chunk
    indptr = np.r_[0, np.cumsum(np.concatenate(degrees))].astype(np.int32)
    return sp.csr_array((values, targets, indptr), shape=(n_cells, n_cells))


@kernel
def _build_edges(
    knn_indices: Array,
    reverse_indptr: Array,
    reverse_indices: Array,
    weights: Array,
    min_shared: int,
    start: int,
    stop: int,
) -> tuple[Array, Array, Array]:
    """Return the degrees, targets and weights of rows `start:stop`, from the reverse kNN lists."""
    n_cells, k = knn_indices.shape
    capacity = 1
    for cell in range(start, stop):
        for rank in range(k):
            capacity += int(
                reverse_indptr[knn_indices[cell, rank] + 1]
                - reverse_indptr[knn_indices[cell, rank]]
            )
    targets, values = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    degrees, visited = np.zeros(stop - start, np.int32), np.zeros(n_cells + 1, np.uint32)
    shared_counts, n_edges = np.zeros(n_cells, np.uint8), np.uint64(0)
    for cell in range(start, stop):
        n_visited, row_start = np.uint64(0), n_edges
        for rank in range(k):
            next_neighbour = knn_indices[min(cell + 1, n_cells - 1), rank]
            for entry in range(
                reverse_indptr[next_neighbour], reverse_indptr[next_neighbour + 1], LANES
            ):
                prefetch(reverse_indices, entry)
            neighbour = knn_indices[cell, rank]
            for entry in range(reverse_indptr[neighbour], reverse_indptr[neighbour + 1]):
                # Branchless: always write, and advance only on the first visit.
                other = reverse_indices[entry]
                count, visited[n_visited] = shared_counts[other], other
                shared_counts[other] = count + 1
                n_visited += np.uint64(count == 0)
        shared_counts[cell] = 0
        for index in range(n_visited):
            other = visited[index]
            count, shared_counts[other] = shared_counts[other], 0
            targets[n_edges], values[n_edges] = other, weights[count]
            n_edges += np.uint64(count >= min_shared)
        degrees[cell - start] = n_edges - row_start
    return degrees, targets[:n_edges].copy(), values[:n_edges].copy()
