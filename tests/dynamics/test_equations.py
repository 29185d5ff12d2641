import shutil
import subprocess
import sys

import numpy as np
import pytest
import sympy

from ssgp_bench.dynamics.equations import Coefficient, Equation, Equations, format_unit


def make_equations(right, values, **keywords):
    estimates = [Coefficient("v", "friction", value, value - 0.01, value + 0.01, {"t": -1}) for value in values]
    return Equations([Equation("a", right)], estimates, **keywords)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("-{0}*sin(q) - {1}*v", "2*sin(q) - 0.5*q'"),
        ("{1}*q + {0}*v*abs(v)", "0.5*q - 2*q'*abs(q')"),
        ("q - {0}*v", "q + 2*q'"),
        ("{0}**2*q + q/{0} + exp(-{0}*q)", "(-2)**2*q + q/(-2) + exp(2*q)"),
        ("1e-3*q - ({0}*q - {1})", "1e-3*q - (-2*q - 0.5)"),
    ],
)
def test_text_and_sympy_forms_have_the_value_of_the_formula(right, expected):
    equations = make_equations(right, [-2, 0.5])
    assert equations.format_equations() == [f"q'' = {expected}"]
    expected_value = sympy.sympify(right.format("(-2)", "(0.5)")).subs({"q": 0.3, "v": -0.7})
    assert float(equations.sympy[0].rhs.subs({"q": 0.3, "v": -0.7})) == pytest.approx(float(expected_value))


def test_all_forms_use_the_names_and_units_of_the_file():
    equations = make_equations("-{0}*sin(q) - {1}*v", [9.81, 0.12], titles={"q": "θ", "t": "time"}, units={"t": "s"})
    assert str(equations).startswith("θ'' = -9.81*sin(θ) - 0.12*θ'\n")
    assert r"\ddot{\theta} &= - 9.81 \sin{\left(\theta \right)} - 0.12 \dot{\theta}" in equations.latex
    assert {symbol.name for symbol in equations.sympy[0].free_symbols} == {"θ", "v", "a"}
    assert equations.coefficients["unit"].tolist() == ["1/s", "1/s"]
    np.testing.assert_allclose(equations.coefficients["upper"], [9.82, 0.13])


def test_titles_that_equal_other_canonical_names_are_substituted_once():
    equations = Equations([Equation("a1", "q1 - 2*q2")], [], titles={"q1": "q2", "q2": "a"})
    assert equations.format_equations() == ["q2'' = q2 - 2*a"]


@pytest.mark.parametrize(
    ("powers", "units", "expected"),
    [
        ({"p": 1, "q": -1}, {"p": "rad/s", "q": "rad"}, "1/s"),
        ({"a": 1, "u": -1}, {"q": "m", "t": "s", "u": "N·m"}, "1/(s^2 N)"),
        ({"q": 1, "t": -2}, {}, "[q]/[t]^2"),
        ({"acceleration": 1, "t": 2}, {"acceleration": "m/s²", "t": "s"}, "m"),
        ({"q": -1}, {"q": "10 mV"}, "1/(10 mV)"),
    ],
)
def test_units_are_simplified(powers, units, expected):
    assert format_unit(powers, units, {}) == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_with_special_characters_in_a_title(tmp_path):
    latex = make_equations("-{0}*sign(v) - F(q)", [1e-7], titles={"q": r"Höhe_1 % $\x"}).latex
    document = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}\[{latex}\]\end{{document}}"
    (tmp_path / "equations.tex").write_text(document, encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "equations.tex"], cwd=tmp_path, check=True, capture_output=True)


def test_text_form_imports_neither_sympy_nor_pandas():
    code = "import sys; from ssgp_bench.dynamics.equations import Coefficient, Equation, Equations; "
    code += "str(Equations([Equation('a', '{0}*q')], [Coefficient('q', 'force', 1, 0, 2)])); "
    subprocess.run([sys.executable, "-c", code + "assert not {'sympy', 'pandas'} & sys.modules.keys()"], check=True)
