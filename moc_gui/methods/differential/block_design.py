"""The design of a two-condition comparison, with optional blocking and covariates."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from moc_gui.data import Array, Groups, Mask

MIN_REPLICATES = 2


@dataclass(frozen=True, eq=False)
class BlockDesign:
    """The linear model `block intercept + covariate effects + condition effect`.

    A block is a set of paired samples, such as a donor's two. An unpaired design has a single
    block.
    """

    is_tested: Mask
    """(n_samples,) True for the tested condition, False for the reference."""
    blocks: Groups
    """(n_samples,) block codes."""
    covariates: tuple[Array, ...] = ()
    """(n_samples,) columns, which are linearly independent of the blocks and of each other."""

    def with_covariates(self, columns: Iterable[Array]) -> BlockDesign:
        """Return a copy with those of `columns` that are not redundant."""
        design = self
        for column in columns:
            if not design.explains(column):
                design = replace(design, covariates=(*design.covariates, column))
        return design

    def explains(self, column: Array) -> bool:
        """Return whether `column` is a linear combination of the blocks and the covariates."""
        values = np.asarray(column, float)[None]
        return not len(column) or np.allclose(
            self.fit_null_model(values, np.ones_like(values)), values
        )

    @cached_property
    def block_indicators(self) -> Array:
        """(n_samples, n_blocks) one-hot encoding of `blocks`."""
        return (self.blocks[:, None] == np.unique(self.blocks)).astype(np.float64)

    @property
    def min_condition_size(self) -> int:
        """Number of samples in the smaller condition."""
        return int(min(self.is_tested.sum(), (~self.is_tested).sum()))

    @property
    def is_paired(self) -> bool:
        return self.block_indicators.shape[1] > 1

    @property
    def has_replicates(self) -> bool:
        """Whether the condition's effect can be tested."""
        return (
            self.min_condition_size >= MIN_REPLICATES
            and self.residual_df > 0
            and not self.explains(self.is_tested)
        )

    @property
    def residual_df(self) -> int:
        return len(self.is_tested) - self.block_indicators.shape[1] - len(self.covariates) - 1

    def compute_block_means(self, values: Array, weights: Array) -> Array:
        """Replace each of (n_features, n_samples) `values` by the weighted mean of its block."""
        indicators = self.block_indicators
        return ((weights * values) @ indicators / (weights @ indicators)) @ indicators.T

    def orthogonalise_covariates(self, weights: Array) -> list[Array]:
        """Orthogonalise the covariates to the blocks and each other, under each row of weights."""
        basis: list[Array] = []
        for column in self.covariates:
            basis.append(column - self._project(column, weights, basis))
        return basis

    def fit_null_model(self, values: Array, weights: Array) -> Array:
        """Return the weighted least-squares fit of `values` by the blocks and the covariates."""
        return self._project(values, weights, self.orthogonalise_covariates(weights))

    def _project(self, values: Array, weights: Array, basis: list[Array]) -> Array:
        fitted = self.compute_block_means(values, weights)
        for vector in basis:
            weighted = weights * vector
            fitted += vector * (np.vecdot(weighted, values) / np.vecdot(weighted, vector))[:, None]
        return fitted

    def fit_least_squares(self, values: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Fit each row of (n_features, n_samples) `values` by weighted least squares.

        Returns the fitted values, the condition effect, and its precision (inverse unscaled
        variance). Projection removes the intercepts and covariates (Frisch-Waugh), so no matrix is
        inverted, however many donors there are.
        """
        basis = self.orthogonalise_covariates(weights)
        centred = self.is_tested - self._project(self.is_tested, weights, basis)
        precision = (weights * centred**2).sum(axis=1)
        effect = (weights * centred * values).sum(axis=1) / precision
        return self._project(values, weights, basis) + effect[:, None] * centred, effect, precision
