"""UMAP benchmarks: against umap-learn on real data, and on large mixtures with tiny groups."""

import time
import tracemalloc

import numpy as np
from scipy.spatial import KDTree

import moc_gui
from benchmarks.harness import print_header, print_row
from moc_gui.analysis import embeddings
from moc_gui.methods.embedding.umap.layout import compute_umap_layout, get_first_two_components
from moc_gui.methods.neighbours.knn import find_nearest_neighbours
from moc_gui.runtime.progress import progress_callback
from tests.support import SHARED_DIRECTORY

_NEIGHBOUR_COUNT, _MIN_DIST = 20, 0.3
_TINY_GROUP_SIZES = (25, 25, 30, 40, 50, 60, 100, 200)


def measure_quality_and_speed(harness):
    compare_with_umap_learn(harness)
    print()
    measure_mixtures(harness, 100_000, 1_000_000)


def compare_with_umap_learn(harness):
    from umap import UMAP

    print_header("Data", "Neighbours kept", "By `UMAP().fit`")
    for name in ("snare_brain", "kang_8donors", "pbmc3k", "baron_mouse"):
        context = moc_gui.open_data(SHARED_DIRECTORY / "data" / name).project.create_context()
        components, neighbours = (
            embeddings.RNA.get_components(context),
            embeddings.RNA.get_neighbours(context, _NEIGHBOUR_COUNT),
        )
        initial_layout = get_first_two_components(components)
        reference_layout = UMAP(
            n_neighbors=_NEIGHBOUR_COUNT,
            precomputed_knn=(neighbours.indices.copy(), neighbours.distances.copy()),
            min_dist=_MIN_DIST,
            random_state=harness.seed,
            init=initial_layout / initial_layout.std(axis=0),
            n_epochs=200,
            compatibility_layout=False,
        ).fit_transform(components)
        layout = compute_umap_layout(
            components, neighbours, initial_layout, _MIN_DIST, harness.seed
        )
        print_row(
            f"`{name}`",
            _compute_neighbour_preservation(layout, neighbours),
            _compute_neighbour_preservation(reference_layout, neighbours),
        )


def measure_mixtures(harness, *sizes):
    print_header("Cells", "Seconds", "GB", "Slowest Stop (s)", "Purity", "Of the worst tiny group")
    for n_cells in sizes:
        components, groups = _simulate_mixture(n_cells, np.random.default_rng(harness.seed))
        neighbours = find_nearest_neighbours(components, _NEIGHBOUR_COUNT)
        tracemalloc.start()
        report_times = [time.perf_counter()]
        with progress_callback(
            lambda _, report_times=report_times: report_times.append(time.perf_counter())
        ):
            layout = compute_umap_layout(
                components,
                neighbours,
                get_first_two_components(components),
                _MIN_DIST,
                harness.seed,
            )
        seconds, peak_bytes = (
            time.perf_counter() - report_times[0],
            tracemalloc.get_traced_memory()[1],
        )
        tracemalloc.stop()
        purity = (groups[_find_layout_neighbours(layout)] == groups[:, None]).mean(axis=1)
        group_purity = np.bincount(groups, purity) / np.bincount(groups)
        min_tiny_purity = group_purity[: len(_TINY_GROUP_SIZES)].min()
        print_row(
            f"{n_cells:,}",
            seconds,
            peak_bytes / 1e9,
            np.diff(report_times).max(),
            purity.mean(),
            min_tiny_purity,
        )


def _simulate_mixture(n_cells, rng):
    """Simulate 30 components for the tiny groups and 24 large ones, in 6 families."""
    sizes = [
        *_TINY_GROUP_SIZES,
        *rng.multinomial(n_cells - sum(_TINY_GROUP_SIZES), rng.dirichlet(np.full(24, 2))),
    ]
    families, group_points = rng.normal(0, 3, (6, 30)), []
    for index, size in enumerate(sizes):
        centre = families[index % 6] + rng.normal(0, 1.2, 30)
        gradients = rng.normal(0, 0.15 if index < len(_TINY_GROUP_SIZES) else 0.4, (4, 30))
        group_points.append(centre + rng.normal(size=(size, 4)) @ gradients)
    order = rng.permutation(n_cells)
    components = np.concatenate(group_points)[order] + rng.normal(0, 0.6, (n_cells, 30))
    eigenvectors = np.linalg.eigh(np.cov(components.T))[1][:, ::-1]
    return (components @ eigenvectors).astype(np.float32), np.repeat(np.arange(len(sizes)), sizes)[
        order
    ]


def _find_layout_neighbours(layout):
    return KDTree(layout).query(layout, _NEIGHBOUR_COUNT, workers=-1)[1][:, 1:]


def _compute_neighbour_preservation(layout, neighbours):
    """Compute the fraction of each cell's nearest neighbours that `layout` preserves, averaged."""
    return (
        (_find_layout_neighbours(layout)[:, :, None] == neighbours.indices[:, None, 1:])
        .any(axis=2)
        .mean()
    )
