"""A timeout for pure Python code in any thread. SymPy has no cooperative cancellation."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ssgp_bench.errors import InputError

_RETRY_SECONDS = 1.0  # Python discards an exception that is raised inside a finaliser or a garbage collection callback


class _TimeoutInterrupt(BaseException):
    """Derives from BaseException, so that `except Exception` in a library does not catch it."""


@contextmanager
def enforce_timeout(seconds: float) -> Iterator[None]:
    """Raise InputError in the calling thread if the block runs for more than `seconds`."""
    if not 0 < seconds < threading.TIMEOUT_MAX:
        raise InputError(f"time_limit must be a positive number of seconds, not {seconds}")
    thread_id, finished = ctypes.c_ulong(threading.get_ident()), threading.Event()

    def interrupt_until_finished() -> None:
        delay = seconds
        while not finished.wait(delay):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(_TimeoutInterrupt))
            delay = _RETRY_SECONDS

    watchdog = threading.Thread(target=interrupt_until_finished)
    try:
        try:
            watchdog.start()
            yield
        finally:
            finished.set()
            watchdog.join()  # a concurrent expiry is then raised here, not in the caller
    except _TimeoutInterrupt:
        finished.set()
        raise InputError(
            f"the algebra took more than {seconds:g} s; simplify the problem or raise time_limit"
        ) from None
