"""Sine and cosine as polynomials, which vectorise where the C library's do not."""

from typing import Any

import numpy as np
from numba.extending import overload
from numpy.polynomial import Chebyshev, Polynomial


def _fit_coefficients(function: Any, degree: int) -> tuple[float, ...]:
    """Coefficients, highest power first, of a polynomial in r² that approximates `function(r)` for |r| ≤ 1/2."""
    fitted = Chebyshev.interpolate(lambda square: function(np.sqrt(square)), degree, domain=[0, 0.25])
    return tuple(fitted.convert(kind=Polynomial).coef[::-1])


def sincos(angle: Any) -> tuple[Any, Any]:
    """Sine and cosine of a number or a vector, to within 2e-6 in single precision, and 1e-13 in double."""
    return np.sin(angle), np.cos(angle)


@overload(sincos, jit_options={"fastmath": {"contract"}, "forceinline": True}, strict=False)
def _compile_sincos(angle: Any) -> Any:
    degree = 5 if getattr(angle, "dtype", angle).bitwidth == 32 else 10
    sine_coefficients = _fit_coefficients(lambda r: np.sin(2 * np.pi * r) / r, degree)
    cosine_coefficients = _fit_coefficients(lambda r: np.cos(2 * np.pi * r), degree)

    def evaluate_polynomials(angle: Any) -> tuple[Any, Any]:
        turns = angle * (0.5 / np.pi)
        r = turns - np.rint(turns)
        square = r * r
        sine, cosine = (
            square * sine_coefficients[0] + sine_coefficients[1],
            square * cosine_coefficients[0] + cosine_coefficients[1],
        )
        for power in range(2, degree + 1):
            sine, cosine = sine * square + sine_coefficients[power], cosine * square + cosine_coefficients[power]
        return sine * r, cosine

    return evaluate_polynomials
