"""Indicator matrices and means for groups of cells or peaks."""

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Array, Groups


def build_indicator_matrix(codes: Groups, n_groups: int) -> sp.csr_array:
    """Build the (n_groups, len(codes)) one-hot matrix of `codes`. A code of -1 is in no group."""
    assigned = np.flatnonzero(codes >= 0).astype(np.int32)
    entries = np.ones(len(assigned), np.float32), (codes[assigned].astype(np.int32), assigned)
    return sp.csr_array(entries, shape=(n_groups, len(codes)))


def compute_group_means(values: Array | sp.sparray, codes: Groups, n_groups: int) -> Array:
    """Average the rows of `values` by group: (n_groups, n_columns), NaN for an empty group."""
    indicator = build_indicator_matrix(codes, n_groups)
    sizes = indicator.sum(axis=1)
    sums = indicator @ values
    return (sums.toarray() if sp.issparse(sums) else sums) / np.where(sizes > 0, sizes, np.nan)[
        :, None
    ]
