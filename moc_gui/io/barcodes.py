"""Barcode matching that tolerates the prefixes, suffixes and separators that programs add.

A cell name is split into a core (its nucleotide sequence, if it has one) and a tag (the remainder,
which identifies the sample). For speed, regular expressions run once over all names, joined by
newlines.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from moc_gui.data import Array, Groups, Indices
from moc_gui.runtime.progress import track_progress

_NAME_PARTS = re.compile(r"(?m)^(?:(.*?)([ACGTN]{8,})x?(.*)|(.*)([-._]\d+)|(.*))$")
"""Captures a prefix, sequence and suffix; or a stem and number; or else the whole name."""
_NUMERIC_SUFFIX = re.compile(r"(?<=[ACGT]{4})-\d+$", re.MULTILINE)
_SAMPLE_SUFFIX = re.compile(r"[ACGTN]{8}[-.](\d+)$")
_RANDOM_SEQUENCE = re.compile(r"[ACGTN]{12}")
"""Shorter sequences identify the wells of a plate, and so recur in every sample."""
_MIN_SHARED_BARCODES = 20
_MIN_OVERLAP_RATIO = 4
"""Factor by which the overlap of two tags must exceed the overlap of either with any other tag."""
_MAX_TAGS = 1000
_MAX_CHANCE_OVERLAP = 0.1
"""Two runs that use 10x's smallest whitelist share a few percent of their barcodes."""


@dataclass(frozen=True)
class BarcodeMatch:
    """A mapping from query cells to reference cells. Its length is the number of matches."""

    rows: Indices
    """(n_query,) index of each query cell in the reference, or -1 if absent or ambiguous."""
    note: str = ""
    """An explanation for the user, if matching needed more than normalising the names."""

    def __len__(self) -> int:
        return int(np.count_nonzero(self.rows >= 0))


def match_barcodes(query: Array, reference: Array) -> Indices:
    """Return the index in `reference` of each name in `query`, or -1, comparing names only."""
    best_rows = _match_exactly(query, reference)
    if np.count_nonzero(best_rows >= 0) == min(len(query), len(reference)):
        return best_rows
    joined_names = [_normalise_names(names) for names in (query, reference)]
    variants = [joined_names]
    # Strip suffixes only if one side has none, so that "-1" never matches "-2".
    if not all(map(_NUMERIC_SUFFIX.search, joined_names)):
        variants.append([_NUMERIC_SUFFIX.sub("", string) for string in joined_names])
    for pair in variants:
        rows = _match_exactly(*(np.array(string.split("\n"), dtype=object) for string in pair))
        if np.count_nonzero(rows >= 0) > np.count_nonzero(best_rows >= 0):
            best_rows = rows
    return best_rows


def match_cells(query: Array, reference: Array) -> BarcodeMatch:
    """Match `query` to `reference`, even if the two tag their samples differently.

    The result of `match_barcodes` is returned unless matching by sequence, after inferring which
    tags correspond, matches more cells.
    """
    name_match = BarcodeMatch(match_barcodes(query, reference))
    if len(name_match) == min(len(query), len(reference)):
        return name_match
    (query_cores, query_tags), (reference_cores, reference_tags) = (
        split_barcodes(query),
        split_barcodes(reference),
    )
    query_cores, reference_cores = _factorise_jointly(query_cores, reference_cores)
    tag_mapping = _infer_tag_mapping(query_cores, query_tags, reference_cores, reference_tags)
    if not tag_mapping and _is_one_side_untagged(query_tags, reference_tags):
        rows = _match_exactly(query_cores, reference_cores)
    else:
        mapped_tags = np.array([tag_mapping.get(tag, tag) for tag in query_tags], dtype=object)
        rows = _match_by_tag_and_core(mapped_tags, query_cores, reference_tags, reference_cores)
    if len(core_match := BarcodeMatch(rows)) <= len(name_match):
        return name_match
    example_index = np.flatnonzero((rows >= 0) & (rows != name_match.rows))[0]
    example = f"“{query[example_index]}” is “{reference[rows[example_index]]}”"
    note = f"The two sides' prefixes or suffixes differ; by the barcodes they share, {example}."
    return BarcodeMatch(core_match.rows, note)


