"""Updating `results.csv` and MLflow from the records while a sweep runs."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from rich.progress import track

from ssgp_bench.benchmark.execution.processes import count_available_cores
from ssgp_bench.benchmark.planner import Fit, Plan
from ssgp_bench.benchmark.store.results import RecordIndex, get_cell_id, write_results
from ssgp_bench.reporting.terminal.progress import create_console
from ssgp_bench.tracking.backends.interface import TrackingError
from ssgp_bench.tracking.mlflow_store import set_mlflow_environment
from ssgp_bench.tracking.record_logging import update_tracking

UPDATE_INTERVAL_SECONDS = 15
_PROGRESS_INTERVAL_SECONDS = 5  # between progress lines, if stderr is not a terminal
_CANCEL_TIMEOUT_SECONDS = 5  # enough to finish writing one run, but not to wait for an unresponsive server


def display_progress[T](writes: Sequence[T]) -> Iterator[T]:
    """Iterate over `writes`, with a progress bar on a terminal and periodic lines in a log."""
    console, printed_at = create_console(stderr=True), time.monotonic()
    has_bar = console.is_interactive and bool(writes)
    description = f"Logging {len(writes):,} runs to MLflow"
    for count, write in enumerate(track(writes, description, console=console, transient=True, disable=not has_bar)):
        if not has_bar and time.monotonic() - printed_at > _PROGRESS_INTERVAL_SECONDS:
            printed_at = time.monotonic()
            console.print(f"{description}: {count:,} done")
        yield write


class LiveUpdater:
    """Updates both in a background thread, so that neither a figure nor a slow server delays a worker.

    Args:
        plan: The sweep.
        pending: The fits that it will run. Without any, no thread starts.
        warn: Called with the message of the first failure in a series.
    """

    def __init__(self, plan: Plan, pending: Sequence[Fit], warn: Callable[[str], None]) -> None:
        self.index = RecordIndex(plan.output_dir)
        self._tracking_uri = plan.settings.tracking_uri
        self._requested_keys = {fit.key for fit in plan.fits}
        self._warn = warn
        self._core_count = plan.settings.jobs or count_available_cores()
        self._pending_counts = Counter(get_cell_id(fit.row) for fit in pending)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._update_periodically, daemon=True)
        set_mlflow_environment()
        if pending:
            self._thread.start()

    def record_progress(self, fit: Fit) -> None:
        """Count `fit` as finished."""
        self._pending_counts[get_cell_id(fit.row)] -= 1

    def request_stop(self) -> None:
        """Make the thread exit after the run that it is writing."""
        self._stop_event.set()

    def cancel(self) -> None:
        """Stop the thread, waiting only briefly. The next command logs the remaining runs."""
        self._join_thread(_CANCEL_TIMEOUT_SECONDS)

    def complete(self) -> None:
        """Stop the thread and log the remaining runs, with progress. Raises `TrackingError` on failure."""
        self._join_thread(None)
        update_tracking(
            self.index,
            self._tracking_uri,
            self._requested_keys,
            track_progress=display_progress,
            core_count=self._core_count,
        )

    def _join_thread(self, timeout: float | None) -> None:
        self.request_stop()
        with suppress(RuntimeError):  # the thread was never started
            self._thread.join(timeout)

    def _update_periodically(self) -> None:
        logged_counts, has_failed = None, False  # `_pending_counts` at the previous update, if that succeeded
        while not self._stop_event.is_set():
            counts = self._pending_counts.copy()
            try:
                if counts != logged_counts:
                    self._update_cells(None if logged_counts is None else logged_counts - counts, +counts)
            except (TrackingError, OSError) as error:
                if not has_failed:
                    self._warn(f"{error}. The fits continue.")
                logged_counts, has_failed = None, True
            else:
                logged_counts, has_failed = counts, False
            self._stop_event.wait(UPDATE_INTERVAL_SECONDS)

    def _update_cells(self, cell_ids: Counter[str] | None, unfinished_cell_ids: Counter[str]) -> None:
        write_results(self.index)
        update_tracking(
            self.index,
            self._tracking_uri,
            self._requested_keys,
            cell_ids=cell_ids,
            unfinished_cell_ids=unfinished_cell_ids,
            track_progress=lambda writes: takewhile(lambda _: not self._stop_event.is_set(), writes),
        )
