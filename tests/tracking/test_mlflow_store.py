"""Creating, moving, migrating and writing to MLflow stores."""

import shlex
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from fixtures.mlflow_stores import TrackedDirectory
lazy from alembic import command as alembic_command
lazy from mlflow.db import upgrade as upgrade_command
lazy from mlflow.store.db import utils as database_utils

from ssgp_bench.tracking.backends.interface import TrackingError
from ssgp_bench.tracking.mlflow_store import get_local_uri, log_run


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def downgrade_schema(directory):
    """Revert MLflow's latest migration, and return the resulting revision."""
    alembic_command.downgrade(database_utils._get_alembic_config(get_local_uri(directory.path)), "-1")
    return execute_sql(directory.path / "mlflow.db", "SELECT version_num FROM alembic_version")


def test_direct_inserts_equal_those_of_mlflows_client(local_directory, tmp_path):
    local_directory.write_record(has_figures=True)
    local_directory.write_record(resampling=1, curves={"learning_curve": np.arange(1.0, 10).reshape(3, 3)})
    local_directory.log_records()
    other = TrackedDirectory(tmp_path / "other")
    other.log_records()
    TrackedDirectory(local_directory.path, get_local_uri(other.path)).log_records()

    def read_rows(directory, table):
        with closing(sqlite3.connect(directory.path / "mlflow.db")) as connection:
            cursor = connection.execute(
                f"SELECT r.name AS run_name, {table}.* FROM runs AS r JOIN {table} USING (run_uuid)"
            )
            varying = {"run_uuid", "artifact_uri", "start_time", "end_time", "timestamp"}
            columns = [column for column, *_ in cursor.description]
            return {tuple(item for item in zip(columns, row, strict=True) if item[0] not in varying) for row in cursor}

    for table in "runs", "params", "tags", "metrics", "latest_metrics":
        assert read_rows(local_directory, table) == read_rows(other, table) != set()


def test_single_run_is_logged_without_importing_mlflow(local_directory, tmp_path):
    local_directory.log_records()  # caches the empty store
    script = (
        "import sys, pathlib; from ssgp_bench.tracking.mlflow_store import log_run; "
        "log_run(pathlib.Path(sys.argv[1]), None, 'fit', 'swing', {}, {}); "
        "assert not {'mlflow', 'sqlalchemy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert execute_sql(tmp_path / "mlflow.db", "SELECT name FROM runs") == [("swing",)]


def test_single_run_is_sanitised_and_survives_a_sweep(tracked_directory, tmp_path):
    directory, attachment = tracked_directory, tmp_path / "model.txt"
    attachment.touch()
    metrics = {"error (q)": 1.5, "absent": None, "infinite": np.inf}
    log_run(directory.path, directory.tracking_uri, "ssgp-bench", "single", {"data": "it's.csv"}, metrics, [attachment])
    directory.write_record()
    (run,) = directory.client.search_runs(directory.log_records(), "attributes.run_name = 'single'")
    assert (run.data.params, run.data.metrics) == ({"data": "it's.csv"}, {"error _q_": 1.5})
    assert [artifact.path for artifact in directory.client.list_artifacts(run.info.run_id)] == ["model.txt"]


def test_creating_store_deletes_no_file_of_user(local_directory):
    names = ["mlflow.db-backup", "mlflow.db-journal", "mlflow.db.old", ".mlflow.db.notes"]
    for name in names:
        (local_directory.path / name).write_text(name)
    local_directory.log_records()
    paths = set(local_directory.path.glob("*mlflow.db?*"))
    assert sorted(path.read_text() for path in paths) == sorted(names)
    assert (local_directory.path / "mlflow.db-backup") in paths


def test_move_relocates_only_own_artifacts(local_directory, tmp_path):
    local_directory.write_record(has_figures=True)
    local_directory.log_records()
    location = (tmp_path / "elsewhere" / "artifacts").as_uri()
    experiment_id = local_directory.client.create_experiment("user's own", location)
    user_run = local_directory.client.create_run(experiment_id)

    moved = TrackedDirectory(local_directory.path.rename(tmp_path / "moved"))
    moved.log_records()
    artifacts = moved.client.list_artifacts(moved.find_runs("summary")[0].info.run_id)
    assert [artifact.path for artifact in artifacts] == ["phase_portrait.png"]
    assert moved.client.get_experiment(experiment_id).artifact_location == location
    assert moved.client.get_run(user_run.info.run_id).info.artifact_uri == user_run.info.artifact_uri


def test_own_store_is_backed_up_and_migrated(local_directory, capsys):
    local_directory.write_record()
    local_directory.log_records()
    old_revision = downgrade_schema(local_directory)
    local_directory.write_record(resampling=1)
    local_directory.log_records()
    (backup,) = local_directory.path.glob("mlflow.db-backup-*")
    assert str(backup) in capsys.readouterr().err
    assert execute_sql(backup, "SELECT version_num FROM alembic_version") == old_revision
    assert execute_sql(backup, "SELECT count(*) FROM runs") == [(2,)]
    assert len(local_directory.find_runs("fit")) == 2


def test_other_outdated_store_is_unchanged_and_its_command_works(local_directory, tmp_path):
    local_directory.log_records()
    downgrade_schema(local_directory)
    content = (local_directory.path / "mlflow.db").read_bytes()
    directory = TrackedDirectory(tmp_path / "sweep", get_local_uri(local_directory.path))
    directory.write_record()
    with pytest.raises(TrackingError, match="mlflow db upgrade") as error:
        directory.log_records()
    assert (local_directory.path / "mlflow.db").read_bytes() == content
    upgrade_command.main(shlex.split(str(error.value).split("`")[1])[3:], standalone_mode=False)
    directory.log_records()
    assert len(directory.find_runs("fit")) == 1


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE alembic_version SET version_num = 'future'", "pip install --upgrade mlflow"),
        ("DROP TABLE alembic_version", "not an MLflow store"),
    ],
)
def test_unknown_schema_is_refused_unchanged(local_directory, statement, message):
    local_directory.log_records()
    path = local_directory.path / "mlflow.db"
    execute_sql(path, statement)
    content = path.read_bytes()
    with pytest.raises(TrackingError, match=message):
        local_directory.log_records()
    assert path.read_bytes() == content


def test_damaged_store_is_reported(local_directory):
    (local_directory.path / "mlflow.db").write_bytes(b"corrupt" * 1000)
    with pytest.raises(TrackingError, match="delete it, and it is rebuilt"):
        local_directory.log_records()


def test_unreachable_server_warns_without_password(local_directory, capsys):
    with socket.socket() as reserved:  # bound by this test, and not listening
        reserved.bind(("127.0.0.1", 0))
        log_run(local_directory.path, f"http://me:secret@127.0.0.1:{reserved.getsockname()[1]}", "fit", "swing", {}, {})
    warning = capsys.readouterr().err
    assert "the server does not answer" in warning
    assert "secret" not in warning
