"""Intervals and samples of learned parameters, and the arguments of the Python interface."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import curve_fit

from ssgp_bench.errors import InputError
from ssgp_bench.operators.fitting import constrain
from ssgp_bench.operators.problems.problem import read_definition

COOLING = {"inputs": ["t"], "outputs": ["T"], "equations": ["diff(T, t) = -k*(T - room)"], "parameters": ["k", "room"]}
TIMES = np.linspace(0, 2400, 25)
EXCESS = 2 * np.exp(-TIMES / 900) + 0.005 * np.random.default_rng(2).standard_normal(25)


@pytest.fixture(scope="module")
def cooling_model():
    with torch.inference_mode():
        return constrain(COOLING, {"t": TIMES, "T": 293.15 + EXCESS})


def test_intervals_match_least_squares_at_any_offset(cooling_model):
    estimate, covariance = curve_fit(lambda t, k, room, a: room + a * np.exp(-k * t), TIMES, EXCESS, [1e-3, 0, 2])
    errors = np.sqrt(covariance.diagonal())[:2]
    for offset, model in (293.15, cooling_model), (1e5, constrain(COOLING, {"t": TIMES, "T": 1e5 + EXCESS})):
        deviations = np.array(list(model.parameters.values())) - [0, offset] - estimate[:2]
        np.testing.assert_allclose(deviations / errors, 0, atol=0.1)
        np.testing.assert_allclose(list(model.parameter_errors.values()), errors, rtol=0.1)
        assert model.findings.notes == []


def test_residual_works_in_inference_mode(cooling_model):
    with torch.inference_mode():
        assert np.abs(cooling_model.residual(TIMES, relative=True)).max() < 1e-10
        assert np.abs(cooling_model.residual(TIMES, true={"room": 290})).min() > 1e-3


def test_samples_include_parameter_uncertainty(cooling_model):
    times = [0, 1000, 9000]
    samples = cooling_model.sample(times, 256)[..., 0]
    np.testing.assert_allclose(samples.std(0), cooling_model.predict(times).T_std, rtol=0.15)
    draws = cooling_model.sample_parameters(256)
    np.testing.assert_allclose(draws.std(ddof=0), list(cooling_model.parameter_errors.values()), rtol=1e-3)
    np.testing.assert_allclose(samples[:, 2], draws.room + (samples[:, 0] - draws.room) * np.exp(-9000 * draws.k))


def test_bipendulum_with_equal_learned_lengths():
    definition = dict(read_definition("bipendulum"))
    definition["parameters"] = {**definition["parameters"], "l1": None, "l2": None}
    truth = definition["truth"]
    definition["truth"] = {**truth, "l1": 1, "l2": 1, "f1": f"{truth['f1']} + 0.3*cos(sqrt(g)*t)"}
    model = constrain(definition)
    assert model.parameters == pytest.approx({"l1": 1, "l2": 1}, rel=0.03)
    assert model.findings.notes == []


def test_times_masks_and_column_names_keep_their_meaning(cooling_model, tmp_path):
    expected = cooling_model.mean([60, 120])
    minutes = np.array([1, 2], "timedelta64[m]")
    for points in minutes, np.datetime64("1970-01-01") + minutes, {"t": minutes}, pd.DataFrame({"a": 0, "t": minutes}):
        np.testing.assert_allclose(cooling_model.mean(points), expected)
    with pytest.raises(InputError, match="not masked; got t=nan in row 1"):
        cooling_model.mean(np.ma.array([60, 120], mask=[0, 1]))

    fixed = {**COOLING, "parameters": {"k": 0.001, "room": 0}}
    masked = {"t": np.array([0, 1, 2], "timedelta64[m]"), "T": np.ma.array([5, 999, 4.4], mask=[0, 1, 0])}
    (tmp_path / "cooling.csv").write_text("t (s),T (K)\n0,5\n120,4.4\n")
    for data in masked, tmp_path / "cooling.csv":
        np.testing.assert_array_equal(np.hstack(constrain(fixed, data).observations), [[0, 5], [120, 4.4]])
