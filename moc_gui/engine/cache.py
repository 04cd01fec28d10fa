"""An LRU cache of step results, keyed by the settings that each read, within a memory budget."""

import threading
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from moc_gui.data.cluster_tree import ClusterTree
from moc_gui.engine.config import AnalysisConfig
from moc_gui.runtime.heap import trim_heap
from moc_gui.runtime.resource_limits import get_total_memory

type Dependencies = Mapping[str, Hashable]
"""The settings that a result depends on, with their values when it was computed."""
type StepCall = tuple[str, tuple[Hashable, ...]]
"""A step's name and arguments."""

_BASE_BUDGET_BYTES, _BUDGET_BYTES_PER_CELL, _MAX_BUDGET_BYTES = 500_000_000, 3000, 2_400_000_000
"""Sized for per-peak tables (links, motifs), for graphs, and for a laptop, respectively."""
_SMALL_ENTRY_FRACTION, _SMALL_TOTAL_FRACTION = 1 / 200, 1 / 20
"""The maximum size of one small entry, and of all small entries, as fractions of the budget."""
_STALE_TOTAL_FRACTION = 1 / 6
"""The fraction of the budget for large entries of inactive configs, used only by a long undo."""
_RECENT_CONFIG_COUNT = 3
"""The number of configs that count as active: a sweep or diagnostic runs alongside the user's."""
_KEY_OVERHEAD_BYTES = 4000
_TRIM_INTERVAL_BYTES = 30_000_000
_MAX_SAMPLED_ITEMS = 500


@dataclass(frozen=True)
class CacheEntry:
    value: Any
    dependencies: Dependencies
    size_bytes: int
    has_cell_arguments: bool
    """Whether the arguments hold cells or labels, which no config change would invalidate."""

    def is_required_by(self, config: AnalysisConfig) -> bool:
        return not self.has_cell_arguments and matches_config(self.dependencies, config)


def matches_config(dependencies: Dependencies, config: AnalysisConfig) -> bool:
    """Return whether every setting in `dependencies` has the same value in `config`."""
    return all(config.get_setting(name) == value for name, value in dependencies.items())