def match_within_samples(
    query: Array, query_samples: Array, reference: Array, reference_samples: Array
) -> BarcodeMatch:
    """Match cells by sample label and sequence, ignoring suffixes that a merge has added."""
    name_match = BarcodeMatch(
        match_barcodes(query_samples + " " + query, reference_samples + " " + reference)
    )
    if len(name_match) == min(len(query), len(reference)):
        return name_match
    core_rows = _match_by_tag_and_core(
        query_samples, split_barcodes(query)[0], reference_samples, split_barcodes(reference)[0]
    )
    return max(name_match, BarcodeMatch(core_rows), key=len)


def compute_match_upper_bounds(queries: Sequence[Array], references: Sequence[Array]) -> Array:
    """Compute an upper bound on the number of matches for each pair of barcode lists.

    Entry `(i, j)` counts the cells of `queries[i]` whose core occurs in `references[j]`.
    """
    name_lists = [
        np.array(_normalise_names(names).split("\n"), dtype=object)
        for names in (*queries, *references)
    ]
    cores = _factorise_jointly(*(split_barcodes(names)[0] for names in track_progress(name_lists)))
    query_cores, reference_cores = cores[: len(queries)], cores[len(queries) :]
    return np.array(
        [
            [np.isin(query, reference, kind="table").sum() for reference in reference_cores]
            for query in query_cores
        ]
    )


def is_chance_overlap(match: BarcodeMatch, query: Array, reference: Array) -> bool:
    """Return whether `match` is so small that two unrelated runs could overlap as much."""
    min_cell_count = min(len(query), len(reference))
    is_small_overlap = min_cell_count * _MAX_CHANCE_OVERLAP > max(
        len(match), _MIN_SHARED_BARCODES / 4
    )
    return is_small_overlap and are_random_sequences(query)


