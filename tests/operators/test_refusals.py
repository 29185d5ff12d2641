"""Invalid problems and data raise a one-line InputError that names the cause."""

from contextlib import suppress

import numpy as np
import pytest

from ssgp_bench.errors import InputError
from ssgp_bench.operators.algebra.deadline import enforce_timeout
from ssgp_bench.operators.fitting import constrain

FLOW = {"inputs": ["x", "y"], "outputs": ["u", "v"], "equations": ["diff(u, x) + diff(v, y) = 0"]}
DATA = {"x": [0, 1], "y": [0, 1], "u": [1, 2]}
SPRING = {"inputs": ["x"], "outputs": ["u"], "equations": ["diff(u, x, 2) = -u"]}


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("v + 2*u*diff(u, x) = 0", r"the term diff\(u, x\)\*u is nonlinear"),
        ("diff(u, x, 2) = -sin(u)", r"the term sin\(u\) is nonlinear"),
        ("diff(u, x) + w = 0", "'w' at column 14 is an unknown symbol"),
        ("diff(u, x) + = 0", "malformed at column"),
        ("diff(u, x)", "left = right"),
        ("diff(u, v) = 0", "v is neither an input"),
        ("u(2*x, y) = v", "each plus or minus a number"),
        ("x = y", "contains none of the outputs u, v"),
        ("sqrt(x)*u = v", r"coefficient sqrt\(x\) is not made of"),
        ("sin(x*y)*u = v", "not linear in the inputs"),
        ("u = __import__('os').getcwd()", "is not allowed"),
        ("diff(u, y) = x*diff(u, x, 2)", r"not controllable \(u satisfies .* variable coefficients"),
        ("diff(u, x) = u(x + 1, y)", "not controllable .* or shifts"),
        ("u = v + 1/x", "not finite at the data"),
    ],
)
def test_invalid_equation_is_rejected(equation, message):
    with pytest.raises(InputError, match=message) as caught:
        constrain({**FLOW, "equations": [equation]}, DATA)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"equation": []}, "did you mean equations"),
        ({"equations": None}, "no equations"),
        ({"equations": ["u = 0", "v = x"]}, "nothing to learn"),
        ({"equations": ["u = v", "u = v + 1"]}, "no simple function meets all the conditions"),
        ({"outputs": ["u", "x"]}, "already in use"),
        ({"outputs": ["u", "u_std"]}, "needed for a column"),
        ({"outputs": ["u", "lambda"]}, "cannot be a name"),
        ({"parameters": ["a"]}, "a occurs in no equation"),
        ({"parameters": {"a": {"start": 0}}}, "must not be 0"),
        ({"noise": -1}, "cannot be negative"),
        ({"kernel": "matern"}, "'matern' is not a kernel"),
        ({"kernel": "periodic(period=[1, 2, 3])"}, "or a list of 2"),
        ({"kernel": ["linear", "linear"]}, "one for each of the 1 latent"),
        ({"boundary": ["u = 0"]}, "write it like u = 0 on x = 1"),
        ({"mean": {"u": "x"}}, "the mean does not satisfy .* differ by 1"),
        ({"mean": {"u": "1e-30*x"}}, "the mean does not satisfy"),
        ({"mean": {"u": "y"}, "boundary": ["u = 0 on x^2 + y^2 = 1"]}, "the mean does not satisfy 'u = 0 on"),
        ({"parametrisation": {"u": "diff(g1, y)", "v": "diff(g1, x)"}}, "terms in g1 violate the equations"),
        ({"parametrisation": {"u": "diff(g1, y, 2)", "v": "-diff(g1, x, y)"}}, "only some of the solutions"),
        ({**SPRING, "boundary": ["u = 1 on x = 0", "u = 2 on x = pi"]}, "no solution of the equations meets"),
        ({**SPRING, "boundary": ["u = 1 on x^2 = -1"]}, "no point lies on the boundary"),
        ({"equations": ["diff(u, x) = x*v"], "inputs": ["x"], "coefficients": "rational"}, "pole at x = 0"),
        ({"observations": [{"at": {"x": 1}}]}, "no value of y"),
        ({"figure": {"sphere": 1}}, "needs three inputs"),
    ],
)
def test_invalid_problem_is_rejected(change, message):
    with pytest.raises(InputError, match=message):
        constrain({**FLOW, **change}, DATA)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [0], "u": [1]}, "no column 'y'"),
        ({"x": [0], "y": [None], "u": [1]}, "a number is needed"),
        ({"x": [0], "y": [0], "U2": [1]}, "no value of any output"),
        ({"x": range(10_001), "y": 0, "u": 1}, "the limit is 10,000"),
        (np.ones((2, 4)), "must be a file, a DataFrame or a dict"),
    ],
)
def test_invalid_data_are_rejected(data, message):
    with pytest.raises(InputError, match=message):
        constrain(FLOW, data)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inputs: [x", "not valid YAML"),
        ("- x", "must be a mapping"),
        ("equations: []\nequations: []", "a key is repeated"),
        ("inputs: &a [x]\noutputs: *a", "aliases"),
        ("inputs: !!python/tuple [x]", "not valid YAML"),
    ],
)
def test_invalid_file_is_rejected(text, message, tmp_path):
    (tmp_path / "problem.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        constrain(tmp_path / "problem.yaml")


def test_invalid_points_are_rejected(fit_built_in):
    with pytest.raises(InputError, match=r"shape \(n, 4\)"):
        fit_built_in("maxwell").mean([[0, 1]])
    with pytest.raises(InputError, match="pole at t = 0"):
        fit_built_in("control_input").predict([-1])


def test_algebra_timeout_raises_input_error():
    equation = "(x^3 + y*z)*diff(u, x, 3) + (y^2 - x)*diff(v, y, z, 2) + z^3*diff(w, x, y) + u = 0"
    with pytest.raises(InputError, match=r"more than 0\.2 s"):
        constrain({"inputs": [*"xyz"], "outputs": [*"uvw"], "equations": [equation]}, time_limit=0.2)


def test_timeout_is_raised_again_if_it_was_discarded():
    with pytest.raises(InputError, match="more than"), enforce_timeout(0.01):
        with suppress(BaseException):
            while True:
                pass
        while True:
            pass
