"""The antibodies of CITE-seq data, as centred log ratios (CLR)."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from moc_gui.analysis.loading import peek_overview
from moc_gui.data import Values
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.runtime.errors import NotApplicableError

_SUFFIX = " (protein)"
_REAGENT_SUFFIX = re.compile(r"(?i)[-._ ]total.?seq.?[ABC]?$")


def list_protein_columns(context: StepContext) -> list[str]:
    """Return the column name of each antibody, such as `CD3 (protein)`. This needs no counts."""
    overview = peek_overview(context)
    return _format_names(overview.antibodies) if overview else []


def extract_protein_names(text: str, column_names: Iterable[str]) -> tuple[list[str], str]:
    """Return those antibodies among `column_names` that `text` lists, and the rest of `text`."""
    matched_names = []
    for name in sorted(
        (name for name in column_names if name.endswith(_SUFFIX)), key=len, reverse=True
    ):
        text, count = re.subn(rf"(?i)(?<![\w-]){re.escape(name)}", " ", text)
        matched_names += [name] * bool(count)
    return matched_names, text


def _format_names(antibodies: tuple[str, ...]) -> list[str]:
    short_names = [_REAGENT_SUFFIX.sub("", name) for name in antibodies]
    names = short_names if len(set(short_names)) == len(antibodies) else antibodies
    return [name + _SUFFIX for name in names]


@step("Normalising the antibodies")
def compute_protein_levels(context: StepContext) -> pd.DataFrame:
    """Compute ln(1 + count) minus its mean over each cell's antibodies; NaN where not measured."""
    if not (antibodies := context.data["rna"].auxiliary.get("antibodies")):
        raise NotApplicableError("The data has no antibodies.")
    logs = pd.DataFrame(
        np.log1p(antibodies.counts[:].toarray()), columns=_format_names(tuple(antibodies.features))
    )
    # A single antibody would be 0 in every cell.
    return logs.sub(logs.mean(axis=1).where(logs.count(axis=1) > 1, 0), axis=0)


def get_protein_column(context: StepContext, name: str) -> Values:
    return Values(compute_protein_levels(context)[name].to_numpy(np.float64))
