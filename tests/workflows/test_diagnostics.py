"""Diagnoses of data that differ in one way from a known linear model."""

import re

import numpy as np
import pandas as pd
import pytest

from ssgp_bench import read_trajectories
from ssgp_bench.workflows.diagnostics import diagnose_data, diagnose_forecasts
from ssgp_bench.workflows.forecasts import forecast_trajectories
from ssgp_bench.workflows.impacts import find_impacts
from ssgp_bench.workflows.model_training import train_model
from ssgp_bench.workflows.parameter_changes import find_parameter_change

TIMES = np.arange(0, 40, 0.05)


@pytest.fixture
def simulate_spring(simulate_recording):
    def simulate_spring(extra_force=lambda t, q, v: 0, noise=0.01, q0=1.0, seed=0, times=TIMES):
        def evaluate_field(t, x):
            return [x[1], -4 * x[0] - 0.2 * x[1] + extra_force(t, *x)]

        return simulate_recording(evaluate_field, [[q0, 0]], times, noise, seed)

    return simulate_spring


@pytest.fixture
def diagnose_frame(known_spring):
    def diagnose_frame(frame):
        data = read_trajectories(frame)
        return diagnose_data(train_model(data, known_spring), data)

    return diagnose_frame


def simulate_bounces(rate, noise):
    """Heights of a ball with a restitution of 0.85, and the times of its first impacts."""
    speeds = 4.43 * 0.85 ** np.arange(12)
    impact_times = np.cumsum(2 * speeds / 9.81) - speeds[0] / 9.81
    times = np.arange(0, impact_times[4] + 0.3, 1 / rate)
    flights = np.searchsorted(impact_times, times)
    remaining = impact_times[flights] - times
    heights = speeds[flights] * remaining - 9.81 / 2 * remaining**2
    return pd.DataFrame(
        {"t": times, "q": heights + np.random.default_rng(0).normal(0, noise, len(times))}
    ), impact_times[:5]


@pytest.mark.parametrize(("rate", "noise"), [(30, 0.001), (60, 0.003), (2000, 0.005)])
def test_impact_times_are_found(rate, noise):
    frame, expected = simulate_bounces(rate, noise)
    np.testing.assert_allclose([time for _, time in find_impacts(read_trajectories(frame))], expected, atol=0.02)


def test_impacts_reject_the_fit(diagnose_frame):
    (diagnosis,) = diagnose_frame(simulate_bounces(60, 0.002)[0])
    assert (diagnosis.kind, diagnosis.rejects_fit) == ("impacts", True)
    assert "t = 0.45" in diagnosis.message


def test_outliers_wrapping_and_dry_friction_are_not_impacts(simulate_spring):
    frame = simulate_spring(lambda t, q, v: -0.1 * np.tanh(v / 0.02), noise=0.002, q0=4).drop(columns="p")
    frame.loc[::37, "q"] += 0.5
    assert not find_impacts(read_trajectories(frame))
    assert not find_impacts(read_trajectories(frame.assign(q=(frame["q"] + np.pi) % (2 * np.pi))))


@pytest.mark.parametrize(
    ("extra_force", "quantity", "expected_change"),
    [
        (lambda t, q, v: 0.2 * q * (t > 17), "frequency", -0.025),
        (lambda t, q, v: -0.1 * v * (t > 17), "decay rate", 0.1 / 0.06),
    ],
)
def test_parameter_step_is_located(simulate_spring, extra_force, quantity, expected_change):
    frame = simulate_spring(lambda t, q, v: 0.14 * v + extra_force(t, q, v), noise=0.005)
    change = find_parameter_change(TIMES, frame["q"].to_numpy(), 0.005)
    assert (change.quantity, change.is_decisive) == (quantity, True)
    assert change.time == pytest.approx(17, abs=1.5)
    assert change.relative_change == pytest.approx(expected_change, rel=0.25)


