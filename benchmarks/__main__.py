"""The benchmark runner's command line."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    accuracy,
    annotation,
    biology,
    clustering,
    features,
    genome,
    quality,
    rare,
    reading,
    umap_layout,
    window,
)
from benchmarks.harness import BenchmarkHarness
from tests.support import SHARED_DIRECTORY

BENCHMARKS = {
    "peers": clustering.compare_with_peers,
    "scaling": clustering.measure_scaling,
    "atlas": clustering.measure_atlas,
    "features": features.time_features_by_size,
    "real-data": features.time_real_data,
    "interpretation": features.time_interpretation,
    "conditions": biology.measure_condition_tests,
    "null-designs": biology.measure_null_designs,
    "quality": quality.measure_quality_control,
    "cell-types": biology.measure_cell_type_accuracy,
    "transfer": annotation.measure_label_transfer,
    "transfer-speed": annotation.time_label_transfer,
    "reading": reading.time_formats,
    "rare": rare.measure_speed,
    "rare-updates": window.measure_rare_updates,
    "rare-types": rare.measure_published_types,
    "rare-noise": rare.measure_false_positives,
    "jurkat": rare.reproduce_jurkat_table,
    "validation": accuracy.compare_with_peers,
    "false-splits": accuracy.measure_false_splits,
    "downsampling": accuracy.measure_downsampling,
    "genome": genome.measure_accuracy,
    "genome-speed": genome.measure_speed,
    "genome-figure": genome.time_track_figure,
    "fragments": genome.time_fragments,
    "umap": umap_layout.measure_quality_and_speed,
    "window": window.measure_responsiveness,
    "tree-edits": window.measure_tree_edits,
    "memory": window.measure_memory,
    "launch": window.measure_launch,
    "crashes": window.measure_crash_recovery,
}

parser = argparse.ArgumentParser(description="Print each benchmark's results as Markdown tables.")
parser.add_argument(
    "parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(BENCHMARKS)}"
)
parser.add_argument("--peers", metavar="PYTHON", help="a Python with the peers of peers.py")
parser.add_argument("--seed", type=int, default=23, help="random seed of the simulations")
parser.add_argument(
    "--directory", type=Path, help="keep the simulated files here, for the next run"
)
options = parser.parse_args()
if not SHARED_DIRECTORY.is_dir():
    print("Skipped: the directory of real data and baselines, ../shared, is missing.")
    sys.exit()
with tempfile.TemporaryDirectory() as temporary_directory:
    harness = BenchmarkHarness(
        options.directory or Path(temporary_directory), options.seed, options.peers
    )
    harness.directory.mkdir(exist_ok=True)
    for name in options.parts or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        BENCHMARKS[name](harness)
