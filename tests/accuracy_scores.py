"""Accuracy metrics for differential tests and cell type suggestions on the shared data.

Used by both the tests and the benchmarks.
"""

import re
from itertools import combinations

import numpy as np
import pandas as pd

import moc_gui
from moc_gui.analysis import cell_types, quality
from moc_gui.analysis.conditions import comparison
from moc_gui.analysis.conditions.design import Design
from moc_gui.data import Labels
from tests.support import SHARED_DIRECTORY, make_step_context

FDR = 0.1
EXPECTED_TYPE_PATTERNS = {
    "pbmc3k": {
        "Naive CD4 T": "^(Naive CD4 |CD4 )?T cell",
        "Memory CD4 T": "^(Memory CD4 |CD4 )?T cell",
        "CD8 T": "^(CD8 )?T cell",
        "CD14+ Mono": r"CD14\+ monocyte",
        "FCGR3A+ Mono": r"CD16\+ monocyte",
        "B": "^B cell",
        "NK": "NK cell",
        "DC": "^Dendritic",
        "Platelet": "Platelet",
    },
    "kang_8donors": {
        "CD4 T cells": "^(CD4 )?T cell",
        "CD8 T cells": "^(CD8 )?T cell",
        "CD14+ Monocytes": r"CD14\+ monocyte",
        "FCGR3A+ Monocytes": r"CD16\+ monocyte",
        "B cells": "^B cell",
        "NK cells": "NK cell",
        "Dendritic cells": "[Dd]endritic",
        "Megakaryocytes": "megakaryocyte",
    },
    "baron_mouse": {
        "alpha": "Alpha",
        "beta": "Beta",
        "delta": "Delta",
        "gamma": "Gamma",
        "ductal": "Ductal",
        "endothelial": "^Endothelial",
        "quiescent_stellate": "Quiescent stellate",
        "activated_stellate": "Activated stellate",
        "macrophage": "^Macrophage",
        "B_cell": "B cell",
        "T_cell": "T cell",
        "immune_other": "Myeloid|[Dd]endritic|monocyte",
        "schwann": "Schwann",
    },
    "scicar_kidney": {
        "Proximal tubule S1/S2 cells": "Proximal tubule cell($|, S1)",
        "Proximal tubule S3 cells (type 1)": "Proximal tubule cell($|, S3)",
        "Proximal tubule S3 cells (type 2)": "Proximal tubule cell($|, S3)",
        "Loop of Henle cells": "Loop of Henle",
        "Distal convoluted tubule cells": "Distal convoluted",
        "Collecting duct principal cells": "principal",
        "Medullary collecting duct cells": "principal",
        "Collecting duct intercalated cell A": "intercalated cell($|, type A)",
        "Collecting duct intercalated cell B": "intercalated cell($|, type B)",
        "Endothelial cells": "^Endothelial",
        "Renal pericytes": "Pericyte|Mesangial|Stromal",
        "Active proliferating cells (Ki-67+)": "[Pp]roliferating",
        "Paranephric body adipocyte": "Adipocyte",
        "Podocyte": "Podocyte",
    },
    "snare_brain": {
        **dict.fromkeys(("L2/3", "L4/5", "L6", "Clau"), "Excitatory"),
        "Pvalb": "^(Pvalb i|I)nhibitory",
        "Sst": "^(Sst i|I)nhibitory",
        "CGE": "^(Vip i|Lamp5 i|I)nhibitory",
        "Npy": "^(Lamp5 i|I)nhibitory",
        "Astro": "Astrocyte",
        "Oligo": "[Oo]ligodendrocyte$",
        "OPC": "Oligodendrocyte precursor",
        "MGC": "Microglia",
        "Endo": "^Endothelial",
        "Peri": "Pericyte|Stromal",
    },
}
"""Per dataset, a regex of the correct suggestions for each published type. Model-labelled."""


def _open_shared_dataset(dataset_name):
    return moc_gui.open_data(SHARED_DIRECTORY / "data" / dataset_name)


def load_published_types(dataset_name):
    """Return a `StepContext` for a shared dataset, and its published cell type labels."""
    analysis = _open_shared_dataset(dataset_name)
    column = "cell_type_coarse" if dataset_name == "snare_brain" else "cell_type"
    return make_step_context(analysis), analysis.project.workspace.cells.metadata[column]


def grade_type_suggestions(dataset_name, context, type_labels):
    """Return each published type's suggestion, with the verdict `right`, `wrong` or `none`."""
    table = (
        cell_types.suggest_cell_types(context, type_labels)
        .set_index("group")
        .loc[list(EXPECTED_TYPE_PATTERNS[dataset_name])]
    )
    verdicts = [
        "none"
        if not suggestion
        else "right"
        if re.search(EXPECTED_TYPE_PATTERNS[dataset_name][group], suggestion)
        else "wrong"
        for group, suggestion in table["cell_type"].items()
    ]
    return table.assign(verdict=verdicts)


def count_null_suggestions(context, type_labels, seed=0):
    """Count the groups that still get a suggestion after `type_labels` is permuted."""
    shuffled = type_labels.select_cells(
        np.random.default_rng(seed).permutation(len(type_labels.codes))
    )
    return int((cell_types.suggest_cell_types(context, shuffled)["cell_type"] != "").sum())


def compare_with_edger(dataset_name, **params):
    """Compare the paired differential expression test with edgeR's results, per cell type.

    The columns are the Pearson correlation of the log2 fold changes (`r`), and the number of genes
    significant at `FDR` in edgeR (`edger`), in both (`shared`) and in moc-gui only (`only_ours`).
    """
    actual = (
        _open_shared_dataset(dataset_name)
        .with_params(**params)
        .compare("cell_type", "condition", paired_by="donor")
    )
    expected = pd.read_csv(SHARED_DIRECTORY / "reference" / f"{dataset_name}_edger.csv")
    merged = expected.merge(actual, "left", ["group", "feature"], suffixes=("_edger", ""))

    def compute_scores(results):
        expected_significant, actual_significant = (
            results["p_adjusted_edger"] < FDR,
            results["p_adjusted"] < FDR,
        )
        correlation = results["log2_fold_change"].corr(results["log2_fold_change_edger"])
        return (
            correlation,
            expected_significant.sum(),
            (expected_significant & actual_significant).sum(),
            (~expected_significant & actual_significant).sum(),
        )

    rows = {group: compute_scores(results) for group, results in merged.groupby("group")}
    return pd.DataFrame.from_dict(rows, "index", columns=["r", "edger", "shared", "only_ours"])


def count_null_discoveries(context, type_labels, modality="rna", stride=1):
    """Count false discoveries between two arbitrary halves of the samples.

    Tests every `stride`-th split. Returns two (n_splits, n_types) data frames: the number of
    significant features, and whether the cell type's proportion differs significantly.
    """
    samples, feature_discoveries, abundance_discoveries = quality.get_samples(context), [], []
    sample_indices = np.arange(len(samples.names))
    for second_arm in list(combinations(sample_indices[1:], len(sample_indices) // 2))[::stride]:
        arms = Labels(
            np.isin(sample_indices, second_arm).astype(np.int32), ("a", "b")
        ).select_cells(samples.codes)
        design = Design.from_labels(type_labels, arms)
        table = comparison.compare_conditions(context, modality, design).features.dropna()
        feature_discoveries.append((table["p_adjusted"] < FDR).groupby(table["group"]).sum())
        abundance_discoveries.append(
            comparison.compare_group_proportions(context, design).set_index("group")["p_adjusted"]
            < FDR
        )
    return pd.DataFrame(feature_discoveries), pd.DataFrame(abundance_discoveries)
