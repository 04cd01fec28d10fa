"""Report sections: tables, each with the Methods sentences that describe it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from moc_gui.analysis import columns, interpretation, quality
from moc_gui.analysis.clusters.evidence import compute_cluster_evidence
from moc_gui.analysis.clusters.verdicts import VERDICT_DESCRIPTIONS
from moc_gui.analysis.interpretation import SIGNIFICANCE_LEVEL, Contrast
from moc_gui.analysis.rare import problem_setup, sccross
from moc_gui.analysis.report import citations
from moc_gui.analysis.report.citations import Bibliography
from moc_gui.analysis.report.text_formatting import FEATURE_NOUNS, format_count
from moc_gui.data import Labels, Modality
from moc_gui.engine.config import ANNOTATION, is_annotation
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.html_document import Block, TableBlock
from moc_gui.runtime.errors import NotApplicableError

_MAX_GROUPS = 300
TOP_FEATURE_COUNT = 10
FEATURE_HEADINGS = {
    "group": "Group",
    "feature": "Feature",
    "log2_fold_change": "log2 fold change",
    "share_in": "Share in",
    "share_out": "Share out",
    "p_adjusted": "Adjusted p",
}
type GroupColours = Mapping[str, int]


@dataclass(frozen=True)
class Section:
    """The content under one heading, and the sentences that it adds to the Methods section."""

    blocks: list[Block] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)


def build_groups_section(
    context: StepContext, grouping: str, colours: GroupColours, cite: Bibliography
) -> Section:
    """Build the tables of group sizes in `grouping`, with verdicts if it is a clustering."""
    labels = columns.get_labelling(context, grouping)
    if not 0 < len(labels.names) <= _MAX_GROUPS:
        return Section([f"“{grouping}” has {len(labels.names):,} groups, and is not listed."])
    labels = Labels(np.where(quality.get_kept_mask(context), labels.codes, -1), labels.names)
    sizes = labels.get_sizes()
    table = pd.DataFrame(
        {"Group": labels.names, "Cells": sizes, "%": np.round(100 * sizes / max(1, sizes.sum()), 1)}
    )
    if grouping != ANNOTATION and (annotation := context.config.annotation):
        table["Named"] = labels.find_majority_labels(annotation)
    section = Section(
        [TableBlock(f"The analysed cells in each group of “{grouping}”", table, colours)]
    )
    if n_unlabelled := int(quality.get_kept_mask(context).sum() - sizes.sum()):
        section.blocks.append(
            f"The percentages exclude {format_count(n_unlabelled, 'cell')} in no group."
        )
    if is_annotation(grouping):
        section.methods.append(
            "The groups' names were given or accepted by the analyst. Where moc-gui suggested one, "
            "it used the analyst's markers or its own model-compiled list."
        )
    elif grouping in columns.get_supplied_columns(context):
        section.methods.append(f"The groups are those of the column “{grouping}”, as it was given.")
    elif columns.is_clustering(grouping):
        _add_verdicts(context, grouping, table, section, cite)
    if len((samples := quality.get_ordered_samples(context)).names) > 1:
        counts = pd.DataFrame(labels.compute_crosstab(samples), labels.names, samples.names)
        by_sample = counts.reset_index(names="Group", allow_duplicates=True)
        section.blocks.append(TableBlock("Cells by sample", by_sample, colours, collapsed=True))
    return section


def _add_verdicts(
    context: StepContext, grouping: str, table: pd.DataFrame, section: Section, cite: Bibliography
) -> None:
    """Add the cluster evidence to `table`, and its legend and method to `section`."""
    evidence = compute_cluster_evidence(context, columns.get_labelling(context, grouping))
    evidence_table = evidence.table
    table["Verdict"], table["Nearest"] = evidence_table["verdict"], evidence_table["nearest"]
    table["Separation (d′)"] = evidence_table["separation"]
    legend = (
        f"{verdict}: {description}"
        for verdict, description in VERDICT_DESCRIPTIONS.items()
        if verdict in set(evidence_table["verdict"])
    )
    section.blocks.append("\n".join(legend))
    doublet_clause = (
        f", and doublets were scored after Scrublet {cite(citations.SCRUBLET)}"
        if "doublet_share" in evidence_table
        else ""
    )
    section.methods.append(
        f"Each cluster was assessed by its separation from the nearest other{doublet_clause}."
    )


def build_markers_section(
    context: StepContext, grouping: str, colours: GroupColours, cite: Bibliography
) -> Section:
    """Build the tables of each group's top markers in the first modality."""
    contrast, modality = (
        Contrast(columns.get_labelling(context, grouping)),
        context.data.modalities[0],
    )
    if not 1 < len(contrast.groups.names) <= _MAX_GROUPS:
        return Section()
    try:
        table = interpretation.find_group_markers(context, modality, contrast)
    except NotApplicableError:
        return Section()
    top_markers = {
        group: interpretation.select_top_markers(table, group, TOP_FEATURE_COUNT)
        for group in contrast.groups.names
    }
    summary_rows = [
        (group, ", ".join(markers["feature"]) or "none") for group, markers in top_markers.items()
    ]
    detail_table = pd.concat(top_markers.values())[list(FEATURE_HEADINGS)].rename(
        columns=FEATURE_HEADINGS
    )
    test_notes = {
        group: interpretation.describe_marker_test(context, contrast, group, modality)
        for group in top_markers
    }
    blocks: list[Block] = [
        TableBlock(
            f"The top {FEATURE_NOUNS[modality]} that are higher in each group, "
            "by fold change and share",
            pd.DataFrame(summary_rows, columns=["Group", FEATURE_NOUNS[modality].capitalize()]),
            colours,
        ),
        TableBlock("Their fold changes and tests", detail_table, colours, collapsed=True),
        *interpretation.format_group_notes(test_notes),
    ]
    if grouping not in columns.get_supplied_columns(context) or is_annotation(grouping):
        blocks.append(
            "Groups that were found in these data make p-values look better than they are. "
            "Use them to rank, not to prove."
        )
    return Section(blocks, list(_describe_marker_tests(context, modality, contrast, cite)))


