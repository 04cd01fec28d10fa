"""The base of the views of the chosen rare group, its gene table, and its cells per sample."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QPointF

from moc_gui.analysis import quality
from moc_gui.analysis.gene_names import extract_symbol
from moc_gui.analysis.rare.group_values import BiclusterProfile, compute_bicluster_profile
from moc_gui.data import Array, Bicluster, Feature, Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.data_frame_model import ColumnSpec
from moc_gui.qt.controls.factories import create_row
from moc_gui.qt.controls.table import DataTable
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.plots.tile_grid import get_tile_at
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.rare.tracker import GroupTracker

_COLUMN_SPECS = (
    ColumnSpec("_symbol", "Gene", "Best first. Click to colour the UMAPs by it."),
    ColumnSpec("share_in", "In", "The fraction of the group's cells that express it.", 42, ".0%"),
    ColumnSpec("share_out", "Out", "The fraction of all other cells that express it.", 48, ".1%"),
    ColumnSpec(
        "delta",
        "Evenness",
        "How evenly it marks the group in every sample, from 0 to 1. This is scCross's δ.",
        60,
        ".2f",
    ),
    ColumnSpec(
        "stability", "Stays", "The fraction of the κ × μ map in which the group has it.", 44, ".0%"
    ),
)


@dataclass(frozen=True)
class GroupResult:
    group: Bicluster
    profile: BiclusterProfile
    samples: Labels
    cell_statuses: Array
    """For each cell of `profile`: 2 if it is in `group`, plus 1 if it was when that was chosen."""
    gene_statuses: Array

    @property
    def cells_per_sample(self) -> Array:
        return self.samples.select_cells(self.profile.cells[self.profile.is_inside]).get_sizes()


class GroupView(AsyncView[GroupResult]):
    """Base class for views of the group that `tracker` follows."""

    def __init__(self, tracker: GroupTracker) -> None:
        super().__init__(tracker.state)
        self.tracker = tracker
        # A change of the settings reaches the view through the tracker, once the group is known.
        self.state.changed.disconnect(self.invalidate)
        tracker.changed.connect(self.invalidate)
        tracker.stability_changed.connect(self._show_result_again)

    def _show_result_again(self) -> None:
        if self.result and not self.is_stale:
            self.show_result(self.result)

    def create_job(self) -> Callable[[StepContext], GroupResult] | str:
        group, tracked = self.tracker.group, self.tracker.tracked
        if group is None or tracked is None:
            return (
                f"These settings leave too few cells or genes of {tracked.group.name}."
                if tracked
                else ""
            )
        baseline = tracked.group

        def describe_group(context: StepContext) -> GroupResult:
            profile = compute_bicluster_profile(context, group, baseline)
            genes = profile.genes["gene"]
            return GroupResult(
                group,
                profile,
                quality.get_ordered_samples(context),
                2 * profile.is_inside + np.isin(profile.cells, baseline.cells),
                (2 * genes.isin(group.genes) + genes.isin(baseline.genes)).to_numpy(),
            )

        return describe_group

    def colour_by_gene(self, index: int) -> None:
        """Colour the UMAPs by gene `index` of the profile."""
        if self.result:
            profile = self.result.profile
            self.state.appearance.colour_by(
                Feature("rna", int(profile.features[index]), profile.genes["gene"][index])
            )


class GeneTable(GroupView):
    """Table of the group's genes, with their detection rates and scCross δ."""

    def __init__(self, tracker: GroupTracker) -> None:
        super().__init__(tracker)
        self.table = DataTable(self.state, "bicluster genes", _COLUMN_SPECS)
        self.table.row_selected.connect(lambda index, _: self.colour_by_gene(index))
        self.set_layouts(create_row(self.table))

    def show_result(self, result: GroupResult) -> None:
        genes, stability = (
            result.profile.genes.iloc[: len(result.group.genes)],
            self.tracker.stability,
        )
        # Where ω is negative, δ only compares the samples' minimum values and is uninformative.
        is_informative = (genes["value"] > 0) & (len(result.samples.names) > 1)
        self.table.show_frame(
            genes.assign(
                _symbol=genes["gene"].map(extract_symbol),
                delta=genes["delta"].where(is_informative),
                stability=stability.get_gene_fractions(genes["gene"]) if stability else np.nan,
            )
        )
        self.table.set_column_visibility({"delta": bool(is_informative.any())})


class SampleBarsView(GroupView):
    """Bar plot of the group's cell count in each sample."""

    def __init__(self, tracker: GroupTracker) -> None:
        super().__init__(tracker)
        self.plot = Plot(self.state, "cells per sample")
        self.plot.bottom_axis.hide()
        self.plot.tooltip_provider = self._get_tooltip
        self.plot.clicked.connect(self._select_sample)
        self.set_layouts(create_row(self.plot))

    def show_result(self, result: GroupResult) -> None:
        self.plot.draw_items(lambda: self._draw_plot(result))

    def _draw_plot(self, result: GroupResult) -> None:
        plot, counts, samples = self.plot, result.cells_per_sample, result.samples
        plot.set_titles(f"Cells of {result.group.name} in each sample")
        colours = self.state.appearance.palette.get_colours("sample", samples)
        plot.add_bars(colours, x0=0, width=counts, y=np.arange(len(counts)) + 0.5, height=0.7)
        plot.view_box.invertY(True)
        plot.set_default_range((0, max(1, counts.max())), (0, len(counts)), padding=0)
        plot.left_axis.set_tick_labels(
            [f"{name}: {count:,}" for name, count in zip(samples.names, counts, strict=True)]
        )

    def _get_sample_at(self, position: QPointF) -> int | None:
        tile = (
            get_tile_at(QPointF(0, position.y()), (len(self.result.samples.names), 1))
            if self.result
            else None
        )
        return tile[0] if tile else None

    def _select_sample(self, position: QPointF, modifiers: Modifiers) -> None:
        if self.result and (sample := self._get_sample_at(position)) is not None:
            cells = self.result.group.cells
            self.state.selection.select_cells(
                cells[self.result.samples.codes[cells] == sample], modifiers
            )

    def _get_tooltip(self, position: QPointF) -> str:
        if not self.result or (sample := self._get_sample_at(position)) is None:
            return ""
        samples = self.result.samples
        group_count, sample_size = self.result.cells_per_sample[sample], samples.get_sizes()[sample]
        return f"{samples.names[sample]}: {group_count:,} of {sample_size:,} cells"
