"""Any store other than the output directory's own, accessed with MLflow's client."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.db.db_types import DATABASE_ENGINES

from ssgp_bench.tracking.backends.interface import (
    DIRECTORY_TAG,
    NEW_EXPERIMENT_TAGS,
    SUPERSEDED_TAG,
    Run,
    StoredRun,
    convert_to_milliseconds,
)
from ssgp_bench.tracking.backends.schema import check_schema

_LOGGED_BY_TAG = "logged_by"  # marks the experiments to search, since a shared server can have thousands
_LOGGED_BY = "ssgp-bench"


class ClientBackend:
    """The `Backend` for `uri`. With a database URI, new experiments keep their artifacts under `artifact_root`."""

    is_local = False

    def __init__(self, uri: str, artifact_root: Path, directory_id: str) -> None:
        is_database = uri.startswith(tuple(DATABASE_ENGINES))
        if is_database:
            check_schema(uri)
        self._client = MlflowClient(uri)
        self._artifact_location = artifact_root.as_uri() if is_database else None  # a server chooses its own
        self._directory_id = directory_id
        self._experiments = {
            experiment.experiment_id: experiment
            for filter_string in (f"tags.{_LOGGED_BY_TAG} = '{_LOGGED_BY}'", f"name = '{_LOGGED_BY}'")
            for experiment in _iterate_pages(
                partial(self._client.search_experiments, ViewType.ALL, filter_string=filter_string)
            )
        }

    def ensure_experiment(self, name: str) -> str:
        if self._client.get_experiment_by_name(name) is None:
            try:
                self._client.create_experiment(name, self._artifact_location, NEW_EXPERIMENT_TAGS)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # created concurrently from another directory
                    raise
        experiment = self._client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id
        if experiment.lifecycle_stage == "deleted":
            self._client.restore_experiment(experiment_id)
        if _LOGGED_BY_TAG not in experiment.tags:
            self.set_experiment_tag(experiment_id, _LOGGED_BY_TAG, _LOGGED_BY)
        self._experiments[experiment_id] = self._client.get_experiment(experiment_id)
        return experiment_id

    def get_experiment_name(self, experiment_id: str) -> str | None:
        experiment = _get_if_exists(self._client.get_experiment, experiment_id)
        return experiment and experiment.name

    def get_experiment_tags(self, experiment_id: str) -> dict[str, str]:
        return self._client.get_experiment(experiment_id).tags

    def set_experiment_tag(self, experiment_id: str, key: str, value: str) -> None:
        self._client.set_experiment_tag(experiment_id, key, value)

    def get_run_experiment_id(self, run_id: str) -> str | None:
        run = _get_if_exists(self._client.get_run, run_id)
        return run and run.info.experiment_id

    def close_open_runs(self) -> None:
        for run in self._search_runs(ViewType.ACTIVE_ONLY, "attributes.status = 'RUNNING'"):
            self._client.set_terminated(run.info.run_id, "KILLED")

    def find_runs(self, cell_id: str | None = None) -> list[StoredRun]:
        runs = []
        for run in self._search_runs(ViewType.ALL, *([f"tags.cell = '{cell_id}'"] if cell_id else [])):
            info, tags = run.info, run.data.tags
            if self._experiments[info.experiment_id].lifecycle_stage == "deleted":
                tags.pop(SUPERSEDED_TAG, None)
            deleted = info.lifecycle_stage == "deleted"
            runs.append(StoredRun(info.run_id, info.experiment_id, info.status, deleted, tags, run.data.params))
        return runs[::-1]

    def write_run(self, experiment_id: str, run: Run, previous: StoredRun | None = None) -> str:
        if previous and self._is_updatable(previous, run):
            self._update_run(previous, run)
            return previous.id
        tags = run.format_tags() | {DIRECTORY_TAG: self._directory_id}
        run_id = self._client.create_run(experiment_id, convert_to_milliseconds(run.start_time), tags).info.run_id
        if previous:
            self._copy_user_data(previous, run, run_id)
        self._log_content(run_id, run, run.collect_points(), run.end_time)
        self._client.set_terminated(run_id, run.status, convert_to_milliseconds(run.end_time))
        if previous and not previous.deleted:
            self.supersede_run(previous)
        return run_id

    def set_tags(self, run: StoredRun, tags: Mapping[str, str]) -> None:
        self._client.log_batch(run.id, tags=[RunTag(*item) for item in tags.items()])

    def supersede_run(self, run: StoredRun) -> None:
        self.set_tags(run, {SUPERSEDED_TAG: "true"})
        self._client.delete_run(run.id)

    def commit(self) -> None:
        """Each call of the client is its own transaction."""

    def close(self) -> None:
        """MLflow owns the connections."""

    def _search_runs(self, view_type: int, *conditions: str) -> list[Any]:
        """The directory's runs that satisfy `conditions`, newest first. IDs are hashes and need no escaping."""
        filter_string = " and ".join([f"tags.{DIRECTORY_TAG} = '{self._directory_id}'", *conditions])
        return list(_iterate_pages(partial(self._client.search_runs, [*self._experiments], filter_string, view_type)))

    @staticmethod
    def _is_updatable(previous: StoredRun, run: Run) -> bool:
        """The client can neither change a param nor remove a curve's points or an artifact."""
        return (
            not (previous.deleted or run.series or previous.list_obsolete_figures(run))
            and previous.params.items() <= (previous.params | run.format_params()).items()
        )

    def _update_run(self, previous: StoredRun, run: Run) -> None:
        """Update in place. MLflow shows the point with the latest timestamp, and NaN for a metric that is gone."""
        stored_metrics = self._client.get_run(previous.id).data.metrics
        points = {
            key: series or [(0, math.nan)]
            for key, series in run.collect_points().items()
            if series or key in stored_metrics
        }
        self._log_content(previous.id, run, points, time.time())
        self._client.set_terminated(previous.id, run.status, convert_to_milliseconds(run.end_time))
        tags = run.format_tags()
        for key in ({*run.tags, SUPERSEDED_TAG} & previous.tags.keys()) - tags.keys():
            self._client.delete_tag(previous.id, key)
        self.set_tags(previous, tags)  # last, since the tags declare the run up to date

    def _log_content(self, run_id: str, run: Run, points: Mapping[str, Any], timestamp: float) -> None:
        milliseconds = convert_to_milliseconds(timestamp)
        metrics = [Metric(key, value, milliseconds, step) for key, series in points.items() for step, value in series]
        self._client.log_batch(run_id, metrics, [Param(*item) for item in run.format_params().items()])
        for path in run.artifacts:
            self._client.log_artifact(run_id, str(path))

    def _copy_user_data(self, previous: StoredRun, run: Run, run_id: str) -> None:
        """Copy the note, tags, params, metrics and attachments of `previous` that `run` does not define."""
        metric_keys = self._client.get_run(previous.id).data.metrics.keys() - run.collect_points().keys()
        tag_keys = previous.tags.keys() - {*run.tags, *run.format_tags(), SUPERSEDED_TAG}
        self._client.log_batch(
            run_id,
            [
                Metric(key, point.value, point.timestamp, point.step)
                for key in metric_keys
                for point in self._client.get_metric_history(previous.id, key)
            ],
            [Param(key, previous.params[key]) for key in previous.params.keys() - run.format_params().keys()],
            [RunTag(key, previous.tags[key]) for key in tag_keys],
        )
        generated_names = previous.list_obsolete_figures(run) | {path.name for path in run.artifacts}
        if attachments := {artifact.path for artifact in self._client.list_artifacts(previous.id)} - generated_names:
            with tempfile.TemporaryDirectory() as directory:
                for path in attachments:
                    self._client.download_artifacts(previous.id, path, directory)
                self._client.log_artifacts(run_id, directory)


def _iterate_pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


def _get_if_exists(get_entity: Callable[[str], Any], entity_id: str) -> Any:
    try:
        return get_entity(entity_id)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        return None
