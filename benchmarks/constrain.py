"""Accuracy, time and memory of the constrained GPs against their targets: `python benchmarks/constrain.py [part ...]`.

Times are CPU seconds on one thread, imports aside.
"""

import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import least_squares
from sympy.core.cache import clear_cache

from ssgp_bench.configuration import registry
from ssgp_bench.operators.fitting import TIME_LIMIT, constrain, read_example
from ssgp_bench.operators.gp import ConstrainedGP
from ssgp_bench.operators.problems.evaluation_grid import build_evaluation_grid
from ssgp_bench.operators.problems.example import ProblemExample
from ssgp_bench.operators.problems.problem import read_definition
from ssgp_bench.operators.scoring import compute_metrics, predict_unconstrained

type BenchmarkRow = tuple[str, float, float | None]  # label, value and upper limit
RUN_COUNT = 10
PDE_NOISE = 0.01
PDE_BOXES = {
    "heat": {"data": [(-2, 2), (0, 1)], "beyond": [(-2, 2), (1, 2)]},
    "wave": {"data": [(-2, 2), (0, 1)], "beyond": [(-0.5, 0.5), (1, 2)]},
    "laplace": {"data": [(-1, 1), (-1, 1)], "beyond": [(-1, 1), (1, 1.3)]},
}


def time_fit(problem: Any, data: Any = None) -> tuple[ConstrainedGP, float]:
    clear_cache()
    start_time = time.process_time()
    model = constrain(problem, data)
    return model, time.process_time() - start_time


def measure_examples() -> Iterator[BenchmarkRow]:
    for name in registry.list_config_files("problem"):
        yield f"{name}: seconds from equations to posterior", time_fit(name)[1], 5


def measure_accuracy() -> Iterator[BenchmarkRow]:
    yield "control_input: error of x(5)", abs(constrain("control_input").mean([5])[0, 0] - math.log(313) / 4), 2e-5

    definition = read_definition("heating")
    rng = np.random.default_rng(0)  # clean runs would all be the same at the same times
    noise_free = [
        {**definition, "observations": [{"at": {"t": rng.uniform(-5, 5, 25).tolist()}}]} for _ in range(RUN_COUNT - 1)
    ]
    noise_free.append({**definition, "observations": [{"at": definition["observations"][0]["at"]}]})
    estimates = np.array([list(constrain(problem).parameters.values()) for problem in noise_free])
    yield "heating, clean: worst relative error of a and b", np.abs(estimates / [3, 1] - 1).max(), 0.028

    for name in "heating", "bipendulum", "three_tanks":
        example = read_example(read_definition(name), TIME_LIMIT)
        points = build_evaluation_grid(example, example.generate_observations(0)[0]).points
        runs = [compute_metrics(constrain(name, seed=seed), example, points) for seed in range(RUN_COUNT)]
        for metric in "rmse", "rmse_unconstrained":
            yield f"{name}: median {metric}", np.median([run[metric] for run in runs]), None


def measure_heating() -> Iterator[BenchmarkRow]:
    """Compare with least squares on the true parametric form, which shows the accuracy that the data permit."""
    example = read_example(read_definition("heating"), TIME_LIMIT)
    t, true = np.linspace(-5, 5, 200), example.true_parameters
    gp_results, reference_results = [], []
    for seed in range(5 * RUN_COUNT):
        model = constrain("heating", seed=seed)
        gp_results.append([*model.parameters.values(), np.median(np.abs(model.residual(t, true=true)))])
        reference_results.append(fit_known_form(*example.generate_observations(seed), t))
    for name, runs in ("GP", np.array(gp_results)), ("known form", np.array(reference_results)):
        for count in RUN_COUNT, 5 * RUN_COUNT:
            errors, has_target = np.abs(runs[:count, :2] / [3, 1] - 1), name == "GP"
            label = f"heating, {name}, {count} runs"
            yield f"{label}: median error of a and b", np.median(errors), None
            yield f"{label}: worst error of a and b", errors.max(), 0.053 if has_target and count == RUN_COUNT else None
            yield f"{label}: median true residual", np.median(runs[:count, 2]), 5e-3 if has_target else None


def fit_known_form(x: np.ndarray, y: np.ndarray, t: np.ndarray) -> list[float]:
    """a, b and the median true residual, by least squares with only the amplitude and the phase also unknown."""
    rate = -0.1 + 0.5j

    def evaluate_solution(values: np.ndarray, t: np.ndarray) -> np.ndarray:
        a, b, real, imaginary = values
        return np.outer((real + 1j * imaginary) * np.exp(rate * t), [rate + b, b, rate**2 + (a + b) * rate]).real

    values = least_squares(lambda values: (evaluate_solution(values, x[:, 0]) - y).ravel(), [3, 1, 0, -1]).x
    f1, f2, _ = evaluate_solution(values, t).T
    return [*values[:2], np.median(np.abs(np.outer(f1 - f2, values[:2] - [3, 1])))]


