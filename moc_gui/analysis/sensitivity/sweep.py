"""Parameter sweeps: the analysis over a grid of settings, with metrics for each result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from math import prod

import numpy as np
import pandas as pd

from moc_gui.analysis.clusters import labellings, scmoc
from moc_gui.analysis.clusters.cell_measures import collect_cell_measures
from moc_gui.analysis.clusters.evidence import flag_distinct_clusters
from moc_gui.analysis.rare import sccross
from moc_gui.analysis.rare.identity import find_same_group
from moc_gui.analysis.sensitivity import imputation_evaluation
from moc_gui.analysis.sensitivity.recommendation import Recommendation, recommend_setting
from moc_gui.analysis.sensitivity.workers import map_on_executor
from moc_gui.data import Array, Bicluster, Indices, Labels, Points
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering import louvain, metrics
from moc_gui.methods.rare.overlap import compute_jaccard_indices
from moc_gui.params import get_param_names
from moc_gui.runtime.errors import InputError, NotApplicableError
from moc_gui.runtime.parallel import parallel_imap
from moc_gui.runtime.progress import track_progress
from moc_gui.runtime.resource_limits import check_free_memory

MAX_SETTINGS = 1000
_MAX_CELLS_FOR_PARALLEL_SETTINGS = 30_000
"""Above this, one setting saturates the cores, and parallel settings would only use more memory."""
_BYTES_PER_LABEL = 4
_CLUSTER_METRICS = "clusters", "silhouette", "stability", "seed_agreement", "distinct"
type Setting = dict[str, object]


@dataclass(frozen=True)
class SweepPoint:
    """The result of one setting."""

    labels: Labels
    """The clusters, or the rare groups."""
    metrics: dict[str, float]
    """The metrics that apply to this setting, by column name."""


@dataclass(frozen=True)
class Sweep:
    """A partial or complete sweep over `grid`, which maps parameter names to their values."""

    grid: Mapping[str, Sequence[object]]
    points: tuple[SweepPoint, ...] = ()
    """The results completed so far, in the order of `settings`."""
    min_agreement: float = 1.0
    """The lowest ARI between the first setting's clusters and those of any other."""

    @property
    def settings(self) -> list[Setting]:
        return [
            dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())
        ]

    @property
    def is_rare_group_sweep(self) -> bool:
        return any(name in get_param_names("sccross", "sccross_more") for name in self.grid)

    def to_table(self) -> pd.DataFrame:
        rows = [
            {**setting, **point.metrics}
            for setting, point in zip(self.settings, self.points, strict=False)
        ]
        fixed_columns = [*self.grid, *(() if self.is_rare_group_sweep else _CLUSTER_METRICS)]
        return pd.DataFrame(rows, columns=list(dict.fromkeys(chain(fixed_columns, *rows))))

    def recommend_setting(self, config: AnalysisConfig) -> Recommendation:
        """Recommend a setting from a finished clustering sweep, preferring that of `config`."""
        current_values = {name: _get_param_value(config, name) for name in self.grid}
        return recommend_setting(self.to_table(), current_values, self.min_agreement)

    def compute_cell_stability(self, labels: Labels) -> Array:
        """Compute each cell's stability across the settings.

        This is the mean Jaccard index of its cluster in `labels` with its cluster at each setting.
        """
        total, n_valid = np.zeros((2, len(labels.codes)))
        for point in track_progress(self.points):
            jaccard_indices = metrics.compute_cell_jaccard(labels, point.labels)
            total += np.nan_to_num(jaccard_indices)
            n_valid += np.isfinite(jaccard_indices)
        return np.where(n_valid, total / n_valid.clip(1), np.nan)


@step("Reclustering from another seed")
def compute_seed_agreement(context: StepContext) -> float:
    """Compute the ARI of scMoC's Louvain clusters between two seeds, averaged over modalities.

    The joint method does not depend on the seed.
    """
    agreements = []
    for space in scmoc.get_clustered_spaces(context.workspace.modalities):
        neighbours, resolution = (
            scmoc.get_neighbours(context, space, context.params.graph_k),
            scmoc.get_resolution(context, space),
        )
        reseeded_labels = louvain.cluster_cells(
            scmoc.build_neighbour_graph(context, space),
            neighbours.indices,
            resolution,
            context.params.seed + 1,
        )
        agreements.append(
            metrics.compute_adjusted_rand_index(
                scmoc.get_cluster_labels(context, space), reseeded_labels
            )
        )
    return float(np.mean(agreements))


@step("Measuring separation")
def sample_silhouette_embedding(context: StepContext) -> tuple[Indices, Points]:
    """Return the indices of a sample of cells, and their embedding from measured counts.

    Imputed counts are not used, because they form well-separated clusters even from noise.
    """
    measures = collect_cell_measures(context)
    sampled = metrics.sample_silhouette_cells(len(measures.cells))
    return measures.cells[sampled], measures.embedding.coordinates[sampled]


