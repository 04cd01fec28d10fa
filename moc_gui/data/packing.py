"""Delta encoding of sparse count rows, at about 2 bytes per entry instead of SciPy's 8.

An entry is one 16-bit word: 12 bits for the delta from the previous feature index, and 4 bits for
the count. A field of zero is an escape code: the full 32-bit value follows in the next two words.

The analyses need random access to single rows, which chunk-based compressors do not provide. Blosc
compresses counts equally well, but took over twice as long to decode them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from moc_gui.data.arrays import Array, Indices, Sparse
from moc_gui.runtime.parallel import inner_kernel, kernel

_COUNT_BITS = 4
_MAX_INLINE_COUNT, _MAX_INLINE_DELTA = 2**_COUNT_BITS - 1, 2 ** (16 - _COUNT_BITS) - 1
_RUN_LENGTH = 16
_INLINE_COUNT_FLOAT_BITS = np.arange(_MAX_INLINE_COUNT + 1, dtype=np.float32).view(np.uint32)
_ONE, _TWO = np.uint64(1), np.uint64(2)
"""Unsigned, so that numba omits its check for negative indices."""


@dataclass(frozen=True)
class PackedRows:
    words: Array
    word_counts: Array
    """The number of words of each row."""
    row_nnz: Array
    """The number of non-zero entries of each row."""
    max_value_bits: int
    """The maximum of the values viewed as uint32, where negatives and NaN exceed infinity."""


def pack_rows(rows: Sparse) -> PackedRows:
    indptr, features = (array.astype(np.int32, copy=False) for array in (rows.indptr, rows.indices))
    value_bits = rows.data.view(np.uint32)
    word_counts = _count_words(indptr, features, rows.data)
    words = np.empty(word_counts.sum(), np.uint16)
    _encode_rows(indptr, features, rows.data, value_bits, words)
    return PackedRows(words, word_counts, np.diff(indptr), int(value_bits.max(initial=0)))


@kernel
def _is_inline_count(value: float) -> bool:
    return (value >= 1) & (value <= _MAX_INLINE_COUNT) & (value == np.floor(value))


@kernel
def _count_words(indptr: Array, features: Array, values: Array) -> Array:
    word_counts = np.empty(len(indptr) - 1, np.int64)
    for row in range(len(word_counts)):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        escape_count = int(start < stop and features[start] + 1 > _MAX_INLINE_DELTA)
        for entry in range(start + _ONE, stop):
            escape_count += features[entry] - features[entry - _ONE] > _MAX_INLINE_DELTA
        for entry in range(start, stop):
            escape_count += not _is_inline_count(values[entry])
        word_counts[row] = indptr[row + 1] - indptr[row] + 2 * escape_count
    return word_counts


@kernel
def _encode_rows(
    indptr: Array, features: Array, values: Array, value_bits: Array, words: Array
) -> None:
    offset = np.uint64(0)
    for row in range(len(indptr) - 1):
        previous_feature = -1
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            feature, word, head_offset = features[entry], 0, offset
            offset += _ONE
            if feature - previous_feature <= _MAX_INLINE_DELTA:
                word = feature - previous_feature << _COUNT_BITS
            else:
                words[offset], words[offset + _ONE] = feature & 0xFFFF, feature >> 16
                offset += _TWO
            if _is_inline_count(values[entry]):
                word |= int(values[entry])
            else:
                words[offset], words[offset + _ONE] = (
                    value_bits[entry] & 0xFFFF,
                    value_bits[entry] >> 16,
                )
                offset += _TWO
            words[head_offset], previous_feature = word, feature


def _emit_run_decoder(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    integers = ir.VectorType(ir.IntType(32), _RUN_LENGTH)

    def get_pointer(argument: int, index: Any, element: Any) -> Any:
        array = context.make_array(signature.args[argument])(context, builder, arguments[argument])
        vector_pointer = ir.VectorType(element, _RUN_LENGTH).as_pointer()
        return builder.bitcast(builder.gep(array.data, [index]), vector_pointer)

    _, offset, previous_feature, _, _, entry = arguments
    words = builder.zext(builder.load(get_pointer(0, offset, ir.IntType(16)), align=2), integers)
    sums = deltas = builder.lshr(words, integers(_COUNT_BITS))
    counts = builder.and_(words, integers(_MAX_INLINE_COUNT))
    for shift in (1, 2, 4, 8):  # A parallel prefix sum.
        lanes = integers([_RUN_LENGTH] * shift + list(range(_RUN_LENGTH - shift)))
        sums = builder.add(sums, builder.shuffle_vector(sums, integers(0), lanes))
    base = builder.insert_element(integers(0), previous_feature, ir.IntType(32)(0))
    features = builder.add(sums, builder.shuffle_vector(base, base, integers(0)))
    values = builder.sitofp(counts, ir.VectorType(ir.FloatType(), _RUN_LENGTH))
    builder.store(features, get_pointer(3, entry, ir.IntType(32)), align=4)
    builder.store(values, get_pointer(4, entry, ir.FloatType()), align=4)
    is_escape = builder.icmp_unsigned("==", builder.mul(deltas, counts), integers(0))
    escape_bits = builder.bitcast(is_escape, ir.IntType(_RUN_LENGTH))
    return builder.zext(builder.cttz(escape_bits, ir.IntType(1)(0)), ir.IntType(64))


def _type_run_decoder(
    _: Any, words: Any, offset: Any, feature: Any, features: Any, value_bits: Any, entry: Any
) -> Any:
    return types.uint64(words, offset, types.int32, features, value_bits, entry), _emit_run_decoder


_decode_run: Any = intrinsic(_type_run_decoder)
"""Decode `_RUN_LENGTH` words at once by SIMD, and return how many precede the first escape code.

The entries that it writes after those are invalid.
"""


@inner_kernel
def unpack_rows(
    words: Array,
    word_offsets: Array,
    rows: Indices,
    indptr: Array,
    features: Array,
    value_bits: Array,
) -> None:
    """Decode `rows` of a CSR matrix into its arrays `features` and `value_bits`, in place.

    Row `rows[i]` starts at `words[word_offsets[i]]`. `value_bits` is a uint32 view of the float32
    values.
    """
    for index in range(len(rows)):
        offset, feature = np.uint64(word_offsets[index]), -1
        entry, stop = np.uint64(indptr[rows[index]]), np.uint64(indptr[rows[index] + 1])
        while entry < stop:
            if stop - entry >= _RUN_LENGTH:
                run_length = _decode_run(words, offset, feature, features, value_bits, entry)
                entry, offset = entry + run_length, offset + run_length
                if run_length:
                    feature = features[entry - _ONE]
                if run_length == _RUN_LENGTH:
                    continue
            delta, count = (
                words[offset] >> _COUNT_BITS,
                np.uint64(words[offset] & _MAX_INLINE_COUNT),
            )
            feature += delta
            value = _INLINE_COUNT_FLOAT_BITS[count]
            offset += _ONE
            if not delta:
                feature = int(np.int64(words[offset]) | np.int64(words[offset + _ONE]) << 16)
                offset += _TWO
            if not count:
                value = np.uint32(words[offset] | np.uint32(words[offset + _ONE]) << 16)
                offset += _TWO
            features[entry], value_bits[entry] = feature, value
            entry += _ONE
