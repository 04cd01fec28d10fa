"""The panel of scCross parameters, for the rare-group search."""

from moc_gui.analysis.rare import problem_setup
from moc_gui.data import Bicluster
from moc_gui.methods.rare.sccross.objective import DEFAULT_MU
from moc_gui.params import get_param_names, get_param_title
from moc_gui.qt.controls.factories import STRETCH, create_check_box, create_label, create_row
from moc_gui.qt.jobs.runner import JobSlot
from moc_gui.qt.panels.method_panel import MethodPanel
from moc_gui.qt.state.app_state import AppState


class RarePanel(MethodPanel):
    def __init__(self, state: AppState) -> None:
        super().__init__(state, get_param_names("sccross"), "sccross_more")
        self.auto_boxes = {
            "kappa": create_check_box("κ", "Set κ to 100 / cells, as in the paper."),
            "mu": create_check_box(
                "μ",
                "Set μ to 0.1, as in the paper, and higher for each group whose best genes "
                "many of its cells lack, as in shallow data. "
                "Each group then has its own; the chosen group's is shown.",
            ),
        }
        for name, check_box in self.auto_boxes.items():
            check_box.clicked.connect(lambda _=False, name=name: self._toggle_automatic(name))
        self.form.automatic_values["mu"] = DEFAULT_MU
        self.build_layout(
            "Rare cells",
            create_row(create_label("Automatic"), STRETCH, *self.auto_boxes.values()),
        )
        self._kappa_slot = JobSlot(state.runner, "background")
        self._kappa_slot.succeeded.connect(self._show_automatic_kappa)
        state.changed.connect(self._update_automatic_controls)
        state.counts_read.connect(self._update_automatic_controls)
        state.requests.rare_group_shown.connect(self._show_automatic_mu)

    def _update_automatic_controls(self) -> None:
        for name, check_box in self.auto_boxes.items():
            check_box.setChecked(self.state.config.get_setting(name) is None)
        # A background job must not trigger reading the counts: it has no progress bar or Stop.
        if self.state.project.workspace.loaded_dataset:
            self.state.jobs.submit(self._kappa_slot, problem_setup.compute_automatic_kappa)

    def _show_automatic_kappa(self, kappa: float) -> None:
        self.form.automatic_values["kappa"] = kappa
        self.form.update_editors()

    def _show_automatic_mu(self, group: Bicluster | None) -> None:
        if group and group.mu is not None and self.state.config.params.mu is None:
            self.form.automatic_values["mu"] = group.mu
            self.form.update_editors()

    def _toggle_automatic(self, name: str) -> None:
        value = (
            None if self.auto_boxes[name].isChecked() else self.form.automatic_values.get(name, 0.1)
        )
        self.state.set_params(f"change {get_param_title(name)}", None, **{name: value})
