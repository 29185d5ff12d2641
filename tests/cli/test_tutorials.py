"""The tutorials' own files and commands, taken from their pages and run as a user would."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)


@pytest.fixture
def run_tutorial(repository, tmp_path):
    """Save each block whose first line names a file, run each command, and return what they print."""
    shutil.copytree(repository / "data" / "examples", tmp_path / "data" / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run_tutorial(page):
        output = ""
        for language, text in CODE_BLOCK.findall((repository / "docs" / page).read_text()):
            if file_match := re.match(r"# (\S+\.(?:py|yaml))\n", text):
                (tmp_path / file_match[1]).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / file_match[1]).write_text(text)
            for command in text.splitlines() if language == "bash" else ():
                process = subprocess.run(
                    shlex.split(command), cwd=tmp_path, env=environment, capture_output=True, text=True
                )
                assert process.returncode == 0, f"{command}\n{process.stdout}\n{process.stderr}"
                output += process.stdout + process.stderr
        return output

    return run_tutorial


def test_own_data(run_tutorial, tmp_path):
    output = run_tutorial("tutorials/own-data.md")
    assert "warning" not in output.lower()
    learned, formula = (json.loads(path.read_text()) for path in sorted(tmp_path.glob("outputs/fit/*/summary.json")))
    # data/examples/make.py simulates q'' = −19.62 sin q − 0.1 v − 0.06 sgn v, in radians.
    expected = [-np.degrees(19.62), -np.degrees(0.06), -0.1]
    assert sorted(row["value"] for row in learned["coefficients"]) == pytest.approx(expected, rel=0.05)
    assert {row["term"]: row["value"] for row in formula["coefficients"]}["length"] == pytest.approx(0.5, rel=0.002)
    assert len(list((tmp_path / "outputs" / "artifacts").rglob("forecast.png"))) == 2  # MLflow has the runs

    table = pd.read_csv(tmp_path / "outputs" / "prediction.csv")
    assert table["Angle (deg)"].tail(100).abs().max() < 0.5  # dry friction has stopped the pendulum

    results = pd.read_csv(tmp_path / "outputs" / "results.csv").set_index("model")
    assert set(results["protocol"]) == {"holdout"}
    assert 0.02**2 + 0.05**2 < 1.3 * results["mse"]["ssgp_laplace"] < results["mse"]["dsymoden"]


def test_own_system(run_tutorial, tmp_path):
    run_tutorial("tutorials/own-system.md")
    results = pd.read_csv(tmp_path / "outputs" / "results.csv")
    assert set(results["system"]) == {"morse"}
    assert results["friction_estimate"].tolist() == pytest.approx([0.05, 0.05], abs=0.01)


def test_own_model(run_tutorial, tmp_path):
    run_tutorial("tutorials/own-model.md")
    results = pd.read_csv(tmp_path / "outputs" / "results.csv").query("model == 'my_energy'")
    assert set(results["status"]) == {"ok"}
    assert results["variant"].str.contains("width=16").all()
    assert results["mse"].max() < 0.05  # a field of zero scores about 5
    assert any("my" in path.read_text() for path in tmp_path.glob("outputs/report/**/tables/*.tex"))


def test_python_example_runs(repository, tmp_path):
    shutil.copytree(repository / "data" / "examples", tmp_path / "data" / "examples")
    example = CODE_BLOCK.search((repository / "docs" / "python.md").read_text())[2]
    check = "import sys; assert not {'hydra', 'mlflow'} & sys.modules.keys(); assert abs(model.friction - 0.12) < 0.01"
    subprocess.run([sys.executable, "-c", example + check], cwd=tmp_path, check=True)
