"""Checks of a posterior against its data and boundary conditions."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.spatial import KDTree

from ssgp_bench.errors import InputError
from ssgp_bench.operators.algebra.solution_space import SolutionSpace
from ssgp_bench.operators.constraint_findings import BoundaryFit
from ssgp_bench.operators.inference.conditioning import Posterior
from ssgp_bench.operators.kernels import as_tensor
from ssgp_bench.operators.problems.problem import Problem

NEGLIGIBLE_RESIDUAL = 1e-3  # relative to the range of an output
ROUNDING_RESIDUAL = 1e-6  # relative to its prior s.d.
MAX_NOISE_RATIO = 4  # of the residual to a fixed noise level
MIN_CORRELATION_POINTS = 10
MIN_NEIGHBOUR_CORRELATION = 0.5
MIN_CORRELATION_Z_SCORE = 4
MAX_BOUNDARY_ERROR = 0.01  # RMS, relative to the magnitude of the condition's terms in the region
CONVEXITY_HINT = (
    "Exponential solutions represent only solutions that are smooth on the convex hull of the region, so a hole, a "
    "source or a singularity there has this effect."
)


def validate_point_constraints(posterior: Posterior, solutions: SolutionSpace) -> None:
    """Raise InputError if the posterior mean violates a boundary condition at a point."""
    data = posterior.data
    if solutions.point_constraints:
        residual = data.gather_values(posterior.mean).abs()
        prior_residual = data.gather_values(lambda x: posterior.prior.compute_mean(posterior.values, x)).abs()
        prior_std = data.gather_values(posterior.process.compute_variance).sqrt()
        is_violated = (data.row_indices >= data.output_count) & (residual > 1e-6 * prior_residual + 1e-9 * prior_std)
        for row in data.row_indices[is_violated]:
            text = solutions.point_constraints[row - data.output_count][0].text
            raise InputError(f"no solution of the equations meets {text!r} and the other boundary conditions")


def measure_boundary_errors(problem: Problem, posterior: Posterior, solutions: SolutionSpace) -> list[BoundaryFit]:
    """How well the posterior mean satisfies each boundary condition of a system without a parametrisation."""
    fits = [BoundaryFit(condition.format_text(problem.symbols)) for condition in solutions.exact_conditions]
    if not solutions.collocations:
        return fits
    check_points = [as_tensor(collocation.check_points) for collocation in solutions.collocations]
    residuals = [posterior.mean(x) for x in check_points]
    # Off its own surface, the residual of a condition has the magnitude of the solution.
    magnitudes = torch.cat(residuals).nan_to_num(0, 0, 0).square().mean(0).sqrt()
    for index, collocation in enumerate(solutions.collocations):
        row = posterior.data.output_count + index
        errors, points = residuals[index][:, row], collocation.points
        target = posterior.prior.compute_mean(posterior.values, check_points[index])[:, row]
        prior_variance = posterior.process.compute_variance(check_points[index])[:, row]
        magnitude = max(magnitudes[row], target.square().mean().sqrt()) or 1.0
        if not target.any():  # a homogeneous condition on its own has no other scale
            magnitude = max(magnitude, min(prior_variance.mean().sqrt(), 1e3 * magnitude))
        rms_error = float(errors.square().mean().sqrt())
        ranges = {name: [float(x.min()), float(x.max())] for name, x in zip(problem.inputs, points.T, strict=True)}
        text = collocation.condition.format_text(problem.symbols)
        fits.append(
            BoundaryFit(text, len(points), rms_error, float(errors.abs().max()), rms_error / float(magnitude), ranges)
        )
    return fits


def describe_boundary_errors(fits: list[BoundaryFit]) -> list[str]:
    """A warning about the worst of `fits`, if its error exceeds `MAX_BOUNDARY_ERROR`."""
    worst = max(fits, key=lambda fit: fit.relative_error, default=None)
    if worst is None or worst.relative_error <= MAX_BOUNDARY_ERROR:
        return []
    return [
        f"The fit misses the condition {worst.condition} by {worst.rms_error:.2g} (RMS). The conditions may contradict "
        f"each other or the data, or be discontinuous at a corner. {CONVEXITY_HINT}"
    ]


def describe_misfits(problem: Problem, posterior: Posterior) -> list[str]:
    """A warning for each output whose residuals exceed a fixed noise level or are spatially correlated."""
    data, warnings = posterior.data, []
    residuals = (data.values - data.gather_values(posterior.mean)).numpy()
    prior_stds = data.compute_row_means(data.gather_values(posterior.process.compute_variance)).sqrt().numpy()
    largest_value = np.nanmax(np.abs(data.y), initial=0)
    rounding_errors = np.minimum(ROUNDING_RESIDUAL * prior_stds, NEGLIGIBLE_RESIDUAL * largest_value or np.inf)
    hint = f" {CONVEXITY_HINT}" if posterior.prior.structure.families else ""
    for row in np.flatnonzero(data.observed_mask[:, : data.output_count].any(0)):
        name, fixed_noise, row_mask = problem.outputs[row], problem.noise[row], data.row_indices.numpy() == row
        rms = np.sqrt(np.mean(residuals[row_mask] ** 2))
        if rms <= NEGLIGIBLE_RESIDUAL * np.ptp(data.values.numpy()[row_mask]) + rounding_errors[row]:
            continue
        message = f"The fit misses the data on {name} by {rms:.2g}"
        if fixed_noise is not None and rms > MAX_NOISE_RATIO * fixed_noise:
            warnings.append(f"{message}, though the noise is set to {fixed_noise:g}.{hint}")
        elif _is_spatially_correlated(data.x[data.point_indices[row_mask]], residuals[row_mask]):
            warnings.append(f"{message}, and not at random. Check the equations.{hint}")
    return warnings


def describe_undetermined_parameters(parameters: Mapping[str, float], errors: Mapping[str, float]) -> list[str]:
    """A warning for each of `parameters` that is within two standard `errors` of 0."""
    names = (name for name, value in parameters.items() if errors[name] > abs(value) / 2)
    return [f"The data hardly determine {name}, or do not distinguish it from 0." for name in names]


def _is_spatially_correlated(x: np.ndarray, residuals: np.ndarray) -> bool:
    """Whether the residuals of nearest neighbours are correlated, which white noise would not be."""
    x, first_indices = np.unique(x, axis=0, return_index=True)
    if len(x) < MIN_CORRELATION_POINTS:
        return False
    residuals, scaled = residuals[first_indices], x / np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
    neighbours = KDTree(scaled).query(scaled, 2)[1][:, 1]
    threshold = max(MIN_NEIGHBOUR_CORRELATION, MIN_CORRELATION_Z_SCORE / len(x) ** 0.5)
    return bool(residuals @ residuals[neighbours] > threshold * residuals @ residuals)
