"""Symplectic Gaussian process regression (Rath et al., 2021): the exact GP of eq. 4, on finite differences."""

from functools import cached_property
from typing import Any

import numpy as np
lazy import torch
lazy from scipy.optimize import minimize

from ssgp_bench.configuration.model_settings import Integer
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.models.base import Model, Traits
from ssgp_bench.models.variational.fourier_features import (
    build_symplectic_coefficients,
    compute_symplectic_features,
    sample_fourier_fields,
)
lazy from ssgp_bench.operators.symplectic import compute_symplectic_kernel

_SAMPLING_FEATURE_COUNT = 256
_SAMPLING_STEP = 0.125
# Of each logarithm, relative to its initial value. They keep the Gram matrix positive definite in double precision.
_LENGTHSCALE_BOUNDS, _VARIANCE_BOUNDS, _NOISE_BOUNDS = (-3, 3), (-6, 9), (-4.5, 2)


class SympGPR(Model):
    """Learns `lengthscales`, `variance` and `slope_noise`, and keeps its `points`, `slopes` and their `weights`."""

    traits = Traits(conservation=True, uncertainty=True, validates=False)
    declared_settings = frozendict(tuning_values=Integer(), max_values=Integer(), steps=Integer())

    def train(self, data: Trajectories, validation: Trajectories, dissipative: bool, rng: np.random.Generator) -> None:
        dimension = data.dimension
        points, derivatives = data.finite_differences()
        order = rng.permutation(len(points))[: self.settings["max_values"] // dimension]
        points, derivatives = points[order], derivatives[order]
        tuning_count = self.settings["tuning_values"] // dimension
        x, y = torch.tensor(points[:tuning_count]), torch.tensor(derivatives[:tuning_count].T.ravel())

        def compute_objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
            log_parameters = torch.tensor(vector, requires_grad=True)
            gram = _compute_gram(
                x,
                log_parameters[:dimension].exp(),
                log_parameters[dimension].exp(),
                log_parameters[dimension + 1 :].exp(),
            )
            with torch.no_grad():  # the closed form of the gradient is three times faster than autograd's
                factor = torch.linalg.cholesky(gram)
                inverse = torch.cholesky_inverse(factor)
                weights = inverse @ y
            gram.backward((inverse - torch.outer(weights, weights)) / 2)
            assert log_parameters.grad is not None
            return float(y @ weights / 2 + factor.diagonal().log().sum()), log_parameters.grad.numpy()

        state_std, derivative_std = points.std(axis=0), derivatives.std(axis=0)
        initial_values = np.log([*2 * state_std, (2 * state_std * derivative_std).mean() ** 2, *derivative_std / 3])
        bounds = initial_values[:, None] + np.array(
            [_LENGTHSCALE_BOUNDS] * dimension + [_VARIANCE_BOUNDS] + [_NOISE_BOUNDS] * dimension
        )
        options = {"maxiter": self.settings["steps"], "ftol": 1e-5}
        optimum = np.exp(
            minimize(compute_objective, initial_values, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        )
        self.arrays = {
            "lengthscales": optimum[:dimension],
            "variance": optimum[dimension],
            "slope_noise": optimum[dimension + 1 :],
        }
        self.arrays |= {"points": points, "slopes": derivatives}
        targets = torch.tensor(derivatives.T.reshape(-1, 1))
        self.arrays["weights"] = torch.cholesky_solve(targets, self._compute_cholesky())[:, 0].numpy()

    @cached_property
    def _tensors(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(value) for name, value in self.arrays.items()}

    @cached_property
    def _kernel(self) -> Any:
        return compute_symplectic_kernel(self._tensors["lengthscales"], self._tensors["variance"], energy=True)

    def _compute_cholesky(self) -> torch.Tensor:
        names = "points", "lengthscales", "variance", "slope_noise"
        return torch.linalg.cholesky(_compute_gram(*(self._tensors[name] for name in names)))

    def _compute_cross_covariance(self, x: np.ndarray, outputs: range) -> torch.Tensor:
        """The covariance of some outputs at x with the training derivatives. Output D is the Hamiltonian."""
        points = self._tensors["points"]
        return self._kernel.compute_covariance(points.new_tensor(x), outputs, points, range(x.shape[1]))

    def field(self, x: np.ndarray, friction: np.ndarray | None) -> np.ndarray:
        return (
            (self._compute_cross_covariance(x, range(x.shape[1])).numpy() @ self.arrays["weights"])
            .reshape(-1, len(x))
            .T
        )

    def hamiltonian(self, x: np.ndarray) -> np.ndarray:
        return self._compute_cross_covariance(x, range(x.shape[1], x.shape[1] + 1)).numpy() @ self.arrays["weights"]

    def field_covariance(self, x: np.ndarray) -> np.ndarray:
        dimension, origin = x.shape[1], self._tensors["points"][:1]
        whitened = torch.linalg.solve_triangular(
            self._compute_cholesky(), self._compute_cross_covariance(x, range(dimension)).T, upper=False
        )
        whitened = whitened.reshape(-1, dimension, len(x)).permute(2, 1, 0)
        return (
            self._kernel.compute_covariance(origin, range(dimension), origin, range(dimension)) - whitened @ whitened.mT
        ).numpy()

    def sample(
        self, x0: np.ndarray, t: np.ndarray, n: int, friction: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """From the same regression on random features (eq. 10), since a rollout needs a whole function."""
        dimension, noise = x0.shape[1], self.arrays["slope_noise"]
        frequencies = rng.standard_normal((dimension, _SAMPLING_FEATURE_COUNT)) / self.arrays["lengthscales"][:, None]
        zero_friction = np.zeros(dimension // 2)
        design = compute_symplectic_features(self.arrays["points"], frequencies, zero_friction) / noise[:, None, None]
        design = design.reshape(-1, 2 * _SAMPLING_FEATURE_COUNT)
        precision = design.T @ design + np.eye(design.shape[1]) * _SAMPLING_FEATURE_COUNT / self.arrays["variance"]
        information = design.T @ (self.arrays["slopes"] / noise).ravel()
        perturbations = np.linalg.cholesky(precision) @ rng.standard_normal((len(information), n))
        draws = np.linalg.solve(precision, information[:, None] + perturbations).T.reshape(n, 2, -1)
        return sample_fourier_fields(
            [build_symplectic_coefficients(frequencies, draw, zero_friction) for draw in draws], x0, t, _SAMPLING_STEP
        )


def _compute_gram(
    x: torch.Tensor, lengthscales: torch.Tensor, variance: torch.Tensor, noise: torch.Tensor
) -> torch.Tensor:
    """The covariance of noisy derivatives, ordered by coordinate and then by point."""
    outputs = range(x.shape[1])
    gram = compute_symplectic_kernel(lengthscales, variance).compute_covariance(x, outputs, x, outputs)
    return gram + noise.square().repeat_interleave(len(x)).diag()
