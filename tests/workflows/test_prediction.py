"""Forecasts with a known linear model, whose least-squares initial state has a closed form."""

import numpy as np
import pytest
from scipy.linalg import expm

from ssgp_bench import InputError
from ssgp_bench.datasets.files.reader import read_recording
from ssgp_bench.workflows import forecasts, prediction
from ssgp_bench.workflows.model_training import train_model
from ssgp_bench.workflows.prediction import predict_recording

TIMES = np.arange(60) / 10


def predict_frame(model_class, frame, **keywords):
    recording = read_recording(frame)
    return predict_recording(train_model(recording.data, model_class), recording, sample_count=4, **keywords)


def test_initial_state_and_its_uncertainty_match_linear_least_squares(known_spring, simulate_recording):
    frame = simulate_recording(lambda _, x: known_spring.matrix @ x, [[1, 0]], TIMES, noise=0.015).drop(columns="p")
    frame.loc[20:, "q"] = np.nan
    table = predict_frame(known_spring, frame).table
    design = expm(TIMES[:, None, None] * known_spring.matrix)[:, 0]
    covariance = 0.02**2 * np.linalg.inv(design[:20].T @ design[:20])
    np.testing.assert_allclose(table["q"], design @ np.linalg.lstsq(design[:20], frame["q"][:20])[0], atol=1e-6)
    np.testing.assert_allclose(table["q_std"], np.sqrt(np.sum(design @ covariance * design, axis=1)), rtol=0.03)


def test_zero_warmup_starts_from_the_first_row(known_spring, simulate_recording):
    frame = simulate_recording(lambda _, x: known_spring.matrix @ x, [[1, 0]], TIMES, noise=0.02)
    table = predict_frame(known_spring, frame, warmup=0).table
    assert table.loc[0, ["q", "p", "q_std"]].tolist() == [*frame.loc[0, ["q", "p"]], 0]


def test_inputs_come_from_the_file(known_spring, simulate_recording):
    expected = simulate_recording(lambda t, x: known_spring.matrix @ x + [0, np.sin(t)], [[1, 0], [0, 1]], TIMES)
    frame = expected.assign(force=np.sin(expected["t"]))
    frame.loc[frame["t"] > 0.45, ["q", "p"]] = np.nan
    np.testing.assert_allclose(predict_frame(known_spring, frame).table["q"], expected["q"], atol=1e-4)
    with pytest.raises(InputError, match="cannot be used with inputs"):
        predict_frame(known_spring, frame, grid=(5, 10))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_chunked_and_thinned_standard_deviation_matches_the_draws(known_spring, simulate_recording, monkeypatch):
    class UncertainAmplitude(known_spring):
        def sample(self, x0, t, n, friction, rng):
            return self.rollout(x0, t, friction) + 0.1 * rng.standard_normal((n, 1, 1, 1)) * t[:, None]

    monkeypatch.setattr(prediction, "_MIN_PARALLEL_ROWS", 0)
    monkeypatch.setattr(forecasts, "_MAX_BATCH_VALUES", 20_000)
    recording = read_recording(simulate_recording(lambda _, x: known_spring.matrix @ x, [[1, 0]], TIMES))
    model = train_model(recording.data, UncertainAmplitude)
    table = predict_recording(model, recording, grid=(5, 100), sample_count=2000, warmup=0).table
    np.testing.assert_allclose(table["q_std"][50:], 0.1 * table["t"][50:], rtol=0.06)
