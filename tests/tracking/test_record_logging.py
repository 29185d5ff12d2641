"""Runs follow the records and keep what users add, in the directory's own store and on a server."""

import shutil
import uuid
from itertools import islice
from pathlib import Path

import pytest
from fixtures.mlflow_stores import TrackedDirectory

from ssgp_bench.benchmark.store.records import Record, get_record_path
from ssgp_bench.benchmark.store.results import get_cell_id
from ssgp_bench.tracking.backends.interface import TrackingError
from ssgp_bench.tracking.mlflow_store import log_run, open_experiment


def log_version_0_1_run(directory, key, revision_id=None):
    """Log the fit `key` with the name, params and tags that version 0.1 wrote, and return the run ID."""
    record = Record.read(get_record_path(directory.path, key))
    with open_experiment(directory.path, directory.tracking_uri, "ssgp-bench") as experiment:
        tags = {"kind": "fit", "cell": get_cell_id(record.row), "stamp": revision_id or record.details["stamp"]}
        tags["folder"] = (directory.path / "records" / "folder-id").read_text()
    client, name = directory.client, "hnn #0 · pendulum released r=0.05 σ=0.1 n=20 10Hz"
    run_id = client.create_run(experiment.id, tags=tags, run_name=name).info.run_id
    for param in "key", "freq", "status":
        client.log_param(run_id, param, record.row[param])
    client.set_terminated(run_id)
    return run_id


def test_user_content_survives_more_resamplings_and_a_refit(tracked_directory):
    directory = tracked_directory
    directory.write_record(mse=0.1, has_figures=True)
    directory.log_records()
    client = directory.client
    for kind in "fit", "summary":
        run_id = directory.find_runs(kind)[0].info.run_id
        client.set_tag(run_id, "mlflow.note.content", f"{kind} note")
        client.set_tag(run_id, "reviewed", "yes")
        client.log_metric(run_id, "own_metric", 7)
        client.log_text(run_id, "attached", "notes/attachment.txt")
        client.update_run(run_id, name=f"~renamed {kind}")

    directory.write_record(mse=0.3, has_figures=True, curves={})
    directory.write_record(mse=0.5, resampling=1)
    directory.log_records()
    directory.write_record(mse="diverged")  # changes the immutable param `status`
    directory.log_records()

    assert directory.list_run_names("fit") == ["0.5 hnn · pendulum #1", "~renamed fit"]
    assert directory.list_run_names("summary") == ["~renamed summary"]
    fit, summary = directory.find_runs("fit")[1], directory.find_runs("summary")[0]
    assert (fit.data.params["status"], "mse" in fit.data.metrics) == ("diverged", False)
    assert (summary.data.metrics["fits"], summary.data.metrics["mse_mean"]) == (2, 0.5)
    for kind, run in ("fit", fit), ("summary", summary):
        assert (run.data.tags["mlflow.note.content"], run.data.tags["reviewed"]) == (f"{kind} note", "yes")
        assert run.data.metrics["own_metric"] == 7
        assert [artifact.path for artifact in client.list_artifacts(run.info.run_id)] == ["notes"]
        path = client.download_artifacts(run.info.run_id, "notes/attachment.txt", str(directory.path))
        assert Path(path).read_text() == "attached"


def test_deleted_run_stays_deleted_until_restored(tracked_directory):
    directory = tracked_directory
    directory.write_record()
    directory.log_records()
    run_ids = [directory.find_runs(kind)[0].info.run_id for kind in ("fit", "summary")]
    for run_id in run_ids:
        directory.client.delete_run(run_id)
    key = directory.write_record(mse=0.2)
    directory.log_records([key])
    assert directory.find_runs("fit") == directory.find_runs("summary") == []

    directory.client.restore_run(run_ids[0])
    directory.log_records()
    assert [run.data.metrics["mse"] for run in directory.find_runs("fit")] == [0.2]


def test_run_of_deleted_record_returns_with_its_note(local_directory):
    key = local_directory.write_record()
    local_directory.log_records()
    local_directory.client.set_tag(local_directory.find_runs("fit")[0].info.run_id, "mlflow.note.content", "note")
    get_record_path(local_directory.path, key).unlink()
    local_directory.log_records()
    assert local_directory.find_runs("fit") == local_directory.find_runs("summary") == []
    local_directory.write_record()
    local_directory.log_records()
    assert [run.data.tags["mlflow.note.content"] for run in local_directory.find_runs("fit")] == ["note"]


def test_partial_copy_of_directory_removes_no_run_from_server(remote_directory, tmp_path):
    key = remote_directory.write_record()
    remote_directory.write_record(noise=0.2)
    remote_directory.log_records()
    shutil.copytree(remote_directory.path, tmp_path / "copy", ignore=shutil.ignore_patterns(f"{key}.npz"))
    TrackedDirectory(tmp_path / "copy", remote_directory.tracking_uri).log_records()
    assert (len(remote_directory.find_runs("fit")), len(remote_directory.find_runs("summary"))) == (2, 2)
    assert not (remote_directory.path / "mlflow.db").exists()


