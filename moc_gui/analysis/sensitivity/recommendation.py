"""Recommendation of a parameter setting from a finished sweep."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from moc_gui.params import format_param_value, get_param_title

_MIN_EQUIVALENT_ARI = 0.95
"""Clusterings that agree at this ARI differ only by a few cells at cluster boundaries."""
_SCORE_TOLERANCE = 1
"""One cluster can pass or miss the test of a gap by chance."""


@dataclass(frozen=True)
class Recommendation:
    text: str
    row: int | None = None
    """The sweep table's row of the recommended setting, if there is one."""


def recommend_setting(
    table: pd.DataFrame, current_values: Mapping[str, object], min_agreement: float
) -> Recommendation:
    """Choose the setting with the most clusters that a density gap separates.

    Where a resolution is varied, each cluster without a gap counts against a setting. The current
    setting is kept if it is nearly the best. Otherwise stability breaks a tie.

    Parameters
    ----------
    table
        The sweep's table, with one row per setting.
    current_values
        The current value of each varied parameter.
    min_agreement
        The lowest ARI between the clusters of the first setting and those of any other.
    """
    if len(table) == 1:
        return Recommendation("Give several values, to compare them.")
    titles = " and ".join(map(get_param_title, current_values))
    if min_agreement >= _MIN_EQUIVALENT_ARI:
        return Recommendation(
            f"{titles}: the choice does not matter. All these give much the same clusters."
        )
    candidates = table[table["distinct"] > 0]
    if candidates.empty:
        return Recommendation(
            "None can be recommended: no setting gives a cluster separated by a density gap."
        )
    scores = candidates["distinct"]
    if any(name.endswith("resolution") for name in current_values):
        scores = scores - (candidates["clusters"] - candidates["distinct"])
    elif len(candidates) == len(table) and np.ptp(scores) <= _SCORE_TOLERANCE:
        return Recommendation(
            f"{titles}: the choice does not matter for the distinct clusters. Only boundaries "
            "within continua move."
        )
    is_current = np.all(
        [candidates[name] == value for name, value in current_values.items()], axis=0
    )
    is_kept = is_current & (scores >= scores.max() - _SCORE_TOLERANCE)
    row = int(
        is_kept.idxmax()
        if is_kept.any()
        else candidates["stability"][scores == scores.max()].idxmax()
    )
    setting = ", ".join(
        f"{get_param_title(name)} {format_param_value(table[name][row])}" for name in current_values
    )
    reason = (
        f"a gap separates {table['distinct'][row]:.0f} of its {table['clusters'][row]} clusters"
    )
    return Recommendation(f"{'Keep' if is_kept.any() else 'Use'} {setting}: {reason}.", row)
