"""Sentences of a report's Methods section that describe clustering and UMAP.

Where the data can make a number differ from its parameter, it is read from the step's result.
"""

from collections.abc import Iterable, Iterator, Sequence

from moc_gui.analysis import columns, embeddings
from moc_gui.analysis.clusters import edits, joint, labellings, notes, scmoc, tree
from moc_gui.analysis.embeddings import Embedding
from moc_gui.analysis.imported import ImportedEmbedding
from moc_gui.analysis.quality import get_kept_indices, get_samples
from moc_gui.analysis.report import citations
from moc_gui.analysis.report.citations import Bibliography
from moc_gui.analysis.report.text_formatting import format_count, format_list
from moc_gui.data import Modality
from moc_gui.engine.cache import matches_config
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.clustering.joint.rna_embedding import MAX_GENES
from moc_gui.methods.embedding.umap.layout import MAX_SINGLE_STAGE_CELLS
from moc_gui.methods.linalg.landmarks import MIN_LANDMARKS

_NEIGHBOUR_DESCRIPTIONS = {
    "rna": "nearest neighbours in RNA",
    "self": "nearest neighbours in ATAC",
    "cluster": "nearest neighbours in RNA within its RNA cluster",
}
_REDUCTION_DESCRIPTIONS = {
    "fast": "latent semantic indexing (linear TF-IDF)",
    "paper": "latent semantic indexing (logged TF-IDF)",
    "pca": "principal component analysis",
}


def describe_clustering(
    context: StepContext,
    grouping: str,
    shown_embeddings: Sequence[Embedding | ImportedEmbedding],
    cite: Bibliography,
) -> Iterator[str]:
    """Describe every computed clustering, and the components behind `shown_embeddings`."""
    available_names = {
        name for name in columns.get_computed_columns(context) if columns.peek_column(context, name)
    } | {grouping}
    has_clusters, is_joint = columns.CLUSTER in available_names, context.params.method == "joint"
    has_scmoc = labellings.get_scmoc_clusters.name in available_names or (
        has_clusters and context.params.method == "scmoc"
    )
    has_published = labellings.get_published_scmoc_clusters.name in available_names or (
        has_clusters and context.params.method == "scmoc_published"
    )
    single_modality_names = {
        labellings.get_rna_clusters.name,
        labellings.get_atac_clusters.name,
    } & available_names
    uses_louvain = has_scmoc or has_published or bool(single_modality_names)
    shown = {embedding for embedding in shown_embeddings if isinstance(embedding, Embedding)}
    uses_joint = (is_joint and (has_clusters or bool(shown))) or embeddings.JOINT in shown
    if has_clusters or uses_louvain or shown:
        yield (
            f"Features seen in fewer than {format_count(context.params.min_cells, 'cell')} "
            "were not used."
        )
    if (uses_joint or uses_louvain) and (excluded := context.params.exclude_genes):
        yield f"These genes were left out of the components and the markers: {', '.join(excluded)}."
    if (uses_joint or uses_louvain) and len(get_kept_indices(context)) > MIN_LANDMARKS:
        yield (
            f"Where it saved time, components were fitted on a sample of {MIN_LANDMARKS:,} or "
            "more of the cells, and every cell was projected onto them."
        )
    if uses_joint:
        yield from _describe_joint_embedding(context, cite)
    if has_clusters and is_joint:
        yield from _describe_joint_clustering(context, cite)
    if uses_louvain or (not is_joint and shown - {embeddings.JOINT}):
        yield from _describe_modality_embeddings(context, cite, prefix="For scMoC, " * uses_joint)
    if uses_louvain:
        yield _describe_louvain(context, cite)
    if len(context.data.modalities) == 2 and (has_scmoc or has_published):
        yield from _describe_splits(context, cite, confirmed=has_scmoc)
    if (
        "atac" in context.data.modalities
        and (uses_joint or uses_louvain)
        and notes.get_atac_warning(context)
    ):
        problem = notes.ATAC_PROBLEM_LABELS[notes.get_atac_verdict(context)]
        yield f"A test of the measured ATAC found a problem ({problem})."
    for name in dict.fromkeys([grouping, columns.CLUSTER]):
        if merges := edits.get_merges(context.config, name):
            yield f"The analyst made {format_count(len(merges), 'merge')} in “{name}”."
    if has_clusters:
        n_clusters = len(columns.get_labelling(context, columns.CLUSTER).names)
        yield f"The result (“{columns.CLUSTER}”) has {format_count(n_clusters, 'cluster')}."
    if any(
        stored.reproducible is False and matches_config(stored.dependencies, context.config)
        for stored in context.workspace.stored_results
    ):
        yield (
            "Some results were taken from a saved project, and this version of moc-gui does not "
            "reproduce them exactly. The version that saved them may differ from this description."
        )


