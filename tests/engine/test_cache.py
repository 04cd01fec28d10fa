"""Size estimation and eviction order of the step cache."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

from moc_gui.engine.cache import Cache
from moc_gui.engine.config import AnalysisConfig

MEGABYTE_ARRAY = np.zeros(10**6, np.uint8)


def store_entry(cache, name, value, k=30, arguments=()):
    assert not has_entry(cache, name, k, arguments)
    cache.store((name, arguments), {"k": k}, value, AnalysisConfig().with_params(k=k))


def has_entry(cache, name, k=30, arguments=()):
    return cache.find((name, arguments), AnalysisConfig().with_params(k=k)) is not None


@pytest.mark.parametrize(
    "value",
    [
        {"a": MEGABYTE_ARRAY},
        SimpleNamespace(first=MEGABYTE_ARRAY, second=MEGABYTE_ARRAY),
        [{"a": (MEGABYTE_ARRAY,)}],
        sp.csr_array(np.ones((1, 125_000), np.float32)),
        {str(n): n for n in range(1000, 10_000)},
    ],
)
def test_cache_counts_nested_and_shared_arrays_once(value):
    store_entry(cache := Cache(10**8), "result", value)
    assert cache.size_bytes == pytest.approx(10**6, rel=0.1)


def test_cache_evicts_stale_and_selection_entries_before_required_ones():
    store_entry(cache := Cache(3_500_000), "embedding", MEGABYTE_ARRAY)
    store_entry(cache, "graph", MEGABYTE_ARRAY, k=31)
    for selection_index in range(5):
        store_entry(
            cache, "markers", MEGABYTE_ARRAY, arguments=(bytes([selection_index]) * 10_000,)
        )
    assert has_entry(cache, "embedding") and not has_entry(cache, "graph", k=31)


def test_cache_caps_bytes_used_by_inactive_configs():
    cache = Cache(20_000_000)
    for k in range(2, 30):
        store_entry(cache, "graph", MEGABYTE_ARRAY, k)
    assert has_entry(cache, "graph", k=27) and cache.size_bytes < 7_000_000


def test_cache_keeps_entries_of_recently_used_configs():
    cache = Cache(20_000_000)
    for index in range(10):
        store_entry(cache, f"embedding {index}", MEGABYTE_ARRAY)
    store_entry(cache, "graph", MEGABYTE_ARRAY, k=31)
    assert has_entry(cache, "embedding 0")


def test_small_and_large_entries_never_evict_each_other():
    store_entry(cache := Cache(8_000_000), "embedding", MEGABYTE_ARRAY, k=2)
    for k in range(3, 400):
        store_entry(cache, "labels", MEGABYTE_ARRAY[:10_000], k)
    assert has_entry(cache, "embedding", k=2) and cache.size_bytes < 1_500_000
    for index in range(12):
        store_entry(cache, f"graph {index}", MEGABYTE_ARRAY)
    assert has_entry(cache, "labels", k=390)


def test_result_above_the_budget_outlasts_the_small_results_derived_from_it():
    store_entry(cache := Cache(900_000), "candidates", MEGABYTE_ARRAY)
    for number in range(3):
        store_entry(cache, "group", number, arguments=(number,))
    assert has_entry(cache, "candidates")
    store_entry(cache, "graph", MEGABYTE_ARRAY[:500_000])
    assert not has_entry(cache, "candidates")
