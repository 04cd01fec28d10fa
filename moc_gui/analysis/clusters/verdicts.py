"""The verdict on one group of cells, from its comparison with the nearest other group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from moc_gui.analysis.clusters.cell_measures import (
    CellMeasures,
    GroupComparison,
    has_many_doublets,
)
from moc_gui.data import Array, Indices, Mask, Points
from moc_gui.methods.clustering.joint.leaves import MIN_CELLS
from moc_gui.methods.clustering.splits.separation import compute_separation

VERDICT_DESCRIPTIONS = {
    "distinct": "A gap separates it from its nearest cluster.",
    "no gap": "It is continuous with its nearest cluster: a cell state, or part of one type.",
    "depth": "It differs from its nearest cluster largely in sequencing depth.",
    "cell cycle": "It differs from its nearest cluster largely in cell-cycle genes.",
    "doublets?": "Many of its cells look like mixtures of two types.",
    "one sample": "Nearly all of it comes from one sample: a batch, or a sample-specific type.",
    "too few": "It has too few cells to judge.",
    "alone": "There is no other cluster to compare it with.",
}
DOUBTFUL_VERDICTS = ("depth", "cell cycle", "doublets?")
MIN_SINGLE_SAMPLE_FRACTION = 0.9
_MAX_SINGLE_SAMPLE_P = 0.01
_N_CANDIDATES = 6
"""The least separated group is sought among this many groups with the nearest centres."""
_MIN_CANDIDATE_FRACTION, _MIN_CANDIDATE_CELLS = 0.25, 50
"""Groups below both limits are skipped: a few outliers at a group's edge are uninformative."""
_MIN_PART_FRACTION = 0.05
"""For a part of a default cluster, which would otherwise pass as distinct from its remainder."""


@dataclass(frozen=True)
class Candidates:
    """The groups that a group is compared with."""

    sizes: Array
    centres: Points
    get_rows: Callable[[int], Indices]


@dataclass(frozen=True)
class Assessment:
    """The evidence on one group of cells."""

    measures: dict[str, Any]
    """By the column names of the evidence table, including `verdict`."""
    comparison: GroupComparison | None
    nearest_cells: Indices
    """A sample of the loaded cells that it was compared with."""

    @property
    def verdict(self) -> str:
        return str(self.measures["verdict"])


def find_nearest_group(
    measures: CellMeasures,
    rows: Indices,
    candidates: Candidates,
    others: Sequence[int],
    *,
    is_part: bool = False,
) -> Indices | None:
    """Return the rows of the least separated of the candidates `others`, if there is any."""
    eligible = [other for other in others if candidates.sizes[other] >= MIN_CELLS]
    if len(rows) < MIN_CELLS or not eligible:
        return None
    min_size = min(
        len(rows) * (_MIN_PART_FRACTION if is_part else _MIN_CANDIDATE_FRACTION),
        _MIN_CANDIDATE_CELLS,
        max(candidates.sizes[eligible]),
    )
    eligible = [other for other in eligible if candidates.sizes[other] >= min_size]
    population = measures.get_population(rows)
    distances = np.linalg.norm(candidates.centres[eligible] - population.centre, axis=1)
    return min(
        (candidates.get_rows(eligible[i]) for i in np.argsort(distances)[:_N_CANDIDATES]),
        key=lambda other: compute_separation(population, measures.get_population(other)).d_prime,
    )


def assess_group(
    measures: CellMeasures, is_doublet: Mask | None, rows: Indices, nearest: Indices | None
) -> Assessment:
    """Measure the group `rows`, and choose the first verdict whose condition holds."""
    comparison = None if nearest is None else measures.compare_groups(rows, nearest)
    values: dict[str, Any] = {
        "separation": comparison.separation.d_prime if comparison else np.nan,
        "gap": comparison is not None and comparison.separation.has_gap,
        "told_by": comparison.told_by if comparison else "",
        "stability": np.nan,
    }
    for modality in measures.log_depths:
        values[f"{modality}_depth"] = comparison.depth_ratios[modality] if comparison else np.nan
    is_doublet_group = False
    if is_doublet is not None:
        count = np.count_nonzero(is_doublet[rows])
        values["doublet_share"] = count / max(1, len(rows))
        background = (np.count_nonzero(is_doublet) - count) / max(1, len(is_doublet) - len(rows))
        is_doublet_group = has_many_doublets(values["doublet_share"], background)
    values |= _find_top_sample(measures, rows)
    # Of two groups that a covariate separates, the larger is the type and the smaller its state.
    is_state = comparison is not None and nearest is not None and len(rows) <= len(nearest)
    covariate = comparison.covariate if comparison and is_state else ""
    conditions = {
        "too few": len(rows) < MIN_CELLS,
        "doublets?": is_doublet_group,
        "one sample": values.get("top_sample_share", 0) >= MIN_SINGLE_SAMPLE_FRACTION,
        "alone": comparison is None,
        covariate: bool(covariate),
        "distinct": values["gap"],
        "no gap": True,
    }
    verdict = next(verdict for verdict, applies in conditions.items() if applies)
    nearest_rows = rows[:0] if nearest is None else nearest[:_MIN_CANDIDATE_CELLS]
    return Assessment({"verdict": verdict} | values, comparison, measures.cells[nearest_rows])


def _find_top_sample(measures: CellMeasures, rows: Indices) -> dict[str, Any]:
    """Find the group's most enriched sample, and that sample's fraction of the group.

    Counts are divided by sample size. Otherwise the largest sample would dominate every group.
    """
    totals = measures.samples.get_sizes()
    if np.count_nonzero(totals) < 2:
        return {}
    rates = measures.samples.select_cells(rows).get_sizes() / totals.clip(1)
    top = rates.argmax()
    # A small group can come entirely from a large sample by chance.
    is_significant = (totals[top] / totals.sum()) ** len(rows) <= _MAX_SINGLE_SAMPLE_P
    return {
        "top_sample": measures.samples.names[top],
        "top_sample_share": rates[top] / rates.sum() if is_significant else np.nan,
    }
