"""From equations and data to a posterior."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import sympy
import torch
from threadpoolctl import threadpool_limits

from ssgp_bench.errors import InputError
from ssgp_bench.operators.algebra.deadline import enforce_timeout
from ssgp_bench.operators.algebra.derivation import derive_solutions, eliminate_unobserved_outputs
from ssgp_bench.operators.algebra.solution_space import SolutionSpace
from ssgp_bench.operators.algebra.summaries import summarise_solutions
from ssgp_bench.operators.gp import ConstrainedGP
from ssgp_bench.operators.inference import gradient_matching, residual_diagnostics
from ssgp_bench.operators.inference.conditioning import FactorisationError, compute_posterior
from ssgp_bench.operators.inference.marginal_likelihood import train_hyperparameters
from ssgp_bench.operators.inference.observations import Observations
from ssgp_bench.operators.inference.parameter_uncertainty import fit_laplace_approximation
from ssgp_bench.operators.priors.components import PriorStructure, build_structure
from ssgp_bench.operators.priors.constrained_prior import Prior
from ssgp_bench.operators.priors.resolution import choose_node_counts, select_hull_points
from ssgp_bench.operators.problems.example import ProblemExample
from ssgp_bench.operators.problems.points import read_observations, validate_value_count
from ssgp_bench.operators.problems.problem import Parameter, Problem, read_definition

TIME_LIMIT = 30.0


def constrain(
    problem: str | Path | Mapping[str, Any], data: Any = None, *, seed: int = 0, time_limit: float = TIME_LIMIT
) -> ConstrainedGP:
    """Fit a Gaussian process whose every sample solves the problem's equations.

    Args:
        problem: a YAML file, its content as a dict, or the name of a built-in problem.
        data: a file, a DataFrame or a dict of columns; by default, the problem's own `observations`.
        seed: draws the noise on the problem's own observations.
        time_limit: the timeout of the algebra, in seconds.
    """
    example = read_example(read_definition(problem), time_limit)
    names = example.problem.inputs, example.problem.outputs
    x, y = example.generate_observations(seed) if data is None else read_observations(data, *names)
    return fit_problem(example.problem, x, y, ranges=example.ranges, time_limit=time_limit)


@torch.inference_mode(False)
def read_example(definition: Mapping[str, Any], time_limit: float) -> ProblemExample:
    """Parse `definition` within `time_limit` seconds, since expanding a formula can take arbitrarily long."""
    with enforce_timeout(time_limit):
        return ProblemExample(Problem(definition))


@torch.inference_mode(False)  # training needs autograd, whatever the caller's mode
def fit_problem(
    problem: Problem,
    x: np.ndarray,
    y: np.ndarray,
    at: np.ndarray | None = None,
    ranges: Mapping[str, np.ndarray] | None = None,
    time_limit: float = TIME_LIMIT,
) -> ConstrainedGP:
    """Fit `problem` to y (n, outputs) at x (n, inputs).

    The model must also be defined at the points `at` (m, inputs). Collocated boundary conditions extend over x, `at`
    and `ranges`, which holds coordinates by the name of their input.
    """
    validate_value_count(y)
    if problem.learned_parameters and not len(x):
        raise InputError(f"there are no data from which to learn {', '.join(problem.learned_parameters)}")
    points = x if at is None else np.vstack([x, at])
    span = (points[:, 0].min(), points[:, 0].max()) if len(points) else None
    known = [
        np.append(column, (ranges or {}).get(name, [])) for name, column in zip(problem.inputs, points.T, strict=True)
    ]
    smoothable = np.flatnonzero(np.isfinite(y).sum(0) >= gradient_matching.MIN_SMOOTHING_COUNT).tolist()
    with enforce_timeout(time_limit):
        solutions = derive_solutions(problem, x, span, known)
        structure = build_structure(solutions, problem.symbols, solutions.constraint_equations)
        observed_equations = eliminate_unobserved_outputs(problem, smoothable) if problem.learned_parameters else []
    if len(problem.kernels) not in (1, len(solutions.columns)):
        raise InputError(f"give one kernel, or one for each of the {len(solutions.columns)} latent processes")

    data = _add_constraints(x, y, solutions)
    try:
        with threadpool_limits(1):  # most blocks are too small to gain from threads, which contend on busy cores
            starts = _restrict_even_parameters(problem)
            guesses = gradient_matching.estimate_parameters(observed_equations, problem.symbols, data, starts)
            return _train_model(problem, solutions, structure, data, guesses)
    except FactorisationError, torch.linalg.LinAlgError:
        raise InputError("the prior is not finite at the data; check the formulas for a pole or an overflow") from None


def _train_model(
    problem: Problem,
    solutions: SolutionSpace,
    structure: PriorStructure,
    data: Observations,
    guesses: list[Mapping[str, Parameter]],
) -> ConstrainedGP:
    span = (float(data.x[:, 0].min()), float(data.x[:, 0].max())) if data.value_count else (0.0, 0.0)
    noise = [*problem.noise, *[0.0] * len(solutions.point_constraints), *[None] * len(solutions.collocations)]
    prior = Prior(structure, problem.kernels, noise, span)
    if solutions.region is not None:
        points = data.x if len(data.x) else np.nan_to_num(solutions.region.bounds.T)
        hull_points = select_hull_points(points, solutions.reflections)
        prior = replace(prior, hull_points=hull_points, node_counts=choose_node_counts(structure))
    state, perturbations = fit_laplace_approximation(train_hyperparameters(prior, data, guesses, solutions.extents))
    posterior = compute_posterior(state.transform.prior, state.compute_values(), data)

    residual_diagnostics.validate_point_constraints(posterior, solutions)
    boundary = residual_diagnostics.measure_boundary_errors(problem, posterior, solutions)
    findings = replace(summarise_solutions(problem, solutions), boundary=boundary)
    model = ConstrainedGP(problem, posterior, perturbations, findings)
    findings.notes.extend(residual_diagnostics.describe_misfits(problem, posterior))
    findings.notes.extend(residual_diagnostics.describe_boundary_errors(boundary))
    findings.notes.extend(
        residual_diagnostics.describe_undetermined_parameters(model.parameters, model.parameter_errors)
    )
    return model


def _restrict_even_parameters(problem: Problem) -> dict[str, Parameter]:
    """The learned parameters. One whose sign has no effect, such as a wave speed, keeps the sign of its start."""
    formulas = problem.list_formulas()
    starts = dict(problem.learned_parameters)
    for name, parameter in starts.items():
        symbol = sympy.Symbol(name)
        if parameter.start > 0 and all(formula.xreplace({symbol: -symbol}) == formula for formula in formulas):
            starts[name] = replace(parameter, positive=True)
    return starts


def _add_constraints(x: np.ndarray, y: np.ndarray, solutions: SolutionSpace) -> Observations:
    """The observations, with a row that is observed to be 0 for each of `solutions.constraint_equations`."""
    blocks = [(np.array([[coordinate]]), np.ones(1)) for _, coordinate in solutions.point_constraints]
    blocks += [(collocation.points, collocation.weights) for collocation in solutions.collocations]
    output_count, counts = y.shape[1], [len(points) for points, _ in blocks]
    values = np.full((len(x) + sum(counts), output_count + len(blocks)), np.nan)
    values[: len(x), :output_count] = y
    values[len(x) + np.arange(sum(counts)), output_count + np.repeat(np.arange(len(blocks)), counts)] = 0
    weights = np.concatenate([np.ones(len(x)), *(weights for _, weights in blocks)])
    return Observations(np.vstack([x, *(points for points, _ in blocks)]), values, output_count, weights)
