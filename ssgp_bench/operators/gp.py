"""A fitted Gaussian process whose mean and samples solve a problem's equations."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ssgp_bench.datasets.arguments import convert_integer
from ssgp_bench.errors import InputError
from ssgp_bench.operators.constraint_findings import Findings
from ssgp_bench.operators.inference.conditioning import FactorisationError, Posterior, Solution, compute_posterior
from ssgp_bench.operators.inference.equation_residuals import compute_residuals
from ssgp_bench.operators.inference.parameter_uncertainty import Perturbation, draw_hyperparameters
from ssgp_bench.operators.kernels import as_tensor
from ssgp_bench.operators.model_format import read_model, write_model
from ssgp_bench.operators.priors.constrained_prior import Hyperparameters, get_parameters
from ssgp_bench.operators.problems.kernel_parser import format_kernel
from ssgp_bench.operators.problems.points import read_points
from ssgp_bench.operators.problems.problem import Problem


class ConstrainedGP:
    """The result of `constrain`. `points` is an array (n, inputs), or a file, DataFrame or dict with those columns."""

    def __init__(
        self, problem: Problem, posterior: Posterior, perturbations: list[Perturbation], findings: Findings
    ) -> None:
        self.problem, self.posterior, self.perturbations, self.findings = problem, posterior, perturbations, findings
        self.inputs, self.outputs = problem.inputs, problem.outputs

    @property
    def parametrisation(self) -> dict[str, str]:
        """Each output in terms of the latent processes, in the syntax of the problem's key `parametrisation`."""
        return self.findings.parametrisation

    @property
    def parameters(self) -> dict[str, float]:
        """The learned physical parameters."""
        return {name: float(value) for name, value in get_parameters(self.posterior.values).items()}

    @property
    def parameter_errors(self) -> dict[str, float]:
        """The standard errors of `parameters`, from the Laplace approximation."""
        moved = [(item.scale, get_parameters(item.values)) for item in self.perturbations]
        return {
            name: math.hypot(*(scale * (float(values[name]) - value) for scale, values in moved))
            for name, value in self.parameters.items()
        }

    @property
    def noise(self) -> dict[str, float]:
        """The noise standard deviation of each observed output."""
        rows = zip(self.outputs, self.posterior.values["noise"].tolist(), self.posterior.data.row_counts, strict=False)
        return {name: std for name, std, count in rows if count}

    def kernels(self, digits: int = 17) -> list[str]:
        """The kernel of each free latent process, in the syntax of the problem's key `kernel`."""
        kernels = self.posterior.prior.list_free_kernels(self.posterior.values)
        return [format_kernel(kernel, self.inputs, digits) for kernel in kernels]

    @property
    def observations(self) -> tuple[np.ndarray, np.ndarray]:
        """x (n, inputs) and y (n, outputs), with NaN for unobserved entries."""
        data = self.posterior.data
        point_mask = data.observed_mask[:, : data.output_count].any(1)
        return data.x[point_mask], data.y[point_mask, : data.output_count]

    @property
    def log_likelihood(self) -> float:
        """The log marginal likelihood of the observations and of any conditions that are imposed at points."""
        return -self.posterior.loss

    def mean(self, points: Any) -> np.ndarray:
        """The posterior mean, (n, outputs)."""
        return self._evaluate_in_chunks(lambda x: self.posterior.mean(x, len(self.outputs)), self._read_points(points))

    def variance(self, points: Any) -> np.ndarray:
        """The posterior variance, (n, outputs). It includes the learned parameters' uncertainty, but not the noise."""
        return self._evaluate_in_chunks(self._compute_moments, self._read_points(points))[:, len(self.outputs) :]

    def predict(self, points: Any) -> pd.DataFrame:
        """The inputs, the posterior mean of each output, and its standard deviation as `<output>_std`."""
        x = self._read_points(points)
        mean, variance = np.hsplit(self._evaluate_in_chunks(self._compute_moments, x), 2)
        columns = [*self.inputs, *self.outputs, *(f"{name}_std" for name in self.outputs)]
        return pd.DataFrame(np.hstack([x.numpy(), mean, np.sqrt(variance)]), columns=columns)

    def sample(self, points: Any, n: int = 1, seed: int = 0) -> np.ndarray:
        """Posterior samples, (n, points, outputs). Sample i solves the equations at row i of `sample_parameters`.

        A seed gives the same functions at any points.
        """
        draws = self._draw_hyperparameters(n, seed)
        x, generators = self._read_points(points), np.random.default_rng(seed).spawn(n)
        samples = np.empty((n, len(x), len(self.outputs)))
        for first, values in enumerate(draws[:n]):
            posterior = self._compute_posterior(values) if self.perturbations else self.posterior
            for index in range(first, n, len(draws)):
                samples[index] = self._evaluate_in_chunks(posterior.sample_function(generators[index]), x)
        return samples

    def sample_parameters(self, n: int = 1, seed: int = 0) -> pd.DataFrame:
        """The physical parameters of the `n` functions that `sample` returns for `seed`, one row each."""
        draws = [get_parameters(values) for values in self._draw_hyperparameters(n, seed)]
        table = pd.DataFrame([{name: float(value) for name, value in draw.items()} for draw in draws])
        return table.iloc[np.arange(n) % len(draws)].reset_index(drop=True)

    @torch.inference_mode(False)  # autograd rejects tensors that were created in inference mode
    def residual(self, points: Any, *, relative: bool = False, true: Mapping[str, float] | None = None) -> np.ndarray:
        """The left side minus the right side of each equation for the posterior mean, (n, equations).

        Args:
            relative: divide by the largest sum of the absolute values of the equation's terms over the points.
            true: values that replace learned parameters in the equations.
        """
        true = dict(true or {})
        for name in true.keys() - self.parameters.keys():
            raise InputError(f"{name} is not a learned parameter")
        scope = {name: as_tensor(value) for name, value in (self.parameters | true).items()}
        equations, mean = self.problem.equations, self.posterior.mean
        chunks = [
            compute_residuals(lambda x: mean(x, len(self.outputs)), equations, chunk, self.inputs, scope)
            for chunk in self.posterior.split_points(self._read_points(points))
        ]
        residuals, magnitudes = np.concatenate(chunks, 1)
        return residuals / np.where(magnitudes.any(0), magnitudes.max(0), 1) if relative else residuals

    def save(self, path: str | Path) -> None:
        """Write the model to the `.npz` file `path`."""
        write_model(path, self.problem, self.posterior, self.perturbations, self.findings)

    @classmethod
    @torch.inference_mode(False)  # autograd rejects tensors that were created in inference mode
    def load(cls, path: str | Path) -> ConstrainedGP:
        """Read a model that `save` wrote. Neither the algebra nor the training is repeated."""
        return cls(*read_model(path))

    def _read_points(self, points: Any) -> Tensor:
        x = read_points(points, self.inputs)
        low, high = min(x[:, 0].min(), self.posterior.prior.span[0]), max(x[:, 0].max(), self.posterior.prior.span[1])
        for pole in self.findings.poles:
            if low <= pole <= high:
                raise InputError(
                    f"the parametrisation has a pole at {self.inputs[0]} = {pole:g}; to predict there or beyond, "
                    "fit with `coefficients: polynomial`"
                )
        return as_tensor(x)

    def _draw_hyperparameters(self, n: int, seed: int) -> list[Hyperparameters]:
        convert_integer(n, "n", 1)
        rng = np.random.default_rng(convert_integer(seed, "seed", 0))
        return draw_hyperparameters(self.posterior.values, self.perturbations, self.problem.learned_parameters, rng)

    def _compute_posterior(self, values: Hyperparameters) -> Posterior:
        try:
            return compute_posterior(self.posterior.prior, values, self.posterior.data)
        except FactorisationError, torch.linalg.LinAlgError:
            setting = ", ".join(f"{name} = {float(value):g}" for name, value in get_parameters(values).items())
            raise InputError(
                f"the prior is not finite at {setting}, which the data do not exclude; fix a parameter, or give it "
                "`positive: true`"
            ) from None

    @cached_property
    def _perturbed_means(self) -> list[tuple[Solution, float]]:
        return [(self._compute_posterior(item.values).mean, item.scale) for item in self.perturbations]

    def _compute_moments(self, x: Tensor) -> Tensor:
        """(n, 2 · outputs): the means, and then the variances."""
        mean, variance = self.posterior.compute_moments(x, len(self.outputs))
        for perturbed_mean, scale in self._perturbed_means:
            variance += (scale * (perturbed_mean(x, len(self.outputs)) - mean)) ** 2
        return torch.cat([mean, variance], 1)

    def _evaluate_in_chunks(self, function: Callable[[Tensor], Tensor], x: Tensor) -> np.ndarray:
        # Preallocated, since many small results between large temporaries would fragment the heap.
        values, start = np.empty((0, 0)), 0
        for chunk in self.posterior.split_points(x):
            result = function(chunk).numpy()
            values = values if start else np.empty((len(x), result.shape[1]))
            values[start : start + len(chunk)] = result
            start += len(chunk)
        for index in np.flatnonzero(~np.isfinite(values).all(1)):
            point = ", ".join(f"{name} = {value:g}" for name, value in zip(self.inputs, x[index], strict=True))
            raise InputError(f"the solutions are not finite at {point}")
        return values
