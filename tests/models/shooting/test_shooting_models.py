"""The models trained by shooting, on data with known dynamics."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.oscillator import compute_oscillator_field, simulate_oscillator

from ssgp_bench.dynamics.state_space import StateSpace
from ssgp_bench.workflows.model_training import train_model

SETTINGS = {
    "ssgp_shooting": {},
    "rff_shooting": {"spectral_points": 48},
    "dsymoden_shooting": {"activation": "sin", "steps": 40},
    "node_shooting": {"activation": "sin", "steps": 40},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_default_cell_error_is_far_below_window_training(make_cell, name):
    """The paper's training reaches 0.1 at best on this cell."""
    cell = make_cell()
    (train, validation), test = cell.get_dataset(0), cell.get_test_set()
    model = train_model(train, name, validation=validation, **SETTINGS[name])
    errors = model.predict(test.states[:, 0], test.times[::25]) - test.states[:, ::25]
    assert np.square(errors).sum(axis=-1).mean() < 0.03
    np.testing.assert_allclose(model.noise, cell.noise, rtol=0.1)
    if model.traits.dissipation:
        assert model.friction == pytest.approx(0.05, rel=0.08)


@pytest.mark.parametrize("observed", ["positions", "velocities"])
@pytest.mark.parametrize("name", ["ssgp_shooting", "node_shooting"])
def test_driven_oscillator_with_irregular_times_and_missing_cells(name, observed):
    data = simulate_oscillator()
    states = data.states * 50 + [300, 0]
    states[np.random.default_rng(0).random(states.shape) < 0.1] = np.nan
    if observed == "positions":
        states[:, 1] = np.nan
    model = train_model(replace(data, states=states, declared_space=StateSpace(1, False)), name, **SETTINGS[name])
    x, u = data.states[::20], data.inputs[::20]
    expected = compute_oscillator_field(x, u)
    assert np.linalg.norm(model.field(x * 50 + [300, 0], u=u) / 50 - expected) < 0.03 * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def driven_gp():
    return train_model(simulate_oscillator(), "ssgp_shooting")


def test_sampled_fields_have_the_closed_form_covariance(driven_gp):
    x, duration, u = np.array([[0.5, -1.0]]), 0.01, np.zeros((2, 1))
    derivatives = (driven_gp.sample(x, [0, duration], n=2000, u=u)[:, 0, 1] - x) / duration
    covariance = driven_gp.field_covariance(x)[0]
    np.testing.assert_allclose(np.cov(derivatives.T), covariance, atol=0.12 * covariance.max())


@pytest.mark.parametrize("friction", [None, 60])
def test_samples_follow_the_inputs_and_the_friction(driven_gp, friction):
    times = np.linspace(0, 3, 31)
    arguments = {"x0": [[0.5, 0.0]], "t": times, "u": np.sin(times)[:, None], "friction": friction}
    np.testing.assert_allclose(
        driven_gp.sample(n=30, **arguments).mean(axis=0), driven_gp.predict(**arguments), atol=0.01
    )


def test_friction_interval_covers_the_truth(driven_gp):
    low, high = driven_gp.friction_interval[:, 0]
    assert low - 0.002 < 0.2 < high + 0.002
    assert high - low < 0.02


def test_friction_is_not_negative_for_growing_motion():
    data = simulate_oscillator(friction=-0.03)
    assert train_model(data, "ssgp_shooting", spectral_points=24).friction[0] >= 0
