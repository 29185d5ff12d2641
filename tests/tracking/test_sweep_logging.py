"""results.csv, MLflow and `status` as views of the records."""

import shutil
import socket
import subprocess
from importlib.metadata import version

import numpy as np
import pytest
from fixtures.mlflow_stores import TrackedDirectory

import ssgp_bench
from ssgp_bench.benchmark.store import provenance
from ssgp_bench.benchmark.store.records import Record, get_record_path
from ssgp_bench.configuration.registry import ROOT
from ssgp_bench.reporting.terminal.progress import create_console
from ssgp_bench.tracking import live_updates

PARAM_COLUMNS = "protocol system friction noise trajectories freq seed resampling model variant settings_hash status"


def test_table_has_one_row_per_fit_and_empty_inapplicable_metrics(reference_runner):
    rows = reference_runner.read_rows()
    assert [(row["friction"], row["resampling"]) for row in rows] == [
        ("0.0", "0"),
        ("0.0", "1"),
        ("0.05", "0"),
        ("0.05", "1"),
    ]
    assert [row["mse_task2"] == "" for row in rows] == [True, True, False, False]
    assert {(row["status"], row["variant"], row["friction_estimate"]) for row in rows} == {("ok", "", "")}
    assert list(ssgp_bench.load_results(reference_runner.outputs)["mse"]) == [float(row["mse"]) for row in rows]


def test_output_names_protocol_results_and_dashboard(reference_runner):
    output = reference_runner.processes[0].log.read_text()
    for text in "protocol released", "±", str(reference_runner.outputs / "results.csv"), "ssgp-bench ui":
        assert text in output
    file_names = {path.name for path in reference_runner.directory.iterdir()} - {
        "__pycache__",
        "trainings.log",
        "process-0.log",
    }
    assert file_names == {"conf", "toy_model.py", "outputs"}


def test_fit_run_has_columns_as_params_and_metrics(reference_runner):
    reference_runner.assert_logged_once()
    runs = {run.data.params["key"]: run for run in reference_runner.search_runs("fit")}
    for row in reference_runner.read_rows():
        run = runs[row["key"]]
        assert {name: run.data.params[name] for name in PARAM_COLUMNS.split()} == {
            name: row[name].removesuffix(".0") for name in PARAM_COLUMNS.split()
        }
        for name in "mse", "cumulative_energy_error", "fit_seconds":
            assert run.data.metrics[name] == float(row[name])
        assert (run.data.params["model.ridge"], run.data.tags["version.numpy"]) == ("0.001", version("numpy"))
        assert "mlflow.parentRunId" not in run.data.tags
    curve = {
        point.step: point.value
        for point in reference_runner.create_client().get_metric_history(run.info.run_id, "training_loss")
    }
    assert curve == {step: 1 / step for step in curve}
    assert (min(curve), max(curve), len(curve)) == (1, 100, 25)


def test_summary_run_has_statistics_and_figures(reference_runner):
    for run in reference_runner.search_runs("summary"):
        friction = float(run.data.params["friction"])
        errors = [float(row["mse"]) for row in reference_runner.read_rows() if float(row["friction"]) == friction]
        assert run.data.metrics["mse_mean"] == pytest.approx(np.mean(errors))
        assert run.data.metrics["mse_se"] == pytest.approx(abs(errors[0] - errors[1]) / 2)
        figures = {artifact.path for artifact in reference_runner.create_client().list_artifacts(run.info.run_id)}
        assert figures == {"phase_portrait.png", "cumulative_errors.png"}


def test_commit_is_that_of_package_not_working_directory(bare_cli_runner):
    if not (ROOT / ".git").exists():
        pytest.skip("the package is not a git checkout")
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    for arguments in ["init", "-q"], [*identity, "commit", "-q", "--allow-empty", "-m", "theirs"]:
        subprocess.run(["git", *arguments], check=True)
    commit = provenance.get_commit.__wrapped__().removesuffix("-dirty")
    assert subprocess.check_output(["git", "-C", ROOT, "cat-file", "-t", commit]) == b"commit\n"


def test_rerun_in_moved_directory_trains_nothing_and_relocates_figures(finished_runner, reference_runner):
    assert finished_runner.run(*finished_runner.sweep).code == 0
    assert not finished_runner.read_trainings()
    assert finished_runner.read_rows() == reference_runner.read_rows()
    assert {run.info.run_id for run in finished_runner.search_runs("fit")} == {
        run.info.run_id for run in reference_runner.search_runs("fit")
    }
    for run in finished_runner.search_runs("summary"):
        assert run.info.artifact_uri.startswith(finished_runner.outputs.as_uri())
        assert len(finished_runner.create_client().list_artifacts(run.info.run_id)) == 2


