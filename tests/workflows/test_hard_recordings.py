"""Recordings as they come from a laboratory, through the reader, the default model and the diagnostics."""

import re

import numpy as np
import pandas as pd
import pytest

import ssgp_bench

FRICTION = 0.12
INITIAL_STATES = [[2, 0], [-1.5, 1], [0.8, 0]]

pytestmark = pytest.mark.filterwarnings("error::ssgp_bench.FitWarning")


@pytest.fixture(scope="module")
def swings(simulate_recording, pendulum_field):
    return simulate_recording(pendulum_field, INITIAL_STATES, np.arange(0, 8, 0.1), noise=0.02)


@pytest.fixture(scope="module")
def expected_path(simulate_recording, pendulum_field):
    return simulate_recording(pendulum_field, [[1.2, 0]], np.linspace(0, 3, 31))


def assert_pendulum_is_recovered(frame, expected_path):
    model = ssgp_bench.fit(frame)
    assert model.friction == pytest.approx([FRICTION], rel=0.05)
    assert model.noise[0] == pytest.approx(0.02, rel=0.25)
    assert np.abs(model.predict([1.2, 0], expected_path["t"])[:, 0] - expected_path["q"]).max() < 0.05


def test_one_long_trajectory_with_gaps_and_unix_times(simulate_recording, pendulum_field, expected_path):
    frame = simulate_recording(pendulum_field, INITIAL_STATES[:1], np.arange(0, 30, 0.1), noise=0.02)
    frame = frame.drop(columns="trajectory").query("not (5 < t < 8 or 16 < t < 23)")
    assert_pendulum_is_recovered(frame.assign(t=frame["t"] + 1.7e9), expected_path)


def test_irregular_unsorted_rows_with_missing_cells(swings, expected_path):
    frame = swings.sample(frac=0.8, random_state=0)
    frame[["q", "p"]] = frame[["q", "p"]].mask(np.random.default_rng(0).random((len(frame), 2)) < 0.2)
    assert_pendulum_is_recovered(frame, expected_path)


def test_positions_alone(swings, expected_path):
    assert_pendulum_is_recovered(swings.drop(columns="p"), expected_path)


def test_results_are_in_the_users_units(swings, expected_path):
    def convert_units(frame):  # mrad from a distant zero, krad/s, and ms
        return frame.assign(q=1000 * frame["q"] + 50_000, p=frame["p"] / 1000, t=1000 * frame["t"])

    model, expected = ssgp_bench.fit(convert_units(swings)), convert_units(expected_path)
    assert model.friction == pytest.approx([FRICTION * 1e-6], rel=0.05)  # a friction has the unit of p / q
    assert model.noise == pytest.approx([20, 2e-5], rel=0.25)
    assert np.abs(model.predict([51_200, 0], expected["t"])[:, 0] - expected["q"]).max() < 50


def test_two_degrees_of_freedom_in_different_units(simulate_recording):
    def evaluate_springs(_, x):
        return [x[2], x[3], -3 * x[0] - (x[0] - x[1]) - 0.2 * x[2], -2 * x[1] + (x[0] - x[1]) - 0.05 * x[3]]

    initial_states = np.random.default_rng(0).uniform(-1, 1, (4, 4))
    frame = simulate_recording(evaluate_springs, initial_states, np.arange(0, 8, 0.2), noise=0.01)
    model = ssgp_bench.fit(frame.assign(q1=1000 * frame["q1"] + 300, p1=frame["p1"] / 1000))
    assert model.friction == pytest.approx([0.2e-6, 0.05], rel=0.15)


def test_heavy_noise_raises_no_warning(simulate_recording, pendulum_field):
    assert not ssgp_bench.fit(simulate_recording(pendulum_field, INITIAL_STATES, np.arange(0, 10, 0.1), 0.3)).warnings


def test_oversampled_recording(simulate_recording, pendulum_field):
    model = ssgp_bench.fit(simulate_recording(pendulum_field, INITIAL_STATES[:1], np.arange(20_000) * 1e-3, 0.02))
    assert model.friction == pytest.approx([FRICTION], rel=0.02)
    assert model.noise == pytest.approx([0.02, 0.02], rel=0.1)


def test_outliers_and_a_held_start_are_notes_and_not_failures(simulate_recording, pendulum_field):
    frame = simulate_recording(pendulum_field, [[1, 0]], np.arange(0, 20, 0.05))
    frame = pd.concat([frame[:40].assign(t=frame["t"] - 2, q=1.0, p=0.0), frame], ignore_index=True)
    frame[["q", "p"]] += np.random.default_rng(0).normal(0, 0.01, (len(frame), 2))
    frame.loc[[100, 330], "q"] += 1
    assert any("outliers" in note and re.search(r"rows 100, .*330", note) for note in ssgp_bench.fit(frame).notes)


def test_unmeasured_periodic_force_rejects_the_fit(simulate_recording):
    def evaluate_field(t, x):
        return [x[1], -4 * x[0] - 0.2 * x[1] + 1.5 * np.cos(1.3 * t)]

    with pytest.warns(ssgp_bench.FitWarning) as issued:
        model = ssgp_bench.fit(simulate_recording(evaluate_field, [[0.2, 0], [2, 1]], np.arange(0, 20, 0.1), 0.02))
    assert "force seems to act" in str(issued[0].message)
    assert not model.explains_data
