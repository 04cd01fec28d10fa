"""What is measured in each cell, and the comparison of two groups of cells by it.

Imputed values are never used, because imputation would make any group compact. A group is an array
of rows: indices into the kept cells in canonical order, whose first rows are a random sample.
"""

from dataclasses import dataclass, replace

import numpy as np

from moc_gui.analysis import quality
from moc_gui.analysis.cell_cycle import compute_phase_expression
from moc_gui.analysis.clusters import joint
from moc_gui.analysis.clusters.doublet_scores import flag_likely_doublets
from moc_gui.data import Array, Indices, Labels, Mask, Modality
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering.splits.separation import (
    Population,
    Separation,
    compute_d_prime,
    compute_separation,
)
from moc_gui.methods.embedding.modality_weights import JointEmbedding

_MAX_POPULATION_CELLS = 3000
_MIN_COVARIATE_D_PRIME, _MIN_COVARIATE_FRACTION = 1.5, 2 / 3
"""A covariate explains a separation if it alone classifies three in four cells correctly, and has
this fraction of the d′. Real cell types also differ in depth, but far less than in expression."""
_MIN_MODALITY_D_PRIME, _MIN_MODALITY_FRACTION = 1.0, 0.5
"""A modality separates two groups if its d′ reaches this value and this fraction of the best."""
_MIN_DOUBLET_FRACTION, _MIN_DOUBLET_ENRICHMENT = 0.25, 3


@dataclass(frozen=True)
class GroupComparison:
    """How two groups of cells differ."""

    separation: Separation
    told_by: str
    """The modalities that separate them: `RNA`, `ATAC`, `both` or `neither`."""
    covariate: str
    """`depth` or `cell cycle` if that explains their separation, otherwise empty."""
    depth_ratios: dict[Modality, float]


@dataclass(frozen=True)
class CellMeasures:
    """The measured components and the covariates of the kept cells."""

    cells: Indices
    """The index of each row among the loaded cells."""
    embedding: JointEmbedding
    log_depths: dict[Modality, Array]
    phase_expression: list[Array]
    samples: Labels

    def get_population(self, rows: Indices) -> Population:
        return Population.from_embedding(self.embedding.coordinates[rows[:_MAX_POPULATION_CELLS]])

    def compare_groups(self, first: Indices, second: Indices) -> GroupComparison:
        populations = self.get_population(first), self.get_population(second)
        direction = populations[0].centre - populations[1].centre
        separation = replace(
            compute_separation(*populations),
            exceeds_noise=self.embedding.exceeds_noise(direction),
        )
        groups = first[:_MAX_POPULATION_CELLS], second[:_MAX_POPULATION_CELLS]
        covariate_d_primes = {
            "depth": [
                compute_d_prime(*(self.log_depths[modality][rows] for rows in groups))
                for modality in self.embedding.components
            ],
            "cell cycle": [
                _compute_cohens_d(*(values[rows] for rows in groups))
                for values in self.phase_expression
            ],
        }
        threshold = max(_MIN_COVARIATE_D_PRIME, _MIN_COVARIATE_FRACTION * separation.d_prime)
        covariates = (
            name
            for name, d_primes in covariate_d_primes.items()
            if any(np.abs(d_primes) >= threshold)
        )
        return GroupComparison(
            separation,
            self._describe_separating_modalities(*populations),
            next(covariates, ""),
            {
                modality: float(np.exp(np.median(depths[first]) - np.median(depths[second])))
                for modality, depths in self.log_depths.items()
            },
        )

    def _describe_separating_modalities(self, first: Population, second: Population) -> str:
        d_primes = {
            modality: compute_separation(
                first.select_components(columns), second.select_components(columns)
            ).d_prime_lower_bound
            for modality, columns in self.embedding.components.items()
        }
        threshold = max(_MIN_MODALITY_D_PRIME, _MIN_MODALITY_FRACTION * max(d_primes.values()))
        separating = [
            modality.upper() for modality, d_prime in d_primes.items() if d_prime >= threshold
        ]
        return "both" if len(separating) == 2 else next(iter(separating), "neither")


def _compute_cohens_d(first: Array, second: Array) -> float:
    """Compute d′ from means, because the median of a sparse score is often 0 in both groups."""
    return float((first.mean() - second.mean()) / np.sqrt((first.var() + second.var()) / 2 + 1e-12))


@step("Preparing the evidence")
def collect_cell_measures(context: StepContext) -> CellMeasures:
    cells = joint.sort_cells_by_checksum(context)
    space = replace(joint.get_joint_space(context), imputed=False)
    phases = [values[cells] for values in compute_phase_expression(context).values()]
    return CellMeasures(
        cells,
        joint.compute_ordered_embedding(context, space),
        {
            modality: np.log(quality.get_total_counts(context, modality)[cells])
            for modality in context.data.modalities
        },
        [*phases, phases[0] + phases[1], phases[0] - phases[1]] if len(phases) == 2 else phases,
        quality.get_samples(context).select_cells(cells),
    )


def flag_doublet_rows(context: StepContext) -> Mask | None:
    """Flag the rows that are likely doublets, or return None if there are no RNA counts."""
    if "rna" not in context.data.modalities or context.data["rna"].scale == "logged":
        return None
    return flag_likely_doublets(context)[joint.sort_cells_by_checksum(context)]


def has_many_doublets(fraction: float, background_fraction: float) -> bool:
    return fraction >= max(_MIN_DOUBLET_FRACTION, _MIN_DOUBLET_ENRICHMENT * background_fraction)
