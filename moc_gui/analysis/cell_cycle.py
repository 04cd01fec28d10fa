"""The cell cycle: its genes in the data, and each cell's scores and phase."""

import tomllib
from functools import cache, partial
from importlib.resources import files

import numpy as np

from moc_gui.analysis import quality
from moc_gui.analysis.gene_names import match_features
from moc_gui.analysis.module_scores import score_feature_list
from moc_gui.data import Array, Indices, Labels, Values
from moc_gui.engine.results import Result, result
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.linalg.normalised import compute_scale_factors, extract_csc
from moc_gui.runtime.errors import NotApplicableError

_MIN_GENES = 5
"""Fewer genes of a phase would measure whichever cell types express them."""


@cache
def load_phase_genes() -> dict[str, list[str]]:
    """Return the gene symbols of the phases `S` and `G2M`."""
    content = (files("moc_gui_resources") / "cell_cycle.toml").read_text(encoding="utf-8")
    return {phase: symbols.split() for phase, symbols in tomllib.loads(content).items()}


def find_phase_genes(context: StepContext) -> dict[str, Indices]:
    """Return the indices of the genes of each phase."""
    return {
        phase: np.sort(match_features(context, "rna", symbols)[0]).astype(int)
        for phase, symbols in load_phase_genes().items()
    }


@step("Scoring the cell cycle")
def compute_phase_expression(context: StepContext) -> dict[str, Array]:
    """Compute each cell's mean log expression of each phase whose genes the data has."""
    if "rna" not in context.data.modalities:
        return {}
    counts, total_counts = context.data["rna"].counts, quality.get_total_counts(context, "rna")
    scale = compute_scale_factors(total_counts, float(np.median(total_counts)))
    return {
        phase: extract_csc(counts, np.arange(len(scale)), genes, scale, log=True).mean(axis=1)
        for phase, genes in find_phase_genes(context).items()
        if len(genes) >= _MIN_GENES
    }


def compute_phase_scores(context: StepContext, phase: str) -> Values:
    """Compute the module score of the genes of `phase`, as scanpy and Seurat do."""
    if len(genes := find_phase_genes(context)[phase]) < _MIN_GENES:
        raise NotApplicableError(
            f"The data has {len(genes)} genes of the {phase} phase under their human or mouse "
            f"symbols, and the cell cycle needs {_MIN_GENES}."
        )
    return score_feature_list(context, "rna", tuple(genes.tolist()))


PHASE_SCORES = tuple(
    Result(f"cell_cycle_{phase.lower()}", partial(compute_phase_scores, phase=phase))
    for phase in ("S", "G2M")
)


@result("cell_cycle_phase")
def get_phases(context: StepContext) -> Labels:
    """Return each cell's phase with the higher score, or G1 if neither score is positive."""
    scores = [np.zeros(len(context.cells)), *(get(context).values for get in PHASE_SCORES)]
    return Labels(np.argmax(scores, axis=0).astype(np.int32), ("G1", "S", "G2M"))
