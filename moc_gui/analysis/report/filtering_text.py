"""Sentences of a report's Methods section that describe the data and quality control."""

from collections.abc import Iterator
from importlib.metadata import version

import numpy as np

from moc_gui.analysis import qc_notes, quality
from moc_gui.analysis.loading import get_overview
from moc_gui.analysis.report.text_formatting import FEATURE_NOUNS, format_count, format_list
from moc_gui.data import Modality
from moc_gui.engine.workspace import StepContext

_SCALE_SENTENCES = {
    "recovered": "The {} counts were recovered from normalised values.",
    "normalised": "The {} values came normalised, and were treated as counts.",
    "logged": "The {} values came normalised and logged, and were not scaled by each cell's depth.",
}


def describe_data(context: StepContext) -> Iterator[str]:
    feature_counts = [
        f"{summary.n_features:,} {FEATURE_NOUNS[summary.modality]}"
        for summary in get_overview(context).summaries
    ]
    samples = format_count(len(quality.get_samples(context).names), "sample")
    origin = "Simulated counts" if context.workspace.source.demo else "Data"
    yield (
        f"{origin} of {format_list(feature_counts)} in {len(context.cells):,} cells from "
        f"{samples} were analysed with moc-gui {version('moc-gui')}."
    )
    yield from (
        _SCALE_SENTENCES[summary.scale].format(summary.modality.upper())
        for summary in get_overview(context).summaries
        if summary.scale != "counts"
    )


def describe_quality_control(context: StepContext) -> Iterator[str]:
    status = quality.get_qc_status(context)
    sizes = dict(zip(status.names, status.get_sizes().tolist(), strict=True))
    n_kept, n_dropped, n_outside_focus = (
        sizes.pop(name, 0) for name in (quality.PASS, quality.DROPPED, quality.OUTSIDE_FOCUS)
    )
    rules = ["no counts" + " in either modality" * (len(context.data.modalities) > 1)]
    rules += ["the profile of ambient molecules"] * (quality.AMBIENT in sizes)
    rules += [
        rule
        for modality in context.data.modalities
        for rule in _describe_qc_limits(context, modality)
    ]
    yield (
        f"Cells were excluded if they had {format_list(rules, 'or')} "
        f"({sum(sizes.values()):,} in all)."
    )
    if context.params.qc and qc_notes.flag_spared_outliers(context).any():
        yield (
            "Outliers that formed a cell type with marker features, or a shallow library, were "
            "filtered against the distribution of their group."
        )
    if restored := context.config.restored:
        yield f"The analyst exempted {format_count(len(restored), 'cell')} from these limits."
    if n_dropped:
        yield f"The analyst removed a further {format_count(n_dropped, 'cell')}."
    if context.config.focus:
        yield (
            f"The analysis was restricted to a selection, which left out {n_outside_focus:,} more."
        )
    yield f"That left {n_kept:,} cells."
    if "atac" in context.data.modalities:
        dominant_mask = quality.get_dominant_peak_mask(context)
        if dominant_mask.any():
            peaks, max_fraction = (
                format_count(int(dominant_mask.sum()), "peak"),
                context.params.max_peak_share,
            )
            yield (
                f"We ignored {peaks} that alone held over {100 * max_fraction:g}% "
                "of the ATAC counts."
            )
        if n_blacklisted := int(
            np.sum(~quality.get_allowed_feature_mask(context, "atac") & ~dominant_mask)
        ):
            yield f"We ignored {format_count(n_blacklisted, 'peak')} in blacklisted regions."


def _describe_qc_limits(context: StepContext, modality: Modality) -> Iterator[str]:
    """Describe the limits that were actually applied, which may differ from the parameters."""
    for metric in quality.get_cell_metrics(context, modality):
        lower, upper = quality.get_qc_limits(context, modality, metric)
        if metric in quality.PERCENT_METRICS:
            if len(upper := upper[np.isfinite(upper)]):  # Empty droplets have no limit.
                limit_range = " to ".join(
                    dict.fromkeys(f"{limit:.3g}" for limit in (upper.min(), upper.max()))
                )
                yield (
                    f"over {limit_range}% {quality.PERCENT_METRICS[metric]}"
                    + " (by sample and cell type)" * (" to " in limit_range)
                )
            continue
        noun = (
            f"{modality.upper()} counts"
            if metric == "counts"
            else f"detected {FEATURE_NOUNS[modality]}"
        )
        automatic_directions = []
        for side, comparator, direction, is_applied in (
            ("min", "fewer than", "below", lower.any()),
            ("max", "more than", "above", np.isfinite(upper).any()),
        ):
            if (
                is_applied
                and (user_limit := context.read_setting(f"{modality}_{side}_{metric}")) is not None
            ):
                yield f"{comparator} {user_limit:,.10g} {noun}"
            elif is_applied:
                automatic_directions.append(direction)
        if automatic_directions:
            yield (
                f"log {noun} over {context.params.depth_mads:g} scaled median absolute deviations "
                f"{format_list(automatic_directions, 'or')} their sample's median"
            )
