"""Suggestions of colourings that match a search string."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from moc_gui.analysis.feature_values import compute_accessibility, compute_mean_expression
from moc_gui.analysis.name_search import NameIndex, parse_feature_list, parse_region_query
from moc_gui.analysis.proteins import extract_protein_names
from moc_gui.analysis.report.text_formatting import format_truncated_list
from moc_gui.data import Array, Feature
from moc_gui.engine.workspace import StepContext

type Colouring = str | Feature
_FEATURE_NOUNS = {"rna": "gene", "atac": "peak"}
_MAX_LISTED_NAMES = 500
_MAX_SHOWN_NAMES = 4
_MAX_PEAKS = 40
_MAX_GRID_PLOTS = 24


@dataclass(frozen=True)
class FeaturePair:
    """Two features to show together, either blended or one on each plot."""

    first: Feature
    second: Feature
    blended: bool


@dataclass(frozen=True)
class FeatureAggregate:
    """Several features reduced to one value per cell, which `compute` evaluates on demand."""

    name: str
    compute: Callable[[StepContext], Array]


@dataclass(frozen=True)
class SearchSuggestion:
    """One row of the completion list."""

    text: str
    target: Colouring | FeaturePair | FeatureAggregate | tuple[Colouring, ...] | None = None
    """A tuple is a grid of maps. None is for a row that is only a message."""


def get_colouring_name(colouring: Colouring) -> str:
    return colouring.name if isinstance(colouring, Feature) else colouring


def find_suggestions(
    text: str, names: Sequence[str], indices: Sequence[NameIndex]
) -> list[SearchSuggestion]:
    """Return the suggestions for `text` among the column `names` and feature `indices`.

    The best match is first. The list is never empty: if nothing matches, it holds a message that
    says why.
    """
    query = text.strip().casefold()
    matches: list[Colouring] = [name for name in names if query in name.casefold()]
    matches += [feature for index in indices if query for feature in index.search(query)]
    matches.sort(key=lambda colouring: get_colouring_name(colouring).casefold() != query)
    if matches:
        # A feature list can also be a substring of a column name, such as an earlier list's mean.
        is_list = (
            get_colouring_name(matches[0]).casefold() != query
            and len(parse_feature_list(text, indices)[0]) > 1
        )
        return [
            *(_suggest_for_list(text, indices) if is_list else []),
            *map(_create_suggestion, matches),
        ]
    proteins, other_text = extract_protein_names(text, names)
    if proteins:
        features, unknown_names = parse_feature_list(other_text, indices)
        return [_suggest_grid([*features, *proteins]), *_report_unknown_names(unknown_names)]
    if not indices:
        return [SearchSuggestion("Genes and peaks can be found once the counts are read")]
    return _suggest_for_region(text, indices) or _suggest_for_list(text, indices)


def _create_suggestion(colouring: Colouring) -> SearchSuggestion:
    return SearchSuggestion(
        f"{colouring.name}   ({_FEATURE_NOUNS[colouring.modality]})"
        if isinstance(colouring, Feature)
        else colouring,
        colouring,
    )


def _suggest_for_region(text: str, indices: Sequence[NameIndex]) -> list[SearchSuggestion]:
    if (region := parse_region_query(text)) is None:
        return []
    if not any(index.modality == "atac" for index in indices):
        return [SearchSuggestion("A region needs ATAC peaks, and this data has none")]
    peaks = [peak for index in indices for peak in index.find_overlapping(region)]
    if len(peaks) < 2:
        return list(map(_create_suggestion, peaks)) or [
            SearchSuggestion("No peak lies in this region")
        ]
    locus = f"{region.chromosomes[0]}:{region.starts[0]}-{region.ends[0]}"
    aggregate = FeatureAggregate(
        f"{locus} ({len(peaks):,} peaks, measured)", partial(compute_accessibility, peaks=peaks)
    )
    peak_suggestions = map(_create_suggestion, peaks[:_MAX_PEAKS])
    return [
        SearchSuggestion(f"Sum of the {len(peaks):,} peaks in this region", aggregate),
        *peak_suggestions,
    ]


def _suggest_for_list(text: str, indices: Sequence[NameIndex]) -> list[SearchSuggestion]:
    if max(text.count(","), len(text.split())) > _MAX_LISTED_NAMES:
        return [SearchSuggestion(f"A list may have up to {_MAX_LISTED_NAMES} names")]
    features, unknown_names = parse_feature_list(text, indices)
    if not features:
        return [
            SearchSuggestion(
                "Nothing has this name"
                if len(unknown_names) < 2
                else "None of these is in the data"
            )
        ]
    combined = []
    if len(features) == 2:
        first, second = features
        pair_name = f"{first.name} and {second.name}"
        combined += [
            SearchSuggestion(f"{pair_name}, mixed", FeaturePair(first, second, blended=True)),
            SearchSuggestion(
                f"{pair_name}, one on each plot", FeaturePair(first, second, blended=False)
            ),
        ]
    if len(features) > 1:
        combined.append(_suggest_grid(features))
    if len(features) > 1 and len({feature.modality for feature in features}) == 1:
        names = [feature.name for feature in features]
        name = f"mean of {format_truncated_list(names, _MAX_SHOWN_NAMES)}"
        count_text = f"{len(features)} {_FEATURE_NOUNS[features[0].modality]}s"
        combined.append(
            SearchSuggestion(
                f"Mean of {count_text}",
                FeatureAggregate(name, partial(compute_mean_expression, features=features)),
            )
        )
    best, *others = [*combined, *map(_create_suggestion, features)]
    return [best, *_report_unknown_names(unknown_names), *others]


def _suggest_grid(colourings: Sequence[Colouring]) -> SearchSuggestion:
    shown = tuple(colourings[:_MAX_GRID_PLOTS])
    prefix = "the first " * (len(shown) < len(colourings))
    return SearchSuggestion(f"Grid of {prefix}{len(shown)} maps", shown)


def _report_unknown_names(names: list[str]) -> list[SearchSuggestion]:
    text = f"Not in the data: {format_truncated_list(names, _MAX_SHOWN_NAMES)}"
    return [SearchSuggestion(text)] * bool(names)
