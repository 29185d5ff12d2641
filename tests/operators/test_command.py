"""`ssgp-bench constrain`, as a user runs it."""

import json

import numpy as np
import pandas as pd
import pytest

from ssgp_bench.cli.constrain_command import main
from ssgp_bench.errors import InputError
from ssgp_bench.operators.gp import ConstrainedGP
from ssgp_bench.reporting.constrained import run_summary

FLOW = """
description: $5 <b>flow</b> ${oc.env:HOME}
inputs: [x, y]
outputs: [u, v]
equations: ["diff(u, x) + diff(v, y) = 0"]
"""


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_user_files_produce_one_directory_per_run(working_directory):
    x, y = np.random.default_rng(0).uniform(0, 3, (2, 40))
    observed = pd.DataFrame({"v": -np.cos(x) * np.sin(y), "x": x, "y": y, "u": np.sin(x) * np.cos(y)})
    observed.loc[::2, "u"] = np.nan
    observed.to_csv("observed.csv", index=False)
    (working_directory / "flow.yaml").write_text(FLOW)
    (working_directory / "points.csv").write_text("x,y\n2,1\n1,2\n")
    assert main(["problem_file=flow.yaml", "data=observed.csv"]) == 0
    assert main(["problem_file=flow.yaml", "data=observed.csv", "at=points.csv"]) == 0

    first, second = sorted((working_directory / "outputs/constrain").iterdir())
    assert (working_directory / "outputs/prediction.csv").read_bytes() == (second / "prediction.csv").read_bytes()
    assert len(pd.read_csv(first / "prediction.csv")) == 61**2
    table = pd.read_csv(second / "prediction.csv")
    assert list(table) == ["x", "y", "u", "v", "u_std", "v_std"]
    np.testing.assert_allclose(table.u, np.sin([2, 1]) * np.cos([1, 2]), atol=1e-3)
    np.testing.assert_allclose(ConstrainedGP.load(second / "model.npz").predict("points.csv"), table, atol=1e-7)

    (run,) = run_summary.read_latest_runs("outputs")
    assert (run.name, run.description) == ("flow on observed.csv", "$5 <b>flow</b> ${oc.env:HOME}")
    assert run.figure.resolve() == (second / "figure.png").resolve()
    assert run.figure.read_bytes().startswith(b"\x89PNG")
    assert run.figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_sweep_is_logged_and_reported(working_directory):
    assert main(["-m", "problem=control_input,sphere_dirichlet"]) == 0
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{working_directory}/outputs/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("constrain").experiment_id])
    metrics = {run.data.params["problem"]: run.data.metrics for run in runs}
    assert metrics["control_input"]["rmse"] < 1e-4 < 0.1 < metrics["control_input"]["rmse_unconstrained"]
    assert metrics["sphere_dirichlet"]["residual"] < 1e-12
    assert "rmse" not in metrics["sphere_dirichlet"]
    assert "figure.png" in {artifact.path for artifact in client.list_artifacts(runs[0].info.run_id)}

    (working_directory / "outputs/constrain/broken").mkdir()
    (working_directory / "outputs/constrain/broken/summary.json").write_text("{")
    assert [run.name for run in run_summary.read_latest_runs("outputs")] == ["control_input", "sphere_dirichlet"]


def test_built_in_problem_accepts_overrides_and_data(working_directory):
    (working_directory / "observed.csv").write_text("t,x,u\n10,0,0\n11,,0.001\n")
    assert main(["problem=control_input", "problem.noise=0.5", "data=observed.csv"]) == 0
    (path,) = working_directory.glob("outputs/constrain/*/summary.json")
    metrics = json.loads(path.read_text())["metrics"]
    assert metrics["noise.u"] == 0.5
    assert "rmse" not in metrics, "the file's truth is not that of other data"


def test_boundary_conditions_set_the_grid_and_user_file_is_preserved(working_directory, capsys):
    conditions = '["u = 0 on x = 0 or x = 2", "u = sin(pi*x) on t = 0"]'
    equations = '["diff(u, t) = diff(u, x, 2)/2"]'
    (working_directory / "rod.yaml").write_text(
        f"{{inputs: [x, t], outputs: [u], equations: {equations}, boundary: {conditions}}}"
    )
    (working_directory / "prediction.csv").write_text("mine")
    assert main(["problem_file=rod.yaml", "output_dir=."]) == 0
    assert (working_directory / "prediction.csv").read_text() == "mine"
    output = capsys.readouterr().out
    assert "u = 0 on x = 2: exact, by reflection" in output
    assert "u = sin(pi*x) on t = 0: RMS error" in output
    table = pd.read_csv(next(working_directory.glob("constrain/*/prediction.csv")))
    assert (table.x.min(), table.x.max(), table.t.min()) == (0, 2, 0)
    np.testing.assert_allclose(table.u, np.sin(np.pi * table.x) * np.exp(-(np.pi**2) * table.t / 2), atol=1e-8)


def test_failed_run_does_not_abort_sweep(working_directory, capsys):
    (working_directory / "heat.yaml").write_text(
        '{inputs: [x, t], outputs: [u], equations: ["diff(u, t) = x*diff(u, x, 2)"]}'
    )
    (working_directory / "flow.yaml").write_text(FLOW)
    assert main(["-m", "problem_file=heat.yaml,flow.yaml"]) == 2
    assert "heat: no usable parametrisation exists" in capsys.readouterr().err
    assert [path.name.split("-")[-1] for path in (working_directory / "outputs/constrain").iterdir()] == ["flow"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give either problem_file=FILE or problem=NAME"),
        (["problem=heating", "problem_file=flow.yaml"], "give either"),
        (["problem=hea"], "unknown problem 'hea'"),
        (["problem_file=absent.yaml"], "cannot read absent.yaml"),
        (["problem=heating", "at=absent.csv"], "absent.csv"),
        (["problem=heating", "time_limit=0"], "time_limit must be"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message, working_directory):
    with pytest.raises(InputError, match=message):
        main(arguments)
    assert list(working_directory.iterdir()) == []
