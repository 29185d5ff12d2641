"""Arrays whose items are SIMD vectors, so that scalar-looking code runs on eight states at once."""

import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numba.np.arrayobj import populate_array

from ssgp_bench.solvers.simd.vector import SimdVector

LANE_COUNT = 8  # of doubles


@intrinsic
def view_vectors(_: Any, array: Any) -> Any:
    """An aligned, contiguous array (..., `LANE_COUNT`) as an array (...) of vectors. It does not keep `array` alive."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        view = context.make_array(signature.return_type)(context, builder)
        shape, strides = (cgutils.unpack_tuple(builder, each) for each in (source.shape, source.strides))
        data = builder.bitcast(source.data, view.data.type)
        populate_array(view, data, shape[:-1], strides[:-1], itemsize=strides[-2], meminfo=None)
        return view._getvalue()

    return types.Array(SimdVector(array.dtype), array.ndim - 1, "C")(array), build


@intrinsic
def select_less(_: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    """`np.where(left < right, if_less, otherwise)` for four vectors."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", values[0], values[1]), values[2], values[3])

    return left(left, right, if_less, otherwise), build


def _define_function(function: Any, implementation: Any) -> None:
    @overload(function, jit_options={"no_cpython_wrapper": True, "no_cfunc_wrapper": True}, strict=False)
    def _choose_implementation(*operands: Any) -> Any:
        return implementation if isinstance(operands[0], SimdVector) else None


_define_function(operator.iadd, lambda a, b: a + b)
_define_function(operator.isub, lambda a, b: a - b)
_define_function(operator.imul, lambda a, b: a * b)
_define_function(operator.neg, lambda a: a * -1.0)
_define_function(np.maximum, lambda a, b: select_less(a, b, b, a))
_define_function(np.minimum, lambda a, b: select_less(a, b, a, b))