def test_table_and_store_are_rebuilt_from_records(bare_cli_runner, reference_runner):
    shutil.copytree(reference_runner.outputs / "records", bare_cli_runner.outputs / "records")
    record_path = next((bare_cli_runner.outputs / "records").glob("*.npz"))
    shutil.copy(record_path, record_path.with_stem(f"{record_path.stem} copy"))
    assert bare_cli_runner.run(*bare_cli_runner.toy).code == 0  # one of the two cells
    assert not bare_cli_runner.read_trainings()
    assert bare_cli_runner.read_rows() == reference_runner.read_rows()
    bare_cli_runner.assert_logged_once()


def test_damaged_store_warns_after_printing_results(finished_runner):
    (finished_runner.outputs / "mlflow.db").write_bytes(b"corrupt" * 1000)
    result = finished_runner.run(*finished_runner.sweep)
    assert result.code == 0
    assert "delete it, and it is rebuilt" in result.err


def test_only_stale_and_damaged_records_are_recomputed(finished_runner, reference_runner):
    stale, damaged, *_ = (get_record_path(finished_runner.outputs, row["key"]) for row in finished_runner.read_rows())
    record = Record.read(stale, curves=True, model=True)
    record.details["scoring"], record.row["mse"] = -1, 123.0
    record.write(stale)
    damaged.write_bytes(damaged.read_bytes()[:500])

    assert "2 done, 1 to rescore, 1 to fit" in finished_runner.run(*finished_runner.sweep, "dry_run=true").out
    status = finished_runner.run("status").out
    assert "3 ok, 1 unreadable" in status
    assert f"{damaged} is damaged" in status
    assert "1 of 4 left for: ssgp-bench -m model=toy" in status

    assert finished_runner.run(*finished_runner.sweep).code == 0
    assert len(finished_runner.read_trainings()) == 1
    assert finished_runner.read_results() == reference_runner.read_results()
    assert finished_runner.read_rows()[0] == reference_runner.read_rows()[0]  # with its training time
    finished_runner.assert_logged_once()


def test_table_is_printed_before_logging_and_its_progress(finished_runner, monkeypatch):
    (finished_runner.outputs / "mlflow.db").unlink()
    monkeypatch.setattr(live_updates, "_PROGRESS_INTERVAL_SECONDS", -1)
    monkeypatch.setattr(live_updates, "create_console", lambda stderr: create_console())  # one stream shows the order
    output = finished_runner.run(*finished_runner.sweep).out
    assert output.index("±") < output.index("Logging 6 runs to MLflow: 0 done") < output.index("MLflow: 5 done")


def test_dry_run_writes_nothing(bare_cli_runner):
    assert "4 fits in 2 cells: 4 to fit" in bare_cli_runner.run(*bare_cli_runner.sweep, "dry_run=true").out
    assert not bare_cli_runner.outputs.exists()
    for verb in "status", "ui":
        assert bare_cli_runner.run(verb).code == 2


def test_unreachable_server_warns_and_next_sweep_catches_up(bare_cli_runner, reference_runner, mlflow_server_uri):
    runner = bare_cli_runner
    shutil.copytree(reference_runner.outputs / "records", runner.outputs / "records")
    with socket.socket() as reserved:  # bound by this test, and not listening
        reserved.bind(("127.0.0.1", 0))
        result = runner.run(*runner.sweep, f"tracking_uri=http://me:secret@127.0.0.1:{reserved.getsockname()[1]}")
    assert (result.code, len(runner.read_rows())) == (0, 4)
    assert "the server does not answer" in result.err
    assert "secret" not in result.out + result.err

    directory = TrackedDirectory(runner.outputs, mlflow_server_uri)
    for _ in range(2):
        assert runner.run(*runner.sweep, f"tracking_uri={mlflow_server_uri}").code == 0
        assert (len(directory.find_runs("fit")), len(directory.find_runs("summary"))) == (4, 2)
    assert len(directory.client.list_artifacts(directory.find_runs("summary")[0].info.run_id)) == 2
    assert not (runner.outputs / "mlflow.db").exists()
