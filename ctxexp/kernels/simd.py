"""A SIMD vector type of `LANES` float32 values for kernels, with + − × ÷, `abs`, `min` and `max`.

A recurrence cannot be vectorized along its sequence, but independent recurrences can run in separate lanes.
LLVM keeps these vectors in registers of the processor's native width, which it does not do for a loop over
the lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ctxexp.kernels.blocks import TILE
from ctxexp.kernels.scratch import get_scratch_buffer

LANES = TILE

_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    """The Numba type of a SIMD vector."""


_VECTOR_TYPE = _VectorType("SimdVector")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR)
)


def get_vector_buffer(name: str, *shape: int) -> np.ndarray:
    """Return this thread's aligned float32 buffer [*`shape`, `LANES`] for `name`, with undefined contents."""
    return get_scratch_buffer(f"vectors {name}", math.prod(shape) * LANES, np.float32).reshape(*shape, LANES)


def interleave_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` [m ≤ `LANES`, ...] as vectors [..., `LANES`], with zeros in the unused lanes.

    The result is a scratch buffer, valid until this thread's next call.
    """
    vectors = get_vector_buffer("interleaved", *rows.shape[1:])
    vectors[..., : len(rows)] = np.moveaxis(rows, 0, -1)
    vectors[..., len(rows) :] = 0
    return vectors


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args[:2]
    is_tuple = isinstance(index_type, types.BaseTuple)
    index_values = cgutils.unpack_tuple(builder, arguments[1]) if is_tuple else [arguments[1]]
    indices = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(index_values, index_type if is_tuple else [index_type], strict=True)
    ]
    array = context.make_array(array_type)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, [*indices, cgutils.intp_t(0)])
    return builder.bitcast(pointer, _LLVM_VECTOR.as_pointer())


@intrinsic
def load_vector(typing_context: Any, array: Any, index: Any) -> Any:
    """Return `array[index]`, which must be a contiguous last axis of `LANES` float32 values."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_vector_pointer(context, builder, signature, arguments)
        return builder.load(pointer, align=4, typ=_LLVM_VECTOR)

    return _VECTOR_TYPE(array, index), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Assign `vector` to `array[index]`, which must be a contiguous last axis of `LANES` float32 values."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_vector_pointer(context, builder, signature, arguments), align=4)

    return types.void(array, index, _VECTOR_TYPE), generate_code


@intrinsic
def broadcast_scalar(typing_context: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.insert_element(ir.Constant(_LLVM_VECTOR, None), arguments[0], cgutils.int32_t(0))
        zero_mask = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), None)
        return builder.shuffle_vector(vector, vector, zero_mask)

    return _VECTOR_TYPE(types.float32), generate_code


def _register_operator(function: Callable[..., Any], emit_code: Callable[..., Any]) -> None:
    """Overload `function` for vectors. `emit_code(builder, *operands)` returns its LLVM value."""

    def infer_unary_type(operand: Any) -> Any:
        return _VECTOR_TYPE if operand == _VECTOR_TYPE else None

    def infer_binary_type(left: Any, right: Any) -> Any:
        return infer_unary_type(left) and infer_unary_type(right)

    infer_type, operand_count = (infer_unary_type, 1) if function is abs else (infer_binary_type, 2)
    type_callable(function)(lambda context: infer_type)
    lower_builtin(function, *[_VectorType] * operand_count)(
        lambda context, builder, signature, operands: emit_code(builder, *operands)
    )


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)
_register_operator(max, _emit_maximum)
_register_operator(min, _emit_minimum)
_register_operator(abs, lambda builder, operand: _emit_maximum(builder, operand, builder.fneg(operand)))
