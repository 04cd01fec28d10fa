"""Cell embeddings and their UMAPs.

To add an embedding, add a record to `EMBEDDINGS`. Views, exports and project files all read
that list.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from moc_gui.analysis.clusters import joint, scmoc
from moc_gui.analysis.quality import get_kept_indices, get_kept_mask
from moc_gui.data import MODALITIES, Modality, Points, scatter_rows
from moc_gui.engine.results import Result
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.embedding.umap.layout import (
    BYTES_PER_NEIGHBOUR,
    compute_umap_layout,
    get_first_two_components,
)
from moc_gui.methods.neighbours.knn import Neighbours
from moc_gui.params import Params
from moc_gui.runtime.resource_limits import check_free_memory


@dataclass(eq=False)
class Embedding:
    """A low-dimensional representation of the kept cells, and its UMAP."""

    name: str
    """Prefix of the UMAP's exported columns, such as `rna_umap_1`, and of its key in projects."""
    title: str
    modality: Modality
    """The MuData modality that the embedding is exported under."""
    required_modalities: tuple[Modality, ...]
    obsm_key: str
    """The conventional scanpy or muon key for the components."""
    get_components: Callable[[StepContext], Points]
    get_neighbours: Callable[[StepContext, int], Neighbours]
    shows_imputed_atac: bool = False
    get_preview_offset: Callable[[StepContext], int] = lambda context: 0
    """Return the number of uninformative leading components that the preview skips."""
    get_umap: Result[Points] = field(init=False)
    """(n_loaded_cells, 2) UMAP coordinates, with NaN for excluded cells."""
    get_preview: Result[Points] = field(init=False)
    """Two components in the same shape, shown as a placeholder until the UMAP is ready."""

    def __post_init__(self) -> None:
        self.get_umap = Result(f"{self.name}_umap", lambda context: compute_umap(context, self))
        self.get_preview = Result(
            f"{self.name}_preview", lambda context: compute_embedding_preview(context, self)
        )

    def is_imputed(self, params: Params) -> bool:
        return self.shows_imputed_atac and params.imputation != "none"

    def format_caption(self, context: StepContext) -> str:
        """Return the plot caption, which says "measured" for imputed ATAC if imputation is off."""
        is_imputation_off = self.shows_imputed_atac and not self.is_imputed(context.config.params)
        return MEASURED.title if is_imputation_off else self.title


@step("Previewing {modality}")
def compute_embedding_preview(context: StepContext, embedding: Embedding) -> Points:
    """Return the first two informative components, with NaN for excluded cells."""
    components = embedding.get_components(context)
    offset = embedding.get_preview_offset(context) if components.shape[1] > 2 else 0
    return scatter_rows(
        get_first_two_components(components[:, offset:]), get_kept_mask(context), np.nan
    )


@step("Computing the {modality} UMAP")
def compute_umap(context: StepContext, embedding: Embedding) -> Points:
    """Compute the UMAP of `embedding`, initialised from its preview; NaN for excluded cells."""
    min_dist, seed = context.params.umap_min_dist, context.params.seed
    n_cells = len(get_kept_indices(context))
    n_neighbours = min(context.params.umap_neighbours, n_cells - 1)
    check_free_memory(BYTES_PER_NEIGHBOUR * n_cells * n_neighbours)
    neighbours, initial_layout = (
        embedding.get_neighbours(context, n_neighbours),
        compute_embedding_preview(context, embedding)[get_kept_mask(context)],
    )
    layout = compute_umap_layout(
        embedding.get_components(context), neighbours, initial_layout, min_dist, seed
    )
    return scatter_rows(layout, get_kept_mask(context), np.nan)


def _create_modality_embedding(space: scmoc.EmbeddingSpace, title: str) -> Embedding:
    """Create an embedding of one modality, in the components that the selected method clusters."""
    joint_space = joint.JointSpace(((space.modality, 1.0),), space.imputed)

    def get_components(context: StepContext) -> Points:
        if context.params.method == "joint":
            return joint.compute_embedding(context, joint_space)
        return scmoc.get_embedding(context, space)

    def get_neighbours(context: StepContext, n_neighbours: int) -> Neighbours:
        if context.params.method == "joint":
            return joint.get_neighbours(context, joint_space, n_neighbours)
        return scmoc.get_neighbours(context, space, n_neighbours)

    return Embedding(
        space.name,
        title,
        space.modality,
        required_modalities=MODALITIES if space.imputed else (space.modality,),
        obsm_key="X_pca" if space.modality == "rna" else "X_lsi",
        get_components=get_components,
        get_neighbours=get_neighbours,
        shows_imputed_atac=space.imputed,
        # The first LSI component represents the mean cell profile.
        get_preview_offset=lambda context: int(
            context.params.method != "joint"
            and space.modality == "atac"
            and context.params.lsi != "pca"
        ),
    )


RNA = _create_modality_embedding(scmoc.RNA, "RNA")
IMPUTED = _create_modality_embedding(scmoc.IMPUTED_ATAC, "ATAC (imputed)")
MEASURED = _create_modality_embedding(scmoc.MEASURED_ATAC, "ATAC (measured)")
JOINT = Embedding(
    "joint",
    "Joint",
    "rna",
    required_modalities=(),
    obsm_key="X_joint",
    get_components=lambda context: joint.compute_embedding(context, joint.get_joint_space(context)),
    get_neighbours=lambda context, n_neighbours: joint.get_neighbours(
        context, joint.get_joint_space(context), n_neighbours
    ),
)
"""The embedding that the joint method clusters."""
EMBEDDINGS = [RNA, IMPUTED, MEASURED, JOINT]


def get_available_embeddings(context: StepContext) -> list[Embedding]:
    """Return the embeddings that the loaded modalities support.

    With one modality the joint embedding is redundant, unless a project has stored its map.
    """
    modalities = set(context.workspace.modalities)
    return [
        embedding
        for embedding in EMBEDDINGS
        if set(embedding.required_modalities) <= modalities
        and (embedding is not JOINT or len(modalities) == 2 or JOINT.get_umap.find_stored(context))
    ]


def get_default_embeddings(context: StepContext) -> list[Embedding]:
    """Return each modality's first embedding, which exports use by default."""
    return [
        next(
            embedding
            for embedding in get_available_embeddings(context)
            if embedding.modality == modality
        )
        for modality in context.workspace.modalities
    ]


def get_initial_embeddings(context: StepContext) -> list[Embedding]:
    """Return the embeddings that the window shows first.

    Beside the joint clusters ATAC is shown as measured, since imputed ATAC agrees with RNA by
    construction. A project that has stored only the imputed map shows that one.
    """
    defaults = get_default_embeddings(context)
    is_imputed_stored = IMPUTED.get_umap.find_stored(context) and not MEASURED.get_umap.find_stored(
        context
    )
    if context.params.method != "joint" or is_imputed_stored:
        return defaults
    return [MEASURED if embedding is IMPUTED else embedding for embedding in defaults]
