import pytest

from ssgp_bench import InputError
from ssgp_bench.configuration.formulas import parse_formula


@pytest.mark.parametrize(
    "text",
    [
        "open('x')",
        "(1).real",
        "[1][0]",
        "lambda: 1",
        "'1'",
        "1 if 1 else 2",
        "9**9**9",
        "((9**60)**60)**60",
        "1/0",
        "1 +",
        "sin()",
        "sqrt(-1)",
        "1e999",
        "-" * 1999 + "1 +",
        "True",
    ],
)
def test_formulas_outside_the_whitelist_are_rejected(text):
    with pytest.raises(InputError):
        parse_formula(text, {})


def test_caret_is_a_power_and_decimals_are_exact():
    assert parse_formula("1 + 2^3*0.1 - 1.8", {}) == 0
