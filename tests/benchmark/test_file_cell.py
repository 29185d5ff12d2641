from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.cells import write_decay

from ssgp_bench import Model, Traits
from ssgp_bench.benchmark.cells.file_cell import FileCell
from ssgp_bench.benchmark.execution.fit_runner import run_fit
from ssgp_bench.errors import InputError
from ssgp_bench.workflows.model_training import train_model

TIMES = np.arange(400) / 10


class Spring(Model):
    """q′ = v / scale, v′ = scale (u − 4 q), where `scale` is the unit of the second column."""

    traits = Traits(validates=False, normalised=False, inputs=True)

    def train(self, data, validation, dissipative, rng):
        self.arrays["noise"] = 0.05 * np.array([1, self.settings["scale"]])

    def field(self, x, friction, u):
        return np.stack([x[:, 1] / self.settings["scale"], self.settings["scale"] * (u[:, 0] - 4 * x[:, 0])], axis=1)


def score_driven_spring(path, scale=1.0, **other_columns):
    """The metrics of the true field on q = cos 2t + sin t, whose input is 3 sin t, at a noise of 0.05."""
    states = np.cos(2 * TIMES) + np.sin(TIMES), np.cos(TIMES) - 2 * np.sin(2 * TIMES)
    q, v = np.random.default_rng(0).normal(states, 0.05)
    pd.DataFrame({"t": TIMES, "q": q, "v": scale * v, "u": 3 * np.sin(TIMES), **other_columns}).to_csv(
        path, index=False
    )
    cell = FileCell(path)
    return cell.score_model(train_model(cell.get_dataset(0)[0], Spring, scale=scale), 0).metrics


def test_true_field_scores_the_noise_of_a_driven_recording(tmp_path):
    values = score_driven_spring(tmp_path / "driven.csv")
    assert values["mse"] == pytest.approx(2 * 0.05**2, rel=0.3)
    assert values["normalised_rmse"] == pytest.approx(0.05 * np.sqrt((1 / 1 + 1 / 2.5) / 2), rel=0.2)


def test_normalised_rmse_depends_on_neither_units_nor_an_extra_accelerometer(tmp_path):
    expected = score_driven_spring(path := tmp_path / "driven.csv")
    rescaled = score_driven_spring(path, scale=1000, acceleration=-4 * np.cos(2 * TIMES) - np.sin(TIMES))
    assert rescaled["mse"] > 1e5 * expected["mse"]
    assert rescaled["normalised_rmse"] == pytest.approx(expected["normalised_rmse"], rel=0.01)


def test_directory_trains_whole_and_test_data_are_scored(plan_toy_fit):
    Path("runs").mkdir()
    for amplitude in 1, 2:
        write_decay(f"runs/{amplitude}.csv", amplitude=amplitude)
    write_decay("same.csv", amplitude=1.5)
    write_decay("other.csv", damping=0.5, amplitude=1.5)
    same, other = (plan_toy_fit("data=runs", f"test_data={name}.csv") for name in ("same", "other"))
    assert (same.row["system"], len(same.cell.get_dataset(0)[0].times)) == ("runs tested on same.csv", 802)
    assert [run_fit(fit, "fit", lambda: None).status for fit in (same, other)] == ["ok", "ok"]
    assert other.read_stored().row["mse"] > 10 * same.read_stored().row["mse"]
    write_decay("same.csv", amplitude=1.4)
    assert plan_toy_fit("data=runs", "test_data=same.csv").key != same.key


@pytest.mark.parametrize(
    ("content", "message"),
    [("t,q1,q2\n0,1,2\n1,2,1\n2,0,0\n", "2 position column"), ("t,q\n0,1\n1,2\n", "too few rows")],
)
def test_unusable_test_data_are_rejected_at_planning(plan_toy_fit, content, message):
    write_decay("swing.csv")
    Path("test.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        plan_toy_fit("data=swing.csv", "test_data=test.csv")


def test_models_that_cannot_take_a_file_are_skipped_with_a_note(build_plans):
    write_decay("video.csv", "tq")
    (plan,) = build_plans("data=video.csv", "model=[toy,ssgp_laplace,oracle]")
    assert [bool(fit.skip_reason) for fit in plan.fits] == [True, False, True]
    assert [note.split(":")[0] for note in plan.notes] == ["toy is skipped", "oracle is skipped"]
    with pytest.raises(InputError, match="no model is left"):
        build_plans("data=video.csv", "model=toy")


def test_file_is_compared_on_held_out_rows_under_its_own_name(cli_runner):
    write_decay("swing.csv")
    name = "=swing [b].csv"
    pd.read_csv("swing.csv").rename(columns={"q": "angle"}).to_csv(name, index=False)
    result = cli_runner.run(f"data={name}", "columns.q=angle", "model=[toy,oracle]", "resamplings=2", "jobs=1")
    assert result.code == 0
    assert name in result.out
    assert "oracle is skipped" in result.err
    rows = pd.read_csv("outputs/results.csv", keep_default_na=False).set_index("model")
    assert rows[["protocol", "system", "friction"]].values.tolist() == [["holdout", f"'{name}", ""]] * 4
    assert list(rows.loc["oracle", "status"]) == ["skipped"] * 2
    assert rows.loc["toy", "mse"].astype(float).max() < 0.01  # the motion is linear, as the model is


def test_comparison_prints_the_warnings_of_the_reference_model(cli_runner):
    times = np.arange(0, 20, 0.1)
    growth, noise = np.exp(0.1 * times), np.random.default_rng(0).normal(0, 0.02, (2, len(times)))
    rows = np.stack([times, growth * np.sin(2 * times) + noise[0], growth * np.cos(2 * times) + noise[1]], axis=1)
    np.savetxt("growing.csv", rows, delimiter=",", header="t,q,p", comments="")
    result = cli_runner.run("data=growing.csv", "model=ssgp_laplace", "resamplings=1", "jobs=1")
    assert result.code == 0
    assert "Warning: growing.csv: " in result.out + result.err
