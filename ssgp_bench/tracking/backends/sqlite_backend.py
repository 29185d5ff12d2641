"""The output directory's own store, accessed with `sqlite3`.

Importing MLflow takes longer than a small fit, and its client is many times slower per run than these inserts.
The client also cannot rewrite a run in place or relocate artifacts. The tests compare the rows that both produce.
"""

import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssgp_bench.tracking.backends.interface import (
    DIRECTORY_TAG,
    NAME_TAG,
    NEW_EXPERIMENT_TAGS,
    SUPERSEDED_TAG,
    Run,
    StoredRun,
    convert_to_milliseconds,
)
from ssgp_bench.tracking.backends.schema import connect_store

_CACHE_KIB = 65_536  # holds the indexes of a large sweep, whose random run IDs scatter the inserts
_TAGGED_RUN_IDS = "SELECT run_uuid FROM tags WHERE key = ? AND value = ?"


class SqliteBackend:
    """The `Backend` for `store_path`. A run's artifacts are in `<artifact_root>/<run ID>/artifacts`."""

    is_local = True

    def __init__(self, store_path: Path, artifact_root: Path, directory_id: str) -> None:
        self._connection = connect_store(store_path, artifact_root)
        self._execute = self._connection.execute
        self._artifact_root = artifact_root
        self._directory_tag = (DIRECTORY_TAG, directory_id)
        self._first_copies: dict[Path, Path] = {}  # by source path
        self._execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self._relocate_artifacts()

    def ensure_experiment(self, name: str) -> str:
        now = convert_to_milliseconds(time.time())
        query = "SELECT experiment_id, lifecycle_stage FROM experiments WHERE name = ? AND workspace = 'default'"
        experiment_id, lifecycle_stage = self._execute(query, [name]).fetchone() or (None, None)
        if experiment_id is None:
            experiment_id = self._execute(
                "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time, last_update_time) "
                "VALUES (?, ?, 'active', ?, ?)",
                [name, self._artifact_root.as_uri(), now, now],
            ).lastrowid
            for key, value in NEW_EXPERIMENT_TAGS.items():
                self.set_experiment_tag(str(experiment_id), key, value)
        elif lifecycle_stage == "deleted":
            for table, column, timestamp in ("experiments", "last_update_time", now), ("runs", "deleted_time", None):
                statement = f"UPDATE {table} SET lifecycle_stage = 'active', {column} = ? WHERE experiment_id = ?"
                self._execute(statement, [timestamp, experiment_id])
        return str(experiment_id)

    def get_experiment_name(self, experiment_id: str) -> str | None:
        return self._select_value("SELECT name FROM experiments WHERE experiment_id = ?", experiment_id)

    def get_experiment_tags(self, experiment_id: str) -> dict[str, str]:
        return dict(self._execute("SELECT key, value FROM experiment_tags WHERE experiment_id = ?", [experiment_id]))

    def set_experiment_tag(self, experiment_id: str, key: str, value: str) -> None:
        statement = "REPLACE INTO experiment_tags (experiment_id, key, value) VALUES (?, ?, ?)"
        self._execute(statement, [experiment_id, key, value])

    def get_run_experiment_id(self, run_id: str) -> str | None:
        return self._select_value("SELECT CAST(experiment_id AS TEXT) FROM runs WHERE run_uuid = ?", run_id)

    def close_open_runs(self) -> None:
        statement = f"UPDATE runs SET status = 'KILLED' WHERE status = 'RUNNING' AND run_uuid IN ({_TAGGED_RUN_IDS})"
        self._execute(statement, self._directory_tag)

    def find_runs(self, cell_id: str | None = None) -> list[StoredRun]:
        condition, arguments = f"run_uuid IN ({_TAGGED_RUN_IDS})", [*self._directory_tag]
        if cell_id is not None:
            condition, arguments = f"{condition} AND {condition}", [*arguments, "cell", cell_id]
        query = f"SELECT run_uuid, experiment_id, status, lifecycle_stage FROM runs WHERE {condition} ORDER BY rowid"
        runs = {
            run_id: StoredRun(run_id, str(experiment_id), status, lifecycle_stage == "deleted")
            for run_id, experiment_id, status, lifecycle_stage in self._execute(query, arguments)
        }
        for table in "tags", "params":
            query = f"SELECT run_uuid, key, value FROM {table} WHERE {condition}"
            for run_id, key, value in self._execute(query, arguments):
                getattr(runs[run_id], table)[key] = value
        query = "SELECT experiment_id FROM experiments WHERE lifecycle_stage = 'deleted'"
        deleted_experiment_ids = {str(experiment_id) for (experiment_id,) in self._execute(query)}
        for run in runs.values():
            if run.experiment_id in deleted_experiment_ids:
                run.tags.pop(SUPERSEDED_TAG, None)
        return list(runs.values())

    def write_run(self, experiment_id: str, run: Run, previous: StoredRun | None = None) -> str:
        run_id = previous.id if previous else uuid.uuid4().hex
        artifact_directory = self._artifact_root / run_id / "artifacts"
        end_time, points = convert_to_milliseconds(run.end_time), run.collect_points()
        if previous:
            for table, keys in ("metrics", points), ("latest_metrics", points), ("tags", [*run.tags, SUPERSEDED_TAG]):
                statement = f"DELETE FROM {table} WHERE run_uuid = ? AND key = ?"
                self._connection.executemany(statement, [(run_id, key) for key in keys])
            for name in previous.list_obsolete_figures(run):
                (artifact_directory / Path(name).name).unlink(missing_ok=True)
        self._execute(
            "INSERT INTO runs (run_uuid, experiment_id, artifact_uri, name, status, start_time, end_time, "
            "lifecycle_stage, source_type, source_name, source_version, entry_point_name, user_id) "
            "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 'active', 'UNKNOWN', '', '', '', 'unknown') "
            "ON CONFLICT (run_uuid) DO UPDATE SET name = ?4, status = ?5, start_time = ?6, end_time = ?7, "
            "lifecycle_stage = 'active', deleted_time = NULL",
            (
                *(run_id, experiment_id, artifact_directory.as_uri(), run.name, run.status),
                *(convert_to_milliseconds(run.start_time), end_time),
            ),
        )
        self._replace_values("params", run_id, run.format_params())
        self._replace_values("tags", run_id, run.format_tags() | dict([self._directory_tag]))
        for table, selection in ("metrics", slice(None)), ("latest_metrics", slice(-1, None)):
            self._connection.executemany(
                f"INSERT INTO {table} (run_uuid, key, timestamp, step, value, is_nan) VALUES (?, ?, ?, ?, ?, 0)",
                [(run_id, key, end_time, *point) for key, series in points.items() for point in series[selection]],
            )
        for path in run.artifacts:
            self._store_artifact(path, artifact_directory / path.name)
        return run_id

    def set_tags(self, run: StoredRun, tags: Mapping[str, str]) -> None:
        self._replace_values("tags", run.id, tags)
        if NAME_TAG in tags:
            self._execute("UPDATE runs SET name = ? WHERE run_uuid = ?", [tags[NAME_TAG], run.id])

    def supersede_run(self, run: StoredRun) -> None:
        self.set_tags(run, {SUPERSEDED_TAG: "true"})
        statement = "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = ? WHERE run_uuid = ?"
        self._execute(statement, [convert_to_milliseconds(time.time()), run.id])

    def commit(self) -> None:
        self._connection.commit()

    def close(self) -> None:
        self._connection.close()

    def _select_value(self, query: str, argument: str) -> Any:
        row = self._execute(query, [argument]).fetchone()
        return row and row[0]

    def _replace_values(self, table: str, run_id: str, values: Mapping[str, str]) -> None:
        statement = f"REPLACE INTO {table} (run_uuid, key, value) VALUES (?, ?, ?)"
        self._connection.executemany(statement, [(run_id, *item) for item in values.items()])

    def _store_artifact(self, source: Path, destination: Path) -> None:
        """Copy `source`. Further copies are hard links, since all of a cell's summaries have the same figures."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)  # writing through a hard link would change the other runs' file
        try:
            destination.hardlink_to(self._first_copies[source])
        except KeyError, OSError:  # OSError: a file system without hard links
            self._first_copies[source] = Path(shutil.copyfile(source, destination))

    def _relocate_artifacts(self) -> None:
        """Update MLflow's absolute artifact paths if the output directory has moved.

        The former locations are read from this directory's own runs, so that other experiments are left unchanged.
        """
        new_root = self._artifact_root.as_uri()
        query = (
            "SELECT DISTINCT replace(artifact_uri, '/' || run_uuid || '/artifacts', '') FROM runs "
            f"WHERE run_uuid IN ({_TAGGED_RUN_IDS})"
        )
        for (old_root,) in self._execute(query, self._directory_tag).fetchall():
            if old_root != new_root and old_root.startswith("file:") and old_root.endswith("/artifacts"):
                for table, column in ("runs", "artifact_uri"), ("experiments", "artifact_location"):
                    self._execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": old_root, "new": new_root},
                    )
