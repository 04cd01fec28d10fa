"""Comparisons that adjust for covariates."""

import anndata
import numpy as np
import pandas as pd
import pytest

import moc_gui
from moc_gui import InputError
from moc_gui.methods.differential.block_design import BlockDesign


def simulate_batches(seed=0, batches=(1,) * 9 + (2, 1) + (2,) * 9):
    """Ten samples a condition. It changes genes 0 to 19, and the batch genes 20 to 119."""
    rng, samples = np.random.default_rng(seed), np.arange(20).repeat(40)
    is_treated, batches = np.arange(20) >= 10, np.array(batches)
    rates = rng.lognormal(0, 0.7, 800) * rng.lognormal(0, 0.1, (20, 800))
    rates[is_treated, :20] *= 3
    rates[batches == 2, 20:120] *= 4
    obs = pd.DataFrame(
        {
            "sample": [f"s{sample}" for sample in samples],
            "condition": np.where(is_treated, "treated", "control")[samples],
            "batch": batches[samples],
            "age": rng.permutation(20)[samples] + 30,
            "type": "T",
        },
        map(str, range(len(samples))),
    )
    var = pd.DataFrame(index=[f"Gene{index}" for index in range(800)])
    return anndata.AnnData(rng.poisson(rates[samples]).astype(np.float32), obs, var)


def test_least_squares_match_dense_design_matrix():
    rng = np.random.default_rng(0)
    is_tested, blocks, columns = np.arange(12) % 2 == 1, np.arange(12) // 4, rng.random((2, 12))
    redundant = columns.sum(axis=0) + blocks
    design = BlockDesign(is_tested, blocks).with_covariates([*columns, redundant])
    values, weights = rng.random((2, 5, 12))
    matrix = np.column_stack([np.eye(3)[blocks], *columns, is_tested])
    assert design.residual_df == 6
    for row, actual in enumerate(zip(*design.fit_least_squares(values, weights), strict=True)):
        covariance = np.linalg.inv(matrix.T * weights[row] @ matrix)
        coefficients = covariance @ matrix.T @ (weights[row] * values[row])
        expected = matrix @ coefficients, coefficients[-1], 1 / covariance[-1, -1]
        np.testing.assert_allclose(np.hstack(actual), np.hstack(expected))


@pytest.mark.parametrize("seed", range(3))
def test_batch_covariate_removes_false_genes_and_keeps_planted_ones(seed):
    data, planted = simulate_batches(seed), set(range(20))

    def find_genes(data, **options):
        table = moc_gui.open_data(data).compare("type", "condition", **options)
        return {int(name[4:]) for name in table.query("p_adjusted < 0.05")["feature"]}

    assert len(find_genes(data[:, 20:].copy())) > 20
    for covariates in ("batch", ["batch", "age"]):
        assert not find_genes(data[:, 20:].copy(), covariates=covariates)
        assert len(planted & find_genes(data, covariates=covariates)) >= 19


def test_confounded_design_is_refused_with_its_cause():
    analysis = moc_gui.open_data(simulate_batches(batches=[1] * 10 + [2] * 10))
    for compare in (analysis.compare, analysis.abundance):
        with pytest.raises(InputError, match="confounded with “batch”"):
            compare("type", "condition", covariates=["batch"])


def test_group_whose_samples_are_confounded_is_not_tested():
    data = simulate_batches()
    data.obs.loc[data.obs["sample"].isin(["s9", "s10"]), "type"] = "B"
    data.obs["parity"] = np.arange(len(data)) % 2
    with pytest.raises(InputError, match="differs between the cells of one sample"):
        moc_gui.open_data(data).compare("type", "condition", covariates="parity")
    table = moc_gui.open_data(data).with_params(covariates="batch").compare("type", "condition")
    assert table["p"].isna().all()
    assert any("cannot separate the condition" in note for note in table.attrs["notes"])
