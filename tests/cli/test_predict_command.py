"""`predict`, called in this process."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ssgp_bench
from ssgp_bench import InputError
from ssgp_bench.cli import predict_command


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model_override(swing_frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    ssgp_bench.fit(swing_frame, diagnostics=False).save(path)
    return f"model_file={path}"


def run_prediction(model_override, content, *overrides):
    Path("starts.csv").write_text(content)
    assert predict_command.main([model_override, "data=starts.csv", "samples=20", *overrides]) == 0
    return pd.read_csv("outputs/prediction.csv")


def test_rows_keep_their_order_and_a_lone_first_row_is_exact(
    model_override, simulate_recording, pendulum_field, capsys
):
    table = run_prediction(model_override, "trajectory,t,q,p\n=b,7,,\na,0,0.5,0\n=b,5,1.5,0\na,1,,\n")
    assert list(table) == ["trajectory", "t", "q", "p", "q_std", "p_std"]
    assert (table["trajectory"].tolist(), table["t"].tolist()) == (["'=b", "a", "'=b", "a"], [7, 0, 5, 1])
    expected = simulate_recording(pendulum_field, [[1.5, 0], [0.5, 0]], [0, 1, 2]).iloc[[2, 3, 0, 4]]
    np.testing.assert_allclose(table[["q", "p"]], expected[["q", "p"]], atol=0.06)
    assert (table["q_std"] > 1e-6).tolist() == [True, False, False, True]
    assert "Warning" not in capsys.readouterr().out


def test_placeholder_rows_are_ignored_with_a_warning(model_override, capsys):
    table = run_prediction(model_override, "t,q,p\n0,1.5,0\n" + "".join(f"{k / 10},0,0\n" for k in range(1, 9)))
    assert table["q"][0] == pytest.approx(1.5)
    assert "do not continue its first row" in capsys.readouterr().out


def test_zero_friction_conserves_the_true_energy(model_override):
    table = run_prediction(model_override, "t,q,p\n0,1.2,0\n", "friction=0", "duration=10", "freq=5")
    energy = table["p"] ** 2 / 2 + 9.81 * (1 - np.cos(table["q"]))
    assert len(table) == 51
    assert np.ptp(energy) < 0.05 * energy[0]  # the learned friction would dissipate 70% of it


def test_only_the_uncertain_forecast_is_flagged(model_override, capsys):
    # Near the separatrix, a small error of the field decides whether the pendulum turns over.
    run_prediction(model_override, "trajectory,t,q,p\nsmall,0,1,0\ncritical,0,0,6.5\n", "duration=5")
    output = capsys.readouterr().out
    assert "The forecast of trajectory 'critical' is" in output
    assert "'small'" not in output


def test_extrapolation_is_flagged_without_posterior_draws(model_override, capsys):
    run_prediction(model_override, "trajectory,t,q,p\ninside,0,1,0\nfast,0,0,7\n", "duration=0.2", "samples=0")
    output = capsys.readouterr().out
    assert "'fast' starts outside the region that the data cover" in output
    assert "'inside'" not in output


@pytest.mark.parametrize(
    ("content", "override", "message"),
    [
        ("t,q,p\n0,1,\n1,,\n", "seed=0", "row 2: a trajectory starts without 'p'"),
        ("t,q1,q2\n0,1,2\n1,2,3\n", "seed=0", "2 position column"),
        ("t,q,p\n0,1,0\n1,,\n", "friction=-1", "friction must be"),
        ("t,q,p\n0,1,0\n1,,\n", "friction=none", "friction must be"),
        ("t,q,p\n0,1,0\n", "duration=1e9", "limit"),
        ("t,q,p\n0,1,0\n", "warmup=-1", "warmup must be"),
    ],
)
def test_invalid_input_is_rejected(model_override, content, override, message):
    with pytest.raises(InputError, match=message):
        run_prediction(model_override, content, override)


def test_input_file_is_not_overwritten(model_override, tmp_path):
    (tmp_path / "prediction.csv").write_text(content := "t,q,p\n0,1,0\n1,,\n")
    assert predict_command.main([model_override, "data=prediction.csv", "output_dir=.", "samples=0"]) == 0
    assert (tmp_path / "prediction.csv").read_text() == content
    assert len(list(tmp_path.glob("predict/*/prediction.csv"))) == 1
