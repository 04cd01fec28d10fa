"""Type aliases for arrays and modalities, and basic array utilities."""

import hashlib
import json
import re
from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from moc_gui.runtime.progress import iter_cancellable

type Array = NDArray[Any]
type Sparse = sp.csr_array
"""(n_cells, n_features) CSR matrix of positive float32 values, with sorted unique int32 indices."""
type Modality = Literal["rna", "atac"]
MODALITIES: tuple[Modality, Modality] = ("rna", "atac")
type Orientation = Literal["rows", "columns"]

# These aliases document an array's contents. The type checker does not distinguish them.
type Mask = Array
"""One boolean per cell or feature."""
type Indices = Array
"""Integer indices of cells or features."""
type Groups = Array
"""The zero-based cluster or sample code of each cell."""
type Points = Array
"""(n_cells, n_components) coordinates."""


def format_display_name(name: str) -> str:
    """Format an identifier for display: `atac_measured` becomes `ATAC measured`."""
    return " ".join(word.upper() if word in MODALITIES else word for word in name.split("_"))


class ContentHashable:
    """Mixin that compares and hashes a dataclass of arrays by value, for use in cache keys."""

    @cached_property
    def digest(self) -> bytes:
        hasher = hashlib.blake2b(digest_size=16)
        for name in self.__dataclass_fields__:  # type: ignore[attr-defined]
            value = getattr(self, name)
            is_array = isinstance(value, np.ndarray)
            hasher.update(value.tobytes() if is_array else json.dumps(value).encode())
        return hasher.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def get_sparse_arrays(matrix: sp.csr_array | sp.csc_array) -> tuple[Array, Array, Array]:
    """Return the `indptr`, `indices` and `data` of `matrix`, as arguments for a kernel.

    The index arrays are uint32, so that numba omits its check for negative indices.
    """
    indptr, indices = (
        array.astype(np.int32, copy=False) for array in (matrix.indptr, matrix.indices)
    )
    return indptr.view(np.uint32), indices.view(np.uint32), matrix.data


def slice_rows(matrix: sp.csr_array, rows: slice) -> sp.csr_array:
    """Return `matrix[rows]` as a view. SciPy's slicing and constructor both copy the entries."""
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    view = sp.csr_array((len(indptr) - 1, matrix.shape[1]), dtype=matrix.dtype)
    entries = slice(indptr[0], indptr[-1])
    view.data, view.indices = matrix.data[entries], matrix.indices[entries]
    view.indptr = indptr - indptr[0]
    return view


def match_names(pattern: re.Pattern[str], names: Array) -> Mask:
    """Return a mask of the `names` that match `pattern` in full."""
    return np.fromiter(map(bool, map(pattern.fullmatch, iter_cancellable(names))), bool, len(names))


def scatter_rows(values: Array, mask: Array, fill_value: float) -> Array:
    """Expand `values`, which has one row per True in `mask`, to `len(mask)` rows.

    The remaining rows are set to `fill_value`.
    """
    scattered = np.full((len(mask), *values.shape[1:]), fill_value, values.dtype)
    scattered[mask] = values
    return scattered
