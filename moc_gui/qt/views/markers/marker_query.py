"""The query that all marker views share: a contrast between cells, in one modality."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PySide6.QtCore import QObject, Signal

from moc_gui.analysis import columns, gene_lists, interpretation
from moc_gui.analysis.gene_lists import FeatureList
from moc_gui.analysis.interpretation import Contrast
from moc_gui.data import Labels, Modality
from moc_gui.engine.workspace import StepContext
from moc_gui.qt.controls.async_view import AsyncView
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.errors import NotApplicableError

_MAX_PLOTTED_GROUPS = 150
_MAX_LISTED_FEATURES, _MAX_MARKERS_PER_GROUP = 500, 20


@dataclass(frozen=True)
class MarkerQuery:
    """The cells to contrast, the modality to test and the features to plot."""

    modality: Modality
    grouping: str
    explicit_contrast: Contrast | None
    """If None, each group of `grouping` is tested against the rest."""
    group: str | None
    """The group whose markers are listed. The first group is used if this one does not exist."""
    custom_features: tuple[str, ...] = ()
    """Feature names to plot in place of the markers."""

    def build_contrast(self, context: StepContext) -> Contrast:
        """Return the explicit contrast, or else build one from `grouping`.

        Subclusters are tested only against each other. Against all cells, they would all have the
        same markers.
        """
        if self.explicit_contrast:
            return self.explicit_contrast
        groups = columns.get_labelling(context, self.grouping)
        is_subclustering = context.config.focus and columns.is_computed_clustering(
            context, self.grouping
        )
        return Contrast(groups, labelled_only=bool(is_subclustering) and len(groups.names) > 1)

    def get_plot_groups(self, context: StepContext) -> Labels:
        """Return the contrast's groups, adding "the rest" beside a single group."""
        groups = self.build_contrast(context).groups
        interpretation.check_group_count(groups)
        if len(groups.names) > _MAX_PLOTTED_GROUPS:
            raise NotApplicableError(
                f"This plot shows at most {_MAX_PLOTTED_GROUPS} groups, not {len(groups.names):,}."
            )
        if len(groups.names) == 1 and not self.build_contrast(context).labelled_only:
            return Labels((groups.codes < 0).astype(np.int32), (groups.names[0], "the rest"))
        return groups

    def get_plot_features(self, context: StepContext, target_count: int) -> FeatureList:
        """Return `custom_features`, or else about `target_count` of the top markers."""
        if self.custom_features:
            if (
                len(
                    (
                        feature_list := gene_lists.find_features(context, self.custom_features)
                    ).indices
                )
                > _MAX_LISTED_FEATURES
            ):
                raise NotApplicableError(
                    f"This plot shows at most {_MAX_LISTED_FEATURES} genes. Score has no limit."
                )
            return feature_list
        contrast = self.build_contrast(context)
        markers_per_group = min(
            _MAX_MARKERS_PER_GROUP, max(1, target_count // len(contrast.groups.names))
        )
        if not (
            top_indices := interpretation.get_top_marker_indices(
                context, self.modality, contrast, markers_per_group
            )
        ):
            raise NotApplicableError("No feature is significantly higher in any of these groups.")
        return FeatureList(self.modality, top_indices)

    def get_group_name(self, contrast: Contrast) -> str:
        names = contrast.groups.names
        return self.group if self.group is not None and self.group in names else names[0]

    def get_group_markers(
        self, context: StepContext, modality: Modality | None = None
    ) -> tuple[str, pd.DataFrame]:
        """Return the current group's name and its markers in `modality`, by default the query's."""
        contrast = self.build_contrast(context)
        table = interpretation.find_group_markers(context, modality or self.modality, contrast)
        group = self.get_group_name(contrast)
        return group, table[table["group"] == group]

    def get_ranked_markers(self, context: StepContext) -> tuple[str, pd.DataFrame]:
        """Return the current group's name and markers: top markers first, then by p-value."""
        group, table = self.get_group_markers(context)
        top_markers = interpretation.select_top_markers(table, group, len(table))
        return group, pd.concat([top_markers, table.drop(top_markers.index)])


class MarkerQueryModel(QObject):
    """Observable holder of the current marker query."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.query: MarkerQuery | str = ""
        """The query, or a hint to show if none can be built yet."""

    def set_query(self, query: MarkerQuery | str) -> None:
        if query != self.query:
            self.query = query
            self.changed.emit()


class MarkerQueryView[T](AsyncView[T]):
    """Base class for views that follow a `MarkerQueryModel`."""

    def __init__(self, state: AppState, query_model: MarkerQueryModel) -> None:
        super().__init__(state)
        self.query_model = query_model
        query_model.changed.connect(self.invalidate)

    def create_job(self) -> Callable[[StepContext], T] | str:
        query = self.query_model.query
        return query if isinstance(query, str) else self.create_query_job(query)

    def create_query_job(self, query: MarkerQuery) -> Callable[[StepContext], T] | str:
        """Return the job that computes this view's result for `query`, or a hint to show."""
        raise NotImplementedError
