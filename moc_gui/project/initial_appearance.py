"""The initial display settings for an input file that already contains an analysis."""

from moc_gui.analysis import embeddings, imported
from moc_gui.engine.config import AnalysisConfig
from moc_gui.engine.workspace import Workspace
from moc_gui.project.project import Appearance


def build_initial_appearance(workspace: Workspace) -> Appearance:
    """Show the imported embedding, labels and colours, beside the default computed embedding."""
    context = workspace.create_context(AnalysisConfig())
    if not (imported_embeddings := imported.get_imported_embeddings(context)):
        return Appearance()
    labelling = imported.infer_author_labelling(context) or ""
    colours = workspace.get_dataset().colours
    if (
        original_name := labelling.removesuffix(" (file)")
    ) != labelling and original_name in colours:
        colours = {
            labelling if name == original_name else name: palette
            for name, palette in colours.items()
        }
    embedding_names = (
        imported_embeddings[0].name,
        embeddings.get_default_embeddings(context)[0].name,
    )
    return Appearance(labelling, labelling, embeddings=embedding_names, colours=colours)
