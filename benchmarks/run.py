"""Time and memory of each model and each interface: `make bench`, or `make bench ARGS="ssgp commands"`.

Run it on an idle machine. Each measurement has its own process, so that its peak memory is separate.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from common import fit_model, make_cell, print_header, print_row
from scipy.integrate import solve_ivp
lazy from reference_ssgp import SPECTRAL_POINT_COUNT, train_reference

from ssgp_bench.configuration.registry import ModelSpec, list_config_files
from ssgp_bench.dynamics.state_space import number_names
from ssgp_bench.workflows.model_training import warm_up_model

SEED = 200  # neither the published seed nor one that settings were chosen on


def get_peak_megabytes(usage):
    return round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def generate_datasets(cell, resampling_count):
    for resampling in range(resampling_count):
        cell.get_dataset(resampling)


def time_fits(model, cell, resampling_count, settings):
    warm_up_model(ModelSpec.from_name(model), cell.system.dimension)
    seconds = np.mean([fit_model(cell, model, index, **settings).fit_seconds for index in range(resampling_count)])
    return seconds, get_peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))


def measure_model(model, cell, resampling_count=1, **settings):
    """The mean CPU seconds of a fit, and the peak megabytes."""
    run_in_subprocess(generate_datasets, cell, resampling_count)
    return run_in_subprocess(time_fits, model, cell, resampling_count, settings)


def time_reference():
    run = train_reference()
    return SPECTRAL_POINT_COUNT, run.extrapolate_seconds(1), run.extrapolate_seconds(10)


def benchmark_ssgp():
    point_count, *reference_seconds = run_in_subprocess(time_reference)
    seconds = measure_model("ssgp", make_cell(seed=SEED), 5, spectral_points=[point_count])[0]
    print_header(f"SSGP, M = {point_count}, 10,000 epochs", "CPU s", "Times that of ssgp-bench")
    for interval, total in zip(["epoch", "tenth epoch"], reference_seconds, strict=True):
        print_row(f"torch and torchdiffeq, validating every {interval}", f"{total:.0f}", f"{total / seconds:.0f}")
    print_row("ssgp-bench, validating every tenth epoch", f"{seconds:.2f}", 1)


def benchmark_models():
    print_header("Model", "Default cell, CPU s", "MB", "200 Duffing trajectories, CPU s", "MB", "Ratio")
    cells = make_cell(seed=SEED), make_cell("duffing", trajectories=200, seed=SEED)
    for model in list_config_files("model"):
        (seconds, peak), (large_seconds, large_peak) = (measure_model(model, cell) for cell in cells)
        ratio = large_seconds / seconds
        print_row(f"`{model}`", f"{seconds:.2f}", peak, f"{large_seconds:.2f}", large_peak, f"{ratio:.1f}")


def benchmark_laplace():
    print_header("System", "Training rows", "CPU s", "ms per row", "MB")
    sizes = [("pendulum", 20, 5), ("pendulum", 50, 10), ("pendulum", 150, 10), ("pendulum", 500, 10)]
    for system, trajectories, freq in [*sizes, ("double_pendulum", 20, 5), ("henon_heiles", 20, 5)]:
        cell = make_cell(system, trajectories=trajectories, freq=freq, seed=SEED)
        seconds, peak = measure_model("ssgp_laplace", cell, 5 if (system, trajectories) == ("pendulum", 20) else 1)
        row_count = len(cell.get_dataset(0)[0].times)
        print_row(system, f"{row_count:,}", f"{seconds:.2f}", f"{1000 * seconds / row_count:.2f}", peak)


def write_cell_recording(path, cell):
    data = cell.get_dataset(0)[0]
    table = pd.DataFrame(data.states, columns=data.space.names)
    table.assign(trajectory=data.trajectory_indices, t=data.times).to_csv(path, index=False)


def write_position_recording(path, compute_acceleration, initial_states, times, noise):
    """Write the noisy positions of q″ = `compute_acceleration`(q, v), from each of `initial_states` (B, 2N)."""
    rng, dof_count, tables = np.random.default_rng(SEED), initial_states.shape[1] // 2, []

    def compute_field(_, x):
        return np.r_[x[dof_count:], compute_acceleration(x[:dof_count], x[dof_count:])]

    for index, initial_state in enumerate(initial_states):
        states = solve_ivp(compute_field, times[[0, -1]], initial_state, "DOP853", times, rtol=1e-9, atol=1e-9).y.T
        table = pd.DataFrame(rng.normal(states[:, :dof_count], noise), columns=number_names("q", dof_count))
        tables.append(table.assign(trajectory=index, t=times))
    pd.concat(tables).to_csv(path, index=False)


def write_pendulum_recording(path, row_count):
    """One decay with viscous friction and drag, at 100 Hz."""
    times, initial_states = np.arange(row_count) / 100, np.array([[2.0, 0.0]])
    write_position_recording(
        path, lambda q, v: -20 * np.sin(q) - 0.02 * v - 0.004 * v * abs(v), initial_states, times, 0.003
    )


def write_chain_recording(path, mass_count):
    """Eight trajectories of 20 s at 10 Hz, of masses between two walls that hardening springs couple."""

    def compute_acceleration(q, v):
        extensions = np.diff(np.r_[0, q, 0])
        return np.diff(2 * extensions + 0.5 * extensions**3) - 0.05 * v

    initial_states = np.random.default_rng(SEED).uniform(-0.5, 0.5, (8, 2 * mass_count))
    write_position_recording(path, compute_acceleration, initial_states, np.arange(201) / 10, 0.01)


def write_forecast_request(path, row_count):
    """Trajectories of 1,000 times, each with a state in its first row alone."""
    table = pd.DataFrame({"trajectory": np.arange(row_count) // 1000, "t": np.arange(row_count) % 1000 / 50})
    first_row_mask = table["t"] == 0
    table.loc[first_row_mask, ["q", "p"]] = np.random.default_rng(SEED).uniform(-1, 1, (first_row_mask.sum(), 2))
    table.to_csv(path, index=False)


def write_flow(path, row_count):
    x, y = np.random.default_rng(SEED).uniform(-2, 2, (2, row_count))
    pd.DataFrame({"x": x, "y": y, "u": np.sin(x) * np.cos(y), "v": -np.cos(x) * np.sin(y)}).to_csv(path, index=False)


def write_recordings(directory):
    write_cell_recording(directory / "700.csv", make_cell("duffing", seed=SEED))
    write_cell_recording(directory / "100000.csv", make_cell("duffing", trajectories=700, freq=20.4, seed=SEED))
    write_pendulum_recording(directory / "pendulum20000.csv", 20_000)
    for mass_count in 6, 10:
        write_chain_recording(directory / f"masses{mass_count}.csv", mass_count)
    write_forecast_request(directory / "1000000.csv", 1_000_000)


def benchmark_recordings():
    print_header("Command", "Wall s", "CPU s", "Peak MB of a process")
    with tempfile.TemporaryDirectory() as directory_name:
        run_in_subprocess(write_recordings, directory := Path(directory_name))
        run_command("fit data=700.csv output_dir=warm-up", directory)  # compiles
        for arguments in [
            "fit data=700.csv",
            "predict model_file=outputs/model.npz data=700.csv",
            "predict model_file=outputs/model.npz data=100000.csv",
            "predict model_file=outputs/model.npz data=1000000.csv",
            *(
                f"fit data={name}.csv output_dir={name}-fit"
                for name in ("pendulum20000", "100000", "masses6", "masses10")
            ),
        ]:
            print_row(f"`{arguments}`", *run_command(arguments, directory))


def benchmark_commands():
    print_header("Command", "Wall s", "CPU s", "Peak MB of a process")
    sweep = "-m system=pendulum,duffing freq=3,5,10 model=[hnn,ssgp_laplace] output_dir=sweep"
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        problem = '{inputs: [x, y], outputs: [u, v], equations: ["diff(u, x) + diff(v, y) = 0"]}'
        (directory / "flow.yaml").write_text(problem)
        for row_count in 100, 1000:
            write_flow(directory / f"flow{row_count}.csv", row_count)
        for arguments in [
            "--help",
            "freq=0",
            "budget=quick output_dir=quick",
            "system=pendulum freq=5",
            "report",
            sweep,
            sweep,
            "status output_dir=sweep",
            "report published=true output_dir=published",
            "constrain problem_file=flow.yaml data=flow100.csv",
            "constrain problem_file=flow.yaml data=flow1000.csv",
        ]:
            print_row(f"`{arguments}`", *run_command(arguments, directory))
        for arguments in "budget=quick output_dir=cold-quick", "system=pendulum freq=5 output_dir=cold":
            timings = run_command(arguments, directory, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=directory))
            print_row(f"`{arguments}`, nothing compiled yet", *timings)


def run_command(arguments, directory, **variables):
    """The wall time with any non-zero exit code, the CPU time and the peak memory of `ssgp-bench ARGUMENTS`."""
    start_time, command = time.perf_counter(), [Path(sys.executable).with_name("ssgp-bench"), *arguments.split()]
    environment = os.environ | {"SSGP_BENCH_DATA_DIR": str(directory / "generated")} | variables
    process = subprocess.Popen(
        command, cwd=directory, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds, exit_code = time.perf_counter() - start_time, os.waitstatus_to_exitcode(status)
    # A child's peak starts from its parent's, which hides any smaller one.
    peak, parent_peak = get_peak_megabytes(usage), get_peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
    return (
        f"{seconds:.2f}" + (f" (exit {exit_code})" if exit_code else ""),
        f"{usage.ru_utime + usage.ru_stime:.2f}",
        peak if peak > parent_peak else f"under {parent_peak}",
    )


def benchmark_python():
    run_in_subprocess(time_python_calls)


def time_python_calls():
    print_header("Call", "25 states, s", "250 states, s")
    cell, times = make_cell("duffing", seed=SEED), np.linspace(0, 15, 151)
    initial_states = cell.system.draw_initial_states(250, np.random.default_rng(SEED))
    for name in "ssgp_laplace", "ssgp":
        warm_up_model(ModelSpec.from_name(name))
        model = fit_model(cell, name)
        for method, arguments in ("predict", [times]), ("sample", [times]), ("field_covariance", []):
            seconds = []
            for state_count in 25, 250:
                start_time = time.perf_counter()
                getattr(model, method)(initial_states[:state_count], *arguments)
                seconds.append(f"{time.perf_counter() - start_time:.3f}")
            print_row(f"`{method}` of `{name}`", *seconds)


SECTIONS = {
    "ssgp": benchmark_ssgp,
    "models": benchmark_models,
    "laplace": benchmark_laplace,
    "python": benchmark_python,
    "recordings": benchmark_recordings,
    "commands": benchmark_commands,
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= SECTIONS.keys():
        sys.exit(f"the sections are {', '.join(SECTIONS)}")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
