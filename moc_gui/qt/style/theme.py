"""Colour tokens, the stylesheet template that they are substituted into, and icons."""

import json
from functools import cached_property
from importlib.resources import files
from string import Template

import qtawesome
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QColor, QIcon, QPalette, QPixmap
from PySide6.QtWidgets import QApplication

from moc_gui.runtime.temporary_directory import ManagedTemporaryDirectory

_RESOURCES = files("moc_gui_resources")
_TOKENS: dict[str, dict[str, str]] = json.loads((_RESOURCES / "colours.json").read_text())
_STYLESHEET_ICONS = {
    "close_icon": ("close", "muted"),
    "down_icon": ("chevron-down", "muted"),
    "back_icon": ("arrow-left", "text"),
    "forward_icon": ("arrow-right", "text"),
    "up_icon": ("arrow-up", "text"),
    "check_icon": ("check-bold", "on_accent"),
}


class Theme(QObject):
    """The application's colour theme, "dark" or "light"."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.name = "dark"

    @cached_property
    def _icon_directory(self) -> ManagedTemporaryDirectory:
        return ManagedTemporaryDirectory()

    def get_colour(self, token: str, name: str | None = None) -> QColor:
        """Return the colour of `token` in the theme `name`, which defaults to the current theme."""
        return QColor(_TOKENS[name or self.name][token])

    def apply(self, name: str) -> None:
        """Apply the theme `name` to the application. An unknown name selects "dark"."""
        self.name = name if name in _TOKENS else "dark"
        app = QApplication.instance()
        assert isinstance(app, QApplication)
        app.setStyleSheet("")  # Replacing a stylesheet directly takes several times as long.
        palette = app.palette()
        for role, token in (
            (QPalette.ColorRole.Text, "text"),
            (QPalette.ColorRole.WindowText, "text"),
            (QPalette.ColorRole.PlaceholderText, "muted"),
            (QPalette.ColorRole.Link, "accent"),
        ):
            palette.setColor(role, self.get_colour(token))
        app.setPalette(palette)
        tokens = dict(_TOKENS[self.name])
        # A Qt stylesheet can load images only from files.
        for key, (icon_name, token) in _STYLESHEET_ICONS.items():
            path = self._icon_directory.path / f"{self.name}-{icon_name}.png"
            qtawesome.icon(f"mdi6.{icon_name}", color=tokens[token]).pixmap(32, 32).save(str(path))
            tokens[key] = path.as_posix()
        app.setStyleSheet(Template((_RESOURCES / "style.qss").read_text()).substitute(tokens))
        self.changed.emit()


theme = Theme()


def get_icon(icon_name: str) -> QIcon:
    """Return a Material Design icon, in a grey that is legible in both themes."""
    return qtawesome.icon(f"mdi6.{icon_name}", color="#8791a3")


def load_logo() -> QPixmap:
    return QIcon(str(_RESOURCES / "logo.svg")).pixmap(256, 256)
