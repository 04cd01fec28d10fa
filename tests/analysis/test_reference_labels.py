"""Label transfer: against its formula, across simulated batches, and on real pairs."""

import anndata
import numpy as np
import pandas as pd
import pytest

import moc_gui
from moc_gui import InputError
from moc_gui.cli import main
from moc_gui.methods.annotation.label_transfer import ReferenceMarkers
from moc_gui.methods.annotation.profiles import GroupProfiles


def simulate_batch(seed, depth, n_cells=500):
    """Five types of 1,000 genes. Each batch has its own efficiency for each gene."""
    shared_rng, rng = np.random.default_rng(0), np.random.default_rng(seed)
    fold_changes = 1 + 9 * (shared_rng.random((5, 1000)) < 0.05)
    rates = shared_rng.lognormal(0, 1, 1000) * fold_changes * rng.lognormal(0, 0.6, 1000)
    types = np.arange(n_cells) % 5
    counts = rng.poisson(depth * (rates / rates.sum(axis=1, keepdims=True))[types])
    obs = pd.DataFrame({"annotation": [f"type {t}" for t in types]}, map(str, range(n_cells)))
    genes = [f"Gene{index}" for index in range(1000)]
    return anndata.AnnData(counts.astype(np.float32), obs, pd.DataFrame(index=genes))


@pytest.fixture(scope="module")
def query():
    return simulate_batch(1, 1500)


def test_retention_matches_literal_formula():
    rng = np.random.default_rng(0)
    means, errors, pool = rng.lognormal(0, 2, (200, 3)), rng.random((200, 3)), rng.random(200)
    markers = ReferenceMarkers.from_profiles(GroupProfiles(means, means, errors), np.zeros(3))
    actual = markers.compute_retentions(pool[markers.genes, None])[0]
    for t, u in ((0, 1), (1, 0), (2, 1)):
        gaps = np.log1p(means[:, t]) - np.log1p(means[:, u])
        low, high = (means[:, t] - 2 * errors[:, t]).clip(0), means[:, u] + 2 * errors[:, u]
        bounds = np.log1p(low) - np.log1p(high) + 0.1 * gaps
        top = np.argsort(-bounds)[:25]
        gains = np.log1p(pool) - np.log1p(means[:, u])
        assert actual[t, u] == pytest.approx(bounds[top] @ gains[top] / (bounds[top] @ gaps[top]))


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_shared_types_are_named_and_a_missing_type_is_not(query, seed):
    reference = simulate_batch(seed, 5000)
    reference.obs["annotation"] = reference.obs["annotation"].replace("type 4", "Unlabelled")
    table = moc_gui.open_data(query).transfer_labels(reference, "annotation")
    expected = query.obs["annotation"].replace("type 4", "").to_numpy()
    assert np.mean(table["label"] == expected) > 0.98
    assert ((table["confidence"] >= 0.6) == (table["label"] != "")).all()


@pytest.mark.parametrize("n_cells", [3, 12])
def test_few_cells_of_several_types_get_correct_labels(query, n_cells):
    few = query[:n_cells].copy()
    table = moc_gui.open_data(few).transfer_labels(simulate_batch(2, 5000), "annotation")
    assert table["label"].tolist() == few.obs["annotation"].tolist()


@pytest.mark.parametrize("naming", ["other species", "ids"])
def test_genes_match_in_any_order_by_symbol_or_id(query, naming):
    reference, query = simulate_batch(2, 5000), query.copy()
    expected = moc_gui.open_data(query).transfer_labels(reference, "annotation")
    reference.var_names = reference.var_names.str.upper()
    if naming == "ids":
        query.var["gene_ids"] = [f"ENSG{index:011}" for index in range(1000)]
        reference.var_names = query.var["gene_ids"].to_numpy() + ".3"
    actual = moc_gui.open_data(query).transfer_labels(reference[:, ::-1].copy(), "annotation")
    pd.testing.assert_frame_equal(actual, expected)


def test_command_reads_project_and_api_keeps_labels(query, tmp_path):
    reference = simulate_batch(2, 5000)
    reference.write_h5ad(tmp_path / "reference.h5ad")
    query.write_h5ad(tmp_path / "query.h5ad")
    named = moc_gui.open_data(tmp_path / "reference.h5ad").with_labels(reference, "annotation")
    named.save(project := tmp_path / "reference.moc")
    options = ["--reference", project, "--reference-column", "annotation"]
    assert not main(
        list(map(str, ["transfer", tmp_path / "query.h5ad", "--out", tmp_path / "l.csv", *options]))
    )
    table = pd.read_csv(tmp_path / "l.csv")
    assert list(table) == ["barcode", "label", "confidence"]
    labels = moc_gui.open_data(query).with_reference_labels(project, "annotation").labels()
    assert (
        labels["reference_label"].tolist() == table["label"].tolist() == [*query.obs["annotation"]]
    )


@pytest.mark.parametrize("seed", range(3))
def test_reference_with_shuffled_labels_is_refused(query, seed):
    reference = simulate_batch(2, 5000)
    reference.obs["annotation"] = np.random.default_rng(seed).permutation(reference.obs.annotation)
    with pytest.raises(InputError, match="No gene distinguishes the 5 labels"):
        moc_gui.open_data(query).transfer_labels(reference, "annotation")


def test_unusable_reference_is_refused_with_its_cause(query):
    analysis, reference = moc_gui.open_data(query), simulate_batch(2, 5000, 50)
    with pytest.raises(InputError, match=r"label columns are: annotation \(file\)"):
        analysis.transfer_labels(reference, "celltype")
    reference.var_names = "x" + reference.var_names
    with pytest.raises(InputError, match="shares only 0 genes"):
        analysis.transfer_labels(reference, "annotation")


@pytest.mark.parametrize(
    ("name", "removed"), [("baron_mouse", "beta"), ("mixology_3lines_2protocols", "H1975")]
)
def test_labels_transfer_between_real_samples(shared, name, removed):
    data = anndata.read_h5ad(shared / "data" / name / "rna.h5ad")
    data = data[data.obs["cell_type"] != "doublet"]
    reference, query = (data[rows].copy() for rows in data.obs.groupby("sample").indices.values())
    analysis, types = moc_gui.open_data(query), query.obs["cell_type"].to_numpy()
    labels = analysis.transfer_labels(reference, "cell_type")["label"]
    assert np.mean((labels == types)[np.isin(types, reference.obs["cell_type"])]) >= 0.95
    reduced = reference[reference.obs["cell_type"] != removed].copy()
    labels = analysis.transfer_labels(reduced, "cell_type")["label"]
    assert np.mean(labels[types == removed] == "") >= 0.8
