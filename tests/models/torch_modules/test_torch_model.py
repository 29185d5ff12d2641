"""`TorchModel` as a user subclasses it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fixtures.oscillator import compute_oscillator_field, simulate_oscillator
from torch import nn

import ssgp_bench
from ssgp_bench import InputError
from ssgp_bench.dynamics.state_space import StateSpace
from ssgp_bench.models.torch_modules.torch_model import TorchModel
from ssgp_bench.workflows.model_training import train_model


class FieldModel(TorchModel):
    def build_module(self, dof_count):
        return nn.Sequential(nn.Linear(2 * dof_count, 12), nn.SiLU(), nn.Linear(12, self.settings.get("outputs", 2)))


class QuarticNetwork(nn.Module):
    """A polynomial in random projections, which are neither parameters nor buffers."""

    def __init__(self):
        super().__init__()
        self.projections, self.output = torch.randn(2, 8).tolist(), nn.Linear(32, 1)

    def forward(self, x):
        projections = x @ x.new_tensor(self.projections)
        return self.output(torch.cat([projections**power / 4**power for power in range(1, 5)], dim=1))


class EnergyModel(TorchModel):
    form = "energy"

    def build_module(self, dof_count):
        return QuarticNetwork()


class HeavyMassLagrangian(nn.Module):
    def __init__(self):
        super().__init__()
        self.coefficients = nn.Parameter(torch.zeros(4))

    def forward(self, x):
        q, v = x.T
        return 3 * v**2 / 2 - torch.stack([q, q**2, q**3, q**4], dim=1) @ self.coefficients


class LagrangianModel(TorchModel):
    form = "lagrangian"

    def build_module(self, dof_count):
        return HeavyMassLagrangian()


def compute_field_error(model):
    data = simulate_oscillator()
    expected = compute_oscillator_field(data.states, data.inputs)
    return np.linalg.norm(model.field(data.states, u=data.inputs) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("model_class", [FieldModel, EnergyModel])
def test_module_learns_a_driven_oscillator_and_is_restored_from_file(model_class, tmp_path):
    generator_state = torch.get_rng_state()
    model = train_model(simulate_oscillator(), model_class, steps=20)
    assert compute_field_error(model) < 0.05
    assert torch.equal(torch.get_rng_state(), generator_state)
    model.save(tmp_path / "model.npz")
    restored = ssgp_bench.load(tmp_path / "model.npz", model_class)
    np.testing.assert_array_equal(restored.field([0.3, 0.2], u=0.1), model.field([0.3, 0.2], u=0.1))


def test_lagrangian_from_positions_reports_friction_and_energy_per_unit_mass():
    data = simulate_oscillator()
    positions = replace(data, states=data.states * [1, np.nan], declared_space=StateSpace(1, False))
    model = train_model(positions, LagrangianModel, steps=16)
    assert compute_field_error(model) < 0.02
    assert model.friction == pytest.approx(0.2, rel=0.05)
    assert np.diff(model.hamiltonian([[0, 0], [0.5, 1]])) == pytest.approx(0.5 + 4 * (1 - np.cos(0.5)), rel=0.02)
    drag = model.field([0, 1], friction=0.7, u=0) - model.field([0, 1], friction=0, u=0)
    np.testing.assert_allclose(drag, [0, -0.7], atol=1e-9)


@pytest.mark.parametrize("training", ["adam", "paper"])
def test_adam_learns_a_driven_oscillator(training):
    model = train_model(
        simulate_oscillator(), FieldModel, training=training, epochs=120, learning_rate=0.06, window=0.3
    )
    assert compute_field_error(model) < 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"outputs": 3}, "module must return"),
        ({"device": "abacus"}, "device=abacus is not available"),
        ({"device": "meta"}, "device=meta is not available"),
        ({"training": "sgd"}, "one of auto"),
        ({"outputs": 1000, "training": "gauss_newton"}, "use training=adam"),
    ],
)
def test_invalid_module_or_setting_raises_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        train_model(simulate_oscillator(), FieldModel, **settings)
