"""`fit`, called in this process. The tutorial's test runs it through the shell."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ssgp_bench
from ssgp_bench import FitWarning, InputError
from ssgp_bench.cli import fit_command, predict_command
from ssgp_bench.reporting.fit import fit_figures
from ssgp_bench.reporting.fit.fit_summary import SUMMARY_FORMAT

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _skip_figures(monkeypatch):
    monkeypatch.setattr(fit_figures, "save_figures", lambda data, directory: [])


def read_summary():
    (path,) = Path("outputs").glob("fit/*/summary.json")
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def test_video_track_is_fitted_drawn_and_forecast_under_its_own_names(swing_frame, capsys):
    track = pd.DataFrame(
        {"clip": swing_frame["trajectory"], "s": swing_frame["t"], "x $px$": 640 + 300 * swing_frame["q"]}
    )
    track.to_csv("my track (1).csv", sep=";", decimal=",", index=False)
    assert (
        fit_command.main(["data=my track (1).csv", "columns.trajectory=clip", "columns.t=s", "columns.q=x $px$"]) == 0
    )
    output = capsys.readouterr().out
    assert all(text in output for text in ("95% interval", "Noise s.d.", "Held-out forecast"))
    assert "Warning" not in output

    figure_names = {path.stem for path in Path("outputs").glob("fit/*/*.png")}
    assert figure_names == {"recording", "forecast", "forces", "energy", "field"}
    metrics = read_summary()["metrics"]
    assert metrics["friction_estimate"] == pytest.approx(0.12, rel=0.1)
    assert 0.7 * 6 < metrics["rmse_q"] < 4 * 6  # the noise is 6 pixels

    assert predict_command.main(["model_file=outputs/model.npz", "data=my track (1).csv", "samples=0"]) == 0
    table = pd.read_csv("outputs/prediction.csv")
    assert list(table) == ["clip", "s", "x $px$", "p"]
    assert (table["x $px$"] - track["x $px$"]).std() < 20


@pytest.mark.usefixtures("_skip_figures")
def test_file_list_is_fitted_and_scored_on_test_data(swing_frame):
    for label, frame in swing_frame.groupby("trajectory"):
        frame.drop(columns="trajectory").to_csv(f"run{label}.csv", index=False)
    assert fit_command.main(["data=[run0.csv,run2.csv]", "test_data=run1.csv", "warmup=0.5"]) == 0
    model, test_frame = ssgp_bench.load("outputs/model.npz"), pd.read_csv("run1.csv")
    path = model.predict(model.estimate_state(test_frame["t"][:5], test_frame[:5]), test_frame["t"])
    expected_rmse = np.sqrt(np.mean((path[5:, 0] - test_frame["q"][5:]) ** 2))
    assert read_summary()["metrics"]["rmse_q"] == pytest.approx(expected_rmse)


@pytest.mark.usefixtures("_skip_figures")
def test_unexplained_data_exit_with_1_and_python_gives_the_same_warnings(simulate_recording, capsys):
    def evaluate_field(t, x):
        return [x[1], -(10 if t < 12 else 9.2) * x[0] - 0.08 * x[1]]

    simulate_recording(evaluate_field, [[1, 0]], np.arange(0, 24, 0.1), noise=0.01).to_csv("step.csv", index=False)
    assert fit_command.main(["data=step.csv"]) == 1
    output, summary = capsys.readouterr().out, read_summary()
    assert "A parameter changes during the run" in output
    assert "95% interval" not in output
    assert not (summary["explains_data"] or summary["coefficients"] or "friction_estimate" in summary["metrics"])
    with pytest.warns(FitWarning) as issued:
        model = ssgp_bench.fit("step.csv")
    messages = [str(each.message) for each in issued if each.category is FitWarning]
    assert model.warnings == summary["warnings"] == messages == ssgp_bench.load("outputs/model.npz").warnings


@pytest.mark.usefixtures("_skip_figures")
def test_sweep_preserves_each_run_and_a_users_model_file(swing_frame, capsys):
    swing_frame.to_csv("swings.csv", index=False)
    Path("outputs").mkdir()
    Path("outputs/model.npz").write_text("user content")
    overrides = ["-m", "data=swings.csv", "seed=0,1", "model=node", "budget=quick", "model.node.steps=1"]
    assert fit_command.main(overrides) == 0
    assert capsys.readouterr().out.count("The held-out forecasts miss") == 2
    assert [ssgp_bench.load(path).settings["steps"] for path in Path("outputs").glob("fit/*/model.npz")] == [1, 1]
    assert Path("outputs/model.npz").read_text() == "user content"


@pytest.mark.usefixtures("_skip_figures")
def test_formula_with_a_known_parameter_is_fitted_and_forecast(simulate_recording):
    def simulate_run(length):
        def evaluate_field(_, x):
            return [x[1], -9.81 / length * np.sin(x[0]) - 0.12 * x[1]]

        frame = simulate_recording(evaluate_field, [[1, 0]], np.arange(0, 6, 0.1), noise=0.005)
        return frame.assign(trajectory=f"run {length}", length=length).drop(columns="p")

    pd.concat(map(simulate_run, [0.5, 0.8, 1.1])).to_csv("runs.csv", index=False)
    Path("conf/system").mkdir(parents=True)
    Path("conf/system/rig.yaml").write_text("mass: 1\npotential: -g/length*cos(q)\nparameters: {g: 8}\n")
    assert fit_command.main(["data=runs.csv", "system=rig"]) == 0
    (gravity,) = [row for row in read_summary()["coefficients"] if row["term"] == "g"]
    assert gravity["value"] == pytest.approx(9.81, abs=0.01)
    assert gravity["lower"] < gravity["value"] < gravity["upper"]

    expected = simulate_run(1.6)
    expected.assign(q=expected["q"].where(expected["t"] < 1)).to_csv("new.csv", index=False)
    assert predict_command.main(["model_file=outputs/model.npz", "data=new.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("outputs/prediction.csv")["q"], expected["q"], atol=0.03)
    model = ssgp_bench.fit("runs.csv", system="rig", diagnostics=False)
    assert model.field([1, 0], constants={"length": 2})[1] == pytest.approx(-9.81 / 2 * np.sin(1), rel=0.01)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=oracle"], "give system=NAME"),
        (["system=pendulum", "model=node"], "cannot take a system"),
        (["budget=tiny"], "full or quick"),
        (["data=absent.csv"], "cannot read"),
        (["data=[]"], "must be a file"),
        (["warmup=-1"], "positive duration"),
        (["test_data=two.csv"], "2 position column"),
    ],
)
def test_invalid_settings_are_rejected_before_any_output(swing_frame, overrides, message):
    swing_frame.to_csv("swings.csv", index=False)
    swing_frame.rename(columns={"q": "q1", "p": "q2"}).to_csv("two.csv", index=False)
    with pytest.raises(InputError, match=message):
        fit_command.main(["data=swings.csv", *overrides])
    assert not Path("outputs").exists()


def test_version_1_summary_is_migrated():
    content = {"columns": {}, "params": {"model.window": float("inf")}, "metrics": {"mse": 1.0}, "warnings": ["text"]}
    Path("summary.json").write_text(json.dumps({"format": "fit summary", "format_version": 1, **content}))
    summary = SUMMARY_FORMAT.read_json("summary.json")
    assert summary.items() >= content.items()
    assert summary["explains_data"]
