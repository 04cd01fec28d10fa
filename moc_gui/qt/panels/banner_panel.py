"""The banners above the plots: errors, autosave recovery, and edits that restrict the analysis."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from PySide6.QtWidgets import QWidget

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import edits, steering, subanalyses
from moc_gui.analysis.loading import FingerprintMismatchError
from moc_gui.data import Labels, Orientation, Source
from moc_gui.engine.workspace import NotComputedError
from moc_gui.io.formats.orientation import UnknownOrientationError
from moc_gui.io.workbooks import AmbiguousSheetError
from moc_gui.qt.controls import prompts
from moc_gui.qt.controls.banner import Banner
from moc_gui.qt.controls.factories import create_column
from moc_gui.qt.dialogs.annotation_dialog import copy_labels_to_annotation
from moc_gui.qt.documents.autosave import find_orphaned_autosaves
from moc_gui.qt.documents.document import Document
from moc_gui.qt.jobs.runner import Failure
from moc_gui.qt.state.app_state import AppState
from moc_gui.runtime.errors import DataMissingError, InputError

type BannerActions = dict[str, Callable[[], object]]


class BannerPanel(QWidget):
    """A column of banners, each of which is hidden unless it has a message."""

    def __init__(self, state: AppState, document: Document) -> None:
        super().__init__()
        self.state, self.document = state, document
        self.error_banner, self.recovery_banner, self.focus_banner, self.rare_search_banner = (
            Banner(),
            Banner(),
            Banner(),
            Banner(),
        )
        self.irreproducible_banner, self.corrections_banner = Banner(), Banner()
        self.setLayout(
            create_column(
                self.error_banner,
                self.recovery_banner,
                self.irreproducible_banner,
                self.corrections_banner,
                self.focus_banner,
                self.rare_search_banner,
            )
        )
        document.irreproducible_detected.connect(self._show_irreproducible)
        state.opened.connect(self.irreproducible_banner.hide)
        state.notifications.failed.connect(self._show_failure)
        state.opened.connect(self.error_banner.hide)
        state.changed.connect(self._update_config_banners)
        self._update_recovery_banner()

    def _show_failure(self, failure: Failure) -> None:
        actions: BannerActions = {}
        if isinstance(failure.error, DataMissingError):
            actions = {
                "Locate files…": partial(self._ask_for_counts_location, False),
                "Locate folder…": partial(self._ask_for_counts_location, True),
            }
            if isinstance(failure.error, FingerprintMismatchError):
                fresh_source = replace(self.state.project.workspace.source, read_before=())
                actions["Read anew"] = partial(
                    self.state.requests.reload_requested.emit, fresh_source
                )
        elif isinstance(failure.error.__cause__, UnknownOrientationError):
            actions = {
                f"Cells in {orientation}": partial(self._reopen_with_orientation, orientation)
                for orientation in get_args(Orientation.__value__)
            }
        elif (
            isinstance(ambiguity := failure.error.__cause__, AmbiguousSheetError)
            and (source := self.document.last_source)
            and ambiguity.path in source.with_absolute_paths().all_paths
        ):
            actions = {"Choose sheet…": partial(self._reopen_with_sheet, source, ambiguity)}
        actions["Details"] = lambda: prompts.show_information(
            self, "Details", failure.message, failure.details
        )
        self.error_banner.show_message(
            failure.message, actions | {"Close": self.error_banner.hide}, "error"
        )

    def _show_irreproducible(self, names: list[str]) -> None:
        saved_name = f"{names[0]} (saved)"
        self.irreproducible_banner.show_message(
            f"This version of moc-gui does not give the same result for: {', '.join(names)}. "
            "What you saved is shown, and after any change it stays as a labelling: "
            f"“{saved_name}”.",
            {
                "Show": lambda: self.state.appearance.colour_by(saved_name, group=True),
                "Close": self.irreproducible_banner.hide,
            },
        )

    def _ask_for_counts_location(self, is_directory: bool) -> None:
        if paths := prompts.ask_open_paths(
            self, "Where are the project's counts?", directory=is_directory
        ):
            self.error_banner.hide()
            self.document.relocate_counts(paths)

    def _reopen_with_orientation(self, orientation: Orientation) -> None:
        if source := self.document.last_source:
            self.document.open_source(replace(source, cells_in=orientation))

    def _reopen_with_sheet(self, source: Source, ambiguity: AmbiguousSheetError) -> None:
        if sheet := prompts.ask_sheet(self, ambiguity):
            self.document.open_source(
                source.with_absolute_paths().with_paths(
                    lambda path: sheet if path == ambiguity.path else path
                )
            )

    def _update_recovery_banner(self) -> None:
        autosave_paths = [
            path for path in find_orphaned_autosaves() if path != self.document.autosave.path
        ]
        if not autosave_paths:
            self.recovery_banner.hide()
            return

        def recover(path: Path) -> None:
            self.recovery_banner.hide()
            self.document.recover_autosave(path)

        def discard(path: Path) -> None:
            path.unlink(missing_ok=True)
            self._update_recovery_banner()

        timestamp = datetime.fromtimestamp(autosave_paths[0].stat().st_mtime).strftime(
            "%d %B, %H:%M"
        )
        actions: BannerActions = {
            "Recover": partial(recover, autosave_paths[0]),
            "Discard": partial(discard, autosave_paths[0]),
        }
        self.recovery_banner.show_message(
            f"moc-gui ended with unsaved work ({timestamp}).",
            actions | {"Later": self.recovery_banner.hide},
        )

    def _update_config_banners(self) -> None:
        config = self.state.config
        self._update_corrections_banner()
        if config.focus is None:
            self.focus_banner.hide()
        else:
            self.focus_banner.show_message(
                f"Reclustering {len(config.focus):,} cells.",
                {
                    "Graft into the tree": self._graft_subanalysis,
                    "Keep these labels…": self._keep_reclustered_labels,
                    "Back to all cells": self._clear_focus,
                    "Discard": lambda: self.state.edit_config(
                        subanalyses.without_subanalysis(self.state.config),
                        "discard the sub-analysis",
                    ),
                },
            )
        constraints = [f"starts from {len(config.rare_start):,} cells"] if config.rare_start else []
        constraints += (
            [f"leaves out {len(config.rare_excluded):,} cells"] if config.rare_excluded else []
        )
        if constraints:
            self.rare_search_banner.show_message(
                f"The rare-cell search {' and '.join(constraints)}.",
                {"Search all cells": self._clear_rare_constraints},
            )
        else:
            self.rare_search_banner.hide()

    def _update_corrections_banner(self) -> None:
        state, config = self.state, self.state.config
        descriptions: list[str] = []
        actions: BannerActions = {}
        if config.dropped:
            descriptions.append(f"dropped {len(config.dropped):,} cells")
            undropped_config = replace(config, dropped=None)
            actions["Bring cells back"] = lambda: state.edit_config(
                undropped_config, "bring dropped cells back"
            )
        if config.restored:
            descriptions.append(f"restored {len(config.restored):,} cells that fail QC")
            actions["Apply QC again"] = lambda: state.edit_config(
                replace(config, restored=None), "apply QC to restored cells"
            )
        if edits.get_merges(config, columns.CLUSTER):
            descriptions.append("merged clusters, which stay merged at any resolution")
            unmerged_config = edits.without_merges(
                config, columns.CLUSTER, np.ones(len(state.context.cells), bool)
            )
            actions["Take all apart"] = lambda: state.edit_config(
                unmerged_config, "take merged clusters apart"
            )
        if descriptions:
            self.corrections_banner.show_message(f"You have {' and '.join(descriptions)}.", actions)
        else:
            self.corrections_banner.hide()

    def _graft_subanalysis(self) -> None:
        state = self.state
        try:
            config = steering.with_graft(state.context.fork(allow_compute=False))
        except NotComputedError:
            state.notifications.announced.emit("The clusters are not ready yet.")
        except InputError as error:
            state.notifications.failed.emit(Failure.from_exception(error))
        else:
            state.edit_config(config, "graft the sub-analysis")

    def _clear_focus(self) -> None:
        self.state.edit_config(
            subanalyses.with_focus(self.state.config, None), "return to all cells"
        )

    def _clear_rare_constraints(self) -> None:
        self.state.edit_config(
            replace(self.state.config, rare_start=None, rare_excluded=None), "search all cells"
        )

    def _keep_reclustered_labels(self) -> None:
        state = self.state
        if not isinstance(clusters := columns.peek_column(state.context, columns.CLUSTER), Labels):
            state.notifications.announced.emit("The clusters are not ready yet.")
            return
        single_group, annotation = (
            Labels(clusters.codes.clip(max=0), ("all",)),
            state.config.annotation,
        )
        parent_name = single_group.find_majority_labels(annotation)[0] if annotation else ""
        prompt = "Put them in the annotation, each name starting with:"
        prefix = prompts.ask_text(self, "Keep labels", prompt, f"{parent_name or 'sub'} ")
        if prefix is not None:
            labels = Labels(clusters.codes, tuple(prefix + name for name in clusters.names))
            unfocused_config = subanalyses.with_focus(state.config, None)
            copy_labels_to_annotation(
                self, state, labels, "keep the reclustered labels", unfocused_config
            )
