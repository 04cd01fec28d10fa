"""The Data panel: a summary of the loaded data, the sample column and the reader overrides."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from PySide6.QtCore import Qt

from moc_gui.analysis import quality
from moc_gui.analysis.clusters import notes
from moc_gui.analysis.hashtags import has_hashtags
from moc_gui.analysis.loading import Overview, get_overview
from moc_gui.analysis.report.text_formatting import FEATURE_NOUNS
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    STRETCH,
    ValueComboBox,
    create_collapsible,
    create_column,
    create_label,
    create_row,
    format_tooltip,
    wrap_layout,
)
from moc_gui.qt.controls.reference_button import ReferenceButton
from moc_gui.qt.panels.reader_overrides import ReaderOverrides
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.errors import InputError


@dataclass(frozen=True)
class _DataSummary:
    overview: Overview
    n_samples: int = 0
    n_ambient: int = 0
    n_kept: int | None = None
    notes: tuple[str, ...] = ()
    warning: str = ""


class DataPanel(AsyncView[_DataSummary]):
    shows_partial_results = True

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.summary_label, self.shapes_label = (
            create_label(role="heading", wrap=True),
            create_label(wrap=True),
        )
        self.notes_label = create_label(role="muted", wrap=True)
        self.notes_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.warning_label = create_label(role="error", wrap=True)
        self.sample_combo = ValueComboBox("The column that says which sample each cell came from.")
        self.sample_combo.activated.connect(
            lambda: state.set_params("change the sample column", sample_key=self.sample_combo.value)
        )
        self._sample_row = wrap_layout(
            create_row(create_label("Sample"), self.sample_combo, stretch=self.sample_combo)
        )
        self.symbols_button = ReferenceButton(
            state, "genes", "Gene symbols", "Gene annotation (*.gtf *.gtf.gz *.gff3 *.gff3.gz)",
            "These genes have only Ensembl ids. A GTF or GFF3 file gives them their symbols.",
        )  # fmt: skip
        self.reader_overrides = ReaderOverrides(state)
        self.overrides_section = create_collapsible(
            "How the files were read", self.reader_overrides
        )
        self.set_layouts(
            create_column(
                self.summary_label,
                self.shapes_label,
                self._sample_row,
                self.symbols_button,
                self.warning_label,
                self.notes_label,
                self.overrides_section,
                STRETCH,
                margin=6,
            )
        )
        state.counts_read.connect(self.invalidate)

    def create_job(self) -> Callable[[StepContext], _DataSummary]:
        def summarise_data(context: StepContext) -> _DataSummary:
            context.observer.on_partial_result(summary := _DataSummary(get_overview(context)))
            # The other views report the error, and this panel must remain usable to correct it.
            with suppress(InputError):
                summary = replace(summary, n_samples=len(quality.get_samples(context).names))
                status = quality.get_qc_status(context)
                summary = replace(
                    summary,
                    n_ambient=int(status.isin({quality.AMBIENT}).sum()),
                    n_kept=int(status.isin({quality.PASS, quality.OUTSIDE_FOCUS}).sum()),
                )
                context.observer.on_partial_result(summary)
                summary = replace(
                    summary,
                    notes=notes.get_clustering_notes(context),
                    warning=notes.get_atac_warning(context),
                )
            return summary

        return summarise_data

    def show_result(self, result: _DataSummary) -> None:
        context, overview = self.state.context, result.overview
        samples_text = f" in {result.n_samples} samples" if result.n_samples > 1 else ""
        self.summary_label.setText(f"{len(context.cells):,} cells{samples_text}")
        self.shapes_label.setText(
            ", ".join(
                f"{summary.n_features:,} {FEATURE_NOUNS[summary.modality]}"
                for summary in overview.summaries
            )
            + f"\n{_format_barcode_counts(result, len(context.cells))}"
        )
        densities = (
            f"{summary.modality.upper()}: {summary.density:.1%} non-zero"
            for summary in overview.summaries
        )
        self.shapes_label.setToolTip(format_tooltip("\n".join(densities)))
        self.notes_label.setText(" ".join(notes := (*overview.notes, *result.notes)))
        self.notes_label.setVisible(bool(notes))
        self.warning_label.setText(result.warning)
        self.warning_label.setVisible(bool(result.warning))
        metadata = {**context.cells.metadata, **dict(context.config.columns)}
        categorical_names = [
            name for name, values in metadata.items() if values.as_grouping() and name != "sample"
        ]
        categorical_names += ["hashtag"] * (has_hashtags(context) and "hashtag" not in metadata)
        automatic_name = "sample" if "sample" in metadata else "(automatic)" * has_hashtags(context)
        self.symbols_button.setVisible(overview.lacks_symbols)
        self.sample_combo.set_options(
            [
                (automatic_name or "(one sample)", None),
                *[("(one sample)", quality.ONE_SAMPLE)] * bool(automatic_name),
                *((name, name) for name in categorical_names),
            ]
        )
        self.sample_combo.select_value(context.config.params.sample_key)
        self._sample_row.setVisible(self.sample_combo.count() > 1)
        self.overrides_section.setVisible(bool(overview.files))
        self.reader_overrides.show_settings(overview, context.workspace.source)


def _format_barcode_counts(summary: _DataSummary, n_rows: int) -> str:
    kept_text = "…" if summary.n_kept is None else f"{summary.n_kept:,}"
    n_loaded, n_called = n_rows + summary.overview.n_empty_droplets, n_rows - summary.n_ambient
    return f"{n_loaded:,} barcodes loaded\n{n_called:,} called as cells, {kept_text} kept"
