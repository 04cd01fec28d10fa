"""Comparisons between conditions: numerical methods, choice of replicates, and real data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from moc_gui import InputError
from moc_gui.cli import main
from moc_gui.data import Cells, Labels
from moc_gui.io.references.sample_sheets import join_sample_sheet
from moc_gui.methods.differential import library_sizes, negative_binomial
from moc_gui.methods.differential.abundance import compare_proportions
from moc_gui.methods.differential.block_design import BlockDesign
from moc_gui.methods.differential.moderation import moderate_variances
from moc_gui.methods.differential.pseudobulk import compare_pseudobulk
from tests import accuracy_scores
from tests.support import make_analysis, make_dataset, make_names, write_h5ad_pair

PAIRED = BlockDesign(np.arange(8) % 2 == 1, np.arange(8) // 2)
UNPAIRED = BlockDesign(PAIRED.is_tested, np.zeros(8, int))


def sample_negative_binomial(rng, means, dispersion=0.1):
    return rng.poisson(means * rng.gamma(1 / dispersion, dispersion, means.shape)).astype(float)


def simulate_study(n_samples=8, cells_per_sample=60, with_atac=False):
    """Simulate variable samples. In odd ones, the first 10 features of type `a` are up 8-fold."""
    rng, sample = np.random.default_rng(0), np.repeat(np.arange(n_samples), cells_per_sample)
    is_a = np.arange(len(sample)) % 2 == 0
    means = (rng.lognormal(0.5, 0.5, 200) * rng.lognormal(0, 0.3, (n_samples, 200)))[sample]
    means[is_a & (sample % 2 == 1), :10] *= 8
    dataset = make_dataset(rng.poisson(means), rng.poisson(means) if with_atac else None, sample)
    columns = {
        "type": np.where(is_a, "a", "b"),
        "condition": np.where(sample % 2, "stim", "ctrl"),
        "donor": [f"d{index // 2}" for index in sample],
        "arm": np.where(sample < n_samples / 2, "x", "y"),
    }
    metadata = {
        **dataset.cells.metadata,
        **{name: Labels.from_strings(column) for name, column in columns.items()},
    }
    return replace(dataset, cells=replace(dataset.cells, metadata=metadata))


def get_significant_pairs(table, level=0.01):
    return set(table[table["p_adjusted"] < level][["group", "feature"]].itertuples(False, None))


EXPECTED_PAIRS = {("a", f"gene{number}") for number in range(10)}


@pytest.mark.parametrize("design", [PAIRED, UNPAIRED])
def test_glm_fit_maximises_likelihood(design):
    rng = np.random.default_rng(1)
    sizes = rng.lognormal(0, 1, 8)
    pseudobulk = sample_negative_binomial(rng, rng.lognormal(3, 1, (4, 1)) * sizes, 0.5)
    pseudobulk[0, design.is_tested] = 0
    design_matrix = np.column_stack([design.block_indicators, design.is_tested])
    fitted = negative_binomial.fit_glm(pseudobulk, sizes, np.full(4, 0.3), design)
    for counts, deviance in zip(pseudobulk, fitted.deviance, strict=True):

        def compute_loss(means, counts=counts):
            return -2 * stats.nbinom.logpmf(counts, 1 / 0.3, 1 / (1 + 0.3 * means)).sum()

        optimum = optimize.minimize(
            lambda coefficients: compute_loss(sizes * np.exp(design_matrix @ coefficients)),
            np.ones(len(design_matrix.T)),
        )
        assert deviance == pytest.approx(optimum.fun - compute_loss(counts), abs=1e-3)


def test_moderation_recovers_prior():
    rng = np.random.default_rng(0)
    variances = 2 * 10 / rng.chisquare(10, 20_000) * rng.chisquare(4, 20_000) / 4
    posterior, df = moderate_variances(variances, np.full(20_000, 4))
    assert df[0] == pytest.approx(14, rel=0.1)
    np.testing.assert_allclose(posterior, (10 * 2 + 4 * variances) / 14, rtol=0.1)


def test_moderation_caps_prior_df_for_equal_variances():
    assert moderate_variances(np.ones(5000), np.ones(5000))[1].max() <= 31


def test_tmm_is_robust_to_few_upregulated_genes():
    counts = np.random.default_rng(0).poisson(200, (500, 2)).astype(float)
    counts[:25, 1] *= 20
    assert np.divide(*library_sizes.compute_tmm_library_sizes(counts)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("design", [PAIRED, UNPAIRED])
@pytest.mark.parametrize("log_mean", [2, 5])
def test_pseudobulk_p_values_are_uniform_under_null(design, log_mean):
    rng = np.random.default_rng(log_mean)
    p = compare_pseudobulk(
        sample_negative_binomial(
            rng, rng.lognormal(log_mean, 1, (2500, 1)) * rng.lognormal(0, 0.4, 8)
        ),
        design,
    )["p"]
    assert 0.03 < (p < 0.05).mean() < 0.07
    assert p.min() > 1e-5


def test_abundance_test_accounts_for_between_sample_variance():
    rng = np.random.default_rng(0)

    def simulate_p_values(fold_change):
        weights = rng.lognormal(0, 0.25, (10, 8))
        weights[0, UNPAIRED.is_tested] *= fold_change
        cell_counts = np.array(
            [rng.multinomial(3000, column / column.sum()) for column in weights.T]
        ).T
        return compare_proportions(cell_counts, cell_counts.sum(axis=0), UNPAIRED)

    assert 0.02 < np.mean([simulate_p_values(1) < 0.05 for _ in range(60)]) < 0.08
    assert simulate_p_values(4)[0] < 0.001


def test_compare_finds_exactly_the_simulated_genes_and_peaks():
    analysis = make_analysis(simulate_study(with_atac=True))
    table = analysis.compare("type", "condition")
    assert get_significant_pairs(table) == EXPECTED_PAIRS
    assert table["log2_fold_change"][:10].mean() == pytest.approx(3, abs=0.3)
    reversed_table = analysis.compare("type", "condition", reference="stim", paired_by="donor")
    assert get_significant_pairs(reversed_table, 0.002) == EXPECTED_PAIRS
    assert (reversed_table["log2_fold_change"][:10] < -2).all()
    peaks = analysis.compare("type", "condition", modality="atac")
    assert get_significant_pairs(peaks) == {("a", f"peak{number}") for number in range(10)}


def test_samples_with_both_conditions_are_paired_automatically():
    analysis = make_analysis(simulate_study())
    by_donor = analysis.with_params(sample_key="donor").compare("type", "condition")
    assert by_donor.equals(analysis.compare("type", "condition", paired_by="donor"))


def test_markers_of_sample_level_groups_use_samples_as_replicates():
    analysis = make_analysis(simulate_study())
    assert not get_significant_pairs(table := analysis.markers("arm"))
    assert "2 against 2 samples" in table.attrs["notes"][0]
    assert analysis.markers("sample")["p"].isna().all()
    assert not analysis.markers("type").attrs["notes"]
    only_b = analysis.with_cells([f"cell{number}" for number in range(1, 480, 2)])
    assert get_significant_pairs(analysis.markers("condition")) and not get_significant_pairs(
        only_b.markers("condition")
    )


def test_compare_without_replicates_ranks_features_without_p_values():
    analysis = make_analysis(simulate_study(n_samples=2))
    table = analysis.compare("type", "condition")
    assert set(table[["group", "feature"]][:15].itertuples(False, None)) > EXPECTED_PAIRS
    assert table[["p", "p_adjusted"]].isna().all(axis=None)
    assert "without p-values" in table.attrs["notes"][1]
    assert analysis.abundance("type", "condition")["p"].isna().all()


def test_log_transformed_values_are_not_aggregated_as_counts():
    dataset = simulate_study()
    analysis = make_analysis(replace(dataset, rna=replace(dataset.rna, scale="logged")))
    assert analysis.markers("condition")["p"].isna().all()
    with pytest.raises(InputError, match="logged"):
        analysis.compare("type", "condition")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"condition": "donor"}, "4 conditions"),
        ({"condition": "condition", "tested": "Stim"}, "no condition “Stim”"),
        ({"condition": "arm", "paired_by": "donor"}, "Nothing is paired"),
    ],
)
def test_invalid_design_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        make_analysis(simulate_study()).compare("type", **arguments)


@pytest.mark.parametrize(
    "content",
    [
        "sample,condition\n01,ctrl\n02,stim\n",
        "Study 7;\n\nSample ID;condition\n2;stim\n1;ctrl\n9;other\n",
        ",condition,sample\n1,stim,02\n2,ctrl,01\n3,NA,03\n",
        "condition\n01\tctrl\n02\tstim\n",
    ],
)
def test_sample_sheet_joins_in_common_formats(tmp_path, content):
    (sheet := tmp_path / "sheet.csv").write_text(content)
    samples = Labels.from_strings(["02", "01", "03", "02"])
    joined = join_sample_sheet(sheet, samples, Cells(*[make_names("cell", 4)] * 2))
    assert joined.columns["condition"].to_strings().tolist() == ["stim", "ctrl", "", "stim"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sample,condition\na,ctrl\na,stim\n", "twice"),
        ("sample,condition\nx,ctrl\n", "none of the samples"),
        ("a,ctrl\nb,stim\n", "first row"),
    ],
)
def test_invalid_sample_sheet_raises_input_error(tmp_path, content, message):
    (sheet := tmp_path / "sheet.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        join_sample_sheet(
            sheet, Labels.from_strings(["a", "b"]), Cells(*[make_names("cell", 2)] * 2)
        )


def test_compare_command_joins_sample_sheet_and_writes_both_tables(tmp_path):
    (data_directory := tmp_path / "data").mkdir()
    sheet, genes_path, abundance_path = (
        tmp_path / f"{name}.csv" for name in ("sheet", "genes", "abundance")
    )
    sheet.write_text("sample,drug\n" + "".join(f"s{n},{'ab'[n % 2]}\n" for n in range(8)))
    arguments = (
        f"--groups type --condition drug --samples {sheet} "
        f"--abundance {abundance_path} --out {genes_path}"
    )
    assert (
        main(
            ["compare", str(write_h5ad_pair(data_directory, simulate_study())), *arguments.split()]
        )
        == 0
    )
    assert get_significant_pairs(pd.read_csv(genes_path)) == EXPECTED_PAIRS
    assert pd.read_csv(abundance_path).iloc[0].tolist() == ["a", 0.5, 0.5, 1, 1]


@pytest.mark.parametrize("name", ["kang_2x2", "kang_3x2"])
def test_stimulation_results_agree_with_edger(shared, name):
    scores = accuracy_scores.compare_with_edger(name)
    assert (scores["r"] >= 0.95).all()
    assert (scores["shared"] >= 0.8 * scores["edger"]).all()
    assert scores["only_ours"].sum() < 0.15 * scores["edger"].sum()


def test_arbitrary_donor_splits_give_almost_no_discoveries(shared):
    discovery_counts, _ = accuracy_scores.count_null_discoveries(
        *accuracy_scores.load_published_types("kang_8donors"), stride=7
    )
    assert discovery_counts.median().max() <= 1
