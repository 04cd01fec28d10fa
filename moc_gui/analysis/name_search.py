"""Search for genes and peaks by partial name, list of names or genomic region."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from moc_gui.analysis.gene_names import parse_feature_names
from moc_gui.data import Array, Feature, Modality, Regions
from moc_gui.data.intervals import flag_overlapping, parse_regions
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.runtime.progress import iter_cancellable

_MAX_MATCHES = 40


@dataclass(frozen=True)
class NameIndex:
    """One modality's case-folded names joined in one string, which takes about 1 ms to search."""

    modality: Modality
    names: Array
    text: str
    offsets: Array
    regions: Regions | None
    """The genomic coordinates of peaks, or None for genes."""

    def find_exact(self, name: str) -> Feature | None:
        """Return the feature called `name`, ignoring case, or None."""
        if (offset := self.text.find(f"\n{name.casefold()}\n")) < 0:
            return None
        index = int(np.searchsorted(self.offsets, offset))
        return Feature(self.modality, index, self.names[index])

    def find_overlapping(self, region: Regions) -> list[Feature]:
        indices = (
            np.flatnonzero(flag_overlapping(self.regions, region)).tolist() if self.regions else []
        )
        return [Feature(self.modality, index, self.names[index]) for index in indices]

    def search(self, query: str) -> list[Feature]:
        """Return matches of the case-folded `query`: exact, then prefix, then substring."""
        indices: dict[int, None] = {}
        exact, prefix = f"\n{query}\n", f"\n{query}"
        for pattern in (exact, prefix, query):
            match_offsets = [
                match.start()
                for match in islice(re.finditer(re.escape(pattern), self.text), _MAX_MATCHES)
            ]
            indices |= dict.fromkeys(
                (np.searchsorted(self.offsets, match_offsets, side="right") - 1).tolist()
            )
        return [
            Feature(self.modality, index, self.names[index])
            for index in list(indices)[:_MAX_MATCHES]
        ]


@step("Indexing names")
def build_name_index(context: StepContext, modality: Modality) -> NameIndex:
    names = context.data[modality].features
    folded_names = [name.casefold() for name in iter_cancellable(names)]
    offsets = np.r_[0, np.cumsum([len(name) + 1 for name in folded_names])]
    regions = parse_regions(names) if modality == "atac" else None
    return NameIndex(modality, names, "\n" + "\n".join(folded_names) + "\n", offsets, regions)


def parse_region_query(text: str) -> Regions | None:
    """Parse a region as genome browsers show it (`chr2:70,562,000–70,602,000`), or return None."""
    normalised = text.strip().replace(",", "").replace("–", "-")
    region = parse_regions(
        [" ".join(normalised.split()) if ":" not in normalised else normalised.replace(" ", "")]
    )
    return region if 0 <= region.starts[0] <= region.ends[0] else None


def parse_feature_list(
    text: str, name_indices: Sequence[NameIndex]
) -> tuple[list[Feature], list[str]]:
    """Return the unique features that `text` names, and the names that match no feature."""
    names = parse_feature_names(text)
    feature_by_name = {
        name: next(filter(None, (index.find_exact(name) for index in name_indices)), None)
        for name in names
    }
    features = dict.fromkeys(filter(None, feature_by_name.values()))
    return list(features), [name for name, feature in feature_by_name.items() if feature is None]