def describe_umaps(
    context: StepContext,
    shown_embeddings: Sequence[Embedding | ImportedEmbedding],
    cite: Bibliography,
) -> Iterator[str]:
    """Describe how the UMAPs of `shown_embeddings` were computed or imported."""
    params = context.params
    if captions := [
        embedding.format_caption(context)
        for embedding in shown_embeddings
        if isinstance(embedding, Embedding)
    ]:
        n_neighbours = min(params.umap_neighbours, len(get_kept_indices(context)) - 1)
        yield (
            f"Maps of the components ({'; '.join(captions)}) were laid out by UMAP "
            f"{cite(citations.UMAP)}, with {n_neighbours} neighbours, a minimum distance of "
            f"{params.umap_min_dist:g} and seed {params.seed}."
        )
        if len(get_kept_indices(context)) > MAX_SINGLE_STAGE_CELLS:
            yield "Each map started from the layout of a subset of the cells."
    if imported_titles := [
        embedding.title
        for embedding in shown_embeddings
        if isinstance(embedding, ImportedEmbedding)
    ]:
        yield f"The coordinates of {format_list(imported_titles)} came with the data."


def _describe_joint_embedding(context: StepContext, cite: Bibliography) -> Iterator[str]:
    weights, params = joint.get_modality_weights(context), context.params
    if "rna" in weights:
        n_genes = min(
            len(scmoc.find_variable_genes(context)),
            MAX_GENES,
        )
        yield (
            f"For clustering, RNA was scaled by depth and logged, and the {n_genes:,} most "
            f"variable genes {cite(citations.VARIABLE_GENES)} were reduced to principal "
            "components, each shrunk to its variance above the noise."
        )
    if "atac" in weights:
        yield (
            "ATAC was binarised and reduced to the components on which two random halves of the "
            "peaks agree."
        )
    if aligned_modalities := [
        modality.upper() for modality in weights if joint.should_align_modality(context, modality)
    ]:
        reason = "" if params.harmony else ", since their cells separated by sample"
        method = f"Harmony {cite(citations.HARMONY)}"
        yield f"The samples were aligned in {format_list(aligned_modalities)} by {method}{reason}."
    elif len(get_samples(context).names) > 1:
        yield "The samples were not aligned."
    if len(weights) == 2:
        if params.imputation != "none":
            yield (
                f"Each cell's ATAC was shrunk towards that of its {_get_effective_k(context)} "
                f"{_NEIGHBOUR_DESCRIPTIONS['rna']}, after scMoC {cite(citations.SCMOC)}."
            )
        origin = ", from their signal-to-noise ratios" * (params.atac_weight is None)
        yield (
            f"The modalities were joined with weights of {weights['rna']:.2f} (RNA) and "
            f"{weights['atac']:.2f} (ATAC){origin}."
        )
    elif len(context.data.modalities) == 2:
        yield f"{'ATAC' if 'rna' in weights else 'RNA'} was given no weight."


