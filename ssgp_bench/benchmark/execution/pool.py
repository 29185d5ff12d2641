"""Scheduling the fits of a plan on a pool of workers."""

import math
import time
from collections.abc import Sequence
from itertools import islice
from multiprocessing.connection import wait
from statistics import fmean
from typing import Protocol

from filelock import FileLock, Timeout

from ssgp_bench.benchmark.execution.fit_runner import Outcome
from ssgp_bench.benchmark.execution.worker import Worker, read_stored_outcome
from ssgp_bench.benchmark.planner import Fit

_POLL_INTERVAL_SECONDS = 0.5  # the resolution of time limits and of the progress display
_LOOKAHEAD_FIT_COUNT = 100  # more than a cell has by default, and few enough to sort for each fit
_DURATION_SMOOTHING = 0.1  # weight of the latest fit in the moving average, which follows the size of the cells


class Observer(Protocol):
    """Receives the progress of a `Pool` or a `Launch`."""

    def report_activity(self, activity: str, seconds_left: float | None) -> None:
        """Called periodically with a description of the running fits and an estimate of the remaining time."""

    def report_outcome(self, fit: Fit, outcome: Outcome) -> None:
        """Called once for each fit."""


class Pool:
    """Runs fits on up to `worker_count` workers. Other pools may use the same output directory at the same time."""

    def __init__(self, fits: Sequence[Fit], worker_count: int, observer: Observer) -> None:
        self._queue = {fit.key: fit for fit in fits}
        self._worker_count = worker_count
        self._observer = observer
        self._workers: list[Worker] = []
        self._locks: dict[str, FileLock] = {}
        self._compiled_targets: set[str] = set()  # model classes whose machine code is in the disk cache
        self._mean_durations: dict[str, float] = {}  # by settings_hash

    def run(self) -> None:
        """Return when all fits have an outcome, or when a record cannot be written."""
        try:
            while self._queue or self._running:
                while len(self._running) < self._worker_count and self._start_next_fit():
                    pass
                self._observer.report_activity(self._describe_activity(), self._estimate_remaining_seconds())
                if self._running:
                    wait([worker.connection for worker in self._running], _POLL_INTERVAL_SECONDS)
                elif self._queue:  # another sweep holds the locks of the remaining fits
                    time.sleep(_POLL_INTERVAL_SECONDS)
                for worker, fit in self._running.items():
                    self._poll_worker(worker, fit)
        finally:
            for worker in self._workers:
                worker.terminate()
            for lock in self._locks.values():
                lock.release()

    @property
    def _running(self) -> dict[Worker, Fit]:
        return {worker: worker.fit for worker in self._workers if worker.fit}

    def _start_next_fit(self) -> bool:
        """Take one fit off the queue, and return False if none can start now."""
        # While one worker compiles a model, the others take other models instead of compiling it too.
        compiling_targets = {fit.method.spec.target for fit in self._running.values()} - self._compiled_targets
        for fit in self._list_candidates():
            if fit.method.spec.target in compiling_targets or not self._try_lock_fit(fit):
                continue
            del self._queue[fit.key]
            if step := fit.get_pending_step():
                self._get_idle_worker().submit_fit(fit, step)
            else:  # another sweep has completed it since the plan was made
                self._complete_fit(fit, read_stored_outcome(fit))
            return True
        return False

    def _list_candidates(self) -> list[Fit]:
        """Order by cell, and within a cell the longest first, so that the run does not end on one busy core."""
        fits = list(islice(self._queue.values(), _LOOKAHEAD_FIT_COUNT + self._worker_count))
        cell_indices = {cell: index for index, cell in enumerate(dict.fromkeys(id(fit.cell) for fit in fits))}
        return sorted(fits, key=lambda fit: (cell_indices[id(fit.cell)], -self._get_duration(fit, math.inf)))

    def _try_lock_fit(self, fit: Fit) -> bool:
        """The operating system releases the lock when its process exits, so a killed sweep blocks nothing."""
        lock = FileLock(fit.output_dir / ".locks" / fit.key)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self._locks[fit.key] = lock
        return True

    def _get_idle_worker(self) -> Worker:
        self._workers = [worker for worker in self._workers if worker.fit or worker.process.is_alive()]
        if len(self._running) == len(self._workers):
            self._workers.append(Worker())
        return next(worker for worker in self._workers if not worker.fit)

    def _poll_worker(self, worker: Worker, fit: Fit) -> None:
        outcome = worker.poll_outcome()
        if worker.has_started:
            self._compiled_targets.add(fit.method.spec.target)
        if outcome is None:
            return
        worker.fit = None
        if worker.has_started:
            mean = self._get_duration(fit, worker.elapsed_seconds)
            self._mean_durations[fit.row["settings_hash"]] = mean + _DURATION_SMOOTHING * (
                worker.elapsed_seconds - mean
            )
        if not outcome.saved:  # as on a full disk, where further fits would be lost too
            self._queue.clear()
        self._complete_fit(fit, outcome)

    def _complete_fit(self, fit: Fit, outcome: Outcome) -> None:
        self._locks.pop(fit.key).release()
        self._observer.report_outcome(fit, outcome)

    def _get_duration(self, fit: Fit, default: float) -> float:
        return self._mean_durations.get(fit.row["settings_hash"], default)

    def _estimate_remaining_seconds(self) -> float | None:
        if not self._mean_durations:
            return None
        mean = fmean(self._mean_durations.values())
        queued_seconds = sum(self._get_duration(fit, mean) for fit in self._queue.values())
        running_seconds = [
            max(0, self._get_duration(fit, mean) - worker.elapsed_seconds * worker.has_started)
            for worker, fit in self._running.items()
        ]
        return max([(queued_seconds + sum(running_seconds)) / self._worker_count, *running_seconds])

    def _describe_activity(self) -> str:
        names = [
            ("" if worker.has_started else "preparing ") + fit.row["model"] for worker, fit in self._running.items()
        ]
        return ", ".join(dict.fromkeys(names)) or ("waiting for another sweep" if self._queue else "")
