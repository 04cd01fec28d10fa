"""Fixtures shared by all tests."""

import os
import shutil

os.environ["QT_QPA_PLATFORM"] = "offscreen"
# pytest-xdist runs one process per core. Its workers and their subprocesses inherit this limit.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest

import moc_gui
from moc_gui.analysis import embeddings, interpretation, name_search
from moc_gui.analysis.clusters import cell_measures, doublet_scores, joint, scmoc
from moc_gui.analysis.genome import coordinates
from moc_gui.demo.simulation import simulate_demo
from moc_gui.methods.embedding import lsi, pca
from tests.memoization import memoize
from tests.support import SHARED_DIRECTORY, TEST_DATA_DIRECTORY, write_h5ad_pair


@pytest.fixture(scope="session")
def shared():
    """The directory of real data and reference results. Skips the test if it is absent."""
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip(f"Real data and reference results not found at {SHARED_DIRECTORY}")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def small_dataset():
    return simulate_demo(n_cells=900, seed=1)


@pytest.fixture(scope="session")
def small_directory(tmp_path_factory, small_dataset):
    return write_h5ad_pair(tmp_path_factory.mktemp("small"), small_dataset)


@pytest.fixture(scope="session")
def demo():
    return moc_gui.open_data(demo=True)


@pytest.fixture
def format_1_directory(tmp_path):
    """A writable copy of a study directory whose project is in format 1 (the first release)."""
    return shutil.copytree(TEST_DATA_DIRECTORY / "format_1", tmp_path / "study")


@pytest.fixture
def memoized_methods(monkeypatch):
    """Memoize the slow, pure methods, since many tests analyse the same cells.

    UMAPs are also shortened, since only `test_layout.py` tests their quality.
    """
    monkeypatch.setattr("moc_gui.methods.embedding.umap.layout._EPOCHS", 30)
    for module, name in (
        (embeddings, "compute_umap_layout"),
        (cell_measures.CellMeasures, "compare_groups"),
        (coordinates, "parse_regions"),
        (name_search, "parse_regions"),
        (interpretation, "find_wilcoxon_markers"),
        (joint, "find_graph_neighbours"),
        (joint, "build_cluster_tree"),
        (lsi, "compute_lsi"),
        (doublet_scores, "compute_doublet_scores"),
        (joint, "compute_rna_embedding"),
        (joint, "compute_atac_embedding"),
        (pca, "compute_scaled_pca"),
        (pca, "select_variable_genes"),
        (scmoc, "find_atac_state"),
    ):
        monkeypatch.setattr(module, name, memoize(getattr(module, name)))