def _evaluate_clustering(context: StepContext, *, varies_k: bool) -> SweepPoint:
    labels, (cell_indices, embedding) = (
        labellings.get_clusters(context),
        sample_silhouette_embedding(context),
    )
    point_metrics = {
        "clusters": len(labels.names),
        "silhouette": metrics.compute_silhouette(embedding, labels.codes[cell_indices]),
        "stability": np.nan,
    }
    if context.params.method != "joint":
        point_metrics["seed_agreement"] = compute_seed_agreement(context)
    with suppress(NotApplicableError):  # Too many clusters to evaluate.
        point_metrics["distinct"] = int(flag_distinct_clusters(context, labels).sum())
    if varies_k and len(context.workspace.modalities) == 2:
        point_metrics["held_out"] = imputation_evaluation.score_current_k(context)
    return SweepPoint(labels, point_metrics)


def _evaluate_rare_groups(reference: Bicluster | None, context: StepContext) -> SweepPoint:
    """Measure the bicluster that best matches `reference`, or the first one without a reference."""
    groups = sccross.get_rare_groups(context)
    point_metrics = {"biclusters": len(groups.biclusters), "cells": 0, "genes": 0, "overlap": 0.0}
    if groups.biclusters:
        best_match, overlap = groups.biclusters[0], 0.0
        if reference:
            overlaps = compute_jaccard_indices(
                reference.cells, [group.cells for group in groups.biclusters]
            )
            best_match = (
                find_same_group(reference, groups.biclusters)
                or groups.biclusters[overlaps.argmax()]
            )
            overlap = overlaps[groups.biclusters.index(best_match)]
        point_metrics |= {
            "cells": len(best_match.cells),
            "genes": len(best_match.genes),
            "overlap": overlap,
        }
    return SweepPoint(sccross.build_rare_labels(groups, len(context.cells)), point_metrics)


def run_sweep(
    context: StepContext, grid: Mapping[str, Sequence[object]], executor: Executor | None = None
) -> Iterator[Sweep]:
    """Evaluate every combination of the values in `grid`, yielding the partial sweep after each.

    Settings run on `executor` if it is given, and otherwise in this process.
    """
    shape = [len(values) for values in grid.values()]
    if not (grid and 0 < prod(shape) <= MAX_SETTINGS):
        raise InputError(f"A sweep needs from 1 to {MAX_SETTINGS:,} settings.")
    check_free_memory(_BYTES_PER_LABEL * len(context.cells) * prod(shape))
    grid = {
        name: [_parse_param_value(context, name, value) for value in values]
        for name, values in grid.items()
    }
    empty_sweep = Sweep(grid)
    evaluate: Callable[[StepContext], SweepPoint] = partial(
        _evaluate_clustering, varies_k="k" in grid
    )
    if empty_sweep.is_rare_group_sweep:
        evaluate = partial(
            _evaluate_rare_groups, next(iter(sccross.get_rare_groups(context).biclusters), None)
        )
    points: list[SweepPoint] = []
    min_agreement = 1.0
    for point in _evaluate_settings(
        evaluate, [context.with_params(**setting) for setting in empty_sweep.settings], executor
    ):
        points.append(point)
        if not empty_sweep.is_rare_group_sweep:
            _update_stability(points, shape)
            min_agreement = min(
                min_agreement,
                metrics.compute_adjusted_rand_index(points[0].labels.codes, point.labels.codes),
            )
        yield Sweep(
            grid,
            tuple(SweepPoint(completed.labels, dict(completed.metrics)) for completed in points),
            min_agreement,
        )


def _evaluate_settings(
    evaluate: Callable[[StepContext], SweepPoint],
    contexts: list[StepContext],
    executor: Executor | None,
) -> Iterator[SweepPoint]:
    if executor is not None:
        return map_on_executor(executor, evaluate, contexts)
    if len(contexts[0].cells) > _MAX_CELLS_FOR_PARALLEL_SETTINGS:
        return map(evaluate, contexts)
    return parallel_imap(evaluate, contexts, prefetch=1)


def _parse_param_value(context: StepContext, name: str, raw_value: object) -> object:
    """Validate `raw_value` and convert it to the parameter's type: `"10"` becomes 10."""
    return _get_param_value(context.config.with_params(**{name: raw_value}), name)


def _get_param_value(config: AnalysisConfig, name: str) -> object:
    return getattr(config.params, name)


def _update_stability(points: list[SweepPoint], shape: list[int]) -> None:
    """Update `stability`, the mean ARI with adjacent settings, around the newest grid point."""
    grid_coordinates = np.array(np.unravel_index(np.arange(len(points)), shape)).T

    def find_adjacent(index: int) -> Array:
        return np.flatnonzero(np.abs(grid_coordinates - grid_coordinates[index]).sum(axis=1) == 1)

    for index in (len(points) - 1, *find_adjacent(len(points) - 1)):
        point = points[index]
        agreements = [
            metrics.compute_adjusted_rand_index(point.labels.codes, points[i].labels.codes)
            for i in find_adjacent(index)
        ]
        point.metrics["stability"] = float(np.mean(agreements)) if agreements else np.nan
