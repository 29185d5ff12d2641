"""The time to log stored fits to a new MLflow store: `python benchmarks/mlflow_logging.py [FIT_COUNT]`.

The fits are the published rows, with the curves of one fresh fit and a learning curve of full length. The baseline
is the time of MLflow's client for a sample of the same runs, without reading records or drawing figures.
"""

import gc
import multiprocessing
import os
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
from common import fit_model, make_cell, print_header, print_row

from ssgp_bench.benchmark.execution.processes import count_available_cores
from ssgp_bench.benchmark.metrics import score_model
from ssgp_bench.benchmark.store import published
from ssgp_bench.benchmark.store.records import get_record_path
from ssgp_bench.benchmark.store.results import RecordIndex
from ssgp_bench.tracking.mlflow_store import get_local_uri, open_experiment
from ssgp_bench.tracking.record_logging import update_tracking

BASELINE_RUN_COUNT = 40


def write_records(output_dir, fit_count):
    """Write `fit_count` records, and return how many there are."""
    cell = make_cell()
    curves = dict(score_model(fit_model(cell, "oracle"), cell).curves)
    steps = np.arange(10.0, 2001, 10)
    curves["learning_curve"] = np.column_stack([steps, 1 / steps, 2 / steps]).astype(np.float32)
    records = published.read_records(published.DIRECTORY)[:fit_count]
    for record in records:
        record.details |= {"stamp": record.row["key"], "budget": "full", "started": 0, "finished": 1}
        record.curves = curves
        record.write(get_record_path(output_dir, record.row["key"]))
    return len(records)


def time_baseline(index, store_directory):
    """Return the CPU seconds per fit of MLflow's client."""
    with open_experiment(store_directory, None, "Default"):
        timestamps = []

    def time_writes(writes):
        for write in islice(writes, BASELINE_RUN_COUNT):
            yield write
            timestamps.append(time.process_time())

    update_tracking(index, get_local_uri(store_directory), track_progress=time_writes)
    return np.median(np.diff(timestamps))


def get_cpu_seconds():
    """Return the CPU time of this process and its workers, after waiting for them to exit."""
    for worker in multiprocessing.active_children():
        worker.join()
    return sum(os.times()[:4])


def main(fit_count=None):
    gc.set_threshold(100_000)  # as the command line does
    with tempfile.TemporaryDirectory() as directory:
        output_dir = Path(directory, "outputs")
        fit_count = write_records(output_dir, fit_count)
        baseline_seconds = fit_count * time_baseline(RecordIndex(output_dir), Path(directory))
        print_header(f"{fit_count:,} fits", "wall s", "CPU s", "CPU ÷ MLflow's client", "MB")
        for label in "new store", "nothing to log":
            wall_start, cpu_start = time.perf_counter(), get_cpu_seconds()
            update_tracking(RecordIndex(output_dir), None, core_count=count_available_cores())
            wall, cpu = time.perf_counter() - wall_start, get_cpu_seconds() - cpu_start
            paths = [output_dir / "mlflow.db", *output_dir.rglob("*.png")]
            size = sum({path.stat().st_ino: path.stat().st_size for path in paths}.values())
            print_row(label, f"{wall:.1f}", f"{cpu:.1f}", f"{cpu / baseline_seconds:.2f}", round(size / 1e6))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