def test_interrupted_logging_resumes(tracked_directory):
    directory = tracked_directory
    for resampling in range(3):
        directory.write_record(resampling=resampling)
    directory.log_records(track_progress=lambda writes: islice(writes, 2))
    first_run, _ = directory.find_runs("fit")
    directory.client.update_run(first_run.info.run_id, status="RUNNING")  # as a killed process leaves it
    directory.log_records()
    assert [run.info.status for run in directory.find_runs("fit", "ALL")] == ["FINISHED"] * 3
    directory.log_records(track_progress=lambda writes: [pytest.fail("a current run was rewritten") for _ in writes])


def test_summary_waits_for_unfinished_cell(local_directory):
    row = Record.read(get_record_path(local_directory.path, local_directory.write_record())).row
    local_directory.write_record(noise=0.2)
    local_directory.log_records(cell_ids=[get_cell_id(row)], unfinished_cell_ids=[get_cell_id(row)])
    assert (len(local_directory.find_runs("fit")), local_directory.find_runs("summary")) == (1, [])


def test_deleted_experiment_is_restored_without_duplicates(local_directory):
    local_directory.write_record()
    (experiment_id,) = local_directory.log_records()
    local_directory.client.delete_experiment(experiment_id)
    local_directory.log_records()
    assert len(local_directory.find_runs("fit")) == len(local_directory.find_runs("summary")) == 1


def test_version_0_1_runs_are_adopted(tracked_directory):
    directory = tracked_directory
    keys = [directory.write_record(resampling=resampling) for resampling in range(3)]
    active_id, user_deleted_id = (log_version_0_1_run(directory, key) for key in keys[:2])
    for run_id in user_deleted_id, log_version_0_1_run(directory, keys[2], revision_id="stale"):
        directory.client.delete_run(run_id)
    directory.log_records()
    assert directory.list_run_names("fit") == ["0.1 hnn · pendulum #0", "0.1 hnn · pendulum #2"]
    adopted = directory.find_runs("fit")[0]
    assert adopted.info.run_id == active_id
    assert adopted.data.params["freq"] == ("10.0" if directory.tracking_uri else "10")


def test_environment_selects_experiment_and_parent_run(tracked_directory, monkeypatch):
    directory, name = tracked_directory, f"paper {uuid.uuid4()}"
    requested_key = directory.write_record()
    directory.write_record("node")
    (default_id,) = directory.log_records()

    def count_runs(experiment_id):
        return sum(run.info.experiment_id == experiment_id for run in directory.find_runs("fit"))

    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", name)
        directory.log_records([requested_key])
    experiment_id = directory.client.get_experiment_by_name(name).experiment_id
    assert (count_runs(default_id), count_runs(experiment_id)) == (2, 1)

    parent_id = directory.client.create_run(experiment_id).info.run_id
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_RUN_ID", parent_id)
        directory.log_records([requested_key, directory.write_record(resampling=1)])
        log_run(directory.path, directory.tracking_uri, "fit", "swing", {}, {})
    children = directory.client.search_runs([experiment_id], f"tags.mlflow.parentRunId = '{parent_id}'")
    assert sorted(run.data.tags.get("kind", "") for run in children) == ["", "fit", "fit", "summary"]
    assert directory.client.get_run(parent_id).info.status == "RUNNING"

    directory.log_records([requested_key])
    assert (count_runs(default_id), count_runs(experiment_id)) == (2, 2)


@pytest.mark.parametrize("variable", ["MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"])
def test_unknown_id_in_environment_is_named(tracked_directory, monkeypatch, variable):
    monkeypatch.setenv(variable, "987654")
    with pytest.raises(TrackingError, match=f"{variable}=987654"):
        tracked_directory.log_records()


def test_view_that_user_saved_is_kept(local_directory):
    local_directory.write_record()
    (experiment_id,) = local_directory.log_records()
    user_view = '{"name":"Means","createdAt":1,"state":"{}"}'
    local_directory.client.set_experiment_tag(experiment_id, "mlflow.sharedViewState.Means", user_view)
    local_directory.write_record(width=16)
    local_directory.log_records()
    tags = local_directory.client.get_experiment(experiment_id).tags
    assert tags["mlflow.sharedViewState.Means"] == user_view
    assert "params.`model.width`" in tags["mlflow.sharedViewState.Fits"]


def test_workers_build_the_same_runs_as_one_process(local_directory, tmp_path):
    for seed in range(8):
        local_directory.write_record(mse=1.0 + seed, seed=seed, has_figures=seed == 5)
    parallel = TrackedDirectory(shutil.copytree(local_directory.path, tmp_path / "parallel"))
    local_directory.log_records()
    parallel.log_records(core_count=2)
    for kind in "fit", "summary":
        for expected, run in zip(local_directory.find_runs(kind), parallel.find_runs(kind), strict=True):
            assert (run.data.params, run.data.metrics) == (expected.data.params, expected.data.metrics)
    figure_counts = [len(parallel.client.list_artifacts(run.info.run_id)) for run in parallel.find_runs("summary")]
    assert figure_counts == [0, 0, 0, 0, 0, 1, 0, 0]
