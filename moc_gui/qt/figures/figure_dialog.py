"""The dialog that previews and exports a figure of one or more plots."""

from collections.abc import Sequence

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtGui import QPixmap, QResizeEvent
from PySide6.QtWidgets import QDialog, QLineEdit, QSizePolicy, QTabWidget, QWidget

from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.colour_editor import ColourEditor
from moc_gui.qt.controls.factories import (
    create_button,
    create_column,
    create_label,
    create_row,
    format_tooltip,
    set_role,
    wrap_layout,
)
from moc_gui.qt.figures.figure import (
    FIGURE_FILE_FILTER,
    MM_PER_INCH,
    FigurePanel,
    lay_out_page,
    render_figure,
)
from moc_gui.qt.figures.figure_form import FigureForm
from moc_gui.qt.figures.plot_list import PlotList
from moc_gui.qt.plots.plot import Plot
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.errors import InputError

_PREVIEW_DEBOUNCE_MS = 120
_MAX_PREVIEW_DPI = 190
"""At this resolution the preview is about twice the printed size."""


class FigureDialog(QDialog):
    def __init__(
        self, window: QWidget, state: AppState, plots: Sequence[Plot], checked_plots: Sequence[Plot]
    ) -> None:
        super().__init__(window)
        self.state = state
        self.setWindowTitle("Save figure")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.plot_list, self.form = PlotList(plots, checked_plots), FigureForm()
        if len(checked_plots) > 2:
            self.form.fit_grid(len(checked_plots))
        self.caption_edit = QLineEdit()
        self.caption_edit.setToolTip(format_tooltip("Another title for the highlighted plot."))
        self._captions: dict[Plot, str] = {}
        self.colour_editor = ColourEditor(state, _infer_labelling(state, checked_plots[0]))
        self.preview, self.status_label = (
            create_label(role="muted", wrap=True),
            create_label(role="muted", wrap=True),
        )
        self.preview.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.preview.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.save_button = create_button(
            "Save…", "As PNG, SVG or PDF.", self._export_figure, role="primary"
        )
        self._build_layout()
        self._preview_timer = QTimer(self, singleShot=True, interval=_PREVIEW_DEBOUNCE_MS)
        self._preview_timer.timeout.connect(self._show_preview)
        self._is_drawing = False
        for signal in (
            self.plot_list.changed,
            self.form.changed,
            *(plot.redrawn for plot in plots),
        ):
            signal.connect(self._schedule_preview)
        self.plot_list.currentRowChanged.connect(self._show_caption)
        self.caption_edit.textEdited.connect(self._set_caption)
        state.opened.connect(self.reject)
        self._show_caption()

    @property
    def panels(self) -> list[FigurePanel]:
        return [
            FigurePanel(plot, self._captions.get(plot, "")) for plot in self.plot_list.checked_plots
        ]

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._schedule_preview()

    def _build_layout(self) -> None:
        side_tabs, close_button = (
            QTabWidget(),
            create_button("Close", "Save nothing more.", self.reject),
        )
        caption_row = create_row(create_label("Its title"), self.caption_edit)
        side_tabs.addTab(
            wrap_layout(
                create_column(self.plot_list, caption_row, self.form, stretch=self.plot_list)
            ),
            "Figure",
        )
        side_tabs.addTab(self.colour_editor, "Colours")
        side_tabs.setFixedWidth(300)
        for button in (close_button, self.save_button):
            # Enter commits a typed number, and must not click a button.
            button.setAutoDefault(False)
        footer = create_row(
            self.status_label, close_button, self.save_button, stretch=self.status_label
        )
        preview_column = create_column(self.preview, footer, stretch=self.preview)
        self.setLayout(create_row(side_tabs, preview_column, margin=8, stretch=preview_column))
        self.resize(self.screen().availableSize().boundedTo(QSize(1080, 660)))

    def _show_caption(self) -> None:
        self.caption_edit.setPlaceholderText(self.plot_list.current_plot.title_item.text or "none")
        self.caption_edit.setText(self._captions.get(self.plot_list.current_plot, ""))

    def _set_caption(self, text: str) -> None:
        self._captions[self.plot_list.current_plot] = text
        self._schedule_preview()

    def _schedule_preview(self) -> None:
        if not self._is_drawing:  # Restoring the plots after a preview also emits `redrawn`.
            self._preview_timer.start()

    def _show_preview(self) -> None:
        self._is_drawing = True
        try:
            self._draw_preview()
        except InputError as error:
            self.preview.setText(str(error))
            self.status_label.clear()
            self.save_button.setEnabled(False)
        finally:
            self._is_drawing = False

    def _draw_preview(self) -> None:
        if not self.panels:
            raise InputError("Tick at least one plot.")
        options, pixel_ratio = self.form.options, self.devicePixelRatioF()
        with lay_out_page(self.panels, options) as page:
            size_inches, preview_size = page.size_mm / MM_PER_INCH, self.preview.size()
            fitted_dpi = min(
                preview_size.width() / size_inches.width(),
                preview_size.height() / size_inches.height(),
            )
            image = page.render_image(pixel_ratio * min(fitted_dpi, _MAX_PREVIEW_DPI))
        image.setDevicePixelRatio(pixel_ratio)
        self.preview.setPixmap(QPixmap.fromImage(image))
        size_mm, size_px = page.size_mm, (size_inches * options.dpi).toSize()
        self._show_status(
            f"{size_mm.width():.0f} × {size_mm.height():.0f} mm; "
            f"{size_px.width():,} × {size_px.height():,} pixels as PNG"
        )
        if page.omitted_label_count:
            advice = "Make the figure larger, or the font smaller."
            self._show_status(
                f"{page.omitted_label_count:,} axis labels do not fit. {advice}", "error"
            )
        self.save_button.setEnabled(True)

    def _show_status(self, text: str, role: str = "muted") -> None:
        self.status_label.setText(text)
        set_role(self.status_label, role)

    def _export_figure(self) -> None:
        if not (panels := self.panels):
            return
        name = panels[0].plot.figure_name if len(panels) == 1 else "figure"
        if not (path := prompts.ask_save_path(self, "Save figure", name, FIGURE_FILE_FILTER)):
            return
        try:
            content = render_figure(panels, self.form.options, path.suffix)
        except InputError as error:
            self._preview_timer.stop()
            self._show_status(str(error), "error")
            return
        self.form.save_settings()
        self.state.jobs.export_file(
            path, lambda _, temporary_path: temporary_path.write_bytes(content)
        )
        self.accept()


def _infer_labelling(state: AppState, plot: Plot) -> str:
    """Return the name of the labelling that matches the legend of `plot`, or else the grouping."""
    legend_names, labellings = (
        tuple(name for name, _ in plot.legend_entries),
        state.appearance.palette.get_labellings(),
    )
    matching_names = [name for name, labels in labellings.items() if labels.names == legend_names]
    return (
        matching_names[0]
        if matching_names and state.appearance.grouping not in matching_names
        else state.appearance.grouping
    )
