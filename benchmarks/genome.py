"""Accuracy and cost of peak-gene links, motif activity and coverage."""

import json
import resource
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp

import moc_gui
from benchmarks.harness import print_header, print_row, run_process
from moc_gui.analysis import quality
from moc_gui.data import Labels
from moc_gui.methods.genome.deviations import compute_motif_deviations
from moc_gui.methods.linalg.sums import compute_group_sums
from tests import genome
from tests.support import (
    SHARED_DIRECTORY,
    make_analysis,
    make_counts,
    make_step_context,
    with_shuffled_atac,
)

DATA_DIRECTORY = SHARED_DIRECTORY / "data"
_CHROMOSOME_COUNT, _FIRST_BASE, _CHROMOSOME_LENGTH = 20, 100_000_000, 135_000_000
"""A mouse-sized genome in which every coordinate has nine digits."""


def _select_significant(table):
    return table[table["p_adjusted"] < 0.05]


def _with_cell_types(dataset, types):
    return replace(
        dataset, cells=replace(dataset.cells, metadata={"type": Labels.from_strings(types)})
    )


def measure_accuracy(harness):
    directory = DATA_DIRECTORY / "fragments/archr_pbmc"
    analysis, table = (
        moc_gui.open_data(directory),
        genome.read_fragments(directory / "fragments.tsv.gz"),
    )
    types = anndata.read_h5ad(directory / "atac.h5ad").obs["cell_type"].to_dict()
    print_header("archr_pbmc", "cut sites", "equal to a plain recount")
    for name, fragments in table.groupby("chromosome"):
        end = fragments["end"].max()
        cut_sites = genome.extract_cut_site_counts(
            analysis.coverage(f"{name}:0-{end}", "cell_type")
        )
        print_row(
            name,
            sum(cut_sites.values()),
            cut_sites == genome.count_cut_sites_naively(table, types, name, 0, end, 50),
        )

    brain, genes = (
        make_step_context(moc_gui.open_data(DATA_DIRECTORY / "snare_brain")).data,
        DATA_DIRECTORY / "annotation/ucsc_refGene_mm10.txt.gz",
    )
    variants = {"as measured": brain}
    for seed in range(harness.seed, harness.seed + 3):
        variants[f"cells shuffled, seed {seed}"] = with_shuffled_atac(brain, seed)
        order = np.random.default_rng(seed).permutation(len(brain.atac.features))
        permuted_atac = replace(brain.atac, features=brain.atac.features[order])
        variants[f"peaks moved, seed {seed}"] = replace(brain, atac=permuted_atac)
    print()
    print_header("snare_brain", "pairs", "links", "Mbp's", "within", "between", "p < 0.001")
    for name, dataset in variants.items():
        pairs = make_analysis(dataset).links(genes, groups="cell_type")
        links = _select_significant(pairs)
        scope_counts = [
            sum(links["holds"] == f"{scope} clusters") for scope in ("within", "between")
        ]
        n_mbp_links = sum(links["gene"] == "Mbp")
        print_row(
            name,
            len(pairs),
            len(links),
            n_mbp_links,
            *scope_counts,
            f"{np.mean(pairs['p'] < 0.001):.3%}",
        )

    print()
    print_header("snare_brain: published type", "suggested by gene activity")
    suggestions = (
        make_analysis(brain).cell_types_by_activity("cell_type", genes).query("cell_type != ''")
    )
    for group, name in zip(suggestions["group"], suggestions["cell_type"], strict=True):
        print_row(group, name)

    print()
    print_header("planted links: seed", "found, of 30", "others", "within, of 15", "wrongly within")
    for seed in range(harness.seed, harness.seed + 5):
        planted = genome.simulate_links(seed)
        analysis = make_analysis(_with_cell_types(planted.dataset, planted.cell_types.astype(str)))
        pairs = analysis.links(planted.write_gtf(harness.directory / "genes.gtf"), groups="type")
        links = _select_significant(pairs).set_index(["gene", "peak"])
        detected, true_links = (
            set(links.index),
            planted.within_type_links | planted.between_type_links,
        )
        within = set(links.index[links["holds"] == "within clusters"])
        link_sets = (
            detected & true_links,
            detected - true_links,
            within & planted.within_type_links,
            within - planted.within_type_links,
        )
        print_row(seed, *map(len, link_sets))

    print()
    print_header("motifs", "result")
    is_ranked_first = genome.check_top_motifs(moc_gui.open_data(demo=True), harness.directory)
    print_row(
        "demo: states whose planted motif ranks first",
        f"{sum(is_ranked_first.values())} of {len(is_ranked_first)}",
    )
    types = brain.cells.metadata["cell_type"]
    rng, counts = np.random.default_rng(harness.seed), brain.atac.counts
    motifs = rng.random((500, counts.shape[1])) < rng.uniform(0.01, 0.3, (500, 1))
    gc_fractions, pooled = (
        rng.random(counts.shape[1]),
        make_counts(compute_group_sums(counts, types.codes, len(types.names))),
    )
    cell_z, group_z = (
        compute_motif_deviations(matrix, np.arange(matrix.shape[0]), motifs, gc_fractions)
        for matrix in (counts, pooled)
    )
    print_row(
        "snare_brain, 500 random motifs: the cells' z", f"{cell_z.mean():.3f} ± {cell_z.std():.3f}"
    )
    print_row("the same: the types' p < 0.001", f"{np.mean(abs(group_z) > 3.29):.3%}")


