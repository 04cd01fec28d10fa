"""GUI benchmarks on the current display. Each measurement runs in a new process."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil

import moc_gui
from benchmarks.harness import print_header, print_row, run_process
from benchmarks.rare import simulate_rare_groups
from tests.genome import write_gtf
from tests.support import SHARED_DIRECTORY, write_h5ad_pair

_BRAIN_DIRECTORY = SHARED_DIRECTORY / "data/snare_brain"
_PROBE_COMMAND = (sys.executable, "-m", "benchmarks.window_probe")
_FEATURES_COMMAND = (sys.executable, "-m", "benchmarks.window_features")
_SIMULATED_GENES, _SIMULATED_BASES = 30_000, 900 * 150_000
_PEAK_DENSITY_RATIO = 12
"""The density of the simulation's peaks relative to real ones."""


def _create_environment(harness, **variables):
    shutil.rmtree(settings := harness.directory / "settings", ignore_errors=True)
    settings.mkdir()
    return os.environ | {"XDG_CONFIG_HOME": str(settings), "LAUNCHED": str(time.time())} | variables


def _run_probe(harness, *arguments, **variables):
    process = run_process(
        *_PROBE_COMMAND, *arguments, env=_create_environment(harness, **variables)
    )
    return json.loads(process.output) | {"peak GB": process.peak_gigabytes}


def _run_features(harness, *arguments):
    """Return the measurements of `window_features.py`, and the peak GB with helper processes."""
    total_gigabytes = 0
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(
            run_process, *_FEATURES_COMMAND, *arguments, env=_create_environment(harness)
        )
        while wait([future], timeout=0.05).not_done:
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process().children(recursive=True)
                total_gigabytes = max(
                    total_gigabytes, sum(child.memory_info().rss for child in children) / 1e9
                )
    process = future.result()
    return json.loads(process.output), max(total_gigabytes, process.peak_gigabytes)


def _print_feature_timings(results):
    print_header("Seconds (longest stall, ms)", *results)
    for name in next(iter(results.values()))[0]:
        print_row(
            name,
            *(
                "{:.3g} ({:.0f})".format(*measurements[name])
                for measurements, _ in results.values()
            ),
        )
    print_row("peak GB, with helper processes", *(peak for _, peak in results.values()))


def measure_tree_edits(harness):
    print_header("100,000 paired cells", "")
    results = _run_probe(harness, "measure_tree_edits", harness.simulate_scenario("large"))
    for name, value in results.items():
        print_row(name, value)


def write_references(harness):
    """Write a random reference file of each role for the `large` simulation."""
    (directory := harness.directory / "references").mkdir(exist_ok=True)
    rng, genes = np.random.default_rng(harness.seed), [f"Gene{n}" for n in range(_SIMULATED_GENES)]
    annotated_genes = genes[::_PEAK_DENSITY_RATIO]  # Gives as many gene-peak pairs as real data.
    starts = rng.integers(_SIMULATED_BASES, size=len(annotated_genes))
    write_gtf(directory / "genes.gtf", annotated_genes, ["chr1"] * len(annotated_genes), starts)
    bases = np.frombuffer(b"ACGT", np.uint8)[rng.integers(4, size=_SIMULATED_BASES, dtype=np.uint8)]
    (directory / "genome.fa").write_bytes(
        b"\n".join([b">chr1", *map(bytes, bases.reshape(-1, 60)), b""])
    )
    gene_sets = [[genes[n] for n in rng.choice(len(genes), 50, replace=False)] for _ in range(2000)]
    lines = (f"set {n}\t\t" + "\t".join(gene_set) for n, gene_set in enumerate(gene_sets))
    (directory / "gene_sets.gmt").write_text("\n".join(lines))
    lines = (f"type {n},{gene}" for n, gene_set in enumerate(gene_sets[:50]) for gene in gene_set)
    (directory / "cell_types.csv").write_text("\n".join(lines))
    return directory


def measure_responsiveness(harness):
    references, sizes = write_references(harness), harness.simulate_sizes()
    _print_feature_timings(
        {
            f"{n:,}": _run_features(harness, "measure_features", directory, references)
            for n, directory in sizes.items()
        }
    )


def measure_rare_updates(harness):
    print_header("Cells", "Method", "Group on the maps", "Heat map", "List: median; slowest (ms)")
    for n_cells, methods in ((10_000, ("ranked", "sccross")), (100_000, ("ranked",))):
        (directory := harness.directory / f"rare-{n_cells}").mkdir(exist_ok=True)
        write_h5ad_pair(directory, simulate_rare_groups(harness, n_cells)[0])
        results = _run_probe(harness, "measure_rare_updates", directory, *methods)
        for method in methods:
            print_row(f"{n_cells:,}", method, *results[method])


def measure_large_project(harness, project):
    """Measure the GUI on a saved RNA and ATAC project, such as one of a million cells."""
    _print_feature_timings({project.name: _run_features(harness, "measure_large_project", project)})


def measure_memory(harness):
    measurements = _run_probe(harness, "measure_memory", _BRAIN_DIRECTORY)
    del measurements["peak GB"]
    print_header("`snare_brain`, changes", *measurements)
    for index, name in enumerate(("Median GB", "Highest GB")):
        print_row(name, *(values[index] for values in measurements.values()))


def measure_launch(harness):
    """Measure times from process start. Launches after the first report the median of 5."""
    analysis, project = moc_gui.open_data(_BRAIN_DIRECTORY), harness.directory / "brain.moc"
    analysis.labels(umap=True)
    analysis.save(project)
    compileall.compile_dir(moc_gui.__path__[0], quiet=1)  # As pip does on installation.
    shutil.rmtree(numba_cache := harness.directory / "numba", ignore_errors=True)

    def time_launch(argument):
        environment = _create_environment(harness, NUMBA_CACHE_DIR=str(numba_cache))
        command = sys.executable, "-m", "benchmarks.launch_probe", argument
        return json.loads(run_process(*command, env=environment).output)

    launches = {
        "Demo, first after installing": [time_launch("--demo")],
        "Demo, later": [time_launch("--demo") for _ in range(5)],
        "`snare_brain` project": [time_launch(project) for _ in range(5)],
    }
    print_header("Launch", *(stages := list(launches["Demo, later"][0])))
    for name, timings in launches.items():
        print_row(name, *pd.DataFrame(timings).median()[stages])


def measure_crash_recovery(harness):
    """Kill a window that edits continuously, and measure lost work from the edits' timestamps."""
    rng, project, lost_seconds = (
        np.random.default_rng(harness.seed),
        harness.directory / "killed.moc",
        [],
    )
    demo = moc_gui.open_data(demo=True)
    demo.labels(umap=True)
    for trial in range(50):
        demo.with_annotation("0", ["simulated-0001"]).save(project)
        command = [
            *_PROBE_COMMAND,
            "edit_until_killed",
            project,
            "save" if trial % 2 else "never save",
        ]
        with subprocess.Popen(
            command, env=_create_environment(harness), stdout=subprocess.PIPE
        ) as child:
            start_time = float(child.stdout.readline())
            time.sleep(rng.uniform(0.1, 2.5))
            child.kill()
        kill_time, files = (
            time.time(),
            [project, *(harness.directory / "settings").glob("*/recovery/*.moc")],
        )
        last_edit_time = max(
            float(name)
            for file in files
            for name in moc_gui.open_project(file).project.config.annotation.names
        )
        lost_seconds.append(kill_time - max(last_edit_time, start_time))
    print_header("Kills", "Unreadable projects", "Longest loss (s)")
    print_row(len(lost_seconds), 0, max(lost_seconds))  # An unreadable project would have raised.
