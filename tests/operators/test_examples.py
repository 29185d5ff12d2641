"""The built-in problems, against values that were derived independently of this code."""

import math

import numpy as np
import pytest
from scipy.integrate import simpson

from ssgp_bench.configuration import registry
from ssgp_bench.operators.fitting import TIME_LIMIT, constrain, read_example
from ssgp_bench.operators.inference.equation_residuals import compute_residuals
from ssgp_bench.operators.kernels import as_tensor
from ssgp_bench.operators.problems.problem import read_definition

Q = np.array([2, 3, 6]) / 7
PI = math.pi


def format_rotation_field(g):
    return {
        "u": f"y*diff({g}, z) - z*diff({g}, y)",
        "v": f"z*diff({g}, x) - x*diff({g}, z)",
        "w": f"x*diff({g}, y) - y*diff({g}, x)",
    }


def format_stream_field(g):
    return {"u": f"diff({g}, y)", "v": f"-diff({g}, x)"}


PARAMETRISATIONS = {
    "algebraic": {"f1": "3*g1", "f2": "2*g1"},
    "derivative": {"f": "g1", "df": "diff(g1, x)"},
    "heating": {"f1": "diff(g1, t) + b*g1", "f2": "b*g1", "u": "diff(g1, t, 2) + (a + b)*diff(g1, t)"},
    "bipendulum": {
        "f1": "diff(g1, t, 2) + g/2*g1",
        "f2": "(diff(g1, t, 2) + g*g1)/2",
        "u": "diff(g1, t, 4) + 3*g/2*diff(g1, t, 2) + g^2/2*g1",
    },
    "three_tanks": {"f1": "g1", "f2": "g1 + g2", "f3": "g2", "u1": "diff(g1, t)", "u2": "diff(g2, t)"},
    "control_input": {"x": "g1", "u": "diff(g1, t)/t^3"},
    "control_state": {"x": "g1", "u": "diff(g1, t)/t^3"},
    "maxwell": {
        "Ex": "diff(g1, x) + diff(g2, t)",
        "Ey": "diff(g1, y) + diff(g3, t)",
        "Ez": "diff(g1, z) + diff(g4, t)",
        "Bx": "diff(g3, z) - diff(g4, y)",
        "By": "diff(g4, x) - diff(g2, z)",
        "Bz": "diff(g2, y) - diff(g3, x)",
        "Jx": "diff(g2, y, 2) + diff(g2, z, 2) - diff(g2, t, 2) - diff(diff(g1, t) + diff(g3, y) + diff(g4, z), x)",
        "Jy": "diff(g3, x, 2) + diff(g3, z, 2) - diff(g3, t, 2) - diff(diff(g1, t) + diff(g2, x) + diff(g4, z), y)",
        "Jz": "diff(g4, x, 2) + diff(g4, y, 2) - diff(g4, t, 2) - diff(diff(g1, t) + diff(g2, x) + diff(g3, y), z)",
        "rho": "diff(g1, x, 2) + diff(g1, y, 2) + diff(g1, z, 2) + diff(diff(g2, x) + diff(g3, y) + diff(g4, z), t)",
    },
    "sphere_tangent": {"u": "z*g2 - y*g3", "v": "x*g3 - z*g1", "w": "y*g1 - x*g2"},
    "sphere_divergence_free": format_rotation_field("g1"),
    "sphere_dirichlet": format_rotation_field("z^2*g1"),
    "sphere_inhomogeneous": format_rotation_field("z^2*g1"),
    "analytic_boundary": format_stream_field("(y^2 - sin(x)^4)^2*g1"),
    "analytic_channel": format_stream_field("((y^2 - pi^2/4)*s*(s - 2))^2*g1"),
}
# The problems without a parametrisation, and bounds on the RMSE where they have data or conditions.
MAX_ERRORS = {"heat": 0.005, "wave": 0.006, "laplace": 0.006, "stokes": 0.03, "rod": 1e-8}
W = math.exp(-1.25 / 2) / 10
MEANS = {
    "algebraic": [([1], np.array([3, 2]) * math.exp(-0.5))],
    "derivative": [([2], np.array([2, -3]) * math.exp(-2))],
    "maxwell": [([1, 0.5, 0, 0], np.array([0, 0, 0, -0.5 * 2.75, 2.75, 0, 0, 0, 0.75 * 3.75, 0]) * W)],
    "sphere_tangent": [(Q, [-0.211235, 0.322239, -0.090708])],
    "sphere_divergence_free": [(Q, [-0.211235, 0.325428, -0.092302]), ([0, 1, 0], [0, 0, -0.850918])],
    "sphere_dirichlet": [(Q, [0.155973, 0.259955, -0.181969])],
    "sphere_inhomogeneous": [(Q, [0.415928, -0.224586, -0.026350]), ([0.6, 0.8, 0], [0, 0, 0.8])],
    "analytic_boundary": [([1, 0.25], [-0.228932, -0.424362])],
    "analytic_channel": [([2, 0.5], [-0.294322, -0.094175]), ([4, PI / 2], [0, 0.75]), ([0, 0], [0, 0])],
}


def test_every_built_in_problem_is_covered():
    assert set(registry.list_config_files("problem")) == {*PARAMETRISATIONS, *MAX_ERRORS}


@pytest.mark.parametrize("name", PARAMETRISATIONS)
def test_known_parametrisation_has_the_computed_module_and_the_known_posterior(name, fit_built_in):
    # Fitting refuses a parametrisation with any other column module.
    supplied = constrain({**read_definition(name), "parametrisation": PARAMETRISATIONS[name]})
    computed = fit_built_in(name)
    assert len(computed.kernels()) == len(supplied.kernels())
    assert computed.findings.notes == []
    assert len(computed.findings.modes) == (name == "three_tanks")
    for point, expected in MEANS.get(name, []):
        for model in supplied, computed:
            np.testing.assert_allclose(model.mean([point])[0], expected, atol=1e-6)


