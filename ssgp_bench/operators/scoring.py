"""The metrics of a fit: its residuals and, where the truth is known, its error beside an unconstrained GP's."""

import numpy as np

from ssgp_bench.operators.fitting import fit_problem
from ssgp_bench.operators.gp import ConstrainedGP
from ssgp_bench.operators.problems.example import ProblemExample
from ssgp_bench.operators.problems.problem import Problem

RESIDUAL_POINT_COUNT = 200


def predict_unconstrained(model: ConstrainedGP, points: np.ndarray, outputs: list[str]) -> np.ndarray:
    """The means (n, len(outputs)) of independent squared-exponential GPs fitted to the observations of `model`."""
    x, y = model.observations
    means = []
    for name in outputs:
        values = y[:, [model.outputs.index(name)]]
        observed_mask = np.isfinite(values[:, 0])
        problem = Problem({"inputs": model.inputs, "outputs": [name], "equations": []})
        means.append(fit_problem(problem, x[observed_mask], values[observed_mask]).mean(points))
    return np.hstack(means)


def compute_metrics(model: ConstrainedGP, example: ProblemExample, points: np.ndarray) -> dict[str, float]:
    """The metrics of `model` over `points` (n, D). Those that do not apply are omitted."""
    metrics = {"log_likelihood": model.log_likelihood}
    subset = np.random.default_rng(0).permutation(points)[:RESIDUAL_POINT_COUNT]
    if model.problem.equations:
        metrics["residual"] = np.abs(model.residual(subset)).max()
        metrics["relative_residual"] = np.abs(model.residual(subset, relative=True)).max()
        if example.true_parameters:
            metrics["true_residual"] = np.median(np.abs(model.residual(subset, true=example.true_parameters)))
    if model.findings.boundary:
        metrics["boundary_error"] = max(fit.max_error for fit in model.findings.boundary)
    if example.truth:
        names = list(example.truth)
        truth = example.evaluate_formulas(list(example.truth.values()), points)
        if (finite_mask := np.isfinite(truth)).any():
            means = {
                "rmse": model.mean(points)[:, [model.outputs.index(name) for name in names]],
                "rmse_unconstrained": predict_unconstrained(model, points, names),
            }
            metrics |= {key: np.sqrt(np.mean((mean - truth)[finite_mask] ** 2)) for key, mean in means.items()}
    metrics |= {f"parameter.{name}": value for name, value in model.parameters.items()}
    metrics |= {f"noise.{name}": value for name, value in model.noise.items()}
    return {key: float(value) for key, value in metrics.items()}
