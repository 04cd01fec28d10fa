"""Differential abundance of cell types between two conditions."""

import numpy as np
import scipy

from moc_gui.data import Array
from moc_gui.methods.differential.block_design import BlockDesign
from moc_gui.methods.differential.moderation import moderate_variances


def compare_proportions(cell_counts: Array, sample_totals: Array, design: BlockDesign) -> Array:
    """Test each cell type by a moderated t-test on logit proportions, as in propeller.

    Parameters
    ----------
    cell_counts : (n_types, n_samples)
        Number of cells of each type in each sample.
    sample_totals : (n_samples,)
        Number of cells in each sample, including unlabelled cells.
    design
        Each sample's condition and block.

    Returns
    -------
    (n_types,) float
        Two-sided p-values; NaN without replicates.

    References
    ----------
    Phipson et al. 2022, doi:10.1093/bioinformatics/btac582.
    """
    if not design.has_replicates:
        return np.full(len(cell_counts), np.nan)
    # Half a cell at the mean sample size, so that an absent type has the same logit in all samples.
    pseudocounts = 0.5 * sample_totals / sample_totals.mean()
    logits = np.log((cell_counts + pseudocounts) / (sample_totals - cell_counts + pseudocounts))
    fitted, effect, precision = design.fit_least_squares(logits, np.ones_like(logits))
    df = np.full(len(cell_counts), design.residual_df)
    variance, df = moderate_variances(((logits - fitted) ** 2).sum(axis=1) / df, df)
    # The binomial sampling variance is a lower bound on the variance of the logits.
    proportion = (cell_counts.sum(axis=1) + 0.5) / (sample_totals.sum() + 1)
    binomial_variance = np.mean(1 / sample_totals) / (proportion * (1 - proportion))
    return scipy.special.fdtrc(
        1, df, effect**2 * precision / np.maximum(variance, binomial_variance)
    )
