"""Work that runs beside a fit: forked computations, and the progress line."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection

_PROGRESS_DELAY = 2.0  # seconds before the first progress line
_LOG_INTERVAL = 30.0  # seconds between lines where stderr is not a terminal


@contextmanager
def start_worker[**P, T](
    function: Callable[P, T], prepare: Callable[[], object] | None = None, may_fork: bool = True
) -> Iterator[Callable[P, Callable[[], T]]]:
    """Fork a process that calls `prepare` at once, and then `function` for each submitted call.

    Yields a function that submits one call and returns a getter, which waits for the result or raises the exception.
    Only arguments and results are pickled. Without `may_fork`, a second core or a safe `fork` (Linux), the getter
    calls `function` in this process.
    """
    if not may_fork or sys.platform != "linux" or os.process_cpu_count() == 1:
        yield partial(partial, function)
        return
    context = multiprocessing.get_context("fork")
    connection, worker_connection = context.Pipe()
    process = context.Process(target=_serve_calls, args=(function, prepare, worker_connection, connection))
    process.start()
    worker_connection.close()

    def receive_result() -> T:
        try:
            result, error = connection.recv()
        except EOFError:
            process.join()
            raise ChildProcessError(f"a worker process ended with the exit code {process.exitcode}") from None
        if error is not None:
            raise error
        return result

    def submit_call(*arguments: P.args, **keywords: P.kwargs) -> Callable[[], T]:
        connection.send((arguments, keywords))
        return receive_result

    try:
        yield submit_call
    finally:
        process.kill()
        process.join()
        connection.close()


@contextmanager
def compute_concurrently[T](function: Callable[[], T], may_fork: bool = True) -> Iterator[Callable[[], T]]:
    """Start `function` in a worker, and yield the getter of its result."""
    with start_worker(function, may_fork=may_fork) as submit_call:
        yield submit_call()


@contextmanager
def show_progress(subject: str) -> Iterator[Callable[[str], None]]:
    """Show the stage and the elapsed time on stderr after `_PROGRESS_DELAY`. Yields a function that sets the stage."""
    stages, is_finished, start_time = ["training"], threading.Event(), time.monotonic()
    stream = sys.stderr
    is_terminal = stream.isatty()

    def print_lines() -> None:
        delay, width = _PROGRESS_DELAY, 0
        while not is_finished.wait(delay):
            line = f"{subject}: {stages[-1]}, {time.monotonic() - start_time:.0f} s"
            width = max(width, len(line))
            print(f"\r{line:<{width}}" if is_terminal else f"{line}\n", end="", file=stream, flush=True)
            delay = 1 if is_terminal else _LOG_INTERVAL
        if is_terminal and width:
            print(f"\r{'':<{width}}\r", end="", file=stream, flush=True)

    thread = threading.Thread(target=print_lines, daemon=True)
    thread.start()
    try:
        yield stages.append
    finally:
        is_finished.set()
        thread.join()


def _serve_calls(
    function: Callable[..., object],
    prepare: Callable[[], object] | None,
    connection: Connection,
    parent_end: Connection,
) -> None:
    parent_end.close()  # so that the pipe closes when the parent is killed
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, signal.SIG_DFL)  # the parent reports the interrupt
    if prepare is not None:
        prepare()
    with suppress(EOFError, ConnectionError):
        while True:
            arguments, keywords = connection.recv()
            try:
                connection.send((function(*arguments, **keywords), None))
            except Exception as error:
                error.add_note(traceback.format_exc())
                connection.send((None, error))