def _describe_joint_clustering(context: StepContext, cite: Bibliography) -> Iterator[str]:
    if labellings.shows_saved_clusters(context):
        return
    yield (
        f"A nearest-neighbour graph of the cells was over-clustered by the Louvain method "
        f"{cite(citations.LOUVAIN)}, and the subclusters were merged into a tree by their "
        "connectivity and distance. The tree was cut "
        f"at {_format_resolutions(context, joint.get_modality_weights(context))}."
    )
    if tree_edits := tree.get_edits(context):
        yield f"The analyst split or collapsed {format_count(len(tree_edits), 'node')} of the tree."
    for graft in () if context.config.focus else context.config.grafts:
        n_cells = format_count(int(graft.tree.sizes[0]), "cell")
        yield f"The clusters of {n_cells} come from a separate analysis of those cells."


def _describe_modality_embeddings(
    context: StepContext, cite: Bibliography, prefix: str
) -> Iterator[str]:
    params, modalities = context.params, context.data.modalities
    if "rna" in modalities:
        is_aligned = params.harmony and len(get_samples(context).names) > 1
        yield (
            f"{prefix}RNA was scaled to 10,000 counts a cell and logged, and the "
            f"{len(scmoc.find_variable_genes(context)):,} most variable genes "
            f"{cite(citations.VARIABLE_GENES)} were standardised and reduced to "
            f"{scmoc.compute_rna_pca(context).shape[1]} principal components"
            + (
                f", in which Harmony {cite(citations.HARMONY)} aligned the samples."
                if is_aligned
                else "."
            )
        )
    if "atac" in modalities:
        imputation_clause = ""
        if "rna" in modalities and params.imputation != "none":
            imputation_clause = (
                f", imputed as the mean over each cell and its {_get_effective_k(context)} "
                f"{_NEIGHBOUR_DESCRIPTIONS[params.imputation]} {cite(citations.SCMOC)} "
                "unless marked as measured,"
            )
        n_components = scmoc.compute_atac_components(
            context, scmoc.get_atac_space(modalities)
        ).shape[1]
        dropped = [str(number) for number in params.drop_components if number <= n_components]
        yield (
            f"{prefix * ('rna' not in modalities)}ATAC was log-normalised{imputation_clause} "
            f"and reduced to {n_components} components by {_REDUCTION_DESCRIPTIONS[params.lsi]}"
            + f", leaving out number {format_list(dropped)}" * bool(dropped)
            + "."
        )


def _describe_louvain(context: StepContext, cite: Bibliography) -> str:
    params, subject = (
        context.params,
        "Each modality's" if len(context.data.modalities) == 2 else "These",
    )
    return (
        f"{subject} components were clustered by the Louvain method {cite(citations.LOUVAIN)} on a "
        f"graph of {min(params.graph_k, len(get_kept_indices(context)))} neighbours with an "
        f"overlap of at least {params.min_overlap:.3g}, at "
        f"{_format_resolutions(context, context.data.modalities)} and seed {params.seed}."
    )


def _describe_splits(context: StepContext, cite: Bibliography, *, confirmed: bool) -> Iterator[str]:
    params = context.params
    yield (
        f"Following scMoC {cite(citations.SCMOC)}, an RNA cluster was split by the ATAC clusters "
        f"that held {100 * params.min_part:g}% to {100 * (1 - params.min_part):g}% of its cells."
    )
    if confirmed:
        yield (
            "Unlike in that paper, a split was kept only if its parts differed in measured ATAC "
            f"(permutation z ≥ {params.min_z:g})"
            + ", and states seen in measured ATAC alone were split off too" * params.atac_states
            + "."
        )


def _get_effective_k(context: StepContext) -> int:
    return min(context.params.k, len(get_kept_indices(context)) - 1)


def _format_resolutions(context: StepContext, modalities: Iterable[Modality]) -> str:
    resolutions = [
        f"{context.read_setting(f'{modality}_resolution'):g} ({modality.upper()})"
        for modality in modalities
    ]
    return f"resolution {format_list(resolutions)}"
