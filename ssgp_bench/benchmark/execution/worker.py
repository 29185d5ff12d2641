"""A long-lived, single-threaded process that runs one fit at a time."""

import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from ssgp_bench.benchmark.execution.fit_runner import Outcome, record_failure, run_fit
from ssgp_bench.benchmark.execution.processes import SPAWN, exit_with_parent, limit_to_one_thread, prepare_worker_start
from ssgp_bench.benchmark.planner import Fit
from ssgp_bench.benchmark.store import provenance

PREPARATION_TIMEOUT_SECONDS = 900  # for imports and compilation, which `time_limit` does not cover
_EXIT_TIMEOUT_SECONDS = 5  # for a process to exit after it has closed its pipe


class Worker:
    """The parent's handle on a worker process.

    Attributes:
        fit: The fit in progress, or None if the worker is idle.
        has_started: Whether that fit's imports and compilation are complete, so that its `time_limit` runs.
    """

    def __init__(self) -> None:
        limit_to_one_thread()
        self.connection, child_connection = SPAWN.Pipe()
        self.process = SPAWN.Process(target=_serve_fits, args=(child_connection,))
        with prepare_worker_start():
            self.process.start()
        child_connection.close()
        self.fit: Fit | None = None
        self.has_started = False
        self._phase_start_time = 0.0

    @property
    def elapsed_seconds(self) -> float:
        """The wall time since the fit started, or before that since it was submitted."""
        return time.monotonic() - self._phase_start_time

    def submit_fit(self, fit: Fit, step: str) -> None:
        """Start `step`, which is "fit" or "score"."""
        self.fit, self.has_started, self._phase_start_time = fit, False, time.monotonic()
        with suppress(ConnectionError):  # `poll_outcome` reports that the process has exited
            self.connection.send((fit, step))

    def poll_outcome(self) -> Outcome | None:
        """Return the fit's outcome, or None while it runs. The process of a fit that times out is terminated."""
        assert self.fit is not None
        is_alive = self.process.is_alive()  # checked first, so that all that an exited process sent is in the pipe
        try:
            while self.connection.poll():
                if (outcome := self.connection.recv()) is not None:
                    return outcome
                self.has_started, self._phase_start_time = True, time.monotonic()
        except EOFError, OSError:
            self.process.join(_EXIT_TIMEOUT_SECONDS)
            is_alive = False
        timeout = self.fit.time_limit if self.has_started else max(self.fit.time_limit, PREPARATION_TIMEOUT_SECONDS)
        if is_alive and self.elapsed_seconds <= timeout:
            return None
        self.terminate()
        if self.fit.get_pending_step() is None:  # it exited between writing the record and reporting that
            return read_stored_outcome(self.fit)
        if is_alive:
            return record_failure(
                self.fit, "timeout", f"no result after {timeout:g} s; raise time_limit to wait longer"
            )
        code = self.process.exitcode or 0
        cause = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return record_failure(self.fit, "failed", f"its worker {cause}")

    def terminate(self) -> None:
        """Kill the process and wait for it to exit."""
        self.process.kill()
        self.process.join()
        self.connection.close()


def read_stored_outcome(fit: Fit) -> Outcome:
    """Return the outcome in the record of a fit that has no pending step."""
    record = fit.read_stored()
    return (
        Outcome(record.row["status"], record.row["message"]) if record else Outcome("failed", "its record was deleted")
    )


def _serve_fits(connection: Connection) -> None:
    """For each fit received, send None when its time limit starts, and then its `Outcome`."""
    exit_with_parent()
    provenance.get_commit()  # caches the commit of the code that this process is about to import
    with suppress(EOFError, ConnectionError):
        while True:
            fit, step = connection.recv()
            connection.send(run_fit(fit, step, on_start=lambda: connection.send(None)))
