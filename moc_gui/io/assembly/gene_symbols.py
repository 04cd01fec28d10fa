"""Symbols for genes that a file names only by their Ensembl ids."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from moc_gui.data import Array, ModalityData, match_names
from moc_gui.data.genes import strip_id_version
from moc_gui.io.features import make_unique
from moc_gui.io.references.gene_models import read_symbols_by_id
from moc_gui.runtime.errors import InputError

_ENSEMBL_ID = re.compile(r"ENS[A-Z]*G\d+(\.\d+)?")


def lacks_symbols(features: Array) -> bool:
    """Return whether most of `features` are Ensembl ids."""
    return bool(match_names(_ENSEMBL_ID, features[:: 1 + len(features) // 100]).mean() > 0.5)


def add_gene_symbols(rna: ModalityData, annotation: Path, notes: list[str]) -> ModalityData:
    """Rename the genes whose names are ids in `annotation`. Their old names become their `ids`."""
    symbols = read_symbols_by_id(annotation)
    names = np.array([symbols.get(strip_id_version(name), name) for name in rna.features], object)
    renamed_count = np.sum(names != rna.features)
    if not renamed_count and lacks_symbols(rna.features):
        raise InputError(
            f"{annotation.name} has no symbol for any gene of the data, such as {rna.features[0]}. "
            "Use the annotation of the same species."
        )
    notes.append(f"Took {renamed_count:,} of {len(names):,} gene symbols from {annotation.name}.")
    return replace(
        rna, features=make_unique(names), ids=rna.features if rna.ids is None else rna.ids
    )
