"""Constant-coefficient systems without a parametrisation, against exact solutions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy import cos, exp, pi, sin

from ssgp_bench.errors import InputError
from ssgp_bench.operators.algebra.derivation import derive_solutions
from ssgp_bench.operators.fitting import constrain
from ssgp_bench.operators.gp import ConstrainedGP
from ssgp_bench.operators.inference.conditioning import FunctionSpacePosterior, WeightSpacePosterior
from ssgp_bench.operators.inference.parameter_transform import HyperparameterTransform
from ssgp_bench.operators.kernels import as_tensor
from ssgp_bench.operators.problems.problem import Problem

LAPLACE = "diff(u, x, 2) + diff(u, y, 2) = 0"
HEAT = "diff(u, t) = diff(u, x, 2)"
WAVE = "diff(u, t, 2) = diff(u, x, 2)"
BEAM = "diff(u, t, 2) + diff(u, x, 4) = 0"
STOKES = [
    "diff(u, x, 2) + diff(u, y, 2) = diff(p, x)",
    "diff(v, x, 2) + diff(v, y, 2) = diff(p, y)",
    "diff(u, x) + diff(v, y) = 0",
]
STORED_DIRECTORY = Path(__file__).with_name("stored")


def make_problem(inputs, outputs, *equations, **settings):
    return {"inputs": inputs.split(), "outputs": outputs.split(), "equations": list(equations), **settings}


def sample_points(count, dimension=2, seed=0):
    return np.random.default_rng(seed).random((count, dimension))


def fit_noisy_values(definition, x, y, noise=0.01):
    y = np.column_stack(y) + noise * np.random.default_rng(1).standard_normal((len(x), len(y)))
    return constrain(definition, pd.DataFrame(np.hstack([x, y]), columns=definition["inputs"] + definition["outputs"]))


# Each solution has a term in every part of the decomposition.
SYSTEMS = {
    "repeated factor": (
        make_problem("x y", "u", "diff(u, x, 4) + 2*diff(u, x, 2, y, 2) + diff(u, y, 4) = 0"),
        lambda x, y: [x * exp(x) * sin(2 + y) + y * sin(2 * x) * exp(-2 * y)],
    ),
    "parametrisable part and remainder": (
        make_problem("x y", "u v", "diff(u, x) = diff(v, x)"),
        lambda x, y: [sin(x + y) + cos(3 * y), sin(x + y)],
    ),
    "embedded component": (
        make_problem("x y", "u", "diff(u, x, 2) = 0", "diff(u, x, y) = 0"),
        lambda x, y: [sin(4 * y) + 2 * x],
    ),
    "finitely many solutions": (
        make_problem("x y", "u v", "diff(u, x) = 0", "diff(v, y) = 0", "diff(u, y) + diff(v, x) = 0"),
        lambda x, y: [1 + 2 * y, 3 - 2 * x],
    ),
    "forcing": (
        make_problem("x y", "u", "diff(u, x, 2) + diff(u, y, 2) + 25*u = 50*x"),
        lambda x, y: [sin(3 * x + 4 * y) + 2 * x],
    ),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_fit_recovers_exact_solution(name):
    definition, solution = SYSTEMS[name]
    x, test_points = sample_points(60), 0.1 + 0.8 * sample_points(100, seed=2)
    model = fit_noisy_values(definition, x, solution(*x.T))
    errors = model.mean(test_points) - np.column_stack(solution(*test_points.T))
    assert np.sqrt(np.mean(errors**2)) < 0.008
    assert np.mean(errors**2 / model.variance(test_points)) < 4
    assert np.abs(model.residual(test_points, relative=True)).max() < 1e-8
    assert model.findings.notes == []


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (make_problem("x t", "u", WAVE), {("t + x", 1), ("-t + x", 1)}),
        (make_problem("x y", "u v p", *STOKES), {("x**2 + y**2", 2)}),
        (make_problem("x y z", "u", LAPLACE, "diff(u, z) = u"), {("x**2 + y**2", 1), ("z - 1", 1)}),
        (make_problem("x t", "u", "diff(u, x, 2, t) = sqrt(2)*pi*diff(u, t)"), {("t", 1), ("x**2 - sqrt(2)*pi", 1)}),
    ],
)
def test_decomposition_finds_factors_and_multiplicities(definition, expected):
    solutions = derive_solutions(Problem(definition), sample_points(3, len(definition["inputs"])))
    equations = [equation for part in solutions.autonomous_parts for equation in part.equations]
    assert {(str(equation.polynomial.as_expr()), equation.multiplicity) for equation in equations} == expected


@pytest.mark.parametrize(
    ("equation", "conditions", "exact_count", "collocated_count"),
    [
        (BEAM, ["u = diff(u, x, 2) = 0 on x = 0 or x = 1"], 4, 0),
        (BEAM, ["u = diff(u, x) = 0 on x = 0 or x = 1"], 0, 4),  # a clamped end is not a reflection
        ("diff(u, t) + diff(u, x) = diff(u, x, 2)", ["u = 0 on x = 0 or x = 1"], 0, 2),
        (HEAT, ["u = 0 on x = 0", "diff(u, x) + u = 0 on x = 1"], 1, 1),
        (HEAT, ["u = 3 on x = 0", "diff(u, x) = 2 on x = 1", "u = 0 on t = 0"], 2, 1),
        (WAVE, ["u = 0 on x*(x - 1) = 0", "diff(u, t) = 0 on t = 0", "u = sin(pi*x) on t = 0"], 3, 1),
    ],
)
def test_reflection_is_used_only_where_equivalent(equation, conditions, exact_count, collocated_count):
    solutions = derive_solutions(Problem(make_problem("x t", "u", equation, boundary=conditions)), sample_points(5))
    assert (len(solutions.exact_conditions), len(solutions.collocations)) == (exact_count, collocated_count)


@pytest.mark.parametrize(
    ("initial", "coefficient", "start_time"),
    [("x*(1 - x)", lambda n: 8 / (pi * n) ** 3, 0), ("1", lambda n: 4 / (pi * n), 0.005)],
)
def test_rod_without_data_matches_fourier_series(initial, coefficient, start_time):
    model = constrain(make_problem("x t", "u", HEAT, boundary=["u = 0 on x = 0 or x = 1", f"u = {initial} on t = 0"]))
    x, t = np.reshape(np.meshgrid(np.linspace(0, 1, 21), start_time + np.array([0, 0.01, 0.2])), (2, -1))
    n = np.arange(1, 2000, 2)[:, None]
    expected = (coefficient(n) * sin(n * pi * x) * exp(-((n * pi) ** 2) * t)).sum(0)
    np.testing.assert_allclose(model.mean({"x": x, "t": t})[:, 0], expected, atol=1e-4)
    assert np.abs(model.sample([[0, 0.1], [1, 0.3]], 2)).max() < 1e-14
    assert [fit.point_count > 0 for fit in model.findings.boundary] == [False, False, True]
    assert ("discontinuous at a corner" in "".join(model.findings.notes)) == (initial == "1")


def test_multiple_roots_on_a_lattice():
    # The first cosine mode is critically damped, and the constant mode has the root 0.
    conditions = ["diff(u, x) = 0 on x = 0 or x = pi", "u = 1 on t = 0", "diff(u, t) = cos(x) on t = 0"]
    model = constrain(make_problem("x t", "u", "diff(u, t, 2) + 2*diff(u, t) = diff(u, x, 2)", boundary=conditions))
    x, t = 3 * sample_points(20).T
    np.testing.assert_allclose(model.mean({"x": x, "t": t})[:, 0], 1 + t * exp(-t) * cos(x), atol=1e-5)


def test_dirichlet_problem_on_a_triangle():
    conditions = ["u = exp(x)*sin(y) on x = 0 or y = 0 or x + y = 1"]
    model = constrain(make_problem("x y", "u", LAPLACE, boundary=conditions))
    x, y = sample_points(20).T / 2
    np.testing.assert_allclose(model.mean({"x": x, "y": y})[:, 0], exp(x) * sin(y), atol=1e-5)
    assert max(fit.max_error for fit in model.findings.boundary) < 1e-4


def test_hole_is_reported_with_its_cause():
    radius, angle = 1 + sample_points(80).T * [[1], [2 * pi]]
    x = np.column_stack([radius * cos(angle), radius * sin(angle)])
    (note,) = fit_noisy_values(make_problem("x y", "u", LAPLACE), x, [np.log(radius)]).findings.notes
    assert "not at random" in note
    assert "a hole" in note


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "linear"}, "`kernel` does not apply"),
        ({"boundary": ["u = exp(-x^2) on t = 0"]}, r"range of x is unknown; .*figure: \{ranges"),
        ({"boundary": ["u = 1 on x^2 + t^2 = -1"], "figure": {"ranges": {"x": [0, 1], "t": [0, 1]}}}, "does not touch"),
    ],
)
def test_unusable_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        constrain(make_problem("x t", "u", HEAT, **settings))


def test_fit_is_invariant_to_units_origin_and_rotation():
    x, test_points = sample_points(50), sample_points(50, seed=2)
    values = [np.log((x[:, 0] - 2) ** 2 + x[:, 1] ** 2) + sin(3 * x[:, 0]) * exp(-3 * x[:, 1])]
    expected = fit_noisy_values(make_problem("x y", "u", LAPLACE), x, values).predict(test_points)

    rescaled = make_problem("x y", "u", "1e6*diff(u, x, 2) + 1e-4*diff(u, y, 2) = 0")
    actual = fit_noisy_values(rescaled, x * [1e3, 1e-2] + [5e6, -3], values).predict(
        test_points * [1e3, 1e-2] + [5e6, -3]
    )
    np.testing.assert_allclose(actual[["u", "u_std"]], expected[["u", "u_std"]], atol=1e-5)

    rotation = np.array([[cos(0.6), sin(0.6)], [-sin(0.6), cos(0.6)]])
    actual = fit_noisy_values(make_problem("x y", "u", LAPLACE), x @ rotation, values).predict(test_points @ rotation)
    assert (np.abs(actual.u - expected.u) < 0.5 * expected.u_std).all()
    np.testing.assert_allclose(actual.u_std, expected.u_std, rtol=0.25)


def test_parameters_are_learned_and_bands_widen_without_information(fit_built_in):
    for name, expected in ("heat", {"D": 0.15}), ("wave", {"c": 1.3}):
        model = fit_built_in(name)
        assert model.parameters == pytest.approx(expected, rel=0.01)
        assert all(abs(model.parameters[key] - expected[key]) < 3 * model.parameter_errors[key] for key in expected)
    forwards, backwards = fit_built_in("heat").predict([[0, 2], [0, -1]]).u_std
    inside, outside = fit_built_in("wave").predict([[0, 2], [2, 3]]).u_std
    assert max(forwards, inside) < 0.02
    assert min(backwards, outside) > 0.2


def test_sample_solves_the_equation_at_its_own_parameter(fit_built_in, differentiate_numerically):
    model, points = fit_built_in("heat"), sample_points(4)
    diffusivity = model.sample_parameters(2, seed=7).D[1]
    assert diffusivity != model.parameters["D"]
    rate, curvature = (
        differentiate_numerically(lambda x: model.sample(x, 2, seed=7)[1], points, order, 0.01)
        for order in [(0, 1), (2, 0)]
    )
    np.testing.assert_allclose(rate, diffusivity * curvature, atol=1e-8)


@pytest.fixture(scope="module")
def stored_model():
    """A beam with a learned stiffness, one reflected end and one collocated condition, in format version 2."""
    return ConstrainedGP.load(STORED_DIRECTORY / "beam_v2.npz")


def test_collocation_does_not_bias_a_learned_parameter():
    conditions = ["u = diff(u, x, 2) = 0 on x = 0", "u = sin(2)*cos(2*t) on x = 1"]
    definition = make_problem("x t", "u", "diff(u, t, 2) + a*diff(u, x, 4) = 0", parameters=["a"], boundary=conditions)
    x = sample_points(30)
    model = fit_noisy_values(definition, x, [sin(2 * x[:, 0]) * cos(2 * x[:, 1])])
    assert abs(model.parameters["a"] - 0.25) < 3 * model.parameter_errors["a"] < 0.25 / 2


def test_version_2_file_predicts_as_when_saved(stored_model, tmp_path):
    expected = pd.read_csv(STORED_DIRECTORY / "beam_v2.csv")
    pd.testing.assert_frame_equal(stored_model.predict(expected), expected, rtol=1e-4, atol=1e-6)
    stored_model.save(tmp_path / "model.npz")
    reloaded = ConstrainedGP.load(tmp_path / "model.npz")
    pd.testing.assert_frame_equal(reloaded.predict(expected), stored_model.predict(expected))
    assert reloaded.findings == stored_model.findings


@pytest.mark.parametrize("value_count", [60, 10_000])
def test_likelihood_gradient_matches_finite_differences(stored_model, value_count):
    prior, data = stored_model.posterior.prior, stored_model.posterior.data.select_subset(value_count)
    prior = replace(prior, node_counts=dict.fromkeys(prior.node_counts, 10))  # 120 features
    transform = HyperparameterTransform(prior, data, stored_model.problem.learned_parameters)
    theta = np.random.default_rng(0).normal(0, 0.1, transform.size)
    steps = 1e-5 * np.eye(transform.size)
    expected = [
        (transform.compute_loss(theta + s, data) - transform.compute_loss(theta - s, data)) / 2e-5 for s in steps
    ]
    np.testing.assert_allclose(transform.compute_loss_and_gradient(theta, data)[1], expected, rtol=1e-4, atol=1e-2)


def test_weight_space_and_function_space_agree(fit_built_in):
    fitted, x = fit_built_in("laplace").posterior, as_tensor(sample_points(5))
    first, second = (
        posterior_class(fitted.prior, fitted.values, fitted.data, fitted.process, fitted.features)
        for posterior_class in (FunctionSpacePosterior, WeightSpacePosterior)
    )
    assert first.loss == pytest.approx(second.loss, abs=1e-6)
    np.testing.assert_allclose(first.compute_moments(x, 1), second.compute_moments(x, 1), rtol=1e-6)
    rng = np.random.default_rng(0)
    samples = np.array([second.sample_function(rng)(x).numpy() for _ in range(300)])
    np.testing.assert_allclose(samples.std(0), second.compute_moments(x, 1)[1].sqrt(), rtol=0.2)
