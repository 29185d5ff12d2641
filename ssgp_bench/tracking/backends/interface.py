"""The runs that are logged, and the operations that a tracking backend provides."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

# Tag keys are stored in users' databases and must not change.
DIRECTORY_TAG = "folder"  # the ID of the output directory that logged the run
FIGURES_TAG = "figures"  # the generated artifacts, one file name per line; all others are the user's attachments
SUPERSEDED_TAG = "superseded"  # distinguishes a run that this package deleted from one that the user deleted
NAME_TAG = "mlflow.runName"
PARENT_TAG = "mlflow.parentRunId"
NEW_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # the UI's default is its GenAI view

MAX_VALUE_LENGTH = 6000  # MLflow's limit for a param; that for a tag is higher

type Series = Mapping[str, Sequence[tuple[int, float]]]  # (step, value) points by metric name


class TrackingError(Exception):
    """MLflow could not be updated. No result depends on it."""


@dataclass
class Run:
    """The content of a finished run.

    A metric or tag whose value is None is removed when the run is rewritten. Keys that are not listed at all belong to
    the user and are preserved.
    """

    name: str
    params: Mapping[str, Any]
    metrics: Mapping[str, Any]
    tags: Mapping[str, str | None] = field(default_factory=dict)
    series: Series = field(default_factory=dict)
    artifacts: Sequence[Path] = ()
    failed: bool = False
    start_time: float = field(default_factory=time.time)  # Unix time in seconds
    end_time: float = field(default_factory=time.time)

    @property
    def status(self) -> str:
        return "FAILED" if self.failed else "FINISHED"

    def format_params(self) -> dict[str, str]:
        """The params as typed on the command line, since MLflow's filters compare text: `10`, not `10.0`."""
        return {
            _sanitise_key(key): (str(value).removesuffix(".0") if isinstance(value, float) else _truncate(value))
            for key, value in self.params.items()
            if value is not None
        }

    def format_tags(self) -> dict[str, str]:
        """The tags that have a value, including the run name."""
        tags = {**self.tags, NAME_TAG: self.name}
        return {key: _truncate(value) for key, value in tags.items() if value is not None}

    def collect_points(self) -> dict[str, list[tuple[int, float]]]:
        """The finite (step, value) points of each metric, in step order. MLflow would store ±inf as ±1.8e308."""
        series = {name: [(0, value)] for name, value in self.metrics.items()} | dict(self.series)
        return {
            _sanitise_key(name): sorted(
                {
                    int(step): float(value) for step, value in points if value is not None and math.isfinite(value)
                }.items()
            )
            for name, points in series.items()
        }


@dataclass
class StoredRun:
    """A run that exists in a store."""

    id: str
    experiment_id: str
    status: str
    deleted: bool
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        """False if the process that logged the run was killed meanwhile."""
        return self.status in ("FINISHED", "FAILED")

    def list_obsolete_figures(self, replacement: Run) -> set[str]:
        """The names of this run's generated artifacts that `replacement` does not have."""
        return set(self.tags.get(FIGURES_TAG, "").splitlines()) - {path.name for path in replacement.artifacts}


class Backend(Protocol):
    """One output directory's runs in an MLflow store. A shared store also holds the runs of other directories."""

    is_local: bool  # true for the directory's own store, in which params and deleted runs can also be modified

    def ensure_experiment(self, name: str) -> str:
        """Return the ID of the experiment `name`. Create it, or restore it if deleted, since it blocks its name."""

    def get_experiment_name(self, experiment_id: str) -> str | None:
        """Return None if there is no such experiment."""

    def get_experiment_tags(self, experiment_id: str) -> dict[str, str]: ...

    def set_experiment_tag(self, experiment_id: str, key: str, value: str) -> None: ...

    def get_run_experiment_id(self, run_id: str) -> str | None:
        """Return the experiment of any run in the store, or None if there is no such run."""

    def close_open_runs(self) -> None:
        """Mark the directory's RUNNING runs as KILLED. Under the directory's lock, only a killed process leaves any."""

    def find_runs(self, cell_id: str | None = None) -> list[StoredRun]:
        """Return the directory's runs in all experiments, deleted runs included, oldest first.

        In a deleted experiment no run has `SUPERSEDED_TAG`, because the user deleted them all.
        """

    def write_run(self, experiment_id: str, run: Run, previous: StoredRun | None = None) -> str:
        """Log `run` and return its ID. It replaces `previous`, and keeps what the user added to that."""

    def set_tags(self, run: StoredRun, tags: Mapping[str, str]) -> None: ...

    def supersede_run(self, run: StoredRun) -> None:
        """Soft-delete `run` and set `SUPERSEDED_TAG`. Its artifacts stay on disk."""

    def commit(self) -> None:
        """Make the preceding changes durable and visible to other processes."""

    def close(self) -> None:
        """Release the store, discarding any uncommitted changes."""


def convert_to_milliseconds(seconds: float) -> int:
    return int(1000 * seconds)


def _sanitise_key(key: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", key)


def _truncate(value: Any) -> str:
    return str(value)[:MAX_VALUE_LENGTH]
