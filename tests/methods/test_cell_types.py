"""Cell-type suggestions, module scores and dot-plot statistics."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from moc_gui.cli import main
from moc_gui.data import Labels
from moc_gui.io.references.builtin_cell_types import load_builtin_cell_types
from tests import accuracy_scores
from tests.support import make_analysis, make_dataset, simulate_null_counts, write_h5ad_pair

HEPATOCYTE_MARKERS, T_CELL_MARKERS = "Alb Apoa2 Apoc3 Fgb Cyp2e1 Trf", "Cd3d Cd3e Cd3g Cd2 Trac Lck"
KUPFFER_MARKERS = (
    "Lyz2 Tyrobp Fcer1g Aif1 Csf1r Ctss Apoe C1qa C1qb C1qc Cd68 Clec4f Vsig4 Marco Cd5l"
)


def simulate_tissue(*programmes, format_symbol=str):
    """Simulate 60 cells per programme, with all other built-in markers at low expression."""
    genes = sorted(
        {
            marker[-1].capitalize()
            for cell_type in load_builtin_cell_types()
            for marker in cell_type.markers
        }
    )
    group = np.repeat(np.arange(len(programmes)), 60)
    means = np.array(
        [np.where(np.isin(genes, programme.split()), 4, 0.02) for programme in programmes]
    )
    counts = np.random.default_rng(0).poisson(np.c_[means, np.full(len(means), 2000)][group])
    dataset = make_dataset(counts)
    return replace(
        dataset,
        rna=replace(dataset.rna, features=np.array([*map(format_symbol, genes), "Actb"], object)),
        cells=replace(dataset.cells, metadata={"group": Labels.from_strings(group.astype(str))}),
    )


def suggest_types(dataset):
    return make_analysis(dataset, qc=False).cell_types(groups="group")["cell_type"].tolist()


def test_builtin_types_form_tree_with_upper_case_symbols():
    names = {cell_type.name for cell_type in load_builtin_cell_types()}
    for cell_type in load_builtin_cell_types():
        assert cell_type.parent in {"", *names}
        assert len(cell_type.markers) >= 4
        assert all(
            name == name.upper()
            for marker in cell_type.markers + cell_type.negative_markers
            for name in marker
        )
        assert (cell_type.tissue or not cell_type.is_tissue_restricted) and (
            cell_type.parent or not cell_type.is_state
        )


def test_tissue_restricted_type_is_called_only_in_its_tissue():
    assert suggest_types(simulate_tissue(T_CELL_MARKERS, KUPFFER_MARKERS)) == [
        "T cell",
        "Macrophage",
    ]
    liver = simulate_tissue(
        HEPATOCYTE_MARKERS, KUPFFER_MARKERS, format_symbol=lambda gene: f"{gene}_ENSMUSG00000000001"
    )
    assert suggest_types(liver) == ["Hepatocyte", "Kupffer cell (macrophage)"]


def test_mixed_and_markerless_groups_get_no_type():
    b_cell_markers = "Cd79a Cd79b Ms4a1 Cd19 Bank1 Pax5"
    assert suggest_types(
        simulate_tissue(f"{T_CELL_MARKERS} {b_cell_markers}", "", HEPATOCYTE_MARKERS)
    ) == ["", "", "Hepatocyte"]


def test_suggestions_are_exported_and_keep_existing_annotation(tmp_path):
    dataset, output_path = (
        simulate_tissue(T_CELL_MARKERS, HEPATOCYTE_MARKERS, ""),
        tmp_path / "types.csv",
    )
    assert (
        main(
            [
                "annotate",
                str(write_h5ad_pair(tmp_path, dataset) / "rna.h5ad"),
                "--groups=group",
                f"--out={output_path}",
            ]
        )
        == 0
    )
    table = pd.read_csv(output_path, keep_default_na=False)
    assert table["cell_type"].tolist() == ["T cell", "Hepatocyte", ""]
    assert set(table["genes"][0].split()) == set(T_CELL_MARKERS.split())
    annotated = (
        make_analysis(dataset).with_annotation("mine", ["cell0"]).with_cell_types(groups="group")
    )
    assert annotated.project.config.annotation.to_strings()[[0, 1, 179]].tolist() == [
        "mine",
        "T cell",
        "",
    ]


def test_suggestions_match_published_types_and_skip_shuffled_groups(shared):
    verdicts, null_count = [], 0
    for name in accuracy_scores.EXPECTED_TYPE_PATTERNS:
        context, types = accuracy_scores.load_published_types(name)
        verdicts += accuracy_scores.grade_type_suggestions(name, context, types)["verdict"].tolist()
        null_count += accuracy_scores.count_null_suggestions(context, types)
    assert verdicts.count("right") >= 0.8 * len(verdicts)
    assert verdicts.count("wrong") <= 0.1 * len(verdicts)
    assert null_count <= 0.02 * len(verdicts)


def test_module_score_and_dot_plot_match_formulas():
    counts = simulate_null_counts(90, 240) + np.eye(90, 240, dtype=int)
    analysis = make_analysis(make_dataset(counts, samples=np.arange(90) % 2), qc=False)
    log_counts = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    bins = (pd.Series(counts.sum(axis=0)).rank(method="first").to_numpy(int) - 1) // 10
    controls = [
        log_counts[:, (bins == bins[gene]) & ~np.isin(range(240), [3, 7])].mean(axis=1)
        for gene in (3, 7)
    ]
    expected = log_counts[:, [3, 7]].mean(axis=1) - np.mean(controls, axis=0)
    np.testing.assert_allclose(analysis.score(["GENE3", "gene7", "absent"]), expected, atol=1e-5)
    filtered = analysis.with_params(qc=True, rna_min_counts=int(np.median(counts.sum(axis=1))))
    kept = (counts.sum(axis=1) >= filtered.params.rna_min_counts) & (np.arange(90) % 2 == 0)
    row = filtered.expression("gene7, gene3", "sample").iloc[0]
    assert (row["feature"], row["group"]) == ("gene7", "s0")
    assert (row["share"], row["mean"]) == pytest.approx(
        ((log_counts[kept, 7] > 0).mean(), log_counts[kept, 7].mean())
    )
