"""Worker processes: one per core, single-threaded, and terminated with their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from joblib import cpu_count

SPAWN = multiprocessing.get_context("spawn")  # a fork would copy the parent's threads and locks


def count_available_cores() -> int:
    """Return the number of cores that this process may use, given its affinity, container quota and SLURM job."""
    core_count = cpu_count()
    return min(core_count, get_slurm_core_count() or core_count)


def get_slurm_core_count() -> int | None:
    """Return the number of cores allocated to this SLURM task, or None outside one."""
    text = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(text) if text.isdecimal() else None


def limit_to_one_thread() -> None:
    """Make numerical libraries single-threaded, in this process if they are not loaded yet, and in its children."""
    for library in "OMP", "OPENBLAS", "MKL", "NUMEXPR":
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["VECLIB_MAXIMUM_THREADS"] = "1"


@contextmanager
def prepare_worker_start() -> Iterator[None]:
    """Make the processes started in this context ignore SIGINT, which Ctrl-C sends to the whole process group."""
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def exit_with_parent() -> None:
    """Make the calling worker exit when its parent does, even if the parent is killed."""

    def wait_for_parent(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_for_parent, args=(multiprocessing.parent_process(),), daemon=True).start()
