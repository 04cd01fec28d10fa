"""Sub-analyses: analyses of some of the cells, each with its own parameters.

`config.params` always belongs to `config.focus`. The parameters of the other analyses, including
that of all cells, wait in `config.subanalyses`.
"""

from dataclasses import replace

from moc_gui.data import CellSet
from moc_gui.engine.cluster_edits import SubAnalysis
from moc_gui.engine.config import AnalysisConfig
from moc_gui.params.clustering import ClusteringParams


def with_focus(config: AnalysisConfig, focus: CellSet | None) -> AnalysisConfig:
    """Switch to the analysis of `focus`. A new one starts from the current parameters."""
    if focus == config.focus:
        return config
    kept = {subanalysis.focus: subanalysis.params for subanalysis in config.subanalyses}
    whole_params = config.params.with_changes(**dict(kept.get(None, ())))
    kept[config.focus] = tuple(
        (name, value)
        for name, value in config.params
        if config.focus is None
        or name in ClusteringParams.model_fields
        or value != getattr(whole_params, name)
    )
    params = whole_params.with_changes(**dict(kept.pop(focus))) if focus in kept else config.params
    # A fixed order makes the config independent of the order of the visits.
    ordered = sorted(kept, key=lambda cells: (-len(cells), cells.digest) if cells else (0, b""))
    others = tuple(SubAnalysis(cells, kept[cells]) for cells in ordered)
    return replace(config, focus=focus, params=params, subanalyses=others)


def list_cell_sets(config: AnalysisConfig) -> list[CellSet]:
    """Return the cells of every sub-analysis, including the current one."""
    return [kept.focus for kept in with_focus(config, None).subanalyses if kept.focus]


def without_subanalysis(config: AnalysisConfig) -> AnalysisConfig:
    """Discard the current sub-analysis, with its edits. A graft of its tree remains."""
    focus, config = config.focus, with_focus(config, None)
    return replace(
        config,
        subanalyses=tuple(kept for kept in config.subanalyses if kept.focus != focus),
        tree_edits=tuple(edit for edit in config.tree_edits if edit.focus != focus),
        merges=tuple(merge for merge in config.merges if merge.focus != focus),
    )
