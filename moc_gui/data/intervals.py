"""Genomic interval operations: peak name parsing, overlaps and nearest sites."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from moc_gui.data import Array, Regions
from moc_gui.runtime.progress import iter_cancellable

PEAK_PATTERN = re.compile(r"([\w.\-]+?)[:_.\- ]([0-9]{1,10})[_.\-: ]([0-9]{1,10})", re.ASCII)
_SIMPLY_DELIMITED_NAMES = re.compile(r"(?:[A-Za-z0-9]++[-_][0-9]{1,10}+[-_][0-9]{1,10}+\n)*+")
_CANONICAL_NAMES = re.compile(r"(?:[\w.\-]++:[0-9]++-[0-9]++\n)*+", re.ASCII)


def parse_regions(names: Sequence[str] | Array) -> Regions:
    """Parse peak `names`. A name without a locus gets an empty chromosome and coordinates of -1."""
    chromosomes, starts, ends = [], [], []
    for match in map(PEAK_PATTERN.fullmatch, iter_cancellable(names)):
        chromosome, start, end = match.groups() if match else ("", "-1", "-1")
        chromosomes.append(chromosome)
        starts.append(int(start))
        ends.append(int(end))
    return Regions(tuple(chromosomes), np.array(starts, np.int64), np.array(ends, np.int64))


def normalise_peak_names(names: Array) -> Array:
    """Rewrite each name that contains a locus in the form `chr1:100-200`."""
    joined_names = "\n".join(names) + "\n"
    if _CANONICAL_NAMES.fullmatch(joined_names):
        return names
    if _SIMPLY_DELIMITED_NAMES.fullmatch(joined_names):
        # One split of the joined names is faster than one match per name.
        tokens = joined_names.replace("-", " ").replace("_", " ").split()
        loci = zip(tokens[::3], tokens[1::3], tokens[2::3], strict=True)
        return np.array([f"{name}:{start}-{end}" for name, start, end in loci], dtype=object)
    matches = ((name, PEAK_PATTERN.fullmatch(name)) for name in names)
    return np.array(
        ["{}:{}-{}".format(*match.groups()) if match else name for name, match in matches],
        dtype=object,
    )


def normalise_chromosome(name: str) -> str:
    """Map UCSC's names (`chr1`, `chrM`) and Ensembl's (`1`, `MT`) to Ensembl's form."""
    normalised = name.upper().removeprefix("CHR")
    return "MT" if normalised == "M" else normalised


def group_by_chromosome(regions: Regions) -> dict[str, Array]:
    """Return the indices of `regions` by normalised chromosome name, sorted by start."""
    codes, names = pd.factorize(np.array(regions.chromosomes, dtype=object))
    normalised = np.array([normalise_chromosome(name) for name in names], dtype=object)[codes]
    groups = pd.Series(normalised).groupby(normalised).indices
    return {
        name: indices[np.argsort(regions.starts[indices], kind="stable")]
        for name, indices in groups.items()
        if name
    }


def _iter_shared_chromosomes(first: Regions, second: Regions) -> Iterator[tuple[Array, Array]]:
    second_indices = group_by_chromosome(second)
    for name, indices in group_by_chromosome(first).items():
        if name in second_indices:
            yield indices, second_indices[name]


def flag_overlapping(regions: Regions, others: Regions) -> Array:
    """Return a mask of the `regions` that overlap any of `others` by at least one base."""
    mask = np.zeros(len(regions.starts), bool)
    for indices, other_indices in _iter_shared_chromosomes(regions, others):
        max_ends = np.r_[-1, np.maximum.accumulate(others.ends[other_indices])]
        started_counts = np.searchsorted(others.starts[other_indices], regions.ends[indices])
        mask[indices] = max_ends[started_counts] > regions.starts[indices]
    return mask


