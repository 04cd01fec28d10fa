"""The antibodies that mark each group."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.analysis.interpretation import Contrast, find_sample_replicates
from moc_gui.analysis.proteins import compute_protein_levels
from moc_gui.data import Counts
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.methods.differential.wilcoxon import find_wilcoxon_markers
from moc_gui.runtime.errors import NotApplicableError


@step("Finding protein markers")
def find_protein_markers(context: StepContext, contrast: Contrast) -> pd.DataFrame:
    """Test the CLR values of each group against the rest, by the Wilcoxon rank-sum test.

    Only cells with antibodies are compared, on the antibodies that all of them have. A group from
    other samples than the rest gets no p-values, since its cells are not independent.
    """
    untested_groups, names = find_sample_replicates(context, contrast), contrast.groups.names
    levels = compute_protein_levels(context).iloc[contrast.select_cells(context)]
    levels = levels.dropna(how="all").dropna(axis=1)
    codes = contrast.groups.codes[levels.index] % (len(names) + 1)
    if levels.empty or codes.min() == codes.max():
        raise NotApplicableError("No antibody was measured on both sides of this comparison.")
    ratios = Counts.from_sparse(sp.csr_array(np.exp(levels.to_numpy(np.float32))))
    table = find_wilcoxon_markers(
        ratios, np.arange(len(codes)), np.ones(len(codes)), codes, len(names), 0
    ).drop(columns=["share_in", "share_out"])
    table["group"] = np.array(names, object)[table["group"]]
    table["feature"] = levels.columns[table["feature"]]
    table.loc[table["group"].isin(untested_groups), ["p", "p_adjusted"]] = np.nan
    return table
