"""Argument conversion and state estimation in the methods of `FittedModel`."""

import numpy as np
import pandas as pd
import pytest

import ssgp_bench
from ssgp_bench import InputError, Model, Traits
from ssgp_bench.errors import propagate_interrupt

TIMES = np.array([0, 0.5, 1.25])


class KnownPendulum(Model):
    traits = Traits(conservation=True, validates=False, normalised=False)

    def train(self, data, validation, dissipative, rng):
        self.arrays["noise"] = np.full(2, 0.05)

    def field(self, x, friction):
        return np.column_stack([x[:, 1], -9.81 * np.sin(x[:, 0]) - 0.12 * x[:, 1]])

    def hamiltonian(self, x):
        return x[:, 1] ** 2 / 2 - 9.81 * np.cos(x[:, 0])


@pytest.fixture(scope="module")
def model(swing_frame):
    return ssgp_bench.fit(swing_frame.rename(columns={"q": "Angle (rad)"}), KnownPendulum, diagnostics=False)


@pytest.mark.parametrize("name", ["q", "Angle", "Angle (rad)"])
def test_columns_are_matched_by_name(model, name):
    frame = pd.DataFrame({"p": [0.0], "comment": ["text"], name: [1.0]})
    np.testing.assert_array_equal(model.predict(frame, TIMES), model.predict([[1, 0]], TIMES))
    np.testing.assert_array_equal(model.field(frame), model.field([[1, 0]]))
    np.testing.assert_array_equal(model.hamiltonian(frame), model.hamiltonian([[1, 0]]))
    np.testing.assert_array_equal(model.field(frame.iloc[0]), model.field([1, 0]))


@pytest.mark.parametrize(
    "times",
    [
        pd.to_timedelta(TIMES, "s"),
        (TIMES * 1000).astype("timedelta64[ms]"),
        np.datetime64("2026-03-04T10:00:00", "ns") + (TIMES * 1e9).astype("timedelta64[ns]"),
        pd.Timestamp("2026-03-04", tz="Europe/Berlin") + pd.to_timedelta(TIMES, "s"),
    ],
)
def test_dates_and_durations_are_seconds(model, times):
    np.testing.assert_array_equal(model.predict([1, 0], times), model.predict([1, 0], TIMES))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((pd.DataFrame({"q": [1], "z": [0]}), TIMES), "lacks 'p'"),
        ((np.ma.masked_equal([1, 0], 0), TIMES), "masked or missing"),
        (([1, 0], [0, 1, 1]), r"t\[2\]=1"),
        (([1, 0], [0, 1e9]), "limit"),
        (([1j, 0], TIMES), "real numbers"),
    ],
)
def test_invalid_arguments_are_rejected(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.predict(*arguments)


def test_state_is_estimated_from_positions_and_masked_rows(model, simulate_recording, pendulum_field):
    frame = simulate_recording(pendulum_field, [[1.0, 2.0]], np.arange(0, 2, 0.1))
    corrupted = np.ma.masked_equal(frame[["q", "p"]].mask(frame["t"] > 0.5, 99).to_numpy(), 99)
    for observed in frame["q"], frame[["q"]], frame["q"].to_numpy(), corrupted:
        np.testing.assert_allclose(model.estimate_state(frame["t"], observed), [1, 2], atol=1e-3)


def test_state_estimate_is_global_when_the_first_rows_are_missing(model, simulate_recording, pendulum_field):
    initial_states = np.random.default_rng(0).uniform(-2, 2, (30, 2))
    frame = simulate_recording(pendulum_field, initial_states, np.linspace(0, 10, 101), noise=0.05)
    states = frame[["q", "p"]].to_numpy().reshape(30, 101, 2).copy()
    states[:, :40] = np.nan
    estimate = model.estimate_initial_states(ssgp_bench.Trajectories.join((frame["t"][:101], each) for each in states))
    z_scores = (estimate.states - initial_states) / np.sqrt(estimate.covariances.diagonal(0, 1, 2))
    assert np.abs(z_scores).max() < 4
    assert 0.7 < z_scores.std() < 1.3


def test_inputs_broadcast_and_are_required(known_spring, swing_frame):
    model = ssgp_bench.fit(swing_frame.assign(u=swing_frame["t"]), known_spring, diagnostics=False)
    for u in 2, np.full(3, 2), np.full((3, 1), 2), pd.DataFrame({"u": [2, 2, 2]}):
        np.testing.assert_allclose(model.predict([[0.5, 0]], TIMES, u=u), [[[0.5, 0]] * 3])  # the equilibrium
    with pytest.raises(InputError, match="pass u"):
        model.predict([0.5, 0], TIMES)
    with pytest.raises(InputError, match="cannot take measured inputs"):
        ssgp_bench.fit(swing_frame.assign(u=swing_frame["t"]), KnownPendulum)


def test_save_expands_home_follows_links_and_keeps_array_metadata(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setitem(model.metadata, "calibration", np.arange(3.0))
    (tmp_path / "link.npz").symlink_to("target.npz")
    model.save("~/link.npz")
    assert (tmp_path / "link.npz").is_symlink()
    assert ssgp_bench.load("~/target.npz", KnownPendulum).metadata["calibration"].tolist() == [0, 1, 2]


def test_interrupt_wrapped_by_numba_is_raised_again():
    with pytest.raises(KeyboardInterrupt), propagate_interrupt():
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()