class Cache:
    """A thread-safe cache of step results, limited to about `budget_bytes`.

    Small results, such as labels and UMAPs, are slow to recompute and free little memory, so they
    have a part of the budget to themselves, and evict only each other. Entries that the current
    config requires are evicted last. Otherwise, eviction is in least recently used order.
    """

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.size_bytes = self._evicted_bytes = 0
        self._entries: OrderedDict[Hashable, CacheEntry] = OrderedDict()
        # A step may read different settings under different configs.
        self._dependency_names: dict[str, set[tuple[str, ...]]] = {}
        self._recent_configs: deque[AnalysisConfig] = deque(maxlen=_RECENT_CONFIG_COUNT)
        self._lock = threading.Lock()

    def find(self, call: StepCall, config: AnalysisConfig) -> CacheEntry | None:
        """Return the entry for `call` whose dependencies match `config`, or None."""
        with self._lock:
            if config in self._recent_configs:
                self._recent_configs.remove(config)
            self._recent_configs.appendleft(config)
            for names in self._dependency_names.get(call[0], ()):
                key = call, names, tuple(map(config.get_setting, names))
                if key in self._entries:
                    self._entries.move_to_end(key)
                    return self._entries[key]
        return None

    def store(
        self, call: StepCall, dependencies: Dependencies, value: object, config: AnalysisConfig
    ) -> CacheEntry:
        """Cache `value` as the result of `call`, and evict entries to stay within the budget."""
        names = tuple(sorted(dependencies))
        key = call, names, tuple(dependencies[name] for name in names)
        # Hundreds of results on its nodes share one tree, which its own entry accounts for.
        arguments = [argument for argument in call[1] if not isinstance(argument, ClusterTree)]
        size_bytes = _KEY_OVERHEAD_BYTES + _estimate_size((value, arguments), {})
        entry = CacheEntry(
            value, dict(dependencies), size_bytes, _estimate_size(call[1], {}) > _KEY_OVERHEAD_BYTES
        )
        with self._lock:
            self._dependency_names.setdefault(call[0], set()).add(names)
            if key not in self._entries:
                self._entries[key] = entry
                self.size_bytes += entry.size_bytes
                self._evicted_bytes += self._evict(config)
            if should_trim := self._evicted_bytes > _TRIM_INTERVAL_BYTES:
                self._evicted_bytes = 0
        if should_trim:
            trim_heap()
        return entry

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._recent_configs.clear()
            self.size_bytes = 0

    def _evict(self, config: AnalysisConfig) -> int:
        """Evict entries other than the newest, and return the number of bytes freed."""
        initial_bytes, max_small_bytes = self.size_bytes, _SMALL_ENTRY_FRACTION * self.budget_bytes
        *evictable, (_, newest) = self._entries.items()
        small = [(key, entry) for key, entry in evictable if entry.size_bytes <= max_small_bytes]
        large = [(key, entry) for key, entry in evictable if entry.size_bytes > max_small_bytes]
        active_configs = config, *self._recent_configs
        stale = [
            (key, entry)
            for key, entry in large
            if not any(matches_config(entry.dependencies, active) for active in active_configs)
        ]
        for entries, fraction in ((small, _SMALL_TOTAL_FRACTION), (stale, _STALE_TOTAL_FRACTION)):
            excess_bytes = (
                sum(entry.size_bytes for _, entry in entries) - fraction * self.budget_bytes
            )
            self._shrink_to(self.size_bytes - excess_bytes, entries, config)
        # Otherwise a result above the budget would be recomputed for each one derived from it.
        if newest.size_bytes > max_small_bytes:
            small_bytes = sum(entry.size_bytes for key, entry in small if key in self._entries)
            large_budget = (1 - _SMALL_TOTAL_FRACTION) * self.budget_bytes - max_small_bytes
            self._shrink_to(large_budget + small_bytes, large, config)
        return initial_bytes - self.size_bytes

    def _shrink_to(
        self,
        target_bytes: float,
        candidates: list[tuple[Hashable, CacheEntry]],
        config: AnalysisConfig,
    ) -> None:
        for evict_required in (False, True):
            for key, entry in candidates:
                if self.size_bytes <= target_bytes:
                    return
                if key in self._entries and (evict_required or not entry.is_required_by(config)):
                    self.size_bytes -= self._entries.pop(key).size_bytes


def compute_cache_budget(n_cells: int) -> int:
    """Return the cache budget in bytes for `n_cells` cells: at most a quarter of total memory."""
    return min(
        _BASE_BUDGET_BYTES + _BUDGET_BYTES_PER_CELL * n_cells,
        _MAX_BUDGET_BYTES,
        get_total_memory() // 4,
    )


def _estimate_size(value: object, seen: dict[int, object]) -> int:
    """Estimate the bytes that `value` retains. Objects in `seen` are not counted again."""
    if id(value) in seen or callable(value):
        return 0
    seen[id(value)] = value
    match value:
        case bytes() | str():
            return 64 + len(value)
        case pd.DataFrame():
            return 16 * value.size
        case np.ndarray() if value.dtype == object:
            return value.nbytes + _estimate_items_size(value.ravel(), seen)
        case object(nbytes=int(size)):
            return size
        case tuple() | list():
            return 8 * len(value) + _estimate_items_size(value, seen)
        case Mapping():
            return 48 * len(value) + _estimate_items_size(list(value.values()), seen)
    return 64 + _estimate_items_size(list(getattr(value, "__dict__", {}).values()), seen)


def _estimate_items_size(items: Any, seen: dict[int, object]) -> int:
    sample = items[:: len(items) // _MAX_SAMPLED_ITEMS + 1]
    return sum(_estimate_size(item, seen) for item in sample) * len(items) // max(1, len(sample))
