"""The base class of the parameter panels."""

from PySide6.QtWidgets import QWidget

from moc_gui.params import Params, get_param_names
from moc_gui.params.fields import ParamGroup
from moc_gui.qt.controls.factories import (
    STRETCH,
    LayoutItem,
    create_button,
    create_collapsible,
    create_column,
    create_label,
    create_row,
    retain_size_when_hidden,
)
from moc_gui.qt.controls.parameter_form import ParameterForm
from moc_gui.qt.state.app_state import AppState


class MethodPanel(QWidget):
    """A form for `main_names`, and a collapsed "More" section for `advanced_groups`."""

    def __init__(
        self, state: AppState, main_names: list[str], *advanced_groups: ParamGroup
    ) -> None:
        super().__init__()
        self.state, self.parameter_names = state, [*main_names, *get_param_names(*advanced_groups)]
        self.form, self.advanced_form = (
            ParameterForm(state, main_names),
            ParameterForm(state, get_param_names(*advanced_groups)),
        )
        self.reset_button = create_button(
            "Reset",
            "Return these parameters to their defaults.",
            self._reset_parameters,
            "restore",
            "flat",
        )
        retain_size_when_hidden(self.reset_button)
        state.changed.connect(self._update_reset_button)

    def build_layout(self, title: str, *extra_items: LayoutItem) -> None:
        """Lay out the panel, with `extra_items` between the main form and the "More" section."""
        heading = create_row(create_label(title, "heading"), STRETCH, self.reset_button)
        self.setLayout(
            create_column(
                heading,
                self.form,
                *extra_items,
                create_collapsible("More", self.advanced_form),
                margin=6,
            )
        )

    def _update_reset_button(self) -> None:
        params, defaults = self.state.config.params, Params()
        self.reset_button.setVisible(
            any(getattr(params, name) != getattr(defaults, name) for name in self.parameter_names)
        )

    def _reset_parameters(self) -> None:
        self.state.set_params(
            "reset parameters",
            None,
            **{name: getattr(Params(), name) for name in self.parameter_names},
        )
