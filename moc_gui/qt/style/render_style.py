"""The current rendering style of plots: for the screen, or for an exported figure."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class RenderStyle:
    """Rendering options for plots. The defaults are those for the screen."""

    is_figure: bool = False
    theme: str | None = None
    font: str = ""
    colour_map: str = ""
    """A key of `colours.COLOUR_MAPS` that overrides each plot's colour map, or empty."""
    dot_size: float = 1.0
    """The point diameter, as a multiple of the default."""
    show_labels: bool = True
    """Whether cluster and gene labels are drawn among the points."""
    pixels_per_unit: float = 1.0
    """The resolution of raster items, in image pixels per plot unit."""


_SCREEN_STYLE = RenderStyle()
_CURRENT_STYLE = ContextVar("style", default=_SCREEN_STYLE)


def get_render_style() -> RenderStyle:
    return _CURRENT_STYLE.get()


@contextmanager
def use_render_style(style: RenderStyle) -> Iterator[None]:
    """Make `style` current. The caller must redraw the plots on entry and after exit."""
    token = _CURRENT_STYLE.set(style)
    try:
        yield
    finally:
        _CURRENT_STYLE.reset(token)
