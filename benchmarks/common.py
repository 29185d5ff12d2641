"""Helpers that the benchmark scripts share."""

from ssgp_bench.benchmark.cells.factory import CellFactory
from ssgp_bench.benchmark.settings import BenchmarkSettings
from ssgp_bench.configuration.composition import Command
from ssgp_bench.workflows.model_training import train_model


def make_cell(system="pendulum", **settings):
    """The cell of `ssgp-bench system=SYSTEM key=value ...`, for keys such as `friction`, `freq` and `seed`."""
    overrides = [f"{key}={value}" for key, value in {"system": system, **settings}.items()]
    (job,) = Command("benchmark", BenchmarkSettings, overrides).list_jobs()
    return CellFactory([]).build_cell(job)[0]


def fit_model(cell, model, resampling=0, **settings):
    """Train `model` on one resampling of `cell`, as the benchmark's runner does."""
    train, validation = cell.get_dataset(resampling)
    return train_model(
        train,
        model,
        dissipative=cell.dissipative,
        validation=validation,
        seed=(cell.seed, resampling),
        truth=cell.system if model == "oracle" else None,
        **settings,
    )


def print_row(*values):
    """Print a row of a Markdown table."""
    print("| " + " | ".join(map(str, values)) + " |", flush=True)


def print_header(*titles):
    """Print the header of a Markdown table."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
