"""Problems beyond the built-in ones, as users write them, and the Python interface."""

import numpy as np
import pandas as pd
import pytest
from numpy import cos, exp, pi, sin
from scipy.stats import multivariate_normal

from ssgp_bench.errors import InputError
from ssgp_bench.operators.fitting import constrain
from ssgp_bench.operators.gp import ConstrainedGP
from ssgp_bench.operators.inference import conditioning, observations
from ssgp_bench.operators.inference.parameter_transform import HyperparameterTransform
from ssgp_bench.operators.kernels import Linear, Periodic, as_tensor
from ssgp_bench.operators.model_format import MODEL_FORMAT
from ssgp_bench.operators.priors.ode_modes import OdeModeKernel
from ssgp_bench.operators.problems.problem import read_definition

DIVERGENCE = "diff(u, x) + diff(v, y) = 0"
UNIT = "squared_exponential(lengthscale=1, variance=1)"


def make_problem(inputs, outputs, *equations, **settings):
    return {"inputs": inputs.split(), "outputs": outputs.split(), "equations": list(equations), **settings}


def fit_and_score(definition, truth, box, count=40, noise=0.01, unobserved=()):
    """A fit to noisy values at random points, and its error at others in units of each output's s.d."""
    rng = np.random.default_rng(0)
    x, test_points = rng.uniform(*np.reshape(box, (-1, 2)).T, (2, count, len(definition["inputs"])))
    y = np.column_stack(truth(*x.T))
    scale = np.where(y.std(0) > 0, y.std(0), y.std(0).max())
    frame = pd.DataFrame(np.hstack([x, y + noise * scale * rng.standard_normal(y.shape)]))
    frame.columns = definition["inputs"] + definition["outputs"]
    model = constrain(definition, frame.drop(columns=list(unobserved)))
    error = model.mean(test_points) - np.column_stack(truth(*test_points.T))
    assert np.mean(error**2 / model.variance(test_points)) < 9, "the error bars are far too narrow"
    return model, np.sqrt(np.mean((error / scale) ** 2))


def test_posterior_matches_dense_gp_formulas(monkeypatch):
    monkeypatch.setattr(observations, "BLOCK_POINT_COUNT", 3)  # so that the Gram matrix has several blocks
    monkeypatch.setattr(conditioning, "MAX_CHUNK_ENTRIES", 40)
    t, at = np.linspace(0, 3, 7), np.array([-0.5, 0.8, 1.9, 4.0])
    f, derivative = sin(t), np.where(np.arange(7) % 2, cos(t), np.nan)
    definition = make_problem("t", "f s", "diff(f, t) = s", kernel=UNIT, noise={"f": 0.1, "s": 0.3})
    model = constrain(definition, {"t": t, "f": f, "s": derivative})

    def compute_covariance(a, b):
        r = a[:, None] - b
        return np.block([[1 + 0 * r, r], [-r, 1 - r**2]]) * np.tile(exp(-(r**2) / 2), (2, 2))

    y = np.concatenate([f, derivative])
    observed_mask = ~np.isnan(y)
    gram = (compute_covariance(t, t) + np.diag(np.repeat([0.01, 0.09], 7)))[observed_mask][:, observed_mask]
    cross = compute_covariance(at, t)[:, observed_mask]
    mean, joint = (
        cross @ np.linalg.solve(gram, y[observed_mask]),
        compute_covariance(at, at) - cross @ np.linalg.solve(gram, cross.T),
    )
    table = model.predict(at)
    assert list(table) == ["t", "f", "s", "f_std", "s_std"]
    np.testing.assert_allclose(table[["f", "s"]].T.to_numpy().ravel(), mean, atol=1e-9)
    np.testing.assert_allclose(table[["f_std", "s_std"]].T.to_numpy().ravel() ** 2, joint.diagonal(), atol=1e-9)
    assert model.log_likelihood == pytest.approx(multivariate_normal(cov=gram).logpdf(y[observed_mask]))

    monkeypatch.undo()
    samples = (
        constrain(definition, {"t": t, "f": f, "s": derivative}).sample(at, 600).transpose(0, 2, 1).reshape(600, -1)
    )
    std = np.sqrt(joint.diagonal())
    np.testing.assert_allclose((samples.mean(0) - mean) / std, 0, atol=0.15)
    np.testing.assert_allclose((np.cov(samples.T) - joint) / np.outer(std, std), 0, atol=0.2)


