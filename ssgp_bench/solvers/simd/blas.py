"""The matrix product for kernels without reference counting, in which Numba's `np.dot` does not compile."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.linalg import call_xxgemm, ensure_blas


@intrinsic
def multiply_matrices(_: Any, left: Any, right: Any, out: Any) -> Any:
    """`out[...] = left @ right` by BLAS, for contiguous matrices of one dtype. Shapes are not checked."""
    ensure_blas()
    if out.layout != "C" or any(each.layout == "A" or each.dtype != out.dtype for each in (left, right)):
        return None

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = []
        for numba_type, value in zip(signature.args, values, strict=True):
            array = context.make_array(numba_type)(context, builder, value)
            arguments += [numba_type, cgutils.unpack_tuple(builder, array.shape), array.data]
        call_xxgemm(context, builder, *arguments)

    return types.void(left, right, out), generate_code
