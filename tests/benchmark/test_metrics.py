"""Metrics against closed-form values."""

from dataclasses import replace

import numpy as np
import pytest

from ssgp_bench import Model, Traits
from ssgp_bench.benchmark import metrics
from ssgp_bench.workflows.model_training import train_model

# H = p²/2 from (0, 1). With friction r: p = exp(−r t) and q = (1 − p) / r. Without: p = 1 and q = t.
FREE_PARTICLE = {"hamiltonian": "p**2/2", "starts": {"q": 0, "p": 1}}
TIMES = np.arange(1501) / 100


class FixedFriction(Model):
    """Free particles with a friction of 0.3, plus any input."""

    traits = Traits(dissipation=True, validates=False, normalised=False, missing_values=True, inputs=True)

    def train(self, data, validation, dissipative, rng):
        self.arrays = {"friction": np.full(data.space.dof_count, 0.3)} | self.settings

    def field(self, x, friction, u=0):
        rates = np.hsplit(x, 2)[1]
        return np.hstack([rates, u - (0.3 if friction is None else friction) * rates])


class WithoutSeparateFriction(FixedFriction):
    traits = replace(FixedFriction.traits, dissipation=False)

    def train(self, data, validation, dissipative, rng):
        pass


class WithPosterior(FixedFriction):
    """Draw i is the mean rollout plus `offsets[i]`, repeated as needed."""

    traits = replace(FixedFriction.traits, uncertainty=True)

    def sample(self, x0, t, n, friction, rng):
        return self.rollout(x0, t, friction) + np.resize(self.arrays["offsets"], n)[:, None, None, None]


def score_class(cell, model_class, **settings):
    return metrics.score_model(train_model(cell.get_dataset(0)[0], model_class, **settings), cell)


def solve_free_particle(friction, times=TIMES):
    return np.stack([(1 - np.exp(-friction * times)) / friction, np.exp(-friction * times)])


@pytest.mark.parametrize("observed", [["q", "p"], ["q"]])
def test_errors_of_an_incorrect_friction(make_cell, observed):
    scores = score_class(make_cell(FREE_PARTICLE | {"observed": observed}, friction=0.1, trajectories=6), FixedFriction)
    predicted, true = solve_free_particle(0.3), solve_free_particle(0.1)
    errors, energy_errors = ((predicted - true) ** 2).sum(axis=0), ((predicted[1] ** 2 - true[1] ** 2) / 2) ** 2
    expected = {
        "mse": errors.mean(),
        "mse_task2": 0,
        "friction_estimate": 0.3,
        "friction_sq_error": 0.04,
        "cumulative_trajectory_error": errors.sum(),
        "cumulative_energy_error": energy_errors.sum(),
    }
    assert {name: scores.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5, abs=1e-9)
    at_five_seconds = scores.curves["cumulative_trajectory_error"][scores.curves["time"] == 5]
    assert at_five_seconds == pytest.approx(errors[:501].sum(), rel=1e-5)
    assert scores.curves["cumulative_energy_error"][-1] == pytest.approx(energy_errors.sum(), rel=1e-5)


def test_model_without_separate_friction_uses_its_whole_field_in_task_2(make_cell):
    values = score_class(make_cell(FREE_PARTICLE, friction=0.1, trajectories=6), WithoutSeparateFriction).metrics
    expected = ((solve_free_particle(0.3) - [TIMES, TIMES**0]) ** 2).sum(axis=0).mean()
    assert values["mse_task2"] == pytest.approx(expected, rel=1e-5)
    assert "friction_sq_error" not in values


@pytest.mark.parametrize(("changes", "friction"), [({}, 0), ({"dissipation": "v*abs(v)"}, 0.1)])
def test_task_2_and_friction_errors_need_viscous_friction_alone(make_cell, changes, friction):
    values = score_class(make_cell(FREE_PARTICLE | changes, friction=friction, trajectories=6), FixedFriction).metrics
    assert values.keys().isdisjoint({"mse_task2", "friction_estimate", "friction_sq_error"})


def test_true_field_has_no_error_on_a_driven_system(make_cell):
    system = FREE_PARTICLE | {"input": "cos(w*t)", "input_parameters": {"w": [1, 2]}}
    values = score_class(make_cell(system, friction=0.3, trajectories=6), FixedFriction).metrics
    assert max(values["mse"], values["mse_task2"]) < 1e-9


def test_friction_coverage_is_checked_for_each_coordinate(make_cell):
    system = {"hamiltonian": "(p1**2 + p2**2)/2", "starts": {"radius": [1, 2]}}
    intervals = [[0.0, 0.15], [0.05, 0.2]]  # one is below 0.1 and the other above, but their mean holds it
    values = score_class(make_cell(system, friction=0.1, trajectories=6), FixedFriction, friction_interval=intervals)
    assert values.metrics["friction_low"] < 0.1 < values.metrics["friction_high"]
    assert values.metrics["friction_coverage"] == 0


@pytest.mark.parametrize("offset", [np.nan, np.inf, 1e200])
def test_diverged_draws_give_an_infinite_nlpd_and_a_note(make_cell, offset):
    cell = make_cell(FREE_PARTICLE, friction=0.1, trajectories=6)
    scores = score_class(cell, WithPosterior, offsets=[offset, *np.linspace(-1, 1, 49)])
    assert (scores.metrics["nlpd"], scores.diverged) == (np.inf, "")
    assert scores.note == "nlpd is infinite: 2 of 100 posterior draws diverged"


def test_hamiltonian_gp_score_is_the_normalised_rmse_of_the_mean_of_32_draws(make_cell):
    cell, times = make_cell(FREE_PARTICLE | {"duration": 2}, "hamiltonian_gp", 0.1, 8), np.arange(61) / 10
    offsets = np.arange(100) / 100
    errors = solve_free_particle(0.3, times) + offsets[:32].mean() - solve_free_particle(0.1, times)
    expected = np.sqrt(np.mean((errors.T / cell.get_dataset(0)[0].states.std(axis=0)) ** 2))
    assert score_class(cell, WithPosterior, offsets=offsets).metrics["normalised_rmse"] == pytest.approx(expected, 1e-5)
    assert score_class(cell, WithPosterior, offsets=[np.nan, *offsets]).diverged == "1 of 32 posterior draws diverged"


def test_valid_time():
    true = np.tile([[1.0, 10.0], [-1.0, -10.0]], (2, 2, 1))  # the standard deviations are 1 and 10
    predicted = true.copy()
    predicted[0, 1, 1] += 4  # 0.4 / √2 is below the threshold
    predicted[0, 2, 1] += 5  # 0.5 / √2 is above it
    assert metrics.compute_valid_time(predicted, true, np.array([0.0, 1, 2, 3])) == (2 + 3) / 2


def test_calibrated_posterior_covers_95_percent():
    draws = np.random.default_rng(0).normal(0, 2, (101, 40_000))
    coverage, nlpd = metrics.compute_calibration(draws[1:], draws[0])
    assert coverage == pytest.approx(0.95, abs=0.005)
    assert nlpd == pytest.approx(np.log(2 * np.pi * np.e * 4) / 2, abs=0.03)
