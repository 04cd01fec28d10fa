"""Factories for small datasets, and other helpers shared by the tests and benchmarks."""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.api import Analysis
from moc_gui.data import Cells, Counts, Dataset, Labels, ModalityData
from moc_gui.engine.workspace import Workspace
from moc_gui.methods.linalg.normalised import NormalisedCounts
from moc_gui.project.project import Project

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
TEST_DATA_DIRECTORY = Path(__file__).parent / "data"


def make_counts(matrix):
    return (
        matrix
        if isinstance(matrix, Counts)
        else Counts.from_sparse(sp.csr_array(matrix, dtype=np.float32))
    )


def make_normalised_matrix(matrix, **options):
    """Return a `NormalisedCounts` over every cell and feature of `matrix`."""
    return NormalisedCounts(make_counts(matrix), *map(np.arange, matrix.shape), **options)


def make_names(prefix, count):
    return np.array([f"{prefix}{index}" for index in range(count)], dtype=object)


def make_dataset(rna=None, atac=None, samples=None):
    """Build a `Dataset` from (n_cells, n_features) matrices, with generated names."""
    n_cells = (atac if rna is None else rna).shape[0]
    barcodes = make_names("cell", n_cells)
    metadata = (
        {}
        if samples is None
        else {"sample": Labels.from_strings([f"s{sample}" for sample in samples])}
    )
    rna_data, atac_data = (
        None
        if matrix is None
        else ModalityData(make_counts(matrix), make_names(prefix, matrix.shape[1]))
        for matrix, prefix in ((rna, "gene"), (atac, "peak"))
    )
    return Dataset(Cells(barcodes, barcodes, metadata), rna_data, atac_data)


def with_shuffled_atac(dataset, seed=0):
    """Return a copy of `dataset` with its ATAC rows permuted, which unpairs them from RNA."""
    permutation = np.random.default_rng(seed).permutation(len(dataset.cells))
    return replace(
        dataset, atac=replace(dataset.atac, counts=dataset.atac.counts.select_cells(permutation))
    )


def simulate_null_counts(n_cells, n_features=1000, seed=0):
    """Simulate Poisson counts of a single cell type, with widely varying sequencing depth."""
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.lognormal(-2, 1, n_features) * rng.lognormal(0, 0.6, (n_cells, 1)))


def make_analysis(dataset, **params):
    return Analysis(Project(Workspace.from_dataset(dataset))).with_params(**params)


def make_step_context(analysis):
    return analysis.project.create_context()


def write_h5ad_pair(directory, dataset):
    """Write each modality of `dataset` to `directory` as rna.h5ad or atac.h5ad."""
    obs = pd.DataFrame(
        {name: column.to_strings() for name, column in dataset.cells.metadata.items()},
        index=dataset.cells.barcodes,
    )
    for modality in dataset.modalities:
        var = pd.DataFrame(index=dataset[modality].features)
        anndata.AnnData(sp.csr_matrix(dataset[modality].counts[:]), obs, var).write_h5ad(
            directory / f"{modality}.h5ad"
        )
    return directory


def load_shared_tool(name):
    """Run the script ../shared/tools/`name`.py as a module and return its globals."""
    return runpy.run_path(str(SHARED_DIRECTORY / "tools" / f"{name}.py"))


@cache
def simulate_scenario(scenario, seed=0):
    """Return the RNA counts, ATAC counts and true labels of `scenario`. Do not modify them."""
    tool = load_shared_tool("simulate")
    rna, atac = tool["simulate"](tool["SCENARIOS"][scenario], seed)
    return rna.X, atac.X, rna.obs["truth"].to_numpy()


def count_split_clusters(analysis, column="cluster"):
    """Return the number of RNA clusters that `column` splits, and the total number."""
    labels = analysis.labels(["rna_cluster", column]).query("rna_cluster != ''")
    subcluster_counts = labels.groupby("rna_cluster")[column].nunique()
    return int((subcluster_counts > 1).sum()), len(subcluster_counts)


def compute_f1(predicted, expected):
    """Compute the F1 score of the set `predicted` against the set `expected`."""
    return 2 * len(set(predicted) & set(expected)) / (len(predicted) + len(expected))


def read_string_table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)
