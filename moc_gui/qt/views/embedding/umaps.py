"""The linked UMAPs and their toolbar."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest

import numpy as np
from PySide6.QtWidgets import QButtonGroup, QToolButton

from moc_gui.analysis import columns, embeddings, imported
from moc_gui.data import Feature, Labels
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.controls.factories import (
    STRETCH,
    ValueComboBox,
    create_button,
    create_column,
    create_equal_panes,
    create_label,
    create_row,
    create_toggle_button,
)
from moc_gui.qt.plots.plot import DragTool
from moc_gui.qt.state.app_state import AppState
from moc_gui.qt.views.embedding.colour_search import ColourSearch
from moc_gui.qt.views.embedding.colouring_tools import SecondColouringBar, SplitButton
from moc_gui.qt.views.embedding.facets import build_facet_labels
from moc_gui.qt.views.embedding.feature_grid import FeatureGrid
from moc_gui.qt.views.embedding.layout_loader import AnyEmbedding, LayoutLoader
from moc_gui.qt.views.embedding.point_colours import PointColours, compute_point_colours
from moc_gui.qt.views.embedding.search_suggestions import Colouring
from moc_gui.qt.views.embedding.threshold import ThresholdBar
from moc_gui.qt.views.embedding.umap_plot import UmapPlot

_TOOLS: dict[DragTool, tuple[str, str, str]] = {
    "pan": (
        "cursor-move",
        "P",
        "Drag to move the plot. The wheel zooms, and a double click resets.",
    ),
    "lasso": (
        "lasso",
        "L",
        "Draw around cells to select them. Shift adds, Alt subtracts, Esc clears.",
    ),
    "box": (
        "selection-drag",
        "B",
        "Drag a box to select cells. Shift adds, Alt subtracts, Esc clears.",
    ),
}
"""Icon name, shortcut and tooltip of each drag tool."""


@dataclass(frozen=True)
class _UmapAppearance:
    plot_colours: list[PointColours] = field(default_factory=list)
    """The colours of each plot."""
    facet_labels: Labels | None = None
    colourings: list[PointColours] = field(default_factory=list)
    """The one or two unblended colourings, as computed for the left plot."""

    @classmethod
    def from_colourings(
        cls, colours_per_plot: list[list[PointColours]], blended: bool, facet_labels: Labels | None
    ) -> _UmapAppearance:
        """Assign colourings to plots, blending them if requested and possible.

        `colours_per_plot[i]` holds the one or two colourings as computed for plot `i`.
        """
        appearance = cls(
            [colours_per_plot[0][0], *(colours[-1] for colours in colours_per_plot[1:])],
            facet_labels,
            colours_per_plot[0],
        )
        if blended and appearance.can_blend:
            return cls(
                [first.with_blend(second) for first, second in colours_per_plot],
                facet_labels,
                colours_per_plot[0],
            )
        return appearance

    @property
    def can_blend(self) -> bool:
        return len(self.colourings) == 2 and all(
            colouring.is_numeric for colouring in self.colourings
        )


class UmapsView(AsyncView[_UmapAppearance]):
    """One or two linked UMAPs, with controls for colouring, faceting and selection."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.plots = [UmapPlot(state, "UMAP"), UmapPlot(state, "UMAP")]
        self.colour_search = ColourSearch(state)
        self.colour_search.setMaximumWidth(300)
        self.second_colouring_bar, self.split_button = SecondColouringBar(state), SplitButton(state)
        self.threshold_bar = ThresholdBar(state)
        self.threshold_bar.hide()
        threshold_button = create_toggle_button(
            "filter-outline", "Select the cells above or below a value. (T)"
        )
        threshold_button.setShortcut("T")
        threshold_button.toggled.connect(self.threshold_bar.setVisible)
        self.embedding_combos = [
            ValueComboBox(f"What the {side} plot shows.", min_characters=7)
            for side in ("left", "right")
        ]
        for combo in self.embedding_combos:
            combo.activated.connect(self._on_embedding_selected)
        self.joint_button = create_button(
            "Joint map",
            "Show RNA and ATAC together, as they are clustered.",
            self._toggle_joint_map,
        )
        self.joint_button.setCheckable(True)
        self.tool_buttons = QButtonGroup(self)
        buttons = [self._create_tool_button(tool) for tool in _TOOLS]
        header = create_row(
            *buttons,
            threshold_button,
            create_label(" Colour"),
            self.colour_search,
            self.second_colouring_bar.toggle_button,
            self.split_button,
            STRETCH,
            *self.embedding_combos,
            self.joint_button,
            stretch=self.colour_search,
        )
        header.setStretchFactor(self.colour_search, 4)
        self._panes, self.grid = create_equal_panes(*self.plots), FeatureGrid(state, self.plots[0])
        self.grid.hide()
        self.overlay.covered_widgets.append(self.threshold_bar)
        self.set_layouts(
            create_row(self._panes, self.grid),
            create_column(header, self.second_colouring_bar, self.threshold_bar, margin=3),
        )
        self._layouts = LayoutLoader(state, self.plots, lambda: self.visible_embeddings, self)
        self._layouts.points_updated.connect(self._update_threshold_bar)
        self._layouts.captions_updated.connect(self.grid.copy_points)
        state.changed.connect(self._recolour_immediately)
        state.appearance.changed.connect(self.invalidate)

    @property
    def visible_embeddings(self) -> list[AnyEmbedding]:
        """The embedding of each visible plot."""
        embeddings_by_name = {embedding.name: embedding for embedding in self._available_embeddings}
        requested = [
            embeddings_by_name[name]
            for name in self.state.appearance.embeddings
            if name in embeddings_by_name
        ]
        visible = requested or [*embeddings.get_initial_embeddings(self.state.context)]
        needs_two_plots = (
            len(visible) == 1
            and self.state.appearance.second_colouring
            and not self.state.appearance.blended
        )
        return visible * 2 if needs_two_plots else visible

    @property
    def _available_embeddings(self) -> list[AnyEmbedding]:
        return [
            *imported.get_imported_embeddings(self.state.context),
            *embeddings.get_available_embeddings(self.state.context),
        ]

    @property
    def has_all_umaps(self) -> bool:
        """Whether the UMAP of every visible embedding has been computed."""
        return all(
            embedding.get_umap.peek(self.state.context) is not None
            for embedding in self.visible_embeddings
        )

    def create_job(self) -> Callable[[StepContext], _UmapAppearance]:
        state, visible = self.state, self.visible_embeddings
        self.plots[1].setVisible(len(visible) == 2)
        self._panes.setVisible(not state.appearance.grid)
        self.grid.setVisible(bool(state.appearance.grid))
        self._populate_embedding_combos()
        if self.result is None:
            # Points arrive before their colours, and must not be hidden meanwhile.
            self.show_content(_UmapAppearance())
        self._layouts.submit_jobs()
        known_names = {*columns.list_columns(state.context), *state.appearance.transient_columns}
        # Undo can remove a column.
        second = (
            state.appearance.second_colouring
            if isinstance(state.appearance.second_colouring, Feature)
            or state.appearance.second_colouring in known_names
            else ""
        )
        split_by = state.appearance.split_by if state.appearance.split_by in known_names else ""
        colourings, blended, transient_columns = (
            (state.appearance.colouring, second),
            state.appearance.blended,
            {**state.appearance.transient_columns},
        )

        def compute_result(context: StepContext) -> _UmapAppearance:
            @cache
            def compute_colours(colouring: Colouring, is_imputed: bool) -> PointColours:
                if isinstance(colouring, str) and colouring in transient_columns:
                    return PointColours.from_column(colouring, transient_columns[colouring])
                return compute_point_colours(context, colouring, is_imputed=is_imputed)

            def get_plot_colours(embedding: AnyEmbedding) -> list[PointColours]:
                is_imputed = embedding.is_imputed(context.params)
                return [
                    compute_colours(colouring, is_imputed and _is_peak(colouring))
                    for colouring in colourings
                    if colouring
                ]

            facet_labels = (
                build_facet_labels(split_by, columns.get_labelling(context, split_by))
                if split_by
                else None
            )
            return _UmapAppearance.from_colourings(
                [get_plot_colours(embedding) for embedding in visible], blended, facet_labels
            )

        return compute_result

    def _recolour_immediately(self) -> None:
        """Draw a new cut of the tree at once, ahead of the jobs that the views will start."""
        state, appearance = self.state, self.state.appearance
        if not (self.result and self.isVisible() and appearance.colouring == columns.CLUSTER):
            return
        shown = [plot.point_colours for plot in self.plots if plot.isVisible()]
        labels = columns.peek_labelling(state.context, columns.CLUSTER)
        if labels and all(
            each and each.title == columns.CLUSTER and each.column != labels for each in shown
        ):
            point_colours = PointColours.from_column(columns.CLUSTER, labels)
            for plot in self.plots[: len(shown)]:
                plot.set_point_colours(point_colours)
                plot.viewport().repaint()

    def show_result(self, result: _UmapAppearance) -> None:
        if len(result.plot_colours) != len(self.visible_embeddings):
            self.invalidate()
        for plot, point_colours in zip(self.plots, result.plot_colours, strict=False):
            plot.set_facet_labels(result.facet_labels)
            if not point_colours.has_same_data(plot.point_colours):
                plot.set_point_colours(point_colours)
        state, (point_colours, *_) = self.state, result.plot_colours
        self.second_colouring_bar.set_blend_state(
            result.can_blend, point_colours.blended_with is not None
        )
        if (
            isinstance(point_colours.column, Labels)
            and point_colours.title != state.appearance.grouping
        ):
            state.appearance.colour_by(point_colours.title, group=True)
        elif (
            state.appearance.blended and state.appearance.second_colouring and not result.can_blend
        ):
            # Labellings cannot be blended, so they need a separate plot.
            state.appearance.blended = False
            self.invalidate()
        self._layouts.update_plots()

    def _reset_view(self) -> None:
        super()._reset_view()
        for plot in self.plots:
            plot.point_colours = None
            self._layouts.clear_plot(plot)
            plot.set_facet_labels(None)
        self.threshold_bar.set_colourings([], np.zeros(0, bool))

    def _update_threshold_bar(self) -> None:
        if self.result and (points := self.plots[0].points) is not None:
            self.threshold_bar.set_colourings(self.result.colourings, np.isfinite(points[:, 0]))

    def _populate_embedding_combos(self) -> None:
        options = [(embedding.title, embedding.name) for embedding in self._available_embeddings]
        self.joint_button.setVisible(len(self.state.modalities) == 2)
        self.joint_button.setChecked(self.visible_embeddings[-1] is embeddings.JOINT)
        for combo, embedding in zip_longest(self.embedding_combos, self.visible_embeddings):
            combo.setVisible(embedding is not None and len(options) > 1)
            combo.set_options(options)
            combo.select_value(embedding and embedding.name)

    def _on_embedding_selected(self) -> None:
        combos = self.embedding_combos[: len(self.visible_embeddings)]
        self._show_embeddings(tuple(combo.value for combo in combos))

    def _toggle_joint_map(self) -> None:
        right = embeddings.get_initial_embeddings(self.state.context)[-1]
        if self.joint_button.isChecked():
            right = embeddings.JOINT
        self._show_embeddings((self.visible_embeddings[0].name, right.name))

    def _show_embeddings(self, names: tuple[str, ...]) -> None:
        previous, self.state.appearance.embeddings = self.visible_embeddings, names
        for index, embedding in enumerate(self.visible_embeddings):
            if embedding != previous[index]:  # Clear the previous embedding's points.
                self._layouts.clear_plot(self.plots[index])
        self.invalidate()

    def _create_tool_button(self, tool: DragTool) -> QToolButton:
        icon_name, shortcut, tooltip = _TOOLS[tool]
        button = create_toggle_button(icon_name, f"{tooltip} ({shortcut})")
        button.setChecked(tool == "lasso")
        button.setShortcut(shortcut)
        button.clicked.connect(lambda: self._set_drag_tool(tool))
        self.tool_buttons.addButton(button)
        return button

    def _set_drag_tool(self, tool: DragTool) -> None:
        for plot in self.plots:
            plot.tool = tool
        self.grid.set_drag_tool(tool)


def _is_peak(colouring: Colouring) -> bool:
    return isinstance(colouring, Feature) and colouring.modality == "atac"