def test_likelihood_gradient_matches_finite_differences(fit_built_in, monkeypatch):
    monkeypatch.setattr(observations, "BLOCK_POINT_COUNT", 10)
    monkeypatch.setattr(conditioning, "MAX_RETAINED_VALUES", 10)
    model = fit_built_in("heating")
    x, y = model.observations
    y = np.where(np.random.default_rng(0).random(y.shape) < 0.2, np.nan, y + np.array([20, 20, 0]))
    data = observations.Observations(x, y, 3)
    transform = HyperparameterTransform(model.posterior.prior, data, model.problem.learned_parameters)
    theta = np.random.default_rng(1).normal(0, 0.3, transform.size)
    steps = 1e-5 * np.eye(transform.size)
    expected = [
        (transform.compute_loss(theta + step, data) - transform.compute_loss(theta - step, data)) / 2e-5
        for step in steps
    ]
    np.testing.assert_allclose(transform.compute_loss_and_gradient(theta, data)[1], expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("rate", "shape", "multiplicity", "expected"),
    [
        (1, [0], 1, lambda s, t: exp(s + t)),
        (0, [1, 0], 1, lambda s, t: cos(s - t)),
        (-2, [0], 3, lambda s, t: (1 + s * t + (s * t) ** 2) * exp(-2 * (s + t))),
        (0.5, [9, 0], 2, lambda s, t: (1 + s * t) * exp((s + t) / 2) * cos(3 * (s - t))),
    ],
)
def test_mode_covariance_matches_closed_form(rate, shape, multiplicity, expected):
    t = np.linspace(-1, 2, 5)[:, None]
    kernel = OdeModeKernel(as_tensor(rate), list(as_tensor(shape)), multiplicity, origin=0, duration=1)
    np.testing.assert_allclose(kernel(t, t), expected(t, t.T), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(("second", "metre"), [(1, 1), (1e-4, 1e-6), (1e5, 1e6)])
def test_oscillator_parameters_are_unit_invariant(second, metre):
    def truth(t):
        phasor = metre * exp((-0.2 + 3j) * t / second)
        return phasor.real, ((-0.2 + 3j) / second * phasor).real

    definition = make_problem("t", "x v", "diff(x, t) = v", "diff(v, t) = -k*x - c*v", parameters=["k", "c"])
    model, error = fit_and_score(definition, truth, [0, 10 * second], 60, unobserved="v")
    assert model.parameters == pytest.approx({"k": 9.04 / second**2, "c": 0.4 / second}, rel=0.01)
    assert error < 0.01


CASES = {
    "critical damping": (
        make_problem("t", "x", "diff(x, t, 2) + c*diff(x, t) + k*x = 0", parameters=["k", "c"]),
        (lambda t: [(1 + 3 * t) * exp(-2 * t)], [0, 4]),
        {"k": 4, "c": 4},
    ),
    "cooling, in kelvin and Unix time": (
        make_problem("t", "T", "diff(T, t) = -k*(T - Ta)", parameters={"k": {"positive": True}, "Ta": None}),
        (lambda t: [293 + 60 * exp(-(t - 1.7e9) / 900)], [1.7e9, 1.7e9 + 3600]),
        {"k": 1 / 900, "Ta": 293},
    ),
    "a parameter of the other sign": (
        make_problem("t", "N", "diff(N, t) = -k*N", parameters=["k"]),
        (lambda t: [5e6 * exp(0.03 * (t - 1950))], [1950, 2020]),
        {"k": -0.03},
    ),
    "free fall, in Unix time": (
        make_problem("t", "y", "diff(y, t, 2) = -g", parameters=["g"]),
        (lambda t: [100 - 4.905 * (t - 1.7e9) ** 2], [1.7e9, 1.7e9 + 4]),
        {"g": 9.81},
    ),
    "resonant forcing": (
        make_problem("t", "x", "diff(x, t, 2) + 4*x = sin(2*t)"),
        (lambda t: [sin(2 * t) - t * cos(2 * t) / 4], [0, 10]),
        {},
    ),
    "repeated complex roots": (
        make_problem("t", "x", "diff(x, t, 4) + 2*diff(x, t, 2) + x = 0"),
        (lambda t: [t * sin(t) + cos(t)], [0, 20]),
        {},
    ),
    "a delay": (
        make_problem("t", "x u", "diff(x, t) = u - x(t - 1/2)"),
        (lambda t: [sin(t), cos(t) + sin(t - 0.5)], [0, 10]),
        {},
    ),
    "a constant outside the image of the shift operator": (
        make_problem("t", "x u", "diff(x, t) = u(t + 1) - u"),
        (lambda t: [5 + sin(t + 1) - sin(t), cos(t)], [0, 10]),
        {},
    ),
    "control across the singular point": (
        make_problem("t", "x u", "diff(x, t) = t^3*u"),
        (lambda t: [np.log(t**4 + 1) / 4, 1 / (t**4 + 1)], [-1, 2]),
        {},
    ),
    "a learned period": (
        make_problem("t", "f s", "diff(f, t) = s", kernel=Periodic() + Linear()),
        (lambda t: [t / 99 + sin(pi * t / 12), 1 / 99 + pi / 12 * cos(pi * t / 12)], [0, 240]),
        {},
    ),
    "a vortex in micrometres": (
        make_problem("x y", "u v", DIVERGENCE),
        (lambda x, y: [1e-4 * sin(1e6 * x) * cos(1e6 * y), -1e-4 * cos(1e6 * x) * sin(1e6 * y)], [0, 4e-6] * 2),
        {},
    ),
    "a small signal on a large offset": (
        make_problem("x y", "a b", "diff(a, y) = diff(b, x)"),
        (lambda x, y: [1e7 + y * cos(x), 3e7 + sin(x)], [0, 3] * 2),
        {},
    ),
    "polar coordinates": (
        make_problem("r p", "u v", "diff(r*u, r)/r + diff(v, p)/r = 0"),
        (lambda r, p: [r * cos(p), -2 * r * sin(p)], [1, 2, 0, 6]),
        {},
    ),
    "flow between a fixed wall and a moving one": (
        make_problem("x y", "u v", DIVERGENCE, boundary=["u = y on y = 0 or y = 1", "v = 0 on y = 0 or y = 1"]),
        (lambda x, y: [y + 3 * y * (1 - y), 0 * x], [0, 4, 0, 1]),
        {},
    ),
    "flow along a circle": (
        make_problem("x y", "u v", DIVERGENCE, boundary=["x*u + y*v = 0 on x^2 + y^2 = 1"]),
        (lambda x, y: [-y * exp(-(x**2) - y**2), x * exp(-(x**2) - y**2)], [-0.7, 0.7] * 2),
        {},
    ),
    "diffusivity, with a source": (
        make_problem("x t", "u f", "diff(u, t) = D*diff(u, x, 2) + f", parameters=["D"]),
        (
            lambda x, t: [sin(60 * x) * cos(t / 10), sin(60 * x) * (0.072 * cos(t / 10) - sin(t / 10) / 10)],
            [0, 0.07, 0, 40],
        ),
        {"D": 2e-5},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_fit_recovers_solution_and_parameters(name):
    definition, data, parameters = CASES[name]
    model, error = fit_and_score(definition, *data)
    assert error < 0.025
    assert model.parameters == pytest.approx(parameters, rel=0.04)
    assert model.findings.notes == []
    assert np.abs(model.residual(model.observations[0], relative=True)).max() < 1e-6


def test_poissons_equation_is_solved_from_its_source():
    conditions = ["diff(u, x) = 0 on x = 0 or x = 1", "u = 0 on y = 0", "u = cos(pi*x) on y = 1"]

    def truth(x, y):
        return cos(pi * x) * y**2, cos(pi * x) * (2 - (pi * y) ** 2)

    definition = make_problem("x y", "u f", "diff(u, x, 2) + diff(u, y, 2) = f", boundary=conditions)
    assert fit_and_score(definition, truth, [0, 1] * 2, noise=0, unobserved="u")[1] < 1e-3


def test_zero_source_is_treated_as_condition():
    rng = np.random.default_rng(0)
    x, t = rng.uniform(0, 1, (2, 100))
    truth = exp(-2.7 * t) * sin(3 * x)
    data = {"x": x, "t": t, "u": np.where(np.arange(100) < 15, truth + rng.normal(0, 0.005, 100), np.nan), "f": 0}
    model = constrain(make_problem("x t", "u f", "diff(u, t) = D*diff(u, x, 2) + f", parameters=["D"]), data)
    assert model.parameters["D"] == pytest.approx(0.3, rel=0.1)
    assert np.sqrt(np.mean((model.mean(data)[:, 0] - truth) ** 2)) < 0.02


def test_channel_with_obstacle_has_nonzero_flux():
    conditions = ["u = v = 0 on y = -2 or y = 2 or x^2 + y^2 = 1"]
    model = constrain(make_problem("x y", "u v", DIVERGENCE, boundary=conditions, noise=0, kernel=UNIT))
    nodes, weights = np.polynomial.legendre.leggauss(60)
    flux = [2 * weights @ model.sample([[x, 2 * y] for y in nodes])[0, :, 0] for x in (-1.5, 1.2)]
    assert abs(flux[0]) > 0.01
    assert flux[0] == pytest.approx(flux[1], rel=1e-6)
    assert np.abs(model.sample([[0.6, 0.8], [-1, 0], [1, 2], [3, -2]])).max() < 1e-11


def test_channel_with_obstacle_is_fitted_from_upstream_data():
    definition = make_problem("x y", "u v", DIVERGENCE, boundary=["u = v = 0 on y = -2 or y = 2 or x^2 + y^2 = 1"])
    model, error = fit_and_score(definition, lambda x, y: [1 - y**2 / 4, 0 * x], [-10, -6, -2, 2], 25)
    nodes, weights = np.polynomial.legendre.leggauss(60)
    assert error < 0.02
    assert 2 * weights @ model.mean([[3, 2 * y] for y in nodes])[:, 0] == pytest.approx(8 / 3, rel=0.01)


def test_slip_walls_give_the_known_parametrisation():
    g = "x*(x - 1)*y*(y - 1)*g1"
    conditions = ["u = 0 on x = 0 or x = 1", "v = 0 on y*(y - 1) = 0"]
    definition = make_problem("x y", "u v", DIVERGENCE, boundary=conditions, kernel=UNIT)
    supplied = constrain({**definition, "parametrisation": {"u": f"diff({g}, y)", "v": f"-diff({g}, x)"}})
    np.testing.assert_allclose(constrain(definition).variance([[0.3, 0.6]]), supplied.variance([[0.3, 0.6]]))


def test_conditions_at_points_solve_an_initial_value_problem():
    model = constrain(
        make_problem("t", "x", "diff(x, t, 2) = -x", boundary=["x = 1 on t = 0", "diff(x, t) = 2 on t = 0"])
    )
    t = np.array([0, 1, 7.0])
    for values in model.mean(t), *model.sample(t, 2):
        np.testing.assert_allclose(values[:, 0], cos(t) + 2 * sin(t), atol=1e-12)


def test_large_data_are_trained_in_stages():
    model, error = fit_and_score(
        make_problem("t", "f s", "diff(f, t) = s"), lambda t: [sin(t), cos(t)], [0, 150], 450, 0.1
    )
    assert model.noise == pytest.approx({"f": 0.07, "s": 0.07}, rel=0.12)
    assert error < 0.05


def test_misfit_and_undetermined_parameters_are_reported(fit_built_in):
    x, y = fit_built_in("heating").observations
    frame = pd.DataFrame(np.hstack([x, y]), columns=["t", "f1", "f2", "u"])
    heating = {**read_definition("heating"), "truth": None, "observations": None}
    assert "not at random" in constrain({**heating, "parameters": {"a": 1, "b": 3}}, frame).findings.notes[0]
    assert "hardly determine a" in constrain(heating, frame.drop(columns="u")).findings.notes[0]
    contradictory = constrain(make_problem("t", "f", noise=0), {"t": [0, 0], "f": [1, 2]})
    assert "though the noise is set to 0" in contradictory.findings.notes[0]


@pytest.mark.parametrize("name", ["heating", "three_tanks", "analytic_channel", "control_input"])
def test_save_and_load_preserve_predictions(name, fit_built_in, tmp_path):
    model = fit_built_in(name)
    model.save(tmp_path / "model.npz")
    loaded, x = ConstrainedGP.load(tmp_path / "model.npz"), np.full((2, len(model.inputs)), 1.25)
    pd.testing.assert_frame_equal(loaded.predict(x), model.predict(x), rtol=1e-7)
    np.testing.assert_allclose(loaded.sample(x, 2, seed=5), model.sample(x, 2, seed=5), rtol=1e-7)
    assert (loaded.parameters, loaded.findings) == (model.parameters, model.findings)


def test_damaged_model_is_refused(fit_built_in, tmp_path):
    fit_built_in("derivative").save(tmp_path / "model.npz")
    header, arrays = MODEL_FORMAT.read(tmp_path / "model.npz")
    header["structure"]["components"][0]["terms"][0]["coefficient"] = ["load", "x"]
    MODEL_FORMAT.write(tmp_path / "model.npz", header, arrays)
    with pytest.raises(InputError, match="damaged"):
        ConstrainedGP.load(tmp_path / "model.npz")


def test_reported_parametrisation_kernels_and_noise_reproduce_the_fit(fit_built_in):
    model = fit_built_in("bipendulum")
    fixed = {"parametrisation": model.parametrisation, "kernel": model.kernels(), "noise": model.noise}
    refitted = constrain({**read_definition("bipendulum"), **fixed})
    pd.testing.assert_frame_equal(refitted.predict([2, 7]), model.predict([2, 7]), rtol=1e-4)
