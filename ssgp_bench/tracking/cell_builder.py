"""Building the content of runs cell by cell, on several cores if there are many. Figures take most of the time."""

import gc
import tempfile
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path

from ssgp_bench.benchmark.execution.processes import SPAWN, exit_with_parent, prepare_worker_start
from ssgp_bench.benchmark.store.records import Record, get_record_path
from ssgp_bench.errors import InputError
from ssgp_bench.tracking.backends.interface import Run
from ssgp_bench.tracking.expected_runs import ExpectedRun
from ssgp_bench.tracking.run_content import build_fit_run, build_summary_run
lazy from ssgp_bench.reporting.figures.cell_figures import draw_cell

_MIN_CELLS_PER_WORKER = 4  # a worker's imports take as long as about three cells
_MAX_WORKERS = 8  # with more, the single process that writes the store is the bottleneck


def build_runs(expected_runs: Sequence[ExpectedRun], output_dir: Path, core_count: int) -> Generator[Run]:
    """Yield the content of each of `expected_runs`, in which the runs of a cell are adjacent.

    The figures are temporary files that exist until the generator is closed. `core_count` must be 1 off the main
    thread, since starting a worker changes a signal handler.
    """
    cells = [list(runs) for _, runs in groupby(expected_runs, lambda run: run.cell_id)]
    worker_count = min(core_count, len(cells) // _MIN_CELLS_PER_WORKER, _MAX_WORKERS)
    with ExitStack() as stack:
        figure_root = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        build_cell = partial(_build_cell_runs, output_dir, figure_root)
        results: Iterator[list[Run]] = map(build_cell, cells)
        if worker_count > 1:
            pool = ProcessPoolExecutor(worker_count, SPAWN, _initialise_worker, gc.get_threshold())
            stack.callback(pool.kill_workers)  # after an interrupt, a shutdown would wait for the cells in progress
            with prepare_worker_start():
                results = pool.map(build_cell, cells, buffersize=2 * worker_count)
        for runs in results:
            yield from runs


def _initialise_worker(*gc_thresholds: int) -> None:
    exit_with_parent()
    gc.set_threshold(*gc_thresholds)


def _build_cell_runs(output_dir: Path, figure_root: Path, expected_runs: Sequence[ExpectedRun]) -> list[Run]:
    summaries = [run for run in expected_runs if run.summary is not None]
    headers = summaries[0].cell_records if summaries else [run.records[0] for run in expected_runs]
    records = {record.row["key"]: _read_curves(record, output_dir) for record in headers}
    figures = draw_cell(list(records.values()), Path(tempfile.mkdtemp(dir=figure_root))) if summaries else []
    return [
        build_fit_run(records[run.records[0].row["key"]], run.name)
        if run.summary is None
        else build_summary_run(run.records[0], run.summary, run.name, figures)
        for run in expected_runs
    ]


def _read_curves(record: Record, output_dir: Path) -> Record:
    try:
        return Record.read(get_record_path(output_dir, record.row["key"]), curves=True)
    except InputError:  # damaged or deleted since its header was read
        return record
