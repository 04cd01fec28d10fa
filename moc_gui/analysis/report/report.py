"""Assembly of a report from figures, tables, methods, parameters and references."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from moc_gui.analysis import columns, quality
from moc_gui.analysis.clusters.notes import get_atac_warning
from moc_gui.analysis.embeddings import Embedding
from moc_gui.analysis.imported import ImportedEmbedding
from moc_gui.analysis.loading import get_overview
from moc_gui.analysis.report import clustering_text, filtering_text, sections
from moc_gui.analysis.report.citations import Bibliography
from moc_gui.analysis.report.conditions import ComparisonRequest, build_conditions_section
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.html_document import Block, ImageBlock, TableBlock, write_html
from moc_gui.params import Params, format_param_value, get_param_title


@dataclass(frozen=True)
class Report:
    """The user's report options, and the figures that the window rendered."""

    title: str
    notes: str = ""
    grouping: str = columns.CLUSTER
    colours: sections.GroupColours = field(default_factory=dict)
    pictures: Sequence[ImageBlock] = ()
    embeddings: Sequence[Embedding | ImportedEmbedding] = ()
    """The embeddings whose UMAPs are among `pictures`."""
    comparison: ComparisonRequest | None = None


def write_report(report: Report, context: StepContext, path: Path) -> None:
    """Write `report` to `path` as one HTML file."""
    cite, grouping = Bibliography(), report.grouping
    result_sections = {
        "Groups": sections.build_groups_section(context, grouping, report.colours, cite),
        "Markers": sections.build_markers_section(context, grouping, report.colours, cite),
        "Conditions": build_conditions_section(context, report.comparison, report.colours, cite),
        "Rare cells": sections.build_rare_groups_section(context, cite),
    }
    methods = [
        *filtering_text.describe_data(context),
        *filtering_text.describe_quality_control(context),
        *clustering_text.describe_clustering(context, grouping, report.embeddings, cite),
        *clustering_text.describe_umaps(context, report.embeddings, cite),
        *(sentence for section in result_sections.values() for sentence in section.methods),
    ]
    pictures = [
        replace(picture, caption=f"Figure {number}. {picture.caption}")
        for number, picture in enumerate(report.pictures, 1)
    ]
    contents: dict[str, Sequence[Block]] = {
        "": [
            text
            for text in (report.notes, _format_summary(context), get_atac_warning(context))
            if text
        ],
        "Figures": pictures,
        **{heading: section.blocks for heading, section in result_sections.items()},
        "Methods": [" ".join(methods)],
        "Parameters": _build_parameter_blocks(context.config.params),
        "References": cite.list_citations(),
    }
    write_html(path, report.title, contents)


def _format_summary(context: StepContext) -> str:
    """Summarise the input. Only file names appear, since full paths may be confidential."""
    file_names = list(dict.fromkeys(path.name for path, _ in get_overview(context).files))
    source = ", ".join(file_names) or "simulated data" * context.workspace.source.demo
    analysed = (
        f"{quality.get_kept_mask(context).sum():,} of {len(context.cells):,} cells were analysed"
    )
    return analysed + f", from {source}" * bool(source) + "."


def _build_parameter_blocks(params: Params) -> list[Block]:
    def build_table(names: Sequence[str]) -> pd.DataFrame:
        rows = [
            (
                get_param_title(name),
                name,
                *(_format_value(getattr(values, name)) for values in (params, Params())),
            )
            for name in names
        ]
        return pd.DataFrame(rows, columns=["Parameter", "Name", "Value", "Default"])

    changed_names = list(params.get_non_defaults())
    return [
        TableBlock("Changed from their defaults", build_table(changed_names))
        if changed_names
        else "All are defaults.",
        TableBlock("All parameters", build_table(list(Params.model_fields)), collapsed=True),
    ]


def _format_value(value: object) -> str:
    return (
        ", ".join(map(str, value)) or "none"
        if isinstance(value, tuple)
        else format_param_value(value)
    )
