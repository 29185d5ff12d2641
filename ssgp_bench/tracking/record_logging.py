"""Synchronising MLflow with the records, while preserving what users add to runs, rename or delete."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

from ssgp_bench.benchmark.store.results import RecordIndex
from ssgp_bench.reporting.analysis.varying_keys import find_varying_keys
from ssgp_bench.tracking.backends.interface import NAME_TAG, PARENT_TAG, SUPERSEDED_TAG, Backend, Run, StoredRun
from ssgp_bench.tracking.cell_builder import build_runs
from ssgp_bench.tracking.expected_runs import (
    ExpectedRun,
    RunIdentity,
    get_run_identity,
    list_expected_runs,
)
from ssgp_bench.tracking.mlflow_store import Experiment, open_experiment
from ssgp_bench.tracking.saved_views import build_views, save_views
lazy from ssgp_bench.reporting.figures.style import get_colour

EXPERIMENT_NAME = "ssgp-bench"

# Tag keys are stored in users' databases and must not change.
KIND_TAG = "kind"
CELL_TAG = "cell"
REVISION_TAG = "stamp"
GENERATED_NAME_TAG = "generated_name"  # differs from the run's name if the user renamed it; absent in version 0.1
_COLOUR_TAG = "mlflow.runColor"
_VERSION_0_1_NAME = re.compile(r".+ (#\d+|summary) · .+")


@dataclass(frozen=True)
class RunWrite:
    """A run to create, or to rewrite if `previous` exists."""

    expected: ExpectedRun
    experiment_id: str
    previous: StoredRun | None
    tags: Mapping[str, str]  # its name and its parent


def update_tracking(
    index: RecordIndex,
    tracking_uri: str | None,
    requested_keys: Collection[str] = (),
    *,
    cell_ids: Collection[str] | None = None,
    unfinished_cell_ids: Collection[str] = (),
    track_progress: Callable[[Sequence[RunWrite]], Iterable[RunWrite]] = iter,
    core_count: int = 1,
) -> list[str]:
    """Make the output directory's runs agree with its records.

    Args:
        index: The records.
        tracking_uri: The store, as for `open_experiment`.
        requested_keys: The current command's fits. They go to the experiment and the parent run that MLflow's
            environment variables select, even if they are logged elsewhere. Other fits stay in their experiments.
        cell_ids: The only cells to update; all cells by default.
        unfinished_cell_ids: Cells with pending fits. Their summaries wait, since drawing the figures is slow.
        track_progress: Iterates over the writes, to display progress or to stop early.
        core_count: The number of cores for building the runs. It must be 1 off the main thread.

    Returns:
        The IDs of the experiments that hold the runs.

    Raises:
        TrackingError: For any failure. The next call resumes.
    """
    with open_experiment(index.output_dir, tracking_uri, EXPERIMENT_NAME) as experiment:
        backend = experiment.backend
        records = index.read()  # under the lock, so that they are no older than the runs
        varying_keys = list(find_varying_keys(records))
        expected_runs = list_expected_runs(records, varying_keys)
        selections = [None] if cell_ids is None else list(cell_ids)
        stored_runs = [run for cell_id in selections for run in backend.find_runs(cell_id) if CELL_TAG in run.tags]
        candidates = _group_stored_runs(stored_runs)

        writes: list[RunWrite] = []
        for expected in expected_runs:
            matches = candidates.pop((expected.cell_id, expected.identity), [])
            is_selected = cell_ids is None or expected.cell_id in cell_ids
            if is_selected and (expected.kind == "fit" or expected.cell_id not in unfinished_cell_ids):
                is_requested = any(record.row["key"] in requested_keys for record in expected.records)
                writes += _reconcile_runs(experiment, expected, matches, is_requested)
        for orphan in chain.from_iterable(candidates.values()):
            # On a shared server, a complete run without a record here may come from a copy of this directory.
            if not orphan.deleted and (backend.is_local or not orphan.is_complete):
                backend.supersede_run(orphan)

        located_runs: list[StoredRun | RunWrite] = [*(run for run in stored_runs if not run.deleted), *writes]
        parent_run_ids = {experiment.parent_run_id, *(run.tags.get(PARENT_TAG) for run in stored_runs)}
        views = build_views(records, varying_keys, sorted(filter(None, parent_run_ids)))
        experiment_ids = sorted({run.experiment_id for run in located_runs})
        for experiment_id in experiment_ids:
            save_views(backend, experiment_id, views)
        backend.commit()

        with closing(build_runs([write.expected for write in writes], index.output_dir, core_count)) as runs:
            for count, (write, run) in enumerate(zip(track_progress(writes), runs, strict=False), 1):
                _write_run(backend, write, run)
                if count == len(writes) or writes[count].expected.cell_id != write.expected.cell_id:
                    backend.commit()  # unlocks the store for a dashboard while the next cell is built
    return experiment_ids


def _group_stored_runs(runs: Iterable[StoredRun]) -> dict[tuple[str, RunIdentity], list[StoredRun]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.tags[CELL_TAG], get_run_identity(run.tags.get(KIND_TAG), run.params)].append(run)
    return groups


def _reconcile_runs(
    experiment: Experiment, expected: ExpectedRun, matches: Sequence[StoredRun], is_requested: bool
) -> Iterator[RunWrite]:
    """Keep one of `matches` in each experiment, update its name and parent, and yield the writes that remain."""
    backend = experiment.backend
    experiment_ids = {run.experiment_id for run in matches}
    if not matches or (is_requested and experiment.is_explicit):
        experiment_ids.add(experiment.id)
    for experiment_id in sorted(experiment_ids):
        runs = [run for run in matches if run.experiment_id == experiment_id]
        active_runs = [run for run in runs if not run.deleted]
        if not active_runs and (deleted_run := _find_user_deleted_run(runs, expected)):
            if backend.is_local and GENERATED_NAME_TAG not in deleted_run.tags:
                backend.set_tags(deleted_run, {GENERATED_NAME_TAG: deleted_run.tags[NAME_TAG]})
            continue
        previous = max(reversed(active_runs or runs), key=lambda run: run.is_complete, default=None)
        for duplicate in active_runs:
            if duplicate is not previous:
                backend.supersede_run(duplicate)

        tags = {GENERATED_NAME_TAG: expected.name, NAME_TAG: _get_custom_name(previous) or expected.name}
        if is_requested and experiment_id == experiment.id and experiment.parent_run_id:
            tags[PARENT_TAG] = experiment.parent_run_id
        if previous is None or _is_stale(previous, expected, backend):
            yield RunWrite(expected, experiment_id, previous, tags)
        elif not tags.items() <= previous.tags.items():
            backend.set_tags(previous, tags)


def _find_user_deleted_run(deleted_runs: Iterable[StoredRun], expected: ExpectedRun) -> StoredRun | None:
    for run in deleted_runs:
        # Version 0.1 deleted stale runs without `SUPERSEDED_TAG`, so only a current one can be attributed to the user.
        is_attributable = GENERATED_NAME_TAG in run.tags or run.tags.get(REVISION_TAG) == expected.revision_id
        if is_attributable and run.is_complete and SUPERSEDED_TAG not in run.tags:
            return run
    return None


def _get_custom_name(run: StoredRun | None) -> str | None:
    """The name that the user gave `run`, if any."""
    if run is None:
        return None
    name, generated_name = run.tags.get(NAME_TAG, ""), run.tags.get(GENERATED_NAME_TAG)
    is_generated = name == generated_name if generated_name else _VERSION_0_1_NAME.fullmatch(name)
    return None if is_generated else name


def _is_stale(run: StoredRun, expected: ExpectedRun, backend: Backend) -> bool:
    return (
        run.deleted
        or not run.is_complete
        or SUPERSEDED_TAG in run.tags  # restored by the user
        or run.tags.get(REVISION_TAG) != expected.revision_id
        or (backend.is_local and GENERATED_NAME_TAG not in run.tags)  # of version 0.1, and upgradable in place
    )


def _write_run(backend: Backend, write: RunWrite, run: Run) -> None:
    expected, previous_tags = write.expected, write.previous.tags if write.previous else {}
    tags = {
        KIND_TAG: expected.kind,
        CELL_TAG: expected.cell_id,
        REVISION_TAG: expected.revision_id,
        _COLOUR_TAG: previous_tags.get(_COLOUR_TAG) or get_colour(expected.records[0].row["model"]),
    }
    run = replace(run, name=write.tags[NAME_TAG], tags={**run.tags, **tags, **write.tags})
    backend.write_run(write.experiment_id, run, write.previous)
