"""Selection of the count matrix among the layers of an assay, by inspecting their values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.data import Counts, Scale
from moc_gui.data.counts import CHUNK_ENTRIES
from moc_gui.io.features import Features, are_gene_ids
from moc_gui.io.files import NoCountsError
from moc_gui.io.formats.matrix_validation import check_indptr, sum_matrices, to_canonical_csr
from moc_gui.io.formats.scales import describe_invalid_values, recover_counts
from moc_gui.runtime.parallel import split_by_weight

COUNTS_REQUIRED_MESSAGE = (
    "The input must be counts, which may be normalised or log-transformed but not scaled."
)
SPLICE_STATE_PATTERN = re.compile(r"(?i)(?<![a-z])((un)?spliced|mature|nascent|ambiguous)(?![a-z])")
_SAMPLED_CELLS = 100
_MAX_UNIMPUTED_DENSITY = 0.9
"""A denser main matrix was imputed or corrected, so its zeros do not identify its source layer."""


class Matrix(Protocol):
    """A cells × features matrix that is read on demand, from memory or from disk."""

    def read(self, n_cells: int | None = None) -> Counts:
        """Read the first `n_cells` cells, or all cells if None."""


@dataclass(frozen=True, eq=False)
class InMemoryMatrix:
    """A `Matrix` over a dense, sparse or sliceable backed array."""

    values: Any

    def read(self, n_cells: int | None = None) -> Counts:
        can_skip_slicing = n_cells is None and (
            sp.issparse(self.values) or isinstance(self.values, np.ndarray)
        )
        values = self.values if can_skip_slicing else self.values[:n_cells]
        if sp.issparse(values):
            values = sp.csr_array(values)  # Does not copy a CSR matrix.
            check_indptr(values.indptr, values.shape[0], len(values.indices), len(values.data))
            row_sizes = np.diff(values.indptr)
        else:
            row_sizes = np.full(values.shape[0], values.shape[1])
        return Counts.from_chunks(
            lambda rows: to_canonical_csr(sp.csr_array(values[rows], dtype=np.float32, copy=True)),
            split_by_weight(row_sizes, CHUNK_ENTRIES),
            values.shape[1],
        )


@dataclass(frozen=True, eq=False)
class SummedMatrix:
    """A `Matrix` that is the elementwise sum of `parts`."""

    parts: list[Matrix]

    def read(self, n_cells: int | None = None) -> Counts:
        return sum_matrices([part.read(n_cells) for part in self.parts])


@dataclass(frozen=True, eq=False)
class Layer:
    """A matrix and the annotations of its features."""

    matrix: Matrix
    var: pd.DataFrame

    @cached_property
    def features(self) -> Features:
        return Features.from_frame(self.var.index.astype(str).to_numpy(object), self.var)


def add_splice_total_layer(layers: Mapping[str, Layer]) -> Mapping[str, Layer]:
    """Prepend the sum of `layers` as the main matrix, if all of them are splice states."""
    names = [name.removeprefix("layers/") for name in layers]
    if len(names) < 2 or not all(map(SPLICE_STATE_PATTERN.fullmatch, names)):
        return layers
    parts = list(layers.values())
    return {
        " + ".join(names): Layer(SummedMatrix([part.matrix for part in parts]), parts[0].var),
        **layers,
    }


def find_named_features(layer: Layer, main: Layer) -> Features | None:
    """Return the features of `main` if `layer` lists them only by index or ID, or else None."""
    names, main_features = layer.features.names, main.features
    if (
        len(names) != len(main_features)
        or not are_gene_ids(names)
        or np.array_equal(names, main_features.names)
    ):
        return None
    index_names = np.arange(len(names)).astype(str)
    is_same = any(
        np.array_equal(names, keys) for keys in (index_names, np.asarray(main_features.ids))
    )
    return main_features if is_same else None


def select_layer(layers: Mapping[str, Layer]) -> str:
    """Return the name of the layer that best represents the counts.

    This is the layer from which the main (first) matrix was derived, or else the most complete one.
    Only the first `_SAMPLED_CELLS` cells of each layer are read.
    """
    if len(layers) == 1:
        return next(iter(layers))
    heads = {name: layer.matrix.read(_SAMPLED_CELLS) for name, layer in layers.items()}
    candidates = {
        name: recover_counts(head)
        for name, head in heads.items()
        if not describe_invalid_values(head)
    }
    if not candidates:
        problems = "; ".join(
            f"{name} has {describe_invalid_values(head)}" for name, head in heads.items()
        )
        raise NoCountsError(f"It holds no counts: {problems}. {COUNTS_REQUIRED_MESSAGE}")
    main, scale = candidates.get(main_name := next(iter(layers)), (None, None))
    if main is not None and scale == "logged" and main.density > _MAX_UNIMPUTED_DENSITY:
        main = None
    elif main is not None and scale == "counts" and main.max_value > 1:
        # The author analysed these counts, so only a layer named "counts" can take priority.
        candidates = {
            name: candidate
            for name, candidate in candidates.items()
            if name == main_name or _is_named_counts(name, candidate[1])
        }
    return max(candidates, key=lambda name: _score_layer(name, *candidates[name], main))


def _is_named_counts(name: str, scale: Scale) -> bool:
    return scale == "counts" and name.rpartition("/")[2].lower() == "counts"


def _score_layer(name: str, counts: Counts, scale: Scale, main: Counts | None) -> tuple[float, ...]:
    """Compute a sort key that is largest for the preferred layer."""
    is_named_counts = _is_named_counts(name, scale)
    has_same_zeros = equals_main = is_partial = False
    if main is not None and counts.shape == main.shape:
        has_same_zeros = np.array_equal(counts[:].indices, main[:].indices)
        equals_main = has_same_zeros and np.array_equal(counts[:].data, main[:].data)
        is_partial = counts.nnz < main.nnz / 2 and not is_named_counts
    else:
        # The sparsity patterns cannot be compared: AnnData's `raw` is the main matrix before gene
        # filtering, and a scaled matrix has no zeros.
        has_same_zeros = True
    return (
        not is_partial,
        counts.max_value > 1,
        scale in ("counts", "recovered"),
        has_same_zeros or is_named_counts,
        counts.shape[1],
        scale == "counts",
        is_named_counts,
        equals_main,
        "count" in name.lower(),
        counts[:].sum(),
    )
