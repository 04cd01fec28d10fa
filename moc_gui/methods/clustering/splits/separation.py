"""Tests of whether a density gap separates two groups of cells, or they form one continuum.

Clusters pass any test of difference, because they were selected to differ. Partitioning a
continuum, however, cannot create a gap.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from moc_gui.data import Array, Points
from moc_gui.methods.qc.filters import MAD_TO_SD

UNIFORM_SPLIT_D_PRIME = 4 / MAD_TO_SD
"""The d′ between the halves of a uniform distribution: 2.7. A Gaussian's halves give less."""
_ROBUST_ERROR_FACTOR = 1.65
"""Inflation of the standard error when medians and MADs replace means and standard deviations."""
_MAX_VALLEY_RATIO = 0.7
"""The density between the groups must fall to this fraction of the lower mode."""
_MIN_D_PRIME_WITHOUT_VALLEY = 4.5
"""Above this d′ no valley is required, since the tail of a much larger group could fill it."""
_BANDWIDTH = 0.15
"""Of the kernel density estimate, as a fraction of the distance between the groups' medians."""
_MIN_SHRINKAGE = 0.1


@dataclass(frozen=True)
class Population:
    """The coordinates of a group's cells, with their precomputed mean and covariance."""

    coordinates: Points
    centre: Array
    covariance: Array

    @classmethod
    def from_embedding(cls, coordinates: Points) -> Population:
        covariance = np.atleast_2d(np.cov(coordinates.T, bias=True))
        return cls(coordinates, coordinates.mean(axis=0, dtype=np.float64), covariance)

    def __len__(self) -> int:
        return len(self.coordinates)

    def select_components(self, components: slice) -> Population:
        return Population(
            self.coordinates[:, components],
            self.centre[components],
            self.covariance[components, components],
        )


@dataclass(frozen=True)
class Separation:
    """Two groups projected onto their linear discriminant."""

    first_scores: Array
    second_scores: Array
    """Scores are scaled so that the first group's median is 1 and the second group's is 0."""
    d_prime: float
    """The distance between the medians, in robust standard deviations."""
    exceeds_noise: bool = True
    """False if the groups differ in components that noise could give, and were chosen on them."""

    @property
    def d_prime_lower_bound(self) -> float:
        """`d_prime` minus two standard errors, because small groups inflate the estimate."""
        sizes = len(self.first_scores), len(self.second_scores)
        variance = 1 / sizes[0] + 1 / sizes[1] + self.d_prime**2 / (4 * min(sizes))
        return self.d_prime - 2 * _ROBUST_ERROR_FACTOR * np.sqrt(variance)

    @property
    def valley_ratio(self) -> float:
        """The minimum density between the medians, divided by the lower of the adjacent maxima."""
        scores, grid = np.r_[self.first_scores, self.second_scores], np.linspace(0, 1, 11)[:, None]
        density = np.exp(-0.5 * ((scores - grid) / _BANDWIDTH) ** 2).sum(axis=1)
        valley_index = 1 + density[1:-1].argmin()
        lower_mode = min(density[:valley_index].max(), density[valley_index + 1 :].max())
        return density[valley_index] / max(lower_mode, 1e-12)

    @cached_property
    def has_gap(self) -> bool:
        """Whether d′ is significantly higher than bisecting a continuum could produce."""
        has_valley = self.valley_ratio <= _MAX_VALLEY_RATIO
        return self.exceeds_noise and bool(
            self.d_prime_lower_bound
            > (UNIFORM_SPLIT_D_PRIME if has_valley else _MIN_D_PRIME_WITHOUT_VALLEY)
        )


def compute_separation(first: Population, second: Population) -> Separation:
    """Project two groups onto Fisher's linear discriminant, with covariance shrinkage.

    Parameters
    ----------
    first, second
        Two groups of cells in the same components.

    Returns
    -------
    Separation
        The groups' discriminant scores, and their d′.

    References
    ----------
    Fisher (1936), doi:10.1111/j.1469-1809.1936.tb02137.x
    """
    n_components, scatter = len(first.centre), (first.covariance + second.covariance) / 2
    # With few cells the scatter matrix is near-singular, and any two groups would be separable.
    shrinkage = min(1, _MIN_SHRINKAGE + n_components / min(len(first), len(second)))
    shrinkage_target = (np.trace(scatter) / n_components + 1e-12) * np.eye(n_components)
    mean_difference = first.centre - second.centre
    discriminant = np.linalg.solve(
        (1 - shrinkage) * scatter + shrinkage * shrinkage_target, mean_difference
    )
    first_scores, second_scores = (
        group.coordinates @ discriminant.astype(group.coordinates.dtype)
        for group in (first, second)
    )
    origin, scale = (
        np.median(second_scores),
        (np.median(first_scores) - np.median(second_scores)) or 1,
    )
    return Separation(
        (first_scores - origin) / scale,
        (second_scores - origin) / scale,
        compute_d_prime(first_scores, second_scores),
    )


def compute_d_prime(first: Array, second: Array) -> float:
    """Compute the sensitivity index d′ from medians and MADs, to tolerate mislabelled cells."""
    medians = np.median(first), np.median(second)
    mads = np.median(np.abs(first - medians[0])), np.median(np.abs(second - medians[1]))
    pooled_sd = MAD_TO_SD * np.sqrt(np.mean(np.square(mads)))
    return float((medians[0] - medians[1]) / max(pooled_sd, 1e-12))
