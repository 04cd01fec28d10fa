"""The report section that compares two conditions."""

from dataclasses import dataclass

from moc_gui.analysis.conditions import comparison
from moc_gui.analysis.conditions.design import Design
from moc_gui.analysis.interpretation import SIGNIFICANCE_LEVEL
from moc_gui.analysis.replicates import MIN_REPLICATE_CELLS, find_replicate_column
from moc_gui.analysis.report import citations
from moc_gui.analysis.report.citations import Bibliography
from moc_gui.analysis.report.sections import (
    FEATURE_HEADINGS,
    TOP_FEATURE_COUNT,
    GroupColours,
    Section,
)
from moc_gui.analysis.report.text_formatting import FEATURE_NOUNS
from moc_gui.data import Modality
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.html_document import TableBlock


@dataclass(frozen=True)
class ComparisonRequest:
    modality: Modality
    design: Design


def build_conditions_section(
    context: StepContext,
    request: ComparisonRequest | None,
    colours: GroupColours,
    cite: Bibliography,
) -> Section:
    """Build the differential expression and abundance tables; empty if `request` is None."""
    if request is None:
        return Section()
    design, noun = request.design, FEATURE_NOUNS[request.modality]
    result, proportions = (
        comparison.compare_conditions(context, request.modality, design),
        comparison.compare_group_proportions(context, design),
    )
    contrast_text, features = f"“{design.tested}” against “{design.reference}”", result.features
    features_by_group = features[features.columns.intersection(FEATURE_HEADINGS)].groupby(
        "group", sort=False
    )
    proportion_headings = {
        f"share_{name}": f"Share in {name}" for name in (design.reference, design.tested)
    }
    tables = (
        (
            f"{contrast_text}: {noun} that differ at an adjusted p below {SIGNIFICANCE_LEVEL:g}",
            result.groups.rename(columns=str.capitalize),
        ),
        (
            "Each group's mean share of the samples' cells",
            proportions.rename(columns=FEATURE_HEADINGS | proportion_headings),
        ),
        (
            f"Each group's top {noun}",
            features_by_group.head(TOP_FEATURE_COUNT).rename(columns=FEATURE_HEADINGS),
        ),
    )
    section = Section(
        [TableBlock(*entry, colours, collapsed=entry is tables[-1]) for entry in tables]
    )
    unit_name = "pair" if design.pairs else find_replicate_column(context)
    pairing_clause = ", paired" * design.get_replicates(context)[0].paired
    pairing_clause += "".join(f", adjusted for “{name}”" for name, _ in design.covariates)
    if features["p"].notna().any():
        section.methods.append(
            f"Within each group, {noun} were tested for {contrast_text} on counts summed by "
            f"{unit_name}{pairing_clause}, with a quasi-likelihood F-test "
            f"{cite(citations.QUASI_LIKELIHOOD)} and Benjamini-Hochberg adjustment. Samples with "
            f"under {MIN_REPLICATE_CELLS} cells of a group were left out."
        )
    else:
        section.methods.append(
            f"Without replicates, {noun} were ranked for {contrast_text} on summed counts, "
            "untested."
        )
    if proportions["p"].notna().any():
        section.methods.append(
            "The groups' proportions per sample were compared by a moderated t-test on their "
            f"logits {cite(citations.PROPELLER)}."
        )
    return section
