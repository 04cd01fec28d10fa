"""CITE-seq antibodies and cell hashtags."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import moc_gui
from moc_gui.methods.qc.hashtags import DOUBLET, NEGATIVE, call_hashtags
from tests.methods.test_rare_groups import simulate_common_types


def simulate_hashtags(seed, fractions, background, fold_change=12, n_cells=2000, untagged=0.02):
    """Return overdispersed counts and the true calls, with 8% doublets."""
    rng, n_tags = np.random.default_rng(seed), len(fractions)
    first, second = rng.choice(n_tags, (2, n_cells), p=fractions)
    second = np.where(rng.random(n_cells) < 0.08, second, first)
    is_tagged = rng.random(n_cells) > untagged
    has_tag = (np.eye(n_tags)[first] + np.eye(n_tags)[second] > 0) & is_tagged[:, None]
    means = background * rng.lognormal(0, 0.7, n_tags) * rng.lognormal(0, 0.3, (n_cells, 1))
    counts = rng.poisson(means * fold_change**has_tag * rng.gamma(10, 0.1, has_tag.shape))
    return counts, np.select([~is_tagged, first != second], [NEGATIVE, DOUBLET], first)


@pytest.mark.parametrize("background", [3, 50])
@pytest.mark.parametrize(
    "fractions",
    [[0.5, 0.5], [0.85, 0.1, 0.05], [0.25] * 4 + [0] * 4, [1 / 12] * 12],
    ids=["two", "unequal", "unused", "twelve"],
)
def test_planted_hashtags_are_called(fractions, background):
    for seed in range(3):
        counts, expected = simulate_hashtags(seed, fractions, background)
        assert np.mean(call_hashtags(counts) == expected) > 0.95


@pytest.mark.parametrize("untagged", [0.2, 0.3, 0.45])
@pytest.mark.parametrize("tag_count", [2, 4, 12])
def test_many_untagged_cells_stay_negative(untagged, tag_count):
    counts, expected = simulate_hashtags(7, [1 / tag_count] * tag_count, 50, untagged=untagged)
    assert np.mean(call_hashtags(counts) == expected) > 0.95


@pytest.mark.parametrize("mean", [0, 0.3, 40])
def test_background_alone_assigns_no_cell(mean):
    assert set(call_hashtags(np.random.default_rng(0).poisson(mean, (500, 4)))) == {NEGATIVE}


def simulate_cite_seq():
    """Four types. CD3 is high in type 0, and three hashtags cut across the types."""
    rna, rng = simulate_common_types(0, 600, depth=1500), np.random.default_rng(0)
    tags, calls = simulate_hashtags(0, [1 / 3] * 3, 20, 30, n_cells=600)
    types = np.arange(600) % 4
    antibodies = rng.poisson(np.where((types == 0)[:, None], [200, 20, 20], 20))
    names = [f"Gene{index}" for index in range(800)]
    names += ["CD3_TotalSeqB", "CD19_TotalSeqB", "IgG1_TotalSeqB", "HTO1", "HTO2", "HTO3"]
    obs = pd.DataFrame({"type": types, "call": calls}, map(str, range(600)))
    counts = np.hstack([rna, antibodies, tags]).astype(np.float32)
    return anndata.AnnData(counts, obs, pd.DataFrame(index=names))


def test_hashtags_assign_samples_and_mark_doublets():
    data = simulate_cite_seq()
    analysis = moc_gui.open_data(data).with_params(qc=False)
    table = analysis.without_doublets().labels()
    expected = np.array(["HTO1", "HTO2", "HTO3", "doublet", "negative"])[data.obs["call"]]
    assert np.mean(table["hashtag"] == expected) > 0.98
    assert table["sample"].equals(table["hashtag"])
    assert set(table["qc"][table["hashtag"] == "doublet"]) == {"dropped by you"}
    assert set(analysis.with_params(sample_key="none").labels(["sample"])["sample"]) == {"all"}


def test_antibodies_are_centred_log_ratios_and_mark_types():
    analysis = moc_gui.open_data(data := simulate_cite_seq()).with_params(qc=False)
    logs = np.log1p(data.X[:, 800:803])
    levels = analysis.get_protein_levels()
    np.testing.assert_allclose(levels, logs - logs.mean(axis=1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(
        analysis.labels(["CD3 (protein)"])["CD3 (protein)"], levels["CD3 (protein)"]
    )
    top = analysis.markers("type", modality="protein").iloc[0]
    sides = (
        levels["CD3 (protein)"].astype(float)[mask]
        for mask in (data.obs["type"] == 0, data.obs["type"] > 0)
    )
    assert (top["group"], top["feature"]) == ("0", "CD3 (protein)")
    assert np.log(top["p"]) == pytest.approx(np.log(stats.mannwhitneyu(*sides).pvalue), rel=1e-3)


def test_cd3_protein_marks_real_t_cells(shared):
    analysis = moc_gui.open_data(shared / "data/formats/scarf/1K_pbmc_citeseq.h5")
    protein = analysis.labels(["CD3 (protein)"])["CD3 (protein)"].to_numpy()
    has_transcript = analysis.get_feature_values(["CD3E"])["CD3E"].to_numpy() > 0
    assert np.median(protein[has_transcript]) > np.median(protein[~has_transcript]) + 1
