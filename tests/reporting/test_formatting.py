import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssgp_bench.reporting.formatting import format_number, format_plus_minus


@pytest.mark.parametrize(
    ("mean", "error", "expected"),
    [
        (0.2534, 0.0651, "0.253 ± 0.065"),
        (12.34, 5.67, "12.3 ± 5.7"),
        (4.03e-4, 8.8e-5, "(4.03 ± 0.88)e-4"),
        (3.2e7, 3.1e7, "(3.2 ± 3.1)e7"),
        (0.05, 1e-9, "0.0500 ± 0.0001"),
        (0.25, math.nan, "0.250"),
        (0.0, 0.0, "0"),
    ],
)
def test_format_plus_minus(mean, error, expected):
    assert format_plus_minus(mean, error) == expected


@given(st.floats(1e-30, 1e30), st.sampled_from([1, -1]))
def test_formatted_number_parses_to_three_digits(magnitude, sign):
    assert float(format_number(sign * magnitude)) == pytest.approx(sign * magnitude, rel=5.1e-3, abs=0)
