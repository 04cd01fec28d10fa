"""Tests of the checks on rare groups, and of their persistence across κ and μ."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from moc_gui import InputError
from moc_gui.analysis.rare_checks import iter_check_tables
from moc_gui.cli import main
from moc_gui.data import Bicluster
from tests.methods.test_rare_groups import add_markers, simulate_common_types
from tests.support import make_analysis, make_dataset, make_step_context, write_h5ad_pair

GROUP_SIZES = {"own peaks": 30, "plain": 24, "dying": 20}


@pytest.fixture(scope="module")
def dataset():
    """Three rare groups within the first of four types. The types also differ in ATAC."""
    counts, rng = simulate_common_types(3, n_cells=1200, depth=600), np.random.default_rng(0)
    group_cells = np.split(np.arange(0, 1200, 4), np.cumsum(list(GROUP_SIZES.values())))
    for index, cells in enumerate(group_cells[:3]):
        add_markers(counts, cells, range(20 * index, 20 * index + 20), 3)
    counts[:, -1] = 15
    counts[group_cells[2], -1] = 200
    rates = rng.lognormal(-3, 1, (4, 2000))[np.arange(1200) % 4]
    rates[group_cells[0], :100] += 0.5
    data = make_dataset(counts, rng.poisson(rates))
    data.rna.features[-1] = "MT-CO1"
    return data


def test_rare_table_reports_cluster_atac_support_and_dying_cells(dataset):
    analysis = make_analysis(dataset, qc=False)
    table = analysis.rare_table().set_index("cells").loc[list(GROUP_SIZES.values())]
    assert table["atac"].tolist() == ["yes", "no", "no"]
    assert table["warning"].tolist() == ["", "", "dying?"]
    clusters = analysis.labels(["cluster", "bicluster"]).groupby("bicluster")["cluster"]
    assert table["cluster"].tolist() == [clusters.get_group(g).mode()[0] for g in table["group"]]


def test_rare_table_omits_atac_column_without_atac_signal(dataset):
    noise = make_dataset(atac=np.random.default_rng(0).poisson(0.05, (1200, 2000))).atac
    assert "atac" not in make_analysis(replace(dataset, atac=noise), qc=False).rare_table()


def test_doublet_group_is_flagged_and_rare_type_is_not():
    counts = simulate_common_types(4, n_cells=1200, depth=1500, depth_sigma=0.1)
    counts[100:180:4] += counts[201:281:4]
    add_markers(counts, range(0, 60, 4), range(20), 3)
    groups = [
        Bicluster(np.arange(*bounds, 4), (), 0, np.zeros(0)) for bounds in ((100, 180), (0, 60))
    ]
    *_, table = iter_check_tables(
        make_step_context(make_analysis(make_dataset(counts), qc=False)), groups
    )
    assert table["warning"].tolist() == ["doublets?", ""]


def test_log_transformed_values_give_same_rare_groups(dataset):
    counts = dataset.rna.counts[:].toarray()
    values = 1e4 * counts / counts.sum(axis=1, keepdims=True)
    logged = replace(make_dataset(values).rna, scale="logged")
    table = make_analysis(replace(make_dataset(counts), rna=logged), qc=False).rare_table()
    np.testing.assert_allclose(sorted(table["cells"]), sorted(GROUP_SIZES.values()), atol=1)
    assert "doublet_share" not in table


def test_rare_survival_matches_separate_runs(dataset):
    analysis = make_analysis(dataset, qc=False, mu=0.05)
    table, current_groups = analysis.rare_survival("mu"), analysis.rare()["biclusters"]
    assert {"0", "0.05", "auto"} < set(table)
    for value in table:
        varied_groups = analysis.with_params(mu=value).rare()["biclusters"]
        gene_counts = {group["name"]: len(group["genes"]) for group in varied_groups}
        assert table[value].tolist()[: len(current_groups)] == [
            gene_counts.get(g["name"], 0) for g in current_groups
        ]
    with pytest.raises(InputError, match="kappa or mu"):
        analysis.rare_survival("k")


def test_rare_command_writes_table_and_membership(dataset, tmp_path):
    arguments = "rare", write_h5ad_pair(tmp_path, dataset) / "rna.h5ad", "--no-qc"
    arguments += (f"--membership={tmp_path}/m.csv",)
    assert not main([*map(str, arguments), f"--out={tmp_path}/r.json", f"--table={tmp_path}/t.csv"])
    assert sorted(pd.read_csv(tmp_path / "t.csv")["cells"]) == sorted(GROUP_SIZES.values())
    sizes = pd.read_csv(tmp_path / "m.csv").groupby("bicluster")["barcode"].nunique()
    assert sorted(sizes) == sorted(GROUP_SIZES.values())
