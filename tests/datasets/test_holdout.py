import numpy as np
import pandas as pd
import pytest

from ssgp_bench import InputError, Model, Traits, read_trajectories
from ssgp_bench.benchmark.cells.file_cell import FileCell
from ssgp_bench.datasets.holdout import HORIZON, count_warmup_rows, select_test_segments, split_holdout
from ssgp_bench.workflows.model_training import train_model


def make_oscillations(count, duration, columns=("q", "p")):
    """Return oscillations of period 2. Times differ between trajectories, so that a time identifies a row."""
    frames = []
    for index in range(count):
        times = np.arange(0, duration, 0.1) + 10_000 * index
        signals = {name: np.cos(np.pi * times + phase) for phase, name in enumerate(columns)}
        frames.append(pd.DataFrame({"t": times, "length": index, **signals}))
    return read_trajectories(frames)


@pytest.mark.parametrize(("count", "duration"), [(1, 10), (1, 900), (3, 10), (12, 5), (40, 0.2)])
def test_five_folds_partition_the_rows(count, duration):
    data, test_times = make_oscillations(count, duration), []
    for fold in range(5):
        train, test = split_holdout(data, seed=1, fold=fold)
        assert sorted([*train.times, *test.times]) == data.times.tolist()
        assert 0.15 < len(test.times) / len(data.times) < 0.26
        training_steps = np.diff(train.times)[np.diff(train.trajectory_indices) == 0]
        assert training_steps.max() < 0.11  # no training trajectory spans a test block
        test_times += test.times.tolist()
    assert sorted(test_times) == data.times.tolist()


@pytest.mark.parametrize("columns", [["v"], ["acceleration"], ["q", "u"], ["q1", "q2", "acceleration2"]], ids="-".join)
@pytest.mark.parametrize("count", [2, 6])
def test_split_keeps_sensors_inputs_and_constants_aligned(columns, count):
    data = make_oscillations(count, 10, columns)
    train, test = split_holdout(data)
    segments = select_test_segments(test, HORIZON * 2)
    for part in train, segments:
        rows = np.searchsorted(data.times, part.times)
        np.testing.assert_array_equal(part.measurements, data.measurements[rows])
        np.testing.assert_array_equal(part.constants["length"][part.trajectory_indices], part.times // 10_000)
        assert part.inputs is None if "u" not in columns else (part.inputs == data.inputs[rows]).all()
    first = segments.select(0)
    assert count_warmup_rows(first.times, first.measurements, 2) < len(first.times)


def test_test_blocks_cover_a_long_recording():
    _, test = split_holdout(make_oscillations(1, 900))
    assert test.times.min() < 200 < 700 < test.times.max()
    assert max(np.ptp(times) for times, _ in select_test_segments(test, HORIZON * 2)) <= HORIZON * 2


def test_too_few_rows_are_refused():
    with pytest.raises(InputError, match="too few"):
        split_holdout(make_oscillations(1, 1.5))


def test_warmup_extends_to_the_first_observed_position():
    observed = np.ones((8, 2))
    observed[:3, 0] = np.nan
    assert count_warmup_rows(np.arange(8.0), observed, np.inf) == 4


class HarmonicModel(Model):
    """The oscillator q″ = −(π · frequency_factor)² q."""

    traits = Traits(validates=False, normalised=False)

    def train(self, data, validation, dissipative, rng):
        pass

    def field(self, x, friction):
        return np.stack([x[:, 1], -((np.pi * self.settings["frequency_factor"]) ** 2) * x[:, 0]], axis=-1)


def write_harmonic_recording(path, noise_std):
    indices, times = np.divmod(np.arange(1000), 100) * np.array([[1], [0.1]])
    states = np.c_[np.cos(np.pi * times), -np.pi * np.sin(np.pi * times)]
    states += np.random.default_rng(0).normal(0, noise_std, states.shape)
    np.savetxt(path, np.c_[indices, times, states], header="trajectory t q p")
    return path


def test_holdout_error_of_the_true_field_is_the_noise_variance(tmp_path):
    cell = FileCell(write_harmonic_recording(tmp_path / "data.txt", 0.05))
    models = [train_model(cell.get_dataset(0)[0], HarmonicModel, frequency_factor=factor) for factor in (1, 1.02)]
    true_mse, detuned_mse = (cell.score_model(model, 0).metrics["mse"] for model in models)
    assert true_mse == pytest.approx(2 * 0.05**2, rel=0.3)
    assert detuned_mse > 20 * true_mse


def test_cell_digest_depends_on_the_values_and_not_on_the_layout(tmp_path):
    path = write_harmonic_recording(tmp_path / "data.txt", 0)
    digest = FileCell(path).digest
    path.write_text("A title\n" + path.read_text())
    assert FileCell(path).digest == digest
    assert FileCell(write_harmonic_recording(path, 1e-6)).digest != digest