def make_large_problem(name: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A problem with everything left to learn, and 2,000 values with noise."""
    rng = np.random.default_rng(0)
    definition = {**read_definition(name), "kernel": None, "noise": None}
    truth = constrain({**read_definition(name), **({} if name == "heating" else {"observations": None})})
    count = math.ceil(2000 / len(truth.outputs))
    x = rng.uniform(-5, 5, (count, 1)) if name == "heating" else rng.uniform(-1, 1, (count, len(truth.inputs)))
    y = truth.sample(x)[0]
    y += 0.02 * y.std(0) * rng.standard_normal(y.shape)
    y.flat[2000:] = np.nan
    return definition, dict(zip([*truth.inputs, *truth.outputs], [*x.T, *y.T], strict=True))


def measure_large_fits() -> Iterator[BenchmarkRow]:
    for name in "heating", "derivative", "analytic_boundary", "sphere_dirichlet", "sphere_tangent", "maxwell":
        yield f"{name}: seconds to fit 2,000 values", time_fit(*make_large_problem(name))[1], 30
    x = np.random.default_rng(0).uniform(0, 1, (3, 2000))
    data = {"x": x[0], "y": x[1], "f": np.sin(5 * x[0]) * np.sin(3 * x[1]) + 0.05 * (x[2] - 0.5)}
    poisson = {"inputs": ["x", "y"], "outputs": ["u", "f"], "equations": ["diff(u, x, 2) + diff(u, y, 2) = f"]}
    poisson["boundary"] = ["u = 0 on x = 0 or x = 1 or y = 0 or y = 1"]
    yield "Poisson's equation on a square: seconds to fit 2,000 values", time_fit(poisson, data)[1], 30


def sample_box(box: list[tuple[float, float]], count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(*np.transpose(box), (count, len(box)))


def make_noisy_data(example: ProblemExample, x: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    y = example.evaluate_formulas([example.truth["u"]], x)[:, 0] + PDE_NOISE * rng.standard_normal(len(x))
    return dict(zip([*example.problem.inputs, "u"], [*x.T, y], strict=True))


def measure_pdes() -> Iterator[BenchmarkRow]:
    """150 uniform points with noise: median errors of the first ten draws, and the coverage of all fifty."""
    for name, boxes in PDE_BOXES.items():
        example, records = read_example(read_definition(name), TIME_LIMIT), []
        for seed in range(5 * RUN_COUNT):
            rng = np.random.default_rng(seed)
            model, seconds = time_fit(name, make_noisy_data(example, sample_box(boxes["data"], 150, rng), rng))
            record = {"seconds": seconds}
            for label, box in boxes.items():
                x = sample_box(box, 500, rng)
                table, truth = model.predict(x), example.evaluate_formulas([example.truth["u"]], x)[:, 0]
                record[f"RMSE, {label}"] = np.sqrt(np.mean((table.u - truth) ** 2))
                record[f"95% band coverage, {label}"] = np.mean(abs(table.u - truth) < 1.96 * table.u_std)
                if seed < RUN_COUNT:
                    errors = predict_unconstrained(model, x, ["u"])[:, 0] - truth
                    record[f"RMSE of an ordinary GP, {label}"] = np.sqrt(np.mean(errors**2))
                    record["relative residual"] = np.abs(model.residual(x[:50], relative=True)).max()
            for key, true_value in example.true_parameters.items():
                error = abs(model.parameters[key] - true_value)
                record[f"relative error of {key}"] = error / true_value
                record[f"95% interval coverage, {key}"] = error < 1.96 * model.parameter_errors[key]
            records.append(record)
        for key, values in pd.DataFrame(records).items():
            limit = 1e-8 if key == "relative residual" else 0.01 if "relative error" in key else None
            yield f"{name}: {key}", values.mean() if "coverage" in key else values[:RUN_COUNT].median(), limit


def measure_large_pdes() -> Iterator[BenchmarkRow]:
    membrane = {
        "inputs": ["x", "y", "t"],
        "outputs": ["u"],
        "parameters": ["c"],
        "equations": ["diff(u, t, 2) = c^2*(diff(u, x, 2) + diff(u, y, 2))"],
        "truth": {"u": "exp(-3*(0.6*x + 0.8*y + 0.5 - 1.3*t)^2) + sin(3*x)*cos(4*y)*cos(6.5*t)/2"},
    }
    cases = {
        "heat": (read_definition("heat"), PDE_BOXES["heat"]["data"]),
        "membrane": (membrane, [(-1, 1), (-1, 1), (0, 1)]),
    }
    for name, (definition, box) in cases.items():
        rng = np.random.default_rng(0)
        data = make_noisy_data(read_example(definition, TIME_LIMIT), sample_box(box, 2000, rng), rng)
        yield f"{name}: seconds to fit 2,000 values", time_fit(definition, data)[1], 15


def measure_prediction(name: str) -> tuple[float, float]:
    torch.set_num_threads(1)
    model = constrain(*make_large_problem(name))
    start_time = time.process_time()
    model.predict(np.random.default_rng(1).uniform(-1, 1, (100_000, len(model.inputs))))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak / 1e9, time.process_time() - start_time


def measure_memory() -> Iterator[BenchmarkRow]:
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn")
    ) as pool:  # runs first, since a child inherits its parent's peak
        peak, seconds = pool.submit(measure_prediction, "analytic_boundary").result()
    yield "peak GB to fit 2,000 values and predict at 100,000 points", peak, 2
    yield "seconds for that prediction", seconds, None


def main(names: list[str]) -> None:
    functions = measure_memory, measure_examples, measure_accuracy, measure_heating, measure_large_fits
    parts = {f.__name__.removeprefix("measure_"): f for f in (*functions, measure_pdes, measure_large_pdes)}
    if not set(names) <= parts.keys():
        sys.exit(f"the parts are {', '.join(parts)}")
    torch.set_num_threads(1)
    for name in names or parts:
        for label, value, limit in parts[name]():
            verdict = "" if limit is None else f"{'ok' if value <= limit else 'MISSED':<7}(at most {limit:g})"
            print(f"{label:<66}{value:>10.3g}  {verdict}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
