"""Each cell's hashtag, which gives its sample or marks it as a doublet."""

import numpy as np

from moc_gui.analysis.loading import peek_overview
from moc_gui.data import Labels
from moc_gui.engine.results import result
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.qc.hashtags import call_hashtags

DOUBLET_NAME, NEGATIVE_NAME = "doublet", "negative"


def has_hashtags(context: StepContext) -> bool:
    overview = peek_overview(context)
    return bool(overview and len(overview.hashtags) > 1)


@result("hashtag")
@step("Calling the hashtags")
def get_hashtag_calls(context: StepContext) -> Labels:
    """Return each cell's hashtag, "doublet" or "negative". Each input is called separately."""
    strings = np.full(len(context.cells), "", object)
    if tags := context.data["rna"].auxiliary.get("hashtags"):
        counts, inputs = tags.counts[:].toarray(), context.cells.metadata.get("input")
        codes = inputs.to_labels().codes if inputs else np.zeros(len(counts), int)
        for rows in (np.flatnonzero(codes == code) for code in np.unique(codes)):
            if (is_measured := ~np.isnan(counts[rows]).any(axis=0)).sum() > 1:
                names = np.array([*tags.features[is_measured], DOUBLET_NAME, NEGATIVE_NAME], object)
                strings[rows] = names[call_hashtags(counts[np.ix_(rows, is_measured)])]
    return Labels.from_strings(strings)


def find_hashtag_samples(context: StepContext) -> Labels | None:
    """Return the hashtags if they assign most cells, to at least two samples."""
    if not has_hashtags(context):
        return None
    calls = get_hashtag_calls(context)
    tags = set(calls.names) - {DOUBLET_NAME, NEGATIVE_NAME}
    return calls if len(tags) > 1 and calls.isin(tags).mean() > 0.5 else None
