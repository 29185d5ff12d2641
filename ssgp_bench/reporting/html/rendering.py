"""Drawing a report's figures on several cores. They take most of its time, and matplotlib is not thread-safe."""

import atexit
import gc
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from pathlib import Path

from ssgp_bench.benchmark.execution.processes import (
    SPAWN,
    count_available_cores,
    exit_with_parent,
    limit_to_one_thread,
    prepare_worker_start,
)
from ssgp_bench.reporting.document import DrawFunction, Plot, Section
from ssgp_bench.reporting.figures.style import save_figure

_MAX_WORKERS = 3  # beside the main process; each further one saves less than its imports cost
_GC_THRESHOLD = 200_000  # figures are many small objects, and the default threshold costs a quarter of the time


def render_figures(sections: Iterable[Section], directory: Path) -> list[Section]:
    """Save each figure as PDF and PNG in `directory`, and replace `Plot.figure` by the path of the PNG.

    Workers draw from the front of the queue while this process builds `sections`. It then draws from the back.
    """
    limit_to_one_thread()
    worker_count = min(count_available_cores() - 1, _MAX_WORKERS)
    pool = ProcessPoolExecutor(worker_count, SPAWN, _initialise_worker) if worker_count else None
    built_sections = []
    jobs: list[tuple[Plot, DrawFunction, Path, Future[None]]] = []
    try:
        for section in sections:
            built_sections.append(section)
            for item in section.items:
                if isinstance(item, Plot) and not isinstance(item.figure, Path):
                    path = directory / f"{len(jobs)}.png"
                    with prepare_worker_start():
                        future = pool.submit(_render_figure, item.figure, path) if pool else Future()
                    jobs.append((item, item.figure, path, future))
        for plot, draw, path, future in reversed(jobs):
            if future.cancel():
                _render_figure(draw, path)
            else:
                future.result()
            plot.figure = path
    except BrokenExecutor:
        raise ChildProcessError("a worker process died while drawing the report's figures") from None
    except KeyboardInterrupt:
        if pool:
            pool.kill_workers()  # a shutdown would wait for the figures in progress
        raise
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)
    return built_sections


def _initialise_worker() -> None:
    exit_with_parent()
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # skips the collection at exit


def _render_figure(draw: DrawFunction, png_path: Path) -> None:
    figure = draw()
    save_figure(figure, png_path.with_suffix(".pdf"))
    save_figure(figure, png_path)
