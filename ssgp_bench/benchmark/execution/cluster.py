"""Running a plan through one of Hydra's launchers, such as submitit's for SLURM.

Each job of the sweep becomes a task of the launcher. A node writes only records. The submitting process polls for
them, and it alone writes `results.csv` and MLflow's store.
"""

import pickle
import threading
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from ssgp_bench.benchmark.execution.fit_runner import Outcome
from ssgp_bench.benchmark.execution.pool import Observer, Pool
from ssgp_bench.benchmark.execution.processes import count_available_cores, get_slurm_core_count
from ssgp_bench.benchmark.planner import Fit, Plan
from ssgp_bench.benchmark.store.results import RecordIndex
from ssgp_bench.configuration.composition import Command
from ssgp_bench.configuration.override_parser import format_literal_override
from ssgp_bench.errors import InputError

MAX_ARRAY_SIZE = 1000  # SLURM's default MaxArraySize is 1001
_POLL_INTERVAL_SECONDS = 2.0  # each poll lists a directory on the shared file system
# Hydra's own log and config copy would repeat the launcher's files, and writing them fails if the path contains `${`.
_NO_JOB_FILES = ("hydra/job_logging=none", "hydra.output_subdir=null")


class LaunchError(Exception):
    """The launcher could not submit its tasks, or lost one."""


@dataclass
class _NodeTask:
    """The function that a node runs.

    The launcher pickles it once for each task, so the fits are not part of it: each task reads its own from a file.
    They are not planned again on the node, so editing a config file cannot change a queued task.
    """

    fits_directory: Path
    worker_count: int | None
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def get_fits_path(self, task_index: int) -> Path:
        return self.fits_directory / f"{task_index}.pkl"

    def __call__(self, _config: Any) -> dict[str, Outcome]:
        fits = pickle.loads(self.get_fits_path(HydraConfig.get().job.num).read_bytes())
        Pool(fits, self.worker_count or get_slurm_core_count() or 1, self).run()
        return self.outcomes

    def report_activity(self, activity: str, seconds_left: float | None) -> None:
        """A node has no progress display."""

    def report_outcome(self, fit: Fit, outcome: Outcome) -> None:
        self.outcomes[fit.key] = outcome
        print(fit.row["model"], fit.resampling, outcome.status, outcome.message, flush=True)  # to the task's log


class Launch:
    """The counterpart of `Pool` for a launcher."""

    def __init__(self, command: Command[Any], plan: Plan, fits: Sequence[Fit], observer: Observer) -> None:
        self._pending_fits = {fit.key: fit for fit in fits}
        self._observer = observer
        self._index = RecordIndex(plan.output_dir)
        self._initial_revision_ids = {record.details["stamp"] for record in self._index.read()}
        self._returned_outcomes: dict[str, Outcome] = {}
        self._errors: list[str] = []

        # A node composes its config from the overrides again, so they must hold the resolved paths.
        path_overrides = [format_literal_override("output_dir", str(plan.output_dir))]
        tasks = [
            # The launcher writes overrides to disk, a tracking URI may contain a password, and nodes do not need it.
            ([text for text in overrides if "tracking_uri=" not in text], pending)
            for overrides, job_fits in plan.jobs
            if (pending := [fit for fit in job_fits if fit.key in self._pending_fits])
        ]
        config = command.compose([*tasks[0][0], *path_overrides])
        HydraConfig.instance().set_config(config)
        self._log_directory = Path(config.hydra.sweep.dir).expanduser().resolve()
        path_overrides.append(format_literal_override("hydra.sweep.dir", str(self._log_directory)))
        self._task_overrides = [[*overrides, *path_overrides, *_NO_JOB_FILES] for overrides, _ in tasks]
        self._task_fits = [pending for _, pending in tasks]

        config = command.compose(self._task_overrides[0])
        HydraConfig.instance().set_config(config)
        worker_count = plan.settings.jobs or config.hydra.launcher.get("cpus_per_task")
        self._batch_size = config.hydra.sweeper.max_batch_size
        if not self._batch_size and config.hydra.launcher._target_.endswith(".LocalLauncher"):
            # submitit's local mode starts all tasks of a batch at once.
            self._batch_size = max(1, count_available_cores() // (worker_count or 1))
        self._task = _NodeTask(self._log_directory / f"fits-{uuid.uuid4().hex[:8]}", worker_count)
        try:
            self._launcher = command.composer.create_launcher(config, self._task)
        except (ImportError, RuntimeError, TypeError) as error:
            raise InputError(f"hydra/launcher: {str(error).splitlines()[0]}") from None

    def run(self) -> None:
        """Submit the tasks and report their fits. Raises `LaunchError` after the other tasks end if one is lost."""
        self._task.fits_directory.mkdir(parents=True)
        for task_index, fits in enumerate(self._task_fits):
            self._task.get_fits_path(task_index).write_bytes(pickle.dumps(fits))
        array_size = min(self._batch_size or MAX_ARRAY_SIZE, MAX_ARRAY_SIZE)
        arrays = list(batched(range(len(self._task_fits)), array_size, strict=False))
        # `launch` blocks until its array ends. Without a batch size all arrays are queued at once, so that none
        # depends on this process. The threads are daemons, so that Ctrl-C leaves the tasks to the cluster.
        groups = [arrays] if self._batch_size else [[array] for array in arrays]
        threads = [threading.Thread(target=self._launch_arrays, args=(group,), daemon=True) for group in groups]
        for thread in threads:
            thread.start()
        fit_count, start_time = len(self._pending_fits), time.monotonic()
        for thread in threads:
            while thread.is_alive():
                done_count, elapsed = fit_count - len(self._pending_fits), time.monotonic() - start_time
                seconds_left = elapsed / done_count * len(self._pending_fits) if done_count else None
                self._observer.report_activity("on the launcher's jobs", seconds_left)
                thread.join(_POLL_INTERVAL_SECONDS)
                self._report_new_records()
        self._report_new_records()
        for key, outcome in self._returned_outcomes.items():
            if key in self._pending_fits:  # it wrote no new record
                self._observer.report_outcome(self._pending_fits.pop(key), outcome)
        if self._errors:
            raise LaunchError(f"The launcher failed: {self._errors[0]}\nIts logs: {self._log_directory}")

    def _launch_arrays(self, arrays: Sequence[Sequence[int]]) -> None:
        for task_indices in arrays:
            try:
                overrides = [self._task_overrides[index] for index in task_indices]
                for job in self._launcher.launch(overrides, task_indices[0]):
                    self._returned_outcomes.update(job.return_value)
            except Exception as error:  # each launcher has its own exception types
                self._errors.append(str(error).strip().partition("\n")[0] or repr(error))

    def _report_new_records(self) -> None:
        for record in self._index.read():
            if record.row["key"] in self._pending_fits and record.details["stamp"] not in self._initial_revision_ids:
                outcome = Outcome(record.row["status"], record.row["message"])
                self._observer.report_outcome(self._pending_fits.pop(record.row["key"]), outcome)
