"""The scCross objective and solver, against naive implementations and the authors' results."""

import json
import math
from itertools import combinations

import anndata
import numpy as np
import pytest

import moc_gui
from moc_gui import InputError
from moc_gui.analysis.rare import sccross
from moc_gui.analysis.rare.group_values import compute_bicluster_profile
from tests.support import (
    compute_f1,
    load_shared_tool,
    make_analysis,
    make_dataset,
    make_step_context,
)

EXACT_PROBLEM_PARAMS = {"qc": False, "rare_method": "sccross"}


def compute_naive_contribution(m, samples, inside, gene, kappa):
    omega = np.array(
        [
            m[inside & (samples == s), gene].sum()
            - kappa * m[~inside & (samples == s), gene].clip(0).sum()
            for s in np.unique(samples)
        ]
    )
    floored = omega.clip(0.1)
    return np.exp(np.log(floored).mean()) / floored.mean() * omega.sum()


def compute_naive_objective(counts, samples, cells, kappa, mu, max_gene_share=0.25):
    """Return the paper's objective with greedy gene selection, and the selected genes."""
    m, inside = np.log10(counts + 0.1), np.isin(np.arange(len(counts)), cells)
    candidates = []
    for gene, cell_count in enumerate(np.sum(counts > 0, axis=0)):
        if not 2 <= cell_count <= max_gene_share * len(counts):
            continue
        if (negatives := np.sum(m[inside, gene] < 0)) > math.ceil(mu * len(cells)):
            continue
        if (value := compute_naive_contribution(m, samples, inside, gene, kappa)) >= 0:
            candidates.append((negatives, -value, gene))
    total, total_negatives, genes = 0.0, 0, []
    for negatives, value, gene in sorted(candidates):
        if total_negatives + negatives > mu * len(cells) * (len(genes) + 1) + 1e-9:
            break
        total, total_negatives, genes = total - value, total_negatives + negatives, [*genes, gene]
    return total, genes


@pytest.mark.parametrize("seed", range(24))
def test_solver_matches_exhaustive_search_on_small_matrices(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 40, (9, 12)) * (rng.random((9, 12)) < 0.4) * rng.choice([1, 0.25])
    counts[:, 0] = 1
    samples = rng.integers(1 + seed % 3, size=9)
    kappa, mu = rng.choice([0, 0.1, 1]), rng.choice([0, 0.1, 0.3, 1])
    params = EXACT_PROBLEM_PARAMS | {
        "kappa": kappa,
        "mu": mu,
        "max_gene_share": 0.7,
        "n": 1,
    }
    biclusters = make_analysis(make_dataset(counts, samples=samples), **params).rare()["biclusters"]
    cell_sets = (cells for size in range(1, 10) for cells in combinations(range(9), size))
    expected = max(
        compute_naive_objective(counts, samples, cells, kappa, mu, 0.7)[0] for cells in cell_sets
    )
    assert (biclusters[0]["objective"] if biclusters else 0) == pytest.approx(expected, rel=1e-5)


def test_exact_problem_matches_naive_objective_and_genes(demo):
    context = make_step_context(demo.with_params(n=2, **EXACT_PROBLEM_PARAMS))
    groups, counts = (
        sccross.find_rare_groups(context),
        context.data.rna.counts[:].toarray().astype(float),
    )
    assert groups.mu == 0.1
    assert not np.intersect1d(*(group.cells for group in groups.biclusters)).size
    for group in groups.biclusters:
        expected_objective, expected_genes = compute_naive_objective(
            counts, context.cells.metadata["sample"].codes, group.cells, groups.kappa, groups.mu
        )
        assert group.objective == pytest.approx(expected_objective, rel=1e-5)
        assert set(group.genes) == set(context.data.rna.features[expected_genes])
        assert compute_bicluster_profile(context, group).genes["value"].sum() == pytest.approx(
            expected_objective, rel=1e-5
        )


