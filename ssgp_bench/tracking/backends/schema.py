"""Creation and migration of MLflow's database schema. MLflow itself does both; this module makes them atomic."""

import shlex
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path
lazy from alembic.script import ScriptDirectory
lazy from mlflow.db import upgrade as upgrade_command
lazy from mlflow.store.db import utils as database_utils
lazy from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
lazy from sqlalchemy import URL

from ssgp_bench.storage.serialization import atomic_write
from ssgp_bench.tracking.backends.interface import TrackingError

BUSY_TIMEOUT_SECONDS = 60  # a dashboard's query holds a read lock for at most a few seconds
_SQLITE_SIDECAR_SUFFIXES = ("-journal", "-wal", "-shm")


def format_sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def connect_store(path: Path, artifact_root: Path) -> sqlite3.Connection:
    """Open the store at `path` with the installed MLflow's schema, after creating or migrating it if necessary."""
    with closing(_load_template()) as template:
        if not path.exists() or not path.stat().st_size:
            _create_store(path, template, artifact_root)
        expected_revision = _read_revision(template)
    connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)
    try:
        if (revision := _read_revision(connection)) != expected_revision:
            _migrate_store(connection, path, revision)
    except BaseException:
        connection.close()
        raise
    return connection


def check_schema(uri: str) -> None:
    """Raise `TrackingError` with the migration command if the database at `uri` has an outdated schema.

    MLflow would migrate it in place, with no backup, if a table is missing. Others may use it with an older MLflow.
    """
    engine = database_utils.create_sqlalchemy_engine_with_retry(uri)
    try:
        revision = database_utils._get_schema_version(engine)
    finally:
        engine.dispose()
    if revision not in (None, database_utils._get_latest_schema_revision()):
        _check_revision_is_known(revision)
        raise TrackingError(
            f"its schema is older than MLflow {version('mlflow')}; "
            f"back it up, then run `mlflow db upgrade {shlex.quote(uri)}`"
        )


def _load_template() -> sqlite3.Connection:
    """An empty store in memory. It is cached for each MLflow version, since MLflow takes seconds to create one."""
    path = user_cache_path("ssgp-bench", appauthor=False) / f"mlflow-{version('mlflow')}.db"
    template = sqlite3.connect(":memory:")
    with suppress(OSError, sqlite3.Error, MemoryError):  # `deserialize` raises MemoryError on an empty file
        template.deserialize(path.read_bytes())
        if _read_revision(template):
            return template
    with tempfile.TemporaryDirectory() as directory:
        new_path = Path(directory, "mlflow.db")
        SqlAlchemyStore(format_sqlite_uri(new_path), Path(directory).as_uri()).engine.dispose()
        content = new_path.read_bytes()
    with suppress(OSError), atomic_write(path) as file:
        file.write(content)
    template.deserialize(content)
    return template


def _create_store(path: Path, template: sqlite3.Connection, artifact_root: Path) -> None:
    for partial_path in path.parent.glob(f".{path.name}.????????.partial*"):  # left by a killed `atomic_write`
        partial_path.unlink()
    # SQLite would apply the journal of a deleted database to the new one.
    for suffix in _SQLITE_SIDECAR_SUFFIXES:
        with suppress(FileNotFoundError):
            path.with_name(path.name + suffix).rename(path.with_name(f"{path.name}{suffix}-{time.time_ns()}"))
    with template:
        template.execute("UPDATE experiments SET artifact_location = ?", [(artifact_root / "0").as_uri()])
    with atomic_write(path) as file:
        file.write(template.serialize())


def _read_revision(connection: sqlite3.Connection) -> str | None:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
        return None
    return connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0]


def _check_revision_is_known(revision: str | None) -> None:
    if revision is None:
        raise TrackingError("it is not an MLflow store; rename it, or set another output_dir")
    scripts = ScriptDirectory.from_config(database_utils._get_alembic_config(""))
    if revision not in {script.revision for script in scripts.walk_revisions()}:
        raise TrackingError(
            f"its schema {revision} is newer than MLflow {version('mlflow')}; run `pip install --upgrade mlflow`"
        )


def _migrate_store(connection: sqlite3.Connection, path: Path, revision: str | None) -> None:
    """Migrate a copy, because MLflow's migrations are not transactional, then back up and overwrite the store."""
    _check_revision_is_known(revision)
    backup_path = path.with_name(f"{path.name}-backup-{time.strftime('%Y%m%d-%H%M%S')}-{revision}")
    with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=path.parent, ignore_cleanup_errors=True) as directory:
        copy_path = Path(directory, path.name)
        with closing(sqlite3.connect(copy_path)) as copy:
            connection.backup(copy)
            upgrade_command.callback(format_sqlite_uri(copy_path))
            with closing(sqlite3.connect(backup_path)) as backup:
                connection.backup(backup)
            copy.backup(connection)
    print(f"Migrated {path} to MLflow {version('mlflow')}. Backup: {backup_path}", file=sys.stderr)
