"""Opening the MLflow experiment of an output directory, and logging a single run."""

import logging
import os
import re
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from ssgp_bench.benchmark.store import provenance
from ssgp_bench.storage.serialization import atomic_write
from ssgp_bench.tracking.backends.interface import PARENT_TAG, Backend, Run, TrackingError
from ssgp_bench.tracking.backends.schema import format_sqlite_uri
from ssgp_bench.tracking.backends.sqlite_backend import SqliteBackend
lazy from ssgp_bench.tracking.backends.client_backend import ClientBackend

STORE_NAME = "mlflow.db"
ARTIFACT_DIRECTORY_NAME = "artifacts"

# MLflow reads these on import. Values that the user has set take precedence.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # the defaults retry an unreachable server for minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


@dataclass(frozen=True)
class Experiment:
    """The destination of a command's runs."""

    backend: Backend
    id: str
    parent_run_id: str | None
    is_explicit: bool  # selected by an environment variable


def resolve_server_uri(tracking_uri: str | None) -> str | None:
    """Return `tracking_uri`, else `MLFLOW_TRACKING_URI`, else None for the output directory's own store."""
    return tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or None


def get_local_uri(output_dir: Path) -> str:
    """Return the URI of the output directory's own store."""
    return format_sqlite_uri(output_dir / STORE_NAME)


def redact_password(text: str) -> str:
    """Remove the credentials from each URI in `text`."""
    return re.sub(r"://[^/\s]*@", "://", text)


def build_provenance_tags(versions: Mapping[str, str], commit: str) -> dict[str, str | None]:
    """Return the tags for package `versions` and for the git `commit`, which is empty if unknown."""
    commit_tags = {"mlflow.source.git.commit": commit.removesuffix("-dirty") or None, "git_commit": commit or None}
    return {f"version.{name}": version for name, version in versions.items()} | commit_tags


def set_mlflow_environment() -> None:
    """Add the missing variables of `ENVIRONMENT`. Call this on the main thread before another thread uses MLflow.

    A vforked child shares the parent's environment, and its exec fails if another thread adds a variable meanwhile.
    """
    for variable, value in ENVIRONMENT.items():
        os.environ.setdefault(variable, value)


@contextmanager
def open_experiment(output_dir: Path, tracking_uri: str | None, default_name: str) -> Iterator[Experiment]:
    """Open the experiment that MLflow's environment variables select, or else `default_name`.

    The output directory's tracking lock is held throughout. Any failure is raised as `TrackingError`.
    """
    set_mlflow_environment()
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    output_dir, server_uri = output_dir.resolve(), resolve_server_uri(tracking_uri)
    try:
        with FileLock(output_dir / ".locks" / "mlflow"), closing(_open_backend(output_dir, server_uri)) as backend:
            experiment = _select_experiment(backend, default_name)
            backend.close_open_runs()
            backend.commit()
            yield experiment
            backend.commit()
    except Exception as error:  # from MLflow, SQLAlchemy, SQLite, requests or the file system
        reason = str(error).strip().partition("\n")[0] or repr(error)
        if re.search("Max retries exceeded|timeout exception", reason):
            reason = "the server does not answer"
        elif not server_uri and re.search("malformed|not a database", reason):
            reason = "the file is damaged; delete it, and it is rebuilt from the records"
        location = server_uri or output_dir / STORE_NAME
        raise TrackingError(redact_password(f"MLflow at {location} was not updated: {reason}")) from error


def log_run(
    output_dir: Path,
    tracking_uri: str | None,
    experiment_name: str,
    run_name: str,
    params: Mapping[str, Any],
    metrics: Mapping[str, Any],
    artifacts: Sequence[Path] = (),
) -> None:
    """Log one finished run, with the files `artifacts`. A tracking failure prints a warning and does not raise."""
    tags = build_provenance_tags(provenance.get_versions(), provenance.get_commit())
    try:
        with open_experiment(output_dir, tracking_uri, experiment_name) as experiment:
            tags[PARENT_TAG] = experiment.parent_run_id
            experiment.backend.write_run(experiment.id, Run(run_name, params, metrics, tags, artifacts=artifacts))
    except TrackingError as error:
        print(f"warning: {error}", file=sys.stderr)


def _open_backend(output_dir: Path, server_uri: str | None) -> Backend:
    store_path, artifact_root = output_dir / STORE_NAME, output_dir / ARTIFACT_DIRECTORY_NAME
    if server_uri is None or Path(server_uri.removeprefix("sqlite:///")).resolve() == store_path.resolve():
        return SqliteBackend(store_path, artifact_root, _ensure_directory_id(output_dir))
    return ClientBackend(server_uri, artifact_root, _ensure_directory_id(output_dir))


def _select_experiment(backend: Backend, default_name: str) -> Experiment:
    """Apply `MLFLOW_EXPERIMENT_NAME`, `MLFLOW_EXPERIMENT_ID` and `MLFLOW_RUN_ID`, in that order of precedence."""
    name, experiment_id, parent_run_id = (
        os.environ.get(f"MLFLOW_{suffix}") or None for suffix in ("EXPERIMENT_NAME", "EXPERIMENT_ID", "RUN_ID")
    )
    if parent_run_id:
        if (parent_experiment_id := backend.get_run_experiment_id(parent_run_id)) is None:
            raise TrackingError(f"it has no run MLFLOW_RUN_ID={parent_run_id}")
        experiment_id = experiment_id or parent_experiment_id
    if experiment_id and not name and (name := backend.get_experiment_name(experiment_id)) is None:
        raise TrackingError(f"it has no experiment MLFLOW_EXPERIMENT_ID={experiment_id}")
    return Experiment(backend, backend.ensure_experiment(name or default_name), parent_run_id, name is not None)


def _ensure_directory_id(output_dir: Path) -> str:
    """Return the ID of the output directory. It is stored with the records, so that it survives a move."""
    path = output_dir / "records" / "folder-id"
    if not path.exists():
        with atomic_write(path) as file:
            file.write(uuid.uuid4().hex[:16].encode())
    return path.read_text().strip()
