"""Tests of marker selection and of feature name parsing."""

from dataclasses import replace

import numpy as np
import pytest

from moc_gui import InputError
from moc_gui.analysis import gene_names, interpretation
from moc_gui.analysis.report import sections
from moc_gui.analysis.report.citations import Bibliography
from moc_gui.data import Labels
from tests.support import make_analysis, make_dataset, make_step_context, simulate_null_counts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('c("CD3E", "MS4A1")', ("CD3E", "MS4A1")),
        ("(CD3E; MS4A1)", ("CD3E", "MS4A1")),
        ("['l(2)gl', 'su(Hw)', 'c(3)G']", ("l(2)gl", "su(Hw)", "c(3)G")),
    ],
)
def test_feature_names_are_parsed_from_pasted_text(text, expected):
    assert gene_names.parse_feature_names(text) == expected


def test_top_markers_rank_hormone_first_despite_ambient_counts():
    rng, in_group = np.random.default_rng(0), np.arange(200) < 100
    counts = rng.poisson(3, (200, 300))
    counts[:, 0], counts[:, 1] = (
        rng.poisson(np.where(in_group, 300, 5)),
        rng.poisson(1.0 * in_group),
    )
    contrast = interpretation.Contrast(Labels.from_strings(np.where(in_group, "beta", "")))
    context = make_step_context(make_analysis(make_dataset(counts)))
    assert interpretation.get_top_marker_indices(context, "rna", contrast, 2) == (0, 1)


def test_report_omits_pseudobulk_test_for_log_transformed_values():
    counts, samples = simulate_null_counts(200) + 1, np.arange(200) % 4
    counts[samples < 2, :20] *= 5
    data = make_dataset(counts, samples=samples)
    data.cells.metadata["arm"] = Labels.from_strings(np.where(samples < 2, "a", "b"))
    for scale in ("counts", "logged"):
        context = make_step_context(
            make_analysis(replace(data, rna=replace(data.rna, scale=scale)))
        )
        methods = " ".join(
            sections.build_markers_section(context, "arm", {}, Bibliography()).methods
        )
        assert ("F-test" in methods) == (scale == "counts")


def test_motifs_of_unknown_group_raises_input_error(small_dataset):
    with pytest.raises(InputError, match="no group “typo”"):
        make_analysis(small_dataset).motifs("typo", "genome.fa", groups="sample")
