"""Embeddings and labellings imported from a previously analysed data set."""

import re
from dataclasses import dataclass

import numpy as np

from moc_gui.analysis import columns
from moc_gui.data import Labels, Points
from moc_gui.engine.workspace import StepContext
from moc_gui.params import Params

_MAX_GROUPS = 200
_MIN_EXPLAINED_VARIANCE = 0.3
"""A labelling that explains a smaller fraction of an embedding's variance is unrelated to it."""
_CELL_TYPE_PATTERN = re.compile(r"(?i)(?<!geno)type|annot|class|label|active\.ident")
_CLUSTER_PATTERN = re.compile(r"(?i)clust|leiden|louvain")
_DISPLAY_NAMES = {
    "umap": "UMAP",
    "tsne": "t-SNE",
    "pca": "PCA",
    "lsi": "LSI",
    "rna": "RNA",
    "atac": "ATAC",
}


@dataclass(frozen=True)
class ImportedLayout:
    """Imported coordinates with the interface of a `Result` that is always available."""

    key: str

    def __call__(self, context: StepContext) -> Points:
        return context.cells.embeddings[self.key]

    def peek(self, context: StepContext) -> Points:
        return self(context)


@dataclass(frozen=True)
class ImportedEmbedding:
    """An embedding from the input files, with the interface that views need of an `Embedding`."""

    key: str
    modality = None

    @property
    def name(self) -> str:
        return f"file:{self.key}"

    @property
    def title(self) -> str:
        return f"{self.method} (file)"

    @property
    def method(self) -> str:
        words = re.split("[ _]", self.key)
        return " ".join(_DISPLAY_NAMES.get(word.lower(), word) for word in words)

    @property
    def get_umap(self) -> ImportedLayout:
        return ImportedLayout(self.key)

    get_preview = get_umap

    def is_imputed(self, params: Params) -> bool:
        return False

    def format_caption(self, context: StepContext) -> str:
        return self.title


def get_imported_embeddings(context: StepContext) -> list[ImportedEmbedding]:
    return [ImportedEmbedding(key) for key in context.cells.embeddings]


def infer_author_labelling(context: StepContext) -> str | None:
    """Return the name of the column that most likely holds the original author's labelling.

    A candidate must explain `_MIN_EXPLAINED_VARIANCE` of the first imported embedding or, without
    an embedding, be named like cell types or clusters. Such names rank first, and then text labels
    rank above numeric ones.
    """
    coordinates = next(iter(context.cells.embeddings.values()), None)
    sort_keys = {}
    for name, column in columns.get_supplied_columns(context).items():
        if isinstance(column, Labels) and 1 < len(column.names) <= _MAX_GROUPS:
            name_hints = is_cell_type_column(name), bool(_CLUSTER_PATTERN.search(name))
            explained_variance = (
                float(any(name_hints))
                if coordinates is None
                else _compute_explained_variance(column, coordinates)
            )
            if explained_variance >= _MIN_EXPLAINED_VARIANCE:
                has_text_labels = not all(map(str.isdigit, column.names))
                sort_keys[name] = (
                    any(name_hints),
                    has_text_labels,
                    name_hints[0],
                    explained_variance,
                )
    return max(sort_keys, key=sort_keys.__getitem__, default=None)


def is_cell_type_column(name: str) -> bool:
    """Return whether the column name `name` suggests cell types."""
    return bool(_CELL_TYPE_PATTERN.search(name))


def _compute_explained_variance(labels: Labels, coordinates: Points) -> float:
    """Compute the between-group fraction of the variance of `coordinates` (eta squared)."""
    is_finite = np.isfinite(coordinates[:, 0])
    groups, centred = (
        labels.codes[is_finite] + 1,
        coordinates[is_finite] - coordinates[is_finite].mean(axis=0),
    )
    group_sums = np.array([np.bincount(groups, axis) for axis in centred.T])
    return float(
        (group_sums**2 / np.bincount(groups).clip(1)).sum() / max((centred**2).sum(), 1e-30)
    )