def _describe_marker_tests(
    context: StepContext, modality: Modality, contrast: Contrast, cite: Bibliography
) -> Iterator[str]:
    replicates_by_group = interpretation.find_sample_replicates(context, contrast)
    are_tested = [
        not interpretation.get_untestable_reason(context, modality, replicates)
        for replicates in replicates_by_group.values()
    ]
    if sum(are_tested) < len(contrast.groups.names):
        yield (
            f"Marker {FEATURE_NOUNS[modality]} were found by a two-sided Wilcoxon rank-sum test of "
            "each group against all other cells, on log-normalised values, and are listed at a "
            f"Bonferroni-adjusted p below {SIGNIFICANCE_LEVEL:g}."
        )
    if any(are_tested):
        yield (
            "Groups that consist of whole samples were tested for markers on counts summed by "
            f"sample, with a quasi-likelihood F-test {cite(citations.QUASI_LIKELIHOOD)} and "
            "Benjamini-Hochberg adjustment."
        )
    if not all(are_tested):
        yield "For groups that are samples without replicates or counts, markers were only ranked."


def build_rare_groups_section(context: StepContext, cite: Bibliography) -> Section:
    """Build the table of rare groups, or an empty section if no search has been run."""
    if "rna" not in context.data.modalities or sccross.find_rare_groups.peek(context) is None:
        return Section()
    params, rare_groups = context.params, sccross.get_rare_groups(context)
    rows = [
        (
            bicluster.name,
            len(bicluster.cells),
            len(bicluster.genes),
            ", ".join(bicluster.genes[:TOP_FEATURE_COUNT]),
        )
        for bicluster in rare_groups.biclusters
    ]
    table = pd.DataFrame(rows, columns=["Group", "Cells", "Genes", "Top genes"])
    mu = f"μ = {params.mu:g}" if params.mu is not None else f"μ up to {rare_groups.mu:.2g}"
    scoring = (
        f"the scCross objective {cite(citations.SCCROSS)}, "
        f"with κ = {rare_groups.kappa:.3g} and {mu}"
    )
    scoring += ", treating all cells as one sample" * (not params.across_samples)
    scoring += ", on counts per million" * params.per_million
    method = (
        f"Rare groups were found by maximising {scoring}."
        if problem_setup.is_exact_problem(context)
        else f"Rare groups of up to {100 * params.max_share:g}% of the cells were found as "
        "nodes of the cluster tree, or sets grown from single genes, whose markers exceed chance. "
        f"Their cells and genes were bounded by the constraints of {scoring}."
    )
    methods = [method]
    if context.config.rare_start:
        methods.append("The search started from cells that the analyst selected.")
    if edited := [group.name for group in rare_groups.biclusters if group.is_edited]:
        methods.append(f"The analyst added or removed cells of {', '.join(edited)}.")
    if excluded := context.config.rare_excluded:
        methods.append(f"The analyst kept {len(excluded):,} cells out of it.")
    return Section(
        [TableBlock("Rare groups, best first", table) if rows else "None was found."], methods
    )
