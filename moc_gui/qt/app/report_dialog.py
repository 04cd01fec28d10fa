"""The dialog that exports an HTML report, with the window's plots as its figures."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase

from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtWidgets import QApplication, QDialog, QLineEdit, QPlainTextEdit, QWidget

from moc_gui.analysis import columns
from moc_gui.analysis.report.conditions import ComparisonRequest
from moc_gui.analysis.report.report import Report, write_report
from moc_gui.engine.workspace import StepContext
from moc_gui.io.export.html_document import ImageBlock
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    create_button,
    create_check_box,
    create_column,
    create_label,
    create_row,
    escape_mnemonics,
    format_tooltip,
)
from moc_gui.qt.figures.figure import FigurePanel, encode_png, lay_out_page
from moc_gui.qt.figures.figure_form import get_default_options
from moc_gui.qt.figures.plot_list import PlotList
from moc_gui.qt.plots.plot import Plot, find_ready_plots
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.clusters.composition import CompositionView, find_design_columns
from moc_gui.qt.views.compare.compare_tab import CompareView
from moc_gui.qt.views.embedding.umap_plot import UmapPlot
from moc_gui.qt.views.markers.dot_plot import DotPlotView
from moc_gui.qt.views.qc.qc_tab import QualityView
from moc_gui.runtime.errors import InputError

_DEFAULT_VIEW_TYPES = (DotPlotView, QualityView)
"""The views that are computed for the report even if their tabs were never opened."""
_FIGURE_WIDTHS_MM = 130, 183
"""The widths of a single-panel figure and of a multi-panel figure."""
_DPI = 220
_MAX_PANELS = 6
_POLL_MS = 200


class ReportDialog(QDialog):
    def __init__(self, window: QWidget, state: AppState, name: str) -> None:
        super().__init__(window)
        self.state, self._window = state, window
        self.setWindowTitle("Export report")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.title_edit, self.notes_edit = QLineEdit(name), QPlainTextEdit()
        self.title_edit.setToolTip(format_tooltip("The report's heading."))
        self.notes_edit.setToolTip(format_tooltip("Your own words, which go at the top."))
        self.notes_edit.setPlaceholderText("Notes for the reader")
        self.notes_edit.setTabChangesFocus(True)
        self.notes_edit.setFixedHeight(80)
        self.plot_list, self.status_label = PlotList([], []), create_label(role="muted", wrap=True)
        save_button = create_button(
            "Save…", "As one HTML file.", self._export_report, role="primary"
        )
        save_button.setDefault(True)
        description = (
            "One file for any browser: these figures, tables of the groups in "
            f"“{state.appearance.grouping}” and their markers, the methods with citations, "
            "and the parameters."
        )
        # List the UMAPs before recolouring makes them stale, so that they come first.
        self._update_plot_list()
        self._original_colouring = state.appearance.colouring
        self.colour_by_group_box = create_check_box(
            f"Colour the maps by “{escape_mnemonics(state.appearance.grouping)}”",
            "Otherwise they keep the gene or the score that they were showing.",
        )
        self.colour_by_group_box.toggled.connect(self._recolour_umaps)
        self.colour_by_group_box.setChecked(True)
        self.finished.connect(lambda: self.colour_by_group_box.setChecked(False))
        self.setLayout(
            create_column(
                create_row(create_label("Title"), self.title_edit),
                self.notes_edit,
                create_label(description, wrap=True),
                self.colour_by_group_box,
                self.plot_list,
                create_row(
                    self.status_label,
                    create_button("Close", "Write nothing.", self.reject),
                    save_button,
                    stretch=self.status_label,
                ),
                margin=8,
                stretch=self.plot_list,
            )
        )
        self.colour_by_group_box.setVisible(self._original_colouring != state.appearance.grouping)
        self.resize(520, 480)
        for view in window.findChildren(AsyncView):
            has_comparison = isinstance(view, CompareView) and view.result is not None
            has_design = isinstance(view, CompositionView) and find_design_columns(state.context)
            if has_comparison or has_design or isinstance(view, _DEFAULT_VIEW_TYPES):
                view.update_if_stale()
        self._poll_timer = QTimer(self, interval=_POLL_MS)
        self._poll_timer.timeout.connect(self._update_plot_list)
        self._poll_timer.start()
        state.opened.connect(self._close_on_new_data)

    def _recolour_umaps(self, colour_by_group: bool) -> None:
        if (
            colouring := self.state.appearance.grouping
            if colour_by_group
            else self._original_colouring
        ) != self.state.appearance.colouring:
            self.state.appearance.colour_by(colouring)

    def _close_on_new_data(self) -> None:
        """Close without restoring the original colouring, which refers to the previous data."""
        self._original_colouring = self.state.appearance.colouring
        self.reject()

    def _update_plot_list(self) -> None:
        self.plot_list.add_plots(find_ready_plots(self._window), checked=True)
        is_busy = any(slot.task and slot.category == "view" for slot in self.state.runner.slots)
        self.status_label.setText("More plots are being drawn…" * is_busy)

    def _export_report(self) -> None:
        state, title = self.state, self.title_edit.text().strip() or "Report"
        if not (path := prompts.ask_save_path(self, "Export report", title, "Web page (*.html)")):
            return
        self._update_plot_list()
        ready_plots = find_ready_plots(self._window)
        plots = [plot for plot in self.plot_list.checked_plots if plot in ready_plots]
        try:
            encoders = []
            # Rendering must run in the GUI thread, so process events between figures.
            for figure_plots in _group_plots_by_view(plots):
                QApplication.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
                encoders.append(_render_image_block(figure_plots))
        except InputError as error:
            self._poll_timer.stop()
            self.status_label.setText(str(error))
            return
        colours = {}
        if labels := columns.peek_labelling(state.context, state.appearance.grouping):
            palette = state.appearance.palette.get_colours(
                state.appearance.grouping, labels
            ).tolist()
            colours = dict(zip(labels.names, palette, strict=True))
        embeddings = dict.fromkeys(plot.embedding for plot in plots if isinstance(plot, UmapPlot))
        notes = self.notes_edit.toPlainText().strip()
        report = Report(
            title,
            notes,
            state.appearance.grouping,
            colours,
            embeddings=list(filter(None, embeddings)),
            comparison=self._get_comparison_request(),
        )

        def write_with_figures(context: StepContext, temporary_path: Path) -> None:
            pictures = [encode() for encode in encoders]
            write_report(replace(report, pictures=pictures), context, temporary_path)

        state.jobs.export_file(path, write_with_figures)
        self.accept()

    def _get_comparison_request(self) -> ComparisonRequest | None:
        view = self._window.findChild(CompareView)
        if view is None or view.result is None or view.is_stale:
            return None
        return ComparisonRequest(view.result.query.modality, view.result.design)


def _group_plots_by_view(plots: Sequence[Plot]) -> list[list[Plot]]:
    """Group `plots` into figures: one per view, split to at most `_MAX_PANELS` panels each."""
    plots_by_view: dict[QWidget, list[Plot]] = {}
    for plot in plots:
        plots_by_view.setdefault(_find_outermost_view(plot), []).append(plot)
    return [
        view_plots[start : start + _MAX_PANELS]
        for view_plots in plots_by_view.values()
        for start in range(0, len(view_plots), _MAX_PANELS)
    ]


def _find_outermost_view(plot: Plot) -> QWidget:
    """Return the outermost `AsyncView` that contains `plot`, or else the plot's parent."""
    views = (view for view in plot.window().findChildren(AsyncView) if view.isAncestorOf(plot))
    return next(views, plot.parentWidget() or plot)


def _render_image_block(plots: Sequence[Plot]) -> Callable[[], ImageBlock]:
    """Render `plots` as one figure. Return a function that compresses it, for the export job."""
    width = _FIGURE_WIDTHS_MM[len(plots) > 1]
    options = replace(get_default_options(), width=width, dpi=_DPI)
    with lay_out_page([FigurePanel(plot) for plot in plots], options) as page:
        image = page.render_image(_DPI)
    letters = [f"({letter}) " * (len(plots) > 1) for letter in ascii_lowercase]
    caption = " ".join(f"{letters[index]}{plot.description}." for index, plot in enumerate(plots))
    return lambda: ImageBlock(encode_png(image), caption, width)