def merge_overlaps(regions: Regions) -> tuple[Array, Array]:
    """Merge overlapping `regions`.

    Return the names of the merged regions, and the index among them of each input region (-1 if it
    has no locus).
    """
    names: list[str] = []
    merged_indices = np.full(len(regions.starts), -1)
    for indices in group_by_chromosome(regions).values():
        starts, max_ends = regions.starts[indices], np.maximum.accumulate(regions.ends[indices])
        is_first = np.r_[True, starts[1:] >= max_ends[:-1]]
        merged_indices[indices] = len(names) + np.cumsum(is_first) - 1
        chromosome = regions.chromosomes[indices.min()]
        bounds = zip(starts[is_first], max_ends[np.r_[is_first[1:], True]], strict=True)
        names += [f"{chromosome}:{start}-{end}" for start, end in bounds]
    return np.array(names, dtype=object), merged_indices


def find_nearest_sites(regions: Regions, sites: Regions) -> tuple[Array, Array]:
    """Return the index of the site whose start is nearest to each region, and its distance.

    Distances are in bases. A region with no site on its chromosome gets -1 and NaN.
    """
    nearest_indices, distances = (
        np.full(len(regions.starts), -1),
        np.full(len(regions.starts), np.nan),
    )
    for indices, other_indices in _iter_shared_chromosomes(regions, sites):
        starts, ends, site_starts = (
            regions.starts[indices],
            regions.ends[indices],
            sites.starts[other_indices],
        )
        after = np.searchsorted(site_starts, (starts + ends) // 2)
        candidates = np.stack([after - 1, after]).clip(0, len(site_starts) - 1)
        candidate_distances = compute_distances(starts, ends, site_starts[candidates])
        nearest_indices[indices] = other_indices[
            np.choose(candidate_distances.argmin(axis=0), candidates)
        ]
        distances[indices] = candidate_distances.min(axis=0)
    return nearest_indices, distances


def find_overlaps(regions: Regions, others: Regions) -> tuple[Array, Array]:
    """Return the indices into `regions` and `others` of all overlapping pairs, sorted by region."""
    pairs = [np.zeros((2, 0), np.int32)]
    for indices, other_indices in _iter_shared_chromosomes(regions, others):
        max_ends = np.maximum.accumulate(others.ends[other_indices])
        first_candidates = np.searchsorted(max_ends, regions.starts[indices], side="right")
        candidate_counts = (
            np.searchsorted(others.starts[other_indices], regions.ends[indices]) - first_candidates
        ).clip(0)
        candidates = np.repeat(
            first_candidates - np.cumsum(candidate_counts) + candidate_counts, candidate_counts
        )
        candidates += np.arange(len(candidates))
        candidate_pairs = np.stack(
            [
                np.repeat(indices.astype(np.int32), candidate_counts),
                other_indices.astype(np.int32)[candidates],
            ]
        )
        # A nested interval may end before the region although it lies between two overlaps.
        has_nested = (max_ends > others.ends[other_indices]).any()
        pairs.append(
            candidate_pairs[:, others.ends[candidate_pairs[1]] > regions.starts[candidate_pairs[0]]]
            if has_nested
            else candidate_pairs
        )
    first, second = np.hstack(pairs)
    order = np.argsort(first, kind="stable")
    return first[order], second[order]


def select_regions(regions: Regions, indices: Array) -> Regions:
    chromosomes = tuple(regions.chromosomes[index] for index in indices.tolist())
    return Regions(chromosomes, regions.starts[indices], regions.ends[indices])


def extend_regions(regions: Regions, before: Array | int, after: Array | int) -> Regions:
    """Subtract `before` bases from each start, and add `after` bases to each end."""
    return Regions(regions.chromosomes, regions.starts - before, regions.ends + after)


def compute_distances(starts: Array, ends: Array, loci: Array | float) -> Array:
    """Return the distance in bases from each interval to its entry of `loci`, or 0 if inside."""
    return np.maximum(starts - loci, loci - ends).clip(0)


def concatenate_regions(region_sets: Sequence[Regions]) -> Regions:
    chromosomes = tuple(name for regions in region_sets for name in regions.chromosomes)
    starts, ends = np.hstack([(regions.starts, regions.ends) for regions in region_sets])
    return Regions(chromosomes, starts, ends)
