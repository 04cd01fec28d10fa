"""TSS enrichment and fragment sizes, for the QC tab."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import scipy
from PySide6.QtGui import QPolygonF
from PySide6.QtWidgets import QTabWidget, QWidget

from moc_gui.analysis.genome import fragments
from moc_gui.data import Array, Values
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.genome.fragment_quality import TSS_WINDOW_BP, FragmentMetrics
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    STRETCH,
    create_button,
    create_column,
    create_equal_panes,
    create_row,
)
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.state.selection import Modifiers
from moc_gui.qt.views.genome.reference_files import (
    FragmentsButton,
    create_fragment_files_resolver,
    create_genes_button,
    create_genes_file_resolver,
)

_BIN_COUNT = 40
_SMOOTHING_WINDOW_BP = 51
_METRICS = {
    "tss_enrichment": (
        "TSS enrichment",
        "How many times more often a cell's DNA is cut at genes' starts than 2,000 bases away. "
        "It is low in broken nuclei.",
    ),
    "nucleosome_signal": (
        "Nucleosome signal",
        "A cell's fragments that span one nucleosome, over those that span none.",
    ),
}


class FragmentQualityView(AsyncView[FragmentMetrics]):
    """Fragment size distribution, TSS profile and histograms of per-cell fragment metrics."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.size_plot, self.tss_plot = Plot(state, "fragment sizes"), Plot(state, "TSS profile")
        self.histograms = {key: Plot(state, name, "span") for key, (name, _) in _METRICS.items()}
        self._cell_metrics = pd.DataFrame()
        colour_buttons = []
        for key, (name, tooltip) in _METRICS.items():
            self.histograms[key].brushed.connect(partial(self._select_range, key))
            self.histograms[key].tooltip_provider = partial(_format_histogram_tooltip, tooltip)
            action = partial(self._colour_by_metric, key)
            colour_buttons.append(
                create_button(name, f"Colour the UMAPs by it. {tooltip}", action, "palette-outline")
            )
        self.set_layouts(
            create_column(
                create_equal_panes(self.size_plot, self.tss_plot, *self.histograms.values())
            ),
            create_row(
                FragmentsButton(state),
                create_genes_button(state),
                STRETCH,
                self.wrap_result_controls(*colour_buttons),
            ),
        )

    def create_job(self) -> Callable[[StepContext], FragmentMetrics]:
        resolve_fragments, resolve_genes = (
            create_fragment_files_resolver(self.state),
            create_genes_file_resolver(self.state),
        )
        return lambda context: fragments.compute_fragment_metrics(
            context, resolve_fragments(), resolve_genes()
        )

    def show_result(self, result: FragmentMetrics) -> None:
        self._cell_metrics = fragments.build_metrics_table(result)
        profile = scipy.ndimage.uniform_filter1d(
            result.compute_normalised_tss_profile(), _SMOOTHING_WINDOW_BP
        )
        offsets, lengths = (
            np.arange(-TSS_WINDOW_BP, TSS_WINDOW_BP + 1),
            np.arange(len(result.length_histogram)),
        )
        _plot_area(
            self.size_plot,
            lengths,
            result.length_histogram,
            ("Fragment sizes", "bases", "fragments"),
        )
        _plot_area(self.tss_plot, offsets, profile, ("Around genes' starts", "bases", "enrichment"))
        for key, plot in self.histograms.items():
            values = self._cell_metrics[key].dropna()
            counts, edges = np.histogram(values, _BIN_COUNT)
            titles = _METRICS[key][0], f"median {values.median():.2g}", "cells"
            _plot_area(plot, np.repeat(edges, 2)[1:-1], np.repeat(counts, 2), titles)

    def _select_range(
        self, key: str, polygon: QPolygonF, modifiers: Modifiers, final: bool
    ) -> None:
        span = polygon.boundingRect()
        mask = self._cell_metrics[key].between(span.left(), span.right()).to_numpy()
        self.state.selection.select_cells(mask, modifiers, final=final)

    def _colour_by_metric(self, key: str) -> None:
        if self.result:
            self.state.appearance.transient_columns[key] = Values(
                self._cell_metrics[key].to_numpy()
            )
            self.state.appearance.colour_by(key)


class QualityTabs(QTabWidget):
    """Tabs for the QC of the counts and, if there are fragment files, of the fragments."""

    def __init__(self, state: AppState, counts_view: QWidget) -> None:
        super().__init__()
        self.state, self._has_adjacent_files = state, False
        self.addTab(counts_view, "Counts")
        self.addTab(FragmentQualityView(state), "Fragments")
        state.opened.connect(self._detect_adjacent_files)
        state.counts_read.connect(self._detect_adjacent_files)
        state.changed.connect(self._update_tab_visibility)

    def _detect_adjacent_files(self) -> None:
        context = self.state.context
        self._has_adjacent_files = bool(
            context.workspace.loaded_dataset and fragments.find_adjacent_fragment_paths(context)
        )
        self._update_tab_visibility()

    def _update_tab_visibility(self) -> None:
        has_fragments = self._has_adjacent_files or bool(
            fragments.get_fragment_paths(self.state.project.references)
        )
        self.setTabVisible(1, has_fragments)
        self.tabBar().setVisible(has_fragments)


def _format_histogram_tooltip(tooltip: str, _: object) -> str:
    return tooltip.replace(". ", ".\n") + "\nDrag across to select cells."


def _plot_area(plot: Plot, x: Array, y: Array, titles: tuple[str, str, str]) -> None:
    def draw_plot() -> None:
        plot.set_titles(*titles)
        plot.add_area(np.r_[x[0], x, x[-1]], np.r_[0, y, 0], plot.get_colour("accent").rgba())
        plot.set_default_range((x[0], x[-1]), (0, y.max()))

    plot.table_provider = lambda: pd.DataFrame({titles[0]: x, titles[2]: y})
    plot.draw_items(draw_plot)
