"""Per-cell data: cell sets, categorical labels and numeric values."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from moc_gui.data.arrays import Array, ContentHashable, Groups, Indices, Mask

MAX_SAMPLES = 1000
_MIN_MEAN_GROUP_SIZE = 10


@dataclass(frozen=True, eq=False)
class CellSet(ContentHashable):
    """A subset of the loaded cells, as a boolean mask."""

    mask: Mask

    def __len__(self) -> int:
        return int(np.count_nonzero(self.mask))


@dataclass(frozen=True, eq=False)
class Labels(ContentHashable):
    """A categorical label per cell. `codes` index into `names`, and -1 means unlabelled.

    The methods operate on `codes`, because `to_strings` is slow for many cells.
    """

    codes: Groups
    names: tuple[str, ...]

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> Self:
        """Encode `strings`, with names in natural sort order. An empty string means unlabelled."""
        codes, unique_names = pd.factorize(np.asarray(strings, dtype=object))
        names = sorted((name for name in unique_names if name), key=natural_sort_key)
        code_by_name = {name: index for index, name in enumerate(names)}
        lookup = np.array([code_by_name.get(name, -1) for name in unique_names], np.int32)
        return cls(lookup[codes], tuple(names))

    @classmethod
    def create_unlabelled(cls, n_cells: int) -> Self:
        return cls(np.full(n_cells, -1, np.int32), ())

    def to_labels(self) -> Labels:
        return self

    def as_grouping(self) -> Labels | None:
        return self

    def to_strings(self) -> Array:
        """Return each cell's label, or an empty string if it is unlabelled."""
        return np.array([*self.names, ""], dtype=object)[self.codes]

    def get_sizes(self) -> Array:
        """Return the number of cells that have each of `names`."""
        return self._sizes.copy()

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(np.add(self.codes, 1, dtype=np.intp), minlength=len(self.names) + 1)[1:]

    def select_cells(self, cells: Mask | Indices) -> Labels:
        """Return the labels of `cells`, with `names` unchanged."""
        # Indexing by a scattered mask is several times slower than by its indices.
        rows = np.flatnonzero(cells) if cells.dtype == bool else cells
        return Labels(self.codes.take(rows), self.names)

    def isin(self, names: Collection[str]) -> Mask:
        """Return a mask of the cells whose label is in `names`."""
        return np.array([*(name in names for name in self.names), False]).take(self.codes)

    def with_names(self, names: Sequence[str], unlabelled_name: str = "") -> Labels:
        """Rename the labels to `names`, and the unlabelled cells to `unlabelled_name`.

        As in `from_strings`, equal names are merged and the result is sorted. Labels that have no
        cells or an empty name are removed.
        """
        sizes = np.r_[self._sizes, len(self.codes) - self._sizes.sum()]
        used_names = np.where(sizes > 0, np.array([*names, unlabelled_name], object), "")
        return Labels.from_strings(used_names).select_cells(self.codes)

    def with_order(self, first_names: Sequence[str]) -> Labels:
        """Return the same labels, with those of `first_names` that exist listed first."""
        present = set(self.names)
        names = tuple(dict.fromkeys([*filter(present.__contains__, first_names), *self.names]))
        if not first_names or names == self.names:
            return self
        lookup = np.r_[pd.Index(names).get_indexer(self.names), -1].astype(np.int32)
        return Labels(lookup.take(self.codes), names)

    def with_labels_from(self, other: Labels, cells: Mask) -> Labels:
        """Return a copy in which `cells` take their labels from `other`."""
        names = *self.names, "", *other.names
        codes = np.where(cells, other.codes.astype(np.int32) + len(self.names) + 1, self.codes)
        return Labels(codes, names).with_names(names)

    def flag_differences(self, other: Labels) -> Mask:
        """Return a mask of the cells whose label has a different name in `other`."""
        shared_codes = pd.factorize(np.array([*self.names, "", *other.names, ""], object))[0]
        self_lookup, other_lookup = np.split(shared_codes, [len(self.names) + 1])
        return self_lookup.take(self.codes) != other_lookup.take(other.codes)

    def compute_crosstab(self, other: Labels) -> Array:
        """Return the (len(self.names), len(other.names)) contingency table of cell counts."""
        # Row 0 and column 0 count the unlabelled cells.
        row_count, column_count = len(self.names) + 1, len(other.names) + 1
        pair_codes = np.multiply(self.codes, column_count, dtype=np.intp)
        pair_codes += other.codes
        pair_codes += column_count + 1
        return np.bincount(pair_codes, minlength=row_count * column_count).reshape(
            row_count, column_count
        )[1:, 1:]

    def find_majority_labels(self, other: Labels) -> list[str]:
        """Return, for each label, the label of `other` that over half of its cells have, or ""."""
        names = [""] * len(self.names)
        for code, other_code in np.argwhere(
            2 * self.compute_crosstab(other) > self.get_sizes()[:, None]
        ):
            names[code] = other.names[other_code]
        return names


def natural_sort_key(string: str) -> tuple[Any, ...]:
    """Return a sort key that orders digits numerically, so that `2` precedes `10`."""
    tokens = re.split(r"([0-9]{1,18})", string.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], string


@dataclass(frozen=True, eq=False)
class Values(ContentHashable):
    """A numeric value per cell, where NaN means missing."""

    values: Array

    def to_strings(self) -> Array:
        """Return each cell's value as a string, which is empty for NaN."""
        unique_values, inverse = np.unique(self.values, return_inverse=True)
        return np.array(
            ["" if np.isnan(value) else f"{value:.15g}" for value in unique_values], object
        )[inverse]

    def to_labels(self) -> Labels:
        """Return one label per distinct value."""
        return self._labels

    @cached_property
    def _labels(self) -> Labels:
        unique_values, inverse = np.unique(self.values, return_inverse=True)
        return Labels.from_strings(Values(unique_values).to_strings()).select_cells(inverse)

    def as_grouping(self) -> Labels | None:
        """Return the values as labels if they could be identifiers: integers that recur often."""
        return self._labels if self._is_grouping else None

    @cached_property
    def _is_grouping(self) -> bool:
        finite = self.values[np.isfinite(self.values)]
        max_groups = min(MAX_SAMPLES, len(finite) // _MIN_MEAN_GROUP_SIZE)
        return not (finite % 1).any() and len(pd.unique(finite)) <= max_groups


type Column = Labels | Values
