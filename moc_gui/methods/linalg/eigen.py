"""Leading eigenpairs of a symmetric operator, by the block Lanczos method.

ARPACK requests one matrix-vector product at a time, and each costs a pass over the counts. A block
of vectors costs little more per pass and needs a tenth of the passes: 0.14 CPU seconds against
0.46, on 14 million counts.
"""

from collections.abc import Callable

import numpy as np

from moc_gui.data import Array
from moc_gui.methods.linalg.simd import LANES
from moc_gui.runtime.progress import report_progress, suppress_progress

type Operator = Callable[[Array], Array]

DEFAULT_MAX_PASSES = 40
_MAX_ORTHOGONALISATIONS = 8
"""Iteration limit for orthogonalising one block. Two iterations are typical."""
_PASSES_PER_CHECK = 3
"""Interval between convergence checks, which cost more than a pass on small data."""


def compute_leading_eigenpairs(
    operator: Operator,
    size: int,
    count: int,
    seed: int,
    *,
    tolerance: float = 3e-3,
    max_passes: int = DEFAULT_MAX_PASSES,
) -> tuple[Array, Array]:
    """Compute the largest eigenvalues of a symmetric operator and their eigenvectors.

    Parameters
    ----------
    operator
        Multiplies a block with `size` rows by a symmetric matrix.
    size
        Number of rows of that matrix.
    count
        Number of eigenpairs, capped at `size`.
    seed
        Random seed of the initial block.
    tolerance
        Residual norm, relative to the eigenvalue, at which an eigenpair has converged.
    max_passes
        Approximate limit on calls to `operator`. The result is returned even if unconverged.

    Returns
    -------
    values : (count,)
        Eigenvalues in descending order.
    vectors : (size, count)
        Eigenvectors, each signed so that its entry of largest magnitude is positive.
    """
    rng = np.random.default_rng(seed)
    count = min(count, size)
    capacity = min(size, LANES * (max_passes + count // LANES))
    basis = np.empty((capacity, size), np.float32)
    projected = np.zeros((capacity, capacity))
    block = np.linalg.qr(rng.standard_normal((size, min(LANES, size)), np.float32))[0]
    basis_size = 0
    while True:
        current = slice(basis_size, basis_size + block.shape[1])
        basis[current], basis_size = block.T, current.stop
        with suppress_progress():
            image = np.asarray(operator(block), np.float32)
        # The projection is block tridiagonal: overlap with earlier blocks is rounding error.
        recent = slice(max(0, current.start - LANES), basis_size)
        projected[recent, current] = overlap = basis[recent] @ image
        image = image - basis[recent].T @ overlap
        if basis_size == capacity or (
            basis_size >= count and basis_size % (_PASSES_PER_CHECK * LANES) == 0
        ):
            values, vectors = np.linalg.eigh(projected[:basis_size, :basis_size], UPLO="U")
            values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
            residuals = np.linalg.norm(image @ vectors[current].astype(np.float32), axis=0)
            converged = residuals <= tolerance * np.abs(values) + 1e-7 * abs(values[0])
            if basis_size == capacity or converged.all():
                break
            report_progress(float(converged.mean()))
        block = _orthonormalise(image[:, : capacity - basis_size], basis[:basis_size], rng)
    eigenvectors = basis[:basis_size].T @ vectors.astype(np.float32)
    largest_entries = eigenvectors[np.abs(eigenvectors).argmax(axis=0), np.arange(count)]
    return values, eigenvectors * np.sign(largest_entries)


def _orthonormalise(block: Array, basis: Array, rng: np.random.Generator) -> Array:
    """Orthonormalise the columns of `block`, also against the rows of `basis`."""
    for iteration in range(_MAX_ORTHOGONALISATIONS):
        block_float64 = block.astype(np.float64)
        gram_values, gram_vectors = np.linalg.eigh(block_float64.T @ block_float64)
        is_null = gram_values <= max(1e-10 * gram_values[-1], 1e-60)
        block = (
            block_float64 @ (gram_vectors / np.sqrt(np.where(is_null, 1, gram_values)))
        ).astype(np.float32)
        # If projecting out `basis` barely shortened the columns, they are now orthogonal to it.
        if iteration and gram_values[0] > 0.5:
            break
        if is_null.any():  # The Krylov subspace is exhausted: restart with random vectors.
            block[:, is_null] = rng.standard_normal((len(block), is_null.sum())) / np.sqrt(
                len(block)
            )
        block -= basis.T @ (basis @ block)
    return block


def centre_columns(block: Array) -> Array:
    """Subtract each column's mean, which is summed in double precision."""
    return block - block.mean(axis=0, dtype=np.float64).astype(np.float32)


def centre_operator(operator: Operator) -> Operator:
    """Return the operator of the double-centred Gram matrix, as if each feature had zero mean."""
    return lambda block: centre_columns(operator(centre_columns(block)))


def compute_pca_scores(values: Array, vectors: Array) -> Array:
    """Convert the eigenpairs of the cells' centred Gram matrix to principal component scores."""
    return (vectors * np.sqrt(values.clip(0))).astype(np.float32)