@pytest.mark.parametrize("params", [{}, EXACT_PROBLEM_PARAMS], ids=["default", "exact"])
def test_search_grows_from_start_cells_and_respects_exclusions(demo, params):
    rare_cells = (
        demo.labels(["simulated_type"]).query("simulated_type == 'Rare two'")["barcode"].tolist()
    )
    analysis = demo.with_params(n=3, **params)
    (grown,) = analysis.with_rare_start(rare_cells[:4]).rare()["biclusters"]
    assert compute_f1(grown["cells"], rare_cells) > 0.9
    remaining = analysis.with_rare_excluded(rare_cells[:3]).rare()["biclusters"]
    assert remaining
    assert not {cell for group in remaining for cell in group["cells"]} & set(rare_cells[:3])


@pytest.mark.parametrize("params", [{}, EXACT_PROBLEM_PARAMS | {"exclude": "genes"}], ids=str)
def test_nested_groups_are_found(params):
    counts = np.random.default_rng(0).poisson(0.05, (800, 200))
    counts[:30, :10] += 20
    counts[:8, 10:16] += 20
    biclusters = make_analysis(make_dataset(counts), **{"qc": False} | params).rare()["biclusters"]
    assert {len(group["cells"]) for group in biclusters[:2]} == {30, 8}


@pytest.mark.parametrize(
    "overrides",
    [
        {"kappa": 0},
        {"mu": 0},
        {"mu": 1},
        {"per_million": True},
        {"across_samples": False},
        {"samples": 100},
        {"samples": "singleton"},
    ],
    ids=str,
)
def test_extreme_parameters_give_valid_results(small_dataset, overrides):
    overrides, n_cells = dict(overrides), len(small_dataset.cells)
    sample_spec = overrides.pop("samples", 1)
    samples = (
        np.arange(n_cells) == 400
        if sample_spec == "singleton"
        else np.arange(n_cells) % sample_spec
    )
    result = make_analysis(
        make_dataset(small_dataset.rna.counts, samples=samples), **overrides
    ).rare()
    assert result["ending"]
    for group in result["biclusters"]:
        # μ = 1 admits cells that express almost none of the genes.
        assert (-math.inf if overrides.get("mu") == 1 else 0) < group["objective"] < math.inf
        assert len(group["genes"]) >= 3
        assert 3 <= len(group["cells"]) <= 0.05 * n_cells


def test_no_candidate_genes_or_no_rna_raises_input_error():
    with pytest.raises(InputError, match="No gene is expressed"):
        make_analysis(make_dataset(np.ones((30, 10)))).rare()
    with pytest.raises(InputError, match="needs RNA"):
        make_analysis(make_dataset(atac=np.ones((30, 10)))).rare()


@pytest.mark.parametrize("name", ["baron_mouse", "kang_ctrl_stim"])
def test_objective_is_at_least_that_of_reference_solver(shared, name):
    reference = json.loads((shared / f"reference/sccross/{name}.json").read_text())
    analysis = moc_gui.open_data(shared / "data" / name).with_params(
        kappa=reference["kappa"], n=1, **EXACT_PROBLEM_PARAMS
    )
    excluded = []
    for baseline in reference["biclusters"]:
        actual = analysis.with_rare_excluded(excluded).rare()["biclusters"][0]
        assert actual["objective"] >= baseline["objective"]
        excluded += baseline["cells"]


@pytest.mark.parametrize("name", ["baron_mouse", "pairedtag_h3k4me3"])
def test_objectives_match_independent_checker(shared, name):
    adata = anndata.read_h5ad(shared / "data" / name / "rna.h5ad")
    result = moc_gui.open_data(shared / "data" / name).with_params(qc=False).rare()
    compute_objective, samples = (
        load_shared_tool("check_biclusters")["objective"],
        adata.obs["sample"].astype(str).to_numpy(),
    )
    assert result["biclusters"]
    for group in result["biclusters"] + result["common"]:
        expected = compute_objective(
            adata, samples, group["cells"], group["genes"], result["kappa"], result["mu"]
        )
        assert group["objective"] == pytest.approx(expected, rel=1e-4)
