"""Memoization by argument content, for pure functions that many tests call alike."""

import copy
import hashlib
from dataclasses import fields, is_dataclass
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from moc_gui.data import Counts

_results = {}
_counts_keys = WeakKeyDictionary()


def memoize(function):
    """Wrap `function`. All wrappers of one function share its results."""

    def call_memoized(*arguments, **keywords):
        key = function, _build_key((arguments, keywords))
        if key not in _results:
            _results[key] = function(*arguments, **keywords)
        return copy.deepcopy(_results[key])

    return call_memoized


def _build_key(value):
    """Return a hashable value that depends only on the content of `value`."""
    match value:
        case Counts():
            if value not in _counts_keys:
                _counts_keys[value] = _build_key(value[:])
            return _counts_keys[value]
        case np.ndarray() if value.dtype == object:
            return tuple(value)
        case np.ndarray():
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        case sp.csr_array() | sp.csc_array():
            return _build_key((value.format, value.shape, value.indptr, value.indices, value.data))
        case dict():
            return _build_key(tuple(value.items()))
        case tuple() | list():
            return tuple(map(_build_key, value))
        case _ if is_dataclass(value):
            return _build_key([getattr(value, field.name) for field in fields(value)])
        case _:
            return value