def test_drift_during_a_decay_is_ambiguous_and_widens_the_bands(simulate_spring, known_spring):
    data = read_trajectories(simulate_spring(lambda t, q, v: 0.1 * v + 0.005 * t * q, noise=0.003))
    model = train_model(data, known_spring)
    (diagnosis,) = [each for each in diagnose_data(model, data) if each.kind == "ambiguous_change"]
    assert not diagnosis.rejects_fit
    model.rate_uncertainty = diagnosis.rate_uncertainty
    times = np.linspace(0, 10, 50)
    lower, upper = np.quantile(model.sample([1, 0], times)[..., 0], [0.025, 0.975], axis=0)
    softened = simulate_spring(lambda t, q, v: 0.15 * q, noise=0, times=times)["q"]
    assert ((lower - 0.02 < softened) & (softened < upper + 0.02)).all()


@pytest.mark.parametrize("q0", [0.5, 1.5, 2.8])
def test_pendulum_nonlinearity_is_not_a_parameter_change(simulate_spring, q0):
    frame = simulate_spring(lambda t, q, v: 4 * (q - np.sin(q)) + 0.1 * v, q0=q0)
    assert find_parameter_change(TIMES, frame["q"].to_numpy(), 0.01) is None


def test_white_filtered_and_outlying_noise_raise_no_warning(simulate_spring, diagnose_frame):
    frame, rng = simulate_spring(noise=0).drop(columns="p"), np.random.default_rng(0)
    white = rng.normal(0, 0.04, len(frame))
    for noise in white, np.convolve(white, np.ones(5) / 3, "same"), white / 2 + (rng.random(len(frame)) < 0.02):
        assert diagnose_frame(frame.assign(q=frame["q"] + noise)) == []


@pytest.mark.parametrize(
    ("extra_force", "expected"),
    [
        (lambda t, q, v: 0.5 * np.cos(1.3 * t), "An unmeasured force seems to act"),
        (lambda t, q, v: 2 * np.exp(-((t - 20) ** 2)), "An unmeasured force seems to act briefly"),
        (lambda t, q, v: -1.5 * q**3, "A force that depends on the state is missing"),
    ],
)
def test_cause_of_a_misfit_is_named(simulate_spring, diagnose_frame, extra_force, expected):
    diagnosis = diagnose_frame(simulate_spring(extra_force, times=np.arange(0, 50, 0.1)))[-1]
    assert expected in diagnosis.message
    assert diagnosis.rejects_fit


def test_differing_runs_are_named(simulate_spring, diagnose_frame):
    runs = [simulate_spring(lambda t, q, v, k=k: k * q, times=TIMES[:400]).assign(trajectory=k) for k in (-0.2, 0, 0.2)]
    (diagnosis,) = diagnose_frame(pd.concat(runs))
    assert "The runs differ" in diagnosis.message
    assert diagnosis.rejects_fit


def test_change_in_a_driven_run_is_located(simulate_spring, diagnose_frame):
    times = np.arange(0, 75, 0.1)
    frame = simulate_spring(lambda t, q, v: np.sin(1.9 * t) + 0.3 * q * (t > 37.5), times=times)
    (diagnosis,) = diagnose_frame(frame.assign(u=np.sin(1.9 * times)))
    assert re.search(r"A parameter changes during the run, within \S+ of t = 37", diagnosis.message)


@pytest.mark.parametrize(
    ("stiffness_error", "noise", "is_flagged"), [(0, 0.02, False), (0, 0.3, False), (0.5, 0.02, True)]
)
def test_held_out_error_is_compared_with_the_noise(simulate_spring, known_spring, stiffness_error, noise, is_flagged):
    data = read_trajectories(simulate_spring(lambda t, q, v: stiffness_error * q, noise, times=TIMES[:400]))
    forecasts = forecast_trajectories(train_model(data, known_spring), data, np.array([60]))
    assert bool(diagnose_forecasts(forecasts, data, np.full(2, noise))) == is_flagged
