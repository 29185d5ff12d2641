"""Initial values of physical parameters: smooth each output independently, and fit the equations to the result.

The likelihood is flat or multimodal away from the true values, which in a user's units may be decades from 1.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import sympy
from scipy.optimize import least_squares

from ssgp_bench.operators.algebra.ansatz import make_identity_columns
from ssgp_bench.operators.algebra.solution_space import SolutionSpace
from ssgp_bench.operators.inference.conditioning import compute_posterior
from ssgp_bench.operators.inference.marginal_likelihood import SEARCH_VALUE_COUNT, train_hyperparameters
from ssgp_bench.operators.inference.observations import Observations
from ssgp_bench.operators.kernels import SquaredExponential, as_tensor
from ssgp_bench.operators.priors.components import build_structure
from ssgp_bench.operators.priors.constrained_prior import Prior
from ssgp_bench.operators.problems.expression_tree import collect_names, evaluate_trees, to_tree
from ssgp_bench.operators.problems.linear_operators import Jet, LinearEquation
from ssgp_bench.operators.problems.problem import Parameter

MIN_SMOOTHING_COUNT = 5  # observed values of an output
RESTART_COUNT = 6
RESTART_DECADES = 6  # restarts are log-uniform within this many decades of the user's start
REWEIGHTING_COUNT = 3
SCORE_TOLERANCE = 0.01  # candidates within this fraction of the best score are equivalent


def estimate_parameters(
    equations: Sequence[LinearEquation],
    inputs: Sequence[sympy.Symbol],
    data: Observations,
    starts: Mapping[str, Parameter],
) -> list[Mapping[str, Parameter]]:
    """`starts`, followed by the values that best fit `equations`, which must involve only observed outputs."""
    trees = [[to_tree(c) for c in (*equation.operator.values(), -equation.value)] for equation in equations]
    names = [name for name in starts if any(name in collect_names(tree) for row in trees for tree in row)]
    if not names:
        return [starts]
    x, jets = _estimate_derivatives({jet for equation in equations for jet in equation.operator}, inputs, data)
    columns = [np.stack([*(jets[jet] for jet in equation.operator), np.ones(len(x))], -1) for equation in equations]

    def evaluate_terms(values: np.ndarray) -> np.ndarray:
        """(2, equations, points): the sum of the terms, and the sum of their absolute values."""
        scope = dict(zip(names, as_tensor(values), strict=True))
        terms = [
            evaluate_trees(row, as_tensor(x), [symbol.name for symbol in inputs], scope).numpy() * column
            for row, column in zip(trees, columns, strict=True)
        ]
        return np.nan_to_num([[term.sum(-1) for term in terms], [np.abs(term).sum(-1) for term in terms]], nan=1e100)

    def compute_score(values: np.ndarray) -> float:
        residual, magnitude = np.linalg.norm(evaluate_terms(values), axis=-1)
        return float(np.nan_to_num(((residual / magnitude) ** 2).sum(), nan=np.inf))

    initial = np.array([starts[name].start for name in names])
    positive_mask = np.array([starts[name].positive for name in names])
    decades = np.random.default_rng(0).uniform(-RESTART_DECADES, RESTART_DECADES, (RESTART_COUNT, len(names)))
    with np.errstate(all="ignore"):
        restarts = [initial, *(initial * 10**decades)]
        results = [_run_least_squares(evaluate_terms, start, is_log) for start in restarts for is_log in (True, False)]
        candidates = [
            initial,
            *(np.where(positive_mask, np.abs(v), v) for v in results if np.isfinite(v).all() and v.all()),
        ]
        # Of equivalent values, such as ±ω, prefer the earliest candidate and the sign of the user's start.
        best_score = min(map(compute_score, candidates))
        best = next(values for values in candidates if compute_score(values) <= best_score * (1 + SCORE_TOLERANCE))
        for index in np.flatnonzero(best * initial < 0):
            flipped = best * np.where(np.arange(len(best)) == index, -1, 1)
            best = flipped if compute_score(flipped) <= compute_score(best) * (1 + 1e-9) else best
    return [starts, {**starts, **{name: replace(starts[name], start=v) for name, v in zip(names, best, strict=True)}}]


def _run_least_squares(
    evaluate_terms: Callable[[np.ndarray], np.ndarray], values: np.ndarray, is_logarithmic: bool
) -> np.ndarray:
    """Iteratively reweighted least squares, with each equation scaled by the magnitude of its terms."""

    def apply_step(step: np.ndarray, origin: np.ndarray) -> np.ndarray:
        return origin * (np.exp(step - 1) if is_logarithmic else step)

    def compute_residuals(step: np.ndarray, origin: np.ndarray, magnitude: np.ndarray) -> np.ndarray:
        return np.nan_to_num(evaluate_terms(apply_step(step, origin))[0] / magnitude).clip(-1e30, 1e30).ravel()

    options = {"diff_step": 1e-5, "gtol": None, "max_nfev": 15, "x_scale": "jac"}
    for _ in range(REWEIGHTING_COUNT):
        magnitude = np.linalg.norm(evaluate_terms(values)[1], axis=-1, keepdims=True)
        result = least_squares(compute_residuals, np.ones(len(values)), args=(values, magnitude), **options)
        values = apply_step(result.x, values)
    return values


def _estimate_derivatives(
    jets: set[Jet], inputs: Sequence[sympy.Symbol], data: Observations
) -> tuple[np.ndarray, dict[Jet, np.ndarray]]:
    """The two thirds of the points at which `jets` have the lowest posterior variance, and their means there."""
    subset = data.select_rows(np.arange(data.y.shape[1]) < data.output_count).select_subset(SEARCH_VALUE_COUNT)
    x = subset.x[subset.observed_mask.any(1)]
    one, zero = sympy.S.One, sympy.S.Zero
    unconstrained = SolutionSpace(make_identity_columns(1, len(inputs)), mean=[zero], constants=[[one]])
    estimates: dict[Jet, np.ndarray] = {}
    variance_ranks = np.zeros(len(x))
    for output in sorted({jet.function for jet in jets}):
        output_jets = sorted(jet for jet in jets if jet.function == output)
        functionals = [LinearEquation({jet._replace(function=0): one}, zero, "") for jet in output_jets]
        structure = build_structure(unconstrained, inputs, functionals)
        prior = Prior(structure, [SquaredExponential()], [None] + [0.0] * len(output_jets), (0, 0))
        y = np.column_stack([data.y[:, output], np.full((len(data.y), len(output_jets)), np.nan)])
        output_data = Observations(data.x, y, 1).select_subset(SEARCH_VALUE_COUNT)
        values = train_hyperparameters(prior, output_data, [{}]).compute_values()
        mean, variance = compute_posterior(prior, values, output_data).compute_moments(as_tensor(x), prior.row_count)
        estimates |= dict(zip(output_jets, mean.numpy().T[1:], strict=True))
        variance_ranks += variance.numpy().argsort(0).argsort(0).sum(1)
    indices = variance_ranks.argsort()[: max(len(x) * 2 // 3, MIN_SMOOTHING_COUNT)]
    return x[indices], {jet: values[indices] for jet, values in estimates.items()}
