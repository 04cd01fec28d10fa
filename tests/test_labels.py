"""The code-based operations of `Labels`, compared with their string-based equivalents."""

import numpy as np
import pandas as pd
import pytest

from moc_gui.data import Labels, Values


@pytest.mark.parametrize("seed", range(5))
def test_operations_on_codes_match_operations_on_strings(seed):
    rng = np.random.default_rng(seed)
    first = Labels(rng.integers(-(seed % 2), 3, 40, np.int32), ("b", "10", "2", "unused"))
    second = Labels(rng.integers(-1, 3, 40, np.int32), ("2", "c", "b"))
    first_strings, second_strings, mask = (
        first.to_strings(),
        second.to_strings(),
        rng.random(40) < 0.4,
    )

    assert first.select_cells(mask).to_strings().tolist() == first_strings[mask].tolist()
    assert np.array_equal(first.isin({"b", "2", "absent"}), np.isin(first_strings, ["b", "2"]))
    assert np.array_equal(first.flag_differences(second), first_strings != second_strings)
    assert first.with_labels_from(second, mask) == Labels.from_strings(
        np.where(mask, second_strings, first_strings)
    )
    new_names = {"b": "x", "10": "x", "2": "", "unused": "y", "": "(none)"}
    assert first.with_names(["x", "x", "", "y"], "(none)") == Labels.from_strings(
        [new_names[name] for name in first_strings]
    )
    expected_crosstab = pd.crosstab(first_strings, second_strings).reindex(
        first.names, columns=second.names, fill_value=0
    )
    assert np.array_equal(first.compute_crosstab(second), expected_crosstab)


def test_values_to_strings_formats_numbers_and_blanks_nan():
    assert Values(np.array([2.5, np.nan, 1, 2.5])).to_strings().tolist() == ["2.5", "", "1", "2.5"]
