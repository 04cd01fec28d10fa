"""Shared benchmark utilities: simulated inputs, timed subprocesses and Markdown tables."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tests.support import SHARED_DIRECTORY

PEERS = ("snapatac2", "muon-wnn", "scanpy-scmoc")
# A child inherits its parent's peak RSS, so each command is started from a minimal wrapper process.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    peak_gigabytes: float
    output: str
    exit_code: int


def run_process(*command, check=True, **options):
    """Run `command`, and measure its wall time and peak resident memory."""
    start = time.perf_counter()
    arguments = [sys.executable, "-S", "-c", _PEAK_MEMORY_SCRIPT, *map(str, command)]
    completed = subprocess.run(arguments, capture_output=True, text=True, **options)
    if check and completed.returncode:
        raise RuntimeError(completed.stderr)
    output, _, kilobytes = completed.stdout.rstrip().rpartition("\n")
    return ProcessResult(
        time.perf_counter() - start, int(kilobytes) * 1024 / 1e9, output, completed.returncode
    )


def measure_seconds(function, repeats=1):
    """Return the shortest wall time in seconds of `repeats` calls of `function`."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def print_row(*values):
    print(
        "|",
        " | ".join(f"{value:.3g}" if isinstance(value, float) else str(value) for value in values),
        "|",
        flush=True,
    )


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


def _simulate_if_missing(scenario, directory, *options):
    if not (directory / "atac.h5ad").exists():
        run_process(
            sys.executable, SHARED_DIRECTORY / "tools/simulate.py", scenario, directory, *options
        )
    return directory


@dataclass(frozen=True)
class BenchmarkHarness:
    """The working directory, simulation seed and peer interpreter that all benchmarks share."""

    directory: Path
    seed: int
    peers_python: str | None

    def simulate_scenario(self, scenario, n_cells=None, seed=None):
        seed = self.seed if seed is None else seed
        directory = self.directory / f"{scenario}-{n_cells or 'all'}-{seed}"
        return _simulate_if_missing(
            scenario, directory, "--seed", seed, *["--cells", n_cells] * bool(n_cells)
        )

    def simulate_atlas(self):
        """Simulate a million cells in ten samples (14 GB), and return their directory."""
        directory = self.directory / f"atlas-{self.seed}"
        for part in range(1, 11):
            _simulate_if_missing(
                "atlas", directory / f"part{part}", "--seed", self.seed, "--part", part
            )
        return directory

    def simulate_sizes(self):
        """Return the directories of the `large` scenario at two sizes, by cell count."""
        return {
            3000: self.simulate_scenario("large", 3000),
            100_000: self.simulate_scenario("large"),
        }

    def run_cli(self, *arguments, output_name="out.csv", **options):
        """Run `moc-cli`. Return the process and its step seconds, except load, import and UMAP."""
        timings_path = self.directory / "timings.json"
        process = run_process(
            sys.executable,
            "-m",
            "moc_gui.cli",
            *arguments,
            "--out",
            self.directory / output_name,
            "--timings",
            timings_path,
            **options,
        )
        step_seconds = json.loads(timings_path.read_text())
        return process, sum(
            seconds
            for name, seconds in step_seconds.items()
            if name not in ("load", "import") and "umap" not in name
        )

    def run_peer(self, name, directory):
        """Run the peer tool `name`; return None if it fails or `peers_python` is not set.

        The result is the process, the tool's seconds from counts to labels, and its labels.
        """
        if self.peers_python:
            output_path = self.directory / "peer.csv"
            process = run_process(
                self.peers_python,
                SHARED_DIRECTORY / "tools/peers.py",
                name,
                directory,
                output_path,
                check=False,
            )
            if process.exit_code:
                print(
                    f"{name} failed on {directory.name} with code {process.exit_code}.",
                    file=sys.stderr,
                )
            else:
                return (
                    process,
                    float(process.output.split()[-1]),
                    pd.read_csv(output_path, index_col=0, dtype=str)["cluster"],
                )
        return None
