"""Physics, units and failure, for every built-in model."""

from dataclasses import replace

import numpy as np
import pytest

import ssgp_bench
from ssgp_bench import Diverged, InputError
from ssgp_bench.configuration.registry import ModelSpec
from ssgp_bench.models.units import Units
from ssgp_bench.workflows.model_training import train_model


def fit_quickly(name, data, **arguments):
    spec = ModelSpec.from_name(name)
    return train_model(data, spec.with_settings(spec.quick), **arguments)


@pytest.mark.parametrize("system", ["pendulum", "henon_heiles"])
@pytest.mark.parametrize("name", ["ssgp", "hnn", "dhnn", "symoden", "dsymoden", "sympgpr", "ssgp_laplace", "oracle"])
def test_energy_is_conserved_without_friction_and_decreases_with_it(make_cell, name, system):
    grid_cell = make_cell(system, trajectories=12)
    model = fit_quickly(name, grid_cell.get_dataset(0)[0], truth=grid_cell.system if name == "oracle" else None)
    x0, times = grid_cell.get_test_set().states[:3, 0], np.linspace(0, 3, 61)
    energy_range = np.ptp(model.hamiltonian(grid_cell.get_dataset(0)[0].states))
    energy = model.hamiltonian(model.predict(x0, times, friction=0))
    assert np.ptp(energy, axis=1).max() < 1e-5 * energy_range
    if model.traits.dissipation:
        energy = model.hamiltonian(model.predict(x0, times, friction=0.3))
        assert np.diff(energy).max() < 1e-7 * energy_range
        assert (energy[:, -1] < energy[:, 0] - 1e-3 * energy_range).all()


@pytest.mark.parametrize("name", ["ssgp", "dhnn", "dsymoden", "ssgp_laplace"])
def test_friction_is_zero_when_not_dissipative(make_cell, name):
    model = fit_quickly(name, make_cell().get_dataset(0)[0], dissipative=False)
    x = np.array([[1.0, 1.0]])
    assert model.friction == 0
    np.testing.assert_allclose(model.field(x), model.field(x, friction=0), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "friction"),
    [("hnn", 0), ("symoden", 0), ("sympgpr", 0), ("dhnn", 0.05), ("dsymoden", 0.05), ("node", 0.05), ("rff", 0.05)],
)
def test_each_baseline_learns_the_field(make_cell, name, friction):
    grid_cell = make_cell(friction=friction)
    train, validation = grid_cell.get_dataset(0)
    settings = {"spectral_points": 100} if name == "rff" else {}
    model = train_model(train, name, validation=validation, dissipative=friction > 0, **settings)
    states = grid_cell.get_test_set().states[:, :1000:50].reshape(-1, 2)
    expected_field = grid_cell.system.field(states, friction)
    assert np.linalg.norm(model.field(states) - expected_field) < 0.15 * np.linalg.norm(expected_field)


@pytest.mark.parametrize("name", ["dsymoden", "ssgp_laplace"])
def test_fit_is_invariant_to_canonical_unit_changes(make_cell, name):
    """q' = a q + c, p' = b p + d and t' = T t + t₀, with a·b the same for both degrees of freedom."""
    data = make_cell("henon_heiles", trajectories=12).get_dataset(0)[0]
    scale, centre, scale_factor = np.array([1024, 1 / 8, 1 / 256, 32]), np.array([5000, -3, 1, 0]), 64
    # Both copies lie outside the usual range, so both are standardised. Zero lies outside the same coordinates of both:
    # where it lies inside, `ssgp_laplace` prefers it as the origin, which test_laplace_recordings.py covers.
    data = replace(data, states=data.states + np.array([4, -4, 4, 0]))
    first = fit_quickly(name, replace(data, times=data.times * 16))
    second = fit_quickly(
        name, replace(data, times=data.times * 16 * scale_factor + 1e6, states=data.states * scale + centre)
    )
    x, times = data.states[:3], np.linspace(0, 40, 5)
    transformed_path = second.predict(x * scale + centre, times * scale_factor + 7)
    np.testing.assert_allclose((transformed_path - centre) / scale, first.predict(x, times), atol=2e-4)
    np.testing.assert_allclose(second.friction, first.friction * scale[2:] / scale[:2], rtol=5e-3)
    energies = np.diff(second.hamiltonian(x * scale + centre)), np.diff(first.hamiltonian(x))
    np.testing.assert_allclose(energies[0], energies[1] * 4 / scale_factor, rtol=0.02)


@pytest.mark.parametrize("protocol", ["released", "printed"])
@pytest.mark.parametrize("system", ["pendulum", "duffing"])
def test_paper_cells_are_not_rescaled(make_cell, system, protocol):
    units = Units.from_data(make_cell(system, protocol, trajectories=10, freq=3).get_dataset(0)[0])
    assert (units.time, units.scale.tolist(), units.centre.tolist()) == (1, [1, 1], [0, 0])


@pytest.mark.parametrize("name", ["ssgp", "node"])
def test_non_finite_loss_raises_diverged(make_cell, name):
    data = make_cell().get_dataset(0)[0]
    spec = ModelSpec.from_name(name)
    with pytest.raises(Diverged), np.errstate(all="ignore"):
        train_model(data, replace(spec, settings=spec.settings | spec.quick | {"learning_rate": 1e38}))


def test_divergent_test_rollout_is_recorded(make_cell):
    class DivergentModel(ssgp_bench.Model):
        def train(self, data, validation, dissipative, rng):
            pass

        def field(self, x, friction):
            return 1 + x**2

    scores = make_cell().score_model(train_model(make_cell().get_dataset(0)[0], DivergentModel), 0)
    assert "diverged" in scores.diverged
    assert "mse" not in scores.metrics


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, data: model.predict([[1, 2, 3]], [0, 1]), "shape"),
        (lambda model, data: model.predict([[1, np.nan]], [0, 1]), "finite"),
        (lambda model, data: model.predict([[1, 2]], [1, 0]), "increase"),
        (lambda model, data: model.predict([[1, 2]], [0, 1e9]), "limit"),
        (lambda model, data: model.predict([[1, 2]], [0, 1], friction=-1), "negative"),
        (lambda model, data: model.predict([[1, 2]], [0, 1], friction=0.1), "no friction"),
        (lambda model, data: model.sample([[1, 2]], [0, 1]), "no posterior"),
        (lambda model, data: train_model(data, "hmm"), "unknown model"),
        (lambda model, data: train_model(data, "hnn", stepz=1), "no setting"),
        (lambda model, data: train_model(data, "hnn", steps=0), "positive"),
        (lambda model, data: train_model(data, "ssgp", solver="euler"), "one of"),
        (lambda model, data: train_model(data, "oracle"), "true system"),
        (lambda model, data: train_model(data, "hnn", validation=data.states), "validation must"),
    ],
)
def test_invalid_argument_error_names_the_cause(make_cell, call, message):
    data = make_cell().get_dataset(0)[0]
    with pytest.raises(InputError, match=message):
        call(train_model(data, "hnn", steps=1), data)
