"""Steps that suggest a cell type for each group, from the built-in or a user's marker list."""

import numpy as np
import pandas as pd

from moc_gui.analysis import interpretation, quality
from moc_gui.analysis.gene_names import build_feature_lookup, extract_symbol
from moc_gui.analysis.interpretation import SIGNIFICANCE_LEVEL, Contrast, ReferenceFile
from moc_gui.data import Labels, Mask
from moc_gui.engine.steps import step
from moc_gui.engine.workspace import StepContext
from moc_gui.io.references.builtin_cell_types import load_builtin_cell_types
from moc_gui.methods.annotation.profiles import compute_group_profiles
from moc_gui.methods.annotation.type_calling import call_cell_types
from moc_gui.methods.linalg.normalised import compute_scale_factors, extract_csc
from moc_gui.runtime.progress import track_progress

BUILTIN_LIST_NOTE = (
    "From the built-in, model-compiled list of human and mouse markers. Check the genes."
)
_MIN_MATCHED_GENES = 10


def suggest_cell_types(
    context: StepContext, groups: Labels, marker_file: ReferenceFile | None = None
) -> pd.DataFrame:
    """Suggest a cell type for each group, from `marker_file` or else the built-in list.

    The table has one row per group. `cell_type` is empty where no type is supported, and
    `attrs["note"]` describes the marker list.
    """
    interpretation.check_group_count(groups)
    return (
        suggest_from_marker_file(context, marker_file, groups)
        if marker_file
        else suggest_from_builtin_list(context, groups)
    )


def build_suggested_labels(
    groups: Labels, table: pd.DataFrame, accepted: Mask | None = None
) -> Labels:
    """Label each cell with its group's suggested type, optionally in `accepted` groups only."""
    names = table["cell_type"] if accepted is None else table["cell_type"].where(accepted, "")
    return Labels.from_strings([*names, ""]).select_cells(groups.codes)


@step("Suggesting cell types")
def suggest_from_builtin_list(context: StepContext, groups: Labels) -> pd.DataFrame:
    """Call cell types from each group's expression profile of the built-in markers."""
    cell_types, rna, feature_lookup = (
        load_builtin_cell_types(),
        context.data["rna"],
        build_feature_lookup(context, "rna"),
    )
    marker_symbols = {
        name
        for cell_type in cell_types
        for marker in cell_type.markers + cell_type.negative_markers
        for name in marker
    }
    symbols = sorted(marker_symbols & feature_lookup.keys())
    feature_indices = np.array([feature_lookup[name] for name in symbols], np.int64)
    # Unlabelled cells form an extra background group, the only one that a reclustered type has.
    cell_indices, n_groups = Contrast(groups).select_cells(context), len(groups.names) + 1
    codes = groups.codes[cell_indices] % n_groups
    scale_factors = compute_scale_factors(quality.get_total_counts(context, "rna")[cell_indices])
    profiles = compute_group_profiles(
        extract_csc(rna.counts, cell_indices, feature_indices, scale_factors), codes, n_groups
    )
    row_by_symbol = {name: row for row, name in enumerate(symbols)}
    display_symbols = [extract_symbol(name) for name in rna.features[feature_indices]]
    calls = call_cell_types(
        profiles, np.bincount(codes, minlength=n_groups), row_by_symbol, cell_types
    )[:-1]
    table = pd.DataFrame(
        {
            "group": groups.names,
            "cell_type": [call.name for call in calls],
            "score": [round(call.score, 2) if call.name else np.nan for call in calls],
            "genes": [" ".join(display_symbols[row] for row in call.genes) for call in calls],
            "undecided": ["; ".join(call.tied_types) for call in calls],
        }
    )
    table.attrs["note"] = BUILTIN_LIST_NOTE
    if len(symbols) < _MIN_MATCHED_GENES:
        table.attrs["note"] = (
            "The built-in list needs human or mouse gene symbols, and these genes have names such "
            f"as “{rna.features[0]}”. Use a marker list of your own."
        )
    return table


@step("Suggesting cell types")
def suggest_from_marker_file(
    context: StepContext, marker_file: ReferenceFile, groups: Labels
) -> pd.DataFrame:
    """Call cell types by over-representation of their markers among each group's markers.

    Users' lists are long and vary in size, so types are scored by overlap, not by expression.
    """
    markers = interpretation.find_cell_level_markers(context, "rna", Contrast(groups))
    marker_sets, rows = interpretation.load_gene_sets(context, marker_file), []
    for group in track_progress(groups.names):
        best_match = marker_sets.compute_enrichment(
            interpretation.select_upregulated(markers, group)["feature"]
        ).iloc[0]
        is_significant = best_match["p_adjusted"] < SIGNIFICANCE_LEVEL
        rows.append(
            (
                group,
                *(
                    best_match[["name", "p_adjusted", "genes"]]
                    if is_significant
                    else ("", np.nan, "")
                ),
            )
        )
    suggestions = pd.DataFrame(rows, columns=["group", "cell_type", "p_adjusted", "genes"])
    suggestions.attrs["note"] = f"From {marker_file.path.name}."
    return suggestions
