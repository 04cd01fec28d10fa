"""The menu of the columns that a comparison adjusts for."""

from collections.abc import Iterable

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QPushButton

from moc_gui.qt.controls.factories import escape_mnemonics, format_tooltip
from moc_gui.qt.state.app_state import AppState


class CovariateButton(QPushButton):
    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state, self._names = state, list[str]()
        self.setToolTip(
            format_tooltip(
                "Take other differences between the samples into account, such as batch."
            )
        )
        self.setMenu(QMenu(self))
        self.menu().triggered.connect(self._toggle_covariate)

    def set_columns(self, names: Iterable[str]) -> None:
        """Offer the columns `names`, and those that are covariates already."""
        covariates, menu = self.state.config.params.covariates, self.menu()
        if (offered := list(dict.fromkeys([*names, *covariates]))) != self._names:
            self._names = offered
            menu.clear()
            for name in offered:
                menu.addAction(escape_mnemonics(name)).setCheckable(True)
        for name, action in zip(offered, menu.actions(), strict=True):
            action.setChecked(name in covariates)
        self.setText(f"Adjust ({len(covariates)})" if covariates else "Adjust")
        self.setVisible(bool(offered))

    def _toggle_covariate(self, _: QAction) -> None:
        pairs = zip(self._names, self.menu().actions(), strict=True)
        covariates = tuple(name for name, action in pairs if action.isChecked())
        self.state.set_params("choose the covariates", covariates=covariates)
