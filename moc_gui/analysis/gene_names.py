"""Names of genes and peaks: parsing what users paste, and looking it up in the data."""

import re
from collections.abc import Sequence

from moc_gui.data import Modality
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.differential.enrichment import normalise_symbol
from moc_gui.runtime.progress import iter_cancellable

_SYMBOL_AFFIX_PATTERN = re.compile(
    r"[-_|:]ENS[A-Z]*G\d+(\.\d+)?$|^ENS[A-Z]*G\d+(\.\d+)?[-_|:]|^(GRC[hm]\d+|hg\d+|mm\d+)[-_]+"
)
"""Affixes that tools add to make a gene symbol unique: an Ensembl ID or a genome name."""
_NAME_CHARACTER = r"""[^\s,;|"'“”‘’()\[\]]"""
_NAME_PATTERN = re.compile(rf"{_NAME_CHARACTER}+(?:\({_NAME_CHARACTER}+\){_NAME_CHARACTER}*)*")
"""A feature name. Parentheses belong to it only as in Drosophila's `l(2)gl` and `su(Hw)`."""


def describe_missing_names(names: Sequence[str], location: str) -> str:
    """Return a note that `names` are not in `location`, or "" if there are none."""
    listed_names = ", ".join(names[:8]) + "…" * (len(names) > 8)
    return f"Names not in {location} ({len(names)}): {listed_names}" if names else ""


def parse_feature_names(text: str) -> tuple[str, ...]:
    """Parse unique names from a pasted spreadsheet column, delimited text, or R or Python list."""
    return tuple(dict.fromkeys(_NAME_PATTERN.findall(re.sub(r"\bc\((?!\d)", "", text))))


def extract_symbol(name: str) -> str:
    """Strip an Ensembl ID or genome affix: `CD79A_ENSG00000105369` becomes `CD79A`."""
    return _SYMBOL_AFFIX_PATTERN.sub("", name)


@step("Indexing {modality} names")
def build_feature_lookup(context: StepContext, modality: Modality) -> dict[str, int]:
    """Map each feature's normalised name, and the bare symbol within it, to its index.

    Keys come from `normalise_symbol`. Of duplicates, the first feature takes precedence.
    """
    index_by_symbol, index_by_name = dict[str, int](), dict[str, int]()
    for index, name in enumerate(iter_cancellable(context.data[modality].features)):
        index_by_symbol.setdefault(normalise_symbol(extract_symbol(name)), index)
        index_by_name.setdefault(normalise_symbol(name), index)
    return index_by_symbol | index_by_name


def match_features(
    context: StepContext, modality: Modality, names: Sequence[str]
) -> tuple[list[int], list[str]]:
    """Return the distinct indices of the features in `names`, and the names that match none."""
    lookup = build_feature_lookup(context, modality)
    indices = dict.fromkeys(lookup[key] for key in map(normalise_symbol, names) if key in lookup)
    return list(indices), [name for name in names if normalise_symbol(name) not in lookup]