@pytest.mark.parametrize("name", PARAMETRISATIONS)
def test_mean_and_samples_solve_the_equations_to_rounding(name, fit_built_in):
    model = fit_built_in(name)
    x = as_tensor(np.random.default_rng(0).uniform(1, 1.5, (6, len(model.inputs))))
    parameters = {key: as_tensor(value) for key, value in model.parameters.items()}
    for function in model.posterior.mean, model.posterior.sample_function(np.random.default_rng(0)):
        residual, magnitude = compute_residuals(function, model.problem.equations, x, model.inputs, parameters)
        assert np.abs(residual).max() < 1e-9 * magnitude.max()


@pytest.mark.parametrize("name", MAX_ERRORS)
def test_exponential_solutions_match_the_truth(name, fit_built_in):
    model, example = fit_built_in(name), read_example(read_definition(name), TIME_LIMIT)
    observed = model.observations[0]
    low, high = (observed.min(0), observed.max(0)) if len(observed) else (0, 1)
    x = np.random.default_rng(0).uniform(low, high, (200, 2))
    errors = model.mean(x) - example.evaluate_formulas(list(example.truth.values()), x)
    assert np.sqrt(np.mean(errors**2)) < MAX_ERRORS[name]
    assert np.abs(model.residual(x, relative=True)).max() < 1e-8
    assert model.findings.notes == []


def test_equations_hold_under_finite_differences(fit_built_in, differentiate_numerically):
    points = np.random.default_rng(0).uniform(0.2, 0.8, (3, 4))

    def compute_jacobians(name):  # [input][point, output], for the mean and for a sample
        model = fit_built_in(name)
        x, axes = points[:, : len(model.inputs)], np.eye(len(model.inputs), dtype=int)
        for function in model.mean, lambda x: model.sample(x, seed=3)[0]:
            yield x, function(x), np.array([differentiate_numerically(function, x, order, 0.02) for order in axes])

    for _, f, d in compute_jacobians("maxwell"):
        curl = np.stack(
            [d[1, :, [2, 5]] - d[2, :, [1, 4]], d[2, :, [0, 3]] - d[0, :, [2, 5]], d[0, :, [1, 4]] - d[1, :, [0, 3]]],
            -1,
        )
        np.testing.assert_allclose(curl[0], -d[3, :, 3:6], atol=1e-8)
        np.testing.assert_allclose(curl[1], d[3, :, :3] + f[:, 6:9], atol=1e-8)
        np.testing.assert_allclose(np.einsum("ini->n", d[:3, :, :3]), f[:, 9], atol=1e-8)
        np.testing.assert_allclose(np.einsum("ini->n", d[:3, :, 3:6]), 0, atol=1e-8)
    for name in "sphere_divergence_free", "sphere_inhomogeneous", "analytic_boundary", "analytic_channel":
        for x, f, d in compute_jacobians(name):
            np.testing.assert_allclose(np.einsum("ini->n", d), 0, atol=1e-7)
            assert "sphere" not in name or np.abs((x * f).sum(1)).max() < 1e-13
    for _, f, d in compute_jacobians("three_tanks"):
        np.testing.assert_allclose(d[0, :, :3], f[:, 3:] @ [[1, 1, 0], [0, 1, 1]], atol=1e-9)


def test_boundary_conditions_hold(fit_built_in):
    s = np.linspace(0.1, 1.5, 5)
    zero = 0 * s
    cases = [
        ("sphere_dirichlet", [np.cos(s), 2 * np.sin(s), zero], [zero] * 3),
        ("sphere_inhomogeneous", [np.cos(s), np.sin(s), zero], [zero, zero, np.sin(s)]),
        ("analytic_boundary", [s, -(np.sin(s) ** 2)], [zero] * 2),
        ("analytic_channel", [2 + 3 * np.sin(s), s], [zero] * 2),
        ("analytic_channel", [s - 3, zero - PI / 2], [zero, 0.75 * s * (2 - s)]),
    ]
    for name, points, expected in cases:
        model, x = fit_built_in(name), np.column_stack(points)
        for values in model.mean(x), *model.sample(x, 2):
            np.testing.assert_allclose(values, np.column_stack(expected), atol=1e-13)
        assert model.variance(x).max() < 1e-25


def test_control_state_matches_exact_integral(fit_built_in):
    assert fit_built_in("control_input").mean([5])[0, 0] == pytest.approx(math.log(313) / 4, abs=2e-5)


def test_control_input_integrates_to_state(fit_built_in):
    t = np.linspace(1, 5, 801)
    x, u = fit_built_in("control_state").mean(t).T
    assert u[0] == pytest.approx(-3.116, abs=1e-3)
    assert simpson(t[:101] ** 3 * u[:101], x=t[:101]) == pytest.approx(x[100] - x[0], abs=1e-7)
    assert simpson(t**3 * u, x=t) == pytest.approx(-1, abs=1e-3)


def test_heating_recovers_its_parameters(fit_built_in):
    assert fit_built_in("heating").parameters == pytest.approx({"a": 3, "b": 1}, rel=0.0265)
    # Least squares with the solution's form known has standard errors of 1.4% on this design.
    assert fit_built_in("heating").parameter_errors == pytest.approx({"a": 0.042, "b": 0.014}, rel=0.35)
    clean = {**read_definition("heating"), "observations": [{"at": {"t": {"from": -5, "to": 5, "points": 25}}}]}
    assert constrain(clean).parameters == pytest.approx({"a": 3, "b": 1}, rel=1e-5)
