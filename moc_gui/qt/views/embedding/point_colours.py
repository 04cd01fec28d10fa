"""A colouring of the cells, prepared for drawing outside the GUI thread."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from moc_gui.analysis import columns
from moc_gui.analysis.feature_values import compute_expression, compute_imputed_accessibility
from moc_gui.data import Array, Column, Feature, Labels, Values
from moc_gui.engine.workspace import StepContext

_VMAX_QUANTILE = 0.995
"""Upper end of the colour scale, so that a few outliers do not compress it."""
_RARE_GROUP_FRACTION = 0.02


@dataclass(frozen=True)
class PointColours:
    """A column to colour cells by, with its draw order and colour scale limits."""

    title: str
    column: Column
    draw_order: Array
    """Cell indices, back to front: unlabelled cells first, rare groups and high values last."""
    vmin: float = 0
    vmax: float = 0
    blended_with: PointColours | None = None

    @classmethod
    def from_column(cls, title: str, column: Column) -> PointColours:
        """Compute the draw order of `column` and, if it is numeric, its scale limits."""
        if isinstance(column, Labels):
            return cls(title, column, _compute_draw_order(column))
        finite = column.values[np.isfinite(column.values)]
        vmin = finite.min() if len(finite) else 0.0
        vmax = (
            np.quantile(finite[finite > vmin], _VMAX_QUANTILE)
            if (finite > vmin).any()
            else vmin + 1
        )
        return cls(title, column, np.argsort(np.nan_to_num(column.values, nan=-np.inf)), vmin, vmax)

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.column, Values)

    @property
    def normalised_values(self) -> Array:
        """The values scaled so that `vmin` is 0 and `vmax` is 1, without clipping."""
        assert isinstance(self.column, Values)
        return (self.column.values - self.vmin) / (self.vmax - self.vmin)

    def with_blend(self, other: PointColours) -> PointColours:
        """Return a copy blended with `other`, with cells high in both drawn last."""
        order = np.argsort(
            np.nan_to_num(self.normalised_values.clip(max=1) + other.normalised_values.clip(max=1))
        )
        return PointColours(self.title, self.column, order, self.vmin, self.vmax, other)

    def get_channels(self) -> list[PointColours]:
        """Return this colouring, followed by the one blended with it, if any."""
        return [self, self.blended_with] if self.blended_with else [self]

    def has_same_data(self, other: PointColours | None) -> bool:
        """Return whether `other` shows the same titles and columns."""
        self_data, other_data = (
            [(channel.title, channel.column) for channel in colours.get_channels()]
            if colours
            else []
            for colours in (self, other)
        )
        return self_data == other_data

    def format_value(self, cell: int) -> str:
        if isinstance(self.column, Labels):
            return (*self.column.names, "none")[self.column.codes[cell]]
        return f"{self.column.values[cell]:.4g}"


def compute_point_colours(
    context: StepContext, colouring: str | Feature, *, is_imputed: bool = False
) -> PointColours:
    """Compute the colouring by a column, a gene or a peak. Only a peak can be imputed."""
    if isinstance(colouring, str):
        return PointColours.from_column(colouring, columns.get_column(context, colouring))
    if is_imputed:
        unit, values = "imputed", compute_imputed_accessibility(context, colouring.index)
    else:
        unit = "measured" if colouring.modality == "atac" else "log-normalised"
        values = compute_expression(context, colouring.modality, colouring.index)
    return PointColours.from_column(f"{colouring.name} ({unit})", Values(values))


@lru_cache(maxsize=1)
def _shuffle_cells(n_cells: int) -> Array:
    return np.random.default_rng(0).permutation(n_cells)


def _compute_draw_order(labels: Labels) -> Array:
    """Return a draw order with rare groups last.

    Common groups are shuffled together, so that no sample covers another.
    """
    fractions = labels.get_sizes() / len(labels.codes)
    z_depths = np.r_[np.minimum(fractions, _RARE_GROUP_FRACTION), np.inf]
    ranks = np.unique(-z_depths, return_inverse=True)[1]
    ranks = ranks.astype(np.min_scalar_type(ranks.max()))  # Short integers sort far faster.
    shuffled = _shuffle_cells(len(labels.codes))
    return shuffled[np.argsort(ranks.take(labels.codes).take(shuffled), kind="stable")]
