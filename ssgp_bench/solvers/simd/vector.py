"""A 64-byte vector of floats as a Numba type.

LLVM will not vectorise a loop that updates several rows of one array, since they might overlap. With this
type such loops are written one vector at a time. LLVM splits it up on processors with narrower registers.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic, models, overload, register_model

BITS = 512
PADDING = BITS // 32  # rows of a multiple of this length hold whole vectors, in either precision
_FLAGS = ("contract",)

replace_item = tuple_setitem  # a copy of a tuple with one item replaced; tuples of vectors stay in registers


class SimdVector(types.Type):
    """The Numba type of `BITS` bits of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, BITS // dtype.bitwidth
        super().__init__(f"SimdVector({dtype})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: SimdVector) -> None:
        super().__init__(
            manager, numba_type, ir.VectorType(manager.lookup(numba_type.dtype).get_value_type(), numba_type.count)
        )


def pad_length(length: int) -> int:
    """`length` rounded up to a multiple of `PADDING`."""
    return -(-length // PADDING) * PADDING


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + PADDING, dtype)
    start = -buffer.ctypes.data % (BITS // 8) // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


def _get_vector_pointer(context: Any, builder: Any, numba_types: Any, values: Any) -> Any:
    array = context.make_array(numba_types[0])(context, builder, values[0])
    indices = cgutils.unpack_tuple(builder, values[1])
    indices = [
        context.cast(builder, index, numba_type, types.intp)
        for index, numba_type in zip(indices, numba_types[1], strict=True)
    ]
    pointer = cgutils.get_item_pointer(context, builder, numba_types[0], array, indices)
    return builder.bitcast(pointer, context.get_value_type(SimdVector(numba_types[0].dtype)).as_pointer())


def _broadcast_scalar(context: Any, builder: Any, value: Any, numba_type: Any, vector_type: SimdVector) -> Any:
    """`value` if it is a vector, otherwise a vector with `value` in every lane."""
    if numba_type == vector_type:
        return value
    undefined = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
    first = builder.insert_element(
        undefined, context.cast(builder, value, numba_type, vector_type.dtype), cgutils.int32_t(0)
    )
    return builder.shuffle_vector(
        first, undefined, ir.Constant(ir.VectorType(cgutils.int32_t, vector_type.count), None)
    )


def _call_llvm_intrinsic(builder: Any, name: str, vector_type: SimdVector, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{vector_type.count}f{vector_type.dtype.bitwidth}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, full_name), arguments, fastmath=("reassoc",)
    )


@intrinsic
def count_lanes(_: Any, array: Any) -> Any:
    """The number of elements of `array` in one vector."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, SimdVector(array.dtype).count)


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at a tuple of indices."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature.args, values), align=4)

    return SimdVector(array.dtype)(array, index), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array`, starting at a tuple of indices."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_vector_pointer(context, builder, signature.args, values), align=4)

    return types.void(array, index, SimdVector(array.dtype)), generate_code


@intrinsic
def make_zero_vectors(_: Any, array: Any, template: Any) -> Any:
    """A tuple as long as `template`, of zero vectors in the array's precision."""
    numba_type = types.UniTuple(SimdVector(array.dtype), len(template))
    return numba_type(array, template), lambda context, *_: context.get_constant_null(numba_type)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """The sum of the elements of `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = context.get_constant(vector.dtype, 0)
        return _call_llvm_intrinsic(builder, "vector.reduce.fadd", vector, zero.type, [zero, values[0]])

    return vector.dtype(vector), generate_code


def _overload_operator(function: Any, instruction: str, arity: int) -> None:
    """Make an operator or a NumPy function work on vectors, and on a vector with a number."""

    @intrinsic
    def apply_operator(_: Any, operands: Any) -> Any:
        vector_type = next(numba_type for numba_type in operands if isinstance(numba_type, SimdVector))

        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            items = zip(cgutils.unpack_tuple(builder, values[0]), operands, strict=True)
            vectors = [
                _broadcast_scalar(context, builder, value, numba_type, vector_type) for value, numba_type in items
            ]
            if arity == 1:
                return _call_llvm_intrinsic(builder, instruction, vector_type, vectors[0].type, vectors)
            return getattr(builder, instruction)(*vectors, flags=_FLAGS)

        return vector_type(operands), generate_code

    @overload(function, jit_options={"no_cpython_wrapper": True, "no_cfunc_wrapper": True}, strict=False)
    def _select_implementation(*operands: Any) -> Any:
        if any(isinstance(numba_type, SimdVector) for numba_type in operands):
            return (lambda a: apply_operator((a,))) if arity == 1 else (lambda a, b: apply_operator((a, b)))
        return None


for _function, _instruction in [
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
]:
    _overload_operator(_function, _instruction, 2)
_overload_operator(np.sqrt, "sqrt", 1)
_overload_operator(np.rint, "rint", 1)