def are_random_sequences(names: Array) -> bool:
    """Return whether a subsample of `names` all contain a sequence of at least 12 bases."""
    return all(map(_RANDOM_SEQUENCE.search, names[:: len(names) // 50 + 1]))


def split_barcodes(names: Array) -> tuple[Array, Array]:
    """Split `names` into an array of cores and an array of tags.

    `a#AAAC-1`, `a:AAACx` and `a_AAAC` (sequences shortened) all have core `AAAC` and tag `a`.
    """
    groups = _NAME_PARTS.split(_join_lines(names)) if len(names) else []
    prefixes, sequences, suffixes, stems, numbers, full_names = (groups[n::7] for n in range(1, 7))
    cores = [
        sequence or stem or full_name or ""
        for sequence, stem, full_name in zip(sequences, stems, full_names, strict=True)
    ]
    affixes = [
        f"{prefix or ''} {suffix or number or ''}"
        for prefix, suffix, number in zip(prefixes, suffixes, numbers, strict=True)
    ]
    codes, uniques = pd.factorize(np.array(affixes, dtype=object))
    token_lists = [re.findall(r"[^\W_]+", affix) for affix in uniques]
    # Cell Ranger's default suffix "-1" does not identify a sample.
    if all(len(tokens) > 1 and tokens[-1] == "1" for tokens in token_lists):
        token_lists = [tokens[:-1] for tokens in token_lists]
    return np.array(cores, dtype=object), np.array(list(map("-".join, token_lists)), dtype=object)[
        codes
    ]


def _is_one_side_untagged(query_tags: Array, reference_tags: Array) -> bool:
    """Return whether one side has a single tag, so that a unique sequence identifies a cell.

    Numeric tags on both sides are treated as conflicting sample numbers.
    """
    has_one_tag = len(set(query_tags)) == 1 or len(set(reference_tags)) == 1
    return has_one_tag and not (query_tags[0].isdigit() and reference_tags[0].isdigit())


def _infer_tag_mapping(
    query_cores: Groups, query_tags: Array, reference_cores: Groups, reference_tags: Array
) -> dict[str, str]:
    """Map each query tag to the reference tag with the same sequences, where unambiguous."""
    query, reference = (
        pd.DataFrame({"core": query_cores, "a": query_tags}),
        pd.DataFrame({"core": reference_cores, "b": reference_tags}),
    )
    query_sizes, reference_sizes = query["a"].value_counts(), reference["b"].value_counts()
    n_pairs = np.bincount(query_cores, minlength=reference_cores.max() + 1)[reference_cores].sum()
    if max(len(query_sizes), len(reference_sizes)) > _MAX_TAGS or n_pairs > 10 * (
        len(query) + len(reference)
    ):
        return {}  # The same sequences occur in every sample, so they are uninformative.
    if (
        len(query_sizes) == len(reference_sizes) == 1
        and query_tags[0].isdigit()
        and reference_tags[0].isdigit()
    ):
        return {}  # The tags are "-1" and "-2", with no evidence of a merge.
    overlaps = query.merge(reference).groupby(["a", "b"]).size()
    tag_mapping = {}
    for (query_tag, reference_tag), overlap in overlaps[overlaps >= _MIN_SHARED_BARCODES].items():
        other_overlaps = [
            *overlaps[query_tag].drop(reference_tag),
            *overlaps[:, reference_tag].drop(query_tag),
            0,
        ]
        if overlap > max(
            _MIN_OVERLAP_RATIO * max(other_overlaps),
            min(query_sizes[query_tag], reference_sizes[reference_tag]) / 2,
        ):
            tag_mapping[query_tag] = reference_tag
    # If a reference tag is already mapped, a query tag of the same name must not match it.
    return {tag: f"not {tag}" for tag in tag_mapping.values()} | tag_mapping


def _join_lines(names: Array) -> str:
    return "\n".join([name.replace("\n", " ") for name in names])


def _normalise_names(names: Array) -> str:
    """Join `names` by newlines, undoing R's `.` for `-` and its `X` before a leading digit."""
    return re.sub(r"(?m)^X(?=\d)", "", _join_lines(names)).replace(".", "-").replace("_", "-")


def _factorise_jointly(*arrays: Array) -> list[Groups]:
    """Encode the values of `arrays` as shared integer codes, which are far faster to compare."""
    codes = pd.factorize(np.concatenate(arrays))[0]
    return np.split(codes, np.cumsum([len(array) for array in arrays[:-1]]))


def _match_exactly(query: Array, reference: Array) -> Indices:
    """Return the index in `reference` of each value in `query`, or -1 if absent or duplicated."""
    query_codes, reference_codes = _factorise_jointly(query, reference)
    rows = np.full(len(query_codes) + len(reference_codes), -1)
    rows[reference_codes] = np.where(
        np.bincount(reference_codes)[reference_codes] == 1, np.arange(len(reference_codes)), -1
    )
    return np.where(np.bincount(query_codes)[query_codes] == 1, rows[query_codes], -1)


def _match_by_tag_and_core(
    query_tags: Array, query_cores: Array, reference_tags: Array, reference_cores: Array
) -> Indices:
    n_names = len(query_cores) + len(reference_cores)
    sides = zip(
        _factorise_jointly(query_tags, reference_tags),
        _factorise_jointly(query_cores, reference_cores),
        strict=True,
    )
    return _match_exactly(*(tag * n_names + core for tag, core in sides))


def parse_sample_suffixes(barcodes: Array) -> Array | None:
    """Return the sample numbers that `cellranger aggr` appends, if all have one and they vary."""
    suffixes = []
    for barcode in barcodes:
        if not (match := _SAMPLE_SUFFIX.search(barcode)):
            return None
        suffixes.append(match[1])
    return np.array(suffixes, dtype=object) if 1 < len(set(suffixes)) <= len(suffixes) / 2 else None
