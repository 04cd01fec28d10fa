"""Tests that the report describes the analysis accurately and escapes user text."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from moc_gui.analysis import embeddings, quality
from moc_gui.analysis.clusters import edits
from moc_gui.analysis.conditions.design import Design
from moc_gui.analysis.loading import open_source
from moc_gui.analysis.report.conditions import ComparisonRequest
from moc_gui.analysis.report.report import Report, write_report
from moc_gui.data import Labels, Source
from moc_gui.engine.config import AnalysisConfig


class ReportPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text("utf-8"))
        self.methods = next(text for text in self.texts if "analysed with moc-gui" in text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def workspace(small_directory):
    return open_source(Source((small_directory,)))


def render_report(workspace, config, directory, **report_fields):
    write_report(
        Report(**{"title": "t"} | report_fields),
        workspace.create_context(config),
        directory / "r.html",
    )
    return ReportPage(directory / "r.html")


def test_methods_reflect_parameters_and_citations_match_references(workspace, tmp_path):
    default_page = render_report(workspace, AnalysisConfig(), tmp_path)
    assert "merged into a tree" in default_page.methods
    assert (
        f"left {quality.get_kept_mask(workspace.create_context(AnalysisConfig())).sum()} cells"
        in default_page.methods
    )
    assert not re.search("UMAP|scCross|analyst|was split", default_page.methods)

    changed_config = AnalysisConfig().with_params(
        method="scmoc", k=33, rna_resolution=0.6, imputation="cluster", rna_min_counts=321,
        max_mito=12.5, n_genes=77, umap_min_dist=0.15, harmony=True, atac_states=False,
    )  # fmt: skip
    changed_config = edits.with_dropped_cells(changed_config, np.arange(900) < 5)
    page = render_report(workspace, changed_config, tmp_path, embeddings=[embeddings.RNA])
    for phrase in (
        "its 33 nearest neighbours in RNA within its RNA cluster",
        "resolution 0.6 (RNA) and 0.8 (ATAC)",
        "fewer than 321 RNA counts",
        "log RNA counts over 5 scaled median absolute deviations above their",
        "over 12.5% mitochondrial",
        "the 77 most variable genes",
        "minimum distance of 0.15",
        "Harmony",
        "The analyst removed a further",
    ):
        assert phrase in page.methods
    assert not re.search("Potts|measured ATAC alone", page.methods)
    for report_page in (default_page, page):
        cited = set(re.findall(r"\((\w+ et al\.) (\d{4})\)", report_page.methods))
        assert cited == set(
            re.findall(r"^(\w+ et al\.) \((\d{4})\)", "\n".join(report_page.texts), re.M)
        )

    no_qc_page = render_report(
        workspace, AnalysisConfig().with_params(qc=False), tmp_path, grouping="sample"
    )
    assert not re.search("mitochondrial|deviations", no_qc_page.methods)
    assert "markers were only ranked" in no_qc_page.methods


@pytest.mark.parametrize("n_samples", [2, 6])
def test_methods_mention_condition_tests_only_with_replicates(workspace, tmp_path, n_samples):
    samples = Labels.from_strings([f"s{cell % n_samples}" for cell in range(900)])
    config = AnalysisConfig().with_columns({"s": samples}).with_params(sample_key="s")
    groups = workspace.cells.metadata["simulated_type"]
    design = Design.from_labels(groups, Labels(samples.codes % 2, ("a", "b")))
    page = render_report(
        workspace,
        config,
        tmp_path,
        grouping="simulated_type",
        comparison=ComparisonRequest("rna", design),
    )
    assert "“b” against “a”" in page.methods
    assert ("F-test" in page.methods) == ("Phipson" in page.methods) == (n_samples > 2)


def test_report_escapes_user_text_and_omits_paths(workspace, small_directory, tmp_path):
    texts = "<script>alert(1)</script>", '</title><iframe src="x"> &amp; γ', "<b>B</b>"
    groups = Labels(np.arange(900, dtype=np.int32) % 2, texts[:2])
    config = replace(AnalysisConfig(), columns=((texts[2], groups),)).with_params(
        sample_key=texts[2]
    )
    page = render_report(
        workspace,
        config,
        tmp_path,
        title=texts[1],
        notes=texts[0],
        grouping=texts[2],
        colours={texts[0]: 0x123456},
    )
    assert set(texts) <= set(page.texts)
    assert not page.tags & {"script", "iframe", "b", "link"}
    assert all(link.startswith(("#", "https://doi.org/")) for link in page.links)
    assert str(small_directory) not in (tmp_path / "r.html").read_text("utf-8")
