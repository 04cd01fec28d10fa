"""Make each API call in turn on one analysis, and print their durations in seconds as JSON."""

import json
import sys
from functools import partial
from pathlib import Path

import moc_gui
from benchmarks.harness import measure_seconds

input_directory, output_directory, reference_directory = map(Path, sys.argv[1:])
genes_path, gene_names = (
    reference_directory / "genes.gtf",
    [f"Gene{number}" for number in range(0, 3000, 30)],
)
general_calls = {
    "`cluster`": lambda a: a.labels(["cluster"]),
    "then scMoC's columns": lambda a: a.labels(),
    "split a cluster": lambda a: a.with_split("0").labels(["cluster"]),
    "new resolution, `cluster`": lambda a: a.with_params(resolution=1.1).labels(["cluster"]),
    "new k, `cluster`": lambda a: a.with_params(k=35).labels(["cluster"]),
    "new k, scMoC's columns": lambda a: a.with_params(k=35).labels(),
    "marker genes": lambda a: a.markers(),
    "marker peaks": lambda a: a.markers(modality="atac"),
    "both UMAPs": lambda a: a.labels(umap=True),
    "sweep of 3 resolutions": lambda a: a.sweep({"resolution": [0.4, 1.2, 1.6]}),
    "doublet scores": lambda a: a.labels(["doublet_score"]),
    "evidence, with stability": lambda a: a.evidence(),
    "imputation check": lambda a: a.imputation_check(),
    "rare groups": lambda a: a.rare(),
    "save project": lambda a: a.save(output_directory / "p.moc", overwrite=True),
    "open project": lambda _: moc_gui.open_project(output_directory / "p.moc").labels(),
    "labels CSV": lambda a: a.export(output_directory / "out.csv"),
    "`.h5mu` with results": lambda a: a.export(output_directory / "out.h5mu"),
}
simulation_calls = {
    "cell types": lambda a: a.cell_types(reference_directory / "cell_types.csv"),
    "expression of 100 genes": lambda a: a.expression(gene_names),
    "score of 100 genes": lambda a: a.score(gene_names),
    "links": lambda a: a.links(genes_path),
    "active genes": lambda a: a.active_genes(genes=genes_path),
    "compare conditions": lambda a: a.with_metadata(output_directory / "mice.csv").compare(
        "truth", "arm"
    ),
    # The simulations have one sample, so their cell types serve as samples.
    "labels with Harmony": lambda a: a.with_params(harmony=True, sample_key="truth").labels(),
}
for warm_up in general_calls.values():
    warm_up(moc_gui.open_data(demo=True))
opened = []
measurements = {"open": measure_seconds(lambda: opened.append(moc_gui.open_data(input_directory)))}
for name, call in (general_calls | simulation_calls).items():
    measurements[name] = measure_seconds(partial(call, *opened))
print(json.dumps(measurements))
