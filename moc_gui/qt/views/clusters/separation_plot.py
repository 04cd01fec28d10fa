"""Stacked histograms of two groups along the axis that separates them best."""

import numpy as np

from moc_gui.methods.clustering.splits.separation import Separation
from moc_gui.qt.plots.plot import Plot

_BIN_COUNT = 40
_MAX_AXIS_LABEL_CHARACTERS = 16
"""The limit for both names together."""
type Group = tuple[str, int]
"""A name and a colour."""


def draw_separation(plot: Plot, separation: Separation, first: Group, second: Group) -> None:
    """Add the histograms to `plot`, with `second` on the left."""
    all_scores = separation.second_scores, separation.first_scores
    low, high = np.quantile(np.concatenate(all_scores), [0.005, 0.995])
    edges = np.linspace(min(low, -0.3), max(high, 1.3), _BIN_COUNT + 1)
    bottoms, plot.legend_entries = np.zeros(_BIN_COUNT), [second, first]
    for scores, (_, colour) in zip(all_scores, plot.legend_entries, strict=True):
        heights = np.histogram(scores, edges)[0]
        plot.add_bars(
            [colour] * _BIN_COUNT, x0=edges[:-1], x1=edges[1:], y0=bottoms, height=heights
        )
        bottoms = bottoms + heights
    plot.set_default_range((edges[0], edges[-1]), (0, bottoms.max()), padding=0.02)
    names = [second[0], first[0]]
    plot.figure_name = f"{first[0]} against {second[0]}"
    names_fit = sum(map(len, names)) <= _MAX_AXIS_LABEL_CHARACTERS
    plot.bottom_axis.set_tick_labels(
        names if names_fit else ["", ""], np.array([0, 1]), allow_rotation=False
    )
    plot.colour_bar.show_legend(() if names_fit else plot.legend_entries)
