"""SIMD intrinsics for numba kernels, on vectors of 16 float32 lanes.

numba auto-vectorises simple loops, but not sums of rows gathered from arbitrary indices, which
dominate the methods' run time. These intrinsics make such sums two to four times faster. Each is
an IEEE 754 operation, so results are identical on every processor.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from moc_gui.data import Array

LANES = 16
"""Lanes per vector. 16 float32 values fill one 64-byte cache line."""
BYTE_LANES = _CACHE_LINE_BYTES = 64
_LLVM_BYTES = ir.VectorType(ir.IntType(8), BYTE_LANES)
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_LANES_TYPE = _LanesType()


def allocate_aligned_zeros(n_rows: int, n_columns: int = LANES, dtype: type = np.float32) -> Array:
    """Allocate zeros that start on a cache line, with rows padded to a multiple of `LANES`."""
    width = n_columns + -n_columns % LANES
    buffer: Array = np.zeros(n_rows * width + _CACHE_LINE_BYTES, dtype)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + n_rows * width].reshape(n_rows, width)


def pad_to_lanes(array: Array) -> Array:
    """Copy the 2-D `array` into an aligned float32 array, zero-padded to a multiple of `LANES`."""
    aligned = allocate_aligned_zeros(*array.shape)
    aligned[:, : array.shape[1]] = array
    return aligned


def pad_to_bfloat16_lanes(array: Array) -> Array:
    """Copy `array` like `pad_to_lanes`, rounded to 8 significant bits and stored as uint16."""
    aligned = allocate_aligned_zeros(len(array), array.shape[1], np.uint16)
    aligned[:, : array.shape[1]] = array.astype(np.float32).view(np.uint32) + (1 << 15) >> 16
    return aligned


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row_offset = builder.mul(arguments[1], builder.extract_value(array.shape, 1))
    pointer = builder.gep(array.data, [builder.add(row_offset, arguments[2])])
    element = context.get_data_type(signature.args[0].dtype)
    return builder.bitcast(pointer, ir.VectorType(element, LANES).as_pointer())


def _load(_: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.load(_get_vector_pointer(context, builder, signature, arguments), align=2)
        if array.dtype == types.uint16:  # bfloat16 is the upper half of float32.
            integers = ir.VectorType(ir.IntType(32), LANES)
            lanes = builder.shl(builder.zext(lanes, integers), integers(16))
        return builder.bitcast(lanes, _LLVM_VECTOR)

    return _LANES_TYPE(array, types.int64, types.int64), emit


def _store(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[3], _get_vector_pointer(context, builder, signature, arguments), align=4
        )

    return types.void(array, types.int64, types.int64, _LANES_TYPE), emit


def _broadcast(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lane_index = ir.IntType(32)
        vector = builder.insert_element(_LLVM_VECTOR(ir.Undefined), arguments[0], lane_index(0))
        return builder.shuffle_vector(vector, vector, ir.VectorType(lane_index, LANES)(None))

    return _LANES_TYPE(types.float32), emit


def _compare_less_equal(_: Any, lanes: Any, limits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bitmask = builder.bitcast(builder.fcmp_ordered("<=", *arguments), ir.IntType(LANES))
        return builder.zext(bitmask, ir.IntType(64))

    return types.int64(_LANES_TYPE, _LANES_TYPE), emit


def _multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
        fma = get_or_insert_function(builder.module, function_type, f"llvm.fma.v{LANES}f32")
        return builder.call(fma, arguments)

    return _LANES_TYPE(_LANES_TYPE, _LANES_TYPE, _LANES_TYPE), emit


def _sum_lanes(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,), lane_index = arguments, ir.IntType(32)
        for shift in (8, 4, 2, 1):
            partners = ir.VectorType(lane_index, LANES)([lane ^ shift for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, lane_index(0))

    return types.float32(_LANES_TYPE), emit


def _add_bytes(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_BYTES, [_LLVM_BYTES] * 2)
        add = get_or_insert_function(
            builder.module, function_type, f"llvm.uadd.sat.v{BYTE_LANES}i8"
        )
        sums = builder.call(add, [builder.bitcast(each, _LLVM_BYTES) for each in arguments])
        return builder.bitcast(sums, _LLVM_VECTOR)

    return _LANES_TYPE(_LANES_TYPE, _LANES_TYPE), emit


def _flag_unsaturated(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.bitcast(arguments[0], _LLVM_BYTES)
        is_unsaturated = builder.icmp_unsigned("!=", values, _LLVM_BYTES(-1))
        return builder.bitcast(is_unsaturated, ir.IntType(BYTE_LANES))

    return types.int64(_LANES_TYPE), emit


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, flag = context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(32)
        pointer = builder.bitcast(builder.gep(data, arguments[1:]), ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
        function = get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, flag(0), flag(3), flag(1)])  # Read, keep, as data.

    return types.void(array, types.int64), emit


load_vector: Any = intrinsic(_load)
"""`load_vector(array, row, column)` reads `array[row, column : column + LANES]`.

`array` must be C-contiguous: float32, or from `pad_to_bfloat16_lanes`.
"""
store_vector: Any = intrinsic(_store)
"""`store_vector(array, row, column, lanes)` writes `array[row, column : column + LANES]`."""
broadcast_scalar: Any = intrinsic(_broadcast)
"""`broadcast_scalar(value)` returns a vector with `value` in every lane."""
multiply_add: Any = intrinsic(_multiply_add)
"""`multiply_add(left, right, addend)` returns `left * right + addend`, rounded once."""
sum_lanes: Any = intrinsic(_sum_lanes)
"""`sum_lanes(lanes)` returns their sum."""
add_saturating_bytes: Any = intrinsic(_add_bytes)
"""`add_saturating_bytes(left, right)` adds the vectors as `BYTE_LANES` uint8, capped at 255."""
flag_unsaturated_bytes: Any = intrinsic(_flag_unsaturated)
"""`flag_unsaturated_bytes(lanes)` returns a bitmask of the bytes below 255."""
prefetch: Any = intrinsic(_prefetch)
"""`prefetch(array, index)` starts to load `array.flat[index]` into the CPU cache."""
compare_less_equal: Any = intrinsic(_compare_less_equal)
"""`compare_less_equal(lanes, limits)` returns a bitmask of the lanes where `lanes <= limits`."""


def _register_operator(operation: Any, instruction: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return _LANES_TYPE if left == right == _LANES_TYPE else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)

    type_callable(operation)(lambda _: infer_type)
    lower_builtin(operation, _LANES_TYPE, _LANES_TYPE)(emit)


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
