"""Annotation benchmarks: label transfer between samples, protocols and studies."""

import anndata
import numpy as np

import moc_gui
from benchmarks.harness import measure_seconds, print_header, print_row
from tests.support import SHARED_DIRECTORY

_MIN_COMMON_FRACTION = 0.1
_BLOOD_CLASSES = {"nk": "NK", "mono": "monocyte", r"^b\b|b_cell|cd19": "B", r"cd[48]|_t$": "T"}
"""Patterns that give the types of three studies of blood the same names."""


def _read_cells(name):
    data = anndata.read_h5ad(SHARED_DIRECTORY / "data" / name / "rna.h5ad")
    data.obs["cell_type"] = data.obs["cell_type"].astype(str)
    return data[~data.obs["cell_type"].isin(["doublet", "nan", ""])].copy()


def _read_blood(name):
    data = _read_cells(name)
    names = data.obs["cell_type"].str.lower()
    conditions = [names.str.contains(pattern) for pattern in _BLOOD_CLASSES]
    data.obs["cell_type"] = np.select(conditions, list(_BLOOD_CLASSES.values()), "")
    return data[data.obs["cell_type"] != ""].copy()


def iterate_pairs():
    """Yield the name, the reference and the query of each transfer."""
    for name, column in (
        ("baron_mouse", "sample"),
        ("mixology_3lines_2protocols", "sample"),
        ("kang_2x2", "condition"),
        ("snare_brain", "sample"),
    ):
        data = _read_cells(name)
        is_first = data.obs[column].astype("category").cat.codes % 2 == 0
        yield f"`{name}`, forth", data[is_first].copy(), data[~is_first].copy()
        yield f"`{name}`, back", data[~is_first].copy(), data[is_first].copy()
    pbmc = _read_blood("pbmc3k")
    for name in ("zheng_facs_10types", "kang_8donors"):
        yield f"`pbmc3k` to `{name}`", pbmc, _read_blood(name)
        yield f"`{name}` to `pbmc3k`", _read_blood(name), pbmc


def measure_label_transfer(harness):
    print_header("Transfer", "Shared types right", "Each common type removed: unassigned")
    for name, reference, query in iterate_pairs():
        analysis, types = moc_gui.open_data(query), query.obs["cell_type"].to_numpy()
        labels = analysis.transfer_labels(reference, "cell_type")["label"]
        is_shared = np.isin(types, reference.obs["cell_type"])
        fractions = query.obs["cell_type"][is_shared].value_counts(normalize=True)
        unassigned = []
        for removed in fractions.index[fractions >= _MIN_COMMON_FRACTION]:
            reduced = reference[reference.obs["cell_type"] != removed].copy()
            reduced_labels = analysis.transfer_labels(reduced, "cell_type")["label"]
            unassigned.append(f"{removed} {np.mean(reduced_labels[types == removed] == ''):.2f}")
        print_row(name, np.mean((labels == types)[is_shared]), ", ".join(unassigned))


def time_label_transfer(harness):
    print_header("Cells", "Seconds, from a reference of 10,000 cells")
    path = harness.simulate_scenario("large", 10_000) / "rna.h5ad"
    for n_cells, directory in harness.simulate_sizes().items():
        analysis = moc_gui.open_data(directory / "rna.h5ad")
        seconds = measure_seconds(lambda analysis=analysis: analysis.transfer_labels(path, "truth"))
        print_row(f"{n_cells:,}", seconds)