def _measure_cpu_and_wall_seconds(function):
    """Return the CPU seconds and wall seconds of one call of `function`."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    function()
    return np.array([time.process_time() - cpu_start, time.perf_counter() - wall_start])


def _print_measurement(name, seconds):
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps([name, *seconds, peak_gigabytes]))


def _run_in_subprocess(*arguments):
    for line in run_process(
        sys.executable, "-m", "benchmarks.genome", *arguments
    ).output.splitlines():
        print_row(*json.loads(line))


def measure_speed(harness):
    print_header("snare simulation", "CPU s", "s", "peak GB")
    for task in ("links", "crowded-links", "motifs"):
        _run_in_subprocess(task, harness.simulate_scenario("snare"), harness.directory)


def _time_links(directory, work_directory, crowded=False):
    """Time links. `crowded` keeps the simulated 900-base peak spacing, 12× the real density."""
    data, rng = make_step_context(moc_gui.open_data(directory)).data, np.random.default_rng(0)
    genes, n_peaks = data.rna.features, len(data.atac.features)
    chromosomes, starts = ["chr1"] * len(genes), rng.integers(900 * n_peaks, size=len(genes))
    if not crowded:
        chromosomes = [f"chr{n}" for n in rng.integers(1, _CHROMOSOME_COUNT + 1, len(genes))]
        starts = _FIRST_BASE + rng.integers(_CHROMOSOME_LENGTH, size=len(genes))
        data = replace(data, atac=replace(data.atac, features=_generate_peaks(n_peaks)[0]))
    gtf_path = genome.write_gtf(work_directory / "genes.gtf", genes, chromosomes, starts)
    planted = genome.simulate_links(0, 200, 40)
    warm_up_analysis = make_analysis(
        _with_cell_types(planted.dataset, planted.cell_types.astype(str))
    )
    warm_up_analysis.links(planted.write_gtf(work_directory / "warm.gtf"), groups="type")
    analysis = make_analysis(data)
    compute_links = partial(analysis.links, gtf_path, groups="truth")
    seconds = _measure_cpu_and_wall_seconds(compute_links)
    _print_measurement(f"links, {len(compute_links()):,} pairs", seconds)


def _time_motifs(directory, _):
    context, rng = make_step_context(moc_gui.open_data(directory)), np.random.default_rng(0)
    counts, kept_indices = context.data.atac.counts, quality.get_kept_indices(context)
    motif_matches = np.stack([rng.random(counts.shape[1]) < 0.1 for _ in range(879)])
    gc_fractions, types = rng.random(counts.shape[1]), context.cells.metadata["truth"]

    def compute_deviations():
        compute_motif_deviations(counts, kept_indices, motif_matches, gc_fractions)
        pooled = make_counts(compute_group_sums(counts, types.codes, len(types.names)))
        compute_motif_deviations(pooled, np.arange(len(types.names)), motif_matches, gc_fractions)

    _print_measurement(
        "879 motifs, each in a tenth of the peaks: all cells and groups",
        _measure_cpu_and_wall_seconds(compute_deviations),
    )


def _generate_peaks(count):
    """Return `count` evenly spaced peak names, and the starts that all chromosomes share."""
    peaks_per_chromosome = -(-count // _CHROMOSOME_COUNT)
    starts = _FIRST_BASE + np.arange(peaks_per_chromosome) * (
        _CHROMOSOME_LENGTH // peaks_per_chromosome
    )
    names = [
        f"chr{n + 1}:{start}-{start + 500}" for n in range(_CHROMOSOME_COUNT) for start in starts
    ]
    return np.array(names[:count], object), starts


def _write_fragments(directory, n_fragments, n_cells=10_000, n_peaks=100_000):
    """Write fragments, half in peaks. All chromosomes repeat the same fixed-width rows."""
    rng, n = np.random.default_rng(0), n_fragments // _CHROMOSOME_COUNT
    (names, peak_starts), barcodes = (
        _generate_peaks(n_peaks),
        genome.generate_barcodes(n_cells, rng),
    )
    cells, peaks = rng.integers(n_cells, size=n), rng.integers(len(peak_starts), size=n // 2)
    background_starts = _FIRST_BASE + rng.integers(_CHROMOSOME_LENGTH, size=n - n // 2)
    starts = np.r_[peak_starts[peaks] + rng.integers(400, size=n // 2), background_starts]
    # The matrix counts the same number of fragments at any file size, so only the file differs.
    n_counted = min(n // 2, 10_000)
    entries = np.ones(n_counted, np.float32), (cells[:n_counted], peaks[:n_counted])
    counts = sp.hstack([sp.csr_matrix(entries, (n_cells, len(peak_starts)))] * _CHROMOSOME_COUNT)
    obs = pd.DataFrame({"type": [f"type {cell % 20}" for cell in range(n_cells)]}, barcodes)
    directory.mkdir(exist_ok=True)
    anndata.AnnData(counts.tocsr(), obs, pd.DataFrame(index=names)).write_h5ad(
        directory / "atac.h5ad"
    )
    order = np.argsort(starts)
    starts, cells = starts[order], cells[order]
    ends = starts + rng.integers(40, 400, n)

    def repeat_string(string):
        return np.tile(np.frombuffer(string.encode(), np.uint8), (n, 1))

    tab, barcode_bytes = (
        repeat_string("\t"),
        barcodes.astype("S18").view(np.uint8).reshape(-1, 18)[cells],
    )
    start_bytes, end_bytes = (
        values.astype("S9").view(np.uint8).reshape(-1, 9) for values in (starts, ends)
    )
    row_suffixes = np.hstack(
        [tab, start_bytes, tab, end_bytes, tab, barcode_bytes, repeat_string("\t1\n")]
    )

    def iter_chromosomes():
        for name in (f"chr{number + 1}" for number in range(_CHROMOSOME_COUNT)):
            rows = np.hstack([repeat_string(name), row_suffixes])
            yield name, starts, ends, rows.tobytes(), np.full(n, rows.shape[1])

    genome.write_tabix_indexed(directory / "fragments.tsv.gz", iter_chromosomes())
    loci = [(f"chr{n + 1}", start) for n in range(_CHROMOSOME_COUNT) for start in peak_starts[::5]]
    symbols = [f"G{number}" for number in range(len(loci))]
    genome.write_gtf(directory / "genes.gtf", symbols, *zip(*loci, strict=True))


def time_fragments(harness):
    print_header("work", "CPU s", "s", "peak GB")
    for count in (500_000, 50_000_000):
        if not ((directory := harness.directory / f"fragments-{count}") / "genes.gtf").exists():
            _write_fragments(directory, count)
        _run_in_subprocess("regions", directory)


def _time_regions(directory):
    """Time from a region request to the painted plot, for 20 groups."""
    from PySide6.QtWidgets import QApplication

    from moc_gui.analysis.genome.tracks import build_tracks
    from moc_gui.analysis.interpretation import ReferenceFile
    from moc_gui.data.genes import Locus
    from moc_gui.qt.app.application import configure_application
    from moc_gui.qt.state.app_state import AppState
    from moc_gui.qt.views.genome.track_plot import TrackPlot

    configure_application(app := QApplication(["moc-gui", "-platform", "offscreen"]))
    analysis, state, rng = (
        moc_gui.open_data(directory / "atac.h5ad"),
        AppState(),
        np.random.default_rng(0),
    )
    state.open_project(analysis.project)
    (plot := TrackPlot(state)).resize(800, 600)
    plot.show()
    context, genes = make_step_context(analysis), ReferenceFile.from_path(directory / "genes.gtf")

    def draw_region(width):
        start = _FIRST_BASE + int(rng.integers(_CHROMOSOME_LENGTH - width))
        locus = Locus(f"chr{rng.integers(_CHROMOSOME_COUNT) + 1}", start, start + width)
        tracks = build_tracks(context, locus, context.cells.metadata["type"], genes, ())
        plot.show_tracks(tracks, "type", reset_range=True)
        app.processEvents()
        assert tracks.coverage.is_from_fragments, tracks.notes

    def move_brush():
        state.selection.select_cells(rng.random(len(context.cells)) < 0.3, final=False)
        app.processEvents()

    _print_measurement(
        f"{directory.name}: the first region, with genes and barcodes",
        _measure_cpu_and_wall_seconds(partial(draw_region, 100_000)),
    )
    for width in (100_000, 2_000_000):
        seconds = np.max(
            [_measure_cpu_and_wall_seconds(partial(draw_region, width)) for _ in range(10)], axis=0
        )
        _print_measurement(f"a new region of {width:,} bases, the slowest of 10", seconds)
    _print_measurement(
        "a move of the brush, median",
        np.median([_measure_cpu_and_wall_seconds(move_brush) for _ in range(20)], axis=0),
    )
    _print_measurement(
        "TSS enrichment and sizes",
        _measure_cpu_and_wall_seconds(partial(analysis.fragment_quality, genes=genes.path)),
    )


def time_track_figure(harness):
    print_header("snare_brain", "CPU s", "s", "peak GB")
    _run_in_subprocess("figure", harness.directory)


def _time_figure(work_directory):
    """Time the clicks and typed gene name that make a figure, with the annotation preselected."""
    from PySide6.QtCore import QSettings, Qt
    from PySide6.QtTest import QTest
    from PySide6.QtWidgets import QApplication, QPushButton

    from moc_gui.qt.app.application import configure_application
    from moc_gui.qt.app.window import MainWindow
    from moc_gui.qt.figures.figure_dialog import FigureDialog
    from moc_gui.qt.views.clusters.cluster_table import ClusterTable
    from moc_gui.qt.views.genome.genome_tab import GenomeView

    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(work_directory))
    configure_application(QApplication(["moc-gui", "-platform", "offscreen"]))
    (window := MainWindow()).show()
    state, left_button = window.state, Qt.MouseButton.LeftButton

    def wait_until_idle():
        idle_polls = 0
        while idle_polls < 20:  # QTest.qWait would hold the GIL and block the workers.
            QApplication.processEvents()
            time.sleep(0.01)
            idle_polls = 0 if state.runner.foreground_tasks else idle_polls + 1

    window.document.open([DATA_DIRECTORY / "snare_brain"])
    wait_until_idle()
    state.set_reference("genes", DATA_DIRECTORY / "annotation/ucsc_refGene_mm10.txt.gz")
    state.appearance.colour_by("cell_type", group=True)
    wait_until_idle()
    view, table = window.findChild(GenomeView), window.findChild(ClusterTable).table
    oligodendrocytes = state.context.cells.metadata["cell_type"].names.index("OliM")
    table.scrollTo(index := table.model().index(oligodendrocytes, 0))

    def create_figure():
        QTest.mouseClick(table.viewport(), left_button, pos=table.visualRect(index).center())
        tab_bar = window.tabs.tabBar()
        QTest.mouseClick(
            tab_bar, left_button, pos=tab_bar.tabRect(window.tabs.indexOf(view)).center()
        )
        QTest.keyClicks(view.search_box, "Mbp\r")
        wait_until_idle()
        QTest.mouseClick(view.findChild(QPushButton, "Save tracks"), left_button)
        wait_until_idle()

    seconds, plot = _measure_cpu_and_wall_seconds(create_figure), view.track_view.plot
    assert window.findChild(FigureDialog) and state.selection.name == "OliM"
    assert plot.tracks.gene.name == "Mbp" and "Mbp" in set(plot.get_visible_links()["gene"])
    _print_measurement("from the oligodendrocytes to the figure of Mbp, with its links", seconds)
    state.runner.close()
    window.document.autosave.release()


if __name__ == "__main__":
    tasks = {
        "links": _time_links,
        "crowded-links": partial(_time_links, crowded=True),
        "motifs": _time_motifs,
        "regions": _time_regions,
        "figure": _time_figure,
    }
    tasks[sys.argv[1]](*map(Path, sys.argv[2:]))
